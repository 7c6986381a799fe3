//! Converts a raw PTY log to plain text, for display and for prompts.
//!
//! The buffer has unlimited width and is never cleared, so long lines do not wrap, tabs are
//! preserved and earlier output is kept.

use std::collections::VecDeque;

use alacritty_terminal::vte::ansi::{ClearMode, Handler, LineClearMode, Processor};

use super::{Unbuffered, end_line, trim_trailing_blank_lines};

/// The number of lines that the cursor can move up, for example to redraw a progress display.
const EDITABLE_LINES: usize = 200;
/// The number of columns that the cursor can move past the end of a line.
const MAX_GAP: usize = 500;

/// The final text of the PTY output `bytes`, without escape sequences. Overwritten text, such as
/// the steps of a progress bar, is removed. A bare line feed starts a new line, as in piped output.
pub fn to_plain_text(bytes: &[u8]) -> String {
    let mut buffer = TextBuffer {
        lines: [Vec::new()].into(),
        ..TextBuffer::default()
    };
    Processor::<Unbuffered>::new().advance(&mut buffer, bytes);
    while !buffer.lines.is_empty() {
        buffer.finalize_line();
    }
    trim_trailing_blank_lines(buffer.finalized_text)
}

#[derive(Default)]
struct TextBuffer {
    finalized_text: String,
    lines: VecDeque<Vec<char>>,
    row: usize,
    column: usize,
    /// The screen row of the last absolute cursor movement.
    screen_row: Option<i32>,
}

impl TextBuffer {
    fn get_line_mut(&mut self) -> &mut Vec<char> {
        &mut self.lines[self.row]
    }

    fn finalize_line(&mut self) {
        self.finalized_text
            .extend(self.lines.pop_front().unwrap_or_default());
        end_line(&mut self.finalized_text);
    }

    fn put_character(&mut self, c: char) {
        let column = self.column;
        let line = self.get_line_mut();
        if line.len() <= column {
            line.resize(column + 1, ' ');
        }
        line[column] = c;
        self.column += 1;
    }
}

impl Handler for TextBuffer {
    fn input(&mut self, c: char) {
        if !c.is_control() {
            self.put_character(c);
        }
    }

    fn put_tab(&mut self, _: u16) {
        self.put_character('\t');
    }

    fn linefeed(&mut self) {
        self.column = 0;
        self.screen_row = None;
        self.row += 1;
        if self.row == self.lines.len() {
            self.lines.push_back(Vec::new());
        }
        if self.lines.len() > EDITABLE_LINES {
            self.finalize_line();
            self.row -= 1;
        }
    }

    fn carriage_return(&mut self) {
        self.column = 0;
    }

    fn backspace(&mut self) {
        self.move_backward(1);
    }

    fn move_backward(&mut self, columns: usize) {
        self.column = self.column.saturating_sub(columns);
    }

    fn move_forward(&mut self, columns: usize) {
        self.goto_col(self.column + columns);
    }

    fn goto_col(&mut self, column: usize) {
        self.column = column.min(self.get_line_mut().len() + MAX_GAP);
    }

    fn move_up(&mut self, rows: usize) {
        self.row = self.row.saturating_sub(rows);
    }

    fn move_down(&mut self, rows: usize) {
        let column = self.column.min(MAX_GAP);
        let rows = rows.min(self.lines.len() - self.row);
        for _ in 0..rows {
            self.linefeed();
        }
        self.column = column;
    }

    fn move_up_and_cr(&mut self, rows: usize) {
        self.move_up(rows);
        self.column = 0;
    }

    fn move_down_and_cr(&mut self, rows: usize) {
        self.move_down(rows);
        self.column = 0;
    }

    /// The buffer has no screen rows, so a move to a different `screen_row` starts a new last line.
    fn goto(&mut self, screen_row: i32, column: usize) {
        if self.screen_row != Some(screen_row) {
            self.row = self.lines.len() - 1;
            if !self.get_line_mut().is_empty() {
                self.linefeed();
            }
            self.screen_row = Some(screen_row);
        }
        self.goto_col(column);
    }

    fn clear_line(&mut self, mode: LineClearMode) {
        let column = self.column;
        let line = self.get_line_mut();
        match mode {
            LineClearMode::Right => line.truncate(column),
            LineClearMode::Left if column + 1 < line.len() => line[..=column].fill(' '),
            LineClearMode::Left | LineClearMode::All => line.clear(),
        }
    }

    fn clear_screen(&mut self, mode: ClearMode) {
        match mode {
            ClearMode::Below => {
                self.clear_line(LineClearMode::Right);
                self.lines.truncate(self.row + 1);
            }
            _ => self.screen_row = None,
        }
    }
}
