//! Returning a failed task to its agent, or failing it.

use super::Decider;
use crate::base::id::TaskId;
use crate::base::text::format_count;
use crate::domain::run::{
    ConcurrencyGroup, Event, Feedback, InboxSubject, RunMode, StopCause, TaskEvent, TaskFailure,
    TaskStage,
};

/// The maximum number of omitted files in an item's text. Its evidence lists all of them.
const LISTED_FILE_COUNT: usize = 10;

impl Decider<'_> {
    /// Returns the task to its agent with `failure`, or fails it if no attempt remains.
    pub(super) fn return_or_fail_task(&mut self, task: &TaskId, failure: TaskFailure) {
        let Some(index) = self.state.graph.get_index(task) else {
            return;
        };
        // A failure that a change of the task's base may have caused uses no attempt.
        if self.state.tasks[index].stage == TaskStage::Queued
            && self.state.list_changed_bases(index).next().is_some()
        {
            self.emit_event(TaskEvent::TaskReopened { task: task.clone() });
        }
        let task_state = &self.state.tasks[index];
        let has_attempt = task_state.attempts.count < task_state.attempts.limit
            || task_state.is_exempt_from_attempts(&failure);
        let is_empty_again = failure == TaskFailure::NoChange && task_state.attempts.has_been_empty;
        if has_attempt && !is_empty_again {
            self.emit_event(TaskEvent::ReturnedToAgent {
                task: task.clone(),
                feedback: Feedback::Failure { failure },
            });
        } else {
            self.fail_task(task, failure);
        }
    }

    pub(super) fn fail_task(&mut self, task: &TaskId, failure: TaskFailure) {
        let Some(index) = self.state.graph.get_index(task) else {
            return;
        };
        if !self.state.tasks[index].is_open() {
            return self.emit_event(Event::NoticeLogged {
                text: format!("{task}: {failure}"),
            });
        }
        let text = match (&failure, self.state.tasks[index].attempts.count) {
            (TaskFailure::Omitted { .. }, _) => format!("{task} has not landed: {failure}"),
            (TaskFailure::Denied | TaskFailure::Error { .. }, _) | (_, 0) => {
                format!("{task} failed: {failure}")
            }
            (_, attempts) => format!(
                "{task} failed after {}: {failure}",
                format_count(attempts as usize, "attempt")
            ),
        };
        self.withdraw_task_items(index);
        self.emit_event(TaskEvent::TaskFailed {
            task: task.clone(),
            failure: failure.clone(),
        });
        let subject = match failure {
            TaskFailure::Omitted { .. } => InboxSubject::Omitted,
            _ => InboxSubject::Task,
        };
        self.open_item(Some(task.clone()), text, failure.get_output(), subject);
        self.invalidate_dependents(index);
        if self.state.definition.settings.fail_fast && self.state.mode == RunMode::Active {
            self.stop_run(StopCause::FailFast);
        }
    }

    /// Fails a task whose commit would lack some of its changes, once it could otherwise land.
    pub(super) fn fail_for_omissions(&mut self, index: usize) {
        let state = &*self.state;
        if !(state.get_prerequisites(index))
            .all(|prerequisite| state.tasks[prerequisite].is_landed())
        {
            return;
        }
        let iter_omissions = || state.tasks[index].get_blocking_omissions();
        let mut files: Vec<String> = (iter_omissions().take(LISTED_FILE_COUNT))
            .map(|file| file.path.clone())
            .collect();
        let unlisted_count = iter_omissions().count() - files.len();
        files.extend((unlisted_count > 0).then(|| format!("{unlisted_count} more")));
        let output = iter_omissions()
            .map(|file| format!("{}: {}\n", file.path, file.reason))
            .collect();
        self.fail_task(
            &state.get_task_id(index),
            TaskFailure::Omitted { files, output },
        );
    }

    /// Invalidates the base of every started task that depends on the task at `removed`, which will
    /// not land unchanged.
    pub(super) fn invalidate_dependents(&mut self, removed: usize) {
        let removed_id = self.state.get_task_id(removed);
        for index in 0..self.state.tasks.len() {
            let task = &self.state.tasks[index];
            let has_started =
                (task.is_open() && task.worktree.locks_files) || !task.worktree.built_on.is_empty();
            if has_started
                && self
                    .state
                    .get_prerequisites(index)
                    .any(|prerequisite| prerequisite == removed)
            {
                self.invalidate_base(index, &removed_id);
            }
        }
    }

    pub(super) fn invalidate_base(&mut self, index: usize, base_task: &TaskId) {
        if self.state.tasks[index].is_open() {
            self.suspend_task(index);
        }
        self.emit_event(TaskEvent::BaseInvalidated {
            task: self.state.get_task_id(index),
            by: base_task.clone(),
        });
        self.invalidate_dependents(index);
    }

    pub(super) fn stop_run(&mut self, cause: StopCause) {
        self.interrupt_all_tasks();
        self.abandon_step(ConcurrencyGroup::Validation);
        self.emit_event(Event::RunStopped { cause });
    }

    /// Interrupts every step except saves and branch updates, which are short and must complete.
    pub(super) fn interrupt_all_tasks(&mut self) {
        if !self.is_fast_forwarding() {
            self.refuse_accept("the run was stopped".to_owned());
        }
        (0..self.state.tasks.len()).for_each(|index| self.interrupt_task(index));
        self.abandon_step(ConcurrencyGroup::CommitChecks);
    }
}
