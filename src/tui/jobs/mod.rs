//! Blocking I/O that screens request, and its results. No module here imports a screen.

pub(super) mod fix;
pub(super) mod gate_diff;
pub(super) mod plan;
pub(super) mod review;
pub(super) mod runs;
pub(super) mod spec;
pub(super) mod spec_file;
pub(super) mod spec_outline;

use crate::client::Workspace;

/// A blocking operation that a screen requests. Only [`ScreenJob::execute_job`] does I/O.
#[derive(Debug, PartialEq)]
pub enum ScreenJob {
    Runs(runs::RunsJob),
    Spec(spec::SpecJob),
    Gaps(fix::FixJob),
    Plan(plan::PlanJob),
    Inbox(gate_diff::GateDiffJob),
    Review(review::ReviewJob),
}

/// The result of a [`ScreenJob`].
#[derive(Debug, PartialEq)]
pub enum ScreenJobResult {
    Runs(runs::RunsJobResult),
    Spec(spec::SpecJobResult),
    Gaps(fix::FixJobResult),
    Plan(plan::PlanJobResult),
    Inbox(gate_diff::GateDiffResult),
    Review(review::ReviewJobResult),
}

impl ScreenJob {
    /// Executes the job, blocking the calling thread.
    pub fn execute_job(self, workspace: &Workspace) -> ScreenJobResult {
        match self {
            Self::Runs(job) => ScreenJobResult::Runs(job.execute_job(workspace)),
            Self::Spec(job) => ScreenJobResult::Spec(job.execute_job(workspace)),
            Self::Gaps(job) => ScreenJobResult::Gaps(job.execute_job(workspace)),
            Self::Plan(job) => ScreenJobResult::Plan(job.execute_job(workspace)),
            Self::Inbox(job) => ScreenJobResult::Inbox(job.execute_job(workspace)),
            Self::Review(job) => ScreenJobResult::Review(job.execute_job(workspace)),
        }
    }
}
