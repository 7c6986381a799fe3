//! Prints a review as text or JSON.

use std::fmt::Write;

use serde_json::json;

use super::json::ReviewJson;
use crate::base::text::{
    escape_control_characters, format_count, strip_control_characters, to_single_line,
};
use crate::cli::output::console::{BOLD, Console, DIM, get_level_style};
use crate::cli::output::layout::format_table;
use crate::client::{MessageLevel, Workspace};
use crate::domain::review::{Diff, DiffLine, DiffLineKind, ReviewState};
use crate::domain::run::RunState;
use crate::ipc::UserError;

/// Prints the flags and the diff of each of `tasks`, followed by the review summary.
pub(super) fn print_diffs(
    state: &RunState,
    tasks: &[usize],
    review_state: &ReviewState,
    workspace: &Workspace,
    console: &Console,
) -> Result<(), UserError> {
    let mut diffs = Vec::new();
    for &index in tasks {
        if let Some((base_commit, head_commit)) = state.get_review_range(index) {
            diffs.push((index, workspace.load_review_diff(base_commit, head_commit)?));
        }
    }
    let text = || {
        let sections = diffs.iter();
        let sections = sections.map(|(index, diff)| format_task(state, *index, diff, review_state));
        sections
            .chain([format_summary(state, tasks, review_state)])
            .collect()
    };
    console.print_result(text, || {
        json!(ReviewJson::new(state, tasks, review_state, Some(&diffs)))
    });
    Ok(())
}

/// Prints the number of seen files and the unsent comments.
pub(super) fn print_summary(
    state: &RunState,
    tasks: &[usize],
    review_state: &ReviewState,
    console: &Console,
) {
    console.print_result(
        || format_summary(state, tasks, review_state),
        || json!(ReviewJson::new(state, tasks, review_state, None)),
    );
}

fn format_task(state: &RunState, index: usize, diff: &Diff, review_state: &ReviewState) -> String {
    let task = state.get_task(index);
    let warning_style = get_level_style(MessageLevel::Warning);
    let title = to_single_line(&format!("{}: {}", task.id, task.name));
    let mut output = format!(
        "{BOLD}══ {title}{BOLD:#} {DIM}{}{DIM:#}\n",
        state.format_review_status(index)
    );
    if state.tasks[index].is_unchecked() {
        let _ = writeln!(
            output,
            "{warning_style}! No check was run on it{warning_style:#}"
        );
    }
    for flag in state.get_flags(index) {
        let _ = writeln!(output, "{warning_style}! {flag}{warning_style:#}");
    }
    let seen_files = state.get_seen_files(index, review_state);
    for file in &diff.files {
        let seen_label = seen_files
            .contains(file.path.as_str())
            .then(|| "seen".to_owned());
        let details: Vec<String> = file.notes.iter().cloned().chain(seen_label).collect();
        let path = escape_control_characters(&file.path);
        let details = escape_control_characters(&details.join(", "));
        let _ = writeln!(output, "\n{BOLD}── {path}{BOLD:#} {DIM}{details}{DIM:#}");
        output.extend(file.lines.iter().map(format_line));
    }
    output + "\n"
}

fn format_line(line: &DiffLine) -> String {
    let text = escape_control_characters(&line.text);
    let Some(position) = line.get_position() else {
        return format!("{DIM}{text}{DIM:#}\n");
    };
    let line_style = get_level_style(match line.kind {
        DiffLineKind::Added => MessageLevel::Success,
        DiffLineKind::Removed => MessageLevel::Error,
        _ => MessageLevel::Info,
    });
    format!(
        "{line_style}{:>5} {} {text}{line_style:#}\n",
        position.line,
        line.get_sign()
    )
}

fn format_summary(state: &RunState, tasks: &[usize], review_state: &ReviewState) -> String {
    let (seen_count, file_count) = state.count_seen_files(tasks, review_state);
    let mut output = match tasks {
        [] => {
            "There is nothing to review: a task has a diff once it has landed or is at its gate.\n"
                .to_owned()
        }
        _ => format!(
            "{seen_count}/{file_count} seen in {}.\n",
            format_count(tasks.len(), "task")
        ),
    };
    for (number, comment) in (1..).zip(&review_state.comments) {
        let details = format!(
            "{} {}\n{}",
            comment.task,
            comment.format_heading(),
            comment.text
        );
        let details = strip_control_characters(&details).replace('\n', "\n    ");
        let _ = writeln!(output, "\n{BOLD}{number:>2}.{BOLD:#} {details}");
    }
    if !review_state.comments.is_empty() {
        let send_command = format!("cantata review {} --send", state.id);
        output += &format!(
            "\nNext:\n{}",
            format_table(&[(send_command, "send the comments")])
        );
    }
    output
}
