//! The parts of a run's state.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::base::id::{CommitId, TreeId};
use crate::config::agent::Usage;
use crate::domain::run::{CheckResult, ConcurrencyGroup, InboxItem, Millis, Step, StepId};

/// A run's base commit and the commits on it.
#[derive(Clone, Debug, PartialEq)]
pub struct CommitHistory {
    /// The parent of the first landed commit. It changes on an accept or a replay.
    pub base: CommitId,
    /// The landed tasks that are not yet accepted, in commit order.
    pub landed: Vec<usize>,
    /// The tasks whose work was accepted onto a user's branch, oldest first.
    pub accepted: Vec<usize>,
    /// The commit to which the run's branch was last moved.
    pub published_tip: Option<CommitId>,
    /// The current revision number of the spec and plan.
    pub document_revision: u32,
    /// The latest revision that is saved under a ref.
    pub saved_document_revision: u32,
}

/// The open inbox items, and the resolutions that have a persistent effect.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inbox {
    pub items: Vec<InboxItem>,
    pub opened_count: u32,
    /// The permissions that the user granted for the whole run.
    pub granted_permissions: BTreeSet<String>,
    /// The digest of the last revision that the user declined.
    pub declined_revision: Option<String>,
    /// The checks of landed tasks that the user declined to retire since the last retry.
    pub kept_checks: BTreeSet<String>,
}

/// The running steps and the pending retries, by concurrency group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepTable {
    pub running: BTreeMap<ConcurrencyGroup, (StepId, Step)>,
    /// Each group's number of consecutive transient errors, and the time of its retry.
    pub delays: BTreeMap<ConcurrencyGroup, (u32, Millis)>,
    pub last_id: StepId,
}

/// The known results of checks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckCache {
    /// The result of each repository check on the run's tip.
    pub baseline: BTreeMap<String, CheckResult>,
    /// The result of the final check on each landed commit that has had one.
    pub verified: BTreeMap<CommitId, CheckResult>,
    /// Each pair of tree and command that has passed.
    pub passed: HashSet<(TreeId, String)>,
}

/// The ordering constraints of phase gates, derived from the plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PhaseGates {
    /// The members of each checkpoint.
    pub checkpoints: BTreeMap<usize, Vec<usize>>,
    /// For each task, the tasks that it waits for in addition to its dependencies.
    pub barriers: Vec<Vec<usize>>,
    /// The gated phases that have no checkpoint task yet.
    pub missing_checkpoints: Vec<Option<String>>,
}

/// A run's usage, and its agents' usage limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BudgetState {
    pub usage: Usage,
    /// The agents that have used tokens of unknown price.
    pub unpriced_agents: BTreeSet<String>,
    /// The reset time of each agent's usage limit.
    pub usage_limits: BTreeMap<String, Millis>,
}

impl CommitHistory {
    pub fn new(base: CommitId) -> Self {
        Self {
            base,
            landed: Vec::new(),
            accepted: Vec::new(),
            published_tip: None,
            document_revision: 1,
            saved_document_revision: 0,
        }
    }
}
