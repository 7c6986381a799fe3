//! Handles an ACP agent's requests: grants those that the policy allows, and forwards the rest to
//! the user.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use agent_client_protocol_schema::v1::{CLIENT_METHOD_NAMES, PermissionOptionKind, ToolKind};
use serde_json::{Value, json};

use super::entries::{get_command_line, list_paths};
use super::protocol::{build_cancelled_response, build_selected_response, get_tool_kind};
use crate::infra::agent::policy::{ToolAction, escape_control_characters};
use crate::infra::agent::transport::{PendingOutput, get_items, get_text};
use crate::infra::agent::{AgentEvent, TurnRequest, UserReply, rpc};

pub(super) struct AcpRequestHandler<'a> {
    turn: &'a TurnRequest,
    /// Keyed by the request id in the user's reply.
    pending: BTreeMap<String, PendingAcpRequest>,
    /// The id and description of each call that the user has allowed. An agent may send two
    /// requests for one call.
    allowed_calls: HashSet<(String, String)>,
}

struct PendingAcpRequest {
    id: Value,
    /// `None` for a question.
    permission: Option<Permission>,
}

struct Permission {
    call_id: String,
    description: String,
    options: Value,
}

impl<'a> AcpRequestHandler<'a> {
    pub(super) fn new(turn: &'a TurnRequest) -> Self {
        Self {
            turn,
            pending: BTreeMap::new(),
            allowed_calls: HashSet::new(),
        }
    }

    /// Rejects the request if the write filter denies one of its paths, and returns the message for
    /// the agent.
    pub(super) fn reject_denied_write(
        &self,
        id: &Value,
        params: &Value,
        call: &Value,
        outbox: &mut PendingOutput,
    ) -> Option<String> {
        let is_write = matches!(
            get_tool_kind(call),
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move
        );
        let paths = list_paths(call);
        let mut paths = paths.iter().filter(|_| is_write);
        let reason = paths.find_map(|path| self.turn.get_write_denial(Path::new(path)))?;
        outbox.messages.push(build_selected_response(
            id,
            &params["options"],
            PermissionOptionKind::RejectOnce,
        ));
        Some(reason)
    }

    /// Answers request `id` or forwards it to the user. `call` has all known fields of its tool
    /// call.
    pub(super) fn handle_request(
        &mut self,
        id: &Value,
        method: &str,
        params: &Value,
        call: &Value,
        outbox: &mut PendingOutput,
    ) {
        let request_id = format_request_id(id);
        let permission = match method {
            _ if method == CLIENT_METHOD_NAMES.session_request_permission => {
                let (is_allowed, description) = self.evaluate_call(call);
                let key = (
                    get_text(&call["toolCallId"]).to_owned(),
                    escape_control_characters(&description),
                );
                if is_allowed || self.allowed_calls.remove(&key) {
                    return outbox.messages.push(build_selected_response(
                        id,
                        &params["options"],
                        PermissionOptionKind::AllowOnce,
                    ));
                }
                let (call_id, description) = key;
                outbox.events.push(AgentEvent::Permission {
                    request: request_id.clone(),
                    text: description.clone(),
                });
                let options = params["options"].clone();
                Some(Permission {
                    call_id,
                    description,
                    options,
                })
            }
            "_cantata/question" => {
                let labels = get_items(&params["options"])
                    .map(|option| get_text(&option["label"]).to_owned());
                outbox.events.push(AgentEvent::Question {
                    request: request_id.clone(),
                    text: get_text(&params["question"]).to_owned(),
                    options: labels.collect(),
                });
                None
            }
            _ => return outbox.messages.push(rpc::build_method_not_found_error(id)),
        };
        let id = id.clone();
        self.pending
            .insert(request_id, PendingAcpRequest { id, permission });
    }

    /// Answers request `request_id`, if it is pending. Returns the reason for a denial as a message
    /// for the agent, because the protocol's rejection has no field for it.
    pub(super) fn handle_reply(
        &mut self,
        request_id: &str,
        reply: UserReply,
        outbox: &mut PendingOutput,
    ) -> Option<String> {
        let PendingAcpRequest { id, permission } = self.pending.remove(request_id)?;
        let Some(Permission {
            call_id,
            description,
            options,
        }) = permission
        else {
            outbox.messages.push(build_answer_response(&id, reply));
            return None;
        };
        match reply {
            UserReply::Allow => {
                outbox.messages.push(build_selected_response(
                    &id,
                    &options,
                    PermissionOptionKind::AllowOnce,
                ));
                self.allowed_calls.insert((call_id, description));
                None
            }
            UserReply::Deny(reason) | UserReply::Answer(reason) => {
                outbox.messages.push(build_selected_response(
                    &id,
                    &options,
                    PermissionOptionKind::RejectOnce,
                ));
                (!reason.trim().is_empty())
                    .then(|| format!("The user declined a tool call. {reason}"))
            }
        }
    }

    /// Removes a request that the agent has cancelled. The protocol still requires a response.
    pub(super) fn withdraw_request(&mut self, id: &Value, outbox: &mut PendingOutput) {
        if let Some((request, _)) = self.pending.remove_entry(&format_request_id(id)) {
            outbox.messages.push(rpc::build_cancelled_error(id));
            outbox.events.push(AgentEvent::Withdrawn { request });
        }
    }

    /// Answers every pending request, as the protocol requires when a prompt is cancelled.
    pub(super) fn cancel_requests(&mut self, outbox: &mut PendingOutput) {
        for (request, PendingAcpRequest { id, permission }) in std::mem::take(&mut self.pending) {
            outbox.messages.push(match permission {
                Some(_) => build_cancelled_response(&id),
                None => build_answer_response(&id, UserReply::Deny(String::new())),
            });
            outbox.events.push(AgentEvent::Withdrawn { request });
        }
    }

    /// Returns whether the policy allows `call`, and its full description for the user.
    fn evaluate_call(&self, call: &Value) -> (bool, String) {
        let title = get_text(&call["title"]);
        let input = &call["rawInput"];
        let paths = list_paths(call);
        let are_paths_allowed = |to_action: fn(&Path) -> ToolAction| {
            paths
                .iter()
                .all(|path| self.turn.is_action_allowed(to_action(Path::new(path))))
        };
        match get_tool_kind(call) {
            ToolKind::Execute => {
                // An allowed command is equivalent to the check only when it runs in the worktree
                // root.
                let dir = ["workdir", "cwd"]
                    .iter()
                    .find_map(|key| input[key].as_str());
                let is_root = |dir: &&str| self.turn.is_root_directory(Path::new(dir));
                let command_line = match dir.filter(|dir| !is_root(dir)) {
                    Some(dir) => format!("cd {dir} && {}", get_command_line(call)),
                    None => get_command_line(call).to_owned(),
                };
                (
                    self.turn.is_action_allowed(ToolAction::Run(&command_line)),
                    format!("Run: {command_line}"),
                )
            }
            ToolKind::Read | ToolKind::Search if !paths.is_empty() => (
                are_paths_allowed(|path| ToolAction::Read(path)),
                format!("Read: {}", paths.join(", ")),
            ),
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move if !paths.is_empty() => (
                are_paths_allowed(|path| ToolAction::Write(path)),
                format!("Write: {}", paths.join(", ")),
            ),
            ToolKind::Fetch => (
                self.turn.is_action_allowed(ToolAction::Browse),
                format!("Fetch: {title}"),
            ),
            _ if input.as_object().is_none_or(|fields| fields.is_empty()) => (
                self.turn.is_action_allowed(ToolAction::Other),
                title.to_owned(),
            ),
            _ => (
                self.turn.is_action_allowed(ToolAction::Other),
                format!("{title}: {input}"),
            ),
        }
    }
}

/// Formats the JSON-RPC `id` as the request id shown to the user.
fn format_request_id(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), str::to_owned)
}

fn build_answer_response(id: &Value, reply: UserReply) -> Value {
    let answer = match reply {
        UserReply::Allow => "Use your own judgement.".to_owned(),
        UserReply::Deny(reason) => format!("The user declined to answer. {reason}"),
        UserReply::Answer(answer) => answer,
    };
    rpc::build_response(id, json!({"answer": answer.trim_end()}))
}
