//! Static checks of a planner's plan.

use std::collections::HashSet;

use serde_yaml::Value;

use super::DecomposeOptions;
use crate::base::id::TaskId;
use crate::domain::plan;
use crate::domain::plan::{Graph, Phase, Plan, Strategy};
use crate::domain::spec::Spec;

/// The maximum number of tasks in a planner's input or output, because tasks are compared pairwise.
pub const MAX_TASKS: usize = 500;
const MAX_CONFLICTS: usize = 20;
/// The ids of the tasks that write a run's spec and plan.
const RESERVED_TASK_IDS: [&str; 2] = ["spec", "plan"];

#[derive(Default)]
pub(super) struct PlanLintReport {
    /// Errors that return the plan to the planner.
    pub errors: Vec<String>,
    /// Unordered tasks that share a file. The scheduler serializes them, so these alone do not
    /// justify another planner call.
    pub conflicts: Vec<String>,
    /// Commands and agents that the plan would start.
    pub permissions: Vec<String>,
    pub warnings: Vec<String>,
}

/// Runs every check on `plan`, adds the results to `report`, and returns the graph if it is valid.
/// `get_raw_task` returns a task's raw YAML entry.
pub(super) fn lint_plan<'a>(
    plan: &Plan,
    options: &DecomposeOptions,
    spec: &Spec,
    get_raw_task: impl Fn(&TaskId) -> &'a Value,
    report: &mut PlanLintReport,
) -> Option<Graph> {
    if plan.tasks.len() > MAX_TASKS {
        (report.errors).push(format!("A plan may have at most {MAX_TASKS} tasks."));
        return None;
    }
    let graph = check_dependencies(plan, report);
    let mut scope_errors = check_coverage(plan, options, spec, report);
    let mut ids_without_reasons = Vec::new();
    for task in &plan.tasks {
        let id = &task.id;
        let raw_task = get_raw_task(id);
        if options.from.is_none() && RESERVED_TASK_IDS.contains(&id.as_str()) {
            (report.errors).push(format!(
                "The id `{id}` is reserved. Give that task another."
            ));
        }
        let limit = options.max_task_size;
        if let Some(size) =
            parse_line_count(&raw_task["size"]).filter(|size| *size > f64::from(limit))
        {
            scope_errors.push(format!(
                "Task `{id}` changes {size} lines, and the limit is {limit}. Split it."
            ));
        }
        let reasons = raw_task["reasons"].as_mapping();
        if reasons.map_or(0, |reasons| reasons.len()) < task.dependencies.len() {
            ids_without_reasons.push(format!("`{id}`"));
        }
        let checks = task
            .checks
            .iter()
            .map(|check| format!("`{id}` runs: {check}"));
        let selection = &task.agent_selection;
        let args = Some(selection.args.join(" ")).filter(|args| !args.is_empty());
        let agent_settings = [
            ("agent", selection.agent.clone()),
            ("model", selection.model.clone()),
            ("arguments", args),
            ("skill", selection.skill.clone()),
        ];
        let agent_settings = agent_settings
            .into_iter()
            .filter_map(move |(label, name)| Some(format!("`{id}` uses the {label} `{}`", name?)));
        report.permissions.extend(checks.chain(agent_settings));
    }
    // Scope errors are only warnings if the planner may not change the tasks.
    match options.from {
        Some(_) => report.warnings.extend(scope_errors),
        None => report.errors.extend(scope_errors),
    }
    if !ids_without_reasons.is_empty() {
        let tasks = ids_without_reasons.join(", ");
        (report.warnings).push(format!("A dependency has no stated reason in {tasks}."));
    }
    for phase in plan.phases.iter().filter(|phase| adds_order(phase)) {
        let id = &phase.id;
        (report.warnings).push(format!(
            "Phase `{id}` makes tasks wait beyond their dependencies."
        ));
    }
    report.conflicts = (graph.iter())
        .flat_map(|graph| find_file_conflicts(plan, graph))
        .collect();
    graph
}

pub(super) fn adds_order(phase: &Phase) -> bool {
    !phase.requires.is_empty() || phase.strategy == Strategy::Sequential
}

/// Reports every unknown dependency, and then any cycle among the remaining edges.
fn check_dependencies(plan: &Plan, report: &mut PlanLintReport) -> Option<Graph> {
    let mut add_error = |error: String| {
        if !report
            .errors
            .iter()
            .any(|reported| reported.contains(&error))
        {
            report.errors.push(error);
        }
    };
    let ids: HashSet<&TaskId> = plan.tasks.iter().map(|task| &task.id).collect();
    let mut resolved_plan = plan.clone();
    for task in &mut resolved_plan.tasks {
        for missing_id in task.dependencies.extract_if(.., |id| !ids.contains(id)) {
            let task = task.id.clone();
            let location = plan::PlanLocation::Tasks;
            add_error(
                plan::PlanError::UnknownDependency {
                    task,
                    missing: missing_id,
                    location,
                }
                .to_string(),
            );
        }
    }
    Graph::new(&resolved_plan)
        .map_err(|error| add_error(error.to_string()))
        .ok()
}

/// Returns an error that lists the requirements that no task covers, if any.
fn check_coverage(
    plan: &Plan,
    options: &DecomposeOptions,
    spec: &Spec,
    report: &mut PlanLintReport,
) -> Vec<String> {
    let resolve_id = spec.create_resolver();
    let mut covered_indices = HashSet::new();
    let existing_tasks = options.from.iter().flat_map(|plan| &plan.tasks);
    for task in plan
        .tasks
        .iter()
        .chain(existing_tasks.filter(|task| task.done))
    {
        for id in &task.requirements {
            let resolved_indices = resolve_id(id);
            if resolved_indices.is_empty() && !spec.requirements.is_empty() {
                let task = &task.id;
                (report.warnings).push(format!("Task `{task}` cites {id}, which the spec lacks."));
            }
            covered_indices.extend(resolved_indices);
        }
    }
    let uncovered_ids: Vec<&str> = (spec.requirements.iter().enumerate())
        .filter(|(index, _)| !covered_indices.contains(index))
        .map(|(_, requirement)| requirement.id.as_str())
        .collect();
    Vec::from_iter((!uncovered_ids.is_empty()).then(|| {
        format!(
            "No task has these in its `requirements`: {}.",
            uncovered_ids.join(", ")
        )
    }))
}

/// Parses `size`: `80`, or the largest number in `about 80-120 lines`.
fn parse_line_count(size: &Value) -> Option<f64> {
    size.as_f64().or_else(|| {
        let size = size.as_str()?.replace(',', "");
        let numbers = size.split(|c: char| !c.is_ascii_digit());
        numbers
            .filter_map(|number| number.parse().ok())
            .reduce(f64::max)
    })
}

fn find_file_conflicts(plan: &Plan, graph: &Graph) -> Vec<String> {
    let iter_tasks = || plan.tasks.iter().enumerate();
    let pairs = iter_tasks().flat_map(|(index, task)| {
        let ordered_indices = [graph.list_ancestors(index), graph.list_descendants(index)].concat();
        iter_tasks()
            .filter(move |(other_index, _)| {
                *other_index > index && !ordered_indices.contains(other_index)
            })
            .filter(|(_, other)| plan::have_overlapping_files(task, other))
            .map(move |(_, other)| {
                let is_shared =
                    |file: &&String| task.declares_file(file) && other.declares_file(file);
                let file = task.files.iter().chain(&other.files).find(is_shared);
                format!(
                    "`{}` and `{}` both change {}, and neither depends on the other.",
                    task.id,
                    other.id,
                    file.map_or("the same files", String::as_str)
                )
            })
    });
    pairs.take(MAX_CONFLICTS).collect()
}
