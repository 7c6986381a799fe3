//! The journal events that change the state of one task.

use serde::{Deserialize, Serialize};

use crate::base::id::{CommitId, DiffHash, TaskId, TreeId};
use crate::config::agent::Usage;
use crate::domain::gate::ReviewVerdict;
use crate::domain::plan::Task;
use crate::domain::run::{CheckEdits, Feedback, OmittedFile, TaskCommit, TaskFailure, WorkingCopy};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum TaskEvent {
    /// The task's instructions have changed since it began.
    #[serde(rename = "outdated")]
    InstructionsChanged {
        task: TaskId,
        text: String,
    },
    #[serde(rename = "prepared")]
    WorkingCopyPrepared {
        task: TaskId,
        #[serde(rename = "desk")]
        working_copy: WorkingCopy,
        conflicts: Vec<String>,
    },
    #[serde(rename = "conversation")]
    ConversationStarted {
        task: TaskId,
        id: String,
    },
    /// A prompt of `bytes` bytes was sent to the task's agent.
    #[serde(rename = "prompted")]
    PromptSent {
        task: TaskId,
        bytes: u64,
    },
    #[serde(rename = "spent")]
    UsageRecorded {
        task: TaskId,
        #[serde(flatten)]
        usage: Usage,
    },
    /// The task's agent stalled, and restarts on the same conversation. This uses no attempt.
    #[serde(rename = "restarted")]
    AgentRestarted {
        task: TaskId,
        reason: String,
    },
    #[serde(rename = "reassigned")]
    TaskReassigned {
        task: TaskId,
        agent: String,
    },
    #[serde(rename = "split_wanted")]
    SplitRequested {
        task: TaskId,
    },
    /// `new_tasks` are inserted before the task, whose description becomes `remaining_description`.
    #[serde(rename = "split")]
    TaskSplit {
        task: TaskId,
        #[serde(rename = "parts")]
        new_tasks: Vec<Task>,
        #[serde(rename = "rest")]
        remaining_description: String,
    },
    /// The task's next turn is interactive, in the agent's own interface.
    #[serde(rename = "taken_over")]
    TakeoverRequested {
        task: TaskId,
    },
    TurnFinished {
        task: TaskId,
        summary: String,
    },
    /// The user sent `text` to the task's agent.
    MessageSent {
        task: TaskId,
        text: String,
    },
    /// A finished turn received the task's oldest `count` messages.
    #[serde(rename = "messages_heard")]
    MessagesDelivered {
        task: TaskId,
        count: usize,
    },
    /// The task returns to its agent to receive a message. This uses no attempt.
    #[serde(rename = "reopened")]
    TaskReopened {
        task: TaskId,
    },
    #[serde(rename = "attached")]
    PaneAttached {
        task: TaskId,
    },
    #[serde(rename = "detached")]
    PaneDetached {
        task: TaskId,
    },
    /// The user paused this task.
    #[serde(rename = "task_stopped")]
    TaskPaused {
        task: TaskId,
    },
    #[serde(rename = "task_continued")]
    TaskResumed {
        task: TaskId,
    },
    /// The user may have edited the task's working copy.
    #[serde(rename = "touched")]
    WorkingCopyMarkedDirty {
        task: TaskId,
    },
    #[serde(rename = "desk_wanted")]
    WorkingCopyRequested {
        task: TaskId,
    },
    /// `commit` and `saved_ref` are `None` if the working copy equals its base.
    #[serde(rename = "saved")]
    WorkingCopySaved {
        task: TaskId,
        tree: TreeId,
        commit: Option<CommitId>,
        #[serde(rename = "saved")]
        saved_ref: Option<String>,
    },
    /// The working copy could not be saved. No further save starts until it is marked dirty again.
    SaveFailed {
        task: TaskId,
    },
    /// Replaces the list of the task's changes that its commit would not contain.
    FilesOmitted {
        task: TaskId,
        files: Vec<OmittedFile>,
    },
    /// The user allows the task to land without its omitted files.
    OmissionsWaived {
        task: TaskId,
    },
    /// The task's worktree returns to the pool.
    #[serde(rename = "vacated")]
    WorktreeReleased {
        task: TaskId,
    },
    /// The task's work is submitted to the merge queue unchanged.
    Submitted {
        task: TaskId,
    },
    Queued {
        task: TaskId,
    },
    Committed {
        task: TaskId,
        onto: CommitId,
        change: TaskCommit,
    },
    CommitFailed {
        task: TaskId,
        onto: CommitId,
        #[serde(rename = "fault")]
        failure: TaskFailure,
    },
    ChecksPassed {
        task: TaskId,
        checks: Vec<String>,
    },
    ChecksFailed {
        task: TaskId,
        #[serde(rename = "fault")]
        failure: TaskFailure,
    },
    /// `command` failed, and then passed on the same tree when it was run alone.
    CheckFlaky {
        task: TaskId,
        command: String,
    },
    /// `checks` edited tracked files, and pass on the result.
    ChecksEditedFiles {
        task: TaskId,
        checks: Vec<String>,
        edits: CheckEdits,
    },
    /// The checks' edits to `files` become part of the task's work.
    CheckEditsAdopted {
        task: TaskId,
        files: Vec<String>,
    },
    GateReached {
        task: TaskId,
    },
    #[serde(rename = "reviewed")]
    VerdictsRecorded {
        task: TaskId,
        item: String,
        hash: DiffHash,
        verdicts: Vec<ReviewVerdict>,
    },
    /// The recorded verdicts have been processed. `has_objections` is true if some items must be
    /// reviewed again.
    #[serde(rename = "feedback_taken")]
    VerdictsProcessed {
        task: TaskId,
        #[serde(rename = "objections")]
        has_objections: bool,
    },
    /// The user's evidence for an item of the task's checklist.
    #[serde(rename = "vouched")]
    EvidenceAdded {
        task: TaskId,
        item: String,
        hash: DiffHash,
        evidence: String,
    },
    #[serde(rename = "unmarked")]
    ChecklistItemReset {
        task: TaskId,
        item: String,
    },
    /// The members' work has changed since the checkpoint passed.
    GateReopened {
        task: TaskId,
    },
    GateApproved {
        task: TaskId,
        hash: DiffHash,
    },
    /// The task's commit is the run's new tip.
    #[serde(rename = "merged")]
    Landed {
        task: TaskId,
    },
    /// The task is complete with no commit, because its parent commit already contains its change.
    #[serde(rename = "absorbed")]
    CompletedWithoutCommit {
        task: TaskId,
    },
    /// The task's commit is on the run's branch, with its note.
    #[serde(rename = "landed")]
    CommitPublished {
        task: TaskId,
        commit: CommitId,
    },
    /// The task returns to its agent with `feedback`.
    #[serde(rename = "sent_back")]
    ReturnedToAgent {
        task: TaskId,
        #[serde(rename = "news")]
        feedback: Feedback,
    },
    /// The task `by`, on which this task was started, will not land, so this task returns to
    /// waiting.
    #[serde(rename = "displaced")]
    BaseInvalidated {
        task: TaskId,
        by: TaskId,
    },
    TaskFailed {
        task: TaskId,
        #[serde(rename = "fault")]
        failure: TaskFailure,
    },
    TaskRetried {
        task: TaskId,
        #[serde(rename = "as_is")]
        skip_agent: bool,
    },
    /// The task's work is reset to what it had landed before a failed replay.
    WorkRestored {
        task: TaskId,
    },
    #[serde(rename = "subject_chosen")]
    CommitSubjectSet {
        task: TaskId,
        subject: String,
    },
    TaskCancelled {
        task: TaskId,
    },
    /// The task restarts with no work. Its earlier work remains under its refs.
    TaskReset {
        task: TaskId,
    },
}

impl TaskEvent {
    pub fn get_task_id(&self) -> &TaskId {
        match self {
            Self::WorkingCopyPrepared { task, .. }
            | Self::ConversationStarted { task, .. }
            | Self::UsageRecorded { task, .. }
            | Self::PromptSent { task, .. }
            | Self::VerdictsRecorded { task, .. }
            | Self::VerdictsProcessed { task, .. }
            | Self::EvidenceAdded { task, .. }
            | Self::ChecklistItemReset { task, .. }
            | Self::GateReopened { task, .. }
            | Self::AgentRestarted { task, .. }
            | Self::TaskReassigned { task, .. }
            | Self::SplitRequested { task, .. }
            | Self::TaskSplit { task, .. }
            | Self::TakeoverRequested { task, .. }
            | Self::TurnFinished { task, .. }
            | Self::MessageSent { task, .. }
            | Self::MessagesDelivered { task, .. }
            | Self::TaskReopened { task }
            | Self::InstructionsChanged { task, .. }
            | Self::PaneAttached { task }
            | Self::PaneDetached { task }
            | Self::TaskPaused { task }
            | Self::TaskResumed { task }
            | Self::WorkingCopyMarkedDirty { task }
            | Self::WorkingCopyRequested { task }
            | Self::SaveFailed { task }
            | Self::WorkingCopySaved { task, .. }
            | Self::WorktreeReleased { task }
            | Self::Submitted { task }
            | Self::Queued { task }
            | Self::Committed { task, .. }
            | Self::CommitFailed { task, .. }
            | Self::ChecksPassed { task, .. }
            | Self::ChecksFailed { task, .. }
            | Self::CheckFlaky { task, .. }
            | Self::ChecksEditedFiles { task, .. }
            | Self::CheckEditsAdopted { task, .. }
            | Self::FilesOmitted { task, .. }
            | Self::OmissionsWaived { task }
            | Self::WorkRestored { task }
            | Self::GateReached { task }
            | Self::GateApproved { task, .. }
            | Self::Landed { task }
            | Self::CompletedWithoutCommit { task }
            | Self::CommitSubjectSet { task, .. }
            | Self::CommitPublished { task, .. }
            | Self::ReturnedToAgent { task, .. }
            | Self::BaseInvalidated { task, .. }
            | Self::TaskFailed { task, .. }
            | Self::TaskRetried { task, .. }
            | Self::TaskCancelled { task }
            | Self::TaskReset { task } => task,
        }
    }

    pub(crate) fn ends_step(&self) -> bool {
        matches!(
            self,
            Self::WorkingCopyPrepared { .. }
                | Self::TurnFinished { .. }
                | Self::WorkingCopySaved { .. }
                | Self::Committed { .. }
                | Self::CommitFailed { .. }
                | Self::ChecksPassed { .. }
                | Self::ChecksFailed { .. }
                | Self::ChecksEditedFiles { .. }
        )
    }
}
