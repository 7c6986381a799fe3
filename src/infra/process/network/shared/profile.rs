//! The observed port usage of one check command.

use std::collections::HashSet;

use crate::infra::process::network::FIRST_EPHEMERAL_PORT;

#[derive(Default)]
pub(super) struct Profile {
    fixed_ports: HashSet<u16>,
    /// Ports in the ephemeral range. One that appears in two executions is fixed.
    high_ports: HashSet<u16>,
    /// The number of executions that listened, passed, and had no conflict.
    listening_pass_count: u32,
    /// Whether an execution has passed with no conflict, so that all its listeners were observed.
    pub is_observed: bool,
    /// Whether an execution has printed EADDRINUSE while another check was running.
    pub has_failed_to_bind: bool,
}

impl Profile {
    /// Call this once for each port of each execution.
    pub(super) fn record_port(&mut self, port: u16) {
        if port < FIRST_EPHEMERAL_PORT || !self.high_ports.insert(port) {
            self.fixed_ports.insert(port);
        }
    }

    pub(super) fn record_pass(&mut self, has_listened: bool) {
        self.is_observed = true;
        self.listening_pass_count += u32::from(has_listened);
    }

    pub(super) fn may_use_port(&self, port: u16) -> bool {
        self.fixed_ports.contains(&port)
            || self.has_unclassified_ports() && self.high_ports.contains(&port)
    }

    /// Whether the command must not run concurrently with another exclusive command. A command that
    /// only binds port 0 is not exclusive.
    pub(super) fn is_exclusive(&self) -> bool {
        self.has_failed_to_bind || !self.fixed_ports.is_empty() || self.has_unclassified_ports()
    }

    fn has_unclassified_ports(&self) -> bool {
        !self.high_ports.is_empty() && self.listening_pass_count < 2
    }
}
