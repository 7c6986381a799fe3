//! Inbox items: every decision that a run needs from the user.

use serde::{Deserialize, Serialize};

use crate::base::id::{CommitId, DiffHash, ItemId, RunId, TaskId};
use crate::domain::run::{Revision, TaskFailure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InboxItem {
    pub id: ItemId,
    pub task: Option<TaskId>,
    pub text: String,
    /// Supporting text for the decision, such as a command's output or a diff's files.
    pub evidence: String,
    pub subject: InboxSubject,
}

/// The subject of an inbox item, which determines the effect of its resolution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "about", rename_all = "snake_case")]
pub enum InboxSubject {
    /// Approval of the diff that `hash` identifies.
    Gate {
        hash: DiffHash,
    },
    Question {
        request: String,
        options: Vec<String>,
    },
    Permission {
        request: String,
    },
    /// A task has used all its attempts.
    Task,
    /// A task whose commit would lack changes that it made.
    Omitted,
    /// A task has failed this check of an earlier task.
    LandedCheck {
        command: String,
    },
    /// A check fails on the base commit.
    Baseline,
    /// A task is ready to land, and the run has no checks.
    Checks,
    /// An edit to the spec or the plan.
    Revision {
        revision: Box<Revision>,
    },
    /// The result fails its checks without caches.
    Result {
        commit: CommitId,
        #[serde(rename = "fault")]
        failure: TaskFailure,
    },
    /// The agent `name` is unusable.
    Agent {
        name: String,
    },
    /// The run's branch cannot be written.
    Branch,
    Budget,
    /// The run has a budget, and this agent's price is unknown.
    Price {
        agent: String,
        has_tokens: bool,
    },
    /// An agent has stalled. Its turn may still be running.
    Stalled {
        reason: String,
        options: Vec<String>,
    },
    /// The machine has no sandbox.
    Sandbox,
    /// A run that a program has proposed.
    Start,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InboxItemKind {
    Gate,
    Question,
    Permission,
    Failure,
    Budget,
}

/// How an inbox item was closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "resolution", content = "text", rename_all = "snake_case")]
pub enum Resolution {
    Approved,
    /// The permission is granted for every identical request in this run.
    ForRun,
    /// Denied, with a reason that may be empty.
    Denied(String),
    Answered(String),
    /// The engine closed the item because it no longer applies.
    Withdrawn,
}

impl ItemId {
    pub(crate) fn new(run_id: &RunId, number: u32) -> Self {
        format!("{run_id}.{number}").into()
    }

    /// The run that the item belongs to.
    pub fn get_run_id(&self) -> Option<RunId> {
        let (run_id, number) = self.as_str().rsplit_once('.')?;
        number.parse::<u32>().ok().map(|_| run_id.into())
    }
}

impl InboxItem {
    pub fn get_kind(&self) -> InboxItemKind {
        match self.subject {
            InboxSubject::Gate { .. } | InboxSubject::Revision { .. } | InboxSubject::Start => {
                InboxItemKind::Gate
            }
            InboxSubject::Question { .. }
            | InboxSubject::Baseline
            | InboxSubject::Checks
            | InboxSubject::Stalled { .. }
            | InboxSubject::Sandbox => InboxItemKind::Question,
            InboxSubject::Permission { .. } => InboxItemKind::Permission,
            InboxSubject::Budget | InboxSubject::Price { .. } => InboxItemKind::Budget,
            InboxSubject::Task
            | InboxSubject::Omitted
            | InboxSubject::LandedCheck { .. }
            | InboxSubject::Result { .. }
            | InboxSubject::Agent { .. }
            | InboxSubject::Branch => InboxItemKind::Failure,
        }
    }

    /// Returns the agent's request id, if a turn is waiting for this item.
    pub fn get_request_id(&self) -> Option<&str> {
        match &self.subject {
            InboxSubject::Question { request, .. } | InboxSubject::Permission { request } => {
                Some(request)
            }
            _ => None,
        }
    }

    /// Whether the task's agent is blocked until this item is resolved.
    pub fn blocks_agent(&self) -> bool {
        self.get_request_id().is_some() || matches!(self.subject, InboxSubject::Stalled { .. })
    }

    /// Returns the suggested answers.
    pub fn get_options(&self) -> &[String] {
        match &self.subject {
            InboxSubject::Question { options, .. } | InboxSubject::Stalled { options, .. } => {
                options
            }
            _ => &[],
        }
    }

    /// Returns the labels of approve, answer and deny, with `None` for each that is not offered.
    pub fn get_choices(&self) -> [Option<&'static str>; 3] {
        match self.subject {
            InboxSubject::Gate { .. } => [Some("approve"), Some("ask for changes"), Some("refuse")],
            InboxSubject::Question { .. } => [None, Some("answer"), Some("let the agent decide")],
            InboxSubject::Permission { .. } => [
                Some("allow once"),
                Some("refuse, saying why"),
                Some("refuse"),
            ],
            InboxSubject::Task => [
                Some("try again"),
                Some("try again with advice"),
                Some("drop the task"),
            ],
            InboxSubject::Omitted => [
                Some("land it without them"),
                Some("tell its agent what to do"),
                Some("drop the task"),
            ],
            InboxSubject::LandedCheck { .. } => {
                [Some("retire the check"), None, Some("keep the check")]
            }
            InboxSubject::Revision { .. } => [
                Some("follow the edit"),
                None,
                Some("keep the approved version"),
            ],
            InboxSubject::Checks => [
                Some("land tasks unchecked"),
                Some("name the command"),
                Some("stop the run"),
            ],
            InboxSubject::Baseline => [
                Some("repair anyway"),
                Some("replace the command"),
                Some("stop the run"),
            ],
            InboxSubject::Result { .. } => [
                Some("add a task to repair it"),
                None,
                Some("keep the result as it is"),
            ],
            InboxSubject::Agent { .. } | InboxSubject::Branch => {
                [Some("try again"), None, Some("stop the run")]
            }
            InboxSubject::Price { has_tokens, .. } => [
                Some("let it work uncounted"),
                has_tokens.then_some("give a price or a cap"),
                Some("stop the run"),
            ],
            InboxSubject::Stalled { .. } => [
                Some("restart it"),
                Some("choose, or restart with advice"),
                Some("drop the task"),
            ],
            InboxSubject::Sandbox => [Some("continue without one"), None, Some("stop the run")],
            InboxSubject::Start => [Some("start the run"), None, Some("reject the run")],
            InboxSubject::Budget => [
                Some("double the budget"),
                Some("set a new budget"),
                Some("stop the run"),
            ],
        }
    }
}

impl InboxItemKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Gate => "gate",
            Self::Question => "question",
            Self::Permission => "permission",
            Self::Failure => "failure",
            Self::Budget => "budget",
        }
    }
}
