//! The recorded results of a task's checks.

use crate::base::id::{CommitId, TreeId};
use crate::domain::run::TaskFailure;
use serde::{Deserialize, Serialize};

/// The tracked files after the checks ran. The checks pass on `tree` without changing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckEdits {
    /// The last check that edited a file.
    pub command: String,
    /// A snapshot of `tree`, with the same parent as the commit that was checked.
    pub commit: CommitId,
    pub tree: TreeId,
    /// The ref that holds `commit`.
    pub reference: String,
    pub files: Vec<String>,
}

/// A failed check of one tree. The failure is reused for that tree, so that the check cannot pass
/// by repetition.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckFailure {
    pub tree: TreeId,
    pub failure: TaskFailure,
    pub is_retried: bool,
}

/// The results of a task's checks, across all its commits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckHistory {
    pub failures: Vec<CheckFailure>,
    /// The commands that failed, and then passed on the same tree.
    pub flaky_commands: Vec<String>,
    /// The number of times that edits by checks were added to the work since the task entered the
    /// merge queue.
    pub edit_count: u32,
    /// The paths of those edits.
    pub edited_files: Vec<String>,
}

impl CheckHistory {
    pub(crate) fn find_failure(&self, tree: &TreeId) -> Option<&CheckFailure> {
        self.failures.iter().find(|failure| failure.tree == *tree)
    }

    pub(crate) fn record_failure(&mut self, tree: &TreeId, failure: &TaskFailure, is_retry: bool) {
        let is_retried = is_retry || self.find_failure(tree).is_some_and(|old| old.is_retried);
        self.failures.retain(|entry| entry.tree != *tree);
        self.failures.push(CheckFailure {
            tree: tree.clone(),
            failure: failure.clone(),
            is_retried,
        });
    }

    pub(crate) fn reset_edits(&mut self) {
        self.edit_count = 0;
        self.edited_files.clear();
    }
}
