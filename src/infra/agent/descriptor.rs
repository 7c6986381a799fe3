//! The table that maps each [`AgentKind`] to the entry points of its driver.

use futures::future::BoxFuture;
use tokio::sync::mpsc;

use super::acp::{self, gemini, opencode};
use super::{
    AgentEvent, AgentPaths, Driver, TurnCommand, TurnExit, TurnRequest, aider, claude, codex,
    command,
};
use crate::config::agent::AgentKind;
use crate::infra::process::Environment;

type TurnFunction = for<'a> fn(
    &'a Driver,
    &'a TurnRequest,
    &'a mpsc::Sender<AgentEvent>,
    mpsc::UnboundedReceiver<TurnCommand>,
) -> BoxFuture<'a, TurnExit>;

/// Converts an `async fn` to a [`TurnFunction`].
macro_rules! boxed {
    ($function:path) => {
        |driver, turn, events, commands| Box::pin($function(driver, turn, events, commands))
    };
}

pub(super) struct DriverDescriptor {
    pub run_turn: TurnFunction,
    /// `None` if the agent has no interactive UI that can open a conversation.
    pub run_interactive: Option<TurnFunction>,
    /// Returns `None` if the agent's paths are unknown, or the environment names no home directory.
    pub find_paths: fn(&Environment) -> Option<AgentPaths>,
}

pub(super) fn get_descriptor(kind: AgentKind) -> DriverDescriptor {
    match kind {
        AgentKind::Claude => DriverDescriptor {
            run_turn: boxed!(claude::run_turn),
            run_interactive: Some(boxed!(claude::run_interactive_turn)),
            find_paths: claude::find_agent_paths,
        },
        AgentKind::Codex => DriverDescriptor {
            run_turn: boxed!(codex::run_turn),
            run_interactive: Some(boxed!(codex::run_interactive_turn)),
            find_paths: codex::find_agent_paths,
        },
        AgentKind::Gemini => DriverDescriptor {
            run_turn: boxed!(gemini::run_turn),
            run_interactive: Some(boxed!(gemini::run_interactive_turn)),
            find_paths: gemini::find_agent_paths,
        },
        AgentKind::OpenCode => DriverDescriptor {
            run_turn: boxed!(opencode::run_turn),
            run_interactive: Some(boxed!(opencode::run_interactive_turn)),
            find_paths: opencode::find_agent_paths,
        },
        AgentKind::Aider => DriverDescriptor {
            run_turn: boxed!(aider::run_turn),
            run_interactive: Some(boxed!(aider::run_interactive_turn)),
            find_paths: aider::find_agent_paths,
        },
        AgentKind::Acp => DriverDescriptor {
            run_turn: boxed!(acp::run_turn),
            run_interactive: None,
            find_paths: |_| None,
        },
        AgentKind::Command => DriverDescriptor {
            run_turn: boxed!(command::run_turn),
            run_interactive: None,
            find_paths: |_| None,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takeover_is_offered_only_for_drivers_that_implement_it() {
        for kind in AgentKind::list_all() {
            let is_implemented = get_descriptor(kind).run_interactive.is_some();
            assert_eq!(kind.can_be_taken_over(), is_implemented, "{kind:?}");
        }
    }
}
