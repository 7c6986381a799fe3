//! Renders the validation status, the rows, and the evidence for the selected row.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use unicode_width::UnicodeWidthStr;

use super::rows::{TraceRow, TraceStatus, get_report, get_task_status, get_tasks};
use super::{TraceScreen, evidence};
use crate::base::text::{to_single_line, truncate_to_width};
use crate::domain::run::TaskStatus;
use crate::domain::validation::{ClaimKind, ClaimVerdict};
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::TraceAction;

pub(super) const ONLY_IN_PLAN: &str = "The plan names it, and the spec does not";

/// Returns the areas of the validation summary, the list and the evidence.
pub(super) fn compute_panel_areas(shared: &SharedState) -> [Rect; 3] {
    let [summary_area, panels_area] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1)])
            .areas(shared.get_body_area());
    let [list_area, evidence_area] = match shared.size.width {
        ..120 => Layout::vertical([Constraint::Fill(4), Constraint::Fill(5)]),
        _ => Layout::horizontal([Constraint::Fill(1); 2]),
    }
    .areas(panels_area);
    [summary_area, list_area, evidence_area]
}

pub(super) fn get_verdict_role(verdict: ClaimVerdict) -> &'static str {
    match verdict {
        ClaimVerdict::Pass => "good",
        ClaimVerdict::Unverified => "warning",
        ClaimVerdict::Fail => "error",
    }
}

impl TraceScreen {
    pub(super) fn render_panels(&self, shared: &SharedState, frame: &mut Frame) {
        let theme = &shared.theme;
        let Some(selected_row) = self.rows.get(self.selected) else {
            if get_tasks(shared).is_empty() {
                return widgets::render_no_run_state(frame, shared, "Trace");
            }
            frame.render_widget(
                widgets::build_panel("Trace", false, theme),
                shared.get_body_area(),
            );
            let hint = "Give the spec's requirements ids, such as FR-001, and list them under `requirements` in the plan's tasks.";
            return widgets::render_empty_state(
                frame,
                widgets::get_inner_area(shared.get_body_area()),
                shared,
                "There are no requirements to follow",
                hint,
            );
        };
        let [summary_area, list_panel, evidence_panel] = compute_panel_areas(shared);
        let summary_area = summary_area.inner(Margin::new(1, 0));
        frame.render_widget(
            widgets::justify_spans(
                format_validation_summary(shared),
                Vec::new(),
                summary_area.width,
            ),
            summary_area,
        );
        let panel =
            widgets::build_panel("Requirements and claims", !self.is_evidence_focused, theme);
        frame.render_widget(
            panel.title(self.format_totals(shared).right_aligned()),
            list_panel,
        );
        let list_area = widgets::get_inner_area(list_panel);
        let row_count = self.rows.len();
        let name_width = self.rows.iter().map(|row| get_row_name(row).width()).max();
        let name_width = name_width.unwrap_or_default().min(24);
        widgets::render_list(
            frame,
            list_area,
            theme,
            Some(self.selected),
            row_count,
            |index| format_row(&self.rows[index], name_width, list_area.width, shared),
        );
        let inner_area = widgets::get_inner_area(evidence_panel);
        let mut lines = evidence::format_evidence(selected_row, inner_area.width, shared);
        let overflow_count = lines.len().saturating_sub(inner_area.height.into());
        let scroll = self.scroll.min(overflow_count);
        let mut panel =
            widgets::build_panel(get_row_name(selected_row), self.is_evidence_focused, theme);
        if scroll < overflow_count {
            let overflow_label = format!(" {} more ↓ ", overflow_count - scroll);
            panel = panel.title_bottom(
                Line::styled(overflow_label, theme.get_style("muted")).right_aligned(),
            );
        }
        frame.render_widget(
            Paragraph::new(lines.split_off(scroll)).block(panel),
            evidence_panel,
        );
    }

    /// Returns the number of evidence lines that overflow the panel.
    pub(super) fn count_overflow_lines(&self, shared: &SharedState) -> usize {
        let area = widgets::get_inner_area(compute_panel_areas(shared)[2]);
        let count_lines = |row| evidence::format_evidence(row, area.width, shared).len();
        let line_count = self.rows.get(self.selected).map_or(0, count_lines);
        line_count.saturating_sub(area.height.into())
    }

    fn format_totals(&self, shared: &SharedState) -> Line<'static> {
        let coverages = self.rows.iter().filter_map(|row| match row {
            TraceRow::Requirement(coverage, _) => Some(&coverage.tasks),
            _ => None,
        });
        let (uncovered, covered): (Vec<_>, Vec<_>) = coverages.partition(|tasks| tasks.is_empty());
        let landed_count = covered
            .iter()
            .filter(|tasks| count_landed_tasks(tasks, shared) == tasks.len())
            .count();
        let uncovered_count = uncovered.len();
        let total_count = uncovered_count + covered.len();
        let parts = [
            (
                total_count,
                format!(" {landed_count} of {total_count} landed "),
                "text",
            ),
            (
                uncovered_count,
                format!("· {uncovered_count} with no task "),
                "warning",
            ),
        ];
        let parts = parts.into_iter().filter(|(count, ..)| *count > 0);
        parts
            .map(|(_, text, role)| Span::styled(text, shared.theme.get_style(role)))
            .collect()
    }
}

fn format_validation_summary(shared: &SharedState) -> Vec<Span<'static>> {
    let create_span = |text: String, role| Span::styled(text, shared.theme.get_style(role));
    let run = shared.get_run_state();
    let key_label = shared.keymap.get_key_label(TraceAction::Validate);
    let mut spans = Vec::new();
    match (run, get_report(shared)) {
        (Some(run), _) if run.is_validating() => {
            spans.push(create_span("◐ Validating…  ".into(), "accent"))
        }
        (Some(run), _) if let Some(error) = &run.validation.error => {
            let text = format!("✗ No new report: {}  ", to_single_line(error));
            spans.push(create_span(text, "error"))
        }
        (Some(run), Some(_)) if run.get_current_report().is_none() => {
            spans.push(create_span("↻ Out of date  ".into(), "warning"))
        }
        (Some(run), None) if run.can_be_validated() => {
            let text =
                format!("Not validated. Press {key_label} to collect evidence for each claim.");
            spans.push(create_span(text, "muted"))
        }
        (_, None) => spans.push(create_span(
            "Claims are validated once work lands.".into(),
            "muted",
        )),
        _ => {}
    }
    if let Some(report) = get_report(shared) {
        let totals = report.count_verdicts();
        spans.push(create_span(format!("{}%", totals.percent), "strong"));
        let failed_checks = report.checks.iter().filter(|check| check.failure.is_some());
        let counts = [
            (
                totals.failed + failed_checks.count(),
                ClaimVerdict::Fail,
                "failing",
            ),
            (report.violations.len(), ClaimVerdict::Fail, "in breach"),
            (totals.unverified, ClaimVerdict::Unverified, "unverified"),
            (totals.passed_by_command, ClaimVerdict::Pass, "by command"),
            (totals.passed_by_reading, ClaimVerdict::Pass, "by reading"),
        ];
        for (count, verdict, label) in counts.into_iter().filter(|(count, ..)| *count > 0) {
            let text = format!("  {} {count} {label}", verdict.get_symbol());
            spans.push(create_span(text, get_verdict_role(verdict)));
        }
        spans.push(create_span(
            format!("  at {}", report.commit.to_short_hash()),
            "muted",
        ));
    }
    spans
}

fn get_row_name(row: &TraceRow) -> &str {
    match row {
        TraceRow::Requirement(coverage, _) => &coverage.id,
        TraceRow::Claim(claim) if claim.kind == ClaimKind::Metric => "metric",
        TraceRow::Claim(_) => "criterion",
        TraceRow::FailedCheck(_) => "check",
        TraceRow::Violation(_) => "breach",
        TraceRow::Note(name, _) => name,
    }
}

fn count_landed_tasks(tasks: &[usize], shared: &SharedState) -> usize {
    let has_landed = |task: &&usize| get_task_status(shared, **task) == TaskStatus::Landed;
    tasks.iter().filter(has_landed).count()
}

fn format_row(
    row: &TraceRow,
    name_width: usize,
    width: u16,
    shared: &SharedState,
) -> Line<'static> {
    let theme = &shared.theme;
    let status = row.get_status(shared);
    let (symbol, role) = match (status, row) {
        (TraceStatus::NoTask, _) | (_, TraceRow::Note(..)) => ("!", "warning"),
        (TraceStatus::Open, _) => ("○", "muted"),
        (TraceStatus::Stalled, _) => ("✗", "error"),
        (TraceStatus::Unchecked, _) => ("?", "warning"),
        (TraceStatus::Landed, _) => ("◇", "text"),
        (TraceStatus::Evaluated(verdict), _) => (verdict.get_symbol(), get_verdict_role(verdict)),
    };
    let (content, verdict) = match row {
        TraceRow::Requirement(coverage, claims) => {
            let verdict = match status {
                TraceStatus::NoTask => "no task".to_owned(),
                TraceStatus::Unchecked => "unchecked".to_owned(),
                // Label the requirement with the weakest evidence among its claims.
                TraceStatus::Evaluated(verdict) => (claims.iter())
                    .filter(|claim| claim.verdict == verdict)
                    .min_by_key(|claim| {
                        claim.is_decided_by_command() == (verdict == ClaimVerdict::Pass)
                    })
                    .map_or("", |claim| claim.describe_status())
                    .to_owned(),
                _ => format!(
                    "{}/{} landed",
                    count_landed_tasks(&coverage.tasks, shared),
                    coverage.tasks.len()
                ),
            };
            (coverage.text.as_deref().unwrap_or(ONLY_IN_PLAN), verdict)
        }
        TraceRow::Claim(claim) if status == TraceStatus::Open => (&*claim.text, String::new()),
        TraceRow::Claim(claim) => (&*claim.text, claim.describe_status().to_owned()),
        TraceRow::FailedCheck(check) => (&*check.command, "fails by command".to_owned()),
        TraceRow::Violation(violation) => {
            (&*violation.principle.quote, "fails by reading".to_owned())
        }
        TraceRow::Note(_, text) => (&**text, String::new()),
    };
    let id = truncate_to_width(get_row_name(row), name_width);
    let padding = " ".repeat(name_width + 2 - id.width());
    let left_spans = vec![
        Span::styled(format!("{symbol} "), theme.get_style(role)),
        Span::styled(id + &padding, theme.get_style("accent")),
        Span::raw(to_single_line(content)),
    ];
    let right_spans = vec![Span::styled(format!(" {verdict}"), theme.get_style(role))];
    widgets::justify_spans(left_spans, right_spans, width)
}
