//! The tasks by phase, with their progress.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::base::text::to_single_line;
use crate::domain::run::{RunState, TaskStatus};
use crate::tui::component::shared_state::OpenRun;
use crate::tui::component::widgets;
use crate::tui::style::theme::Theme;

#[derive(Default)]
pub(super) struct TaskTree {
    rows: Vec<Row>,
}

enum Row {
    Phase(String, Vec<usize>),
    Task(usize),
}

impl TaskTree {
    pub(super) fn new(state: &RunState) -> Self {
        let mut is_listed = vec![false; state.tasks.len()];
        let mut rows = Vec::new();
        let mut add_group = |name: Option<&str>, mut tasks: Vec<usize>| {
            tasks.retain(|&task| !std::mem::replace(&mut is_listed[task], true));
            let heading = name.filter(|_| !tasks.is_empty());
            rows.extend(heading.map(|name| Row::Phase(to_single_line(name), tasks.clone())));
            rows.extend(tasks.into_iter().map(Row::Task));
        };
        let phases = &state.definition.plan.phases;
        for phase in phases {
            let name = if phase.name.is_empty() {
                &phase.id
            } else {
                &phase.name
            };
            add_group(
                Some(name),
                phase
                    .tasks
                    .iter()
                    .filter_map(|task| state.graph.get_index(task))
                    .collect(),
            );
        }
        add_group(
            (!phases.is_empty()).then_some("Other"),
            (0..state.tasks.len()).collect(),
        );
        Self { rows }
    }

    /// Returns the task indexes in display order.
    pub(super) fn list_tasks(&self) -> Vec<usize> {
        (0..self.rows.len())
            .filter_map(|row| self.get_row_task(row))
            .collect()
    }

    pub(super) fn find_clicked_task(
        &self,
        mouse: crossterm::event::MouseEvent,
        area: Rect,
        selected: usize,
    ) -> Option<usize> {
        self.get_row_task(widgets::find_clicked_row(
            mouse,
            widgets::get_inner_area(area),
            self.find_task_row(selected)?,
            self.rows.len(),
        )?)
    }

    fn get_row_task(&self, row: usize) -> Option<usize> {
        match self.rows[row] {
            Row::Task(task) => Some(task),
            Row::Phase(..) => None,
        }
    }

    fn find_task_row(&self, task: usize) -> Option<usize> {
        (0..self.rows.len()).find(|&row| self.get_row_task(row) == Some(task))
    }

    pub(super) fn render_tree(
        &self,
        run: &OpenRun,
        selected: usize,
        footer: &str,
        area: Rect,
        theme: &Theme,
        frame: &mut Frame,
    ) {
        let footer = Line::styled(footer, theme.get_style("text").not_dim()).right_aligned();
        frame.render_widget(
            widgets::build_panel("Tasks", false, theme).title_bottom(footer),
            area,
        );
        let inner_area = widgets::get_inner_area(area);
        let indent = if matches!(self.rows.first(), Some(Row::Phase(..))) {
            " "
        } else {
            ""
        };
        let format_row = |row: usize| match &self.rows[row] {
            Row::Phase(name, tasks) => {
                let landed_count = tasks
                    .iter()
                    .filter(|&&task| run.task_states[task] == TaskStatus::Landed)
                    .count();
                let bar_width = if inner_area.width >= 28 { 6 } else { 0 };
                let mut progress =
                    widgets::build_progress_bar(landed_count, tasks.len(), bar_width, theme)
                        .to_vec();
                progress.push(Span::styled(
                    format!(" {landed_count}/{}", tasks.len()),
                    theme.get_style("muted"),
                ));
                widgets::justify_spans(
                    vec![Span::styled(name.as_str(), theme.get_style("strong"))],
                    progress,
                    inner_area.width,
                )
            }
            &Row::Task(task) => {
                let status = run.task_states[task];
                let dependency_label = list_unlanded_dependencies(&run.state, task)
                    .next()
                    .map(|parent| format!("  after {parent}"));
                let spans = vec![
                    Span::styled(
                        format!("{indent}{} ", status.get_symbol()),
                        theme.get_status_style(status),
                    ),
                    Span::raw(to_single_line(run.state.get_task(task).id.as_str())),
                    Span::styled(
                        dependency_label
                            .filter(|_| status == TaskStatus::Waiting)
                            .unwrap_or_default(),
                        theme.get_style("muted"),
                    ),
                ];
                widgets::justify_spans(spans, Vec::new(), inner_area.width)
            }
        };
        widgets::render_list(
            frame,
            inner_area,
            theme,
            self.find_task_row(selected),
            self.rows.len(),
            format_row,
        );
    }
}

/// Returns the ids of the task's dependencies that have not landed.
pub(super) fn list_unlanded_dependencies(
    state: &RunState,
    task: usize,
) -> impl Iterator<Item = String> {
    let parents = state
        .graph
        .get_parents(task)
        .iter()
        .filter(|&&parent| !state.tasks[parent].is_landed());
    parents.map(|&parent| to_single_line(state.get_task(parent).id.as_str()))
}
