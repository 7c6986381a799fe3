//! The state machine of one ACP turn: opens a conversation, selects the model, and sends prompts
//! until no message is queued.

use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES as METHODS, CLIENT_METHOD_NAMES, CancelNotification, Cost, Implementation,
    InitializeRequest, LoadSessionRequest, NewSessionRequest, PromptRequest, SessionConfigValueId,
    SetSessionConfigOptionRequest,
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::dialect::{AcpInput, Dialect, get_count};
use super::entries::TranscriptBuilder;
use super::failure;
use super::protocol::parse_field;
use super::requests::AcpRequestHandler;
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::TokenCounts;
use crate::infra::agent::NEW_CONVERSATION_NOTICE;
use crate::infra::agent::rpc::JsonRpcMessage;
use crate::infra::agent::transport::{
    PendingOutput, ProtocolSession, get_items, get_text, run_session,
};
use crate::infra::agent::{AgentEvent, Driver, TurnCommand, TurnExit, TurnRequest, rpc};
use crate::infra::process::Command;

const PROTOCOL_VERSION: ProtocolVersion = ProtocolVersion::V1;

/// The client request that awaits a response. At most one is pending.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PendingAcpCall {
    Initialize,
    Load,
    New,
    Model,
    Prompt,
}

pub(super) struct AcpSession<'a> {
    driver: &'a Driver,
    turn: &'a TurnRequest,
    dialect: Box<dyn Dialect>,
    transcript_builder: TranscriptBuilder,
    requests: AcpRequestHandler<'a>,
    outbox: PendingOutput,
    pending_call: Option<PendingAcpCall>,
    /// The id of the latest client request.
    last_request_id: u64,
    conversation: Option<String>,
    /// False if the turn ends as soon as the conversation is open.
    sends_prompt: bool,
    /// Whether the history contains a prompt. An agent may discard a prompt that failed.
    has_history: bool,
    /// Messages queued during a prompt. The protocol accepts them only after it completes.
    queued_messages: Vec<String>,
    /// Whether the usage of the current prompt was reported incrementally.
    is_usage_reported: bool,
    is_priced: bool,
    is_interrupted: bool,
    turn_exit: Option<TurnExit>,
}

impl<'a> AcpSession<'a> {
    pub(super) fn new(
        driver: &'a Driver,
        turn: &'a TurnRequest,
        dialect: Box<dyn Dialect>,
    ) -> Self {
        let mut session = Self {
            driver,
            turn,
            dialect,
            transcript_builder: TranscriptBuilder::new(&turn.get_visible_dir()),
            requests: AcpRequestHandler::new(turn),
            outbox: PendingOutput::default(),
            pending_call: None,
            last_request_id: 0,
            conversation: None,
            sends_prompt: true,
            has_history: false,
            queued_messages: Vec::new(),
            is_usage_reported: false,
            is_priced: false,
            is_interrupted: false,
            turn_exit: None,
        };
        // With no client capabilities, the agent accesses files and runs commands in its own
        // process, which is inside the sandbox.
        let client = Implementation::new("cantata", env!("CARGO_PKG_VERSION"));
        let params = InitializeRequest::new(PROTOCOL_VERSION).client_info(client);
        session.send_request(PendingAcpCall::Initialize, METHODS.initialize, params);
        session
    }

    /// Returns a session that opens the conversation and sends no prompt.
    pub(super) fn without_prompt(self) -> Self {
        Self {
            sends_prompt: false,
            ..self
        }
    }

    /// Runs the agent's `command` with this session, and returns after its processes have exited.
    pub(super) async fn run_agent(
        &mut self,
        command: &Command,
        events: &mpsc::Sender<AgentEvent>,
        commands: &mut mpsc::UnboundedReceiver<TurnCommand>,
    ) -> TurnExit {
        run_session(self.driver.kind, command, self.turn, self, events, commands).await
    }

    pub(super) fn get_conversation_id(&self) -> Option<&str> {
        self.conversation.as_deref()
    }

    fn send_request(&mut self, call_kind: PendingAcpCall, method: &str, params: impl Serialize) {
        self.last_request_id += 1;
        self.pending_call = Some(call_kind);
        self.outbox.messages.push(rpc::build_request(
            self.last_request_id,
            method,
            json!(params),
        ));
    }

    fn handle_rpc_message(&mut self, message: &Value) {
        match JsonRpcMessage::from_value(message) {
            Some(JsonRpcMessage::Response { id, outcome }) if *id == self.last_request_id => {
                if let Some(call_kind) = self.pending_call.take() {
                    self.handle_response(call_kind, outcome);
                }
            }
            Some(JsonRpcMessage::Request { id, method, params }) => {
                let call = self
                    .transcript_builder
                    .resolve_requested_call(&params["toolCall"], &mut self.outbox);
                match self
                    .requests
                    .reject_denied_write(id, params, &call, &mut self.outbox)
                {
                    Some(reason) => self.queued_messages.push(reason),
                    None => {
                        self.requests
                            .handle_request(id, method, params, &call, &mut self.outbox)
                    }
                }
                if self.is_stopping() {
                    self.requests.cancel_requests(&mut self.outbox);
                }
            }
            Some(JsonRpcMessage::Notification { method, params })
                if method == CLIENT_METHOD_NAMES.session_update =>
            {
                self.handle_update(&params["update"])
            }
            Some(JsonRpcMessage::Notification {
                method: "$/cancel_request",
                params,
            }) => self
                .requests
                .withdraw_request(&params["requestId"], &mut self.outbox),
            None if rpc::is_parse_error(&message["error"]) => {
                if let Some(call_kind) = self.pending_call.take() {
                    self.handle_response(call_kind, Err(&message["error"]));
                }
            }
            _ => {}
        }
    }

    fn handle_response(&mut self, call_kind: PendingAcpCall, outcome: Result<&Value, &Value>) {
        let kind = self.driver.kind;
        match (call_kind, outcome) {
            (PendingAcpCall::Prompt, outcome) => self.handle_prompt_result(outcome),
            _ if self.is_stopping() => {}
            (PendingAcpCall::Initialize, Ok(agent_info))
                if agent_info["protocolVersion"] != PROTOCOL_VERSION.as_u16() =>
            {
                self.end_turn(failure::build_version_error(
                    kind,
                    &agent_info["protocolVersion"],
                    PROTOCOL_VERSION.as_u16(),
                ));
            }
            (PendingAcpCall::Initialize, Ok(agent_info)) => match &self.turn.conversation {
                Some(id) => self.resume_conversation(id, &agent_info["agentCapabilities"]),
                None => self.create_conversation(),
            },
            (PendingAcpCall::Load, Ok(session)) => {
                self.handle_session_open(self.turn.conversation.clone(), session)
            }
            // After an authentication error `session/new` fails too, and reports the error.
            (PendingAcpCall::Load, Err(_)) => self.create_conversation(),
            (PendingAcpCall::New, Ok(session)) => {
                if self.turn.conversation.is_some() {
                    self.record_notice(NEW_CONVERSATION_NOTICE.into());
                }
                self.handle_session_open(session["sessionId"].as_str().map(str::to_owned), session);
            }
            (PendingAcpCall::Model, Ok(_)) => self.send_initial_prompt(),
            (PendingAcpCall::Model, Err(error)) => {
                self.end_turn(failure::build_model_error(self.driver, error))
            }
            (PendingAcpCall::Initialize | PendingAcpCall::New, Err(error)) => {
                self.end_turn(failure::classify_start_error(kind, error))
            }
        }
    }

    fn get_working_directory(&self) -> String {
        self.turn.get_visible_dir().to_string_lossy().into_owned()
    }

    /// Only `session/load` replays the history. After `session/resume` the history is unknown, so
    /// the full prompt is sent.
    fn resume_conversation(&mut self, id: &str, capabilities: &Value) {
        // Also valid for `session/resume`, whose own type omits the empty `mcpServers` array.
        let params = LoadSessionRequest::new(id.to_owned(), self.get_working_directory());
        if capabilities["loadSession"] == true {
            self.send_request(PendingAcpCall::Load, METHODS.session_load, params);
        } else if capabilities["sessionCapabilities"]["resume"].is_object() {
            self.send_request(PendingAcpCall::Load, METHODS.session_resume, params);
        } else {
            self.create_conversation();
        }
    }

    fn create_conversation(&mut self) {
        self.has_history = false;
        let params = NewSessionRequest::new(self.get_working_directory());
        self.send_request(PendingAcpCall::New, METHODS.session_new, params);
    }

    fn handle_session_open(&mut self, id: Option<String>, session: &Value) {
        let Some(id) = id else {
            let error = json!({"message": "its response has no `sessionId`"});
            return self.end_turn(failure::classify_start_error(self.driver.kind, &error));
        };
        if let Err(turn_exit) = self.dialect.handle_session_open(&id) {
            return self.end_turn(turn_exit);
        }
        self.outbox
            .events
            .push(AgentEvent::Conversation(id.clone()));
        self.conversation = Some(id.clone());
        // The `category` of an option is optional.
        let option = ["category", "id"].iter().find_map(|key| {
            get_items(&session["configOptions"]).find(|option| option[*key] == "model")
        });
        match (&self.driver.model, option) {
            (None, _) => self.send_initial_prompt(),
            (Some(model), Some(option)) => {
                let option_id = get_text(&option["id"]).to_owned();
                let value = SessionConfigValueId::new(model.clone());
                let params = SetSessionConfigOptionRequest::new(id, option_id, value);
                self.send_request(
                    PendingAcpCall::Model,
                    METHODS.session_set_config_option,
                    params,
                );
            }
            (Some(model), None) => {
                // The schema has no type for this method, which predates config options.
                let params = json!({"sessionId": id, "modelId": model});
                self.send_request(PendingAcpCall::Model, "session/set_model", params);
            }
        }
    }

    fn send_initial_prompt(&mut self) {
        if !self.sends_prompt {
            return self.end_turn(TurnExit::Finished {
                summary: String::new(),
            });
        }
        let turn = self.turn;
        let prompt = match turn.conversation {
            Some(_) if !self.has_history => &turn.full_prompt,
            _ => &turn.prompt,
        };
        self.send_prompt_request(match &turn.skill {
            Some(skill) if !self.has_history => self.dialect.format_skill_prompt(skill, prompt),
            _ => escape_prompt(prompt),
        });
    }

    fn send_prompt_request(&mut self, text: String) {
        self.is_usage_reported = false;
        self.turn_exit = None;
        let id = self.conversation.clone().unwrap_or_default();
        let params = PromptRequest::new(id, vec![text.into()]);
        self.send_request(PendingAcpCall::Prompt, METHODS.session_prompt, params);
    }

    fn handle_prompt_result(&mut self, outcome: Result<&Value, &Value>) {
        let summary = self.transcript_builder.finish_prompt(&mut self.outbox);
        self.requests.cancel_requests(&mut self.outbox);
        if let (Ok(result), false) = (outcome, self.is_usage_reported) {
            self.report_usage(parse_usage(&result["usage"]), self.is_priced);
        }
        if !self.is_stopping() {
            self.turn_exit = Some(failure::classify_prompt_result(
                self.driver.kind,
                outcome,
                summary,
            ));
            self.send_queued_messages();
        }
    }

    fn send_queued_messages(&mut self) {
        if matches!(self.turn_exit, Some(TurnExit::Finished { .. }))
            && !self.queued_messages.is_empty()
        {
            let message = std::mem::take(&mut self.queued_messages).join("\n\n");
            self.send_prompt_request(escape_prompt(&message));
        }
    }

    fn handle_update(&mut self, update: &Value) {
        match (self.pending_call, get_text(&update["sessionUpdate"])) {
            (Some(PendingAcpCall::Load), "user_message_chunk") => self.has_history = true,
            (Some(PendingAcpCall::Prompt), "usage_update") => {
                // Agents report a cost of 0 for a model with no known price.
                if let Some(Cost {
                    amount: usd,
                    currency,
                    ..
                }) = parse_field(&update["cost"])
                    && usd > 0.0
                    && currency == "USD"
                {
                    self.is_priced = true;
                    self.outbox.events.push(AgentEvent::Cost { usd });
                }
            }
            (Some(PendingAcpCall::Prompt), _) => self
                .transcript_builder
                .handle_update(update, &mut self.outbox),
            // Other replayed updates are already in the transcript.
            _ => {}
        }
    }

    fn report_usage(&mut self, tokens: TokenCounts, priced: bool) {
        self.is_usage_reported = true;
        self.outbox
            .events
            .push(AgentEvent::TokenUsage { tokens, priced });
    }

    fn handle_retry(&mut self, attempt: u64, delay: Duration, cause: &str) {
        match failure::classify_retry(attempt, delay, cause) {
            Ok(notice) => self.record_notice(notice),
            Err(turn_exit) => self.end_turn(turn_exit),
        }
    }

    fn record_notice(&mut self, text: String) {
        self.outbox
            .events
            .push(AgentEvent::Entry(TranscriptEntry::Notice { text }));
    }

    fn end_turn(&mut self, turn_exit: TurnExit) {
        self.turn_exit.get_or_insert(turn_exit);
        self.cancel_prompt();
    }

    fn cancel_prompt(&mut self) {
        if self.pending_call == Some(PendingAcpCall::Prompt) {
            let params = CancelNotification::new(self.conversation.clone().unwrap_or_default());
            self.outbox.messages.push(rpc::build_notification(
                METHODS.session_cancel,
                json!(params),
            ));
            self.requests.cancel_requests(&mut self.outbox);
            self.transcript_builder.flush_message(&mut self.outbox);
        }
    }

    fn is_stopping(&self) -> bool {
        self.is_interrupted || self.turn_exit.is_some()
    }
}

impl ProtocolSession for AcpSession<'_> {
    fn handle_message(&mut self, message: Value) {
        for input in self.dialect.translate_message(message, &mut self.outbox) {
            match input {
                AcpInput::Message(message) => self.handle_rpc_message(&message),
                AcpInput::TokenUsage { tokens, usd } => {
                    self.outbox
                        .events
                        .extend(usd.map(|usd| AgentEvent::Cost { usd }));
                    self.report_usage(tokens, usd.is_some());
                }
                AcpInput::Retry {
                    attempt,
                    delay,
                    cause,
                } => self.handle_retry(attempt, delay, &cause),
                AcpInput::Exit(turn_exit) => self.end_turn(turn_exit),
            }
        }
    }

    fn handle_command(&mut self, turn_command: TurnCommand) {
        match turn_command {
            TurnCommand::Reply { request, reply } => {
                self.queued_messages.extend(self.requests.handle_reply(
                    &request,
                    reply,
                    &mut self.outbox,
                ));
            }
            TurnCommand::Message(text) => {
                self.queued_messages.push(text.clone());
                self.transcript_builder.flush_message(&mut self.outbox);
                self.outbox
                    .events
                    .push(AgentEvent::Entry(TranscriptEntry::User { text }));
                self.send_queued_messages();
            }
            TurnCommand::Interrupt if self.is_finished() => {}
            TurnCommand::Interrupt => {
                self.is_interrupted = true;
                self.cancel_prompt();
            }
        }
    }

    fn take_outbox(&mut self) -> PendingOutput {
        std::mem::take(&mut self.outbox)
    }

    fn has_started(&self) -> bool {
        self.conversation.is_some()
    }

    fn is_finished(&self) -> bool {
        self.turn_exit.is_some()
            || self.is_interrupted && self.pending_call != Some(PendingAcpCall::Prompt)
    }

    fn send_prompt(&mut self, text: String) {
        self.send_prompt_request(text);
    }

    fn will_exit(&self) -> bool {
        self.has_started()
    }

    fn get_turn_exit(&self) -> Option<TurnExit> {
        if self.is_interrupted {
            return Some(TurnExit::Interrupted);
        }
        self.turn_exit.clone()
    }
}

/// Adds a prefix if `prompt` starts with `/` or `$`, as the protocol cannot mark it as plain text.
fn escape_prompt(prompt: &str) -> String {
    let trimmed_prompt = prompt
        .trim_start_matches(|character: char| character.is_whitespace() || character == '\u{feff}');
    if trimmed_prompt.starts_with(['/', '$']) {
        format!("Message:\n{prompt}")
    } else {
        prompt.to_owned()
    }
}

/// Parses the usage of a whole prompt. Some agents include cached tokens in `inputTokens`, which is
/// detected by comparing with `totalTokens`.
fn parse_usage(usage: &Value) -> TokenCounts {
    let [input, output, cache_read, cache_write, reasoning, total] = [
        "inputTokens",
        "outputTokens",
        "cachedReadTokens",
        "cachedWriteTokens",
        "thoughtTokens",
        "totalTokens",
    ]
    .map(|name| get_count(&usage[name]));
    TokenCounts {
        input: if total == input.saturating_add(output) {
            input.saturating_sub(cache_read)
        } else {
            input.saturating_add(cache_write)
        },
        cached: cache_read,
        output: output.saturating_add(reasoning),
    }
}
