//! Utilities that do not depend on runs: identifiers, text, files, YAML and terminals.

pub mod diagnostic;
pub(crate) mod fs;
pub(crate) mod graph;
pub mod id;
pub mod json_schema;
pub mod logging;
#[cfg(test)]
pub(crate) mod mutation;
pub(crate) mod secrets;
pub mod source_file;
pub(crate) mod template;
pub mod terminal;
pub mod text;
pub mod transcript;
pub(crate) mod yaml;
