//! Tests of the real binary on real git repositories, with shell scripts as agents. The modules
//! correspond to the groups of `src`.

mod base;
mod cli;
mod client;
mod domain;
mod engine;
mod infra;
pub mod support;
mod tui;
mod upgrade;
