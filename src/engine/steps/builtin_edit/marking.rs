//! Marks the landed tasks as done in the plan's file.
//!
//! The marks are recomputed for each base commit. They are never merged, so they cannot conflict
//! with edits to the file.

use std::fs;
use std::path::Path;

use crate::base::id::{CommitId, TaskId};
use crate::base::source_file;
use crate::domain::plan;
use crate::domain::plan::Task;
use crate::domain::run::{RunState, SystemTask, WorkCommit};
use crate::engine::names;
use crate::engine::steps::{Result, StepContext};

pub(crate) struct Marking {
    task: TaskId,
    /// The plan's file or directory, relative to the repository.
    plan_path: String,
    approved_tasks: Vec<Task>,
    landed_tasks: Vec<TaskId>,
}

impl Marking {
    /// `None` unless the task at `index` is a marking task.
    pub(crate) fn from_state(state: &RunState, index: usize) -> Option<Self> {
        state
            .get_system_task(index)
            .filter(|system_task| **system_task == SystemTask::MarkDone)?;
        Some(Self {
            task: state.get_task_id(index),
            plan_path: state.definition.settings.workflow.progress_file.clone()?,
            approved_tasks: state.listed_plan.tasks.clone(),
            landed_tasks: state.get_task(index).dependencies.clone(),
        })
    }

    /// Edits the plan's files in the worktree at `root`, which is canonical.
    pub(crate) fn write_marks(&self, root: &Path) -> std::io::Result<()> {
        let sources =
            source_file::read_file_or_directory(&root.join(&self.plan_path)).unwrap_or_default();
        for (index, edits) in
            plan::compute_progress_edits(&sources, &self.approved_tasks, &self.landed_tasks)
        {
            let file = Path::new(&sources[index].name);
            if let Some(text) = fs::read_to_string(file)
                .ok()
                .filter(|_| is_inside(root, file))
            {
                fs::write(file, replace_lines(&text, &edits))?;
            }
        }
        Ok(())
    }

    /// Returns `work` as a change on `onto`. Edits to files other than the plan, which the user can
    /// make in the task's shell, are merged; if those conflict, `work` is returned unchanged.
    pub(crate) async fn rebase_work(
        self,
        step: &StepContext,
        work: WorkCommit,
        onto: &CommitId,
    ) -> Result<WorkCommit> {
        // Work that equals its base has not been computed yet.
        if work.base == *onto && work.commit != *onto {
            return Ok(work);
        }
        let original = work.clone();
        let base = onto.clone();
        let plan_path = self.plan_path.clone();
        let tree = step.context.run_git(move |context| {
            let repo = &context.repo;
            let change = repo.summarize_diff(&original.base, &repo.get_tree(&original.commit)?)?;
            let merged = repo.merge_commit(&original.commit, &original.base, &base)?;
            let is_plan_only =
                (change.files.iter()).all(|file| Path::new(&file.path).starts_with(&plan_path));
            Ok(match (merged.conflicts.is_empty(), is_plan_only) {
                (true, _) => Some(merged.tree),
                (false, true) => Some(repo.get_tree(&base)?),
                (false, false) => None,
            })
        });
        let Some(tree) = tree.await? else {
            return Ok(work);
        };
        let worktree = step.checkout_tree(onto.clone(), tree).await?;
        self.write_marks(&worktree.get_path().canonicalize()?)?;
        let base = onto.clone();
        let prefix = names::format_work_prefix(&step.context.run, &self.task);
        let snapshot = step.run_in_worktree(&worktree, move |worktree| {
            worktree.save_snapshot(&base, &prefix)
        });
        Ok(WorkCommit {
            base: onto.clone(),
            commit: snapshot.await?.commit,
        })
    }
}

/// Whether `path` exists and resolves to a file below `root`. A task can move a file, or replace it
/// with a symlink.
pub(super) fn is_inside(root: &Path, path: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| path.starts_with(root))
}

/// Returns `text` with the 1-based lines in `edits` replaced, preserving line endings and the BOM.
fn replace_lines(text: &str, edits: &[(usize, String)]) -> String {
    let mut lines: Vec<String> = text.split_inclusive('\n').map(str::to_owned).collect();
    for (number, new) in edits {
        if let Some(line) = lines.get_mut(number.wrapping_sub(1)) {
            let start = line.len() - line.trim_start_matches('\u{feff}').len();
            line.replace_range(start..line.trim_end_matches(['\r', '\n']).len(), new);
        }
    }
    lines.concat()
}
