//! Checks of the run's base commit, and of its result without caches.

use super::Decider;
use crate::base::id::CommitId;
use crate::domain::run::{
    CheckResult, ConcurrencyGroup, Event, Feedback, InboxSubject, Resolution, RunMode, Step,
    TaskFailure, TaskStage,
};

impl Decider<'_> {
    /// Returns the check that the task failed, while its repair is deferred until that check has
    /// run on the base commit.
    pub(super) fn find_check_awaiting_baseline(&self, index: usize) -> Option<&String> {
        let task = &self.state.tasks[index];
        let Some(Feedback::Failure {
            failure: TaskFailure::Check { command, .. },
        }) = task.feedback.pending.last()
        else {
            return None;
        };
        let settings = &self.state.definition.settings;
        let is_waiting =
            task.stage == TaskStage::Agent && !task.attempts.is_in_progress && !task.skips_caches;
        let lacks_baseline_pass = matches!(
            self.state.check_cache.baseline.get(command),
            None | Some(CheckResult::Failed)
        );
        (is_waiting && lacks_baseline_pass && settings.has_check(command)).then_some(command)
    }

    /// Returns the repository check on which the task failed its last attempt, unless it has run on
    /// the base commit.
    fn find_failure_without_baseline(&self, index: usize) -> Option<&String> {
        let TaskStage::Failed(failure) = &self.state.tasks[index].stage else {
            return None;
        };
        failure.get_check().filter(|command| {
            self.state.definition.settings.has_check(command)
                && !self.state.check_cache.baseline.contains_key(*command)
        })
    }

    pub(super) fn awaits_baseline(&self, index: usize) -> bool {
        self.find_check_awaiting_baseline(index).is_some()
    }

    pub(super) fn start_commit_checks(&mut self) {
        if !self.is_group_idle(&ConcurrencyGroup::CommitChecks) || !self.has_check_capacity() {
            return;
        }
        let state = &*self.state;
        let is_active = state.mode == RunMode::Active;
        let has_baseline_item = state.has_item(&InboxSubject::Baseline);
        let droppable_check = self
            .find_droppable_failure()
            .filter(|_| self.is_queue_running());
        let find_baseline_check = || {
            (0..state.tasks.len()).find_map(|task| {
                self.find_check_awaiting_baseline(task)
                    .or(self.find_failure_without_baseline(task))
            })
        };
        if let Some(check) = droppable_check
            .or_else(|| find_baseline_check().filter(|_| is_active && !has_baseline_item))
        {
            return self.start_step(Step::Baseline {
                check: check.clone(),
                commit: state.get_tip().clone(),
            });
        }
        let commit_to_verify = match &state.pending_accept {
            Some(pending_accept) => self
                .get_commit_to_accept()
                .filter(|commit| pending_accept.can_fast_forward && self.must_await_result(commit)),
            None if is_active
                && state
                    .history
                    .landed
                    .iter()
                    .any(|&task| !state.tasks[task].writes_document)
                && !state.tasks.iter().any(|task| task.is_open()) =>
            {
                Some(state.get_tip().clone())
            }
            // A failure before the commit has landed is discarded, and is not repeated until then.
            None => (self.get_expected_result())
                .filter(|commit| is_active && !state.check_cache.verified.contains_key(commit)),
        };
        if let Some(commit) =
            commit_to_verify.filter(|commit| self.get_final_check_result(commit).is_none())
        {
            self.start_step(Step::Verify { commit });
        }
    }

    /// The commit that will be the run's result if every queued task passes its checks, provided
    /// that no other task is open and no final task will be added.
    fn get_expected_result(&self) -> Option<CommitId> {
        let state = &*self.state;
        let open_count = state.tasks.iter().filter(|task| task.is_open()).count();
        if open_count != state.merge_queue.len()
            || state.definition.settings.workflow.progress_file.is_some()
        {
            return None;
        }
        let chain = self.get_speculative_chain();
        let last_task = &state.tasks[*chain.last().filter(|_| chain.len() == open_count)?];
        let task_commit = last_task
            .get_latest_commit()
            .filter(|_| !last_task.writes_document)?;
        Some(task_commit.commit.clone())
    }

    /// The commit of the running final check.
    fn get_commit_under_final_check(&self) -> Option<&CommitId> {
        match self
            .state
            .steps
            .running
            .get(&ConcurrencyGroup::CommitChecks)
        {
            Some((_, Step::Verify { commit })) => Some(commit),
            _ => None,
        }
    }

    pub(super) fn is_verifying_expected_result(&self) -> bool {
        self.get_commit_under_final_check().is_some_and(|commit| {
            commit == self.state.get_tip() || self.get_expected_result().as_ref() == Some(commit)
        })
    }

    /// Cancels the final check of a queued commit that is no longer the expected result.
    pub(super) fn cancel_obsolete_final_check(&mut self) {
        let is_speculative = (self.get_commit_under_final_check())
            .is_some_and(|commit| !self.state.is_landed_commit(commit));
        if is_speculative && !self.is_verifying_expected_result() {
            self.abandon_step(ConcurrencyGroup::CommitChecks);
        }
    }

    /// Whether the accept in progress waits for `commit`'s final check. `--no-wait` skips only
    /// the repetition of checks that the commit has passed.
    pub(super) fn must_await_result(&self, commit: &CommitId) -> bool {
        let pending_accept = self.state.pending_accept.as_ref();
        pending_accept.is_some_and(|pending_accept| pending_accept.verify)
            || self.state.has_pending_checks(commit)
    }

    /// Returns the result of the current checks on the landed `commit`, without caches, if it is
    /// known.
    pub(super) fn get_final_check_result(&self, commit: &CommitId) -> Option<CheckResult> {
        let settings = &self.state.definition.settings;
        let is_needed = settings.needs_final_check() || self.state.has_pending_checks(commit);
        if *commit == self.state.history.base || !is_needed {
            return Some(CheckResult::Passed);
        }
        // A failure with no open inbox item and no repair task is discarded, so that the checks run
        // again.
        let has_result_item = self.state.inbox.items.iter().any(
            |item| matches!(&item.subject, InboxSubject::Result { commit: item_commit, .. } if item_commit == commit),
        );
        let has_repair_task = || {
            self.state.tasks.iter().any(|task| {
                task.skips_caches && !task.is_landed() && task.stage != TaskStage::Cancelled
            })
        };
        self.state
            .check_cache
            .verified
            .get(commit)
            .copied()
            .filter(|result| *result != CheckResult::Failed || has_result_item || has_repair_task())
    }

    /// Handles a failure on the base `commit` of `check`, or of a command that precedes it.
    pub(super) fn handle_baseline_failure(
        &mut self,
        check: String,
        commit: &CommitId,
        failure: &TaskFailure,
    ) {
        let settings = &self.state.definition.settings;
        let commit = commit.to_short_hash();
        let check = failure.get_check().cloned().unwrap_or(check);
        let lacks_baseline_pass =
            self.state.check_cache.baseline.get(&check) != Some(&CheckResult::Passed);
        if lacks_baseline_pass
            && failure.get_check().is_some()
            && settings.optional_checks.contains(&check)
        {
            let text = format!(
                "Dropped a detected check, because on the base commit {commit} {failure}. \
                 To require it, set `checks` in .cantata/config.toml"
            );
            self.emit_event(Event::NoticeLogged { text });
            return self.retire_check(&check, None);
        }
        if lacks_baseline_pass && failure.found_no_tests() && settings.scopes.contains_key(&check) {
            let mut settings = settings.clone();
            settings.testless_checks.insert(check);
            let text = format!(
                "On the base commit {commit}, {failure}. It only shows that its package builds"
            );
            self.emit_event(Event::NoticeLogged { text });
            return self.change_settings(settings);
        }
        self.emit_event(Event::BaselineChecked {
            check,
            result: CheckResult::Failed,
        });
        let text = match failure {
            TaskFailure::Error { message } => format!(
                "The checks could not be run on the base commit {commit}: {}. \
                 Should agents repair anyway?",
                message.trim_end_matches('.')
            ),
            _ => format!(
                "The checks already fail on the base commit {commit}: {failure}. \
                 Should agents repair anyway, or should another command replace it?"
            ),
        };
        self.open_item(None, text, failure.get_output(), InboxSubject::Baseline);
    }

    /// Waives the base commit's failed checks so that repairs start, or replaces them with the
    /// command in `resolution`.
    pub(super) fn resolve_baseline(&mut self, resolution: &Resolution) {
        let failed_checks = self.state.check_cache.baseline.iter();
        let failed_checks = failed_checks.filter(|(_, result)| **result == CheckResult::Failed);
        for check in failed_checks
            .map(|(check, _)| check.clone())
            .collect::<Vec<_>>()
        {
            match resolution {
                Resolution::Answered(command) => self.retire_check(&check, Some(command.trim())),
                _ => self.emit_event(Event::BaselineChecked {
                    check,
                    result: CheckResult::Waived,
                }),
            }
        }
    }

    pub(super) fn handle_final_check_failure(&mut self, commit: CommitId, failure: TaskFailure) {
        self.emit_event(Event::UncachedChecksFinished {
            commit: commit.clone(),
            result: CheckResult::Failed,
        });
        if !self.state.is_landed_commit(&commit) {
            return;
        }
        let text = if self.state.has_pending_checks(&commit) {
            format!(
                "With the run's new checks, {failure} on the result {}",
                commit.to_short_hash()
            )
        } else {
            format!(
                "Without caches, {failure} on the result {}",
                commit.to_short_hash()
            )
        };
        self.open_item(
            None,
            text,
            failure.get_output(),
            InboxSubject::Result {
                commit,
                failure: failure.clone(),
            },
        );
    }
}
