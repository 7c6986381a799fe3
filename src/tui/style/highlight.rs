//! Syntax highlighting of the visible lines.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use ratatui::style::{Color, Modifier, Style};
use syntect::easy::HighlightLines;
use syntect::highlighting::{self, FontStyle};
use syntect::parsing::SyntaxSet;
use two_face::theme::LazyThemeSet;

use crate::tui::style::theme::Theme;

/// Longer lines are not highlighted, because parsing them can be very slow.
const MAX_LINE_LENGTH: usize = 2_000;
const MAX_CACHE_ENTRIES: usize = 2_000;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);
static THEMES: LazyLock<LazyThemeSet> = LazyLock::new(|| two_face::theme::extra().into());

/// The styled byte ranges of one line, in ascending order.
pub(crate) type StyledRanges = Vec<(Range<usize>, Style)>;

/// Caches highlighted texts, so that a frame parses only text that was not rendered before.
#[derive(Default)]
pub(crate) struct Highlighter {
    cache: RefCell<HashMap<[String; 3], Rc<[StyledRanges]>>>,
}

impl Highlighter {
    /// Returns the styled ranges of each line of `text`. `language` is a name or a file extension;
    /// an unknown language is unstyled.
    pub(crate) fn get_styled_ranges(
        &self,
        language: &str,
        text: &str,
        theme: &Theme,
    ) -> Rc<[StyledRanges]> {
        let mut cache = self.cache.borrow_mut();
        if cache.len() > MAX_CACHE_ENTRIES {
            cache.clear();
        }
        let key = [&theme.syntax, language, text].map(str::to_owned);
        let entry = cache.entry(key);
        Rc::clone(entry.or_insert_with(|| highlight_text(language, text, &theme.syntax).into()))
    }
}

fn highlight_text(language: &str, text: &str, theme: &str) -> Vec<StyledRanges> {
    let theme = THEMES.get(theme).or_else(|| THEMES.get("ansi"));
    let mut parser = theme
        .zip(SYNTAXES.find_syntax_by_token(language))
        .map(|(theme, syntax)| {
            (
                HighlightLines::new(syntax, theme),
                theme.settings.foreground,
            )
        });
    let mut highlight_line = |line: &str| {
        let (parser, default_foreground) =
            parser.as_mut().filter(|_| line.len() <= MAX_LINE_LENGTH)?;
        let terminated_line = format!("{line}\n");
        let segments = parser.highlight_line(&terminated_line, &SYNTAXES).ok()?;
        let mut end = 0;
        let ranges = segments.into_iter().map(|(style, segment)| {
            let start = end;
            end = line.len().min(start + segment.len());
            (start..end, convert_style(style, *default_foreground))
        });
        Some(ranges.collect())
    };
    text.split('\n')
        .map(|line| highlight_line(line).unwrap_or_else(|| vec![(0..line.len(), Style::new())]))
        .collect()
}

/// Converts a syntect style. ANSI themes store a palette index in the red channel, with alpha 0.
fn convert_style(
    style: highlighting::Style,
    default_foreground: Option<highlighting::Color>,
) -> Style {
    let highlighting::Color { r, g, b, a } = style.foreground;
    let base_style = match a {
        _ if Some(style.foreground) == default_foreground => Style::new(),
        // In many palettes, blue is unreadable on black and yellow is unreadable on white.
        0 if r == 4 => Style::new().cyan().bold(),
        0 if r == 3 && style.font_style.contains(FontStyle::BOLD) => Style::new(),
        0 => Style::new().fg(Color::Indexed(r)),
        1 => Style::new(),
        _ => Style::new().fg(Color::Rgb(r, g, b)),
    };
    [
        (FontStyle::BOLD, Modifier::BOLD),
        (FontStyle::ITALIC, Modifier::ITALIC),
        (FontStyle::UNDERLINE, Modifier::UNDERLINED),
    ]
    .into_iter()
    .filter(|(font_style, _)| style.font_style.contains(*font_style))
    .fold(base_style, |converted, (_, modifier)| {
        converted.add_modifier(modifier)
    })
}
