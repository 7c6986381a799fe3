//! The application's own dialogs, and the handlers of their answers.

use super::model::Model;
use crate::base::id::{ItemId, TaskId};
use crate::base::text::{capitalize_first_letter, format_count};
use crate::client::stack::StackPlan;
use crate::client::{MessageLevel, RunDraft, questions};
use crate::domain::run::{DocumentKind, Resolution, ReviewFlagKind, RunState, UserAction};
use crate::ipc::{AcceptOptions, EngineRequest, EngineResponse, ErrorCode, UserError};
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::component::message::Effect;
use crate::tui::component::overlay::Overlay;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::style::action::{Action, GlobalAction};
use crate::tui::style::keymap::Binding;
use crate::tui::style::theme;

/// The operation to execute when an application dialog is answered.
pub(crate) enum DialogAction {
    Nothing,
    Palette(Vec<Binding>),
    Theme,
    AddTask(Option<TaskId>),
    Accept(Option<TaskId>),
    /// The decision number of each choice.
    Decisions(Vec<usize>),
    Overrule(usize),
    Launch(Box<RunDraft>),
    Stack(Box<StackPlan>),
    Call(Box<EngineRequest>),
}

/// The recipient of an overlay's answer.
pub(crate) enum DialogOwner {
    Screen(ScreenId),
    App(DialogAction),
}

impl Model {
    pub(crate) fn open_dialog_for_action(&mut self, action: DialogAction) {
        let Some(state) = self.shared.get_run_state() else {
            return;
        };
        let dialog = match &action {
            DialogAction::AddTask(Some(dependency)) => {
                Dialog::from_question(&questions::TASK, &format!("It comes after {dependency}."))
            }
            DialogAction::AddTask(None) => Dialog::from_question(&questions::TASK, ""),
            DialogAction::Overrule(decision_number) => {
                let Some(answer) = state.decision_log.get(decision_number - 1) else {
                    return;
                };
                let citation = answer
                    .citation
                    .as_ref()
                    .map(|citation| format!("\nThe stand-in cited: {citation}"));
                let description = format!(
                    "{} asked: {}\nThe answer: {}{}",
                    answer.task,
                    answer.question,
                    answer.answer,
                    citation.unwrap_or_default()
                );
                Dialog::from_question(&questions::NEW_ANSWER, &description)
            }
            DialogAction::Accept(task) => {
                let unsent_count = self.screens.count_unsent_comments(&self.shared);
                Dialog::new_confirmation(
                    "Accept",
                    format_accept_prompt(state, task.as_ref(), unsent_count),
                )
            }
            _ => return,
        };
        self.open_dialog(dialog, action);
    }

    pub(crate) fn launch_run(&mut self, mut draft: RunDraft) {
        if let Some(detected_settings) = draft.unconfirmed.take() {
            self.open_dialog(
                Dialog::from_question(&questions::USE_DETECTED, &detected_settings),
                DialogAction::Launch(Box::new(draft)),
            );
        } else if draft.lacks_checks {
            self.open_dialog(
                Dialog::from_question(&questions::CHECKS, ""),
                DialogAction::Launch(Box::new(draft)),
            );
        } else {
            self.send_request(EngineRequest::Start(Box::new(draft.request)));
        }
    }

    /// Shows `stack`, and asks for confirmation before pushing it. The result arrives
    /// asynchronously, so no overlay opens while another overlay or a text field has the keyboard
    /// focus.
    pub(crate) fn show_stack(&mut self, stack: Box<StackPlan>) {
        let text = stack.to_string();
        let needs_confirmation = stack.has_work() && !stack.published;
        if !self.overlays.is_empty() || self.screens.get_screen(self.current_screen).is_typing() {
            let key_label = self.shared.keymap.get_key_label(GlobalAction::Stack);
            let reminder =
                format!("The stack is not pushed yet. Press {key_label} again to see it.");
            self.show_toast(
                MessageLevel::Info,
                if needs_confirmation { reminder } else { text },
            );
        } else if needs_confirmation {
            self.open_dialog(
                Dialog::from_question(&questions::PUSH, &text),
                DialogAction::Stack(stack),
            );
        } else {
            let pager = Overlay::new_pager("Stack", &text);
            self.overlays
                .push((pager, DialogOwner::App(DialogAction::Nothing)));
        }
    }

    pub(crate) fn handle_dialog_answer(
        &mut self,
        dialog_action: DialogAction,
        answer: DialogAnswer,
    ) {
        let run = self.get_run_id().cloned();
        match (dialog_action, answer, run) {
            (DialogAction::Palette(bindings), DialogAnswer::Picked(index), _) => {
                match bindings[index].action {
                    Action::Global(action) => self.handle_global_action(action),
                    action => self.with_screen(self.current_screen, |screen, cx| {
                        screen.handle_action(action, cx)
                    }),
                }
            }
            (DialogAction::Theme, DialogAnswer::Picked(index), _) => {
                self.push_effect(Effect::LoadTheme(theme::BUILT_IN[index].0.to_owned()))
            }
            (DialogAction::AddTask(dependency), answer, Some(run))
                if let Some(text) = answer.to_answer_value(&questions::TASK) =>
            {
                self.send_request(EngineRequest::ApplyAction {
                    run,
                    action: UserAction::Add {
                        text: text.into_text(),
                        after: dependency.into_iter().collect(),
                    },
                });
            }
            (DialogAction::Decisions(decision_numbers), DialogAnswer::Picked(index), _) => {
                self.open_dialog_for_action(DialogAction::Overrule(decision_numbers[index]))
            }
            (DialogAction::Overrule(number), answer, Some(run))
                if let Some(answer) = answer.to_answer_value(&questions::NEW_ANSWER) =>
            {
                self.send_request(EngineRequest::ApplyAction {
                    run,
                    action: UserAction::Overrule {
                        number,
                        answer: answer.into_text(),
                    },
                })
            }
            (DialogAction::Accept(task), DialogAnswer::Yes, Some(run)) => {
                self.send_request(EngineRequest::Accept {
                    run,
                    options: AcceptOptions {
                        task,
                        ..AcceptOptions::default()
                    },
                })
            }
            (DialogAction::Launch(mut draft), answer, _) => {
                if answer != DialogAnswer::Yes
                    && let Some(checks) = answer.to_answer_value(&questions::CHECKS)
                {
                    draft.set_checks(checks.into_list());
                }
                self.launch_run(*draft);
            }
            (DialogAction::Stack(stack), DialogAnswer::Yes, _) => {
                self.show_toast(MessageLevel::Info, "Pushing the stack");
                self.push_effect(Effect::PublishStack(stack));
            }
            (DialogAction::Call(request), DialogAnswer::Yes, _) => self.send_request(*request),
            _ => {}
        }
    }

    pub(crate) fn handle_reply(
        &mut self,
        request: EngineRequest,
        result: Result<EngineResponse, UserError>,
    ) {
        match (request, result) {
            (_, Ok(EngineResponse::Started { run })) => self.push_effect(Effect::OpenRun(run)),
            (_, Ok(_)) => {}
            (EngineRequest::Start(mut start_request), Err(error))
                if error.code == ErrorCode::NoCommit && !start_request.first_commit =>
            {
                start_request.first_commit = true;
                let dialog = Dialog::from_question(
                    &questions::FIRST_COMMIT,
                    &format!("{}.", capitalize_first_letter(&error.message)),
                );
                self.open_dialog(
                    dialog,
                    DialogAction::Call(Box::new(EngineRequest::Start(start_request))),
                );
            }
            (EngineRequest::Accept { run, options }, Err(error))
                if error.code == ErrorCode::AnswerNeeded =>
            {
                let request = EngineRequest::Accept {
                    run,
                    options: AcceptOptions {
                        confirmed: true,
                        ..options
                    },
                };
                self.open_dialog(
                    Dialog::from_question(
                        &questions::MOVE,
                        &format!("Warning: {}.", error.message),
                    ),
                    DialogAction::Call(Box::new(request)),
                );
            }
            (_, Err(error)) => {
                self.with_screens(self.current_screen, |_, cx| cx.show_error(&error))
            }
        }
    }

    /// Sends `request` for the screen `sender`. Asks for confirmation first if it approves a
    /// document that has unsaved edits.
    pub(crate) fn send_screen_request(&mut self, sender: Option<ScreenId>, request: EngineRequest) {
        let is_unsaved = |item: &ItemId| {
            let has_gate = |&kind: &DocumentKind| {
                self.shared
                    .find_document_gate(kind)
                    .is_some_and(|gate| gate.id == *item)
            };
            [DocumentKind::Spec, DocumentKind::Plan]
                .into_iter()
                .filter(has_gate)
                .any(|kind| self.screens.is_unsaved(kind))
        };
        match &request {
            EngineRequest::ApplyAction {
                action:
                    UserAction::Resolve {
                        item,
                        resolution: Resolution::Approved,
                    },
                ..
            } if is_unsaved(item) => {
                let question = "It has edits that you have not saved. Approve it without them?";
                self.open_dialog(
                    Dialog::new_confirmation("Approve", question),
                    DialogAction::Call(Box::new(request)),
                );
            }
            _ => self.push_effect(Effect::Call {
                from: sender,
                request,
            }),
        }
    }

    pub(crate) fn open_dialog(&mut self, dialog: Dialog, action: DialogAction) {
        self.overlays.push((
            Overlay::from_dialog(dialog, &self.shared),
            DialogOwner::App(action),
        ));
    }

    pub(crate) fn send_request(&mut self, request: EngineRequest) {
        self.push_effect(Effect::Call {
            from: None,
            request,
        });
    }
}

/// Returns the confirmation prompt for an accept, with warnings about omitted tasks, unsent
/// comments and review flags.
fn format_accept_prompt(
    state: &RunState,
    only_task: Option<&TaskId>,
    unsent_count: usize,
) -> String {
    let branch = state
        .definition
        .branch
        .as_deref()
        .unwrap_or("your checkout");
    let mut text = match only_task {
        Some(task) => format!("Bring {task}, with what it depends on, onto {branch}?"),
        None => format!(
            "Bring {} onto {branch}?",
            format_count(state.history.landed.len(), "commit")
        ),
    };
    let unlanded_tasks = (0..state.tasks.len()).filter(|&task| !state.tasks[task].is_landed());
    let unlanded_tasks =
        Vec::from_iter(unlanded_tasks.map(|task| state.get_task(task).id.as_str()));
    if only_task.is_none() && !unlanded_tasks.is_empty() {
        text += &format!(
            "\nOmitted because not landed: {}.",
            unlanded_tasks.join(", ")
        );
    }
    if unsent_count > 0 {
        text += &format!(
            "\n! Review has {} that you have not sent.",
            format_count(unsent_count, "comment")
        );
    }
    for &index in &state.history.landed {
        for flag in state
            .get_flags(index)
            .iter()
            .filter(|flag| flag.kind != ReviewFlagKind::Undeclared)
        {
            text += &format!(
                "\n! {} {}: {}",
                state.get_task(index).id,
                flag.kind.as_str(),
                flag.path
            );
        }
    }
    text
}
