//! Reparents orphaned descendants to this process, and reaps them when they exit.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use super::table;

static IS_SUBREAPER: AtomicBool = AtomicBool::new(false);
static AWAITED_PIDS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// On Linux, makes this process a child subreaper, so that orphans remain identifiable as its
/// descendants. It needs no runtime, and is idempotent.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    if !IS_SUBREAPER.swap(true, Ordering::Relaxed)
        && let Err(error) = become_subreaper()
    {
        tracing::warn!(%error, "cannot adopt orphaned processes");
    }
}

#[cfg(target_os = "linux")]
fn become_subreaper() -> std::io::Result<()> {
    use nix::sys::wait::{Id, WaitStatus, waitid};
    use tokio::signal::unix::{SignalKind, signal};

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mut sigchld_stream = {
        let _context = runtime.enter();
        signal(SignalKind::child())?
    };
    std::thread::Builder::new()
        .name("reaper".into())
        .spawn(move || {
            let peek_flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
            while runtime.block_on(sigchld_stream.recv()).is_some() {
                // Most children are git processes that are reaped within this delay, which avoids a
                // process scan.
                std::thread::sleep(std::time::Duration::from_millis(50));
                if matches!(waitid(Id::All, peek_flags), Ok(status) if status != WaitStatus::StillAlive) {
                    reap_orphans();
                }
            }
        })?;
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

pub(super) fn is_subreaper() -> bool {
    IS_SUBREAPER.load(Ordering::Relaxed)
}

/// Locks the set of children in their own sessions whose exit status is awaited elsewhere. Hold the
/// lock from before spawning such a child until its pid is inserted.
pub(super) fn lock_awaited_pids() -> MutexGuard<'static, BTreeSet<u32>> {
    AWAITED_PIDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reaps adopted orphans that have exited. Children in this process's session are skipped: std or
/// tokio may be waiting for them, and no supervised process is in that session.
pub(super) fn reap_orphans() {
    if !is_subreaper() {
        return;
    }
    let current_session_id = table::get_session_id(std::process::id());
    let pids = table::list_pids();
    let awaited_pids = lock_awaited_pids();
    for pid in pids {
        if !awaited_pids.contains(&pid) && table::get_session_id(pid) != current_session_id {
            // This fails with ECHILD for a process that is not a child.
            let _ = waitpid(Pid::from_raw(pid.cast_signed()), Some(WaitPidFlag::WNOHANG));
        }
    }
}
