//! A network namespace for each confined program, without privileges and without a relay.
//!
//! bubblewrap creates a namespace that has only a loopback interface. A seccomp filter suspends each
//! system call that takes a socket address, and a supervisor thread in this process routes it. For
//! a destination outside the namespace, the supervisor replaces the program's socket with one from
//! the host's namespace, so data never passes through the supervisor.

mod caller;
mod interface;
mod routing;
mod seccomp;
mod socket;
mod supervisor;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::PrivateNetwork;
use crate::infra::process::sandbox::SandboxRules;
use crate::infra::process::{Command, Environment, IsolationBackend, ProcessSpawner};
use supervisor::Supervisor;

impl PrivateNetwork {
    /// Converts `command`, which runs bubblewrap, and starts its supervisor.
    pub(in crate::infra::process) fn prepare_command(
        &self,
        command: &Command,
        environment: &Environment,
    ) -> io::Result<std::process::Command> {
        self.start_supervisor(command, environment, Arc::default())
    }

    /// The supervisor sets `is_configured` once it has configured the namespace. It exits after the
    /// last filtered process, or when the result is dropped without having been spawned.
    fn start_supervisor(
        &self,
        command: &Command,
        environment: &Environment,
        is_configured: Arc<AtomicBool>,
    ) -> io::Result<std::process::Command> {
        let mut command = command.clone();
        command.args.insert(0, "--unshare-net".into());
        let mut command = command.to_std(environment)?;
        let (sender, receiver) = UnixStream::pair()?;
        Supervisor::new(self.clone(), environment, is_configured)?.spawn_thread(receiver)?;
        // SAFETY: `install_filter` is async-signal-safe.
        unsafe { command.pre_exec(move || seccomp::install_filter(sender.as_fd())) };
        Ok(command)
    }
}

/// Whether confined programs can have private networks on this machine, and if not, why. The first
/// call blocks while it starts a sandbox.
pub fn probe_support(host: &ProcessSpawner) -> Result<(), String> {
    static RESULT: OnceLock<Result<(), String>> = OnceLock::new();
    let probe = || {
        run_probe(host.get_environment())
            .map_err(|error| crate::base::text::to_single_line(&error.to_string()))
            .inspect_err(|reason| tracing::warn!(reason, "programs share the host's loopback"))
    };
    RESULT.get_or_init(probe).clone()
}

/// Configuring a namespace takes every kernel feature and permission that routing needs.
fn run_probe(environment: &Environment) -> io::Result<()> {
    let command = Command::from_shell_line(":", Path::new("/"));
    let command = SandboxRules::new(environment).wrap_command(&command, environment, false)?;
    let is_configured = Arc::new(AtomicBool::new(false));
    let network = PrivateNetwork::default();
    let output = (network.start_supervisor(&command, environment, Arc::clone(&is_configured))?)
        .output()
        .map_err(|error| io::Error::other(format!("cannot start a seccomp listener: {error}")))?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    if !is_configured.load(Ordering::Acquire) {
        let message = "cannot inspect the system calls of a child process (ptrace is restricted)";
        return Err(io::Error::other(message));
    }
    Ok(())
}
