//! The global actions, which are available on every screen.

use super::dialogs::{DialogAction, DialogOwner};
use super::help;
use super::model::Model;
use crate::base::text::to_single_line;
use crate::client::MessageLevel;
use crate::domain::run::{RunMode, RunState, RunStatus, TaskState, UserAction};
use crate::ipc::EngineRequest;
use crate::tui::component::dialog::Dialog;
use crate::tui::component::message::Effect;
use crate::tui::component::overlay::Overlay;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::SharedState;
use crate::tui::style::action::{Action, GlobalAction, KeymapSection};
use crate::tui::style::keymap::Binding;
use crate::tui::style::theme;

impl GlobalAction {
    pub fn is_enabled(self, shared: &SharedState) -> bool {
        let state = shared.get_run_state();
        let open_state =
            state.filter(|state| !matches!(state.mode, RunMode::Accepted | RunMode::Rejected));
        match self {
            Self::NextDecision => state.is_some_and(|state| !state.inbox.items.is_empty()),
            Self::Pause => open_state.is_some_and(|state| {
                state.status != RunStatus::Finished
                    && (state.is_live() || state.mode != RunMode::Active)
            }),
            Self::Stop => {
                state.is_some_and(|state| state.mode == RunMode::Active && state.is_live())
            }
            Self::Accept => state.is_some_and(|state| {
                let is_replaying = state.tasks.iter().any(|task| task.is_replaying());
                state.mode != RunMode::Rejected
                    && (state.status != RunStatus::Running || state.awaits_only_report())
                    && (is_replaying
                        || state
                            .history
                            .landed
                            .iter()
                            .any(|&task| !state.tasks[task].writes_document))
            }),
            Self::Stack => state.is_some_and(|state| {
                let has_landed_code =
                    |task: &TaskState| task.get_landed_commit().is_some() && !task.writes_document;
                state.mode != RunMode::Rejected && state.tasks.iter().any(has_landed_code)
            }),
            Self::AddTask => shared.can_add_task(),
            Self::Decisions => state.is_some_and(|state| !state.decision_log.is_empty()),
            Self::Reject => open_state.is_some(),
            _ => true,
        }
    }
}

impl Model {
    /// Returns the enabled bindings of the current screen, and the enabled global bindings.
    pub(crate) fn get_enabled_bindings(&self) -> (Vec<&Binding>, Vec<&Binding>) {
        let screen = self.screens.get_screen(self.current_screen);
        let shared = &self.shared;
        let screen_bindings = shared
            .keymap
            .iter_section_bindings(screen.get_keymap_section())
            .filter(|binding| screen.is_action_enabled(binding.action, shared));
        let is_enabled = |binding: &&Binding| matches!(binding.action, Action::Global(action) if action.is_enabled(shared));
        (
            screen_bindings.collect(),
            shared
                .keymap
                .iter_section_bindings(KeymapSection::Global)
                .filter(is_enabled)
                .filter(|_| !screen.is_typing())
                .collect(),
        )
    }

    pub(crate) fn handle_global_action(&mut self, global_action: GlobalAction) {
        if !global_action.is_enabled(&self.shared) {
            return self.show_toast(
                MessageLevel::Info,
                describe_disabled_action(global_action, &self.shared),
            );
        }
        let run_id = self.get_run_id().cloned().unwrap_or_else(|| "".into());
        let build_request = |action| EngineRequest::ApplyAction {
            run: run_id.clone(),
            action,
        };
        match global_action {
            GlobalAction::Runs => self.show_screen(ScreenId::Runs, None),
            GlobalAction::Spec => self.show_screen(ScreenId::Spec, None),
            GlobalAction::Gaps => self.show_screen(ScreenId::Gaps, None),
            GlobalAction::Plan => self.show_screen(ScreenId::Plan, None),
            GlobalAction::Agents => self.show_screen(ScreenId::Agents, None),
            GlobalAction::Inbox => self.show_screen(ScreenId::Inbox, None),
            GlobalAction::Review => self.show_screen(ScreenId::Review, None),
            GlobalAction::Trace => self.show_screen(ScreenId::Trace, None),
            GlobalAction::NextDecision if self.current_screen == ScreenId::Inbox => self
                .with_screens(ScreenId::Inbox, |screens, cx| {
                    screens.inbox.select_next_item(cx)
                }),
            GlobalAction::NextDecision => self.show_screen(ScreenId::Inbox, None),
            GlobalAction::Pause
                if self
                    .shared
                    .get_run_state()
                    .is_some_and(|state| state.mode == RunMode::Active) =>
            {
                self.send_request(build_request(UserAction::Pause))
            }
            GlobalAction::Pause => self.send_request(build_request(UserAction::Resume {
                settings: None,
                redo: None,
            })),
            GlobalAction::Accept => self.open_dialog_for_action(DialogAction::Accept(None)),
            GlobalAction::Stack => {
                self.show_toast(MessageLevel::Info, "Comparing the run with the remote");
                self.push_effect(Effect::PlanStack(run_id));
            }
            GlobalAction::AddTask => self.open_dialog_for_action(DialogAction::AddTask(None)),
            GlobalAction::Stop => {
                let question = format!(
                    "Interrupt every agent and check of run {run_id}? Their work is saved, and you can resume."
                );
                self.open_dialog(
                    Dialog::new_confirmation("Stop", question),
                    DialogAction::Call(Box::new(build_request(UserAction::Stop))),
                );
            }
            GlobalAction::Decisions => {
                let answers = self
                    .shared
                    .get_run_state()
                    .into_iter()
                    .flat_map(RunState::get_current_answers);
                let (decision_numbers, choices) = answers
                    .map(|(number, answer)| {
                        let (_, author) = answer.get_author();
                        (
                            number,
                            to_single_line(&format!(
                                "{} ({author}): {}",
                                answer.answer, answer.question
                            )),
                        )
                    })
                    .unzip();
                self.open_dialog(
                    Dialog::Pick {
                        title: "Decisions".into(),
                        choices,
                    },
                    DialogAction::Decisions(decision_numbers),
                );
            }
            GlobalAction::Reject => {
                let question = format!(
                    "Reject run {run_id} permanently? Your branch is not changed, and its work stays under refs."
                );
                self.open_dialog(
                    Dialog::new_confirmation("Reject", question),
                    DialogAction::Call(Box::new(build_request(UserAction::Reject { task: None }))),
                );
            }
            GlobalAction::Theme => {
                let choices = theme::BUILT_IN
                    .iter()
                    .map(|(name, _)| (*name).to_owned())
                    .collect();
                self.open_dialog(
                    Dialog::Choose {
                        title: "Theme".into(),
                        description: "To keep one, set `theme` in your config.".into(),
                        choices,
                    },
                    DialogAction::Theme,
                );
            }
            GlobalAction::Notifications => self.overlays.push((
                Overlay::from_lines("Notifications", help::format_notifications(self)),
                DialogOwner::App(DialogAction::Nothing),
            )),
            GlobalAction::Help => self.overlays.push((
                Overlay::from_lines("Keys", help::format_key_help(self)),
                DialogOwner::App(DialogAction::Nothing),
            )),
            GlobalAction::Palette => {
                let (screen_bindings, global_bindings) = self.get_enabled_bindings();
                let mut bindings: Vec<Binding> = screen_bindings
                    .into_iter()
                    .chain(global_bindings)
                    .cloned()
                    .collect();
                // Sort the screen switches last, because the header already shows their keys.
                bindings.sort_by_key(|binding| {
                    ScreenId::ALL
                        .iter()
                        .any(|id| binding.action == id.get_switch_action().into())
                });
                self.overlays.push((
                    Overlay::new_palette(&bindings, &self.shared),
                    DialogOwner::App(DialogAction::Palette(bindings)),
                ));
            }
            GlobalAction::Quit => self.push_effect(Effect::Quit),
        }
    }
}

fn describe_disabled_action(action: GlobalAction, shared: &SharedState) -> String {
    match (shared.get_run_state(), action) {
        (_, GlobalAction::NextDecision) => "Nothing needs you".to_owned(),
        (None, _) => "No run is open".to_owned(),
        (_, GlobalAction::Decisions) => "No agent's question has been answered yet".to_owned(),
        (Some(state), GlobalAction::Stack) if state.mode != RunMode::Rejected => {
            "No task has landed yet".to_owned()
        }
        (Some(state), GlobalAction::Accept) if state.history.landed.is_empty() => {
            "Nothing has landed that you have not accepted".to_owned()
        }
        (Some(state), _) => format!("Run {} is {}", state.id, state.status.as_str()),
    }
}
