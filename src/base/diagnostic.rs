//! Errors that refer to a file, optionally with a line number, a source excerpt and a hint.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::base::text;

/// An error in a file. It displays as one line, `file:line: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub file: String,
    /// The 1-based line number.
    pub line: Option<usize>,
    pub message: String,
    /// The suggested fix.
    pub hint: Option<String>,
    excerpt: Option<Box<Excerpt>>,
}

/// The printable text of the line with the error, and the byte range of it to underline.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Excerpt {
    text: String,
    span: Range<usize>,
}

impl Diagnostic {
    pub fn new(file: impl AsRef<str>, message: impl Into<String>) -> Self {
        Self {
            file: text::strip_control_characters(file.as_ref()).replace('\n', " "),
            line: None,
            message: sanitize_message(&message.into()),
            hint: None,
            excerpt: None,
        }
    }

    /// An error about the byte range `span` of `text`, which is the content of `file`.
    pub(super) fn with_excerpt(
        file: &str,
        text: &str,
        span: Range<usize>,
        message: impl Into<String>,
    ) -> Self {
        const CONTEXT_BYTES: usize = 400;
        let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |offset| offset + 1);
        let line_end = text[start..]
            .find('\n')
            .map_or(text.len(), |offset| start + offset);
        let excerpt_start =
            text.floor_char_boundary(line_start.max(start.saturating_sub(CONTEXT_BYTES)));
        let excerpt_end = text.floor_char_boundary(line_end.min(start + CONTEXT_BYTES));
        let end = text.ceil_char_boundary(span.end.clamp(start, excerpt_end));
        let [before, marked, after] = [excerpt_start..start, start..end, end..excerpt_end]
            .map(|range| text::strip_control_characters(&text[range]));
        Self {
            line: Some(text[..start].matches('\n').count() + 1),
            // Text pasted from a web page often contains no-break spaces, which are invisible.
            hint: text[excerpt_start..excerpt_end]
                .contains('\u{a0}')
                .then(|| "this line has a no-break space; try a plain one".to_owned()),
            excerpt: Some(Box::new(Excerpt {
                span: before.len()..before.len() + marked.len(),
                text: before + &marked + &after,
            })),
            ..Self::new(file, message)
        }
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(sanitize_message(&hint.into()));
        self
    }

    /// Formats the message, the source excerpt and the hint in compiler style, without a trailing
    /// line feed. `use_colour` enables ANSI styles.
    pub fn render_report(&self, use_colour: bool) -> String {
        let mut report = Group::with_title(Level::ERROR.primary_title(&self.message));
        report = match (&self.excerpt, self.line) {
            (Some(excerpt), Some(line)) => report.element(
                Snippet::source(&excerpt.text)
                    .path(&self.file)
                    .line_start(line)
                    .annotation(AnnotationKind::Primary.span(excerpt.span.clone())),
            ),
            (None, Some(line)) => report.element(Origin::path(&self.file).line(line)),
            (_, None) => report.element(Origin::path(&self.file)),
        };
        if let Some(hint) = &self.hint {
            report = report.element(Level::HELP.message(hint));
        }
        let renderer = if use_colour {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        renderer.render(&[report])
    }
}

/// Makes `message` a single printable line of limited length, since it can quote file content.
fn sanitize_message(message: &str) -> String {
    text::truncate_to_width(&text::to_single_line(message), 600)
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// The entry of `candidates` with the smallest case-insensitive edit distance from `word`, if it is
/// close enough for `word` to be a typo.
pub fn find_nearest_match<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const MAX_WORD_LENGTH: usize = 100;
    let word = word.to_lowercase();
    let compute_distance = |candidate: &'a str| {
        let lowercase = candidate.to_lowercase();
        let length = lowercase.chars().count();
        let max_distance = if length > 5 { 2 } else { 1 };
        if length > MAX_WORD_LENGTH || length.abs_diff(word.chars().count()) > max_distance {
            return None;
        }
        // Short words with different first letters are not typos: `date` does not match `gate`.
        let is_different_word = length <= 4 && word.chars().next() != lowercase.chars().next();
        let distance = strsim::osa_distance(&word, &lowercase);
        (distance <= max_distance && !is_different_word).then_some((distance, candidate))
    };
    let closest = candidates
        .into_iter()
        .filter_map(compute_distance)
        .min_by_key(|(distance, _)| *distance);
    closest.map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn excerpt_omits_escape_sequences() {
        let text = "one\n\x1b[2Jtwo three\n";
        let error = Diagnostic::with_excerpt("plan.yaml", text, 12..17, "bad \x1b[31m`three`")
            .with_hint("fix it");
        assert_eq!(error.to_string(), "plan.yaml:2: bad `three`");
        insta::assert_snapshot!(error.render_report(false), @r"
        error: bad `three`
         --> plan.yaml:2:5
          |
        2 | two three
          |     ^^^^^
          |
          = help: fix it
        ");
    }

    #[test]
    fn no_break_space_in_error_line_adds_hint() {
        let get_hint_at =
            |span| Diagnostic::with_excerpt("f", "a = 1\nb =\u{a0}2\n", span, "wrong").hint;
        assert_eq!(get_hint_at(0..1), None);
        assert!(get_hint_at(9..10).is_some());
    }

    #[test]
    fn arbitrary_spans_render_without_escapes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let fragments = [
            "a",
            "\n",
            "主",
            "\t",
            "\x1b[1m",
            "\u{301}",
            " ",
            &"长".repeat(150),
        ];
        for _ in 0..500 {
            let text: String = (0..rng.usize(..12))
                .map(|_| fragments[rng.usize(..8)])
                .collect();
            let start = rng.usize(..text.len() + 3);
            let span = start..start + rng.usize(..600);
            let error = Diagnostic::with_excerpt("f", &text, span, "wrong");
            assert!(!error.render_report(false).contains('\x1b'), "{text:?}");
        }
    }
}
