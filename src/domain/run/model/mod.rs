//! The data types of a run.

pub(super) mod checks;
pub(super) mod decision_log;
pub(super) mod definition;
pub(super) mod event;
pub(super) mod inbox;
pub(super) mod input;
pub(super) mod progress;
pub(super) mod revision;
pub(super) mod status;
pub(super) mod step;
pub(super) mod task;
pub(super) mod task_event;
pub(super) mod task_state;
pub(super) mod workflow;
