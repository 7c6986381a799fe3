//! A lock on a checkout's index that identifies its owner.
//!
//! Git's own lock is an empty file, so a stale one is indistinguishable from an active one. This
//! lock is created atomically with a signature, and git operates on a copy of the index.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::{Error, Result, WithPath};
use super::files;
use super::files::resolve_git_dir;
use super::invocation::{GitCommand, RETRY_DELAYS_MS};
use super::repo::Repo;

const SIGNATURE: &[u8] =
    b"cantata is updating this checkout. If it was killed, `cantata accept` finishes the job.\n";

/// Holds the lock until it is dropped.
pub(super) struct IndexLock<'a> {
    repo: &'a Repo,
    checkout: &'a Path,
    index: PathBuf,
    index_copy: PathBuf,
}

impl<'a> IndexLock<'a> {
    /// Retries while another git process holds the lock, and reuses a lock that has [`SIGNATURE`].
    /// The caller must exclude concurrent accepts. The index is copied to `directory`.
    pub(super) fn acquire_lock(
        repo: &'a Repo,
        checkout: &'a Path,
        directory: &Path,
    ) -> Result<Self> {
        let index = resolve_git_dir(checkout).join("index");
        let lock = get_lock_path(&index);
        if !has_signature(&lock) {
            create_lock_file(&lock, directory)?;
        }
        let index_lock = Self {
            repo,
            checkout,
            index,
            index_copy: directory.join("index"),
        };
        files::remove_path(&get_lock_path(&index_lock.index_copy))?;
        files::remove_path(&index_lock.index_copy)?;
        if files::path_exists(&index_lock.index) {
            files::copy_file_with_mtime(&index_lock.index, &index_lock.index_copy)?;
        }
        Ok(index_lock)
    }

    /// A git command in the checkout, on the copy of its index.
    pub(super) fn build_git_command(&self, args: &[&str]) -> GitCommand<'a> {
        let git = self.repo.build_git_command_in(self.checkout, args);
        git.env("GIT_INDEX_FILE", &self.index_copy)
    }

    /// Overwrites each of `paths` with its version in the index, if it has one.
    pub(super) fn check_out_files<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p Path>,
    ) -> Result<()> {
        let git = self.build_git_command(&["checkout-index", "-f", "-q", "-z", "--stdin"]);
        // Git exits with status 1 for a path that is not in the index.
        git.with_input_paths(paths)
            .run_with_allowed_codes(&[1])
            .map(drop)
    }

    /// Replaces the checkout's index with the copy.
    pub(super) fn commit_index(self) -> Result<()> {
        let lock = get_lock_path(&self.index);
        if !has_signature(&lock) {
            let message = format!(
                "{} was removed or replaced by another process",
                lock.display()
            );
            return Err(Error::Locked(message));
        }
        files::sync_path(&self.index_copy)?;
        files::rename_path(&self.index_copy, &self.index)
    }
}

impl Drop for IndexLock<'_> {
    fn drop(&mut self) {
        let lock = get_lock_path(&self.index);
        if has_signature(&lock)
            && let Err(error) = files::remove_path(&lock)
        {
            tracing::warn!(%error, "the index stays locked until the next accept");
        }
    }
}

fn get_lock_path(index: &Path) -> PathBuf {
    index.with_added_extension("lock")
}

fn has_signature(lock: &Path) -> bool {
    fs::read(lock).is_ok_and(|content| content == SIGNATURE)
}

fn create_lock_file(lock: &Path, directory: &Path) -> Result<()> {
    let mut temporary = tempfile::NamedTempFile::new_in(directory).with_path(directory)?;
    temporary.write_all(SIGNATURE).with_path(directory)?;
    files::sync_path(temporary.path())?;
    for delay in RETRY_DELAYS_MS {
        match temporary.persist_noclobber(lock) {
            Ok(_) => return Ok(()),
            Err(conflict) if conflict.error.kind() == ErrorKind::AlreadyExists => {
                temporary = conflict.file;
            }
            Err(failure) => return Err(failure.error).with_path(lock),
        }
        std::thread::sleep(Duration::from_millis(delay));
    }
    Err(Error::Locked(format!("{} exists", lock.display())))
}
