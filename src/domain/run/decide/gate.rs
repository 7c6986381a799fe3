//! Gate processing: reviews, feedback, evidence and user approval.

use super::{ActionError, Decider};
use crate::base::id::{DiffHash, TaskId};
use crate::base::text::format_count;
use crate::domain::gate::{EvaluatedItem, ItemCondition, RequiredAction, StageScope};
use crate::domain::run::{
    Event, Feedback, InboxSubject, Resolution, RunMode, SystemTask, TaskEvent, TaskFailure,
    TaskStage, TaskStep,
};

impl Decider<'_> {
    /// Adds a checkpoint for each gated phase, and reopens or cancels checkpoints whose members
    /// have changed.
    pub(super) fn reconcile_checkpoints(&mut self) {
        // Reopening a gate truncates the landed commits, which must not change during a
        // fast-forward.
        if self.state.mode == RunMode::Rejected || self.is_fast_forwarding() {
            return;
        }
        for phase in self.state.gates.missing_checkpoints.clone() {
            self.add_checkpoint(phase);
        }
        self.invalidate_gated_bases();
        for index in self
            .state
            .gates
            .checkpoints
            .keys()
            .copied()
            .collect::<Vec<_>>()
        {
            let state = &*self.state;
            let task = self.state.get_task_id(index);
            let has_no_members = state
                .get_members(index)
                .all(|member| state.get_checkpoint_phase(member).is_some());
            let is_ready = state
                .get_barriers(index)
                .all(|other| state.tasks[other].is_landed());
            let is_idle = state.get_step(index).is_none() && !state.tasks[index].worktree.is_dirty;
            match state.tasks[index].stage {
                TaskStage::Cancelled if has_no_members => {}
                TaskStage::Cancelled => self.reactivate_task(index, false),
                TaskStage::Done if has_no_members || state.has_passed_gate(index) => {}
                _ if has_no_members => self.cancel_tasks(&[index]),
                TaskStage::Done => {
                    self.reopen_gate(index, Event::Task(TaskEvent::GateReopened { task }))
                }
                TaskStage::Landed if !state.has_passed_gate(index) => {
                    self.requeue_landed_task(index);
                    self.reopen_gate(index, Event::Task(TaskEvent::Submitted { task }));
                }
                TaskStage::Gate
                    if !is_ready
                        || state.tasks[index].gate.reached_hash
                            != Some(state.compute_gate_hash(index)) =>
                {
                    self.withdraw_task_items(index);
                    self.resubmit_task(index);
                }
                TaskStage::Agent if is_ready && is_idle && state.is_idle_checkpoint(index) => {
                    self.emit_event(TaskEvent::Submitted { task })
                }
                _ => {}
            }
        }
    }

    /// Invalidates the base of each task that started on top of a task that now waits for its gate.
    fn invalidate_gated_bases(&mut self) {
        for index in 0..self.state.tasks.len() {
            let state = &*self.state;
            let is_waiting = |prerequisite: usize| {
                let mut gates = state.get_barriers(prerequisite);
                !state.tasks[prerequisite].is_landed()
                    && gates.any(|gate| !state.tasks[gate].is_landed())
                    && state.get_predecessors(prerequisite).contains(&index)
            };
            let mut base_tasks = state.tasks[index]
                .worktree
                .built_on
                .iter()
                .map(|(task, _)| task);
            let blocked_base =
                base_tasks.find(|task| state.graph.get_index(task).is_some_and(is_waiting));
            if let Some(blocked_base) = blocked_base.cloned() {
                self.invalidate_base(index, &blocked_base);
            }
        }
    }

    fn add_checkpoint(&mut self, phase: Option<String>) {
        let (title, scope) = match phase.as_deref() {
            None => ("Review the run".to_owned(), StageScope::Run),
            Some("") => ("Review the work".to_owned(), StageScope::Phase),
            Some(id) => (format!("Review phase {id}"), StageScope::Phase),
        };
        let stages = self
            .state
            .definition
            .settings
            .workflow
            .protocol
            .iter_stages(scope);
        let work = stages
            .filter_map(|stage| stage.work.as_deref())
            .collect::<Vec<_>>()
            .join("\n\n");
        let work = if work.is_empty() {
            "Its tasks have landed. Make the changes that its reviewers ask for.".to_owned()
        } else {
            work.replace("$CANTATA_RUN", self.state.id.as_str())
        };
        self.insert_task(
            &format!("{title}\n\n{work}"),
            Vec::new(),
            false,
            Some(SystemTask::Checkpoint { phase }),
        );
    }

    /// Emits `event` to close the gate of `checkpoint` again, and interrupts the turns of tasks
    /// that wait for it.
    fn reopen_gate(&mut self, checkpoint: usize, event: Event) {
        self.emit_event(event);
        for index in 0..self.state.tasks.len() {
            if self.state.tasks[index].stage == TaskStage::Agent
                && self
                    .state
                    .get_barriers(index)
                    .any(|other| other == checkpoint)
            {
                self.interrupt_task(index);
            }
        }
    }

    /// Advances the gate of each task that is in the `Gate` stage.
    pub(super) fn advance_gates(&mut self, may_run: bool) {
        for index in 0..self.state.tasks.len() {
            if self.state.tasks[index].stage == TaskStage::Gate
                && !matches!(
                    self.state.get_step(index),
                    Some(TaskStep::GateReview { .. })
                )
            {
                self.advance_gate(index, may_run);
            }
        }
    }

    fn advance_gate(&mut self, index: usize, may_run: bool) {
        let task = self.state.get_task_id(index);
        let due_items = self.state.get_due_items(index);
        let items = self.state.get_due_reviews(index);
        let format_feedback = |evaluated: &EvaluatedItem| match evaluated.get_required_action() {
            Some(RequiredAction::Revision(feedback)) => {
                Some(format!("On \"{}\":\n\n{feedback}", evaluated.item.text))
            }
            _ => None,
        };
        let review_comments: String = due_items.iter().filter_map(format_feedback).collect();
        if !items.is_empty() {
            self.withdraw_task_items(index);
            let state = &*self.state;
            let task_state = &self.state.tasks[index];
            let is_within_budget = !self.is_budget_exhausted()
                && !state
                    .definition
                    .settings
                    .get_reviewers()
                    .iter()
                    .any(|agent| state.lacks_price(agent));
            if may_run
                && state.mode == RunMode::Active
                && is_within_budget
                && !task_state.worktree.is_dirty
                && self.is_group_idle(&state.get_task_group(index))
            {
                let commit = task_state
                    .get_latest_commit()
                    .filter(|_| task_state.commit.work.is_some())
                    .map_or(state.get_tip(), |task_commit| &task_commit.commit);
                self.start_step(TaskStep::GateReview {
                    task,
                    items,
                    hash: state.compute_gate_hash(index),
                    commit: commit.clone(),
                });
            }
        } else if !review_comments.is_empty() {
            // After `settings.attempts` rounds of requested changes, escalate to the user to bound
            // the cost.
            let has_objections = due_items.iter().any(|evaluated| {
                format_feedback(evaluated).is_some()
                    && evaluated.item.condition != ItemCondition::Feedback
            });
            let is_review_limit_reached = has_objections
                && self.state.tasks[index].gate.objection_count
                    >= self.state.definition.settings.attempts;
            self.emit_event(TaskEvent::VerdictsProcessed {
                task: task.clone(),
                has_objections,
            });
            if !is_review_limit_reached {
                self.suspend_task(index);
                self.emit_event(TaskEvent::ReturnedToAgent {
                    task,
                    feedback: Feedback::ReviewComments {
                        text: review_comments,
                    },
                });
            }
        } else if self.state.is_gate_open(index) {
            self.withdraw_task_items(index);
            self.resubmit_task(index);
        } else if !self.state.has_task_item(&task) {
            self.open_gate_item(index, &due_items);
        }
    }

    fn open_gate_item(&mut self, index: usize, items: &[EvaluatedItem]) {
        let state = &*self.state;
        let task = self.state.get_task_id(index);
        let commits = state
            .get_members(index)
            .chain([index])
            .filter_map(|member| state.tasks[member].get_latest_commit());
        let files = commits
            .flat_map(|task_commit| &task_commit.files)
            .map(|file| format!("{}  +{} −{}\n", file.path, file.added, file.removed));
        let required_input = if format_missing_items(&task, items).is_empty() {
            "your approval"
        } else {
            "your word on its checklist"
        };
        let files: String = files.collect();
        let (text, evidence) = match (
            state.get_generated_document(index),
            state.get_checkpoint_phase(index),
            state.tasks[index].get_latest_commit(),
        ) {
            (Some(document), ..) => (
                format!("The {task} is written, and waits for {required_input}"),
                document.evaluated.report.clone(),
            ),
            (_, None, Some(task_commit)) => (
                format!(
                    "{task} waits for {required_input} of its diff, commit {}",
                    task_commit.commit.to_short_hash()
                ),
                files,
            ),
            (_, phase, _) => {
                let phase = phase.cloned().flatten().filter(|id| !id.is_empty());
                let scope_label = phase.map_or("The work".to_owned(), |id| format!("Phase {id}"));
                let tasks = format_count(
                    state
                        .get_members(index)
                        .filter(|&member| state.is_build_task(member))
                        .count(),
                    "task",
                );
                (
                    format!("{scope_label} has landed, {tasks}, and waits for {required_input}"),
                    files,
                )
            }
        };
        let evidence = format!(
            "{}\n{}",
            evidence.trim_end(),
            format_missing_items(&task, items)
        );
        let subject = InboxSubject::Gate {
            hash: state.compute_gate_hash(index),
        };
        self.open_item(Some(task), text, evidence.trim(), subject);
    }

    /// Fails unless every blocking item before the approval is complete.
    pub(super) fn require_approvable_gate(&self, index: usize) -> Result<(), ActionError> {
        let task = self.state.get_task_id(index);
        match format_missing_items(&task, &self.state.get_due_items(index)) {
            missing if missing.is_empty() => Ok(()),
            missing => Err(ActionError::new_denied(
                format!("the gate of {task} is closed"),
                missing,
            )),
        }
    }

    pub(super) fn resolve_gate(&mut self, index: usize, hash: DiffHash, resolution: Resolution) {
        let task = self.state.get_task_id(index);
        self.interrupt_task(index);
        self.mark_task_dirty(index);
        match resolution {
            Resolution::Approved => self.emit_event(TaskEvent::GateApproved { task, hash }),
            Resolution::Denied(reason) if reason.trim().is_empty() => {
                self.fail_task(&task, TaskFailure::Denied)
            }
            _ => self.send_resolution_feedback(index, &resolution),
        }
    }

    /// Records the user's `evidence` for `item`. With `None`, removes the item's evidence and
    /// verdicts.
    pub(super) fn set_item_evidence(
        &mut self,
        index: usize,
        item: String,
        evidence: Option<String>,
    ) -> Result<(), ActionError> {
        let task = self.state.get_task_id(index);
        let Some(evaluated) = self
            .state
            .get_checklist(index)
            .into_iter()
            .find(|evaluated| evaluated.item.id == item)
        else {
            return Err(ActionError::new_invalid(
                format!("{task} has no checklist item `{item}`"),
                "`cantata checklist status` lists them",
            ));
        };
        if self.state.tasks[index].is_landed() {
            return Err(ActionError::new_denied(
                format!("{task} has passed its gate"),
                format!("`cantata reject --task {task}` drops its work"),
            ));
        }
        let records = &self.state.tasks[index].gate.records;
        match evidence {
            _ if evaluated.item.condition.requires_user_approval() => {
                return Err(ActionError::new_denied(
                    format!("{item} is the user's approval"),
                    "decide it in `cantata inbox`",
                ));
            }
            Some(evidence) if evidence.trim().is_empty() => {
                return Err(ActionError::new_invalid(
                    "the evidence has no text",
                    "say how you know that it is done",
                ));
            }
            Some(evidence) => self.emit_event(TaskEvent::EvidenceAdded {
                task,
                item,
                hash: self.state.compute_gate_hash(index),
                evidence,
            }),
            None if records.evidence.contains_key(&item) || records.rounds.contains_key(&item) => {
                self.emit_event(TaskEvent::ChecklistItemReset { task, item })
            }
            None => {
                let message = format!("{item} has neither evidence nor verdicts to undo");
                return Err(ActionError::new_denied(
                    message,
                    "what the engine has proven holds as long as it is true",
                ));
            }
        }
        Ok(())
    }

    /// Returns the landed task at `index`, and every task that landed after it, to the merge queue.
    pub(super) fn requeue_landed_task(&mut self, index: usize) {
        let landed_tasks = &self.state.history.landed;
        if let Some(keep_count) = landed_tasks.iter().position(|&task| task == index) {
            self.truncate_history(
                self.state.history.base.clone(),
                keep_count,
                landed_tasks[keep_count..].to_vec(),
            );
        }
    }

    pub(super) fn require_open_gates(&self, tasks: &[usize]) -> Result<(), ActionError> {
        let find_closed_gate =
            |&task: &usize| Some((task, self.state.find_blocking_checkpoint(task)?));
        let Some((task, checkpoint)) = tasks.iter().find_map(find_closed_gate) else {
            return Ok(());
        };
        let message = format!(
            "{} is behind the gate {}, which is closed",
            self.state.get_task(task).id,
            self.state.get_task(checkpoint).id
        );
        Err(ActionError::new_denied(
            message,
            "`cantata checklist status` shows what it waits for",
        ))
    }
}

/// Formats the blocking items other than approvals, each with the command that completes it.
fn format_missing_items(task: &TaskId, items: &[EvaluatedItem]) -> String {
    let format_item = |evaluated: &EvaluatedItem| {
        let id = &evaluated.item.id;
        let task = shell_words::quote(task.as_str());
        format!(
            "Missing: {} ({}). Complete it with `cantata checklist complete {id} --task {task} --evidence TEXT`\n",
            evaluated.item.text,
            evaluated.format_detail()
        )
    };
    let blocking_items = items.iter().filter(|evaluated| {
        evaluated.is_blocking()
            && evaluated.get_required_action() != Some(&RequiredAction::Approval)
    });
    blocking_items
        .map(format_item)
        .collect::<String>()
        .trim_end()
        .to_owned()
}
