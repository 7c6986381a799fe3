//! Applies the dependencies that a planner inferred to an existing plan.
//!
//! The native format has no checkboxes. A done task becomes a comment, so that it never runs, and
//! steps are appended to their task's description.

use super::plan_lint;
use super::plan_lint::PlanLintReport;
use crate::base::id::TaskId;
use crate::base::text::to_single_line;
use crate::domain::plan::{Plan, Strategy};

/// The pending tasks of `existing_plan`, with the dependencies from `proposed_plan`.
pub(super) fn apply_inferred_order(
    existing_plan: &Plan,
    proposed_plan: &Plan,
    report: &mut PlanLintReport,
) -> Plan {
    let mut plan = Plan {
        format: proposed_plan.format,
        strategy: Strategy::Parallel,
        ..filter_pending_tasks(existing_plan)
    };
    plan.phases.retain(|phase| !phase.tasks.is_empty());
    for phase in &mut plan.phases {
        phase.requires.clear();
        phase.strategy = Strategy::Parallel;
    }
    if proposed_plan.strategy == Strategy::Sequential
        || proposed_plan.phases.iter().any(plan_lint::adds_order)
    {
        let error = "State all order as dependencies, with no `strategy` or `requires`.";
        report.errors.push(error.to_owned());
    }
    for task in &mut plan.tasks {
        let Some(proposed_task) = proposed_plan
            .tasks
            .iter()
            .find(|proposed_task| proposed_task.id == task.id)
        else {
            task.dependencies.clear();
            (report.errors).push(format!("Task `{}` is missing. Keep every task.", task.id));
            continue;
        };
        task.dependencies.clone_from(&proposed_task.dependencies);
        task.dependencies.retain(|id| !is_done(existing_plan, id));
        task.estimated_hours = task.estimated_hours.or(proposed_task.estimated_hours);
        for (entries, proposed_entries) in [
            (&mut task.files, &proposed_task.files),
            (&mut task.requirements, &proposed_task.requirements),
        ] {
            let new_entries = Vec::from_iter(
                proposed_entries
                    .iter()
                    .filter(|entry| !entries.contains(entry))
                    .cloned(),
            );
            entries.extend(new_entries);
        }
    }
    for task in &proposed_plan.tasks {
        if !existing_plan
            .tasks
            .iter()
            .any(|existing_task| existing_task.id == task.id)
        {
            (report.errors).push(format!("Task `{}` is new. Add no task.", task.id));
        }
    }
    plan
}

/// Returns `existing_plan` without its done tasks.
pub(super) fn filter_pending_tasks(existing_plan: &Plan) -> Plan {
    let mut plan = existing_plan.clone();
    plan.tasks.retain(|task| !task.done);
    for task in &mut plan.tasks {
        task.dependencies.retain(|id| !is_done(existing_plan, id));
        for step in std::mem::take(&mut task.steps) {
            let mark = if step.done { 'x' } else { ' ' };
            task.description += &format!("\n- [{mark}] {}", step.text);
        }
    }
    for phase in &mut plan.phases {
        phase.tasks.retain(|id| !is_done(existing_plan, id));
    }
    plan
}

/// A YAML comment for each task that is done.
pub(super) fn format_done_comments(existing_plan: &Plan) -> String {
    let done_tasks = existing_plan.tasks.iter().filter(|task| task.done);
    done_tasks
        .map(|task| to_single_line(&format!("# Done: {} {}", task.id, task.name)) + "\n")
        .collect()
}

fn is_done(existing_plan: &Plan, id: &TaskId) -> bool {
    existing_plan
        .tasks
        .iter()
        .any(|task| task.done && task.id == *id)
}
