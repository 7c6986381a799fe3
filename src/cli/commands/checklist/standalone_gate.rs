//! `cantata checklist gate` outside a run: evaluates the items, prompts for approval, and records
//! that the stage passed.

use std::collections::HashSet;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::ChecklistSelector;
use super::standalone::{build_gate_view, format_next_action};
use crate::base::text::to_single_line;
use crate::cli::error::{CliError, CliExit, CliResult};
use crate::cli::output::checklist;
use crate::cli::output::console::Console;
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::checklist::{ChecklistState, ChecklistStatus, StageKey, StageStatus};
use crate::client::{Workspace, questions};
use crate::domain::gate::{EvaluatedItem, GateRecords, ItemCondition, RequiredAction, VerdictKind};
use crate::ipc::{ErrorCode, UserError};

/// Timeout for cancelled reviewers to delete their temporary runs.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Evaluates the items of `stage` in order and stops at the first that blocks, so no later item
/// incurs a cost or is approved.
pub(super) async fn evaluate_gate(
    checklist_state: ChecklistState,
    stage: String,
    selector: &ChecklistSelector,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let name = checklist_state.name.clone();
    let stage_key = checklist_state.stages[checklist_state.find_stage_index(&StageKey {
        stage,
        phase: selector.phase.clone(),
    })?]
    .get_key();
    let mut evaluated_ids = HashSet::new();
    let mut hint = None;
    loop {
        let status = workspace.compute_checklist_status(workspace.load_checklist(&name)?)?;
        let index = status.checklist.find_stage_index(&stage_key)?;
        let should_evaluate = |evaluated_item: &EvaluatedItem| {
            !evaluated_ids.contains(&evaluated_item.item.id)
                && needs_evaluation(evaluated_item, &status.checklist.stages[index].records)
        };
        let mut items = status
            .evaluate_items(index)
            .into_iter()
            .filter(|_| status.get_current_index() == Some(index));
        let Some(evaluated_item) = items
            .find(|evaluated_item| evaluated_item.is_blocking() || should_evaluate(evaluated_item))
        else {
            break;
        };
        if should_evaluate(&evaluated_item) {
            evaluated_ids.insert(evaluated_item.item.id.clone());
            console.print_progress(&format!(
                "{}: {}…",
                evaluated_item.item.id,
                to_single_line(&evaluated_item.item.text)
            ));
            if !evaluate_item(&status, index, &evaluated_item, workspace).await? {
                return Ok(CliExit::Interrupted);
            }
        } else if evaluated_item.get_required_action() == Some(&RequiredAction::Approval) {
            match request_approval(&status, index, workspace, console) {
                Ok(()) => {}
                Err(CliError::User(refusal))
                    if matches!(refusal.code, ErrorCode::Refused | ErrorCode::AnswerNeeded) =>
                {
                    hint = Some(format!(
                        "{}.",
                        crate::base::text::capitalize_first_letter(&refusal.message)
                    ));
                    break;
                }
                Err(error) => return Err(error),
            }
        } else {
            let round = status.checklist.stages[index]
                .records
                .rounds
                .get(&evaluated_item.item.id);
            let is_outdated = round.is_some_and(|round| round.hash != status.snapshots[index].hash);
            hint = match evaluated_item.get_required_action() {
                _ if is_outdated && evaluated_ids.contains(&evaluated_item.item.id) => Some("The files changed while they were evaluated. If a check writes some, have git ignore them."),
                Some(RequiredAction::Revision(_)) => Some("Make those changes, and try the gate again."),
                _ => None,
            }
            .map(str::to_owned);
            break;
        }
    }
    let status = workspace.pass_stage(&name, &stage_key)?;
    let index = status.checklist.find_stage_index(&stage_key)?;
    let mut gate = build_gate_view(&status, index);
    let earlier_index = status
        .get_current_index()
        .filter(|current| *current < index);
    let is_open = earlier_index.is_none() && gate.status == StageStatus::Passed;
    let hint = match earlier_index {
        Some(earlier_index) => {
            let earlier_gate = build_gate_view(&status, earlier_index);
            let reason = if earlier_gate.status == StageStatus::Reopened {
                "has changed since it passed"
            } else {
                "comes first"
            };
            gate.items.clear();
            format!(
                "{} {reason}.\n{}",
                earlier_gate.format_title(),
                format_next_action(&status)
            )
        }
        None if is_open => format_next_action(&status),
        None => hint.unwrap_or_default(),
    };
    Ok(gate.report_gate(&stage_key.stage, is_open, &hint, console))
}

/// Whether to evaluate `evaluated_item`. A failed command and a reviewer without a verdict are
/// retried. A reviewer that requested changes is not rerun on the same content.
fn needs_evaluation(evaluated_item: &EvaluatedItem, records: &GateRecords) -> bool {
    let verdicts = records
        .rounds
        .get(&evaluated_item.item.id)
        .map_or(&[][..], |round| &round.verdicts);
    match evaluated_item.get_required_action() {
        None => false,
        Some(RequiredAction::Review) => true,
        Some(_)
            if matches!(
                evaluated_item.item.condition,
                ItemCondition::Checks | ItemCondition::Command
            ) =>
        {
            true
        }
        Some(RequiredAction::Evidence(_)) => verdicts
            .iter()
            .any(|verdict| verdict.kind == VerdictKind::Missing),
        Some(_) => false,
    }
}

/// Evaluates `evaluated_item` of stage `index`. Returns `false` if the user presses Ctrl-C.
async fn evaluate_item(
    status: &ChecklistStatus,
    index: usize,
    evaluated_item: &EvaluatedItem,
    workspace: &Workspace,
) -> Result<bool, UserError> {
    let cancellation = CancellationToken::new();
    let mut evaluation =
        std::pin::pin!(workspace.evaluate_item(status, index, &evaluated_item.item, &cancellation));
    tokio::select! {
        // The signal handler is installed before any command starts.
        biased;
        _ = tokio::signal::ctrl_c() => {
            cancellation.cancel();
            let _ = tokio::time::timeout(CLEANUP_TIMEOUT, evaluation).await;
            Ok(false)
        }
        result = &mut evaluation => result.map(|()| true),
    }
}

/// Prompts for approval of stage `index`, and records it for the content hash computed before the
/// prompt.
fn request_approval(
    status: &ChecklistStatus,
    index: usize,
    workspace: &Workspace,
    console: &Console,
) -> Result<(), CliError> {
    if workspace.is_used_by_agent() {
        return Err(UserError::from_denied_operation("open this gate").into());
    } else if !console.interactive {
        return Err(create_answer_needed_error("the user opens this gate, on a terminal").into());
    }
    let checklist_state = &status.checklist;
    let hash = &status.snapshots[index].hash;
    let stage_state = &checklist_state.stages[index];
    console
        .print_question_context(checklist::format_items(&status.evaluate_items(index)).trim_end());
    let subject = checklist_state
        .get_document_path(stage_state.stage.scope)
        .unwrap_or("the work in this checkout");
    let reason = format!(
        "{} waits for your approval of {}",
        build_gate_view(status, index).format_title(),
        to_single_line(subject)
    );
    console.require_confirmation(&questions::APPROVE, create_answer_needed_error(reason))?;
    Ok(
        workspace.update_checklist(&checklist_state.name, |latest_state| {
            let index = latest_state.find_stage_index(&stage_state.get_key())?;
            latest_state.stages[index].approved = Some(hash.clone());
            Ok(())
        })?,
    )
}
