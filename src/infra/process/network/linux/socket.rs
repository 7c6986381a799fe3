//! Creates the host namespace's equivalent of a confined program's socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, IPPROTO_UDP, SOL_SOCKET, c_int};
use nix::errno::Errno;
use socket2::{Domain, SockAddr, Socket};

use super::caller::EpollRegistration;

/// The options that programs set before `bind`, `connect` or the first `sendto`.
const COPIED_OPTIONS: [(c_int, &[c_int]); 5] = [
    (
        SOL_SOCKET,
        &[
            libc::SO_BROADCAST,
            libc::SO_KEEPALIVE,
            libc::SO_LINGER,
            libc::SO_OOBINLINE,
            libc::SO_RCVTIMEO,
            libc::SO_REUSEADDR,
            libc::SO_REUSEPORT,
            libc::SO_SNDTIMEO,
            libc::SO_TIMESTAMP,
        ],
    ),
    (
        IPPROTO_IP,
        &[
            libc::IP_MTU_DISCOVER,
            libc::IP_MULTICAST_TTL,
            libc::IP_PKTINFO,
            libc::IP_RECVERR,
            libc::IP_RECVTOS,
            libc::IP_TOS,
            libc::IP_TTL,
        ],
    ),
    (
        IPPROTO_IPV6,
        &[
            libc::IPV6_RECVERR,
            libc::IPV6_RECVPKTINFO,
            libc::IPV6_RECVTCLASS,
            libc::IPV6_TCLASS,
            libc::IPV6_V6ONLY,
        ],
    ),
    (
        IPPROTO_TCP,
        &[
            libc::TCP_KEEPCNT,
            libc::TCP_KEEPIDLE,
            libc::TCP_KEEPINTVL,
            libc::TCP_NODELAY,
            libc::TCP_SYNCNT,
            libc::TCP_USER_TIMEOUT,
        ],
    ),
    (IPPROTO_UDP, &[libc::UDP_GRO, libc::UDP_SEGMENT]),
];

/// Identifies the network namespace of a socket.
pub(super) fn get_namespace_cookie(socket: &Socket) -> io::Result<u64> {
    let mut value = [0; 8];
    get_option(socket, SOL_SOCKET, libc::SO_NETNS_COOKIE, &mut value)?;
    Ok(u64::from_ne_bytes(value))
}

/// A nonblocking socket in this process's namespace, with the type and options of `original`.
pub(super) fn create_equivalent_socket(original: &Socket) -> io::Result<Socket> {
    let kind = original.r#type()?.nonblocking();
    let socket = Socket::new(original.domain()?, kind, original.protocol()?)?;
    for (level, names) in COPIED_OPTIONS {
        for name in names {
            let mut value = [0; 16];
            let mut default = [0; 16];
            // Reading fails for an option of another protocol.
            if let Ok(length) = get_option(original, level, *name, &mut value)
                && get_option(&socket, level, *name, &mut default).is_ok()
                && value != default
            {
                let pointer = value.as_ptr().cast();
                // SAFETY: `length` is at most the size of `value`.
                unsafe { libc::setsockopt(socket.as_raw_fd(), level, *name, pointer, length) };
            }
        }
    }
    // The kernel doubles these values, and setting one disables its automatic tuning.
    let receive_size = original.recv_buffer_size()?;
    let send_size = original.send_buffer_size()?;
    if receive_size != socket.recv_buffer_size()? {
        socket.set_recv_buffer_size(receive_size / 2)?;
    }
    if send_size != socket.send_buffer_size()? {
        socket.set_send_buffer_size(send_size / 2)?;
    }
    // The source address, if the program has bound one. Its port may be in use on the host.
    let source = original.local_addr()?;
    if let Some(mut address) = source.as_socket()
        && (address.port() != 0 || !address.ip().is_unspecified())
        && socket.bind(&source).is_err()
    {
        address.set_port(0);
        socket.bind(&address.into())?;
    }
    Ok(socket)
}

/// `address` in the family of `socket`.
pub(super) fn convert_address(socket: &Socket, address: SocketAddr) -> io::Result<SockAddr> {
    Ok(match (address, socket.domain()?) {
        (SocketAddr::V4(v4), Domain::IPV6) => {
            SocketAddr::from((v4.ip().to_ipv6_mapped(), v4.port())).into()
        }
        _ => address.into(),
    })
}

fn get_option(socket: &Socket, level: c_int, name: c_int, value: &mut [u8]) -> io::Result<u32> {
    let mut length = value.len() as u32;
    let pointer = value.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `length` bytes.
    let result = unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, pointer, &mut length) };
    Errno::result(result)?;
    Ok(length)
}

/// Replaces `original` by `replacement` in the epoll instances that contain it. nginx and
/// Boost.Asio register a socket before they connect it.
///
/// epoll keys an entry by file and descriptor number, so each socket must have the program's
/// `number` during its call.
///
/// # Safety
/// No other thread may share this thread's descriptor table.
pub(super) unsafe fn move_epoll_registrations(
    original: &Socket,
    replacement: &Socket,
    number: RawFd,
    registrations: &[EpollRegistration],
) -> io::Result<()> {
    if registrations.is_empty() {
        return Ok(());
    }
    // SAFETY: only this thread uses descriptor `number`, which is restored before returning.
    unsafe {
        let saved = match Errno::result(libc::dup(number)) {
            Err(Errno::EBADF) => None,
            result => Some(result?),
        };
        let resolve =
            |descriptor: RawFd| saved.filter(|_| descriptor == number).unwrap_or(descriptor);
        let apply = |operation, socket: &Socket| {
            Errno::result(libc::dup2(resolve(socket.as_raw_fd()), number))?;
            registrations.iter().try_for_each(|registration| {
                let epoll = resolve(registration.epoll.as_raw_fd());
                let mut event = registration.event;
                Errno::result(libc::epoll_ctl(epoll, operation, number, &mut event)).map(drop)
            })
        };
        let result = match apply(libc::EPOLL_CTL_DEL, original) {
            // The entry is stale: it belongs to an earlier file with that descriptor number.
            Err(Errno::ENOENT) => Ok(()),
            result => result.and_then(|()| apply(libc::EPOLL_CTL_ADD, replacement)),
        };
        if let Some(saved) = saved {
            libc::dup2(saved, number);
        }
        libc::close(saved.unwrap_or(number));
        Ok(result?)
    }
}
