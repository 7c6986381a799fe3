//! Plan edits. Each returns a new valid plan or an [`EditError`].

use std::collections::HashSet;

use super::{Graph, MAX_TASKS, Plan, PlanError, Task};
use crate::base::id::{TaskId, slugify_first_words};
use crate::base::text::to_single_line;

/// A change to one task of a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum PlanEdit {
    /// Sets a field from user input; see [`TaskField::format_value`].
    Set(TaskField, String),
    ToggleGate,
    /// Adds a task with this description that depends on the edited task and is in its phase.
    AddAfter(String),
    /// Splits off a second task with this description, which inherits the first task's
    /// dependents.
    Split(String),
    /// Removes the task. Its dependents inherit its dependencies.
    Remove,
    Link(TaskId),
    Unlink(TaskId),
}

/// A task field that is edited as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskField {
    Name,
    Description,
    Files,
    Criteria,
    Checks,
    Estimate,
    Requirements,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("the plan has no task `{0}`")]
    UnknownTask(TaskId),
    #[error("a task needs a description; say what its agent is to do")]
    BlankDescription,
    #[error("`{0}` is not a number of hours; write one such as 0.5")]
    Estimate(String),
    #[error("the plan is at its limit of {MAX_TASKS} tasks; split it into several plans")]
    TooManyTasks,
}

/// Returns `plan` with `edit` applied to the task `id`. A new task is inserted directly after it.
pub fn apply_edit(plan: &Plan, id: &TaskId, edit: &PlanEdit) -> Result<Plan, EditError> {
    let graph = Graph::new(plan)?;
    let index = (graph.get_index(id)).ok_or_else(|| EditError::UnknownTask(id.clone()))?;
    let mut plan = plan.clone();
    let task = &mut plan.tasks[index];
    match edit {
        PlanEdit::Set(field, text) => field.set_value(task, text.trim())?,
        PlanEdit::ToggleGate => task.gate = !task.gate,
        PlanEdit::Link(parent) if task.dependencies.contains(parent) => {}
        PlanEdit::Link(parent) => task.dependencies.push(parent.clone()),
        PlanEdit::Unlink(parent) => task.dependencies.retain(|dependency| dependency != parent),
        PlanEdit::AddAfter(description) => add_task_after(&mut plan, index, description)?,
        PlanEdit::Split(description) => split_task(&mut plan, index, description)?,
        PlanEdit::Remove => remove_task(&mut plan, index, &graph)?,
    }
    Graph::new(&plan)?;
    Ok(plan)
}

impl TaskField {
    pub const ALL: [Self; 7] = [
        Self::Name,
        Self::Description,
        Self::Files,
        Self::Criteria,
        Self::Checks,
        Self::Estimate,
        Self::Requirements,
    ];

    /// Formats this field of `task`. A list has one entry per line, with continuation lines
    /// indented.
    pub fn format_value(self, task: &Task) -> String {
        let format_list = |list: &[String]| {
            Vec::from_iter(list.iter().map(|entry| entry.replace('\n', "\n  "))).join("\n")
        };
        match self {
            Self::Name => task.name.clone(),
            Self::Description => task.description.clone(),
            Self::Files => format_list(&task.files),
            Self::Criteria => format_list(&task.acceptance_criteria),
            Self::Checks => format_list(&task.checks),
            Self::Requirements => format_list(&task.requirements),
            Self::Estimate => {
                (task.estimated_hours).map_or(String::new(), |hours| hours.to_string())
            }
        }
    }

    fn set_value(self, task: &mut Task, text: &str) -> Result<(), EditError> {
        match self {
            Self::Name if to_single_line(text).is_empty() => task.name = task.get_default_name(),
            Self::Name => task.name = to_single_line(text),
            Self::Description if text.is_empty() => return Err(EditError::BlankDescription),
            Self::Description => {
                let has_default_name = task.name == task.get_default_name();
                task.description = text.to_owned();
                if has_default_name {
                    task.name = task.get_default_name();
                }
            }
            Self::Files => task.files = parse_list_entries(text),
            Self::Criteria => task.acceptance_criteria = parse_list_entries(text),
            Self::Checks => task.checks = parse_list_entries(text),
            Self::Requirements => task.requirements = parse_list_entries(text),
            Self::Estimate if text.is_empty() => task.estimated_hours = None,
            Self::Estimate => {
                let hours = Task::parse_hours(text.trim_end_matches(['h', ' ']));
                task.estimated_hours =
                    Some(hours.ok_or_else(|| EditError::Estimate(to_single_line(text)))?);
            }
        }
        Ok(())
    }
}

fn parse_list_entries(text: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in text.lines() {
        match (line.strip_prefix("  "), entries.last_mut()) {
            (Some(continuation), Some(entry)) => entry.extend(["\n", continuation]),
            _ => entries.push(line.to_owned()),
        }
    }
    let trimmed = entries.iter().map(|entry| entry.trim().to_owned());
    trimmed.filter(|entry| !entry.is_empty()).collect()
}

fn add_task_after(plan: &mut Plan, index: usize, description: &str) -> Result<(), EditError> {
    let description = description.trim();
    if description.is_empty() {
        return Err(EditError::BlankDescription);
    }
    if plan.tasks.len() >= MAX_TASKS {
        return Err(EditError::TooManyTasks);
    }
    let used_ids: HashSet<&str> = plan.tasks.iter().map(|task| task.id.as_str()).collect();
    let stem = slugify_first_words(description);
    let mut id = stem.clone();
    let mut suffix = 1;
    while used_ids.contains(id.as_str()) {
        suffix += 1;
        id = format!("{stem}-{suffix}");
    }
    let mut task = Task::new(id.into(), description);
    let predecessor_id = plan.tasks[index].id.clone();
    for phase in &mut plan.phases {
        if let Some(position) = phase.tasks.iter().position(|id| *id == predecessor_id) {
            phase.tasks.insert(position + 1, task.id.clone());
        }
    }
    task.dependencies.push(predecessor_id);
    plan.tasks.insert(index + 1, task);
    Ok(())
}

/// Both tasks keep the files, checks and gate. The acceptance criteria apply to the combined
/// result, so they move to the second task.
fn split_task(plan: &mut Plan, index: usize, description: &str) -> Result<(), EditError> {
    add_task_after(plan, index, description)?;
    let second = plan.tasks.remove(index + 1);
    let first = &mut plan.tasks[index];
    first.estimated_hours = first.estimated_hours.map(|hours| hours / 2.0);
    let second = Task {
        files: first.files.clone(),
        requirements: first.requirements.clone(),
        acceptance_criteria: std::mem::take(&mut first.acceptance_criteria),
        estimated_hours: first.estimated_hours,
        checks: first.checks.clone(),
        agent_selection: first.agent_selection.clone(),
        gate: first.gate,
        verify_only: first.verify_only,
        ..second
    };
    let first_id = first.id.clone();
    let dependencies = plan
        .tasks
        .iter_mut()
        .flat_map(|task| &mut task.dependencies);
    for dependency in dependencies.filter(|dependency| **dependency == first_id) {
        *dependency = second.id.clone();
    }
    plan.tasks.insert(index + 1, second);
    Ok(())
}

fn remove_task(plan: &mut Plan, index: usize, original_graph: &Graph) -> Result<(), EditError> {
    let removed_id = plan.tasks.remove(index).id;
    for task in &mut plan.tasks {
        task.dependencies.retain(|id| *id != removed_id);
    }
    for phase in &mut plan.phases {
        phase.tasks.retain(|id| *id != removed_id);
    }
    let shift_index = |&task: &usize| task - usize::from(task > index);
    // A new dependency can reorder a sequential phase, so repeat until no edge is missing.
    loop {
        let graph = Graph::new(plan)?;
        let mut is_complete = true;
        for child in original_graph.get_children(index).iter().map(shift_index) {
            let ancestors = graph.list_ancestors(child);
            for parent in original_graph.get_parents(index).iter().map(shift_index) {
                if ancestors.binary_search(&parent).is_err() {
                    let id = plan.tasks[parent].id.clone();
                    plan.tasks[child].dependencies.push(id);
                    is_complete = false;
                }
            }
        }
        if is_complete {
            return Ok(());
        }
    }
}
