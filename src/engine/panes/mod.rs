//! A pane for each task, with its terminal output and its agent's transcript.
//!
//! A pane is in memory only while a step writes to it or a client subscribes to it. It is restored
//! from the tail of the task's logs.

mod buffer;
mod pane;
mod rate_limit;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

pub(super) use pane::SharedPane;

use super::sync::lock_mutex;
use crate::base::id::{RunId, TaskId};
use rate_limit::OutputRateLimiter;

#[derive(Default)]
pub(super) struct PaneRegistry {
    open_panes: Mutex<HashMap<(RunId, TaskId), Weak<SharedPane>>>,
    rate_limiter: Arc<OutputRateLimiter>,
}

impl PaneRegistry {
    pub(super) fn get_or_create_pane(&self, run: &RunId, task: &TaskId) -> Arc<SharedPane> {
        let mut open_panes = lock_mutex(&self.open_panes);
        open_panes.retain(|_, pane| pane.strong_count() > 0);
        let weak_pane = open_panes.entry((run.clone(), task.clone())).or_default();
        weak_pane.upgrade().unwrap_or_else(|| {
            let pane = Arc::new(SharedPane::new(Arc::clone(&self.rate_limiter)));
            *weak_pane = Arc::downgrade(&pane);
            pane
        })
    }
}
