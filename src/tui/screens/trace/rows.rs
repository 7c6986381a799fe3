//! The rows of the trace list: each requirement, then the report entries that have no requirement.

use std::collections::HashMap;
use std::sync::Arc;

use crate::domain::plan::Task;
use crate::domain::run::TaskStatus;
use crate::domain::spec::Spec;
use crate::domain::validation;
use crate::domain::validation::{
    CitedViolation, Claim, ClaimVerdict, ExecutedCheck, RequirementCoverage, UncoveredRequirement,
    ValidationReport,
};
use crate::tui::component::shared_state::SharedState;
use crate::tui::screens::spec;

pub(super) enum TraceRow {
    /// The coverage's task indexes refer to the full plan.
    Requirement(RequirementCoverage, Vec<Arc<Claim>>),
    Claim(Arc<Claim>),
    FailedCheck(ExecutedCheck),
    Violation(CitedViolation),
    /// Duplicate tasks, or a note.
    Note(&'static str, String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TraceStatus {
    NoTask,
    Open,
    /// One of its tasks failed or is blocked.
    Stalled,
    /// All its tasks have landed, and at least one ran no check.
    Unchecked,
    /// All its tasks have landed, and no report evaluates it.
    Landed,
    Evaluated(ClaimVerdict),
}

pub(super) fn build_rows(shared: &SharedState) -> Vec<TraceRow> {
    let all_tasks = get_tasks(shared);
    let report = get_report(shared);
    let task_indexes: Vec<usize> = match shared.get_run_state() {
        Some(state) => state.list_feature_tasks().collect(),
        None => (0..all_tasks.len()).collect(),
    };
    let tasks: Vec<Task> = task_indexes
        .iter()
        .map(|&index| all_tasks[index].clone())
        .collect();
    let spec = Spec::parse(spec::get_approved_text(shared).unwrap_or_default());
    let claims = match (report, get_plan(shared)) {
        (Some(report), _) => report.claims.clone(),
        (_, Some(plan)) => validation::collect_claims(&spec, &tasks, &plan.success_metrics),
        _ => Vec::new(),
    };
    let mut coverages = validation::compute_coverage(&spec, &tasks);
    let covering_tasks = coverages
        .iter_mut()
        .flat_map(|coverage| &mut coverage.tasks);
    for task in covering_tasks {
        *task = task_indexes[*task];
    }
    let coverage_indexes: HashMap<&String, usize> = coverages
        .iter()
        .map(|coverage| &coverage.id)
        .zip(0..)
        .collect();
    let mut linked_claims = vec![Vec::new(); coverages.len()];
    let mut unlinked_rows = Vec::new();
    for claim in claims.into_iter().map(Arc::new) {
        let matching_indexes = Vec::from_iter(
            claim
                .requirements
                .iter()
                .filter_map(|id| coverage_indexes.get(id)),
        );
        for &&index in matching_indexes.iter() {
            linked_claims[index].push(claim.clone());
        }
        if matching_indexes.is_empty() {
            unlinked_rows.push(TraceRow::Claim(claim));
        }
    }
    let coverages = coverages.into_iter().zip(linked_claims);
    let mut rows =
        Vec::from_iter(coverages.map(|(coverage, claims)| TraceRow::Requirement(coverage, claims)));
    rows.extend(unlinked_rows);
    if let Some(report) = report {
        let failed_checks = report.checks.iter().filter(|check| check.failure.is_some());
        rows.extend(failed_checks.cloned().map(TraceRow::FailedCheck));
        rows.extend(report.violations.iter().cloned().map(TraceRow::Violation));
        let duplicates = report.duplicates.iter();
        rows.extend(
            duplicates.map(|group| {
                TraceRow::Note("duplicate", ValidationReport::format_duplicates(group))
            }),
        );
        rows.extend((report.notes.iter()).map(|note| TraceRow::Note("note", note.clone())));
    }
    rows
}

impl TraceRow {
    pub(super) fn get_status(&self, shared: &SharedState) -> TraceStatus {
        let is_evaluated = get_report(shared).is_some();
        let (coverage, claims) = match self {
            Self::Requirement(coverage, claims) => (coverage, claims),
            Self::Claim(_) if !is_evaluated => return TraceStatus::Open,
            Self::Claim(claim) => return TraceStatus::Evaluated(claim.verdict),
            Self::FailedCheck(_) | Self::Violation(_) => {
                return TraceStatus::Evaluated(ClaimVerdict::Fail);
            }
            Self::Note(..) => return TraceStatus::Evaluated(ClaimVerdict::Unverified),
        };
        let has_task_where =
            |predicate: &dyn Fn(usize) -> bool| coverage.tasks.iter().any(|&task| predicate(task));
        let is_stalled = |task| {
            matches!(
                get_task_status(shared, task),
                TaskStatus::Failed | TaskStatus::Blocked
            )
        };
        let worst_verdict = claims.iter().map(|claim| claim.verdict).max();
        match worst_verdict.filter(|_| is_evaluated) {
            _ if coverage.tasks.is_empty() => TraceStatus::NoTask,
            Some(ClaimVerdict::Fail) => TraceStatus::Evaluated(ClaimVerdict::Fail),
            _ if has_task_where(&is_stalled) => TraceStatus::Stalled,
            _ if has_task_where(&|task| get_task_status(shared, task) != TaskStatus::Landed) => {
                TraceStatus::Open
            }
            Some(verdict) => TraceStatus::Evaluated(verdict),
            None if has_task_where(&|task| get_passed_checks(shared, task).is_empty()) => {
                TraceStatus::Unchecked
            }
            None => TraceStatus::Landed,
        }
    }

    /// Returns the index of the row's task, or of a requirement's first task.
    pub(super) fn find_task_index(&self, shared: &SharedState) -> Option<usize> {
        let id = match self {
            Self::Requirement(coverage, _) => return coverage.tasks.first().copied(),
            Self::Claim(claim) => claim.task.as_ref()?,
            Self::FailedCheck(check) => check.task.as_ref()?,
            Self::Violation(_) | Self::Note(..) => return None,
        };
        get_tasks(shared).iter().position(|task| task.id == *id)
    }

    /// Returns the descriptions of the tasks that would fix this row, excluding those already open
    /// in the run.
    pub(super) fn list_follow_up_tasks(&self, shared: &SharedState) -> Vec<String> {
        let Some(state) = shared.get_run_state() else {
            return Vec::new();
        };
        let mut descriptions = match self {
            Self::Requirement(coverage, _) if coverage.tasks.is_empty() => {
                let id = coverage.id.clone();
                let text = coverage.text.clone().unwrap_or_default();
                vec![UncoveredRequirement { id, text }.describe_follow_up()]
            }
            _ if state.get_current_report().is_none() => Vec::new(),
            Self::Requirement(_, claims) => {
                (claims.iter().filter_map(|claim| claim.describe_follow_up())).collect()
            }
            Self::Claim(claim) => Vec::from_iter(claim.describe_follow_up()),
            Self::FailedCheck(check) => Vec::from_iter(check.describe_follow_up()),
            Self::Violation(violation) => vec![violation.describe_follow_up()],
            Self::Note(..) => Vec::new(),
        };
        descriptions.retain(|text| !state.has_open_task(text));
        descriptions
    }
}

/// Returns the open run's latest validation report, which may be stale.
pub(super) fn get_report(shared: &SharedState) -> Option<&ValidationReport> {
    shared.get_run_state()?.validation.report.as_deref()
}

fn get_plan(shared: &SharedState) -> Option<&crate::domain::plan::Plan> {
    let get_draft_plan = || Some(&shared.draft.as_ref()?.request.plan);
    (shared.get_run_state().map(|state| &state.definition.plan)).or_else(get_draft_plan)
}

/// Returns the tasks of the open run or plan.
pub(super) fn get_tasks(shared: &SharedState) -> &[Task] {
    get_plan(shared).map_or(&[], |plan| &plan.tasks)
}

pub(super) fn get_task_status(shared: &SharedState, task: usize) -> TaskStatus {
    shared
        .run
        .as_ref()
        .map_or(TaskStatus::Waiting, |run| run.task_states[task])
}

/// Returns the checks that the task's latest commit passed.
pub(super) fn get_passed_checks(shared: &SharedState, task: usize) -> &[String] {
    let find_checks = || shared.get_run_state()?.tasks[task].get_passed_checks();
    find_checks().unwrap_or_default()
}
