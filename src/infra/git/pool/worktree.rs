//! One owner's handle on a worktree.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::slot::{Slot, SlotGuard};
use crate::infra::git::error::{Error, Result};
use crate::infra::git::repo::Repo;

/// The ignored files that belong in a worktree, as patterns in the syntax of `.gitignore`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IgnoredFileRules {
    /// Files copied from the user's checkout, in addition to those that its `.worktreeinclude`
    /// matches.
    pub copy: Vec<String>,
    /// Files preserved when the owner changes.
    pub cache: Vec<String>,
}

/// A handle on an acquired worktree. Calls are serialized, and fail after the worktree is released.
#[derive(Clone)]
pub struct Worktree {
    repo: Repo,
    slot: Arc<Slot>,
    owner: String,
    port: u16,
    git_dir: PathBuf,
    pub(super) uses_scan_cache: bool,
    pub(super) verifies_bytes: bool,
}

impl Worktree {
    pub(super) fn new(guard: &SlotGuard, slot: &Arc<Slot>, owner: &str) -> Self {
        Self {
            repo: guard.repo.clone(),
            slot: slot.clone(),
            owner: owner.to_owned(),
            port: guard.metadata.port,
            git_dir: guard.get_git_dir(),
            uses_scan_cache: false,
            verifies_bytes: true,
        }
    }

    /// A handle whose checkouts may reuse a cached scan. The caller must know that no process is
    /// modifying the worktree.
    pub fn with_scan_cache(&self) -> Self {
        Self {
            uses_scan_cache: true,
            ..self.clone()
        }
    }

    /// A handle whose checkouts accept a file that git considers unchanged, even if its bytes
    /// differ from a fresh checkout's. That suffices for an agent, and saves a pass over all files.
    pub fn without_byte_verification(self) -> Self {
        Self {
            verifies_bytes: false,
            ..self
        }
    }

    pub fn get_path(&self) -> &Path {
        &self.slot.path
    }

    /// The first port of this worktree's block.
    pub fn get_first_port(&self) -> u16 {
        self.port
    }

    /// The git directory with this worktree's HEAD, index and commit message file.
    pub fn get_git_dir(&self) -> &Path {
        &self.git_dir
    }

    /// The path of `name` in the slot's state directory, which is removed with the worktree.
    pub fn get_state_path(&self, name: &str) -> PathBuf {
        self.slot.state_directory.join(name)
    }

    /// The parent of the worktree's private build directories. It is deleted with the caches.
    pub fn get_cache_directory(&self) -> PathBuf {
        self.get_state_path("cache")
    }

    /// An empty directory of the pool, at which each worktree's build directory can be mounted.
    pub fn get_build_mount_point(&self) -> PathBuf {
        self.slot.pool.join("build")
    }

    pub(super) fn lock_slot(&self) -> Result<SlotGuard<'_>> {
        let mut guard = self.slot.lock_slot(&self.repo);
        if guard.metadata.owner.as_ref() != Some(&self.owner) {
            return Err(Error::Released(self.slot.path.clone()));
        }
        guard.repair_git_link()?;
        Ok(guard)
    }
}
