//! Text formatting of a report, shared by the command line, report files and the Trace screen.

use std::fmt::{self, Write};

use super::{
    Citation, CitedViolation, Claim, ClaimEvidence, ClaimKind, ClaimVerdict, ExecutedCheck,
    ValidationReport,
};
use crate::base::id::TaskId;
use crate::base::text::{format_count, to_single_line};

/// The prefix of a report's text.
pub const TITLE: &str = "Validation of ";

impl ValidationReport {
    /// Formats the report, without its next steps, as printable text. Each finding is a line that
    /// starts with two spaces and a symbol.
    pub fn format_text(&self) -> String {
        let mut output = format!(
            "{TITLE}{}: {}\n",
            self.commit.to_short_hash(),
            self.format_headline()
        );
        let format_claims = |kind| {
            let claims = self.claims.iter().filter(|claim| claim.kind == kind);
            claims.map(|claim| self.format_claim(claim)).collect()
        };
        let uncovered = self.uncovered.iter();
        let uncovered =
            uncovered.map(|requirement| format!("  ! {}  {}\n", requirement.id, requirement.text));
        let duplicates = self.duplicates.iter();
        let duplicates =
            duplicates.map(|group| format!("  ! {}\n", Self::format_duplicates(group)));
        let notes = self.notes.iter();
        let sections: [(&str, String); 7] = [
            ("Acceptance criteria", format_claims(ClaimKind::Criterion)),
            ("Success metrics", format_claims(ClaimKind::Metric)),
            (
                "Checks that we ran",
                self.checks.iter().map(format_check).collect(),
            ),
            (
                "Violations of principles",
                self.violations.iter().map(format_violation).collect(),
            ),
            ("Requirements that no task covers", uncovered.collect()),
            ("Duplicate tasks", duplicates.collect()),
            (
                "Notes",
                (notes.map(|note| format!("  ! {}\n", to_single_line(note)))).collect(),
            ),
        ];
        for (title, body) in sections.iter().filter(|(_, body)| !body.is_empty()) {
            let _ = write!(output, "\n{title}\n{body}");
        }
        output
    }

    /// Summarizes the verdict counts in one sentence.
    pub fn format_headline(&self) -> String {
        let counts = self.count_verdicts();
        let command_pass_count = counts.passed_by_command;
        let review_pass_count = counts.passed_by_reading;
        let mut parts = vec![format!(
            "{} of {} pass ({}%), {command_pass_count} by a command and {review_pass_count} by a reading",
            command_pass_count + review_pass_count,
            format_count(self.claims.len(), "claim"),
            counts.percent
        )];
        let failed_checks = self.checks.iter().filter(|check| check.failure.is_some());
        let problem_counts = [
            (counts.failed, "failing claim"),
            (counts.unverified, "unverified claim"),
            (failed_checks.count(), "failing check"),
            (self.violations.len(), "broken principle"),
        ];
        let problem_counts = problem_counts.into_iter().filter(|(count, _)| *count > 0);
        parts.extend(problem_counts.map(|(count, noun)| format_count(count, noun)));
        parts.join("; ")
    }

    /// The recommended actions for the user, most urgent first.
    pub fn list_next_steps(&self) -> Vec<String> {
        let counts = self.count_verdicts();
        let steps = [
            (self.list_follow_ups().len(), "Fix", "failure", ""),
            (
                self.uncovered.len(),
                "Add a task for",
                "requirement",
                ", or name the task under `requirements` in the plan",
            ),
            (
                counts.unverified,
                "Try",
                "unverified claim",
                " yourself, or give the tasks `checks` that test them",
            ),
            (
                counts.passed_by_reading,
                "Look at the cited lines of",
                "claim",
                " that only a reading supports",
            ),
            (
                self.duplicates.len(),
                "Merge",
                "group",
                " of duplicate tasks",
            ),
        ];
        let applicable_steps = steps.into_iter().filter(|(count, ..)| *count > 0);
        applicable_steps
            .map(|(count, verb, noun, suffix)| {
                format!("{verb} {}{suffix}", format_count(count, noun))
            })
            .collect()
    }

    /// Formats the message that the tasks in `group` are duplicates.
    pub fn format_duplicates(group: &[TaskId]) -> String {
        let ids = Vec::from_iter(group.iter().map(TaskId::as_str));
        to_single_line(&format!("{} ask for the same", ids.join(" and ")))
    }

    fn format_claim(&self, claim: &Claim) -> String {
        let symbol = claim.verdict.get_symbol();
        let status = claim.describe_status();
        let mut output = format!(
            "  {symbol} {}  [{}: {status}]\n",
            claim.text,
            claim.format_origin()
        );
        for evidence in &claim.evidence {
            let _ = writeln!(
                output,
                "      {}: {}",
                evidence.get_label(),
                evidence.format_subject()
            );
            output += &indent_lines(evidence.list_details());
        }
        // A note that applies to a whole batch is printed once, in the report's notes.
        let is_new = |note: &&String| {
            !self
                .notes
                .iter()
                .any(|report_note| report_note.eq_ignore_ascii_case(note))
        };
        output.extend((claim.note.iter().filter(is_new)).map(|note| format!("      {note}\n")));
        output
    }
}

fn format_check(check: &ExecutedCheck) -> String {
    let symbol = check.get_verdict().get_symbol();
    let output = check.failure.iter().flat_map(|output| output.lines());
    format!(
        "  {symbol} $ {}  [{}]\n{}",
        to_single_line(&check.command),
        check.format_origin(),
        indent_lines(output.map(|line| format!("│ {line}")))
    )
}

fn format_violation(violation: &CitedViolation) -> String {
    let principle = &violation.principle;
    let evidence = violation.to_evidence();
    format!(
        "  ✗ {principle}  {}\n      {}: {}\n{}",
        principle.quote,
        evidence.get_label(),
        evidence.format_subject(),
        indent_lines(evidence.list_details())
    )
}

fn indent_lines(lines: impl IntoIterator<Item = String>) -> String {
    let lines = lines.into_iter();
    lines.map(|line| format!("        {line}\n")).collect()
}

impl ClaimVerdict {
    /// A symbol that distinguishes the verdicts without colour.
    pub fn get_symbol(self) -> &'static str {
        match self {
            Self::Pass => "✓",
            Self::Unverified => "?",
            Self::Fail => "✗",
        }
    }
}

impl Claim {
    /// The source of the claim: a task, a spec line or the plan.
    pub fn format_origin(&self) -> String {
        match (&self.task, self.spec_line) {
            (Some(task), _) => to_single_line(&format!("task {task}")),
            (_, Some(line)) => format!("spec line {line}"),
            _ => "the plan".to_owned(),
        }
    }

    /// The verdict, and the kind of evidence that decided it.
    pub fn describe_status(&self) -> &'static str {
        match (self.verdict, self.is_decided_by_command()) {
            (ClaimVerdict::Pass, true) => "passes by command",
            (ClaimVerdict::Pass, false) => "passes by reading",
            (ClaimVerdict::Fail, true) => "fails by command",
            (ClaimVerdict::Fail, false) => "fails by reading",
            (ClaimVerdict::Unverified, _) => "unverified",
        }
    }
}

impl ExecutedCheck {
    pub fn get_verdict(&self) -> ClaimVerdict {
        match self.failure {
            Some(_) => ClaimVerdict::Fail,
            None => ClaimVerdict::Pass,
        }
    }

    pub fn format_origin(&self) -> String {
        let format_task = |task| to_single_line(&format!("task {task}"));
        (self.task.as_ref()).map_or("the repository".to_owned(), format_task)
    }
}

impl CitedViolation {
    pub fn to_evidence(&self) -> ClaimEvidence {
        ClaimEvidence::Review {
            location: self.location.clone(),
            reason: self.reason.clone(),
        }
    }
}

impl ClaimEvidence {
    /// Describes the source of this evidence.
    pub fn get_label(&self) -> &'static str {
        match self {
            Self::Command { proposed: true, .. } => "we ran the reviewer's command",
            Self::Command { .. } => "we ran the check",
            Self::Review { .. } => "a reviewer read",
        }
    }

    /// The command, or the cited location.
    pub fn format_subject(&self) -> String {
        match self {
            Self::Command { command, .. } => format!("$ {}", to_single_line(command)),
            Self::Review { location, .. } => location.to_string(),
        }
    }

    /// The output of a failed command, or the cited line and the reviewer's reason.
    pub fn list_details(&self) -> Vec<String> {
        match self {
            Self::Command { failure, .. } => (failure.iter().flat_map(|output| output.lines()))
                .map(|line| format!("│ {line}"))
                .collect(),
            Self::Review { location, reason } => {
                let reason = (!reason.is_empty()).then(|| format!("\"{reason}\""));
                let quote = format!("│ {}", location.quote);
                [quote].into_iter().chain(reason).collect()
            }
        }
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
