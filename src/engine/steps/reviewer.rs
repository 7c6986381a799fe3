//! Runs a reviewer agent or a list of commands on one commit.
//!
//! Each uses a separate worktree, so it cannot modify any task's work.

use std::time::Duration;

use super::{Result, StepContext, StepError};
use crate::base::id::CommitId;
use crate::base::source_file::SourceFile;
use crate::config::agent::{AgentSelection, Usage};
use crate::domain::run::{Input, Role};
use crate::engine::agents;
use crate::infra::agent;
use crate::infra::agent::{PermissionPolicy, TurnExit, TurnRequest};
use crate::infra::git::SeedStage;
use crate::infra::process::Command;

/// Runs one turn in the role `review` on `commit`. Returns the content of the output file, or else
/// the agent's final message.
pub(super) async fn request_review(
    step: &StepContext,
    worktree_suffix: &str,
    selection: &AgentSelection,
    commit: &CommitId,
    prompt: String,
) -> std::result::Result<String, String> {
    let step = step.with_worktree_suffix(worktree_suffix);
    let reply = run_review_turn(&step, selection, commit, prompt).await;
    step.context
        .release_worktree_by_owner(step.format_worktree_owner())
        .await;
    reply.map_err(|error| match error {
        StepError::Aborted { message, .. } => message,
        StepError::Failed(failure) => failure.to_string(),
    })
}

/// Runs setup and then `commands` on `commit`. Returns the output of each command that fails, and
/// `None` for each that passes.
pub(super) async fn run_commands_on_commit(
    step: &StepContext,
    worktree_suffix: &str,
    commit: &CommitId,
    commands: &[String],
) -> Result<Vec<Option<String>>> {
    let step = step.with_worktree_suffix(worktree_suffix);
    let failures = async {
        let worktree = step.checkout_commit(commit).await?;
        let mut recorder = step.create_recorder("check").await;
        step.run_setup(&worktree, SeedStage::Built, &mut recorder)
            .await?;
        let mut failures = Vec::new();
        for command_line in commands {
            let command = Command::from_shell_line(command_line, worktree.get_path());
            failures.push(
                step.execute_check(command_line, command, &worktree, &mut recorder)
                    .await?,
            );
        }
        Ok(failures)
    };
    let failures = failures.await;
    step.context
        .release_worktree_by_owner(step.format_worktree_owner())
        .await;
    failures
}

async fn run_review_turn(
    step: &StepContext,
    selection: &AgentSelection,
    commit: &CommitId,
    prompt: String,
) -> Result<String> {
    let context = &step.context;
    let create_error = |reason: String| StepError::from_message(reason, false);
    let settings = context
        .inspect_state(|state| state.definition.settings.clone())
        .await
        .ok_or_else(StepError::from_cancellation)?;
    let driver = agents::resolve_driver(selection, &settings, &context.repo)
        .map_err(|error| create_error(error.message))?;
    let worktree = step.checkout_commit(commit).await?;
    step.run_optional_setup(&worktree).await?;
    let scratch_directory = step.create_scratch_directory(&step.format_worktree_owner().into())?;
    let output_file = scratch_directory.join("review.md");
    let _ = std::fs::remove_file(&output_file);
    let spawner = step.build_agent_spawner(driver.kind, &worktree, &scratch_directory, None)?;
    let request = TurnRequest {
        env: context.build_variables(step.task.as_ref(), &worktree),
        skill: selection.skill.clone(),
        policy: PermissionPolicy {
            trusts_sandbox: step.is_confined && !settings.always_asks,
            writable: vec![output_file.clone()],
            ..PermissionPolicy::default()
        },
        ..TurnRequest::new(
            spawner.clone(),
            worktree.get_path().to_owned(),
            scratch_directory,
            prompt,
        )
    }
    .with_role(Role::Review, Some(&output_file));
    crate::base::fs::write_untrusted_file(
        &request.prompt_file,
        crate::base::secrets::mask_secrets(&request.prompt),
    )?;
    let price = settings
        .get_agent_profile(selection.agent.as_deref().unwrap_or_default())
        .price;
    let on_usage = |mut usage: Usage| {
        if let Some(price) = price {
            usage.usd = price.compute_cost(usage.tokens);
            usage.unpriced = false;
        }
        context.send_input(Input::AuxiliaryUsage {
            task: step.task.clone(),
            usage,
        });
    };
    let timeout = settings
        .timeout_ms
        .map_or(Duration::MAX, Duration::from_millis);
    let interrupt = async {
        let _ = tokio::time::timeout(timeout, step.cancel.cancelled()).await;
    };
    let exit = agent::run_unattended_turn(&driver, request, interrupt, on_usage).await;
    StepError::check_spawner(&spawner)?;
    let output_source = SourceFile::read_untrusted_file(&output_file).ok();
    match exit {
        TurnExit::Finished { summary } => Ok(output_source
            .map(|source| source.text)
            .filter(|text| !text.trim().is_empty())
            .unwrap_or(summary)),
        TurnExit::Failed { reason }
        | TurnExit::Unfinished { reason }
        | TurnExit::Transient { reason }
        | TurnExit::Limited { reason, .. }
        | TurnExit::Unusable { reason } => Err(create_error(reason)),
        TurnExit::OverBudget | TurnExit::Interrupted => Err(create_error(
            "it did not finish within `timeout`".to_owned(),
        )),
    }
}
