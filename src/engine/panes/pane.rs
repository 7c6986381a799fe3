//! One pane, shared by the step that writes to it and the clients that show it.

use std::sync::{Arc, Mutex, Once};
use std::time::Instant;

use tokio::sync::watch;
use uuid::Uuid;

use super::buffer::PaneBuffer;
use super::rate_limit::OutputRateLimiter;
use crate::base::terminal::{SearchQuery, Size};
use crate::base::transcript::TranscriptEntry;
use crate::engine::sync::lock_mutex;
use crate::infra::process::PtyInput;
use crate::ipc::journal::{CommandResult, TaskLog};
use crate::ipc::{PaneContent, PaneViewport};

/// The minimum terminal size while no client is attached. A smaller viewport shows a cropped view.
const MIN_UNATTACHED_SIZE: Size = Size {
    columns: 40,
    rows: 24,
};

pub(crate) struct SharedPane {
    inner: Mutex<Inner>,
    restored: Once,
    changes: watch::Sender<()>,
    rate_limiter: Arc<OutputRateLimiter>,
}

struct Inner {
    buffer: PaneBuffer,
    is_running: bool,
    pty_input: Option<PtyInput>,
    /// Whether the user has sent input to the most recent program.
    has_user_input: bool,
    /// The viewport of each subscription, with the most recently changed one last.
    viewports: Vec<(Uuid, PaneViewport)>,
}

impl SharedPane {
    pub(super) fn new(rate_limiter: Arc<OutputRateLimiter>) -> Self {
        let inner = Inner {
            buffer: PaneBuffer::new(),
            is_running: false,
            pty_input: None,
            has_user_input: false,
            viewports: Vec::new(),
        };
        Self {
            inner: Mutex::new(inner),
            restored: Once::new(),
            changes: watch::Sender::new(()),
            rate_limiter,
        }
    }

    /// Replays `log` into the pane, on the first call only. Blocks.
    pub(crate) fn restore_from_log(&self, log: &TaskLog) {
        self.restored.call_once_force(|_| {
            self.update_state_and_notify(|inner| inner.buffer.replay_log(log))
        });
    }

    /// Prepares the terminal for a new program. `agent` is an agent's role and PTY input, or `None`
    /// for a command.
    pub(crate) fn begin_program(&self, agent: Option<(&str, PtyInput)>) {
        self.update_state_and_notify(|inner| {
            let (role, pty_input) = agent.unzip();
            inner.buffer.begin_program(role);
            inner.buffer.is_structured &= role.is_none();
            inner.is_running = true;
            inner.pty_input = pty_input;
            inner.has_user_input = false;
            inner.resize_terminal(inner.buffer.terminal.get_size());
        });
    }

    pub(crate) fn write_output(&self, bytes: &[u8]) {
        self.update_state_and_notify(|inner| {
            let start_time = Instant::now();
            let replies = inner.buffer.terminal.process_output(bytes);
            self.rate_limiter.record_emulation_time(start_time);
            inner.send_input(replies);
        });
    }

    /// Waits as long as the output rate limit requires after `byte_count` bytes of output.
    pub(crate) async fn throttle_output(&self, byte_count: usize) {
        self.rate_limiter.throttle_output(byte_count).await;
    }

    pub(crate) fn push_entry(&self, entry: TranscriptEntry) {
        self.update_state_and_notify(|inner| inner.buffer.push_entry(entry));
    }

    pub(crate) fn push_result(&self, result: CommandResult) {
        self.update_state_and_notify(|inner| inner.buffer.push_result(result));
    }

    /// Marks the pane as not running, and drops the PTY input.
    pub(crate) fn end_program(&self) {
        self.update_state_and_notify(|inner| {
            inner.is_running = false;
            inner.pty_input = None;
        });
    }

    pub(crate) fn get_size(&self) -> Size {
        lock_mutex(&self.inner).buffer.terminal.get_size()
    }

    pub(crate) fn subscribe_to_changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn send_user_input(&self, bytes: Vec<u8>) {
        let mut inner = lock_mutex(&self.inner);
        inner.has_user_input = true;
        inner.send_input(bytes);
    }

    pub(crate) fn has_user_input(&self) -> bool {
        lock_mutex(&self.inner).has_user_input
    }

    pub(crate) fn search_terminal(&self, query: &SearchQuery) -> Vec<usize> {
        lock_mutex(&self.inner).buffer.terminal.search_rows(query)
    }

    /// Sets the viewport of `subscription_id`, or removes it if `viewport` is `None`.
    pub(crate) fn set_viewport(&self, subscription_id: Uuid, viewport: Option<&PaneViewport>) {
        let viewports = &mut lock_mutex(&self.inner).viewports;
        viewports.retain(|(existing_id, _)| *existing_id != subscription_id);
        viewports.extend(viewport.map(|viewport| (subscription_id, viewport.clone())));
    }

    /// Resizes the terminal to the last attached viewport or, if none is attached, to the smallest
    /// size that fills every viewport.
    pub(crate) fn resize_to_viewports(&self) {
        let mut inner = lock_mutex(&self.inner);
        let iter_viewports = || inner.viewports.iter().map(|(_, viewport)| viewport);
        let attached_size = iter_viewports()
            .rfind(|viewport| viewport.attached)
            .map(|viewport| viewport.size);
        let max_size = iter_viewports().fold(MIN_UNATTACHED_SIZE, |max_size, viewport| Size {
            columns: max_size.columns.max(viewport.size.columns),
            rows: max_size.rows.max(viewport.size.rows),
        });
        let size = attached_size.unwrap_or(max_size);
        if size != inner.buffer.terminal.get_size() {
            inner.resize_terminal(size);
            self.changes.send_replace(());
        }
    }

    /// Returns the content of `viewport` for a client that has received `sent_count` transcript
    /// blocks.
    pub(crate) fn render_viewport(
        &self,
        viewport: &PaneViewport,
        sent_count: &mut usize,
    ) -> PaneContent {
        let inner = lock_mutex(&self.inner);
        if inner.buffer.is_structured && (viewport.keeps_transcript || !inner.is_running) {
            return inner.buffer.get_transcript_update(sent_count);
        }
        PaneContent::Terminal {
            view: inner
                .buffer
                .terminal
                .get_viewport(viewport.scroll, viewport.size),
            accepts_input: inner.pty_input.is_some(),
        }
    }

    fn update_state_and_notify(&self, update: impl FnOnce(&mut Inner)) {
        update(&mut lock_mutex(&self.inner));
        self.changes.send_replace(());
    }
}

impl Inner {
    fn send_input(&self, bytes: Vec<u8>) {
        if let Some(pty_input) = self.pty_input.as_ref().filter(|_| !bytes.is_empty()) {
            pty_input.send_bytes(bytes);
        }
    }

    fn resize_terminal(&mut self, size: Size) {
        self.buffer.terminal.resize_screen(size);
        let Size { columns, rows } = self.buffer.terminal.get_size();
        if let Some(pty_input) = &self.pty_input {
            pty_input.set_window_size(columns, rows);
        }
    }
}
