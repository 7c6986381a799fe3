//! The path at which a worktree is mounted for programs. Caches such as a virtualenv or a CMake
//! build directory record that path, and are valid at no other.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::pool::worktree::{IgnoredFileRules, Worktree};

impl Worktree {
    /// Records that the worktree is mounted at `mount_point`, or at its own path if `None`. If
    /// the value changes, deletes the caches and setup outputs, so that setup runs again.
    pub fn set_mount_point(
        &self,
        mount_point: Option<&Path>,
        ignored_rules: &IgnoredFileRules,
    ) -> Result<()> {
        let state_file = self.get_state_path("mount-point");
        let path = mount_point.map_or_default(|path| path.as_os_str().as_bytes());
        if fs::read(&state_file).unwrap_or_default() == path {
            return Ok(());
        }
        self.stash_ignored_files(ignored_rules, false)?;
        self.restore_stashed_files()?;
        let mut guard = self.lock_slot()?;
        guard.metadata.seed = None;
        guard.store_metadata()?;
        files::write_file(&state_file, path)
    }
}
