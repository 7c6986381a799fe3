//! Handles Codex's requests: grants those that the policy allows, and forwards the rest to the
//! user.
//!
//! Each approval applies to one call. Persistent rules that Codex proposes are never accepted.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::entries::unwrap_shell_command;
use crate::infra::agent::policy::{ToolAction, escape_control_characters};
use crate::infra::agent::transport::{PendingOutput, get_items, get_text};
use crate::infra::agent::{AgentEvent, TurnRequest, UserReply, rpc};

pub(super) struct CodexRequestHandler<'a> {
    turn: &'a TurnRequest,
    /// The paths of each patch in progress, by item id. The approval request omits them.
    patches: HashMap<String, Vec<PathBuf>>,
    /// The requests that await a user reply, each with the id that the reply contains.
    pending: Vec<(String, PendingCodexRequest)>,
    /// The answers collected for each request with questions, by its id.
    answers: HashMap<String, Value>,
}

enum PendingCodexRequest {
    /// The result to send is `{field: "accept"}` or `{field: "decline"}`.
    Permission { rpc_id: Value, field: &'static str },
    /// One question of a request, which is answered once all its questions have replies.
    Question { rpc_id: Value, key: String },
    /// A non-blocking question. Its answer is sent as a user message.
    AsyncQuestion { question: String },
}

impl PendingCodexRequest {
    fn has_rpc_id(&self, id: &Value) -> bool {
        matches!(self, Self::Permission { rpc_id, .. } | Self::Question { rpc_id, .. } if rpc_id == id)
    }
}

impl<'a> CodexRequestHandler<'a> {
    pub(super) fn new(turn: &'a TurnRequest) -> Self {
        Self {
            turn,
            patches: HashMap::new(),
            pending: Vec::new(),
            answers: HashMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn handle_item_started(&mut self, item: &Value) {
        if item["type"] == "fileChange" {
            let paths = get_items(&item["changes"])
                .flat_map(|change| [&change["path"], &change["kind"]["move_path"]])
                .filter_map(|path| path.as_str().map(PathBuf::from));
            self.patches
                .insert(get_text(&item["id"]).to_owned(), paths.collect());
        }
    }

    pub(super) fn handle_item_completed(&mut self, item: &Value, outbox: &mut PendingOutput) {
        self.patches.remove(get_text(&item["id"]));
        for (index, entry) in get_items(&item["questions"]).enumerate() {
            let request = format!("{}.{index}", get_text(&item["id"]));
            let question = get_text(&entry["title"]).to_owned();
            outbox.events.push(AgentEvent::Question {
                request: request.clone(),
                text: question.clone(),
                options: get_items(&entry["options"])
                    .map(get_text)
                    .map(Into::into)
                    .collect(),
            });
            self.pending
                .push((request, PendingCodexRequest::AsyncQuestion { question }));
        }
    }

    /// Declines a patch if the write filter denies one of its paths, and returns the message for
    /// the model.
    pub(super) fn reject_denied_write(
        &self,
        rpc_id: &Value,
        params: &Value,
        outbox: &mut PendingOutput,
    ) -> Option<String> {
        let mut paths = self.patches.get(get_text(&params["itemId"]))?.iter();
        let reason = paths.find_map(|path| self.turn.get_write_denial(path))?;
        queue_response(rpc_id, json!({"decision": "decline"}), outbox);
        Some(reason)
    }

    pub(super) fn handle_request(
        &mut self,
        rpc_id: &Value,
        method: &str,
        params: &Value,
        outbox: &mut PendingOutput,
    ) {
        let (field, (is_allowed, description)) = match method {
            "item/commandExecution/requestApproval" => ("decision", self.evaluate_command(params)),
            "item/fileChange/requestApproval" => ("decision", self.evaluate_patch(params)),
            "mcpServer/elicitation/request" => {
                let server = get_text(&params["serverName"]);
                let message = get_text(&params["message"]);
                let description = format!("{server}: {message}");
                (
                    "action",
                    (self.turn.is_action_allowed(ToolAction::Other), description),
                )
            }
            "item/tool/requestUserInput" if !params["questions"][0].is_null() => {
                return self.forward_questions(rpc_id, params, outbox);
            }
            _ => {
                return outbox
                    .messages
                    .push(rpc::build_method_not_found_error(rpc_id));
            }
        };
        if is_allowed {
            return queue_response(rpc_id, json!({field: "accept"}), outbox);
        }
        outbox.events.push(AgentEvent::Permission {
            request: rpc_id.to_string(),
            text: escape_control_characters(&description),
        });
        let request = rpc_id.to_string();
        let rpc_id = rpc_id.clone();
        self.pending
            .push((request, PendingCodexRequest::Permission { rpc_id, field }));
    }

    /// Answers request `request_id`, if it is pending. Returns a follow-up message for the model,
    /// if one is needed.
    pub(super) fn handle_reply(
        &mut self,
        request_id: &str,
        reply: UserReply,
        outbox: &mut PendingOutput,
    ) -> Option<String> {
        let index = self
            .pending
            .iter()
            .position(|(request, _)| request == request_id)?;
        let is_allowed = reply == UserReply::Allow;
        let request = self.pending.remove(index).1;
        let message = match (reply, &request) {
            (UserReply::Allow, PendingCodexRequest::Permission { .. }) => String::new(),
            (
                UserReply::Deny(reason) | UserReply::Answer(reason),
                PendingCodexRequest::Permission { .. },
            ) => reason,
            (UserReply::Allow, _) => "Use your own judgement.".to_owned(),
            (UserReply::Deny(reason), _) => format!("I decline to answer. {reason}"),
            (UserReply::Answer(answer), _) => answer,
        };
        match request {
            PendingCodexRequest::Permission { rpc_id, field } => {
                let decision = if is_allowed { "accept" } else { "decline" };
                queue_response(&rpc_id, json!({field: decision}), outbox);
                (!message.trim().is_empty()).then(|| format!("I declined that. {message}"))
            }
            PendingCodexRequest::Question { rpc_id, key } => {
                let answers = self.answers.entry(rpc_id.to_string()).or_default();
                answers[key] = json!({"answers": [message]});
                if !self
                    .pending
                    .iter()
                    .any(|(_, other)| other.has_rpc_id(&rpc_id))
                {
                    let answers = self.answers.remove(&rpc_id.to_string());
                    queue_response(&rpc_id, json!({"answers": answers}), outbox);
                }
                None
            }
            PendingCodexRequest::AsyncQuestion { question } => {
                Some(format!("You asked: {question}\nMy answer: {message}"))
            }
        }
    }

    pub(super) fn withdraw_request(&mut self, rpc_id: &Value, outbox: &mut PendingOutput) {
        let withdrawn = self
            .pending
            .extract_if(.., |(_, request)| request.has_rpc_id(rpc_id));
        outbox
            .events
            .extend(withdrawn.map(|(request, _)| AgentEvent::Withdrawn { request }));
    }

    /// Returns whether the policy allows the command in `params`, and its description for the user.
    fn evaluate_command(&self, params: &Value) -> (bool, String) {
        let command_line = unwrap_shell_command(get_text(&params["command"]));
        let dir = params["cwd"].as_str().map_or(Path::new("."), Path::new);
        let is_allowed = self.turn.is_action_allowed(ToolAction::Run(&command_line));
        let trusts_sandbox = self.turn.policy.trusts_sandbox;
        if params["kind"] == "writeStdin" {
            (
                is_allowed && trusts_sandbox,
                format!("Type into a program: {command_line}"),
            )
        } else if self.turn.is_root_directory(dir) {
            (is_allowed, format!("Run: {command_line}"))
        } else {
            // An allowed command is equivalent to the check only when it runs in the worktree root.
            let description = format!("Run in {}: {command_line}", dir.display());
            (is_allowed && trusts_sandbox, description)
        }
    }

    /// Returns whether the policy allows the patch in `params`, and its description for the user.
    fn evaluate_patch(&self, params: &Value) -> (bool, String) {
        let Some(paths) = self.patches.get(get_text(&params["itemId"])) else {
            return (false, "Change files that Codex does not name".into());
        };
        // Codex's settings in the worktree can exempt later commands from approval.
        let is_setting = |path: &Path| {
            let mut components = path.iter();
            !self.turn.policy.trusts_sandbox
                && components.any(|component| component.eq_ignore_ascii_case(".codex"))
        };
        let denied_paths: Vec<_> = paths
            .iter()
            .filter(|path| {
                !self.turn.is_action_allowed(ToolAction::Write(path)) || is_setting(path)
            })
            .map(|path| path.to_string_lossy())
            .collect();
        (
            denied_paths.is_empty(),
            format!("Change {}", denied_paths.join(", ")),
        )
    }

    fn forward_questions(&mut self, rpc_id: &Value, params: &Value, outbox: &mut PendingOutput) {
        for (index, entry) in get_items(&params["questions"]).enumerate() {
            let request = format!("{rpc_id}.{index}");
            let labels =
                get_items(&entry["options"]).map(|option| get_text(&option["label"]).to_owned());
            outbox.events.push(AgentEvent::Question {
                request: request.clone(),
                text: get_text(&entry["question"]).to_owned(),
                options: labels.collect(),
            });
            let rpc_id = rpc_id.clone();
            let key = get_text(&entry["id"]).to_owned();
            self.pending
                .push((request, PendingCodexRequest::Question { rpc_id, key }));
        }
    }
}

fn queue_response(rpc_id: &Value, result: Value, outbox: &mut PendingOutput) {
    outbox.messages.push(rpc::build_response(rpc_id, result));
}
