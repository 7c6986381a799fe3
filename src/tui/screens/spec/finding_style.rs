//! The styles of findings and of the score, shared by the Spec and Gaps screens.

use ratatui::text::Span;

use crate::domain::spec::{Analysis, Severity, THRESHOLD};
use crate::tui::style::theme::Theme;

/// Returns the one-cell symbol and the theme role of `severity`.
pub(crate) fn get_severity_symbol(severity: Severity) -> (&'static str, &'static str) {
    match severity {
        Severity::Critical => ("✗", "error"),
        Severity::High => ("!", "error"),
        Severity::Medium => ("?", "warning"),
        Severity::Low => ("·", "warning"),
    }
}

pub(crate) fn format_score(analysis: &Analysis, theme: &Theme) -> Span<'static> {
    let (text, role) = match analysis.score {
        score if score < THRESHOLD => (format!(" score {score}, below {THRESHOLD} "), "warning"),
        score => (format!(" score {score} ✓ "), "good"),
    };
    Span::styled(text, theme.get_style(role).not_dim())
}
