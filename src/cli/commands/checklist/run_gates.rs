//! The checklists at a run's gates. The engine runs their checks and reviewers.

use serde_json::json;

use super::view::GateView;
use super::{ChecklistSelector, item_lookup};
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::checklist::format_complete_command;
use crate::cli::output::console::Console;
use crate::cli::workspace::send_action;
use crate::client::Workspace;
use crate::client::checklist::StageStatus;
use crate::domain::gate::{EvaluatedItem, RequiredAction, StageScope};
use crate::domain::run::{InboxSubject, RunMode, RunState, TaskStage, UserAction};
use crate::ipc::{ErrorCode, UserError};

/// Returns the indexes of the tasks that have a gate and are not cancelled.
pub(super) fn list_gated_tasks(state: &RunState) -> Vec<usize> {
    let has_gate =
        |&index: &usize| state.is_gated(index) && state.tasks[index].stage != TaskStage::Cancelled;
    (0..state.tasks.len()).filter(has_gate).collect()
}

pub(super) fn print_status(
    state: &RunState,
    selector: &ChecklistSelector,
    console: &Console,
) -> CliResult {
    let gate_views: Vec<GateView> = select_gates(state, selector)?
        .into_iter()
        .map(|index| build_gate_view(state, index))
        .collect();
    let protocol = &state.definition.settings.workflow.protocol.name;
    let text = || {
        let is_verbose = console.verbose || selector.task.is_some();
        let gates: String = gate_views
            .iter()
            .map(|gate| gate.format_text(is_verbose))
            .collect();
        let gates = if gates.is_empty() {
            "Its only gate is `cantata accept`."
        } else {
            &gates
        };
        format!(
            "Run {} · {}\n\n{gates}",
            state.id,
            crate::base::text::to_single_line(protocol)
        )
    };
    let gates = || gate_views.iter().map(GateView::to_json).collect::<Vec<_>>();
    console.print_result(
        text,
        || json!({"run": state.id, "protocol": protocol, "gates": gates()}),
    );
    Ok(CliExit::Done)
}

/// Reports whether the gate of `stage`, a stage id or a task id, is open.
pub(super) fn report_gate(
    state: &RunState,
    stage: &str,
    selector: &ChecklistSelector,
    console: &Console,
) -> CliResult {
    let is_of_stage = |evaluated_item: &EvaluatedItem| {
        evaluated_item
            .item
            .id
            .split_once('.')
            .is_some_and(|(stage_id, _)| stage_id.eq_ignore_ascii_case(stage))
    };
    let mut gate_views: Vec<GateView> = select_gates(state, selector)?
        .into_iter()
        .map(|index| build_gate_view(state, index))
        .collect();
    gate_views.retain(|gate| gate.id == stage || gate.items.iter().any(is_of_stage));
    let first_unpassed = gate_views
        .iter()
        .position(|gate| gate.status != StageStatus::Passed);
    let Some(position) = first_unpassed.or(gate_views.len().checked_sub(1)) else {
        return report_stage_without_task(state, stage, console);
    };
    let mut gate = gate_views.swap_remove(position);
    if let Some(last_index) = gate
        .items
        .iter()
        .rposition(is_of_stage)
        .filter(|last_index| {
            gate.items[last_index + 1..]
                .iter()
                .any(|evaluated_item| evaluated_item.item.id.contains('.'))
        })
    {
        gate.items.truncate(last_index + 1);
    }
    let is_open =
        gate.status == StageStatus::Passed || !gate.items.iter().any(EvaluatedItem::is_blocking);
    Ok(gate.report_gate(stage, is_open, "", console))
}

/// Reports a `stage` that has no gated task: the accept stage, or one that the run has not reached.
fn report_stage_without_task(state: &RunState, stage: &str, console: &Console) -> CliResult {
    let protocol = &state.definition.settings.workflow.protocol;
    let Some(protocol_stage) = protocol
        .stages
        .iter()
        .find(|candidate| candidate.id.eq_ignore_ascii_case(stage))
    else {
        let stages: Vec<&str> = protocol
            .stages
            .iter()
            .map(|stage| stage.id.as_str())
            .collect();
        let error = UserError::new(
            ErrorCode::BadInput,
            format!("run {} has no stage or gated task `{stage}`", state.id),
        );
        return Err(error
            .with_hint(format!("its stages are {}", stages.join(", ")))
            .into());
    };
    let (is_open, next_action) = match protocol_stage.scope {
        StageScope::Spec | StageScope::Plan => (true, "The run was started with that document."),
        _ if state.mode == RunMode::Accepted => (true, ""),
        StageScope::Accept => (false, "The user opens it with `cantata accept`."),
        StageScope::Phase | StageScope::Run => (
            false,
            "The run has not reached it; `cantata status` shows where it is.",
        ),
    };
    let gate = GateView {
        id: protocol_stage.id.clone(),
        phase: None,
        status: StageStatus::Waiting,
        items: Vec::new(),
        records: &Default::default(),
        fix_commands: Vec::new(),
    };
    Ok(gate.report_gate(stage, is_open, next_action, console))
}

pub(super) async fn set_item_evidence(
    state: &RunState,
    name: &str,
    evidence: Option<String>,
    selector: &ChecklistSelector,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let mut task_indexes = select_gates(state, selector)?;
    let is_at_gate = |index: &usize| state.tasks[*index].stage == TaskStage::Gate;
    if task_indexes.iter().any(is_at_gate) {
        task_indexes.retain(is_at_gate);
    }
    let [index] = task_indexes[..] else {
        let tasks: Vec<&str> = task_indexes
            .iter()
            .map(|&index| state.get_task(index).id.as_str())
            .collect();
        let error = UserError::new(
            ErrorCode::BadInput,
            format!("no single gate of run {} waits", state.id),
        );
        return Err(error
            .with_hint(format!("name one with `--task`: {}", tasks.join(", ")))
            .into());
    };
    let items = state.get_checklist(index);
    let ids: Vec<&str> = items
        .iter()
        .map(|evaluated_item| evaluated_item.item.id.as_str())
        .collect();
    let id = ids[item_lookup::find_item_index(name, &ids, |position| {
        items[position].get_required_action().is_some() == evidence.is_some()
    })?];
    let task = state.get_task_id(index);
    let item = id.to_owned();
    let action = match evidence {
        Some(evidence) => UserAction::Complete {
            task: task.clone(),
            item,
            evidence,
        },
        None => UserAction::Undo {
            task: task.clone(),
            item,
        },
    };
    let (_, state) = send_action(workspace, &state.id, action).await?;
    let index = state.graph.get_index(&task).unwrap_or(index);
    Ok(build_gate_view(&state, index).report_item(id, console))
}

/// Returns the indexes of the gated tasks that match `--task` and `--phase`.
fn select_gates(state: &RunState, selector: &ChecklistSelector) -> Result<Vec<usize>, UserError> {
    let mut task_indexes = list_gated_tasks(state);
    task_indexes.retain(|&index| {
        selector
            .task
            .as_ref()
            .is_none_or(|task| state.get_task(index).id.as_str() == task)
    });
    task_indexes.retain(|&index| {
        selector.phase.is_none() || state.get_checkpoint_phase(index) == Some(&selector.phase)
    });
    match selector.task.as_ref().or(selector.phase.as_ref()) {
        Some(name) if task_indexes.is_empty() => Err(UserError::new(
            ErrorCode::BadInput,
            format!("`{name}` has no gate in run {}", state.id),
        )
        .with_hint("`cantata checklist status` lists the gates")),
        _ => Ok(task_indexes),
    }
}

fn build_gate_view(state: &RunState, index: usize) -> GateView<'_> {
    let task = &state.tasks[index];
    let id = state.get_task_id(index);
    let items = state.get_checklist(index);
    let status = match task.stage {
        _ if task.is_landed_or_replaying() => StageStatus::Passed,
        TaskStage::Gate => StageStatus::Current,
        _ => StageStatus::Waiting,
    };
    let mut inbox = state.inbox.items.iter();
    let gate_item = inbox.find(|item| {
        item.task.as_ref() == Some(&id) && matches!(item.subject, InboxSubject::Gate { .. })
    });
    let format_fix_command =
        |evaluated_item: &EvaluatedItem| match (evaluated_item.get_required_action(), gate_item) {
            (Some(RequiredAction::Approval), Some(item)) => format!("cantata approve {}", item.id),
            (Some(RequiredAction::Evidence(_)), Some(_)) => {
                format_complete_command(evaluated_item, &id)
            }
            _ => format!("cantata run --resume {}", state.id),
        };
    GateView {
        id: id.to_string(),
        phase: state
            .get_checkpoint_phase(index)
            .cloned()
            .flatten()
            .filter(|phase| !phase.is_empty()),
        status,
        fix_commands: items.iter().map(format_fix_command).collect(),
        items,
        records: &task.gate.records,
    }
}
