//! Formats the evidence for one trace row.

use ratatui::text::{Line, Span};

use super::rows::{TraceRow, get_passed_checks, get_report, get_task_status, get_tasks};
use super::view::{ONLY_IN_PLAN, get_verdict_role};
use crate::base::text::to_single_line;
use crate::domain::run::TaskStatus;
use crate::domain::validation::{Claim, ClaimEvidence};
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;

/// The indentation per nesting level: criterion, evidence, details.
const INDENT_WIDTH: usize = 2;

pub(super) fn format_evidence(
    row: &TraceRow,
    width: u16,
    shared: &SharedState,
) -> Vec<Line<'static>> {
    let mut writer = EvidenceWriter {
        lines: Vec::new(),
        width,
        shared,
    };
    match row {
        TraceRow::Requirement(coverage, claims) => {
            writer.write_line(
                0,
                "",
                coverage.text.as_deref().unwrap_or(ONLY_IN_PLAN),
                "text",
            );
            if coverage.tasks.is_empty() {
                writer.lines.push(Line::default());
                let warning = "No task names this requirement, so nothing builds or checks it.";
                writer.write_line(0, "", warning, "warning");
            }
            for &index in &coverage.tasks {
                writer.lines.push(Line::default());
                writer.write_task(index);
                let id = Some(&get_tasks(shared)[index].id);
                let task_claims = claims.iter().filter(|claim| claim.task.as_ref() == id);
                for claim in task_claims {
                    writer.write_claim(INDENT_WIDTH, claim);
                }
            }
            for claim in claims.iter().filter(|claim| claim.task.is_none()) {
                writer.lines.push(Line::default());
                writer.write_claim(0, claim);
            }
        }
        TraceRow::Claim(claim) => {
            writer.write_claim(0, claim);
            if let Some(index) = row.find_task_index(shared) {
                writer.lines.push(Line::default());
                writer.write_task(index);
            }
        }
        TraceRow::FailedCheck(check) => {
            writer.write_line(
                0,
                "",
                &format!("A check of {} fails", check.format_origin()),
                "text",
            );
            let command_evidence = ClaimEvidence::Command {
                command: check.command.clone(),
                proposed: false,
                failure: check.failure.clone(),
            };
            writer.write_evidence(0, &command_evidence);
        }
        TraceRow::Violation(violation) => {
            writer.write_line(0, "", &violation.principle.to_string(), "strong");
            writer.write_line(INDENT_WIDTH, "", &violation.principle.quote, "text");
            writer.lines.push(Line::default());
            writer.write_evidence(0, &violation.to_evidence());
        }
        TraceRow::Note(_, text) => writer.write_line(0, "", text, "text"),
    }
    writer.lines
}

struct EvidenceWriter<'a> {
    lines: Vec<Line<'static>>,
    width: u16,
    shared: &'a SharedState,
}

impl EvidenceWriter<'_> {
    fn write_task(&mut self, index: usize) {
        let shared = self.shared;
        let theme = &self.shared.theme;
        let task = &get_tasks(shared)[index];
        let status = get_task_status(shared, index);
        let left_spans = vec![
            Span::styled(
                format!("{} ", status.get_symbol()),
                theme.get_status_style(status),
            ),
            Span::styled(
                to_single_line(task.id.as_str()) + "  ",
                theme.get_style("strong"),
            ),
            Span::raw(to_single_line(&task.name)),
        ];
        let commit = shared
            .get_run_state()
            .and_then(|state| state.tasks[index].get_landed_commit());
        let mut right_spans = vec![Span::styled(
            status.as_str(),
            theme.get_status_style(status),
        )];
        right_spans.extend(commit.map(|commit| {
            Span::styled(
                format!(" {}", commit.to_short_hash()),
                theme.get_style("code"),
            )
        }));
        self.lines
            .push(widgets::justify_spans(left_spans, right_spans, self.width));
        for check in get_passed_checks(shared, index) {
            let check = vec![
                Span::styled("  passed ", theme.get_style("good")),
                Span::styled(to_single_line(check), theme.get_style("muted")),
            ];
            (self.lines).push(widgets::justify_spans(check, Vec::new(), self.width));
        }
        if status == TaskStatus::Landed && get_passed_checks(shared, index).is_empty() {
            self.write_line(INDENT_WIDTH, "", "no check was run", "warning");
        }
    }

    fn write_claim(&mut self, indent: usize, claim: &Claim) {
        let (symbol, role) = match get_report(self.shared) {
            Some(_) => (claim.verdict.get_symbol(), get_verdict_role(claim.verdict)),
            None => ("○", "muted"),
        };
        let first_line_index = self.lines.len();
        self.write_line(indent, &format!("{symbol} "), &claim.text, "text");
        self.lines[first_line_index].spans[0].style = self.shared.theme.get_style(role);
        if claim.task.is_none() {
            self.write_line(
                indent + INDENT_WIDTH,
                "",
                &format!("from {}", claim.format_origin()),
                "muted",
            );
        }
        for evidence in &claim.evidence {
            self.write_evidence(indent + INDENT_WIDTH, evidence);
        }
        if let Some(note) = &claim.note {
            self.write_line(indent + INDENT_WIDTH, "", note, "warning");
        }
    }

    fn write_evidence(&mut self, indent: usize, evidence: &ClaimEvidence) {
        let role = match evidence {
            ClaimEvidence::Command { .. } => "code",
            ClaimEvidence::Review { .. } => "text",
        };
        let heading = format!("{}: {}", evidence.get_label(), evidence.format_subject());
        self.write_line(indent, "", &heading, role);
        for detail in evidence.list_details() {
            self.write_line(indent + INDENT_WIDTH, "", &detail, "muted");
        }
    }

    /// Appends `text` as one or more lines with a hanging indent. The first span holds `indent` and
    /// `marker`.
    fn write_line(&mut self, indent: usize, marker: &str, text: &str, role: &str) {
        let mut prefix = Span::raw(" ".repeat(indent) + marker);
        let available_width = self.width.saturating_sub(prefix.width() as u16);
        let continuation_prefix = Span::raw(" ".repeat(prefix.width()));
        let content = Line::styled(to_single_line(text), self.shared.theme.get_style(role));
        for mut row in widgets::wrap_line(&content, available_width) {
            row.spans.insert(
                0,
                std::mem::replace(&mut prefix, continuation_prefix.clone()),
            );
            self.lines.push(row);
        }
    }
}
