//! The driver for any program. The program receives a terminal and a prompt file, and its exit ends
//! the turn.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{AgentEvent, Driver, TurnCommand, TurnExit, TurnRequest};
use crate::base::text::to_single_line;
use crate::config::agent::AgentKind;
use crate::infra::process::{Command, Process, Pty, PtyInput, PtyReader};

/// The read timeout after the turn's last process has exited. An unrelated process, such as an SSH
/// control master, may keep the terminal open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn run_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let mut command = driver
        .build_command(turn)
        .args(&driver.args)
        .env("CANTATA_PROMPT_FILE", &turn.prompt_file);
    for (name, value) in [
        ("CANTATA_MODEL", &driver.model),
        ("CANTATA_SKILL", &turn.skill),
    ] {
        if let Some(value) = value {
            command = command.env(name, value);
        }
    }
    run_in_terminal(driver.kind, &command, turn, events, commands).await
}

/// Runs a command in a terminal until it exits or is interrupted.
pub(super) async fn run_in_terminal(
    kind: AgentKind,
    command: &Command,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let Pty {
        mut reader,
        input,
        mut process,
    } = match turn
        .host
        .spawn_in_pty(command, turn.terminal_size.0, turn.terminal_size.1)
    {
        Ok(pty) => pty,
        Err(error) => return TurnExit::from_spawn_error(command, &error, kind.get_install_hint()),
    };
    let _ = events.send(AgentEvent::Terminal(input.clone())).await;
    let exit_token = CancellationToken::new();
    let supervise = async {
        let turn_exit = supervise_process(
            &mut process,
            &input,
            turn.cpu_sample_interval,
            events,
            commands,
        )
        .await;
        process.terminate_tree().await;
        exit_token.cancel();
        turn_exit
    };
    // `reader` stays open after end of file: closing the terminal would send SIGHUP to a program
    // that has only redirected its streams.
    tokio::join!(supervise, forward_output(&mut reader, events, &exit_token)).0
}

async fn supervise_process(
    process: &mut Process,
    input: &PtyInput,
    sample_interval: Option<Duration>,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let mut ticks = 0;
    loop {
        tokio::select! {
            () = tokio::time::sleep(sample_interval.unwrap_or_default()), if sample_interval.is_some() => {
                let previous_ticks = std::mem::replace(&mut ticks, process.read_cpu_ticks().await);
                // One tick per second is 1% of a core, which is the threshold for an idle program.
                if ticks.abs_diff(previous_ticks) > sample_interval.unwrap_or_default().as_secs() {
                    let _ = events.send(AgentEvent::Heartbeat).await;
                }
            }
            exit = process.wait() => return match exit {
                Ok(exit) if exit.is_success() => TurnExit::Finished { summary: String::new() },
                Ok(exit) => TurnExit::Failed { reason: format!("the agent ended with {exit}") },
                Err(error) => TurnExit::Transient { reason: format!("cannot wait for the agent's process: {error}") },
            },
            turn_command = commands.recv() => match turn_command {
                Some(TurnCommand::Message(text)) => input.send_bytes((to_single_line(&text) + "\r").into_bytes()),
                Some(TurnCommand::Reply { .. }) => {}
                Some(TurnCommand::Interrupt) | None => return TurnExit::Interrupted,
            },
        }
    }
}

async fn forward_output(
    reader: &mut PtyReader,
    events: &mpsc::Sender<AgentEvent>,
    exit_token: &CancellationToken,
) {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let drain_timeout = async {
            exit_token.cancelled().await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        let byte_count = tokio::select! {
            biased;
            read = reader.read(&mut buffer) => read.unwrap_or(0),
            () = drain_timeout => 0,
        };
        if byte_count == 0 {
            return;
        }
        let _ = events
            .send(AgentEvent::Output(buffer[..byte_count].to_vec()))
            .await;
    }
}
