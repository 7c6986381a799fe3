//! Applying step starts and task events to the run's state.

use crate::base::id::TaskId;
use crate::domain::gate::ReviewRound;
use crate::domain::run::{
    CandidateStatus, CheckResult, Feedback, MergeCandidate, Millis, NextTurn, RunState, Step,
    TaskEvent, TaskStage, TaskState, TaskStep, WorkCommit,
};

impl RunState {
    pub(super) fn record_step_start(&mut self, step: &Step, timestamp: Millis) {
        self.steps.last_id.0 += 1;
        self.steps
            .running
            .insert(step.get_group(), (self.steps.last_id, step.clone()));
        if let Step::Validate {
            commit,
            document_revision,
            ..
        } = step
        {
            self.validation.last_started = Some((commit.clone(), *document_revision));
            self.validation.error = None;
        }
        let Step::Task(step) = step else { return };
        let Some(index) = self.graph.get_index(step.get_task_id()) else {
            return;
        };
        if let TaskStep::Prepare {
            built_on: Some(built_on),
            ..
        } = step
        {
            self.record_turn_base(index, built_on);
            self.tasks[index]
                .metrics
                .started_at
                .get_or_insert(timestamp);
        }
        let agent = matches!(step, TaskStep::Turn { .. })
            .then(|| self.select_task_agent(index).agent)
            .flatten();
        let task = &mut self.tasks[index];
        match step {
            TaskStep::Turn {
                is_interactive: true,
                ..
            } => {
                task.commit.revision += 1;
                task.session.next_turn = NextTurn::Agent;
                task.session.is_interrupted = true;
                task.worktree.is_dirty = true;
            }
            TaskStep::Split { .. } => task.session.next_turn = NextTurn::Agent,
            TaskStep::Turn { .. } => {
                if task.session.agent != agent {
                    task.session.agent = agent;
                    task.session.conversation = None;
                }
                task.feedback.sent_answer_count = self.decision_log.len();
                if !task.feedback.changed_instructions.is_empty() {
                    let text = std::mem::take(&mut task.feedback.changed_instructions);
                    task.add_feedback(Feedback::Revised { text });
                }
                task.attempts.count += u32::from(!task.attempts.is_in_progress);
                task.commit.revision += 1;
                task.attempts.is_in_progress = true;
                task.session.is_interrupted = true;
                task.worktree.is_dirty = true;
            }
            TaskStep::Prepare { onto, .. } => {
                task.worktree.working_copy = None;
                task.worktree.is_requested = false;
                task.session.is_interrupted &= task
                    .commit
                    .work
                    .as_ref()
                    .is_some_and(|work| work.base == *onto);
            }
            TaskStep::Commit { .. } => {
                task.worktree.working_copy = None;
                task.commit.candidate = None;
            }
            TaskStep::Check { .. } => task.worktree.working_copy = None,
            TaskStep::GateReview { .. } | TaskStep::Save { .. } => {}
        }
        task.worktree.is_held = true;
    }

    /// Records the unlanded tasks in the base of the next turn, and adds feedback for those that
    /// have changed.
    fn record_turn_base(&mut self, index: usize, built_on: &[TaskId]) {
        let changed_bases: Vec<TaskId> = self.list_changed_bases(index).collect();
        let pair_with_revision = |task: &TaskId| {
            Some((
                task.clone(),
                self.tasks[self.graph.get_index(task)?].commit.revision,
            ))
        };
        let built_on = built_on.iter().filter_map(pair_with_revision).collect();
        let task = &mut self.tasks[index];
        for parent in changed_bases.into_iter() {
            task.add_feedback(Feedback::BaseChanged { task: parent });
        }
        task.worktree.built_on = built_on;
        task.worktree.locks_files = true;
    }

    /// Returns the tasks in this task's base whose revision has changed since it started.
    pub(in crate::domain::run) fn list_changed_bases(
        &self,
        index: usize,
    ) -> impl Iterator<Item = TaskId> {
        self.tasks[index]
            .worktree
            .built_on
            .iter()
            .filter_map(|(task, recorded_revision)| {
                let current_revision = self.tasks[self.graph.get_index(task)?].commit.revision;
                (current_revision != *recorded_revision).then(|| task.clone())
            })
    }

    /// Closes the gates that cover edited or rejected work, even if its hash is unchanged.
    fn revoke_approvals(&mut self, index: usize) {
        let covering_checkpoints = self.gates.checkpoints.iter();
        let covering_checkpoints =
            covering_checkpoints.filter(|(_, members)| members.contains(&index));
        for gate in covering_checkpoints.map(|(gate, _)| *gate).chain([index]) {
            self.tasks[gate].gate.approved_hash = None;
            self.tasks[gate].gate.reached_hash = None;
        }
    }

    pub(super) fn apply_task_event(&mut self, index: usize, event: &TaskEvent, timestamp: Millis) {
        let group = self.get_task_group(index);
        let max_attempts = self.definition.settings.attempts;
        let initial_state = TaskState::new(self.get_task(index), &self.definition.settings);
        if matches!(
            event,
            TaskEvent::GateReached { .. }
                | TaskEvent::Landed { .. }
                | TaskEvent::CompletedWithoutCommit { .. }
        ) && self.is_gated(index)
        {
            self.tasks[index].gate.reached_hash = Some(self.compute_gate_hash(index));
        }
        let is_retry = matches!(
            self.get_step(index),
            Some(TaskStep::Check { retry_of, .. }) if retry_of.is_some()
        );
        let task = &mut self.tasks[index];
        match event {
            TaskEvent::WorkingCopyPrepared {
                working_copy,
                conflicts,
                ..
            } => {
                task.worktree.working_copy = Some(working_copy.clone());
                let new_conflicts = conflicts
                    .iter()
                    .filter(|file| !task.worktree.conflicts.contains(file));
                task.worktree
                    .conflicts
                    .extend(new_conflicts.cloned().collect::<Vec<_>>());
            }
            TaskEvent::ConversationStarted { id, .. } => {
                task.session.conversation = Some(id.clone());
                task.session.conversation_usd = 0.0;
            }
            TaskEvent::PromptSent { bytes, .. } => task.metrics.prompt_bytes += bytes,
            TaskEvent::UsageRecorded { usage, .. } => {
                task.session.conversation_usd += usage.usd;
                task.metrics.usage += *usage;
                self.budget.usage += *usage;
                self.budget
                    .unpriced_agents
                    .extend(task.session.agent.clone().filter(|_| usage.unpriced));
            }
            TaskEvent::VerdictsRecorded {
                item,
                hash,
                verdicts,
                ..
            } => {
                let round = ReviewRound {
                    hash: hash.clone(),
                    verdicts: verdicts.clone(),
                    answered: false,
                };
                task.gate.records.rounds.insert(item.clone(), round);
            }
            TaskEvent::VerdictsProcessed { has_objections, .. } => {
                task.gate
                    .records
                    .rounds
                    .values_mut()
                    .for_each(|round| round.answered = true);
                task.gate.objection_count += u32::from(*has_objections);
            }
            TaskEvent::EvidenceAdded {
                item,
                hash,
                evidence,
                ..
            } => {
                task.gate
                    .records
                    .evidence
                    .insert(item.clone(), (hash.clone(), evidence.clone()));
            }
            TaskEvent::ChecklistItemReset { item, .. } => {
                task.gate.records.evidence.remove(item);
                task.gate.records.rounds.remove(item);
            }
            TaskEvent::GateReopened { .. } => {
                task.commit.work = None;
                task.commit.candidate = None;
                task.commit.landed_hash = None;
                task.commit.replay_revision = None;
                task.metrics.ended_at = None;
                task.gate.objection_count = 0;
                task.attempts.limit = task.attempts.count + max_attempts;
                self.history.accepted.retain(|&other| other != index);
                task.mark_task_submitted();
            }
            TaskEvent::AgentRestarted { reason, .. } => {
                task.attempts.stall_count += 1;
                task.add_feedback(Feedback::Stalled {
                    reason: reason.clone(),
                });
            }
            TaskEvent::TaskSplit {
                task: id,
                new_tasks,
                remaining_description,
            } => return self.insert_subtasks(id, new_tasks, remaining_description),
            TaskEvent::TaskReassigned { agent, .. } => {
                task.session.reassigned_agent = Some(agent.clone())
            }
            TaskEvent::SplitRequested { .. } => {
                task.session.next_turn = NextTurn::Split;
                task.attempts.stall_count += 1;
            }
            TaskEvent::TakeoverRequested { .. } => task.session.next_turn = NextTurn::Takeover,
            TaskEvent::TurnFinished { summary, .. } => {
                if !summary.is_empty() {
                    task.session.summary.clone_from(summary);
                }
                task.attempts.stall_count = 0;
                task.feedback.delivered_answer_count = task.feedback.sent_answer_count;
                task.mark_task_submitted();
            }
            TaskEvent::MessageSent { text, .. } => {
                task.feedback.messages.push(text.clone());
                task.commit.work_before_replay = None;
                task.check_history.failures.clear();
            }
            TaskEvent::MessagesDelivered { count, .. } => {
                task.feedback
                    .messages
                    .drain(..task.feedback.messages.len().min(*count));
            }
            TaskEvent::InstructionsChanged { text, .. } => {
                task.feedback.changed_instructions += text;
                task.commit.replay_revision = None;
                task.commit.work_before_replay = None;
                task.attempts.limit = task.attempts.count + max_attempts;
            }
            TaskEvent::TaskReopened { .. } => task.mark_task_reopened(),
            TaskEvent::PaneAttached { .. } => task.session.attached_count += 1,
            TaskEvent::PaneDetached { .. } => {
                task.session.attached_count = task.session.attached_count.saturating_sub(1)
            }
            TaskEvent::TaskPaused { .. } => {
                task.session.is_paused = true;
                if task.stage == TaskStage::Queued {
                    task.stage = TaskStage::Submitted;
                }
            }
            TaskEvent::TaskResumed { .. } => task.session.is_paused = false,
            TaskEvent::WorkingCopyMarkedDirty { .. } => task.worktree.is_dirty = true,
            TaskEvent::SaveFailed { .. } => task.worktree.is_dirty = false,
            TaskEvent::WorkingCopyRequested { .. } => task.worktree.is_requested = true,
            TaskEvent::WorkingCopySaved {
                tree,
                commit,
                saved_ref,
                ..
            } => {
                task.worktree.is_dirty = false;
                task.commit.saved_ref = saved_ref.clone().or(task.commit.saved_ref.take());
                // During a replay, keep the landed commit as the work unless the working copy was
                // edited.
                let is_replaying = task.is_replaying();
                if let Some(working_copy) = task
                    .worktree
                    .working_copy
                    .as_mut()
                    .filter(|working_copy| !is_replaying || working_copy.tree != *tree)
                {
                    let is_edited = working_copy.tree != *tree;
                    task.commit.revision += u32::from(is_edited);
                    working_copy.tree = tree.clone();
                    let base = working_copy.base.clone();
                    task.commit.work = commit.clone().map(|commit| WorkCommit { base, commit });
                    if is_edited && !task.is_landed() {
                        self.revoke_approvals(index);
                    }
                }
            }
            TaskEvent::FilesOmitted { files, .. } => task.worktree.omitted.clone_from(files),
            TaskEvent::OmissionsWaived { .. } => task
                .worktree
                .waived_omissions
                .append(&mut task.worktree.omitted),
            TaskEvent::WorktreeReleased { .. } => {
                task.worktree.is_held = false;
                task.worktree.working_copy = None;
                task.worktree.is_dirty = false;
            }
            TaskEvent::Submitted { .. } => {
                task.worktree.locks_files = true;
                task.mark_task_submitted();
            }
            TaskEvent::Queued { .. } => {
                task.stage = TaskStage::Queued;
                task.commit.candidate = None;
                task.check_history.reset_edits();
                self.merge_queue.push(index);
            }
            TaskEvent::Committed {
                onto,
                change: task_commit,
                ..
            } => {
                task.commit.candidate = Some(MergeCandidate {
                    onto: onto.clone(),
                    commit: Some(task_commit.clone()),
                    status: CandidateStatus::Unchecked,
                });
            }
            TaskEvent::CommitFailed { onto, failure, .. } => {
                task.commit.candidate = Some(MergeCandidate {
                    onto: onto.clone(),
                    commit: None,
                    status: CandidateStatus::Failed(failure.clone()),
                });
            }
            TaskEvent::ChecksPassed { checks, .. } => {
                if let Some(candidate) = &mut task.commit.candidate {
                    candidate.status = CandidateStatus::Passed(checks.clone());
                    if let Some(task_commit) = &candidate.commit {
                        let passed = checks
                            .iter()
                            .map(|check| (task_commit.tree.clone(), check.clone()));
                        self.check_cache.passed.extend(passed);
                    }
                }
            }
            TaskEvent::ChecksFailed { failure, .. } => {
                if let Some(candidate) = &mut task.commit.candidate {
                    candidate.status = CandidateStatus::Failed(failure.clone());
                    if let Some(task_commit) = &candidate.commit {
                        (task.check_history).record_failure(&task_commit.tree, failure, is_retry);
                    }
                }
            }
            TaskEvent::CheckFlaky { command, .. } => {
                let history = &mut task.check_history;
                if !history.flaky_commands.contains(command) {
                    history.flaky_commands.push(command.clone());
                }
                if let Some(candidate) = &mut task.commit.candidate {
                    candidate.status = CandidateStatus::Unchecked;
                    let tree = candidate
                        .commit
                        .as_ref()
                        .map(|task_commit| &task_commit.tree);
                    (history.failures).retain(|failure| Some(&failure.tree) != tree);
                }
            }
            TaskEvent::ChecksEditedFiles { checks, edits, .. } => {
                if let Some(candidate) = &mut task.commit.candidate {
                    candidate.status = CandidateStatus::Edited(edits.clone());
                }
                let passed = checks.iter().cloned();
                (self.check_cache.passed).extend(passed.map(|check| (edits.tree.clone(), check)));
            }
            TaskEvent::CheckEditsAdopted { files, .. } => {
                if let Some(MergeCandidate {
                    onto,
                    status: CandidateStatus::Edited(edits),
                    ..
                }) = task.commit.candidate.take()
                {
                    task.commit.saved_ref = Some(edits.reference);
                    task.commit.work = Some(WorkCommit {
                        base: onto,
                        commit: edits.commit,
                    });
                    task.check_history.edit_count += 1;
                    task.check_history.edited_files.extend_from_slice(files);
                }
            }
            TaskEvent::GateReached { .. } => {
                task.stage = TaskStage::Gate;
                task.worktree.is_requested = task.commit.work.is_some();
            }
            TaskEvent::GateApproved { hash, .. } => {
                task.gate.approved_hash = Some(hash.clone());
                task.mark_task_submitted();
            }
            TaskEvent::Landed { .. } => {
                task.stage = TaskStage::Landed;
                task.commit.is_published = false;
                task.metrics.ended_at = Some(timestamp);
                task.worktree.built_on.clear();
                task.attempts.skips_agent = false;
                task.commit.work_before_replay = None;
                if let Some(MergeCandidate {
                    onto,
                    commit: Some(task_commit),
                    ..
                }) = &task.commit.candidate
                {
                    task.commit.landed_hash = Some(task_commit.hash.clone());
                    task.commit.work = Some(WorkCommit {
                        base: onto.clone(),
                        commit: task_commit.commit.clone(),
                    });
                }
                self.history.landed.push(index);
                let passed = task.get_passed_checks().unwrap_or_default().iter();
                self.check_cache
                    .baseline
                    .extend(passed.map(|check| (check.clone(), CheckResult::Passed)));
            }
            TaskEvent::CompletedWithoutCommit { task: id } => {
                task.commit.landed_hash = task
                    .commit
                    .landed_hash
                    .clone()
                    .filter(|_| task.is_replaying());
                // The user's branch already contains the change, and a later accept must verify
                // that it still does.
                if task.is_replaying()
                    && task.commit.work.is_some()
                    && !self.history.accepted.contains(&index)
                {
                    self.history.accepted.push(index);
                }
                task.stage = TaskStage::Done;
                task.commit.candidate = None;
                task.commit.work_before_replay = None;
                task.worktree.built_on.clear();
                task.metrics.ended_at.get_or_insert(timestamp);
                self.pending_accept
                    .iter_mut()
                    .for_each(|pending_accept| pending_accept.tasks.retain(|other| other != id));
            }
            TaskEvent::CommitSubjectSet { subject, .. } => {
                task.commit.subject = Some(subject.clone())
            }
            TaskEvent::CommitPublished { .. } => task.commit.is_published = true,
            TaskEvent::ReturnedToAgent { feedback, .. } => task.return_to_agent(feedback),
            TaskEvent::BaseInvalidated { by, .. } => {
                if task.is_open() {
                    task.stage = TaskStage::Agent;
                }
                task.add_feedback(Feedback::BaseChanged { task: by.clone() });
                task.worktree.built_on.clear();
                task.worktree.locks_files = false;
                task.session.is_interrupted = false;
            }
            TaskEvent::TaskFailed { failure, .. } => {
                task.mark_task_failed(failure);
                task.metrics.ended_at = Some(timestamp);
            }
            TaskEvent::TaskRetried { skip_agent, .. } => {
                task.stage = TaskStage::Agent;
                task.attempts.limit =
                    task.attempts.count + if *skip_agent { 0 } else { max_attempts };
                task.attempts.skips_agent = *skip_agent;
                task.attempts.has_been_empty = false;
                task.attempts.is_in_progress = false;
                task.metrics.ended_at = None;
                task.session.is_paused = false;
                task.check_history.failures.clear();
                self.inbox.kept_checks.clear();
                if *skip_agent {
                    task.worktree.locks_files = true;
                    task.worktree.built_on.clear();
                    task.mark_task_submitted();
                }
            }
            TaskEvent::TaskCancelled { .. } => {
                task.stage = TaskStage::Cancelled;
                task.worktree.locks_files = false;
                task.worktree.is_requested = false;
                task.worktree.built_on.clear();
                task.commit.work_before_replay = None;
                self.revoke_approvals(index);
            }
            TaskEvent::WorkRestored { .. } => {
                task.commit.work.clone_from(&task.commit.work_before_replay);
                task.commit.revision += 1;
                task.commit.replay_revision = Some(task.commit.revision);
                task.attempts.limit = task.attempts.count + max_attempts;
                task.worktree.working_copy = None;
                task.worktree.is_dirty = false;
                task.attempts.is_in_progress = false;
                task.worktree.locks_files = true;
                task.worktree.built_on.clear();
                task.worktree.omitted.clear();
                task.mark_task_submitted();
            }
            TaskEvent::TaskReset { .. } => {
                let previous = std::mem::replace(task, initial_state);
                task.stage = TaskStage::Agent;
                task.skips_caches = previous.skips_caches;
                task.worktree.is_held = previous.worktree.is_held;
                task.session.attached_count = previous.session.attached_count;
                task.feedback.messages = previous.feedback.messages;
                task.commit.revision = previous.commit.revision + 1;
                task.commit.saved_ref = previous.commit.saved_ref;
                task.metrics.usage = previous.metrics.usage;
                task.metrics.prompt_bytes = previous.metrics.prompt_bytes;
                self.revoke_approvals(index);
            }
        }
        let task = &mut self.tasks[index];
        task.session.is_paused &= task.is_open();
        if task.stage != TaskStage::Agent || task.session.is_paused {
            task.session.next_turn = NextTurn::Agent;
        }
        if task.stage != TaskStage::Queued {
            self.merge_queue.retain(|&queued| queued != index);
        }
        if event.ends_step() {
            self.steps.running.remove(&group);
        }
        if matches!(
            event,
            TaskEvent::TurnFinished { .. }
                | TaskEvent::Landed { .. }
                | TaskEvent::TaskFailed { .. }
        ) {
            self.steps.delays.remove(&group);
        }
    }
}
