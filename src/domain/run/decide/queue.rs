//! The merge queue.
//!
//! Each queued task is committed on top of the tasks ahead of it, and the commits are checked
//! concurrently. A result takes effect only at the head of the queue, where the commit's parent is
//! the run's tip.

use std::borrow::Cow;

use super::Decider;
use crate::base::id::{CommitId, TaskId};
use crate::domain::run::{
    CandidateStatus, CheckDiscovery, ConcurrencyGroup, Event, Feedback, InboxSubject,
    MergeCandidate, RunMode, Step, TaskEvent, TaskFailure, TaskStage, TaskStep, WorkCommit,
};

/// The maximum number of speculative commits. Each failure invalidates the checks behind it, so
/// without a limit the work would grow quadratically with the queue's length.
const MAX_SPECULATION_DEPTH: usize = 64;

impl Decider<'_> {
    /// Enqueues each saved `Submitted` task whose prerequisites have landed or are queued, and
    /// dequeues each task for which that is no longer true.
    pub(super) fn fill_queue(&mut self) {
        for index in self.state.merge_queue.clone() {
            // A plan revision can make a task depend on one that is later in the queue.
            let state = &*self.state;
            let queue = &self.state.merge_queue;
            let is_behind = |other: usize| {
                let mut successors = queue.iter().skip_while(|&&queued| queued != index);
                state.tasks[other].stage == TaskStage::Queued
                    && successors.any(|&queued| queued == other)
            };
            let parents = state.graph.get_parents(index).iter().copied();
            let overtakes = parents.chain(state.get_barriers(index)).any(is_behind);
            if overtakes || !self.are_prerequisites_queued(index) {
                self.interrupt_task(index);
                self.emit_event(TaskEvent::Submitted {
                    task: self.state.get_task_id(index),
                });
            }
        }
        for index in 0..self.state.tasks.len() {
            let task_state = &self.state.tasks[index];
            let is_saved = task_state.stage == TaskStage::Submitted
                && !task_state.worktree.is_dirty
                && self.state.get_step(index).is_none();
            let lacks_checks =
                task_state.is_unchecked() && self.state.has_item(&InboxSubject::Checks);
            if !is_saved
                || task_state.session.is_paused
                || lacks_checks
                || !self.are_prerequisites_queued(index)
            {
                continue;
            }
            let task = self.state.get_task_id(index);
            // Work on a base that has changed is checked first, and needs a turn only if it fails.
            let changed_base = self.state.list_changed_bases(index).next().filter(|_| {
                task_state.commit.work.is_none() && !self.state.get_task(index).verify_only
            });
            if let Some(changed_base) = changed_base {
                self.emit_event(TaskEvent::ReturnedToAgent {
                    task,
                    feedback: Feedback::BaseChanged { task: changed_base },
                });
            } else if !task_state.feedback.messages.is_empty()
                || !task_state.feedback.changed_instructions.is_empty()
            {
                self.emit_event(TaskEvent::TaskReopened { task });
            } else if task_state.awaits_detach() {
                continue;
            } else if task_state.get_blocking_omissions().next().is_some() {
                self.fail_for_omissions(index);
            } else if task_state.commit.work.is_none() && self.may_be_empty(index) {
                self.complete_without_commit(index);
            } else if task_state.commit.work.is_none() && !self.state.get_task(index).verify_only {
                self.return_or_fail_task(&task, TaskFailure::NoChange);
            } else {
                self.emit_event(TaskEvent::Queued { task });
            }
        }
    }

    /// Completes a task that has no change. A checkpoint must still pass its gate.
    fn complete_without_commit(&mut self, index: usize) {
        let state = &*self.state;
        let task = self.state.get_task_id(index);
        if state.get_checkpoint_phase(index).is_none() {
            self.emit_event(TaskEvent::CompletedWithoutCommit { task });
        } else if state
            .get_prerequisites(index)
            .all(|prerequisite| state.tasks[prerequisite].is_landed())
        {
            self.emit_event(if state.is_gate_open(index) {
                Event::Task(TaskEvent::CompletedWithoutCommit { task })
            } else {
                Event::Task(TaskEvent::GateReached { task })
            });
        }
    }

    /// Whether the task may complete without changing a file.
    fn may_be_empty(&self, index: usize) -> bool {
        let task = &self.state.tasks[index];
        task.is_replaying()
            || (self.state.get_system_task(index).is_some() && !task.writes_document)
    }

    /// Whether every prerequisite of the task has landed or is queued.
    fn are_prerequisites_queued(&self, index: usize) -> bool {
        let tasks = &self.state.tasks;
        let mut prerequisites = self.state.get_prerequisites(index);
        prerequisites.all(|task| tasks[task].is_landed() || tasks[task].stage == TaskStage::Queued)
    }

    /// Returns the queued tasks whose commits form a chain from the tip and have no known failure.
    pub(super) fn get_speculative_chain(&self) -> Vec<usize> {
        let mut tip = self.state.get_tip();
        let mut chain = Vec::new();
        for &index in &self.state.merge_queue {
            if let Some(commit) = self.get_speculative_commit(index, tip) {
                tip = commit;
                chain.push(index);
            }
        }
        chain
    }

    /// Returns the task's commit on `onto`, unless it has failed or its gate is closed.
    fn get_speculative_commit(&self, index: usize, onto: &CommitId) -> Option<&CommitId> {
        let candidate = self.state.tasks[index].commit.candidate.as_ref()?;
        let task_commit = candidate.commit.as_ref()?;
        let is_viable = candidate.onto == *onto
            && candidate.get_failure().is_none()
            && self.state.is_gate_open(index);
        is_viable.then_some(&task_commit.commit)
    }

    pub(super) fn is_queue_running(&self) -> bool {
        let is_running = matches!(self.state.mode, RunMode::Active | RunMode::Paused)
            || self.state.pending_accept.is_some();
        // Until a pending accept has located the user's branch, the run's base may be outdated.
        is_running
            && self
                .state
                .pending_accept
                .as_ref()
                .is_none_or(|pending_accept| pending_accept.can_fast_forward)
    }

    pub(super) fn process_queue(&mut self) {
        self.cancel_obsolete_final_check();
        if !self.is_queue_running() || self.process_queue_head() {
            return;
        }
        // `None` once a task ahead has no final commit yet.
        let mut tip = Some(self.state.get_tip().clone());
        let mut chain = Vec::new();
        let mut worktree_count = 0;
        for index in self.state.merge_queue.clone() {
            // A replayed task has no worktree, and waits for one that a task ahead will release.
            if !self.state.tasks[index].worktree.is_held
                && worktree_count >= self.state.definition.settings.get_check_jobs()
            {
                tip = None;
            }
            let is_landed = |task: usize| self.state.tasks[task].is_landed();
            let has_prerequisites = self
                .state
                .get_prerequisites(index)
                .all(|task| is_landed(task) || chain.contains(&task));
            let Some(onto) = tip
                .clone()
                .filter(|_| has_prerequisites && chain.len() < MAX_SPECULATION_DEPTH)
            else {
                self.interrupt_task(index);
                continue;
            };
            if !self.ensure_commit_and_checks(index, &onto) {
                tip = None;
            } else if let Some(commit) = self.get_speculative_commit(index, &onto) {
                tip = Some(commit.clone());
                chain.push(index);
            }
            worktree_count += usize::from(self.state.tasks[index].worktree.is_held);
        }
        self.start_retry();
    }

    /// Starts the steps that commit the task on `onto` and check it. Returns whether its commit is
    /// final.
    fn ensure_commit_and_checks(&mut self, index: usize, onto: &CommitId) -> bool {
        let task = self.state.get_task_id(index);
        let group = ConcurrencyGroup::Task(task.clone());
        let task_state = &self.state.tasks[index];
        let empty_work = WorkCommit {
            base: onto.clone(),
            commit: onto.clone(),
        };
        let work = match task_state
            .commit
            .candidate
            .as_ref()
            .filter(|candidate| candidate.onto == *onto)
        {
            None => task_state.commit.work.clone().unwrap_or(empty_work),
            Some(candidate) if self.verifies_without_change(index, candidate) => empty_work,
            Some(candidate) => {
                let is_final = !matches!(candidate.status, CandidateStatus::Edited(_));
                if self.is_group_idle(&group) {
                    self.ensure_checks(index);
                }
                return is_final;
            }
        };
        if !matches!(self.state.get_step(index), Some(TaskStep::Commit { onto: step_onto, .. }) if step_onto == onto)
        {
            self.abandon_step(group.clone());
        }
        if self.is_group_idle(&group) && self.find_due_retry().is_none() {
            self.start_step(TaskStep::Commit {
                task,
                work,
                onto: onto.clone(),
            });
        }
        false
    }

    /// Whether the task only verifies, and its edits produce no change relative to the parent
    /// commit.
    fn verifies_without_change(&self, index: usize, candidate: &MergeCandidate) -> bool {
        self.state.get_task(index).verify_only
            && candidate.get_failure() == Some(&TaskFailure::NoChange)
            && !self.may_be_empty(index)
    }

    /// Processes the result of the task at the head of the queue. Returns whether there was a
    /// result.
    fn process_queue_head(&mut self) -> bool {
        let Some(&index) = self.state.merge_queue.first() else {
            return false;
        };
        let task = self.state.get_task_id(index);
        let candidate = self.state.tasks[index].commit.candidate.as_ref();
        let Some(candidate) = candidate.filter(|candidate| candidate.onto == *self.state.get_tip())
        else {
            return false;
        };
        if self.verifies_without_change(index, candidate)
            || self.find_droppable_failure().is_some()
            || self.find_due_retry().is_some()
        {
            return false;
        }
        let task_state = &self.state.tasks[index];
        match &candidate.status {
            CandidateStatus::Unchecked => return false,
            CandidateStatus::Edited(edits) => {
                let files = edits.files.clone();
                self.emit_event(TaskEvent::CheckEditsAdopted { task, files });
            }
            CandidateStatus::Failed(TaskFailure::NoChange) if self.may_be_empty(index) => {
                self.complete_without_commit(index)
            }
            CandidateStatus::Failed(failure) => self.return_or_fail_task(&task, failure.clone()),
            // A task that landed since this one was checked may have added checks of its own.
            CandidateStatus::Passed(_)
                if !task_state.has_passed_checks(&self.state.get_required_checks(index)) =>
            {
                return false;
            }
            CandidateStatus::Passed(_)
                if task_state.is_unchecked()
                    && self.state.definition.settings.check_discovery
                        == CheckDiscovery::ConfirmUnchecked =>
            {
                self.emit_event(TaskEvent::Submitted { task });
                if !self.state.has_item(&InboxSubject::Checks) {
                    let text = "No checks are set, and none were detected. Which command must every task pass?";
                    self.open_item(None, text.to_owned(), "", InboxSubject::Checks);
                }
            }
            CandidateStatus::Passed(_) if !self.state.is_gate_open(index) => {
                self.emit_event(TaskEvent::GateReached { task })
            }
            CandidateStatus::Passed(_) if candidate.is_empty() => {
                self.emit_event(TaskEvent::CompletedWithoutCommit { task })
            }
            CandidateStatus::Passed(_) => self.land_task(index),
        }
        true
    }

    fn land_task(&mut self, index: usize) {
        // A landed task proves that the checks can pass, so tasks that wait for the base commit's
        // result are checked again before any repair starts.
        let waiting_tasks: Vec<usize> = (0..self.state.tasks.len())
            .filter(|&task| self.awaits_baseline(task))
            .collect();
        self.emit_event(TaskEvent::Landed {
            task: self.state.get_task_id(index),
        });
        self.apply_generated_document(index);
        if let Cow::Owned(settings) = self.state.get_task_settings(index) {
            let text = format!(
                "The repository has its first checks now: {}",
                settings.checks.join("; ")
            );
            self.emit_event(Event::NoticeLogged { text });
            self.change_settings(settings);
        }
        for task in waiting_tasks.into_iter() {
            self.resubmit_task(task);
        }
        self.withdraw_items(|item| {
            matches!(
                item.subject,
                InboxSubject::Baseline | InboxSubject::Result { .. }
            )
        });
        if self.state.pending_accept.is_none() && !self.is_verifying_expected_result() {
            self.abandon_step(ConcurrencyGroup::CommitChecks);
        }
    }

    pub(super) fn resubmit_task(&mut self, index: usize) {
        self.interrupt_task(index);
        self.mark_task_dirty(index);
        self.emit_event(TaskEvent::Submitted {
            task: self.state.get_task_id(index),
        });
    }

    /// Starts the step that moves the run's branch to the tip and writes the commits' notes.
    pub(super) fn publish_branch(&mut self) {
        let unpublished = self
            .state
            .history
            .landed
            .iter()
            .filter(|&&task| !self.state.tasks[task].commit.is_published);
        let tasks: Vec<TaskId> = unpublished
            .map(|&task| self.state.get_task_id(task))
            .collect();
        let is_outdated = self.state.history.published_tip.as_ref() != Some(self.state.get_tip())
            || !tasks.is_empty()
            || self.state.history.saved_document_revision < self.state.history.document_revision;
        if is_outdated
            && self.is_group_idle(&ConcurrencyGroup::Branch)
            && !self.state.has_item(&InboxSubject::Branch)
        {
            self.start_step(Step::Publish {
                document_revision: self.state.history.document_revision,
                tip: self.state.get_tip().clone(),
                tasks,
            });
        }
    }

    pub(super) fn record_publication(
        &mut self,
        tip: CommitId,
        tasks: Vec<TaskId>,
        document_revision: u32,
    ) {
        // If the history was truncated during the step, these tasks no longer have the published
        // commits.
        let landed_tasks = &self.state.history.landed;
        let tip_index = landed_tasks
            .iter()
            .position(|&task| self.state.tasks[task].get_landed_commit() == Some(&tip));
        let events: Vec<Event> = landed_tasks[..tip_index.map_or(0, |index| index + 1)]
            .iter()
            .filter(|&&index| {
                !self.state.tasks[index].commit.is_published
                    && tasks.contains(&self.state.get_task(index).id)
            })
            .filter_map(|&index| {
                let commit = self.state.tasks[index].get_landed_commit()?.clone();
                Some(Event::Task(TaskEvent::CommitPublished {
                    task: self.state.get_task_id(index),
                    commit,
                }))
            })
            .collect();
        self.emit_event(Event::BranchPublished {
            tip,
            document_revision,
        });
        for event in events.into_iter() {
            self.emit_event(event);
        }
    }
}
