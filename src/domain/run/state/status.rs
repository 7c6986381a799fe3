//! Computing the statuses of a run and its tasks.

use crate::domain::run::{
    InboxItemKind, Millis, RunMode, RunState, RunStatus, Step, StopCause, TaskStage, TaskStatus,
    TaskStep,
};

impl RunState {
    /// Returns the status of every task, in plan order.
    pub fn get_task_statuses(&self) -> Vec<TaskStatus> {
        let mut statuses: Vec<_> = (0..self.tasks.len())
            .map(|task| self.get_own_status(task))
            .collect();
        let mut blocked: Vec<usize> = (0..statuses.len())
            .filter(|&task| statuses[task] == TaskStatus::Failed)
            .collect();
        while let Some(task) = blocked.pop() {
            for &child in self.graph.get_children(task) {
                if self.tasks[child].is_open() && statuses[child] != TaskStatus::Blocked {
                    statuses[child] = TaskStatus::Blocked;
                    blocked.push(child);
                }
            }
        }
        statuses
    }

    fn get_own_status(&self, index: usize) -> TaskStatus {
        let task = &self.tasks[index];
        let is_halted = !matches!(self.mode, RunMode::Active | RunMode::Paused)
            && self.pending_accept.is_none();
        match &task.stage {
            TaskStage::Landed if !task.commit.is_published => TaskStatus::Checking,
            TaskStage::Landed | TaskStage::Done => TaskStatus::Landed,
            TaskStage::Failed(_) => TaskStatus::Failed,
            TaskStage::Cancelled => TaskStatus::Cancelled,
            TaskStage::Gate if self.has_task_item(&self.get_task(index).id) => TaskStatus::NeedsYou,
            TaskStage::Gate if self.get_step(index).is_some() => TaskStatus::Checking,
            TaskStage::Gate => TaskStatus::Paused,
            TaskStage::Submitted
                if self
                    .get_barriers(index)
                    .any(|other| !self.tasks[other].is_landed_or_replaying()) =>
            {
                TaskStatus::Waiting
            }
            _ if !task.feedback.changed_instructions.is_empty()
                && !matches!(self.get_step(index), Some(TaskStep::Turn { .. })) =>
            {
                TaskStatus::Stale
            }
            _ if task.session.is_paused || task.awaits_detach() => TaskStatus::Paused,
            TaskStage::Submitted | TaskStage::Queued if is_halted => TaskStatus::Paused,
            TaskStage::Submitted | TaskStage::Queued => TaskStatus::Checking,
            TaskStage::Agent if self.is_agent_blocked(&self.get_task(index).id) => {
                TaskStatus::NeedsYou
            }
            TaskStage::Agent => match self.get_step(index) {
                Some(
                    TaskStep::Turn { .. }
                    | TaskStep::Split { .. }
                    | TaskStep::Prepare {
                        built_on: Some(_), ..
                    },
                ) => TaskStatus::Working,
                _ if !task.worktree.locks_files => TaskStatus::Waiting,
                _ if self.mode != RunMode::Active || self.is_blocked_by_limit(index) => {
                    TaskStatus::Paused
                }
                _ => TaskStatus::Waiting,
            },
        }
    }

    /// Describes the checks that the pending accept waits for, if any.
    pub fn describe_accept_progress(&self) -> Option<String> {
        let tasks = &self.pending_accept.as_ref()?.tasks;
        let indexes = tasks.iter().filter_map(|task| self.graph.get_index(task));
        let landed_count = indexes
            .filter(|&index| self.tasks[index].is_landed())
            .count();
        if landed_count < tasks.len() {
            return Some(format!(
                "{landed_count} of {} commits are checked again",
                tasks.len()
            ));
        }
        let mut steps = self.steps.running.values();
        let is_verifying = steps.any(|(_, step)| matches!(step, Step::Verify { .. }));
        is_verifying.then(|| "checking the result without caches".to_owned())
    }

    fn is_blocked_by_limit(&self, index: usize) -> bool {
        self.get_usage_limit_reset(index).is_some()
            || self
                .inbox
                .items
                .iter()
                .any(|item| item.get_kind() == InboxItemKind::Budget)
    }

    /// Whether every task is landed or cancelled, the result is published and checked, and the
    /// inbox is empty.
    pub(crate) fn is_complete(&self) -> bool {
        let is_terminal = |task: &crate::domain::run::TaskState| {
            task.is_landed() || task.stage == TaskStage::Cancelled
        };
        self.inbox.items.is_empty()
            && self.history.published_tip.as_ref() == Some(self.get_tip())
            && self.tasks.iter().all(is_terminal)
            && (self.check_cache.verified.contains_key(self.get_tip())
                || !self.has_pending_checks(self.get_tip()))
    }

    /// Computes the run's status at `now`, after all decisions have been made.
    pub(crate) fn compute_run_status(&self, now: Millis) -> RunStatus {
        let is_waiting = self
            .inbox
            .items
            .iter()
            .any(|item| item.get_kind() != InboxItemKind::Failure);
        let is_usage_limited = |index: usize| {
            self.tasks[index].stage == TaskStage::Agent
                && self
                    .get_usage_limit_reset(index)
                    .is_some_and(|until| until > now)
        };
        let has_pending_timer = || {
            self.steps
                .delays
                .keys()
                .any(|group| self.get_retry_time(group, now).is_some())
                || (0..self.tasks.len()).any(is_usage_limited)
        };
        match self.mode {
            RunMode::Accepted => RunStatus::Accepted,
            RunMode::Rejected => RunStatus::Rejected,
            _ if self.awaits_only_report() => RunStatus::Running,
            _ if self.is_complete() => RunStatus::Finished,
            RunMode::Paused => RunStatus::Paused,
            RunMode::Stopped(StopCause::FailFast) => RunStatus::Failed,
            RunMode::Stopped(StopCause::Crash)
                if is_waiting && self.status == RunStatus::Waiting =>
            {
                RunStatus::Waiting
            }
            RunMode::Stopped(_) => RunStatus::Stopped,
            RunMode::Active if self.is_busy() || has_pending_timer() => RunStatus::Running,
            RunMode::Active if self.tasks.iter().any(|task| task.awaits_detach()) => {
                RunStatus::Running
            }
            RunMode::Active if is_waiting => RunStatus::Waiting,
            RunMode::Active if self.tasks.iter().any(|task| task.session.is_paused) => {
                RunStatus::Paused
            }
            RunMode::Active => RunStatus::Failed,
        }
    }
}
