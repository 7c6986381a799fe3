//! Serializes the checks that listen on a port when programs share the host's loopback.
//!
//! Whether a command listens is determined by monitoring it. An execution that may have reached
//! another worktree's server, or the user's, has a [`Conflict`], and its result must be discarded.

mod monitor;
mod profile;

use std::collections::BTreeSet;
use std::io;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use monitor::Monitor;
pub use monitor::{Check, Conflict};

use super::lock_mutex;

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(5);
const WAIT_INTERVAL: Duration = Duration::from_millis(50);
/// The lower-case texts with which programs report EADDRINUSE.
const BIND_ERRORS: [&str; 3] = ["address already in use", "address in use", "addrinuse"];

static MONITOR: LazyLock<Mutex<Monitor>> = LazyLock::new(Mutex::default);
/// Held by the one running check that is known to listen, or that is rerun after a conflict.
static EXCLUSIVE_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The condition that a check waits for before it starts.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitReason {
    ListeningCheck,
    OccupiedPort(u16),
}

/// One execution of a check under observation.
pub struct Observation {
    check: Check,
    lock: Option<Lock>,
}

impl Observation {
    /// Waits until `check` may start. `is_rerun` makes it exclusive even if it is not known to
    /// listen, and no other worktree may listen on one of `extra_ports`. Cancel-safe.
    pub async fn start_check(
        check: &Check,
        is_rerun: bool,
        extra_ports: &BTreeSet<u16>,
        mut on_wait: impl FnMut(WaitReason),
    ) -> io::Result<Self> {
        let mut lock = None;
        loop {
            let check = check.clone();
            let extra_ports = extra_ports.clone();
            // The observation is created on the blocking thread, so that cancellation drops it.
            let attempt = move || Self::try_start_check(check, is_rerun, &extra_ports, lock);
            let (reason, held_lock) = match tokio::task::spawn_blocking(attempt).await?? {
                Ok(observation) => return Ok(observation),
                Err(blocked) => blocked,
            };
            lock = match (reason, held_lock) {
                (WaitReason::ListeningCheck, None) => Some(match EXCLUSIVE_LOCK.try_lock() {
                    Ok(lock) => lock,
                    Err(_) => {
                        on_wait(reason);
                        EXCLUSIVE_LOCK.lock().await
                    }
                }),
                (_, held_lock) => {
                    // An agent can occupy a port indefinitely, so release the lock for checks on
                    // other ports.
                    let lock = held_lock.filter(|_| reason == WaitReason::ListeningCheck);
                    on_wait(reason);
                    tokio::time::sleep(WAIT_INTERVAL).await;
                    lock
                }
            };
        }
    }

    fn try_start_check(
        check: Check,
        is_rerun: bool,
        extra_ports: &BTreeSet<u16>,
        lock: Option<Lock>,
    ) -> io::Result<Result<Self, (WaitReason, Option<Lock>)>> {
        let mut monitor = lock_mutex(&MONITOR);
        if is_rerun || monitor.is_exclusive(&check.command) {
            if lock.is_none() || monitor.has_exclusive_execution() {
                return Ok(Err((WaitReason::ListeningCheck, lock)));
            }
            if let Some(port) = monitor.find_occupied_port(&check, extra_ports) {
                return Ok(Err((WaitReason::OccupiedPort(port), lock)));
            }
        }
        if !monitor.is_sampling {
            let thread = std::thread::Builder::new().name("listeners".into());
            thread.spawn(sample_listeners_during_checks)?;
            monitor.is_sampling = true;
        }
        monitor.start_execution(&check);
        Ok(Ok(Self { check, lock }))
    }

    /// Ends the observation. Call this after the check has exited with `output`.
    pub async fn finish_check(
        self,
        has_passed: bool,
        output: &str,
    ) -> io::Result<Option<Conflict>> {
        let bind_errors: Vec<String> = (output.lines().map(str::to_lowercase))
            .filter(|line| BIND_ERRORS.iter().any(|message| line.contains(message)))
            .collect();
        let finish = move || {
            let check = &self.check;
            let was_exclusive = self.lock.is_some();
            let mut monitor = lock_mutex(&MONITOR);
            monitor.finish_execution(check, has_passed, &bind_errors, was_exclusive)
        };
        Ok(tokio::task::spawn_blocking(finish).await?)
    }
}

type Lock = tokio::sync::MutexGuard<'static, ()>;

impl Drop for Observation {
    fn drop(&mut self) {
        lock_mutex(&MONITOR).cancel_execution(&self.check);
    }
}

fn sample_listeners_during_checks() {
    loop {
        let mut monitor = lock_mutex(&MONITOR);
        let start = Instant::now();
        monitor.is_sampling = monitor.take_sample();
        if !monitor.is_sampling {
            return;
        }
        drop(monitor);
        // Bounds the CPU time where a sample is slow, as on macOS.
        std::thread::sleep(start.elapsed().max(MIN_SAMPLE_INTERVAL));
    }
}
