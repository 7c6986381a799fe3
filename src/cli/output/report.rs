//! Formats a run's status: its tasks, its inbox, and the suggested next commands.

use std::fmt::Write;

use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::console::{BOLD, Console, get_level_style};
use super::json::StatusJson;
use super::layout::format_table;
use super::{inbox_item, validation};
use crate::base::text::{format_count, to_single_line, truncate_to_width};
use crate::client::{MessageLevel, Workspace};
use crate::domain::run::{ReviewFlagKind, RunMode, RunState, RunStatus, TaskStage, TaskStatus};

const MAX_ID_COLUMNS: usize = 32;

pub(crate) fn print_status(state: &RunState, workspace: &Workspace, console: &Console) {
    console.print_result(
        || format_status(state, workspace),
        || json!(StatusJson::new(state, workspace)),
    );
}

/// Prints the status after a stream of events. Its JSON has `"event": "status"`.
pub(crate) fn print_final_status(state: &RunState, workspace: &Workspace, console: &Console) {
    console.print_progress("");
    let build_event = || {
        let mut status = json!(StatusJson::new(state, workspace));
        status["event"] = "status".into();
        status
    };
    console.print_result(|| format_status(state, workspace), build_event);
}

/// Prints `message` and the suggested next commands or, with `--json`, the run's status.
pub(crate) fn print_confirmation(
    message: &str,
    state: &RunState,
    workspace: &Workspace,
    console: &Console,
) {
    console.print_result(
        || {
            format!(
                "{}\n{}",
                to_single_line(message),
                format_next_commands(state, workspace)
            )
        },
        || json!(StatusJson::new(state, workspace)),
    );
}

fn format_status(state: &RunState, workspace: &Workspace) -> String {
    let statuses = state.get_task_statuses();
    let landed_count = statuses
        .iter()
        .filter(|status| **status == TaskStatus::Landed)
        .count();
    let cost = state
        .budget
        .usage
        .format_summary()
        .map(|usage| format!(", {usage}"))
        .unwrap_or_default();
    let id = &state.id;
    let run_status = state.status.as_str();
    let task_count = format_count(statuses.len(), "task");
    let mut output = format!(
        "{BOLD}Run {id}: {run_status}{BOLD:#}, {landed_count} of {task_count} landed on {}{cost}\n",
        state.get_branch_name()
    );
    let width = get_id_width(state);
    for (index, task_status) in statuses.into_iter().enumerate() {
        let id = truncate_to_width(&to_single_line(state.get_task(index).id.as_str()), width);
        let level_style = get_level_style(get_status_level(task_status));
        let padding = " ".repeat(width - id.width());
        let symbol = task_status.get_symbol();
        let label = task_status.as_str();
        let detail = format_task_detail(state, index, task_status);
        let _ = writeln!(
            output,
            "  {level_style}{symbol}{level_style:#} {id}{padding}  {level_style}{label:9}{level_style:#}  {detail}"
        );
    }
    output += &format_review_flags(state);
    output.extend(validation::format_final_report(state).map(|report| format!("\n{report}")));
    for item in &state.inbox.items {
        let _ = write!(output, "\n{}", inbox_item::format_item(item, state));
    }
    format!("{output}\n{}", format_next_commands(state, workspace))
}

pub(crate) fn get_id_width(state: &RunState) -> usize {
    let widths = state
        .definition
        .plan
        .tasks
        .iter()
        .map(|task| task.id.as_str().width());
    widths.max().unwrap_or_default().min(MAX_ID_COLUMNS)
}

fn get_status_level(status: TaskStatus) -> MessageLevel {
    match status {
        TaskStatus::Landed => MessageLevel::Success,
        TaskStatus::Failed => MessageLevel::Error,
        TaskStatus::NeedsYou => MessageLevel::ActionRequired,
        TaskStatus::Paused | TaskStatus::Blocked | TaskStatus::Stale => MessageLevel::Warning,
        TaskStatus::Waiting
        | TaskStatus::Working
        | TaskStatus::Checking
        | TaskStatus::Cancelled => MessageLevel::Info,
    }
}

fn format_task_detail(state: &RunState, index: usize, task_status: TaskStatus) -> String {
    let task = &state.tasks[index];
    let mut parts = Vec::new();
    match (task_status, &task.stage, task.get_landed_commit()) {
        (TaskStatus::Landed, _, Some(commit)) => parts.push(commit.to_short_hash().to_owned()),
        (TaskStatus::Landed, ..) => parts.push("needs no commit".to_owned()),
        (_, TaskStage::Failed(error), _) => {
            parts.push(truncate_to_width(&to_single_line(&error.to_string()), 120))
        }
        (TaskStatus::Waiting | TaskStatus::Blocked, ..) => {
            let parents = state
                .graph
                .get_parents(index)
                .iter()
                .filter(|&&parent| !state.tasks[parent].is_landed());
            let parents: Vec<&str> = parents
                .map(|&parent| state.get_task(parent).id.as_str())
                .collect();
            parts.extend((!parents.is_empty()).then(|| {
                truncate_to_width(
                    &to_single_line(&format!("after {}", parents.join(", "))),
                    60,
                )
            }));
        }
        _ => {}
    }
    parts.extend(
        (task_status == TaskStatus::Landed && task.is_unchecked()).then(|| "unchecked".to_owned()),
    );
    let is_flaky = !task.check_history.flaky_commands.is_empty();
    parts.extend(is_flaky.then(|| "a check was flaky".to_owned()));
    parts.extend(
        (task.attempts.count > 1).then(|| format_count(task.attempts.count as usize, "attempt")),
    );
    parts.extend(task.metrics.usage.format_summary());
    let is_idle = !matches!(
        task_status,
        TaskStatus::Landed | TaskStatus::Working | TaskStatus::Checking
    );
    parts.extend(
        task.commit
            .saved_ref
            .as_ref()
            .filter(|_| is_idle)
            .map(|saved_ref| format!("saved as {saved_ref}")),
    );
    parts.join(", ")
}

/// Formats the review flags of unaccepted commits that can make checks pass spuriously.
pub(crate) fn format_review_flags(state: &RunState) -> String {
    let mut lines = String::new();
    for &index in &state.history.landed {
        for flag in state
            .get_flags(index)
            .into_iter()
            .filter(|flag| flag.kind != ReviewFlagKind::Undeclared)
        {
            let line = format!(
                "{} {}: {}",
                state.get_task(index).id,
                flag.kind.as_str(),
                flag.path
            );
            let _ = writeln!(lines, "  ! {}", to_single_line(&line));
        }
    }
    if lines.is_empty() {
        lines
    } else {
        format!("\n{BOLD}Look at these before you accept{BOLD:#}\n{lines}")
    }
}

fn format_next_commands(state: &RunState, workspace: &Workspace) -> String {
    let is_newest = workspace.store.list_runs().last() == Some(&state.id);
    let run = if is_newest {
        String::new()
    } else {
        format!(" {}", state.id)
    };
    let create_resume_entry = |description| (format!("cantata run --resume{run}"), description);
    let mut commands = Vec::new();
    match state.status {
        RunStatus::Running => commands.extend([
            create_resume_entry("follow it"),
            (format!("cantata stop{run}"), "stop it and save its work"),
        ]),
        RunStatus::Waiting => commands.push(create_resume_entry("continue, once you have decided")),
        RunStatus::Paused | RunStatus::Stopped => {
            commands.push(create_resume_entry("continue from the saved work"))
        }
        RunStatus::Failed if state.mode != RunMode::Active => {
            commands.push(create_resume_entry("continue with the other tasks"))
        }
        RunStatus::Failed | RunStatus::Finished | RunStatus::Accepted | RunStatus::Rejected => {}
    }
    if !state.history.landed.is_empty()
        && !matches!(state.status, RunStatus::Running | RunStatus::Waiting)
    {
        commands.push((format!("cantata review{run}"), "read what has landed"));
        if state.mode != RunMode::Rejected {
            commands.push((format!("cantata accept{run}"), "bring it onto your branch"));
            commands.push((format!("cantata stack{run}"), "or push it as pull requests"));
        }
    }
    if commands.is_empty() {
        String::new()
    } else {
        format!("Next:\n{}", format_table(&commands))
    }
}
