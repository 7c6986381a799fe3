//! The engine: one detached process for each repository, which executes the effects of its runs.
//!
//! It starts on demand, is independent of any terminal, and exits when no run is live and no client
//! is connected.

mod actor;
mod agents;
mod context;
mod environment;
mod isolation;
mod keep_alive;
mod names;
mod panes;
mod resources;
mod seed_progress;
mod server;
mod shell_registry;
mod steps;
mod sync;

pub use server::serve_repository;
