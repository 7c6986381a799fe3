//! Applying events to the run's state. No decision is made here.

mod task;
mod task_state;

use super::revision::make_dependencies_explicit;
use crate::base::id::{CommitId, TaskId};
use crate::domain::plan::{Graph, Plan, Task};
use crate::domain::run::{
    CheckResult, ConcurrencyGroup, Event, EventRecord, Feedback, InboxSubject, NextTurn,
    Resolution, RunMode, RunState, Settings, SystemTask, TaskStage, TaskState,
};

impl RunState {
    /// Folds `records` into a state. Returns `None` unless the first record starts a valid run.
    pub fn from_records<'a>(records: impl IntoIterator<Item = &'a EventRecord>) -> Option<Self> {
        let mut records = records.into_iter();
        let first_record = records.next()?;
        let Event::RunStarted {
            run: run_id,
            definition,
        } = &first_record.event
        else {
            return None;
        };
        let mut state = Self::new(
            run_id.clone(),
            (**definition).clone(),
            first_record.timestamp,
        )
        .ok()?;
        state.apply_records(records);
        Some(state)
    }

    /// Equivalent to applying each of `records`. Consecutive additions of tasks rebuild the graph
    /// and the barriers once, which matters for a plan with a gate in each of many phases.
    fn apply_records<'a>(&mut self, records: impl Iterator<Item = &'a EventRecord>) {
        let is_addition = |record: &EventRecord| matches!(record.event, Event::TaskAdded { .. });
        let records = Vec::from_iter(records);
        for group in records.chunk_by(|left, right| is_addition(left) && is_addition(right)) {
            if let [additions @ .., last] = group {
                self.add_tasks(additions.iter().map(|record| &record.event));
                self.apply_record(last);
            }
        }
    }

    pub fn apply_record(&mut self, record: &EventRecord) {
        self.updated_at = record.timestamp;
        self.budget
            .usage_limits
            .retain(|_, until| *until > record.timestamp);
        match &record.event {
            Event::RunStarted { .. } | Event::NoticeLogged { .. } => {}
            Event::RunResumed => {
                self.mode = RunMode::Active;
                self.budget.usage_limits.clear();
                self.clear_check_failures();
                if !self.is_validating() {
                    self.validation.last_started = None;
                }
            }
            Event::RunPaused => self.mode = RunMode::Paused,
            Event::RunStopped { cause } => {
                self.mode = RunMode::Stopped(*cause);
                for task in &mut self.tasks {
                    if task.session.next_turn == NextTurn::Takeover {
                        task.session.next_turn = NextTurn::Agent;
                    }
                }
            }
            Event::AuxiliaryUsageRecorded { task, usage } => {
                self.budget.usage += *usage;
                if let Some(index) = task.as_ref().and_then(|task| self.graph.get_index(task)) {
                    self.tasks[index].metrics.usage += *usage;
                }
            }
            Event::AnswerRecorded { answer } => self.decision_log.push(answer.clone()),

            Event::RunRejected => self.mode = RunMode::Rejected,
            Event::RunStatusChanged { status } => self.status = *status,
            Event::SettingsChanged { settings } => {
                if settings.has_other_checks(&self.definition.settings) {
                    self.check_cache.verified.clear();
                    self.check_cache
                        .baseline
                        .retain(|_, result| *result != CheckResult::Failed);
                }
                self.clear_check_failures();
                let workflow = std::mem::take(&mut self.definition.settings.workflow);
                self.definition.settings = Settings {
                    workflow,
                    ..(**settings).clone()
                };
            }
            Event::StepStarted { step } => self.record_step_start(step, record.timestamp),
            Event::StepAbandoned { group } => drop(self.steps.running.remove(group)),
            Event::StepRetryScheduled { group, until, .. } => {
                self.steps.running.remove(group);
                let retry_count = self
                    .steps
                    .delays
                    .get(group)
                    .map_or(0, |(retry_count, _)| *retry_count);
                self.steps
                    .delays
                    .insert(group.clone(), (retry_count + 1, *until));
            }
            Event::UsageLimitReached { agent, until, .. } => {
                self.budget.usage_limits.insert(agent.clone(), *until);
            }
            Event::TaskAdded { .. } => self.add_tasks([&record.event].into_iter()),
            Event::RevisionApplied { revision, plan } => {
                self.definition.spec = revision.spec.clone().or(self.definition.spec.take());
                if let Some((file, listed_plan)) = &revision.plan {
                    self.definition.plan_file = Some(file.clone());
                    self.listed_plan = listed_plan.clone();
                }
                self.set_plan((**plan).clone());
                self.history.document_revision += 1;
            }
            Event::ArtifactsExpired => {
                let accepted = self
                    .tasks
                    .iter_mut()
                    .filter(|task| task.stage == TaskStage::Done);
                accepted.for_each(|task| task.commit.saved_ref = None);
            }
            Event::BranchPublished {
                tip,
                document_revision,
            } => {
                self.history.saved_document_revision = *document_revision;
                self.steps.running.remove(&ConcurrencyGroup::Branch);
                self.steps.delays.remove(&ConcurrencyGroup::Branch);
                self.history.published_tip = Some(tip.clone());
            }
            Event::HistoryTruncated {
                base,
                keep_count,
                requeue,
            } => self.apply_truncation(base, *keep_count, requeue),
            Event::BaselineChecked { check, result } => {
                self.check_cache.baseline.insert(check.clone(), *result);
            }
            Event::UncachedChecksFinished { commit, result } => {
                self.check_cache.verified.insert(commit.clone(), *result);
            }
            Event::Validated {
                report,
                document_revision,
            } => {
                self.validation.report = Some(report.clone());
                self.validation.document_revision = *document_revision;
                self.validation.report_count += 1;
            }
            Event::ValidationFailed { reason } => self.validation.error = Some(reason.clone()),
            Event::ItemOpened { item } => {
                self.inbox.opened_count += 1;
                self.inbox.items.push(item.clone());
            }
            Event::ItemClosed { item, resolution } => {
                let index = self
                    .inbox
                    .items
                    .iter()
                    .position(|open_item| open_item.id == *item);
                if let Some(closed) = index.map(|index| self.inbox.items.remove(index)) {
                    match (closed.subject, resolution) {
                        (InboxSubject::Revision { revision }, Resolution::Denied(_)) => {
                            self.inbox.declined_revision = Some(revision.compute_digest())
                        }
                        (InboxSubject::Start, Resolution::Approved) => {
                            self.definition.settings.workflow.proposed = false
                        }
                        (InboxSubject::LandedCheck { command }, Resolution::Denied(_)) => {
                            self.inbox.kept_checks.insert(command);
                        }
                        (InboxSubject::Baseline, _) => self.clear_check_failures(),
                        (_, Resolution::ForRun) => {
                            self.inbox.granted_permissions.insert(closed.text);
                        }
                        _ => {}
                    }
                }
            }
            Event::AcceptRequested { pending_accept } => {
                self.pending_accept = Some(pending_accept.clone());
                self.clear_check_failures();
            }
            Event::FastForwardConfirmed => {
                if let Some(pending_accept) = &mut self.pending_accept {
                    pending_accept.can_fast_forward = true;
                }
            }
            Event::AcceptRefused { .. } => self.pending_accept = None,
            Event::Accepted { commit, closes_run } => self.apply_accept(commit, *closes_run),
            Event::Task(event) => {
                if let Some(index) = self.graph.get_index(event.get_task_id()) {
                    self.apply_task_event(index, event, record.timestamp);
                }
            }
        }
    }

    /// Allows rechecking failed trees after a user action, which may have fixed the environment.
    fn clear_check_failures(&mut self) {
        for task in &mut self.tasks {
            task.check_history.failures.clear();
        }
    }

    /// Applies the `TaskAdded` events among `events`.
    fn add_tasks<'a>(&mut self, events: impl ExactSizeIterator<Item = &'a Event>) {
        if events.len() == 0 {
            return;
        }
        // A new task depends only on its explicit dependencies, so the plan's implicit order is
        // made explicit first.
        let mut plan = self.definition.plan.clone();
        make_dependencies_explicit(&mut plan, &self.graph);
        let mut uncached_tasks = Vec::new();
        for event in events {
            if let Event::TaskAdded {
                task,
                uncached,
                system_task,
            } = event
            {
                plan.tasks.push((**task).clone());
                let system_tasks = &mut self.definition.settings.workflow.system_tasks;
                system_tasks.extend(
                    system_task
                        .clone()
                        .map(|system_task| (task.id.clone(), system_task)),
                );
                uncached_tasks.extend(uncached.then_some(&task.id));
            }
        }
        self.set_plan(plan);
        for index in uncached_tasks
            .into_iter()
            .filter_map(|task| self.graph.get_index(task))
        {
            self.tasks[index].skips_caches = true;
        }
    }

    fn insert_subtasks(
        &mut self,
        task_id: &TaskId,
        subtasks: &[Task],
        remaining_description: &str,
    ) {
        let (Some(index), Some(last_subtask)) = (self.graph.get_index(task_id), subtasks.last())
        else {
            return;
        };
        let mut plan = self.definition.plan.clone();
        let first_subtask_index = self.tasks.len();
        make_dependencies_explicit(&mut plan, &self.graph);
        plan.tasks.extend_from_slice(subtasks);
        for phase in plan
            .phases
            .iter_mut()
            .filter(|phase| phase.tasks.contains(task_id))
        {
            phase
                .tasks
                .extend(subtasks.iter().map(|subtask| subtask.id.clone()));
        }
        plan.tasks[index].dependencies.push(last_subtask.id.clone());
        self.set_plan(plan);
        let (existing_tasks, new_tasks) = self.tasks.split_at_mut(first_subtask_index);
        let split_task = &mut existing_tasks[index];
        for subtask in new_tasks {
            // A subtask starts with one stall, so that another stall asks the user and does not
            // split it again.
            subtask.attempts.stall_count = 1;
            subtask.session.reassigned_agent = split_task.session.reassigned_agent.clone();
            subtask.commit.work = split_task.commit.work.take();
            subtask.worktree.conflicts = std::mem::take(&mut split_task.worktree.conflicts);
            subtask.commit.saved_ref = subtask
                .commit
                .work
                .as_ref()
                .and(split_task.commit.saved_ref.clone());
        }
        split_task.worktree.locks_files = false;
        split_task.session.is_interrupted = false;
        split_task.session.conversation = None;
        split_task.worktree.built_on.clear();
        split_task.feedback.pending = vec![Feedback::Split {
            remaining_description: remaining_description.to_owned(),
        }];
    }

    /// Replaces the plan with `plan`, which must contain every existing task at the same index.
    fn set_plan(&mut self, plan: Plan) {
        if let Ok(graph) = Graph::new(&plan) {
            let new_tasks = plan.tasks.iter().skip(self.tasks.len());
            self.tasks
                .extend(new_tasks.map(|task| TaskState::new(task, &self.definition.settings)));
            self.graph = graph;
            self.definition.plan = plan;
            self.compute_barriers();
        }
    }

    fn apply_truncation(&mut self, base: &CommitId, keep_count: usize, requeue: &[TaskId]) {
        if *base != self.history.base || keep_count == 0 {
            self.check_cache.baseline.clear();
        }
        let has_moved = *base != self.history.base;
        self.history.base = base.clone();
        self.history.landed.truncate(keep_count);
        let requeue: Vec<usize> = requeue
            .iter()
            .filter_map(|task| self.graph.get_index(task))
            .collect();
        for &index in &requeue {
            let is_mark_done_task = self.get_system_task(index) == Some(&SystemTask::MarkDone);
            let task = &mut self.tasks[index];
            if is_mark_done_task {
                // The commit step updates the checkboxes, so an empty change is enough to start it.
                task.commit
                    .work
                    .get_or_insert_with(|| crate::domain::run::WorkCommit {
                        base: base.clone(),
                        commit: base.clone(),
                    });
            }
            task.stage = TaskStage::Queued;
            task.commit.replayed_candidate = task.commit.candidate.take();
            task.worktree.locks_files = true;
            task.attempts.limit = task.attempts.count + self.definition.settings.attempts;
            task.commit.replay_revision = Some(task.commit.revision);
            task.check_history.reset_edits();
            if has_moved {
                task.commit.work_before_replay.clone_from(&task.commit.work);
            }
        }
        self.history
            .accepted
            .retain(|index| !requeue.contains(index));
        self.merge_queue.splice(0..0, requeue);
        if let Some(pending_accept) = &mut self.pending_accept {
            pending_accept.can_fast_forward = true;
        }
    }

    fn apply_accept(&mut self, commit: &CommitId, closes_run: bool) {
        let task_count = self.get_landed_tasks_until(commit).len();
        for index in self.history.landed.drain(..task_count) {
            self.tasks[index].stage = TaskStage::Done;
            self.history.accepted.push(index);
        }
        self.history.base = commit.clone();
        self.pending_accept = None;
        if closes_run {
            self.mode = RunMode::Accepted;
        }
    }
}
