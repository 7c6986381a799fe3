//! A terminal emulator for programs that run in a PTY, and plain text from their logs.
//!
//! The emulator's grid uses 24 bytes per cell, so it holds only the visible screen. Rows that
//! scroll off are packed into a scrollback buffer that is only slightly larger than their text.

mod line;
mod plain_text;
mod query;
mod replies;
mod screen;
mod scrollback;
#[cfg(test)]
mod tests;
mod view;

use std::time::Duration;

use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::vte::ansi::{Processor, Timeout};
use serde::{Deserialize, Serialize};

pub use plain_text::to_plain_text;
pub use query::SearchQuery;
pub use scrollback::MAX_LINES as HISTORY_LINES;
pub use view::{
    Colour, Cursor, Modes, MouseEncoding, MouseReporting, Scroll, Span, Style, TerminalRow,
    TerminalView,
};

use line::PackedLine;
use screen::ScreenBuffer;

/// The parser buffers an escape sequence until it ends. A sequence longer than this is discarded.
const MAX_SEQUENCE_BYTES: usize = 2 << 20;

/// A screen's size in cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

impl Default for Size {
    fn default() -> Self {
        Self {
            columns: 80,
            rows: 24,
        }
    }
}

/// The screen and scrollback of one program. The size is clamped between 2×2 and 1000×500.
pub struct TerminalEmulator {
    parser: Processor<Unbuffered>,
    screen: ScreenBuffer,
    bytes_since_text: usize,
}

impl TerminalEmulator {
    pub fn new(size: Size) -> Self {
        Self {
            parser: Processor::new(),
            screen: ScreenBuffer::new(size),
            bytes_since_text: 0,
        }
    }

    /// Processes a chunk of the program's output, which may end at any byte. Returns the responses
    /// to its terminal queries. The caller must write the responses to the PTY, since the program
    /// may block until it reads them.
    pub fn process_output(&mut self, bytes: &[u8]) -> Vec<u8> {
        for chunk in bytes.chunks(64 << 10) {
            self.parser.advance(&mut self.screen, chunk);
            self.bytes_since_text += chunk.len();
            if std::mem::take(&mut self.screen.has_received_text) {
                self.bytes_since_text = 0;
            } else if self.bytes_since_text > MAX_SEQUENCE_BYTES {
                self.parser = Processor::new();
                self.bytes_since_text = 0;
            }
        }
        self.screen.responses.take_responses()
    }

    /// Reflows the screen to `size`. Rows already in the scrollback keep their width.
    pub fn resize_screen(&mut self, size: Size) {
        self.screen.resize_grid(size);
    }

    pub fn get_size(&self) -> Size {
        Size {
            columns: self.screen.term.columns() as u16,
            rows: self.screen.term.screen_lines() as u16,
        }
    }

    /// The input modes, for encoding a key without building a view.
    pub fn get_modes(&self) -> Modes {
        Modes::new(*self.screen.term.mode())
    }

    /// A view of the screen's size, scrolled back by `scroll` rows from the live screen.
    pub fn get_view(&self, scroll: usize) -> TerminalView {
        let live_view = self.get_viewport(Scroll::Screen, self.get_size());
        let view = self.get_viewport(
            Scroll::At(live_view.top.saturating_sub(scroll)),
            self.get_size(),
        );
        TerminalView {
            scroll: live_view.top - view.top,
            max_scroll: live_view.max_scroll,
            ..view
        }
    }

    /// The content of a viewport of `size` at position `scroll`. `size` may differ from the
    /// screen's size.
    pub fn get_viewport(&self, scroll: Scroll, size: Size) -> TerminalView {
        let scrollback_range = self.screen.scrollback.get_row_range();
        let height = usize::from(size.rows);
        let cursor = self.screen.get_cursor();
        let end = match scroll {
            Scroll::Screen => scrollback_range.end,
            _ if self.get_modes().alternate_screen => {
                let cursor_extent = cursor.map_or(0, |cursor| usize::from(cursor.row) + 1);
                scrollback_range.end + cursor_extent.saturating_sub(height)
            }
            _ => (scrollback_range.end + self.screen.count_used_rows())
                .saturating_sub(height)
                .max(scrollback_range.start),
        };
        let top = match scroll {
            Scroll::At(row) => row.clamp(scrollback_range.start, end.max(scrollback_range.end)),
            Scroll::Screen | Scroll::End => end,
        };
        let to_row = |line: PackedLine| line.to_row(size.columns.into());
        let scrollback_lines = self
            .screen
            .scrollback
            .iter_lines(top.min(scrollback_range.end) - scrollback_range.start);
        let screen_lines = self
            .screen
            .iter_lines()
            .skip(top.saturating_sub(scrollback_range.end));
        let cursor = cursor.and_then(|Cursor { column, row }| {
            let row =
                u16::try_from((scrollback_range.end + usize::from(row)).checked_sub(top)?).ok()?;
            (row < size.rows && column < size.columns).then_some(Cursor { column, row })
        });
        TerminalView {
            size,
            rows: scrollback_lines
                .map(to_row)
                .chain(screen_lines.map(to_row))
                .take(height)
                .collect(),
            cursor,
            top,
            scroll: end.max(top) - top,
            max_scroll: end.max(top) - scrollback_range.start,
            modes: self.get_modes(),
        }
    }

    /// The numbers of the rows in which a match of `query` starts. A match may span wrapped rows.
    pub fn search_rows(&self, query: &SearchQuery) -> Vec<usize> {
        let lines = self
            .screen
            .scrollback
            .iter_lines(0)
            .chain(self.screen.iter_lines());
        let mut matching_rows = Vec::new();
        let mut text = String::new();
        let mut row_starts = Vec::new();
        for (line, row_number) in lines.zip(self.screen.scrollback.get_row_range().start..) {
            row_starts.push(text.len());
            text.extend(line.iter_runs().map(|(_, run)| run));
            if !line.is_wrapped() {
                let count_later_rows = |offset: usize| {
                    row_starts.len() - row_starts.partition_point(|&start| start <= offset)
                };
                matching_rows.extend(
                    query
                        .find_matches(&text)
                        .iter()
                        .map(|range| row_number - count_later_rows(range.start)),
                );
                text.clear();
                row_starts.clear();
            }
        }
        matching_rows.dedup();
        matching_rows
    }

    /// Resets the modes that the previous program left set, and moves the cursor to the start of an
    /// empty line.
    pub fn reset_for_next_program(&mut self) {
        self.parser = Processor::new();
        if self.get_modes().alternate_screen {
            self.process_output(b"\x1b[=0;1u\x1b[?1049l");
        }
        self.process_output(
            b"\x1b[m\x1b(B\x0f\x1b[4l\x1b[?1;1000;1002;1003;1004;1005;1006;2004l\x1b[?7;25h",
        );
        self.process_output(b"\x1b[=0;1u\x1b7\x1b[r\x1b8");
        let row = self
            .screen
            .get_cursor()
            .map_or(0, |cursor| usize::from(cursor.row));
        self.process_output(b"\r");
        self.process_output(&b"\n".repeat(self.screen.count_used_rows().saturating_sub(row)));
    }

    /// The scrollback and the screen as plain text, with wrapped rows joined.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for line in self
            .screen
            .scrollback
            .iter_lines(0)
            .chain(self.screen.iter_lines())
        {
            text.extend(line.iter_runs().map(|(_, run)| run));
            if !line.is_wrapped() {
                end_line(&mut text);
            }
        }
        trim_trailing_blank_lines(text)
    }
}

fn end_line(text: &mut String) {
    text.truncate(text.trim_end_matches([' ', '\t']).len());
    text.push('\n');
}

/// Trims trailing whitespace from `text`, and ends it with one line feed unless it is empty.
fn trim_trailing_blank_lines(mut text: String) -> String {
    text.truncate(text.trim_end().len());
    if !text.is_empty() {
        text.push('\n');
    }
    text
}

/// Applies synchronized updates immediately. Buffering them needs a timer, and would lose the final
/// output of a program that exits during one.
#[derive(Default)]
struct Unbuffered;

impl Timeout for Unbuffered {
    fn set_timeout(&mut self, _: Duration) {}

    fn clear_timeout(&mut self) {}

    fn pending_timeout(&self) -> bool {
        false
    }
}
