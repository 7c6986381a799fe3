//! A block of a spec, and the context that it inherits from the headings above it.

use super::vocabulary::{NormalizedText, SECTIONS, SectionKind, WORDS};
use crate::domain::spec::requirement_id;

/// A heading, list item, table row, paragraph, comment or line of code.
pub(super) struct Block {
    pub line: usize,
    pub kind: BlockKind,
    /// The text without comments, and with the content of inline code masked.
    pub text: String,
    /// The normalized words of the source text, after its list marker and id.
    pub words: NormalizedText,
    pub context: BlockContext,
    /// Unreplaced template text in the block, if any.
    pub placeholder: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockKind {
    Heading,
    Item,
    Row,
    Paragraph,
    Code,
    Comment,
}

/// The classification that a block inherits from the headings and labels above it.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockContext {
    section_bits: u16,
    /// The line of the nearest heading, or 0 before any but the title.
    pub heading_line: usize,
    pub is_success: bool,
    pub is_guidance: bool,
    pub is_qualitative: bool,
}

impl BlockContext {
    pub(super) fn is_in_section(self, kind: SectionKind) -> bool {
        self.section_bits & 1 << kind as u16 != 0
    }

    pub(super) fn add_section(&mut self, kind: SectionKind) {
        self.section_bits |= 1 << kind as u16;
    }

    pub(super) fn enter_heading(mut self, title: &str, is_label: bool) -> Self {
        // A parenthetical such as `(mandatory)` is not part of the name.
        let name = title.split(['(', '（']).next().unwrap_or_default();
        let name = NormalizedText::new(name);
        let full_title = NormalizedText::new(title);
        // A `Purpose` or `Problem` heading inside a requirement does not count for the whole spec.
        let is_detail =
            self.is_in_section(SectionKind::Requirements) || (is_label && self.heading_line > 0);
        for (&kind, headings) in SECTIONS.iter() {
            let is_local = match kind {
                SectionKind::Overview => is_detail || self.is_in_section(SectionKind::Architecture),
                SectionKind::Problem => self.is_in_section(SectionKind::Requirements),
                SectionKind::Requirements => is_label && self.heading_line > 0,
                _ => false,
            };
            if !is_local && (headings.occurs_in(&full_title) || headings.matches_exactly(&name)) {
                self.add_section(kind);
            }
        }
        if full_title.as_str().starts_with("scenario ")
            && self.is_in_section(SectionKind::Requirements)
        {
            self.add_section(SectionKind::AcceptanceCriteria);
        }
        self.is_success |= WORDS.success.occurs_in(&full_title);
        self.is_guidance |= WORDS.guidance.occurs_in(&full_title);
        self.is_qualitative |= WORDS.qualitative.occurs_in(&full_title);
        self
    }
}

impl Block {
    /// Whether the block is the author's prose, as opposed to code, headings or template guidance.
    pub(super) fn is_prose(&self) -> bool {
        matches!(
            self.kind,
            BlockKind::Item | BlockKind::Row | BlockKind::Paragraph
        ) && !self.context.is_guidance
    }
}

/// Returns `text` after its list marker and any id such as `FR-001` or `SC-2`.
pub(super) fn strip_id(text: &str) -> &str {
    let content = requirement_id::strip_markers(text).trim_start_matches(['*', '_']);
    let is_id = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
    let rest = content.trim_start_matches(is_id);
    let id = &content[..content.len() - rest.len()];
    if id.starts_with(char::is_alphabetic) && id.contains(char::is_numeric) {
        rest.trim_start_matches(['*', '_', ':', '：', ' '])
    } else {
        content
    }
}
