//! Samples the host's TCP listeners, and relates them to the running checks.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::profile::Profile;
use crate::infra::process::network::project_server::{is_in_project, is_project_server};
use crate::infra::process::table::sockets;
use crate::infra::process::table::sockets::{Connection, Listener};
use crate::infra::process::{table, tag};

/// A closed connection remains in TIME_WAIT for much longer than this.
const CONNECTION_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// A smaller number in an error message is an errno or part of a time.
const MIN_REPORTED_PORT: u16 = 1024;

/// A check to observe.
#[derive(Clone)]
pub struct Check {
    pub command: String,
    /// The block of `CANTATA_PORT`. Its first port identifies the worktree.
    pub port_range: Range<u16>,
    /// A process in one of these directories belongs to the worktree that its `CANTATA_PORT` names,
    /// even if it runs in a container or in the user's shell.
    pub project_directories: Vec<PathBuf>,
    /// The names of agent programs, whose own listeners do not serve the project.
    pub agent_names: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// A service of the user's, an agent's own interface, or a port in the owner's block.
    Ignored,
    /// A server that the user started in the checkout.
    ProjectServer,
    Worktree(u16),
    /// The listener was closed before its process was found.
    Unknown,
}

/// A listener of another worktree that existed during an execution.
struct ForeignListener {
    /// The command of the check that opened it. `None` for an agent, setup or a hook.
    command: Option<String>,
    has_new_connection: bool,
}

struct Execution {
    check: Check,
    own_ports: HashSet<u16>,
    foreign_listeners: HashMap<Listener, ForeignListener>,
    /// The ports of project servers to which this execution may have connected.
    user_ports: BTreeSet<u16>,
    has_overlapped: bool,
}

/// A port conflict that invalidates the result of an execution.
pub struct Conflict {
    /// The ports of other worktrees. Empty if no listener was observed for a failed bind.
    pub ports: BTreeSet<u16>,
    /// The ports on which a server of the user's may have answered instead of the check's own.
    pub user_ports: BTreeSet<u16>,
}

#[derive(Default)]
pub(super) struct Monitor {
    listeners: HashMap<Listener, Owner>,
    connections: HashSet<Connection>,
    last_connection_sample: Option<Instant>,
    /// By the first port of the worktree.
    executions: HashMap<u16, Execution>,
    profiles: HashMap<String, Profile>,
    pub is_sampling: bool,
}

impl Monitor {
    pub(super) fn is_exclusive(&self, command: &str) -> bool {
        self.profiles
            .get(command)
            .is_some_and(Profile::is_exclusive)
    }

    /// Whether the command of a running check requires exclusive execution.
    pub(super) fn has_exclusive_execution(&self) -> bool {
        (self.executions.values()).any(|execution| self.is_exclusive(&execution.check.command))
    }

    /// A port on which another worktree listens, and that `check` may use or is in `extra_ports`.
    pub(super) fn find_occupied_port(
        &mut self,
        check: &Check,
        extra_ports: &BTreeSet<u16>,
    ) -> Option<u16> {
        self.sample_listeners(check);
        let profile = self.profiles.get(&check.command);
        let is_foreign =
            |owner| matches!(owner, Owner::Worktree(id) if id != check.port_range.start);
        (self.listeners.iter())
            .filter(|(_, owner)| is_foreign(**owner))
            .map(|(listener, _)| listener.port)
            .find(|port| {
                extra_ports.contains(port) || profile.is_some_and(|known| known.may_use_port(*port))
            })
    }

    pub(super) fn start_execution(&mut self, check: &Check) {
        self.sample_listeners(check);
        if (self.listeners.values()).any(|owner| *owner != Owner::Ignored) {
            self.sample_connections();
        }
        for other in self.executions.values_mut() {
            other.has_overlapped = true;
        }
        let execution = Execution {
            check: check.clone(),
            own_ports: HashSet::new(),
            foreign_listeners: HashMap::new(),
            user_ports: BTreeSet::new(),
            has_overlapped: !self.executions.is_empty(),
        };
        self.executions.insert(check.port_range.start, execution);
        self.attribute_listeners();
    }

    pub(super) fn cancel_execution(&mut self, check: &Check) {
        self.executions.remove(&check.port_range.start);
    }

    /// `bind_errors` are the lines of output that report EADDRINUSE, and `was_exclusive` is whether
    /// the execution held the lock.
    pub(super) fn finish_execution(
        &mut self,
        check: &Check,
        has_passed: bool,
        bind_errors: &[String],
        was_exclusive: bool,
    ) -> Option<Conflict> {
        self.sample_listeners(check);
        if self.needs_connections() {
            self.sample_connections();
        }
        let execution = self.executions.remove(&check.port_range.start)?;
        let mut profile = self.profiles.remove(&check.command).unwrap_or_default();
        let has_bind_error = !bind_errors.is_empty();
        let mut user_ports = execution.user_ports;
        user_ports.extend(self.find_reported_user_ports(bind_errors));
        // If its bind failed, a check has no listener to observe.
        let may_use_any_port = !profile.is_observed || has_bind_error;
        let is_conflicting = |(listener, foreign): &(&Listener, &ForeignListener)| {
            let may_have_answered = match &foreign.command {
                Some(command) if *command == check.command => profile.is_exclusive(),
                Some(command) => self.is_exclusive(command),
                None => foreign.has_new_connection || has_bind_error && !has_passed,
            };
            profile.may_use_port(listener.port) || may_use_any_port && may_have_answered
        };
        let conflicting = execution.foreign_listeners.iter().filter(is_conflicting);
        let ports: BTreeSet<u16> = conflicting.map(|(listener, _)| listener.port).collect();
        let has_unobserved_conflict = has_bind_error && execution.has_overlapped && !was_exclusive;
        profile.has_failed_to_bind |= has_unobserved_conflict;
        let has_conflict = has_unobserved_conflict || !ports.is_empty() || !user_ports.is_empty();
        if has_passed && !has_conflict {
            profile.record_pass(!execution.own_ports.is_empty());
        }
        self.profiles.insert(check.command.clone(), profile);
        has_conflict.then_some(Conflict { ports, user_ports })
    }

    /// The ports of the user's listeners that `bind_errors` name.
    fn find_reported_user_ports(&self, bind_errors: &[String]) -> Vec<u16> {
        let numbers: HashSet<u16> = (bind_errors.iter())
            .flat_map(|line| line.split(|character: char| !character.is_ascii_digit()))
            .filter_map(|number| number.parse().ok())
            .filter(|number| *number >= MIN_REPORTED_PORT)
            .collect();
        (self.listeners.iter())
            .filter(|(_, owner)| matches!(owner, Owner::Ignored | Owner::ProjectServer))
            .map(|(listener, _)| listener.port)
            .filter(|port| numbers.contains(port))
            .collect()
    }

    /// Takes one periodic sample. Returns false if no check is running.
    pub(super) fn take_sample(&mut self) -> bool {
        let Some(execution) = self.executions.values().next() else {
            return false;
        };
        self.sample_listeners(&execution.check.clone());
        let is_due = |time: Instant| time.elapsed() >= CONNECTION_SAMPLE_INTERVAL;
        if self.needs_connections() && self.last_connection_sample.is_none_or(is_due) {
            self.sample_connections();
        }
        true
    }

    fn sample_listeners(&mut self, check: &Check) {
        let current: HashSet<Listener> = sockets::list_listeners().into_iter().collect();
        self.listeners
            .retain(|listener, _| current.contains(listener));
        let new: Vec<Listener> = (current.into_iter())
            .filter(|listener| !self.listeners.contains_key(listener))
            .collect();
        if new.is_empty() {
            return;
        }
        let pids = sockets::find_owners(&new);
        let identify =
            |listener: &Listener| identify_owner(*pids.get(listener)?, listener.port, check);
        let owners: Vec<Option<Owner>> = new.iter().map(identify).collect();
        let remaining = sockets::list_listeners();
        for (listener, owner) in new.into_iter().zip(owners) {
            let default = if remaining.contains(&listener) {
                Owner::Ignored
            } else {
                Owner::Unknown
            };
            self.listeners.insert(listener, owner.unwrap_or(default));
        }
        self.attribute_listeners();
    }

    /// Adds each open listener to its own worktree's execution, and as foreign to the others.
    fn attribute_listeners(&mut self) {
        for (listener, owner) in &self.listeners {
            let worktree = match owner {
                Owner::Ignored | Owner::ProjectServer => continue,
                Owner::Worktree(id) => Some(*id),
                Owner::Unknown => None,
            };
            let owning_execution = worktree.and_then(|id| self.executions.get_mut(&id));
            let command = owning_execution.map(|execution| {
                let command = execution.check.command.clone();
                if execution.own_ports.insert(listener.port) {
                    let profile = self.profiles.entry(command.clone()).or_default();
                    profile.record_port(listener.port);
                }
                command
            });
            for (id, execution) in &mut self.executions {
                // With one check running, a listener of unknown origin is probably its own.
                if worktree.map_or(execution.has_overlapped, |worktree| worktree != *id) {
                    let entry = execution.foreign_listeners.entry(*listener);
                    entry.or_insert_with(|| ForeignListener {
                        command: command.clone(),
                        has_new_connection: false,
                    });
                }
            }
        }
    }

    fn needs_connections(&self) -> bool {
        (self.listeners.values()).any(|owner| *owner == Owner::ProjectServer)
            || (self.executions.values())
                .flat_map(|execution| execution.foreign_listeners.values())
                .any(|foreign| foreign.command.is_none())
    }

    fn sample_connections(&mut self) {
        let current: HashSet<Connection> = sockets::list_connections().into_iter().collect();
        let new_connections = Vec::from_iter(current.difference(&self.connections).copied());
        self.attribute_project_server_connections(&new_connections);
        let ports: HashSet<u16> = (new_connections.iter())
            .flat_map(|connection| [connection.local_port, connection.remote_port])
            .collect();
        for execution in self.executions.values_mut() {
            for (listener, foreign) in &mut execution.foreign_listeners {
                foreign.has_new_connection |= ports.contains(&listener.port);
            }
        }
        self.connections = current;
        self.last_connection_sample = Some(Instant::now());
    }

    /// Attributes each connection to a project server to the execution that holds it. One that has
    /// already closed has no known process, and is attributed to every execution.
    fn attribute_project_server_connections(&mut self, connections: &[Connection]) {
        let servers = (self.listeners.iter()).filter(|(_, owner)| **owner == Owner::ProjectServer);
        for server_port in servers.map(|(listener, _)| listener.port) {
            let client_ports = connections
                .iter()
                .filter_map(|connection| connection.get_peer_port(server_port));
            let client_ports = Vec::from_iter(client_ports);
            if client_ports.is_empty() {
                continue;
            }
            let client_pids = sockets::find_client_processes(server_port);
            for (worktree, execution) in &mut self.executions {
                let may_be_client = |port: &u16| {
                    (client_pids.get(port))
                        .is_none_or(|pid| find_worktree(*pid, &execution.check) == Some(*worktree))
                };
                if client_ports.iter().any(may_be_client) {
                    execution.user_ports.insert(server_port);
                }
            }
        }
    }
}

/// The first port of the worktree that process `pid` belongs to.
fn find_worktree(pid: u32, check: &Check) -> Option<u16> {
    // A server that sets its title overwrites its environment, and `env -i` clears it.
    (table::iterate_ancestors(pid).chain(table::get_session_id(pid)))
        .filter(|pid| *pid != std::process::id())
        .filter(|pid| {
            tag::is_from_this_engine(*pid) || is_in_project(*pid, &check.project_directories)
        })
        .find_map(|pid| table::read_variable(pid, "CANTATA_PORT")?.parse().ok())
}

/// The owner of a listener on `port` in process `pid`. `None` if the process is unrelated to the
/// project, or has exited.
fn identify_owner(pid: u32, port: u16, check: &Check) -> Option<Owner> {
    let name = table::get_name(pid).unwrap_or_default();
    let is_agent = check.agent_names.iter().any(|agent| name.contains(agent));
    let Some(first_port) = find_worktree(pid, check) else {
        return (!is_agent && is_project_server(pid, &check.project_directories))
            .then_some(Owner::ProjectServer);
    };
    let is_in_block = (port.checked_sub(first_port))
        .is_some_and(|offset| usize::from(offset) < check.port_range.len());
    Some(if is_in_block || is_agent {
        Owner::Ignored
    } else {
        Owner::Worktree(first_port)
    })
}
