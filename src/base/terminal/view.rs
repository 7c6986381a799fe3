//! A terminal's visible content, as data that is independent of the rendering library.

use alacritty_terminal::term::TermMode;
use serde::{Deserialize, Serialize};

use super::Size;

/// The scroll position of a viewport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scroll {
    /// The live screen from its first row, as the program laid it out.
    Screen,
    /// The last non-empty rows.
    End,
    /// Starts at this row number, and does not move when more output arrives.
    At(usize),
}

/// The content of a terminal viewport.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalView {
    pub size: Size,
    /// At most `size.rows` rows, from the top.
    pub rows: Vec<TerminalRow>,
    /// `None` when the cursor is hidden or outside the viewport.
    pub cursor: Option<Cursor>,
    /// The number of the first row, counted from the start of the terminal's output.
    pub top: usize,
    /// The scroll offset from the live screen, in rows.
    pub scroll: usize,
    /// The maximum scroll offset, in rows.
    #[serde(rename = "history")]
    pub max_scroll: usize,
    pub modes: Modes,
}

/// The spans of one row, with a total width of at most the screen's. Trailing blank cells are
/// omitted.
pub type TerminalRow = Vec<Span>;

/// Text in one style. It contains no control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub style: Style,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Style {
    #[serde(skip_serializing_if = "is_default")]
    pub foreground: Colour,
    #[serde(skip_serializing_if = "is_default")]
    pub background: Colour,
    #[serde(skip_serializing_if = "is_default")]
    pub bold: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dim: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub italic: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub underline: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub inverse: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub strikeout: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Colour {
    /// The default foreground or background colour of the client's terminal.
    #[default]
    Default,
    /// One of the 256 palette colours; the first 16 are the named ones.
    Indexed(u8),
    Rgb(u8, u8, u8),
}

/// A 0-based cell position, relative to the top left of the view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub column: u16,
    pub row: u16,
}

/// The input encoding that the program has requested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Modes {
    pub application_cursor: bool,
    pub bracketed_paste: bool,
    pub mouse: MouseReporting,
    pub mouse_encoding: MouseEncoding,
    pub focus: bool,
    /// The flag bits of the kitty keyboard protocol; 0 when it is disabled.
    pub kitty_keyboard: u8,
    pub alternate_screen: bool,
}

/// The mouse events that a program has requested. Each level includes the previous ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MouseReporting {
    #[default]
    Off,
    Click,
    Drag,
    Motion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MouseEncoding {
    #[default]
    X10,
    Utf8,
    Sgr,
}

impl Modes {
    pub(super) fn new(mode: TermMode) -> Self {
        let mouse = [
            (TermMode::MOUSE_MOTION, MouseReporting::Motion),
            (TermMode::MOUSE_DRAG, MouseReporting::Drag),
            (TermMode::MOUSE_REPORT_CLICK, MouseReporting::Click),
        ];
        let encoding = [
            (TermMode::SGR_MOUSE, MouseEncoding::Sgr),
            (TermMode::UTF8_MOUSE, MouseEncoding::Utf8),
        ];
        let kitty = [
            (TermMode::DISAMBIGUATE_ESC_CODES, 1),
            (TermMode::REPORT_EVENT_TYPES, 2),
            (TermMode::REPORT_ALTERNATE_KEYS, 4),
            (TermMode::REPORT_ALL_KEYS_AS_ESC, 8),
            (TermMode::REPORT_ASSOCIATED_TEXT, 16),
        ];
        Self {
            application_cursor: mode.contains(TermMode::APP_CURSOR),
            bracketed_paste: mode.contains(TermMode::BRACKETED_PASTE),
            mouse: iter_enabled_values(mode, &mouse).next().unwrap_or_default(),
            mouse_encoding: iter_enabled_values(mode, &encoding)
                .next()
                .unwrap_or_default(),
            focus: mode.contains(TermMode::FOCUS_IN_OUT),
            kitty_keyboard: iter_enabled_values(mode, &kitty).sum(),
            alternate_screen: mode.contains(TermMode::ALT_SCREEN),
        }
    }
}

fn iter_enabled_values<T: Copy>(
    mode: TermMode,
    table: &[(TermMode, T)],
) -> impl Iterator<Item = T> {
    table
        .iter()
        .filter(move |entry| mode.contains(entry.0))
        .map(|entry| entry.1)
}
