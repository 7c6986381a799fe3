//! The results of a validation. These types are stored in journals.

use serde::{Deserialize, Serialize};

use crate::base::id::{CommitId, TaskId};

/// The description prefix of a task that fixes a failure. Journals store it, so it must not change.
/// Released journals identify a fix task by this prefix of its description.
pub(super) const FIX_TASK_PREFIX: &str = "Mend: ";
/// The description prefix of a task that covers a requirement, followed by the requirement's id.
pub(super) const REQUIREMENT_TASK_PREFIX: &str = "Meet ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValidationReport {
    pub commit: CommitId,
    pub claims: Vec<Claim>,
    /// The results of running the approved commands on `commit`.
    pub checks: Vec<ExecutedCheck>,
    #[serde(rename = "breaches")]
    pub violations: Vec<CitedViolation>,
    pub uncovered: Vec<UncoveredRequirement>,
    /// Groups of duplicate tasks.
    pub duplicates: Vec<Vec<TaskId>>,
    /// Notes on what was omitted or could not be determined.
    pub notes: Vec<String>,
}

/// A statement in the spec or plan about the finished work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub id: String,
    pub kind: ClaimKind,
    pub text: String,
    pub task: Option<TaskId>,
    pub spec_line: Option<usize>,
    /// The ids of the related requirements, in the form that [`super::compute_coverage`] returns.
    pub requirements: Vec<String>,
    pub verdict: ClaimVerdict,
    /// The deciding evidence is first. Empty for an unverified claim.
    pub evidence: Vec<ClaimEvidence>,
    /// The reason that the claim is unverified, or the part of the reviewer's answer that was
    /// rejected.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimKind {
    Criterion,
    Metric,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimVerdict {
    Pass,
    Unverified,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ClaimEvidence {
    /// A command that was run on the commit.
    Command {
        command: String,
        /// Whether the reviewer proposed the command, as opposed to the user approving it.
        proposed: bool,
        /// The end of its output, if it failed.
        failure: Option<String>,
    },
    /// A reviewer's assessment. Only the cited location is verified.
    #[serde(rename = "reading")]
    Review {
        #[serde(flatten)]
        location: Citation,
        reason: String,
    },
}

/// A verified reference to a line of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    pub file: String,
    pub line: usize,
    /// The content of the line.
    pub quote: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutedCheck {
    pub command: String,
    /// `None` for a repository-wide check.
    pub task: Option<TaskId>,
    /// The end of its output, if it failed.
    pub failure: Option<String>,
}

/// A reviewer's report that the code at `location` violates `principle`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CitedViolation {
    pub principle: Citation,
    #[serde(rename = "place")]
    pub location: Citation,
    pub reason: String,
}

/// A requirement that no task references.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UncoveredRequirement {
    pub id: String,
    pub text: String,
}

/// The number of claims with each verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct VerdictCounts {
    pub passed_by_command: usize,
    pub passed_by_reading: usize,
    pub failed: usize,
    pub unverified: usize,
    /// The percentage of claims that pass, rounded down; 0 if there are no claims.
    pub percent: usize,
}

impl ValidationReport {
    pub fn count_verdicts(&self) -> VerdictCounts {
        let mut counts = VerdictCounts::default();
        for claim in &self.claims {
            *match claim.verdict {
                ClaimVerdict::Pass if claim.is_decided_by_command() => {
                    &mut counts.passed_by_command
                }
                ClaimVerdict::Pass => &mut counts.passed_by_reading,
                ClaimVerdict::Fail => &mut counts.failed,
                ClaimVerdict::Unverified => &mut counts.unverified,
            } += 1;
        }
        counts.percent =
            100 * (counts.passed_by_command + counts.passed_by_reading) / self.claims.len().max(1);
        counts
    }

    /// The description of a fix task for each failed claim, failed check and violation.
    pub fn list_follow_ups(&self) -> Vec<String> {
        let claims = self.claims.iter().filter_map(Claim::describe_follow_up);
        let checks = self
            .checks
            .iter()
            .filter_map(ExecutedCheck::describe_follow_up);
        let violations = self
            .violations
            .iter()
            .map(CitedViolation::describe_follow_up);
        claims.chain(checks).chain(violations).collect()
    }

    pub fn has_failures(&self) -> bool {
        !self.list_follow_ups().is_empty()
    }
}

impl Claim {
    pub fn is_decided_by_command(&self) -> bool {
        matches!(self.evidence.first(), Some(ClaimEvidence::Command { .. }))
    }

    pub fn describe_follow_up(&self) -> Option<String> {
        let evidence = self.evidence.first();
        let evidence = evidence.filter(|_| self.verdict == ClaimVerdict::Fail)?;
        Some(format!(
            "{FIX_TASK_PREFIX}{}\n\nThis is from {}, and it does not hold. Change the code so that it does.\n\n{}: {}\n{}",
            self.text,
            self.format_origin(),
            evidence.get_label(),
            evidence.format_subject(),
            evidence.list_details().join("\n")
        ))
    }
}

impl ExecutedCheck {
    pub fn describe_follow_up(&self) -> Option<String> {
        let command = &self.command;
        let output = self.failure.as_ref()?;
        Some(format!(
            "{FIX_TASK_PREFIX}`{command}` fails\n\nChange the code so that it passes, and do not weaken the check. Its output ends:\n\n{output}"
        ))
    }
}

impl CitedViolation {
    pub fn describe_follow_up(&self) -> String {
        format!(
            "{FIX_TASK_PREFIX}{} goes against {}\n\nThe principle: {}\nA reviewer read: {}\n\nChange the code, not the principle.",
            self.location, self.principle, self.principle.quote, self.reason
        )
    }
}

impl UncoveredRequirement {
    /// The description of a task that covers the requirement.
    pub fn describe_follow_up(&self) -> String {
        format!("{REQUIREMENT_TASK_PREFIX}{}: {}", self.id, self.text)
    }
}
