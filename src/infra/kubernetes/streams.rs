//! Connects this process's standard streams, and its terminal if any, to a program in a pod.

use std::io::IsTerminal;

use futures::SinkExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{Api, AttachParams, TerminalSize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy};
use tokio::signal::unix::{SignalKind, signal};

use super::PodError;
use super::remote_shell::with_large_buffers;

/// Enables raw mode if stdin is a terminal, since the pod's terminal processes the input. Returns
/// the column and row counts.
pub(super) fn enter_raw_mode() -> Option<(u16, u16)> {
    std::io::stdin().is_terminal().then_some(())?;
    crossterm::terminal::enable_raw_mode().ok()?;
    crossterm::terminal::size().ok()
}

/// Runs `script` in `pod` to completion, and returns its exit status.
pub(super) async fn run_script(
    pods: Api<Pod>,
    pod: String,
    script: String,
    uses_tty: bool,
) -> Result<u8, PodError> {
    let params = AttachParams::default().stdin(true).tty(uses_tty);
    let params = with_large_buffers(params.stderr(!uses_tty));
    let mut program = pods.exec(&pod, ["sh", &script], &params).await?;
    if let Some(mut input) = program.stdin() {
        tokio::spawn(async move {
            let _ = copy(&mut tokio::io::stdin(), &mut input).await;
            input.shutdown().await
        });
    }
    if let Some(mut size_sender) = program.terminal_size() {
        let mut resize_signals = signal(SignalKind::window_change())?;
        tokio::spawn(async move {
            while let Ok((width, height)) = crossterm::terminal::size()
                && size_sender
                    .send(TerminalSize { width, height })
                    .await
                    .is_ok()
            {
                resize_signals.recv().await;
            }
        });
    }
    tokio::try_join!(
        forward_stream(program.stdout(), tokio::io::stdout()),
        forward_stream(program.stderr(), tokio::io::stderr()),
    )?;
    let status = program
        .take_status()
        .expect("the status is taken only once")
        .await;
    parse_exit_status(
        status.ok_or_else(|| PodError::new_transient("the connection to it was closed"))?,
    )
}

async fn forward_stream(
    from: Option<impl AsyncRead + Unpin>,
    mut to: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    match from {
        Some(mut from) => copy(&mut from, &mut to).await.map(drop),
        None => Ok(()),
    }
}

fn parse_exit_status(status: Status) -> Result<u8, PodError> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let causes = status.details.and_then(|details| details.causes);
    let mut causes = causes.into_iter().flatten();
    let code = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"));
    let code = code.and_then(|cause| cause.message?.parse().ok());
    code.ok_or_else(|| PodError::new_transient(status.message.unwrap_or_default()))
}
