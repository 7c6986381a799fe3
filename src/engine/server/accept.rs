//! Selects the branch that an accept updates. `decide` handles the rest of an accept.

use crate::domain::run::{Input, UserAction};
use crate::engine::actor::RunHandle;
use crate::engine::names;
use crate::engine::sync::run_blocking_operation;
use crate::infra::git::Repo;
use crate::ipc::{AcceptOptions, ErrorCode, UserError};

pub(super) async fn begin_accept(
    run: &RunHandle,
    user_repo: Repo,
    options: AcceptOptions,
) -> Result<(), UserError> {
    let inspection = run.inspect_state(|state, executor| {
        (
            state.definition.branch.clone(),
            state.get_branch_name(),
            state.history.published_tip.clone(),
            state.history.base.clone(),
            executor.context.clone(),
        )
    });
    let (start_branch, run_branch, published_tip, base, context) = inspection.await?;
    let task = options.task.clone();
    let should_verify = !options.skip_wait;
    let (branch, has_moved, unaccepted_tip) = run_blocking_operation(move || {
        let branch = select_target_branch(start_branch, &user_repo, &context.repo, options)?;
        let head = match &branch {
            Some(branch) => user_repo.resolve_revision(&format!("refs/heads/{branch}"))?,
            None => context.repo.resolve_revision("HEAD")?,
        };
        let unaccepted_tip = match (
            user_repo.resolve_revision(&format!("refs/heads/{run_branch}"))?,
            published_tip,
        ) {
            (Some(tip), Some(published_tip))
                if tip != published_tip && user_repo.is_ancestor(&published_tip, &tip)? =>
            {
                Some((run_branch, tip))
            }
            _ => None,
        };
        Ok::<_, UserError>((branch, head != Some(base), unaccepted_tip))
    })
    .await?;
    run.submit_input(Input::User(UserAction::Accept {
        branch,
        task,
        verify: should_verify,
        has_moved,
    }))
    .await?;
    if let Some((run_branch, tip)) = unaccepted_tip {
        let text = format!(
            "{run_branch} has commits of yours, up to {}. They were not checked and are not accepted; they stay there",
            tip.to_short_hash()
        );
        run.submit_input(Input::Notice(text)).await?;
    }
    Ok(())
}

/// Returns the branch to update, or `None` for a detached HEAD. `origin_repo` is the checkout in
/// which the run started.
fn select_target_branch(
    start_branch: Option<String>,
    user_repo: &Repo,
    origin_repo: &Repo,
    options: AcceptOptions,
) -> Result<Option<String>, UserError> {
    let is_explicit = options.onto.is_some();
    let current_branch = user_repo.read_head()?.branch;
    // A run that started from a detached HEAD targets the current HEAD of its checkout.
    let branch = options
        .onto
        .or(start_branch.clone())
        .or(origin_repo.read_head()?.branch);
    if let Some(branch) = &branch {
        let reference = format!("refs/heads/{branch}");
        let reject_branch = |reason: &str| {
            Err(
                UserError::new(ErrorCode::Refused, format!("branch {branch} {reason}"))
                    .with_hint("name one of yours with `--onto BRANCH`"),
            )
        };
        if reference.starts_with(&format!("{}/", names::BRANCH_PREFIX)) {
            return reject_branch("belongs to a run");
        }
        if !user_repo
            .list_refs(&reference)?
            .iter()
            .any(|(name, _)| *name == reference)
        {
            return reject_branch("does not exist");
        }
    }
    if options.confirmed || is_explicit || (start_branch.is_some() && branch == current_branch) {
        return Ok(branch);
    }
    let target_name = branch.map_or_else(
        || "the detached HEAD".to_owned(),
        |branch| format!("branch {branch}"),
    );
    let reason = match (start_branch, current_branch) {
        (None, _) => "the run started from a detached HEAD".to_owned(),
        (_, None) => "HEAD is detached".to_owned(),
        (_, Some(current_branch)) => format!("you are on {current_branch}"),
    };
    let error = UserError::new(
        ErrorCode::AnswerNeeded,
        format!("{reason}, and accepting would move {target_name}"),
    );
    Err(error.with_hint("add `--yes` to do that, or `--onto BRANCH` to move another"))
}
