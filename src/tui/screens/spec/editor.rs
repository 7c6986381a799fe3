//! The spec's text, cursor and line wrapping.
//!
//! `TextArea` handles editing only. Its renderer lays out every line and has no syntax
//! highlighting.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Range;

use ratatui::layout::{Position, Rect};
use tui_textarea::{CursorMove, TextArea};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::base::text::escape_control_characters;
use crate::tui::style::action::NavigationAction;

const MAX_UNDO_STEPS: usize = 10_000;
/// The number of rows kept visible above and below the cursor.
const SCROLL_MARGIN: usize = 2;

pub(super) struct SpecEditor {
    pub text: TextArea<'static>,
    /// The line index and byte offset of the first visible row.
    top: (usize, usize),
    /// The area of the text, excluding the gutter.
    pub area: Rect,
    /// The cursor position after the last vertical move, and the target cell column of subsequent
    /// vertical moves.
    preferred_column: Option<((usize, usize), usize)>,
    /// Hashes of the text between the deletion and the insertion of each rewrite.
    intermediate_hashes: HashSet<u64>,
}

/// The part of a line that occupies one screen row.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct WrappedRow {
    pub line: usize,
    pub bytes: Range<usize>,
    /// The hanging indent in cells, which aligns the row with the text of its list item.
    pub indent: usize,
    pub is_last: bool,
}

impl SpecEditor {
    pub(super) fn new(text: &str) -> Self {
        let mut editor = Self {
            text: TextArea::default(),
            top: (0, 0),
            area: Rect::default(),
            preferred_column: None,
            intermediate_hashes: HashSet::new(),
        };
        editor.text.set_max_histories(MAX_UNDO_STEPS);
        editor.text.set_undo_coalescing(true);
        editor.reset_text(text);
        editor
    }

    /// Replaces the text and clears the undo history, preserving the cursor position.
    pub(super) fn reset_text(&mut self, text: &str) {
        let lines = text.split('\n').map(str::to_owned).collect();
        self.text.set_lines(lines, self.text.cursor());
    }

    /// Changes the text to `new_text` by replacing only the differing range. Returns whether the
    /// text changed.
    pub(super) fn rewrite_text(&mut self, new_text: &str) -> bool {
        let old_text = self.get_text();
        let get_matching_length = |(old_char, new_char): (char, char)| {
            (old_char == new_char).then_some(old_char.len_utf8())
        };
        let prefix_length: usize = old_text
            .chars()
            .zip(new_text.chars())
            .map_while(get_matching_length)
            .sum();
        let reversed_pairs = old_text[prefix_length..]
            .chars()
            .rev()
            .zip(new_text[prefix_length..].chars().rev());
        let suffix_length: usize = reversed_pairs.map_while(get_matching_length).sum();
        let removed_count = old_text[prefix_length..old_text.len() - suffix_length]
            .chars()
            .count();
        let inserted_text = &new_text[prefix_length..new_text.len() - suffix_length];
        let column = old_text[..prefix_length]
            .chars()
            .rev()
            .take_while(|character| *character != '\n')
            .count();
        self.text.cancel_selection();
        self.set_cursor(old_text[..prefix_length].matches('\n').count(), column);
        self.text.set_undo_coalescing(false);
        if self.text.delete_str(removed_count) && !inserted_text.is_empty() {
            self.intermediate_hashes.insert(self.hash_text());
        }
        self.text.insert_str(inserted_text);
        self.text.set_undo_coalescing(true);
        old_text != new_text
    }

    /// Undoes or redoes one edit. `TextArea` records a rewrite as two edits, so `step` is then
    /// called twice.
    pub(super) fn step_history(&mut self, step: fn(&mut TextArea<'static>) -> bool) -> bool {
        let has_changed = step(&mut self.text);
        if has_changed && self.intermediate_hashes.contains(&self.hash_text()) {
            step(&mut self.text);
        }
        has_changed
    }

    fn hash_text(&self) -> u64 {
        self.intermediate_hashes
            .hasher()
            .hash_one(self.text.lines())
    }

    pub(super) fn get_text(&self) -> String {
        self.text.lines().join("\n")
    }

    pub(super) fn has_text(&self, text: &str) -> bool {
        self.text
            .lines()
            .iter()
            .map(String::as_str)
            .eq(text.split('\n'))
    }

    /// Converts a (line, character index) position to (line, byte offset).
    pub(super) fn to_byte_position(&self, (line, column): (usize, usize)) -> (usize, usize) {
        let text = &self.text.lines()[line];
        (
            line,
            text.char_indices()
                .nth(column)
                .map_or(text.len(), |(offset, _)| offset),
        )
    }

    pub(super) fn get_cursor(&self) -> (usize, usize) {
        self.to_byte_position(self.text.cursor())
    }

    /// Iterates over the visible rows.
    pub(super) fn iter_visible_rows(&self) -> impl Iterator<Item = WrappedRow> {
        self.iter_rows_from(self.top).take(self.area.height.into())
    }

    /// Returns the cell column in `row` of `byte_offset`.
    pub(super) fn get_cell_column(&self, row: &WrappedRow, byte_offset: usize) -> usize {
        row.indent + measure_width(&self.text.lines()[row.line][row.bytes.start..byte_offset])
    }

    pub(super) fn move_cursor(&mut self, step: NavigationAction) {
        let page_height = usize::from(self.area.height.max(2)) - 1;
        match step {
            NavigationAction::Up => self.move_cursor_vertically(true, 1),
            NavigationAction::Down => self.move_cursor_vertically(false, 1),
            NavigationAction::PageUp => self.scroll_rows(true, page_height),
            NavigationAction::PageDown => self.scroll_rows(false, page_height),
            NavigationAction::Left => self.text.move_cursor(CursorMove::Back),
            NavigationAction::Right => self.text.move_cursor(CursorMove::Forward),
            NavigationAction::Top => self.set_cursor(0, 0),
            NavigationAction::Bottom => self.set_cursor(self.text.lines().len() - 1, 0),
        }
    }

    /// Scrolls the viewport and the cursor by `row_count`.
    pub(super) fn scroll_rows(&mut self, is_upward: bool, row_count: usize) {
        self.top = self
            .find_row_at_offset(self.top, is_upward, row_count)
            .get_start();
        self.move_cursor_vertically(is_upward, row_count);
    }

    /// Moves the cursor to `line`, and scrolls it near the top of the viewport.
    pub(super) fn jump_to_line(&mut self, line: usize) {
        self.text.cancel_selection();
        self.set_cursor(line.min(self.text.lines().len() - 1), 0);
        self.top = self
            .find_row_at_offset(self.get_cursor(), true, SCROLL_MARGIN)
            .get_start();
    }

    /// Moves the cursor to the screen cell at `position`.
    pub(super) fn move_cursor_to_cell(&mut self, position: Position) {
        let row = self.find_row_at_offset(
            self.top,
            false,
            position.y.saturating_sub(self.area.y).into(),
        );
        self.set_cursor_in_row(&row, position.x.saturating_sub(self.area.x).into());
    }

    /// Scrolls by the minimum distance that makes the cursor visible, and not past the end of the
    /// text.
    pub(super) fn scroll_to_cursor(&mut self) {
        let last_row = usize::from(self.area.height.max(1)) - 1;
        let cursor = self.get_cursor();
        let margin = SCROLL_MARGIN.min(last_row / 2);
        let text_end = (self.text.lines().len() - 1, usize::MAX);
        let find_row_above =
            |start, row_count| self.find_row_at_offset(start, true, row_count).get_start();
        self.top = (self.top.min(find_row_above(cursor, margin)))
            .max(find_row_above(cursor, last_row - margin))
            .min(find_row_above(text_end, last_row));
    }

    fn move_cursor_vertically(&mut self, is_upward: bool, row_count: usize) {
        let cursor = self.get_cursor();
        let preferred_column = self
            .preferred_column
            .filter(|(position, _)| *position == cursor);
        let cell_column = preferred_column.map_or_else(
            || self.get_cell_column(&self.find_row_at_offset(cursor, is_upward, 0), cursor.1),
            |preferred_column| preferred_column.1,
        );
        self.set_cursor_in_row(
            &self.find_row_at_offset(cursor, is_upward, row_count),
            cell_column,
        );
        self.preferred_column = Some((self.get_cursor(), cell_column));
    }

    fn set_cursor_in_row(&mut self, row: &WrappedRow, cell_column: usize) {
        let line = &self.text.lines()[row.line];
        let mut row_width = row.indent;
        let mut byte_offset = row.bytes.start;
        for grapheme in line[row.bytes.clone()].graphemes(true) {
            row_width += measure_width(grapheme);
            if row_width > cell_column
                || !row.contains_position((row.line, byte_offset + grapheme.len()))
            {
                break;
            }
            byte_offset += grapheme.len();
        }
        self.set_cursor(row.line, line[..byte_offset].chars().count());
    }

    fn set_cursor(&mut self, line: usize, column: usize) {
        let clamp_to_u16 = |number| u16::try_from(number).unwrap_or(u16::MAX);
        self.text
            .move_cursor(CursorMove::Jump(clamp_to_u16(line), clamp_to_u16(column)));
        // `CursorMove::Jump` takes `u16` coordinates, so move the remaining lines one by one.
        for _ in usize::from(u16::MAX)..line {
            self.text.move_cursor(CursorMove::Down);
        }
    }

    /// Returns the row that is `row_count` rows above or below `start`, clamped to the text.
    fn find_row_at_offset(
        &self,
        start: (usize, usize),
        is_upward: bool,
        row_count: usize,
    ) -> WrappedRow {
        let rows_above = (0..=start.0)
            .rev()
            .flat_map(|line| self.wrap_line(line).into_iter().rev());
        let target_row = if is_upward {
            rows_above
                .skip_while(|row| row.get_start() > start)
                .take(row_count + 1)
                .last()
        } else {
            self.iter_rows_from(start).take(row_count + 1).last()
        };
        target_row.unwrap_or_else(|| self.wrap_line(0).remove(0))
    }

    fn iter_rows_from(&self, start: (usize, usize)) -> impl Iterator<Item = WrappedRow> {
        let rows = (start.0..self.text.lines().len()).flat_map(|line| self.wrap_line(line));
        rows.skip_while(move |row| row.line == start.0 && !row.is_last && row.bytes.end <= start.1)
    }

    /// Wraps `line` after spaces, or at any grapheme of a word that is wider than a row.
    fn wrap_line(&self, line: usize) -> Vec<WrappedRow> {
        let text = &self.text.lines()[line];
        // Reserve the last cell for the cursor.
        let width = usize::from(self.area.width.max(12)) - 1;
        let hanging_indent_width = measure_hanging_indent(text).min(width / 2);
        let mut row_starts = vec![0];
        let mut row_width = 0;
        let mut word_start = None;
        for (offset, grapheme) in text.grapheme_indices(true) {
            let grapheme_width = measure_width(grapheme);
            if row_width + grapheme_width > width + usize::from(grapheme == " ") {
                let fits_in_row = |word_start: &usize| {
                    hanging_indent_width
                        + measure_width(&text[*word_start..offset])
                        + grapheme_width
                        <= width
                };
                let start = word_start.take().filter(fits_in_row).unwrap_or(offset);
                row_starts.push(start);
                row_width = hanging_indent_width + measure_width(&text[start..offset]);
            }
            row_width += grapheme_width;
            if (grapheme == " " || grapheme_width > 1) && row_width > hanging_indent_width {
                word_start = Some(offset + grapheme.len());
            }
        }
        let build_row = |(index, &start): (usize, &usize)| WrappedRow {
            line,
            bytes: start..row_starts.get(index + 1).copied().unwrap_or(text.len()),
            indent: if index == 0 { 0 } else { hanging_indent_width },
            is_last: index + 1 == row_starts.len(),
        };
        row_starts.iter().enumerate().map(build_row).collect()
    }
}

impl WrappedRow {
    fn get_start(&self) -> (usize, usize) {
        (self.line, self.bytes.start)
    }

    /// Returns whether the position (`line`, `byte_offset`) is rendered on this row.
    pub(super) fn contains_position(&self, (line, byte_offset): (usize, usize)) -> bool {
        line == self.line
            && byte_offset >= self.bytes.start
            && (self.is_last || byte_offset < self.bytes.end)
    }
}

fn measure_hanging_indent(line: &str) -> usize {
    let text = line.trim_start();
    let is_marker = |word: &str| {
        matches!(word, "-" | "*" | "+" | ">")
            || word
                .strip_suffix('.')
                .is_some_and(|number| number.parse::<u16>().is_ok())
    };
    let marker = text
        .split_once(' ')
        .filter(|(first_word, _)| is_marker(first_word));
    measure_width(&line[..line.len() - marker.map_or(text, |(_, rest)| rest).len()])
}

fn measure_width(text: &str) -> usize {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        text.len()
    } else {
        escape_control_characters(text).width()
    }
}
