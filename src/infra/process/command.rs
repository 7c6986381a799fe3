//! A program to run, and the environment that it runs in.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

/// Environment variables that git sets when it starts cantata from a hook or alias. They would
/// redirect git in every child process to the user's checkout.
const REPOSITORY_VARIABLES: [&str; 14] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// A program with its arguments, working directory and environment changes. No shell parses them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub dir: PathBuf,
    pub env: Vec<(OsString, OsString)>,
    pub unset: Vec<OsString>,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>, dir: &Path) -> Self {
        Self {
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            dir: dir.to_owned(),
            env: Vec::new(),
            unset: Vec::new(),
        }
    }

    /// Creates a command that runs `line`, such as a user's check, with `sh -c` in `dir`.
    pub fn from_shell_line(line: &str, dir: &Path) -> Self {
        Self::new("sh", dir).args(["-c", line])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Removes the variables in `names` from the inherited environment.
    pub fn without_variables(mut self, names: &[&str]) -> Self {
        self.unset.extend(names.iter().map(OsString::from));
        self
    }

    /// Resolves the program first, since std does not use `posix_spawn` if it must search `PATH`.
    pub(super) fn to_std(&self, environment: &Environment) -> io::Result<std::process::Command> {
        let dir = std::path::absolute(&self.dir)?;
        let program = self.resolve_executable(environment)?;
        let inherited_variables = environment.0.iter().filter(|(name, _)| {
            !REPOSITORY_VARIABLES
                .iter()
                .any(|git_variable| name == git_variable)
                && !self.unset.contains(name)
        });
        let mut command = std::process::Command::new(program);
        command
            .args(&self.args)
            .current_dir(&dir)
            .env_clear()
            .envs(inherited_variables)
            .env("PWD", &dir)
            .envs(self.env.iter().cloned());
        Ok(command)
    }

    /// Returns the path of the program, or an error if it is missing or not executable.
    pub(super) fn resolve_executable(&self, environment: &Environment) -> io::Result<PathBuf> {
        let path_override = self.env.iter().rfind(|(name, _)| name == "PATH");
        let search_path = path_override.map_or(environment.get("PATH"), |(_, value)| Some(value));
        let dir = std::path::absolute(&self.dir)?;
        let program = locate_program(&self.program, search_path, &dir).ok_or_else(|| {
            let message = format!("{} is not on the PATH", self.program.display());
            io::Error::new(io::ErrorKind::NotFound, message)
        })?;
        access(&program, AccessFlags::X_OK)?;
        Ok(program)
    }
}

/// Resolves `program` against `dir` if it contains a slash, or else searches `search_path`.
/// Its relative entries are skipped, so that a file written by an agent cannot shadow git.
pub(super) fn locate_program(
    program: &OsStr,
    search_path: Option<&OsStr>,
    dir: &Path,
) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(dir.join(program));
    }
    std::env::split_paths(search_path.unwrap_or("/usr/bin:/bin".as_ref()))
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(program))
        .find(|candidate| is_executable(candidate))
}

pub(super) fn is_executable(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok() && path.is_file()
}

/// The environment variables of a user's command. They contain secrets, so they are never written
/// to disk and the type does not implement `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(OsString, OsString)>", into = "Vec<(OsString, OsString)>")]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// Captures the environment variables of this process.
    pub fn from_current_process() -> Self {
        Self(std::env::vars_os().collect())
    }

    pub(super) fn list_names(&self) -> impl Iterator<Item = &OsString> {
        self.0.keys()
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }
}

impl From<Vec<(OsString, OsString)>> for Environment {
    fn from(pairs: Vec<(OsString, OsString)>) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<Environment> for Vec<(OsString, OsString)> {
    fn from(environment: Environment) -> Self {
        environment.0.into_iter().collect()
    }
}
