//! A run's landed work as a stack of pull requests.
//!
//! [`StackPlan::compute_plan`] reads the remote and the forge, and computes every commit and pull
//! request body. [`StackPlan::publish_changes`] publishes exactly that plan. Both are blocking,
//! like [`crate::infra::forge`].

mod body;
mod error;
mod escape;
mod layers;
mod publish;
mod push_log;
mod reconcile;
mod report;
mod restack;

use serde::{Deserialize, Serialize};

pub use error::Error;
pub use push_log::PushLog;

use crate::base::id::{CommitId, RunId, TaskId};
use crate::infra::forge::PullRequest;

/// The user's options for a stack. An omitted value defaults to that of the last publication.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackOptions {
    pub remote: Option<String>,
    pub base: Option<String>,
    pub grouping: Option<Grouping>,
    /// Whether new pull requests are drafts.
    pub draft: bool,
}

/// The unit of work in one pull request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    #[default]
    Task,
    Phase,
}

/// The desired state of a stack, and the actions needed to reach it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StackPlan {
    pub run: RunId,
    remote: String,
    forge: String,
    base: String,
    #[serde(rename = "by")]
    grouping: Grouping,
    draft: bool,
    pub published: bool,
    /// The entries, from the bottom of the stack to the top.
    #[serde(rename = "pull_requests")]
    entries: Vec<StackEntry>,
    notes: Vec<String>,
    /// The run's tip commit when the plan was computed.
    #[serde(skip)]
    tip: CommitId,
    /// The push log as it was read, and as updated by reconciliation.
    #[serde(skip)]
    push_logs: (PushLog, PushLog),
}

/// One branch and its pull request.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct StackEntry {
    branch: String,
    base: String,
    tasks: Vec<TaskId>,
    title: String,
    action: StackAction,
    commit: Option<CommitId>,
    /// Whether the branch has exactly the trees that the run checked.
    as_checked: bool,
    number: Option<u64>,
    url: Option<String>,
    /// Why the entry cannot reach its desired state without action by the user.
    #[serde(rename = "obstacle")]
    blocker: Option<String>,
    /// The pull request body, or `None` if the pull request must not be modified.
    body: Option<String>,
    #[serde(skip)]
    pull_request: Option<PullRequest>,
    /// The branch's tip on the remote.
    #[serde(skip)]
    remote_tip: Option<CommitId>,
    #[serde(skip)]
    push: Option<push_log::Push>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum StackAction {
    Open,
    /// The branch is force-pushed with new commits.
    Restack,
    /// Only the pull request's base or text changes.
    Update,
    Unchanged,
    Merged,
    Closed,
    /// The branch has commits that cantata did not push.
    #[serde(rename = "left-alone")]
    Diverged,
    /// A lower entry blocks this one.
    #[serde(rename = "held")]
    Blocked,
}

impl StackPlan {
    /// Whether publishing would change anything.
    pub fn has_work(&self) -> bool {
        let has_work = |entry: &StackEntry| entry.push.is_some() || entry.needs_edit();
        self.entries.iter().any(has_work)
    }

    /// Whether no entry needs action by the user.
    pub fn is_unblocked(&self) -> bool {
        self.entries.iter().all(|entry| entry.blocker.is_none())
    }
}

impl StackEntry {
    fn set_pull_request(&mut self, pull_request: PullRequest) {
        self.number = Some(pull_request.number);
        self.url = Some(pull_request.html_url.clone());
        self.pull_request = Some(pull_request);
    }

    /// Whether the pull request is missing, or its base or body differs from the desired one.
    fn needs_edit(&self) -> bool {
        let is_outdated = |pull_request: &PullRequest| {
            pull_request.base.branch != self.base || pull_request.body != self.body
        };
        self.body.is_some() && self.pull_request.as_ref().is_none_or(is_outdated)
    }
}
