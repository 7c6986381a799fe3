//! Prepares and closes a user's shell in a task's worktree.

use std::ffi::OsString;

use super::client::ClientHandle;
use super::state::Server;
use crate::base::id::{RunId, TaskId};
use crate::config::host::HostConfig;
use crate::domain::run::{Input, SandboxStatus, TaskStep};
use crate::engine::actor::RunHandle;
use crate::engine::shell_registry::OpenShell;
use crate::engine::{isolation, names};
use crate::ipc::{ErrorCode, ShellTarget, UserError};

impl Server {
    /// Returns the task's own worktree if its working copy is editable, and otherwise a copy,
    /// because a tree that is being checked or has landed must not change.
    pub(super) async fn open_shell(
        &self,
        client: &ClientHandle,
        run: &RunHandle,
        task: TaskId,
    ) -> Result<ShellTarget, UserError> {
        let _cleanup_guard = self.cleanup_lock.read().await;
        // The save step detects whether the working copy still exists.
        for input in [
            Input::WorkingCopyEdited(task.clone()),
            Input::OpenWorkingCopy(task.clone()),
        ] {
            run.submit_input(input).await?;
            let task_id = task.clone();
            run.wait_until(move |state, _| {
                let step = state
                    .graph
                    .get_index(&task_id)
                    .and_then(|index| state.get_step(index));
                !matches!(step, Some(TaskStep::Prepare { .. } | TaskStep::Save { .. }))
            })
            .await?;
        }
        let task_id = task.clone();
        let inspection = run.inspect_state(move |state, executor| {
            let task_state = &state.tasks[state.graph.get_index(&task_id)?];
            let commit = task_state
                .commit
                .work
                .as_ref()
                .map_or(state.get_tip(), |work| &work.commit)
                .clone();
            let settings = &state.definition.settings;
            let context = executor.context.clone();
            let ignored_file_rules = context.get_ignored_file_rules(settings);
            // A pod's caches remain in the pod.
            let is_mounted = settings.sandbox == SandboxStatus::On
                && !matches!(settings.host, HostConfig::Kubernetes(_))
                && isolation::is_mounted_at_checkout(
                    &context,
                    &settings.host,
                    &settings.sandbox_allowlist,
                );
            Some((
                context,
                task_state.worktree.working_copy.is_some() && !task_state.writes_document,
                commit,
                ignored_file_rules,
                is_mounted,
            ))
        });
        let (context, is_task_worktree, commit, ignored_file_rules, is_mounted) =
            inspection.await?.ok_or_else(|| {
                UserError::new(ErrorCode::BadInput, format!("there is no task `{task}`"))
            })?;
        let mut owner = names::format_worktree_owner(&run.id, Some(&task));
        if !is_task_worktree {
            owner = format!("{owner}/{}", client.id);
        }
        let shell = OpenShell {
            client: client.id,
            run: run.id.clone(),
            task: task.clone(),
            owner: owner.clone(),
        };
        self.engine.shells.with_shells(|shells| shells.push(shell));
        let worktree = context.run_git(move |context| {
            let worktree = context
                .engine
                .pool
                .acquire_worktree(&context.repo, &owner, &commit)?;
            if !is_task_worktree {
                worktree.checkout_tree(
                    &commit,
                    &context.repo.get_tree(&commit)?,
                    &ignored_file_rules,
                    &context.format_rescue_prefix(),
                )?;
            }
            Ok(worktree)
        });
        let worktree = worktree.await?;
        let prepare_shell = || isolation::prepare_shell(&context, &worktree, is_mounted);
        let (wrapper, overrides) = tokio::task::block_in_place(prepare_shell)?;
        let to_text = |word: &OsString| word.to_string_lossy().into_owned();
        let mut variables = context.build_variables(Some(&task), &worktree);
        variables.extend((overrides.iter()).map(|(name, value)| (to_text(name), to_text(value))));
        Ok(ShellTarget {
            path: worktree.get_path().to_owned(),
            wrapper: wrapper.iter().map(to_text).collect(),
            variables,
            is_task_worktree,
        })
    }

    /// Unregisters the shell, saves the user's edits, and returns the ref that contains them.
    pub(super) async fn close_shell(
        &self,
        client: &ClientHandle,
        run: &RunId,
        task: &TaskId,
    ) -> Result<Option<String>, UserError> {
        let is_requested_shell = |shell: &OpenShell| {
            shell.client == client.id && shell.run == *run && shell.task == *task
        };
        let closed_shell = self.engine.shells.with_shells(|shells| {
            shells
                .iter()
                .position(is_requested_shell)
                .map(|index| shells.remove(index))
        });
        let Some(OpenShell { owner, .. }) = closed_shell else {
            return Ok(None);
        };
        let run = self.open_run(run).await?;
        let is_scratch_copy = owner != names::format_worktree_owner(&run.id, Some(task));
        let task_id = task.clone();
        let saving_task = task.clone();
        if !is_scratch_copy {
            run.submit_input(Input::WorkingCopyEdited(task.clone()))
                .await?;
            run.wait_until(move |state, _| {
                !matches!(
                    state
                        .graph
                        .get_index(&saving_task)
                        .and_then(|index| state.get_step(index)),
                    Some(TaskStep::Save { .. })
                )
            })
            .await?;
        }
        let inspection = run.inspect_state(move |state, executor| {
            let task = state
                .graph
                .get_index(&task_id)
                .map(|index| &state.tasks[index]);
            (
                executor.context.clone(),
                task.filter(|task| task.worktree.is_held)
                    .map(|task| task.commit.saved_ref.clone()),
            )
        });
        match inspection.await? {
            (_, Some(saved_ref)) if !is_scratch_copy => Ok(saved_ref),
            _ if self.engine.shells.contains_owner(&owner) => Ok(None),
            (context, _) => {
                let pending_release = context.run_git(move |context| {
                    context.engine.pool.release_worktree(
                        &context.repo,
                        &owner,
                        &context.format_rescue_prefix(),
                    )
                });
                Ok(pending_release.await?.map(|snapshot| snapshot.reference))
            }
        }
    }

    pub(super) async fn close_client_shells(&self, client: &ClientHandle) {
        let shells = self.engine.shells.with_shells(|shells| shells.clone());
        for shell in shells.iter().filter(|shell| shell.client == client.id) {
            if let Err(error) = self.close_shell(client, &shell.run, &shell.task).await {
                tracing::warn!(%error, "cannot save or release the worktree of a closed shell");
            }
        }
    }
}
