//! The traits, shared state and widgets that screens depend on.

pub(super) mod context;
pub(super) mod dialog;
pub(super) mod message;
pub(super) mod overlay;
pub(super) mod screen;
pub(super) mod screen_id;
pub(super) mod shared_state;
pub(super) mod widgets;
