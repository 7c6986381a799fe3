//! Refs that prevent `git gc` from pruning the objects that a run's state references.
//!
//! A commit in the merge queue or at a gate is on no branch, and the user can rewrite the base or
//! delete the run's branch. So each such commit is pinned by a ref before the journal references
//! it. These refs are removed only with the run's other refs, by expiry or `reset`.

use std::collections::{BTreeSet, HashSet};

use crate::base::id::{CommitId, TreeId};
use crate::domain::run::{RunState, TaskStage, TaskState};
use crate::engine::names;
use crate::infra::git::Repo;

/// The objects that this process has already pinned for one run.
#[derive(Default)]
pub(crate) struct PinnedObjects {
    commits: HashSet<CommitId>,
    trees: HashSet<TreeId>,
}

impl PinnedObjects {
    /// Pins the objects in `state` that are not yet pinned, usually with at most one git process.
    /// Blocks.
    ///
    /// A failure is only logged: an object that is already pruned must not stop the journal.
    pub(crate) fn pin_new_objects(&mut self, repo: &Repo, state: &RunState) {
        let prefix = names::format_pin_prefix(&state.id);
        let mut commits = Vec::from_iter(list_required_commits(state));
        commits.retain(|&commit| self.commits.insert(commit.clone()));
        // One missing commit fails the whole transaction.
        if repo.pin_commits(&prefix, &commits).is_err() {
            for commit in commits {
                if let Err(error) = repo.pin_commits(&prefix, &[commit]) {
                    tracing::warn!(%commit, %error, "cannot pin commit");
                }
            }
        }
        for task in &state.tasks {
            // Work that was merged onto another base is in no commit until its next save.
            if let (Some(working_copy), Some(work)) =
                (&task.worktree.working_copy, &task.commit.work)
                && working_copy.base != work.base
                && self.trees.insert(working_copy.tree.clone())
                && let Err(error) = repo.save_tree(&prefix, &working_copy.tree, &working_copy.base)
            {
                tracing::warn!(tree = %working_copy.tree, %error, "cannot pin tree");
            }
        }
    }
}

/// The commits that later steps of the run can read, except those under a task's own refs.
pub(crate) fn list_required_commits(state: &RunState) -> BTreeSet<&CommitId> {
    let tasks = state
        .tasks
        .iter()
        .filter(|task| task.stage != TaskStage::Done);
    (tasks
        .flat_map(list_task_commits)
        .chain([&state.history.base]))
    .collect()
}

fn list_task_commits(task: &TaskState) -> impl Iterator<Item = &CommitId> {
    [
        task.worktree
            .working_copy
            .as_ref()
            .map(|working_copy| &working_copy.base),
        task.commit
            .candidate
            .as_ref()
            .map(|candidate| &candidate.onto),
        task.get_latest_commit()
            .map(|task_commit| &task_commit.commit),
    ]
    .into_iter()
    .flatten()
}
