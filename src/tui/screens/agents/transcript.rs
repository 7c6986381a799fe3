//! The rendered rows of a transcript, cached and computed lazily as the user scrolls back.

use std::collections::VecDeque;
use std::ops::Range;

use ratatui::layout::Size;
use ratatui::text::Line;

use super::transcript_block;
use crate::base::transcript::TranscriptEntry;
use crate::ipc::TranscriptBlock;
use crate::tui::style::theme::Theme;

/// Row numbers start in the middle of `usize`, so they are stable when rows are added at either
/// end.
const INITIAL_END_ROW: usize = usize::MAX / 2;

#[derive(Default)]
pub(super) struct Transcript {
    blocks: VecDeque<TranscriptBlock>,
    /// The number of blocks appended since the last layout.
    pending_block_count: usize,
    rows: VecDeque<Line<'static>>,
    /// The row count of each laid-out block. These blocks directly precede the pending blocks.
    block_heights: VecDeque<usize>,
    /// The number of the last row, plus one.
    end: usize,
    /// The width, detail level and theme for which `rows` was computed.
    layout_key: Option<(u16, usize, Theme)>,
}

impl Transcript {
    /// Retains the last `retained_count` blocks, and appends `new_blocks`.
    pub(super) fn append_blocks(
        &mut self,
        retained_count: usize,
        new_blocks: Vec<TranscriptBlock>,
    ) {
        self.blocks
            .drain(..self.blocks.len().saturating_sub(retained_count));
        self.pending_block_count = self.pending_block_count.min(self.blocks.len());
        let evicted_count = self
            .block_heights
            .len()
            .saturating_sub(self.blocks.len() - self.pending_block_count);
        self.rows
            .drain(..self.block_heights.drain(..evicted_count).sum::<usize>());
        self.pending_block_count += new_blocks.len();
        self.blocks.extend(new_blocks);
    }

    /// Lays out enough blocks to fill `size`, or all of them if `include_all_blocks` is true.
    /// Returns whether the rows were renumbered.
    pub(super) fn update_layout(
        &mut self,
        size: Size,
        is_zoomed: bool,
        include_all_blocks: bool,
        theme: &Theme,
    ) -> bool {
        let max_detail_lines = match size.height {
            _ if is_zoomed => 60,
            16.. => 6,
            _ => 0,
        };
        let is_renumbered = self
            .layout_key
            .as_ref()
            .is_none_or(|key| (key.0, key.1, &key.2) != (size.width, max_detail_lines, theme));
        if is_renumbered {
            self.layout_key = Some((size.width, max_detail_lines, theme.clone()));
            self.end = INITIAL_END_ROW;
            (self.rows, self.block_heights) = Default::default();
        }
        if self.block_heights.is_empty() {
            self.pending_block_count = 0;
        }
        let blocks = &self.blocks;
        let render_block = |index: usize| {
            let mut rows =
                transcript_block::format_block(&blocks[index], size.width, max_detail_lines, theme);
            let needs_separator = |index: usize| {
                matches!(
                    blocks[index],
                    TranscriptBlock::Entry(
                        TranscriptEntry::Text { .. } | TranscriptEntry::User { .. }
                    )
                )
            };
            if max_detail_lines > 0
                && index > 0
                && (needs_separator(index) || needs_separator(index - 1))
            {
                rows.insert(0, Line::default());
            }
            rows
        };
        for rows in (blocks.len() - std::mem::take(&mut self.pending_block_count)..blocks.len())
            .map(render_block)
        {
            self.end += rows.len();
            self.block_heights.push_back(rows.len());
            self.rows.extend(rows);
        }
        while self.block_heights.len() < blocks.len()
            && (include_all_blocks || self.rows.len() < usize::from(size.height))
        {
            let rows = render_block(blocks.len() - self.block_heights.len() - 1);
            self.block_heights.push_front(rows.len());
            for row in rows.into_iter().rev() {
                self.rows.push_front(row);
            }
        }
        is_renumbered
    }

    pub(super) fn get_row_range(&self) -> Range<usize> {
        self.end - self.rows.len()..self.end
    }

    /// Iterates over the rows, starting at row number `top`.
    pub(super) fn iter_rows_from(&self, top: usize) -> impl Iterator<Item = &Line<'static>> {
        self.rows
            .iter()
            .skip(top.saturating_sub(self.get_row_range().start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_numbers_are_stable_across_append_and_eviction() {
        let create_blocks = |numbers: Range<usize>| {
            numbers
                .map(|number| {
                    TranscriptBlock::Entry(TranscriptEntry::Text {
                        text: format!("p{number}"),
                    })
                })
                .collect()
        };
        let mut transcript = Transcript::default();
        let size = Size::new(20, 3);
        let theme = Theme::default();
        transcript.append_blocks(0, create_blocks(0..100));
        transcript.update_layout(size, false, false, &theme);
        assert_eq!(transcript.get_row_range().len(), 3);
        let top = transcript.get_row_range().start;
        transcript.append_blocks(10, create_blocks(100..105));
        assert!(!transcript.update_layout(size, false, true, &theme));
        assert_eq!(transcript.get_row_range().len(), 15);
        assert_eq!(
            transcript.iter_rows_from(top).next().unwrap().to_string(),
            "p97"
        );
    }
}
