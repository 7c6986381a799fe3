//! Handling of user actions. Each action is fully validated before any event is emitted.

use super::{ActionError, Decider};
use crate::base::id::{TaskId, slugify_first_words};
use crate::base::secrets::mask_secrets;
use crate::domain::plan::Task;
use crate::domain::run::{
    ConcurrencyGroup, Event, InboxItem, InboxSubject, RunMode, RunStatus, SandboxStatus, Settings,
    StopCause, SystemTask, TaskEvent, TaskFailure, TaskStage, TaskStep, UserAction,
};

impl Decider<'_> {
    pub(super) fn handle_action(&mut self, action: UserAction) -> Result<(), ActionError> {
        let ends_run = matches!(action, UserAction::Stop | UserAction::Reject { task: None });
        if self.state.mode == RunMode::Rejected && !ends_run {
            let hint = format!(
                "what had landed is still on the branch {}",
                self.state.get_branch_name()
            );
            return Err(ActionError::new_denied(
                format!("run {} was rejected", self.state.id),
                hint,
            ));
        }
        match action {
            UserAction::Resume { settings, redo } => {
                self.resume_with_settings(settings.map(|settings| *settings), redo)?
            }
            UserAction::Pause if self.state.mode == RunMode::Active && self.state.is_live() => {
                self.emit_event(Event::RunPaused)
            }
            UserAction::Stop if self.state.is_live() || self.state.mode == RunMode::Paused => {
                match self.state.mode {
                    RunMode::Active | RunMode::Paused => self.stop_run(StopCause::User),
                    _ => {
                        self.interrupt_all_tasks();
                        self.abandon_step(ConcurrencyGroup::Validation)
                    }
                }
            }
            UserAction::Pause | UserAction::Stop => {}
            UserAction::StopTask { task } => self.pause_task(self.find_task_index(&task)?)?,
            UserAction::Message { task, text } => {
                self.send_message(self.find_task_index(&task)?, text)?
            }
            UserAction::TakeOver { task } => self.take_over_task(self.find_task_index(&task)?)?,
            UserAction::Complete {
                task,
                item,
                evidence,
            } => self.set_item_evidence(self.find_task_index(&task)?, item, Some(evidence))?,
            UserAction::Undo { task, item } => {
                self.set_item_evidence(self.find_task_index(&task)?, item, None)?
            }
            UserAction::Overrule { number, answer } => self.override_answer(number, answer)?,
            UserAction::Retry {
                task,
                skip_agent,
                subject,
            } => {
                let index = self.find_task_index(&task)?;
                self.require_retryable_task(index, skip_agent)?;
                if let Some(subject) = subject {
                    self.emit_event(TaskEvent::CommitSubjectSet { task, subject });
                }
                self.retry_task(index, skip_agent);
            }
            UserAction::Add { text, after } => self.add_user_task(&text, after)?,
            UserAction::Resolve { item, resolution } => self.resolve_item(item, resolution)?,
            UserAction::Relay { item, text } => self.relay_answer(item, text)?,
            UserAction::Accept {
                branch,
                task,
                verify,
                has_moved,
            } => self.request_accept(branch, task, verify, has_moved)?,
            UserAction::Validate { agent } => self.request_validation(agent)?,
            UserAction::StopValidating => self.abandon_step(ConcurrencyGroup::Validation),
            UserAction::CancelAccept if self.is_fast_forwarding() => {}
            UserAction::CancelAccept => self.refuse_accept("it was cancelled".to_owned()),
            UserAction::Reject { task: Some(task) } => {
                let removed_tasks = self.get_removable_tasks(&task)?;
                self.cancel_tasks(&removed_tasks);
            }
            UserAction::Reject { task: None } => self.reject_run()?,
        }
        Ok(())
    }

    fn resume_with_settings(
        &mut self,
        settings: Option<Settings>,
        redo: Option<TaskId>,
    ) -> Result<(), ActionError> {
        let mut removed_tasks = redo
            .map(|task| self.get_removable_tasks(&task))
            .transpose()?;
        if let Some(removed_tasks) = &mut removed_tasks {
            let redo_index = removed_tasks[0];
            self.require_parents_not_cancelled(redo_index)?;
            removed_tasks.retain(|&task| {
                task == redo_index || self.state.tasks[task].stage != TaskStage::Cancelled
            });
        }
        if let Some(settings) =
            settings.filter(|settings| *settings != self.state.definition.settings)
        {
            self.require_no_pending_accept()?;
            self.change_settings(settings);
        }
        if let Some(removed_tasks) = removed_tasks {
            self.remove_tasks(&removed_tasks, |task| {
                Event::Task(TaskEvent::TaskReset { task })
            });
        }
        // If the run itself is active, the resume applies to its paused tasks.
        if self.state.mode == RunMode::Active && self.state.status == RunStatus::Paused {
            (0..self.state.tasks.len()).for_each(|index| self.resume_task(index));
        }
        if self.state.mode != RunMode::Accepted
            || self.state.tasks.iter().any(|task| task.is_open())
        {
            self.resume_run();
        }
        Ok(())
    }

    /// Resumes the run, whether it was paused, stopped or blocked by an agent or branch error.
    pub(super) fn resume_run(&mut self) {
        self.withdraw_items(|item| {
            matches!(
                item.subject,
                InboxSubject::Agent { .. } | InboxSubject::Branch
            )
        });
        if self.state.mode == RunMode::Active {
            return;
        }
        (0..self.state.tasks.len()).for_each(|index| self.mark_task_dirty(index));
        self.emit_event(Event::RunResumed);
    }

    pub(super) fn change_settings(&mut self, settings: Settings) {
        let old_settings = &self.state.definition.settings;
        let checks_changed = settings.has_other_checks(old_settings);
        let budget_changed = (settings.budget_usd, settings.budget_tokens)
            != (old_settings.budget_usd, old_settings.budget_tokens);
        let setup_changed = settings.setup != old_settings.setup;
        for index in (0..self.state.tasks.len()).filter(|_| setup_changed) {
            if matches!(
                self.state.tasks[index].stage,
                TaskStage::Failed(TaskFailure::Setup { .. })
            ) {
                self.reactivate_task(index, false);
            }
        }
        if checks_changed {
            for index in 0..self.state.tasks.len() {
                let is_queued = self.state.tasks[index].stage == TaskStage::Queued;
                if is_queued || self.awaits_baseline(index) {
                    self.resubmit_task(index);
                }
            }
            self.abandon_step(ConcurrencyGroup::CommitChecks);
        }
        self.emit_event(Event::SettingsChanged {
            settings: Box::new(settings),
        });
        for index in self.find_obsolete_failures() {
            self.resubmit_failed_task(index);
        }
        let state = &*self.state;
        let is_obsolete = |item: &&InboxItem| match &item.subject {
            InboxSubject::Price { agent, .. } => !state.lacks_price(agent),
            InboxSubject::Sandbox => {
                !matches!(state.definition.settings.sandbox, SandboxStatus::Missing(_))
            }
            InboxSubject::Baseline | InboxSubject::Checks | InboxSubject::Result { .. } => {
                checks_changed
            }
            InboxSubject::Budget => budget_changed,
            _ => false,
        };
        let obsolete_ids: Vec<_> = state
            .inbox
            .items
            .iter()
            .filter(is_obsolete)
            .map(|item| item.id.clone())
            .collect();
        self.withdraw_items(|item| obsolete_ids.contains(&item.id));
    }

    fn require_parents_not_cancelled(&self, index: usize) -> Result<(), ActionError> {
        let state = &*self.state;
        let is_cancelled = |&parent: &usize| state.tasks[parent].stage == TaskStage::Cancelled;
        let Some(parent) = state
            .graph
            .get_parents(index)
            .iter()
            .copied()
            .find(is_cancelled)
        else {
            return Ok(());
        };
        let message = format!(
            "{} depends on {}, which was dropped",
            state.get_task(index).id,
            state.get_task(parent).id
        );
        Err(ActionError::new_denied(message, "retry that task first"))
    }

    pub(super) fn require_retryable_task(
        &self,
        index: usize,
        skip_agent: bool,
    ) -> Result<(), ActionError> {
        self.require_parents_not_cancelled(index)?;
        let state = &*self.state;
        let task = &state.get_task(index).id;
        let is_unlanded = |parent: usize| !state.tasks[parent].is_landed();
        if let Some(parent) = state
            .graph
            .get_parents(index)
            .iter()
            .copied()
            .find(|&parent| skip_agent && is_unlanded(parent))
        {
            let message = format!(
                "{task} depends on {}, which has not landed",
                state.get_task(parent).id
            );
            return Err(ActionError::new_denied(
                message,
                "its work can be checked once that has",
            ));
        }
        let is_turn_running = matches!(state.get_step(index), Some(TaskStep::Turn { .. }));
        match state.tasks[index].stage {
            TaskStage::Failed(_) | TaskStage::Cancelled => Ok(()),
            _ if state.tasks[index].session.is_paused => Ok(()),
            TaskStage::Agent if state.is_awaiting_user(index) && !is_turn_running => Ok(()),
            TaskStage::Gate if skip_agent => Ok(()),
            TaskStage::Gate => Err(ActionError::new_denied(
                format!("{task} waits at its gate"),
                "`cantata inbox` shows your choices",
            )),
            TaskStage::Landed | TaskStage::Done => {
                let hint = format!("`cantata run --resume-from {task}` does it again");
                Err(ActionError::new_denied(format!("{task} has landed"), hint))
            }
            _ => Err(ActionError::new_denied(
                format!("{task} has not failed"),
                "`cantata status` shows where it stands",
            )),
        }
    }

    pub(super) fn retry_task(&mut self, index: usize, skip_agent: bool) {
        let was_cancelled = self.state.tasks[index].stage == TaskStage::Cancelled;
        if self.state.tasks[index].session.is_paused && !skip_agent {
            self.resume_task(index);
        } else {
            self.reactivate_task(index, skip_agent);
        }
        if was_cancelled {
            // Restore the dependents that were cancelled with it, unless another of their parents
            // is still cancelled.
            let mut stack = self.state.graph.get_children(index).to_vec();
            while let Some(child) = stack.pop() {
                let is_cancelled =
                    |task: &usize| self.state.tasks[*task].stage == TaskStage::Cancelled;
                if is_cancelled(&child)
                    && !self.state.graph.get_parents(child).iter().any(is_cancelled)
                {
                    self.reactivate_task(child, false);
                    stack.extend(self.state.graph.get_children(child));
                }
            }
        }
        if self.state.mode != RunMode::Paused {
            self.resume_run();
        }
    }

    pub(super) fn reactivate_task(&mut self, index: usize, skip_agent: bool) {
        self.suspend_task(index);
        self.emit_event(TaskEvent::TaskRetried {
            task: self.state.get_task_id(index),
            skip_agent,
        });
    }

    fn add_user_task(&mut self, text: &str, after: Vec<TaskId>) -> Result<(), ActionError> {
        if text.trim().is_empty() {
            return Err(ActionError::new_invalid(
                "the new task has no text",
                "say what the agent should do",
            ));
        }
        for parent in &after {
            if self.state.tasks[self.find_task_index(parent)?].stage == TaskStage::Cancelled {
                return Err(ActionError::new_denied(
                    format!("{parent} was dropped"),
                    "retry it first",
                ));
            }
        }
        // A dependency on a checkpoint becomes dependencies on its members, because the new task
        // may itself become a member.
        let state = &*self.state;
        let parents = after
            .iter()
            .filter_map(|parent| state.graph.get_index(parent));
        let expanded_parents = parents.flat_map(|parent| state.get_members(parent).chain([parent]));
        let dependencies = expanded_parents
            .filter(|&task| state.get_checkpoint_phase(task).is_none())
            .map(|task| state.get_task_id(task));
        self.add_task(text, dependencies.collect(), false, None);
        Ok(())
    }

    pub(super) fn add_task(
        &mut self,
        text: &str,
        dependencies: Vec<TaskId>,
        uncached: bool,
        system_task: Option<SystemTask>,
    ) {
        self.insert_task(text, dependencies, uncached, system_task);
        if self.state.mode == RunMode::Accepted || self.state.status == RunStatus::Finished {
            self.resume_run();
        }
    }

    pub(super) fn insert_task(
        &mut self,
        text: &str,
        dependencies: Vec<TaskId>,
        uncached: bool,
        system_task: Option<SystemTask>,
    ) {
        let stem = slugify_first_words(&mask_secrets(
            text.trim_start().lines().next().unwrap_or_default(),
        ));
        let mut id = TaskId::from(stem.as_str());
        let mut number = 1;
        while self.state.graph.get_index(&id).is_some() {
            number += 1;
            id = format!("{stem}-{number}").into();
        }
        let task = Box::new(Task {
            dependencies,
            ..Task::new(id.clone(), text)
        });
        self.emit_event(Event::TaskAdded {
            task,
            uncached,
            system_task,
        });
    }

    /// Returns `task` and its unaccepted dependents. Fails if `task` is already accepted.
    pub(super) fn get_removable_tasks(&self, task: &TaskId) -> Result<Vec<usize>, ActionError> {
        self.require_no_pending_accept()?;
        let index = self.find_task_index(task)?;
        if self.state.tasks[index].stage == TaskStage::Done {
            let hint = "`cantata add TEXT` starts a task that changes it";
            return Err(ActionError::new_denied(
                format!("{task} is already part of your branch"),
                hint,
            ));
        }
        let mut removed_tasks = self.state.graph.list_descendants(index);
        // Removing a checkpoint also removes its members and their dependents.
        for member in self.state.get_members(index) {
            removed_tasks.push(member);
            removed_tasks.extend(self.state.graph.list_descendants(member));
        }
        removed_tasks.sort_unstable();
        removed_tasks.dedup();
        removed_tasks
            .retain(|&other| other != index && self.state.tasks[other].stage != TaskStage::Done);
        removed_tasks.insert(0, index);
        Ok(removed_tasks)
    }

    pub(super) fn cancel_tasks(&mut self, removed_tasks: &[usize]) {
        self.remove_tasks(removed_tasks, |task| {
            Event::Task(TaskEvent::TaskCancelled { task })
        });
        if !self.state.merge_queue.is_empty() && self.state.mode == RunMode::Accepted {
            self.resume_run();
        }
    }

    /// Removes `removed_tasks` from the landed commits and the merge queue, and emits the result of
    /// `create_event` for each.
    fn remove_tasks(&mut self, removed_tasks: &[usize], create_event: fn(TaskId) -> Event) {
        self.rebuild_history(self.state.history.base.clone(), &[], removed_tasks);
        for &index in removed_tasks {
            self.suspend_task(index);
            self.emit_event(create_event(self.state.get_task_id(index)));
        }
        for &index in removed_tasks.iter() {
            self.invalidate_dependents(index);
        }
    }

    pub(super) fn reject_run(&mut self) -> Result<(), ActionError> {
        self.require_no_pending_accept()?;
        match self.state.mode {
            RunMode::Rejected => return Ok(()),
            RunMode::Accepted => {
                let message = format!("run {} is already accepted", self.state.id);
                return Err(ActionError::new_denied(
                    message,
                    "`git revert` undoes its commits",
                ));
            }
            _ => {}
        }
        self.interrupt_all_tasks();
        self.abandon_step(ConcurrencyGroup::Validation);
        self.withdraw_items(|_| true);
        for index in 0..self.state.tasks.len() {
            if !self.state.tasks[index].is_landed()
                && self.state.tasks[index].stage != TaskStage::Cancelled
            {
                self.mark_task_dirty(index);
                self.emit_event(TaskEvent::TaskCancelled {
                    task: self.state.get_task_id(index),
                });
            }
        }
        self.emit_event(Event::RunRejected);
        Ok(())
    }
}
