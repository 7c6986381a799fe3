//! Renders the findings and the selected finding's remediation, or a proposed fix.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::{FixStatus, GapsScreen};
use crate::base::text::{capitalize_first_letter, format_count};
use crate::domain::spec::SpecFinding;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::screens::spec::finding_style;
use crate::tui::style::theme::Theme;

const WRAP: Wrap = Wrap { trim: false };

/// Returns the areas of the list and of the selected finding.
pub(super) fn compute_panel_areas(shared: &SharedState) -> [Rect; 2] {
    Layout::vertical([Constraint::Fill(1), Constraint::Length(8)]).areas(shared.get_body_area())
}

impl GapsScreen {
    pub(super) fn render_panels(&self, shared: &SharedState, frame: &mut Frame) {
        let theme = &shared.theme;
        let Some(analysis) = self.spec.get_analysis() else {
            return self.spec.render_empty_state(shared, frame);
        };
        if let FixStatus::Proposed {
            description,
            diff,
            top,
            ..
        } = &self.fix_status
        {
            let panel = widgets::build_panel(&format!("Proposed fix: {description}"), true, theme);
            let lines = diff
                .lines()
                .skip(*top)
                .take(shared.get_body_area().height.into());
            let lines: Vec<Line> = lines
                .flat_map(|line| format_diff_line(line, theme))
                .collect();
            return frame.render_widget(
                Paragraph::new(lines).wrap(WRAP).block(panel),
                shared.get_body_area(),
            );
        }
        let title = match analysis.waived.len() {
            0 => format_count(analysis.findings.len(), "finding"),
            waived_count => format!(
                "{}, {waived_count} waived",
                format_count(analysis.findings.len(), "finding")
            ),
        };
        let panel = widgets::build_panel(&title, true, theme)
            .title(Line::from(finding_style::format_score(analysis, theme)).right_aligned());
        let Some(finding) = self.get_selected_finding() else {
            frame.render_widget(panel, shared.get_body_area());
            let hint =
                "For an agent's reading of what it says, run `cantata analyze --deep` on it.";
            let inner_area = widgets::get_inner_area(shared.get_body_area());
            return widgets::render_empty_state(
                frame,
                inner_area,
                shared,
                "The rules find no gap in the spec",
                hint,
            );
        };
        let [list_panel, detail_panel] = compute_panel_areas(shared);
        frame.render_widget(panel, list_panel);
        let list_area = widgets::get_inner_area(list_panel);
        let findings = &analysis.findings;
        widgets::render_list(
            frame,
            list_area,
            theme,
            Some(self.get_selected_index()),
            findings.len(),
            |index| format_finding_row(&findings[index], list_area.width, theme),
        );
        let (title, headline, details) = match &self.fix_status {
            FixStatus::Pending(description) => (
                "An agent is working on a fix",
                description,
                "It will be shown as a diff. Leaving this screen stops the agent.",
            ),
            _ => (
                finding.id.as_str(),
                &finding.message,
                finding.remediation.as_str(),
            ),
        };
        let text = vec![
            Line::styled(capitalize_first_letter(headline), theme.get_style("strong")),
            Line::default(),
            Line::raw(details),
        ];
        let panel = widgets::build_panel(title, false, theme);
        frame.render_widget(
            Paragraph::new(text).wrap(WRAP),
            widgets::get_inner_area(detail_panel),
        );
        frame.render_widget(panel, detail_panel);
    }
}

fn format_finding_row(finding: &SpecFinding, width: u16, theme: &Theme) -> Line<'static> {
    let (symbol, role) = finding_style::get_severity_symbol(finding.severity);
    let left_spans = vec![
        Span::styled(
            format!("{symbol} {:<9}", finding.severity.as_str()),
            theme.get_style(role),
        ),
        Span::raw(capitalize_first_letter(&finding.message)),
    ];
    let line_label = Span::styled(format!(" line {}", finding.line), theme.get_style("muted"));
    widgets::justify_spans(left_spans, vec![line_label], width)
}

fn format_diff_line(line: &str, theme: &Theme) -> Vec<Line<'static>> {
    let role = match line.chars().next() {
        Some('+') => "diff.added",
        Some('-') => "diff.removed",
        Some('@') => "diff.hunk",
        _ => "text",
    };
    widgets::sanitize_lines(line, theme.get_style(role))
}
