//! Jobs that list and preview the runs, plans and specs of a repository.

use std::path::{Path, PathBuf};

use crate::base::diagnostic::Diagnostic;
use crate::base::id::RunId;
use crate::base::source_file;
use crate::base::source_file::SourceFile;
use crate::client::Workspace;
use crate::domain::plan;
use crate::domain::plan::Graph;
use crate::domain::run::{DocumentKind, Millis, RunState, RunStatus, TaskStatus};
use crate::ipc::UserError;

const PREVIEW_LINES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum RunsEntry {
    Brief,
    Run(RunSummary),
    Unreadable(RunId, UserError),
    Document(DocumentKind, PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunSummary {
    pub id: RunId,
    pub state: RunStatus,
    pub updated_at: Millis,
    pub spending: crate::config::agent::Usage,
    pub open_items: usize,
    pub tasks: Vec<(String, TaskStatus)>,
}

#[derive(Debug, PartialEq)]
pub enum RunsJob {
    Runs,
    Documents,
    Preview {
        kind: DocumentKind,
        path: PathBuf,
        columns: usize,
    },
}

#[derive(Debug, PartialEq)]
pub enum RunsJobResult {
    Runs(Vec<RunsEntry>),
    Documents(Vec<RunsEntry>),
    Preview(PathBuf, Result<String, String>),
}

impl RunsEntry {
    /// Returns whether `other` identifies the same entry, ignoring a run's progress.
    pub fn is_same_entry(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Run(summary), Self::Run(other)) => summary.id == other.id,
            _ => self == other,
        }
    }
}

impl RunSummary {
    pub fn from_state(state: &RunState) -> Self {
        Self {
            id: state.id.clone(),
            state: state.status,
            updated_at: state.updated_at,
            spending: state.budget.usage,
            open_items: state.inbox.items.len(),
            tasks: state
                .definition
                .plan
                .tasks
                .iter()
                .map(|task| task.name.clone())
                .zip(state.get_task_statuses())
                .collect(),
        }
    }

    pub fn count_landed_tasks(&self) -> usize {
        self.tasks
            .iter()
            .filter(|(_, status)| *status == TaskStatus::Landed)
            .count()
    }
}

impl RunsJob {
    pub fn execute_job(self, workspace: &Workspace) -> RunsJobResult {
        match self {
            Self::Runs => {
                let load_entry = |run: RunId| {
                    workspace.load_state(&run).map_or_else(
                        |error| RunsEntry::Unreadable(run, error),
                        |state| RunsEntry::Run(RunSummary::from_state(&state)),
                    )
                };
                RunsJobResult::Runs(
                    workspace
                        .store
                        .list_runs()
                        .into_iter()
                        .rev()
                        .map(load_entry)
                        .collect(),
                )
            }
            Self::Documents => RunsJobResult::Documents(
                workspace
                    .find_documents()
                    .into_iter()
                    .map(|(kind, path)| RunsEntry::Document(kind, path))
                    .collect(),
            ),
            Self::Preview {
                kind,
                path,
                columns,
            } => {
                let text = read_preview(kind, &path, columns)
                    .map_err(|diagnostic| diagnostic.render_report(false));
                RunsJobResult::Preview(
                    path,
                    text.map(|text| text.split_inclusive('\n').take(PREVIEW_LINES).collect()),
                )
            }
        }
    }
}

fn read_preview(kind: DocumentKind, path: &Path, width: usize) -> Result<String, Diagnostic> {
    if kind == DocumentKind::Spec {
        return Ok(SourceFile::read_file(path)?.text);
    }
    let sources = source_file::read_file_or_directory(path)?;
    let plan = plan::read_plan_files(&sources)?;
    let graph = Graph::new(&plan).map_err(|error| sources[0].create_error(error.to_string()))?;
    Ok(plan::render_plan(&plan, &graph, width))
}
