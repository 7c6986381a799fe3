//! The documented JSON of a run's status and of the inbox. Keys are printed in field order.

use std::borrow::Cow;

use serde::Serialize;

use crate::base::id::{CommitId, ItemId, RunId, TaskId};
use crate::client::Workspace;
use crate::config::agent::TokenCounts;
use crate::domain::run::{InboxItem, InboxItemKind, RunState, RunStatus, TaskStatus};
use crate::domain::validation::{ValidationReport, VerdictCounts};
use crate::ipc::UserError;

#[derive(Serialize)]
pub(crate) struct StatusJson<'a> {
    run: &'a RunId,
    state: RunStatus,
    branch: String,
    cost_usd: Option<f64>,
    tokens: &'a TokenCounts,
    engine_pid: Option<u32>,
    tasks: Vec<TaskJson<'a>>,
    /// The tasks that the protocol adds to those of the plan.
    stages: Vec<TaskJson<'a>>,
    validation: Option<ValidationJson<'a>>,
    inbox: Vec<InboxItemJson<'a>>,
}

impl<'a> StatusJson<'a> {
    pub(crate) fn new(state: &'a RunState, workspace: &Workspace) -> Self {
        let mut tasks = Vec::new();
        let mut stages = Vec::new();
        for (index, status) in state.get_task_statuses().into_iter().enumerate() {
            let list = if state.is_build_task(index) {
                &mut tasks
            } else {
                &mut stages
            };
            list.push(TaskJson::new(state, index, status));
        }
        let report = state.validation.report.as_ref();
        Self {
            run: &state.id,
            state: state.status,
            branch: state.get_branch_name(),
            cost_usd: state.budget.usage.get_cost_usd(),
            tokens: &state.budget.usage.tokens,
            engine_pid: workspace.get_engine_pid(),
            tasks,
            stages,
            validation: report.map(|report| ValidationJson::new(state, report)),
            inbox: state.inbox.items.iter().map(InboxItemJson::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct TaskJson<'a> {
    id: &'a TaskId,
    name: &'a str,
    state: TaskStatus,
    attempts: u32,
    commit: Option<&'a CommitId>,
    saved: Option<&'a str>,
    worktree: Option<Cow<'a, str>>,
    unchecked: bool,
    flaky_checks: &'a [String],
    agent: String,
    cost_usd: Option<f64>,
    tokens: &'a TokenCounts,
    prompt_bytes: u64,
    flags: Vec<FlagJson>,
}

#[derive(Serialize)]
struct FlagJson {
    path: String,
    why: &'static str,
}

impl<'a> TaskJson<'a> {
    fn new(state: &'a RunState, index: usize, status: TaskStatus) -> Self {
        let task = &state.tasks[index];
        let flags = state.get_flags(index).into_iter().map(|flag| FlagJson {
            path: flag.path,
            why: flag.kind.as_str(),
        });
        Self {
            id: &state.get_task(index).id,
            name: &state.get_task(index).name,
            state: status,
            attempts: task.attempts.count,
            commit: task
                .get_landed_commit()
                .filter(|_| status == TaskStatus::Landed),
            saved: task.commit.saved_ref.as_deref(),
            worktree: task
                .worktree
                .working_copy
                .as_ref()
                .map(|worktree| worktree.path.to_string_lossy()),
            unchecked: task.is_unchecked(),
            flaky_checks: &task.check_history.flaky_commands,
            agent: state.get_agent_name(index),
            cost_usd: task.metrics.usage.get_cost_usd(),
            tokens: &task.metrics.usage.tokens,
            prompt_bytes: task.metrics.prompt_bytes,
            flags: flags.collect(),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct ValidationJson<'a> {
    #[serde(flatten)]
    report: &'a ValidationReport,
    /// `None` for the temporary run of `validate --plan`.
    run: Option<&'a RunId>,
    out_of_date: bool,
    fails: bool,
    completion: VerdictCounts,
    next_steps: Vec<String>,
    follow_ups: Vec<String>,
}

impl<'a> ValidationJson<'a> {
    pub(crate) fn new(state: &'a RunState, report: &'a ValidationReport) -> Self {
        let is_temporary = state.definition.settings.workflow.is_validation_only();
        Self {
            report,
            run: (!is_temporary).then_some(&state.id),
            out_of_date: state.get_current_report().is_none(),
            fails: report.has_failures(),
            completion: report.count_verdicts(),
            next_steps: report.list_next_steps(),
            follow_ups: report.list_follow_ups(),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct InboxJson<'a> {
    inbox: Vec<InboxItemJson<'a>>,
    /// The error of each run whose journal cannot be read.
    #[serde(rename = "left_out", skip_serializing_if = "<[_]>::is_empty")]
    read_errors: &'a [UserError],
}

impl<'a> InboxJson<'a> {
    pub(crate) fn new(states: &'a [RunState], read_errors: &'a [UserError]) -> Self {
        let items = states.iter().flat_map(|state| &state.inbox.items);
        Self {
            inbox: items.map(InboxItemJson::new).collect(),
            read_errors,
        }
    }
}

#[derive(Serialize)]
struct InboxItemJson<'a> {
    id: &'a ItemId,
    kind: InboxItemKind,
    task: Option<&'a TaskId>,
    text: &'a str,
    options: &'a [String],
    evidence: &'a str,
}

impl<'a> InboxItemJson<'a> {
    fn new(item: &'a InboxItem) -> Self {
        Self {
            id: &item.id,
            kind: item.get_kind(),
            task: item.task.as_ref(),
            text: &item.text,
            options: item.get_options(),
            evidence: &item.evidence,
        }
    }
}
