//! A run's mode, the results of its commit checks, and its pending accept.

use crate::base::id::TaskId;
use crate::domain::run::StopCause;
use serde::{Deserialize, Serialize};

/// The run's mode, as last set by the user or by a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    Active,
    Paused,
    Stopped(StopCause),
    Accepted,
    Rejected,
}

/// The result of running the checks on a base or result commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Passed,
    Failed,
    /// The checks failed, and the user chose to continue.
    Waived,
}

/// An accept that is in progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingAccept {
    /// The branch to move, or `None` to move a detached HEAD.
    pub branch: Option<String>,
    /// The tasks that the user accepted, in the order of their commits.
    pub tasks: Vec<TaskId>,
    /// Whether the accept closes the run.
    #[serde(rename = "closes")]
    pub closes_run: bool,
    /// Whether the accept waits for the final check without caches.
    pub verify: bool,
    #[serde(rename = "surveyed")]
    pub can_fast_forward: bool,
}
