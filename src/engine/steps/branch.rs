//! The steps that update the run's branch and fast-forward the user's branch.

use std::path::Path;

use super::{Result, StepContext, StepError};
use crate::base::id::{CommitId, TaskId, compute_sha256};
use crate::domain::run::{BranchRelation, Input, MissingTask, RunState, StepOutput, WorkCommit};
use crate::engine::context::RunContext;
use crate::engine::names;
use crate::engine::steps::commit_message;
use crate::infra::git;
use crate::infra::git::Repo;

pub(super) struct PublishRequest {
    branch: String,
    tip: CommitId,
    previous: Option<CommitId>,
    notes: Vec<(CommitId, String)>,
    /// The plan and the spec by file name, when they are not in git yet.
    documents: Vec<(String, String)>,
}

impl PublishRequest {
    pub(super) fn new(state: &RunState, tip: CommitId, tasks: &[TaskId]) -> Self {
        let note = |task: &TaskId| {
            let index = state.graph.get_index(task)?;
            Some((
                state.tasks[index].get_landed_commit()?.clone(),
                commit_message::format_note(state, index),
            ))
        };
        let documents = [
            ("plan", &state.definition.plan_file),
            ("spec", &state.definition.spec),
        ];
        let documents = documents
            .into_iter()
            .filter(|_| state.history.saved_document_revision < state.history.document_revision)
            .filter_map(|(name, document)| {
                let document = document.as_ref()?;
                let extension = document.path.extension().unwrap_or("txt".as_ref());
                Some((
                    format!("{name}.{}", extension.to_string_lossy()),
                    document.text.clone(),
                ))
            });
        Self {
            branch: state.get_branch_name(),
            tip,
            previous: state.history.published_tip.clone(),
            notes: tasks.iter().filter_map(note).collect(),
            documents: documents.collect(),
        }
    }
}

pub(super) async fn publish_branch(
    step: StepContext,
    request: PublishRequest,
) -> Result<StepOutput> {
    let published = step.context.run_git(move |context| {
        let PublishRequest {
            branch,
            tip,
            previous,
            notes,
            documents,
        } = request;
        let refs = names::format_run_prefix(&context.run);
        if !documents.is_empty() {
            let files: Vec<(&str, &str)> = documents
                .iter()
                .map(|(name, text)| (name.as_str(), text.as_str()))
                .collect();
            let revision = compute_sha256(
                files
                    .iter()
                    .map(|(_, text)| *text)
                    .collect::<String>()
                    .as_bytes(),
            );
            context
                .repo
                .commit_documents(&format!("{refs}/documents/{}", &revision[..12]), &files)?;
        }
        for (commit, note) in &notes {
            context
                .repo
                .add_note(commit, &crate::base::secrets::mask_secrets(note))?;
        }
        match context
            .repo
            .move_branch(&branch, &tip, &context.format_rescue_prefix())
        {
            Err(git::Error::CheckedOut { .. }) => {
                let saved_ref = format!("{refs}/tips/{}", tip.to_short_hash());
                context.repo.set_ref(&saved_ref, &tip)?;
                context.send_input(Input::Notice(format!(
                    "{branch} is checked out, so it was not updated. The result so far is {saved_ref}"
                )));
                Ok(())
            }
            Ok(Some((old_tip, saved_ref))) if Some(&old_tip) != previous.as_ref() => {
                context.send_input(Input::Notice(format!(
                    "{branch} had commits that are not the run's. They are kept as {saved_ref}"
                )));
                Ok(())
            }
            result => result.map(drop),
        }
    });
    published.await?;
    Ok(StepOutput::Published)
}

pub(super) fn fast_forward_branch(
    step: StepContext,
    branch: Option<String>,
    base: CommitId,
    commit: CommitId,
    should_apply: bool,
    state: &RunState,
) -> impl Future<Output = Result<StepOutput>> + use<> {
    let accepted_work = state.get_accepted_work();
    let unmarked_plan = state.get_unmarked_plan_path().map(str::to_owned);
    let reference = branch.as_ref().map_or_else(
        || "HEAD".to_owned(),
        |branch| format!("refs/heads/{branch}"),
    );
    let missing_ref_error = StepError::from_message(format!("{reference} no longer exists"), false);
    let update_branch = move |context: &RunContext| {
        let repo = &context.repo;
        if let Some(saved_ref) =
            repo.undo_interrupted_accept(branch.as_deref(), &context.format_rescue_prefix())?
        {
            context.send_input(Input::Notice(format!(
                "An earlier accept was interrupted. The files that it wrote partially are kept as {saved_ref}"
            )));
        }
        let Some(head) = repo.resolve_revision(&reference)? else {
            return Ok(None);
        };
        match compute_branch_relation(repo, head.clone(), &base, &commit, &accepted_work)? {
            BranchRelation::Behind => {}
            relation => return Ok(Some(relation)),
        }
        if let Some(path) = unmarked_plan
            && repo.read_head()?.branch == branch
        {
            ensure_plan_committed(repo, path)?;
        }
        if !should_apply {
            // A refusal that is already certain does not wait for the final check.
            repo.ensure_checkout_updatable(branch.as_deref(), &head, &commit)?;
            return Ok(Some(BranchRelation::Behind));
        }
        match &branch {
            Some(branch) => repo.fast_forward_branch(branch, &commit)?,
            None => repo.fast_forward_head(&commit)?,
        }
        Ok(Some(BranchRelation::Contains))
    };
    async move {
        let relation = step.context.run_git(update_branch).await?;
        relation
            .map(StepOutput::BranchCompared)
            .ok_or(missing_ref_error)
    }
}

/// Fails if the plan at `path` has uncommitted edits. A task that only those edits list can be
/// marked as done only after they are committed.
fn ensure_plan_committed(repo: &Repo, path: String) -> git::Result<()> {
    let uncommitted_paths = repo.list_uncommitted_paths()?;
    if (uncommitted_paths.iter()).any(|changed| Path::new(changed).starts_with(&path)) {
        return Err(git::Error::WouldOverwrite(vec![path]));
    }
    Ok(())
}

/// Classifies `head` relative to the commit range from `base` to `commit`.
fn compute_branch_relation(
    repo: &Repo,
    head: CommitId,
    base: &CommitId,
    commit: &CommitId,
    accepted_work: &[(TaskId, WorkCommit)],
) -> git::Result<BranchRelation> {
    if head == *base
        || (head != *commit && repo.is_ancestor(base, &head)? && repo.is_ancestor(&head, commit)?)
    {
        return Ok(BranchRelation::Behind);
    }
    let missing = find_missing_tasks(repo, &head, accepted_work)?;
    // The user may have merged or squashed the run's branch themselves.
    let contains = commit != base
        && (repo.is_ancestor(commit, &head)?
            || (missing.is_empty() && repo.is_merge_noop(base, commit, &head)?));
    Ok(if contains {
        BranchRelation::Contains
    } else {
        BranchRelation::Moved { head, missing }
    })
}

/// The tasks of `accepted_work` whose changes `head` lacks, as after a reset or on another branch.
fn find_missing_tasks(
    repo: &Repo,
    head: &CommitId,
    accepted_work: &[(TaskId, WorkCommit)],
) -> git::Result<Vec<MissingTask>> {
    let mut missing = Vec::new();
    for (task, work) in accepted_work {
        // `cleanup` releases accepted commits, and git prunes those that the user has rewritten.
        if repo.resolve_revision(work.commit.as_str())?.is_none() {
            continue;
        }
        let presence = repo.find_change(&work.base, &work.commit, head)?;
        if !presence.is_present() {
            missing.push(MissingTask {
                task: task.clone(),
                is_reverted: presence.is_reverted(),
            });
        }
    }
    Ok(missing)
}
