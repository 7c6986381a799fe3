//! Prevents a server on the host from receiving connections meant for a check's own server.
//!
//! A connection to a loopback port that the check has not bound is ambiguous: the check may require
//! a service of the user's, or its own server may be starting or may have crashed. The guard refuses
//! such a connection, one port for each execution, and reports whether the check then binds the
//! port. A result counts only if every port that the host answered is classified as a service.
#![cfg_attr(not(target_os = "linux"), expect(dead_code))]

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::project_server::is_project_server;
use super::{FIRST_EPHEMERAL_PORT, lock_mutex};
use crate::infra::process::table::sockets;

/// The timeout for a check to bind a refused port, if it has a process that may be a starting server.
const SERVER_START_TIMEOUT: Duration = Duration::from_mins(1);
/// The timeout for a check that has only the connecting process and its ancestors.
const SINGLE_PROCESS_TIMEOUT: Duration = Duration::from_secs(10);

/// The TCP port usage observed in earlier executions of each command.
static HISTORIES: Mutex<BTreeMap<String, Arc<History>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct History {
    ports: Mutex<BTreeMap<u16, PortUse>>,
    probe_lock: tokio::sync::Mutex<()>,
}

/// How a command uses a loopback port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortUse {
    /// The command starts a server on it. This overrides any other classification.
    OwnServer,
    HostService,
    /// A server in the user's checkout listens on it, and the base commit's check does not use it.
    Blocked,
}

/// The reason that a check's result is invalid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortConflict {
    /// The host's server accepted a connection on a port that is not classified as a service.
    AnsweredByHost(u16),
    /// A connection to the host's server was refused, and the command did not bind the port.
    Refused { port: u16, is_project_server: bool },
}

#[derive(Default)]
struct Decisions {
    forwarded_ports: BTreeSet<u16>,
    /// The ports that were forwarded without a classification, since another one was refused.
    deferred_ports: BTreeSet<u16>,
    refusal: Option<Refusal>,
}

struct Refusal {
    port: u16,
    refused_at: Instant,
    timeout: Duration,
    is_project_server: bool,
}

/// The guard of one execution of a check.
pub struct PortGuard {
    history: Arc<History>,
    decisions: Mutex<Decisions>,
    project_directories: Vec<PathBuf>,
    /// The ports that had a listener on the host when the execution started.
    initial_ports: BTreeSet<u16>,
    /// For an execution on the base commit, the only port to classify.
    probed_port: Option<u16>,
}

impl PortGuard {
    /// Guards with the same `history_key` share their port classifications.
    pub fn new(
        history_key: String,
        project_directories: Vec<PathBuf>,
        probed_port: Option<u16>,
    ) -> Self {
        let listeners = sockets::list_listeners();
        Self {
            history: Arc::clone(lock_mutex(&HISTORIES).entry(history_key).or_default()),
            decisions: Mutex::default(),
            project_directories,
            initial_ports: listeners.iter().map(|listener| listener.port).collect(),
            probed_port,
        }
    }

    /// Serializes the executions on the base commit, so that concurrent tasks probe a port once.
    pub async fn acquire_probe_lock(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.history.probe_lock.lock().await
    }

    pub fn get_port_use(&self, port: u16) -> Option<PortUse> {
        lock_mutex(&self.history.ports).get(&port).copied()
    }

    /// Classifies `port` for later executions, unless it is already classified.
    pub fn classify_port(&self, port: u16, port_use: PortUse) {
        let mut ports = lock_mutex(&self.history.ports);
        ports.entry(port).or_insert(port_use);
    }

    pub(super) fn record_bind(&self, port: u16) {
        lock_mutex(&self.history.ports).insert(port, PortUse::OwnServer);
    }

    pub(super) fn record_host_connection(&self, port: u16) {
        lock_mutex(&self.decisions).forwarded_ports.insert(port);
    }

    /// Whether a connection to `port`, which this execution has not bound, may be routed to the
    /// host.
    pub(super) fn allows_host_port(
        &self,
        port: u16,
        has_concurrent_process: impl FnOnce() -> bool,
    ) -> bool {
        let mut decisions = lock_mutex(&self.decisions);
        if decisions.refusal.is_none() && self.get_port_use(port).is_none() {
            decisions.refusal = self.create_refusal(port);
        }
        if let Some(refusal) = decisions
            .refusal
            .as_mut()
            .filter(|refusal| refusal.port == port)
        {
            if refusal.timeout < SERVER_START_TIMEOUT && has_concurrent_process() {
                refusal.timeout = SERVER_START_TIMEOUT;
            }
            return false;
        }
        let port_use = self.get_port_use(port);
        if port_use.is_none() && !self.list_preexisting_listeners(port).is_empty() {
            decisions.deferred_ports.insert(port);
        }
        port_use.is_none_or(|port_use| port_use == PortUse::HostService)
    }

    fn create_refusal(&self, port: u16) -> Option<Refusal> {
        let listeners = self.list_preexisting_listeners(port);
        let is_selected = self.probed_port.is_none_or(|probed| probed == port);
        (is_selected && !listeners.is_empty()).then(|| Refusal {
            port,
            refused_at: Instant::now(),
            timeout: SINGLE_PROCESS_TIMEOUT,
            is_project_server: (sockets::find_owners(&listeners).into_values())
                .any(|pid| is_project_server(pid, &self.project_directories)),
        })
    }

    /// The host's listeners on `port`. An ephemeral port that opened during the execution has none:
    /// it belongs to a container that the check started, and differs in each execution.
    fn list_preexisting_listeners(&self, port: u16) -> Vec<sockets::Listener> {
        if port >= FIRST_EPHEMERAL_PORT && !self.initial_ports.contains(&port) {
            return Vec::new();
        }
        let mut listeners = sockets::list_listeners();
        listeners.retain(|listener| listener.port == port);
        listeners
    }

    /// Whether the rest of the execution can yield neither a result nor a classification.
    pub fn should_terminate(&self) -> bool {
        let refusal = (lock_mutex(&self.decisions).refusal.as_ref()).map(|refusal| {
            (
                refusal.port,
                refusal.refused_at.elapsed() >= refusal.timeout,
            )
        });
        match (self.probed_port, refusal) {
            (_, Some((port, is_expired))) if self.get_port_use(port).is_none() => is_expired,
            (Some(port), _) => self.get_port_use(port).is_some(),
            (None, _) => self.find_conflict().is_some(),
        }
    }

    /// Whether the execution tried to connect to an unclassified port of the host, and was refused.
    pub fn has_refused_connection(&self) -> bool {
        lock_mutex(&self.decisions).refusal.is_some()
    }

    pub fn find_conflict(&self) -> Option<PortConflict> {
        let decisions = lock_mutex(&self.decisions);
        let refusal = decisions.refusal.as_ref().filter(|refusal| {
            (self.get_port_use(refusal.port))
                .is_none_or(|port_use| port_use == PortUse::HostService)
        });
        if let Some(refusal) = refusal {
            return Some(PortConflict::Refused {
                port: refusal.port,
                is_project_server: refusal.is_project_server,
            });
        }
        let is_invalid = |port: &&u16| match self.get_port_use(**port) {
            Some(port_use) => port_use != PortUse::HostService,
            None => decisions.deferred_ports.contains(port),
        };
        let port = decisions.forwarded_ports.iter().find(is_invalid);
        port.copied().map(PortConflict::AnsweredByHost)
    }
}
