//! Finds and terminates process trees.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::tag::ProcessOwner;
use super::{orphans, table, tag};

/// The delay between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
const PROXY_GRACE_PERIOD: Duration = Duration::from_secs(30);
/// The timeout for a process that is blocked in the kernel to exit.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Terminates all processes of `owner` and their descendants, from any engine. Blocks.
pub fn terminate_owned_processes(owner: &str) {
    let owner = ProcessOwner::from_name(owner);
    terminate_processes(|pid| owner.owns_process(pid));
}

/// Waits for the processes remaining in the session of the killed engine `leader_pid`. They are git
/// commands, which must not be interrupted or run concurrently with the next engine. Blocks.
pub fn wait_for_session_exit(leader_pid: u32) {
    let start = Instant::now();
    let has_exited = || {
        let remaining_pids =
            list_running_pids(|pid| table::get_session_id(pid) == Some(leader_pid));
        // If the leader is running, its pid was reused by an unrelated session.
        remaining_pids.is_empty() || remaining_pids.contains(&leader_pid)
    };
    while !has_exited() && start.elapsed() < 2 * KILL_TIMEOUT {
        std::thread::sleep(GRACE_PERIOD / 100);
    }
}

/// Whether the process is one of this engine's agents or checks, or descends from one. After
/// [`adopt_orphans`](super::adopt_orphans) that is every descendant of this process.
pub fn is_supervised(pid: u32) -> bool {
    let current_pid = std::process::id();
    pid != current_pid
        && table::iterate_ancestors(pid).any(|ancestor| {
            tag::is_from_this_engine(ancestor) || ancestor == current_pid && orphans::is_subreaper()
        })
}

/// Terminates the processes that match `is_selected` and their descendants, and waits for them.
pub(super) fn terminate_processes(is_selected: impl Fn(u32) -> bool) {
    let mut remaining_pids = list_running_pids(&is_selected);
    if remaining_pids.is_empty() {
        return;
    }
    if terminate_proxies(&remaining_pids) {
        remaining_pids = list_running_pids(|pid| remaining_pids.contains(&pid) || is_selected(pid));
    }
    send_signal(&remaining_pids, Signal::SIGTERM);
    send_signal(&remaining_pids, Signal::SIGCONT);
    let start = Instant::now();
    while !remaining_pids.is_empty() {
        let elapsed = start.elapsed();
        if elapsed > KILL_TIMEOUT {
            tracing::warn!(?remaining_pids, "processes outlived SIGKILL");
            break;
        }
        if elapsed > GRACE_PERIOD {
            send_signal(&remaining_pids, Signal::SIGKILL);
        }
        std::thread::sleep((elapsed / 4).clamp(Duration::from_millis(1), GRACE_PERIOD / 20));
        remaining_pids = list_running_pids(|pid| remaining_pids.contains(&pid) || is_selected(pid));
    }
    orphans::reap_orphans();
}

/// Sends SIGTERM to the [proxies](super::PROXY_VARIABLE) in `pids` and waits for them. Returns
/// false if there are none.
fn terminate_proxies(pids: &HashSet<u32>) -> bool {
    let mut proxies = pids.clone();
    proxies.retain(|pid| tag::has_variable(*pid, super::PROXY_VARIABLE, ""));
    let has_proxies = !proxies.is_empty();
    send_signal(&proxies, Signal::SIGTERM);
    send_signal(&proxies, Signal::SIGCONT);
    let start = Instant::now();
    while !proxies.is_empty() && start.elapsed() < PROXY_GRACE_PERIOD {
        std::thread::sleep(GRACE_PERIOD / 100);
        proxies.retain(|pid| table::read_status(*pid).is_some_and(|status| !status.zombie));
    }
    has_proxies
}

/// Sums the CPU ticks of the processes that match `is_selected` and their descendants.
pub(super) fn sum_cpu_ticks(is_selected: impl Fn(u32) -> bool) -> u64 {
    let statuses = list_running_pids(is_selected)
        .into_iter()
        .filter_map(table::read_status);
    statuses.map(|status| status.ticks).sum()
}

pub(super) fn list_running_pids(is_selected: impl Fn(u32) -> bool) -> HashSet<u32> {
    let mut pids = table::list_pids();
    pids.retain(|pid| *pid != std::process::id());
    let mut queue: Vec<u32> = pids
        .iter()
        .copied()
        .filter(|pid| is_selected(*pid))
        .collect();
    let mut selected_pids = HashSet::new();
    if queue.is_empty() {
        return selected_pids;
    }
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    let mut live_pids = HashSet::new();
    for pid in pids {
        if let Some(status) = table::read_status(pid).filter(|status| !status.zombie) {
            children.entry(status.parent).or_default().push(pid);
            live_pids.insert(pid);
        }
    }
    while let Some(pid) = queue.pop() {
        queue.extend(children.remove(&pid).unwrap_or_default());
        // Skips another user's process, as under sudo, since it cannot be signalled.
        if live_pids.contains(&pid) && kill(Pid::from_raw(pid.cast_signed()), None).is_ok() {
            selected_pids.insert(pid);
        }
    }
    selected_pids
}

fn send_signal(pids: &HashSet<u32>, signal: Signal) {
    for pid in pids {
        // The process may have exited since the table was read.
        let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
    }
}
