//! The driver for Aider, which has no protocol: it runs once per prompt, and its text output is
//! parsed.

mod conversation;
mod failure;
mod output_parser;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::command::run_in_terminal;
use super::transport::read_last_line;
use super::{AgentEvent, AgentPaths, Driver, TurnCommand, TurnExit, TurnRequest};
use crate::base::transcript::TranscriptEntry;
use crate::infra::agent::NEW_CONVERSATION_NOTICE;
use crate::infra::process::{Command, Environment, PipedProcess};
use conversation::AiderConversation;
use output_parser::AiderOutputParser;

/// The time that Aider has to exit after it closes stdout.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings files that Aider reads from the home directory.
const SETTINGS_FILES: [&str; 4] = [
    ".aider.conf.yml",
    ".aider.model.metadata.json",
    ".aider.model.settings.yml",
    ".env",
];

/// Flags that stop Aider from committing, editing `.gitignore` or updating itself.
const BASE_FLAGS: [&str; 11] = [
    "--no-auto-commits",
    "--no-dirty-commits",
    "--no-gitignore",
    "--no-check-update",
    "--no-show-release-notes",
    "--no-show-model-warnings",
    "--no-analytics",
    "--no-gui",
    "--no-watch-files",
    "--restore-chat-history",
    // A longer history is summarized by a model, at a cost that Aider does not report.
    "--max-chat-history-tokens=10000000",
];

/// Flags for running without an interactive user.
const HEADLESS_FLAGS: [&str; 9] = [
    "--no-pretty",
    "--no-fancy-input",
    "--no-detect-urls",
    // Suggested commands, such as starting a server, are meant for the user, and the model never
    // receives their output.
    "--no-suggest-shell-commands",
    "--no-auto-lint",
    "--no-auto-test",
    "--no-notifications",
    // The tokens of a streamed reply are only estimated.
    "--no-stream",
    // Logs each model call with its exact tokens and cost. No analytics are uploaded.
    "--analytics-log=/dev/stdout",
];

pub(super) async fn run_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let conversation = match open_conversation(turn, events).await {
        Ok(conversation) => conversation,
        Err(error) => return build_write_error(&error),
    };
    let mut prompt = conversation.build_initial_prompt(turn);
    let mut parser = AiderOutputParser::new(turn, &conversation);
    loop {
        let prompt_file = match conversation.write_prompt(&prompt) {
            Ok(prompt_file) => prompt_file,
            Err(error) => return build_write_error(&error),
        };
        let command = build_command(driver, turn, &conversation)
            .args(HEADLESS_FLAGS)
            .args(["--message-file".as_ref(), prompt_file.as_os_str()])
            .args(&driver.args)
            .env("PYTHONUNBUFFERED", "1")
            .env("PYTHONIOENCODING", "utf-8")
            // Aider wraps lines even when stdout is a pipe.
            .env("COLUMNS", "100000")
            // With `yes-always` in the user's config, Aider would open web pages in a browser.
            .env("BROWSER", "true");
        let turn_exit =
            run_prompt(driver, &command, turn, &mut parser, events, &mut commands).await;
        if !matches!(turn_exit, TurnExit::Finished { .. }) {
            return turn_exit;
        }
        while let Ok(turn_command) = commands.try_recv() {
            parser.handle_command(turn_command);
        }
        if parser.messages.is_empty() {
            return turn_exit;
        }
        forward_events(&mut parser, events).await;
        if parser.has_early_exit() {
            return TurnExit::Interrupted;
        }
        prompt = std::mem::take(&mut parser.messages).join("\n\n");
    }
}

/// Runs the agent's interactive UI on `turn.conversation` until the user exits it.
pub(super) async fn run_interactive_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let conversation = match open_conversation(turn, events).await {
        Ok(conversation) => conversation,
        Err(error) => return build_write_error(&error),
    };
    let log_path = conversation.get_file_path("events.jsonl");
    let _ = std::fs::remove_file(&log_path);
    let command = build_command(driver, turn, &conversation)
        .args(["--analytics-log".as_ref(), log_path.as_os_str()])
        .args(&driver.args);
    let turn_exit = run_in_terminal(driver.kind, &command, turn, events, commands).await;
    let mut parser = AiderOutputParser::new(turn, &conversation);
    parser.parse_output(&crate::base::fs::read_untrusted_file(&log_path).unwrap_or_default());
    forward_events(&mut parser, events).await;
    turn_exit
}

pub(super) fn find_agent_paths(environment: &Environment) -> Option<AgentPaths> {
    let home = Path::new(environment.get("HOME")?);
    // Aider loads this file as environment variables, which can set any of its options.
    let oauth_keys_file = home.join(".aider/oauth-keys.env");
    Some(AgentPaths {
        directories: vec![home.join(".aider")],
        external_settings: SETTINGS_FILES.map(|name| home.join(name)).into(),
        settings: vec![oauth_keys_file.clone()],
        credential_files: vec![oauth_keys_file, home.join(".aider.conf.yml")],
        ..AgentPaths::default()
    })
}

async fn open_conversation(
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
) -> io::Result<AiderConversation> {
    let conversation = AiderConversation::open(turn)?;
    if turn.conversation.is_some() && conversation.is_new {
        let text = NEW_CONVERSATION_NOTICE.into();
        let _ = events
            .send(AgentEvent::Entry(TranscriptEntry::Notice { text }))
            .await;
    }
    let id = conversation.id.to_string();
    let _ = events.send(AgentEvent::Conversation(id)).await;
    Ok(conversation)
}

fn build_write_error(error: &io::Error) -> TurnExit {
    TurnExit::Transient {
        reason: format!("cannot write Aider's files: {error}"),
    }
}

fn build_command(driver: &Driver, turn: &TurnRequest, conversation: &AiderConversation) -> Command {
    let files = conversation.list_chat_files(&turn.dir);
    driver
        .build_command(turn)
        .args(BASE_FLAGS)
        .args(["--chat-history-file"])
        .args([conversation.get_history_path()])
        .args(["--input-history-file"])
        .args([conversation.get_file_path("input")])
        .args(files.iter().map(|file| format!("--file={file}")))
        .args(driver.model.iter().map(|model| format!("--model={model}")))
        // If git has no user name, Aider writes one to the repository's config.
        .env(
            "GIT_CONFIG_PARAMETERS",
            "'user.name=Aider' 'user.email=aider@localhost'",
        )
}

/// Runs Aider for one prompt, and returns after all of its processes have exited.
async fn run_prompt(
    driver: &Driver,
    command: &Command,
    turn: &TurnRequest,
    parser: &mut AiderOutputParser<'_>,
    events: &mpsc::Sender<AgentEvent>,
    commands: &mut mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let PipedProcess {
        mut stdin,
        mut stdout,
        stderr,
        mut process,
    } = match turn.host.spawn(command) {
        Ok(piped) => piped,
        Err(error) => {
            return TurnExit::from_spawn_error(command, &error, driver.kind.get_install_hint());
        }
    };
    let last_stderr_line = AbortOnDropHandle::new(tokio::spawn(read_last_line(stderr)));
    let mut buffer = vec![0; 64 << 10];
    let mut exit = None;
    while !parser.has_early_exit() {
        tokio::select! {
            biased;
            turn_command = commands.recv() => parser.handle_command(turn_command.unwrap_or(TurnCommand::Interrupt)),
            read = stdout.read(&mut buffer) => match read {
                Ok(byte_count @ 1..) => parser.parse_output(&buffer[..byte_count]),
                _ => {
                    exit = timeout(EXIT_TIMEOUT, process.wait()).await.ok().and_then(Result::ok);
                    break;
                }
            },
        }
        // A write error is ignored, because the exit status reports the cause.
        let _ = stdin
            .write_all(&std::mem::take(&mut parser.pending_stdin))
            .await;
        forward_events(parser, events).await;
    }
    // stdin stays open until Aider has exited, because it treats end of file as a confirmation.
    process.terminate_tree().await;
    drop(stdin);
    let last_stderr_line = timeout(EXIT_TIMEOUT, last_stderr_line)
        .await
        .ok()
        .and_then(Result::ok);
    let turn_exit = parser.finish_run(exit, &last_stderr_line.unwrap_or_default());
    forward_events(parser, events).await;
    turn_exit
}

async fn forward_events(parser: &mut AiderOutputParser<'_>, events: &mpsc::Sender<AgentEvent>) {
    for event in std::mem::take(&mut parser.events) {
        let _ = events.send(event).await;
    }
}
