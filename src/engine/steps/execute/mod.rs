//! Runs setup commands, hooks and checks in a worktree.

mod ports;

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::{Result, StepContext, StepError};
use crate::domain::run::TaskFailure;
use crate::engine::isolation::sandbox;
use crate::engine::steps::recorder::OutputRecorder;
use crate::infra::git::{SeedStage, Worktree};
use crate::infra::process::{Command, ProcessSpawner};
use crate::ipc::journal::CommandResult;

impl StepContext {
    /// Gives a worktree that was just checked out the run's cache seed, once that has reached
    /// `stage`, and runs the setup commands that are still out of date.
    pub(super) async fn run_setup(
        &self,
        worktree: &Worktree,
        stage: SeedStage,
        recorder: &mut OutputRecorder,
    ) -> Result<()> {
        self.apply_seed(worktree, stage, recorder).await?;
        if stage == SeedStage::Built && self.has_caches() {
            self.run_in_worktree(worktree, Worktree::touch_stale_sources)
                .await?;
        }
        self.run_setup_commands(worktree, recorder).await
    }

    /// Like [`run_setup`](Self::run_setup) for an agent that needs no successful setup to work.
    pub(super) async fn run_optional_setup(&self, worktree: &Worktree) -> Result<()> {
        let mut recorder = self.create_recorder("setup").await;
        match self
            .run_setup(worktree, SeedStage::Installed, &mut recorder)
            .await
        {
            Err(error) if error.is_task_failure() => Ok(()),
            result => result,
        }
    }

    /// Runs the setup commands from the first one whose result is out of date.
    pub(super) async fn run_setup_commands(
        &self,
        worktree: &Worktree,
        recorder: &mut OutputRecorder,
    ) -> Result<()> {
        let mut setup_key = self.setup.clone();
        setup_key.extend(self.get_setup_key(worktree));
        let setup = setup_key.clone();
        if self.setup.is_empty()
            || !self
                .run_in_worktree(worktree, move |worktree| worktree.needs_setup(&setup))
                .await?
        {
            return Ok(());
        }
        let current_count =
            (self.run_in_worktree(worktree, Worktree::count_current_setup_commands)).await?;
        for line in self.setup.iter().skip(current_count) {
            self.run_in_worktree(worktree, Worktree::begin_setup)
                .await?;
            let error = match self
                .execute_setup_command(
                    line,
                    Command::from_shell_line(line, worktree.get_path()),
                    worktree,
                    recorder,
                )
                .await
            {
                Ok(None) => continue,
                Ok(Some(output)) => TaskFailure::Setup {
                    command: line.clone(),
                    output,
                }
                .into(),
                Err(error) => error,
            };
            self.run_in_worktree(worktree, Worktree::record_setup_failure)
                .await?;
            return Err(error);
        }
        self.run_in_worktree(worktree, move |worktree| {
            worktree.record_setup_success(&setup_key)
        })
        .await
    }

    /// Runs a setup command to completion. Returns its output if it fails.
    pub(super) async fn execute_setup_command(
        &self,
        label: &str,
        command: Command,
        worktree: &Worktree,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<String>> {
        let spawner = self.build_worktree_spawner(worktree, None, None)?;
        self.execute_and_record_command(&spawner, label, command, worktree, recorder)
            .await
    }

    /// Runs `command` with `spawner`, and records its result. Returns its output if it fails.
    pub(super) async fn execute_and_record_command(
        &self,
        spawner: &ProcessSpawner,
        label: &str,
        command: Command,
        worktree: &Worktree,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<String>> {
        let run = self.run_command(spawner, label, command, worktree, recorder);
        let failure = run.await?;
        Ok(record_result(recorder, label, failure))
    }

    /// Runs `command` with pipes instead of a terminal, so that it cannot block on a prompt, a
    /// pager or a watch mode.
    async fn run_command(
        &self,
        spawner: &ProcessSpawner,
        label: &str,
        command: Command,
        worktree: &Worktree,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<String>> {
        if self.cancel.is_cancelled() {
            return Err(StepError::from_cancellation());
        }
        let variables = self.context.build_variables(self.task.as_ref(), worktree);
        let command = variables
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value));
        recorder.begin_command(label);
        let mut child = spawner.spawn(&command)?;
        drop(child.stdin);
        let limit = self.timeout.unwrap_or(Duration::MAX);
        let ended = CancellationToken::new();
        let exit = async {
            // The monotonic clock does not advance during system suspend.
            let limited = tokio::time::timeout(limit, child.process.wait());
            let exit = self.cancel.run_until_cancelled(limited).await;
            child.process.terminate_tree().await;
            ended.cancel();
            exit
        };
        let output = async {
            let mut out = vec![0; 16 << 10];
            let mut err = vec![0; 16 << 10];
            let mut out_open = true;
            let mut err_open = true;
            while out_open || err_open {
                let (open, bytes) = tokio::select! {
                    biased;
                    read = child.stdout.read(&mut out), if out_open => (&mut out_open, &out[..read.unwrap_or(0)]),
                    read = child.stderr.read(&mut err), if err_open => (&mut err_open, &err[..read.unwrap_or(0)]),
                    // An unsupervised process may keep a pipe open after the command exits.
                    () = async { ended.cancelled().await; tokio::time::sleep(PIPE_DRAIN_TIMEOUT).await } => break,
                };
                *open = recorder.record_pipe_output(bytes);
                recorder.throttle_output(bytes.len()).await;
            }
        };
        let (exit, ()) = tokio::join!(exit, output);
        StepError::check_spawner(spawner)?;
        let failure = match exit
            .ok_or_else(StepError::from_cancellation)?
            .ok()
            .transpose()?
        {
            Some(exit) if exit.is_success() => None,
            Some(exit) => {
                let excerpt = recorder.format_output_excerpt(&exit.to_string());
                Some(
                    match sandbox::find_sandbox_hint(&excerpt)
                        .filter(|_| spawner.is_isolated() && self.host_config.is_local())
                    {
                        Some(advice) => format!("{excerpt}\n{advice}"),
                        None => excerpt,
                    },
                )
            }
            None => Some(recorder.format_output_excerpt(&format!(
                "terminated because it ran for {}, which is the `timeout` in the config",
                humantime::format_duration(limit)
            ))),
        };
        Ok(failure)
    }
}

/// Records the result of the command `label`, and returns `failure`.
fn record_result(
    recorder: &mut OutputRecorder,
    label: &str,
    failure: Option<String>,
) -> Option<String> {
    recorder.record_result(CommandResult {
        command: label.to_owned(),
        failure: failure.clone(),
    });
    failure
}

const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
