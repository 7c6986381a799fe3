//! Formats a validation report as text.

use super::console::{BOLD, get_level_style};
use super::layout::format_table;
use crate::base::text::to_single_line;
use crate::client::MessageLevel;
use crate::domain::run::RunState;
use crate::domain::validation::ValidationReport;

/// Formats the current report for the end of the status text, if the run has `--validate` set.
pub(crate) fn format_final_report(state: &RunState) -> Option<String> {
    let report = state.get_current_report();
    let report = report.filter(|_| state.definition.settings.workflow.validate)?;
    let next_commands = format_table(&list_next_commands(state, report));
    Some(format!(
        "{}\n{next_commands}",
        colorize_report(&format_report(state, report))
    ))
}

pub(crate) fn format_report(state: &RunState, report: &ValidationReport) -> String {
    let mut text = report.format_text();
    let mut steps = report.list_next_steps();
    if state.get_current_report().is_none() {
        let tip = state.get_tip().to_short_hash();
        steps = vec![format!(
            "This report is out of date: the run is at {tip}, or its spec or plan has changed"
        )];
    }
    if !steps.is_empty() {
        text += "\nNext steps\n";
        text.extend(steps.iter().map(|step| format!("  - {step}\n")));
    }
    text
}

pub(crate) fn list_next_commands(
    state: &RunState,
    report: &ValidationReport,
) -> Vec<(String, &'static str)> {
    let run = &state.id;
    let command = match report.list_follow_ups().first() {
        _ if state.get_current_report().is_none() => {
            (format!("cantata validate {run}"), "validate it again")
        }
        None => return Vec::new(),
        Some(follow_up) if state.definition.settings.workflow.is_validation_only() => {
            let brief = to_single_line(follow_up.lines().next().unwrap_or_default());
            let command = format!("cantata run --quick -p {}", shell_words::quote(&brief));
            (command, "have an agent fix the first failure")
        }
        Some(_) => (
            format!("cantata validate {run} --last --fix"),
            "add a task for each failure",
        ),
    };
    vec![command]
}

pub(crate) fn colorize_report(text: &str) -> String {
    let symbols = [
        ("✓", MessageLevel::Success),
        ("✗", MessageLevel::Error),
        ("?", MessageLevel::Warning),
        ("!", MessageLevel::Warning),
    ];
    let colorize_line = |line: &str| {
        let styled_line = symbols.iter().find_map(|(symbol, level)| {
            let rest = line.strip_prefix("  ")?.strip_prefix(symbol)?;
            let level = get_level_style(*level);
            Some(format!("  {level}{symbol}{level:#}{rest}\n"))
        });
        styled_line.unwrap_or_else(|| {
            if line.starts_with(' ') {
                format!("{line}\n")
            } else {
                format!("{BOLD}{line}{BOLD:#}\n")
            }
        })
    };
    text.lines().map(colorize_line).collect()
}
