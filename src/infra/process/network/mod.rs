//! Prevents one task's programs from connecting to another task's servers. See docs/network.md.
//!
//! In the Linux sandbox each program has a [`PrivateNetwork`]. Elsewhere programs share the host's
//! loopback, and [`shared`] detects the checks that conflict on it.

mod guard;
#[cfg(target_os = "linux")]
mod linux;
mod project_server;
pub mod shared;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use guard::{PortConflict, PortGuard, PortUse};
#[cfg(target_os = "linux")]
pub use linux::probe_support;

use super::ProcessSpawner;

/// The lowest port that Linux assigns by default to a socket that binds port 0.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

/// A network namespace for each program, with access to everything that the host can reach.
#[derive(Clone, Default)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(super) struct PrivateNetwork {
    /// The ports that the program binds on the host instead of in its namespace.
    published_ports: Range<u16>,
    guard: Option<Arc<PortGuard>>,
}

impl ProcessSpawner {
    /// Gives each supervised program its own network namespace, if [`probe_support`] succeeds. The
    /// isolation backend must be the sandbox.
    pub fn with_private_network(&self, published_ports: Option<Range<u16>>) -> Self {
        let network = PrivateNetwork {
            published_ports: published_ports.unwrap_or_default(),
            guard: None,
        };
        Self {
            network: probe_support(self).is_ok().then_some(network),
            ..self.clone()
        }
    }

    pub fn has_private_network(&self) -> bool {
        self.network.is_some()
    }

    /// Sets the `guard` that controls a private network's access to the host's loopback services.
    pub fn with_port_guard(&self, guard: &Arc<PortGuard>) -> Self {
        let mut spawner = self.clone();
        if let Some(network) = &mut spawner.network {
            network.guard = Some(Arc::clone(guard));
        }
        spawner
    }
}

#[cfg(not(target_os = "linux"))]
pub fn probe_support(_spawner: &ProcessSpawner) -> Result<(), String> {
    Err("network namespaces exist only on Linux".to_owned())
}

#[cfg(not(target_os = "linux"))]
impl PrivateNetwork {
    pub(super) fn prepare_command(
        &self,
        _command: &super::Command,
        _environment: &super::Environment,
    ) -> std::io::Result<std::process::Command> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
