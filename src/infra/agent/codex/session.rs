//! The state machine of one Codex turn: handles each message and detects completion.
//!
//! Codex calls a conversation a thread. One cantata turn may span several Codex turns, since a user
//! message or answer can arrive after the model has stopped.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::requests::CodexRequestHandler;
use super::usage::CodexUsageTracker;
use super::{api_key, entries, failure};
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::AgentKind;
use crate::infra::agent::NEW_CONVERSATION_NOTICE;
use crate::infra::agent::background::BackgroundTask;
use crate::infra::agent::rpc::JsonRpcMessage;
use crate::infra::agent::transport::{PendingOutput, ProtocolSession, get_text};
use crate::infra::agent::{AgentEvent, TurnCommand, TurnExit, TurnRequest, rpc};

/// The server's request queue is full, and the request may be retried.
const OVERLOADED_ERROR_CODE: i64 = -32001;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SessionMode {
    Prompt,
    /// Only persists the thread and reports its token usage, without calling a model.
    OpenOnly,
}

pub(super) struct CodexSession<'a> {
    turn: &'a TurnRequest,
    model: Option<&'a str>,
    mode: SessionMode,
    pub usage: CodexUsageTracker,
    pub thread: Option<String>,
    pub overrides: api_key::ConfigOverrides,
    requests: CodexRequestHandler<'a>,
    outbox: PendingOutput,
    /// The method of each pending request, by request id.
    pending_methods: HashMap<u64, &'static str>,
    last_request_id: u64,
    /// User messages received before the thread was opened.
    queued_messages: Vec<String>,
    /// The id of the latest Codex turn.
    latest_turn_id: Option<String>,
    completed_turn_ids: HashSet<String>,
    /// The commands and subagent turns that are in progress.
    running_tasks: Vec<BackgroundTask>,
    last_heartbeat: Option<Instant>,
    summary: String,
    resets_at: Option<u64>,
    failure: Option<TurnExit>,
    is_interrupted: bool,
}

impl<'a> CodexSession<'a> {
    pub(super) fn new(
        turn: &'a TurnRequest,
        model: Option<&'a str>,
        mode: SessionMode,
        usage: CodexUsageTracker,
    ) -> Self {
        let mut session = Self {
            turn,
            model,
            mode,
            usage,
            thread: None,
            overrides: Vec::new(),
            requests: CodexRequestHandler::new(turn),
            outbox: PendingOutput::default(),
            pending_methods: HashMap::new(),
            last_request_id: 0,
            queued_messages: Vec::new(),
            latest_turn_id: None,
            completed_turn_ids: HashSet::new(),
            running_tasks: Vec::new(),
            last_heartbeat: None,
            summary: String::new(),
            resets_at: None,
            failure: None,
            is_interrupted: false,
        };
        let client = json!({"name": "cantata", "version": env!("CARGO_PKG_VERSION")});
        session.send_request("initialize", json!({"clientInfo": client}));
        session
    }

    fn handle_result(&mut self, method: &str, result: &Value) {
        match method {
            "initialize" => {
                self.outbox
                    .messages
                    .push(rpc::build_notification("initialized", json!({})));
                self.send_request("account/read", json!({}));
            }
            "account/read" if api_key::is_needed(result) => {
                self.send_request("config/read", json!({}))
            }
            "account/read" | "config/read" => {
                if let Some(config) = result.get("config") {
                    self.overrides = api_key::build_overrides(config);
                }
                self.open_thread(self.turn.conversation.as_deref());
            }
            "thread/start" | "thread/resume" => {
                self.handle_thread_open(
                    get_text(&result["thread"]["id"]),
                    method == "thread/start",
                );
            }
            "turn/start" => self.latest_turn_id = Some(get_text(&result["turn"]["id"]).to_owned()),
            _ => {}
        }
    }

    fn handle_error(&mut self, method: &str, error: &Value) {
        let reason = failure::format_error(error);
        self.failure = Some(match method {
            _ if error["code"] == OVERLOADED_ERROR_CODE
                || error["data"]["reason"] == "serverShuttingDown" =>
            {
                TurnExit::Transient { reason }
            }
            // If the missing result is needed, the turn fails later with its own error.
            "account/read" | "config/read" => return self.handle_result(method, &Value::Null),
            // Another process has the thread open, and will release it.
            "thread/resume" if reason.contains("active writer") => TurnExit::Transient { reason },
            "thread/resume" => {
                self.record_notice(NEW_CONVERSATION_NOTICE.into());
                return self.open_thread(None);
            }
            "initialize" | "thread/start" => TurnExit::Unusable {
                reason: format!(
                    "Codex cannot start: {reason}. {}",
                    AgentKind::Codex.get_install_hint()
                ),
            },
            _ => TurnExit::Failed { reason },
        });
    }

    fn handle_notification(&mut self, method: &str, params: &Value) {
        // Notifications for other threads come from subagents.
        let is_main_thread = params["threadId"].as_str() == self.thread.as_deref();
        let item = &params["item"];
        match method {
            "item/started" => {
                self.requests.handle_item_started(item);
                if item["type"] == "commandExecution" {
                    let command = entries::unwrap_shell_command(get_text(&item["command"]));
                    let task = BackgroundTask::from_command(get_text(&item["id"]), &command);
                    self.running_tasks.push(task);
                }
                let call_entries = entries::build_call_entries(item, &self.turn.get_visible_dir());
                self.record_entries(call_entries);
            }
            "item/completed" => {
                self.requests.handle_item_completed(item, &mut self.outbox);
                self.record_entries(entries::build_result_entries(item));
                self.running_tasks.retain(|task| item["id"] != task.id);
                match get_text(&item["type"]) {
                    "agentMessage" if is_main_thread => {
                        self.summary = get_text(&item["text"]).to_owned();
                        let text = self.summary.clone();
                        self.record_entries([TranscriptEntry::Text { text }]);
                    }
                    "contextCompaction" => {
                        self.record_notice("The conversation was compacted.".into())
                    }
                    _ => {}
                }
            }
            "thread/tokenUsage/updated" => {
                let is_replay =
                    self.latest_turn_id.as_deref() != params["turnId"].as_str() && is_main_thread;
                if let Some(tokens) = self.usage.compute_usage_delta(params, is_replay) {
                    let priced = false;
                    self.outbox
                        .events
                        .push(AgentEvent::TokenUsage { tokens, priced });
                }
            }
            "account/rateLimits/updated" => {
                self.resets_at = failure::get_reset_time(&params["rateLimits"])
            }
            "serverRequest/resolved" => self
                .requests
                .withdraw_request(&params["requestId"], &mut self.outbox),
            // Codex has already tried to refresh the token, so a retry would fail too.
            "error" if failure::get_http_status(&params["error"]) == Some(401) => {
                self.failure = Some(failure::classify_error(&params["error"], None));
            }
            "error" if params["willRetry"] == true => self.record_notice(format!(
                "The model cannot be reached ({}). Codex is retrying.",
                failure::format_error(&params["error"])
            )),
            "turn/started" if is_main_thread => {
                self.latest_turn_id = Some(get_text(&params["turn"]["id"]).to_owned())
            }
            "turn/completed" if is_main_thread => {
                let turn = &params["turn"];
                self.completed_turn_ids
                    .insert(get_text(&turn["id"]).to_owned());
                if turn["status"] == "failed" {
                    self.failure = Some(failure::classify_error(&turn["error"], self.resets_at));
                } else if turn["status"] == "interrupted" {
                    let reason = "Codex interrupted its turn".into();
                    self.failure = Some(TurnExit::Transient { reason });
                }
            }
            "turn/started" => {
                let task =
                    BackgroundTask::from_subagent(get_text(&params["turn"]["id"]), "subagent");
                self.running_tasks.push(task);
            }
            "turn/completed" => (self.running_tasks).retain(|task| params["turn"]["id"] != task.id),
            _ if method.starts_with("item/") => self.send_heartbeat(),
            _ => {}
        }
    }

    /// With `untrusted`, Codex requests approval for every patch and every command that is not
    /// read-only. The policy thus replaces Codex's sandbox, which cannot be nested in cantata's.
    fn open_thread(&mut self, resumed_id: Option<&str>) {
        let mut params = json!({
            "cwd": self.turn.get_visible_dir().to_string_lossy(),
            "model": self.model,
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            "sandbox": "danger-full-access",
            "config": Value::from_iter(self.overrides.iter().cloned()),
        });
        let Some(thread_id) = resumed_id else {
            return self.send_request("thread/start", params);
        };
        params["threadId"] = thread_id.into();
        params["excludeTurns"] = true.into();
        self.send_request("thread/resume", params);
    }

    fn handle_thread_open(&mut self, thread_id: &str, is_new: bool) {
        self.thread = Some(thread_id.to_owned());
        let event = AgentEvent::Conversation(thread_id.to_owned());
        self.outbox.events.push(event);
        if is_new {
            self.usage.register_thread(thread_id);
        }
        let turn = self.turn;
        let prompt = match turn.conversation {
            Some(_) if is_new => &turn.full_prompt,
            _ => &turn.prompt,
        };
        match (self.mode, &turn.skill) {
            // An empty thread is not saved.
            (SessionMode::OpenOnly, _) if is_new => {
                let note = json!({"type": "input_text", "text": "The user continues this conversation interactively."});
                let item = json!({"type": "message", "role": "developer", "content": [note]});
                let params = json!({"threadId": thread_id, "items": [item]});
                self.send_request("thread/inject_items", params);
            }
            // Codex sends the thread's token total before the response to this request.
            (SessionMode::OpenOnly, _) => {
                self.send_request("thread/read", json!({"threadId": thread_id}))
            }
            (SessionMode::Prompt, Some(skill)) if is_new => {
                self.send_message(format!("${}\n\n{prompt}", skill.trim_start_matches('/')));
            }
            (SessionMode::Prompt, _) => self.send_message(prompt.clone()),
        }
        for message in std::mem::take(&mut self.queued_messages) {
            self.send_message(message);
        }
    }

    /// Starts a Codex turn with `message`, or appends it to the running turn.
    fn send_message(&mut self, message: String) {
        let Some(thread_id) = &self.thread else {
            return self.queued_messages.push(message);
        };
        let input = json!([{"type": "text", "text": message}]);
        self.send_request("turn/start", json!({"threadId": thread_id, "input": input}));
    }

    fn send_request(&mut self, method: &'static str, params: Value) {
        self.last_request_id += 1;
        self.pending_methods.insert(self.last_request_id, method);
        let request = rpc::build_request(self.last_request_id, method, params);
        self.outbox.messages.push(request);
    }

    /// Returns the id of the Codex turn in progress.
    fn get_running_turn_id(&self) -> Option<&String> {
        self.latest_turn_id
            .as_ref()
            .filter(|id| !self.completed_turn_ids.contains(*id))
    }

    fn send_heartbeat(&mut self) {
        let is_due = |last: Instant| last.elapsed() >= Duration::from_secs(1);
        if self.last_heartbeat.is_none_or(is_due) {
            self.last_heartbeat = Some(Instant::now());
            self.outbox.events.push(AgentEvent::Heartbeat);
        }
    }

    fn record_notice(&mut self, text: String) {
        self.record_entries([TranscriptEntry::Notice { text }]);
    }

    fn record_entries(&mut self, entries: impl IntoIterator<Item = TranscriptEntry>) {
        let events = entries.into_iter().map(AgentEvent::Entry);
        self.outbox.events.extend(events);
    }
}

impl ProtocolSession for CodexSession<'_> {
    fn handle_message(&mut self, message: Value) {
        match JsonRpcMessage::from_value(&message) {
            Some(JsonRpcMessage::Notification { method, params }) => {
                self.handle_notification(method, params)
            }
            Some(JsonRpcMessage::Request { id, method, params }) => {
                match self
                    .requests
                    .reject_denied_write(id, params, &mut self.outbox)
                {
                    Some(reason) => self.send_message(reason),
                    None => self
                        .requests
                        .handle_request(id, method, params, &mut self.outbox),
                }
            }
            Some(JsonRpcMessage::Response { id, outcome }) => {
                match (
                    id.as_u64().and_then(|id| self.pending_methods.remove(&id)),
                    outcome,
                ) {
                    (Some(method), Ok(result)) => self.handle_result(method, result),
                    (Some(method), Err(error)) => self.handle_error(method, error),
                    (None, _) => {}
                }
            }
            None => {}
        }
    }

    fn handle_command(&mut self, turn_command: TurnCommand) {
        match turn_command {
            TurnCommand::Reply { request, reply } => {
                if let Some(message) = self
                    .requests
                    .handle_reply(&request, reply, &mut self.outbox)
                {
                    self.send_message(message);
                }
            }
            TurnCommand::Message(text) => {
                self.send_message(text.clone());
                self.record_entries([TranscriptEntry::User { text }]);
            }
            TurnCommand::Interrupt if self.is_finished() => {}
            TurnCommand::Interrupt => {
                self.is_interrupted = true;
                if let Some(turn_id) = self.get_running_turn_id() {
                    let params = json!({"threadId": self.thread, "turnId": turn_id});
                    self.send_request("turn/interrupt", params);
                }
            }
        }
    }

    fn take_outbox(&mut self) -> PendingOutput {
        std::mem::take(&mut self.outbox)
    }

    fn has_started(&self) -> bool {
        self.thread.is_some()
    }

    fn is_finished(&self) -> bool {
        let is_idle = self.pending_methods.is_empty() && self.requests.is_empty();
        self.failure.is_some()
            || self.get_running_turn_id().is_none() && (self.is_interrupted || is_idle)
    }

    fn list_background_tasks(&self) -> Vec<BackgroundTask> {
        self.running_tasks.clone()
    }

    fn send_prompt(&mut self, text: String) {
        self.send_message(text);
    }

    fn will_exit(&self) -> bool {
        true
    }

    fn get_turn_exit(&self) -> Option<TurnExit> {
        if self.is_interrupted {
            return Some(TurnExit::Interrupted);
        }
        let summary = self.summary.clone();
        let finished_exit = self.is_finished().then_some(TurnExit::Finished { summary });
        self.failure.clone().or(finished_exit)
    }
}
