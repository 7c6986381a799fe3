//! Classifies the ignored files of a worktree, and stashes or removes those that are not caches.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::paths::{filter_outermost_paths, is_within, to_path_key};
use super::patterns::Patterns;
use super::save::SavedToken;
use super::slot::SlotGuard;
use super::worktree::{IgnoredFileRules, Worktree};
use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::invocation::{join_paths, split_paths};
use crate::infra::git::status::{LIST_IGNORED_ARGS, read_paths};

/// Keeps a command line within the system's limit.
const MAX_PATHSPEC_COUNT: usize = 500;

/// A worktree's outermost ignored paths, except for copied files.
#[derive(Default)]
struct IgnoredPaths {
    /// Caches and setup outputs.
    caches: Vec<PathBuf>,
    other_paths: Vec<PathBuf>,
}

impl Worktree {
    /// Moves ignored files and empty directories out of the worktree, so that no check depends on
    /// one.
    ///
    /// Copied files remain. Caches and setup outputs remain if `keep_caches` is true; otherwise
    /// they are deleted, and setup must run again.
    pub fn stash_ignored_files(
        &self,
        ignored_rules: &IgnoredFileRules,
        keep_caches: bool,
    ) -> Result<()> {
        let caches = Patterns::new(&ignored_rules.cache)?;
        let mut guard = self.lock_slot()?;
        guard.restore_stashed_files()?;
        let partition = guard.partition_ignored_paths(guard.list_ignored_paths()?, &caches)?;
        if !keep_caches {
            guard.undo_setup(&partition.caches)?;
            guard.remove_unignored_caches()?;
            files::remove_path(&self.get_cache_directory())?;
        }
        if partition.other_paths.is_empty() {
            return Ok(());
        }
        let stash_directory = guard.get_stash_directory();
        files::write_file(
            &stash_directory.join("list"),
            &join_paths(&partition.other_paths),
        )?;
        for (index, path) in partition.other_paths.iter().enumerate() {
            files::rename_path(
                &guard.root.join(path),
                &stash_directory.join(index.to_string()),
            )?;
        }
        Ok(())
    }

    /// Restores the stashed files, replacing any that checks have since created at the same paths.
    pub fn restore_stashed_files(&self) -> Result<()> {
        self.lock_slot()?.restore_stashed_files()
    }
}

impl SlotGuard<'_> {
    pub(super) fn restore_stashed_files(&self) -> Result<()> {
        let stash_directory = self.get_stash_directory();
        let list = match fs::read(stash_directory.join("list")) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return files::remove_path(&stash_directory);
            }
            list => list.with_path(&stash_directory)?,
        };
        let mut ignored = None;
        for (index, path) in split_paths(&list).enumerate() {
            let from = stash_directory.join(index.to_string());
            let to = self.root.join(&path);
            if !files::path_exists(&from)
                || self.metadata.setup.is_ignored_output(&path) && files::path_exists(&to)
            {
                continue;
            }
            let mut can_restore = files::find_blocking_ancestor(self.root, &path).is_none();
            if can_restore && files::path_exists(&to) {
                let ignored = match &mut ignored {
                    Some(ignored) => ignored,
                    uninitialized => uninitialized.insert(self.list_ignored_paths()?),
                };
                can_restore = is_within(ignored, &path);
            }
            if can_restore {
                files::remove_path(&to)?;
                files::rename_path(&from, &to)?;
            } else {
                self.move_to_rescue_directory(&from, &path)?;
            }
        }
        files::remove_path(&stash_directory)
    }

    /// The paths that a commit would omit: ignored paths, and directories that contain no file.
    pub(super) fn list_ignored_paths(&self) -> Result<BTreeSet<PathBuf>> {
        let listing = self.build_git_command(&["ls-files", "-z", "--others", "--directory"]);
        let mut untracked: Vec<PathBuf> = read_paths(listing)?;
        if untracked.is_empty() {
            return Ok(BTreeSet::new());
        }
        // With pathspecs, git does not walk the tracked directories a second time.
        let pathspecs = untracked
            .iter()
            .filter(|_| untracked.len() <= MAX_PATHSPEC_COUNT);
        let listing = self.build_git_command(LIST_IGNORED_ARGS).args(["--"]);
        let mut ignored: BTreeSet<PathBuf> = read_paths(listing.args(pathspecs))?;
        untracked.retain(|path| files::is_empty_directory_tree(&self.root.join(path)));
        ignored.extend(untracked);
        Ok(ignored)
    }

    /// Removes the previous owner's `ignored` paths except for `caches`, and returns the remaining
    /// ones.
    pub(super) fn remove_non_cache_paths(
        &self,
        _: &SavedToken,
        ignored: BTreeSet<PathBuf>,
        caches: &Patterns,
    ) -> Result<Vec<PathBuf>> {
        let partition = self.partition_ignored_paths(ignored, caches)?;
        for path in &partition.other_paths {
            files::remove_path(&self.root.join(path))?;
        }
        Ok(partition.caches)
    }

    /// Removes the files in `caches` that the new tree does not ignore, so that no snapshot
    /// includes them.
    pub(super) fn remove_unignored_files(&self, _: &SavedToken, caches: &[PathBuf]) -> Result<()> {
        for chunk in caches.chunks(MAX_PATHSPEC_COUNT) {
            let untracked =
                self.build_git_command(&["ls-files", "-z", "--others", "--exclude-standard", "--"]);
            for path in read_paths::<Vec<_>>(untracked.args(chunk))? {
                if !self.is_excluded(&path) {
                    files::remove_path(&self.root.join(&path))?;
                }
            }
        }
        Ok(())
    }

    /// The outermost ignored paths that are caches or setup outputs.
    pub(super) fn list_caches(&self, rules: &IgnoredFileRules) -> Result<Vec<PathBuf>> {
        let patterns = Patterns::new(&rules.cache)?;
        Ok(self
            .partition_ignored_paths(self.list_ignored_paths()?, &patterns)?
            .caches)
    }

    /// Whether `path` matches `caches` or is an ignored setup output.
    pub(super) fn is_cache(&self, path: &Path, caches: &Patterns) -> bool {
        caches.matches_path(self.root, path) || self.metadata.setup.is_ignored_output(path)
    }

    fn partition_ignored_paths(
        &self,
        ignored: BTreeSet<PathBuf>,
        caches: &Patterns,
    ) -> Result<IgnoredPaths> {
        let is_cache = |path: &Path| self.is_cache(path, caches);
        let managed_paths = self
            .metadata
            .copies
            .keys()
            .chain(self.metadata.setup.ignored_outputs.iter());
        let retained: BTreeSet<PathBuf> = (ignored.iter().filter(|path| is_cache(path)).cloned())
            .chain(managed_paths.map(PathBuf::from))
            .collect();

        let mut partition = IgnoredPaths::default();
        let mut pending: Vec<PathBuf> = filter_outermost_paths(&ignored).cloned().collect();
        while let Some(path) = pending.pop() {
            if self.metadata.copies.contains_key(&to_path_key(&path)) {
                continue;
            }
            let mut following_paths =
                retained.range::<Path, _>((Bound::Excluded(&*path), Bound::Unbounded));
            let contains_retained = following_paths
                .next()
                .is_some_and(|next| next.starts_with(&path));
            if is_cache(&path) {
                partition.caches.push(path);
            } else if (contains_retained || caches.may_match_below(&path))
                && files::is_directory(&self.root.join(&path))
            {
                pending.extend(files::list_relative_children(self.root, &path)?);
            } else {
                partition.other_paths.push(path);
            }
        }
        Ok(partition)
    }

    fn get_stash_directory(&self) -> PathBuf {
        self.slot.state_directory.join("aside")
    }
}
