//! The edits that the engine performs instead of an agent turn.

mod marking;

use std::fs;

pub(super) use self::marking::Marking;
use self::marking::is_inside;
use super::{Result, StepContext, StepError};
use crate::base::id::CommitId;
use crate::domain::run::{RunState, StepOutput, SystemTask, TurnOutcome};

pub(super) enum BuiltinEdit {
    MarkDone(Marking),
    /// Applies the change between the two `revisions` to the file `path` at commit `base`.
    SyncDocument {
        path: String,
        revisions: [String; 2],
        base: CommitId,
    },
}

impl BuiltinEdit {
    pub(super) fn from_state(state: &RunState, index: usize) -> Option<Self> {
        match state.get_system_task(index)? {
            SystemTask::MarkDone => Marking::from_state(state, index).map(Self::MarkDone),
            SystemTask::SyncDocument { path, before, text } => Some(Self::SyncDocument {
                path: path.clone(),
                revisions: [before.clone(), text.clone()],
                base: state.tasks[index]
                    .worktree
                    .working_copy
                    .as_ref()?
                    .base
                    .clone(),
            }),
            SystemTask::Write { .. } | SystemTask::Document | SystemTask::Checkpoint { .. } => None,
        }
    }

    pub(super) async fn apply_edit(self, step: StepContext) -> Result<StepOutput> {
        let worktree = step
            .context
            .engine
            .pool
            .find_worktree(&step.context.repo, &step.format_worktree_owner());
        let root = worktree
            .ok_or_else(|| StepError::from_message("its worktree was deleted", true))?
            .get_path()
            .canonicalize()?;
        match self {
            // The user may have committed other edits to the file since accepting it.
            Self::SyncDocument {
                path,
                revisions,
                base,
            } if is_inside(&root, &root.join(&path)) => {
                let name = path.clone();
                let merged = step.context.run_git(move |context| {
                    let merged =
                        (context.repo).merge_edit(&base, &name, [&revisions[0], &revisions[1]])?;
                    let text = context
                        .repo
                        .read_file(&merged.tree.as_str().into(), &name)?;
                    Ok((text.unwrap_or_default(), merged.conflicts.is_empty()))
                });
                let (text, is_clean) = merged.await?;
                fs::write(root.join(&path), text)?;
                if !is_clean {
                    let message = format!(
                        "your branch has changed the same lines of {path}. Merge the two in its \
                         shell, or drop the task to keep yours"
                    );
                    return Err(StepError::from_message(message, false));
                }
            }
            Self::SyncDocument { .. } => {}
            Self::MarkDone(marking) => marking.write_marks(&root)?,
        }
        Ok(StepOutput::TurnEnded(TurnOutcome::Finished {
            delivered_count: usize::MAX,
            summary: String::new(),
        }))
    }
}
