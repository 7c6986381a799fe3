//! A plan with the derived data that rendering needs, computed once.

use ratatui::style::Style;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use super::layout::GraphLayout;
use crate::base::text::{to_single_line, truncate_to_width};
use crate::domain::plan::{Graph, Plan};
use crate::domain::run::TaskStatus;
use crate::tui::component::shared_state::SharedState;

/// A plan with more tasks is shown only as a tree.
pub(super) const MAX_GRAPH_TASKS: usize = 2_000;
pub(super) const GATE_SYMBOL: &str = "⚑";
const LABEL_COLUMNS: usize = 24;

pub(super) struct PlanViewModel {
    pub plan: Plan,
    pub graph: Graph,
    pub layout: Option<GraphLayout>,
    /// The id of each task, sanitized and truncated.
    pub ids: Vec<String>,
    pub critical_path: Vec<usize>,
    pub is_critical: Vec<bool>,
    /// The name and tasks of each phase, followed by the tasks that have no phase.
    pub groups: Vec<(String, Vec<usize>)>,
}

impl PlanViewModel {
    pub(super) fn new(plan: Plan) -> Option<Self> {
        let graph = Graph::new(&plan).ok()?;
        let task_count = plan.tasks.len();
        let ids = plan
            .tasks
            .iter()
            .map(|task| truncate_to_width(&to_single_line(task.id.as_str()), LABEL_COLUMNS));
        let critical_path = graph.find_critical_path();
        let mut is_critical = vec![false; task_count];
        for &task in critical_path.iter() {
            is_critical[task] = true;
        }
        let mut view_model = Self {
            ids: ids.collect(),
            groups: group_tasks_by_phase(&plan, &graph),
            layout: None,
            plan,
            graph,
            critical_path,
            is_critical,
        };
        if task_count <= MAX_GRAPH_TASKS {
            let widths = Vec::from_iter(
                (0..task_count)
                    .map(|task| view_model.format_label(task, TaskStatus::Waiting).width()),
            );
            view_model.layout = Some(GraphLayout::new(
                &view_model.graph,
                &widths,
                &view_model.is_critical,
            ));
        }
        Some(view_model)
    }

    pub(super) fn get_task_status(&self, task: usize, shared: &SharedState) -> TaskStatus {
        let run_status = shared.run.as_ref().and_then(|run| {
            run.task_states
                .get(run.state.graph.get_index(&self.plan.tasks[task].id)?)
        });
        match run_status {
            Some(status) => *status,
            None if self.plan.tasks[task].done => TaskStatus::Landed,
            None => TaskStatus::Waiting,
        }
    }

    /// Returns the status symbol, id and gate marker of `task`. The width is independent of the
    /// status.
    pub(super) fn format_node(&self, task: usize, shared: &SharedState) -> Span<'static> {
        let label = self.format_label(task, self.get_task_status(task, shared));
        Span::styled(label, self.get_task_style(task, shared))
    }

    /// In a draft every task is `Waiting`, so that status is not dimmed.
    pub(super) fn get_task_style(&self, task: usize, shared: &SharedState) -> Style {
        match self.get_task_status(task, shared) {
            TaskStatus::Waiting if shared.run.is_none() => shared.theme.get_style("text"),
            status => shared.theme.get_status_style(status),
        }
    }

    /// Returns the estimated hours of the critical path, and the minimum duration with `jobs`
    /// agents.
    pub(super) fn estimate_hours(&self, jobs: u32) -> (f64, f64) {
        let critical_hours =
            (self.critical_path.first()).map_or(0.0, |&task| self.graph.get_remaining_hours(task));
        let total_hours: f64 = (0..self.ids.len())
            .map(|task| self.graph.get_estimated_hours(task))
            .sum();
        (
            critical_hours,
            critical_hours.max(total_hours / f64::from(jobs.max(1))),
        )
    }

    fn format_label(&self, task: usize, status: TaskStatus) -> String {
        let symbol = status.get_symbol();
        let id = &self.ids[task];
        if self.plan.tasks[task].gate {
            format!(" {symbol} {id} {GATE_SYMBOL} ")
        } else {
            format!(" {symbol} {id} ")
        }
    }
}

pub(super) fn format_hours(hours: f64) -> String {
    if hours < 1.0 {
        format!("{:.0} min", hours * 60.0)
    } else {
        format!("{} h", (hours * 10.0).round() / 10.0)
    }
}

/// A task that is listed in several phases is assigned to the first.
fn group_tasks_by_phase(plan: &Plan, graph: &Graph) -> Vec<(String, Vec<usize>)> {
    let mut is_listed = vec![false; plan.tasks.len()];
    let mut mark_listed = |task: &usize| !std::mem::replace(&mut is_listed[*task], true);
    let mut groups = Vec::new();
    for phase in &plan.phases {
        let tasks = phase.tasks.iter().filter_map(|id| graph.get_index(id));
        groups.push((
            to_single_line(&phase.name),
            Vec::from_iter(tasks.filter(&mut mark_listed)),
        ));
    }
    let default_group_name = if groups.is_empty() {
        "Tasks"
    } else {
        "In no phase"
    };
    groups.push((
        default_group_name.to_owned(),
        (0..plan.tasks.len()).filter(mark_listed).collect(),
    ));
    groups.retain(|(_, tasks)| !tasks.is_empty());
    groups
}
