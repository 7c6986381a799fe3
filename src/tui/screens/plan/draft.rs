//! Undo history, saving and approval of an edited plan.

use super::PlanScreen;
use super::dialogs::PlanDialog;
use super::view_model::format_hours;
use crate::base::source_file::SourceFile;
use crate::base::text::{format_count, truncate_to_width};
use crate::client::{MessageLevel, RunDraft};
use crate::domain::plan;
use crate::domain::run::ApprovedDocument;
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::Dialog;
use crate::tui::component::message::ScreenRequest;
use crate::tui::jobs::ScreenJob;
use crate::tui::jobs::plan::{PlanJob, PlanJobOutput, PlanJobResult, PlanOperation};
use crate::tui::style::action::PlanAction;

const MAX_UNDO_STEPS: usize = 100;

/// A plan and its selected task index.
type Revision = (plan::Plan, usize);

pub(super) struct PlanEditor {
    pub undo_stack: Vec<Revision>,
    pub redo_stack: Vec<Revision>,
    /// The plan file as last read or written. `saved_plan` is its parsed plan.
    pub file: Option<ApprovedDocument>,
    pub saved_plan: plan::Plan,
    /// Whether the settings define checks for tasks that have none.
    has_checks: bool,
    pub is_saving: bool,
}

impl PlanEditor {
    pub(super) fn open_draft(draft: &RunDraft, cx: &mut ScreenContext) -> Self {
        let request = &draft.request;
        let editor = Self {
            undo_stack: Vec::new(),
            redo_stack: Vec::new(),
            file: request.plan_file.clone(),
            saved_plan: request.plan.clone(),
            has_checks: !request.settings.checks.is_empty()
                || (!draft.lacks_checks && has_unchecked_task(&request.plan)),
            is_saving: false,
        };
        editor.start_job(PlanOperation::Recover, cx);
        editor
    }

    fn start_job(&self, operation: PlanOperation, cx: &mut ScreenContext) {
        if let Some(file) = self.file.clone() {
            cx.start_job(ScreenJob::Plan(PlanJob { file, operation }));
        }
    }
}

fn has_unchecked_task(plan: &plan::Plan) -> bool {
    plan.tasks
        .iter()
        .any(|task| !task.done && task.checks.is_empty())
}

impl PlanScreen {
    pub(crate) fn is_unsaved(&self) -> bool {
        self.editor
            .as_ref()
            .zip(self.view_model.as_ref())
            .is_some_and(|(editor, view_model)| editor.saved_plan != view_model.plan)
    }

    /// Makes `plan` the current revision, and pushes the previous one on the undo stack.
    pub(super) fn push_revision(
        &mut self,
        plan: plan::Plan,
        selected: usize,
        cx: &mut ScreenContext,
    ) {
        let (Some(editor), Some(view_model)) = (&mut self.editor, &self.view_model) else {
            return;
        };
        if plan != view_model.plan {
            editor.redo_stack.clear();
            editor
                .undo_stack
                .push((view_model.plan.clone(), self.selected));
            editor
                .undo_stack
                .drain(..editor.undo_stack.len().saturating_sub(MAX_UNDO_STEPS));
            self.set_plan(plan, selected, cx.shared);
            self.publish_draft(cx);
        }
    }

    pub(super) fn step_history(&mut self, is_undo: bool, cx: &mut ScreenContext) {
        let (Some(editor), Some(view_model)) = (&mut self.editor, &self.view_model) else {
            return;
        };
        let (source_stack, target_stack) = if is_undo {
            (&mut editor.undo_stack, &mut editor.redo_stack)
        } else {
            (&mut editor.redo_stack, &mut editor.undo_stack)
        };
        if let Some((plan, selected)) = source_stack.pop() {
            target_stack.push((view_model.plan.clone(), self.selected));
            self.set_plan(plan, selected, cx.shared);
            self.publish_draft(cx);
        }
    }

    /// Updates the shared draft, and persists it so that it survives a crash or an exit.
    fn publish_draft(&self, cx: &mut ScreenContext) {
        if let Some((editor, draft)) = self.editor.as_ref().zip(self.build_edited_draft(cx)) {
            let write_operation = self
                .is_unsaved()
                .then(|| PlanOperation::WriteDraft(Box::new(draft.request.plan.clone())));
            editor.start_job(write_operation.unwrap_or(PlanOperation::RemoveDraft), cx);
            cx.push_request(ScreenRequest::UpdateDraft(Box::new(draft)));
        }
    }

    fn build_edited_draft(&self, cx: &ScreenContext) -> Option<RunDraft> {
        let editor = self.editor.as_ref()?;
        let plan = &self.view_model.as_ref()?.plan;
        let mut draft = cx.shared.draft.clone()?;
        draft.lacks_checks = !editor.has_checks && has_unchecked_task(plan);
        draft.request.plan = plan.clone();
        draft.request.plan_file = editor.file.clone();
        Some(draft)
    }

    /// Saves the plan. Asks for confirmation if that would discard content of the file, such as
    /// comments.
    pub(super) fn confirm_save(&mut self, cx: &mut ScreenContext) {
        let Some(file) = self.editor.as_ref().and_then(|editor| editor.file.as_ref()) else {
            return;
        };
        let dropped_content = plan::list_dropped_content(&SourceFile::new("", &file.text));
        if dropped_content.is_empty() {
            return self.save_plan(cx);
        }
        let path = cx.shared.format_path(&file.path);
        let dropped_content = truncate_to_width(&dropped_content.join(", "), 300);
        let question =
            format!("Saving writes {path} again, which discards {dropped_content}. Save?");
        self.open_dialog(
            PlanDialog::Save,
            Dialog::new_confirmation("Save", question),
            cx,
        );
    }

    pub(super) fn save_plan(&mut self, cx: &mut ScreenContext) {
        if let (Some(editor), Some(view_model)) = (&mut self.editor, &self.view_model) {
            editor.is_saving = true;
            editor.start_job(PlanOperation::Save(Box::new(view_model.plan.clone())), cx);
        }
    }

    pub(super) fn confirm_approval(&mut self, cx: &mut ScreenContext) {
        let (Some(view_model), Some(settings)) = (&self.view_model, super::get_settings(cx.shared))
        else {
            return;
        };
        let mut question = format!(
            "Start {} with up to {} in parallel? The estimated duration is {}.",
            format_count(view_model.ids.len(), "task"),
            format_count(settings.jobs as usize, "agent"),
            format_hours(view_model.estimate_hours(settings.jobs).1),
        );
        if self.is_unsaved() {
            question += "\nThe run has your unsaved edits. The plan's file stays as it is.";
        }
        self.open_dialog(
            PlanDialog::Approve,
            Dialog::new_confirmation("Approve", question),
            cx,
        );
    }

    pub(super) fn approve_draft(&self, cx: &mut ScreenContext) {
        if let Some(mut draft) = self.build_edited_draft(cx) {
            if let Some(file) = draft
                .request
                .plan_file
                .as_mut()
                .filter(|_| self.is_unsaved())
            {
                file.text = plan::serialize_plan(&draft.request.plan);
            }
            cx.push_request(ScreenRequest::Launch(Box::new(draft)));
        }
    }

    pub(crate) fn handle_job_result(&mut self, result: PlanJobResult, cx: &mut ScreenContext) {
        let path = cx.shared.format_path(&result.path);
        let is_open = |editor: &&mut PlanEditor| {
            let has_same_path = editor
                .file
                .as_ref()
                .is_some_and(|file| file.path == result.path);
            has_same_path && self.open_count == cx.shared.open_count
        };
        let mut editor = self.editor.as_mut().filter(is_open);
        if let Some(editor) = editor
            .as_mut()
            .filter(|_| result.result != Ok(PlanJobOutput::Nothing))
        {
            editor.is_saving = false;
        }
        match (result.result, editor) {
            (Ok(PlanJobOutput::Saved(plan, text)), Some(editor)) => {
                editor.saved_plan = *plan;
                editor.file = Some(ApprovedDocument {
                    path: result.path,
                    text,
                });
                self.publish_draft(cx);
                cx.show_toast(MessageLevel::Success, format!("Saved {path}"));
            }
            (Ok(PlanJobOutput::Recovered(plan)), Some(_)) => {
                self.push_revision(*plan, self.selected, cx);
                let undo_key = cx.shared.keymap.get_key_label(PlanAction::Undo);
                cx.show_toast(
                    MessageLevel::Info,
                    format!("Your unsaved edits were restored. Press {undo_key} to undo them."),
                );
            }
            (Ok(PlanJobOutput::SavedAsCopy(copy_path)), _) => {
                let copy_path = cx.shared.format_path(&copy_path);
                cx.show_toast(MessageLevel::Error, format!("{path} was changed externally, and was not overwritten.\nYour edits are in {copy_path}."));
            }
            (Err(error), _) => cx.show_toast(
                MessageLevel::Error,
                format!("Your edits to {path} are not saved: {error}"),
            ),
            (Ok(_), _) => {}
        }
    }
}
