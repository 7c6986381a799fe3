//! The context that all steps of one run share, and the messages that its actor receives.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::base::id::{RunId, TaskId};
use crate::domain::run::{EventRecord, Input, RunState, Settings};
use crate::engine::environment::UserEnvironment;
use crate::engine::names;
use crate::engine::resources::Engine;
use crate::engine::sync::run_blocking_operation;
use crate::infra::git;
use crate::infra::git::{IgnoredFileRules, Repo, Worktree};
use crate::infra::process::ProcessSpawner;
use crate::ipc::UserError;

pub(super) type InspectFn = Box<dyn FnOnce(&RunState, &ExecutorStatus) + Send>;
pub(super) type ReplySender = oneshot::Sender<Result<Vec<EventRecord>, UserError>>;

/// A message to a run's actor.
pub(super) enum ActorMessage {
    Input(Input, Option<ReplySender>),
    /// Sets the environment of an idle run to that of the client that is about to resume it.
    SetSpawner(ProcessSpawner),
    Inspect(InspectFn),
    /// A step or a worktree release has finished, and all its processes have exited.
    StepDone,
    /// Watches the spec and the plan for edits even if the run is not live.
    WatchDocuments,
    Close,
}

/// The state of a run's step executor, as passed to an [`InspectFn`].
pub(super) struct ExecutorStatus {
    /// The context in which the next step will run.
    pub context: Arc<RunContext>,
    /// Whether no step or worktree release is in progress.
    pub is_idle: bool,
}

pub(super) struct RunContext {
    pub engine: Arc<Engine>,
    pub run: RunId,
    /// Spawns processes with the environment of the command that started or resumed the run.
    pub spawner: ProcessSpawner,
    pub repo: Repo,
    /// The user's branch that the run is based on.
    pub branch: Option<String>,
    pub environment: UserEnvironment,
    /// The `copy` patterns for the user's ignored agent instructions.
    instruction_patterns: Vec<String>,
    pub sender: mpsc::UnboundedSender<ActorMessage>,
}

impl RunContext {
    pub(super) fn new(
        engine: Arc<Engine>,
        state: &RunState,
        spawner: &ProcessSpawner,
        sender: mpsc::UnboundedSender<ActorMessage>,
    ) -> Self {
        let spawner = spawner.with_owner(&names::format_process_owner(
            &engine.data_directory,
            &state.id,
        ));
        // The run's original checkout may be a linked worktree that has been removed. If the
        // repository was moved or copied, that path belongs to another repository.
        let checkout = Some(state.definition.checkout.as_path())
            .filter(|checkout| engine.repo.is_own_checkout(checkout));
        let repo = engine.create_repo(
            checkout.unwrap_or(engine.repo.get_checkout()),
            spawner.clone(),
        );
        if let Err(error) = repo.register_secrets(&state.definition.settings.copy) {
            tracing::warn!(%error, "the copied files were not searched for secrets");
        }
        let instruction_patterns = repo.find_instruction_patterns().unwrap_or_else(|error| {
            tracing::warn!(%error, "ignored agent instructions are not copied to worktrees");
            Vec::new()
        });
        Self {
            branch: state.definition.branch.clone(),
            environment: UserEnvironment::new(&repo),
            instruction_patterns,
            run: state.id.clone(),
            engine,
            spawner,
            repo,
            sender,
        }
    }

    /// The ignored files that belong in a worktree under `settings`.
    pub(super) fn get_ignored_file_rules(&self, settings: &Settings) -> IgnoredFileRules {
        let mut cache_patterns = settings.cache.clone();
        cache_patterns.extend(self.environment.list_cache_patterns());
        IgnoredFileRules {
            // The user's patterns come last, so that one with `!` can exclude an instruction file.
            copy: [&self.instruction_patterns[..], &settings.copy].concat(),
            cache: cache_patterns,
        }
    }

    pub(super) fn send_input(&self, input: Input) {
        // A send error means that the actor has exited and no longer needs the input.
        let _ = self.sender.send(ActorMessage::Input(input, None));
    }

    /// Calls `inspect` with the run's current state. Returns `None` if the actor has exited.
    pub(super) async fn inspect_state<T: Send + 'static>(
        &self,
        inspect: impl FnOnce(&RunState) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        let _ = self.sender.send(ActorMessage::Inspect(Box::new(|state, _| {
            drop(reply_sender.send(inspect(state)))
        })));
        reply_receiver.await.ok()
    }

    /// Runs the git `operation` on a blocking thread. It cannot be cancelled.
    pub(super) async fn run_git<T: Send + 'static>(
        self: &Arc<Self>,
        operation: impl FnOnce(&Self) -> git::Result<T> + Send + 'static,
    ) -> git::Result<T> {
        let context = Arc::clone(self);
        run_blocking_operation(move || operation(&context)).await
    }

    pub(super) fn format_rescue_prefix(&self) -> String {
        names::format_rescue_prefix(&self.run)
    }

    /// The environment variables for agents, setup, hooks, checks and user shells in `worktree`.
    pub(super) fn build_variables(
        &self,
        task: Option<&TaskId>,
        worktree: &Worktree,
    ) -> Vec<(String, String)> {
        let task = task.map(|task| ("CANTATA_TASK", task.to_string()));
        let run_variables = [
            ("CANTATA_RUN", self.run.to_string()),
            ("CANTATA_PORT", worktree.get_first_port().to_string()),
        ];
        run_variables
            .into_iter()
            .chain(task)
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    /// Returns the worktree of `task` to the pool. If a shell is open in it, the release is
    /// deferred until the shell exits.
    pub(super) async fn release_worktree(self: &Arc<Self>, task: Option<&TaskId>) {
        self.release_worktree_by_owner(names::format_worktree_owner(&self.run, task))
            .await
    }

    pub(super) async fn release_worktree_by_owner(self: &Arc<Self>, owner: String) {
        if self.engine.shells.contains_owner(&owner) {
            return;
        }
        let pending_release = self.run_git(move |context| {
            context.engine.pool.release_worktree(
                &context.repo,
                &owner,
                &context.format_rescue_prefix(),
            )
        });
        if let Err(error) = pending_release.await {
            tracing::warn!(run = %self.run, %error, "cannot release worktree; it stays allocated with its content");
        }
    }
}
