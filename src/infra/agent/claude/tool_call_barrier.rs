//! Blocks each tool call until the usage of the model response that issued it has been reported.
//!
//! Otherwise a busy CLI starts its next model request before it reports the cost of the previous
//! one, and exceeds the budget by two responses.

use serde_json::{Value, json};

use super::hooks;
use super::requests::build_control_response;
use super::usage::ClaudeUsageTracker;
use crate::infra::agent::AgentEvent;
use crate::infra::agent::transport::{PendingOutput, get_text};

#[derive(Default)]
pub(super) struct ToolCallBarrier {
    /// The id of the response being streamed. Its first tool call may arrive before it completes.
    streaming_reply_id: Option<String>,
    /// The ids of the hook callbacks that wait for the usage totals.
    blocked_ids: Vec<String>,
    /// The ids of the hook callbacks that wait for the engine's checkpoint reply.
    checkpoint_ids: Vec<String>,
}

impl ToolCallBarrier {
    /// Must be called for every message, after `usage_tracker` has handled it.
    pub(super) fn handle_message(
        &mut self,
        message: &Value,
        usage_tracker: &mut ClaudeUsageTracker,
        outbox: &mut PendingOutput,
    ) {
        let event = &message["event"];
        match (get_text(&message["type"]), get_text(&event["type"])) {
            _ if hooks::get_callback_id(message) == Some(hooks::BARRIER_HOOK) => {
                self.blocked_ids
                    .push(get_text(&message["request_id"]).to_owned());
                usage_tracker.request_totals(outbox);
            }
            _ if message["parent_tool_use_id"].is_string() => {}
            (_, "message_start") => {
                self.streaming_reply_id = Some(get_text(&event["message"]["id"]).to_owned())
            }
            (_, "message_stop") | ("result", _) => self.streaming_reply_id = None,
            // An interrupted stream is followed by another response, which may not be streamed.
            ("assistant", _) => {
                _ = self
                    .streaming_reply_id
                    .take_if(|id| message["message"]["id"] != **id)
            }
            _ => {}
        }
        if self.streaming_reply_id.is_none() && usage_tracker.is_current() {
            for request in self.blocked_ids.drain(..) {
                self.checkpoint_ids.push(request.clone());
                outbox.events.push(AgentEvent::Checkpoint { request });
            }
        }
    }

    /// Unblocks the tool call if `request_id` is the id of one of this barrier's checkpoints.
    pub(super) fn release_call(&mut self, request_id: &str, outbox: &mut PendingOutput) {
        let released_ids = self.checkpoint_ids.extract_if(.., |id| id == request_id);
        outbox
            .messages
            .extend(released_ids.map(|id| build_control_response(&id, json!({}))));
    }
}
