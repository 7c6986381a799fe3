//! Deletes runs: one one-shot run, or all runs of the repository.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use super::cleanup::is_on_user_branch;
use super::document_rescue::{list_stored_texts, rescue_edited_documents};
use super::state::Server;
use crate::base::id::RunId;
use crate::domain::run::{Input, UserAction};
use crate::engine::actor::RunHandle;
use crate::engine::names;
use crate::engine::sync::run_blocking_operation;
use crate::infra::git::Repo;
use crate::ipc::{CleanupResult, ErrorCode, UserError};

impl Server {
    /// Stores the edited documents of every run that has a directory, with or without a journal.
    async fn rescue_all_documents(&self, repo: &Repo) -> Result<(), UserError> {
        let mut texts_by_run = HashMap::new();
        for (id, run) in self.runs.lock().await.iter() {
            let stored_texts = run.inspect_state(|state, _| list_stored_texts(state)).await;
            texts_by_run.insert(id.clone(), stored_texts.unwrap_or_default());
        }
        let repo = repo.clone();
        let data_directory = self.engine.data_directory.clone();
        run_blocking_operation(move || {
            for entry in fs::read_dir(data_directory.join("prompts"))
                .into_iter()
                .flatten()
            {
                let id = RunId::from(&*entry?.file_name().to_string_lossy());
                let stored_texts = texts_by_run.remove(&id).unwrap_or_default();
                rescue_edited_documents(&repo, &data_directory, &id, &stored_texts)?;
            }
            Ok(())
        })
        .await
    }

    /// Deletes the one-shot run `run`, except for its rescue refs.
    pub(super) async fn delete_one_shot_run(&self, run: &RunHandle) -> Result<(), UserError> {
        let inspection = run.inspect_state(|state, executor| {
            state
                .definition
                .settings
                .workflow
                .one_shot
                .as_ref()
                .map(|_| (executor.context.clone(), state.get_branch_name()))
        });
        let (context, branch) = inspection.await?.ok_or_else(|| {
            UserError::new(
                ErrorCode::Refused,
                format!("run {} is not a one-shot run", run.id),
            )
        })?;
        run.submit_input(Input::User(UserAction::Reject { task: None }))
            .await?;
        run.wait_until_settled().await;
        self.runs.lock().await.remove(&run.id);
        run.close_actor().await;
        self.engine.store.remove_run(&run.id)?;
        let _ = fs::remove_dir_all(names::get_prompt_directory(
            &self.engine.data_directory,
            &run.id,
        ));
        let pending_deletion = context.run_git(move |context| {
            let refs = context
                .repo
                .list_refs(&names::format_run_prefix(&context.run))?
                .into_iter()
                .map(|(name, _)| name);
            let refs = refs.filter(|name| !name.starts_with(&context.format_rescue_prefix()));
            context.repo.delete_refs(
                &refs
                    .chain([format!("refs/heads/{branch}")])
                    .collect::<Vec<_>>(),
            )
        });
        Ok(pending_deletion.await?)
    }

    /// Stops and deletes every run, and removes every worktree. Refs with unaccepted work are kept
    /// unless `discard_work` is set.
    pub(super) async fn reset_all_runs(
        &self,
        repo: &Repo,
        discard_work: bool,
    ) -> Result<CleanupResult, UserError> {
        let _cleanup_guard = self.cleanup_lock.write().await;
        let run_ids = self.engine.store.list_runs();
        if let Some(run) = run_ids
            .iter()
            .find(|run| self.engine.shells.contains_run(run))
        {
            return Err(UserError::new(
                ErrorCode::Refused,
                format!("a shell is open on a task of run {run}"),
            )
            .with_hint("exit that shell first"));
        }
        self.stop_all_runs().await;
        let mut result = self
            .prune_artifacts(repo, Duration::ZERO, Duration::ZERO)
            .await?;
        self.rescue_all_documents(repo).await?;
        let runs: Vec<(RunId, RunHandle)> = self.runs.lock().await.drain().collect();
        futures::future::join_all(runs.iter().map(|(_, run)| run.close_actor())).await;
        run_ids
            .iter()
            .try_for_each(|run| self.engine.store.remove_run(run))?;
        let second_pass = self
            .prune_artifacts(repo, Duration::ZERO, Duration::ZERO)
            .await?;
        result.worktrees_removed += second_pass.worktrees_removed;
        result.worktrees_in_use = second_pass.worktrees_in_use;
        let _ = fs::remove_dir_all(self.engine.data_directory.join("prompts"));
        let repo = repo.clone();
        run_blocking_operation(move || {
            let mut refs_to_delete = Vec::new();
            result.preserved_refs.clear();
            for (name, commit) in [
                repo.list_refs(names::REF_PREFIX)?,
                repo.list_refs(names::BRANCH_PREFIX)?,
            ]
            .concat()
            {
                let is_retained = match name.strip_prefix("refs/heads/") {
                    Some(branch)
                        if name == names::BRANCH_PREFIX
                            || repo.find_branch_checkout(branch)?.is_some() =>
                    {
                        true
                    }
                    Some(_) => !discard_work && !is_on_user_branch(&repo, &commit)?,
                    None => !discard_work && !names::is_pin(&name),
                };
                if is_retained {
                    result.preserved_refs.push(name)
                } else {
                    refs_to_delete.push(name)
                }
            }
            repo.delete_refs(&refs_to_delete)?;
            result.refs_removed += refs_to_delete.len();
            Ok(result)
        })
        .await
    }
}
