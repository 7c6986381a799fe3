//! Agent-specific extensions to, and deviations from, the protocol.

use std::time::Duration;

use serde_json::Value;

use crate::config::agent::TokenCounts;
use crate::infra::agent::TurnExit;
use crate::infra::agent::transport::PendingOutput;

/// Translates an agent's messages before the session handles them.
pub(super) trait Dialect: Send {
    /// Converts one incoming message into zero or more session inputs.
    fn translate_message(&mut self, message: Value, outbox: &mut PendingOutput) -> Vec<AcpInput>;

    /// Called after the conversation is opened and before the first prompt. An error ends the turn.
    fn handle_session_open(&mut self, _conversation: &str) -> Result<(), TurnExit> {
        Ok(())
    }

    /// Returns a prompt that invokes `skill`, which includes its leading slash, with `prompt`.
    fn format_skill_prompt(&self, skill: &str, prompt: &str) -> String {
        format!("{skill} {prompt}")
    }
}

pub(super) enum AcpInput {
    /// A standard protocol message.
    Message(Value),
    /// Token usage. `usd` is the conversation's total cost, if these tokens have a known price.
    TokenUsage {
        tokens: TokenCounts,
        usd: Option<f64>,
    },
    /// The agent will retry a failed provider request after `delay`.
    Retry {
        attempt: u64,
        delay: Duration,
        cause: String,
    },
    Exit(TurnExit),
}

/// The dialect of an agent with no known extensions.
pub(super) struct DefaultDialect;

impl Dialect for DefaultDialect {
    fn translate_message(&mut self, message: Value, _outbox: &mut PendingOutput) -> Vec<AcpInput> {
        vec![AcpInput::Message(message)]
    }
}

/// Returns `field` as an integer, or 0 if it is missing.
pub(super) fn get_count(field: &Value) -> u64 {
    field.as_u64().unwrap_or_default()
}
