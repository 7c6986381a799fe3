//! The state that all screens can read.

use std::path::{Path, PathBuf};

use ratatui::layout::{Rect, Size};

use crate::client::RunDraft;
use crate::domain::run::{
    DocumentKind, InboxItem, InboxSubject, Millis, RunMode, RunState, SystemTask, TaskStatus,
};
use crate::tui::style::keymap::Keymap;
use crate::tui::style::theme::Theme;

pub struct SharedState {
    pub theme: Theme,
    pub keymap: Keymap,
    pub size: Size,
    pub now: Millis,
    pub checkout: PathBuf,
    /// The open run, if any.
    pub run: Option<OpenRun>,
    /// An editable plan: one that has not been started, or a revision of the open run's plan.
    pub draft: Option<RunDraft>,
    /// The path of the spec: that of the run or the draft, or a file opened on its own.
    pub spec: Option<PathBuf>,
    /// Incremented when a run or a file is opened. Screens reset their state when it changes.
    pub open_count: u64,
    /// Incremented on each connection to an engine. A new connection has no subscriptions.
    pub connection_count: u64,
}

pub struct OpenRun {
    pub state: RunState,
    /// Cached result of [`RunState::get_task_statuses`].
    pub task_states: Vec<TaskStatus>,
}

impl OpenRun {
    pub fn new(state: RunState) -> Self {
        Self {
            task_states: state.get_task_statuses(),
            state,
        }
    }
}

impl SharedState {
    /// Returns the area between the two header lines and the footer line.
    pub fn get_body_area(&self) -> Rect {
        Rect::new(0, 2, self.size.width, self.size.height.saturating_sub(3))
    }

    pub fn get_run_state(&self) -> Option<&RunState> {
        self.run.as_ref().map(|run| &run.state)
    }

    pub fn can_add_task(&self) -> bool {
        self.get_run_state()
            .is_some_and(|state| state.mode != RunMode::Rejected)
    }

    /// Returns the open gate of the agent-written document of `kind`.
    pub fn find_document_gate(&self, kind: DocumentKind) -> Option<&InboxItem> {
        let state = self.get_run_state()?;
        let writer = Some(state.get_task_id(state.find_writer(kind)?));
        let is_gate = |item: &&InboxItem| matches!(item.subject, InboxSubject::Gate { .. });
        let mut gates = state.inbox.items.iter().filter(is_gate);
        gates.find(|item| item.task == writer)
    }

    /// Returns `path` sanitized for display, and relative to the checkout if it is inside it. An
    /// agent-written document is shown with the path at which it will be committed.
    pub fn format_path(&self, path: &Path) -> String {
        let get_landing_path = |kind: DocumentKind| {
            let state = self.get_run_state()?;
            let writer = self.get_run_state()?.find_writer(kind)?;
            match state.get_system_task(writer)? {
                SystemTask::Write {
                    path: landing_path, ..
                } if state.get_generated_document(writer)?.file == path => {
                    Some(Path::new(landing_path))
                }
                _ => None,
            }
        };
        let path = get_landing_path(DocumentKind::Spec)
            .or(get_landing_path(DocumentKind::Plan))
            .unwrap_or(path);
        crate::base::text::to_single_line(
            &path
                .strip_prefix(&self.checkout)
                .unwrap_or(path)
                .to_string_lossy(),
        )
    }
}
