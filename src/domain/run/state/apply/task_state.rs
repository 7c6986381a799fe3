//! The transitions of one task's state: submission, reopening, feedback and failure.

use crate::domain::run::{Feedback, TaskFailure, TaskStage, TaskState};

impl TaskState {
    pub(super) fn add_feedback(&mut self, feedback: Feedback) {
        if !self.feedback.pending.contains(&feedback) {
            self.feedback.pending.push(feedback);
        }
    }

    pub(super) fn mark_task_submitted(&mut self) {
        self.stage = TaskStage::Submitted;
        self.session.is_interrupted = false;
        self.worktree.is_requested = false;
        self.attempts.has_submitted = true;
        self.feedback.pending.clear();
        self.worktree.conflicts.clear();
    }

    pub(super) fn mark_task_reopened(&mut self) {
        self.stage = TaskStage::Agent;
        self.attempts.skips_agent = false;
        self.worktree.is_requested = false;
        self.attempts.is_in_progress = false;
        self.attempts.limit += 1;
    }

    pub(super) fn return_to_agent(&mut self, feedback: &Feedback) {
        self.stage = TaskStage::Agent;
        self.attempts.skips_agent = false;
        self.worktree.is_requested = false;
        match feedback {
            Feedback::BaseChanged { .. }
            | Feedback::Revised { .. }
            | Feedback::Stalled { .. }
            | Feedback::Split { .. } => {}
            Feedback::UserMessage { .. } | Feedback::ReviewComments { .. } => {
                self.mark_task_reopened()
            }
            Feedback::Failure { failure } => {
                self.attempts.limit += u32::from(self.is_exempt_from_attempts(failure));
                self.record_failure(failure);
            }
        }
        self.add_feedback(feedback.clone());
    }

    pub(super) fn mark_task_failed(&mut self, failure: &TaskFailure) {
        self.record_failure(failure);
        if !matches!(
            failure,
            TaskFailure::Error { .. } | TaskFailure::Denied | TaskFailure::Omitted { .. }
        ) && self.attempts.count > 0
        {
            self.add_feedback(Feedback::Failure {
                failure: failure.clone(),
            });
        }
        self.stage = TaskStage::Failed(failure.clone());
        self.worktree.locks_files = false;
        self.worktree.is_requested = self.commit.work.is_some();
    }

    fn record_failure(&mut self, failure: &TaskFailure) {
        self.attempts.is_in_progress = false;
        match failure {
            TaskFailure::Conflict { .. } => self.attempts.has_conflicted = true,
            TaskFailure::NoChange => self.attempts.has_been_empty = true,
            TaskFailure::Markers { files } => self.worktree.conflicts.clone_from(files),
            _ => {}
        }
    }

    /// Whether `failure` uses no attempt. A second merge conflict only means that another task
    /// landed first.
    pub(in crate::domain::run) fn is_exempt_from_attempts(&self, failure: &TaskFailure) -> bool {
        matches!(failure, TaskFailure::Conflict { .. })
            && self.attempts.has_conflicted
            && !self.attempts.skips_agent
    }
}
