//! The seccomp filter that suspends system calls with a socket address, and its notification
//! descriptor. See seccomp_unotify(2).

use std::io::{self, IoSliceMut};
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use libc::{c_long, seccomp_data, seccomp_notif, sock_filter};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

/// The `AUDIT_ARCH_*` value of this build. On other architectures it matches no system call, so
/// the probe fails.
const AUDIT_ARCH: u32 = cfg_select! {
    target_arch = "x86_64" => 0xC000_003E,
    target_arch = "aarch64" => 0xC000_00B7,
    _ => 0,
};

/// A `sendmsg` with this value in its unused fourth argument is not suspended. The call that
/// sends the notification descriptor to the supervisor would otherwise deadlock.
const EXEMPTION_TOKEN: u32 = 0x6361_6E74;

const fn load_word(offset: usize) -> sock_filter {
    sock_filter {
        code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: offset as u32,
    }
}

/// Loads one 32-bit half of a little-endian argument.
const fn load_argument(index: usize, half: usize) -> sock_filter {
    load_word(offset_of!(seccomp_data, args) + 8 * index + 4 * half)
}

/// Skips `if_equal` or `if_different` instructions.
const fn jump_if_equal(value: c_long, if_equal: u8, if_different: u8) -> sock_filter {
    sock_filter {
        code: (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16,
        jt: if_equal,
        jf: if_different,
        k: value as u32,
    }
}

const fn return_action(action: u32) -> sock_filter {
    sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: action,
    }
}

static FILTER: [sock_filter; 20] = [
    load_word(offset_of!(seccomp_data, arch)),
    jump_if_equal(AUDIT_ARCH as c_long, 0, 16),
    load_word(offset_of!(seccomp_data, nr)),
    jump_if_equal(libc::SYS_connect, 15, 0),
    jump_if_equal(libc::SYS_bind, 14, 0),
    jump_if_equal(libc::SYS_sendmmsg, 13, 0),
    jump_if_equal(libc::SYS_socket, 0, 3),
    load_argument(2, 0),
    jump_if_equal(libc::IPPROTO_ICMP as c_long, 10, 0),
    jump_if_equal(libc::IPPROTO_ICMPV6 as c_long, 9, 8),
    jump_if_equal(libc::SYS_sendmsg, 0, 2),
    load_argument(3, 0),
    jump_if_equal(EXEMPTION_TOKEN as c_long, 5, 6),
    jump_if_equal(libc::SYS_sendto, 0, 4),
    // `send` is `sendto` with a null address.
    load_argument(4, 0),
    jump_if_equal(0, 0, 3),
    load_argument(4, 1),
    jump_if_equal(0, 0, 1),
    return_action(libc::SECCOMP_RET_ALLOW),
    return_action(libc::SECCOMP_RET_USER_NOTIF),
];

/// Installs the filter in this process and sends its notification descriptor over `channel`.
/// Async-signal-safe.
pub(super) fn install_filter(channel: BorrowedFd) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: FILTER.len() as u16,
        filter: FILTER.as_ptr().cast_mut(),
    };
    let install = |flags: libc::c_ulong| {
        let flags =
            flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel only reads `program`.
        Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &program) })
    };
    nix::sys::prctl::set_no_new_privs()?;
    // Linux before 5.19 rejects the flag that prevents signals from interrupting a suspended call.
    let descriptor =
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
    send_descriptor(channel, descriptor as RawFd)
}

fn send_descriptor(channel: BorrowedFd, descriptor: RawFd) -> io::Result<()> {
    let mut payload = 0_u8;
    let mut control = [0_u64; 3];
    let mut vector = libc::iovec {
        iov_base: (&raw mut payload).cast(),
        iov_len: 1,
    };
    // SAFETY: `control` is aligned, and large enough for one header with one descriptor.
    unsafe {
        let mut message: libc::msghdr = zeroed();
        message.msg_iov = &raw mut vector;
        message.msg_iovlen = 1;
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = libc::CMSG_SPACE(size_of::<RawFd>() as u32) as _;
        let header = libc::CMSG_FIRSTHDR(&message);
        (*header).cmsg_level = libc::SOL_SOCKET;
        (*header).cmsg_type = libc::SCM_RIGHTS;
        (*header).cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
        libc::CMSG_DATA(header).cast::<RawFd>().write(descriptor);
        let channel = channel.as_raw_fd();
        let flags = libc::MSG_NOSIGNAL;
        let sent = libc::syscall(libc::SYS_sendmsg, channel, &message, flags, EXEMPTION_TOKEN);
        Errno::result(sent)?;
    }
    Ok(())
}

/// How a suspended system call ends.
pub(super) enum Response {
    /// The kernel executes it, on the socket that its descriptor number refers to by then.
    Continue,
    Succeed(i32),
    Fail(Errno),
}

pub(super) struct Notifier(OwnedFd);

impl Notifier {
    /// Receives the descriptor that [`install_filter`] sent. `None` if the process was never
    /// started.
    pub(super) fn receive_descriptor(channel: &UnixStream) -> Option<Self> {
        let mut payload = [0];
        let mut control = nix::cmsg_space!(RawFd);
        let mut vectors = [IoSliceMut::new(&mut payload)];
        let channel = channel.as_raw_fd();
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message = recvmsg::<()>(channel, &mut vectors, Some(&mut control), flags).ok()?;
        let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else {
            return None;
        };
        // SAFETY: the kernel has just installed the descriptor, and nothing else owns it.
        let notifier = Self(unsafe { OwnedFd::from_raw_fd(*descriptors.first()?) });
        /// Wakes the supervisor on the caller's CPU, on Linux 6.6 and later.
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // SAFETY: the argument is passed by value.
        unsafe { libc::ioctl(notifier.0.as_raw_fd(), request, SYNC_WAKE_UP) };
        Some(notifier)
    }

    /// Blocks until a call is suspended. `None` once every filtered process has exited.
    pub(super) fn wait_for_call(&self) -> Option<seccomp_notif> {
        loop {
            let mut descriptors = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            if poll(&mut descriptors, PollTimeout::NONE).is_err() {
                continue;
            }
            let events = descriptors[0].revents()?;
            if events.contains(PollFlags::POLLHUP) {
                return None;
            }
            // SAFETY: the struct consists of integers.
            let mut call: seccomp_notif = unsafe { zeroed() };
            // The request fails if a signal has interrupted the call since `poll`.
            if events.contains(PollFlags::POLLIN)
                && (self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)).is_ok()
            {
                return Some(call);
            }
        }
    }

    /// Fails unless the call is still suspended, which proves that its thread id was not reused.
    pub(super) fn validate_call(&self, call: &seccomp_notif) -> io::Result<()> {
        self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id })
            .map(drop)
    }

    /// Duplicates `source` into the calling process, as `number` or else as the lowest unused number.
    /// Returns that number.
    pub(super) fn install_descriptor(
        &self,
        call: &seccomp_notif,
        number: Option<RawFd>,
        source: BorrowedFd,
        is_close_on_exec: bool,
    ) -> io::Result<RawFd> {
        let mut argument = libc::seccomp_notif_addfd {
            id: call.id,
            flags: number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: source.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: if is_close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut argument)
    }

    pub(super) fn send_response(&self, call: &seccomp_notif, response: Response) {
        let (value, error, flags) = match response {
            Response::Succeed(value) => (value, 0, 0),
            Response::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Response::Fail(errno) => (0, -(errno as i32), 0),
        };
        let mut argument = libc::seccomp_notif_resp {
            id: call.id,
            val: value.into(),
            error,
            flags,
        };
        // The ioctl fails only if the system call is no longer suspended.
        let _ = self.call_ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut argument);
    }

    fn call_ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
        loop {
            // SAFETY: each caller passes the type that corresponds to `request`.
            let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) };
            match Errno::result(result) {
                Err(Errno::EINTR) => {}
                result => return Ok(result?),
            }
        }
    }
}
