//! The real agent CLIs against a scripted model. `.ci/run` installs them and runs this tier in a
//! network namespace that has only loopback; `docs/agents.md` describes how to run the tier
//! separately.

mod acp;
mod aider;
mod answer;
mod background;
mod brief;
mod claude;
mod codex;
mod conformance;
#[path = "../cli/support/exit_code.rs"]
pub mod exit_code;
mod fixture;
pub mod installed;
pub mod model;
mod plugin;
mod project;
mod prompt_cache;
mod run;
mod screen;
mod write_policy;
