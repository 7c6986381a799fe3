//! The subcommands for a standalone checklist, except `gate`.

use std::fmt::Write;

use serde_json::{Value, json};

use super::view::GateView;
use super::{ChecklistSelector, item_lookup, list_gated_runs};
use crate::base::text::{format_count, strip_control_characters, to_single_line};
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::{BOLD, Console};
use crate::cli::output::layout::format_table;
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::Workspace;
use crate::client::checklist::{
    ChecklistOptions, ChecklistState, ChecklistStatus, HookInstallResult,
};
use crate::client::questions::FORGET;
use crate::domain::gate;
use crate::domain::gate::{ChecklistItem, EvaluatedItem, ItemCondition, RequiredAction};
use crate::ipc::{ErrorCode, UserError};

const MAX_SHOWN_VIOLATIONS: usize = 10;

pub(super) fn init_checklist(
    options: ChecklistOptions,
    installs_hook: bool,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let status = workspace.compute_checklist_status(workspace.start_checklist(options)?)?;
    let install_result = installs_hook
        .then(|| workspace.install_hook())
        .transpose()?;
    let (hook_text, hook_json) = install_result
        .as_ref()
        .map(describe_hook)
        .unwrap_or_default();
    let json = || {
        let mut json = build_status_json(&status);
        json["hook"] = hook_json;
        json
    };
    console.print_result(
        || format!("{}\n{hook_text}", format_status(&status, console)),
        json,
    );
    Ok(CliExit::Done)
}

pub(super) fn print_status(
    checklist_state: ChecklistState,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let status = workspace.compute_checklist_status(checklist_state)?;
    console.print_result(
        || format_status(&status, console),
        || build_status_json(&status),
    );
    Ok(CliExit::Done)
}

fn format_status(status: &ChecklistStatus, console: &Console) -> String {
    let checklist_state = &status.checklist;
    let gates: String = (0..checklist_state.stages.len())
        .map(|index| build_gate_view(status, index).format_text(console.verbose))
        .collect();
    format!(
        "Checklist {} · {}\n\n{gates}\n{}",
        checklist_state.name,
        to_single_line(&checklist_state.protocol.name),
        format_next_action(status)
    )
}

fn build_status_json(status: &ChecklistStatus) -> Value {
    let checklist_state = &status.checklist;
    json!({
        "checklist": checklist_state.name,
        "protocol": checklist_state.protocol.name,
        "spec": checklist_state.spec,
        "plan": checklist_state.plan,
        "stage": status.get_current_index().map(|index| &checklist_state.stages[index].stage.id),
        "gates": (0..checklist_state.stages.len()).map(|index| build_gate_view(status, index).to_json()).collect::<Vec<_>>(),
    })
}

/// Formats the instructions and the gate command of the current stage.
pub(super) fn format_next_action(status: &ChecklistStatus) -> String {
    let checklist_state = &status.checklist;
    let Some(index) = status.get_current_index() else {
        return "Every stage has passed.".to_owned();
    };
    let stage = &checklist_state.stages[index].stage;
    let instructions = match (checklist_state.get_document_path(stage.scope), &stage.work) {
        (Some(document), _) if status.snapshots[index].written => {
            format!("This stage is about {document}.\n")
        }
        (Some(document), _) => format!("Write {document}.\n"),
        (None, Some(instructions)) => format!(
            "{}\n",
            instructions.replace("$CANTATA_RUN", &checklist_state.name)
        ),
        (None, None) => String::new(),
    };
    strip_control_characters(&format!(
        "{instructions}Next: {}",
        format_gate_command(checklist_state, index)
    ))
}

fn format_gate_command(checklist_state: &ChecklistState, index: usize) -> String {
    format!(
        "cantata checklist gate {}{}",
        checklist_state.stages[index].stage.id,
        format_selector_flags(checklist_state, index)
    )
}

/// Formats the `--name` and `--phase` flags that select stage `index`, even after a newer checklist
/// or run starts.
fn format_selector_flags(checklist_state: &ChecklistState, index: usize) -> String {
    let phase = checklist_state.stages[index]
        .phase
        .as_ref()
        .map(|phase| format!(" --phase {phase}"));
    format!(
        " --name {}{}",
        checklist_state.name,
        phase.unwrap_or_default()
    )
}

pub(super) fn build_gate_view(status: &ChecklistStatus, index: usize) -> GateView<'_> {
    let checklist_state = &status.checklist;
    let items = status.evaluate_items(index);
    let stage_state = &checklist_state.stages[index];
    let gate_command = format_gate_command(checklist_state, index);
    let format_fix_command = |evaluated_item: &EvaluatedItem| {
        let complete_command = format!(
            "cantata checklist complete {}{} --evidence TEXT",
            evaluated_item.item.id,
            format_selector_flags(checklist_state, index)
        );
        match (
            evaluated_item.item.condition,
            evaluated_item.get_required_action(),
        ) {
            (ItemCondition::Evidence | ItemCondition::Files, _)
            | (ItemCondition::Feedback, Some(RequiredAction::Revision(_))) => complete_command,
            (ItemCondition::Commit, _) => "git add --all && git commit".to_owned(),
            (ItemCondition::Written, _)
                if let Some(document) =
                    checklist_state.get_document_path(stage_state.stage.scope) =>
            {
                format!("$EDITOR {}", shell_words::quote(document))
            }
            _ => gate_command.clone(),
        }
    };
    GateView {
        id: stage_state.stage.id.clone(),
        phase: stage_state.phase.clone(),
        status: status.stage_statuses[index],
        fix_commands: items.iter().map(format_fix_command).collect(),
        items,
        records: &stage_state.records,
    }
}

/// Records `evidence` for `item`. If it is `None`, removes the item's evidence, verdicts and
/// approval.
pub(super) fn set_item_evidence(
    name: &str,
    item: &str,
    evidence: Option<String>,
    selector: &ChecklistSelector,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let (stage_key, id) = workspace.update_checklist(name, |checklist_state| {
        let status = workspace.compute_checklist_status(checklist_state.clone())?;
        let stage_indexes = checklist_state
            .list_visible_stages(selector.phase.as_deref())?
            .into_iter();
        let items: Vec<(usize, ChecklistItem)> = stage_indexes
            .flat_map(|index| {
                checklist_state.stages[index]
                    .stage
                    .iter_qualified_items()
                    .map(move |item| (index, item))
            })
            .collect();
        let ids: Vec<&str> = items.iter().map(|(_, item)| item.id.as_str()).collect();
        let (index, item) = &items[item_lookup::find_item_index(item, &ids, |position| {
            Some(items[position].0) == status.get_current_index()
        })?];
        let id = &item.id;
        let is_agent = workspace.is_used_by_agent();
        if is_agent
            && !matches!(
                item.condition,
                ItemCondition::Evidence | ItemCondition::Feedback
            )
        {
            let hint = format!(
                "`{}` says what it needs",
                format_gate_command(checklist_state, *index)
            );
            return Err(UserError::from_denied_operation(&format!("overrule {id}")).with_hint(hint));
        }
        let gate_command = format_gate_command(checklist_state, *index);
        let stage_state = &mut checklist_state.stages[*index];
        match evidence {
            Some(_) if item.condition.requires_user_approval() => {
                return Err(UserError::new(
                    ErrorCode::Refused,
                    format!("{id} is a user's approval"),
                )
                .with_hint(format!("`{gate_command}` asks for it on a terminal")));
            }
            Some(text) if text.trim().is_empty() => {
                return Err(
                    UserError::new(ErrorCode::BadInput, "the evidence has no text")
                        .with_hint("say how you know that it is done"),
                );
            }
            Some(text) => {
                let text = if is_agent {
                    format!("an agent says: {text}")
                } else {
                    text
                };
                stage_state
                    .records
                    .evidence
                    .insert(id.clone(), (status.snapshots[*index].hash.clone(), text));
            }
            None => {
                let removed = [
                    stage_state.records.evidence.remove(id).is_some(),
                    stage_state.records.rounds.remove(id).is_some(),
                    stage_state
                        .approved
                        .take_if(|_| item.condition.requires_user_approval())
                        .is_some(),
                ];
                if !removed.contains(&true) {
                    return Err(UserError::new(
                        ErrorCode::Refused,
                        format!("{id} has neither evidence nor verdicts to undo"),
                    )
                    .with_hint("what git proves holds as long as it is true"));
                }
                stage_state.passed = None;
            }
        }
        Ok((stage_state.get_key(), id.clone()))
    })?;
    let status = workspace.compute_checklist_status(workspace.load_checklist(name)?)?;
    Ok(
        build_gate_view(&status, status.checklist.find_stage_index(&stage_key)?)
            .report_item(&id, console),
    )
}

pub(super) fn add_phase(
    name: &str,
    phase: Option<&str>,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let phase =
        workspace.update_checklist(name, |checklist_state| checklist_state.add_phase(phase))?;
    console.print_result(
        || format!("Added phase {phase}."),
        || json!({"phase": phase}),
    );
    Ok(CliExit::Done)
}

pub(super) fn list_checklists(workspace: &Workspace, console: &Console) -> CliResult {
    let files = std::fs::read_dir(workspace.get_checkout().join(gate::PROTOCOL_DIRECTORY))
        .into_iter()
        .flatten()
        .flatten();
    let custom_names =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
    let names: std::collections::BTreeSet<String> = custom_names
        .chain(gate::BUILT_IN.map(|(name, _)| name.to_owned()))
        .collect();
    let protocols = names
        .iter()
        .map(|name| workspace.load_protocol(name))
        .collect::<Result<Vec<_>, _>>()?;
    let (checklists, runs): (_, Vec<_>) = (
        workspace.list_checklists()?,
        list_gated_runs(workspace).collect(),
    );
    let get_current_stage = |checklist_state: &ChecklistState| {
        checklist_state
            .stages
            .iter()
            .find(|stage_state| stage_state.passed.is_none())
            .map(|stage_state| stage_state.stage.id.clone())
    };
    let text = || {
        let format_section = |title: &str, rows: Vec<(String, String)>| {
            let rows: Vec<(String, String)> = rows
                .into_iter()
                .map(|(name, description)| (name, to_single_line(&description)))
                .collect();
            let rows: Vec<(String, &str)> = rows
                .iter()
                .map(|(name, description)| (name.clone(), description.as_str()))
                .collect();
            format!(
                "{BOLD}{title}{BOLD:#}\n{}\n",
                if rows.is_empty() {
                    "  none\n".to_owned()
                } else {
                    format_table(&rows)
                }
            )
        };
        let checklist_rows = checklists.iter().map(|checklist_state| {
            let stage = get_current_stage(checklist_state)
                .map_or("finished".to_owned(), |stage| format!("at {stage}"));
            (
                checklist_state.name.clone(),
                format!(
                    "{}, {stage}, in {}",
                    checklist_state.protocol.name,
                    checklist_state.checkout.display()
                ),
            )
        });
        let run_rows = runs.iter().map(|run| {
            (
                run.id.to_string(),
                format!("{}, a run", run.definition.settings.workflow.protocol.name),
            )
        });
        format_section(
            "Protocols",
            protocols
                .iter()
                .map(|protocol| (protocol.name.clone(), protocol.about.clone()))
                .collect(),
        ) + &format_section("Checklists", checklist_rows.chain(run_rows).collect())
    };
    let json = || {
        let protocols = protocols.iter().map(|protocol| {
            json!({"name": protocol.name, "about": protocol.about, "stages": protocol.stages.iter().map(|stage| &stage.id).collect::<Vec<_>>()})
        });
        let checklists = checklists.iter().map(|checklist| {
            json!({"name": checklist.name, "protocol": checklist.protocol.name, "stage": get_current_stage(checklist), "checkout": checklist.checkout})
        });
        json!({
            "protocols": protocols.collect::<Vec<_>>(),
            "checklists": checklists.collect::<Vec<_>>(),
            "runs": runs.iter().map(|run| &run.id).collect::<Vec<_>>(),
        })
    };
    console.print_result(text, json);
    Ok(CliExit::Done)
}

pub(super) fn reset_checklist(
    name: &str,
    is_confirmed: bool,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    if !is_confirmed {
        let message =
            format!("this forgets the checklist {name}, with its evidence, verdicts and approvals");
        console.require_confirmation(
            &FORGET,
            create_answer_needed_error(message).with_hint("add `--yes` to do that"),
        )?;
    }
    workspace.delete_checklist(name)?;
    console.print_result(
        || format!("Forgot the checklist {}.", to_single_line(name)),
        || json!({"forgotten": name}),
    );
    Ok(CliExit::Done)
}

pub(super) fn configure_hook(
    should_remove: bool,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let (text, hook) = if should_remove {
        workspace
            .remove_hook()
            .map(|()| ("No hook of cantata's is left.".to_owned(), Value::Null))?
    } else {
        describe_hook(&workspace.install_hook()?)
    };
    console.print_result(|| text, || json!({"hook": hook}));
    Ok(CliExit::Done)
}

fn describe_hook(install_result: &HookInstallResult) -> (String, Value) {
    let (text, json) = match install_result {
        HookInstallResult::Installed(file) => (
            format!("The hook is in {}.", file.display()),
            json!({"installed": true, "file": file}),
        ),
        HookInstallResult::Manual { file, line } => (
            format!(
                "The hooks here are tracked or shared, so none was changed. Add this line to {}:\n  {line}",
                file.display()
            ),
            json!({"installed": false, "file": file, "line": line}),
        ),
    };
    (strip_control_characters(&text), json)
}

/// Refuses a commit of files that the current stage may not change. A run's worktree has no
/// standalone checklist, so every commit is allowed there.
pub(super) fn run_pre_commit_hook(workspace: &Workspace, console: &Console) -> CliResult {
    let allow_commit = || {
        // Without `--json`, an allowed commit prints nothing.
        if console.json {
            console.print_result(String::new, || json!({"allowed": true}));
        }
        Ok(CliExit::Done)
    };
    let Some(checklist_state) = workspace.find_newest_checklist()? else {
        return allow_commit();
    };
    let violations = workspace.find_commit_violations(&checklist_state)?;
    if violations.is_empty() {
        return allow_commit();
    }
    let mut message = format!(
        "the checklist {} does not allow {} in this commit",
        checklist_state.name,
        format_count(violations.len(), "file")
    );
    for violation in violations.iter().take(MAX_SHOWN_VIOLATIONS) {
        let _ = write!(message, "\n  {violation}");
    }
    let hint = "unstage them with `git restore --staged`; `cantata checklist status` shows what the stage lacks";
    Err(UserError::new(ErrorCode::Refused, message)
        .with_hint(hint)
        .into())
}
