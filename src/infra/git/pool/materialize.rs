//! Checks out a tree in a worktree.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::patterns::Patterns;
use super::save::SavedToken;
use super::slot::SlotGuard;
use super::worktree::{IgnoredFileRules, Worktree};
use crate::base::id::{CommitId, TreeId};
use crate::infra::git::error::Result;
use crate::infra::git::files;

/// The state files that an unfinished or killed git command leaves in a worktree's git directory.
const OPERATION_STATE_FILES: [&str; 14] = [
    "index.lock",
    "HEAD.lock",
    "reftable/tables.list.lock",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "SQUASH_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "BISECT_START",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

impl Worktree {
    /// Detaches HEAD at `head`, and sets the index and the files to exactly `tree`.
    ///
    /// Writes only the files that differ from a fresh checkout. Unsaved changes are first saved
    /// under `rescue_prefix`. Stashed ignored files are restored, so stash them after this call.
    pub fn checkout_tree(
        &self,
        head: &CommitId,
        tree: &TreeId,
        ignored_rules: &IgnoredFileRules,
        rescue_prefix: &str,
    ) -> Result<()> {
        let mut guard = self.lock_slot()?;
        guard.metadata.rescue_prefix = Some(rescue_prefix.to_owned());
        if self.verifies_bytes {
            guard.read_conversion_settings()?;
        }
        let cached_scan = guard.take_cached_scan().filter(|_| self.uses_scan_cache);
        let is_checked_out = cached_scan.is_some_and(|mut cached_scan| {
            let ignored = cached_scan.ignored.take();
            guard
                .clean_and_apply_tree(
                    &SavedToken::from_cached_scan(cached_scan),
                    ignored,
                    &ignored_rules.cache,
                    (head, tree),
                    self.verifies_bytes,
                )
                .is_ok()
        });
        if !is_checked_out {
            let has_previous_owner_files = guard.metadata.has_previous_owner_files;
            let (token, _) = guard.save_before_reset(rescue_prefix, has_previous_owner_files)?;
            guard.clean_and_apply_tree(
                &token,
                None,
                &ignored_rules.cache,
                (head, tree),
                self.verifies_bytes,
            )?;
        }
        guard.metadata.has_previous_owner_files = false;
        guard.sync_copied_files(&ignored_rules.copy)?;
        guard.store_metadata()
    }
}

impl SlotGuard<'_> {
    /// Checks out `tree`, and removes the previous owner's files except for those that match
    /// `cache`.
    fn clean_and_apply_tree(
        &mut self,
        token: &SavedToken,
        ignored: Option<BTreeSet<PathBuf>>,
        cache: &[String],
        (head, tree): (&CommitId, &TreeId),
        verifies_bytes: bool,
    ) -> Result<()> {
        if self.metadata.has_previous_owner_files && token.get_scan().has_unignored_caches {
            self.remove_unignored_caches()?;
        }
        let retained_caches = if self.metadata.has_previous_owner_files {
            self.remove_non_cache_paths(
                token,
                ignored.map_or_else(|| self.list_ignored_paths(), Ok)?,
                &Patterns::new(cache)?,
            )?
        } else {
            Vec::new()
        };
        self.metadata.cache = cache.to_vec();
        self.apply_tree(token, head, tree, verifies_bytes)?;
        self.remove_unignored_files(token, &retained_caches)
    }

    /// Completes an interrupted checkout, so that neither its partial result nor the previous
    /// owner's files are saved as this owner's changes.
    pub(super) fn complete_pending_checkout(&mut self) -> Result<()> {
        if let Some((head, tree)) = self.metadata.pending_checkout.clone() {
            let (token, _) = self.save_before_reset(
                &self.get_rescue_prefix(),
                self.metadata.has_previous_owner_files,
            )?;
            self.apply_tree(&token, &head, &tree, true)?;
            self.store_metadata()?;
        }
        Ok(())
    }

    fn apply_tree(
        &mut self,
        token: &SavedToken,
        head: &CommitId,
        tree: &TreeId,
        verifies_bytes: bool,
    ) -> Result<()> {
        let scan = token.get_scan();
        // An unknown object must fail here, before it is stored as `pending_checkout`.
        if self.repo.get_tree(head)? != *tree && scan.tree != *tree {
            let object = format!("{tree}^{{tree}}");
            self.repo
                .build_git_command(&["cat-file", "-e", &object])
                .run_command()?;
        }
        self.metadata.pending_checkout = Some((head.clone(), tree.clone()));
        self.metadata.omissions.oversized.clear();
        self.store_metadata()?;
        self.restore_files(&scan.excluded)?;
        let verification = verifies_bytes
            .then(|| self.begin_verification(tree))
            .transpose()?;
        if scan.tree != *tree {
            self.metadata.indexed_tree = None;
            // Given both trees, git visits only the files that differ between them.
            let mode_option = if token.may_overwrite() {
                "--reset"
            } else {
                "-m"
            };
            self.build_git_command(&["read-tree", mode_option, "-u"])
                .args([scan.tree.as_str(), tree.as_str()])
                .run_command()?;
            self.metadata.indexed_tree = Some(tree.clone());
        }
        if let Some(verification) = verification {
            let mismatches = self.find_mismatches(&verification)?;
            if !mismatches.is_empty() && !token.may_overwrite() {
                // A mismatch may be an edit that is newer than the scan, so it is saved first.
                let (token, _) = self.save_before_reset(&self.get_rescue_prefix(), false)?;
                return self.apply_tree(&token, head, tree, true);
            }
            self.rewrite_files(&mismatches)?;
            self.finish_verification(verification)?;
        }
        self.detach_head(token, head)?;
        self.finish_checkout(head, tree)?;
        self.metadata.setup.remove_overwritten_outputs(self.root);
        Ok(())
    }

    /// Completes a checkout after HEAD, the private index and the files have been updated.
    pub(super) fn finish_checkout(&mut self, head: &CommitId, tree: &TreeId) -> Result<()> {
        if self.metadata.checked_out.is_none() {
            // The worktree is new, so git has just written every file.
            self.read_conversion_settings()?;
            self.finish_verification(self.begin_verification(tree)?)?;
        }
        self.publish_index()?;
        self.check_out_submodules()?;
        self.metadata.checked_out = Some((head.clone(), tree.clone()));
        self.metadata.pending_checkout = None;
        Ok(())
    }

    /// Aborts any merge or rebase in progress and detaches HEAD at `head`, without modifying the
    /// files.
    pub(super) fn detach_head(&self, token: &SavedToken, head: &CommitId) -> Result<()> {
        let git_dir = self.get_git_dir();
        for name in OPERATION_STATE_FILES {
            files::remove_path(&git_dir.join(name))?;
        }
        let mut instructions = String::new();
        if token.get_scan().detached_at.as_ref() != Some(head) {
            instructions += &format!("update HEAD {head}\n");
        }
        if git_dir.join("reftable").exists() {
            instructions += "delete CHERRY_PICK_HEAD\ndelete REVERT_HEAD\n";
        }
        if instructions.is_empty() {
            return Ok(());
        }
        self.build_git_command(&["update-ref", "--no-deref", "-m", "cantata", "--stdin"])
            .with_input(instructions)
            .run_command()
    }

    /// Copies the private index to the worktree's index, which programs in the worktree use.
    pub(super) fn publish_index(&mut self) -> Result<()> {
        let private_index = self.get_private_index_path();
        let worktree_index = self.get_git_dir().join("index");
        let temporary = worktree_index.with_extension("new");
        files::remove_path(&self.get_isolated_index_path())?;
        files::copy_file_with_mtime(&private_index, &temporary)?;
        files::rename_path(&temporary, &worktree_index)?;
        self.metadata.index_stamp = files::get_stamp(&worktree_index);
        Ok(())
    }
}
