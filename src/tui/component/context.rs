//! The context through which a screen reads shared state and emits effects.

use super::dialog::Dialog;
use super::message::{Effect, ScreenRequest};
use super::screen_id::ScreenId;
use super::shared_state::SharedState;
use crate::base::id::TaskId;
use crate::tui::jobs::ScreenJob;

use crate::client::MessageLevel;
use crate::domain::run::UserAction;
use crate::ipc::{EngineRequest, UserError};

pub(crate) struct ScreenContext<'a> {
    pub shared: &'a SharedState,
    screen: Option<ScreenId>,
    pub(crate) effects: Vec<Effect>,
}

impl<'a> ScreenContext<'a> {
    pub(crate) fn new(shared: &'a SharedState, screen: Option<ScreenId>) -> Self {
        Self {
            shared,
            screen,
            effects: Vec::new(),
        }
    }

    pub(crate) fn push_request(&mut self, request: ScreenRequest) {
        self.push_effect(Effect::App(request));
    }

    pub(crate) fn push_effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn start_job(&mut self, job: ScreenJob) {
        self.push_effect(Effect::Job(job));
    }

    pub(crate) fn send_request(&mut self, request: EngineRequest) {
        self.push_effect(Effect::Call {
            from: self.screen,
            request,
        });
    }

    /// Sends `action` to the engine for the open run, if any.
    pub(crate) fn send_user_action(&mut self, action: UserAction) {
        if let Some(state) = self.shared.get_run_state() {
            self.send_request(EngineRequest::ApplyAction {
                run: state.id.clone(),
                action,
            });
        }
    }

    pub(crate) fn open_shell(&mut self, task: TaskId) {
        if let Some(state) = self.shared.get_run_state() {
            self.push_effect(Effect::Shell(state.id.clone(), task));
        }
    }

    pub(crate) fn open_dialog(&mut self, dialog: Dialog) {
        self.push_request(ScreenRequest::OpenDialog(dialog));
    }

    pub(crate) fn show_screen(&mut self, screen: ScreenId, task: Option<TaskId>) {
        self.push_request(ScreenRequest::Show(screen, task));
    }

    /// Shows a notification.
    pub(crate) fn show_toast(&mut self, level: MessageLevel, text: impl Into<String>) {
        self.push_request(ScreenRequest::ShowToast(level, text.into()));
    }

    pub(crate) fn show_error(&mut self, error: &UserError) {
        let hint = error
            .hint
            .as_ref()
            .map(|hint| format!("\n{hint}"))
            .unwrap_or_default();
        self.show_toast(MessageLevel::Error, format!("{}{hint}", error.message));
    }
}
