//! The TUI's state and its message dispatch.

use std::collections::VecDeque;
use std::path::PathBuf;

use crossterm::event::{Event as Input, KeyEvent, KeyEventKind, MouseEvent};
use ratatui::layout::Size;

use super::dialogs::{DialogAction, DialogOwner};
use super::header;
use crate::base::id::{RunId, TaskId};
use crate::base::text::strip_control_characters;
use crate::client::{MessageLevel, RunDraft, format_event};
use crate::domain::run::{Event, EventRecord, Millis, RunState, RunStatus};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::message::{Effect, Message, ScreenRequest};
use crate::tui::component::overlay::{Overlay, OverlayResult};
use crate::tui::component::screen::Screen;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::{OpenRun, SharedState};
use crate::tui::component::widgets;
use crate::tui::screens::{Screens, get_job_owner};
use crate::tui::style::action::{Action, GlobalAction, InboxAction, KeymapSection};
use crate::tui::style::keymap::Keymap;
use crate::tui::style::theme::Theme;

/// Display time of a notification. An error notification remains visible until the next key press.
pub(crate) const TOAST_DURATION: Millis = 6_000;
const MAX_TOAST_HISTORY: usize = 200;

/// The run and screen that the TUI shows at startup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StartupTarget {
    /// The most recent active run, if any.
    Active,
    Run(RunId),
    /// The Review screen, with the given task selected.
    Review(RunId, Option<TaskId>),
    /// The task's pane, attached. Detaching exits the TUI.
    Attached(RunId, TaskId),
}

pub struct Model {
    pub(crate) shared: SharedState,
    pub(crate) screens: Screens,
    pub(crate) current_screen: ScreenId,
    pub(crate) overlays: Vec<(Overlay, DialogOwner)>,
    /// Notifications, oldest first.
    pub(crate) toasts: VecDeque<Toast>,
    effects: Vec<Effect>,
}

pub(crate) struct Toast {
    pub level: MessageLevel,
    pub text: String,
    pub created_at: Millis,
    pub is_visible: bool,
}

impl Model {
    pub fn new(checkout: PathBuf, size: Size, attached_task: Option<TaskId>) -> Self {
        let shared = SharedState {
            theme: Theme::default(),
            keymap: Keymap::default(),
            size,
            now: 0,
            checkout,
            run: None,
            draft: None,
            spec: None,
            open_count: 0,
            connection_count: 0,
        };
        let screens = Screens::new(attached_task);
        Self {
            shared,
            screens,
            current_screen: ScreenId::Runs,
            overlays: Vec::new(),
            toasts: VecDeque::new(),
            effects: Vec::new(),
        }
    }

    pub fn handle_message(&mut self, now: Millis, message: Message) -> Vec<Effect> {
        self.shared.now = now;
        for toast in self
            .toasts
            .iter_mut()
            .filter(|toast| toast.level != MessageLevel::Error)
        {
            toast.is_visible &= now < toast.created_at + TOAST_DURATION;
        }
        match message {
            Message::Terminal(input) => self.handle_input(input),
            Message::RunOpened(state) => self.open_run(*state),
            Message::Records(run, records) => self.apply_records(&run, &records),
            Message::DraftOpened(draft) => self.open_draft(*draft),
            Message::BriefDrafted(draft) => self.launch_run(*draft),
            Message::Stack(stack) => self.show_stack(stack),
            Message::Connected => {
                self.shared.connection_count += 1;
                self.refresh_current_screen();
            }
            Message::Replied {
                to: Some(id),
                request,
                result,
            } => self.with_screen(id, |screen, cx| screen.handle_reply(*request, result, cx)),
            Message::Replied {
                to: None,
                request,
                result,
            } => self.handle_reply(*request, result),
            Message::Engine(message) => self.with_screens(ScreenId::Agents, |screens, cx| {
                screens.agents.handle_engine_message(message, cx)
            }),
            Message::JobFinished(result) => self
                .with_screens(get_job_owner(&result), |screens, cx| {
                    screens.dispatch_job_result(result, cx)
                }),
            Message::ThemeLoaded(mut theme) => {
                theme.colourless = self.shared.theme.colourless;
                self.shared.theme = *theme;
                self.refresh_current_screen();
            }
            Message::ProgramExited(text) => {
                let screen = self.screens.get_screen(self.current_screen);
                let keymap = &self.shared.keymap;
                let key_label = keymap.get_key_label(InboxAction::CheckAsIs);
                let hint = (self.current_screen == ScreenId::Inbox
                    && screen.is_action_enabled(InboxAction::CheckAsIs.into(), &self.shared))
                .then(|| format!("\nPress {key_label} to check it as it is."));
                if let Some(text) = text {
                    self.show_toast(MessageLevel::Success, text + &hint.unwrap_or_default());
                }
                self.refresh_current_screen();
            }
            Message::Error(error) => {
                self.with_screens(self.current_screen, |_, cx| cx.show_error(&error))
            }
            Message::Show(screen, task) => self.show_screen(screen, task),
            Message::Tick => self.refresh_current_screen(),
        }
        std::mem::take(&mut self.effects)
    }

    /// Returns the time of the next redraw that needs no input: a toast expiry, or the next full
    /// minute while a run is active.
    pub fn get_next_tick(&self) -> Option<Millis> {
        let toast_expiries = self
            .toasts
            .iter()
            .filter(|toast| toast.is_visible && toast.level != MessageLevel::Error)
            .map(|toast| toast.created_at + TOAST_DURATION);
        let next_minute = self
            .shared
            .get_run_state()
            .filter(|state| state.is_live())
            .map(|_| (self.shared.now / 60_000 + 1) * 60_000);
        toast_expiries.chain(next_minute).min()
    }

    /// Returns the id of the open run.
    pub fn get_run_id(&self) -> Option<&RunId> {
        self.shared.get_run_state().map(|state| &state.id)
    }

    fn handle_input(&mut self, input: Input) {
        match input {
            Input::Resize(width, height) => {
                self.shared.size = Size::new(width, height);
                self.refresh_current_screen();
            }
            Input::Key(key) if key.kind == KeyEventKind::Release => {}
            input if !self.overlays.is_empty() => self.forward_to_overlay(&input),
            Input::Key(key) => self.handle_key(key),
            Input::Mouse(mouse) => self.handle_mouse(mouse),
            other => self.with_screen(self.current_screen, |screen, cx| {
                screen.handle_other_event(other, cx)
            }),
        }
    }

    fn handle_key(&mut self, key: KeyEvent) {
        for toast in self
            .toasts
            .iter_mut()
            .filter(|toast| toast.level == MessageLevel::Error)
        {
            toast.is_visible = false;
        }
        let screen = self.screens.get_screen(self.current_screen);
        let keymap = &self.shared.keymap;
        let screen_action = keymap
            .find_actions(screen.get_keymap_section(), key)
            .find(|&action| screen.is_action_enabled(action, &self.shared));
        let global_action = keymap.find_actions(KeymapSection::Global, key).next();
        if let Some(action) = screen_action {
            self.with_screen(self.current_screen, |screen, cx| {
                screen.handle_action(action, cx)
            });
        } else if screen.is_typing() {
            self.with_screen(self.current_screen, |screen, cx| screen.handle_key(key, cx));
        } else if let Some(step) = keymap.find_navigation_action(key) {
            self.with_screen(self.current_screen, |screen, cx| {
                screen.handle_navigation(step, cx)
            });
        } else if let Some(Action::Global(action)) = global_action {
            self.handle_global_action(action);
        }
    }

    fn handle_mouse(&mut self, mouse: MouseEvent) {
        match widgets::get_click_position(mouse)
            .and_then(|position| header::find_tab_at(&self.shared, position))
        {
            Some(tab) => self.show_screen(tab, None),
            None => self.with_screen(self.current_screen, |screen, cx| {
                screen.handle_mouse(mouse, cx)
            }),
        }
    }

    fn forward_to_overlay(&mut self, input: &Input) {
        let Some((mut overlay, owner)) = self.overlays.pop() else {
            return;
        };
        match (overlay.handle_input(input, &self.shared), owner) {
            (OverlayResult::KeepOpen, owner) => self.overlays.push((overlay, owner)),
            (OverlayResult::Close, _) => {}
            (OverlayResult::Answer(answer), DialogOwner::Screen(id)) => {
                self.with_screen(id, |screen, cx| screen.handle_answer(answer, cx))
            }
            (OverlayResult::Answer(answer), DialogOwner::App(action)) => {
                self.handle_dialog_answer(action, answer)
            }
        }
    }

    fn open_run(&mut self, state: RunState) {
        if self.get_run_id() == Some(&state.id) {
            self.shared.run = Some(OpenRun::new(state));
            return self.refresh_current_screen();
        }
        let spec_path = state.get_spec_file();
        self.set_open_subject(Some(OpenRun::new(state)), None, spec_path, ScreenId::Agents);
    }

    fn open_draft(&mut self, draft: RunDraft) {
        let spec_path = draft
            .request
            .spec
            .as_ref()
            .map(|spec_path| spec_path.path.clone());
        self.set_open_subject(None, Some(draft), spec_path, ScreenId::Plan);
    }

    fn set_open_subject(
        &mut self,
        run: Option<OpenRun>,
        draft: Option<RunDraft>,
        spec_path: Option<PathBuf>,
        screen: ScreenId,
    ) {
        self.with_screen(self.current_screen, |screen, cx| screen.handle_leave(cx));
        self.shared.run = run;
        self.shared.draft = draft;
        self.shared.spec = spec_path;
        self.shared.open_count += 1;
        self.current_screen = screen;
        self.refresh_current_screen();
    }

    fn apply_records(&mut self, run_id: &RunId, records: &[EventRecord]) {
        let Some(run) = self
            .shared
            .run
            .as_mut()
            .filter(|run| run.state.id == *run_id)
        else {
            return;
        };
        let had_plan = !run.state.listed_plan.tasks.is_empty();
        let mut notifications = Vec::new();
        for record in records {
            run.state.apply_record(record);
            notifications.extend(format_notification(&run.state, record));
        }
        run.task_states = run.state.get_task_statuses();
        let is_plan_approved = !had_plan
            && !run.state.listed_plan.tasks.is_empty()
            && run.state.inbox.items.is_empty();
        self.shared.spec = run.state.get_spec_file().or(self.shared.spec.take());
        if let Some((_, text, _)) = notifications
            .iter()
            .find(|(.., notifies_desktop)| *notifies_desktop)
        {
            self.effects.push(Effect::Notify(text.clone()));
        }
        for (level, text, _) in notifications {
            self.show_toast(level, text);
        }
        // The user has just approved the plan and the inbox is empty, so switch to the Agents
        // screen.
        if is_plan_approved && self.current_screen == ScreenId::Inbox {
            self.show_screen(ScreenId::Agents, None);
        }
        self.refresh_current_screen();
    }

    pub(crate) fn show_screen(&mut self, id: ScreenId, task: Option<TaskId>) {
        if id != self.current_screen {
            self.with_screen(self.current_screen, |screen, cx| screen.handle_leave(cx));
            self.current_screen = id;
            self.refresh_current_screen();
        }
        if let Some(task) = task {
            self.with_screen(id, |screen, cx| screen.select_task(&task, cx));
        }
    }

    fn refresh_current_screen(&mut self) {
        self.with_screen(self.current_screen, |screen, cx| screen.refresh_state(cx));
    }

    /// Lets the current screen save its state before exit, and returns the resulting effects.
    pub fn leave_current_screen(&mut self) -> Vec<Effect> {
        self.with_screen(self.current_screen, |screen, cx| screen.handle_leave(cx));
        std::mem::take(&mut self.effects)
    }

    pub(crate) fn with_screen(
        &mut self,
        id: ScreenId,
        operation: impl FnOnce(&mut dyn Screen, &mut ScreenContext),
    ) {
        self.with_screens(id, |screens, cx| operation(screens.get_screen_mut(id), cx));
    }

    pub(crate) fn with_screens(
        &mut self,
        id: ScreenId,
        operation: impl FnOnce(&mut Screens, &mut ScreenContext),
    ) {
        let mut cx = ScreenContext::new(&self.shared, Some(id));
        operation(&mut self.screens, &mut cx);
        for effect in cx.effects {
            match effect {
                Effect::App(request) => self.handle_screen_request(id, request),
                Effect::Call { from, request } => self.send_screen_request(from, request),
                effect => self.effects.push(effect),
            }
        }
    }

    fn handle_screen_request(&mut self, sender: ScreenId, request: ScreenRequest) {
        match request {
            ScreenRequest::ShowToast(level, text) => self.show_toast(level, text),
            ScreenRequest::OpenDialog(dialog) => self.overlays.push((
                Overlay::from_dialog(dialog, &self.shared),
                DialogOwner::Screen(sender),
            )),
            ScreenRequest::Show(id, task) => self.show_screen(id, task),
            ScreenRequest::Launch(draft) => self.launch_run(*draft),
            ScreenRequest::AddTask(dependency) => {
                self.open_dialog_for_action(DialogAction::AddTask(dependency))
            }
            ScreenRequest::Accept(task) => self.open_dialog_for_action(DialogAction::Accept(task)),
            ScreenRequest::RejectRun => self.handle_global_action(GlobalAction::Reject),
            ScreenRequest::OpenSpec(path) => {
                self.set_open_subject(None, None, Some(path), ScreenId::Spec)
            }
            ScreenRequest::Revise(draft) => {
                let run = self.shared.run.take();
                self.set_open_subject(
                    run,
                    draft.map(|draft| *draft),
                    self.shared.spec.clone(),
                    ScreenId::Plan,
                );
            }
            ScreenRequest::UpdateDraft(draft) => self.shared.draft = Some(*draft),
        }
    }

    pub(crate) fn push_effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(crate) fn show_toast(&mut self, level: MessageLevel, text: impl AsRef<str>) {
        let text = strip_control_characters(text.as_ref());
        self.toasts
            .retain(|toast| !(toast.is_visible && toast.text == text));
        self.toasts.push_back(Toast {
            level,
            text,
            created_at: self.shared.now,
            is_visible: true,
        });
        if self.toasts.len() > MAX_TOAST_HISTORY {
            self.toasts.pop_front();
        }
    }
}

/// Returns the notification for `record`, if any: its level, its text, and whether it also triggers
/// a desktop notification.
fn format_notification(
    state: &RunState,
    record: &EventRecord,
) -> Option<(MessageLevel, String, bool)> {
    match &record.event {
        Event::RunStatusChanged {
            status: RunStatus::Finished,
        } if state.pending_accept.is_none() && !state.history.landed.is_empty() => Some((
            MessageLevel::Success,
            format!(
                "Run {} has finished, and is ready to review and accept",
                state.id
            ),
            true,
        )),
        Event::Accepted { commit, .. } => Some((
            MessageLevel::Success,
            format!("Accepted, up to {}", commit.to_short_hash()),
            false,
        )),
        Event::AcceptRefused { reason } => Some((
            MessageLevel::Error,
            format!("Nothing was accepted: {reason}"),
            false,
        )),
        Event::ItemOpened { item } => {
            let task_prefix = item
                .get_request_id()
                .and(item.task.as_ref())
                .map(|task| format!("{task}: "))
                .unwrap_or_default();
            Some((
                MessageLevel::ActionRequired,
                crate::base::text::truncate_to_width(
                    &crate::base::text::to_single_line(&format!("{task_prefix}{}", item.text)),
                    140,
                ),
                true,
            ))
        }
        Event::NoticeLogged { .. }
        | Event::UsageLimitReached { .. }
        | Event::RunStopped { .. }
        | Event::RunPaused
        | Event::HistoryTruncated { .. } => format_event(state, &record.event, record.timestamp)
            .map(|message| (message.level, message.text, false)),
        _ => None,
    }
}
