//! Selects the network namespace for a confined program's socket.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::{fs, io};

use socket2::{Domain, Socket, Type};

use super::interface::list_host_addresses;
use crate::infra::process::network::{FIRST_EPHEMERAL_PORT, PrivateNetwork, lock_mutex};
use crate::infra::process::table::sockets;
use crate::infra::process::{Environment, table};

/// For each published port that a running program has bound, the number of such programs.
static PUBLISHED_PORTS: Mutex<BTreeMap<u16, usize>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Transport {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// The program's own namespace.
    Private,
    /// A port on this machine, in the host's namespace.
    HostService,
    /// Another machine.
    Remote,
}

/// The routing state of one namespace.
pub(super) struct Router {
    network: PrivateNetwork,
    pub host_addresses: Vec<IpAddr>,
    proxy_ports: Vec<u16>,
    /// The ports that the program has bound by number. They remain private after they are closed,
    /// so that a server on the host never receives connections for a stopped server.
    private_ports: HashSet<(Transport, u16)>,
    /// The TCP ports on which the program has connected to a host service. These are private only
    /// while bound, so that an agent can connect to its model after a test used the same port.
    host_service_ports: HashSet<u16>,
    bound_published_ports: HashSet<u16>,
}

impl Router {
    pub(super) fn new(network: PrivateNetwork, environment: &Environment) -> io::Result<Self> {
        let get_proxy_port = |name: &std::ffi::OsString| {
            let name = name
                .to_str()
                .filter(|name| name.to_lowercase().ends_with("_proxy"))?;
            let url = environment.get(name)?.to_str()?.trim_end_matches('/');
            url.rsplit_once(':')?.1.parse().ok()
        };
        Ok(Self {
            network,
            host_addresses: list_host_addresses()?,
            proxy_ports: environment
                .list_names()
                .filter_map(get_proxy_port)
                .collect(),
            private_ports: HashSet::new(),
            host_service_ports: HashSet::new(),
            bound_published_ports: HashSet::new(),
        })
    }

    /// Records that the program binds `port`, and returns whether it does so on the host.
    pub(super) fn register_bind(&mut self, transport: Transport, port: u16) -> bool {
        let is_published = self.network.published_ports.contains(&port);
        if !is_published {
            self.private_ports.insert((transport, port));
            if let (Some(guard), Transport::Tcp) = (&self.network.guard, transport) {
                guard.record_bind(port);
            }
        } else if self.bound_published_ports.insert(port) {
            *lock_mutex(&PUBLISHED_PORTS).entry(port).or_default() += 1;
        }
        is_published
    }

    /// Records that a socket with local port `source_port` now reaches `destination` from the host.
    pub(super) fn register_transfer(
        &mut self,
        transport: Transport,
        source_port: u16,
        destination: SocketAddr,
    ) {
        self.private_ports.remove(&(transport, source_port));
        if transport == Transport::Tcp && self.is_local(destination.ip()) {
            self.host_service_ports.insert(destination.port());
            if let Some(guard) = &self.network.guard {
                guard.record_host_connection(destination.port());
            }
        }
    }

    /// Selects the route from process `pid` to `destination`. This function alone decides whether a
    /// socket leaves the namespace to connect or send; `Route::Private` keeps it inside.
    pub(super) fn select_route(
        &self,
        pid: u32,
        transport: Transport,
        destination: SocketAddr,
    ) -> Route {
        if destination.is_ipv4() && destination.ip().is_multicast() {
            return Route::Private;
        }
        if !self.is_local(destination.ip()) {
            return Route::Remote;
        }
        let port = destination.port();
        if self.network.published_ports.contains(&port) {
            return Route::HostService;
        }
        let is_private = port == 0
            || self.is_private_port(pid, transport, port)
            || lock_mutex(&PUBLISHED_PORTS).contains_key(&port)
            || is_private_ephemeral_port(pid, transport, destination)
            || transport == Transport::Tcp && self.is_refused_by_guard(pid, port);
        if is_private {
            Route::Private
        } else {
            Route::HostService
        }
    }

    fn is_private_port(&self, pid: u32, transport: Transport, port: u16) -> bool {
        let is_host_service =
            transport == Transport::Tcp && self.host_service_ports.contains(&port);
        self.private_ports.contains(&(transport, port))
            && (!is_host_service || sockets::is_port_bound(pid, port, true))
    }

    fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || ip.is_unspecified() || self.host_addresses.contains(&ip)
    }

    fn is_refused_by_guard(&self, pid: u32, port: u16) -> bool {
        let guard = self.network.guard.as_ref();
        !self.proxy_ports.contains(&port)
            && guard
                .is_some_and(|guard| !guard.allows_host_port(port, || has_concurrent_process(pid)))
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        lock_mutex(&PUBLISHED_PORTS).retain(|port, count| {
            *count -= usize::from(self.bound_published_ports.contains(port));
            *count > 0
        });
    }
}

/// Whether `destination` may be a socket with a kernel-assigned port in the namespace of `pid`.
///
/// For UDP, which reports no synchronous refusal, this is also true for each unprivileged port that
/// is unused on the host: the program's own server may bind it later.
fn is_private_ephemeral_port(pid: u32, transport: Transport, destination: SocketAddr) -> bool {
    let (kind, first_port) = match transport {
        Transport::Tcp => (Type::STREAM, FIRST_EPHEMERAL_PORT),
        Transport::Udp => (Type::DGRAM, 1024),
    };
    let is_tcp = transport == Transport::Tcp;
    // Much faster than reading the namespace's socket table.
    let bind_on_host = || {
        let socket = Socket::new(Domain::for_address(destination), kind, None)?;
        socket.set_reuse_address(is_tcp)?;
        socket.bind(&destination.into())
    };
    let is_used_on_host =
        || bind_on_host().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    destination.port() >= first_port
        && (!is_used_on_host() || sockets::is_port_bound(pid, destination.port(), is_tcp))
}

/// Whether the namespace of `pid` has a process, such as a starting server, that is neither `pid`
/// nor one of its ancestors.
fn has_concurrent_process(pid: u32) -> bool {
    let get_namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    let Some(namespace) = get_namespace(pid) else {
        return false;
    };
    let ancestors: HashSet<u32> = table::iterate_ancestors(pid).collect();
    let mut others = table::list_pids().into_iter().rev();
    others.any(|other| {
        !ancestors.contains(&other) && get_namespace(other).as_ref() == Some(&namespace)
    })
}
