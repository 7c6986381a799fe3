//! Scheduling of agent turns, and allocation of worktrees.

use super::{Decider, Effect};
use crate::base::id::{CommitId, TaskId};
use crate::domain::plan::have_overlapping_files;
use crate::domain::run::{NextTurn, RunMode, Step, TaskEvent, TaskStage, TaskStep};

/// No new task starts while the merge queue has this length, or twice `jobs` if that is larger.
/// Each queued task holds a worktree.
const MAX_QUEUE_LENGTH: usize = 8;

impl Decider<'_> {
    /// Starts ready tasks, longest remaining path first, until `jobs` agents are running.
    pub(super) fn start_turns(&mut self) {
        if self.state.mode != RunMode::Active || self.is_budget_exhausted() {
            return;
        }
        let jobs = self.state.definition.settings.jobs as usize;
        let mut free_slot_count = jobs.saturating_sub(self.count_running_agents());
        if free_slot_count == 0 {
            return;
        }
        let is_queue_full = self.state.merge_queue.len() >= MAX_QUEUE_LENGTH.max(2 * jobs);
        let chain = self.get_speculative_chain();
        let mut holders = self.list_lock_holders();
        for position in 0..self.state.tasks.len() {
            let index = self.state.graph.get_priority_order()[position];
            let task = &self.state.tasks[index];
            if task.stage != TaskStage::Agent || (is_queue_full && !task.worktree.locks_files) {
                continue;
            }
            let Some((onto, built_on)) = self.find_turn_base(index, &chain, &holders) else {
                continue;
            };
            self.switch_to_fallback_agent(index);
            if !self.can_start_turn(index)
                || self.state.tasks[index].worktree.is_dirty
                || self.awaits_baseline(index)
            {
                continue;
            }
            self.start_step(TaskStep::Prepare {
                task: self.state.get_task_id(index),
                onto,
                built_on: Some(built_on),
            });
            holders.push(index);
            free_slot_count -= 1;
            if free_slot_count == 0 {
                break;
            }
        }
    }

    /// Starts takeovers and splits, which do not count toward `jobs`.
    pub(super) fn start_takeovers_and_splits(&mut self) {
        if !matches!(self.state.mode, RunMode::Active | RunMode::Paused) {
            return;
        }
        for index in 0..self.state.tasks.len() {
            let task_state = &self.state.tasks[index];
            if task_state.session.next_turn == NextTurn::Agent
                || task_state.worktree.is_dirty
                || self.state.get_step(index).is_some()
            {
                continue;
            }
            let task = self.state.get_task_id(index);
            if task_state.session.next_turn == NextTurn::Split {
                self.start_step(TaskStep::Split { task });
            } else if let Some((onto, built_on)) = self.find_turn_base(
                index,
                &self.get_speculative_chain(),
                &self.list_lock_holders(),
            ) {
                self.start_step(TaskStep::Prepare {
                    task,
                    onto,
                    built_on: Some(built_on),
                });
            }
        }
    }

    /// Returns the open tasks that lock their declared files.
    fn list_lock_holders(&self) -> Vec<usize> {
        let holds_locks = |&index: &usize| {
            self.state.tasks[index].worktree.locks_files && self.state.tasks[index].is_open()
        };
        (0..self.state.tasks.len()).filter(holds_locks).collect()
    }

    /// Whether `holder` waits for a task that has not started. That task may need the same files,
    /// so `holder`'s locks are ignored to prevent a deadlock.
    fn has_unstarted_predecessor(&self, holder: usize) -> bool {
        let predecessors = self.state.get_predecessors(holder);
        let mut predecessors = predecessors.iter().map(|&index| &self.state.tasks[index]);
        predecessors.any(|task| task.is_open() && !task.worktree.locks_files)
    }

    /// Starts the turn for which the task's working copy was prepared.
    pub(super) fn begin_turn(&mut self, task: &TaskId) {
        let Some(index) = self.state.graph.get_index(task) else {
            return;
        };
        let is_interactive = self.state.tasks[index].session.next_turn == NextTurn::Takeover;
        if is_interactive
            || self.state.mode == RunMode::Active
                && !self.is_budget_exhausted()
                && self.can_start_turn(index)
        {
            self.start_step(TaskStep::Turn {
                task: task.clone(),
                role: self.state.get_role(index),
                is_interactive,
            });
        }
    }

    fn count_running_agents(&self) -> usize {
        let uses_agent = |step: &Step| match step {
            Step::Task(TaskStep::Prepare { built_on, .. }) => built_on.is_some(),
            Step::Task(TaskStep::Turn { task, .. }) => !self.state.is_agent_blocked(task),
            Step::Task(TaskStep::GateReview { .. }) => true,
            _ => false,
        };
        self.state
            .steps
            .running
            .values()
            .filter(|(_, step)| uses_agent(step))
            .count()
    }

    fn can_start_turn(&self, index: usize) -> bool {
        let task = &self.state.tasks[index];
        let agent = self.state.get_agent_name(index);
        let has_agent = self.is_agent_available(&agent) && !self.state.lacks_price(&agent);
        self.is_group_idle(&self.state.get_task_group(index))
            && !task.session.is_paused
            && !self.state.is_idle_checkpoint(index)
            && task.session.next_turn != NextTurn::Split
            && !self.state.is_agent_blocked(&self.state.get_task(index).id)
            && (has_agent || self.state.is_builtin_task(index))
    }

    /// Returns the base commit of the task's next turn, and the unlanded tasks in it that the task
    /// depends on. Returns `None` while the task must wait.
    fn find_turn_base(
        &self,
        index: usize,
        chain: &[usize],
        holders: &[usize],
    ) -> Option<(CommitId, Vec<TaskId>)> {
        let state = &*self.state;
        let task = &state.tasks[index];
        let shares_files = |&holder: &usize| {
            !task.worktree.locks_files
                && have_overlapping_files(state.get_task(index), state.get_task(holder))
                && !self.has_unstarted_predecessor(holder)
        };
        let mut positions = Vec::new();
        for prerequisite in state
            .get_prerequisites(index)
            .chain(holders.iter().copied().filter(shares_files))
        {
            if state.tasks[prerequisite].is_landed() {
                continue;
            }
            positions.push(chain.iter().position(|&queued| queued == prerequisite)?);
            let has_landed_prerequisites = state
                .get_prerequisites(prerequisite)
                .all(|ancestor| state.tasks[ancestor].is_landed());
            if !has_landed_prerequisites
                || state.is_gated(prerequisite)
                || state.is_gated_by(index, prerequisite)
            {
                return None;
            }
        }
        positions.sort_unstable();
        positions.dedup();
        let continues_turn = task.session.is_interrupted
            && task.worktree.locks_files
            && task.feedback.changed_instructions.is_empty()
            && state.list_changed_bases(index).next().is_none();
        let onto = match (&task.commit.work, positions.last()) {
            (Some(work), _) if continues_turn => &work.base,
            (_, Some(&last)) => &state.tasks[chain[last]].get_latest_commit()?.commit,
            (_, None) => state.get_tip(),
        };
        Some((
            onto.clone(),
            positions
                .iter()
                .map(|&position| state.get_task_id(chain[position]))
                .collect(),
        ))
    }

    /// Saves dirty working copies, prepares requested ones, and releases the worktrees of finished
    /// tasks.
    pub(super) fn reconcile_worktrees(&mut self) {
        for index in 0..self.state.tasks.len() {
            let task = &self.state.tasks[index];
            let is_run_closed = matches!(self.state.mode, RunMode::Accepted | RunMode::Rejected);
            let is_finished = task.is_landed()
                || task.stage == TaskStage::Cancelled
                || (is_run_closed && task.worktree.working_copy.is_none());
            let dirty_working_copy = task
                .worktree
                .working_copy
                .as_ref()
                .filter(|_| task.worktree.is_dirty);
            let needs_prepare = task.worktree.is_requested
                && task.worktree.working_copy.is_none()
                && self.state.is_awaiting_user(index);
            if !(dirty_working_copy.is_some()
                || needs_prepare
                || (is_finished && task.worktree.is_held))
            {
                continue;
            }
            if self.state.get_step(index).is_some() {
                continue;
            }
            let id = self.state.get_task_id(index);
            if let Some(working_copy) = dirty_working_copy {
                if self.is_group_idle(&self.state.get_task_group(index)) {
                    self.start_step(TaskStep::Save {
                        task: id,
                        base: working_copy.base.clone(),
                    });
                }
            } else if needs_prepare {
                let onto = match (&task.stage, &task.commit.candidate, &task.commit.work) {
                    (TaskStage::Gate, Some(candidate), _) => &candidate.onto,
                    (TaskStage::Agent, _, Some(work)) => &work.base,
                    _ => self.state.get_tip(),
                };
                self.start_step(TaskStep::Prepare {
                    task: id,
                    onto: onto.clone(),
                    built_on: None,
                });
            } else {
                self.release_worktree(id);
            }
        }
    }

    /// Releases the worktrees of a run that is not live, except those with unsaved edits.
    pub(super) fn release_idle_worktrees(&mut self) {
        for index in 0..self.state.tasks.len() {
            let task = &self.state.tasks[index];
            if task.worktree.is_held && !task.worktree.is_dirty && !self.state.is_live() {
                self.release_worktree(self.state.get_task_id(index));
            }
        }
    }

    pub(super) fn release_worktree(&mut self, task: TaskId) {
        self.emit_event(TaskEvent::WorktreeReleased { task: task.clone() });
        self.decision.effects.push(Effect::Release(task));
    }
}
