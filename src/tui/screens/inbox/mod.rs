//! The Inbox screen: the pending decisions and their evidence.

mod checklist;
mod evidence;
mod view;

use crossterm::event::MouseEvent;
use ratatui::Frame;

use crate::base::id::{ItemId, TaskId};
use crate::client::MessageLevel;
use crate::domain::run::{InboxItem, InboxItemKind, InboxSubject, Millis, Resolution};
use crate::domain::{gate, run};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::component::screen::Screen;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::jobs::gate_diff::GateDiffResult;
use crate::tui::style::action::{Action, InboxAction, KeymapSection, NavigationAction};
use checklist::ChecklistView;
use evidence::EvidenceView;

/// How long actions are ignored after the selected item is removed externally, so that a key press
/// intended for it does not resolve the next item.
const INPUT_IGNORE_DURATION: Millis = 600;

/// The open dialog for a gate's checklist.
enum ChecklistDialog {
    /// Selects the item to add evidence to.
    Complete(Vec<gate::ChecklistItem>),
    /// Enters the evidence for the item with this id.
    Evidence(String),
    /// Selects the item to undo.
    Undo(Vec<gate::ChecklistItem>),
}

#[derive(Default)]
pub(crate) struct InboxScreen {
    selected: Option<ItemId>,
    evidence: EvidenceView,
    /// The item that the user last resolved.
    last_resolved: Option<ItemId>,
    ignore_input_until: Millis,
    /// The item of the open dialog. The selection may change before the dialog is answered.
    dialog_item: Option<InboxItem>,
    checklist_dialog: Option<ChecklistDialog>,
    /// Whether the evidence panel shows the checklist and its verdicts.
    shows_verdicts: bool,
}

fn get_inbox_items(shared: &SharedState) -> &[InboxItem] {
    shared
        .get_run_state()
        .map_or(&[], |state| &state.inbox.items)
}

/// Returns the label of `action` for `item`, if `action` is one of the item's choices.
fn get_choice_label(item: &InboxItem, action: InboxAction) -> Option<&'static str> {
    let [approve, answer, deny] = item.get_choices();
    match action {
        InboxAction::Approve => approve,
        InboxAction::Answer => answer,
        InboxAction::Deny => deny,
        _ => None,
    }
}

impl InboxScreen {
    fn get_selected_index(&self, shared: &SharedState) -> Option<usize> {
        get_inbox_items(shared)
            .iter()
            .position(|item| Some(&item.id) == self.selected.as_ref())
    }

    fn get_selected_item<'a>(&self, shared: &'a SharedState) -> Option<&'a InboxItem> {
        Some(&get_inbox_items(shared)[self.get_selected_index(shared)?])
    }

    pub(crate) fn select_next_item(&mut self, cx: &mut ScreenContext) {
        let next_index = self
            .get_selected_index(cx.shared)
            .map_or(0, |index| (index + 1) % get_inbox_items(cx.shared).len());
        self.select_item(next_index, cx);
    }

    pub(crate) fn handle_job_result(&mut self, result: GateDiffResult, cx: &mut ScreenContext) {
        if self.selected.as_ref() == Some(&result.item) && !self.shows_verdicts {
            self.evidence.apply_diff_result(result, cx);
        }
    }

    fn select_item(&mut self, index: usize, cx: &mut ScreenContext) {
        let item = get_inbox_items(cx.shared).get(index);
        if item.map(|item| &item.id) != self.selected.as_ref() {
            self.selected = item.map(|item| item.id.clone());
            self.shows_verdicts = false;
            self.evidence = item
                .map(|item| EvidenceView::from_item(item, cx))
                .unwrap_or_default();
        }
    }

    fn resolve_item(&mut self, item: &InboxItem, resolution: Resolution, cx: &mut ScreenContext) {
        self.last_resolved = Some(item.id.clone());
        cx.send_user_action(run::UserAction::Resolve {
            item: item.id.clone(),
            resolution,
        });
    }

    fn open_item_dialog(&mut self, item: &InboxItem, dialog: Dialog, cx: &mut ScreenContext) {
        self.dialog_item = Some(item.clone());
        self.checklist_dialog = None;
        cx.open_dialog(dialog);
    }

    fn open_checklist_picker(&mut self, item: &InboxItem, is_undo: bool, cx: &mut ScreenContext) {
        let Some(checklist) = ChecklistView::from_item(item, cx.shared) else {
            return;
        };
        let (title, items, create_dialog): (_, _, fn(_) -> _) = if is_undo {
            (
                "Undo which item?",
                checklist.list_undoable_items(),
                ChecklistDialog::Undo,
            )
        } else {
            (
                "Evidence for which item?",
                checklist.list_completable_items(),
                ChecklistDialog::Complete,
            )
        };
        let choices = items
            .iter()
            .map(|item| format!("{}  {}", item.id, item.text))
            .collect();
        self.open_item_dialog(
            item,
            Dialog::Pick {
                title: title.into(),
                choices,
            },
            cx,
        );
        self.checklist_dialog = Some(create_dialog(items.into_iter().cloned().collect()));
    }

    fn apply_checklist_answer(
        &mut self,
        gate: &InboxItem,
        dialog: ChecklistDialog,
        answer: DialogAnswer,
        cx: &mut ScreenContext,
    ) {
        let Some(task) = gate.task.clone() else {
            return;
        };
        let action = match (&dialog, answer) {
            (ChecklistDialog::Complete(items), DialogAnswer::Picked(index))
                if let Some(item) = items.get(index) =>
            {
                let description = format!("{}. How do you know?", item.text);
                self.open_item_dialog(gate, Dialog::new_text_input("Evidence", description), cx);
                self.checklist_dialog = Some(ChecklistDialog::Evidence(item.id.clone()));
                return;
            }
            (ChecklistDialog::Evidence(item), DialogAnswer::Text(evidence)) => {
                run::UserAction::Complete {
                    task,
                    item: item.clone(),
                    evidence,
                }
            }
            (ChecklistDialog::Undo(items), DialogAnswer::Picked(index))
                if let Some(item) = items.get(index) =>
            {
                run::UserAction::Undo {
                    task,
                    item: item.id.clone(),
                }
            }
            _ => return,
        };
        self.last_resolved = Some(gate.id.clone());
        cx.send_user_action(action);
    }

    fn toggle_verdicts(&mut self, item: &InboxItem, cx: &mut ScreenContext) {
        self.shows_verdicts = !self.shows_verdicts;
        self.evidence =
            match ChecklistView::from_item(item, cx.shared).filter(|_| self.shows_verdicts) {
                Some(checklist) => EvidenceView::from_text(&checklist.format_full_text()),
                None => EvidenceView::from_item(item, cx),
            };
    }

    fn open_text_dialog(&mut self, item: &InboxItem, cx: &mut ScreenContext) {
        let title =
            crate::base::text::capitalize_first_letter(item.get_choices()[1].unwrap_or_default());
        self.open_item_dialog(item, Dialog::new_text_input(title, &item.text), cx);
    }

    fn deny_item(&mut self, item: &InboxItem, cx: &mut ScreenContext) {
        let (
            InboxSubject::Task | InboxSubject::Omitted | InboxSubject::Stalled { .. },
            Some(task),
            Some(state),
        ) = (&item.subject, &item.task, cx.shared.get_run_state())
        else {
            return self.resolve_item(item, Resolution::Denied(String::new()), cx);
        };
        let dependents = state
            .graph
            .get_index(task)
            .map(|index| state.graph.list_descendants(index))
            .unwrap_or_default();
        let dependent_ids: Vec<&str> = dependents
            .iter()
            .map(|&index| state.get_task(index).id.as_str())
            .collect();
        let dependents_suffix = if dependent_ids.is_empty() {
            String::new()
        } else {
            format!(
                ", and with it {}",
                crate::base::text::truncate_to_width(&dependent_ids.join(", "), 300)
            )
        };
        self.open_item_dialog(
            item,
            Dialog::new_confirmation(
                "Drop",
                format!("Drop {task}{dependents_suffix}? The work stays under refs."),
            ),
            cx,
        );
    }
}

impl Screen for InboxScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        KeymapSection::Inbox
    }

    fn is_action_enabled(&self, action: Action, shared: &SharedState) -> bool {
        let (Some(item), Action::Inbox(action)) = (self.get_selected_item(shared), action) else {
            return false;
        };
        match action {
            InboxAction::Approve | InboxAction::Answer | InboxAction::Deny => {
                get_choice_label(item, action).is_some()
            }
            InboxAction::Shell | InboxAction::Watch => item.task.is_some(),
            InboxAction::AllowForRun => item.get_kind() == InboxItemKind::Permission,
            InboxAction::CheckAsIs => {
                matches!(item.subject, InboxSubject::Task | InboxSubject::Omitted)
            }
            InboxAction::Complete => ChecklistView::from_item(item, shared)
                .is_some_and(|checklist| !checklist.list_completable_items().is_empty()),
            InboxAction::Undo => ChecklistView::from_item(item, shared)
                .is_some_and(|checklist| !checklist.list_undoable_items().is_empty()),
            InboxAction::Verdicts => ChecklistView::from_item(item, shared).is_some(),
        }
    }

    fn get_footer_hint(&self, action: Action, shared: &SharedState) -> Option<&'static str> {
        let Action::Inbox(action) = action else {
            return None;
        };
        get_choice_label(self.get_selected_item(shared)?, action)
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        let (Some(item), Action::Inbox(action)) = (self.get_selected_item(cx.shared), action)
        else {
            return;
        };
        if cx.shared.now < self.ignore_input_until {
            return cx.show_toast(
                MessageLevel::Warning,
                "The key was ignored, because the selected item had just been removed",
            );
        }
        match (action, item.task.clone()) {
            (InboxAction::Approve, _) => self.resolve_item(item, Resolution::Approved, cx),
            (InboxAction::AllowForRun, _) => self.resolve_item(item, Resolution::ForRun, cx),
            (InboxAction::Complete | InboxAction::Undo, _) => {
                self.open_checklist_picker(item, action == InboxAction::Undo, cx)
            }
            (InboxAction::Verdicts, _) => self.toggle_verdicts(item, cx),
            (InboxAction::Deny, _) => self.deny_item(item, cx),
            (InboxAction::Answer, _) if item.get_options().is_empty() => {
                self.open_text_dialog(item, cx)
            }
            (InboxAction::Answer, _) => {
                let choices = item
                    .get_options()
                    .iter()
                    .cloned()
                    .chain(["Something else…".to_owned()])
                    .collect();
                self.open_item_dialog(
                    item,
                    Dialog::Choose {
                        title: "Answer".into(),
                        description: item.text.clone(),
                        choices,
                    },
                    cx,
                );
            }
            (InboxAction::Shell, Some(task)) => cx.open_shell(task),
            (InboxAction::Watch, Some(task)) => cx.show_screen(ScreenId::Agents, Some(task)),
            (InboxAction::CheckAsIs, Some(task)) => {
                self.last_resolved = Some(item.id.clone());
                cx.send_user_action(run::UserAction::Retry {
                    task,
                    skip_agent: true,
                    subject: None,
                });
            }
            (_, None) => {}
        }
    }

    fn handle_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        let Some(item) = self.dialog_item.take() else {
            return;
        };
        if let Some(dialog) = self.checklist_dialog.take() {
            return self.apply_checklist_answer(&item, dialog, answer, cx);
        }
        match answer {
            DialogAnswer::Yes => self.resolve_item(&item, Resolution::Denied(String::new()), cx),
            DialogAnswer::Text(text) if text.trim().is_empty() => {}
            DialogAnswer::Text(text) => self.resolve_item(&item, Resolution::Answered(text), cx),
            DialogAnswer::Picked(index) => match item.get_options().get(index) {
                Some(option) => self.resolve_item(&item, Resolution::Answered(option.clone()), cx),
                None => self.open_text_dialog(&item, cx),
            },
        }
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        let (Some(index), item_count) = (
            self.get_selected_index(cx.shared),
            get_inbox_items(cx.shared).len(),
        ) else {
            return;
        };
        match step {
            NavigationAction::Up | NavigationAction::Down if item_count > 1 => {
                self.select_item(widgets::move_index(index, step, item_count - 1, 1), cx)
            }
            _ => self
                .evidence
                .scroll_by_step(step, view::compute_layout(self, cx.shared).evidence),
        }
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        let areas = view::compute_layout(self, cx.shared);
        let index = self.get_selected_index(cx.shared).unwrap_or_default();
        if let Some(row) = widgets::find_clicked_row(
            mouse,
            widgets::get_inner_area(areas.list),
            index,
            get_inbox_items(cx.shared).len(),
        ) {
            self.select_item(row, cx);
        }
        if let Some(step) = widgets::get_wheel_action(mouse) {
            self.evidence.scroll_by_step(step, areas.evidence);
        }
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        if self.get_selected_index(cx.shared).is_none() {
            if self.selected.is_some() && self.selected != self.last_resolved {
                self.ignore_input_until = cx.shared.now + INPUT_IGNORE_DURATION;
            }
            self.select_item(0, cx);
        }
        let item = self
            .get_selected_item(cx.shared)
            .filter(|_| self.shows_verdicts);
        if let Some(checklist) = item.and_then(|item| ChecklistView::from_item(item, cx.shared)) {
            self.evidence.replace_text(&checklist.format_full_text());
        }
    }

    fn handle_leave(&mut self, _: &mut ScreenContext) {
        self.selected = None;
        self.ignore_input_until = 0;
    }

    fn select_task(&mut self, task: &TaskId, cx: &mut ScreenContext) {
        if let Some(index) = get_inbox_items(cx.shared)
            .iter()
            .position(|item| item.task.as_ref() == Some(task))
        {
            self.select_item(index, cx);
        }
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        view::render_inbox(self, shared, frame);
    }
}
