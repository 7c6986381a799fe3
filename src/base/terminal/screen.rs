//! The emulator, wrapped so that each row is saved just before it scrolls off.
//!
//! The emulator's built-in scrollback is disabled, because it preallocates 1,000 rows of cells on
//! first use.

use std::ops::Range;

use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::index::Line as RowIndex;
use alacritty_terminal::term::{Config, Term, TermMode};
use alacritty_terminal::vte::ansi::{
    Attr, CharsetIndex, ClearMode, Handler, KeyboardModes, KeyboardModesApplyBehavior,
    LineClearMode, Mode, NamedPrivateMode, PrivateMode, StandardCharset, TabulationClearMode,
};
use unicode_width::UnicodeWidthChar;

use super::line::PackedLine;
use super::replies::ResponseBuffer;
use super::scrollback::Scrollback;
use super::{Cursor, Size, scrollback};

const MAX_COMBINING_MARKS: usize = 16;
/// The stack depth limit. It is much lower than the depth at which the emulator's own stack of
/// keyboard modes panics.
const MAX_KEYBOARD_MODES: usize = 64;

pub(super) struct ScreenBuffer {
    pub term: Term<ResponseBuffer>,
    pub responses: ResponseBuffer,
    pub scrollback: Scrollback,
    /// Set by each printed character and line feed.
    pub has_received_text: bool,
    /// The scrolling region. The emulator's copy is private.
    scroll_region: Range<usize>,
    /// Whether a resize may have moved rows into the emulator's scrollback, which is accessible
    /// only while the main screen is active.
    has_overflow: bool,
    combining_mark_count: usize,
    /// The depth of the keyboard mode stacks of the main and the alternate screen.
    keyboard_stack_depths: [usize; 2],
}

impl ScreenBuffer {
    pub(super) fn new(size: Size) -> Self {
        let responses = ResponseBuffer::default();
        Self {
            term: Term::new(create_config(0), &ClampedSize(size), responses.clone()),
            responses,
            scrollback: Scrollback::default(),
            has_received_text: false,
            scroll_region: 0..ClampedSize(size).screen_lines(),
            has_overflow: false,
            combining_mark_count: 0,
            keyboard_stack_depths: [0; 2],
        }
    }

    pub(super) fn resize_grid(&mut self, size: Size) {
        let size = ClampedSize(size);
        if (size.columns(), size.screen_lines()) == (self.term.columns(), self.term.screen_lines())
        {
            return;
        }
        self.term.set_options(create_config(scrollback::MAX_LINES));
        self.term.resize(size);
        self.reset_region();
        self.has_overflow = true;
        self.save_overflow();
    }

    pub(super) fn iter_lines(&self) -> impl Iterator<Item = PackedLine<'_>> {
        let rows = (0..self.term.screen_lines()).map(|row| &self.term.grid()[RowIndex::from(row)]);
        rows.map(|row| PackedLine::from_cells(&row[..]))
    }

    pub(super) fn get_cursor(&self) -> Option<Cursor> {
        let point = self.term.grid().cursor.point;
        let column = point.column.0 as u16;
        let row = point.line.0 as u16;
        self.has_mode(TermMode::SHOW_CURSOR)
            .then_some(Cursor { column, row })
    }

    /// The number of rows up to and including the last non-empty one.
    pub(super) fn count_used_rows(&self) -> usize {
        let is_used = |&row: &usize| !self.term.grid()[RowIndex::from(row)].is_clear();
        (0..self.term.screen_lines())
            .rfind(is_used)
            .map_or(0, |row| row + 1)
    }

    fn has_mode(&self, mode: TermMode) -> bool {
        self.term.mode().contains(mode)
    }

    fn reset_region(&mut self) {
        self.scroll_region = 0..self.term.screen_lines();
    }

    /// Copies `rows` of the main screen to the scrollback. Negative indices are in the emulator's
    /// built-in scrollback.
    fn save_rows(&mut self, rows: Range<i32>) {
        if !self.has_mode(TermMode::ALT_SCREEN) {
            for row in rows {
                self.scrollback
                    .push_row(&self.term.grid()[RowIndex(row)][..]);
            }
        }
    }

    fn save_overflow(&mut self) {
        if self.has_overflow && !self.has_mode(TermMode::ALT_SCREEN) {
            self.has_overflow = false;
            self.save_rows(-(self.term.history_size() as i32)..0);
            self.term.set_options(create_config(0));
            self.term.grid_mut().truncate();
        }
    }

    fn save_rows_before_scroll(&mut self, rows: usize) {
        if self.scroll_region.start == 0 {
            self.save_rows(0..rows.min(self.scroll_region.end) as i32);
        }
    }

    fn save_rows_before_line_feed(&mut self) {
        if self.term.grid().cursor.point.line + 1 == self.scroll_region.end {
            self.save_rows_before_scroll(1);
        }
    }

    fn save_rows_before_wrap(&mut self) {
        if self.has_mode(TermMode::LINE_WRAP) {
            self.save_rows_before_line_feed();
        }
    }

    fn handle_private_mode_change(&mut self, mode: PrivateMode) {
        if mode == NamedPrivateMode::ColumnMode.into() {
            self.reset_region();
        }
        self.save_overflow();
    }

    fn get_keyboard_depth_mut(&mut self) -> &mut usize {
        &mut self.keyboard_stack_depths[usize::from(self.has_mode(TermMode::ALT_SCREEN))]
    }
}

macro_rules! forward_to_emulator {
    ($($method:ident($($argument:ident: $kind:ty),*);)*) => {$(
        fn $method(&mut self, $($argument: $kind),*) {
            Handler::$method(&mut self.term, $($argument),*);
        }
    )*};
}

/// Sequences that are not forwarded are ignored: titles, hyperlinks, clipboard access and palette
/// changes.
impl Handler for ScreenBuffer {
    #[inline]
    fn input(&mut self, c: char) {
        self.has_received_text = true;
        let Some(width) = c.width() else { return };
        if width == 0 {
            self.combining_mark_count += 1;
            if self.combining_mark_count > MAX_COMBINING_MARKS {
                return;
            }
        } else {
            self.combining_mark_count = 0;
            let cursor = &self.term.grid().cursor;
            if cursor.input_needs_wrap
                || (width > 1 && cursor.point.column + 1 >= self.term.columns())
            {
                self.save_rows_before_wrap();
            }
        }
        self.term.input(c);
    }

    fn put_tab(&mut self, count: u16) {
        if self.term.grid().cursor.input_needs_wrap {
            self.save_rows_before_wrap();
        }
        self.term.put_tab(count);
    }

    fn linefeed(&mut self) {
        self.has_received_text = true;
        self.save_rows_before_line_feed();
        self.term.linefeed();
    }

    fn newline(&mut self) {
        self.save_rows_before_line_feed();
        self.term.newline();
    }

    fn scroll_up(&mut self, rows: usize) {
        self.save_rows_before_scroll(rows);
        self.term.scroll_up(rows);
    }

    fn clear_screen(&mut self, mode: ClearMode) {
        match mode {
            ClearMode::All if !self.has_mode(TermMode::ALT_SCREEN) => {
                self.save_rows(0..self.count_used_rows() as i32);
            }
            ClearMode::Saved if !self.has_mode(TermMode::ALT_SCREEN) => {
                self.scrollback.clear_rows()
            }
            _ => {}
        }
        self.term.clear_screen(mode);
    }

    fn set_scrolling_region(&mut self, top: usize, bottom: Option<usize>) {
        let rows = self.term.screen_lines();
        let bottom = bottom.unwrap_or(rows).min(rows);
        if (1..bottom).contains(&top) {
            self.scroll_region = top - 1..bottom;
            self.term.set_scrolling_region(top, Some(bottom));
        }
    }

    fn reset_state(&mut self) {
        self.term.reset_state();
        self.keyboard_stack_depths = [0; 2];
        self.reset_region();
        self.save_overflow();
    }

    fn set_private_mode(&mut self, mode: PrivateMode) {
        self.term.set_private_mode(mode);
        self.handle_private_mode_change(mode);
    }

    fn unset_private_mode(&mut self, mode: PrivateMode) {
        self.term.unset_private_mode(mode);
        self.handle_private_mode_change(mode);
    }

    fn push_keyboard_mode(&mut self, mode: KeyboardModes) {
        if *self.get_keyboard_depth_mut() == MAX_KEYBOARD_MODES {
            self.pop_keyboard_modes(1);
        }
        *self.get_keyboard_depth_mut() += 1;
        self.term.push_keyboard_mode(mode);
    }

    fn pop_keyboard_modes(&mut self, count: u16) {
        let depth = self.get_keyboard_depth_mut();
        *depth = depth.saturating_sub(count.into());
        self.term.pop_keyboard_modes(count);
    }

    forward_to_emulator! {
        goto(line: i32, column: usize);
        goto_line(line: i32);
        goto_col(column: usize);
        move_up(rows: usize);
        move_down(rows: usize);
        move_forward(columns: usize);
        move_backward(columns: usize);
        move_down_and_cr(rows: usize);
        move_up_and_cr(rows: usize);
        move_backward_tabs(count: u16);
        move_forward_tabs(count: u16);
        backspace();
        carriage_return();
        reverse_index();
        scroll_down(rows: usize);
        save_cursor_position();
        restore_cursor_position();
        insert_blank(count: usize);
        insert_blank_lines(count: usize);
        delete_lines(count: usize);
        erase_chars(count: usize);
        delete_chars(count: usize);
        clear_line(mode: LineClearMode);
        decaln();
        set_horizontal_tabstop();
        clear_tabs(mode: TabulationClearMode);
        terminal_attribute(attribute: Attr);
        set_active_charset(index: CharsetIndex);
        configure_charset(index: CharsetIndex, charset: StandardCharset);
        set_mode(mode: Mode);
        unset_mode(mode: Mode);
        set_keypad_application_mode();
        unset_keypad_application_mode();
        set_keyboard_mode(mode: KeyboardModes, behavior: KeyboardModesApplyBehavior);
        identify_terminal(intermediate: Option<char>);
        device_status(request: usize);
        report_mode(mode: Mode);
        report_private_mode(mode: PrivateMode);
        report_keyboard_mode();
        dynamic_color_sequence(prefix: String, index: usize, terminator: &str);
        text_area_size_chars();
    }
}

fn create_config(scrolling_history: usize) -> Config {
    Config {
        scrolling_history,
        kitty_keyboard: true,
        ..Config::default()
    }
}

/// A size clamped to the emulator's limits. A wide character occupies two columns.
struct ClampedSize(Size);

impl Dimensions for ClampedSize {
    fn total_lines(&self) -> usize {
        self.screen_lines()
    }

    fn screen_lines(&self) -> usize {
        self.0.rows.clamp(2, 500).into()
    }

    fn columns(&self) -> usize {
        self.0.columns.clamp(2, 1000).into()
    }
}
