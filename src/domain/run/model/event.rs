//! The events of a run's journal. `run --json` prints the same records.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::task_event::TaskEvent;
use crate::base::id::{CommitId, ItemId, RunId, TaskId};
use crate::config::agent::Usage;
use crate::domain::plan::{Plan, Task};
use crate::domain::run::{
    CheckResult, ConcurrencyGroup, InboxItem, Millis, PendingAccept, RecordedAnswer, Resolution,
    Revision, RunDefinition, RunStatus, Settings, Step, SystemTask,
};
use crate::domain::validation::ValidationReport;

/// An event with its timestamp.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventRecord {
    #[serde(flatten)]
    pub event: Event,
    #[serde(rename = "at")]
    pub timestamp: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The first event of every journal. It occurs exactly once.
    RunStarted {
        run: RunId,
        #[serde(rename = "order")]
        definition: Box<RunDefinition>,
    },
    RunResumed,
    RunPaused,
    RunStopped {
        cause: StopCause,
    },
    RunRejected,
    #[serde(rename = "run_state")]
    RunStatusChanged {
        #[serde(rename = "state")]
        status: RunStatus,
    },
    SettingsChanged {
        settings: Box<Settings>,
    },
    #[serde(rename = "notice")]
    NoticeLogged {
        text: String,
    },
    /// The refs and logs of the accepted tasks are removed.
    #[serde(rename = "expired")]
    ArtifactsExpired,
    StepStarted {
        #[serde(flatten)]
        step: Step,
    },
    /// The group's step was cancelled, or ended with no event of its own.
    #[serde(rename = "step_dropped")]
    StepAbandoned {
        #[serde(flatten)]
        group: ConcurrencyGroup,
    },
    /// The group's step had a transient error, and is retried at `until`.
    #[serde(rename = "step_delayed")]
    StepRetryScheduled {
        #[serde(flatten)]
        group: ConcurrencyGroup,
        until: Millis,
        reason: String,
    },
    /// `agent` has reached its usage limit, and starts no turn before `until`.
    #[serde(rename = "agent_limited")]
    UsageLimitReached {
        agent: String,
        until: Millis,
        reason: String,
    },
    TaskAdded {
        task: Box<Task>,
        uncached: bool,
        #[serde(rename = "duty")]
        system_task: Option<SystemTask>,
    },
    /// A spec or plan revision is applied. `plan` contains all of the run's tasks from now on.
    #[serde(rename = "replanned")]
    RevisionApplied {
        revision: Box<Revision>,
        plan: Box<Plan>,
    },
    /// Usage by a model other than the task's own agent, for `task` or for the run.
    #[serde(rename = "consulted")]
    AuxiliaryUsageRecorded {
        task: Option<TaskId>,
        #[serde(flatten)]
        usage: Usage,
    },
    /// An entry in the decision log.
    #[serde(rename = "ruled")]
    AnswerRecorded {
        #[serde(rename = "ruling")]
        answer: RecordedAnswer,
    },
    /// The run's branch is at `tip`. `document_revision` is the latest revision of the spec and
    /// plan that is saved under a ref.
    #[serde(rename = "published")]
    BranchPublished {
        tip: CommitId,
        #[serde(rename = "documents")]
        document_revision: u32,
    },
    /// The landed commits are truncated to the first `keep_count` on `base`, and the tasks in
    /// `requeue` land again.
    #[serde(rename = "rewound")]
    HistoryTruncated {
        base: CommitId,
        #[serde(rename = "keep")]
        keep_count: usize,
        requeue: Vec<TaskId>,
    },
    #[serde(rename = "baseline_known")]
    BaselineChecked {
        check: String,
        #[serde(rename = "proof")]
        result: CheckResult,
    },
    #[serde(rename = "result_known")]
    UncachedChecksFinished {
        commit: CommitId,
        #[serde(rename = "proof")]
        result: CheckResult,
    },
    /// `document_revision` is the revision of the spec and plan that the report evaluates.
    Validated {
        report: Arc<ValidationReport>,
        #[serde(rename = "documents")]
        document_revision: u32,
    },
    ValidationFailed {
        reason: String,
    },
    ItemOpened {
        item: InboxItem,
    },
    ItemClosed {
        item: ItemId,
        #[serde(flatten)]
        resolution: Resolution,
    },
    AcceptRequested {
        #[serde(rename = "acceptance")]
        pending_accept: PendingAccept,
    },
    /// The user's branch can currently be fast-forwarded.
    #[serde(rename = "accept_surveyed")]
    FastForwardConfirmed,
    AcceptRefused {
        reason: String,
    },
    /// The user's branch has the run's commits up to `commit`.
    Accepted {
        commit: CommitId,
        #[serde(rename = "closes")]
        closes_run: bool,
    },
    #[serde(untagged)]
    Task(TaskEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    #[serde(rename = "person")]
    User,
    FailFast,
    Crash,
}

impl Event {
    /// The task whose state the event changes.
    pub fn get_task_id(&self) -> Option<&TaskId> {
        match self {
            Self::Task(event) => Some(event.get_task_id()),
            _ => None,
        }
    }
}

impl From<TaskEvent> for Event {
    fn from(event: TaskEvent) -> Self {
        Self::Task(event)
    }
}
