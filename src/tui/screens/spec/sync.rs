//! Synchronizes the buffer, the spec file and the draft file, so that no version of the text is
//! lost.

use std::mem::{replace, take};
use std::time::Duration;

use super::document::SpecBuffer;
use super::{Focus, SpecDialog, SpecScreen, get_approved_text};
use crate::client::MessageLevel;
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::Dialog;
use crate::tui::component::message::Effect;
use crate::tui::jobs::spec::{SpecJob, SpecJobOutput, SpecJobResult, SpecOperation};
use crate::tui::jobs::spec_file::WriteResult;
use crate::tui::jobs::{ScreenJob, ScreenJobResult};

const DEBOUNCE_MILLIS: u64 = 400;
const POLL_INTERVAL_MILLIS: u64 = 1_500;

/// The operations and timers that are in progress or pending.
#[derive(Default)]
pub(super) struct SyncState {
    is_visible: bool,
    is_reading: bool,
    is_saving: bool,
    has_queued_save: bool,
    /// Whether to open `$EDITOR` when the save completes.
    open_editor_after_save: bool,
    has_poll_timer: bool,
    has_debounce_timer: bool,
    /// Whether the buffer changed since the draft file was written.
    is_draft_stale: bool,
}

pub(super) fn start_timer(delay_millis: u64, result: SpecJobResult, cx: &mut ScreenContext) {
    cx.push_effect(Effect::Timer(
        Duration::from_millis(delay_millis),
        ScreenJobResult::Spec(result),
    ));
}

impl SpecScreen {
    /// Opens the spec path of the shared state, or polls the open file for changes.
    pub(super) fn open_or_poll_file(&mut self, cx: &mut ScreenContext) {
        if self.path != cx.shared.spec {
            self.write_draft(cx);
            *self = Self {
                path: cx.shared.spec.clone(),
                epoch: self.epoch + 1,
                ..Self::default()
            };
        }
        self.sync_state.is_visible = true;
        if self.path.is_some()
            && !self.sync_state.is_saving
            && !replace(&mut self.sync_state.is_reading, true)
        {
            let poll_operation = self
                .document
                .as_ref()
                .map(|document| SpecOperation::Poll(document.fingerprint));
            let run_spec = cx
                .shared
                .get_run_state()
                .and_then(|state| state.definition.spec.as_ref());
            let run_copy = run_spec.map(|spec| spec.path.clone());
            self.start_job(
                poll_operation.unwrap_or(SpecOperation::Open { run_copy }),
                cx,
            );
        }
    }

    pub(super) fn suspend_sync(&mut self, cx: &mut ScreenContext) {
        self.sync_state.is_visible = false;
        self.sync_state.open_editor_after_save = false;
        self.write_draft(cx);
    }

    pub(super) fn handle_text_change(&mut self, cx: &mut ScreenContext) {
        if let Some(document) = &mut self.document {
            document.update_edited_flag();
        }
        self.sync_state.is_draft_stale = true;
        if !replace(&mut self.sync_state.has_debounce_timer, true) {
            start_timer(DEBOUNCE_MILLIS, SpecJobResult::DebounceTimer, cx);
        }
    }

    /// If `overwrite` is true, the reported external edit is backed up and overwritten.
    pub(super) fn save_spec(&mut self, overwrite: bool, cx: &mut ScreenContext) {
        let Some(document) = &self.document else {
            return;
        };
        if replace(&mut self.sync_state.is_saving, true) {
            self.sync_state.has_queued_save = true;
            return;
        }
        let mut unsaved = document.to_unsaved_draft();
        if overwrite {
            unsaved.base = document.external_edit.clone().or(unsaved.base);
        }
        self.epoch += 1;
        self.sync_state.is_reading = false;
        self.start_job(
            SpecOperation::Save {
                unsaved,
                back_up_replaced: overwrite,
            },
            cx,
        );
    }

    pub(super) fn open_external_editor(&mut self, cx: &mut ScreenContext) {
        let (Some(document), Some(path)) = (&self.document, self.path.clone()) else {
            return;
        };
        if document.is_edited || document.base.is_none() {
            self.sync_state.open_editor_after_save = true;
            return self.save_spec(false, cx);
        }
        let line = document.editor.get_cursor().0 + 1;
        self.write_draft(cx);
        cx.push_effect(Effect::Edit { path, line });
    }

    /// Asks the user to choose between two versions of the text.
    pub(super) fn open_version_dialog(&mut self, cx: &mut ScreenContext) {
        let name = self.get_display_name(cx.shared);
        let (purpose, title, description, choices): (_, _, _, &[&str]) = match &self.document {
            Some(SpecBuffer {
                recovered_draft: Some(_),
                ..
            }) => (
                SpecDialog::Draft,
                "Unsaved edits",
                format!("Your last edits to {name} were not saved."),
                &["Restore them", "Discard them, and keep the file as it is"],
            ),
            _ => (
                SpecDialog::ExternalEdit,
                "The file has changed",
                format!("Another program changed {name} while you had unsaved edits."),
                &[
                    "Decide later",
                    "Save mine, and keep a copy of the other version",
                    "Load the other version, and discard my edits",
                ],
            ),
        };
        let choices = choices.iter().map(|&choice| choice.to_owned()).collect();
        self.open_dialog(
            purpose,
            Dialog::Choose {
                title: title.to_owned(),
                description,
                choices,
            },
            cx,
        );
    }

    pub(crate) fn handle_job_result(&mut self, result: SpecJobResult, cx: &mut ScreenContext) {
        match result {
            SpecJobResult::Completed(_, SpecJobOutput::DraftWritten(Err(error))) => {
                cx.show_error(&error)
            }
            SpecJobResult::Completed(epoch, output) if epoch == self.epoch => {
                self.apply_job_output(output, cx)
            }
            SpecJobResult::Completed(_, SpecJobOutput::Saved(_, Err(error))) => {
                cx.show_error(&error)
            }
            SpecJobResult::Completed(..) => {}
            SpecJobResult::PollTimer => {
                self.sync_state.has_poll_timer = false;
                if self.sync_state.is_visible {
                    self.open_or_poll_file(cx);
                }
            }
            SpecJobResult::DebounceTimer => {
                self.sync_state.has_debounce_timer = false;
                self.write_draft(cx);
                self.refresh_outline(cx);
            }
            SpecJobResult::Reveal(id) => {
                self.target_requirement = Some(id);
                self.refresh_outline(cx);
            }
        }
        if self.sync_state.is_visible
            && self.path.is_some()
            && !replace(&mut self.sync_state.has_poll_timer, true)
        {
            start_timer(POLL_INTERVAL_MILLIS, SpecJobResult::PollTimer, cx);
        }
        self.update_layout(cx.shared);
    }

    fn apply_job_output(&mut self, output: SpecJobOutput, cx: &mut ScreenContext) {
        self.sync_state.is_reading &= !matches!(
            output,
            SpecJobOutput::Opened(..) | SpecJobOutput::Polled(..)
        );
        let name = self.get_display_name(cx.shared);
        match (output, &mut self.document) {
            (SpecJobOutput::Opened(Err(error), _), _) => self.open_error = Some(error),
            (SpecJobOutput::Opened(Ok(contents), draft), _) => {
                let approved_text = get_approved_text(cx.shared).unwrap_or_default().to_owned();
                self.document = Some(SpecBuffer::new(contents, approved_text, draft));
                self.refresh_outline(cx);
            }
            (SpecJobOutput::Polled(fingerprint, Some(read_result)), Some(document)) => {
                if document.update_approved_text(get_approved_text(cx.shared)) {
                    let text = document.editor.get_text();
                    return self.start_job(SpecOperation::Outline(text), cx);
                }
                let has_changed = replace(&mut document.fingerprint, fingerprint) != fingerprint;
                match read_result.map(|contents| document.reconcile_with_file(contents)) {
                    Ok(true) => self.refresh_outline(cx),
                    Err(error) if has_changed => cx.show_error(&error),
                    _ => {}
                }
            }
            (SpecJobOutput::Saved(text, result), Some(document)) => {
                self.sync_state.is_saving = false;
                let has_queued_save = take(&mut self.sync_state.has_queued_save);
                let should_open_editor = take(&mut self.sync_state.open_editor_after_save);
                match result {
                    Err(error) => cx.show_error(&error),
                    Ok((WriteResult::Changed(contents), _)) => {
                        document.reconcile_with_file(contents);
                        if document.external_edit.is_some() {
                            self.open_version_dialog(cx);
                        }
                    }
                    Ok((WriteResult::Written, backup_path)) => {
                        document.base = Some(text);
                        document.external_edit = None;
                        let backup_note = backup_path.map(|path| {
                            format!(". The other version is in {}", cx.shared.format_path(&path))
                        });
                        cx.show_toast(
                            MessageLevel::Success,
                            format!("Saved {name}{}", backup_note.unwrap_or_default()),
                        );
                        self.handle_text_change(cx);
                        self.write_draft(cx);
                        if should_open_editor {
                            self.open_external_editor(cx);
                        } else if has_queued_save {
                            self.save_spec(false, cx);
                        }
                    }
                }
            }
            (SpecJobOutput::Outlined(outline), Some(document)) => {
                self.outline = *outline;
                if let Some(id) = self.target_requirement.take() {
                    self.focus = Focus::Text;
                    match self
                        .outline
                        .entries
                        .iter()
                        .find(|entry| entry.id.as_ref() == Some(&id))
                    {
                        Some(entry) => document.editor.jump_to_line(entry.line),
                        None => cx.show_toast(
                            MessageLevel::Warning,
                            format!("{name} no longer has {id}"),
                        ),
                    }
                }
            }
            _ => {}
        }
    }

    /// Updates the draft file, unless it holds a recovered draft that awaits the user's decision.
    fn write_draft(&mut self, cx: &mut ScreenContext) {
        let document = self
            .document
            .as_ref()
            .filter(|document| document.recovered_draft.is_none());
        if let (true, Some(document)) = (take(&mut self.sync_state.is_draft_stale), document) {
            self.start_job(
                SpecOperation::WriteDraft(document.is_edited.then(|| document.to_unsaved_draft())),
                cx,
            );
        }
    }

    pub(super) fn refresh_outline(&self, cx: &mut ScreenContext) {
        if let Some(document) = &self.document {
            self.start_job(SpecOperation::Outline(document.editor.get_text()), cx);
        }
    }

    fn start_job(&self, operation: SpecOperation, cx: &mut ScreenContext) {
        if let Some(path) = self.path.clone() {
            cx.start_job(ScreenJob::Spec(SpecJob {
                path,
                epoch: self.epoch,
                operation,
            }));
        }
    }
}
