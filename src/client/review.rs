//! A run's review: its diffs, the review state stored next to its journal, and the delivery of
//! comments.

use std::io;
use std::path::Path;

use super::Workspace;
use crate::base::fs;
use crate::base::id::{CommitId, RunId};
use crate::domain::review::{Comment, Diff, ReviewEdit, ReviewState, format_comments};
use crate::domain::run::{RunState, TaskStage, UserAction};
use crate::ipc::{ErrorCode, UserError};

/// The comments on one task, and the action that delivers them to an agent.
#[derive(Clone, Debug, PartialEq)]
pub struct CommentBatch {
    pub task: usize,
    pub comments: Vec<Comment>,
    pub action: UserAction,
}

impl Workspace {
    /// The diff between the commits `from` and `to`, including every changed file.
    pub fn load_review_diff(&self, from: &CommitId, to: &CommitId) -> Result<Diff, UserError> {
        Ok(Diff::parse(&self.repo.get_full_diff(from, to)?).into_truncated())
    }

    pub fn load_review_state(&self, run: &RunId) -> Result<ReviewState, UserError> {
        let path = self.store.get_review_state_path(run);
        fs::read_json(&path).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => create_file_error(&path, error)
                .with_hint("fix the file, or remove it to restart the review"),
            _ => create_file_error(&path, error),
        })
    }

    /// Applies `edit` to the stored review state of `run` under a lock, writes it durably, and
    /// returns the new state.
    pub fn edit_review_state(
        &self,
        run: &RunId,
        edit: ReviewEdit,
    ) -> Result<ReviewState, UserError> {
        let path = self.store.get_review_state_path(run);
        let _lock = fs::lock_file(&path).map_err(|error| create_file_error(&path, error))?;
        let mut review_state = self.load_review_state(run)?;
        review_state.apply_edit(edit);
        let write_state =
            || fs::replace_file_durably(&path, &serde_json::to_vec(&review_state)?, None);
        write_state().map_err(|error| create_file_error(&path, error))?;
        Ok(review_state)
    }
}

impl CommentBatch {
    /// One batch for each task that has comments and is not cancelled. An accepted task is
    /// immutable, so its comments become a new task.
    pub fn collect_batches(state: &RunState, review_state: &ReviewState) -> Vec<Self> {
        let to_batch = |task_index: usize| {
            let task_id = state.get_task_id(task_index);
            let comments = Some(review_state.list_task_comments(&task_id))
                .filter(|comments| !comments.is_empty())?;
            let text = format_comments(&comments);
            let action = match state.tasks[task_index].stage {
                TaskStage::Cancelled => return None,
                TaskStage::Done => UserAction::Add {
                    text: format!("Revise {task_id} after review\n\n{text}"),
                    after: vec![task_id],
                },
                _ => UserAction::Message {
                    task: task_id,
                    text,
                },
            };
            Some(Self {
                task: task_index,
                comments,
                action,
            })
        };
        (0..state.tasks.len()).filter_map(to_batch).collect()
    }

    /// Describes the comment count and the recipient: `2 comments to the agent of toggle`.
    pub fn format_summary(&self, state: &RunState) -> String {
        let recipient = match self.action {
            UserAction::Add { .. } => "a new task after",
            _ => "the agent of",
        };
        let comments = crate::base::text::format_count(self.comments.len(), "comment");
        format!("{comments} to {recipient} {}", state.get_task(self.task).id)
    }

    /// The edit that removes these comments. Apply it only after the engine has accepted the
    /// action.
    pub fn into_removal_edit(self) -> ReviewEdit {
        ReviewEdit::UpdateComments {
            remove: self.comments,
            add: None,
        }
    }
}

fn create_file_error(path: &Path, error: impl std::fmt::Display) -> UserError {
    UserError::new(ErrorCode::Journal, format!("{}: {error}", path.display()))
}
