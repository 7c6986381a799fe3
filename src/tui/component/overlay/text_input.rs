//! A multi-line text input.

use crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;
use tui_textarea::{CursorMove, TextArea, WrapMode};
use unicode_width::UnicodeWidthStr;

use crate::base::text::strip_control_characters;
use crate::tui::style::theme::Theme;

const PROMPT: &str = "› ";
const PROMPT_COLUMNS: u16 = 2;
const MAX_ROWS: usize = 10;

pub(crate) struct TextInput(TextArea<'static>);

impl TextInput {
    pub(crate) fn new(initial_text: &str, theme: &Theme) -> Self {
        let mut text_area = TextArea::from(strip_control_characters(initial_text).lines());
        text_area.set_cursor_line_style(Style::new());
        text_area.set_selection_style(theme.get_style("selection"));
        text_area.set_wrap_mode(WrapMode::WordOrGlyph);
        text_area.move_cursor(CursorMove::Bottom);
        text_area.move_cursor(CursorMove::End);
        Self(text_area)
    }

    /// Applies `input` to the text. Returns the text if `input` is Enter.
    pub(crate) fn handle_input(&mut self, input: &Event) -> Option<String> {
        match input {
            Event::Key(key) => match (key.code, key.modifiers) {
                (KeyCode::Enter, KeyModifiers::NONE) => return Some(self.get_text()),
                (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => {
                    self.0.insert_newline()
                }
                (KeyCode::Char('u'), KeyModifiers::CONTROL) => _ = self.0.delete_line_by_head(),
                _ => _ = self.0.input(*key),
            },
            // Terminals paste line endings as carriage returns.
            Event::Paste(text) => {
                _ = self.0.insert_str(strip_control_characters(
                    &text.replace("\r\n", "\n").replace('\r', "\n"),
                ))
            }
            _ => {}
        }
        None
    }

    pub(crate) fn get_text(&self) -> String {
        self.0.lines().join("\n")
    }

    /// Returns the number of rows that the text needs at `width`.
    pub(crate) fn get_height(&self, width: u16) -> u16 {
        let width = usize::from(width.saturating_sub(PROMPT_COLUMNS + 8)).max(1);
        self.0
            .lines()
            .iter()
            .map(|line| line.width() / width + 1)
            .sum::<usize>()
            .min(MAX_ROWS) as u16
    }

    pub(crate) fn render_input(&self, area: Rect, theme: &Theme, frame: &mut Frame) {
        frame.render_widget(Span::styled(PROMPT, theme.get_style("accent")), area);
        frame.render_widget(
            &self.0,
            Rect {
                x: area.x + PROMPT_COLUMNS,
                width: area.width.saturating_sub(PROMPT_COLUMNS),
                ..area
            },
        );
    }
}
