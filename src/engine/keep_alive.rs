//! Reference counting that keeps the engine process running.

use tokio::sync::watch;

/// Counts the existing [`KeepAliveGuard`]s. The engine exits when the count is zero.
#[derive(Default)]
pub(super) struct KeepAliveCounter(watch::Sender<usize>);

/// Keeps the engine running until it is dropped.
pub(super) struct KeepAliveGuard(watch::Sender<usize>);

impl KeepAliveCounter {
    /// Completes when no guard exists.
    pub(super) async fn wait_until_zero(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count == 0).await;
    }

    pub(super) fn acquire_guard(&self) -> KeepAliveGuard {
        self.0.send_modify(|count| *count += 1);
        KeepAliveGuard(self.0.clone())
    }
}

impl Drop for KeepAliveGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
