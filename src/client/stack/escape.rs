//! Escapes text from agents and plans, so that a forge interprets no mention, closing keyword or
//! markup in it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::base::secrets::mask_secrets;
use crate::base::text::{strip_control_characters, to_single_line, truncate_to_width};

/// An invisible character that prevents a forge from recognizing a reference.
const WORD_JOINER: char = '\u{2060}';

static CLOSING_KEYWORD_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let keyword = r"\b(?:clos(?:e[sd]?)|fix(?:e[sd])?|resolve[sd]?|reopen(?:s|ed)?)";
    let issue = r"(?:[\w.-]+/[\w.-]+)?[#!]\d|GH-\d|https?://\S+/(?:issues|pulls?)/\d";
    Regex::new(&format!(r"(?i)({keyword})(?::\s*|\s+)({issue})")).expect("the pattern is valid")
});

static REFERENCE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(@)(\w)|([#!]|\bGH-|/issues/|/pulls?/)(\d)").expect("the pattern is valid")
});

/// Rewrites `Closes #1` as `Closes issue #1`, which forges do not treat as a closing keyword.
pub(super) fn disable_closing_keywords(text: &str) -> Cow<'_, str> {
    CLOSING_KEYWORD_PATTERN.replace_all(text, "$1 issue $2")
}

pub(super) fn escape_title(text: &str) -> String {
    disable_references(&truncate_to_width(
        &to_single_line(&mask_secrets(text)),
        200,
    ))
}

/// Escapes `text` so that Markdown renders it literally.
pub(super) fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in disable_references(&strip_control_characters(&mask_secrets(text))).chars() {
        if r"\`*[<&#~$|".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Formats `text` as a single-line Markdown code span.
pub(super) fn format_code_span(text: &str) -> String {
    let line = to_single_line(&mask_secrets(text));
    let line = disable_closing_keywords(&line);
    match line.split(|character| character != '`').map(str::len).max() {
        Some(max_backtick_count @ 1..) => {
            format!("{0} {line} {0}", "`".repeat(max_backtick_count + 1))
        }
        _ => format!("`{line}`"),
    }
}

fn disable_references(text: &str) -> String {
    let replacement = format!("${{1}}${{3}}{WORD_JOINER}${{2}}${{4}}");
    REFERENCE_PATTERN
        .replace_all(&disable_closing_keywords(text), replacement)
        .into_owned()
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Parser, Tag, TagEnd};

    use super::*;

    #[test]
    fn closing_keywords_are_separated_from_issue_references() {
        for issue in [
            "#1",
            "me/app#1",
            "GH-1",
            "!1",
            "https://example.com/me/app/issues/1",
        ] {
            assert_eq!(
                disable_closing_keywords(&format!("FIXES: {issue}")),
                format!("FIXES issue {issue}")
            );
        }
        assert_eq!(
            disable_closing_keywords("Fix the #1 prefix #2"),
            "Fix the #1 prefix #2"
        );
    }

    #[test]
    fn escaped_text_renders_literally_without_mentions() {
        let fragments = [
            "@me", "#1", "`", "``", "<b>", "[a](b)", "&#64;", "\\", "*", " x ", "<!--", "@",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let render_markdown = |markdown: &str| -> String {
            let extract_text = |event| match event {
                Event::Text(text) | Event::Code(text) => text.to_string(),
                Event::Start(Tag::Paragraph) | Event::End(TagEnd::Paragraph) => String::new(),
                other => panic!("{markdown} has {other:?}"),
            };
            Parser::new(markdown).map(extract_text).collect()
        };
        for _ in 0..500 {
            let text: String = (0..6).map(|_| random.choice(fragments).unwrap()).collect();
            let text = to_single_line(&text);
            let rendered = render_markdown(&escape_markdown(&text));
            assert!(
                !rendered.contains("@me") && !rendered.contains("#1"),
                "{rendered}"
            );
            assert_eq!(rendered.replace(WORD_JOINER, ""), text);
            assert_eq!(render_markdown(&format_code_span(&text)), text);
        }
    }
}
