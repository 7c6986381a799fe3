//! Runs the `git` program with hooks, prompts and the user's display settings disabled.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{Duration, SystemTime};

use super::crash_cleanup;
use super::error::{Error, Result, WithPath};
use super::files::resolve_git_dir;
use crate::infra::process::{Command, ProcessSpawner};

const NO_HOOKS: &str = "core.hooksPath=/dev/null";

/// `core.hooksPath` does not affect hooks in git's config. These are the events that cantata
/// can trigger. Git 2.54 ignores these keys, and needs [`GitCommand::disable_named_hooks`].
const NO_CONFIG_HOOKS: [&str; 7] = [
    "hook.post-checkout.enabled=false",
    "hook.post-index-change.enabled=false",
    "hook.post-merge.enabled=false",
    "hook.post-rewrite.enabled=false",
    "hook.pre-auto-gc.enabled=false",
    "hook.pre-push.enabled=false",
    "hook.reference-transaction.enabled=false",
];

/// The variable that supplies `false` for `--config-env`, which unlike `-c` accepts a key that
/// contains `=`.
const FALSE_VARIABLE: &str = "CANTATA_GIT_FALSE";

const DEFAULT_SETTINGS: [&str; 10] = [
    NO_HOOKS,
    "core.fsmonitor=false",
    "core.quotePath=false",
    "core.safecrlf=false",
    "color.ui=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "i18n.commitEncoding=UTF-8",
    "i18n.logOutputEncoding=UTF-8",
];

const ENVIRONMENT_VARIABLES: [(&str, &str); 12] = [
    ("LC_ALL", "C"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    // If this is set, gpg prompts for a passphrase on that terminal even from a detached process.
    ("GPG_TTY", ""),
    ("GIT_DIFF_OPTS", ""),
    ("GIT_LITERAL_PATHSPECS", "1"),
    ("GIT_GLOB_PATHSPECS", "0"),
    ("GIT_NOGLOB_PATHSPECS", "0"),
    ("GIT_ICASE_PATHSPECS", "0"),
];

/// The delays between attempts while another process holds a lock.
pub(super) const RETRY_DELAYS_MS: [u64; 9] = [5, 10, 20, 40, 80, 160, 320, 640, 1000];

/// Git holds a ref lock only briefly, so a lock of this age was left by a killed process.
const STALE_LOCK_AGE: Duration = Duration::from_secs(2);

#[must_use]
pub(super) struct GitCommand<'a> {
    spawner: &'a ProcessSpawner,
    /// The subcommand and its arguments. `settings` and `options` are prepended on execution.
    command: Command,
    settings: Vec<&'static str>,
    /// Options of `git` itself.
    options: Vec<String>,
    input: Vec<u8>,
}

impl<'a> GitCommand<'a> {
    pub(super) fn new(spawner: &'a ProcessSpawner, dir: &Path, args: &[&str]) -> Self {
        Self {
            spawner,
            command: Command::new("git", dir).args(args),
            settings: [&DEFAULT_SETTINGS[..], &NO_CONFIG_HOOKS].concat(),
            options: Vec::new(),
            input: Vec::new(),
        }
    }

    pub(super) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command = self.command.args(args);
        self
    }

    pub(super) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command = self.command.env(name, value);
        self
    }

    pub(super) fn with_settings(mut self, settings: &[&'static str]) -> Self {
        self.settings.extend(settings);
        self
    }

    /// Does not override the user's `core.hooksPath`.
    pub(super) fn with_hooks_path(mut self) -> Self {
        self.settings.retain(|setting| *setting != NO_HOOKS);
        self
    }

    /// Disables the hooks that git's config defines under `names`.
    pub(super) fn disable_named_hooks<'n>(
        mut self,
        names: impl IntoIterator<Item = &'n String>,
    ) -> Self {
        let format_option = |name| format!("--config-env=hook.{name}.enabled={FALSE_VARIABLE}");
        self.options.extend(names.into_iter().map(format_option));
        self.env(FALSE_VARIABLE, "false")
    }

    /// Sets `GIT_DIR` and `GIT_WORK_TREE`, which disables repository discovery.
    pub(super) fn with_repository(self, git_dir: &Path, work_tree: &Path) -> Self {
        self.env("GIT_DIR", git_dir).env("GIT_WORK_TREE", work_tree)
    }

    /// Sets the author and the committer to cantata, for internal commits.
    pub(super) fn with_cantata_identity(self) -> Self {
        self.env("GIT_AUTHOR_NAME", "cantata")
            .env("GIT_AUTHOR_EMAIL", "cantata@localhost")
            .env("GIT_COMMITTER_NAME", "cantata")
            .env("GIT_COMMITTER_EMAIL", "cantata@localhost")
    }

    pub(super) fn with_input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Passes `paths` on stdin, NUL-terminated as `-z` expects.
    pub(super) fn with_input_paths(
        self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Self {
        self.with_input(join_paths(paths))
    }

    pub(super) fn run_command(self) -> Result<()> {
        self.read_stdout().map(drop)
    }

    pub(super) fn read_stdout(self) -> Result<Vec<u8>> {
        Ok(self.run_with_allowed_codes(&[])?.stdout)
    }

    /// Runs the command, and returns its stdout without trailing whitespace.
    pub(super) fn read_trimmed_stdout(self) -> Result<String> {
        Ok(decode_text(self.read_stdout()?.trim_ascii_end()))
    }

    /// Runs the command, and returns its trimmed stdout, or `None` if the exit status is 1.
    pub(super) fn read_optional_stdout(self) -> Result<Option<String>> {
        let output = self.run_with_allowed_codes(&[1])?;
        let line = decode_text(output.stdout.trim_ascii_end());
        Ok(output.status.success().then_some(line))
    }

    /// Runs the command, and retries while another process holds a lock. An exit status that is
    /// neither 0 nor in `allowed_codes` is an error.
    pub(super) fn run_with_allowed_codes(self, allowed_codes: &[i32]) -> Result<Output> {
        let subcommand = self
            .command
            .args
            .first()
            .map(|name| decode_text(name.as_bytes()));
        let mut command = Command::new("git", &self.command.dir)
            .args(self.settings.iter().flat_map(|setting| ["-c", setting]))
            .args(&self.options)
            .args(&self.command.args);
        for (name, value) in ENVIRONMENT_VARIABLES {
            command = command.env(name, value);
        }
        command.env.extend(self.command.env);

        let mut delays = RETRY_DELAYS_MS.iter();
        loop {
            let start_time = SystemTime::now();
            let output = match self.spawner.capture_output(&command, &self.input) {
                Err(error) if error.kind() == ErrorKind::NotFound && command.dir.is_dir() => {
                    return Err(Error::GitMissing);
                }
                result => result.with_path(&command.dir)?,
            };
            let code = output.status.code();
            if code.is_some_and(|code| code == 0 || allowed_codes.contains(&code)) {
                return Ok(output);
            }
            if code.is_none() {
                let get_path_variable = |variable: &str| {
                    let entry = command.env.iter().rfind(|(name, _)| name == variable);
                    entry.map(|(_, path)| PathBuf::from(path))
                };
                let git_dir =
                    get_path_variable("GIT_DIR").unwrap_or_else(|| resolve_git_dir(&command.dir));
                let index =
                    get_path_variable("GIT_INDEX_FILE").unwrap_or_else(|| git_dir.join("index"));
                let subcommand = subcommand.unwrap_or_default();
                crash_cleanup::remove_locks(&subcommand, &git_dir, &index, start_time)?;
                return Err(Error::Killed(subcommand));
            }
            let error = Error::from_git(subcommand.as_deref().unwrap_or_default(), &output.stderr);
            let Error::Locked(message) = &error else {
                return Err(error);
            };
            if let Some(lock) = find_stale_lock(message) {
                // After a clock change, an active lock can also have an old mtime.
                crash_cleanup::remove_stale_locks([lock])?;
            } else if let Some(delay) = delays.next() {
                std::thread::sleep(Duration::from_millis(*delay));
            } else {
                return Err(error);
            }
        }
    }
}

/// The lock file named in `message`, if it is older than [`STALE_LOCK_AGE`] and locks a cantata
/// ref.
fn find_stale_lock(message: &str) -> Option<&Path> {
    let (_, rest) = message.split_once("Unable to create '")?;
    let (path, _) = rest.rsplit_once("': File exists")?;
    let (_, reference) = path.rsplit_once("/refs/")?;
    let cantata_prefixes = [
        "cantata/",
        "heads/cantata/",
        "heads/cantata-stack/",
        "notes/cantata.lock",
    ];
    let path = Path::new(path);
    // An mtime in the future means that the clock was set back after the file was written.
    let age = path.metadata().ok()?.modified().ok()?.elapsed();
    let age = age.unwrap_or_else(|skew| skew.duration());
    (cantata_prefixes
        .iter()
        .any(|prefix| reference.starts_with(prefix))
        && age >= STALE_LOCK_AGE)
        .then_some(path)
}

pub(super) fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub(super) fn decode_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The fields of `-z` output.
pub(super) fn split_fields(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}

/// The paths in `-z` output, without the trailing slash of a directory.
pub(super) fn split_paths(bytes: &[u8]) -> impl Iterator<Item = PathBuf> {
    split_fields(bytes).map(|field| decode_path(field.strip_suffix(b"/").unwrap_or(field)))
}

pub(super) fn join_paths(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    let mut joined = Vec::new();
    for path in paths {
        joined.extend(path.as_ref().as_os_str().as_bytes());
        joined.push(0);
    }
    joined
}
