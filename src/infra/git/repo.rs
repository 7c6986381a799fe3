//! Repository discovery, and queries on the user's checkout.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::config::Config;
use super::error::{Error, Result, WithPath};
use super::files::resolve_git_dir;
use super::invocation::{GitCommand, decode_path, decode_text, split_fields, split_paths};
use super::reader::{CommitInfo, ObjectReader};
use super::status::{GitStatus, STATUS_ARGS};
use crate::base::id::CommitId;
use crate::infra::process::ProcessSpawner;

const MIN_GIT_VERSION: (u32, u32) = (2, 39);

/// Frequent commands that write no ref and no index, and so trigger no hook.
const HOOK_FREE_COMMANDS: [&str; 7] = [
    "cat-file",
    "for-each-ref",
    "log",
    "ls-files",
    "rev-parse",
    "var",
    "version",
];

/// A repository, accessed through the user's checkout. Cheap to clone.
#[derive(Clone)]
pub struct Repo {
    pub(super) spawner: ProcessSpawner,
    checkout: PathBuf,
    common_dir: PathBuf,
    /// A cache of commit trees and timestamps, which are immutable.
    pub(super) commit_cache: Arc<Mutex<HashMap<CommitId, CommitInfo>>>,
    /// The names of the hooks in git's config, read on first use.
    hook_names: Arc<OnceLock<BTreeSet<String>>>,
    /// Whether libgit2 can read this repository, determined on first use.
    supports_libgit2: Arc<OnceLock<bool>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// The branch's short name; `None` when detached.
    pub branch: Option<String>,
    /// `None` before the first commit.
    pub commit: Option<CommitId>,
}

impl Repo {
    /// Finds the checkout that contains `dir`.
    pub fn discover_repository(spawner: ProcessSpawner, dir: &Path) -> Result<Self> {
        let output = GitCommand::new(&spawner, dir, &["rev-parse", "--is-bare-repository"])
            .args(["--git-common-dir", "--show-toplevel"])
            .run_with_allowed_codes(&[128])?;
        let lines: Vec<&[u8]> = output.stdout.split(|byte| *byte == b'\n').collect();
        let resolve_path = |line| dir.join(decode_path(line)).canonicalize().with_path(dir);
        match lines[..] {
            [_, common_dir, checkout, _] => Ok(Self::from_paths(
                spawner,
                resolve_path(checkout)?,
                resolve_path(common_dir)?,
            )),
            [b"true", ..] => Err(Error::Bare(dir.to_owned())),
            [b"false", ..] => Err(Error::NotRepository(dir.to_owned())),
            _ if output.stderr.starts_with(b"fatal: not a git repository") => {
                Err(Error::NotRepository(dir.to_owned()))
            }
            _ => Err(Error::from_git("rev-parse", &output.stderr)),
        }
    }

    /// Creates a handle from paths that [`Repo::discover_repository`] returned earlier.
    pub fn from_paths(spawner: ProcessSpawner, checkout: PathBuf, common_dir: PathBuf) -> Self {
        Self {
            spawner,
            checkout,
            common_dir,
            commit_cache: Arc::default(),
            hook_names: Arc::default(),
            supports_libgit2: Arc::default(),
        }
    }

    /// Initializes a repository in `dir` whose first branch is `main`.
    pub fn init_repository(spawner: ProcessSpawner, dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).with_path(dir)?;
        GitCommand::new(&spawner, dir, &["init", "-q", "--initial-branch=main"]).run_command()?;
        Self::discover_repository(spawner, dir)
    }

    pub fn get_checkout(&self) -> &Path {
        &self.checkout
    }

    /// The spawner that runs git.
    pub fn get_spawner(&self) -> &ProcessSpawner {
        &self.spawner
    }

    /// The git directory that all of the repository's worktrees share.
    pub fn get_common_dir(&self) -> &Path {
        &self.common_dir
    }

    /// Whether `checkout` is one of this repository's worktrees.
    pub fn is_own_checkout(&self, checkout: &Path) -> bool {
        let git_dir = resolve_git_dir(checkout).canonicalize();
        git_dir.is_ok_and(|git_dir| git_dir.starts_with(&self.common_dir))
    }

    /// The output of `git version`. Fails if the version is below [`MIN_GIT_VERSION`].
    pub fn check_version(&self) -> Result<String> {
        let version = self.build_git_command(&["version"]).read_trimmed_stdout()?;
        let mut numbers = version
            .split([' ', '.'])
            .filter_map(|word| word.parse::<u32>().ok());
        match numbers.next().zip(numbers.next()) {
            Some(major_minor) if major_minor >= MIN_GIT_VERSION => Ok(version),
            _ => Err(Error::OldVersion(version)),
        }
    }

    /// Fails if git has no author or committer name or email address.
    pub fn check_identity(&self) -> Result<()> {
        self.build_git_command(&["var", "GIT_AUTHOR_IDENT"])
            .run_command()?;
        self.build_git_command(&["var", "GIT_COMMITTER_IDENT"])
            .run_command()
    }

    pub fn read_head(&self) -> Result<Head> {
        let reference = match self.try_read_in_process(ObjectReader::read_head_ref) {
            Some(reference) => reference,
            None => self
                .build_git_command(&["symbolic-ref", "-q", "HEAD"])
                .read_optional_stdout()?,
        };
        Ok(Head {
            branch: reference.and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned())),
            commit: self.resolve_revision("HEAD")?,
        })
    }

    /// The modified, staged and untracked paths in the user's checkout. An untracked directory is
    /// listed as one path.
    pub fn list_uncommitted_paths(&self) -> Result<Vec<String>> {
        let status = GitStatus::from_command(
            self.build_git_command(STATUS_ARGS)
                .args(["--untracked-files=normal"]),
        )?;
        let mut paths: Vec<_> = status
            .into_paths()
            .map(|path| path.display().to_string())
            .collect();
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    /// The files below `directory`, relative to it: tracked files, and untracked files that neither
    /// git's ignore rules nor `excluded` match. A nested repository is listed as its directory.
    pub fn list_files(&self, directory: &Path, excluded: &[&str]) -> Result<BTreeSet<PathBuf>> {
        let listing = (self
            .build_git_command_in(directory, &["ls-files", "-z", "--cached", "--others"]))
        .args(["--exclude-standard"])
        .args(excluded.iter().map(|name| format!("--exclude={name}")))
        .read_stdout()?;
        Ok(split_paths(&listing)
            .filter(|path| path != Path::new("."))
            .collect())
    }

    /// Whether the checkout's index has a file at or below `path`.
    pub fn has_tracked_files(&self, path: &Path) -> Result<bool> {
        let listing = self
            .build_git_command(&["ls-files", "--"])
            .args([path])
            .read_stdout()?;
        Ok(!listing.is_empty())
    }

    /// Sets a key in this repository's own config.
    pub fn set_config(&self, key: &str, value: &str) -> Result<()> {
        self.build_git_command(&["config", "--local", "--", key, value])
            .run_command()
    }

    /// The result of `read` through libgit2, or `None` if the caller must run the `git` program.
    pub(super) fn try_read_in_process<T>(
        &self,
        read: impl FnOnce(&ObjectReader) -> std::result::Result<T, git2::Error>,
    ) -> Option<T> {
        let open_reader = || ObjectReader::open_repository(&self.checkout);
        let is_supported = self.supports_libgit2.get_or_init(|| {
            open_reader().is_ok_and(|reader| reader.is_supported().unwrap_or(false))
        });
        read(&is_supported.then(open_reader)?.ok()?).ok()
    }

    /// A git command in the user's checkout.
    pub(super) fn build_git_command(&self, args: &[&str]) -> GitCommand<'_> {
        self.build_git_command_in(&self.checkout, args)
    }

    pub(super) fn build_git_command_in(&self, dir: &Path, args: &[&str]) -> GitCommand<'_> {
        let git = GitCommand::new(&self.spawner, dir, args);
        if args
            .first()
            .is_some_and(|name| HOOK_FREE_COMMANDS.contains(name))
        {
            return git;
        }
        git.disable_named_hooks(self.hook_names.get_or_init(|| {
            // If the config is invalid, the command itself reports that.
            let config = self.read_config();
            let hooks = config.iter().flat_map(Config::list_hooks);
            hooks.map(|(name, _)| name.to_owned()).collect()
        }))
    }

    pub(super) fn read_config(&self) -> Result<Config> {
        let args = ["config", "-z", "--list", "--show-scope", "--show-origin"];
        let listing = GitCommand::new(&self.spawner, self.get_checkout(), &args);
        Ok(Config::parse_listing(&listing.read_stdout()?))
    }

    /// The name and the shell command of each enabled hook that `config` defines for `event`.
    pub(super) fn list_config_hooks(
        &self,
        config: &Config,
        event: &str,
    ) -> Result<Vec<(String, String)>> {
        if !(config.list_hooks()).any(|(_, configured)| configured == event.as_bytes()) {
            return Ok(Vec::new());
        }
        // Git before 2.54 ignores these hooks, and has no such subcommand.
        let listing = GitCommand::new(
            &self.spawner,
            self.get_checkout(),
            &["hook", "list", "-z", event],
        )
        .run_with_allowed_codes(&[1, 129])?;
        // A disabled hook is listed with a prefix, and so matches no key.
        let hooks = split_fields(&listing.stdout)
            .map(decode_text)
            .filter_map(|name| {
                let command = config.get_value(&format!("hook.{name}.command"))?;
                Some((name, decode_text(command)))
            });
        Ok(hooks.collect())
    }

    /// The settings that only the checkout's location and branch select, as a config file.
    pub fn get_conditional_config(&self) -> Result<Vec<u8>> {
        Ok(self.read_config()?.format_conditional_entries())
    }
}
