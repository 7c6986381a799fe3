//! The driver for agents that implement the Agent Client Protocol (JSON-RPC over stdio).

mod dialect;
mod entries;
mod failure;
pub(super) mod gemini;
mod gemini_chat_log;
pub(super) mod opencode;
mod protocol;
mod requests;
mod session;
#[cfg(test)]
mod tests;

use tokio::sync::mpsc;

use super::{AgentEvent, Driver, TurnCommand, TurnExit, TurnRequest};
use dialect::DefaultDialect;
use session::AcpSession;

/// Runs one turn of an agent that has no dialect of its own.
pub(super) async fn run_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let command = driver.build_command(turn).args(&driver.args);
    let mut session = AcpSession::new(driver, turn, Box::new(DefaultDialect));
    session.run_agent(&command, events, &mut commands).await
}
