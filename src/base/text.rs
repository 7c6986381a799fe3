//! Sanitizes and truncates text from users and agents for display, and extracts JSON from it.

use serde_json::Value;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Removes escape sequences and every control character except the line feed and the tab.
pub fn strip_control_characters(text: &str) -> String {
    let is_printable = |c: char| !c.is_control() || c == '\n' || c == '\t';
    if text.chars().all(is_printable) {
        return text.to_owned();
    }
    let fields: Vec<String> = text
        .split('\t')
        .map(strip_ansi_escapes::strip_str)
        .collect();
    fields
        .join("\t")
        .chars()
        .filter(|c| is_printable(*c))
        .collect()
}

/// Whether `c` is a control character or a bidirectional formatting character.
pub fn is_control_or_bidi(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces each tab in `text` with spaces and each control character with a visible symbol. No
/// character is removed, so an escape sequence cannot hide text from the reader.
pub fn escape_control_characters(text: &str) -> String {
    let to_symbol = |c: char| match c {
        '\0'..' ' => char::from_u32(0x2400 + u32::from(c)).unwrap_or(c),
        c if is_control_or_bidi(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.replace('\t', "    ").chars().map(to_symbol).collect()
}

/// Makes `text` printable and collapses each run of whitespace, including line feeds, to one space.
pub fn to_single_line(text: &str) -> String {
    strip_control_characters(text)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// Truncates `line` to `columns` terminal cells. A truncated line ends with an ellipsis.
pub fn truncate_to_width(line: &str, columns: usize) -> String {
    if line.width() <= columns {
        return line.to_owned();
    }
    let mut used_columns = 1;
    let fits = |grapheme: &&str| {
        used_columns += grapheme.width();
        used_columns <= columns
    };
    let prefix: String = line.graphemes(true).take_while(fits).collect();
    if columns == 0 { prefix } else { prefix + "…" }
}

/// Converts the first character of `text` to upper case.
pub fn capitalize_first_letter(text: &str) -> String {
    let mut characters = text.chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(characters)
        .collect()
}

/// Formats `count` with the singular or plural of `noun`: `1 task`, `2 tasks`.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats the duration `millis` in its largest whole unit: `4 s`, `12 min`, `3 h 5 min`.
pub fn format_duration(millis: u64) -> String {
    match millis.div_ceil(1000) {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// The first JSON object in a model's `response` that satisfies `predicate`. The object may be
/// surrounded by a code fence or prose.
pub fn find_json_object(response: &str, predicate: impl Fn(&Value) -> bool) -> Option<Value> {
    const MAX_CANDIDATES: usize = 100;
    let starts = response.match_indices('{').take(MAX_CANDIDATES);
    let mut values = starts.filter_map(|(offset, _)| {
        let stream = serde_json::Deserializer::from_str(&response[offset..]);
        stream.into_iter::<Value>().next()?.ok()
    });
    values.find(predicate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_control_characters_are_stripped() {
        assert_eq!(
            strip_control_characters("\x1b]0;title\x07a\x1b[31m\tb\r\n\u{9b}c"),
            "a\tb\nc"
        );
    }

    #[test]
    fn wide_text_is_truncated_by_cell_width() {
        assert_eq!(truncate_to_width("主题类型", 6), "主题…");
        assert_eq!(truncate_to_width("short", 5), "short");
    }
}
