//! The state machine of one Claude Code turn: handles each message and detects completion.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use uuid::Uuid;

use super::background::BackgroundTasks;
use super::requests::ClaudeRequestHandler;
use super::tool_call_barrier::ToolCallBarrier;
use super::usage::ClaudeUsageTracker;
use super::{entries, failure, hooks};
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::AgentKind;
use crate::infra::agent::background::BackgroundTask;
use crate::infra::agent::transport::{PendingOutput, ProtocolSession, get_items, get_text};
use crate::infra::agent::{AgentEvent, TurnCommand, TurnExit, TurnRequest};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct ClaudeSession<'a> {
    turn: &'a TurnRequest,
    /// The worktree path in the agent's file system view, and the canonical path that the CLI
    /// reports.
    roots: [PathBuf; 2],
    requests: ClaudeRequestHandler<'a>,
    usage_tracker: ClaudeUsageTracker,
    barrier: ToolCallBarrier,
    outbox: PendingOutput,
    /// The skill that was sent to this CLI process, until `init` validates it.
    skill: Option<&'a str>,
    /// The time of the last heartbeat event.
    last_heartbeat: Option<Instant>,
    conversation: Option<String>,
    /// The prompt and subsequent user messages that the CLI has not acknowledged.
    unacknowledged: Vec<Value>,
    /// Whether the CLI reports a non-idle state, as it does after a result while a subagent runs.
    is_busy: bool,
    background: BackgroundTasks,
    is_interrupted: bool,
    /// The kind of the latest provider error.
    error_kind: String,
    resets_at: Option<u64>,
    turn_exit: Option<TurnExit>,
}

impl<'a> ClaudeSession<'a> {
    pub(super) fn new(turn: &'a TurnRequest) -> Self {
        let canonical_dir = turn.dir.canonicalize().unwrap_or_else(|_| turn.dir.clone());
        Self {
            roots: [turn.get_visible_dir(), canonical_dir],
            requests: ClaudeRequestHandler::new(turn),
            turn,
            usage_tracker: ClaudeUsageTracker::for_new_conversation(),
            outbox: PendingOutput::default(),
            barrier: ToolCallBarrier::default(),
            skill: None,
            last_heartbeat: None,
            conversation: None,
            unacknowledged: Vec::new(),
            is_busy: false,
            background: BackgroundTasks::default(),
            is_interrupted: false,
            error_kind: String::new(),
            resets_at: None,
            turn_exit: None,
        }
    }

    /// Queues `prompt` for a CLI process that resumes `turn.conversation`.
    pub(super) fn resume_conversation(&mut self, prompt: &str) {
        self.usage_tracker = ClaudeUsageTracker::from_spent_usd(self.turn.spent_usd);
        self.usage_tracker.request_totals(&mut self.outbox);
        self.queue_initial_messages(prompt);
    }

    /// Queues `prompt` for a CLI process that starts a new conversation.
    pub(super) fn start_conversation(&mut self, prompt: &str) {
        self.usage_tracker = ClaudeUsageTracker::for_new_conversation();
        self.skill = self.turn.skill.as_deref();
        self.outbox.messages = Vec::from_iter(self.skill.map(build_skill_message));
        self.queue_initial_messages(prompt);
    }

    /// Queues `prompt`, and any messages that an earlier CLI process did not acknowledge.
    fn queue_initial_messages(&mut self, prompt: &str) {
        self.outbox
            .messages
            .splice(..0, hooks::build_hook_registration(self.turn));
        self.unacknowledged.splice(
            ..self.unacknowledged.len().min(1),
            [build_user_message(prompt)],
        );
        self.outbox
            .messages
            .extend(self.unacknowledged.iter().cloned());
        self.turn_exit = None;
    }

    fn handle_system_message(&mut self, message: &Value) {
        match get_text(&message["subtype"]) {
            "init" => {
                self.turn_exit = self.skill.take().and_then(|skill| {
                    failure::detect_missing_skill(
                        skill,
                        get_items(&message["slash_commands"]).map(get_text),
                    )
                });
                let id = get_text(&message["session_id"]);
                if self.conversation.as_deref() != Some(id) {
                    self.conversation = Some(id.to_owned());
                    self.outbox
                        .events
                        .push(AgentEvent::Conversation(id.to_owned()));
                }
            }
            "session_state_changed" => self.is_busy = message["state"] != "idle",
            "task_progress" | "status" => self.outbox.events.push(AgentEvent::Heartbeat),
            // The first failure may be due to an expired token, which the CLI then refreshes.
            "api_retry"
                if message["error"] == "authentication_failed" && message["attempt"] != 1 =>
            {
                self.turn_exit = Some(TurnExit::from_login_failure(
                    AgentKind::Claude,
                    "the provider refuses its key or login",
                ));
            }
            "api_retry" => self.record_notice(format!(
                "The model cannot be reached ({}). Retry {} of {}.",
                get_text(&message["error"]).replace('_', " "),
                message["attempt"],
                message["max_retries"],
            )),
            "model_fallback" => self.record_notice(get_text(&message["content"]).to_owned()),
            "compact_boundary" => self.record_notice("The conversation was compacted.".into()),
            _ => {}
        }
    }

    /// Removes message `id` from `unacknowledged`, and returns whether it was present.
    fn acknowledge_message(&mut self, id: &Value) -> bool {
        let previous_count = self.unacknowledged.len();
        self.unacknowledged.retain(|message| message["uuid"] != *id);
        self.unacknowledged.len() < previous_count
    }

    fn record_notice(&mut self, text: String) {
        self.record_entry(TranscriptEntry::Notice { text });
    }

    fn record_entry(&mut self, entry: TranscriptEntry) {
        self.outbox.events.push(AgentEvent::Entry(entry));
    }
}

impl ProtocolSession for ClaudeSession<'_> {
    fn handle_message(&mut self, message: Value) {
        self.usage_tracker
            .handle_message(&message, &mut self.outbox);
        self.background.observe_message(&message);
        self.barrier
            .handle_message(&message, &mut self.usage_tracker, &mut self.outbox);
        match get_text(&message["type"]) {
            "stream_event"
                if self
                    .last_heartbeat
                    .is_none_or(|last| last.elapsed() >= HEARTBEAT_INTERVAL) =>
            {
                self.last_heartbeat = Some(Instant::now());
                self.outbox.events.push(AgentEvent::Heartbeat);
            }
            "system" => self.handle_system_message(&message),
            // An earlier result does not answer a message that is acknowledged only now.
            "user" if message["isReplay"] == true && self.acknowledge_message(&message["uuid"]) => {
                self.turn_exit = None
            }
            // A message that one of the user's hooks blocks is never echoed.
            "command_lifecycle"
                if matches!(get_text(&message["state"]), "completed" | "cancelled")
                    && self.has_started() =>
            {
                self.acknowledge_message(&message["command_uuid"]);
            }
            "assistant" if message["error"].is_string() => {
                self.error_kind = get_text(&message["error"]).to_owned();
            }
            "assistant" | "user" => {
                let entries = entries::build_entries(&message, &self.roots);
                self.outbox.events.extend(entries.map(AgentEvent::Entry));
            }
            "control_request" => match hooks::get_callback_id(&message) {
                None => self.requests.handle_request(&message, &mut self.outbox),
                Some(hooks::WRITE_FILTER_HOOK) => self
                    .outbox
                    .messages
                    .push(hooks::evaluate_edit(self.turn, &message)),
                Some(_) => {}
            },
            "control_cancel_request" => self
                .requests
                .withdraw_request(get_text(&message["request_id"]), &mut self.outbox),
            "rate_limit_event" => {
                let rate_limit = &message["rate_limit_info"];
                self.resets_at = rate_limit["resetsAt"]
                    .as_u64()
                    .filter(|_| rate_limit["status"] == "rejected");
            }
            "result" => {
                let error_kind = std::mem::take(&mut self.error_kind);
                self.turn_exit = Some(failure::classify_result(
                    &message,
                    &error_kind,
                    self.resets_at,
                ));
            }
            _ => {}
        }
    }

    fn handle_command(&mut self, turn_command: TurnCommand) {
        match turn_command {
            TurnCommand::Reply { request, reply } => {
                self.barrier.release_call(&request, &mut self.outbox);
                self.requests
                    .handle_reply(&request, reply, &mut self.outbox)
            }
            TurnCommand::Message(text) => {
                self.send_prompt(text.clone());
                self.record_entry(TranscriptEntry::User { text });
            }
            TurnCommand::Interrupt if self.is_finished() => {}
            TurnCommand::Interrupt => {
                self.is_interrupted = true;
                self.turn_exit = None;
                self.outbox.messages.push(json!({
                    "type": "control_request",
                    "request_id": "interrupt",
                    "request": {"subtype": "interrupt", "cancel_queued": true},
                }));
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
        match self.turn_exit {
            Some(TurnExit::Finished { .. }) if !self.is_interrupted => {
                !self.is_busy && self.unacknowledged.is_empty()
            }
            Some(_) => true,
            None => false,
        }
    }

    fn list_background_tasks(&self) -> Vec<BackgroundTask> {
        self.background.running.clone()
    }

    fn is_notification_pending(&self) -> bool {
        self.background.is_notification_pending()
    }

    fn send_prompt(&mut self, text: String) {
        let message = build_user_message(&text);
        self.unacknowledged.push(message.clone());
        self.outbox.messages.push(message);
    }

    fn will_exit(&self) -> bool {
        let is_retrying = self.is_busy && matches!(self.turn_exit, Some(TurnExit::Unusable { .. }));
        self.background.running.is_empty()
            && !is_retrying
            && (self.is_finished() || !self.is_interrupted)
    }

    fn get_turn_exit(&self) -> Option<TurnExit> {
        if self.is_interrupted {
            return Some(TurnExit::Interrupted);
        }
        self.turn_exit.clone().filter(|_| self.is_finished())
    }
}

/// Loads `skill` without calling the model. If the prompt were passed as its arguments, the CLI
/// would attach each `@path` in it, and the model would receive the prompt twice.
fn build_skill_message(skill: &str) -> Value {
    json!({
        "type": "user",
        "shouldQuery": false,
        "message": {"role": "user", "content": skill},
    })
}

/// `client_composed` marks `text` as literal: `/name` runs no command and `@path` attaches no file.
fn build_user_message(text: &str) -> Value {
    json!({
        "type": "user",
        "uuid": Uuid::new_v4().to_string(),
        "client_composed": true,
        "message": {"role": "user", "content": text},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::infra::process::{Environment, ProcessSpawner};

    #[test]
    fn fuzz_session() {
        let directory = tempfile::tempdir().unwrap();
        let host = ProcessSpawner::new(Environment::default());
        let dir = directory.path();
        let turn = TurnRequest::new(host, dir.into(), dir.into(), "go".into());
        let seed = r#"{"type":"system","subtype":"init","session_id":"c"}
{"type":"assistant","message":{"id":"m","usage":{"input_tokens":5,"cache_creation_input_tokens":1,"output_tokens":2},"content":[{"type":"text","text":"hi"},{"type":"tool_use","id":"t","name":"Edit","input":{"file_path":"a","old_string":"a","new_string":"b"}}]}}
{"type":"control_request","request_id":"r","request":{"subtype":"can_use_tool","tool_name":"Bash","input":{"command":"ls"}}}
{"type":"control_request","request_id":"q","request":{"subtype":"can_use_tool","tool_name":"AskUserQuestion","input":{"questions":[{"question":"Which?","options":[{"label":"a"}]}]}}}
{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"t","content":"ok"}]}}
{"type":"result","subtype":"success","result":"done","total_cost_usd":1}"#;
        crate::base::mutation::check_mutations(&[seed], |text| {
            let mut session = ClaudeSession::new(&turn);
            session.start_conversation("go");
            crate::infra::agent::tests::replay_messages(session, text);
        });
    }
}
