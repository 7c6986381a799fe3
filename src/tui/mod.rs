//! The terminal user interface.
//!
//! [`Model::handle_message`] takes a [`Message`] and returns [`Effect`]s as values; it does no I/O.
//! [`Model::render_frame`] does not mutate the model. Only `runtime`, and the `jobs` that it
//! executes, access the terminal, files and the engine.

mod app;
mod component;
mod jobs;
mod runtime;
mod screens;
mod style;
#[cfg(test)]
mod tests;

pub use app::model::{Model, StartupTarget};
pub use component::message::{Effect, Message};
pub use jobs::spec_file::UnsavedDraft;
pub use runtime::run_tui;
pub use style::{customization, keymap};
