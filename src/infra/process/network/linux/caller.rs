//! Reads the arguments and descriptors of a thread whose system call is suspended.

use std::fs;
use std::io::{self, IoSliceMut};
use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Bind,
    Connect,
    Send,
}

pub(super) enum Address {
    /// An IPv4-mapped address is given as IPv4.
    Internet(SocketAddr),
    Netlink,
}

/// The operation of a suspended call and its address argument. `None` if it has no address, or
/// one of another family.
pub(super) fn read_arguments(call: &libc::seccomp_notif) -> Option<(Operation, Address)> {
    let arguments = call.data.args;
    let (operation, pointer, length) = match libc::c_long::from(call.data.nr) {
        libc::SYS_bind => (Operation::Bind, arguments[1], arguments[2] as u32),
        libc::SYS_connect => (Operation::Connect, arguments[1], arguments[2] as u32),
        libc::SYS_sendto => (Operation::Send, arguments[4], arguments[5] as u32),
        // The vector of `sendmmsg` starts with a `msghdr` too.
        _ => {
            let mut header = [0; offset_of!(libc::msghdr, msg_iov)];
            read_memory(call.pid, arguments[1], &mut header)?;
            let (pointer, rest) = header.split_first_chunk()?;
            let length = u32::from_ne_bytes(*rest.first_chunk()?);
            (Operation::Send, u64::from_ne_bytes(*pointer), length)
        }
    };
    let mut buffer = [0; size_of::<libc::sockaddr_in6>()];
    let length = buffer.len().min(length as usize);
    read_memory(call.pid, pointer, &mut buffer[..length])?;
    Some((operation, parse_address(&buffer[..length])?))
}

fn parse_address(bytes: &[u8]) -> Option<Address> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        libc::AF_NETLINK => return Some(Address::Netlink),
        _ => return None,
    };
    let address = SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(*port));
    Some(Address::Internet(address))
}

fn read_memory(thread_id: u32, pointer: u64, buffer: &mut [u8]) -> Option<()> {
    if pointer == 0 {
        return None;
    }
    let pid = Pid::from_raw(thread_id.cast_signed());
    let len = buffer.len();
    let base = pointer as usize;
    let remote = [RemoteIoVec { base, len }];
    (process_vm_readv(pid, &mut [IoSliceMut::new(buffer)], &remote) == Ok(len)).then_some(())
}

/// An entry in the interest list of an epoll instance.
pub(super) struct EpollRegistration {
    pub epoll: OwnedFd,
    pub event: libc::epoll_event,
}

/// The process that made a call.
pub(super) struct Caller {
    pub pid: u32,
    pidfd: OwnedFd,
}

impl Caller {
    pub(super) fn open(thread_id: u32) -> io::Result<Self> {
        let open_process = |pid: u32| {
            // SAFETY: the call takes integers, and returns a new descriptor.
            let pidfd =
                unsafe { to_owned_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }?;
            Ok(Self { pid, pidfd })
        };
        // Only the main thread's id is accepted.
        open_process(thread_id).or_else(|error: io::Error| {
            let status = fs::read(format!("/proc/{thread_id}/status"))?;
            let status = String::from_utf8_lossy(&status);
            let pid = find_field(&status, "Tgid:").and_then(|pid| pid.parse().ok());
            open_process(pid.ok_or(error)?)
        })
    }

    pub(super) fn duplicate_descriptor(&self, number: RawFd) -> io::Result<OwnedFd> {
        let pidfd = self.pidfd.as_raw_fd();
        // SAFETY: the call takes integers, and returns a new descriptor.
        unsafe { to_owned_descriptor(libc::syscall(libc::SYS_pidfd_getfd, pidfd, number, 0)) }
    }

    pub(super) fn is_close_on_exec(&self, number: RawFd) -> bool {
        let info = self.read_descriptor_info(number);
        let flags = find_field(&info, "flags:").and_then(|text| i32::from_str_radix(text, 8).ok());
        flags.is_none_or(|flags| flags & libc::O_CLOEXEC != 0)
    }

    /// The registrations of descriptor `number` in the process's epoll instances.
    pub(super) fn find_epoll_registrations(&self, number: RawFd) -> Vec<EpollRegistration> {
        // The `fd` directory of a non-dumpable process is unreadable, and `fdinfo` is not.
        let may_be_epoll = |candidate: &RawFd| {
            let target = fs::read_link(format!("/proc/{}/fd/{candidate}", self.pid));
            target.map_or(true, |path| path.as_os_str() == "anon_inode:[eventpoll]")
        };
        let find_registration = |candidate| {
            let event = parse_epoll_event(&self.read_descriptor_info(candidate), number)?;
            let epoll = self.duplicate_descriptor(candidate).ok()?;
            Some(EpollRegistration { epoll, event })
        };
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.pid));
        (entries.into_iter().flatten().flatten())
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(may_be_epoll)
            .filter_map(find_registration)
            .collect()
    }

    fn read_descriptor_info(&self, number: RawFd) -> String {
        fs::read_to_string(format!("/proc/{}/fdinfo/{number}", self.pid)).unwrap_or_default()
    }
}

/// # Safety
/// `result` is the return value of a system call that creates a descriptor.
unsafe fn to_owned_descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(result)? as RawFd) })
}

fn find_field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim())
}

/// Finds the line `tfd: NUMBER events: HEX data: HEX …` in the fdinfo of an epoll instance.
fn parse_epoll_event(info: &str, number: RawFd) -> Option<libc::epoll_event> {
    info.lines().find_map(|line| {
        let mut values = line.strip_prefix("tfd:")?.split_whitespace().step_by(2);
        values.next().filter(|value| value.parse() == Ok(number))?;
        Some(libc::epoll_event {
            events: u32::from_str_radix(values.next()?, 16).ok()?,
            u64: u64::from_str_radix(values.next()?, 16).ok()?,
        })
    })
}
