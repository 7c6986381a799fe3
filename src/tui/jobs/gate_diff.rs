//! Reads the diff that the Inbox screen shows for a gate.

use crate::base::id::{CommitId, ItemId};
use crate::client::Workspace;
use crate::ipc::UserError;

/// Reads a gate's diff. For a phase gate, it concatenates the diffs of the phase's tasks.
#[derive(Debug, PartialEq)]
pub struct GateDiffJob {
    pub item: ItemId,
    /// The base commit and the head commit of each task.
    pub changes: Vec<(CommitId, CommitId)>,
}

#[derive(Debug, PartialEq)]
pub struct GateDiffResult {
    pub item: ItemId,
    pub diff: Result<String, UserError>,
}

impl GateDiffJob {
    pub fn execute_job(self, workspace: &Workspace) -> GateDiffResult {
        GateDiffResult {
            diff: self
                .changes
                .iter()
                .map(|(base, head)| workspace.get_diff(base, head))
                .collect(),
            item: self.item,
        }
    }
}
