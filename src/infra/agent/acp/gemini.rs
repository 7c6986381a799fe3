//! The driver and ACP dialect of Gemini CLI.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::dialect::{AcpInput, Dialect};
use super::gemini_chat_log::GeminiChatLog;
use super::session::AcpSession;
use crate::infra::agent::command::run_in_terminal;
use crate::infra::agent::paths::{get_shared_skills_directory, resolve_directory};
use crate::infra::agent::transport::{PendingOutput, get_text};
use crate::infra::agent::{
    AgentEvent, AgentPaths, Driver, TurnCommand, TurnExit, TurnRequest, rpc,
};
use crate::infra::process::{Command, Environment};

pub(crate) async fn run_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    // The user's settings may select an approval mode that sends no permission requests.
    let is_mode_flag =
        |arg: &String| arg.starts_with("--approval-mode") || arg == "--yolo" || arg == "-y";
    let mode_flag = (!driver.args.iter().any(is_mode_flag)).then_some("--approval-mode=default");
    let command = build_base_command(driver, turn)
        .args(["--acp"])
        .args(mode_flag)
        .args(&driver.args);
    let mut session = AcpSession::new(driver, turn, Box::new(Gemini::new(turn)));
    session.run_agent(&command, events, &mut commands).await
}

pub(crate) async fn run_interactive_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let projects_directory = find_projects_directory(turn);
    let existing_log = turn
        .conversation
        .as_ref()
        .map(|id| (id, GeminiChatLog::open(projects_directory.as_deref(), id)));
    let (session_flag, mut chat_log) =
        match existing_log.filter(|(_, chat_log)| chat_log.has_prompt()) {
            Some((id, chat_log)) => (format!("--resume={id}"), chat_log),
            None => {
                let id = Uuid::new_v4().to_string();
                let _ = events.send(AgentEvent::Conversation(id.clone())).await;
                (
                    format!("--session-id={id}"),
                    GeminiChatLog::open(projects_directory.as_deref(), &id),
                )
            }
        };
    let command = build_base_command(driver, turn)
        .args([session_flag])
        .args(&driver.args);
    let turn_exit = run_in_terminal(driver.kind, &command, turn, events, commands).await;
    if let Some(tokens) = chat_log.read_new_entries() {
        let _ = events
            .send(AgentEvent::TokenUsage {
                tokens,
                priced: false,
            })
            .await;
    }
    turn_exit
}

fn build_base_command(driver: &Driver, turn: &TurnRequest) -> Command {
    // Gemini CLI's file tools reject a path outside the included directories without a permission
    // request.
    let granted_files = turn.policy.readable.iter().chain(&turn.policy.writable);
    let directories: BTreeSet<_> = granted_files.filter_map(|file| file.parent()).collect();
    let command = driver
        .build_command(turn)
        .args(["--skip-trust"])
        .args(driver.model.iter().map(|model| format!("--model={model}")))
        .args(
            directories
                .iter()
                .map(|directory| format!("--include-directories={}", directory.display())),
        )
        // Without this variable, Gemini CLI relaunches itself, only to raise its memory limit.
        .env("GEMINI_CLI_NO_RELAUNCH", "true");
    if turn.host.is_isolated() {
        command.env("GEMINI_SANDBOX", "false")
    } else {
        command
    }
}

pub(crate) fn find_agent_paths(environment: &Environment) -> Option<AgentPaths> {
    let config_directory = find_config_directory(environment)?;
    let join_all = |names: &[&str]| {
        names
            .iter()
            .map(|name| config_directory.join(name))
            .collect()
    };
    Some(AgentPaths {
        external_settings: vec![
            get_shared_skills_directory(config_directory.parent()?),
            config_directory.with_file_name(".env"),
        ],
        settings: join_all(&[
            "settings.json",
            "trustedFolders.json",
            "GEMINI.md",
            ".env",
            "agents",
            "commands",
            "extensions",
            "hooks",
            "policies",
            "skills",
            "tmp/bin",
        ]),
        credential_files: join_all(&[
            ".env",
            "oauth_creds.json",
            "gemini-credentials.json",
            "mcp-oauth-tokens.json",
            "a2a-oauth-tokens.json",
        ]),
        directories: vec![config_directory],
        ..AgentPaths::default()
    })
}

/// Returns the host path of the directory in which Gemini CLI stores each project's chat logs.
fn find_projects_directory(turn: &TurnRequest) -> Option<PathBuf> {
    Some(turn.to_host_path(&find_config_directory(turn.host.get_environment())?.join("tmp")))
}

fn find_config_directory(environment: &Environment) -> Option<PathBuf> {
    let home_directory = resolve_directory(environment, "GEMINI_CLI_HOME", "")?;
    Some(home_directory.join(".gemini"))
}

/// Adds per-response token usage and command failures, which it reads from the chat log.
pub(crate) struct Gemini {
    projects_directory: Option<PathBuf>,
    chat_log: Option<GeminiChatLog>,
    /// A command's final update, deferred until the chat log contains its exit status.
    deferred_update: Option<Value>,
}

impl Gemini {
    pub(crate) fn new(turn: &TurnRequest) -> Self {
        Self {
            projects_directory: find_projects_directory(turn),
            chat_log: None,
            deferred_update: None,
        }
    }
}

impl Dialect for Gemini {
    fn translate_message(
        &mut self,
        mut message: Value,
        outbox: &mut PendingOutput,
    ) -> Vec<AcpInput> {
        let update = &message["params"]["update"];
        let update_kind = get_text(&update["sessionUpdate"]);
        let chunk_text = get_text(&update["content"]["text"]);
        let mut inputs = Vec::new();
        if let Some(chat_log) = self
            .chat_log
            .as_mut()
            .filter(|_| self.deferred_update.is_some() || !update_kind.ends_with("_chunk"))
        {
            inputs.extend(
                chat_log
                    .read_new_entries()
                    .map(|tokens| AcpInput::TokenUsage { tokens, usd: None }),
            );
            if let Some(mut deferred) = self.deferred_update.take() {
                let update = &mut deferred["params"]["update"];
                if chat_log.has_failed(get_text(&update["toolCallId"])) {
                    update["status"] = "failed".into();
                }
                inputs.push(AcpInput::Message(deferred));
            }
        }
        if update_kind == "agent_thought_chunk"
            && let Some(retry) = parse_retry(chunk_text)
        {
            inputs.push(retry);
        } else if update_kind == "tool_call_update"
            && update["kind"] == "execute"
            && self.chat_log.is_some()
        {
            // The chat log contains the call before the next message is sent, and any request
            // triggers a response.
            outbox
                .messages
                .push(rpc::build_request("ping", "_cantata/ping", json!({})));
            self.deferred_update = Some(message);
        } else if update_kind != "user_message_chunk"
            || !chunk_text.starts_with("<session_context>")
        {
            if let Some(call) = message
                .pointer_mut("/params/toolCall")
                .filter(|call| call.is_object())
            {
                normalize_tool_call(call);
            }
            inputs.push(AcpInput::Message(message));
        }
        inputs
    }

    fn handle_session_open(&mut self, conversation: &str) -> Result<(), TurnExit> {
        self.chat_log = Some(GeminiChatLog::open(
            self.projects_directory.as_deref(),
            conversation,
        ));
        Ok(())
    }

    /// Over ACP Gemini CLI runs no custom commands, and only the model can activate a skill.
    fn format_skill_prompt(&self, skill: &str, prompt: &str) -> String {
        let name = skill.trim_start_matches('/');
        format!("Activate the skill `{name}`, and follow it for this task.\n\n{prompt}")
    }
}

/// Moves data that `call` has only in its text or its id into the standard protocol fields.
fn normalize_tool_call(call: &mut Value) {
    let explanation = get_text(&call["content"][0]["content"]["text"]);
    let dir = explanation
        .strip_prefix("[in ")
        .and_then(|rest| rest.rsplit_once(']'));
    if let Some((dir, _)) = dir.filter(|_| call["kind"] == "execute") {
        call["rawInput"] = json!({"cwd": dir});
    } else if get_text(&call["toolCallId"]).starts_with("activate_skill__") {
        // Activating a skill only reads it into the conversation.
        call["kind"] = "read".into();
        call["locations"] = json!([{"path": "."}]);
    }
}

/// Parses a thought chunk such as `[Retry 1/10] CAUSE. Retrying in 4s...`.
fn parse_retry(thought: &str) -> Option<AcpInput> {
    let (attempt, rest) = thought.strip_prefix("[Retry ")?.split_once('/')?;
    let (cause, delay_text) = rest.split_once("] ")?.1.rsplit_once(". Retrying in ")?;
    Some(AcpInput::Retry {
        attempt: attempt.parse().ok()?,
        delay: Duration::from_secs(delay_text.strip_suffix("s...")?.parse().ok()?),
        cause: cause.to_owned(),
    })
}
