//! The checks that are common to all plan formats: size limits, ids and cycles.

use super::{Graph, Plan, PlanError, PlanLocation};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};

pub const MAX_TASKS: usize = 10_000;
pub const MAX_PHASES: usize = 1_000;

/// The parse result of one plan format.
pub(super) trait ParsedPlan {
    /// Builds the plan as the file states it, without validating its graph.
    fn build_plan(&self) -> Result<Plan, Diagnostic>;

    /// Creates a diagnostic with `message` that points at `location` in the source file.
    fn create_error_at(&self, location: PlanLocation, message: String) -> Diagnostic;
}

pub(super) fn build_checked_plan(parsed: &impl ParsedPlan) -> Result<Plan, Diagnostic> {
    let plan = parsed.build_plan()?;
    for (noun, count, limit, location) in [
        (
            "tasks",
            plan.tasks.len(),
            MAX_TASKS,
            PlanLocation::Task(MAX_TASKS),
        ),
        (
            "phases",
            plan.phases.len(),
            MAX_PHASES,
            PlanLocation::Phase(MAX_PHASES),
        ),
    ] {
        if count > limit {
            let message = format!("the plan has {count} {noun}, and the limit is {limit}");
            return Err(parsed
                .create_error_at(location, message)
                .with_hint("split it into several plans"));
        }
    }
    match Graph::new(&plan) {
        Ok(_) => Ok(plan),
        Err(error) => Err(parsed
            .create_error_at(error.get_location(), error.to_string())
            .with_hint(format_hint(&plan, &error))),
    }
}

fn format_hint(plan: &Plan, error: &PlanError) -> String {
    let iter_task_ids = || plan.tasks.iter().map(|task| task.id.as_str());
    let iter_phase_ids = || plan.phases.iter().map(|phase| phase.id.as_str());
    match error {
        PlanError::Empty => "add a task with an `id` and a `description`".to_owned(),
        PlanError::DuplicateTask { .. } | PlanError::DuplicatePhase { .. } => {
            "give each a unique id".to_owned()
        }
        PlanError::SelfDependency { .. } => "remove this dependency".to_owned(),
        PlanError::Cycle { .. } => {
            "each depends on the next; remove one of these dependencies".to_owned()
        }
        PlanError::UnknownDependency { task, missing, .. } => {
            let other_ids = iter_task_ids().filter(|id| *id != task.as_str());
            format_unknown_id_hint(missing.as_str(), "task", other_ids)
        }
        PlanError::UnknownPhaseTask { missing, .. } => {
            format_unknown_id_hint(missing.as_str(), "task", iter_task_ids())
        }
        PlanError::UnknownPhase { phase, missing, .. } => {
            format_unknown_id_hint(missing, "phase", iter_phase_ids().filter(|id| id != phase))
        }
    }
}

fn format_unknown_id_hint<'a>(
    missing_id: &str,
    noun: &str,
    known_ids: impl Iterator<Item = &'a str>,
) -> String {
    match find_nearest_match(missing_id, known_ids) {
        Some(id) => format!("did you mean `{id}`?"),
        None if missing_id.contains(',') => format!("write several ids as a list: [{missing_id}]"),
        None => format!("add that {noun}, or remove it here"),
    }
}
