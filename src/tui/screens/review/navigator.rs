//! The cursor and scroll position in a diff, and the commands that move them.

use super::diff::{DiffRow, DiffRowKind, DiffView, DiffViewOptions};
use crate::base::id::TaskId;
use crate::domain::review::{Comment, Diff};
use crate::tui::component::widgets;
use crate::tui::style::action::NavigationAction;

const HORIZONTAL_SCROLL_STEP: u16 = 8;
/// The number of rows kept visible above and below the cursor.
const SCROLL_MARGIN: usize = 3;

pub(super) struct DiffNavigator {
    pub view: DiffView,
    pub cursor: usize,
    pub scroll: usize,
    height: u16,
}

#[derive(Clone, Copy)]
pub(super) enum JumpTarget {
    File,
    Hunk,
    Flag,
}

impl DiffNavigator {
    pub(super) fn new(diff: Diff) -> Self {
        Self {
            view: DiffView::new(diff),
            cursor: 0,
            scroll: 0,
            height: 0,
        }
    }

    /// Applies `options` and `height`, and keeps the cursor on the same diff line.
    pub(super) fn update_layout(&mut self, options: DiffViewOptions, height: u16) {
        self.height = height;
        if options != self.view.options {
            let row = self.get_current_row();
            let rows_above = self.cursor - self.scroll;
            self.view.update_layout(options);
            let new_cursor = row.and_then(|row| self.view.find_row(row));
            self.cursor = new_cursor.unwrap_or(self.cursor).min(self.get_last_row());
            self.scroll = self.cursor.saturating_sub(rows_above);
        }
        let min_scroll = (self.cursor + 1).saturating_sub(height.max(1).into());
        self.scroll = self.scroll.max(min_scroll);
    }

    pub(super) fn move_cursor(&mut self, step: NavigationAction) {
        let horizontal_scroll = &mut self.view.horizontal_scroll;
        match step {
            NavigationAction::Left => {
                *horizontal_scroll = horizontal_scroll.saturating_sub(HORIZONTAL_SCROLL_STEP)
            }
            NavigationAction::Right => {
                *horizontal_scroll =
                    (*horizontal_scroll + HORIZONTAL_SCROLL_STEP).min(i16::MAX as u16)
            }
            NavigationAction::PageUp | NavigationAction::PageDown => {
                self.scroll =
                    widgets::move_index(self.scroll, step, self.get_max_scroll(), self.height);
            }
            _ => {}
        }
        self.cursor = widgets::move_index(self.cursor, step, self.get_last_row(), self.height);
        let height = usize::from(self.height.max(1));
        let margin = SCROLL_MARGIN.min((height - 1) / 2);
        let min_scroll = (self.cursor + margin + 1).saturating_sub(height);
        let scroll = self.scroll.max(min_scroll.min(self.get_max_scroll()));
        self.scroll = scroll.min(self.cursor.saturating_sub(margin));
    }

    /// Scrolls by one row, and moves the cursor only to keep it visible.
    pub(super) fn scroll_by_step(&mut self, step: NavigationAction) {
        if matches!(step, NavigationAction::Left | NavigationAction::Right) {
            return self.move_cursor(step);
        }
        self.scroll = widgets::move_index(self.scroll, step, self.get_max_scroll(), self.height);
        let bottom = self.scroll + usize::from(self.height.max(1)) - 1;
        self.cursor = self.cursor.clamp(self.scroll, bottom);
    }

    /// Moves the cursor to the next or the previous `target`, wrapping around.
    pub(super) fn jump_to_target(&mut self, target: JumpTarget, is_forward: bool) {
        let is_target = |&index: &usize| {
            let row = self.view.rows[index];
            match target {
                JumpTarget::File => row.content == DiffRowKind::Title,
                JumpTarget::Hunk => self.view.is_hunk(row),
                JumpTarget::Flag => self.view.is_review_flag(row),
            }
        };
        let mut other_rows = (self.cursor + 1..self.view.len()).chain(0..self.cursor);
        let target_row = if is_forward {
            other_rows.find(is_target)
        } else {
            other_rows.rfind(is_target)
        };
        let rows_above = match target {
            JumpTarget::File => 0,
            JumpTarget::Hunk | JumpTarget::Flag => usize::from(self.height / 3),
        };
        self.scroll_to_row(target_row.unwrap_or(self.cursor), rows_above);
    }

    pub(super) fn jump_to_file(&mut self, path: &str) {
        self.scroll_to_row(self.view.find_title_row(path).unwrap_or(self.cursor), 0);
    }

    /// Returns the path of the file at the cursor.
    pub(super) fn get_current_path(&self) -> Option<&str> {
        Some(&self.view.diff.files[self.get_current_row()?.file].path)
    }

    /// Returns the comment at the cursor.
    pub(super) fn get_current_comment(&self) -> Option<&Comment> {
        match self.get_current_row()?.content {
            DiffRowKind::Comment(index, _) => self.view.options.comments.get(index),
            _ => None,
        }
    }

    /// Returns an empty comment on the line at the cursor. A side-by-side row uses its right line.
    pub(super) fn create_comment(&self, task: TaskId) -> Option<Comment> {
        let row = self.get_current_row()?;
        let file = &self.view.diff.files[row.file];
        Some(Comment::from_diff_line(
            task,
            file,
            row.content.iter_line_indexes().last(),
        ))
    }

    pub(super) fn get_last_row(&self) -> usize {
        self.view.len().saturating_sub(1)
    }

    fn scroll_to_row(&mut self, row: usize, rows_above: usize) {
        self.cursor = row;
        self.scroll = row.saturating_sub(rows_above).min(self.get_max_scroll());
    }

    fn get_current_row(&self) -> Option<DiffRow> {
        self.view.rows.get(self.cursor).copied()
    }

    fn get_max_scroll(&self) -> usize {
        self.view.len().saturating_sub(self.height.max(1).into())
    }
}
