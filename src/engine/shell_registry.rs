//! Tracks the shells that users have open in worktrees.

use std::sync::Mutex;

use super::sync::lock_mutex;
use crate::base::id::{RunId, TaskId};

/// The open shells of all clients.
#[derive(Default)]
pub(super) struct ShellRegistry(Mutex<Vec<OpenShell>>);

#[derive(Clone)]
pub(super) struct OpenShell {
    pub client: uuid::Uuid,
    pub run: RunId,
    pub task: TaskId,
    /// The owner id of the worktree: the task's, or a per-client id if the shell is in a copy.
    pub owner: String,
}

impl ShellRegistry {
    pub(super) fn contains_owner(&self, owner: &str) -> bool {
        self.with_shells(|shells| shells.iter().any(|shell| shell.owner == owner))
    }

    pub(super) fn contains_run(&self, run: &RunId) -> bool {
        self.with_shells(|shells| shells.iter().any(|shell| shell.run == *run))
    }

    pub(super) fn with_shells<T>(&self, operation: impl FnOnce(&mut Vec<OpenShell>) -> T) -> T {
        operation(&mut lock_mutex(&self.0))
    }
}
