//! Formats a task's commit message and git note.

use crate::base::text::{strip_control_characters, to_single_line};
use crate::domain::run::RunState;

/// The line prefix with which an agent supplies a new subject after a hook rejects the commit
/// message.
pub(super) const SUBJECT_LABEL: &str = "Commit subject:";
const MAX_SUMMARY_CHARS: usize = 1_500;

pub(super) fn format_message(state: &RunState, index: usize) -> String {
    let task = state.get_task(index);
    let agent_subject_line = find_subject_line(&state.tasks[index].session.summary);
    let subject = to_single_line(
        state.tasks[index]
            .commit
            .subject
            .as_deref()
            .or(agent_subject_line.strip_prefix(SUBJECT_LABEL))
            .unwrap_or(&task.get_masked_name()),
    );
    let description = strip_control_characters(task.description.trim()) + "\n";
    let body = description.trim_prefix(&format!("{subject}\n")).trim();
    let subject = subject.trim_suffix('.');
    if body.is_empty() {
        format!("{subject}\n")
    } else {
        format!("{subject}\n\n{body}\n")
    }
}

pub(super) fn format_note(state: &RunState, index: usize) -> String {
    let task = state.get_task(index);
    let task_state = &state.tasks[index];
    let checks = task_state.get_passed_checks().unwrap_or_default().iter();
    let mut lines = vec![format!("Run: {}", state.id), format!("Task: {}", task.id)];
    if !task.requirements.is_empty() {
        lines.push(format!("Requirements: {}", task.requirements.join(", ")));
    }
    lines.push(format!("Agent: {}", state.get_agent_name(index)));
    lines.push(format!("Attempts: {}", task_state.attempts.count));
    let checks: Vec<String> = checks
        .map(|check| format!("Check passed: {check}"))
        .collect();
    if task_state.is_unchecked() {
        lines.push("Checks: none, landed unchecked".to_owned());
    }
    lines.extend(checks);
    let flaky_commands = task_state.check_history.flaky_commands.iter();
    lines.extend(
        flaky_commands.map(|check| format!("Check was flaky, and passed on its retry: {check}")),
    );
    lines.extend(
        task_state
            .gate
            .approved_hash
            .iter()
            .map(|hash| format!("Approved at its gate: diff {hash}")),
    );
    lines
        .iter()
        .map(|line| to_single_line(line) + "\n")
        .collect()
}

/// Truncates an agent's final message for the prompts of dependent tasks, keeping its subject line.
pub(super) fn truncate_summary(text: &str) -> String {
    let mut summary: String = strip_control_characters(text.trim())
        .chars()
        .take(MAX_SUMMARY_CHARS)
        .collect();
    let subject = find_subject_line(text);
    if !summary.contains(&subject) {
        summary = format!("{summary}\n{subject}");
    }
    summary
}

/// Returns the last line of `text` that supplies a commit subject, or an empty string.
pub(super) fn find_subject_line(text: &str) -> String {
    let has_subject = |line: &&str| {
        line.strip_prefix(SUBJECT_LABEL)
            .is_some_and(|subject| !subject.trim().is_empty())
    };
    text.lines()
        .map(str::trim)
        .rfind(has_subject)
        .map_or_default(to_single_line)
}
