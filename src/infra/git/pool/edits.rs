//! The edits that a check command makes to tracked files.

use std::path::PathBuf;

use super::metadata::WorktreeScan;
use super::worktree::Worktree;
use crate::base::id::TreeId;
use crate::infra::git::commits::ScratchIndex;
use crate::infra::git::error::{Error, Result};
use crate::infra::git::status::{ABSENT_MODE, GITLINK, GitStatus, STATUS_ARGS};

impl Worktree {
    /// The tracked files in submodules that differ from the commit that the checked-out tree names,
    /// except for those that setup wrote. No commit of the superproject can contain these edits.
    pub fn list_tracked_submodule_edits(&self) -> Result<Vec<PathBuf>> {
        let guard = self.lock_slot()?;
        let mut paths = guard.diff_tracked_submodule_files()?;
        paths.retain(|path| !guard.metadata.setup.is_intact_output(guard.root, path));
        Ok(paths)
    }

    /// The checked-out tree with the edits, deletions and mode changes made since
    /// [`checkout_tree`](Self::checkout_tree), or `None` if there are none.
    ///
    /// Untracked files and the changes that only setup made are excluded. The next `checkout_tree`
    /// resets the edits. If `is_final`, no other program runs before that or a release, which then
    /// need not scan an unchanged worktree again.
    pub fn collect_tracked_edits(&self, is_final: bool) -> Result<Option<TreeId>> {
        let mut guard = self.lock_slot()?;
        let checked_out = guard.metadata.checked_out.clone();
        let (_, checked_out) =
            checked_out.ok_or_else(|| Error::WorktreeDeleted(guard.root.to_owned()))?;
        guard.metadata.cached_scan = None;
        if guard.metadata.indexed_tree.as_ref() != Some(&checked_out) {
            guard.rebuild_index()?;
        }
        let status = guard.build_git_command(STATUS_ARGS).args([
            if is_final { "-uall" } else { "-uno" },
            "--ignore-submodules=all",
        ]);
        let status = GitStatus::from_command(status)?;
        let is_unchanged = status.tracked.iter().all(|entry| !entry.edited)
            && status.untracked.is_empty()
            && status.untracked_directories.is_empty();
        if is_final && is_unchanged {
            let scan = WorktreeScan {
                tree: checked_out,
                detached_at: status.head.filter(|_| status.detached),
                excluded: Vec::new(),
                rescued: Vec::new(),
                has_unignored_caches: false,
            };
            guard.cache_scan(scan);
            return Ok(None);
        }
        let mut entries = status.tracked;
        entries.retain(|entry| {
            entry.edited
                && !guard
                    .metadata
                    .setup
                    .is_intact_output(guard.root, &entry.path)
        });
        let identical = guard.find_byte_identical_files(&entries)?;
        entries.retain(|entry| !identical.contains(&entry.path));
        if entries.is_empty() {
            return Ok(None);
        }

        let index = ScratchIndex::new(guard.repo)?;
        let git = |args: &[&str]| {
            guard
                .build_git_command(args)
                .env("GIT_INDEX_FILE", index.get_path())
        };
        git(&["read-tree", "--no-sparse-checkout", checked_out.as_str()]).run_command()?;
        let mut deleted = Vec::<PathBuf>::new();
        let mut edited = Vec::new();
        for entry in entries {
            match entry.disk_mode.as_str() {
                ABSENT_MODE | GITLINK => deleted.push(entry.path),
                _ => edited.push(entry.path),
            }
        }
        for (option, paths) in [("--force-remove", &deleted), ("--remove", &edited)] {
            git(&["update-index", option, "-z", "--stdin"])
                .with_input_paths(paths)
                .run_command()?;
        }
        let tree = TreeId::from(git(&["write-tree"]).read_trimmed_stdout()?);
        if tree == checked_out {
            // Git's conversion removes these edits, so they must not affect the next check either.
            guard.rewrite_files(&edited)?;
        }
        Ok((tree != checked_out).then_some(tree))
    }
}
