//! I/O with processes, git, agents, models, clusters and forges. It never imports `domain`.

pub mod agent;
pub mod detect;
pub(crate) mod forge;
pub mod git;
pub mod http;
pub mod image;
pub mod kubernetes;
pub mod llm;
pub mod process;
