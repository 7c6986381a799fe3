//! The identity and outgoing channel of a connected client.

use tokio::sync::mpsc;

use crate::infra::git::Repo;
use crate::ipc::EngineMessage;

/// A connected client.
pub(super) struct ClientHandle {
    /// The unique id of the connection.
    pub id: uuid::Uuid,
    pub repo: Repo,
    /// Whether the client process is an agent, a check or a descendant of one.
    pub is_supervised: bool,
    pub outbox: mpsc::Sender<EngineMessage>,
}
