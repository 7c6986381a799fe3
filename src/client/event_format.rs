//! Formats a run's events as progress messages. Most events are internal and have no message.

use crate::base::id::TaskId;
use crate::base::text::{format_count, format_duration, to_single_line, truncate_to_width};
use crate::domain::gate::ReviewRound;
use crate::domain::run::{
    CheckResult, ConcurrencyGroup, Event, Feedback, InboxItemKind, Millis, Role, RunState, Step,
    StopCause, TaskEvent, TaskStep,
};

/// One line of a run's progress, safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProgressLine {
    pub task: Option<TaskId>,
    pub text: String,
    pub level: MessageLevel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageLevel {
    Info,
    Success,
    Warning,
    Error,
    ActionRequired,
}

/// The progress line for `event`, which occurred at `timestamp`. `state` is the state after the
/// event.
pub fn format_event(state: &RunState, event: &Event, timestamp: Millis) -> Option<ProgressLine> {
    let mut task = event.get_task_id().cloned();
    let (level, text) = match event {
        Event::RunStarted { definition, .. }
            if definition.settings.workflow.is_validation_only() =>
        {
            return None;
        }
        Event::RunStarted { run, .. } if state.listed_plan.tasks.is_empty() => {
            (MessageLevel::Info, format!("Run {run} begins"))
        }
        Event::RunStarted { run, definition } => {
            let task_count = format_count(
                definition
                    .plan
                    .tasks
                    .iter()
                    .filter(|task| !task.done)
                    .count(),
                "task",
            );
            let base_name = definition
                .branch
                .as_deref()
                .unwrap_or(definition.base.to_short_hash());
            (
                MessageLevel::Info,
                format!(
                    "Run {run}: {task_count} from {base_name}, up to {} concurrently",
                    definition.settings.jobs
                ),
            )
        }
        Event::RunResumed => (MessageLevel::Info, format!("Run {} continues", state.id)),
        Event::RunPaused => (
            MessageLevel::Warning,
            "Paused: the turns in progress will finish, and no more start".to_owned(),
        ),
        Event::RunStopped { cause } => (
            MessageLevel::Warning,
            describe_stop_cause(*cause).to_owned(),
        ),
        Event::NoticeLogged { text } => (MessageLevel::Warning, text.clone()),
        Event::StepStarted { step } => {
            task = get_group_task(&step.get_group());
            (MessageLevel::Info, describe_step_start(state, step)?)
        }
        Event::StepRetryScheduled {
            group,
            until: resume_time,
            reason,
        } => {
            task = get_group_task(group);
            (
                MessageLevel::Warning,
                format!(
                    "trying again in {}: {reason}",
                    format_duration(resume_time.saturating_sub(timestamp))
                ),
            )
        }
        Event::UsageLimitReached {
            agent,
            until: resume_time,
            reason,
        } => (
            MessageLevel::Warning,
            format!(
                "{agent} pauses for {}: {reason}",
                format_duration(resume_time.saturating_sub(timestamp))
            ),
        ),
        Event::TaskAdded {
            task: added_task, ..
        } => {
            task = Some(added_task.id.clone());
            (MessageLevel::Info, "added".to_owned())
        }
        Event::Task(TaskEvent::ReturnedToAgent {
            feedback: Feedback::Failure { failure },
            ..
        }) => (MessageLevel::Warning, failure.to_string()),
        Event::Task(TaskEvent::ReturnedToAgent {
            feedback: Feedback::BaseChanged { task },
            ..
        }) => (
            MessageLevel::Warning,
            format!("{task} has changed under it"),
        ),
        Event::Task(TaskEvent::CheckFlaky { command, .. }) => (
            MessageLevel::Warning,
            format!("check `{command}` is flaky: it failed, and then passed"),
        ),
        Event::Task(TaskEvent::CheckEditsAdopted { files, .. }) => (
            MessageLevel::Info,
            truncate_to_width(
                &format!(
                    "takes the edits that its checks made to {}",
                    files.join(", ")
                ),
                200,
            ),
        ),
        Event::Task(TaskEvent::BaseInvalidated {
            by: invalidating_task,
            ..
        }) => (
            MessageLevel::Warning,
            format!("suspended with its work saved, since {invalidating_task} will not land"),
        ),
        Event::Task(TaskEvent::CommitPublished { task, commit }) => {
            let is_unchecked = state
                .graph
                .get_index(task)
                .is_some_and(|index| state.tasks[index].is_unchecked());
            (
                MessageLevel::Success,
                format!(
                    "landed as {}{}",
                    commit.to_short_hash(),
                    if is_unchecked { ", unchecked" } else { "" }
                ),
            )
        }
        Event::Task(TaskEvent::VerdictsRecorded { item, verdicts, .. }) => {
            let round = ReviewRound {
                verdicts: verdicts.clone(),
                ..ReviewRound::default()
            };
            (
                if round.format_feedback().is_empty() {
                    MessageLevel::Info
                } else {
                    MessageLevel::Warning
                },
                format!("{item}: {}", round.format_summary()),
            )
        }
        Event::Task(TaskEvent::GateReopened { .. }) => (
            MessageLevel::Warning,
            "closes again, since its work has changed".to_owned(),
        ),
        Event::Task(TaskEvent::CompletedWithoutCommit { task })
            if state
                .graph
                .get_index(task)
                .is_some_and(|index| state.is_gated(index)) =>
        {
            (MessageLevel::Success, "passed".to_owned())
        }
        Event::Task(TaskEvent::AgentRestarted { reason, .. }) => (
            MessageLevel::Warning,
            format!("restarting: its agent {reason}"),
        ),
        Event::Task(TaskEvent::TaskReassigned { agent, .. }) => {
            (MessageLevel::Warning, format!("moves to {agent}"))
        }
        Event::Task(TaskEvent::TaskSplit { new_tasks, .. }) => (
            MessageLevel::Info,
            format!("split into {} parts", new_tasks.len() + 1),
        ),
        Event::AnswerRecorded { answer } if answer.citation.is_some() => {
            task = Some(answer.task.clone());
            (
                MessageLevel::Info,
                format!(
                    "decision {}, by the stand-in: {} {}",
                    state.decision_log.len(),
                    answer.question,
                    answer.answer
                ),
            )
        }
        Event::Task(TaskEvent::TaskPaused { .. }) => (
            MessageLevel::Warning,
            "stopped, with its work saved".to_owned(),
        ),
        Event::Task(TaskEvent::CompletedWithoutCommit { .. }) => (
            MessageLevel::Success,
            "needs no commit of its own".to_owned(),
        ),
        Event::Task(TaskEvent::InstructionsChanged { .. }) => (
            MessageLevel::Warning,
            "is stale, and goes back to its agent".to_owned(),
        ),
        Event::Task(TaskEvent::TaskCancelled { .. }) => {
            (MessageLevel::Warning, "dropped".to_owned())
        }
        Event::HistoryTruncated { base, requeue, .. } if !requeue.is_empty() => (
            MessageLevel::Info,
            format!(
                "Replaying {} on {}",
                format_count(requeue.len(), "commit"),
                base.to_short_hash()
            ),
        ),
        Event::UncachedChecksFinished {
            result: CheckResult::Passed,
            ..
        } => (
            MessageLevel::Success,
            "The result passes without caches".to_owned(),
        ),
        Event::Validated { report, .. } => (
            if report.has_failures() {
                MessageLevel::Error
            } else {
                MessageLevel::Success
            },
            format!("Validated: {}", report.format_headline()),
        ),
        Event::ValidationFailed { reason } => {
            (MessageLevel::Error, format!("Could not validate: {reason}"))
        }
        Event::ItemOpened { item } => {
            let level = if item.get_kind() == InboxItemKind::Failure {
                MessageLevel::Error
            } else {
                MessageLevel::ActionRequired
            };
            task = item.get_request_id().and(item.task.clone());
            (
                level,
                format!("{} [{} {}]", item.text, item.get_kind().as_str(), item.id),
            )
        }
        _ => return None,
    };
    Some(ProgressLine {
        task,
        text: to_single_line(&text),
        level,
    })
}

fn get_group_task(group: &ConcurrencyGroup) -> Option<TaskId> {
    match group {
        ConcurrencyGroup::Task(task) => Some(task.clone()),
        _ => None,
    }
}

fn describe_stop_cause(cause: StopCause) -> &'static str {
    match cause {
        StopCause::User => "Stopping, and saving the work",
        StopCause::FailFast => "Stopping at the first failure, and saving the work",
        StopCause::Crash => "The last engine ended without warning; saving the work that it left",
    }
}

fn describe_step_start(state: &RunState, step: &Step) -> Option<String> {
    Some(match step {
        Step::Task(TaskStep::Turn {
            is_interactive: true,
            ..
        }) => "taken over; leave the agent's interface to hand it back".to_owned(),
        Step::Task(TaskStep::GateReview { items, .. }) => format!(
            "being evaluated: {}",
            items
                .iter()
                .map(|item| item.id.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Step::Task(TaskStep::Split { .. }) => "being split".to_owned(),
        Step::Task(TaskStep::Turn { task, role, .. }) => {
            let index = state.graph.get_index(task)?;
            if state.is_builtin_task(index) {
                return None;
            }
            let task_state = &state.tasks[index];
            let activity = match role {
                Role::Implement => "working",
                Role::Repair
                    if task_state
                        .feedback
                        .pending
                        .iter()
                        .any(|feedback| matches!(feedback, Feedback::Failure { .. })) =>
                {
                    "repairing"
                }
                Role::Repair => "updating",
                Role::Resolve => "resolving the conflict",
                Role::Specify => "writing the spec",
                Role::Plan => "planning",
                Role::Review | Role::Answer => "reading",
                Role::Document => "documenting",
            };
            let attempt_note = (task_state.attempts.count > 1).then(|| {
                format!(
                    ", attempt {} of {}",
                    task_state.attempts.count,
                    task_state.attempts.limit.max(task_state.attempts.count)
                )
            });
            let parents: Vec<&str> = task_state
                .worktree
                .built_on
                .iter()
                .map(|(parent, _)| parent.as_str())
                .collect();
            let speculation_note = (!parents.is_empty())
                .then(|| format!(", early, on top of {}", parents.join(" and ")));
            format!(
                "{activity} with {}{}{}",
                state.get_agent_name(index),
                attempt_note.unwrap_or_default(),
                speculation_note.unwrap_or_default()
            )
        }
        Step::Task(TaskStep::Check {
            retry_of: Some(command),
            ..
        }) => format!("retrying check `{command}`, alone"),
        Step::Task(TaskStep::Check { .. }) => "checking".to_owned(),
        Step::Baseline { .. } => "Testing whether the checks pass on the base commit".to_owned(),
        Step::Validate { commit, .. } => format!("Validating {}", commit.to_short_hash()),
        Step::Verify { commit } if state.has_pending_checks(commit) => {
            "Running the new checks on what has landed".to_owned()
        }
        Step::Verify { .. } => "Checking the result once more, without caches".to_owned(),
        _ => return None,
    })
}
