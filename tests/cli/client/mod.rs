//! Use cases that the CLI and the TUI share.

mod checklist;
mod review;
mod stack;
