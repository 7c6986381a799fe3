//! Limits terminal emulation across all panes to a fraction of one CPU core.
//!
//! A program that prints faster blocks on its terminal, which leaves CPU time for the socket, the
//! runs and the TUI.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::engine::sync::lock_mutex;

/// Each unit of emulation time reserves this many units of wall time.
const COST_FACTOR: u32 = 3;
/// The amount of reserved time that causes no delay, so that short bursts are not throttled.
const BURST_ALLOWANCE: Duration = Duration::from_millis(50);
/// Smaller chunks, such as an echo or a single line, are never delayed. Sustained output soon
/// exceeds this size.
const MIN_THROTTLED_BYTES: usize = 512;

pub(super) struct OutputRateLimiter {
    reserved_until: Mutex<Instant>,
}

impl Default for OutputRateLimiter {
    fn default() -> Self {
        Self {
            reserved_until: Mutex::new(Instant::now()),
        }
    }
}

impl OutputRateLimiter {
    pub(super) fn record_emulation_time(&self, start_time: Instant) {
        let elapsed = start_time.elapsed().min(BURST_ALLOWANCE);
        let mut reserved_until = lock_mutex(&self.reserved_until);
        *reserved_until = start_time.max(*reserved_until) + elapsed * COST_FACTOR;
    }

    pub(super) async fn throttle_output(&self, byte_count: usize) {
        let reserved_duration =
            lock_mutex(&self.reserved_until).saturating_duration_since(Instant::now());
        match reserved_duration.checked_sub(BURST_ALLOWANCE) {
            Some(delay) if byte_count >= MIN_THROTTLED_BYTES => tokio::time::sleep(delay).await,
            _ => tokio::task::yield_now().await,
        }
    }
}
