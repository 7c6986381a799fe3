//! The implementation of each step of a run.

mod branch;
mod builtin_edit;
mod check;
mod commit;
mod commit_message;
mod document;
mod error;
mod event_forwarder;
mod excerpt;
mod execute;
mod gate_review;
mod llm_queries;
mod prompt;
mod recorder;
mod reviewer;
mod seed;
mod skill_output;
mod stall_detector;
mod step_context;
mod turn;
mod validate;
mod working_copy;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;

pub(super) use seed::SeedBuilder;
pub(super) use step_context::StepContext;

use self::check::CheckRequest;
use self::error::Result;
use crate::base::id::CommitId;
use crate::domain::run::{
    CheckDiscovery, RunState, Step, StepError, StepOutput, StepResult, TaskCommit, TaskStep,
};
use crate::infra::agent::TurnCommand;

/// Copies the data that `step` needs from `state`, and returns the future that executes it.
pub(super) fn build_step_future(
    step_context: StepContext,
    state: &RunState,
    step: Step,
    command_receiver: mpsc::UnboundedReceiver<TurnCommand>,
) -> BoxFuture<'static, StepResult> {
    match step {
        Step::Task(step) => match state.graph.get_index(step.get_task_id()) {
            Some(index) => create_task_step(step_context, state, index, step, command_receiver),
            None => {
                let message = format!("run `{}` has no task `{}`", state.id, step.get_task_id());
                std::future::ready(Err(StepError::from_message(message, false))).boxed()
            }
        },
        Step::Baseline { commit, check } => {
            CheckRequest::for_commit(state, commit, state.get_baseline_checks(&check))
                .run_in_spare_worktree(step_context)
                .boxed()
        }
        Step::Verify { commit } => check::verify_result(state, step_context, commit).boxed(),
        Step::Validate { agent, .. } => validate::ValidationRequest::new(state, agent)
            .run_validation(step_context)
            .boxed(),
        Step::Publish { tip, tasks, .. } => branch::publish_branch(
            step_context,
            branch::PublishRequest::new(state, tip, &tasks),
        )
        .boxed(),
        Step::FastForward {
            branch,
            base,
            commit,
            apply,
        } => branch::fast_forward_branch(step_context, branch, base, commit, apply, state).boxed(),
    }
}

fn create_task_step(
    step_context: StepContext,
    state: &RunState,
    index: usize,
    step: TaskStep,
    command_receiver: mpsc::UnboundedReceiver<TurnCommand>,
) -> BoxFuture<'static, StepResult> {
    let task = &state.tasks[index];
    let document = document::DocumentTask::from_state(&step_context, state, index);
    let step_context = match step {
        TaskStep::Prepare { built_on: None, .. } => step_context.into_user_context(),
        _ => step_context,
    };
    match step {
        TaskStep::Prepare { onto, .. } if let Some(document) = document.clone() => {
            document::prepare_document(step_context, document, task.commit.work.clone(), onto)
                .boxed()
        }
        TaskStep::Save { base, .. } if let Some(document) = document.clone() => {
            document::save_document(step_context, document, base).boxed()
        }
        TaskStep::Commit { work, onto, .. } if let Some(document) = document.clone() => {
            document::commit_document(
                step_context,
                document,
                work,
                onto,
                commit_message::format_message(state, index),
                task.is_replaying(),
            )
            .boxed()
        }
        TaskStep::Turn { .. }
            if let Some(edit) = builtin_edit::BuiltinEdit::from_state(state, index) =>
        {
            edit.apply_edit(step_context).boxed()
        }
        TaskStep::Prepare { onto, .. }
            if let Some(marking) = builtin_edit::Marking::from_state(state, index)
                && let Some(work) = task.commit.work.clone() =>
        {
            async move {
                let work = marking.rebase_work(&step_context, work, &onto).await?;
                working_copy::prepare_working_copy(step_context, Some(work), onto, false).await
            }
            .boxed()
        }
        TaskStep::Commit { work, onto, .. }
            if let Some(marking) = builtin_edit::Marking::from_state(state, index) =>
        {
            let message = commit_message::format_message(state, index);
            async move {
                let work = marking.rebase_work(&step_context, work, &onto).await?;
                commit::run_commit(step_context, work, onto, message, false).await
            }
            .boxed()
        }
        TaskStep::Prepare { onto, built_on, .. } => {
            // A setup failure is fatal only if neither the task's work nor an unchecked parent can
            // have caused it. Otherwise the agent and the checks encounter it later.
            let needs_setup =
                task.commit.work.is_none() && built_on.is_some_and(|parents| parents.is_empty());
            working_copy::prepare_working_copy(
                step_context,
                task.commit.work.clone(),
                onto,
                needs_setup,
            )
            .boxed()
        }
        TaskStep::Save { task, base } => {
            working_copy::save_working_copy(step_context, task, base).boxed()
        }
        TaskStep::GateReview { items, commit, .. } => {
            gate_review::GateReviewRequest::new(state, index, items, commit)
                .run_review(step_context)
                .boxed()
        }
        TaskStep::Split { .. } => {
            llm_queries::split_task(step_context, state.get_task(index).clone()).boxed()
        }
        TaskStep::Turn {
            role,
            is_interactive,
            ..
        } => turn::run_turn(
            step_context,
            turn::TurnInput::new(state, index, role, is_interactive, document),
            command_receiver,
        )
        .boxed(),
        TaskStep::Commit { work, onto, .. } if work.commit == onto && work.base == onto => {
            describe_empty_change(step_context, onto).boxed()
        }
        TaskStep::Commit { work, onto, .. } => commit::run_commit(
            step_context,
            work,
            onto,
            commit_message::format_message(state, index),
            state.definition.settings.check_discovery != CheckDiscovery::Finished,
        )
        .boxed(),
        TaskStep::Check {
            commit, commands, ..
        } => CheckRequest::for_task(state, index, commit, commands)
            .run_checks(step_context)
            .boxed(),
    }
}

/// Returns the commit on which a verify-only task is checked: `commit` itself, with no changed
/// files.
async fn describe_empty_change(step_context: StepContext, commit: CommitId) -> Result<StepOutput> {
    let pending_commit = step_context.context.run_git(move |context| {
        Ok(TaskCommit::from_unchanged(
            commit.clone(),
            context.repo.get_tree(&commit)?,
        ))
    });
    Ok(StepOutput::Committed(pending_commit.await?))
}
