//! The state of one task in a run.

use super::task::{
    CandidateStatus, Feedback, MergeCandidate, NextTurn, OmittedFile, TaskCommit, TaskStage,
    WorkCommit, WorkingCopy,
};
use crate::base::id::{CommitId, DiffHash, TaskId};
use crate::config::agent::Usage;
use crate::domain::gate::GateRecords;
use crate::domain::run::{CheckHistory, Millis, Role};

/// The state of one task. Its running step, if any, is in the run's `StepTable`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskState {
    pub stage: TaskStage,
    /// Whether the task writes a document, which is evaluated instead of checked.
    pub writes_document: bool,
    /// Whether its checks run without caches, because it repairs a failure that caches masked.
    pub skips_caches: bool,
    pub attempts: TaskAttempts,
    pub worktree: TaskWorktree,
    pub session: TaskSession,
    pub feedback: TaskFeedback,
    pub gate: TaskGate,
    pub commit: TaskCommitState,
    pub metrics: TaskMetrics,
    pub check_history: CheckHistory,
}

impl TaskState {
    /// Whether the task's change is in the run's tip.
    pub fn is_landed(&self) -> bool {
        matches!(self.stage, TaskStage::Landed | TaskStage::Done)
    }

    /// Whether the task is neither landed, failed nor cancelled.
    pub fn is_open(&self) -> bool {
        matches!(
            self.stage,
            TaskStage::Agent | TaskStage::Submitted | TaskStage::Queued | TaskStage::Gate
        )
    }

    /// Whether the task had landed and is being replayed with its work unchanged.
    pub fn is_replaying(&self) -> bool {
        self.commit.replay_revision == Some(self.commit.revision)
            && !self.is_landed()
            && self.stage != TaskStage::Cancelled
    }

    /// Whether the task is landed or being replayed unchanged.
    pub fn is_landed_or_replaying(&self) -> bool {
        self.is_landed() || self.is_replaying()
    }

    /// Whether only an attached client blocks the task from entering the merge queue.
    pub fn awaits_detach(&self) -> bool {
        self.session.attached_count > 0
            && self.stage == TaskStage::Submitted
            && !self.is_replaying()
    }

    /// Returns the task's landed commit.
    pub fn get_landed_commit(&self) -> Option<&CommitId> {
        let task_commit = self.get_latest_commit().filter(|_| self.is_landed())?;
        Some(&task_commit.commit)
    }

    /// Returns the task's latest commit in the merge queue, landed or not.
    pub fn get_latest_commit(&self) -> Option<&TaskCommit> {
        self.commit.candidate.as_ref()?.commit.as_ref()
    }

    /// The candidate that a review shows. While a replay checks the task again, it is the one that
    /// had landed.
    pub fn get_reviewed_candidate(&self) -> Option<&MergeCandidate> {
        match self.stage {
            TaskStage::Landed | TaskStage::Done | TaskStage::Gate => self.commit.candidate.as_ref(),
            TaskStage::Submitted | TaskStage::Queued if self.is_replaying() => {
                self.commit.replayed_candidate.as_ref()
            }
            _ => None,
        }
    }

    /// The checks of the task's latest commit, once all of them have passed.
    pub fn get_passed_checks(&self) -> Option<&[String]> {
        match &self.commit.candidate.as_ref()?.status {
            CandidateStatus::Passed(commands) => Some(commands),
            _ => None,
        }
    }

    /// Whether the task passed through the merge queue with no check to run.
    pub fn is_unchecked(&self) -> bool {
        self.get_passed_checks().is_some_and(<[String]>::is_empty) && !self.writes_document
    }

    /// Whether the task's latest commit has passed each of `commands`.
    pub(crate) fn has_passed_checks(&self, commands: &[String]) -> bool {
        self.get_passed_checks()
            .is_some_and(|passed| commands.iter().all(|command| passed.contains(command)))
    }

    /// The omissions that block the task from landing.
    pub(crate) fn get_blocking_omissions(&self) -> impl Iterator<Item = &OmittedFile> {
        self.worktree.omitted.iter().filter(|file| {
            !(self.worktree.waived_omissions.iter())
                .any(|waived| waived.path == file.path && waived.fingerprint == file.fingerprint)
        })
    }

    /// Returns the role of the agent's next turn, for a task that is not a system task.
    pub(crate) fn get_role(&self) -> Role {
        let has_repair_feedback = self.feedback.pending.iter().any(|feedback| {
            matches!(
                feedback,
                Feedback::Failure { .. } | Feedback::ReviewComments { .. }
            )
        });
        if !self.worktree.conflicts.is_empty() {
            Role::Resolve
        } else if has_repair_feedback || self.attempts.has_submitted {
            Role::Repair
        } else {
            Role::Implement
        }
    }
}

/// The attempts that a task has used, and the state of the current one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskAttempts {
    /// The number of attempts started. A turn that continues an attempt does not count.
    pub count: u32,
    /// The `count` at which a failure fails the task.
    pub limit: u32,
    /// Whether the next turn continues the current attempt.
    pub is_in_progress: bool,
    pub has_submitted: bool,
    pub has_conflicted: bool,
    pub has_been_empty: bool,
    /// Whether the user requested the checks with no agent turn.
    pub skips_agent: bool,
    /// The number of stalls since a turn last finished.
    pub stall_count: u32,
}

/// A task's worktree and what it contains.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskWorktree {
    pub is_held: bool,
    /// Whether the task has started, and so locks its declared files.
    pub locks_files: bool,
    /// Set while the worktree contains the work for an agent or the user to edit.
    pub working_copy: Option<WorkingCopy>,
    /// Whether a working copy should be prepared for the user.
    pub is_requested: bool,
    /// Whether the working copy may contain unsaved edits.
    pub is_dirty: bool,
    /// The unlanded tasks that this one started on top of, each with its revision at that time.
    pub built_on: Vec<(TaskId, u32)>,
    /// The files with merge conflicts that the agent must resolve.
    pub conflicts: Vec<String>,
    /// Changes in the worktree that the saved work does not contain.
    pub omitted: Vec<OmittedFile>,
    /// The omissions that the user has accepted.
    pub waived_omissions: Vec<OmittedFile>,
}

/// A task's agent and its conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskSession {
    /// The agent of the latest turn, which owns `conversation`.
    pub agent: Option<String>,
    /// The agent that replaces the planned one.
    pub reassigned_agent: Option<String>,
    pub conversation: Option<String>,
    /// The cumulative cost of `conversation`, as the agent reports it.
    pub conversation_usd: f64,
    /// Whether the last turn was interrupted, so that its files must be preserved for the next
    /// turn.
    pub is_interrupted: bool,
    pub next_turn: NextTurn,
    /// The agent's final message. It is shown to later tasks, and affects no decision.
    pub summary: String,
    /// The number of clients attached to the task's pane.
    pub attached_count: u32,
    /// Whether the user has paused the task.
    pub is_paused: bool,
}

/// The input that a task's agent has not received yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskFeedback {
    /// The feedback for the prompt of the next turn.
    pub pending: Vec<Feedback>,
    /// The user's messages that no finished turn has received, oldest first.
    pub messages: Vec<String>,
    /// The changes that revisions made to the instructions since the last turn began.
    pub changed_instructions: String,
    /// The length of the decision log when the latest turn started.
    pub sent_answer_count: usize,
    /// The length of the decision log when the latest finished turn started.
    pub delivered_answer_count: usize,
}

/// The state of a task's gate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskGate {
    /// The hash of the diff that the user approved.
    pub approved_hash: Option<DiffHash>,
    /// The evidence and review rounds recorded at the gate.
    pub records: GateRecords,
    /// The number of times that reviewers returned the task to its agent.
    pub objection_count: u32,
    /// The gate's hash when the task last reached or passed it.
    pub reached_hash: Option<DiffHash>,
}

/// A task's saved work and its commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskCommitState {
    pub work: Option<WorkCommit>,
    /// The ref that holds the latest work.
    pub saved_ref: Option<String>,
    /// Incremented by each turn and each saved edit. Tasks that started early compare it.
    pub revision: u32,
    pub candidate: Option<MergeCandidate>,
    /// The candidate as it had landed, when it was last requeued for a replay.
    pub replayed_candidate: Option<MergeCandidate>,
    /// The hash of the diff that last landed.
    pub landed_hash: Option<DiffHash>,
    /// The `revision` when the landed commit was requeued for a replay.
    pub replay_revision: Option<u32>,
    /// The work as it had landed, during a replay on a branch that has moved.
    pub work_before_replay: Option<WorkCommit>,
    /// The commit subject that the user chose.
    pub subject: Option<String>,
    /// Whether the run's branch contains the commit.
    pub is_published: bool,
}

/// A task's usage and timestamps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskMetrics {
    pub usage: Usage,
    /// The total size of all prompts.
    pub prompt_bytes: u64,
    pub started_at: Option<Millis>,
    pub ended_at: Option<Millis>,
}
