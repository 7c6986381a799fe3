//! The Review screen's jobs: reading diffs, and reading and writing the review state.

use crate::base::id::{CommitId, RunId};
use crate::client::Workspace;
use crate::domain::review::{Diff, ReviewEdit, ReviewState};
use crate::ipc::UserError;

/// A commit's parent and the commit.
pub(crate) type CommitRange = (CommitId, CommitId);

#[derive(Debug, PartialEq)]
pub enum ReviewJob {
    Diff(CommitRange),
    /// Applies the edit, if any, and reads the review state.
    Notes(RunId, Option<ReviewEdit>),
}

#[derive(Debug, PartialEq)]
pub enum ReviewJobResult {
    Diff(CommitRange, Result<Diff, UserError>),
    Notes(RunId, Result<ReviewState, UserError>),
}

impl ReviewJob {
    pub fn execute_job(self, workspace: &Workspace) -> ReviewJobResult {
        match self {
            Self::Diff(commit_range) => {
                let diff = workspace.load_review_diff(&commit_range.0, &commit_range.1);
                ReviewJobResult::Diff(commit_range, diff)
            }
            Self::Notes(run, edit) => {
                let review_state = match edit {
                    Some(edit) => workspace.edit_review_state(&run, edit),
                    None => workspace.load_review_state(&run),
                };
                ReviewJobResult::Notes(run, review_state)
            }
        }
    }
}
