//! Parses Aider's stdout: responses, errors, edits and confirmation prompts.
//!
//! Analytics events share the stream and delimit each model call. Output between those events may
//! come from the model, so it never grants a permission or counts as an edit.

use std::path::Path;

use serde_json::Value;

use super::conversation::AiderConversation;
use super::failure;
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::{AgentKind, TokenCounts};
use crate::infra::agent::policy::{ToolAction, escape_control_characters};
use crate::infra::agent::transport::{classify_exit, get_text};
use crate::infra::agent::{AgentEvent, TurnCommand, TurnExit, TurnRequest, UserReply};
use crate::infra::process::ProcessExit;

/// The suffixes of a confirmation prompt. No newline follows, since Aider blocks on stdin.
const QUESTION_SUFFIXES: [&str; 3] = [" [Yes]: ", " [No]: ", " (Y/n) "];
/// Without this limit, Aider retries for minutes.
const MAX_RETRIES: usize = 2;
/// The maximum stored size of a line or a response. It exceeds any model's output limit.
const MAX_TEXT_BYTES: usize = 4 << 20;

pub(super) struct AiderOutputParser<'a> {
    turn: &'a TurnRequest,
    conversation: &'a AiderConversation,
    pub events: Vec<AgentEvent>,
    /// Bytes to write to Aider's stdin.
    pub pending_stdin: Vec<u8>,
    /// User messages, queued for the next Aider process.
    pub messages: Vec<String>,
    spent_usd: f64,
    /// The incomplete current line.
    partial_line: Vec<u8>,
    previous_line: String,
    /// The output since the current model call started. `None` outside a call.
    call_output: Option<String>,
    retry_count: usize,
    /// The last model response of this process.
    summary: Option<String>,
    /// The id and file path of the pending permission request.
    permission: Option<(String, String)>,
    /// The files whose edits were confirmed and not yet reported as applied.
    pending_edits: Vec<String>,
    early_exit: Option<TurnExit>,
}

impl<'a> AiderOutputParser<'a> {
    pub(super) fn new(turn: &'a TurnRequest, conversation: &'a AiderConversation) -> Self {
        Self {
            turn,
            conversation,
            events: Vec::new(),
            pending_stdin: Vec::new(),
            messages: Vec::new(),
            spent_usd: if conversation.is_new {
                0.0
            } else {
                turn.spent_usd
            },
            partial_line: Vec::new(),
            previous_line: String::new(),
            call_output: None,
            retry_count: 0,
            summary: None,
            permission: None,
            pending_edits: Vec::new(),
            early_exit: None,
        }
    }

    pub(super) fn parse_output(&mut self, bytes: &[u8]) {
        for chunk in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.partial_line.len() < MAX_TEXT_BYTES {
                self.partial_line.extend_from_slice(chunk);
            }
            if chunk.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial_line);
                self.parse_line(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']));
            }
        }
        let has_suffix = |suffix: &&str| self.partial_line.ends_with(suffix.as_bytes());
        if QUESTION_SUFFIXES.iter().any(has_suffix) {
            let question = std::mem::take(&mut self.partial_line);
            self.handle_question(&String::from_utf8_lossy(&question));
        }
    }

    pub(super) fn handle_command(&mut self, turn_command: TurnCommand) {
        match turn_command {
            TurnCommand::Reply { request, reply } => {
                let Some((_, path)) = self
                    .permission
                    .take_if(|(pending_id, _)| *pending_id == request)
                else {
                    return;
                };
                self.queue_answer(reply == UserReply::Allow);
                if let UserReply::Deny(reason) | UserReply::Answer(reason) = reply
                    && !reason.trim().is_empty()
                {
                    self.messages.push(format!("I declined {path}. {reason}"));
                }
            }
            TurnCommand::Message(text) => {
                self.messages.push(text.clone());
                self.record_entry(TranscriptEntry::User { text });
            }
            TurnCommand::Interrupt => self.early_exit = Some(TurnExit::Interrupted),
        }
    }

    /// Whether the turn's exit is already determined, so that Aider must be terminated.
    pub(super) fn has_early_exit(&self) -> bool {
        self.early_exit.is_some()
    }

    /// Classifies one Aider process from `exit` and `last_stderr_line`. Success requires a model
    /// response, because Aider exits with status 0 after errors too.
    pub(super) fn finish_run(
        &mut self,
        exit: Option<ProcessExit>,
        last_stderr_line: &str,
    ) -> TurnExit {
        let call_output = self.call_output.take();
        let summary = self.summary.take();
        let last_stdout_line = std::mem::take(&mut self.previous_line);
        let error = call_output.as_deref().and_then(failure::classify_error);
        if let Some(turn_exit) = self.early_exit.clone().or(error) {
            return turn_exit;
        }
        let has_started = call_output.is_some() || summary.is_some();
        let last_stderr_line = if last_stderr_line.is_empty() {
            &last_stdout_line
        } else {
            last_stderr_line
        };
        match (
            exit.as_ref().is_some_and(ProcessExit::is_success),
            call_output,
            summary,
        ) {
            (true, None, Some(summary)) => TurnExit::Finished { summary },
            (true, ..) => TurnExit::Failed {
                reason: format!("Aider got no reply from the model: {last_stderr_line}"),
            },
            _ => classify_exit(AgentKind::Aider, exit, last_stderr_line, has_started),
        }
    }

    fn parse_line(&mut self, line: &str) {
        if line.starts_with("{\"event\": ")
            && let Ok(event) = serde_json::from_str::<Value>(line)
        {
            return self.handle_event(get_text(&event["event"]), &event["properties"]);
        }
        if let Some(call_output) = &mut self.call_output {
            if line.starts_with("Retrying in ")
                && let Some(turn_exit) = failure::classify_error(call_output)
            {
                call_output.clear();
                self.handle_retry(turn_exit);
            } else if call_output.len() < MAX_TEXT_BYTES
                && !(call_output.is_empty() && line.is_empty())
            {
                call_output.extend([line, "\n"]);
            }
        } else if let Some(path) = line.strip_prefix("Applied edit to ") {
            self.conversation.add_chat_file(path);
            self.pending_edits
                .retain(|pending_path| pending_path != path);
            self.record_edit(path, "", false);
        } else if line == "The LLM did not conform to the edit format." {
            self.record_edit("", line, true);
        } else if line.starts_with("Skipping edits to ") || line.ends_with("allowed, stopping.") {
            self.record_entry(TranscriptEntry::Notice { text: line.into() });
        } else if line.contains("has hit a token limit") {
            self.handle_context_overflow();
        }
        if !line.trim().is_empty() {
            line.clone_into(&mut self.previous_line);
        }
    }

    fn handle_event(&mut self, name: &str, properties: &Value) {
        match name {
            "message_send_starting" => {
                self.call_output = Some(String::new());
                self.retry_count = 0;
                self.pending_edits.clear();
                self.events.push(AgentEvent::Heartbeat);
            }
            // Aider reports a failure to apply an edit as one unprefixed line, and then exits.
            "exit" => {
                for path in std::mem::take(&mut self.pending_edits) {
                    self.record_edit(&path, &self.previous_line.clone(), true);
                }
            }
            "message_send" => {
                let output = self.call_output.take().unwrap_or_default();
                let (reply, usage_report) = output.rsplit_once("\nTokens: ").unwrap_or_default();
                let text = reply.trim().to_owned();
                self.summary = Some(text.clone());
                if !text.is_empty() {
                    self.record_entry(TranscriptEntry::Text { text });
                }
                self.report_usage(properties, usage_report);
            }
            _ => {}
        }
    }

    /// Reports the usage of one call. Aider reports a cost of 0 for a model with no known price.
    fn report_usage(&mut self, properties: &Value, usage_report: &str) {
        let get_count = |name: &str| properties[name].as_u64().unwrap_or_default();
        let cached = parse_cache_hits(usage_report).min(get_count("prompt_tokens"));
        let tokens = TokenCounts {
            input: get_count("prompt_tokens") - cached,
            cached,
            output: get_count("completion_tokens"),
        };
        let cost = properties["cost"].as_f64().filter(|usd| *usd > 0.0);
        let priced = cost.is_some();
        self.events.push(AgentEvent::TokenUsage { tokens, priced });
        if let Some(usd) = cost {
            self.spent_usd += usd;
            let usd = self.spent_usd;
            self.events.push(AgentEvent::Cost { usd });
        }
    }

    /// Answers `question`. The previous line has the path of its file. Unknown questions are
    /// declined.
    fn handle_question(&mut self, question: &str) {
        let has_prefix = |prefix| question.starts_with(prefix);
        let path = self.previous_line.clone();
        let file = Path::new(&path);
        if has_prefix("Try to proceed anyway?") {
            self.handle_context_overflow();
        } else if has_prefix("Login to OpenRouter") {
            self.early_exit = Some(TurnExit::from_login_failure(
                AgentKind::Aider,
                "no API key is set for its model",
            ));
        } else if self.call_output.is_some() {
            self.queue_answer(false);
        } else if has_prefix("Add file to the chat?") {
            // Aider edits a file in the chat without further confirmation.
            let is_allowed = self.is_write_allowed(file);
            if is_allowed {
                self.conversation.add_chat_file(&path);
            }
            self.queue_answer(is_allowed);
        } else if has_prefix("Create new file?") || has_prefix("Allow edits to file") {
            if self.is_write_allowed(file) {
                self.pending_edits.push(path);
                return self.queue_answer(true);
            }
            let request = uuid::Uuid::new_v4().to_string();
            self.events.push(AgentEvent::Permission {
                request: request.clone(),
                text: escape_control_characters(&format!("Change {path}")),
            });
            self.permission = Some((request, path));
        } else {
            // In architect mode, Aider still requests confirmation for each file.
            self.queue_answer(has_prefix("Edit the files?"));
        }
    }

    /// Aider's settings files are protected, as they can specify commands that run without
    /// confirmation.
    fn is_write_allowed(&self, file: &Path) -> bool {
        let name = file.to_string_lossy().to_lowercase();
        let name = name.rsplit('/').next().unwrap_or_default();
        let is_setting = name == ".env" || name.starts_with(".aider");
        self.turn.is_action_allowed(ToolAction::Write(file))
            && (self.turn.policy.trusts_sandbox || !is_setting)
    }

    fn handle_retry(&mut self, turn_exit: TurnExit) {
        self.retry_count += 1;
        match turn_exit {
            TurnExit::Transient { reason } if self.retry_count <= MAX_RETRIES => {
                let text = format!("The model cannot be reached ({reason}). Aider is retrying.");
                self.record_entry(TranscriptEntry::Notice { text });
            }
            turn_exit => self.early_exit = Some(turn_exit),
        }
    }

    /// Fails the turn and deletes the history, since a retry would exceed the context window again.
    fn handle_context_overflow(&mut self) {
        self.conversation.delete_history();
        self.early_exit = Some(TurnExit::Failed {
            reason: "the conversation and its files are too long for Aider's model".into(),
        });
    }

    /// Records a tool call together with its result, as Aider reports an edit only on completion.
    fn record_edit(&mut self, path: &str, output: &str, failed: bool) {
        let id = uuid::Uuid::new_v4().to_string();
        self.record_entry(TranscriptEntry::Tool {
            id: id.clone(),
            name: "Edit".into(),
            subject: path.into(),
            edit: None,
        });
        let output = output.into();
        self.record_entry(TranscriptEntry::ToolResult { id, output, failed });
    }

    fn queue_answer(&mut self, is_confirmed: bool) {
        self.pending_stdin
            .extend(if is_confirmed { b"y\n" } else { b"n\n" });
    }

    fn record_entry(&mut self, entry: TranscriptEntry) {
        self.events.push(AgentEvent::Entry(entry));
    }
}

/// Parses the rounded cache hit count from `usage_report`, such as
/// `12k sent, 8.2k cache hit, 50 received.` The analytics event omits it.
fn parse_cache_hits(usage_report: &str) -> u64 {
    let mut parts = usage_report.split(", ");
    let hits = parts.find_map(|part| part.strip_suffix(" cache hit"));
    hits.and_then(crate::config::agent::parse_token_count)
        .unwrap_or_default()
}
