//! Converts actions and dialog answers into plan edits.

use super::PlanScreen;
use crate::base::id::TaskId;
use crate::base::text::{strip_control_characters, to_single_line, truncate_to_width};
use crate::client::MessageLevel;
use crate::domain::plan;
use crate::domain::plan::{PlanEdit, Task, TaskField};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::style::action::PlanAction;

/// The purpose of the open dialog.
pub(super) enum PlanDialog {
    Find(Vec<TaskId>),
    Field,
    Value(TaskField),
    Add,
    Split,
    Remove,
    Link(Vec<TaskId>),
    Unlink(Vec<TaskId>),
    Save,
    Approve,
}

impl PlanScreen {
    pub(super) fn open_dialog(
        &mut self,
        purpose: PlanDialog,
        dialog: Dialog,
        cx: &mut ScreenContext,
    ) {
        self.dialog = Some(purpose);
        cx.open_dialog(dialog);
    }

    /// Opens the dialog that collects the input for `action` on the selected task.
    pub(super) fn open_dialog_for_action(&mut self, action: PlanAction, cx: &mut ScreenContext) {
        let Some(view_model) = &self.view_model else {
            return;
        };
        let task = &view_model.plan.tasks[self.selected];
        let id = &view_model.ids[self.selected];
        let build_picker = |purpose: fn(Vec<TaskId>) -> PlanDialog,
                            title: String,
                            predicate: &dyn Fn(&Task) -> bool| {
            let iter_tasks = || view_model.plan.tasks.iter().filter(|task| predicate(task));
            let choices = iter_tasks()
                .map(|task| to_single_line(&format!("{} · {}", task.id, task.name)))
                .collect();
            (
                purpose(iter_tasks().map(|task| task.id.clone()).collect()),
                Dialog::Pick { title, choices },
            )
        };
        let is_parent = |other: &Task| task.dependencies.contains(&other.id);
        let (purpose, dialog) = match action {
            PlanAction::Find => build_picker(PlanDialog::Find, "Find a task".into(), &|_| true),
            PlanAction::Link => {
                build_picker(PlanDialog::Link, format!("{id} waits for"), &|other| {
                    other.id != task.id && !is_parent(other)
                })
            }
            PlanAction::Unlink => build_picker(
                PlanDialog::Unlink,
                format!("{id} no longer waits for"),
                &is_parent,
            ),
            PlanAction::Edit => {
                let format_row = |name: &str, value: &str| {
                    format!(
                        "{name:<12} {}",
                        truncate_to_width(&to_single_line(value), 40)
                    )
                };
                let fields = TaskField::ALL
                    .map(|field| format_row(get_field_labels(field).0, &field.format_value(task)));
                let gate_row = format_row("Gate", if task.gate { "on" } else { "off" });
                let choices = fields.into_iter().chain([gate_row]).collect();
                (
                    PlanDialog::Field,
                    Dialog::Choose {
                        title: format!("Edit {id}"),
                        description: String::new(),
                        choices,
                    },
                )
            }
            PlanAction::Add => (
                PlanDialog::Add,
                Dialog::from_question(
                    &crate::client::questions::TASK,
                    &format!("It comes after {id}."),
                ),
            ),
            PlanAction::Split => {
                let description = format!(
                    "What is the second half? It follows {id}, with the same files, checks and gate."
                );
                (
                    PlanDialog::Split,
                    Dialog::new_text_input(format!("Split {id}"), description),
                )
            }
            PlanAction::Remove => {
                let gate_suffix = if task.gate { ", with its gate" } else { "" };
                let question = format!(
                    "Discard the task {id}, “{}”{gate_suffix}?\nWhat waits for it will wait for the tasks before it.",
                    to_single_line(&task.name)
                );
                (
                    PlanDialog::Remove,
                    Dialog::new_confirmation("Remove", question),
                )
            }
            _ => return,
        };
        self.open_dialog(purpose, dialog, cx);
    }

    pub(super) fn apply_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        let (Some(purpose), Some(view_model)) = (self.dialog.take(), &self.view_model) else {
            return;
        };
        let task = &view_model.plan.tasks[self.selected];
        let edit = match (purpose, answer) {
            (PlanDialog::Find(ids), DialogAnswer::Picked(index)) => {
                return self.select_task_by_id(&ids[index], cx.shared);
            }
            (PlanDialog::Save, DialogAnswer::Yes) => return self.save_plan(cx),
            (PlanDialog::Approve, DialogAnswer::Yes) => return self.approve_draft(cx),
            (PlanDialog::Field, DialogAnswer::Picked(index)) => match TaskField::ALL.get(index) {
                Some(&field) => {
                    let (name, description) = get_field_labels(field);
                    let title = format!("{name} of {}", view_model.ids[self.selected]);
                    let dialog = Dialog::Text {
                        title,
                        description: description.into(),
                        initial: field.format_value(task),
                    };
                    return self.open_dialog(PlanDialog::Value(field), dialog, cx);
                }
                None => PlanEdit::ToggleGate,
            },
            (PlanDialog::Value(field), DialogAnswer::Text(text))
                if text != strip_control_characters(&field.format_value(task)) =>
            {
                PlanEdit::Set(field, text)
            }
            (PlanDialog::Add, DialogAnswer::Text(text)) => PlanEdit::AddAfter(text),
            (PlanDialog::Split, DialogAnswer::Text(text)) => PlanEdit::Split(text),
            (PlanDialog::Remove, DialogAnswer::Yes) => PlanEdit::Remove,
            (PlanDialog::Link(ids), DialogAnswer::Picked(index)) => {
                PlanEdit::Link(ids[index].clone())
            }
            (PlanDialog::Unlink(ids), DialogAnswer::Picked(index)) => {
                PlanEdit::Unlink(ids[index].clone())
            }
            _ => return,
        };
        self.apply_edit(&edit, cx);
    }

    pub(super) fn apply_edit(&mut self, edit: &PlanEdit, cx: &mut ScreenContext) {
        let Some(view_model) = &self.view_model else {
            return;
        };
        let id = view_model.plan.tasks[self.selected].id.clone();
        let plan = match plan::apply_edit(&view_model.plan, &id, edit) {
            Ok(plan) => plan,
            Err(error) => {
                return cx.show_toast(MessageLevel::Error, format!("Not changed: {error}"));
            }
        };
        let depends_on = |screen: &Self, parent: &TaskId| {
            screen.view_model.as_ref().is_some_and(|view_model| {
                let ancestors = view_model.graph.list_ancestors(screen.selected);
                ancestors
                    .iter()
                    .any(|&task| view_model.plan.tasks[task].id == *parent)
            })
        };
        if let PlanEdit::Link(parent) = edit
            && depends_on(self, parent)
        {
            cx.show_toast(
                MessageLevel::Info,
                format!("{id} already waited for {parent}, so no new line is drawn"),
            );
        }
        let adds_task = matches!(edit, PlanEdit::AddAfter(_) | PlanEdit::Split(_));
        self.push_revision(plan, self.selected + usize::from(adds_task), cx);
        if let PlanEdit::Unlink(parent) = edit
            && depends_on(self, parent)
        {
            cx.show_toast(
                MessageLevel::Warning,
                format!("{id} still waits for {parent}, through its phase or other tasks"),
            );
        }
    }
}

/// Returns the name and the help text of `field`.
fn get_field_labels(field: TaskField) -> (&'static str, &'static str) {
    match field {
        TaskField::Name => ("Name", "A one-line title."),
        TaskField::Description => ("Description", "What the agent is to do."),
        TaskField::Files => ("Files", "A path or a glob on each line."),
        TaskField::Criteria => (
            "Criteria",
            "When the work is right, a sentence on each line.",
        ),
        TaskField::Checks => (
            "Checks",
            "A shell command on each line. A line indented by two spaces continues one.",
        ),
        TaskField::Requirements => (
            "Requirements",
            "An id from the spec on each line, such as FR-001.",
        ),
        TaskField::Estimate => ("Estimate", "In hours, such as 0.5."),
    }
}
