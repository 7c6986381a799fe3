//! A slot of the pool, and the guard that locks it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::metadata::SlotState;
use crate::base::id::compute_sha256;
use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::invocation::GitCommand;
use crate::infra::git::mutex::lock_mutex;
use crate::infra::git::repo::Repo;

/// An entry of the pool. Its worktree may not currently exist.
pub(super) struct Slot {
    pub name: String,
    pub pool: PathBuf,
    pub path: PathBuf,
    pub state_directory: PathBuf,
    pub metadata: Mutex<SlotState>,
    /// Git's settings for the slot's file system.
    settings: Vec<&'static str>,
}

impl Slot {
    pub(super) fn new(pool: &Path, name: &str, metadata: SlotState) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            pool: pool.to_owned(),
            path: pool.join("worktrees").join(name),
            state_directory: pool.join("state").join(name),
            metadata: Mutex::new(metadata),
            settings: super::fs_capabilities::probe_settings(pool)
                .map(Vec::from)
                .unwrap_or_default(),
        })
    }

    pub(super) fn lock_slot<'a>(&'a self, repo: &'a Repo) -> SlotGuard<'a> {
        SlotGuard {
            repo,
            slot: self,
            root: &self.path,
            metadata: lock_mutex(&self.metadata),
        }
    }
}

/// Exclusive access to a slot.
pub(super) struct SlotGuard<'a> {
    pub repo: &'a Repo,
    pub slot: &'a Slot,
    pub root: &'a Path,
    pub metadata: MutexGuard<'a, SlotState>,
}

impl<'a> SlotGuard<'a> {
    pub(super) fn store_metadata(&self) -> Result<()> {
        self.store_state("record.json", &*self.metadata)
    }

    /// Writes `value` to the JSON file `name` in the state directory.
    pub(super) fn store_state(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.slot.state_directory.join(name);
        let json = serde_json::to_vec(value).map_err(io::Error::other);
        files::write_file(&path, &json.with_path(&path)?)
    }

    /// The value of the state file `name`, or the default if it is absent or invalid.
    pub(super) fn load_state<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let json = fs::read(self.slot.state_directory.join(name)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub(super) fn is_present(&self) -> bool {
        self.metadata.checked_out.is_some() && files::is_directory(self.root)
    }

    pub(super) fn get_git_dir(&self) -> PathBuf {
        let registrations = self.repo.get_common_dir().join("worktrees");
        registrations.join(&self.metadata.registration)
    }

    /// The pool's private index of the worktree. An agent's locks, flags and unfinished merges do
    /// not affect it, and saving never modifies what an agent has staged.
    pub(super) fn get_private_index_path(&self) -> PathBuf {
        self.slot.state_directory.join("index")
    }

    /// A git command on the worktree and the private index.
    pub(super) fn build_git_command(&self, args: &[&str]) -> GitCommand<'a> {
        self.build_worktree_git_command(args)
            .env("GIT_INDEX_FILE", self.get_private_index_path())
            .env("GIT_OPTIONAL_LOCKS", "1")
            .with_settings(&[
                "core.untrackedCache=true",
                // The untracked cache applies only to the mode that this setting specifies.
                "status.showUntrackedFiles=all",
                "core.ignoreStat=false",
                "core.trustctime=true",
                "core.checkStat=default",
                "sparse.expectFilesOutsideOfPatterns=false",
                "core.splitIndex=false",
                "index.sparse=false",
                "checkout.workers=0",
            ])
    }

    /// A git command on the worktree and its own index, which programs in it use.
    pub(super) fn build_worktree_git_command(&self, args: &[&str]) -> GitCommand<'a> {
        let git = self.repo.build_git_command_in(self.root, args);
        git.with_repository(&self.get_git_dir(), self.root)
            .with_settings(&self.slot.settings)
    }

    /// Copies the regular file at `path`, if there is one, under `rescue`, and returns the copy.
    /// The same content is always copied to the same directory.
    pub(super) fn back_up_file(&self, path: &Path) -> Result<Option<PathBuf>> {
        let from = self.root.join(path);
        if from.is_symlink()
            || !from.is_file()
            || files::find_blocking_ancestor(self.root, path).is_some()
        {
            return Ok(None);
        }
        let content_hash = compute_sha256(&fs::read(&from).with_path(&from)?);
        let directory = format!("rescue/{}-{content_hash:.12}", self.slot.name);
        let to = self.slot.pool.join(directory).join(path);
        files::copy_file(&from, &to)?;
        Ok(Some(to))
    }

    /// Moves `from` to `name` in a new directory under `rescue`, and returns the new path.
    pub(super) fn move_to_rescue_directory(&self, from: &Path, name: &Path) -> Result<PathBuf> {
        let rescue_root = self.slot.pool.join("rescue");
        fs::create_dir_all(&rescue_root).with_path(&rescue_root)?;
        let directory = tempfile::Builder::new()
            .prefix(&format!("{}-", self.slot.name))
            .tempdir_in(&rescue_root)
            .with_path(&rescue_root)?;
        let to = directory.keep().join(name);
        files::rename_path(from, &to)?;
        tracing::warn!("moved {} to {}", from.display(), to.display());
        Ok(to)
    }
}
