//! Reads the process table from `/proc`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::{fs, ptr};

use super::ProcessInfo;

pub(crate) fn list_pids() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

pub(crate) fn read_status(pid: u32) -> Option<ProcessInfo> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command name precedes these fields, in parentheses, and may contain any byte.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields: Vec<&str> = after_name.split_whitespace().collect();
    let state = *fields.first()?;
    let parent = fields.get(1)?;
    let thread_count = *fields.get(17)?;
    Some(ProcessInfo {
        parent: parent.parse().ok()?,
        ticks: fields
            .get(11..15)?
            .iter()
            .filter_map(|ticks| ticks.parse::<u64>().ok())
            .sum(),
        zombie: matches!(state, "Z" | "X") && matches!(thread_count, "0" | "1"),
    })
}

/// Returns the initial environment of process `pid`, as NUL-terminated entries.
pub(crate) fn read_environment(pid: u32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/environ")).unwrap_or_default()
}

pub(crate) fn get_name(pid: u32) -> Option<String> {
    fs::read_to_string(format!("/proc/{pid}/comm")).ok()
}

pub(crate) fn get_working_directory(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

pub(crate) fn read_stamp(pid: u32) -> Option<u64> {
    read_lock_limit(pid).map(|limit| limit.rlim_cur)
}

pub(crate) fn set_stamp(command: &mut std::process::Command, stamp: u64) {
    let Some(mut limit) = read_lock_limit(0) else {
        return;
    };
    limit.rlim_cur = stamp.min(limit.rlim_max);
    // SAFETY: `setrlimit` is a bare system call, safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            libc::setrlimit(libc::RLIMIT_LOCKS, &limit);
            Ok(())
        });
    }
}

fn read_lock_limit(pid: u32) -> Option<libc::rlimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: with no new limit given, this only writes to `limit`.
    let code = unsafe {
        libc::prlimit(
            pid.cast_signed(),
            libc::RLIMIT_LOCKS,
            ptr::null(),
            &mut limit,
        )
    };
    (code == 0).then_some(limit)
}
