//! The driver for Claude Code, which uses its control protocol (JSON Lines over stdio).

mod background;
mod credential;
mod entries;
mod failure;
mod hooks;
mod requests;
mod session;
mod single_query;
mod tool_call_barrier;
mod usage;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use uuid::Uuid;

use super::command::run_in_terminal;
use super::transport::{ProtocolSession, run_session};
use super::{AgentEvent, AgentPaths, Driver, TurnCommand, TurnExit, TurnRequest};
use crate::base::transcript::TranscriptEntry;
use crate::infra::agent::NEW_CONVERSATION_NOTICE;
use crate::infra::process::{Command, Environment};
use credential::{ConfigPaths, Credentials};
use session::ClaudeSession;
pub use single_query::query_claude;
use usage::{ClaudeUsageTracker, UsageQuerySession};

/// Environment variables that Claude Code sets for its child processes, which may include cantata.
/// They would attach the agent to that outer session.
const OUTER_SESSION_VARIABLES: [&str; 5] = [
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT",
];

/// The paths in Claude Code's config directory that contain instructions or executable code.
const SETTINGS_PATHS: [&str; 13] = [
    "CLAUDE.md",
    "agents",
    "commands",
    "hooks",
    "keybindings.json",
    "local",
    "output-styles",
    "plugins",
    "rules",
    "settings.json",
    "settings.local.json",
    "skills",
    "workflows",
];

/// The time that the CLI has to start and report a conversation's usage totals.
const USAGE_QUERY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn run_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    if turn.budget_usd.is_some_and(|usd| usd <= 0.0) {
        return TurnExit::OverBudget;
    }
    let mut session = ClaudeSession::new(turn);
    let mut prompt = &turn.prompt;
    if let Some(id) = &turn.conversation {
        let resume_command = build_headless_command(driver, turn).args([format!("--resume={id}")]);
        session.resume_conversation(prompt);
        let turn_exit = run_session(
            driver.kind,
            &resume_command,
            turn,
            &mut session,
            events,
            &mut commands,
        )
        .await;
        // A crash does not show whether the conversation exists.
        if session.has_started()
            || matches!(
                turn_exit,
                TurnExit::Interrupted | TurnExit::Transient { .. }
            )
        {
            return turn_exit;
        }
        let text = NEW_CONVERSATION_NOTICE.into();
        let _ = events
            .send(AgentEvent::Entry(TranscriptEntry::Notice { text }))
            .await;
        prompt = &turn.full_prompt;
    }
    let new_command =
        build_headless_command(driver, turn).args([format!("--session-id={}", Uuid::new_v4())]);
    session.start_conversation(prompt);
    run_session(
        driver.kind,
        &new_command,
        turn,
        &mut session,
        events,
        &mut commands,
    )
    .await
}

/// Runs the agent's interactive UI on `turn.conversation` until the user exits it.
pub(super) async fn run_interactive_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let mut usage_tracker = ClaudeUsageTracker::from_spent_usd(turn.spent_usd);
    let (session_flag, id) = match &turn.conversation {
        Some(id) if read_totals(driver, turn, id, &mut usage_tracker, events).await => {
            ("--resume", id.clone())
        }
        _ => {
            usage_tracker = ClaudeUsageTracker::for_new_conversation();
            ("--session-id", Uuid::new_v4().to_string())
        }
    };
    let _ = events.send(AgentEvent::Conversation(id.clone())).await;
    let ui_command = build_command(driver, turn).args([format!("{session_flag}={id}")]);
    let turn_exit = run_in_terminal(driver.kind, &ui_command, turn, events, commands).await;
    read_totals(driver, turn, &id, &mut usage_tracker, events).await;
    turn_exit
}

/// Updates `usage_tracker` from conversation `id`. Returns false if that does not exist.
async fn read_totals(
    driver: &Driver,
    turn: &TurnRequest,
    id: &str,
    usage_tracker: &mut ClaudeUsageTracker,
    events: &mpsc::Sender<AgentEvent>,
) -> bool {
    let resume_command = build_headless_command(driver, turn).args([format!("--resume={id}")]);
    let (_sender, mut commands) = mpsc::unbounded_channel();
    let mut session = UsageQuerySession::new(usage_tracker);
    let query = run_session(
        driver.kind,
        &resume_command,
        turn,
        &mut session,
        events,
        &mut commands,
    );
    // A crash does not show whether the conversation exists.
    match timeout(USAGE_QUERY_TIMEOUT, query).await {
        Ok(TurnExit::Unusable { .. }) => false,
        Ok(_) | Err(_) => true,
    }
}

fn build_headless_command(driver: &Driver, turn: &TurnRequest) -> Command {
    build_command(driver, turn)
        .args([
            "--print",
            "--verbose",
            "--input-format=stream-json",
            "--output-format=stream-json",
            "--include-partial-messages",
            "--replay-user-messages",
            "--permission-prompt-tool=stdio",
            // The process ends with the turn, so a scheduled prompt would never run.
            "--disallowedTools=ScheduleWakeup,CronCreate",
        ])
        .args(
            turn.budget_usd
                .filter(|usd| *usd > 0.0)
                .map(|usd| format!("--max-budget-usd={usd}")),
        )
        .env("CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS", "1")
        // An allowed command is equivalent to the check only when it runs in the worktree root.
        .env("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1")
}

fn build_command(driver: &Driver, turn: &TurnRequest) -> Command {
    prepare_command(driver.build_command(turn), turn.host.get_environment())
        .args([
            "--permission-mode=acceptEdits",
            // Changes in a worktree that the agent creates would be neither checked nor committed.
            "--disallowedTools=EnterWorktree",
        ])
        .args(driver.model.iter().map(|model| format!("--model={model}")))
        .args(
            (turn.system_prompt_file.iter())
                .flat_map(|path| ["--append-system-prompt-file".as_ref(), path.as_os_str()]),
        )
        .args(&driver.args)
        .env("DISABLE_AUTOUPDATER", "1")
}

/// Removes from `command` the variables of `environment` that Claude Code must not inherit.
fn prepare_command(command: Command, environment: &Environment) -> Command {
    Credentials::load(environment)
        .remove_rejected_key(command.without_variables(&OUTER_SESSION_VARIABLES))
}

/// Describes the credential that Claude Code uses in `environment`.
pub fn describe_credential(environment: &Environment) -> String {
    Credentials::load(environment).describe_source()
}

/// Writes to `.claude.json` are redirected to a copy. The file lists MCP servers that the user's
/// own sessions start, but must be writable for answers to the CLI's dialogs to take effect.
pub(super) fn find_agent_paths(environment: &Environment) -> Option<AgentPaths> {
    let ConfigPaths {
        directory,
        state_file,
    } = ConfigPaths::from_environment(environment)?;
    let inner_state_file = state_file
        .starts_with(&directory)
        .then(|| state_file.clone());
    Some(AgentPaths {
        settings: SETTINGS_PATHS
            .map(|name| directory.join(name))
            .into_iter()
            .chain(inner_state_file)
            .collect(),
        diverted: vec![state_file.clone()],
        credential_files: vec![state_file, directory.join(".credentials.json")],
        directories: vec![directory],
        ..AgentPaths::default()
    })
}
