//! An open spec buffer, and its state relative to its file.

use super::editor::SpecEditor;
use crate::tui::jobs::spec_file::{FileContents, FileFingerprint, UnsavedDraft};

pub(super) struct SpecBuffer {
    pub editor: SpecEditor,
    /// The file contents on which the buffer is based.
    pub base: FileContents,
    /// The fallback text if the file does not exist.
    approved_text: String,
    pub fingerprint: FileFingerprint,
    pub is_edited: bool,
    /// The file contents that another program wrote while the buffer had unsaved edits.
    pub external_edit: Option<String>,
    /// A draft from a previous session. Editing is blocked until the user restores or discards it.
    pub recovered_draft: Option<UnsavedDraft>,
}

impl SpecBuffer {
    pub(super) fn new(
        base: FileContents,
        approved_text: String,
        draft: Option<UnsavedDraft>,
    ) -> Self {
        let text = base.as_ref().unwrap_or(&approved_text);
        Self {
            editor: SpecEditor::new(text),
            recovered_draft: draft.filter(|draft| draft.text != *text),
            base,
            approved_text,
            fingerprint: None,
            is_edited: false,
            external_edit: None,
        }
    }

    /// Loads `approved_text` if it changed and the buffer shows the unedited fallback text. Returns
    /// whether it was loaded.
    pub(super) fn update_approved_text(&mut self, approved_text: Option<&str>) -> bool {
        let is_fallback = self.base.is_none() && !self.is_edited;
        let updated_text = approved_text.filter(|text| is_fallback && *text != self.approved_text);
        if let Some(text) = updated_text {
            text.clone_into(&mut self.approved_text);
            self.editor.reset_text(text);
        }
        updated_text.is_some()
    }

    pub(super) fn update_edited_flag(&mut self) {
        self.is_edited = !self
            .editor
            .has_text(self.base.as_ref().unwrap_or(&self.approved_text));
    }

    pub(super) fn to_unsaved_draft(&self) -> UnsavedDraft {
        UnsavedDraft {
            base: self.base.clone(),
            text: self.editor.get_text(),
        }
    }

    /// Reconciles the buffer with the file's `contents`. Returns whether the buffer's text was
    /// replaced.
    pub(super) fn reconcile_with_file(&mut self, contents: FileContents) -> bool {
        self.external_edit = None;
        if contents == self.base {
            return false;
        }
        if self.is_edited
            && contents
                .as_ref()
                .is_some_and(|text| !self.editor.has_text(text))
        {
            self.external_edit = contents;
            return false;
        }
        let is_replaced = !self.is_edited;
        match (&contents, &self.base) {
            (Some(text), _) if is_replaced => self.editor.reset_text(text),
            (None, Some(previous_text)) if self.approved_text.is_empty() => {
                self.approved_text.clone_from(previous_text)
            }
            (None, _) if is_replaced => self.editor.reset_text(&self.approved_text),
            _ => {}
        }
        self.base = contents;
        self.update_edited_flag();
        is_replaced
    }

    /// Loads the recovered draft. A later change of the file is treated as an external edit.
    pub(super) fn restore_draft(&mut self) {
        if let Some(draft) = self.recovered_draft.take() {
            let current_contents = std::mem::replace(&mut self.base, draft.base);
            self.editor.reset_text(&draft.text);
            self.is_edited = true;
            self.reconcile_with_file(current_contents);
        }
    }

    /// Discards the edits, and loads the file contents.
    pub(super) fn revert_to_file(&mut self) {
        self.base = self.external_edit.take().or(self.base.take());
        self.editor
            .reset_text(self.base.as_ref().unwrap_or(&self.approved_text));
        self.is_edited = false;
    }
}
