//! Tracks a conversation's usage by requesting Claude Code's totals.
//!
//! The totals include subagents and the CLI's internal requests, and persist across a resume. They
//! omit a killed turn, so only their increments are used.

use serde_json::{Value, json};

use crate::config::agent::TokenCounts;
use crate::infra::agent::transport::{PendingOutput, ProtocolSession};
use crate::infra::agent::{AgentEvent, TurnCommand, TurnExit};

const REQUEST_ID: &str = "usage";

pub(super) struct ClaudeUsageTracker {
    /// The latest totals, by model. Initially `None` for a resumed conversation.
    totals: Option<Value>,
    usd: f64,
    is_request_pending: bool,
    /// Whether a model response has arrived since the pending request was sent.
    is_stale: bool,
}

impl ClaudeUsageTracker {
    pub(super) fn for_new_conversation() -> Self {
        Self {
            totals: Some(Value::Null),
            ..Self::from_spent_usd(0.0)
        }
    }

    /// Creates a tracker that takes the first totals it reads as a baseline that cost `spent_usd`.
    pub(super) fn from_spent_usd(spent_usd: f64) -> Self {
        Self {
            totals: None,
            usd: spent_usd,
            is_request_pending: false,
            is_stale: false,
        }
    }

    /// Requests the totals. The CLI handles later messages only after it answers the first request.
    pub(super) fn request_totals(&mut self, outbox: &mut PendingOutput) {
        self.is_stale = std::mem::replace(&mut self.is_request_pending, true);
        if !self.is_stale {
            let is_detached = self.totals.is_some();
            outbox.messages.push(json!({
                "type": "control_request",
                "request_id": REQUEST_ID,
                "request": {"subtype": "get_usage", "skip_behaviors": true, "detached": is_detached},
            }));
        }
    }

    pub(super) fn is_current(&self) -> bool {
        !self.is_request_pending
    }

    /// Handles any message, and requests the totals after each that may follow a model response.
    pub(super) fn handle_message(&mut self, message: &Value, outbox: &mut PendingOutput) {
        let response = &message["response"];
        // A subagent's responses are not streamed, and its final response is not sent at all.
        let follows_reply = message["event"]["type"] == "message_stop"
            || message["parent_tool_use_id"].is_string() && message["type"] != "stream_event"
            || matches!(
                message["subtype"].as_str(),
                Some("task_progress" | "task_notification" | "compact_boundary")
            );
        if follows_reply {
            self.request_totals(outbox);
        } else if message["type"] == "result" {
            self.report_totals(&message["modelUsage"], outbox);
        } else if response["request_id"] == REQUEST_ID {
            self.is_request_pending = false;
            // If the CLI rejects the request, usage is taken from its result, which may overcount.
            let totals = &response["response"]["session"]["model_usage"];
            self.totals.get_or_insert_with(|| totals.clone());
            self.report_totals(totals, outbox);
            if self.is_stale {
                self.request_totals(outbox);
            }
        }
    }

    fn report_totals(&mut self, totals: &Value, outbox: &mut PendingOutput) {
        let Some(previous_totals) = &mut self.totals else {
            return;
        };
        for (model, model_totals) in totals.as_object().into_iter().flatten() {
            let get_number = |totals: &Value, field| totals[field].as_f64().unwrap_or(0.0);
            let get_delta = |field| {
                (get_number(model_totals, field) - get_number(&previous_totals[model], field))
                    .max(0.0)
            };
            let tokens = TokenCounts {
                input: (get_delta("inputTokens") + get_delta("cacheCreationInputTokens")) as u64,
                cached: get_delta("cacheReadInputTokens") as u64,
                output: get_delta("outputTokens") as u64,
            };
            if tokens.get_total() == 0 {
                continue;
            }
            // The CLI reports an estimated cost for a model with no known price.
            let priced = model_totals["costBasis"] != "unknown";
            outbox
                .events
                .push(AgentEvent::TokenUsage { tokens, priced });
            if priced {
                self.usd += get_delta("costUSD");
                outbox.events.push(AgentEvent::Cost { usd: self.usd });
            }
            if !previous_totals.is_object() {
                *previous_totals = json!({});
            }
            previous_totals[model] = model_totals.clone();
        }
    }
}

/// A session that only reads a conversation's totals, without calling a model.
pub(super) struct UsageQuerySession<'a> {
    usage_tracker: &'a mut ClaudeUsageTracker,
    outbox: PendingOutput,
    turn_exit: Option<TurnExit>,
}

impl<'a> UsageQuerySession<'a> {
    pub(super) fn new(usage_tracker: &'a mut ClaudeUsageTracker) -> Self {
        let mut outbox = PendingOutput::default();
        usage_tracker.request_totals(&mut outbox);
        Self {
            usage_tracker,
            outbox,
            turn_exit: None,
        }
    }
}

impl ProtocolSession for UsageQuerySession<'_> {
    fn handle_message(&mut self, message: Value) {
        self.usage_tracker
            .handle_message(&message, &mut self.outbox);
        if self.usage_tracker.is_current() {
            self.turn_exit = Some(TurnExit::Finished {
                summary: String::new(),
            });
        }
    }

    fn handle_command(&mut self, turn_command: TurnCommand) {
        if turn_command == TurnCommand::Interrupt {
            self.turn_exit = Some(TurnExit::Interrupted);
        }
    }

    fn take_outbox(&mut self) -> PendingOutput {
        std::mem::take(&mut self.outbox)
    }

    fn has_started(&self) -> bool {
        false
    }

    fn is_finished(&self) -> bool {
        self.turn_exit.is_some()
    }

    fn will_exit(&self) -> bool {
        true
    }

    fn get_turn_exit(&self) -> Option<TurnExit> {
        self.turn_exit.clone()
    }
}
