//! Sandboxes a process and its descendants, with bubblewrap on Linux and Seatbelt on macOS.

mod bubblewrap;
mod defaults;
mod rules;
mod seatbelt;
#[cfg(test)]
mod tests;
mod view;

use std::io;
use std::path::{Path, PathBuf};

use super::{Command, Environment, IsolationBackend, ProcessSpawner};
pub(super) use bubblewrap::ROOT_CAPABILITIES;
pub use bubblewrap::build_shell_prefix;
pub use defaults::{Isolation, get_isolation_lists, matches_any_pattern};
pub use rules::{PathAccess, SandboxRules};
pub use view::{View, replace_prefix};

/// Checks that a sandbox can be created. The error contains the cause and the fix. Blocks.
pub fn probe_sandbox(host: &ProcessSpawner) -> Result<(), String> {
    let mut rules = SandboxRules::new(host.get_environment());
    rules.set_access(PathAccess::Temporary, ["/tmp"]);
    let probe_command = Command::from_shell_line(":", Path::new("/"));
    let (name, missing_hint, failure_hint) = if cfg!(target_os = "macos") {
        (
            "Seatbelt",
            seatbelt::UNAVAILABLE_HINT,
            seatbelt::UNAVAILABLE_HINT,
        )
    } else {
        (
            "bubblewrap",
            bubblewrap::INSTALL_HINT,
            bubblewrap::USER_NAMESPACE_HINT,
        )
    };
    let output = rules
        .wrap_command(&probe_command, host.get_environment(), false)
        .and_then(|command| host.capture_output(&command, b""))
        .map_err(|error| format!("{error}. {missing_hint}"))?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = crate::base::text::to_single_line(&String::from_utf8_lossy(&output.stderr));
    Err(format!(
        "{name} does not work here ({stderr}). {failure_hint}"
    ))
}

impl IsolationBackend for SandboxRules {
    fn wrap_command(
        &self,
        command: &Command,
        environment: &Environment,
        in_terminal: bool,
    ) -> io::Result<Command> {
        let mut inner = command.clone();
        inner.program = command.resolve_executable(environment)?.into();
        inner.dir = std::path::absolute(&command.dir)?;
        inner.env.extend(self.added_variables.iter().cloned());
        inner.unset.extend(self.list_hidden_variables().cloned());
        if cfg!(target_os = "macos") {
            Ok(seatbelt::wrap_command(inner, self))
        } else {
            bubblewrap::wrap_command(inner, self, environment, in_terminal)
        }
    }

    fn get_path_mappings(&self) -> Vec<(PathBuf, PathBuf)> {
        self.list_path_mappings()
    }

    /// `sandbox-exec` replaces itself with the program, whereas bubblewrap remains its parent.
    fn is_wrapper(&self) -> bool {
        cfg!(target_os = "linux")
    }
}
