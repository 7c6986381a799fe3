//! The files that an agent stores outside the worktree.

use std::path::PathBuf;

use crate::infra::process::Environment;

/// The paths of an agent's state and configuration. They need not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentPaths {
    /// The directories of its conversations, credentials and caches, which must be writable.
    pub directories: Vec<PathBuf>,
    /// Files outside `directories` that must be writable.
    pub files: Vec<PathBuf>,
    /// Files that must be writable, but whose changes must not affect the user's own sessions.
    pub diverted: Vec<PathBuf>,
    /// The settings, hooks, plugins and executables in `directories`, which must be read-only.
    pub settings: Vec<PathBuf>,
    /// Settings outside `directories`, which a container must mount.
    pub external_settings: Vec<PathBuf>,
    /// The credential files, which must be hidden from other programs.
    pub credential_files: Vec<PathBuf>,
}

/// Returns the path in the environment variable `name`, unless that is unset or empty.
pub(super) fn get_path_variable(environment: &Environment, name: &str) -> Option<PathBuf> {
    environment
        .get(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Returns the directory in the environment variable `name`, or else `$HOME/{default}`.
pub(super) fn resolve_directory(
    environment: &Environment,
    name: &str,
    default: &str,
) -> Option<PathBuf> {
    get_path_variable(environment, name)
        .or_else(|| Some(get_path_variable(environment, "HOME")?.join(default)))
}

/// Returns the directory in `home` from which Codex, Gemini CLI and OpenCode all load skills.
pub(super) fn get_shared_skills_directory(home: impl Into<PathBuf>) -> PathBuf {
    home.into().join(".agents")
}
