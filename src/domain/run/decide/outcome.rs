//! Handling of a finished step's result.

use super::Decider;
use crate::base::id::TaskId;
use crate::domain::run::state::RETRY_DELAYS;
use crate::domain::run::{
    CheckResult, ConcurrencyGroup, Event, InboxSubject, Millis, Step, StepError, StepOutput,
    StepResult, TaskCommit, TaskEvent, TaskFailure, TaskStage, TaskStep, TurnOutcome,
};

/// The pause at a usage limit for which the provider reports no reset time.
const DEFAULT_USAGE_LIMIT_PAUSE: Millis = 300_000;
const MISMATCHED_OUTPUT: &str =
    "internal error: a step returned the output of another kind of step";

impl Decider<'_> {
    pub(super) fn handle_step_result(&mut self, step: Step, result: StepResult) {
        if let Step::Task(TaskStep::Turn { task, .. }) = &step {
            self.withdraw_requests(task);
        }
        match result {
            Ok(output) => self.handle_step_output(step, output),
            Err(StepError::Failed(failure)) => self.handle_step_failure(step, failure),
            Err(StepError::Aborted {
                message,
                is_transient,
            }) => self.handle_step_error(&step, message, is_transient),
        }
    }

    fn handle_step_output(&mut self, step: Step, output: StepOutput) {
        let group = step.get_group();
        match (step, output) {
            (Step::Task(step), output) => self.handle_task_step_output(step, output),
            (
                Step::Publish {
                    tip,
                    tasks,
                    document_revision,
                },
                StepOutput::Published,
            ) => self.record_publication(tip, tasks, document_revision),
            (Step::Baseline { check, .. }, StepOutput::Passed | StepOutput::PassedWithEdits(_)) => {
                self.emit_event(Event::StepAbandoned { group });
                self.emit_event(Event::BaselineChecked {
                    check,
                    result: CheckResult::Passed,
                });
            }
            (Step::Verify { commit }, StepOutput::Passed) => {
                self.emit_event(Event::StepAbandoned { group });
                self.emit_event(Event::UncachedChecksFinished {
                    commit,
                    result: CheckResult::Passed,
                });
            }
            (step @ Step::Verify { .. }, StepOutput::PassedWithEdits(edits)) => {
                let output = format!(
                    "The check edits {}, so the commit is not what passed. Run it, and keep its edits.",
                    edits.files.join(", ")
                );
                self.handle_step_failure(step, TaskFailure::from_check(edits.command, output));
            }
            (
                Step::Validate {
                    document_revision, ..
                },
                StepOutput::Validated(report),
            ) => {
                self.emit_event(Event::StepAbandoned { group });
                self.emit_event(Event::Validated {
                    report: report.into(),
                    document_revision,
                });
            }
            (Step::FastForward { commit, .. }, StepOutput::BranchCompared(relation)) => {
                self.emit_event(Event::StepAbandoned { group });
                self.handle_branch_relation(commit, relation);
            }
            (
                step @ (Step::Publish { .. }
                | Step::Baseline { .. }
                | Step::Verify { .. }
                | Step::Validate { .. }
                | Step::FastForward { .. }),
                _,
            ) => self.handle_step_error(&step, MISMATCHED_OUTPUT.to_owned(), false),
        }
    }

    fn handle_task_step_output(&mut self, step: TaskStep, output: StepOutput) {
        let group = ConcurrencyGroup::Task(step.get_task_id().clone());
        match (step, output) {
            (
                TaskStep::Prepare { task, built_on, .. },
                StepOutput::Prepared {
                    working_copy,
                    conflicts,
                },
            ) => {
                self.emit_event(TaskEvent::WorkingCopyPrepared {
                    task: task.clone(),
                    working_copy,
                    conflicts,
                });
                if built_on.is_some() {
                    self.begin_turn(&task);
                }
            }
            (TaskStep::Turn { task, .. }, StepOutput::TurnEnded(outcome)) => {
                self.handle_turn_outcome(task, outcome)
            }
            (TaskStep::Save { task, .. }, StepOutput::Saved { tree, work }) => {
                let (commit, saved_ref) = work.unzip();
                self.record_saved_event(TaskEvent::WorkingCopySaved {
                    task,
                    tree,
                    commit,
                    saved_ref,
                });
            }
            (TaskStep::Save { task, .. }, StepOutput::WorktreeDeleted) => {
                self.emit_event(Event::StepAbandoned { group });
                self.release_worktree(task);
            }
            (TaskStep::Commit { task, onto, .. }, StepOutput::Committed(task_commit)) => {
                match self.find_write_policy_violation(&task, &task_commit) {
                    Some(failure) => self.emit_event(TaskEvent::CommitFailed {
                        task,
                        onto,
                        failure,
                    }),
                    None => self.emit_event(TaskEvent::Committed {
                        task,
                        onto,
                        change: task_commit,
                    }),
                }
            }
            (
                TaskStep::Check {
                    task,
                    commands,
                    retry_of,
                    ..
                },
                StepOutput::Passed,
            ) => self.end_checks(task, commands, retry_of, None),
            (
                TaskStep::Check {
                    task,
                    commands,
                    retry_of,
                    ..
                },
                StepOutput::PassedWithEdits(edits),
            ) => self.end_checks(task, commands, retry_of, Some(edits)),
            (TaskStep::GateReview { task, hash, .. }, StepOutput::Reviewed(rounds)) => {
                self.emit_event(Event::StepAbandoned { group });
                for (item, verdicts) in rounds {
                    self.emit_event(TaskEvent::VerdictsRecorded {
                        task: task.clone(),
                        item,
                        hash: hash.clone(),
                        verdicts,
                    });
                }
            }
            (TaskStep::Split { task }, StepOutput::Split(descriptions)) => {
                self.emit_event(Event::StepAbandoned { group });
                if let Some(index) = self.state.graph.get_index(&task) {
                    self.split_task(index, descriptions);
                }
            }
            (
                step @ (TaskStep::Prepare { .. }
                | TaskStep::Turn { .. }
                | TaskStep::Save { .. }
                | TaskStep::Commit { .. }
                | TaskStep::Check { .. }
                | TaskStep::GateReview { .. }
                | TaskStep::Split { .. }),
                _,
            ) => self.handle_step_error(&step.into(), MISMATCHED_OUTPUT.to_owned(), false),
        }
    }

    fn handle_step_failure(&mut self, step: Step, failure: TaskFailure) {
        // The events of a failed commit or check end their step.
        if !matches!(
            step,
            Step::Task(TaskStep::Commit { .. } | TaskStep::Check { .. })
        ) {
            self.emit_event(Event::StepAbandoned {
                group: step.get_group(),
            });
        }
        match step {
            Step::Task(TaskStep::Commit { task, onto, .. }) => {
                self.emit_event(TaskEvent::CommitFailed {
                    task,
                    onto,
                    failure,
                })
            }
            Step::Task(TaskStep::Check { task, .. }) => {
                self.emit_event(TaskEvent::ChecksFailed { task, failure })
            }
            Step::Task(TaskStep::Turn { task, .. }) => self.return_or_fail_task(&task, failure),
            Step::Task(
                TaskStep::Prepare {
                    task,
                    built_on: Some(_),
                    ..
                }
                | TaskStep::GateReview { task, .. },
            ) => self.fail_task(&task, failure),
            Step::Baseline { commit, check } => {
                self.handle_baseline_failure(check, &commit, &failure)
            }
            Step::Verify { commit } => self.handle_final_check_failure(commit, failure),
            // These steps do not evaluate a task's work.
            Step::Task(
                TaskStep::Prepare { built_on: None, .. }
                | TaskStep::Save { .. }
                | TaskStep::Split { .. },
            )
            | Step::Validate { .. }
            | Step::Publish { .. }
            | Step::FastForward { .. } => {}
        }
    }

    /// Returns a failure if `commit` changes a file that the task's write policy forbids.
    fn find_write_policy_violation(
        &self,
        task: &TaskId,
        commit: &TaskCommit,
    ) -> Option<TaskFailure> {
        let index = self.state.graph.get_index(task)?;
        let has_write_policy =
            self.state.is_build_task(index) || self.state.get_checkpoint_phase(index).is_some();
        let write_policy = has_write_policy.then(|| self.state.get_write_policy(index))?;
        let edited_by_checks = &self.state.tasks[index].check_history.edited_files;
        let paths = commit
            .files
            .iter()
            .map(|file| &file.path)
            .filter(|path| !write_policy.allows_path(path) && !edited_by_checks.contains(path));
        let files: Vec<String> = paths.take(20).cloned().collect();
        let output = write_policy.format_rejection(files.first()?);
        Some(TaskFailure::Forbidden { files, output })
    }

    fn handle_turn_outcome(&mut self, task: TaskId, outcome: TurnOutcome) {
        let Some(index) = self.state.graph.get_index(&task) else {
            return;
        };
        let agent = self.state.get_agent_name(index);
        if !matches!(outcome, TurnOutcome::Finished { .. }) {
            self.emit_event(Event::StepAbandoned {
                group: ConcurrencyGroup::Task(task.clone()),
            });
        }
        match outcome {
            TurnOutcome::Finished {
                summary,
                delivered_count,
            } => {
                if delivered_count > 0 {
                    self.emit_event(TaskEvent::MessagesDelivered {
                        task: task.clone(),
                        count: delivered_count,
                    });
                }
                self.emit_event(TaskEvent::TurnFinished { task, summary });
            }
            TurnOutcome::Limited { reason, until } => {
                let until = until.map_or(self.now + DEFAULT_USAGE_LIMIT_PAUSE, |until| {
                    until.max(self.now + RETRY_DELAYS[2])
                });
                self.emit_event(Event::UsageLimitReached {
                    agent,
                    until,
                    reason,
                });
            }
            TurnOutcome::Stalled { reason } => self.handle_stall(index, reason),
            TurnOutcome::OverBudget => self.handle_exhausted_budget(),
            TurnOutcome::Unusable { reason } => {
                let subject = InboxSubject::Agent {
                    name: agent.clone(),
                };
                if !self.state.has_item(&subject) {
                    self.open_item(
                        None,
                        format!("Agent {agent} cannot work: {reason}"),
                        "",
                        subject,
                    );
                }
            }
        }
    }

    /// Records a save. If the task is at its gate and was edited, resubmits it to the merge queue.
    fn record_saved_event(&mut self, event: TaskEvent) {
        let Some(index) = self.state.graph.get_index(event.get_task_id()) else {
            return;
        };
        let revision = self.state.tasks[index].commit.revision;
        self.emit_event(event);
        let task = &self.state.tasks[index];
        if task.stage == TaskStage::Gate && task.commit.revision != revision {
            self.withdraw_task_items(index);
            self.emit_event(TaskEvent::Submitted {
                task: self.state.get_task_id(index),
            });
        }
    }

    /// Schedules a retry of an aborted step if `is_transient`, and otherwise reports `message`.
    fn handle_step_error(&mut self, step: &Step, message: String, is_transient: bool) {
        let group = step.get_group();
        let retry_count = self
            .state
            .steps
            .delays
            .get(&group)
            .map_or(0, |(count, _)| *count);
        let is_retryable = !matches!(
            step,
            Step::FastForward { .. }
                | Step::Validate { .. }
                | Step::Task(
                    TaskStep::Split { .. }
                        | TaskStep::Turn {
                            is_interactive: true,
                            ..
                        }
                        | TaskStep::Prepare { built_on: None, .. }
                )
        );
        if let Some(delay) = RETRY_DELAYS
            .get(retry_count as usize)
            .filter(|_| is_transient && is_retryable)
        {
            return self.emit_event(Event::StepRetryScheduled {
                group,
                until: self.now + delay,
                reason: message,
            });
        }
        self.emit_event(Event::StepAbandoned { group });
        match step {
            Step::FastForward { .. } => self.refuse_accept(message),
            Step::Task(TaskStep::Prepare { built_on: None, .. }) => {
                self.emit_event(Event::NoticeLogged { text: message })
            }
            Step::Task(TaskStep::Split { task }) => {
                if let Some(index) = self.state.graph.get_index(task) {
                    let reason =
                        format!("made no progress, and the task could not be split ({message})");
                    self.open_stall_item(index, reason);
                }
            }
            Step::Task(TaskStep::Save { task, .. }) => {
                let message = format!("its work could not be saved: {message}");
                self.fail_task(task, TaskFailure::Error { message });
                self.emit_event(TaskEvent::SaveFailed { task: task.clone() });
            }
            Step::Task(step) => self.fail_task(step.get_task_id(), TaskFailure::Error { message }),
            Step::Validate { .. } => self.emit_event(Event::ValidationFailed { reason: message }),
            Step::Baseline { check, commit } => {
                self.handle_baseline_failure(check.clone(), commit, &TaskFailure::Error { message })
            }
            Step::Verify { commit } => {
                self.handle_final_check_failure(commit.clone(), TaskFailure::Error { message })
            }
            Step::Publish { .. } => {
                let text = format!(
                    "Branch {} could not be written: {message}",
                    self.state.get_branch_name()
                );
                self.open_item(None, text, "", InboxSubject::Branch);
            }
        }
    }
}
