//! The operating system's process table.
//!
//! A server that sets its process title overwrites its environment, and `env -i` clears it. On
//! Linux a supervised process is therefore also assigned a stamp: an id stored as its soft
//! `RLIMIT_LOCKS`, which children inherit, the kernel does not enforce, and one system call reads.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
pub(super) mod sockets;

#[cfg(target_os = "linux")]
pub(super) use linux::{
    get_name, get_working_directory, list_pids, read_environment, read_stamp, read_status,
    set_stamp,
};
#[cfg(target_os = "macos")]
pub(super) use macos::{
    get_name, get_working_directory, list_pids, read_environment, read_stamp, read_status,
    set_stamp,
};
use nix::unistd::{Pid, getsid};

/// The stamp of a process that no engine started.
pub(super) const UNSTAMPED: u64 = libc::RLIM_INFINITY;

pub(super) struct ProcessInfo {
    pub parent: u32,
    /// Whether the process has exited and has not been reaped.
    pub zombie: bool,
    /// The CPU time of the process and its reaped children, in clock ticks. Linux only.
    pub ticks: u64,
}

pub(super) fn get_session_id(pid: u32) -> Option<u32> {
    let leader = getsid(Some(Pid::from_raw(pid.cast_signed()))).ok()?;
    Some(leader.as_raw().cast_unsigned())
}

/// The value of environment variable `name` when the process started.
pub(super) fn read_variable(pid: u32, name: &str) -> Option<String> {
    let variables = read_environment(pid);
    let mut entries = variables.split(|byte| *byte == 0);
    let value =
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// Iterates over `pid` and its ancestors, nearest first.
pub(super) fn iterate_ancestors(pid: u32) -> impl Iterator<Item = u32> {
    /// Ancestors are read one at a time while ids may be reused, so the walk needs a bound.
    const MAX_DEPTH: usize = 4096;
    let get_parent = |pid: &u32| read_status(*pid).map(|status| status.parent);
    std::iter::successors(Some(pid), get_parent).take(MAX_DEPTH)
}
