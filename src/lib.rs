//! A terminal cockpit for building features with coding agents.
//!
//! `docs/architecture.md` describes these modules and their permitted dependencies.

pub mod base;
pub mod cli;
pub mod client;
pub mod config;
pub mod domain;
pub mod engine;
pub mod infra;
pub mod ipc;
pub mod tui;
