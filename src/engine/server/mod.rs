//! The socket server: client connections and the requests that they make.

mod accept;
mod blocked_attempts;
mod cleanup;
mod client;
mod connection;
mod document_edits;
mod document_rescue;
mod listener;
mod pane_subscriber;
mod requests;
mod reset;
mod shell;
mod start;
mod state;

pub use listener::serve_repository;
