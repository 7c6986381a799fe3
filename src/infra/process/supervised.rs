//! A supervised process, which can be terminated together with its descendants.

use std::collections::HashSet;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitStatus, Stdio};
use std::{fmt, io};

use super::tag::ProcessTag;
use super::{orphans, table, tree};

/// A running program. Dropping it without [`terminate_tree`](Self::terminate_tree) terminates it on
/// a background thread.
pub struct Process {
    pub(super) child: tokio::process::Child,
    pid: u32,
    tag: ProcessTag,
    is_wrapped: bool,
    is_terminated: bool,
    pub(super) watchdog: Option<tokio::process::Child>,
}

impl Process {
    pub(super) fn spawn_supervised_process(
        command: std::process::Command,
        tag: ProcessTag,
        is_wrapped: bool,
    ) -> io::Result<Self> {
        let mut awaited_pids = orphans::lock_awaited_pids();
        let child = tokio::process::Command::from(command).spawn()?;
        let pid = child.id().expect("nothing has waited for it yet");
        awaited_pids.insert(pid);
        Ok(Self {
            child,
            pid,
            tag,
            is_wrapped,
            is_terminated: false,
            watchdog: None,
        })
    }

    pub fn get_pid(&self) -> u32 {
        self.pid
    }

    /// Waits for the program to exit; its descendants may keep running. Cancel-safe and repeatable.
    pub async fn wait(&mut self) -> io::Result<ProcessExit> {
        let status = self.child.wait().await?;
        Ok(ProcessExit(match status.code() {
            // Like a shell, the wrapper reports termination by a signal as 128 plus the signal
            // number.
            Some(code @ 129..160) if self.is_wrapped => ExitStatus::from_raw(code - 128),
            _ => status,
        }))
    }

    /// Terminates the program and its descendants with SIGTERM, and with SIGKILL one second later.
    pub async fn terminate_tree(&mut self) {
        if self.is_terminated {
            return;
        }
        let is_member = self.build_membership_predicate();
        // The task fails only during runtime shutdown, in which case `drop` terminates the
        // processes.
        self.is_terminated = tokio::task::spawn_blocking(|| tree::terminate_processes(is_member))
            .await
            .is_ok();
        // Reaps the child, whose exit status `wait` then returns.
        let _ = self.child.try_wait();
    }

    /// Returns the CPU time of the program and its descendants, in clock ticks.
    pub async fn read_cpu_ticks(&self) -> u64 {
        let is_member = self.build_membership_predicate();
        tokio::task::spawn_blocking(|| tree::sum_cpu_ticks(is_member))
            .await
            .unwrap_or_default()
    }

    /// The ids of the program and its descendants that are running.
    pub async fn list_pids(&self) -> HashSet<u32> {
        let is_member = self.build_membership_predicate();
        tokio::task::spawn_blocking(|| tree::list_running_pids(is_member))
            .await
            .unwrap_or_default()
    }

    fn build_membership_predicate(&self) -> impl Fn(u32) -> bool + Send + use<> {
        let leader_pid = self.pid;
        let tag = self.tag.clone();
        // After the leader is reaped, a process with its pid belongs to an unrelated session.
        let is_pid_reused =
            self.child.id().is_none() && table::get_session_id(leader_pid).is_some();
        move |pid| {
            !is_pid_reused && table::get_session_id(pid) == Some(leader_pid)
                || tag.matches_process(pid)
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        orphans::lock_awaited_pids().remove(&self.pid);
        if !self.is_terminated {
            let is_member = self.build_membership_predicate();
            if let Err(error) =
                std::thread::Builder::new().spawn(|| tree::terminate_processes(is_member))
            {
                tracing::warn!(%error, pid = self.pid, "cannot end a dropped process");
            }
        }
    }
}

/// Spawns a shell that kills the program's process group when its stdin closes, which happens on
/// any exit of this process. The shell has `tag`, so it is terminated with the program.
///
/// The child writes its pid to the shell before `exec`, so it never runs without the watchdog.
pub(super) fn spawn_watchdog(
    program: &mut std::process::Command,
    tag: &ProcessTag,
) -> io::Result<tokio::process::Child> {
    let mut command = std::process::Command::new("/bin/sh");
    let script = r#"read -r group || exit; read -r line; kill -s KILL -- "-$group""#;
    command
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    super::configure_new_session(&mut command);
    tag.apply_to_command(&mut command);
    let shell = tokio::process::Command::from(command).spawn()?;
    let pipe = shell.stdin.as_ref().expect("stdin is piped").as_raw_fd();
    // SAFETY: formatting a number on the stack and `write` are safe between fork and exec.
    unsafe {
        program.pre_exec(move || {
            let mut line = io::Cursor::new([0; 16]);
            writeln!(line, "{}", std::process::id())?;
            libc::write(
                pipe,
                line.get_ref().as_ptr().cast(),
                line.position() as usize,
            );
            Ok(())
        });
    }
    Ok(shell)
}

/// The exit status of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessExit(ExitStatus);

impl ProcessExit {
    pub fn is_success(&self) -> bool {
        self.0.success()
    }

    /// Returns the exit code, or `None` if a signal terminated the program.
    pub fn get_code(&self) -> Option<i32> {
        self.0.code()
    }
}

impl fmt::Display for ProcessExit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.signal() {
            Some(signal) => write!(formatter, "signal {signal}"),
            None => write!(
                formatter,
                "exit status {}",
                self.get_code().unwrap_or_default()
            ),
        }
    }
}
