//! Computes the visible panes and their areas, and synchronizes them with the engine.

use ratatui::layout::{Constraint, Layout, Margin, Rect};

use super::tree::TaskTree;
use super::{AgentsScreen, Mode, Tile, find_inbox_item, is_terminal_task, layout, view};
use crate::base::terminal::{Scroll, Size};
use crate::domain::run::RunState;
use crate::ipc::{EngineRequest, PaneViewport};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::overlay::TextInput;
use crate::tui::component::shared_state::OpenRun;
use crate::tui::component::widgets;
use crate::tui::style::action::AgentsAction;

impl AgentsScreen {
    /// Updates the screen after the open run, the connection or the run's state changes.
    pub(super) fn sync_with_run(&mut self, state: &RunState, cx: &mut ScreenContext) {
        let shared = cx.shared;
        let active_tasks = shared
            .run
            .as_ref()
            .map(layout::list_active_tasks)
            .unwrap_or_default();
        if self.open_count != shared.open_count {
            let attach_target = self
                .attach_target
                .take()
                .and_then(|task| state.graph.get_index(&task));
            *self = Self {
                open_count: shared.open_count,
                selected: attach_target
                    .or(active_tasks.first().copied())
                    .unwrap_or_default(),
                auto_select: attach_target.is_none(),
                quits_on_detach: attach_target.is_some(),
                ..Self::default()
            };
            if attach_target.is_some() {
                self.attach_pane(state);
            }
        }
        if std::mem::replace(&mut self.connection_count, shared.connection_count)
            != shared.connection_count
        {
            self.viewports.clear();
        }
        self.selected = self.selected.min(state.tasks.len() - 1);
        if self.auto_select && !active_tasks.contains(&self.selected) {
            let working_task = active_tasks
                .iter()
                .find(|&&task| find_inbox_item(state, task).is_none());
            self.selected = *working_task.unwrap_or(&self.selected);
        }
        let is_taken_over = state.is_taken_over(self.selected);
        let was_taken_over =
            std::mem::replace(&mut self.taken_over, is_taken_over.then_some(self.selected))
                == Some(self.selected);
        if was_taken_over && !is_taken_over && self.mode == Mode::Typing {
            self.execute_action(AgentsAction::Detach, state, cx);
        }
        self.tree = TaskTree::new(state);
    }

    pub(super) fn arrange_tiles(&mut self, run: &OpenRun, cx: &mut ScreenContext) {
        let shared = cx.shared;
        self.pane_order = layout::list_active_tasks(run);
        let selected_index = self
            .pane_order
            .iter()
            .position(|&task| task == self.selected)
            .unwrap_or_else(|| {
                self.pane_order.push(self.selected);
                self.pane_order.len() - 1
            });
        let mut body = shared.get_body_area();
        self.field_area = (self.mode == Mode::Messaging).then(|| {
            let field = self
                .message_drafts
                .entry(self.selected)
                .or_insert_with(|| TextInput::new("", &shared.theme));
            let height = (field.get_height(body.width) + 2).min(body.height / 2);
            let [panes_area, field_area] =
                Layout::vertical([Constraint::Fill(1), Constraint::Length(height)]).areas(body);
            body = panes_area;
            field_area
        });
        self.tiles = if self.mode == Mode::Grid {
            let [_, grid] = layout::split_body(body);
            let capacity = layout::get_tile_capacity(grid);
            self.page = (
                selected_index / capacity + 1,
                self.pane_order.len().div_ceil(capacity),
            );
            // The last page overlaps the previous page and is therefore always full, so that paging
            // resizes no terminal.
            let first_index = (selected_index / capacity * capacity)
                .min(self.pane_order.len().saturating_sub(capacity));
            let areas = layout::compute_tile_areas(grid, self.pane_order.len().min(capacity));
            let build_tile =
                |(&task, area)| self.build_tile(task, area, widgets::get_inner_area(area), run, cx);
            self.pane_order[first_index..]
                .iter()
                .zip(areas)
                .map(build_tile)
                .collect()
        } else {
            let margin = Margin::new((!is_terminal_task(&run.state, self.selected)).into(), 0);
            let [_, inner_area] =
                Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(body);
            vec![self.build_tile(self.selected, body, inner_area.inner(margin), run, cx)]
        };
        self.panes
            .retain(|task, _| self.tiles.iter().any(|tile| tile.task == *task));
        let is_attached = self.is_attached();
        let build_viewport = |tile: &Tile| {
            let pane = self.panes.entry(tile.task).or_default();
            pane.size = tile.content.as_size();
            pane.is_zoomed = self.mode != Mode::Grid;
            pane.update_layout(false, &shared.theme);
            let is_browsing_history = pane.top.is_some() || self.search.is_some();
            PaneViewport {
                task: run.state.get_task_id(tile.task),
                size: Size {
                    columns: pane.size.width,
                    rows: pane.size.height,
                },
                scroll: match pane.top.filter(|_| pane.terminal.is_some()) {
                    Some(top) => Scroll::At(top),
                    None if is_attached => Scroll::Screen,
                    None => Scroll::End,
                },
                attached: is_attached,
                keeps_transcript: is_attached || (is_browsing_history && pane.terminal.is_none()),
            }
        };
        let viewports = self.tiles.iter().map(build_viewport).collect();
        self.send_viewports(viewports, cx);
    }

    fn build_tile(
        &self,
        task: usize,
        area: Rect,
        inner_area: Rect,
        run: &OpenRun,
        cx: &ScreenContext,
    ) -> Tile {
        let notes = match self.mode {
            Mode::Typing => Vec::new(),
            mode => view::format_pane_notes(
                run,
                task,
                inner_area,
                (task == self.selected).then_some(mode),
                cx.shared,
            ),
        };
        let content = Rect {
            height: inner_area.height - notes.len() as u16,
            ..inner_area
        };
        Tile {
            task,
            area,
            content,
            notes,
        }
    }

    /// Sends the viewports to the engine if they differ from those last sent.
    pub(super) fn send_viewports(&mut self, viewports: Vec<PaneViewport>, cx: &mut ScreenContext) {
        if let Some(state) = cx
            .shared
            .get_run_state()
            .filter(|_| viewports != self.viewports)
        {
            self.viewports.clone_from(&viewports);
            cx.send_request(EngineRequest::SetViewports {
                run: state.id.clone(),
                viewports,
            });
        }
    }
}
