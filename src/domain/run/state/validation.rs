//! A run's latest validation, and the input for the next one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::id::CommitId;
use crate::domain::plan::Task;
use crate::domain::run::{ConcurrencyGroup, RunMode, RunState, TaskStage};
use crate::domain::spec::Spec;
use crate::domain::validation::{ValidationInput, ValidationReport, collect_claims};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ValidationState {
    pub report: Option<Arc<ValidationReport>>,
    /// The number of reports that the run has produced.
    pub report_count: u32,
    /// The error of the last validation, if it failed to produce a report.
    pub error: Option<String>,
    /// The revision of the spec and plan that `report` evaluates.
    pub(crate) document_revision: u32,
    /// The commit and document revision of the last validation that started since the run was
    /// resumed.
    pub(crate) last_started: Option<(CommitId, u32)>,
}

impl RunState {
    /// The report, unless the tip, the spec or the plan has changed since.
    pub fn get_current_report(&self) -> Option<&ValidationReport> {
        let report = self.validation.report.as_deref()?;
        (report.commit == *self.get_tip()
            && self.validation.document_revision == self.history.document_revision)
            .then_some(report)
    }

    pub fn is_validating(&self) -> bool {
        self.steps
            .running
            .contains_key(&ConcurrencyGroup::Validation)
    }

    /// Whether the run is complete except for its final validation.
    pub fn awaits_only_report(&self) -> bool {
        self.definition.settings.workflow.validate
            && self.mode == RunMode::Active
            && self.is_validating()
            && self.is_complete()
    }

    /// Whether the run requires a final validation and has no current passing report.
    pub fn fails_validation(&self) -> bool {
        self.definition.settings.workflow.validate
            && self
                .get_current_report()
                .is_none_or(ValidationReport::has_failures)
    }

    /// Whether the run has a landed plan task to validate.
    pub fn can_be_validated(&self) -> bool {
        let is_built =
            |index: usize| self.get_system_task(index).is_none() && self.tasks[index].is_landed();
        self.mode != RunMode::Rejected && (0..self.tasks.len()).any(is_built)
    }

    /// Returns the uncancelled tasks that are not system tasks.
    pub fn list_feature_tasks(&self) -> impl Iterator<Item = usize> {
        (0..self.tasks.len()).filter(|&index| {
            self.get_system_task(index).is_none() && self.tasks[index].stage != TaskStage::Cancelled
        })
    }

    /// Whether an open task has this `description`.
    pub fn has_open_task(&self, description: &str) -> bool {
        (0..self.tasks.len()).any(|index| {
            self.tasks[index].is_open() && self.get_task(index).description == description
        })
    }

    /// Builds the validation input for the tip. The engine adds the principles and the sandbox
    /// status.
    pub fn build_validation_input(&self) -> ValidationInput {
        let build_task = |index: usize| Task {
            done: self.tasks[index].is_landed(),
            ..self.get_task(index).clone()
        };
        let get_landed_commit = |index: usize| {
            Some((
                self.get_task_id(index),
                self.tasks[index].get_landed_commit()?.clone(),
            ))
        };
        let tasks: Vec<Task> = self.list_feature_tasks().map(build_task).collect();
        let spec = self.definition.spec.as_ref().map_or("", |spec| &spec.text);
        ValidationInput {
            commit: self.get_tip().clone(),
            claims: collect_claims(
                &Spec::parse(spec),
                &tasks,
                &self.definition.plan.success_metrics,
            ),
            spec: spec.to_owned(),
            tasks,
            commits: self
                .list_feature_tasks()
                .filter_map(get_landed_commit)
                .collect(),
            checks: self.definition.settings.get_all_checks().to_vec(),
            principles: BTreeMap::new(),
            is_sandboxed: false,
        }
    }

    /// Whether the tip's tree has passed `command` in the merge queue.
    pub fn has_tip_passed_check(&self, command: &str) -> bool {
        let mut commits = self
            .tasks
            .iter()
            .filter_map(|task| task.get_latest_commit());
        let tip = commits.find(|task_commit| task_commit.commit == *self.get_tip());
        tip.is_some_and(|tip| {
            (self.check_cache.passed).contains(&(tip.tree.clone(), command.to_owned()))
        })
    }

    /// Returns the reason why the budget forbids a review by `agent`, if it does.
    pub fn find_review_blocker(&self, agent: &str) -> Option<String> {
        if self.is_dollar_budget_exhausted() || self.is_token_budget_exhausted() {
            return Some("the run has spent its budget".to_owned());
        }
        (self.lacks_price(agent))
            .then(|| format!("the price of {agent} is unknown, so the budget cannot limit it"))
    }
}
