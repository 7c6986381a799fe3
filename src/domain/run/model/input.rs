//! The inputs of the run state machine.

use serde::{Deserialize, Serialize};

use crate::base::id::{ItemId, TaskId};
use crate::config::agent::{TokenCounts, Usage};
use crate::domain::run::{
    InboxSubject, OmittedFile, RecordedAnswer, Resolution, Revision, Settings, StepId, StepResult,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// A user action. Only this input can open a gate.
    User(UserAction),
    StepEnded {
        step_id: StepId,
        result: StepResult,
    },
    /// An agent asks a question or requests a permission during its turn.
    AgentAsked {
        step_id: StepId,
        text: String,
        subject: InboxSubject,
    },
    RequestWithdrawn {
        task: TaskId,
        request: String,
    },
    Conversation {
        task: TaskId,
        id: String,
    },
    /// The cumulative cost of the task's conversation.
    Cost {
        task: TaskId,
        usd: f64,
    },
    Prompted {
        task: TaskId,
        bytes: u64,
    },
    /// Additional tokens that the agent used. `priced` is true if a `Cost` input covers them.
    TokensUsed {
        task: TaskId,
        tokens: TokenCounts,
        priced: bool,
    },
    /// Usage by an auxiliary model, for `task` or for the run.
    AuxiliaryUsage {
        task: Option<TaskId>,
        usage: Usage,
    },
    /// An automatic answer to a question of the agent in this turn.
    AutoAnswered {
        step_id: StepId,
        request: String,
        answer: RecordedAnswer,
    },
    /// The turn appears stalled for `reason`, and keeps running until the user decides. `None`
    /// means that it is active again.
    Stalled {
        step_id: StepId,
        reason: Option<String>,
    },
    /// The task's changes that its commit would not contain, replacing any earlier list.
    FilesOmitted {
        task: TaskId,
        files: Vec<OmittedFile>,
    },
    /// A message for the user that does not change the state.
    Notice(String),
    /// The current contents of the spec and plan files.
    DocumentsEdited(Box<Revision>),
    /// The user requests the task's working copy.
    OpenWorkingCopy(TaskId),
    /// The user may have edited the task's working copy.
    WorkingCopyEdited(TaskId),
    /// A client attaches to the task's pane. The task is not enqueued until all clients have
    /// detached.
    Attach(TaskId),
    Detach(TaskId),
    /// Release the worktrees that have no unsaved edits, if the run is not live.
    ReleaseWorktrees,
    /// The refs and logs of the accepted tasks are about to be removed.
    Expire,
    /// The previous engine process has exited, and its steps are lost.
    Recover,
    /// The clock has advanced.
    Tick,
}

/// An action that the user requests for a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum UserAction {
    Resume {
        settings: Option<Box<Settings>>,
        redo: Option<TaskId>,
    },
    /// Start no more turns. Running turns finish, and their work is checked.
    Pause,
    /// Interrupt all steps and save the work.
    Stop,
    /// Interrupt one task and save its work. It is paused until it is retried.
    StopTask {
        task: TaskId,
    },
    /// Send `text` to the task's agent. The task does not land until a turn has received it.
    Message {
        task: TaskId,
        text: String,
    },
    /// Open the agent's own interface on the task's conversation, in its pane.
    TakeOver {
        task: TaskId,
    },
    /// Record `evidence` for `item` of the checklist at the task's gate.
    Complete {
        task: TaskId,
        item: String,
        evidence: String,
    },
    /// Remove the evidence and verdicts of `item`.
    Undo {
        task: TaskId,
        item: String,
    },
    /// Replace entry `number` of the decision log with `answer`.
    Overrule {
        number: usize,
        answer: String,
    },
    /// `subject` replaces the subject of the task's commit.
    Retry {
        task: TaskId,
        #[serde(rename = "as_is")]
        skip_agent: bool,
        subject: Option<String>,
    },
    Add {
        text: String,
        after: Vec<TaskId>,
    },
    Resolve {
        item: ItemId,
        resolution: Resolution,
    },
    /// A program's answer to an agent's question. It is refused for any other kind of item.
    Relay {
        item: ItemId,
        text: String,
    },
    /// Move the user's branch to the landed tasks, or to `task` and its dependencies.
    Accept {
        branch: Option<String>,
        task: Option<TaskId>,
        verify: bool,
        /// Whether the branch points to a commit other than the run's base.
        #[serde(default)]
        has_moved: bool,
    },
    /// Evaluate each claim on the run's tip. `agent` overrides the configured reviewer.
    Validate {
        agent: Option<String>,
    },
    StopValidating,
    /// Cancel a pending accept that is still waiting for checks.
    #[serde(rename = "withhold")]
    CancelAccept,
    /// Reject the run, or `task` and its dependents.
    Reject {
        task: Option<TaskId>,
    },
}
