//! Reruns a check until its result is unaffected by servers of the user or of other worktrees.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::record_result;
use crate::config::agent::AgentKind;
use crate::config::host::HostConfig;
use crate::engine::steps::recorder::OutputRecorder;
use crate::engine::steps::{Result, StepContext, StepError};
use crate::infra::git::SeedStage;
use crate::infra::git::Worktree;
use crate::infra::process::network::shared::{Check, Observation, WaitReason};
use crate::infra::process::network::{PortConflict, PortGuard, PortUse};
use crate::infra::process::{Command, ProcessSpawner};

const CONFLICT_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl StepContext {
    /// Runs a check, and returns its output if it fails. `timeout` applies to each execution
    /// separately.
    pub(in crate::engine::steps) async fn execute_check(
        &self,
        label: &str,
        command: Command,
        worktree: &Worktree,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<String>> {
        let spawner = self.build_worktree_spawner(worktree, None, None)?;
        let execution = Execution {
            step: self,
            spawner,
            label,
            command,
            worktree,
        };
        let failure = if execution.spawner.has_private_network() {
            execution.run_on_private_loopback(recorder).await?
        } else if self.is_confined && matches!(self.host_config, HostConfig::Kubernetes(_)) {
            // Each worktree has a pod, and each pod a loopback.
            execution
                .run_command_once(self, &execution.spawner, recorder)
                .await?
        } else {
            execution.run_on_shared_loopback(recorder).await?
        };
        Ok(record_result(recorder, label, failure))
    }
}

struct Execution<'a> {
    step: &'a StepContext,
    spawner: ProcessSpawner,
    label: &'a str,
    command: Command,
    worktree: &'a Worktree,
}

struct GuardedRun {
    guard: Arc<PortGuard>,
    /// The command's failure, if any. `None` if it was terminated because of a conflict.
    result: Option<Option<String>>,
}

impl Execution<'_> {
    async fn run_command_once(
        &self,
        step: &StepContext,
        spawner: &ProcessSpawner,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<String>> {
        let command = self.command.clone();
        (step.run_command(spawner, self.label, command, self.worktree, recorder)).await
    }

    /// Terminates the command as soon as its result is invalid, and then returns no result.
    async fn run_with_port_guard(
        &self,
        probed_port: Option<u16>,
        recorder: &mut OutputRecorder,
    ) -> Result<GuardedRun> {
        let history_key = format!("{} {}", self.step.context.run, self.label);
        let directories = self.list_project_directories();
        let guard = Arc::new(PortGuard::new(history_key, directories, probed_port));
        let spawner = self.spawner.with_port_guard(&guard);
        let mut step = self.step.clone();
        step.cancel = self.step.cancel.child_token();
        let terminate_on_conflict = async {
            while !guard.should_terminate() {
                tokio::time::sleep(CONFLICT_POLL_INTERVAL).await;
            }
            step.cancel.cancel();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = self.run_command_once(&step, &spawner, recorder) => result,
            result = terminate_on_conflict => result,
        };
        let result = if step.cancel.is_cancelled() && !self.step.cancel.is_cancelled() {
            None
        } else {
            Some(result?)
        };
        Ok(GuardedRun { guard, result })
    }

    /// Each rerun follows the classification of a port, so their number is bounded.
    async fn run_on_private_loopback(
        &self,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<String>> {
        loop {
            let GuardedRun { guard, result } = self.run_with_port_guard(None, recorder).await?;
            if let Some(PortConflict::Refused {
                port,
                is_project_server,
            }) = guard.find_conflict()
            {
                let lock = self
                    .step
                    .cancel
                    .run_until_cancelled(guard.acquire_probe_lock());
                let _lock = lock.await.ok_or_else(StepError::from_cancellation)?;
                if guard.get_port_use(port).is_none() {
                    let is_used_on_base = self.probe_base_commit(port, recorder).await?;
                    let port_use = if is_project_server && !is_used_on_base {
                        PortUse::Blocked
                    } else {
                        PortUse::HostService
                    };
                    guard.classify_port(port, port_use);
                }
                if guard.get_port_use(port) != Some(PortUse::HostService) {
                    let notice = format!("Port {port} needs this worktree's own server");
                    recorder.print_notice(&notice);
                }
            }
            let reason = match (guard.find_conflict(), result) {
                (None, Some(failure)) => return Ok(failure),
                // The port is classified now, so the next execution is not terminated for it.
                (None, None) => "this check was terminated while it waited for a port".to_owned(),
                (Some(PortConflict::AnsweredByHost(port)), _) => {
                    format!(
                        "a server on the host answered on port {port}, which this check may bind"
                    )
                }
                (Some(PortConflict::Refused { port, .. }), _) => {
                    format!("this check did not bind port {port}, so it needs the host's server")
                }
            };
            recorder.print_notice(&format!("Result discarded: {reason}"));
        }
    }

    /// Runs the check on the base commit with `port` refused, and returns whether it connected to
    /// that port. If it binds the port, the port history records that: a task whose server crashes
    /// before it binds must not pass against the user's server.
    async fn probe_base_commit(&self, port: u16, recorder: &mut OutputRecorder) -> Result<bool> {
        let notice =
            format!("Running this check on the base commit to see if it binds port {port}");
        recorder.print_notice(&notice);
        let step = self.step.with_worktree_suffix("ports");
        let run = async {
            let base = step
                .context
                .inspect_state(|state| state.history.base.clone())
                .await;
            let worktree = step
                .checkout_commit(&base.ok_or_else(StepError::from_cancellation)?)
                .await?;
            step.run_setup(&worktree, SeedStage::Built, recorder)
                .await?;
            let execution = Execution {
                step: &step,
                spawner: step.build_worktree_spawner(&worktree, None, None)?,
                label: self.label,
                command: Command {
                    dir: worktree.get_path().to_owned(),
                    ..self.command.clone()
                },
                worktree: &worktree,
            };
            execution.run_with_port_guard(Some(port), recorder).await
        };
        let probe = run.await;
        step.context
            .release_worktree_by_owner(step.format_worktree_owner())
            .await;
        match probe {
            Ok(probe) => Ok(probe.guard.has_refused_connection()),
            // A base commit whose setup fails binds no port, and that is not the task's failure.
            Err(error) if error.is_task_failure() => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn run_on_shared_loopback(
        &self,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<String>> {
        let check = Check {
            command: self.label.to_owned(),
            port_range: self.worktree.get_port_range(),
            project_directories: self.list_project_directories(),
            agent_names: AgentKind::BUILT_IN.map(AgentKind::get_name).into(),
        };
        // A first conflict may be a coincidence, such as an agent's request to its own server. After
        // a second one on the same port, the check waits until that port is closed, or stops in the
        // inbox if the server is the user's.
        let mut user_ports = BTreeSet::new();
        let mut conflicting_ports = BTreeSet::new();
        let mut awaited_ports = BTreeSet::new();
        let mut is_rerun = false;
        loop {
            let mut last_reason = None;
            let on_wait = |reason| {
                if last_reason.replace(reason) != Some(reason) {
                    recorder.print_notice(&describe_wait(reason));
                }
            };
            let start = Observation::start_check(&check, is_rerun, &awaited_ports, on_wait);
            let observation = self.step.cancel.run_until_cancelled(start).await;
            let observation = observation.ok_or_else(StepError::from_cancellation)??;
            let failure = self
                .run_command_once(self.step, &self.spawner, recorder)
                .await?;
            let output = recorder.format_output_excerpt("");
            let Some(conflict) = observation.finish_check(failure.is_none(), &output).await? else {
                return Ok(failure);
            };
            if let Some(port) = conflict.user_ports.intersection(&user_ports).next() {
                let message = describe_user_server_conflict(self.label, *port);
                return Err(StepError::from_message(message, false));
            }
            let reason = match (conflict.user_ports.first(), conflict.ports.first()) {
                (Some(port), _) => format!("your server on port {port} may have answered"),
                (None, Some(port)) => {
                    format!("another worktree listened on port {port} during this check")
                }
                (None, None) => "a port was in use while another check ran".to_owned(),
            };
            user_ports.extend(conflict.user_ports);
            recorder.print_notice(&format!("Result discarded: {reason}"));
            awaited_ports.extend(conflict.ports.intersection(&conflicting_ports));
            conflicting_ports.extend(conflict.ports);
            is_rerun = true;
        }
    }

    fn list_project_directories(&self) -> Vec<PathBuf> {
        let pool = self.worktree.get_path().parent();
        let directories = pool
            .into_iter()
            .chain([self.step.context.repo.get_checkout()]);
        directories
            .filter_map(|path| path.canonicalize().ok())
            .collect()
    }
}

fn describe_user_server_conflict(command: &str, port: u16) -> String {
    format!(
        "the check `{command}` may have tested your own server on port {port}, which does not have \
         this task's changes. Stop that server, then retry. If the check needs it as a service, \
         start it from a directory outside the checkout"
    )
}

fn describe_wait(reason: WaitReason) -> String {
    match reason {
        WaitReason::ListeningCheck => "Waiting for another check that listens on a port".to_owned(),
        WaitReason::OccupiedPort(port) => {
            format!("Waiting for a server in another worktree to close port {port}")
        }
    }
}
