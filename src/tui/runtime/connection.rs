//! The TUI's connection to the engine. It connects lazily, and reconnects if the engine exits.

use std::collections::HashMap;

use futures::future::OptionFuture;
use tokio::sync::mpsc;

use crate::base::id::RunId;
use crate::client::{EngineConnection, Workspace};
use crate::domain::run::RunState;
use crate::ipc;
use crate::ipc::journal::JournalReader;
use crate::ipc::{EngineRequest, EngineResponse, UserError};
use crate::tui::component::message::Message;
use crate::tui::component::screen_id::ScreenId;

pub(super) enum ConnectionCommand {
    Call {
        from: Option<ScreenId>,
        request: EngineRequest,
    },
    /// Loads a run, sends its state to the model, and subscribes to its records.
    Open(RunId),
    /// Subscribes to the records of a run whose state the model already has.
    Follow(Box<JournalFollower>),
}

/// Reads the new journal records of a run. The model applies them, and holds the only `RunState`.
pub(super) struct JournalFollower {
    run: RunId,
    reader: JournalReader,
}

impl JournalFollower {
    /// Reads the journal of `run` to its end, and returns a follower at that offset with the state.
    pub(super) fn open_journal(
        workspace: &Workspace,
        run: &RunId,
    ) -> Result<(Self, RunState), UserError> {
        let (reader, state) =
            JournalReader::open_and_fold_journal(&workspace.store.get_journal_path(run))?;
        Ok((
            Self {
                run: state.id.clone(),
                reader,
            },
            state,
        ))
    }
}

struct ConnectionActor {
    workspace: Workspace,
    message_sender: mpsc::Sender<Message>,
    engine: Option<EngineConnection>,
    follower: Option<JournalFollower>,
    pending_calls: HashMap<u64, (Option<ScreenId>, EngineRequest)>,
}

pub(super) async fn run_connection_actor(
    workspace: Workspace,
    mut commands: mpsc::UnboundedReceiver<ConnectionCommand>,
    message_sender: mpsc::Sender<Message>,
) {
    let mut actor = ConnectionActor {
        workspace,
        message_sender,
        engine: None,
        follower: None,
        pending_calls: HashMap::new(),
    };
    loop {
        let next_message =
            OptionFuture::from(actor.engine.as_mut().map(EngineConnection::receive_message));
        let result = tokio::select! {
            biased;
            command = commands.recv() => match command {
                Some(command) => actor.handle_command(command).await,
                None => return,
            },
            Some(message) = next_message => actor.handle_engine_message(message).await,
        };
        if let Err(error) = result {
            actor.send_to_model(Message::Error(error)).await;
        }
    }
}

impl ConnectionActor {
    async fn handle_command(&mut self, command: ConnectionCommand) -> Result<(), UserError> {
        match command {
            ConnectionCommand::Call { from, request } => self.call_engine(from, request).await,
            ConnectionCommand::Open(run) => {
                let (follower, state) = JournalFollower::open_journal(&self.workspace, &run)?;
                self.send_to_model(Message::RunOpened(Box::new(state)))
                    .await;
                self.follow_run(follower).await
            }
            ConnectionCommand::Follow(follower) => self.follow_run(*follower).await,
        }
        Ok(())
    }

    async fn follow_run(&mut self, follower: JournalFollower) {
        let run = self.follower.insert(follower).run.clone();
        self.call_engine(None, EngineRequest::Subscribe { run })
            .await
    }

    /// Every call receives a reply, even on failure, because a screen may retain user input until
    /// the reply arrives.
    async fn call_engine(&mut self, screen: Option<ScreenId>, request: EngineRequest) {
        match self.send_request(request.clone()).await {
            Ok(request_id) => _ = self.pending_calls.insert(request_id, (screen, request)),
            Err(error) => self.send_reply(screen, request, Err(error)).await,
        }
    }

    /// A broken connection is retained, so that [`Self::handle_engine_message`] fails its other
    /// pending calls.
    async fn send_request(&mut self, request: EngineRequest) -> Result<u64, UserError> {
        let engine = match self.engine.take() {
            Some(engine) => engine,
            None => {
                let engine = self.workspace.connect_engine().await?;
                self.send_to_model(Message::Connected).await;
                engine
            }
        };
        self.engine.insert(engine).send_request(request).await
    }

    async fn handle_engine_message(
        &mut self,
        message: Result<ipc::EngineMessage, UserError>,
    ) -> Result<(), UserError> {
        match message {
            Ok(ipc::EngineMessage::Reply { id, result }) => {
                if let Some((screen, request)) = self.pending_calls.remove(&id) {
                    let forward_result = self.forward_new_records().await;
                    self.send_reply(screen, request, result).await;
                    forward_result?;
                }
            }
            Ok(ipc::EngineMessage::JournalAppended { .. }) => self.forward_new_records().await?,
            Ok(ipc::EngineMessage::JournalFailed { error, .. }) => return Err(error),
            Ok(message) => self.send_to_model(Message::Engine(message)).await,
            Err(error) => {
                self.engine = None;
                for (screen, request) in std::mem::take(&mut self.pending_calls).into_values() {
                    self.send_reply(screen, request, Err(error.clone())).await;
                }
                // A new engine saves the work of the previous one and records that in the journal.
                tokio::time::sleep(std::time::Duration::from_millis(300)).await;
                if let Some(follower) = self.follower.take() {
                    self.follow_run(follower).await;
                }
            }
        }
        Ok(())
    }

    async fn send_reply(
        &self,
        screen: Option<ScreenId>,
        request: EngineRequest,
        result: Result<EngineResponse, UserError>,
    ) {
        let request = Box::new(request);
        self.send_to_model(Message::Replied {
            to: screen,
            request,
            result,
        })
        .await;
    }

    async fn forward_new_records(&mut self) -> Result<(), UserError> {
        let Some(follower) = &mut self.follower else {
            return Ok(());
        };
        let records = follower.reader.read_new_records()?;
        if !records.is_empty() {
            let run = follower.run.clone();
            self.send_to_model(Message::Records(run, records)).await;
        }
        Ok(())
    }

    /// Waits while the model's channel is full. The backpressure affects only this connection.
    async fn send_to_model(&self, message: Message) {
        let _ = self.message_sender.send(message).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn call_gets_error_reply_when_connection_fails() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("file"), "").unwrap();
        let workspace = Workspace::init_repository(directory.path(), "Tester").unwrap();
        std::fs::write(workspace.store.get_root(), "blocks the store directory").unwrap();
        let (command_sender, command_receiver) = mpsc::unbounded_channel();
        let (message_sender, mut message_receiver) = mpsc::channel(1);
        let from = Some(ScreenId::Review);
        let request = EngineRequest::Subscribe { run: "a".into() };
        command_sender
            .send(ConnectionCommand::Call { from, request })
            .unwrap();
        tokio::spawn(run_connection_actor(
            workspace,
            command_receiver,
            message_sender,
        ));
        let message = message_receiver.recv().await.unwrap();
        assert!(matches!(message, Message::Replied { to, result: Err(_), .. } if to == from));
    }
}
