//! The sample repository of `cantata demo`, and the scripted agent that works on it.
//!
//! Only the agent is scripted. Its edits, the failed check and the merge conflict are real.

mod agent;
mod script;
#[cfg(test)]
mod tests;

pub use agent::run_turn;

/// The demo's brief. The merge conflict in its plan requires at least two jobs.
pub const BRIEF: &str = "track progress in jot: tick items off, find them, draw a bar";
/// The check command of the sample repository.
pub const CHECK: &str = "sh test.sh";

macro_rules! embedded {
    ($($path:literal),*) => {
        [$(($path, include_str!(concat!("../../../assets/demo/repository/", $path)))),*]
    };
}

/// Returns the path and content of each file in the sample repository. None is executable.
pub fn list_sample_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    embedded!(
        "README.md",
        "commands/add.sh",
        "commands/list.sh",
        "jot.sh",
        "test.sh",
        "tests/add.sh"
    )
    .into_iter()
}
