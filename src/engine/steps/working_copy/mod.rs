//! The steps that check out a task's work in its worktree, and save it from there.

mod omissions;

use super::{Result, StepContext, StepError};
use crate::base::id::{CommitId, TaskId};
use crate::domain::plan::Task;
use crate::domain::run::{Input, OmittedFile, StepOutput, WorkCommit, WorkingCopy};
use crate::engine::names;
use crate::infra::git::{MergeResult, SeedStage};

pub(super) async fn prepare_working_copy(
    mut step: StepContext,
    work: Option<WorkCommit>,
    onto: CommitId,
    needs_setup: bool,
) -> Result<StepOutput> {
    let base = onto.clone();
    let (task, omitted_files) = read_task(&step).await?;
    let pending_merge = step.context.run_git(move |context| {
        let repo = &context.repo;
        let Some(work) = work else {
            return Ok((MergeResult::from(repo.get_tree(&onto)?), omitted_files));
        };
        let merge_result = repo.merge_commit(&work.commit, &work.base, &onto)?;
        let omitted_files =
            omissions::update_after_merge(repo, omitted_files, &work.commit, &merge_result)?;
        Ok((merge_result, omitted_files))
    });
    let (
        MergeResult {
            tree, conflicts, ..
        },
        files,
    ) = pending_merge.await?;
    step.context.send_input(Input::FilesOmitted {
        task: task.id,
        files,
    });
    step.needs_exact_bytes = step.has_caches();
    let worktree = step.checkout_tree(base.clone(), tree.clone()).await?;
    if needs_setup {
        let mut recorder = step.create_recorder("setup").await;
        step.run_setup(&worktree, SeedStage::Installed, &mut recorder)
            .await?;
    } else {
        step.run_optional_setup(&worktree).await?;
    }
    Ok(StepOutput::Prepared {
        working_copy: WorkingCopy {
            path: worktree.get_path().to_owned(),
            base,
            tree,
        },
        conflicts,
    })
}

pub(super) async fn save_working_copy(
    step: StepContext,
    task: TaskId,
    base: CommitId,
) -> Result<StepOutput> {
    let owner = step.format_worktree_owner();
    let ref_prefix = names::format_work_prefix(&step.context.run, &task);
    let (definition, omitted_files) = read_task(&step).await?;
    let pending_save = step.context.run_git(move |context| {
        let Some(worktree) = context.engine.pool.find_worktree(&context.repo, &owner) else {
            return Ok(None);
        };
        let declared_files = omissions::get_declared_files(definition);
        let (mut snapshot, new_omissions) =
            worktree.save_task(&base, &ref_prefix, &declared_files)?;
        let files = omissions::update_after_save(
            &context.repo,
            omitted_files,
            &snapshot.tree,
            &new_omissions,
        )?;
        let backups = Vec::from_iter(
            new_omissions
                .found
                .into_iter()
                .flat_map(|omission| omission.backup),
        );
        snapshot.rescued.retain(|path| !backups.contains(path));
        Ok(Some((snapshot, files)))
    });
    let Some((snapshot, files)) = pending_save.await? else {
        return Ok(StepOutput::WorktreeDeleted);
    };
    for file in &snapshot.rescued {
        step.context.send_input(Input::Notice(format!(
            "{task}: a duplicate of a copied file was moved to {}",
            file.display()
        )));
    }
    step.context.send_input(Input::FilesOmitted { task, files });
    let work = (!snapshot.empty).then_some((snapshot.commit, snapshot.reference));
    Ok(StepOutput::Saved {
        tree: snapshot.tree,
        work,
    })
}

/// Returns the definition of the step's task, and its current list of omitted files.
async fn read_task(step: &StepContext) -> Result<(Task, Vec<OmittedFile>)> {
    let task_id = step.task.clone();
    let inspection = step.context.inspect_state(move |state| {
        let index = state.graph.get_index(&task_id?)?;
        Some((
            state.get_task(index).clone(),
            state.tasks[index].worktree.omitted.clone(),
        ))
    });
    inspection
        .await
        .flatten()
        .ok_or_else(StepError::from_cancellation)
}
