//! The application: its model, global actions, dialogs and frame.

pub(super) mod commands;
pub(super) mod dialogs;
pub(super) mod footer;
pub(super) mod header;
mod help;
pub(super) mod model;
pub(super) mod view;
