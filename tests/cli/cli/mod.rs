//! Commands, their output and their exit codes.

mod commands;
mod docs;
mod mcp;
mod non_interactive;
mod plugin;
