//! The Plan screen: the graph or the phase tree of a run, or of a draft that can be edited.

mod canvas;
mod detail;
mod dialogs;
mod draft;
mod edges;
mod layout;
#[cfg(test)]
mod tests;
mod tree;
mod view;
mod view_model;

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::Frame;
use ratatui::layout::{Position, Rect, Size};

use crate::domain::run::DocumentKind;
use crate::tui::component::dialog::DialogAnswer;
use crate::tui::component::message::ScreenRequest;
use crate::tui::component::screen_id::ScreenId;

use crate::tui::style::action::{Action, KeymapSection, NavigationAction, PlanAction};

use self::canvas::ViewportOffset;
use self::dialogs::PlanDialog;
use self::draft::PlanEditor;
use self::layout::GraphLayout;
use self::view_model::{MAX_GRAPH_TASKS, PlanViewModel};
use crate::base::id::TaskId;
use crate::client::{MessageLevel, RunDraft};
use crate::domain::plan;
use crate::domain::plan::PlanEdit;
use crate::domain::run::{RunState, Settings};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::screen::Screen;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;

#[derive(Default)]
pub(crate) struct PlanScreen {
    /// The value of [`SharedState::open_count`] for which the other fields were computed.
    open_count: u64,
    size: Size,
    view_model: Option<PlanViewModel>,
    selected: usize,
    viewport: ViewportOffset,
    shows_tree: bool,
    /// The scroll offset of the task details while they are maximized.
    zoom_scroll: Option<usize>,
    /// The last mouse position during a drag.
    drag_position: Option<Position>,
    editor: Option<PlanEditor>,
    dialog: Option<PlanDialog>,
}

impl Screen for PlanScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        KeymapSection::Plan
    }

    fn is_action_enabled(&self, action: Action, shared: &SharedState) -> bool {
        let (Action::Plan(action), Some(view_model)) = (action, &self.view_model) else {
            return false;
        };
        match (action, &self.editor) {
            (PlanAction::Find | PlanAction::Zoom, _) => true,
            (PlanAction::Back, _) => self.zoom_scroll.is_some(),
            (PlanAction::SwitchView, _) => self.zoom_scroll.is_none(),
            (
                PlanAction::PanLeft
                | PlanAction::PanDown
                | PlanAction::PanUp
                | PlanAction::PanRight,
                _,
            ) => self.zoom_scroll.is_none() && self.get_graph_layout().is_some(),
            (PlanAction::Revise, editor) => {
                editor.is_none()
                    && shared
                        .get_run_state()
                        .and_then(RunState::get_editable_plan)
                        .is_some_and(|(_, plan)| plan.format == plan::Format::Cantata)
            }
            (PlanAction::Return, editor) => editor.is_some() && shared.run.is_some(),
            (PlanAction::Approve, Some(_)) => shared.run.is_none(),
            (PlanAction::Approve, None) => shared.find_document_gate(DocumentKind::Plan).is_some(),
            (PlanAction::Watch, editor) => editor.is_none(),
            (PlanAction::Add, None) => shared.can_add_task(),
            (_, None) => false,
            // The native plan format cannot store the completion status of an imported plan's
            // tasks.
            _ if view_model.plan.format != plan::Format::Cantata => false,
            (PlanAction::Save, Some(editor)) => {
                editor.file.is_some() && !editor.is_saving && self.is_unsaved()
            }
            (PlanAction::Undo, Some(editor)) => !editor.undo_stack.is_empty(),
            (PlanAction::Redo, Some(editor)) => !editor.redo_stack.is_empty(),
            (PlanAction::Unlink, _) => {
                !view_model.plan.tasks[self.selected].dependencies.is_empty()
            }
            (PlanAction::Link | PlanAction::Remove, _) => view_model.ids.len() > 1,
            (PlanAction::Edit | PlanAction::Add | PlanAction::Split | PlanAction::Gate, _) => true,
        }
    }

    fn get_footer_hint(&self, action: Action, _shared: &SharedState) -> Option<&'static str> {
        let Action::Plan(action) = action else {
            return None;
        };
        match action {
            PlanAction::SwitchView if self.shows_tree => Some("graph"),
            PlanAction::Zoom if self.zoom_scroll.is_some() => Some("back"),
            _ => None,
        }
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        let (Action::Plan(action), Some(view_model)) = (action, &self.view_model) else {
            return;
        };
        let task = view_model.plan.tasks[self.selected].id.clone();
        let area = self.get_plan_area(cx.shared);
        let horizontal_step = i32::from(area.width / 3);
        let vertical_step = i32::from(area.height / 3);
        match action {
            PlanAction::Watch => cx.show_screen(ScreenId::Agents, Some(task)),
            PlanAction::Add if self.editor.is_none() => {
                cx.push_request(ScreenRequest::AddTask(Some(task)))
            }
            PlanAction::Revise => cx.push_request(ScreenRequest::Revise(
                cx.shared
                    .get_run_state()
                    .and_then(RunDraft::from_run)
                    .map(Box::new),
            )),
            PlanAction::Return => {
                if self.is_unsaved() {
                    cx.show_toast(
                        MessageLevel::Warning,
                        "Your edits are kept, and apply only after you save them",
                    );
                }
                cx.push_request(ScreenRequest::Revise(None));
            }
            PlanAction::Approve if self.editor.is_none() => {
                super::approve_document(DocumentKind::Plan, cx)
            }
            PlanAction::Approve => self.confirm_approval(cx),
            PlanAction::Save => self.confirm_save(cx),
            PlanAction::Undo | PlanAction::Redo => {
                self.step_history(action == PlanAction::Undo, cx)
            }
            PlanAction::Gate => self.apply_edit(&PlanEdit::ToggleGate, cx),
            PlanAction::SwitchView if view_model.layout.is_none() => {
                cx.show_toast(
                    MessageLevel::Info,
                    format!("The graph is drawn for up to {MAX_GRAPH_TASKS} tasks"),
                );
            }
            PlanAction::SwitchView => {
                self.shows_tree = !self.shows_tree;
                self.select_task_by_index(self.selected, cx.shared);
            }
            PlanAction::Zoom | PlanAction::Back => {
                self.zoom_scroll = self.zoom_scroll.xor(Some(0));
                self.select_task_by_index(self.selected, cx.shared);
            }
            PlanAction::PanLeft => self.pan_viewport((-horizontal_step, 0), cx.shared),
            PlanAction::PanRight => self.pan_viewport((horizontal_step, 0), cx.shared),
            PlanAction::PanUp => self.pan_viewport((0, -vertical_step), cx.shared),
            PlanAction::PanDown => self.pan_viewport((0, vertical_step), cx.shared),
            PlanAction::Find
            | PlanAction::Edit
            | PlanAction::Add
            | PlanAction::Link
            | PlanAction::Unlink
            | PlanAction::Split
            | PlanAction::Remove => self.open_dialog_for_action(action, cx),
        }
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        let Some(view_model) = &self.view_model else {
            return;
        };
        if let Some(scroll) = self.zoom_scroll {
            let overflow_count = self.build_details(view_model, cx.shared).1;
            let page_height = cx.shared.get_body_area().height;
            self.zoom_scroll = Some(widgets::move_index(
                scroll,
                step,
                overflow_count,
                page_height.saturating_sub(2),
            ));
            return;
        }
        let page_height = self.get_plan_area(cx.shared).height;
        let task = match self.get_graph_layout() {
            Some(layout) => canvas::find_adjacent_task(layout, self.selected, step, page_height),
            None => tree::find_adjacent_task(view_model, self.selected, step, page_height),
        };
        self.select_task_by_index(task, cx.shared);
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        let Some(view_model) = &self.view_model else {
            return;
        };
        let position = Position::new(mouse.column, mouse.row);
        let area = self.get_plan_area(cx.shared);
        let Some(layout) = self
            .get_graph_layout()
            .filter(|_| self.zoom_scroll.is_none())
        else {
            self.selected = tree::find_clicked_task(view_model, self.selected, mouse, area)
                .unwrap_or(self.selected);
            if let Some(step) = widgets::get_wheel_action(mouse) {
                self.handle_navigation(step, cx);
            }
            return;
        };
        // The wheel scrolls horizontally if the graph fits vertically.
        let is_horizontal = mouse.modifiers.contains(KeyModifiers::SHIFT)
            || layout.height <= i32::from(area.height);
        let delta = match (mouse.kind, self.drag_position) {
            (MouseEventKind::Down(MouseButton::Left), _) => {
                self.selected = self
                    .viewport
                    .find_task_at(position, layout, area)
                    .unwrap_or(self.selected);
                self.drag_position = area.contains(position).then_some(position);
                return;
            }
            (MouseEventKind::Drag(MouseButton::Left), Some(drag_position)) => {
                self.drag_position = Some(position);
                (
                    i32::from(drag_position.x) - i32::from(position.x),
                    i32::from(drag_position.y) - i32::from(position.y),
                )
            }
            (MouseEventKind::ScrollUp, _) if !is_horizontal => (0, -3),
            (MouseEventKind::ScrollDown, _) if !is_horizontal => (0, 3),
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollLeft, _) => (-8, 0),
            (MouseEventKind::ScrollDown | MouseEventKind::ScrollRight, _) => (8, 0),
            _ => return,
        };
        self.pan_viewport(delta, cx.shared);
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        let shared = cx.shared;
        if self.open_count != shared.open_count {
            *self = Self {
                open_count: shared.open_count,
                shows_tree: self.shows_tree,
                editor: shared
                    .draft
                    .as_ref()
                    .map(|draft| PlanEditor::open_draft(draft, cx)),
                ..Self::default()
            };
        }
        let draft_plan = shared.draft.as_ref().map(|draft| &draft.request.plan);
        let run_plan = shared.get_run_state().map(|state| {
            state
                .get_draft_plan()
                .map_or(&state.definition.plan, |(_, plan)| plan)
        });
        let plan = draft_plan.or(run_plan);
        if let Some(plan) = plan.filter(|plan| {
            self.view_model
                .as_ref()
                .is_none_or(|view_model| view_model.plan != **plan)
        }) {
            self.set_plan(plan.clone(), self.selected, shared);
        }
        if std::mem::replace(&mut self.size, shared.size) != shared.size {
            self.select_task_by_index(self.selected, shared);
        }
    }

    fn select_task(&mut self, task: &TaskId, cx: &mut ScreenContext) {
        self.select_task_by_id(task, cx.shared);
    }

    fn handle_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        self.apply_answer(answer, cx);
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        match &self.view_model {
            Some(view_model) => self.render_panels(view_model, shared, frame),
            None => widgets::render_no_run_state(frame, shared, "Plan"),
        }
    }
}

impl PlanScreen {
    /// Rebuilds the view model for `plan`, and selects the task `selected`.
    fn set_plan(&mut self, plan: plan::Plan, selected: usize, shared: &SharedState) {
        let selected = selected.min(plan.tasks.len().saturating_sub(1));
        self.view_model = PlanViewModel::new(plan);
        self.select_task_by_index(selected, shared);
    }

    /// Returns the graph layout, or `None` if the tree is shown.
    fn get_graph_layout(&self) -> Option<&GraphLayout> {
        self.view_model
            .as_ref()?
            .layout
            .as_ref()
            .filter(|_| !self.shows_tree)
    }

    /// Returns the content area of the graph or the tree.
    fn get_plan_area(&self, shared: &SharedState) -> Rect {
        widgets::get_inner_area(self.compute_panel_areas(shared)[0])
    }

    fn select_task_by_id(&mut self, id: &TaskId, shared: &SharedState) {
        if let Some(task) = self
            .view_model
            .as_ref()
            .and_then(|view_model| view_model.graph.get_index(id))
        {
            self.select_task_by_index(task, shared);
        }
    }

    fn select_task_by_index(&mut self, task: usize, shared: &SharedState) {
        let mut viewport = self.viewport;
        if let Some(layout) = self
            .get_graph_layout()
            .filter(|_| self.zoom_scroll.is_none())
        {
            viewport.scroll_to_task(task, layout, self.get_plan_area(shared));
        }
        self.selected = task;
        self.viewport = viewport;
    }

    fn pan_viewport(&mut self, delta: (i32, i32), shared: &SharedState) {
        let mut viewport = self.viewport;
        if let Some(layout) = self.get_graph_layout() {
            viewport.pan_by_offset(delta, layout, self.get_plan_area(shared));
        }
        self.viewport = viewport;
    }
}

fn get_settings(shared: &SharedState) -> Option<&Settings> {
    let draft_settings = shared.draft.as_ref().map(|draft| &draft.request.settings);
    shared
        .get_run_state()
        .map(|state| &state.definition.settings)
        .or(draft_settings)
}
