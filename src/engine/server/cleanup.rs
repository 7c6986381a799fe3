//! Cleanup and expiry of worktrees, refs and logs. Neither deletes the only copy of any work.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use super::document_rescue::{list_stored_texts, rescue_edited_documents};
use super::state::Server;
use crate::base::id::{CommitId, TaskId};
use crate::domain::run::{Input, RunMode, RunState, TaskStage};
use crate::engine::actor::{RunHandle, pins};
use crate::engine::isolation::pods;
use crate::engine::keep_alive::KeepAliveGuard;
use crate::engine::names;
use crate::engine::sync::run_blocking_operation;
use crate::infra::git::Repo;
use crate::ipc::journal::get_timestamp;
use crate::ipc::{CleanupResult, ErrorCode, UserError};

const DAY: Duration = Duration::from_hours(24);
/// The retention period of an unused worktree, which allows its reuse.
const WORKTREE_RETENTION: Duration = DAY.saturating_mul(14);
/// The retention period of the refs and logs of accepted tasks.
const ACCEPTED_RETENTION: Duration = DAY.saturating_mul(30);

impl Server {
    pub(super) async fn run_cleanup(&self, repo: &Repo) -> Result<CleanupResult, UserError> {
        let _cleanup_guard = self.cleanup_lock.write().await;
        self.prune_artifacts(repo, Duration::ZERO, Duration::ZERO)
            .await
    }

    /// Whether a day has passed since the last expiry. Returning `true` resets the timestamp.
    pub(super) fn is_expiry_due(&self) -> bool {
        let timestamp_file = self.engine.store.get_root().join("expired");
        let age = timestamp_file
            .metadata()
            .and_then(|metadata| metadata.modified())
            .map(|time| time.elapsed().unwrap_or(DAY));
        age.as_ref().map_or(true, |age| *age >= DAY)
            && fs::write(&timestamp_file, "\n").is_ok()
            && age.is_ok()
    }

    pub(super) async fn run_expiry(self: Arc<Self>, _keep_alive: KeepAliveGuard) {
        let _cleanup_guard = self.cleanup_lock.write().await;
        match self
            .prune_artifacts(&self.engine.repo, WORKTREE_RETENTION, ACCEPTED_RETENTION)
            .await
        {
            Ok(result) => tracing::info!(?result, "expired"),
            Err(error) => tracing::warn!(%error, "expiry failed"),
        }
    }

    pub(super) async fn prune_artifacts(
        &self,
        repo: &Repo,
        worktree_retention: Duration,
        accepted_retention: Duration,
    ) -> Result<CleanupResult, UserError> {
        let mut result = CleanupResult::default();
        let mut retained_runs = BTreeSet::new();
        let mut live_runs = BTreeSet::new();
        for id in self.engine.store.list_runs() {
            let Ok(run) = self.open_run(&id).await else {
                // A run whose journal cannot be read is skipped.
                retained_runs.insert(id);
                continue;
            };
            run.set_spawner(repo.get_spawner());
            // A run that was just recovered may still be saving its work.
            if run
                .inspect_state(|state, _| matches!(state.mode, RunMode::Stopped(_)))
                .await?
            {
                run.wait_until_settled().await;
            }
            let get_activity = |state: &RunState, _: &_| {
                (
                    state.is_live(),
                    Duration::from_millis(get_timestamp().saturating_sub(state.updated_at)),
                )
            };
            let (is_live, idle_duration) = run.inspect_state(get_activity).await?;
            live_runs.extend(is_live.then(|| id.clone()));
            if is_live || idle_duration < worktree_retention || self.engine.shells.contains_run(&id)
            {
                retained_runs.insert(id);
                continue;
            }
            result
                .preserved_refs
                .extend(save_and_release_worktrees(&run).await?);
            if idle_duration >= accepted_retention {
                self.expire_accepted_tasks(&run, &mut result).await?;
            }
            if run
                .inspect_state(|state, _| state.tasks.iter().any(|task| task.worktree.is_held))
                .await?
            {
                retained_runs.insert(id);
            }
        }
        let pod_deletion_result =
            pods::delete_pods(repo.get_spawner(), &self.engine.data_directory, |run| {
                !live_runs.contains(run)
            })
            .await;
        let pool = self.engine.pool.clone();
        let repo = repo.clone();
        let keep_alive = self.engine.keep_alive.acquire_guard();
        run_blocking_operation(move || {
            for owner in pool.list_owners() {
                if owner
                    .split_once('/')
                    .is_some_and(|(run, _)| retained_runs.contains(&run.into()))
                {
                    result.worktrees_in_use += 1;
                } else {
                    result.preserved_refs.extend(
                        pool.release_worktree(&repo, &owner, names::ORPHAN_REF_PREFIX)?
                            .map(|snapshot| snapshot.reference),
                    );
                }
            }
            let prune_result =
                pool.prune_worktrees(&repo, worktree_retention, names::ORPHAN_REF_PREFIX);
            if live_runs.is_empty() {
                pool.prune_seeds(worktree_retention)?;
            }
            std::thread::spawn(move || {
                if let Err(error) = pool.empty_trash() {
                    tracing::warn!(%error, "the files of removed worktrees were not deleted");
                }
                drop(keep_alive);
            });
            let prune_result = prune_result?;
            result.worktrees_removed = prune_result.removed_count;
            result.preserved_refs.extend(prune_result.saved);
            let to_user_error =
                |error| UserError::new(ErrorCode::Engine, format!("cannot delete pods: {error}"));
            pod_deletion_result.map_err(to_user_error)?;
            Ok(result)
        })
        .await
    }

    /// Removes the refs and logs of the accepted tasks of `run`, if a user branch contains their
    /// commits.
    async fn expire_accepted_tasks(
        &self,
        run: &RunHandle,
        result: &mut CleanupResult,
    ) -> Result<(), UserError> {
        let inspection = run.inspect_state(|state, executor| {
            let is_accepted = |&index: &usize| {
                state.tasks[index].stage == TaskStage::Done
                    && state.tasks[index].commit.saved_ref.is_some()
            };
            let tasks: Vec<TaskId> = (0..state.tasks.len())
                .filter(is_accepted)
                .map(|index| state.get_task_id(index))
                .collect();
            (state.mode == RunMode::Accepted && !tasks.is_empty())
                .then(|| (executor.context.clone(), tasks, state.clone()))
        });
        let Some((context, tasks, state)) = inspection.await? else {
            return Ok(());
        };
        let accepted_commit = state.history.base.clone();
        let stored_texts = list_stored_texts(&state);
        let expired_tasks = tasks.clone();
        let refs_to_delete = context.run_git(move |context| {
            let repo = &context.repo;
            let run = &context.run;
            if !is_on_user_branch(repo, &accepted_commit)? {
                return Ok(None);
            }
            let prefixes: BTreeSet<String> = expired_tasks
                .iter()
                .map(|task| names::format_work_prefix(run, task))
                .collect();
            let required_commits = pins::list_required_commits(&state);
            let is_expired = |(name, commit): &(String, CommitId)| {
                (names::is_pin(name) && !required_commits.contains(commit))
                    || name
                        .rsplit_once('/')
                        .is_some_and(|(prefix, _)| prefixes.contains(prefix))
            };
            let mut refs_to_delete: Vec<String> = repo
                .list_refs(&names::format_run_prefix(run))?
                .into_iter()
                .filter(is_expired)
                .map(|(name, _)| name)
                .collect();
            let branch = format!("{}/{run}", names::BRANCH_PREFIX);
            if repo.resolve_revision(&branch)? == Some(accepted_commit)
                && repo
                    .find_branch_checkout(&format!("cantata/{run}"))?
                    .is_none()
            {
                refs_to_delete.push(branch);
            }
            Ok(Some(refs_to_delete))
        });
        let Some(refs_to_delete) = refs_to_delete.await? else {
            return Ok(());
        };
        let repo = context.repo.clone();
        let data_directory = self.engine.data_directory.clone();
        let run_id = run.id.clone();
        let pending_rescue = run_blocking_operation(move || {
            rescue_edited_documents(&repo, &data_directory, &run_id, &stored_texts)
        });
        result.preserved_refs.extend(pending_rescue.await?);
        run.submit_input(Input::Expire).await?;
        result.refs_removed += refs_to_delete.len();
        context
            .run_git(move |context| context.repo.delete_refs(&refs_to_delete))
            .await?;
        for task in tasks.iter().map(Some).chain([None]) {
            self.engine
                .store
                .get_task_log(&run.id, task)
                .remove_directory()?;
        }
        let _ = fs::remove_dir_all(names::get_prompt_directory(
            &self.engine.data_directory,
            &run.id,
        ));
        Ok(())
    }
}

/// Saves the working copies of a run that is not live, and releases its worktrees. Returns the refs
/// of the saved work.
async fn save_and_release_worktrees(run: &RunHandle) -> Result<Vec<String>, UserError> {
    let owner_tasks = run.inspect_state(|state, _| {
        let owner_indices =
            (0..state.tasks.len()).filter(|&index| state.tasks[index].worktree.is_held);
        owner_indices
            .map(|index| (index, state.get_task_id(index)))
            .collect::<Vec<_>>()
    });
    let owner_tasks = owner_tasks.await?;
    for (_, task) in &owner_tasks {
        run.submit_input(Input::WorkingCopyEdited(task.clone()))
            .await?;
    }
    run.wait_until_settled().await;
    run.submit_input(Input::ReleaseWorktrees).await?;
    run.wait_until_settled().await;
    run.inspect_state(move |state, _| {
        owner_tasks
            .iter()
            .filter_map(|(index, _)| state.tasks[*index].commit.saved_ref.clone())
            .collect()
    })
    .await
}

pub(super) fn is_on_user_branch(repo: &Repo, commit: &CommitId) -> crate::infra::git::Result<bool> {
    let run_branch_prefix = format!("{}/", names::BRANCH_PREFIX);
    Ok(repo
        .list_branches_containing(commit)?
        .iter()
        .any(|branch| !branch.starts_with(&run_branch_prefix)))
}
