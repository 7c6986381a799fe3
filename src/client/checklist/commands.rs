//! Runs the checks and commands of a standalone checklist in the user's checkout.

use std::io;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use crate::base::text::strip_control_characters;
use crate::client::Workspace;
use crate::domain::gate::ReviewVerdict;
use crate::infra::process::{Command, PipedProcess};

const MAX_OUTPUT_LINES: usize = 60;
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// The timeout for reading output after the command exits, in case an unrelated process holds its
/// pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

impl Workspace {
    /// Runs each of `command_lines` in a shell, in order, stopping at the first that fails or
    /// exceeds `timeout`, or when `cancellation` is cancelled. All processes of a command are
    /// terminated when it exits.
    pub(super) async fn run_commands(
        &self,
        command_lines: &[String],
        checklist_name: &str,
        timeout: Duration,
        cancellation: &CancellationToken,
    ) -> io::Result<Vec<ReviewVerdict>> {
        let mut verdicts = Vec::new();
        for command_line in command_lines {
            // The outer shell redirects first, so that a syntax error in `command_line` is captured
            // too.
            let command = Command::from_shell_line(r#"exec sh -c "$1" 2>&1"#, self.get_checkout())
                .args(["sh", command_line])
                .env("CANTATA_RUN", checklist_name);
            let child = self
                .repo
                .get_spawner()
                .with_kill_on_parent_exit()
                .spawn(&command)?;
            let failure = wait_for_failure(child, timeout, cancellation).await?;
            let has_failed = failure.is_some();
            verdicts.push(ReviewVerdict::from_command(command_line, failure));
            if has_failed {
                break;
            }
        }
        Ok(verdicts)
    }
}

/// Waits for `child`. Returns the tail of its output and the cause of its failure, or `None` if it
/// succeeds.
async fn wait_for_failure(
    child: PipedProcess,
    timeout: Duration,
    cancellation: &CancellationToken,
) -> io::Result<Option<String>> {
    let PipedProcess {
        stdin,
        mut stdout,
        mut process,
        ..
    } = child;
    drop(stdin);
    let mut output = Vec::new();
    let exit_signal = CancellationToken::new();
    let supervise_process = async {
        let exit = tokio::time::timeout(timeout, process.wait());
        let exit = cancellation.run_until_cancelled(exit).await;
        process.terminate_tree().await;
        exit_signal.cancel();
        exit.and_then(Result::ok)
    };
    let read_output = async {
        while stdout
            .read_buf(&mut output)
            .await
            .is_ok_and(|byte_count| byte_count > 0)
        {
            if output.len() > 2 * MAX_OUTPUT_BYTES {
                output.drain(..MAX_OUTPUT_BYTES);
            }
        }
    };
    let drain_output = async {
        tokio::select! {
            () = read_output => {}
            () = async { exit_signal.cancelled().await; tokio::time::sleep(DRAIN_TIMEOUT).await } => {}
        }
    };
    let cause = match tokio::join!(supervise_process, drain_output)
        .0
        .transpose()?
    {
        Some(exit) if exit.is_success() => return Ok(None),
        Some(exit) => exit.to_string(),
        None => format!(
            "terminated after {}, which is the `timeout` in the config",
            humantime::format_duration(timeout)
        ),
    };
    let output = strip_control_characters(&String::from_utf8_lossy(&output));
    let lines = Vec::from_iter(output.lines());
    let tail = lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..].join("\n");
    Ok(Some(format!("{tail}\n[{cause}]").trim_start().to_owned()))
}
