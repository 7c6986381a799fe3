//! Handles Claude Code's tool requests: grants those that the policy allows, and forwards the rest
//! to the user.
//!
//! The policy is not passed to the CLI as permission rules, in which `*`, `,` and brackets are
//! metacharacters. Requests are compared with the policy literally.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::infra::agent::policy::{ToolAction, escape_control_characters};
use crate::infra::agent::transport::{PendingOutput, get_items, get_text};
use crate::infra::agent::{AgentEvent, TurnRequest, UserReply};

pub(super) struct ClaudeRequestHandler<'a> {
    turn: &'a TurnRequest,
    /// Keyed by the CLI's request id.
    pending: HashMap<String, PendingClaudeRequest>,
}

struct PendingClaudeRequest {
    input: Value,
    /// The request ids that await a user reply, each with its question text, or `None` for a
    /// permission.
    unanswered: Vec<(String, Option<String>)>,
}

impl<'a> ClaudeRequestHandler<'a> {
    pub(super) fn new(turn: &'a TurnRequest) -> Self {
        Self {
            turn,
            pending: HashMap::new(),
        }
    }

    pub(super) fn handle_request(&mut self, message: &Value, outbox: &mut PendingOutput) {
        let id = get_text(&message["request_id"]);
        let request = &message["request"];
        if request["subtype"] != "can_use_tool" {
            let response = json!({"subtype": "error", "request_id": id, "error": "not supported"});
            outbox
                .messages
                .push(json!({"type": "control_response", "response": response}));
            return;
        }
        let tool = get_text(&request["tool_name"]);
        let mut input = request["input"].clone();
        if self.is_allowed(tool, &input) {
            outbox.messages.push(build_allow_response(id, &input));
            return;
        }
        let mut unanswered = Vec::new();
        let questions = get_items(&input["questions"]).filter(|_| tool == "AskUserQuestion");
        for (index, question) in questions.enumerate() {
            let request = format!("{id}.{index}");
            let question_text = get_text(&question["question"]).to_owned();
            let labels =
                get_items(&question["options"]).map(|option| get_text(&option["label"]).to_owned());
            unanswered.push((request.clone(), Some(question_text.clone())));
            outbox.events.push(AgentEvent::Question {
                request,
                text: question_text,
                options: labels.collect(),
            });
        }
        if unanswered.is_empty() {
            unanswered.push((id.to_owned(), None));
            outbox.events.push(AgentEvent::Permission {
                request: id.to_owned(),
                text: describe_tool_call(tool, &input),
            });
        } else {
            input["answers"] = json!({});
        }
        self.pending
            .insert(id.to_owned(), PendingClaudeRequest { input, unanswered });
    }

    /// Applies `reply` to request `request_id`. It is ignored if that request is not pending.
    pub(super) fn handle_reply(
        &mut self,
        request_id: &str,
        reply: UserReply,
        outbox: &mut PendingOutput,
    ) {
        let matching_request = self.pending.iter_mut().find_map(|(id, request)| {
            let index = request
                .unanswered
                .iter()
                .position(|(pending_id, _)| pending_id == request_id)?;
            Some((id.clone(), request.unanswered.remove(index).1, request))
        });
        let Some((id, question, request)) = matching_request else {
            return;
        };
        match (question, reply) {
            (None, UserReply::Allow) => {}
            (Some(question), UserReply::Allow) => {
                request.input["answers"][question] = "Use your own judgement.".into()
            }
            (Some(question), UserReply::Answer(answer)) => {
                request.input["answers"][question] = answer.into()
            }
            (_, UserReply::Deny(reason)) | (None, UserReply::Answer(reason)) => {
                let message = format!("The user declined. {reason}");
                outbox.messages.push(build_control_response(
                    &id,
                    json!({"behavior": "deny", "message": message.trim_end()}),
                ));
                return self.withdraw_request(&id, outbox);
            }
        }
        if request.unanswered.is_empty() {
            outbox
                .messages
                .push(build_allow_response(&id, &request.input));
            self.pending.remove(&id);
        }
    }

    pub(super) fn withdraw_request(&mut self, id: &str, outbox: &mut PendingOutput) {
        let unanswered = self
            .pending
            .remove(id)
            .into_iter()
            .flat_map(|request| request.unanswered);
        outbox
            .events
            .extend(unanswered.map(|(request, _)| AgentEvent::Withdrawn { request }));
    }

    fn is_allowed(&self, tool: &str, input: &Value) -> bool {
        let get_path = |field| Path::new(get_text(&input[field]));
        self.turn.is_action_allowed(match tool {
            "Bash" | "Monitor" if input["dangerouslyDisableSandbox"] != true => input["command"]
                .as_str()
                .map_or(ToolAction::Other, ToolAction::Run),
            "Read" => ToolAction::Read(get_path("file_path")),
            "Grep" => ToolAction::Read(get_path("path")),
            // An absolute pattern overrides the `path` input.
            "Glob" if get_path("pattern").has_root() => ToolAction::Read(get_path("pattern")),
            "Glob" => ToolAction::Read(get_path("path")),
            "Write" | "Edit" | "MultiEdit" => ToolAction::Write(get_path("file_path")),
            "NotebookEdit" => ToolAction::Write(get_path("notebook_path")),
            "WebFetch" | "WebSearch" => ToolAction::Browse,
            _ => ToolAction::Other,
        })
    }
}

/// Returns the full description of a tool call for the user's approval.
fn describe_tool_call(tool: &str, input: &Value) -> String {
    escape_control_characters(&match tool {
        "Bash" if input["dangerouslyDisableSandbox"] == true => {
            format!(
                "Run outside Claude Code's sandbox: {}",
                get_text(&input["command"])
            )
        }
        "Bash" => format!("Run: {}", get_text(&input["command"])),
        "Read" | "Write" | "Edit" => format!("{tool}: {}", get_text(&input["file_path"])),
        _ => format!("{tool}: {input}"),
    })
}

fn build_allow_response(id: &str, input: &Value) -> Value {
    build_control_response(id, json!({"behavior": "allow", "updatedInput": input}))
}

pub(super) fn build_control_response(id: &str, decision: Value) -> Value {
    json!({
        "type": "control_response",
        "response": {"subtype": "success", "request_id": id, "response": decision},
    })
}
