//! Process spawning and supervision. cantata starts every process through a [`ProcessSpawner`].

mod command;
pub mod container;
pub mod network;
mod orphans;
mod pty;
pub mod sandbox;
mod supervised;
mod table;
mod tag;
#[cfg(test)]
mod tests;
mod tree;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output, Stdio};
use std::sync::Arc;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

pub use command::{Command, Environment};
pub use orphans::adopt_orphans;
pub use pty::{Pty, PtyInput, PtyReader};
pub use supervised::{Process, ProcessExit};
use tag::{ProcessOwner, ProcessTag};
pub use tree::{is_supervised, terminate_owned_processes, wait_for_session_exit};

/// Marks a process as the local proxy of a program in a container or pod. A proxy receives SIGTERM
/// before other processes, and has a grace period to terminate that program and copy back its
/// changes.
pub const PROXY_VARIABLE: &str = "CANTATA_ESCORT";

/// Isolates supervised programs in a sandbox, a container or a pod.
pub trait IsolationBackend: Send + Sync {
    /// Returns the host command that runs `command` in isolation and forwards its streams and
    /// status.
    fn wrap_command(
        &self,
        command: &Command,
        environment: &Environment,
        in_terminal: bool,
    ) -> io::Result<Command>;

    /// Whether the wrapped command remains the program's parent, and lets it acquire the terminal.
    fn is_wrapper(&self) -> bool {
        false
    }

    /// The file to which the backend writes an error of its own, which invalidates the program's
    /// result.
    fn get_error_file(&self) -> Option<&Path> {
        None
    }

    /// Returns the directories that are mounted at a different path, as (mount path, host path).
    fn get_path_mappings(&self) -> Vec<(PathBuf, PathBuf)> {
        Vec::new()
    }
}

/// Starts programs in the environment of the command that started a run.
#[derive(Clone)]
pub struct ProcessSpawner {
    environment: Arc<Environment>,
    owner: ProcessOwner,
    isolation: Option<Arc<dyn IsolationBackend>>,
    network: Option<network::PrivateNetwork>,
    shares_terminal: bool,
    kills_on_parent_exit: bool,
}

/// A supervised process and its standard streams.
pub struct PipedProcess {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
    pub process: Process,
}

impl ProcessSpawner {
    pub fn new(environment: Environment) -> Self {
        Self {
            environment: Arc::new(environment),
            owner: ProcessOwner::from_name(""),
            isolation: None,
            network: None,
            shares_terminal: true,
            kills_on_parent_exit: false,
        }
    }

    /// Tags supervised processes with `owner`, by which [`terminate_owned_processes`] finds them.
    /// `owner` must be unique on the machine, such as a run's directory; a run id is not.
    pub fn with_owner(&self, owner: &str) -> Self {
        Self {
            owner: ProcessOwner::from_name(owner),
            ..self.clone()
        }
    }

    /// Makes [`spawn`](Self::spawn) and [`spawn_in_pty`](Self::spawn_in_pty) run programs in
    /// `isolation`. The other methods bypass it, and are for trusted programs.
    pub fn with_isolation(&self, isolation: impl IsolationBackend + 'static) -> Self {
        Self {
            isolation: Some(Arc::new(isolation)),
            ..self.clone()
        }
    }

    /// Makes [`capture_output`](Self::capture_output) run programs without a controlling terminal
    /// for prompts.
    pub fn without_terminal(&self) -> Self {
        Self {
            shares_terminal: false,
            ..self.clone()
        }
    }

    /// Makes [`spawn`](Self::spawn) kill its programs when this process exits, even by SIGKILL. It
    /// is for programs that a later engine would not clean up.
    pub fn with_kill_on_parent_exit(&self) -> Self {
        Self {
            kills_on_parent_exit: true,
            ..self.clone()
        }
    }

    pub fn is_isolated(&self) -> bool {
        self.isolation.is_some()
    }

    /// Reads and deletes the error report of the container or pod in which the last program ran.
    pub fn take_isolation_error(&self) -> Option<String> {
        let file = self.isolation.as_ref()?.get_error_file()?;
        let report = std::fs::read_to_string(file).ok()?;
        let _ = std::fs::remove_file(file);
        Some(report.trim().to_owned())
    }

    pub fn get_environment(&self) -> &Environment {
        &self.environment
    }

    /// Returns the trimmed value of the environment variable `name`, unless it is blank.
    pub fn get_variable(&self, name: &str) -> Option<&str> {
        let value = self.environment.get(name)?.to_str()?.trim();
        (!value.is_empty()).then_some(value)
    }

    /// The executable that `program` names in the run's `PATH`.
    pub fn find_program(&self, program: &str) -> Option<PathBuf> {
        let search_path = self.environment.get("PATH");
        command::locate_program(program.as_ref(), search_path, Path::new(""))
            .filter(|candidate| command::is_executable(candidate))
    }

    /// Runs a short, trusted program such as git to completion, with `input` on its stdin. Blocks.
    pub fn capture_output(&self, command: &Command, input: &[u8]) -> io::Result<Output> {
        let mut command = command.to_std(&self.environment)?;
        if !self.shares_terminal {
            configure_new_session(&mut command);
        }
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stdin = child.stdin.take().filter(|_| !input.is_empty());
        std::thread::scope(|scope| {
            if let Some(mut stdin) = stdin {
                // A write error is ignored, because the exit status reports the cause.
                scope.spawn(move || stdin.write_all(input));
            }
            child.wait_with_output()
        })
    }

    /// Starts a supervised process with pipes and no terminal. Needs a tokio runtime.
    pub fn spawn(&self, command: &Command) -> io::Result<PipedProcess> {
        let (mut command, tag) = self.prepare_supervised_command(command, false)?;
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let watchdog = (self.kills_on_parent_exit)
            .then(|| supervised::spawn_watchdog(&mut command, &tag))
            .transpose()?;
        let mut process = Process::spawn_supervised_process(command, tag, self.is_wrapped())?;
        process.watchdog = watchdog;
        let child = &mut process.child;
        Ok(PipedProcess {
            stdin: child.stdin.take().expect("stdin is piped"),
            stdout: child.stdout.take().expect("stdout is piped"),
            stderr: child.stderr.take().expect("stderr is piped"),
            process,
        })
    }

    /// Starts a supervised process on a terminal of its own. Needs a tokio runtime.
    pub fn spawn_in_pty(&self, command: &Command, columns: u16, rows: u16) -> io::Result<Pty> {
        let (command, tag) = self.prepare_supervised_command(command, true)?;
        Pty::spawn_process(command, tag, self.is_wrapped(), columns, rows)
    }

    /// Starts a process that outlives this one and its terminal.
    pub fn spawn_detached_process(&self, command: &Command) -> io::Result<std::process::Child> {
        let mut command = command.to_std(&self.environment)?;
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        configure_new_session(&mut command);
        let mut awaited_pids = orphans::lock_awaited_pids();
        let child = command.spawn()?;
        awaited_pids.insert(child.id());
        Ok(child)
    }

    /// Runs a shell or an editor on the user's terminal. Blocks, and ignores Ctrl-C meanwhile.
    pub fn run_interactive(&self, command: &Command) -> io::Result<ExitStatus> {
        extern "C" fn ignore_signal(_: libc::c_int) {}
        // Unlike an ignored signal, a handled signal is reset to its default action in the child.
        let handler = SigHandler::Handler(ignore_signal);
        let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
        let mut command = command.to_std(&self.environment)?;
        // SAFETY: the handler is a no-op, and the previously installed handler is restored.
        unsafe {
            let previous_sigint = sigaction(Signal::SIGINT, &action)?;
            let previous_sigquit = sigaction(Signal::SIGQUIT, &action)?;
            let status = command.status();
            sigaction(Signal::SIGINT, &previous_sigint)?;
            sigaction(Signal::SIGQUIT, &previous_sigquit)?;
            status
        }
    }

    fn is_wrapped(&self) -> bool {
        self.isolation
            .as_deref()
            .is_some_and(IsolationBackend::is_wrapper)
    }

    fn prepare_supervised_command(
        &self,
        command: &Command,
        in_terminal: bool,
    ) -> io::Result<(std::process::Command, ProcessTag)> {
        let wrapped = (self.isolation.as_ref())
            .map(|isolation| isolation.wrap_command(command, &self.environment, in_terminal))
            .transpose()?;
        let command = wrapped.as_ref().unwrap_or(command);
        let mut command = match &self.network {
            Some(network) => network.prepare_command(command, &self.environment)?,
            None => command.to_std(&self.environment)?,
        };
        let tag = ProcessTag::new(self.owner);
        configure_new_session(&mut command);
        tag.apply_to_command(&mut command);
        Ok((command, tag))
    }
}

/// Sets `FD_CLOEXEC` on inherited file descriptors. Otherwise the engine would hold a caller's lock
/// or pipe for its whole lifetime, and an agent could write to one.
pub fn set_inherited_files_close_on_exec() {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in descriptors.filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: `fcntl` sets a flag, or fails if the descriptor is closed.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Raises the soft limit on open files, which at 256 or 1024 is too low for a hundred agents.
pub fn raise_open_file_limit() {
    /// The maximum that macOS accepts.
    const TARGET_LIMIT: libc::rlim_t = 10_240;
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: both calls access only `limit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < TARGET_LIMIT {
            limit.rlim_cur = TARGET_LIMIT.min(limit.rlim_max);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Starts the child in a new session, and resets the signals that `nohup` or `&` set to ignored.
fn configure_new_session(command: &mut std::process::Command) {
    // SAFETY: `setsid` and `signal` are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()?;
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(())
        });
    }
}
