//! Whether a branch contains a change, determined from its content.

use crate::base::id::CommitId;
use crate::infra::git::error::Result;
use crate::infra::git::repo::Repo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangePresence {
    /// The branch contains the change, possibly with later edits to it.
    Present,
    /// The branch contains the commit, and a later commit that fully reverts it.
    Reverted,
    Absent,
}

impl ChangePresence {
    pub fn is_present(self) -> bool {
        self == Self::Present
    }

    pub fn is_reverted(self) -> bool {
        self == Self::Reverted
    }
}

impl Repo {
    /// Whether `head` contains the change from `base` to its child `commit`.
    pub fn find_change(
        &self,
        base: &CommitId,
        commit: &CommitId,
        head: &CommitId,
    ) -> Result<ChangePresence> {
        if self.is_merge_noop(base, commit, head)? {
            return Ok(ChangePresence::Present);
        }
        if !self.has_equivalent_commit(base, commit, head)? {
            return Ok(ChangePresence::Absent);
        }
        let revert = self.create_snapshot_commit(&self.get_tree(base)?, commit)?;
        Ok(if self.is_merge_noop(commit, &revert, head)? {
            ChangePresence::Reverted
        } else {
            ChangePresence::Present
        })
    }

    /// Whether applying the change from `base` to `commit` leaves `head` unchanged.
    pub fn is_merge_noop(
        &self,
        base: &CommitId,
        commit: &CommitId,
        head: &CommitId,
    ) -> Result<bool> {
        let merged = self.merge_commit(commit, base, head)?;
        Ok(merged.conflicts.is_empty() && merged.tree == self.get_tree(head)?)
    }

    pub fn list_changed_paths(&self, from: &CommitId, to: &CommitId) -> Result<Vec<String>> {
        let differences = self.diff_commits(from, to)?.into_iter();
        Ok(differences
            .map(|difference| difference.path.to_string_lossy().into_owned())
            .collect())
    }

    /// Whether `head` contains `commit`, or a commit with its author date and subject, which a
    /// rebase, a cherry-pick and an amend preserve.
    fn has_equivalent_commit(
        &self,
        base: &CommitId,
        commit: &CommitId,
        head: &CommitId,
    ) -> Result<bool> {
        let list_commits = |tip: &CommitId| {
            self.build_git_command(&["rev-list", "--no-commit-header", "--format=%at %s"])
                .args([tip.as_str(), &format!("^{base}"), "--"])
                .read_trimmed_stdout()
        };
        let expected = list_commits(commit)?;
        Ok(list_commits(head)?.lines().any(|line| line == expected))
    }
}
