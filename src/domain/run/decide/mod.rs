//! The run's decision function.
//!
//! An input is first converted into the events that record it. [`Decider::advance_run`] then starts
//! every step that the new state allows. It depends only on the state, not on the event history, so
//! the same gates and locks apply after a resume, a retry or a crash.

mod accept;
mod action;
mod budget;
mod checks;
mod commit_checks;
mod failure;
mod gate;
mod intervention;
mod outcome;
mod questions;
mod queue;
mod recovery;
mod replan;
mod resolve;
mod schedule;
mod start;
mod validate;

use super::{
    ConcurrencyGroup, Event, EventRecord, InboxItem, InboxSubject, Input, Millis, Resolution,
    RunMode, RunState, SandboxStatus, Step, StepId, StopCause, TaskStage,
};
use crate::base::id::{ItemId, TaskId};
use crate::domain::run::{TaskEvent, TaskStep};

/// The events and effects that result from one input. The events are synced to the journal before
/// any effect starts.
#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub records: Vec<EventRecord>,
    pub effects: Vec<Effect>,
}

/// An operation that the engine must execute.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Start {
        step_id: StepId,
        step: Step,
    },
    /// Cancel the group's step, if it is still running.
    Cancel(ConcurrencyGroup),
    /// Send the user's resolution of `request` to the task's waiting agent.
    Reply {
        task: TaskId,
        request: String,
        resolution: Resolution,
    },
    /// Send the task's undelivered messages to its running turn.
    DeliverMessages(TaskId),
    /// Return the task's worktree to the pool.
    Release(TaskId),
}

/// The reason for refusing a user action.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ActionError {
    /// The action is malformed, or names something that does not exist.
    #[error("{message}")]
    Invalid { message: String, hint: String },
    /// The action is valid, but not allowed in the current state.
    #[error("{message}")]
    Denied { message: String, hint: String },
}

impl ActionError {
    fn new_invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Invalid {
            message: message.into(),
            hint: hint.into(),
        }
    }

    fn new_denied(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Denied {
            message: message.into(),
            hint: hint.into(),
        }
    }
}

/// Computes the events and effects for `input` at time `now`, and applies the events to `state`. On
/// an error, `state` is unchanged.
pub fn decide(state: &mut RunState, now: Millis, input: Input) -> Result<Decision, ActionError> {
    let mut decider = Decider {
        state,
        now,
        decision: Decision::default(),
    };
    decider.handle_input(input)?;
    decider.advance_run();
    Ok(decider.decision)
}

struct Decider<'a> {
    state: &'a mut RunState,
    now: Millis,
    decision: Decision,
}

impl Decider<'_> {
    fn handle_input(&mut self, input: Input) -> Result<(), ActionError> {
        match input {
            Input::User(action) => self.handle_action(action)?,
            Input::StepEnded { step_id, result } => {
                if let Some(step) = self.find_step(step_id) {
                    self.handle_step_result(step, result);
                }
            }
            Input::AgentAsked {
                step_id,
                text,
                subject,
            } => {
                if let Some(Step::Task(TaskStep::Turn { task, .. })) = self.find_step(step_id) {
                    self.handle_agent_request(task, text, subject);
                }
            }
            Input::AutoAnswered {
                step_id,
                request,
                answer,
            } => {
                if self.find_step(step_id).is_some() {
                    self.apply_auto_answer(request, answer);
                }
            }
            Input::Stalled { step_id, reason } => {
                if let Some(Step::Task(TaskStep::Turn { task, .. })) = self.find_step(step_id) {
                    let index = self.find_task_index(&task)?;
                    match reason {
                        Some(reason) => self.open_stall_item(index, reason),
                        None => self.withdraw_stall_item(index),
                    }
                }
            }
            Input::RequestWithdrawn { task, request } => {
                self.withdraw_items(|item| {
                    item.task.as_ref() == Some(&task) && item.get_request_id() == Some(&request)
                });
            }
            Input::Conversation { task, id } => {
                let index = self.find_task_index(&task)?;
                if self.state.tasks[index].session.conversation.as_ref() != Some(&id) {
                    self.emit_event(TaskEvent::ConversationStarted { task, id });
                }
            }
            Input::Prompted { task, bytes } => {
                self.emit_event(TaskEvent::PromptSent { task, bytes })
            }
            Input::Cost { task, usd } => self.record_cost(self.find_task_index(&task)?, usd),
            Input::TokensUsed {
                task,
                tokens,
                priced,
            } => self.record_tokens(self.find_task_index(&task)?, tokens, priced),
            Input::AuxiliaryUsage { task, usage } => {
                self.emit_event(Event::AuxiliaryUsageRecorded { task, usage })
            }
            Input::FilesOmitted { task, files } => {
                if self.state.tasks[self.find_task_index(&task)?]
                    .worktree
                    .omitted
                    != files
                {
                    self.emit_event(TaskEvent::FilesOmitted { task, files });
                }
            }
            Input::Notice(text) => self.emit_event(Event::NoticeLogged { text }),
            Input::DocumentsEdited(revision) => self.propose_revision(*revision),
            Input::OpenWorkingCopy(task) => {
                let index = self.find_task_index(&task)?;
                if self.state.is_awaiting_user(index)
                    && self.state.tasks[index].worktree.working_copy.is_none()
                {
                    self.emit_event(TaskEvent::WorkingCopyRequested { task });
                }
            }
            Input::WorkingCopyEdited(task) => self.mark_task_dirty(self.find_task_index(&task)?),
            Input::Attach(task) => {
                self.find_task_index(&task)?;
                self.emit_event(TaskEvent::PaneAttached { task });
            }
            Input::Detach(task) => self.detach_clients(self.find_task_index(&task)?, 1),
            Input::ReleaseWorktrees => self.release_idle_worktrees(),
            Input::Expire => self.emit_event(Event::ArtifactsExpired),
            Input::Recover => self.recover_from_crash(),
            Input::Tick => {}
        }
        Ok(())
    }

    /// Starts every step that the state allows. One pass can unblock another, so the passes repeat
    /// until none emits an event.
    fn advance_run(&mut self) {
        loop {
            let record_count = self.decision.records.len();
            let may_run = !self.state.is_proposed() && self.ensure_sandbox();
            self.reconcile_checkpoints();
            self.enforce_budget();
            self.fill_queue();
            if may_run {
                self.process_queue();
            }
            self.advance_gates(may_run);
            // Release worktrees before starting tasks, so that a new task reuses an existing
            // worktree.
            self.reconcile_worktrees();
            self.add_final_tasks();
            if may_run {
                self.start_takeovers_and_splits();
                self.start_turns();
            }
            self.publish_branch();
            self.advance_accept();
            if may_run {
                self.start_commit_checks();
                self.validate_result();
            }
            debug_assert!(
                record_count < 1000 + 20 * self.state.tasks.len(),
                "a decision does not end: {:#?}",
                &self.decision.records[record_count - 4..record_count]
            );
            if self.decision.records.len() == record_count {
                break;
            }
        }
        self.offer_check_retirement();
        self.request_start_approval();
        let status = self.state.compute_run_status(self.now);
        if status != self.state.status {
            self.emit_event(Event::RunStatusChanged { status });
        }
    }

    /// Returns whether code may run. If the machine has no sandbox, opens the inbox item that asks
    /// the user.
    fn ensure_sandbox(&mut self) -> bool {
        let SandboxStatus::Missing(reason) = &self.state.definition.settings.sandbox else {
            return true;
        };
        let is_sandbox_needed =
            self.state.mode == RunMode::Active || self.state.pending_accept.is_some();
        if is_sandbox_needed && !self.state.has_item(&InboxSubject::Sandbox) {
            let text = format!(
                "This machine has no sandbox: {reason}. Without one, agents ask before each command, and checks can do all that you can."
            );
            self.open_item(None, text, "", InboxSubject::Sandbox);
        }
        false
    }

    fn recover_from_crash(&mut self) {
        (0..self.state.tasks.len()).for_each(|index| self.detach_clients(index, u32::MAX));
        if !self.state.is_live() {
            return;
        }
        self.refuse_accept("the engine ended before the accept did".to_owned());
        let groups: Vec<ConcurrencyGroup> = self.state.steps.running.keys().cloned().collect();
        for group in groups.into_iter() {
            self.abandon_step(group);
        }
        if matches!(self.state.mode, RunMode::Active | RunMode::Paused) {
            self.emit_event(Event::RunStopped {
                cause: StopCause::Crash,
            });
        }
    }

    fn emit_event(&mut self, event: impl Into<Event>) {
        let record = EventRecord {
            event: event.into(),
            timestamp: self.now,
        };
        self.state.apply_record(&record);
        self.decision.records.push(record);
    }

    fn start_step(&mut self, step: impl Into<Step>) {
        let step = step.into();
        self.emit_event(Event::StepStarted { step: step.clone() });
        let step_id = self.state.steps.last_id;
        self.decision.effects.push(Effect::Start { step_id, step });
    }

    /// Cancels the step of `group`, if any, and withdraws its pending requests.
    fn abandon_step(&mut self, group: ConcurrencyGroup) {
        if !self.state.steps.running.contains_key(&group) {
            return;
        }
        if let Some((_, Step::Task(TaskStep::Turn { task, .. }))) =
            self.state.steps.running.get(&group).cloned()
        {
            self.withdraw_requests(&task);
        }
        self.decision.effects.push(Effect::Cancel(group.clone()));
        self.emit_event(Event::StepAbandoned { group });
    }

    /// Cancels the task's step, unless it is a save.
    fn interrupt_task(&mut self, index: usize) {
        if !matches!(self.state.get_step(index), Some(TaskStep::Save { .. })) {
            self.abandon_step(self.state.get_task_group(index));
        }
    }

    /// Whether `group` has no running step and no pending retry delay.
    fn is_group_idle(&self, group: &ConcurrencyGroup) -> bool {
        let is_delayed = self.state.get_retry_time(group, self.now).is_some();
        !is_delayed && !self.state.steps.running.contains_key(group)
    }

    fn find_step(&self, step_id: StepId) -> Option<Step> {
        let (_, step) = self
            .state
            .steps
            .running
            .values()
            .find(|(running_id, _)| *running_id == step_id)?;
        Some(step.clone())
    }

    fn find_task_index(&self, task: &TaskId) -> Result<usize, ActionError> {
        self.state.graph.get_index(task).ok_or_else(|| {
            let message = format!("run {} has no task `{task}`", self.state.id);
            ActionError::new_invalid(message, "`cantata status` lists its tasks")
        })
    }

    /// Marks the task's working copy dirty, so that it is saved before its work is read.
    fn mark_task_dirty(&mut self, index: usize) {
        let task = &self.state.tasks[index];
        if task.worktree.working_copy.is_some()
            && !task.worktree.is_dirty
            && task.stage != TaskStage::Queued
        {
            self.emit_event(TaskEvent::WorkingCopyMarkedDirty {
                task: self.state.get_task_id(index),
            });
        }
    }

    fn open_item(
        &mut self,
        task: Option<TaskId>,
        text: String,
        evidence: &str,
        subject: InboxSubject,
    ) {
        let id = ItemId::new(&self.state.id, self.state.inbox.opened_count + 1);
        let evidence = evidence.to_owned();
        self.emit_event(Event::ItemOpened {
            item: InboxItem {
                id,
                task,
                text,
                evidence,
                subject,
            },
        });
    }

    fn withdraw_items(&mut self, predicate: impl Fn(&InboxItem) -> bool) {
        let items = self.state.inbox.items.iter().filter(|item| predicate(item));
        for item in items.map(|item| item.id.clone()).collect::<Vec<_>>() {
            self.emit_event(Event::ItemClosed {
                item,
                resolution: Resolution::Withdrawn,
            });
        }
    }

    fn withdraw_requests(&mut self, task: &TaskId) {
        self.withdraw_items(|item| item.task.as_ref() == Some(task) && item.blocks_agent());
    }

    fn withdraw_task_items(&mut self, index: usize) {
        let task = self.state.get_task_id(index);
        self.withdraw_items(|item| item.task.as_ref() == Some(&task));
    }
}

impl RunState {
    /// Whether no step will modify the task's worktree until the user acts.
    pub fn is_awaiting_user(&self, index: usize) -> bool {
        let task = &self.tasks[index];
        match task.stage {
            TaskStage::Gate | TaskStage::Failed(_) => !matches!(self.mode, RunMode::Rejected),
            TaskStage::Agent => {
                let is_halted = matches!(self.mode, RunMode::Stopped(_) | RunMode::Paused);
                task.attempts.count > 0 && (is_halted || task.session.is_paused)
            }
            _ => false,
        }
    }
}
