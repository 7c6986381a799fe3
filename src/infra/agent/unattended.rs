//! Runs a turn with no user to answer the agent's requests.

use tokio::sync::mpsc;

use super::{AgentEvent, Driver, TurnCommand, TurnExit, TurnRequest, UserReply};
use crate::config::agent::Usage;

/// Runs `turn` in a new conversation, and interrupts it when `interrupt` completes. Every
/// permission request and question is denied. `on_usage` receives each increment of usage.
pub async fn run_unattended_turn(
    driver: &Driver,
    turn: TurnRequest,
    interrupt: impl Future<Output = ()>,
    on_usage: impl FnMut(Usage),
) -> TurnExit {
    let (event_sender, event_receiver) = mpsc::channel(16);
    let (command_sender, command_receiver) = mpsc::unbounded_channel();
    let run_and_handle_events = async {
        tokio::join!(
            super::run_turn(driver, turn, event_sender, command_receiver),
            handle_events(event_receiver, &command_sender, on_usage)
        )
    };
    let forward_interrupt = async {
        interrupt.await;
        let _ = command_sender.send(TurnCommand::Interrupt);
        std::future::pending().await
    };
    tokio::select! {
        (turn_exit, ()) = run_and_handle_events => turn_exit,
        never = forward_interrupt => never,
    }
}

async fn handle_events(
    mut events: mpsc::Receiver<AgentEvent>,
    commands: &mpsc::UnboundedSender<TurnCommand>,
    mut on_usage: impl FnMut(Usage),
) {
    let mut total_usd = 0.0;
    while let Some(event) = events.recv().await {
        match event {
            AgentEvent::Permission { request, .. } | AgentEvent::Question { request, .. } => {
                let reply = UserReply::Deny(
                    "No user is available. Use read-only tools, and decide for yourself.".into(),
                );
                let _ = commands.send(TurnCommand::Reply { request, reply });
            }
            AgentEvent::Cost { usd } => on_usage(Usage {
                usd: usd - std::mem::replace(&mut total_usd, usd),
                ..Usage::default()
            }),
            AgentEvent::TokenUsage { tokens, priced } => on_usage(Usage {
                usd: 0.0,
                tokens,
                unpriced: !priced,
            }),
            _ => {}
        }
    }
}
