//! The steps that run checks on one commit.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Result, StepContext};
use crate::base::id::{CommitId, TreeId};
use crate::domain::run::{CheckEdits, Input, RunState, StepOutput, TaskFailure};
use crate::engine::names;
use crate::engine::steps::recorder::OutputRecorder;
use crate::infra::git::SeedStage;
use crate::infra::git::Worktree;
use crate::infra::process::Command;
use crate::ipc::journal::CommandResult;

/// The maximum number of check rounds. The last round must not edit tracked files.
const MAX_ROUND_COUNT: usize = 3;
const NO_TESTS: &str = "it exited with status 0 but ran no test, which is not a pass";

/// The commands to run on a commit, in order.
pub(super) struct CheckRequest {
    commit: CommitId,
    /// The commit on which edits by the checks are saved.
    parent: CommitId,
    commands: Vec<String>,
    /// The commands that may pass without running a test.
    testless_commands: BTreeSet<String>,
    uses_caches: bool,
}

impl CheckRequest {
    pub(super) fn for_task(
        state: &RunState,
        index: usize,
        commit: CommitId,
        commands: Vec<String>,
    ) -> Self {
        let task = &state.tasks[index];
        let parent = task
            .commit
            .candidate
            .as_ref()
            .map(|candidate| &candidate.onto);
        Self {
            parent: parent.unwrap_or(&commit).clone(),
            uses_caches: !task.skips_caches,
            ..Self::for_commit(state, commit, commands)
        }
    }

    pub(super) fn for_commit(state: &RunState, commit: CommitId, commands: Vec<String>) -> Self {
        Self {
            parent: commit.clone(),
            commit,
            commands,
            testless_commands: state.definition.settings.testless_checks.clone(),
            uses_caches: true,
        }
    }

    /// Runs the checks until they pass without editing a tracked file.
    pub(super) async fn run_checks(self, mut step: StepContext) -> Result<StepOutput> {
        step.seed.take_if(|_| !self.uses_caches);
        let commit = self.commit.clone();
        let tree = step
            .context
            .run_git(move |context| context.repo.get_tree(&commit));
        let original_tree = tree.await?;
        let mut recorder = step.create_recorder("check").await;
        let mut edits: Option<CheckEdits> = None;
        for round in 1.. {
            let (head, tree) = match &edits {
                Some(edits) => (edits.commit.clone(), edits.tree.clone()),
                None => (self.commit.clone(), original_tree.clone()),
            };
            let edited = self.run_round(&step, head.clone(), tree, &mut recorder);
            let Some((command, tree)) = edited.await? else {
                break;
            };
            let next = self.save_edits(&step, command, tree).await?;
            if round == MAX_ROUND_COUNT {
                let output = format!(
                    "The check edits tracked files each time that it runs: {}. \
                     No commit can equal what it checked. Make it stop, or untrack and ignore them.",
                    step.context
                        .run_git(move |context| {
                            context.repo.list_changed_paths(&head, &next.commit)
                        })
                        .await?
                        .join(", ")
                );
                return Err(TaskFailure::from_check(next.command, output).into());
            }
            edits = Some(next);
        }
        Ok(edits.map_or(StepOutput::Passed, StepOutput::PassedWithEdits))
    }

    /// Checks a commit that belongs to no task in a pooled worktree, and then releases the
    /// worktree.
    pub(super) async fn run_in_spare_worktree(self, step: StepContext) -> Result<StepOutput> {
        let context = step.context.clone();
        let outcome = self.run_checks(step).await;
        context.release_worktree(None).await;
        outcome
    }

    /// Runs every command once on `tree`. If some edit tracked files, returns the last that did
    /// and the edited tree.
    async fn run_round(
        &self,
        step: &StepContext,
        head: CommitId,
        tree: TreeId,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<(String, TreeId)>> {
        let worktree = step.checkout_tree(head, tree).await?;
        let ignored_file_rules = step.ignored_file_rules.clone();
        let uses_caches = self.uses_caches;
        step.run_in_worktree(&worktree, move |worktree| {
            worktree.stash_ignored_files(&ignored_file_rules, uses_caches)
        })
        .await?;
        let edited = self.execute_commands(step, &worktree, recorder).await;
        step.run_in_worktree(&worktree, Worktree::restore_stashed_files)
            .await?;
        edited
    }

    async fn execute_commands(
        &self,
        step: &StepContext,
        worktree: &Worktree,
        recorder: &mut OutputRecorder,
    ) -> Result<Option<(String, TreeId)>> {
        step.run_setup(worktree, SeedStage::Built, recorder).await?;
        let parent = self.parent.clone();
        step.run_in_worktree(worktree, move |worktree| {
            worktree.mark_setup_changes_as_edits(&parent)
        })
        .await?;
        let mut edited: Option<(String, TreeId)> = None;
        for (index, command) in self.commands.iter().enumerate() {
            let is_final = index + 1 == self.commands.len();
            let shell = Command::from_shell_line(command, worktree.get_path());
            recorder.start_test_count();
            if let Some(output) = step
                .execute_check(command, shell, worktree, recorder)
                .await?
            {
                return Err(TaskFailure::from_check(command.clone(), output).into());
            }
            if recorder.found_no_tests() && !self.testless_commands.contains(command) {
                return Err(report_no_tests(command, recorder).into());
            }
            let tree = step
                .run_in_worktree(worktree, move |worktree| {
                    worktree.collect_tracked_edits(is_final)
                })
                .await?;
            let submodule_edits = step
                .run_in_worktree(worktree, Worktree::list_tracked_submodule_edits)
                .await?;
            if !submodule_edits.is_empty() {
                return Err(report_submodule_edits(command, &submodule_edits, recorder).into());
            }
            if let Some(tree) =
                tree.filter(|tree| edited.as_ref().is_none_or(|(_, old)| old != tree))
            {
                edited = Some((command.clone(), tree));
            }
        }
        Ok(edited)
    }

    async fn save_edits(
        &self,
        step: &StepContext,
        command: String,
        tree: TreeId,
    ) -> Result<CheckEdits> {
        let prefix = match &step.task {
            Some(task) => names::format_work_prefix(&step.context.run, task),
            None => step.context.format_rescue_prefix(),
        };
        let parent = self.parent.clone();
        let checked_commit = self.commit.clone();
        let edits = step.context.run_git(move |context| {
            let (commit, reference) = context.repo.save_tree(&prefix, &tree, &parent)?;
            Ok(CheckEdits {
                files: context.repo.list_changed_paths(&checked_commit, &commit)?,
                command,
                commit,
                tree,
                reference,
            })
        });
        Ok(edits.await?)
    }
}

/// Checks the run's result at `commit` without caches. A failed check is run once more.
pub(super) fn verify_result(
    state: &RunState,
    step: StepContext,
    commit: CommitId,
) -> impl Future<Output = Result<StepOutput>> + use<> {
    let [first, retry] = [(); 2].map(|()| CheckRequest {
        uses_caches: false,
        ..CheckRequest::for_commit(state, commit.clone(), state.get_result_checks(&commit))
    });
    async move {
        let outcome = first.run_in_spare_worktree(step.clone()).await;
        let Some(command) = outcome
            .as_ref()
            .err()
            .and_then(|error| error.get_failed_check())
        else {
            return outcome;
        };
        let outcome = retry.run_in_spare_worktree(step.clone()).await?;
        step.context.send_input(Input::Notice(format!(
            "Check `{command}` is flaky: on the result it failed, and then passed"
        )));
        Ok(outcome)
    }
}

fn report_no_tests(command: &str, recorder: &mut OutputRecorder) -> TaskFailure {
    let output = recorder.format_output_excerpt(NO_TESTS);
    recorder.record_result(CommandResult {
        command: command.to_owned(),
        failure: Some(output.clone()),
    });
    TaskFailure::Check {
        command: command.to_owned(),
        output,
        found_no_tests: true,
    }
}

fn report_submodule_edits(
    command: &str,
    paths: &[PathBuf],
    recorder: &mut OutputRecorder,
) -> TaskFailure {
    let names = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy()));
    let output = format!(
        "The check edits tracked files in a submodule: {}. Those edits cannot land, so it did not \
         check what would. Make it exclude the submodule, or make the edits in `setup`.",
        names.join(", ")
    );
    recorder.record_result(CommandResult {
        command: command.to_owned(),
        failure: Some(output.clone()),
    });
    TaskFailure::from_check(command.to_owned(), output)
}
