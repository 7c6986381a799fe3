//! The scrollback buffer, limited in rows and bytes.

use std::collections::VecDeque;

use alacritty_terminal::term::cell::Cell;

use super::line::PackedLine;

/// The maximum number of rows in the scrollback.
pub const MAX_LINES: usize = 10_000;
pub(super) const MAX_BYTES: usize = 2 << 20;

/// Rows are stored contiguously in one buffer, so heavy output needs no allocation per row.
#[derive(Default)]
pub(super) struct Scrollback {
    packed: Vec<u8>,
    /// The offset in `packed` of each retained row. Bytes before the first offset await compaction.
    row_offsets: VecDeque<u32>,
    /// The number of rows ever pushed, including evicted ones.
    total_row_count: usize,
}

impl Scrollback {
    /// Iterates over the rows, oldest first, skipping the first `skip_count`.
    pub(super) fn iter_lines(&self, skip_count: usize) -> impl Iterator<Item = PackedLine<'_>> {
        (skip_count..self.row_offsets.len()).map(|index| {
            PackedLine::from_bytes(
                &self.packed[self.get_row_offset(index)..self.get_row_offset(index + 1)],
            )
        })
    }

    /// The range of retained row numbers, counted from the start of the terminal's output.
    pub(super) fn get_row_range(&self) -> std::ops::Range<usize> {
        self.total_row_count - self.row_offsets.len()..self.total_row_count
    }

    /// The size in bytes of the retained rows.
    pub(super) fn get_byte_count(&self) -> usize {
        self.packed.len() - self.get_row_offset(0)
    }

    pub(super) fn clear_rows(&mut self) {
        self.packed = Vec::new();
        self.row_offsets = VecDeque::new();
    }

    pub(super) fn push_row(&mut self, cells: &[Cell]) {
        self.total_row_count += 1;
        self.row_offsets.push_back(self.packed.len() as u32);
        PackedLine::pack_cells(cells, &mut self.packed);
        while self.row_offsets.len() > MAX_LINES || self.get_byte_count() > MAX_BYTES {
            self.row_offsets.pop_front();
        }
        let evicted_bytes = self.get_row_offset(0);
        if evicted_bytes > self.packed.len() / 8 {
            self.packed.drain(..evicted_bytes);
            for start in &mut self.row_offsets {
                *start -= evicted_bytes as u32;
            }
        }
    }

    fn get_row_offset(&self, row: usize) -> usize {
        self.row_offsets
            .get(row)
            .map_or(self.packed.len(), |start| *start as usize)
    }
}
