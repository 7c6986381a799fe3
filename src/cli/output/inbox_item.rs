//! Formats an inbox item as text.

use std::fmt::Write;

use super::checklist::{format_complete_command, format_items};
use super::console::{BOLD, get_level_style};
use super::layout::{format_quoted_line, format_quoted_tail, format_table};
use crate::base::text::{strip_control_characters, to_single_line};
use crate::client::MessageLevel;
use crate::domain::run::{
    InboxItem, InboxItemKind, InboxSubject, RunState, TaskFailure, TaskStage,
};

const MAX_EVIDENCE_LINES: usize = 12;
const MAX_GATE_LINES: usize = 500;

/// Formats `item` with its evidence and the commands that resolve it.
pub(crate) fn format_item(item: &InboxItem, state: &RunState) -> String {
    let level_style = get_level_style(if item.subject == InboxSubject::Task {
        MessageLevel::Error
    } else {
        MessageLevel::ActionRequired
    });
    let sender = item
        .task
        .as_ref()
        .filter(|_| item.get_request_id().is_some())
        .map(|task| format!(" from {task}"));
    let title = to_single_line(&format!(
        "{} {}{}",
        item.get_kind().as_str(),
        item.id,
        sender.unwrap_or_default()
    ));
    let mut output = format!(
        "{level_style}{title}{level_style:#}: {}\n",
        strip_control_characters(item.text.trim())
    );
    let gated_task =
        (item.task.as_ref()).filter(|_| matches!(item.subject, InboxSubject::Gate { .. }));
    let index = gated_task.and_then(|task| state.graph.get_index(task));
    let checklist = index
        .map(|index| state.get_checklist(index))
        .unwrap_or_default();
    // The evidence lists the items missing when the gate was reached; `checklist` lists the
    // currently missing items.
    let evidence = item.evidence.lines();
    let evidence = evidence.filter(|line| gated_task.is_none() || !line.starts_with("Missing: "));
    output += &match (&item.subject, item.get_kind()) {
        // Do not truncate: the user must see every command that would run.
        (InboxSubject::Start, _) => evidence
            .map(|line| format_quoted_line(&strip_control_characters(line)))
            .collect(),
        (InboxSubject::Omitted, _) => evidence
            .take(MAX_GATE_LINES)
            .map(|line| format_quoted_line(&strip_control_characters(line)))
            .collect(),
        (_, InboxItemKind::Gate) => {
            format_quoted_tail(&evidence.collect::<Vec<_>>().join("\n"), MAX_GATE_LINES)
        }
        _ => format_quoted_tail(&item.evidence, MAX_EVIDENCE_LINES),
    };
    if checklist.len() > 1 {
        output += &format_items(&checklist);
    }
    let blocking_items = checklist
        .iter()
        .filter(|evaluated_item| evaluated_item.is_blocking());
    for (evaluated_item, task) in blocking_items
        .take_while(|evaluated_item| !evaluated_item.item.condition.requires_user_approval())
        .filter_map(|evaluated_item| Some((evaluated_item, gated_task?)))
    {
        let text = to_single_line(&evaluated_item.item.text);
        let fix_command = to_single_line(&format_complete_command(evaluated_item, task));
        let _ = writeln!(
            output,
            "  Missing: {text}. If it is so, say how you know:\n    {BOLD}{fix_command}{BOLD:#}"
        );
    }
    for option in item.get_options() {
        let _ = writeln!(output, "    · {}", to_single_line(option));
    }
    let subcommands = [("approve", ""), ("answer", " TEXT"), ("deny", "")]
        .into_iter()
        .zip(item.get_choices());
    let mut commands: Vec<(String, &str)> = subcommands
        .filter_map(|((subcommand, text), description)| {
            Some((
                format!("cantata {subcommand} {}{text}", item.id),
                description?,
            ))
        })
        .collect();
    match (&item.subject, &item.task) {
        (InboxSubject::Permission { .. }, _) => commands.insert(
            1,
            (
                format!("cantata approve {} --for-run", item.id),
                "allow for this run",
            ),
        ),
        (InboxSubject::Stalled { .. }, Some(task)) => commands.insert(
            0,
            (
                format!("cantata attach {}", shell_words::quote(task.as_str())),
                "look at its pane",
            ),
        ),
        (InboxSubject::Omitted, Some(task)) => commands.insert(
            0,
            (
                format!("cantata shell {}", shell_words::quote(task.as_str())),
                "include them by hand, then retry with --as-is",
            ),
        ),
        (InboxSubject::Task, Some(task)) => {
            let stage = state
                .graph
                .get_index(task)
                .map(|index| &state.tasks[index].stage);
            let task = shell_words::quote(task.as_str());
            match stage {
                Some(TaskStage::Failed(TaskFailure::Setup { .. })) => {
                    commands.push((
                        "cantata run --resume --reload-config".to_owned(),
                        "continue after fixing `setup` in the config",
                    ));
                }
                Some(TaskStage::Failed(TaskFailure::Hook { name, .. })) if name == "commit-msg" => {
                    commands.push((
                        format!("cantata retry {task} --as-is --subject TEXT"),
                        "give its commit another subject",
                    ));
                }
                _ => {}
            }
            commands[0].0 = format!("cantata retry {task}");
            commands.insert(
                2,
                (
                    format!("cantata shell {task}"),
                    "fix it manually, then retry with --as-is",
                ),
            );
        }
        (InboxSubject::Gate { .. }, Some(task))
            if let Some(document) = state
                .graph
                .get_index(task)
                .and_then(|index| state.get_generated_document(index)) =>
        {
            let _ = writeln!(
                output,
                "  Read or edit it: {}",
                to_single_line(&document.file.to_string_lossy())
            );
        }
        (InboxSubject::Gate { .. }, Some(_)) if let Some(index) = index => {
            for flag in state.get_flags(index) {
                let _ = writeln!(output, "  ! {flag}");
            }
            let task_indexes = state.get_members(index).chain([index]);
            let commits: Vec<&str> = task_indexes
                .filter_map(|task_index| {
                    Some(
                        state.tasks[task_index]
                            .get_latest_commit()?
                            .commit
                            .to_short_hash(),
                    )
                })
                .collect();
            let show_command = (format!("git show {}", commits.join(" ")), "read the diff");
            commands.splice(0..0, (!commits.is_empty()).then_some(show_command));
        }
        _ => {}
    }
    output + &format_table(&commands)
}
