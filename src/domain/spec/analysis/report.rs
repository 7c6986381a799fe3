//! Formats an analysis as the Markdown of `gap-report.md`.

use super::{Analysis, SpecFinding};
use crate::base::text::{capitalize_first_letter, format_count, to_single_line};

/// The first line of every report. A file without it was written by the user.
pub const REPORT_MARKER: &str =
    "<!-- Written by `cantata analyze`, which replaces it each time. -->";

impl Analysis {
    /// Formats the score and its comparison with `threshold` on one line.
    pub fn format_summary(&self, threshold: u8) -> String {
        let comparison = if self.score < threshold {
            "is below"
        } else {
            "meets"
        };
        format!(
            "Score {} of 100, which {comparison} the threshold of {threshold}: {} in {}",
            self.score,
            format_count(self.findings.len(), "finding"),
            match self.requirements.len() {
                0 => "a spec without numbered requirements".to_owned(),
                requirement_count => format!(
                    "a spec of {}",
                    format_count(requirement_count, "requirement")
                ),
            }
        )
    }

    pub fn format_report(&self, name: &str, threshold: u8) -> String {
        let mut report = format!(
            "{REPORT_MARKER}\n\n# Gaps in {}\n\n{}.\n",
            escape_markdown(name),
            self.format_summary(threshold)
        );
        for group in self
            .findings
            .chunk_by(|previous, next| previous.severity == next.severity)
        {
            let severity = group[0].severity;
            report += &format!(
                "\n## {} ({} points each)\n\n",
                severity.as_str(),
                severity.get_penalty()
            );
            report.extend(
                group
                    .iter()
                    .map(|finding| format_entry(finding, &finding.remediation)),
            );
        }
        if !self.waived.is_empty() {
            report += "\n## Waived\n\n";
            report.extend(
                self.waived
                    .iter()
                    .map(|(finding, reason)| format_entry(finding, reason)),
            );
        }
        report
    }
}

fn format_entry(finding: &SpecFinding, note: &str) -> String {
    let message = escape_markdown(&capitalize_first_letter(&finding.message));
    format!(
        "- Line {}: {message} (`{}`)\n  - {}\n",
        finding.line,
        finding.id,
        escape_markdown(note)
    )
}

/// Escapes `text` so that it is not parsed as HTML or as a link.
fn escape_markdown(text: &str) -> String {
    to_single_line(text)
        .replace('\\', "\\\\")
        .replace('<', "\\<")
        .replace('[', "\\[")
}
