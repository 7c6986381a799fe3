//! Executes a run's effects, serially within each concurrency group.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::seed_job::SeedJob;
use crate::base::id::TaskId;
use crate::config::host::HostConfig;
use crate::domain::run::{
    ConcurrencyGroup, Effect, Input, Resolution, RunState, Step, StepError, StepId,
};
use crate::engine::context::{ActorMessage, RunContext};
use crate::engine::isolation::pods;
use crate::engine::steps;
use crate::engine::steps::StepContext;
use crate::infra::agent::{TurnCommand, UserReply};
use crate::infra::process::ProcessSpawner;

pub(super) struct StepExecutor {
    context: Arc<RunContext>,
    /// The most recently spawned step of each concurrency group.
    last_steps: HashMap<ConcurrencyGroup, RunningStep>,
    /// The `done` tokens of worktree releases in progress. A new task waits for them, because
    /// reusing a worktree is much cheaper than creating one.
    pending_releases: Vec<CancellationToken>,
    /// The `done` tokens of cancelled checks. A new check waits until their processes have exited.
    cancelled_checks: Vec<CancellationToken>,
    seed_job: Option<SeedJob>,
    unfinished_count: usize,
    /// Whether the run may have pods whose deletion has not been attempted.
    has_pods: bool,
}

#[derive(Default)]
struct RunningStep {
    cancel: CancellationToken,
    done: CancellationToken,
    command_sender: Option<mpsc::UnboundedSender<TurnCommand>>,
    /// The number of the task's messages that have been delivered to this turn.
    delivered_count: usize,
    runs_checks: bool,
}

impl StepExecutor {
    pub(super) fn new(context: RunContext) -> Self {
        Self {
            has_pods: context.engine.store.is_marked_live(&context.run),
            context: Arc::new(context),
            last_steps: HashMap::new(),
            pending_releases: Vec::new(),
            cancelled_checks: Vec::new(),
            seed_job: None,
            unfinished_count: 0,
        }
    }

    pub(super) fn get_context(&self) -> Arc<RunContext> {
        Arc::clone(&self.context)
    }

    /// Replaces the run context, so that later steps use the environment of `spawner`.
    pub(super) fn set_spawner(&mut self, state: &RunState, spawner: &ProcessSpawner) {
        let old_context = &self.context;
        self.context = Arc::new(RunContext::new(
            Arc::clone(&old_context.engine),
            state,
            spawner,
            old_context.sender.clone(),
        ));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unfinished_count == 0
    }

    pub(super) fn record_step_done(&mut self) {
        self.unfinished_count -= 1;
    }

    /// The executor is not idle until the job's processes have exited.
    pub(super) fn cancel_seed_job(&mut self) {
        if let Some(done) = self.seed_job.take().map(SeedJob::cancel_job) {
            let group = ConcurrencyGroup::CommitChecks;
            self.spawn_in_group(group, RunningStep::default(), done.cancelled_owned());
        }
    }

    /// Starts deleting the pods of an idle run. Returns `true` if there are none to delete.
    pub(super) fn start_pod_deletion(&mut self) -> bool {
        if !std::mem::take(&mut self.has_pods) {
            return true;
        }
        let context = self.get_context();
        self.spawn_in_group(
            ConcurrencyGroup::CommitChecks,
            RunningStep::default(),
            async move {
                let is_own_run = |run: &_| *run == context.run;
                if let Err(error) =
                    pods::delete_pods(&context.spawner, &context.engine.data_directory, is_own_run).await
                {
                    let text =
                        format!("Pods were not deleted, and remain until they expire or `cantata cleanup` runs: {error}");
                    context.send_input(Input::Notice(text));
                }
            },
        );
        false
    }

    pub(super) fn execute_effect(&mut self, state: &RunState, effect: Effect) {
        match effect {
            Effect::Start { step_id, step } => self.start_step(state, step_id, step),
            Effect::Cancel(group) => {
                if let Some(last_step) = self.last_steps.get(&group) {
                    last_step.cancel.cancel();
                    (self.cancelled_checks)
                        .extend(last_step.runs_checks.then(|| last_step.done.clone()));
                }
            }
            Effect::Reply {
                task,
                request,
                resolution,
            } => {
                let reply = match resolution {
                    Resolution::Approved | Resolution::ForRun => UserReply::Allow,
                    Resolution::Answered(text) => UserReply::Answer(text),
                    Resolution::Denied(reason) => UserReply::Deny(reason),
                    Resolution::Withdrawn => return,
                };
                self.send_turn_command(task, TurnCommand::Reply { request, reply });
            }
            Effect::DeliverMessages(task) => {
                let group = ConcurrencyGroup::Task(task.clone());
                let mut undelivered_messages = &[][..];
                if let Some(last_step) = self.last_steps.get_mut(&group) {
                    undelivered_messages = get_task_messages(state, &group)
                        .get(last_step.delivered_count..)
                        .unwrap_or_default();
                    last_step.delivered_count += undelivered_messages.len();
                }
                for text in undelivered_messages {
                    self.send_turn_command(task.clone(), TurnCommand::Message(text.clone()));
                }
            }
            Effect::Release(task) => {
                let context = self.get_context();
                let running_step = RunningStep::default();
                self.pending_releases.push(running_step.done.clone());
                self.spawn_in_group(
                    ConcurrencyGroup::Task(task.clone()),
                    running_step,
                    async move { context.release_worktree(Some(&task)).await },
                );
            }
        }
    }

    /// Sends `command` to the agent of `task`, if a turn is in progress.
    fn send_turn_command(&self, task: TaskId, command: TurnCommand) {
        if let Some(command_sender) = self
            .last_steps
            .get(&ConcurrencyGroup::Task(task))
            .and_then(|last_step| last_step.command_sender.as_ref())
        {
            let _ = command_sender.send(command);
        }
    }

    fn start_step(&mut self, state: &RunState, step_id: StepId, step: Step) {
        tracing::debug!(run = %state.id, ?step, "starting");
        self.has_pods |= matches!(state.definition.settings.host, HostConfig::Kubernetes(_));
        let (command_sender, command_receiver) = mpsc::unbounded_channel();
        let running_step = RunningStep {
            command_sender: Some(command_sender),
            delivered_count: get_task_messages(state, &step.get_group()).len(),
            runs_checks: step.runs_checks(),
            ..RunningStep::default()
        };
        self.cancelled_checks.retain(|done| !done.is_cancelled());
        let mut predecessors = self.cancelled_checks.clone();
        predecessors.retain(|_| step.runs_checks());
        self.pending_releases.retain(|done| !done.is_cancelled());
        let group = step.get_group();
        let cancellation = running_step.cancel.clone();
        let context = self.get_context();
        SeedJob::update_for_step(&mut self.seed_job, &context, state, step_id, &step);
        let mut step_context = StepContext::new(
            self.get_context(),
            state,
            step_id,
            &group,
            cancellation.clone(),
            self.pending_releases.clone(),
        );
        step_context.seed = self.seed_job.as_ref().map(|job| job.progress.clone());
        let future = steps::build_step_future(step_context, state, step, command_receiver);
        self.spawn_in_group(group, running_step, async move {
            for done in predecessors {
                done.cancelled().await;
            }
            if cancellation.is_cancelled() {
                return;
            }
            let result = AssertUnwindSafe(future)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| {
                    Err(StepError::Aborted {
                        message: "a step panicked, which is a bug in cantata; see the engine's log"
                            .to_owned(),
                        is_transient: false,
                    })
                });
            context.send_input(Input::StepEnded { step_id, result });
        });
    }

    fn spawn_in_group(
        &mut self,
        group: ConcurrencyGroup,
        running_step: RunningStep,
        future: impl Future<Output = ()> + Send + 'static,
    ) {
        let done = running_step.done.clone().drop_guard();
        let sender = self.context.sender.clone();
        let previous_done = self
            .last_steps
            .insert(group, running_step)
            .map(|last_step| last_step.done);
        self.unfinished_count += 1;
        tokio::spawn(async move {
            if let Some(previous_done) = previous_done {
                previous_done.cancelled().await;
            }
            future.await;
            drop(done);
            let _ = sender.send(ActorMessage::StepDone);
        });
    }

    /// Cancels every step, and waits until its processes have exited.
    pub(super) async fn cancel_all_steps(&mut self) {
        self.cancel_seed_job();
        for last_step in self.last_steps.values() {
            last_step.cancel.cancel();
        }
        for last_step in self.last_steps.values() {
            last_step.done.cancelled().await;
        }
    }
}

fn get_task_messages<'a>(state: &'a RunState, group: &ConcurrencyGroup) -> &'a [String] {
    let ConcurrencyGroup::Task(task) = group else {
        return &[];
    };
    state
        .graph
        .get_index(task)
        .map_or(&[], |index| &state.tasks[index].feedback.messages)
}
