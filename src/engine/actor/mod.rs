//! The actor that owns one run: its state, its journal and its steps.

mod executor;
pub(super) mod file_watcher;
mod handle;
mod masking;
pub(super) mod pins;
mod seed_job;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::context::{ActorMessage, ExecutorStatus, RunContext};
use super::keep_alive::KeepAliveGuard;
use super::resources::Engine;
use crate::base::id::RunId;
use crate::domain::run::{Input, Millis, RunMode, RunState, RunStatus, decide};
use crate::ipc::UserError;
use crate::ipc::journal::{JournalWriter, get_timestamp};
use executor::StepExecutor;
use handle::ActorStatus;
pub(super) use handle::RunHandle;
use pins::PinnedObjects;

/// The maximum timer duration. The monotonic clock does not advance during system suspend.
const MAX_SLEEP_MS: Millis = 60_000;

/// Reads the journal of run `id` and spawns its actor. Blocks.
pub(super) fn spawn_actor(engine: Arc<Engine>, id: &RunId) -> Result<RunHandle, UserError> {
    let (journal, state) = JournalWriter::open_for_append(&engine.store.get_journal_path(id))?;
    let (sender, receiver) = mpsc::unbounded_channel();
    let (status_sender, status_receiver) = watch::channel(ActorStatus::default());
    let context = RunContext::new(
        Arc::clone(&engine),
        &state,
        engine.repo.get_spawner(),
        sender.clone(),
    );
    let actor = Actor {
        keep_alive: None,
        file_watcher: None,
        pinned_objects: PinnedObjects::default(),
        executor: StepExecutor::new(context),
        engine,
        state,
        journal,
        status_sender,
    };
    tokio::spawn(actor.run_message_loop(receiver));
    Ok(RunHandle::new(id.clone(), sender, status_receiver))
}

struct Actor {
    engine: Arc<Engine>,
    state: RunState,
    journal: JournalWriter,
    executor: StepExecutor,
    status_sender: watch::Sender<ActorStatus>,
    keep_alive: Option<KeepAliveGuard>,
    file_watcher: Option<file_watcher::FileWatcher>,
    pinned_objects: PinnedObjects,
}

impl Actor {
    async fn run_message_loop(mut self, mut receiver: mpsc::UnboundedReceiver<ActorMessage>) {
        let mut batch = Vec::new();
        let mut wake_time: Option<Millis> = None;
        loop {
            let sleep_duration = wake_time.map(|wake_time| {
                Duration::from_millis(wake_time.saturating_sub(get_timestamp()).min(MAX_SLEEP_MS))
            });
            tokio::select! {
                _ = receiver.recv_many(&mut batch, 256) => {}
                () = tokio::time::sleep(sleep_duration.unwrap_or_default()), if sleep_duration.is_some() => {}
            }
            if batch
                .iter()
                .any(|message| matches!(message, ActorMessage::Close))
            {
                break;
            }
            let now = get_timestamp();
            // An empty batch means that the timer expired, even if the wall clock was changed
            // since.
            if batch.is_empty() || wake_time.is_some_and(|wake_time| wake_time <= now) {
                batch.push(ActorMessage::Input(Input::Tick, None));
            }
            if let Err(error) =
                tokio::task::block_in_place(|| self.handle_batch(batch.drain(..), now))
            {
                tracing::error!(run = %self.state.id, %error, "the journal cannot be written");
                self.status_sender
                    .send_modify(|status| status.journal_error = Some(error));
                break;
            }
            wake_time = self.state.get_next_wakeup(now);
        }
        // Drop the queued messages, because a step may be waiting for a reply to one of them.
        receiver.close();
        while receiver.try_recv().is_ok() {}
        drop(batch);
        self.executor.cancel_all_steps().await;
    }

    /// Calls `decide` for each input in `batch`, syncs the journal once, and then executes the
    /// effects.
    fn handle_batch(
        &mut self,
        batch: impl Iterator<Item = ActorMessage>,
        now: Millis,
    ) -> Result<(), UserError> {
        let mut effects = Vec::new();
        let mut replies = Vec::new();
        let mut inspections = Vec::new();
        let mut is_step_done = false;
        let mut watches_files = self.file_watcher.is_some();
        let mut has_input = false;
        for message in batch {
            match message {
                ActorMessage::Input(mut input, reply) => {
                    has_input = true;
                    masking::mask_input(&mut input);
                    let result = decide(&mut self.state, now, input);
                    if let Ok(decision) = &result {
                        self.journal.push_decision(&decision.records)?;
                    }
                    let result = result.map(|decision| {
                        effects.extend(decision.effects);
                        decision.records
                    });
                    replies.extend(reply.map(|reply| (reply, result.map_err(UserError::from))));
                }
                ActorMessage::SetSpawner(spawner) => {
                    let is_in_progress =
                        matches!(self.state.status, RunStatus::Running | RunStatus::Waiting);
                    // A proposed run inherits the environment of the client that approves it.
                    let is_in_progress = is_in_progress && !self.state.is_proposed();
                    if !(is_in_progress && self.state.mode == RunMode::Active)
                        || self.keep_alive.is_none()
                    {
                        self.executor.set_spawner(&self.state, &spawner);
                    }
                }
                ActorMessage::Inspect(inspect) => inspections.push(inspect),
                ActorMessage::StepDone => {
                    self.executor.record_step_done();
                    is_step_done = true;
                }
                ActorMessage::WatchDocuments => watches_files = true,
                ActorMessage::Close => {}
            }
        }
        if !effects.is_empty() || self.state.is_live() {
            self.set_run_live(true)?;
        }
        if has_input {
            self.pinned_objects
                .pin_new_objects(&self.executor.get_context().repo, &self.state);
        }
        let has_new_records = self.journal.sync_pending_records()?;
        for effect in effects {
            self.executor.execute_effect(&self.state, effect);
        }
        if !self.state.is_live() {
            self.executor.cancel_seed_job();
        }
        if !self.state.is_live() && self.executor.is_idle() && self.executor.start_pod_deletion() {
            self.set_run_live(false)?;
        }
        if watches_files || self.keep_alive.is_some() {
            let files = file_watcher::WatchedFiles::from_state(&self.state);
            if self
                .file_watcher
                .as_ref()
                .is_none_or(|watcher| watcher.files != files)
            {
                self.file_watcher = Some(file_watcher::FileWatcher::new(
                    files,
                    self.executor.get_context().sender.clone(),
                ));
            }
        }
        if has_new_records || is_step_done {
            self.status_sender.send_modify(|_| {});
        }
        for (reply, result) in replies {
            let _ = reply.send(result);
        }
        let executor_status = ExecutorStatus {
            context: self.executor.get_context(),
            is_idle: self.executor.is_idle(),
        };
        for inspect in inspections {
            inspect(&self.state, &executor_status);
        }
        Ok(())
    }

    fn set_run_live(&mut self, is_live: bool) -> Result<(), UserError> {
        if !is_live || self.keep_alive.is_none() {
            self.engine.store.set_live_marker(&self.state.id, is_live)?;
            self.keep_alive = is_live.then(|| self.engine.keep_alive.acquire_guard());
        }
        Ok(())
    }
}
