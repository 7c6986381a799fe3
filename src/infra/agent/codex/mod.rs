//! The driver for Codex, which uses `codex app-server` (JSON-RPC over stdio).

mod api_key;
mod entries;
mod failure;
mod requests;
mod session;
#[cfg(test)]
mod tests;
mod usage;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::command::run_in_terminal;
use super::paths::{get_path_variable, get_shared_skills_directory, resolve_directory};
use super::policy::ToolAction;
use super::transport::run_session;
use super::{AgentEvent, AgentPaths, Driver, TurnCommand, TurnExit, TurnRequest};
use crate::infra::process::{Command, Environment};
use session::{CodexSession, SessionMode};
use usage::CodexUsageTracker;

/// The paths in Codex's config directory that contain instructions or executable code.
const SETTINGS_PATHS: [&str; 13] = [
    ".env",
    "AGENTS.md",
    "AGENTS.override.md",
    "agents",
    "bin",
    "config.toml",
    "hooks",
    "hooks.json",
    "packages",
    "plugins",
    "prompts",
    "rules",
    "skills",
];

/// The timeout for opening a conversation without calling a model.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// A thread id, and the config overrides that the thread requires.
type OpenedThread = (String, api_key::ConfigOverrides);

pub(super) async fn run_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    run_server(driver, turn, SessionMode::Prompt, events, &mut commands)
        .await
        .0
}

/// Runs the agent's interactive UI on `turn.conversation` until the user exits it.
pub(super) async fn run_interactive_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    // The interactive UI neither accepts an id for a new conversation nor reports the generated
    // one.
    let (thread_id, overrides) = match open_conversation(driver, turn, events).await {
        Ok(opened_thread) => opened_thread,
        Err(turn_exit) => return turn_exit,
    };
    let sandbox_mode = if turn.policy.trusts_sandbox {
        "danger-full-access"
    } else {
        "workspace-write"
    };
    let format_override =
        |(key, value): (_, String)| format!("-c{key}={}", toml::Value::from(value));
    let command = build_command(driver, turn, "resume")
        .args(overrides.into_iter().map(format_override))
        // A shared server would outlive the turn, and may be outside the sandbox.
        .args(["--no-daemon", "--ask-for-approval=on-request"])
        .args(["--sandbox", sandbox_mode])
        .args(driver.model.iter().map(|model| format!("--model={model}")))
        .args(&driver.args)
        .args([&thread_id]);
    let turn_exit = run_in_terminal(driver.kind, &command, turn, events, commands).await;
    if !matches!(
        turn_exit,
        TurnExit::Finished { .. } | TurnExit::Failed { .. }
    ) {
        return turn_exit;
    }
    let resumed_turn = TurnRequest {
        conversation: Some(thread_id),
        ..turn.clone()
    };
    // Reopening reports the tokens of the interactive session. If it fails, the next turn reports
    // them.
    let _ = open_conversation(driver, &resumed_turn, events).await;
    turn_exit
}

pub(super) fn find_agent_paths(environment: &Environment) -> Option<AgentPaths> {
    let config_directory = resolve_directory(environment, "CODEX_HOME", ".codex")?;
    let database_directory = get_path_variable(environment, "CODEX_SQLITE_HOME");
    let skills_directory = get_path_variable(environment, "HOME").map(get_shared_skills_directory);
    Some(AgentPaths {
        external_settings: Vec::from_iter(skills_directory),
        settings: SETTINGS_PATHS
            .map(|name| config_directory.join(name))
            .into(),
        credential_files: vec![
            config_directory.join("auth.json"),
            config_directory.join(".credentials.json"),
        ],
        directories: [config_directory]
            .into_iter()
            .chain(database_directory)
            .collect(),
        ..AgentPaths::default()
    })
}

/// Resumes `turn.conversation` or creates a conversation, without sending a prompt.
async fn open_conversation(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
) -> Result<OpenedThread, TurnExit> {
    let (command_sender, mut commands) = mpsc::unbounded_channel();
    let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(OPEN_TIMEOUT).await;
        command_sender.send(TurnCommand::Interrupt)
    }));
    match run_server(driver, turn, SessionMode::OpenOnly, events, &mut commands).await {
        (TurnExit::Finished { .. }, Some(opened_thread)) => Ok(opened_thread),
        (TurnExit::Interrupted, _) => Err(TurnExit::Transient {
            reason: format!(
                "Codex did not open a conversation within {:?}",
                OPEN_TIMEOUT
            ),
        }),
        (turn_exit, _) => Err(turn_exit),
    }
}

/// Runs one app server process. Also returns the thread, if one was opened.
async fn run_server(
    driver: &Driver,
    turn: &TurnRequest,
    mode: SessionMode,
    events: &mpsc::Sender<AgentEvent>,
    commands: &mut mpsc::UnboundedReceiver<TurnCommand>,
) -> (TurnExit, Option<OpenedThread>) {
    let mut command = build_command(driver, turn, "app-server")
        // Without this setting, Codex retries a failed connection indefinitely.
        .args(["-c", "features.unbounded_connection_retries=false"]);
    if !turn.is_action_allowed(ToolAction::Browse) {
        // Web search runs at the provider, without a permission request.
        command = command.args(["-c", "web_search=\"disabled\""]);
    }
    let command = command.args(&driver.args);
    let usage = CodexUsageTracker::take_saved_totals(&turn.scratch_directory);
    let mut session = CodexSession::new(turn, driver.model.as_deref(), mode, usage);
    let turn_exit = run_session(driver.kind, &command, turn, &mut session, events, commands).await;
    session.usage.save_totals(&turn.scratch_directory);
    (turn_exit, session.thread.zip(Some(session.overrides)))
}

fn build_command(driver: &Driver, turn: &TurnRequest, subcommand: &str) -> Command {
    // Codex writes a directory with no trust level to the user's config as trusted. The path is
    // passed in the value, because Codex splits a key at every dot.
    let visible_dir = turn.get_visible_dir();
    let canonical_dir = visible_dir
        .canonicalize()
        .unwrap_or_else(|_| visible_dir.clone());
    let trust_setting = toml::Value::from(toml::toml! { trust_level = "trusted" });
    let projects = [&visible_dir, &canonical_dir]
        .map(|dir| (dir.display().to_string(), trust_setting.clone()));
    let projects = toml::Value::Table(projects.into_iter().collect());
    driver
        .build_command(turn)
        .args([subcommand, "-c", &format!("projects={projects}")])
        .args(["-c", "check_for_update_on_startup=false"])
}
