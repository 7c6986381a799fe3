//! Saving a worktree's contents under a ref.

use std::fs;
use std::path::{Path, PathBuf};

use super::metadata::{CachedScan, WorktreeScan};
use super::omissions::{DeclaredFiles, Omissions};
use super::slot::SlotGuard;
use super::worktree::Worktree;
use crate::base::id::{CommitId, TreeId};
use crate::infra::git::error::{Error, Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::refs::format_ref_name;

const DEFAULT_RESCUE_PREFIX: &str = "refs/cantata/rescue";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// A child of the base, even when `empty`.
    pub commit: CommitId,
    pub tree: TreeId,
    /// The ref that points to `commit`. It is not created when `empty`.
    pub reference: String,
    /// Whether `tree` equals the base's tree.
    pub empty: bool,
    /// The paths in the rescue directory of the files that the commit cannot contain.
    pub rescued: Vec<PathBuf>,
}

/// The content that was saved before a worktree was reset or removed.
#[derive(Default)]
pub(super) struct SaveResult {
    pub snapshot: Option<Snapshot>,
    /// The ref for commits that were created in the worktree and are on no branch.
    pub unreachable_commits_ref: Option<String>,
}

/// Token showing that all content of the worktree has been saved. Required to reset its files.
pub(super) struct SavedToken(WorktreeScan, ScanAge);

#[derive(PartialEq)]
enum ScanAge {
    Current,
    /// Files may have been edited since the scan, so no edited file may be overwritten.
    Cached,
}

impl SavedToken {
    pub(super) fn from_cached_scan(cached_scan: CachedScan) -> Self {
        Self(cached_scan.scan, ScanAge::Cached)
    }

    pub(super) fn may_overwrite(&self) -> bool {
        self.1 == ScanAge::Current
    }

    pub(super) fn into_scan(self) -> WorktreeScan {
        self.0
    }

    pub(super) fn get_scan(&self) -> &WorktreeScan {
        &self.0
    }
}

impl Worktree {
    /// Commits all files that git would track on top of `base`, under `<prefix>/<tree id>`.
    ///
    /// The same base and tree give the same commit. HEAD and the index are not modified.
    pub fn save_snapshot(&self, base: &CommitId, prefix: &str) -> Result<Snapshot> {
        let declared = DeclaredFiles {
            roots: Vec::new(),
            covers: Box::new(|_| false),
        };
        Ok(self.save_task(base, prefix, &declared)?.0)
    }

    /// As [`save_snapshot`](Self::save_snapshot), with the ignored files that `declared` names.
    /// Also returns the task's changes that the snapshot does not contain.
    pub fn save_task(
        &self,
        base: &CommitId,
        prefix: &str,
        declared: &DeclaredFiles,
    ) -> Result<(Snapshot, Omissions)> {
        let mut guard = self.lock_slot()?;
        guard.complete_pending_checkout()?;
        let (mut scan, ignored_files) = guard.scan_task(base, declared)?;
        let mut omitted_files = guard.back_up_submodule_edits()?;
        scan.rescued.extend(
            omitted_files
                .iter()
                .flat_map(|omission| omission.backup.clone()),
        );
        omitted_files.extend(guard.find_unpushed_commits(base, &scan.tree)?);
        omitted_files.extend(ignored_files);
        let omissions = guard.report_omissions(omitted_files);
        // An isolated git directory that the agent has corrupted must not prevent a save.
        if let Err(error) = guard.pin_isolated_commits() {
            tracing::warn!("commits made in the sandbox could not be saved: {error}");
        }
        guard.metadata.setup.abort_run();
        let snapshot = guard.create_snapshot(&scan, base, prefix)?;
        guard.cache_scan(scan);
        Ok((snapshot, omissions))
    }
}

impl SlotGuard<'_> {
    /// Saves all unsaved content under `prefix`. Every reset and removal calls this first.
    ///
    /// `is_releasing` means that the files are about to be assigned to another owner or deleted.
    pub(super) fn save_before_reset(
        &mut self,
        prefix: &str,
        is_releasing: bool,
    ) -> Result<(SavedToken, SaveResult)> {
        let Some((head, checked_out)) = self.metadata.checked_out.clone() else {
            return Err(Error::WorktreeDeleted(self.root.to_owned()));
        };
        self.metadata.rescue_prefix = Some(prefix.to_owned());
        self.restore_stashed_files()?;
        let mut scan = self.scan_worktree()?;
        let submodule_edits = self.back_up_submodule_edits()?.into_iter();
        scan.rescued
            .extend(submodule_edits.flat_map(|edit| edit.backup));
        if is_releasing {
            scan.rescued.extend(self.rescue_nested_repositories()?);
        }
        self.metadata.setup.abort_run();

        let mut save_result = SaveResult::default();
        if scan
            .detached_at
            .as_ref()
            .is_some_and(|commit| *commit != head)
        {
            save_result.unreachable_commits_ref =
                self.pin_unreachable_head(prefix, Some(&scan.tree))?;
        }
        let pending_tree = self
            .metadata
            .pending_checkout
            .as_ref()
            .map(|(_, tree)| tree);
        let saved_trees = [
            Some(&checked_out),
            pending_tree,
            self.metadata.saved_tree.as_ref(),
        ];
        if !saved_trees.contains(&Some(&scan.tree)) || !scan.rescued.is_empty() {
            let snapshot = self.create_snapshot(&scan, &head, prefix)?;
            save_result.snapshot =
                Some(snapshot).filter(|snapshot| !snapshot.empty || !snapshot.rescued.is_empty());
        }
        Ok((SavedToken(scan, ScanAge::Current), save_result))
    }

    /// Prepares the slot, in any state, for another owner or for removal. There is no token if its
    /// worktree does not exist.
    pub(super) fn prepare_release(
        &mut self,
        prefix: &str,
    ) -> Result<(Option<SavedToken>, SaveResult)> {
        let Some((head, _)) = self
            .metadata
            .checked_out
            .clone()
            .filter(|_| self.is_present())
        else {
            return Ok((
                None,
                SaveResult {
                    snapshot: None,
                    unreachable_commits_ref: self.pin_unreachable_head(prefix, None)?,
                },
            ));
        };
        self.repair_git_link()?;
        let (token, save_result) = self.save_before_reset(prefix, true)?;
        // Otherwise the user could not check out a branch that an agent switched to.
        self.detach_head(&token, &head)?;
        Ok((Some(token), save_result))
    }

    /// Creates a ref under `prefix` for HEAD, if no ref reaches it and its tree is not `saved_tree`.
    pub(super) fn pin_unreachable_head(
        &self,
        prefix: &str,
        saved_tree: Option<&TreeId>,
    ) -> Result<Option<String>> {
        let Some((checked_out, _)) = self
            .metadata
            .checked_out
            .as_ref()
            .filter(|_| self.is_registered())
        else {
            return Ok(None);
        };
        let unreachable_head = self
            .repo
            .build_git_command(&["rev-list", "-1", "--ignore-missing", "HEAD", "--not"])
            .args([checked_out.as_str(), "--glob=refs/*", "--"])
            .env("GIT_DIR", self.get_git_dir())
            .read_trimmed_stdout()?;
        let unreachable_head = CommitId::from(unreachable_head);
        if unreachable_head.as_str().is_empty() {
            return Ok(None);
        }
        let unreachable_head = self.strip_copied_files(unreachable_head, checked_out)?;
        if Some(&self.repo.get_tree(&unreachable_head)?) == saved_tree {
            return Ok(None);
        }
        self.repo.pin_commit(prefix, &unreachable_head).map(Some)
    }

    fn pin_isolated_commits(&self) -> Result<()> {
        let Some((checked_out, _)) = &self.metadata.checked_out else {
            return Ok(());
        };
        for commit in self.import_unreachable_commits()? {
            let commit = self.strip_copied_files(commit, checked_out)?;
            self.repo.pin_commit(&self.get_rescue_prefix(), &commit)?;
        }
        Ok(())
    }

    /// Returns `commit`, unless its history since `base` contains a copied file such as `.env`. In
    /// that case returns a single commit of its other files.
    fn strip_copied_files(&self, commit: CommitId, base: &CommitId) -> Result<CommitId> {
        let mut copied_paths = self.find_committed_duplicates(&commit, base)?;
        copied_paths.extend(self.metadata.copies.keys().map(PathBuf::from));
        let history_query = self.repo.build_git_command(&[
            "rev-list",
            "-1",
            "--full-history",
            commit.as_str(),
            "--not",
            base.as_str(),
            "--",
        ]);
        if copied_paths.is_empty()
            || history_query
                .args(&copied_paths)
                .read_trimmed_stdout()?
                .is_empty()
        {
            return Ok(commit);
        }
        let index = self.get_git_dir().join("index.stray");
        let build_command = |args| {
            self.repo
                .build_git_command(args)
                .env("GIT_INDEX_FILE", &index)
        };
        files::remove_path(&index.with_extension("stray.lock"))?;
        build_command(&["read-tree", "--no-sparse-checkout"])
            .args([commit.as_str()])
            .run_command()?;
        build_command(&["update-index", "--force-remove", "--"])
            .args(&copied_paths)
            .run_command()?;
        let tree = build_command(&["write-tree"]).read_trimmed_stdout()?.into();
        files::remove_path(&index)?;
        self.repo.create_snapshot_commit(&tree, base)
    }

    pub(super) fn get_rescue_prefix(&self) -> String {
        let prefix = self.metadata.rescue_prefix.as_deref();
        prefix.unwrap_or(DEFAULT_RESCUE_PREFIX).to_owned()
    }

    fn create_snapshot(
        &mut self,
        scan: &WorktreeScan,
        base: &CommitId,
        prefix: &str,
    ) -> Result<Snapshot> {
        let snapshot = Snapshot {
            commit: self.repo.create_snapshot_commit(&scan.tree, base)?,
            tree: scan.tree.clone(),
            reference: format_ref_name(prefix, scan.tree.as_str()),
            empty: scan.tree == self.repo.get_tree(base)?,
            rescued: scan.rescued.clone(),
        };
        if !snapshot.empty {
            self.repo.set_ref(&snapshot.reference, &snapshot.commit)?;
        }
        self.metadata.saved_tree = Some(scan.tree.clone());
        self.store_metadata()?;
        Ok(snapshot)
    }

    fn rescue_nested_repositories(&mut self) -> Result<Vec<PathBuf>> {
        let mut rescued = Vec::new();
        for name in self.metadata.nested_repositories.clone() {
            let path = self.root.join(&name);
            let name = Path::new(&name);
            if files::path_exists(&path) && files::find_blocking_ancestor(self.root, name).is_none()
            {
                rescued.push(self.move_to_rescue_directory(&path, name)?);
                if !name.ends_with(".git") {
                    // Git treats an empty directory as an uninitialized submodule, not as a deleted
                    // one.
                    fs::create_dir(&path).with_path(&path)?;
                }
            }
        }
        self.metadata.nested_repositories.clear();
        Ok(rescued)
    }
}
