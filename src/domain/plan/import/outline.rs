//! Markdown as headings, checkboxes and other lines, without its code blocks and comments.
//!
//! Lines are classified individually because these files often violate Markdown's list syntax.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

pub(super) struct MarkdownOutline<'a> {
    pub text: &'a str,
    /// The lines that are not blank.
    pub lines: Vec<OutlineLine<'a>>,
}

pub(super) struct OutlineLine<'a> {
    /// The byte offset of the start of the line.
    pub offset: usize,
    pub raw_text: &'a str,
    /// The line without its indentation, heading marks or checkbox.
    pub text: &'a str,
    pub kind: OutlineLineKind,
    /// The index of the heading that the line is under.
    pub parent: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutlineLineKind {
    Heading(usize),
    Checkbox(Checkbox),
    Prose,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Checkbox {
    pub indent: usize,
    /// The byte range between the brackets.
    marker_span: (usize, usize),
    pub is_checked: bool,
    pub is_starred: bool,
}

impl Checkbox {
    pub(super) fn get_check_edit(self) -> Option<super::source_map::TextReplacement> {
        (!self.is_checked).then(|| (self.marker_span.0..self.marker_span.1, "x".to_owned()))
    }
}

impl<'a> MarkdownOutline<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let is_hidden = |(event, span): &(Event, Range<usize>)| match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => true,
            Event::Start(Tag::HtmlBlock) => text[span.clone()].trim_start().starts_with("<!--"),
            _ => false,
        };
        let blocks = Parser::new(text).into_offset_iter().filter(is_hidden);
        let mut hidden_spans = blocks.map(|(_, span)| span).peekable();
        let mut lines = Vec::new();
        let mut heading_stack = Vec::<(usize, usize)>::new();
        let mut next_offset = 0;
        for raw_text in text.split('\n') {
            let offset = next_offset;
            next_offset += raw_text.len() + 1;
            let content_offset = offset + raw_text.len() - raw_text.trim_start().len();
            while hidden_spans
                .next_if(|span| span.end <= content_offset)
                .is_some()
            {}
            if raw_text.trim().is_empty()
                || hidden_spans
                    .peek()
                    .is_some_and(|span| span.contains(&content_offset))
            {
                continue;
            }
            let (kind, text) = classify_line(raw_text, offset);
            if let OutlineLineKind::Heading(level) = kind {
                heading_stack.retain(|heading| heading.0 < level);
            }
            let parent = heading_stack.last().map(|heading| heading.1);
            if let OutlineLineKind::Heading(level) = kind {
                heading_stack.push((level, lines.len()));
            }
            lines.push(OutlineLine {
                offset,
                raw_text,
                text,
                kind,
                parent,
            });
        }
        Self { text, lines }
    }

    /// The indices of the headings that enclose `line`, innermost first.
    pub(super) fn iter_parent_headings(&self, line: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.lines[line].parent, |&line| self.lines[line].parent)
    }

    /// The line range of `heading` and its content, including subsections.
    pub(super) fn get_section_range(&self, heading: usize) -> Range<usize> {
        let level = self.lines[heading].get_heading_level();
        let is_section_end = |line: &OutlineLine| {
            line.get_heading_level().is_some() && line.get_heading_level() <= level
        };
        let length = self.lines[heading + 1..].iter().position(is_section_end);
        heading..length.map_or(self.lines.len(), |length| heading + 1 + length)
    }

    /// The source text of `lines`, including code blocks.
    pub(super) fn get_source_text(&self, lines: Range<usize>) -> &'a str {
        let get_offset = |line: usize| {
            self.lines
                .get(line)
                .map_or(self.text.len(), |line| line.offset)
        };
        let source_text = self.text[get_offset(lines.start)..get_offset(lines.end)].trim_end();
        source_text.trim_end_matches("\n---").trim_end()
    }

    pub(super) fn find_title(&self) -> Option<&OutlineLine<'a>> {
        self.lines
            .iter()
            .find(|line| line.get_heading_level() == Some(1))
    }
}

impl OutlineLine<'_> {
    pub(super) fn get_heading_level(&self) -> Option<usize> {
        match self.kind {
            OutlineLineKind::Heading(level) => Some(level),
            _ => None,
        }
    }

    pub(super) fn get_checkbox(&self) -> Option<Checkbox> {
        match self.kind {
            OutlineLineKind::Checkbox(checkbox) => Some(checkbox),
            _ => None,
        }
    }
}

fn classify_line(line: &str, offset: usize) -> (OutlineLineKind, &str) {
    // Text pasted from a terminal may start with colour codes.
    let ansi_codes = pattern!(r"^(?:\x1b\[[0-9;]*m)+").find(line);
    let prefix_length = ansi_codes.map_or(0, |codes| codes.end());
    let line = &line[prefix_length..];
    let offset = offset + prefix_length;
    let trimmed = line.trim();
    let title = trimmed.trim_start_matches('#');
    let level = trimmed.len() - title.len();
    if (1..=6).contains(&level) && title.starts_with(char::is_whitespace) {
        return (
            OutlineLineKind::Heading(level),
            title.trim_end_matches('#').trim(),
        );
    }
    let checkbox_pattern =
        pattern!(r"^\s*(?:[-*+]|[0-9]+[.)])\s*\[(\s*[xX✓✔✅~/!>?-]?\s*)\](\\?\*(?:\s|$))?");
    let Some(captures) = checkbox_pattern.captures(line) else {
        return (OutlineLineKind::Prose, trimmed);
    };
    let marker_range = captures
        .get(1)
        .map_or(0..0, |marker_range| marker_range.range());
    let rest = &line[captures[0].len()..];
    // `- [x](url)` is a link.
    if rest.trim().is_empty() || (rest.starts_with('(') && !rest.starts_with("(P)")) {
        return (OutlineLineKind::Prose, trimmed);
    }
    let indent = line.chars().take_while(|c| c.is_whitespace());
    let checkbox = Checkbox {
        indent: indent.map(|c| if c == '\t' { 4 } else { 1 }).sum(),
        marker_span: (offset + marker_range.start, offset + marker_range.end),
        is_checked: captures[1].contains(['x', 'X', '✓', '✔', '✅']),
        is_starred: captures.get(2).is_some(),
    };
    (OutlineLineKind::Checkbox(checkbox), rest.trim())
}
