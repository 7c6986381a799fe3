//! Runs a protocol session over JSON Lines on an agent's stdin and stdout.

use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::background::{BackgroundTask, Decision, Supervisor};
use super::line_reader::LineReader;
use super::{AgentEvent, TurnCommand, TurnExit, TurnRequest};
use crate::base::text::{to_single_line, truncate_to_width};
use crate::config::agent::AgentKind;
use crate::infra::process::{Command, PipedProcess, Process, ProcessExit};

/// The time that a CLI has to report the cost of an interrupted turn, or to save its conversation
/// and exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const BACKGROUND_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The sans-I/O state machine of one turn. Its output is buffered in a [`PendingOutput`].
pub(super) trait ProtocolSession {
    /// Handles one line. `message` is null if the line was not valid JSON.
    fn handle_message(&mut self, message: Value);
    fn handle_command(&mut self, turn_command: TurnCommand);
    fn take_outbox(&mut self) -> PendingOutput;
    /// Whether the CLI has opened a conversation.
    fn has_started(&self) -> bool;
    /// Whether the model has stopped. Its background tasks may prevent the turn from ending.
    fn is_finished(&self) -> bool;
    /// The running background tasks that the protocol reports.
    fn list_background_tasks(&self) -> Vec<BackgroundTask> {
        Vec::new()
    }
    /// Whether the CLI may have a pending notification to the model about an ended background task.
    fn is_notification_pending(&self) -> bool {
        false
    }
    /// Sends `text` to an idle model, without recording it as a user message.
    fn send_prompt(&mut self, _text: String) {}
    /// Whether closing its stdin causes the CLI to exit.
    fn will_exit(&self) -> bool;
    /// Returns `None` if the turn has no result, as when the CLI exits in the middle of it.
    fn get_turn_exit(&self) -> Option<TurnExit>;
}

/// Buffered `messages` for the CLI and `events` for the engine.
#[derive(Default)]
pub(super) struct PendingOutput {
    pub messages: Vec<Value>,
    pub events: Vec<AgentEvent>,
}

/// Runs `command` with `session`, and returns after all of its processes have exited.
pub(super) async fn run_session(
    kind: AgentKind,
    command: &Command,
    turn: &TurnRequest,
    session: &mut impl ProtocolSession,
    events: &mpsc::Sender<AgentEvent>,
    commands: &mut mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let PipedProcess {
        stdin,
        stdout,
        stderr,
        mut process,
    } = match turn.host.spawn(command) {
        Ok(piped) => piped,
        Err(error) => return TurnExit::from_spawn_error(command, &error, kind.get_install_hint()),
    };
    let (message_sender, message_receiver) = mpsc::unbounded_channel();
    let _writer = AbortOnDropHandle::new(tokio::spawn(write_messages(stdin, message_receiver)));
    let last_stderr_line = AbortOnDropHandle::new(tokio::spawn(read_last_line(stderr)));
    let mut stdout_reader = LineReader::new(stdout);
    let supervisor = Supervisor::new(kind, turn);
    let abort = exchange_messages(
        session,
        supervisor,
        &mut process,
        message_sender,
        &mut stdout_reader,
        events,
        commands,
    )
    .await;
    if session.has_started() {
        // Later sends fail, which signals to the sender that the turn has ended.
        commands.close();
    }
    let _drain = AbortOnDropHandle::new(tokio::spawn(async move {
        while stdout_reader.read_line().await.is_some() {}
    }));
    let exit_timeout = if session.will_exit() {
        EXIT_TIMEOUT
    } else {
        Duration::ZERO
    };
    let _ = timeout(exit_timeout, process.wait()).await;
    process.terminate_tree().await;
    let turn_exit = match abort {
        None => session.get_turn_exit(),
        Some(Abort::Interrupted) => Some(TurnExit::Interrupted),
        Some(Abort::Timeout(reason)) => Some(TurnExit::Unfinished { reason }),
        Some(Abort::Exited) => None,
    };
    if let Some(turn_exit) = turn_exit {
        return turn_exit;
    }
    let exit = timeout(EXIT_TIMEOUT, process.wait())
        .await
        .ok()
        .and_then(Result::ok);
    let last_stderr_line = timeout(EXIT_TIMEOUT, last_stderr_line)
        .await
        .ok()
        .and_then(Result::ok);
    classify_exit(
        kind,
        exit,
        &last_stderr_line.unwrap_or_default(),
        session.has_started(),
    )
}

/// Why a turn ended before its background tasks did, although its model had finished.
enum Abort {
    Interrupted,
    Timeout(String),
    Exited,
}

/// Exchanges messages until the turn ends or the CLI exits, then closes its stdin.
async fn exchange_messages(
    session: &mut impl ProtocolSession,
    mut supervisor: Supervisor,
    process: &mut Process,
    message_sender: mpsc::UnboundedSender<Value>,
    stdout_reader: &mut LineReader<ChildStdout>,
    events: &mpsc::Sender<AgentEvent>,
    commands: &mut mpsc::UnboundedReceiver<TurnCommand>,
) -> Option<Abort> {
    let mut deadline = None;
    let mut has_exited = false;
    loop {
        let PendingOutput {
            messages,
            events: new_events,
        } = session.take_outbox();
        for event in &new_events {
            supervisor.jobs.observe_event(event, process).await;
        }
        for message in messages {
            // A send error is ignored, because the exit status reports the cause.
            let _ = message_sender.send(message);
        }
        for event in new_events {
            let _ = events.send(event).await;
        }
        let is_waiting = match supervisor.poll_session(session, process, events).await {
            Decision::Continue => false,
            Decision::Wait => true,
            Decision::Prompt(text) => {
                session.send_prompt(text);
                continue;
            }
            Decision::Timeout(reason) => return Some(Abort::Timeout(reason)),
        };
        if session.is_finished()
            && !is_waiting
            && (deadline.is_some() || !session.has_started() || commands.is_empty())
        {
            return None;
        }
        tokio::select! {
            biased;
            turn_command = commands.recv(), if deadline.is_none() => {
                let turn_command = turn_command.unwrap_or(TurnCommand::Interrupt);
                if turn_command == TurnCommand::Interrupt {
                    if is_waiting {
                        return Some(Abort::Interrupted);
                    }
                    deadline = Some(Instant::now() + EXIT_TIMEOUT);
                }
                session.handle_command(turn_command);
            }
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return None,
            line = stdout_reader.read_line() => match line {
                Some(line) => session.handle_message(serde_json::from_slice(&line).unwrap_or_default()),
                None => return is_waiting.then_some(Abort::Exited),
            },
            // Descendants of the exited process may keep its stdout open.
            _ = process.wait(), if !has_exited => {
                has_exited = true;
                process.terminate_tree().await;
                if is_waiting {
                    return Some(Abort::Exited);
                }
            }
            () = sleep(BACKGROUND_POLL_INTERVAL), if is_waiting => {}
        }
    }
}

async fn write_messages(
    mut stdin: ChildStdin,
    mut message_receiver: mpsc::UnboundedReceiver<Value>,
) -> std::io::Result<()> {
    while let Some(message) = message_receiver.recv().await {
        stdin.write_all(format!("{message}\n").as_bytes()).await?;
    }
    Ok(())
}

pub(super) async fn read_last_line(stderr: ChildStderr) -> String {
    let mut lines = LineReader::new(stderr);
    let mut last_line = Vec::new();
    while let Some(line) = lines.read_line().await {
        if !line.trim_ascii().is_empty() {
            last_line = line;
        }
    }
    truncate_to_width(&to_single_line(&String::from_utf8_lossy(&last_line)), 400)
}

/// Classifies a process exit in the middle of a turn, from `exit` and `last_stderr_line`.
pub(super) fn classify_exit(
    kind: AgentKind,
    exit: Option<ProcessExit>,
    last_stderr_line: &str,
    has_started: bool,
) -> TurnExit {
    let status = exit.map_or("no status".to_owned(), |exit| exit.to_string());
    let separator = if last_stderr_line.is_empty() {
        ""
    } else {
        ": "
    };
    let reason = format!(
        "{} ended with {status}{separator}{last_stderr_line}",
        kind.get_title()
    );
    // A wrapper script reports a signal as a status above 128.
    let is_startup_error = !has_started
        && exit
            .and_then(|exit| exit.get_code())
            .is_some_and(|code| code < 128);
    if is_startup_error {
        TurnExit::Unusable {
            reason: format!("{reason}. {}", kind.get_install_hint()),
        }
    } else {
        TurnExit::Transient { reason }
    }
}

/// Returns `field` as a string, which is empty if the field is missing.
pub(super) fn get_text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// Iterates over the array `field`. A missing field yields no items.
pub(super) fn get_items(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}
