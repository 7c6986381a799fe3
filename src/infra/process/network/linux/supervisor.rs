//! Handles the suspended system calls of one sandbox.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::seccomp_notif;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

use super::caller::{self, Address, Caller, Operation};
use super::routing::{Route, Router, Transport};
use super::seccomp::{Notifier, Response};
use super::{interface, socket};
use crate::infra::process::Environment;
use crate::infra::process::network::PrivateNetwork;

/// A handshake over loopback completes immediately, unless the server's backlog is full.
const LOOPBACK_HANDSHAKE_TIMEOUT_MS: u8 = 50;

pub(super) struct Supervisor {
    router: Router,
    /// Identifies the sandbox's network namespace, once bubblewrap has created it.
    namespace_cookie: Option<u64>,
    is_configured: Arc<AtomicBool>,
    /// An rtnetlink socket in that namespace, until the multicast route has been added.
    netlink: Option<Socket>,
}

/// A suspended call, and a duplicate of the socket in its first argument.
struct SocketCall<'a> {
    notifier: &'a Notifier,
    call: &'a seccomp_notif,
    caller: Caller,
    socket: Socket,
}

impl<'a> SocketCall<'a> {
    fn open(notifier: &'a Notifier, call: &'a seccomp_notif) -> io::Result<Self> {
        let caller = Caller::open(call.pid)?;
        notifier.validate_call(call)?;
        let descriptor = caller.duplicate_descriptor(call.data.args[0] as RawFd)?;
        Ok(Self {
            notifier,
            call,
            caller,
            socket: descriptor.into(),
        })
    }

    /// `None` unless it is a TCP or UDP socket.
    fn get_transport(&self) -> Option<Transport> {
        let domain = self.socket.domain().ok()?;
        let is_internet = [Domain::IPV4, Domain::IPV6].contains(&domain);
        match self.socket.r#type().ok()? {
            Type::STREAM if is_internet => Some(Transport::Tcp),
            Type::DGRAM if is_internet => Some(Transport::Udp),
            _ => None,
        }
    }

    fn replace_socket(&self, replacement: &Socket) -> io::Result<()> {
        let number = self.call.data.args[0] as RawFd;
        let registrations = self.caller.find_epoll_registrations(number);
        replacement.set_nonblocking(self.socket.nonblocking()?)?;
        let is_close_on_exec = self.caller.is_close_on_exec(number);
        (self.notifier).install_descriptor(
            self.call,
            Some(number),
            replacement.as_fd(),
            is_close_on_exec,
        )?;
        // SAFETY: `spawn_thread` gave this thread a descriptor table of its own.
        unsafe {
            socket::move_epoll_registrations(&self.socket, replacement, number, &registrations)
        }
    }
}

impl Supervisor {
    pub(super) fn new(
        network: PrivateNetwork,
        environment: &Environment,
        is_configured: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        Ok(Self {
            router: Router::new(network, environment)?,
            namespace_cookie: None,
            is_configured,
            netlink: None,
        })
    }

    /// Starts the thread, which receives the notification descriptor from `channel`.
    ///
    /// The thread has a descriptor table of its own. Otherwise a concurrent fork would keep a
    /// program's socket open after the program has closed it. So the thread must not use a
    /// descriptor of this process, which rules out logging.
    pub(super) fn spawn_thread(self, channel: UnixStream) -> io::Result<()> {
        let number = channel.as_raw_fd();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::Builder::new()
            .name("network".into())
            .spawn(move || {
                let result = unshare_descriptor_table(number);
                let is_unshared = result.is_ok();
                let _ = sender.send(result);
                if is_unshared {
                    // SAFETY: nothing else owns the descriptor in the new table.
                    self.serve_calls(unsafe { UnixStream::from_raw_fd(number) });
                }
            })?;
        receiver.recv().map_err(io::Error::other)?
    }

    /// Blocks until the sandbox has exited.
    fn serve_calls(mut self, channel: UnixStream) {
        let Some(notifier) = Notifier::receive_descriptor(&channel) else {
            return;
        };
        drop(channel);
        while let Some(call) = notifier.wait_for_call() {
            let response = self.handle_call(&notifier, &call).unwrap_or_else(|error| {
                Response::Fail(error.raw_os_error().map_or(Errno::EIO, Errno::from_raw))
            });
            notifier.send_response(&call, response);
        }
    }

    /// A call that cannot be inspected continues, so the kernel reports its invalid arguments.
    fn handle_call(&mut self, notifier: &Notifier, call: &seccomp_notif) -> io::Result<Response> {
        if libc::c_long::from(call.data.nr) == libc::SYS_socket {
            return create_ping_socket(notifier, call);
        }
        let open_call = || SocketCall::open(notifier, call).ok();
        let arguments = caller::read_arguments(call);
        // The first Internet address comes from the program, so the interface is up at this point.
        if let Some((_, Address::Internet(_))) = arguments
            && let Some(netlink) = self.netlink.take()
        {
            // Without the route, only multicast fails.
            let _ = interface::add_multicast_route(&netlink);
        }
        match arguments {
            Some((Operation::Send, Address::Netlink)) if self.namespace_cookie.is_none() => {
                if let Some(call) = open_call() {
                    self.configure_namespace(call.socket)?;
                }
            }
            Some((Operation::Bind, Address::Internet(address))) if address.port() == 0 => {}
            Some((operation, Address::Internet(address))) => {
                // A socket may already belong to the host's namespace, or to a nested sandbox.
                if let Some(call) = open_call()
                    && socket::get_namespace_cookie(&call.socket).ok() == self.namespace_cookie
                    && let Some(transport) = call.get_transport()
                {
                    return self.route_call(&call, operation, transport, address);
                }
            }
            _ => {}
        }
        Ok(Response::Continue)
    }

    /// bubblewrap brings up the loopback interface before it starts the program. Its first request
    /// identifies the namespace, and provides an rtnetlink socket in it.
    fn configure_namespace(&mut self, netlink: Socket) -> io::Result<()> {
        let cookie = socket::get_namespace_cookie(&netlink)?;
        let host_socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        if cookie == socket::get_namespace_cookie(&host_socket)? {
            return Ok(());
        }
        for ip in &self.router.host_addresses {
            match interface::add_address(&netlink, *ip) {
                // IPv6 can be disabled for new namespaces alone.
                Err(_) if ip.is_ipv6() => {}
                result => result?,
            }
        }
        self.namespace_cookie = Some(cookie);
        self.netlink = Some(netlink);
        self.is_configured.store(true, Ordering::Release);
        Ok(())
    }

    fn route_call(
        &mut self,
        call: &SocketCall,
        operation: Operation,
        transport: Transport,
        address: SocketAddr,
    ) -> io::Result<Response> {
        let is_tcp = transport == Transport::Tcp;
        if operation == Operation::Bind {
            if self.router.register_bind(transport, address.port()) {
                call.replace_socket(&socket::create_equivalent_socket(&call.socket)?)?;
            } else if is_privileged_only_in_namespace(address.port()) {
                let address = socket::convert_address(&call.socket, address)?;
                call.socket.bind(&address)?;
                return Ok(Response::Succeed(0));
            }
            return Ok(Response::Continue);
        }
        // TCP ignores the address of a send, and rejects a second connect.
        if is_tcp && (operation == Operation::Send || call.socket.peer_addr().is_ok()) {
            return Ok(Response::Continue);
        }
        let route = (self.router).select_route(call.caller.pid, transport, address);
        if route == Route::Private {
            return Ok(Response::Continue);
        }
        let replacement = socket::create_equivalent_socket(&call.socket)?;
        let is_connected_here = is_tcp && route == Route::HostService;
        if is_connected_here && !connect_to_host_service(&replacement, address)? {
            // The socket remains private, so that a retry can reach the program's own server.
            return Ok(Response::Continue);
        }
        let source = call.socket.local_addr()?.as_socket();
        let source_port = source.map_or(0, |source| source.port());
        (self.router).register_transfer(transport, source_port, address);
        call.replace_socket(&replacement)?;
        // A blocking connect that continues waits for the handshake that was started here.
        Ok(if is_connected_here && call.socket.nonblocking()? {
            Response::Fail(Errno::EINPROGRESS)
        } else {
            Response::Continue
        })
    }
}

/// Gives this thread a descriptor table with only the standard streams and `kept_number`.
fn unshare_descriptor_table(kept_number: RawFd) -> io::Result<()> {
    let close_range = |first: RawFd, last: RawFd| {
        let flags = libc::CLOSE_RANGE_UNSHARE;
        // SAFETY: with that flag, the descriptors remain open for all other threads.
        Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) })
    };
    close_range(kept_number + 1, RawFd::MAX)?;
    if kept_number > 3 {
        close_range(3, kept_number - 1)?;
    }
    Ok(())
}

/// Starts to connect the nonblocking `socket`. Returns false if the host refuses the connection.
fn connect_to_host_service(socket: &Socket, address: SocketAddr) -> io::Result<bool> {
    match socket.connect(&socket::convert_address(socket, address)?) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Ok(false),
        _ => {}
    }
    let mut descriptors = [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)];
    let _ = poll(&mut descriptors, LOOPBACK_HANDSHAKE_TIMEOUT_MS);
    let error = socket.take_error()?;
    Ok(error.is_none())
}

/// Whether the host lets any user bind `port`, and the default of a new namespace does not.
fn is_privileged_only_in_namespace(port: u16) -> bool {
    let read_host_limit = || {
        let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
        text.ok()?.trim().parse::<u16>().ok()
    };
    port < 1024 && read_host_limit().is_some_and(|limit| port >= limit)
}

/// Creates the ICMP socket of `ping` on the host, as a new namespace permits none.
fn create_ping_socket(notifier: &Notifier, call: &seccomp_notif) -> io::Result<Response> {
    let [domain, kind, protocol, ..] = call.data.args.map(|argument| argument as i32);
    let is_datagram = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) == libc::SOCK_DGRAM;
    if !is_datagram || ![libc::AF_INET, libc::AF_INET6].contains(&domain) {
        return Ok(Response::Continue);
    }
    let socket = Socket::new(domain.into(), kind.into(), Some(protocol.into()))?;
    let is_close_on_exec = kind & libc::SOCK_CLOEXEC != 0;
    let number = notifier.install_descriptor(call, None, socket.as_fd(), is_close_on_exec)?;
    Ok(Response::Succeed(number))
}
