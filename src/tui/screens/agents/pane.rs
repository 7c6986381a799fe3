//! The client-side content and scroll position of one pane.

use std::ops::RangeInclusive;

use ratatui::Frame;
use ratatui::layout::{Rect, Size};
use ratatui::style::{Color, Modifier, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::transcript::Transcript;
use crate::base::terminal;
use crate::base::terminal::{Colour, SearchQuery, TerminalView};
use crate::ipc::PaneContent;
use crate::tui::component::widgets;
use crate::tui::style::action::NavigationAction;
use crate::tui::style::theme::Theme;

#[derive(Default)]
pub(super) struct PaneView {
    /// `Some` while the engine sends the terminal instead of the transcript.
    pub terminal: Option<TerminalView>,
    pub accepts_input: bool,
    pub transcript: Transcript,
    /// The number of the first visible row. `None` follows the end of the output.
    pub top: Option<usize>,
    pub size: Size,
    pub is_zoomed: bool,
}

impl PaneView {
    pub(super) fn apply_content(&mut self, content: PaneContent) {
        let was_terminal = self.terminal.is_some();
        (self.terminal, self.accepts_input) = match content {
            PaneContent::Terminal {
                view,
                accepts_input,
            } => (Some(view), accepts_input),
            PaneContent::Transcript {
                retained_count,
                added,
            } => {
                self.transcript.append_blocks(retained_count, added);
                (None, false)
            }
        };
        if was_terminal != self.terminal.is_some() {
            self.top = None;
        }
    }

    pub(super) fn update_layout(&mut self, include_all_blocks: bool, theme: &Theme) {
        if self.terminal.is_none()
            && self
                .transcript
                .update_layout(self.size, self.is_zoomed, include_all_blocks, theme)
        {
            self.top = None;
        }
    }

    /// Returns the valid range of the first visible row.
    fn get_scroll_range(&self) -> RangeInclusive<usize> {
        if let Some(view) = &self.terminal {
            let max_top = view.top + view.scroll;
            return max_top.saturating_sub(view.max_scroll)..=max_top;
        }
        let rows = self.transcript.get_row_range();
        rows.start
            ..=rows
                .end
                .saturating_sub(self.size.height.into())
                .max(rows.start)
    }

    /// Returns the number of the first visible row.
    pub(super) fn get_first_row(&self) -> usize {
        let (min_top, max_top) = self.get_scroll_range().into_inner();
        self.terminal.as_ref().map_or(
            self.top.unwrap_or(max_top).clamp(min_top, max_top),
            |view| view.top,
        )
    }

    pub(super) fn get_scrollback_offset(&self) -> usize {
        self.top
            .map_or(0, |_| self.get_scroll_range().end() - self.get_first_row())
    }

    pub(super) fn scroll_by_step(&mut self, step: NavigationAction, theme: &Theme) {
        self.update_layout(true, theme);
        let (min_top, max_top) = self.get_scroll_range().into_inner();
        let index = self.top.unwrap_or(max_top).saturating_sub(min_top);
        self.scroll_to_row(
            min_top + widgets::move_index(index, step, max_top - min_top, self.size.height),
        );
    }

    pub(super) fn scroll_to_row(&mut self, top: usize) {
        let (min_top, max_top) = self.get_scroll_range().into_inner();
        self.top = Some(top.max(min_top)).filter(|top| *top < max_top);
    }

    /// Returns the visible rows as plain text.
    pub(super) fn get_visible_text(&self) -> String {
        let rows: Vec<String> = match &self.terminal {
            Some(view) => view
                .rows
                .iter()
                .map(|row| row.iter().map(|span| span.text.as_str()).collect())
                .collect(),
            None => self
                .transcript
                .iter_rows_from(self.get_first_row())
                .take(self.size.height.into())
                .map(ToString::to_string)
                .collect(),
        };
        let rows: Vec<&str> = rows.iter().map(|row| row.trim_end()).collect();
        rows.join("\n").trim_end().to_owned()
    }

    pub(super) fn is_blank(&self) -> bool {
        match &self.terminal {
            Some(view) => !self.accepts_input && view.rows.iter().all(Vec::is_empty),
            None => self.transcript.get_row_range().is_empty(),
        }
    }

    pub(super) fn render_content(&self, area: Rect, frame: &mut Frame) {
        let Some(view) = &self.terminal else {
            for (row, row_area) in self
                .transcript
                .iter_rows_from(self.get_first_row())
                .zip(area.rows())
            {
                frame.render_widget(row, row_area);
            }
            return;
        };
        for (row, row_area) in view.rows.iter().zip(area.rows()) {
            let mut x = row_area.x;
            for span in row {
                let available_width = row_area.right().saturating_sub(x).into();
                frame.buffer_mut().set_stringn(
                    x,
                    row_area.y,
                    &span.text,
                    available_width,
                    convert_style(span.style),
                );
                // The emulator assigns cells per character, not per grapheme cluster.
                x += span
                    .text
                    .chars()
                    .filter_map(UnicodeWidthChar::width)
                    .sum::<usize>() as u16;
            }
        }
    }

    /// Highlights the matches of `query` in the rendered `area`, emphasizing those in row
    /// `current_row`.
    pub(super) fn highlight_matches(
        &self,
        query: &SearchQuery,
        current_row: Option<usize>,
        area: Rect,
        theme: &Theme,
        frame: &mut Frame,
    ) {
        let buffer = frame.buffer_mut();
        let mut text = String::new();
        let mut cells = Vec::new();
        for y in area.top()..area.bottom() {
            let mut x = area.x;
            while x < area.right() {
                let symbol = buffer[(x, y)].symbol();
                text.push_str(symbol);
                cells.resize(text.len(), (x, y));
                x += symbol.width().max(1) as u16;
            }
        }
        let match_style = if theme.colourless {
            Style::new().reversed()
        } else {
            theme.get_style("match").not_dim()
        };
        for match_range in query.find_matches(&text) {
            let row = self.get_first_row() + usize::from(cells[match_range.start].1 - area.y);
            let style = if current_row == Some(row) {
                match_style.bold().underlined()
            } else {
                match_style
            };
            for &cell in &cells[match_range] {
                buffer[cell].set_style(style);
            }
        }
    }
}

fn convert_style(style: terminal::Style) -> Style {
    let convert_colour = |colour| match colour {
        Colour::Default => Color::Reset,
        Colour::Indexed(index) => Color::Indexed(index),
        Colour::Rgb(red, green, blue) => Color::Rgb(red, green, blue),
    };
    let modifiers = [
        (style.bold, Modifier::BOLD),
        (style.dim, Modifier::DIM),
        (style.italic, Modifier::ITALIC),
        (style.underline, Modifier::UNDERLINED),
        (style.inverse, Modifier::REVERSED),
        (style.hidden, Modifier::HIDDEN),
        (style.strikeout, Modifier::CROSSED_OUT),
    ];
    let enabled_modifiers = modifiers
        .into_iter()
        .filter_map(|(is_enabled, modifier)| is_enabled.then_some(modifier));
    Style::new()
        .fg(convert_colour(style.foreground))
        .bg(convert_colour(style.background))
        .add_modifier(enabled_modifiers.collect())
}
