//! Validates a commit against its spec and plan, with evidence for each verdict.
//!
//! A [`ValidationInput`] lists the claims and builds the reviewer's prompts. The answers become an
//! unverified [`ReviewerResponse`]. The engine then runs commands and reads cited files, and
//! [`ValidationInput::evaluate_response`] combines the response with those [`ObservedResults`] into
//! a [`ValidationReport`].

mod claims;
mod coverage;
mod evaluate;
mod format;
mod prompt;
mod report;
mod reviewer_response;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use claims::collect_claims;
pub use coverage::{RequirementCoverage, compute_coverage};
pub use evaluate::ObservedResults;
pub use format::TITLE;
pub use report::{
    Citation, CitedViolation, Claim, ClaimEvidence, ClaimKind, ClaimVerdict, ExecutedCheck,
    UncoveredRequirement, ValidationReport, VerdictCounts,
};
pub use reviewer_response::ReviewerResponse;

use crate::base::id::{CommitId, TaskId};
use crate::domain::plan::Task;

/// The files in which a repository states its principles.
pub const PRINCIPLE_FILES: [&str; 6] = [
    "AGENTS.md",
    "CLAUDE.md",
    ".cursorrules",
    "CONTRIBUTING.md",
    ".specify/memory/constitution.md",
    "memory/constitution.md",
];

/// The commit to validate, and what it is validated against.
#[derive(Clone, Debug)]
pub struct ValidationInput {
    pub commit: CommitId,
    /// The spec's text, or empty if there is no spec.
    pub spec: String,
    /// The plan's tasks. `done` is set on those whose work is in `commit`.
    pub tasks: Vec<Task>,
    /// The commit of each task that produced one.
    pub commits: BTreeMap<TaskId, CommitId>,
    /// From [`collect_claims`].
    pub claims: Vec<Claim>,
    /// The repository's own checks.
    pub checks: Vec<String>,
    /// Each of [`PRINCIPLE_FILES`] as it was before the work.
    pub principles: BTreeMap<String, String>,
    /// Whether a sandbox is available for commands that the user has not approved.
    pub is_sandboxed: bool,
}

impl ValidationInput {
    /// The distinct user-approved commands, without results: the repository's checks and those of
    /// done tasks.
    pub fn list_approved_checks(&self) -> Vec<ExecutedCheck> {
        let repository_checks = self.checks.iter().map(|command| (command, None));
        let done_tasks = self.tasks.iter().filter(|task| task.done);
        let task_checks =
            done_tasks.flat_map(|task| task.checks.iter().map(|check| (check, Some(&task.id))));
        let mut seen_commands = std::collections::HashSet::new();
        repository_checks
            .chain(task_checks)
            .filter(|(command, _)| seen_commands.insert(*command))
            .map(|(command, task)| ExecutedCheck {
                command: command.clone(),
                task: task.cloned(),
                failure: None,
            })
            .collect()
    }
}
