//! Accepting a run's commits onto the user's branch, and rebuilding its sequence of landed commits.

use std::collections::BTreeSet;

use super::{ActionError, Decider};
use crate::base::id::{CommitId, TaskId};
use crate::domain::run::{
    BranchRelation, CheckResult, ConcurrencyGroup, Event, InboxItemKind, InboxSubject, MissingTask,
    PendingAccept, RunMode, RunStatus, Step, TaskEvent, TaskStage, TaskState,
};

impl Decider<'_> {
    pub(super) fn request_accept(
        &mut self,
        branch: Option<String>,
        selected_task: Option<TaskId>,
        verify: bool,
        has_moved: bool,
    ) -> Result<(), ActionError> {
        self.require_no_pending_accept()?;
        let state = &*self.state;
        // An unlanded repair was made against a base commit that the branch no longer points to.
        let is_restorable = |task: &TaskState| {
            has_moved && task.commit.work_before_replay.is_some() && !task.is_replaying()
        };
        let tasks = match &selected_task {
            Some(task) => self.get_landed_task_with_ancestors(task)?,
            None if state.status == RunStatus::Running && !state.awaits_only_report() => {
                let hint = "follow it with `cantata run --resume`, end it with `cantata stop`, \
                            or take one landed task with `cantata accept --task ID`";
                return Err(ActionError::new_denied(
                    format!("run {} is still working", state.id),
                    hint,
                ));
            }
            None => {
                let is_intact = |index: usize| {
                    state.tasks[index].is_landed_or_replaying()
                        || is_restorable(&state.tasks[index])
                };
                let replaying = (0..state.tasks.len()).filter(|&index| {
                    !state.tasks[index].is_landed()
                        && is_intact(index)
                        && state.get_predecessors(index).into_iter().all(is_intact)
                });
                state
                    .history
                    .landed
                    .iter()
                    .copied()
                    .chain(replaying)
                    .collect()
            }
        };
        if tasks.is_empty() {
            let message = format!(
                "run {} has no landed task that is not accepted yet",
                state.id
            );
            return Err(ActionError::new_denied(
                message,
                "`cantata status` shows where each task stands",
            ));
        }
        let mut restored = tasks.clone();
        restored.retain(|&index| is_restorable(&state.tasks[index]));
        if restored.is_empty() {
            self.require_open_gates(&tasks)?;
        }
        // A run with a pending gate or question remains open, so that accepting bypasses no gate.
        let is_waiting = state.inbox.items.iter().any(|item| {
            item.get_kind() != InboxItemKind::Failure && item.subject != InboxSubject::Baseline
        });
        let closes_run =
            selected_task.is_none() && !is_waiting && state.status != RunStatus::Paused;
        let ids = tasks.iter().map(|&task| state.get_task_id(task)).collect();
        let pending_accept = PendingAccept {
            branch,
            tasks: ids,
            closes_run,
            verify,
            can_fast_forward: false,
        };
        if selected_task.is_some() {
            self.rebuild_history(state.history.base.clone(), &tasks, &[]);
        }
        for index in restored {
            self.restore_work(index);
        }
        // A task that an earlier accept failed to replay may apply to the branch's current head.
        for task in tasks {
            if !matches!(
                self.state.tasks[task].stage,
                TaskStage::Landed | TaskStage::Queued
            ) {
                self.withdraw_task_items(task);
                self.resubmit_task(task);
            }
        }
        self.emit_event(Event::AcceptRequested { pending_accept });
        Ok(())
    }

    fn restore_work(&mut self, index: usize) {
        let task = self.state.get_task_id(index);
        let repair = self.state.tasks[index].commit.saved_ref.clone();
        self.abandon_step(self.state.get_task_group(index));
        self.emit_event(TaskEvent::WorkRestored { task: task.clone() });
        let repair =
            repair.map(|reference| format!(". Its unfinished repair is kept as {reference}"));
        let text = format!(
            "{task} is replayed as it had landed, since the branch has moved again{}",
            repair.unwrap_or_default()
        );
        self.emit_event(Event::NoticeLogged { text });
        self.withdraw_items(|item| item.task.as_ref() == Some(&task));
    }

    fn get_landed_task_with_ancestors(&self, task: &TaskId) -> Result<Vec<usize>, ActionError> {
        let index = self.find_task_index(task)?;
        if !self.state.tasks[index].is_landed() {
            return Err(ActionError::new_denied(
                format!("{task} has not landed"),
                "only checked work can be accepted",
            ));
        }
        let ancestors = self.state.get_predecessors(index);
        let landed_tasks = self.state.history.landed.iter().copied();
        Ok(landed_tasks
            .filter(|landed| *landed == index || ancestors.contains(landed))
            .collect())
    }

    pub(super) fn require_no_pending_accept(&self) -> Result<(), ActionError> {
        match self.state.pending_accept {
            Some(_) => Err(ActionError::new_denied(
                "an accept of this run is in progress",
                "try again when it has ended",
            )),
            None => Ok(()),
        }
    }

    /// Returns the commit that contains exactly the tasks of the pending accept, once it exists.
    pub(super) fn get_commit_to_accept(&self) -> Option<CommitId> {
        let requested = &self.state.pending_accept.as_ref()?.tasks;
        let landed_prefix = self.state.history.landed.get(..requested.len())?;
        let is_exact_match = landed_prefix
            .iter()
            .all(|&task| requested.contains(&self.state.get_task(task).id));
        let commit = landed_prefix
            .last()
            .map_or(Some(&self.state.history.base), |&last| {
                self.state.tasks[last].get_landed_commit()
            });
        commit.filter(|_| is_exact_match).cloned()
    }

    pub(super) fn is_fast_forwarding(&self) -> bool {
        matches!(
            self.state.steps.running.get(&ConcurrencyGroup::Branch),
            Some((_, Step::FastForward { .. }))
        )
    }

    pub(super) fn advance_accept(&mut self) {
        let Some(pending_accept) = &self.state.pending_accept else {
            return;
        };
        if self.is_fast_forwarding() {
            return;
        }
        // A task that was modified after the accept request is no longer what the user accepted.
        let is_intact = |task: &TaskState| {
            task.is_landed()
                || (task.is_replaying()
                    && !task.session.is_paused
                    && matches!(task.stage, TaskStage::Submitted | TaskStage::Queued))
        };
        let is_intact = |task: &&TaskId| {
            self.state
                .graph
                .get_index(task)
                .is_some_and(|index| is_intact(&self.state.tasks[index]))
        };
        if let Some(task) = pending_accept.tasks.iter().find(|task| !is_intact(task)) {
            return self.refuse_accept(format!("{task} did not fit the branch as it is now"));
        }
        let tasks: Vec<usize> = pending_accept
            .tasks
            .iter()
            .filter_map(|task| self.state.graph.get_index(task))
            .collect();
        if pending_accept.can_fast_forward
            && let Err(error) = self.require_open_gates(&tasks)
        {
            return self.refuse_accept(error.to_string());
        }
        if self.state.has_item(&InboxSubject::Branch) {
            return self.refuse_accept(
                "the run's own branch could not be written; see `cantata inbox`".to_owned(),
            );
        }
        let has_landed = |task: &TaskId| {
            self.state
                .graph
                .get_index(task)
                .is_some_and(|index| self.state.tasks[index].is_landed())
        };
        if pending_accept.tasks.iter().all(has_landed) && self.get_commit_to_accept().is_none() {
            return self
                .refuse_accept("other work has landed among the commits meanwhile".to_owned());
        }
        let apply = pending_accept.can_fast_forward;
        let Some(commit) = self
            .get_commit_to_accept()
            .or_else(|| (!apply).then(|| self.state.history.base.clone()))
        else {
            return;
        };
        let branch = pending_accept.branch.clone();
        match self.get_final_check_result(&commit) {
            Some(CheckResult::Failed) if apply => {
                let reason = if self.state.has_pending_checks(&commit) {
                    "the result fails a check that was added after it landed"
                } else {
                    "the result fails its checks without caches"
                };
                self.refuse_accept(format!("{reason}; see `cantata inbox`"));
            }
            None if apply && self.must_await_result(&commit) => {}
            _ if self.is_group_idle(&ConcurrencyGroup::Branch) => {
                self.start_step(Step::FastForward {
                    branch,
                    base: self.state.history.base.clone(),
                    commit,
                    apply,
                });
            }
            _ => {}
        }
    }

    pub(super) fn handle_branch_relation(&mut self, commit: CommitId, relation: BranchRelation) {
        let Some(pending_accept) = &self.state.pending_accept else {
            return;
        };
        match relation {
            BranchRelation::Behind => self.emit_event(Event::FastForwardConfirmed),
            BranchRelation::Moved { head, missing } => {
                self.replay_on_head(head, pending_accept.clone(), &missing)
            }
            BranchRelation::Contains => {
                let closes_run = pending_accept.closes_run
                    && commit == *self.state.get_tip()
                    && self.state.mode != RunMode::Rejected;
                self.emit_event(Event::Accepted { commit, closes_run });
                if closes_run {
                    self.interrupt_all_tasks();
                    self.withdraw_items(|item| item.task.is_none());
                }
            }
        }
    }

    /// Rebuilds the landed commits on `head`, with the accepted tasks first. The `missing` tasks,
    /// which were accepted earlier, land again; a reverted one only if the remaining work depends
    /// on it.
    fn replay_on_head(
        &mut self,
        head: CommitId,
        mut pending_accept: PendingAccept,
        missing: &[MissingTask],
    ) {
        let state = &*self.state;
        let is_requested =
            |&index: &usize| pending_accept.tasks.contains(&state.get_task(index).id);
        let mut relanding = Vec::new();
        let mut reverted = Vec::new();
        for MissingTask { task, is_reverted } in missing {
            let index = state
                .graph
                .get_index(task)
                .filter(|index| state.history.accepted.contains(index));
            relanding.extend(index);
            reverted.extend(index.filter(|_| *is_reverted));
        }
        let get_dependencies = |is_included: &dyn Fn(&usize) -> bool| -> BTreeSet<usize> {
            let tasks =
                (0..state.tasks.len()).filter(|index| !relanding.is_empty() && is_included(index));
            tasks
                .flat_map(|index| state.get_predecessors(index))
                .collect()
        };
        let requested_dependencies = get_dependencies(&is_requested);
        let remaining_dependencies = get_dependencies(&|index| {
            !matches!(
                state.tasks[*index].stage,
                TaskStage::Done | TaskStage::Cancelled
            ) || (relanding.contains(index) && !reverted.contains(index))
        });
        relanding
            .retain(|index| !reverted.contains(index) || remaining_dependencies.contains(index));
        let closes_run = pending_accept.closes_run;
        let (restored, deferred): (Vec<usize>, Vec<usize>) = (relanding.iter())
            .partition(|index| closes_run || requested_dependencies.contains(index));
        let (requested, remaining): (Vec<usize>, Vec<usize>) =
            state.history.landed.iter().copied().partition(is_requested);
        let marking_tasks = state.list_empty_marking_tasks();
        let requested_count = pending_accept.tasks.len();
        if closes_run {
            (pending_accept.tasks)
                .extend(marking_tasks.iter().map(|&index| state.get_task_id(index)));
        }
        if !relanding.is_empty() {
            let names: Vec<&str> = (relanding
                .iter()
                .map(|&index| state.get_task(index).id.as_str()))
            .collect();
            let text = format!(
                "The branch lacks earlier accepted work, which lands again: {}",
                names.join(", ")
            );
            (pending_accept.tasks)
                .splice(0..0, restored.iter().map(|&index| state.get_task_id(index)));
            self.emit_event(Event::NoticeLogged { text });
        }
        if pending_accept.tasks.len() > requested_count {
            self.emit_event(Event::AcceptRequested { pending_accept });
        }
        let requeue = [restored, requested, deferred, remaining, marking_tasks];
        self.truncate_history(head, 0, requeue.concat());
    }

    pub(super) fn refuse_accept(&mut self, reason: String) {
        if self.state.pending_accept.is_some() {
            self.emit_event(Event::AcceptRefused { reason });
            if !matches!(self.state.mode, RunMode::Active | RunMode::Paused) {
                self.interrupt_all_tasks();
            }
        }
    }

    /// Rebuilds the landed commits on `base`, with the tasks in `first` at the start and without
    /// those in `removed`. Each commit whose parent changes passes through the merge queue again.
    pub(super) fn rebuild_history(&mut self, base: CommitId, first: &[usize], removed: &[usize]) {
        let landed_tasks = &self.state.history.landed;
        let others = landed_tasks
            .iter()
            .filter(|task| !first.contains(task) && !removed.contains(task));
        let new_order: Vec<usize> = first.iter().chain(others).copied().collect();
        let common_prefix_length = new_order
            .iter()
            .zip(landed_tasks)
            .take_while(|(new, old)| new == old)
            .count();
        let keep_count = if base == self.state.history.base {
            common_prefix_length
        } else {
            0
        };
        if keep_count == landed_tasks.len() && base == self.state.history.base {
            return;
        }
        self.truncate_history(base, keep_count, new_order[keep_count..].to_vec());
    }

    /// Keeps the first `keep_count` landed commits on `base`, and enqueues the tasks in `requeue`
    /// again.
    pub(super) fn truncate_history(
        &mut self,
        base: CommitId,
        keep_count: usize,
        requeue: Vec<usize>,
    ) {
        let requeue = requeue
            .iter()
            .map(|&task| self.state.get_task_id(task))
            .collect();
        self.emit_event(Event::HistoryTruncated {
            base,
            keep_count,
            requeue,
        });
        self.abandon_step(ConcurrencyGroup::CommitChecks);
        self.withdraw_items(|item| {
            matches!(
                item.subject,
                InboxSubject::Baseline | InboxSubject::Result { .. }
            )
        });
    }
}
