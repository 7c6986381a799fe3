//! The Agents screen: the task tree and a grid of live panes.
//!
//! After every input, [`AgentsScreen::arrange_tiles`] computes the layout, and sends the viewports
//! to the engine if they changed. Rendering only copies precomputed rows.

mod encode;
mod input;
mod layout;
mod pane;
mod search;
mod transcript;
mod transcript_block;
mod tree;
mod view;
mod visible_panes;

use std::collections::HashMap;

use crossterm::event::{Event, KeyEvent, MouseEvent};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::base::id::TaskId;
use crate::domain::run::{InboxItem, RunState, UserAction};
use crate::ipc::{EngineMessage, EngineRequest, EngineResponse, PaneViewport, UserError};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::DialogAnswer;
use crate::tui::component::overlay::TextInput;
use crate::tui::component::screen::Screen;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::{Action, AgentsAction, KeymapSection, NavigationAction};
use pane::PaneView;
use search::PaneSearch;
use tree::TaskTree;

/// Each task is identified by its index in the open run.
#[derive(Default)]
pub(crate) struct AgentsScreen {
    mode: Mode,
    mode_before_attach: Mode,
    selected: usize,
    /// Whether the selection moves to an active task automatically. Cleared when the user selects a
    /// task.
    auto_select: bool,
    tree: TaskTree,
    /// The tasks that have a pane, across all pages.
    pane_order: Vec<usize>,
    /// The current page number and the page count.
    page: (usize, usize),
    tiles: Vec<Tile>,
    panes: HashMap<usize, PaneView>,
    /// Unsent messages, by task index.
    message_drafts: HashMap<usize, TextInput>,
    field_area: Option<Rect>,
    search: Option<PaneSearch>,
    /// The action that opened the current dialog.
    pending_action: Option<AgentsAction>,
    /// The viewports that were last sent to the engine.
    viewports: Vec<PaneViewport>,
    open_count: u64,
    connection_count: u64,
    /// The task to attach to once its run is open.
    attach_target: Option<TaskId>,
    quits_on_detach: bool,
    /// The selected task, while the user has taken over its agent. The pane detaches when the
    /// takeover ends.
    taken_over: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Grid,
    Zoomed,
    /// Attached to a terminal.
    Typing,
    /// Attached to an agent that accepts messages.
    Messaging,
}

/// The screen areas of one pane.
struct Tile {
    task: usize,
    area: Rect,
    content: Rect,
    /// The rows under `content`.
    notes: Vec<Line<'static>>,
}

impl AgentsScreen {
    /// Creates a screen that starts attached to `task`, and exits the TUI on detach.
    pub(crate) fn new_attached(task: TaskId) -> Self {
        Self {
            attach_target: Some(task),
            quits_on_detach: true,
            ..Self::default()
        }
    }

    /// Handles pane content and search results from the engine.
    pub(crate) fn handle_engine_message(&mut self, message: EngineMessage, cx: &mut ScreenContext) {
        let Some(state) = cx.shared.get_run_state() else {
            return;
        };
        match message {
            EngineMessage::Pane { run, task, content } if run == state.id => {
                if let Some(pane) = state
                    .graph
                    .get_index(&task)
                    .and_then(|task| self.panes.get_mut(&task))
                {
                    pane.apply_content(content);
                    pane.update_layout(false, &cx.shared.theme);
                }
            }
            EngineMessage::SearchResult { task, query, rows } => {
                let is_current_query = self
                    .search
                    .as_ref()
                    .is_some_and(|search| search.query == query);
                if is_current_query
                    && state.graph.get_index(&task) == Some(self.selected)
                    && !self.viewports.is_empty()
                {
                    self.update_and_arrange_tiles(cx, |agents, _, _| agents.go_to_match(&rows));
                }
            }
            _ => {}
        }
    }

    fn is_attached(&self) -> bool {
        matches!(self.mode, Mode::Typing | Mode::Messaging)
    }

    /// Calls `operation` if a run with tasks is open, and then recomputes the layout.
    fn update_and_arrange_tiles(
        &mut self,
        cx: &mut ScreenContext,
        operation: impl FnOnce(&mut Self, &RunState, &mut ScreenContext),
    ) {
        if let Some(run) = cx
            .shared
            .run
            .as_ref()
            .filter(|run| !run.state.tasks.is_empty())
        {
            operation(self, &run.state, cx);
            self.arrange_tiles(run, cx);
        }
    }
}

impl Screen for AgentsScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        match self.mode {
            Mode::Grid | Mode::Zoomed => KeymapSection::Agents,
            Mode::Typing => KeymapSection::Attached,
            Mode::Messaging => KeymapSection::Talking,
        }
    }

    fn is_action_enabled(&self, action: Action, shared: &SharedState) -> bool {
        matches!((action, shared.get_run_state()), (Action::Agents(action), Some(state)) if self.can_execute_action(action, state))
    }

    fn get_footer_hint(&self, action: Action, shared: &SharedState) -> Option<&'static str> {
        let task = shared.get_run_state()?.tasks.get(self.selected)?;
        let Action::Agents(action) = action else {
            return None;
        };
        match action {
            AgentsAction::Retry if task.session.is_paused => Some("resume"),
            AgentsAction::Detach if self.mode == Mode::Typing => {
                Some("detach (every other key goes to the program)")
            }
            _ => None,
        }
    }

    fn is_typing(&self) -> bool {
        self.is_attached()
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        if let Action::Agents(action) = action {
            self.update_and_arrange_tiles(cx, |agents, state, cx| {
                agents.execute_action(action, state, cx)
            });
        }
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        self.update_and_arrange_tiles(cx, |agents, _, cx| agents.move_selection(step, cx));
    }

    fn handle_key(&mut self, key: KeyEvent, cx: &mut ScreenContext) {
        self.handle_other_event(Event::Key(key), cx);
    }

    fn handle_other_event(&mut self, event: Event, cx: &mut ScreenContext) {
        self.update_and_arrange_tiles(cx, |agents, state, cx| {
            _ = agents.forward_input(event, state, cx)
        });
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        self.update_and_arrange_tiles(cx, |agents, state, cx| {
            agents.dispatch_mouse_event(mouse, state, cx)
        });
    }

    fn handle_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        self.update_and_arrange_tiles(cx, |agents, state, cx| {
            agents.apply_answer(answer, state, cx)
        });
    }

    fn select_task(&mut self, task: &TaskId, cx: &mut ScreenContext) {
        self.update_and_arrange_tiles(cx, |agents, state, _| {
            if let Some(task) = state.graph.get_index(task) {
                agents.set_selected_task(task);
            }
        });
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        self.update_and_arrange_tiles(cx, Self::sync_with_run);
    }

    fn handle_leave(&mut self, cx: &mut ScreenContext) {
        if self.is_attached() {
            self.mode = self.mode_before_attach;
            self.quits_on_detach = false;
        }
        self.panes.clear();
        self.send_viewports(Vec::new(), cx);
    }

    /// Restores the text of a rejected message to its input field.
    fn handle_reply(
        &mut self,
        request: EngineRequest,
        result: Result<EngineResponse, UserError>,
        cx: &mut ScreenContext,
    ) {
        let Err(error) = result else { return };
        cx.show_error(&error);
        if matches!(
            request,
            EngineRequest::ApplyAction {
                action: UserAction::TakeOver { .. },
                ..
            }
        ) && self.is_attached()
        {
            self.handle_action(AgentsAction::Detach.into(), cx);
        }
        if let EngineRequest::ApplyAction {
            action: UserAction::Message { task, text },
            ..
        } = request
            && let Some(task) = cx
                .shared
                .get_run_state()
                .and_then(|state| state.graph.get_index(&task))
        {
            let newer_text = self
                .message_drafts
                .get(&task)
                .map(TextInput::get_text)
                .unwrap_or_default();
            self.message_drafts.insert(
                task,
                TextInput::new(&(text + &newer_text), &cx.shared.theme),
            );
        }
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        match &shared.run {
            Some(run) => self.render_panels(run, shared, frame),
            None => widgets::render_no_run_state(frame, shared, "Agents"),
        }
    }
}

fn find_inbox_item(state: &RunState, task: usize) -> Option<&InboxItem> {
    let id = &state.get_task(task).id;
    state
        .inbox
        .items
        .iter()
        .find(|item| item.task.as_ref() == Some(id))
}

/// Returns whether the agent of `task` runs in a pseudo-terminal.
fn is_terminal_task(state: &RunState, task: usize) -> bool {
    state.get_agent_kind(task).is_in_terminal() || state.is_taken_over(task)
}
