//! A connection to the engine, which is started if it is not running.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use super::{Workspace, get_current_executable};
use crate::base::id::RunId;
use crate::domain::run::{Event, UserAction};
use crate::infra::process::Command;
use crate::ipc;
use crate::ipc::{
    BlockedAttempt, ClientHello, EngineMessage, EngineRequest, EngineResponse, ErrorCode, Receiver,
    RequestEnvelope, Sender, ServerHello, UserError,
};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct EngineConnection {
    sender: Sender,
    receiver: Receiver,
    last_request_id: u64,
    /// Messages received while waiting for a response.
    buffered_messages: VecDeque<EngineMessage>,
}

impl Workspace {
    /// Connects to the repository's engine, starting it if necessary. If several engines start
    /// concurrently, all but one exit.
    pub async fn connect_engine(&self) -> Result<EngineConnection, UserError> {
        self.deny_if_sandboxed(BlockedAttempt::Change)?;
        let deadline = Instant::now() + START_TIMEOUT;
        let mut engine_process: Option<std::process::Child> = None;
        while Instant::now() < deadline {
            if let Ok((sender, receiver, hello)) = self.receive_server_hello().await {
                return self.send_client_hello(sender, receiver, &hello).await;
            }
            match engine_process
                .as_mut()
                .map(std::process::Child::try_wait)
                .transpose()?
            {
                Some(Some(status)) if !status.success() => break,
                Some(None) => {}
                _ if self.get_engine_pid().is_some() => {}
                _ => engine_process = Some(self.start_engine()?),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let hint = format!(
            "its log is in {}",
            self.store.get_root().join("logs").display()
        );
        Err(UserError::new(ErrorCode::Engine, "the engine did not start").with_hint(hint))
    }

    /// Returns an error if a sandboxed agent or check makes the user-only `attempt`.
    pub fn deny_if_sandboxed(&self, attempt: BlockedAttempt) -> Result<(), UserError> {
        attempt.deny_if_sandboxed(self.repo.get_common_dir())
    }

    async fn receive_server_hello(&self) -> io::Result<(Sender, Receiver, ServerHello)> {
        let (sender, mut receiver) = ipc::split_stream(self.get_endpoint().connect_socket().await?);
        let hello = tokio::time::timeout(START_TIMEOUT, receiver.receive_message()).await??;
        Ok((sender, receiver, hello))
    }

    async fn send_client_hello(
        &self,
        mut sender: Sender,
        receiver: Receiver,
        hello: &ServerHello,
    ) -> Result<EngineConnection, UserError> {
        if hello.protocol != ipc::VERSION {
            let hint = if hello.protocol > ipc::VERSION {
                "it is newer than this one: start the cantata that is installed now".to_owned()
            } else {
                format!(
                    "let its runs end, or stop them and save their work with `kill {}`",
                    hello.pid
                )
            };
            return Err(UserError::new(
                ErrorCode::Engine,
                "an engine of another version of cantata is running",
            )
            .with_hint(hint));
        }
        let environment = self.repo.get_spawner().get_environment().clone();
        sender
            .send_message(&ClientHello {
                checkout: self.get_checkout().to_owned(),
                environment,
            })
            .await?;
        Ok(EngineConnection {
            sender,
            receiver,
            last_request_id: 0,
            buffered_messages: VecDeque::new(),
        })
    }

    fn start_engine(&self) -> Result<std::process::Child, UserError> {
        self.store.create_root()?;
        let command =
            Command::new(get_current_executable()?, self.repo.get_common_dir()).args(["engine"]);
        Ok(self.repo.get_spawner().spawn_detached_process(
            &command.args([self.get_checkout(), self.repo.get_common_dir()]),
        )?)
    }
}

impl EngineConnection {
    /// Sends `request` and waits for its response.
    pub async fn call_engine(
        &mut self,
        request: EngineRequest,
    ) -> Result<EngineResponse, UserError> {
        let request_id = self.send_request(request).await?;
        loop {
            match self
                .receiver
                .receive_message()
                .await
                .map_err(create_disconnect_error)?
            {
                EngineMessage::Reply { id, result } if id == request_id => return result,
                message => self.buffered_messages.push_back(message),
            }
        }
    }

    /// Applies `action` to `run`, and returns the resulting events.
    pub async fn apply_action(
        &mut self,
        run: &RunId,
        action: UserAction,
    ) -> Result<Vec<Event>, UserError> {
        match self
            .call_engine(EngineRequest::ApplyAction {
                run: run.clone(),
                action,
            })
            .await?
        {
            EngineResponse::ActionApplied(records) => {
                Ok(records.into_iter().map(|record| record.event).collect())
            }
            response => Err(response.into_unexpected_error()),
        }
    }

    /// Sends `request` without waiting, and returns the id of its response.
    pub async fn send_request(&mut self, request: EngineRequest) -> Result<u64, UserError> {
        self.last_request_id += 1;
        self.sender
            .send_message(&RequestEnvelope {
                id: self.last_request_id,
                request,
            })
            .await
            .map_err(create_disconnect_error)?;
        Ok(self.last_request_id)
    }

    /// Receives the engine's next message. It is cancel-safe.
    pub async fn receive_message(&mut self) -> Result<EngineMessage, UserError> {
        match self.buffered_messages.pop_front() {
            Some(message) => Ok(message),
            None => self
                .receiver
                .receive_message()
                .await
                .map_err(create_disconnect_error),
        }
    }
}

fn create_disconnect_error(error: io::Error) -> UserError {
    tracing::debug!(%error, "the connection has ended");
    UserError::new(ErrorCode::Engine, "the engine terminated unexpectedly")
        .with_hint("no work is lost: continue with `cantata run --resume`")
}
