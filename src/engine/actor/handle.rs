//! The handle through which the server sends messages to a run's actor.

use tokio::sync::{mpsc, oneshot, watch};

use crate::base::id::RunId;
use crate::domain::run::{EventRecord, Input, RunMode, RunState, RunStatus};
use crate::engine::context::{ActorMessage, ExecutorStatus};
use crate::infra::process::ProcessSpawner;
use crate::ipc::{ErrorCode, UserError};

/// A handle to a run's actor.
#[derive(Clone)]
pub(crate) struct RunHandle {
    pub id: RunId,
    sender: mpsc::UnboundedSender<ActorMessage>,
    status: watch::Receiver<ActorStatus>,
}

/// The value of a watch channel that is notified when the journal grows or a step ends.
#[derive(Clone, Debug, Default)]
pub(crate) struct ActorStatus {
    /// The error that made the journal unwritable.
    pub journal_error: Option<UserError>,
}

impl RunHandle {
    pub(super) fn new(
        id: RunId,
        sender: mpsc::UnboundedSender<ActorMessage>,
        status: watch::Receiver<ActorStatus>,
    ) -> Self {
        Self { id, sender, status }
    }

    /// Sends `input` to the actor, and returns the resulting events after they are synced to disk.
    pub(crate) async fn submit_input(&self, input: Input) -> Result<Vec<EventRecord>, UserError> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.send_message(ActorMessage::Input(input, Some(reply_sender)));
        self.map_channel_error(reply_receiver.await).await?
    }

    pub(crate) fn watch_documents(&self) {
        self.send_message(ActorMessage::WatchDocuments);
    }

    pub(crate) fn set_spawner(&self, spawner: &ProcessSpawner) {
        self.send_message(ActorMessage::SetSpawner(spawner.clone()));
    }

    pub(crate) async fn inspect_state<T: Send + 'static>(
        &self,
        inspect: impl FnOnce(&RunState, &ExecutorStatus) -> T + Send + 'static,
    ) -> Result<T, UserError> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.send_message(ActorMessage::Inspect(Box::new(|state, executor| {
            drop(reply_sender.send(inspect(state, executor)))
        })));
        self.map_channel_error(reply_receiver.await).await
    }

    /// Waits until `predicate` returns `true`.
    pub(crate) async fn wait_until(
        &self,
        predicate: impl Fn(&RunState, &ExecutorStatus) -> bool + Clone + Send + 'static,
    ) -> Result<(), UserError> {
        let mut status = self.subscribe_to_status();
        while !self.inspect_state(predicate.clone()).await? {
            self.map_channel_error(status.changed().await).await?;
        }
        Ok(())
    }

    /// Waits until a stopped run has saved its work and its processes have exited, or until it is
    /// resumed.
    pub(crate) async fn wait_until_settled(&self) {
        let is_settled = |state: &RunState, executor: &ExecutorStatus| {
            (executor.is_idle && !state.is_busy())
                || (state.mode == RunMode::Active && state.status == RunStatus::Running)
        };
        // An error means that the actor has exited, so no step is running.
        let _ = self.wait_until(is_settled).await;
    }

    pub(crate) fn subscribe_to_status(&self) -> watch::Receiver<ActorStatus> {
        let mut status = self.status.clone();
        status.mark_unchanged();
        status
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub(crate) async fn close_actor(&self) {
        self.send_message(ActorMessage::Close);
        self.sender.closed().await;
    }

    fn send_message(&self, message: ActorMessage) {
        // If the actor has exited, the caller detects it through the dropped reply sender.
        let _ = self.sender.send(message);
    }

    /// Converts a channel error in `reply` to the actor's exit reason. The actor drops its reply
    /// senders before it publishes that reason, so this waits for it.
    async fn map_channel_error<T, E>(&self, reply: Result<T, E>) -> Result<T, UserError> {
        if let Ok(reply) = reply {
            return Ok(reply);
        }
        let mut status = self.status.clone();
        let failed_status = status
            .wait_for(|status| status.journal_error.is_some())
            .await;
        let journal_error = failed_status
            .ok()
            .and_then(|status| status.journal_error.clone());
        Err(journal_error.unwrap_or_else(|| {
            UserError::new(
                ErrorCode::Engine,
                format!(
                    "run `{}` was closed by the engine before it answered the request",
                    self.id
                ),
            )
        }))
    }
}
