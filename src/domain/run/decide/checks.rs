//! Running a queued commit's checks: the concurrency limit, the one retry, and edits by checks.

use super::Decider;
use crate::base::id::TaskId;
use crate::domain::run::{
    CandidateStatus, CheckEdits, InboxItem, InboxSubject, MergeCandidate, Step, TaskEvent,
    TaskFailure, TaskStage, TaskStep,
};

/// A commit hook and a check that undo each other's edits would otherwise alternate indefinitely.
const MAX_EDIT_COUNT: u32 = 2;

impl Decider<'_> {
    /// Starts the checks that the task's commit has not passed yet, if there is capacity.
    pub(super) fn ensure_checks(&mut self, index: usize) {
        let task = self.state.get_task_id(index);
        let task_state = &self.state.tasks[index];
        let Some(candidate) = &task_state.commit.candidate else {
            return;
        };
        let is_head = self.state.merge_queue.first() == Some(&index);
        let has_result = match candidate.status {
            CandidateStatus::Unchecked => false,
            CandidateStatus::Passed(_) => !is_head,
            CandidateStatus::Edited(_) | CandidateStatus::Failed(_) => true,
        };
        let Some(task_commit) = candidate.commit.as_ref().filter(|_| !has_result) else {
            return;
        };
        let mut commands = self.state.get_required_checks(index);
        if task_state.has_passed_checks(&commands) {
            return;
        }
        if let Some(recorded) = task_state.check_history.find_failure(&task_commit.tree)
            && (recorded.failure.get_check()).is_some_and(|command| commands.contains(command))
        {
            let failure = recorded.failure.clone();
            return self.emit_event(TaskEvent::ChecksFailed { task, failure });
        }
        // A command may depend on an earlier command's output, so only trailing commands are
        // skipped.
        while commands
            .pop_if(|command| !task_state.skips_caches && self.has_passed_check(index, command))
            .is_some()
        {}
        if commands.is_empty() {
            self.pass_checks(index, &[]);
        } else if self.has_check_capacity() {
            self.start_checks(index, commands, None);
        }
    }

    fn start_checks(&mut self, index: usize, commands: Vec<String>, retry_of: Option<String>) {
        if let Some(task_commit) = self.state.tasks[index].get_latest_commit() {
            self.start_step(TaskStep::Check {
                task: self.state.get_task_id(index),
                commit: task_commit.commit.clone(),
                tree: task_commit.tree.clone(),
                commands,
                retry_of,
            });
        }
    }

    fn has_passed_check(&self, index: usize, command: &str) -> bool {
        self.state.tasks[index]
            .get_latest_commit()
            .is_some_and(|task_commit| {
                (self.state.check_cache.passed)
                    .contains(&(task_commit.tree.clone(), command.to_owned()))
            })
    }

    /// Whether another step may run checks now. None starts while a retry is due or running.
    pub(super) fn has_check_capacity(&self) -> bool {
        let limit = self.state.definition.settings.get_check_jobs();
        self.state.get_check_steps().count() < limit && self.find_due_retry().is_none()
    }

    /// The failed check of the task at the head of the queue, if its commit is on the run's tip.
    fn find_head_failure(&self) -> Option<(usize, &String)> {
        let index = *self.state.merge_queue.first()?;
        let candidate = self.state.tasks[index].commit.candidate.as_ref()?;
        let command = candidate.get_failure()?.get_check()?;
        (candidate.onto == *self.state.get_tip()).then_some((index, command))
    }

    /// Returns the failed check of the queue's head, if a further failure on the
    /// base commit would drop that check.
    pub(super) fn find_droppable_failure(&self) -> Option<&String> {
        let (index, command) = self.find_head_failure()?;
        let state = &*self.state;
        let settings = &self.state.definition.settings;
        let failure = state.tasks[index]
            .commit
            .candidate
            .as_ref()?
            .get_failure()?;
        let is_droppable = settings.optional_checks.contains(command)
            || (failure.found_no_tests() && settings.scopes.contains_key(command));
        (is_droppable
            && settings.has_check(command)
            && !state.check_cache.baseline.contains_key(command)
            && !state.has_item(&InboxSubject::Baseline))
        .then_some(command)
    }

    /// The head's failed check, if its tree has not been retried.
    pub(super) fn find_due_retry(&self) -> Option<(usize, &String)> {
        let (index, command) = self.find_head_failure()?;
        let task = &self.state.tasks[index];
        let failure = task
            .check_history
            .find_failure(&task.get_latest_commit()?.tree);
        let is_due = failure.is_none_or(|failure| !failure.is_retried);
        (is_due && self.find_droppable_failure().is_none()).then_some((index, command))
    }

    /// Starts the head's retry once no other check and no commit hook can be running.
    pub(super) fn start_retry(&mut self) {
        let Some((index, command)) = self.find_due_retry() else {
            return;
        };
        let mut steps = self.state.steps.running.values().map(|(_, step)| step);
        let has_exclusive_access = !steps
            .any(|step| step.runs_checks() || matches!(step, Step::Task(TaskStep::Commit { .. })));
        if has_exclusive_access && self.is_group_idle(&self.state.get_task_group(index)) {
            self.start_checks(
                index,
                self.state.get_required_checks(index),
                Some(command.clone()),
            );
        }
    }

    /// Records a check step in which all of `commands` passed, after `edits` if there are any.
    pub(super) fn end_checks(
        &mut self,
        task: TaskId,
        commands: Vec<String>,
        retry_of: Option<String>,
        edits: Option<CheckEdits>,
    ) {
        let Some(index) = self.state.graph.get_index(&task) else {
            return;
        };
        if let Some(command) = retry_of {
            let task = task.clone();
            self.emit_event(TaskEvent::CheckFlaky { task, command });
        }
        match edits {
            None => self.pass_checks(index, &commands),
            Some(edits) if self.state.tasks[index].check_history.edit_count < MAX_EDIT_COUNT => {
                self.emit_event(TaskEvent::ChecksEditedFiles {
                    task,
                    checks: commands,
                    edits,
                });
            }
            Some(edits) => {
                let output = format!(
                    "The check edits {}, and a commit hook changes the result again. \
                     Make the two agree.",
                    edits.files.join(", ")
                );
                let failure = TaskFailure::from_check(edits.command, output);
                self.emit_event(TaskEvent::ChecksFailed { task, failure });
            }
        }
    }

    /// Records the required checks that passed: `executed` now, the others earlier on this tree.
    fn pass_checks(&mut self, index: usize, executed: &[String]) {
        let mut checks = self.state.get_required_checks(index);
        checks
            .retain(|command| executed.contains(command) || self.has_passed_check(index, command));
        let task = self.state.get_task_id(index);
        self.emit_event(TaskEvent::ChecksPassed { task, checks });
    }

    /// Keeps one inbox item open for each check of a landed task that another task has failed on.
    pub(super) fn offer_check_retirement(&mut self) {
        let state = &*self.state;
        let failures = (0..state.tasks.len()).filter_map(|index| {
            let TaskStage::Failed(failure) = &state.tasks[index].stage else {
                return None;
            };
            let command = failure.get_check()?;
            let owner = state.find_check_owner(command)?;
            let is_task_check = state.get_task(index).checks.contains(command);
            (!is_task_check).then(|| (index, owner, command.clone()))
        });
        let failures: Vec<(usize, usize, String)> = failures.collect();
        self.withdraw_items(|item: &InboxItem| {
            matches!(&item.subject, InboxSubject::LandedCheck { command }
                if failures.iter().all(|(_, _, other)| other != command))
        });
        for (index, owner, command) in failures {
            let task = self.state.get_task_id(index);
            let owner = self.state.get_task_id(owner);
            let text = format!(
                "{task} fails `{command}`, a check of the landed task {owner}. Is that check obsolete?"
            );
            let is_declined = self.state.inbox.kept_checks.contains(&command);
            let subject = InboxSubject::LandedCheck { command };
            if !is_declined && self.state.has_task_item(&task) && !self.state.has_item(&subject) {
                self.open_item(None, text, "", subject);
            }
        }
    }

    /// Removes `command` from the run's checks, or replaces it with `replacement`.
    pub(super) fn retire_check(&mut self, command: &str, replacement: Option<&str>) {
        let mut settings = self.state.definition.settings.clone();
        settings.retire_check(command, replacement);
        self.change_settings(settings);
    }

    /// The tasks that have failed on a check that the run no longer has.
    pub(super) fn find_obsolete_failures(&self) -> Vec<usize> {
        let is_obsolete = |&index: &usize| match &self.state.tasks[index].stage {
            TaskStage::Failed(failure) => (failure.get_check()).is_some_and(|command| {
                self.state
                    .definition
                    .settings
                    .retired_checks
                    .contains(command)
            }),
            _ => false,
        };
        (0..self.state.tasks.len()).filter(is_obsolete).collect()
    }

    /// Submits a failed task's work to the merge queue unchanged, with new attempts.
    pub(super) fn resubmit_failed_task(&mut self, index: usize) {
        self.reactivate_task(index, false);
        self.resubmit_task(index);
    }
}

impl MergeCandidate {
    /// Whether the candidate's commit is its parent `onto`, as for a verify-only task with no
    /// change.
    pub(super) fn is_empty(&self) -> bool {
        (self.commit.as_ref()).is_some_and(|task_commit| task_commit.commit == self.onto)
    }
}
