//! Reads the process table from libproc. Stamps are not supported on macOS.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

use super::ProcessInfo;

pub(crate) fn list_pids() -> Vec<u32> {
    let mut pids = vec![0_u32; 100_000];
    let buffer_size = size_of_val(pids.as_slice()) as libc::c_int;
    // SAFETY: the length argument equals the size of the buffer.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), buffer_size) };
    pids.truncate(count.try_into().unwrap_or(0));
    pids.retain(|pid| *pid != 0);
    pids
}

pub(crate) fn read_status(pid: u32) -> Option<ProcessInfo> {
    let buffer_size = size_of::<libc::proc_bsdinfo>() as libc::c_int;
    // SAFETY: the struct contains only integers, and `buffer_size` is its size.
    unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let buffer = (&raw mut info).cast();
        let bytes_read = libc::proc_pidinfo(
            pid.cast_signed(),
            libc::PROC_PIDTBSDINFO,
            0,
            buffer,
            buffer_size,
        );
        (bytes_read == buffer_size).then_some(ProcessInfo {
            parent: info.pbi_ppid,
            ticks: 0,
            zombie: info.pbi_status == libc::SZOMB,
        })
    }
}

/// Returns the arguments and initial environment of process `pid`, as NUL-terminated entries.
pub(crate) fn read_environment(pid: u32) -> Vec<u8> {
    let mut mib = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.cast_signed()];
    let mut buffer = vec![0_u8; 1 << 20];
    let mut length = buffer.len();
    let buffer_pointer = buffer.as_mut_ptr().cast();
    // SAFETY: the length arguments equal the sizes of `mib` and `buffer`.
    let code = unsafe {
        libc::sysctl(
            mib.as_mut_ptr(),
            3,
            buffer_pointer,
            &mut length,
            ptr::null_mut(),
            0,
        )
    };
    buffer.truncate(if code == 0 { length } else { 0 });
    buffer
}

pub(crate) fn get_name(pid: u32) -> Option<String> {
    let mut name = [0_u8; 64];
    // SAFETY: the length argument equals the size of the buffer.
    let length = unsafe { libc::proc_name(pid.cast_signed(), name.as_mut_ptr().cast(), 64) };
    Some(String::from_utf8_lossy(name.get(..usize::try_from(length).ok()?)?).into_owned())
}

pub(crate) fn get_working_directory(pid: u32) -> Option<PathBuf> {
    let buffer_size = size_of::<libc::proc_vnodepathinfo>() as libc::c_int;
    // SAFETY: the struct contains only integers, `buffer_size` is its size, and its path is
    // NUL-terminated.
    unsafe {
        let mut info: libc::proc_vnodepathinfo = std::mem::zeroed();
        let buffer = (&raw mut info).cast();
        let flavor = libc::PROC_PIDVNODEPATHINFO;
        let bytes_read = libc::proc_pidinfo(pid.cast_signed(), flavor, 0, buffer, buffer_size);
        let path = CStr::from_ptr(info.pvi_cdir.vip_path.as_ptr().cast());
        (bytes_read == buffer_size).then(|| OsStr::from_bytes(path.to_bytes()).into())
    }
}

pub(crate) fn read_stamp(_pid: u32) -> Option<u64> {
    None
}

pub(crate) fn set_stamp(_command: &mut std::process::Command, _stamp: u64) {}
