//! The impact of a spec or plan revision on a run's tasks.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::id::{TaskId, to_slug};
use crate::base::text::to_single_line;
use crate::domain::plan::{Graph, Plan, Strategy, Task};
use crate::domain::run::{DocumentKind, Revision, RunState, SystemTask, TaskStage};
use crate::domain::spec::Spec;

/// A revision's effect on the tasks.
#[derive(Debug, Default)]
pub(crate) struct RevisionImpact {
    /// Every existing task at its index, followed by the new tasks.
    pub plan: Plan,
    pub added: Vec<TaskId>,
    pub removed: Vec<usize>,
    /// Tasks that an earlier revision removed and this one restores.
    pub restored: Vec<usize>,
    /// Tasks that have gained a gate.
    pub gated: Vec<usize>,
    /// Tasks whose dependencies have changed.
    pub moved: Vec<usize>,
    /// Tasks whose instructions have changed, with the message for their agent.
    pub stale: BTreeMap<usize, String>,
}

impl RunState {
    /// Returns `revision` without the documents that are unchanged. A changed checkbox does not
    /// count as a change.
    pub(crate) fn remove_unchanged_documents(&self, revision: Revision) -> Revision {
        let clear_checkboxes = |plan: &Plan| {
            let mut plan = plan.clone();
            for task in &mut plan.tasks {
                task.done = false;
                task.description = task.description.replace("[x]", "[ ]").replace("[X]", "[ ]");
                task.steps.iter_mut().for_each(|step| step.done = false);
            }
            plan
        };
        Revision {
            spec: revision.spec.filter(|spec| {
                self.definition
                    .spec
                    .as_ref()
                    .is_none_or(|old| old.text != spec.text)
            }),
            plan: revision
                .plan
                .filter(|(_, plan)| clear_checkboxes(plan) != clear_checkboxes(&self.listed_plan)),
        }
    }

    pub(crate) fn compute_revision_impact(&self, revision: &Revision) -> RevisionImpact {
        let mut impact = RevisionImpact {
            plan: self.definition.plan.clone(),
            ..RevisionImpact::default()
        };
        make_dependencies_explicit(&mut impact.plan, &self.graph);
        if let Some((_, plan)) = &revision.plan {
            self.add_plan_impact(plan, &mut impact);
        }
        if let (Some(old), Some(new)) = (&self.definition.spec, &revision.spec) {
            self.add_spec_impact(
                &Spec::parse(&old.text),
                &Spec::parse(&new.text),
                &mut impact,
            );
        }
        let removed: BTreeSet<TaskId> = impact
            .removed
            .iter()
            .map(|&index| self.get_task_id(index))
            .collect();
        for (index, task) in impact
            .plan
            .tasks
            .iter_mut()
            .enumerate()
            .take(self.tasks.len())
        {
            if self.get_system_task(index) == Some(&SystemTask::Document)
                && !self.tasks[index].worktree.locks_files
                && self.tasks[index].is_open()
            {
                task.dependencies.extend(impact.added.iter().cloned());
            }
            task.dependencies
                .retain(|parent| !removed.contains(parent) && !removed.contains(&task.id));
            let old_dependencies: BTreeSet<TaskId> = self
                .graph
                .get_parents(index)
                .iter()
                .map(|&parent| self.get_task_id(parent))
                .collect();
            if old_dependencies != task.dependencies.iter().cloned().collect()
                && !removed.contains(&task.id)
            {
                impact.moved.push(index);
                for parent in task.dependencies.iter().filter(|parent| {
                    !old_dependencies.contains(*parent) && !self.tasks[index].is_landed()
                }) {
                    let text = format!(
                        "Your task now builds on task {parent}, whose code is in your worktree.\n"
                    );
                    impact.stale.entry(index).or_default().push_str(&text);
                }
            }
        }
        let phases = impact.plan.phases.iter_mut();
        phases.for_each(|phase| phase.tasks.retain(|task| !removed.contains(task)));
        let has_started = |index: &usize| {
            self.tasks[*index].metrics.started_at.is_some()
                && (self.tasks[*index].stage != TaskStage::Cancelled
                    || impact.restored.contains(index))
        };
        impact
            .stale
            .retain(|index, _| has_started(index) && !impact.removed.contains(index));
        impact
    }

    fn add_plan_impact(&self, new_plan: &Plan, impact: &mut RevisionImpact) {
        let Ok(graph) = Graph::new(new_plan) else {
            return;
        };
        let mut new_plan = new_plan.clone();
        make_dependencies_explicit(&mut new_plan, &graph);
        let planner = self
            .find_writer(DocumentKind::Plan)
            .map(|planner| self.get_task_id(planner));
        for mut task in new_plan.tasks {
            task.dependencies
                .extend(planner.clone().filter(|_| task.dependencies.is_empty()));
            let Some(index) = self.graph.get_index(&task.id) else {
                impact.added.push(task.id.clone());
                impact.plan.tasks.push(task);
                continue;
            };
            let old_task = self.get_task(index);
            if self.get_system_task(index).is_some() {
                continue;
            }
            let was_listed = self
                .listed_plan
                .tasks
                .iter()
                .any(|listed_task| listed_task.id == task.id);
            impact.restored.extend(
                (!was_listed && self.tasks[index].stage == TaskStage::Cancelled).then_some(index),
            );
            impact
                .gated
                .extend((task.gate && !old_task.gate).then_some(index));
            let get_instructions = |task: &Task| {
                (
                    task.description.clone(),
                    task.acceptance_criteria.clone(),
                    task.requirements.clone(),
                    task.checks.clone(),
                )
            };
            if get_instructions(old_task) != get_instructions(&task) && !task.done {
                let criteria_lines = [&task.acceptance_criteria, &task.checks]
                    .into_iter()
                    .flatten()
                    .map(|line| format!("\n- {line}"));
                impact.stale.insert(
                    index,
                    format!(
                        "Your task now reads:\n\n{}\n{}\n",
                        task.description,
                        criteria_lines.collect::<String>()
                    ),
                );
            }
            impact.plan.tasks[index] = task;
        }
        let dropped = self
            .listed_plan
            .tasks
            .iter()
            .filter(|task| graph.get_index(&task.id).is_none());
        impact
            .removed
            .extend(dropped.filter_map(|task| self.graph.get_index(&task.id)));
        impact.plan.phases = new_plan.phases;
        impact.plan.success_metrics = new_plan.success_metrics;
    }

    fn add_spec_impact(&self, old_spec: &Spec, new_spec: &Spec, impact: &mut RevisionImpact) {
        let resolve_old = old_spec.create_resolver();
        let resolve_new = new_spec.create_resolver();
        let list_requirement_texts = |spec: &Spec, indexes: Vec<usize>| {
            indexes
                .into_iter()
                .map(|requirement_index| to_single_line(&spec.requirements[requirement_index].text))
                .collect::<Vec<_>>()
        };
        let mut covered = BTreeSet::new();
        for (index, task) in impact.plan.tasks.iter().enumerate() {
            let mut changes = String::new();
            let mut has_remaining_requirement = false;
            for id in &task.requirements {
                covered.extend(resolve_new(id));
                let old_texts = list_requirement_texts(old_spec, resolve_old(id));
                let new_texts = list_requirement_texts(new_spec, resolve_new(id));
                has_remaining_requirement |= !new_texts.is_empty() || old_texts.is_empty();
                match new_texts.is_empty() {
                    _ if old_texts == new_texts => {}
                    true => changes += &format!("Requirement {id} has been removed.\n"),
                    false => {
                        changes += &format!("Requirement {id} now reads: {}\n", new_texts.join(" "))
                    }
                }
            }
            match has_remaining_requirement {
                _ if changes.is_empty() || index >= self.tasks.len() => {}
                true => impact.stale.entry(index).or_default().push_str(&changes),
                false => impact.removed.push(index),
            }
        }
        // While there is no plan, the planner will cover new requirements.
        let is_new = |(requirement_index, id): &(usize, &str)| {
            !covered.contains(requirement_index)
                && resolve_old(id).is_empty()
                && !self.listed_plan.tasks.is_empty()
        };
        for (requirement_index, id) in new_spec
            .requirements
            .iter()
            .map(|requirement| requirement.id.as_str())
            .enumerate()
            .filter(is_new)
        {
            let task_id = TaskId::from(format!("meet-{}", to_slug(id)));
            if impact.plan.tasks.iter().all(|task| task.id != task_id) {
                let task = Task::new(
                    task_id.clone(),
                    &format!(
                        "Meet {id}: {}",
                        new_spec.requirements[requirement_index].text
                    ),
                );
                impact.plan.tasks.push(Task {
                    requirements: vec![id.to_owned()],
                    ..task
                });
                impact.added.push(task_id);
            }
        }
    }

    /// Formats `impact` as a list of task changes, followed by the documents' diffs.
    pub(crate) fn format_revision_impact(
        &self,
        revision: &Revision,
        impact: &RevisionImpact,
    ) -> String {
        let mut lines: Vec<String> = impact
            .added
            .iter()
            .map(|task| format!("+ {task} is added"))
            .collect();
        lines.extend(
            impact
                .restored
                .iter()
                .map(|&index| format!("+ {} is back", self.get_task(index).id)),
        );
        lines.extend(
            impact
                .gated
                .iter()
                .map(|&index| format!("~ {} has a gate", self.get_task(index).id)),
        );
        lines.extend(
            impact
                .removed
                .iter()
                .map(|&index| format!("- {} is cancelled", self.get_task(index).id)),
        );
        lines.extend(
            impact
                .stale
                .keys()
                .map(|&index| format!("~ {} is stale, and is done again", self.get_task(index).id)),
        );
        lines.extend(
            impact
                .moved
                .iter()
                .map(|&index| format!("~ {} has other dependencies", self.get_task(index).id)),
        );
        if lines.is_empty() {
            lines.push("No task is added, cancelled or done again.".to_owned());
        }
        let plan_file = revision.plan.as_ref().map(|(file, _)| file);
        for (old, new) in [
            (&self.definition.spec, revision.spec.as_ref()),
            (&self.definition.plan_file, plan_file),
        ] {
            if let (Some(old), Some(new)) = (old, new) {
                let diff = similar::TextDiff::from_lines(&old.text, &new.text);
                lines.push(String::new());
                lines.extend(
                    diff.unified_diff()
                        .context_radius(1)
                        .to_string()
                        .lines()
                        .take(200)
                        .map(str::to_owned),
                );
            }
        }
        lines.join("\n")
    }
}

/// Converts the plan's implicit order into explicit dependencies, so that other tasks can be added
/// to it.
pub(crate) fn make_dependencies_explicit(plan: &mut Plan, graph: &Graph) {
    let ids: Vec<TaskId> = plan.tasks.iter().map(|task| task.id.clone()).collect();
    for (index, task) in plan.tasks.iter_mut().enumerate() {
        task.dependencies = graph
            .get_parents(index)
            .iter()
            .map(|&parent| ids[parent].clone())
            .collect();
    }
    plan.strategy = Strategy::Parallel;
    for phase in &mut plan.phases {
        phase.strategy = Strategy::Parallel;
        phase.requires = Vec::new();
    }
}
