//! The Spec screen: an editor with an outline.

mod document;
mod editor;
pub(crate) mod finding_style;
mod sync;
#[cfg(test)]
mod tests;
mod view;

use std::path::PathBuf;

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::Frame;
use ratatui::layout::Position;
use tui_textarea::TextArea;

use self::document::SpecBuffer;
use self::editor::SpecEditor;
use crate::base::source_file::SourceFile;
use crate::client::MessageLevel;
use crate::domain::run::DocumentKind;
use crate::domain::spec::Analysis;
use crate::ipc::UserError;
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::component::message::Effect;
use crate::tui::component::screen::Screen;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::component::widgets::WHEEL_ROWS;
use crate::tui::jobs::spec::SpecJobResult;
use crate::tui::jobs::spec_outline::{OutlineEntry, SpecOutline};
use crate::tui::style::action::{
    Action, GlobalAction, KeymapSection, NavigationAction, SpecAction,
};
use crate::tui::style::highlight::Highlighter;

#[derive(Default)]
pub(crate) struct SpecScreen {
    path: Option<PathBuf>,
    document: Option<SpecBuffer>,
    /// The error that prevented opening the spec.
    open_error: Option<UserError>,
    outline: SpecOutline,
    highlighter: Highlighter,
    focus: Focus,
    dialog: Option<SpecDialog>,
    query: String,
    /// The id of the requirement to jump to when the outline is available.
    target_requirement: Option<String>,
    /// Incremented on each open and save. Job results with an older epoch are stale.
    epoch: u64,
    sync_state: sync::SyncState,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Focus {
    #[default]
    Text,
    Typing,
    Outline,
}

#[derive(Clone, Copy)]
enum SpecDialog {
    Search,
    Jump,
    Draft,
    ExternalEdit,
    Revert,
}

/// Returns the spec text that is stored in the open run or draft.
pub(crate) fn get_approved_text(shared: &SharedState) -> Option<&str> {
    let get_draft_spec = || shared.draft.as_ref()?.request.spec.as_ref();
    let run_spec = shared
        .get_run_state()
        .and_then(|state| state.definition.spec.as_ref());
    Some(&run_spec.or_else(get_draft_spec)?.text)
}

/// Switches to the Spec screen, and jumps to the requirement `id`.
pub(crate) fn show_requirement(id: &str, cx: &mut ScreenContext) {
    cx.show_screen(ScreenId::Spec, None);
    sync::start_timer(0, SpecJobResult::Reveal(id.to_owned()), cx);
}

impl Screen for SpecScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        if self.is_typing() {
            KeymapSection::Editor
        } else {
            KeymapSection::Spec
        }
    }

    fn is_typing(&self) -> bool {
        self.focus == Focus::Typing
    }

    fn is_action_enabled(&self, action: Action, shared: &SharedState) -> bool {
        let (Some(document), Action::Spec(action)) = (&self.document, action) else {
            return false;
        };
        match action {
            SpecAction::Resolve => {
                document.recovered_draft.is_some() || document.external_edit.is_some()
            }
            SpecAction::Approve => {
                let state = shared
                    .get_run_state()
                    .filter(|_| shared.find_document_gate(DocumentKind::Spec).is_some());
                let generated_document = state.and_then(|state| {
                    state.get_generated_document(state.find_writer(DocumentKind::Spec)?)
                });
                !document.is_edited
                    && generated_document
                        .is_some_and(|generated| Some(&generated.file) == self.path.as_ref())
            }
            SpecAction::Type => self.focus != Focus::Outline,
            SpecAction::Save => self.is_typing() || document.is_edited || document.base.is_none(),
            SpecAction::Revert => document.is_edited,
            SpecAction::NextMatch | SpecAction::PreviousMatch | SpecAction::ClearSearch => {
                !self.query.is_empty()
            }
            SpecAction::Outline | SpecAction::Jump => {
                self.focus == Focus::Outline || !self.outline.entries.is_empty()
            }
            SpecAction::Copy | SpecAction::Cut => document.editor.text.is_selecting(),
            _ => true,
        }
    }

    fn get_footer_hint(&self, action: Action, _shared: &SharedState) -> Option<&'static str> {
        (action == SpecAction::Outline.into() && self.focus == Focus::Outline)
            .then_some("back to the text")
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        let (Some(document), Action::Spec(action)) = (&mut self.document, action) else {
            return;
        };
        let text_area = &mut document.editor.text;
        match action {
            SpecAction::Resolve => self.open_version_dialog(cx),
            SpecAction::Approve => super::approve_document(DocumentKind::Spec, cx),
            SpecAction::Type | SpecAction::Save if document.recovered_draft.is_some() => {
                self.open_version_dialog(cx)
            }
            SpecAction::Type => self.focus = Focus::Typing,
            SpecAction::StopTyping => {
                text_area.cancel_selection();
                self.focus = Focus::Text;
            }
            SpecAction::Save => self.save_spec(false, cx),
            SpecAction::Search => self.open_dialog(
                SpecDialog::Search,
                Dialog::new_text_input("Search", "Case-insensitive."),
                cx,
            ),
            SpecAction::NextMatch => _ = text_area.search_forward(false),
            SpecAction::PreviousMatch => _ = text_area.search_back(false),
            SpecAction::ClearSearch => self.search_text("", cx),
            SpecAction::Outline if self.focus == Focus::Outline => self.focus = Focus::Text,
            SpecAction::Outline => self.focus = Focus::Outline,
            SpecAction::Jump => {
                let format_choice = |entry: &OutlineEntry| match &entry.id {
                    Some(id) => format!("{id} {}", entry.label),
                    None => entry.label.clone(),
                };
                let choices = self.outline.entries.iter().map(format_choice).collect();
                self.open_dialog(
                    SpecDialog::Jump,
                    Dialog::Pick {
                        title: "Go to".to_owned(),
                        choices,
                    },
                    cx,
                );
            }
            SpecAction::ExternalEditor => self.open_external_editor(cx),
            SpecAction::Undo => self.apply_edit(|editor| editor.step_history(TextArea::undo), cx),
            SpecAction::Redo => self.apply_edit(|editor| editor.step_history(TextArea::redo), cx),
            SpecAction::Paste => self.apply_edit(|editor| editor.text.paste(), cx),
            SpecAction::Copy => {
                text_area.copy();
                cx.push_effect(Effect::Copy(text_area.yank_text()));
            }
            SpecAction::Cut => {
                let is_cut = text_area.cut();
                cx.push_effect(Effect::Copy(text_area.yank_text()));
                self.apply_edit(|_| is_cut, cx);
            }
            SpecAction::Revert => {
                let question = format!(
                    "Discard your unsaved edits to {}?",
                    self.get_display_name(cx.shared)
                );
                self.open_dialog(
                    SpecDialog::Revert,
                    Dialog::new_confirmation("Discard", question),
                    cx,
                );
            }
        }
        self.update_layout(cx.shared);
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        let Some(SpecBuffer { editor, .. }) = &mut self.document else {
            return;
        };
        editor.text.cancel_selection();
        match (self.focus, self.outline.entries.len().checked_sub(1)) {
            (Focus::Outline, Some(last_index)) => {
                let index = self.outline.find_entry_index(editor.get_cursor().0);
                let new_index = index.map_or(0, |index| {
                    widgets::move_index(index, step, last_index, editor.area.height)
                });
                editor.jump_to_line(self.outline.entries[new_index].line);
            }
            _ => editor.move_cursor(step),
        }
        self.update_layout(cx.shared);
    }

    fn handle_key(&mut self, key: KeyEvent, cx: &mut ScreenContext) {
        let has_modifier = |modifier| key.modifiers.contains(modifier);
        let step = match key.code {
            KeyCode::Up if !has_modifier(KeyModifiers::CONTROL) => Some(NavigationAction::Up),
            KeyCode::Down if !has_modifier(KeyModifiers::CONTROL) => Some(NavigationAction::Down),
            KeyCode::PageUp => Some(NavigationAction::PageUp),
            KeyCode::PageDown => Some(NavigationAction::PageDown),
            KeyCode::Home if has_modifier(KeyModifiers::CONTROL) => Some(NavigationAction::Top),
            KeyCode::End if has_modifier(KeyModifiers::CONTROL) => Some(NavigationAction::Bottom),
            _ => None,
        };
        let apply_key = |editor: &mut SpecEditor| {
            let Some(step) = step else {
                return editor.text.input(key);
            };
            update_selection(editor, has_modifier(KeyModifiers::SHIFT));
            editor.move_cursor(step);
            false
        };
        self.apply_edit(apply_key, cx);
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        let [text_panel, outline_panel] = self.compute_panel_areas(cx.shared);
        let Some(SpecBuffer { editor, .. }) = &mut self.document else {
            return;
        };
        let position = Position::new(mouse.column, mouse.row);
        let entries = &self.outline.entries;
        let current_index = self.outline.find_entry_index(editor.get_cursor().0);
        let entry_index = widgets::find_clicked_row(
            mouse,
            widgets::get_inner_area(outline_panel),
            current_index.unwrap_or(0),
            entries.len(),
        );
        match (mouse.kind, entry_index) {
            (_, Some(entry_index)) => editor.jump_to_line(entries[entry_index].line),
            (MouseEventKind::ScrollUp | MouseEventKind::ScrollDown, _) => {
                update_selection(editor, false);
                editor.scroll_rows(mouse.kind == MouseEventKind::ScrollUp, WHEEL_ROWS);
            }
            (
                MouseEventKind::Down(MouseButton::Left) | MouseEventKind::Drag(MouseButton::Left),
                _,
            ) if text_panel.contains(position) => {
                update_selection(editor, widgets::get_click_position(mouse).is_none());
                editor.move_cursor_to_cell(position);
                if self.focus == Focus::Outline {
                    self.focus = Focus::Text;
                }
            }
            _ => {}
        }
        self.update_layout(cx.shared);
    }

    fn handle_other_event(&mut self, event: Event, cx: &mut ScreenContext) {
        match event {
            Event::Paste(text) if self.is_typing() => {
                let text = SourceFile::new("", text.replace('\0', "")).text;
                self.apply_edit(|editor| editor.text.insert_str(text), cx);
            }
            Event::Paste(_) if self.document.is_some() => {
                let key_label = cx.shared.keymap.get_key_label(SpecAction::Type);
                cx.show_toast(
                    MessageLevel::Info,
                    format!("Press {key_label} to edit, and paste again"),
                );
            }
            _ => {}
        }
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        self.open_or_poll_file(cx);
        self.update_layout(cx.shared);
    }

    fn handle_leave(&mut self, cx: &mut ScreenContext) {
        self.focus = Focus::Text;
        self.suspend_sync(cx);
    }

    fn handle_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        let (Some(document), Some(purpose)) = (&mut self.document, self.dialog.take()) else {
            return;
        };
        match (purpose, answer) {
            (SpecDialog::Search, DialogAnswer::Text(query)) => self.search_text(&query, cx),
            (SpecDialog::Jump, DialogAnswer::Picked(index)) => {
                if let Some(entry) = self.outline.entries.get(index) {
                    document.editor.jump_to_line(entry.line);
                }
            }
            (SpecDialog::Draft, DialogAnswer::Picked(choice)) => {
                match choice {
                    0 => document.restore_draft(),
                    _ => document.recovered_draft = None,
                }
                self.handle_text_change(cx);
            }
            (SpecDialog::ExternalEdit, DialogAnswer::Picked(1)) => self.save_spec(true, cx),
            (SpecDialog::ExternalEdit, DialogAnswer::Picked(2))
            | (SpecDialog::Revert, DialogAnswer::Yes) => {
                document.revert_to_file();
                self.handle_text_change(cx);
            }
            _ => {}
        }
        self.update_layout(cx.shared);
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        self.render_panels(shared, frame);
    }
}

impl SpecScreen {
    pub(crate) fn is_unsaved(&self) -> bool {
        self.document
            .as_ref()
            .is_some_and(|document| document.is_edited)
    }

    /// Returns the buffer's text, including unsaved edits.
    pub(crate) fn get_text(&self) -> Option<String> {
        Some(self.document.as_ref()?.editor.get_text())
    }

    pub(crate) fn get_analysis(&self) -> Option<&Analysis> {
        self.outline.analysis.as_ref()
    }

    /// Moves the cursor to the zero-based `line`.
    pub(crate) fn jump_to_line(&mut self, line: usize) {
        if let Some(document) = &mut self.document {
            document.editor.jump_to_line(line);
        }
    }

    /// Changes the buffer to `text` as one undo step. Returns whether the buffer changed.
    pub(crate) fn rewrite_text(&mut self, text: &str, cx: &mut ScreenContext) -> bool {
        self.apply_and_save_edit(|editor| editor.rewrite_text(text), cx)
    }

    pub(crate) fn undo_edit(&mut self, cx: &mut ScreenContext) -> bool {
        self.apply_and_save_edit(|editor| editor.step_history(TextArea::undo), cx)
    }

    /// Applies `edit` for another screen, and saves the file unless the buffer already had
    /// unsaved edits.
    fn apply_and_save_edit(
        &mut self,
        edit: impl FnOnce(&mut SpecEditor) -> bool,
        cx: &mut ScreenContext,
    ) -> bool {
        let Some(document) = &mut self.document else {
            return false;
        };
        let key_label = cx.shared.keymap.get_key_label(GlobalAction::Spec);
        if document.recovered_draft.is_some() {
            cx.show_toast(
                MessageLevel::Warning,
                format!("Unsaved edits were kept: press {key_label} and decide on them first"),
            );
            return false;
        }
        let is_saved = !document.is_edited && document.base.is_some();
        if !edit(&mut document.editor) {
            return false;
        }
        self.handle_text_change(cx);
        if is_saved {
            self.save_spec(false, cx)
        } else {
            cx.show_toast(
                MessageLevel::Info,
                format!("The spec is changed and not saved: press {key_label} to save it"),
            )
        }
        self.refresh_outline(cx);
        true
    }

    /// `edit` returns whether it modified the text.
    fn apply_edit(&mut self, edit: impl FnOnce(&mut SpecEditor) -> bool, cx: &mut ScreenContext) {
        if self
            .document
            .as_mut()
            .is_some_and(|document| edit(&mut document.editor))
        {
            self.handle_text_change(cx);
        }
        self.update_layout(cx.shared);
    }

    fn search_text(&mut self, query: &str, cx: &mut ScreenContext) {
        let Some(SpecBuffer { editor, .. }) = &mut self.document else {
            return;
        };
        let escape_character = |character: char| format!("(?i:\\x{{{:x}}})", u32::from(character));
        let is_pattern_valid = editor
            .text
            .set_search_pattern(String::from_iter(query.chars().map(escape_character)))
            .is_ok();
        editor.text.cancel_selection();
        self.query = crate::base::text::to_single_line(query);
        if !(query.is_empty() || is_pattern_valid && editor.text.search_forward(true)) {
            cx.show_toast(
                MessageLevel::Warning,
                format!("The spec does not have “{}”", self.query),
            );
            self.search_text("", cx);
        }
    }

    fn open_dialog(&mut self, purpose: SpecDialog, dialog: Dialog, cx: &mut ScreenContext) {
        self.dialog = Some(purpose);
        cx.open_dialog(dialog);
    }

    fn get_display_name(&self, shared: &SharedState) -> String {
        self.path
            .as_ref()
            .map_or_else(|| "Spec".to_owned(), |path| shared.format_path(path))
    }
}

/// Starts a selection if `should_extend` is true, and otherwise cancels it.
fn update_selection(editor: &mut SpecEditor, should_extend: bool) {
    match (should_extend, editor.text.is_selecting()) {
        (true, false) => editor.text.start_selection(),
        (false, true) => editor.text.cancel_selection(),
        _ => {}
    }
}
