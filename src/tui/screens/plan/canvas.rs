//! The graph's viewport: navigation and rendering.

use ratatui::Frame;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::widgets::{Scrollbar, ScrollbarOrientation, ScrollbarState};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::edges::EdgeRenderer;
use super::layout::GraphLayout;
use super::view_model::PlanViewModel;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::NavigationAction;

/// The layout coordinates of the viewport's top left corner.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ViewportOffset(i32, i32);

impl ViewportOffset {
    /// Pans by `delta`, clamped to the graph's bounds. A graph that fits in `area` is centered.
    pub(super) fn pan_by_offset(&mut self, delta: (i32, i32), layout: &GraphLayout, area: Rect) {
        let clamp_offset = |offset: i32, graph_size: i32, viewport_size: u16| match graph_size
            - i32::from(viewport_size)
        {
            overflow @ ..0 => overflow / 2,
            max_offset => offset.clamp(0, max_offset),
        };
        self.0 = clamp_offset(self.0 + delta.0, layout.width, area.width);
        self.1 = clamp_offset(self.1 + delta.1, layout.height, area.height);
    }

    /// Pans by the minimum distance that makes `task` visible with a margin.
    pub(super) fn scroll_to_task(&mut self, task: usize, layout: &GraphLayout, area: Rect) {
        let compute_delta = |start: i32, size: i32, viewport_size: u16| {
            let free_space = (i32::from(viewport_size) - size).max(0);
            start - start.clamp(free_space / 4, free_space - free_space / 4)
        };
        let node = &layout.nodes[task];
        let delta = (
            compute_delta(node.x - self.0, node.width, area.width),
            compute_delta(node.y - self.1, 1, area.height),
        );
        self.pan_by_offset(delta, layout, area);
    }

    pub(super) fn find_task_at(
        self,
        position: Position,
        layout: &GraphLayout,
        area: Rect,
    ) -> Option<usize> {
        let x = self.0 + i32::from(position.x) - i32::from(area.x);
        let y = self.1 + i32::from(position.y) - i32::from(area.y);
        let task_index = (layout.nodes.iter())
            .position(|node| node.y == y && (node.x..node.x + node.width).contains(&x));
        task_index.filter(|_| area.contains(position))
    }
}

/// Returns the task that `step` selects. Horizontal steps follow an edge if there is one.
pub(super) fn find_adjacent_task(
    layout: &GraphLayout,
    task: usize,
    step: NavigationAction,
    page_height: u16,
) -> usize {
    let node = &layout.nodes[task];
    let find_nearest = |tasks: &[usize]| {
        tasks.iter().copied().min_by_key(|&other| {
            let other = &layout.nodes[other];
            (other.column.abs_diff(node.column), other.y.abs_diff(node.y))
        })
    };
    let find_in_column = |column: usize| find_nearest(&layout.columns.get(column)?.tasks);
    let adjacent_task = match step {
        NavigationAction::Left => find_nearest(&node.parents),
        NavigationAction::Right => {
            find_nearest(&node.children).or_else(|| find_in_column(node.column + 1))
        }
        NavigationAction::Top => find_in_column(0),
        NavigationAction::Bottom => find_in_column(layout.columns.len() - 1),
        NavigationAction::Up
        | NavigationAction::Down
        | NavigationAction::PageUp
        | NavigationAction::PageDown => {
            let tasks = &layout.columns[node.column].tasks;
            let index = tasks.iter().position(|&other| other == task);
            index.map(|index| {
                tasks[widgets::move_index(index, step, tasks.len() - 1, page_height / 2)]
            })
        }
    };
    adjacent_task.unwrap_or(task)
}

/// Renders the graph inside `panel`, and scrollbars on its border.
pub(super) fn render_graph(
    view_model: &PlanViewModel,
    layout: &GraphLayout,
    viewport: ViewportOffset,
    selected: usize,
    panel: Rect,
    shared: &SharedState,
    frame: &mut Frame,
) {
    let area = widgets::get_inner_area(panel);
    let theme = &shared.theme;
    let ViewportOffset(left, top) = viewport;
    let width = i32::from(area.width);
    let height = i32::from(area.height);
    EdgeRenderer::new(
        layout,
        (left, top),
        area,
        &view_model.critical_path,
        selected,
    )
    .render_edges(frame.buffer_mut(), theme);
    for (task, node) in layout.nodes.iter().enumerate() {
        let start = node.x - left;
        let y = node.y - top;
        if !(0..height).contains(&y) || start >= width || start + node.width <= 0 {
            continue;
        }
        let visible_range = start.max(0)..(start + node.width).min(width);
        let label_area = Rect::new(
            area.x + visible_range.start as u16,
            area.y + y as u16,
            visible_range.len() as u16,
            1,
        );
        frame.render_widget(ratatui::widgets::Clear, label_area);
        let label = view_model.format_node(task, shared);
        let mut x = start;
        for grapheme in label.content.graphemes(true) {
            let end = x + grapheme.width() as i32;
            if x >= visible_range.start && end <= visible_range.end {
                frame.buffer_mut().set_string(
                    area.x + x as u16,
                    label_area.y,
                    grapheme,
                    label.style,
                );
            }
            x = end;
        }
        if task == selected {
            widgets::highlight_selection(frame, label_area, theme);
        }
    }
    for (orientation, thumb, margin, offset, graph_size, viewport_size) in [
        (
            ScrollbarOrientation::HorizontalBottom,
            "━",
            Margin::new(1, 0),
            left,
            layout.width,
            width,
        ),
        (
            ScrollbarOrientation::VerticalRight,
            "┃",
            Margin::new(0, 1),
            top,
            layout.height,
            height,
        ),
    ] {
        if graph_size > viewport_size {
            let scrollbar = Scrollbar::new(orientation)
                .begin_symbol(None)
                .end_symbol(None)
                .track_symbol(None)
                .thumb_symbol(thumb);
            let mut state = ScrollbarState::new((graph_size - viewport_size + 1) as usize)
                .position(offset as usize);
            frame.render_stateful_widget(scrollbar, panel.inner(margin), &mut state);
        }
    }
}
