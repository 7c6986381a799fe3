//! Handlers for the Agents screen's actions, keys and mouse events.

use crossterm::event::{Event, KeyCode, MouseEvent};
use ratatui::layout::Position;

use super::encode::encode_input;
use super::search::PaneSearch;
use super::{AgentsScreen, Mode, find_inbox_item, is_terminal_task, layout};
use crate::base::text::{format_count, to_single_line};
use crate::client::MessageLevel;
use crate::domain::run::{InboxSubject, RunState, TaskStage, UserAction};
use crate::ipc::EngineRequest;
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::component::message::{Effect, ScreenRequest};
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::widgets;
use crate::tui::component::widgets::WHEEL_ROWS;
use crate::tui::style::action::{AgentsAction, NavigationAction};

impl AgentsScreen {
    pub(super) fn can_execute_action(&self, action: AgentsAction, state: &RunState) -> bool {
        let Some(task) = state.tasks.get(self.selected) else {
            return false;
        };
        let has_failed = matches!(task.stage, TaskStage::Failed(_));
        match action {
            AgentsAction::Decide => find_inbox_item(state, self.selected).is_some(),
            // A stalled agent may be waiting for keyboard input.
            AgentsAction::Attach => {
                task.is_open()
                    && find_inbox_item(state, self.selected)
                        .is_none_or(|item| matches!(item.subject, InboxSubject::Stalled { .. }))
            }
            AgentsAction::TakeOver => {
                (task.is_open() || has_failed)
                    && task.session.agent.is_some()
                    && state.get_agent_kind(self.selected).can_be_taken_over()
                    && !state.is_taken_over(self.selected)
            }
            AgentsAction::Message => task.is_open() || has_failed,
            AgentsAction::Zoom => self.mode == Mode::Grid,
            AgentsAction::Back => self.mode != Mode::Grid,
            AgentsAction::NextMatch | AgentsAction::PreviousMatch => self.search.is_some(),
            AgentsAction::Retry => {
                has_failed || task.session.is_paused || task.stage == TaskStage::Cancelled
            }
            AgentsAction::CheckAsIs => state.is_awaiting_user(self.selected),
            AgentsAction::Stop => {
                task.is_open()
                    && task.stage != TaskStage::Gate
                    && !task.session.is_paused
                    && state.is_live()
            }
            AgentsAction::Search | AgentsAction::Copy | AgentsAction::Shell => {
                task.metrics.started_at.is_some()
            }
            AgentsAction::Detach
            | AgentsAction::Send
            | AgentsAction::PageUp
            | AgentsAction::PageDown
            | AgentsAction::AddAfter => true,
        }
    }

    pub(super) fn execute_action(
        &mut self,
        action: AgentsAction,
        state: &RunState,
        cx: &mut ScreenContext,
    ) {
        let task = state.get_task_id(self.selected);
        self.auto_select = false;
        match action {
            AgentsAction::Decide => cx.show_screen(ScreenId::Inbox, Some(task)),
            AgentsAction::Attach => self.attach_pane(state),
            AgentsAction::TakeOver => {
                cx.send_user_action(UserAction::TakeOver { task });
                self.attach_pane(state);
                self.mode = Mode::Typing;
            }
            AgentsAction::Detach => {
                self.mode = self.mode_before_attach;
                self.panes.entry(self.selected).or_default().top = None;
                if self.quits_on_detach {
                    cx.push_effect(Effect::Quit);
                }
            }
            AgentsAction::Zoom => self.mode = Mode::Zoomed,
            AgentsAction::Back if self.search.is_some() => self.search = None,
            AgentsAction::Back => {
                self.mode = Mode::Grid;
                self.panes.entry(self.selected).or_default().top = None;
            }
            AgentsAction::Search => {
                self.mode = Mode::Zoomed;
                self.pending_action = Some(action);
                cx.open_dialog(Dialog::new_text_input(
                    format!("Search {task}"),
                    "Case-sensitive if the query has an uppercase letter.",
                ));
            }
            AgentsAction::Message => {
                self.pending_action = Some(action);
                let description = if is_terminal_task(state, self.selected) {
                    "It goes into the prompt of the agent's next turn."
                } else {
                    ""
                };
                cx.open_dialog(Dialog::new_text_input(
                    format!("Message to {task}"),
                    description,
                ));
            }
            AgentsAction::Stop => {
                self.pending_action = Some(action);
                cx.open_dialog(Dialog::new_confirmation(
                    "Stop the task",
                    format!(
                        "Interrupt {task}? Its work is saved, and it waits until you retry it."
                    ),
                ));
            }
            AgentsAction::NextMatch | AgentsAction::PreviousMatch => {
                self.search_pane(action == AgentsAction::NextMatch, cx)
            }
            AgentsAction::Copy => {
                let text = self
                    .panes
                    .entry(self.selected)
                    .or_default()
                    .get_visible_text();
                cx.show_toast(
                    MessageLevel::Info,
                    format!("Copied {}", format_count(text.lines().count(), "line")),
                );
                cx.push_effect(Effect::Copy(text));
            }
            AgentsAction::Send => {
                let text = self
                    .message_drafts
                    .remove(&self.selected)
                    .map(|field| field.get_text());
                if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
                    self.panes.entry(self.selected).or_default().top = None;
                    cx.send_user_action(UserAction::Message { task, text });
                }
            }
            AgentsAction::PageUp => self.scroll_pane(self.selected, NavigationAction::PageUp, cx),
            AgentsAction::PageDown => {
                self.scroll_pane(self.selected, NavigationAction::PageDown, cx)
            }
            AgentsAction::Retry | AgentsAction::CheckAsIs => {
                cx.send_user_action(UserAction::Retry {
                    task,
                    skip_agent: action == AgentsAction::CheckAsIs,
                    subject: None,
                })
            }
            AgentsAction::Shell => cx.open_shell(task),
            AgentsAction::AddAfter => cx.push_request(ScreenRequest::AddTask(Some(task))),
        }
    }

    pub(super) fn apply_answer(
        &mut self,
        answer: DialogAnswer,
        state: &RunState,
        cx: &mut ScreenContext,
    ) {
        let task = state.get_task_id(self.selected);
        match (self.pending_action.take(), answer) {
            (Some(AgentsAction::Stop), DialogAnswer::Yes) => {
                cx.send_user_action(UserAction::StopTask { task })
            }
            (Some(AgentsAction::Message), DialogAnswer::Text(text)) => {
                cx.send_user_action(UserAction::Message { task, text })
            }
            (Some(AgentsAction::Search), DialogAnswer::Text(text)) => {
                self.search = Some(to_single_line(&text))
                    .filter(|text| !text.is_empty())
                    .map(|text| PaneSearch::new(&text));
                self.search_pane(true, cx);
            }
            _ => {}
        }
    }

    pub(super) fn attach_pane(&mut self, state: &RunState) {
        let mode = if is_terminal_task(state, self.selected) {
            Mode::Typing
        } else {
            Mode::Messaging
        };
        self.mode_before_attach = std::mem::replace(&mut self.mode, mode);
        self.search = None;
        self.panes.entry(self.selected).or_default().top = None;
    }

    pub(super) fn move_selection(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        let (tasks, step) = match (step, self.mode) {
            (NavigationAction::Left, _) => (self.pane_order.clone(), NavigationAction::Up),
            (NavigationAction::Right, _) => (self.pane_order.clone(), NavigationAction::Down),
            (
                NavigationAction::Up
                | NavigationAction::Down
                | NavigationAction::Top
                | NavigationAction::Bottom,
                Mode::Grid,
            ) => (self.tree.list_tasks(), step),
            _ => return self.scroll_pane(self.selected, step, cx),
        };
        if let Some(index) = tasks.iter().position(|&task| task == self.selected) {
            self.set_selected_task(tasks[widgets::move_index(index, step, tasks.len() - 1, 1)]);
        }
    }

    pub(super) fn set_selected_task(&mut self, task: usize) {
        self.selected = task;
        self.auto_select = false;
        self.search = None;
    }

    fn scroll_pane(&mut self, task: usize, step: NavigationAction, cx: &ScreenContext) {
        self.panes
            .entry(task)
            .or_default()
            .scroll_by_step(step, &cx.shared.theme);
    }

    pub(super) fn dispatch_mouse_event(
        &mut self,
        mouse: MouseEvent,
        state: &RunState,
        cx: &mut ScreenContext,
    ) {
        if self.mode == Mode::Typing && self.forward_input(Event::Mouse(mouse), state, cx) {
            return;
        }
        let position = Position::new(mouse.column, mouse.row);
        let hovered_task = self
            .tiles
            .iter()
            .find(|tile| tile.area.contains(position))
            .map(|tile| tile.task);
        match (
            hovered_task,
            widgets::get_wheel_action(mouse),
            widgets::get_click_position(mouse),
        ) {
            (Some(task), Some(step), _) => {
                for _ in 0..WHEEL_ROWS {
                    self.scroll_pane(task, step, cx);
                }
            }
            _ if self.mode != Mode::Grid => {}
            (Some(task), _, Some(_)) if task == self.selected => {
                self.mode = Mode::Zoomed;
                self.auto_select = false;
            }
            (Some(task), _, Some(_)) => self.set_selected_task(task),
            (None, Some(step), _) => self.move_selection(step, cx),
            _ => {
                let [tree_area, _] = layout::split_body(cx.shared.get_body_area());
                if let Some(task) = self.tree.find_clicked_task(mouse, tree_area, self.selected) {
                    self.set_selected_task(task);
                }
            }
        }
    }

    /// Forwards `input` to the attached pane, and returns whether it was consumed.
    ///
    /// A pane remains attached after its program exits, so that further typing does not trigger
    /// actions.
    pub(super) fn forward_input(
        &mut self,
        input: Event,
        state: &RunState,
        cx: &mut ScreenContext,
    ) -> bool {
        if let Some(field) = self
            .message_drafts
            .get_mut(&self.selected)
            .filter(|_| self.mode == Mode::Messaging)
        {
            if field.handle_input(&input).is_some() {
                // Enter inserts a newline if `send` is bound to another key.
                field.handle_input(&Event::Key(crossterm::event::KeyEvent::new(
                    KeyCode::Enter,
                    crossterm::event::KeyModifiers::SHIFT,
                )));
            }
            return true;
        }
        let Some(tile) = self.tiles.first().filter(|_| self.mode == Mode::Typing) else {
            return false;
        };
        let pane = self.panes.entry(self.selected).or_default();
        if matches!(input, Event::Key(_) | Event::Paste(_)) {
            pane.top = None;
        }
        let modes = pane
            .terminal
            .as_ref()
            .map(|view| view.modes)
            .unwrap_or_default();
        let bytes = encode_input(input, modes, tile.content);
        bytes
            .map(|bytes| {
                cx.send_request(EngineRequest::SendInput {
                    task: state.get_task_id(self.selected),
                    bytes,
                })
            })
            .is_some()
    }
}
