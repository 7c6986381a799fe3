//! The job that requests a spec fix from an agent.

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::client::Workspace;
use crate::ipc::UserError;

#[derive(Debug, PartialEq)]
pub struct FixJob {
    /// Copied to the result, so that the results of cancelled requests can be ignored.
    pub request_id: u64,
    pub prompt: String,
    pub cancellation: CancellationToken,
}

#[derive(Debug, PartialEq)]
pub struct FixJobResult {
    pub request_id: u64,
    pub answer: Result<String, UserError>,
}

impl FixJob {
    pub fn execute_job(self, workspace: &Workspace) -> FixJobResult {
        let answer = workspace.run_reviewer("fix", self.prompt, None, &self.cancellation);
        FixJobResult {
            request_id: self.request_id,
            answer: Handle::current().block_on(answer),
        }
    }
}
