//! One row of cells, packed as its text with a few bytes at each change of style.

use std::borrow::Cow;

use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::vte::ansi::{Color, NamedColor, Rgb};
use unicode_width::UnicodeWidthChar;

use super::{Colour, Span, Style, TerminalRow};

/// The marker byte that starts a style. It never occurs in UTF-8.
const STYLE_MARKER: u8 = 0xFF;
/// The marker byte that ends a wrapped row. It never occurs in UTF-8.
const WRAP_MARKER: u8 = 0xFE;

const SPACERS: Flags = Flags::WIDE_CHAR_SPACER.union(Flags::LEADING_WIDE_CHAR_SPACER);
const LAYOUT: Flags = SPACERS.union(Flags::WIDE_CHAR).union(Flags::WRAPLINE);
const VISIBLE_ON_SPACE: Flags = Flags::INVERSE
    .union(Flags::ALL_UNDERLINES)
    .union(Flags::STRIKEOUT);
const FOREGROUND: Color = Color::Named(NamedColor::Foreground);
const BACKGROUND: Color = Color::Named(NamedColor::Background);

pub(super) struct PackedLine<'a>(Cow<'a, [u8]>);

impl<'a> PackedLine<'a> {
    pub(super) fn from_cells(cells: &[Cell]) -> Self {
        let mut packed = Vec::with_capacity(cells.len());
        Self::pack_cells(cells, &mut packed);
        Self(packed.into())
    }

    /// Wraps `bytes` that [`Self::pack_cells`] produced.
    pub(super) fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }

    /// Appends the encoding of `cells` to `packed`.
    pub(super) fn pack_cells(cells: &[Cell], packed: &mut Vec<u8>) {
        let is_wrapped = cells
            .last()
            .is_some_and(|cell| cell.flags.contains(Flags::WRAPLINE));
        let cell_count = if is_wrapped {
            cells.len()
        } else {
            cells
                .iter()
                .rposition(is_visible)
                .map_or(0, |index| index + 1)
        };
        let mut style = (FOREGROUND, BACKGROUND, Flags::empty());
        for cell in cells[..cell_count]
            .iter()
            .filter(|cell| !cell.flags.intersects(SPACERS))
        {
            let cell_style = (cell.fg, cell.bg, cell.flags.difference(LAYOUT));
            if cell_style != style {
                style = cell_style;
                packed.push(STYLE_MARKER);
                packed.extend(style.2.bits().to_le_bytes());
                pack_colour(cell.fg, packed);
                pack_colour(cell.bg, packed);
            }
            pack_character(cell.c, packed);
            for &mark in cell.zerowidth().unwrap_or_default() {
                pack_character(mark, packed);
            }
        }
        if is_wrapped {
            packed.push(WRAP_MARKER);
        }
    }

    /// Whether the next row continues this one.
    pub(super) fn is_wrapped(&self) -> bool {
        self.0.last() == Some(&WRAP_MARKER)
    }

    /// Iterates over the runs of text that have one style.
    pub(super) fn iter_runs(&self) -> impl Iterator<Item = (Style, &str)> {
        let mut rest = self.0.strip_suffix(&[WRAP_MARKER]).unwrap_or(&self.0);
        std::iter::from_fn(move || {
            let style = match rest.split_first()? {
                (&STYLE_MARKER, after) => {
                    rest = after;
                    unpack_style(&mut rest)?
                }
                _ => Style::default(),
            };
            let end = rest
                .iter()
                .position(|&byte| byte == STYLE_MARKER)
                .unwrap_or(rest.len());
            Some((style, str::from_utf8(rest.split_off(..end)?).ok()?))
        })
    }

    /// The spans that fit in `columns` cells.
    pub(super) fn to_row(&self, columns: usize) -> TerminalRow {
        let mut used_columns = 0;
        let create_span = |(style, text): (Style, &str)| {
            let fits = |c: &char| {
                used_columns += c.width().unwrap_or(0);
                used_columns <= columns
            };
            let text: String = text.chars().take_while(fits).collect();
            (!text.is_empty()).then_some(Span { text, style })
        };
        self.iter_runs().filter_map(create_span).collect()
    }
}

fn is_visible(cell: &Cell) -> bool {
    cell.c != ' '
        || cell.bg != BACKGROUND
        || cell.flags.intersects(VISIBLE_ON_SPACE)
        || cell.zerowidth().is_some()
}

/// Appends `c` to `packed`. The grid stores a tab character in the first cell of a tab; it becomes
/// a space.
fn pack_character(c: char, packed: &mut Vec<u8>) {
    match c {
        ' '..='~' => packed.push(c as u8),
        _ if c.is_control() => packed.push(b' '),
        _ => packed.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

/// Appends `colour` to `packed` as a length byte followed by its components.
fn pack_colour(colour: Color, packed: &mut Vec<u8>) {
    match colour {
        Color::Named(named) if (named as usize) < 16 => packed.extend([1, named as u8]),
        Color::Named(_) => packed.push(0),
        Color::Indexed(index) => packed.extend([1, index]),
        Color::Spec(Rgb { r, g, b }) => packed.extend([3, r, g, b]),
    }
}

fn unpack_colour(packed: &mut &[u8]) -> Option<Colour> {
    let length = usize::from(*packed.split_off_first()?);
    Some(match *packed.split_off(..length)? {
        [index] => Colour::Indexed(index),
        [r, g, b] => Colour::Rgb(r, g, b),
        _ => Colour::Default,
    })
}

fn unpack_style(packed: &mut &[u8]) -> Option<Style> {
    let bits = u16::from_le_bytes(packed.split_off(..2)?.try_into().ok()?);
    let has_flags = |flags| Flags::from_bits_retain(bits).intersects(flags);
    Some(Style {
        foreground: unpack_colour(packed)?,
        background: unpack_colour(packed)?,
        bold: has_flags(Flags::BOLD),
        dim: has_flags(Flags::DIM),
        italic: has_flags(Flags::ITALIC),
        underline: has_flags(Flags::ALL_UNDERLINES),
        inverse: has_flags(Flags::INVERSE),
        hidden: has_flags(Flags::HIDDEN),
        strikeout: has_flags(Flags::STRIKEOUT),
    })
}
