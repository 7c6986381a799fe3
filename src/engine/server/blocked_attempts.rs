//! Reports each attempt by an agent or a check to perform a user-only action.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::stat::Mode;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::state::Server;
use crate::domain::run::Input;
use crate::engine::actor::RunHandle;
use crate::engine::names;
use crate::ipc::BlockedAttempt;

/// The delay after a notice, so that a program in a loop cannot fill the journal.
const NOTICE_INTERVAL: Duration = Duration::from_secs(1);

impl Server {
    /// Logs a notice about the blocked `action` in every live run.
    pub(super) async fn log_blocked_attempt(&self, action: &str) {
        let runs: Vec<RunHandle> = self.runs.lock().await.values().cloned().collect();
        for run in runs
            .iter()
            .filter(|run| self.engine.store.is_marked_live(&run.id))
        {
            let notice = format!("Refused: an agent or a check tried to {action}");
            let _ = run.submit_input(Input::Notice(notice)).await;
        }
    }

    /// Creates the blocked attempts FIFO, and spawns a task that reads it until the engine exits.
    pub(super) fn listen_for_blocked_attempts(self: &Arc<Self>) -> io::Result<()> {
        let server = Arc::clone(self);
        let path = self
            .engine
            .data_directory
            .join(names::BLOCKED_ATTEMPTS_PIPE);
        let _ = std::fs::remove_file(&path);
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let mut reader = pipe::OpenOptions::new().open_receiver(&path)?;
        let writer = pipe::OpenOptions::new().open_sender(&path)?;
        tokio::spawn(async move {
            // Without an open writer, the reader would receive EOF after the first report.
            let _writer = writer;
            let mut buffer = vec![0; 1 << 16];
            while let Ok(byte_count @ 1..) = reader.read(&mut buffer).await {
                for attempt in BlockedAttempt::ALL {
                    if buffer[..byte_count].contains(&(attempt as u8)) {
                        server
                            .log_blocked_attempt(attempt.describe_operation())
                            .await;
                    }
                }
                tokio::time::sleep(NOTICE_INTERVAL).await;
            }
        });
        Ok(())
    }
}
