//! Helpers for blocking work and mutexes in async code.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Runs `operation` on a blocking thread, and propagates its panic.
pub(super) async fn run_blocking_operation<T: Send + 'static>(
    operation: impl FnOnce() -> T + Send + 'static,
) -> T {
    let result = tokio::task::spawn_blocking(operation).await;
    result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Locks `mutex`, ignoring poisoning.
pub(super) fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
