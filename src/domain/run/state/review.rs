//! Queries for the review of a run's changes.

use std::collections::HashSet;

use crate::base::id::CommitId;
use crate::base::text::to_single_line;
use crate::domain::review::ReviewState;
use crate::domain::run::{ChangedFile, RunState, TaskCommit, TaskStage};

impl RunState {
    /// Returns the tasks that have a commit to review, in plan order.
    pub fn list_reviewable_tasks(&self) -> Vec<usize> {
        let has_commit = |&index: &usize| self.get_review_range(index).is_some();
        (0..self.tasks.len()).filter(has_commit).collect()
    }

    /// Returns the tasks whose diffs are reviewed for the task at `index`: itself and, for a
    /// checkpoint, its members.
    pub fn list_reviewed_tasks(&self, index: usize) -> Vec<usize> {
        let mut tasks: Vec<usize> = self.get_members(index).chain([index]).collect();
        tasks.retain(|&task| self.get_review_range(task).is_some());
        tasks
    }

    /// The parent of the task's commit and that commit, once it has landed or is at its gate.
    pub fn get_review_range(&self, index: usize) -> Option<(&CommitId, &CommitId)> {
        let candidate = self.tasks[index].get_reviewed_candidate()?;
        Some((&candidate.onto, &candidate.commit.as_ref()?.commit))
    }

    pub(super) fn get_reviewed_commit(&self, index: usize) -> Option<&TaskCommit> {
        let task = &self.tasks[index];
        (task
            .get_reviewed_candidate()
            .or(task.commit.candidate.as_ref()))?
        .commit
        .as_ref()
    }

    /// The files of the task's diff, a renamed one under its new name only. Each has a digest that
    /// changes when its part of the diff does.
    pub fn list_review_files(&self, index: usize) -> Vec<(&ChangedFile, &str)> {
        let Some(task_commit) = self.get_reviewed_commit(index) else {
            return Vec::new();
        };
        let files = task_commit.files.iter().filter(|file| !file.renamed);
        files
            .map(|file| {
                (
                    file,
                    file.digest.as_deref().unwrap_or(task_commit.hash.as_str()),
                )
            })
            .collect()
    }

    /// Returns the paths in the task's diff whose current version is marked as seen.
    pub fn get_seen_files(&self, index: usize, review_state: &ReviewState) -> HashSet<&str> {
        let files = self.list_review_files(index).into_iter();
        files
            .filter(|(file, digest)| {
                review_state.has_seen(&self.get_task(index).id, &file.path, digest)
            })
            .map(|(file, _)| file.path.as_str())
            .collect()
    }

    /// Returns the number of seen files and the total number of files in the diffs of `tasks`.
    pub fn count_seen_files(&self, tasks: &[usize], review_state: &ReviewState) -> (usize, usize) {
        let seen_counts = tasks
            .iter()
            .map(|&task| self.get_seen_files(task, review_state).len());
        let total_counts = tasks.iter().map(|&task| self.list_review_files(task).len());
        (seen_counts.sum(), total_counts.sum())
    }

    /// Formats the status of the task's commit and its flaky checks, as in `landed · 1a2b3c4`.
    pub fn format_review_status(&self, index: usize) -> String {
        let stage = match self.tasks[index].stage {
            TaskStage::Gate => "at its gate",
            TaskStage::Done => "accepted",
            TaskStage::Submitted | TaskStage::Queued => "to be checked again",
            _ => "landed",
        };
        let commit = self
            .get_review_range(index)
            .map(|(_, commit)| commit.to_short_hash());
        let flaky = self.tasks[index].check_history.flaky_commands.iter();
        let flaky: String = flaky
            .map(|command| format!(" · flaky: {}", to_single_line(command)))
            .collect();
        format!("{stage} · {}{flaky}", commit.unwrap_or_default())
    }
}
