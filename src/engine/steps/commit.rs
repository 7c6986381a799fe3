//! The step that creates a task's commit on top of a commit of the merge queue.

use std::collections::HashMap;

use super::{Result, StepContext};
use crate::base::id::{CommitId, TreeId};
use crate::domain::review::{Diff, find_test_reductions};
use crate::domain::run::{
    ChangedFile, DiscoveredCommands, StepOutput, TaskCommit, TaskFailure, WorkCommit,
};
use crate::engine::steps::recorder::OutputRecorder;
use crate::infra::git::SeedStage;
use crate::infra::git::{Repo, Worktree};
use crate::infra::{detect, git};

/// Merges `work` onto `onto` and commits it. If `discovers_checks` is set and the commit changes a
/// manifest, also detects the run's first checks.
pub(super) async fn run_commit(
    step: StepContext,
    work: WorkCommit,
    onto: CommitId,
    message: String,
    discovers_checks: bool,
) -> Result<StepOutput> {
    let parent = onto.clone();
    let pending_merge = step.context.run_git(move |context| {
        Ok((
            context
                .repo
                .merge_commit(&work.commit, &work.base, &parent)?,
            context.repo.has_commit_hooks()?,
        ))
    });
    let (merge_result, has_hooks) = pending_merge.await?;
    if !merge_result.conflicts.is_empty() {
        return Err(TaskFailure::Conflict {
            files: merge_result.conflicts,
        }
        .into());
    }
    let (tree, message) = if has_hooks {
        run_hooks_with_retry(&step, &onto, merge_result.tree, message).await?
    } else {
        (merge_result.tree, message)
    };
    let pending_commit = step
        .context
        .run_git(move |context| validate_and_commit_tree(&context.repo, &onto, tree, &message));
    let mut task_commit = pending_commit.await??;
    if discovers_checks
        && task_commit
            .files
            .iter()
            .any(|file| detect::is_manifest(&file.path))
    {
        let worktree = step
            .checkout_tree(task_commit.commit.clone(), task_commit.tree.clone())
            .await?;
        let profile = step
            .run_in_worktree(&worktree, |worktree| {
                Ok(detect::detect_profile(worktree.get_path()))
            })
            .await?;
        let checks: Vec<String> = profile
            .list_checks()
            .into_iter()
            .map(|check| check.command)
            .collect();
        task_commit.discovered_commands = (!checks.is_empty()).then(|| {
            Box::new(DiscoveredCommands {
                setup: profile.list_setup_commands(),
                checks,
                cache: profile.list_cache_patterns(),
            })
        });
    }
    Ok(StepOutput::Committed(task_commit))
}

/// Commits `tree` on `onto`. Fails if the diff is empty, contains conflict markers or adds a
/// secret.
pub(super) fn validate_and_commit_tree(
    repo: &Repo,
    onto: &CommitId,
    tree: TreeId,
    message: &str,
) -> git::Result<std::result::Result<TaskCommit, TaskFailure>> {
    let diff_summary = repo.summarize_diff(onto, &tree)?;
    if diff_summary.files.is_empty() {
        return Ok(Err(TaskFailure::NoChange));
    }
    if !diff_summary.conflict_marker_files.is_empty() {
        return Ok(Err(TaskFailure::Markers {
            files: diff_summary.conflict_marker_files,
        }));
    }
    if !diff_summary.leaks.is_empty() {
        return Ok(Err(build_secret_failure(&diff_summary)));
    }
    let commit = repo.commit_tree(&tree, onto, &crate::base::secrets::mask_secrets(message))?;
    let diff = Diff::parse(&diff_summary.patch);
    let paths = diff.files.iter().map(|file| file.path.as_str());
    let mut test_reductions: HashMap<_, _> = paths.zip(find_test_reductions(&diff)).collect();
    let files = diff_summary.files.into_iter().map(|file| ChangedFile {
        // The old path of a renamed file has no patch of its own.
        test_reductions: if file.renamed {
            Vec::new()
        } else {
            test_reductions
                .remove(file.path.as_str())
                .unwrap_or_default()
        },
        path: file.path,
        deleted: file.deleted,
        added: file.added,
        removed: file.removed,
        renamed: file.renamed,
        digest: file.digest,
    });
    Ok(Ok(TaskCommit {
        commit,
        tree,
        hash: diff_summary.hash.into(),
        files: files.collect(),
        discovered_commands: None,
        document: None,
    }))
}

fn build_secret_failure(diff_summary: &git::DiffSummary) -> TaskFailure {
    let leaks = diff_summary.leaks.iter().take(20);
    let mut files: Vec<String> = leaks.clone().map(|(file, _)| file.clone()).collect();
    files.dedup();
    let lines =
        leaks.map(|(file, secret_name)| format!("{file} has the value of {secret_name}.\n"));
    let output = lines.collect::<String>()
        + "Remove the value. Read it from the environment at run time, or use a dummy value.";
    TaskFailure::Secret { files, output }
}

/// Runs the user's commit hooks, and returns the resulting tree and message.
///
/// Formatters commonly fix files and then reject the commit, so the hooks are retried once on the
/// modified tree.
async fn run_hooks_with_retry(
    step: &StepContext,
    onto: &CommitId,
    tree: TreeId,
    message: String,
) -> Result<(TreeId, String)> {
    let mut recorder = step.create_recorder("hooks").await;
    let worktree = step.checkout_tree(onto.clone(), tree.clone()).await?;
    step.run_setup(&worktree, SeedStage::Built, &mut recorder)
        .await?;
    let rejection = match run_hooks(step, &worktree, &tree, &message, &mut recorder).await {
        Err(error) if error.is_task_failure() => error,
        result => return result,
    };
    let base = onto.clone();
    let rescue_prefix = step.context.format_rescue_prefix();
    let fixed_tree = step
        .run_in_worktree(&worktree, move |worktree| {
            worktree.save_snapshot(&base, &rescue_prefix)
        })
        .await?
        .tree;
    if fixed_tree == tree {
        return Err(rejection);
    }
    step.checkout_tree(onto.clone(), fixed_tree.clone()).await?;
    run_hooks(step, &worktree, &fixed_tree, &message, &mut recorder).await
}

async fn run_hooks(
    step: &StepContext,
    worktree: &Worktree,
    tree: &TreeId,
    message: &str,
    recorder: &mut OutputRecorder,
) -> Result<(TreeId, String)> {
    let draft_message = message.to_owned();
    let branch = step.context.branch.clone();
    let Some(hooks) = step
        .run_in_worktree(worktree, move |worktree| {
            worktree.prepare_commit_hooks(&draft_message, branch.as_deref())
        })
        .await?
    else {
        return Ok((tree.clone(), message.to_owned()));
    };
    let spawner = step.build_worktree_spawner(worktree, Some(&hooks), None)?;
    for (name, command) in &hooks.commands {
        if let Some(output) = step
            .execute_and_record_command(
                &spawner,
                &format!("{name} hook"),
                command.clone(),
                worktree,
                recorder,
            )
            .await?
        {
            return Err(TaskFailure::Hook {
                name: name.clone(),
                output,
            }
            .into());
        }
    }
    step.run_in_worktree(worktree, move |_| hooks.collect_result())
        .await
}
