//! The trait that every screen implements.

use crossterm::event::{Event, KeyEvent, MouseEvent};
use ratatui::Frame;

use super::context::ScreenContext;
use super::dialog::DialogAnswer;
use super::shared_state::SharedState;
use crate::base::id::TaskId;
use crate::ipc::{EngineRequest, EngineResponse, UserError};
use crate::tui::style::action::{Action, KeymapSection, NavigationAction};

/// One of the eight screens. It renders into [`SharedState::get_body_area`].
pub(crate) trait Screen {
    /// Returns the active keymap section.
    fn get_keymap_section(&self) -> KeymapSection;

    /// Handles an action of the active section.
    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext);

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext);

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame);

    /// Returns whether `action` is enabled. A disabled action is omitted from the footer and the
    /// palette, and its keys fall through to `[move]` and `[global]`.
    fn is_action_enabled(&self, _action: Action, _shared: &SharedState) -> bool {
        true
    }

    /// Returns a state-dependent footer label that overrides the keymap's `hint`.
    fn get_footer_hint(&self, _action: Action, _shared: &SharedState) -> Option<&'static str> {
        None
    }

    /// Returns whether a text field or an attached pane has the keyboard focus. If so, only the
    /// screen's own section is searched, and unbound keys are passed to [`Self::handle_key`].
    fn is_typing(&self) -> bool {
        false
    }

    fn handle_key(&mut self, _key: KeyEvent, _cx: &mut ScreenContext) {}

    /// Handles a mouse event in terminal coordinates. The default maps the wheel to navigation.
    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        if let Some(step) = super::widgets::get_wheel_action(mouse) {
            self.handle_navigation(step, cx);
        }
    }

    /// Handles a paste or a terminal focus event.
    fn handle_other_event(&mut self, _event: Event, _cx: &mut ScreenContext) {}

    /// Called when the screen is entered, and after each change of [`SharedState`] while it is
    /// visible: a run event, a newly opened run or file, a resize or a new connection.
    fn refresh_state(&mut self, _cx: &mut ScreenContext) {}

    /// Called before another screen is shown, and before the TUI exits.
    fn handle_leave(&mut self, _cx: &mut ScreenContext) {}

    /// Selects `task` at the request of another screen. Called after [`Self::refresh_state`].
    fn select_task(&mut self, _task: &TaskId, _cx: &mut ScreenContext) {}

    /// Handles the answer to [`ScreenContext::open_dialog`]. Not called if the user cancels the
    /// dialog.
    fn handle_answer(&mut self, _answer: DialogAnswer, _cx: &mut ScreenContext) {}

    /// Handles the engine's reply to [`ScreenContext::send_request`].
    fn handle_reply(
        &mut self,
        _request: EngineRequest,
        result: Result<EngineResponse, UserError>,
        cx: &mut ScreenContext,
    ) {
        if let Err(error) = result {
            cx.show_error(&error);
        }
    }
}
