//! The tree view of a plan: its phases, each with its progress and its tasks.

use crossterm::event::MouseEvent;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::view_model::{PlanViewModel, format_hours};
use crate::base::text::to_single_line;
use crate::domain::run::TaskStatus;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::NavigationAction;

#[derive(Clone, Copy, PartialEq)]
enum Row {
    Group(usize),
    Task(usize),
}

/// Returns the rows, and the row index of the task `selected`.
fn build_rows(view_model: &PlanViewModel, selected: usize) -> (Vec<Row>, usize) {
    let mut rows = Vec::new();
    for (group, (_, tasks)) in view_model.groups.iter().enumerate() {
        rows.push(Row::Group(group));
        rows.extend(tasks.iter().copied().map(Row::Task));
    }
    let index = rows.iter().position(|row| *row == Row::Task(selected));
    (rows, index.unwrap_or_default())
}

/// Returns the task that `step` selects. Horizontal steps select the first task of the adjacent
/// phase.
pub(super) fn find_adjacent_task(
    view_model: &PlanViewModel,
    task: usize,
    step: NavigationAction,
    page_height: u16,
) -> usize {
    let iter_groups = || view_model.groups.iter().map(|(_, tasks)| tasks);
    let group = iter_groups()
        .position(|tasks| tasks.contains(&task))
        .unwrap_or_default();
    let get_first_task = |group| iter_groups().nth(group).map_or(task, |tasks| tasks[0]);
    match step {
        NavigationAction::Left => get_first_task(group.saturating_sub(1)),
        NavigationAction::Right => get_first_task(group + 1),
        _ => {
            let tasks = Vec::from_iter(iter_groups().flatten().copied());
            let index = tasks
                .iter()
                .position(|&other| other == task)
                .unwrap_or_default();
            tasks[widgets::move_index(index, step, tasks.len() - 1, page_height)]
        }
    }
}

pub(super) fn find_clicked_task(
    view_model: &PlanViewModel,
    selected: usize,
    mouse: MouseEvent,
    area: Rect,
) -> Option<usize> {
    let (rows, index) = build_rows(view_model, selected);
    Some(
        match rows[widgets::find_clicked_row(mouse, area, index, rows.len())?] {
            Row::Group(group) => view_model.groups[group].1[0],
            Row::Task(task) => task,
        },
    )
}

pub(super) fn render_tree(
    view_model: &PlanViewModel,
    selected: usize,
    area: Rect,
    shared: &SharedState,
    frame: &mut Frame,
) {
    let (rows, index) = build_rows(view_model, selected);
    let id_width = view_model
        .ids
        .iter()
        .map(|id| id.width())
        .max()
        .unwrap_or_default();
    widgets::render_list(
        frame,
        area,
        &shared.theme,
        Some(index),
        rows.len(),
        |row| match rows[row] {
            Row::Group(group) => format_group_line(view_model, group, area.width, shared),
            Row::Task(task) => format_task_line(view_model, task, id_width, area.width, shared),
        },
    );
}

fn format_group_line<'a>(
    view_model: &'a PlanViewModel,
    group: usize,
    width: u16,
    shared: &SharedState,
) -> Line<'a> {
    let (name, tasks) = &view_model.groups[group];
    let is_landed =
        |task: &&usize| view_model.get_task_status(**task, shared) == TaskStatus::Landed;
    let landed_count = tasks.iter().filter(is_landed).count();
    let mut right_spans = Vec::from(widgets::build_progress_bar(
        landed_count,
        tasks.len(),
        12,
        &shared.theme,
    ));
    right_spans.push(format!(" {:>7}", format!("{landed_count}/{}", tasks.len())).into());
    widgets::justify_spans(
        vec![Span::styled(name, shared.theme.get_style("strong"))],
        right_spans,
        width,
    )
}

fn format_task_line(
    view_model: &PlanViewModel,
    task: usize,
    id_width: usize,
    width: u16,
    shared: &SharedState,
) -> Line<'static> {
    let theme = &shared.theme;
    let node = view_model.format_node(task, shared);
    let padding = " ".repeat((id_width + 6).saturating_sub(node.width()));
    let critical_marker = if view_model.is_critical[task] {
        "┃"
    } else {
        " "
    };
    let left_spans = vec![
        Span::styled(critical_marker, theme.get_style("edge.critical")),
        node,
        padding.into(),
        to_single_line(&view_model.plan.tasks[task].name).into(),
    ];
    let right_span = match view_model.get_task_status(task, shared) {
        TaskStatus::Waiting => Span::styled(
            format_hours(view_model.graph.get_estimated_hours(task)),
            theme.get_style("muted"),
        ),
        status => Span::styled(
            status.as_str().replace(['-', '_'], " "),
            theme.get_status_style(status),
        ),
    };
    widgets::justify_spans(left_spans, vec![right_span], width)
}
