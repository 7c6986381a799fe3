//! Parses a spec into a flat list of blocks, each with the context of the headings above it.

use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Parser, Tag};

use super::block::{Block, BlockContext, BlockKind, strip_id};
use super::placeholders;
use super::vocabulary::{NormalizedText, SECTIONS, SectionKind};
use crate::domain::spec::{Spec, parse, requirement_id};

/// The heading level of a bold or colon-terminated label, which is deeper than any heading.
const LABEL_LEVEL: usize = 7;
const MAX_LABEL_BYTES: usize = 80;

pub(super) fn parse_blocks(spec: &Spec) -> Vec<Block> {
    let text = parse::mask_wrappers(&spec.text);
    let MaskedMarkup {
        prose,
        code: code_spans,
        comments: comment_spans,
    } = mask_markup(&text);
    let mut code_spans = code_spans.iter().peekable();
    let mut sections = spec.sections.iter().peekable();
    let mut stack: Vec<(usize, BlockContext)> = Vec::new();
    let mut blocks: Vec<Block> = Vec::new();
    let mut source_spans: Vec<Range<usize>> = Vec::new();
    let mut end = 0;
    let mut can_continue_block = false;
    for (line, masked_line) in (1..).zip(prose.split_inclusive('\n')) {
        let span = end..end + masked_line.len();
        end = span.end;
        while code_spans
            .next_if(|code_span| code_span.end <= span.start)
            .is_some()
        {}
        let is_code = code_spans
            .peek()
            .is_some_and(|code_span| code_span.start < span.end);
        let section = sections.next_if(|section| section.line <= line);
        let content = masked_line.trim();
        if section.is_none() && !content.contains(char::is_alphanumeric) {
            can_continue_block = false;
            // The row above a table's delimiter row is its header.
            if content.starts_with('|')
                && content.contains('-')
                && let Some(header) = blocks.last_mut().filter(|last| last.kind == BlockKind::Row)
            {
                header.kind = BlockKind::Heading;
            }
            continue;
        }
        let mut kind = match () {
            () if section.is_some() => BlockKind::Heading,
            () if is_code => BlockKind::Code,
            () if content.starts_with('|') => BlockKind::Row,
            () if requirement_id::strip_markers(content).len()
                < content.trim_start_matches(['>', ' ']).len() =>
            {
                BlockKind::Item
            }
            () => BlockKind::Paragraph,
        };
        let id = requirement_id::find_requirement_id(content).filter(|id| id.is_delimited);
        let label = parse_label(content)
            .filter(|_| matches!(kind, BlockKind::Item | BlockKind::Paragraph) && id.is_none());
        if kind == BlockKind::Paragraph
            && can_continue_block
            && id.is_none()
            && label.is_none()
            && let (Some(block), Some(source_span)) = (blocks.last_mut(), source_spans.last_mut())
        {
            block.text += masked_line;
            source_span.end = span.end;
            continue;
        }
        let opened_level = match (section, label) {
            (Some(section), _) => Some(section.level),
            (_, Some((_, true))) if kind == BlockKind::Paragraph => Some(LABEL_LEVEL),
            _ => None,
        };
        while stack
            .pop_if(|(level, _)| opened_level.is_some_and(|opened_level| *level >= opened_level))
            .is_some()
        {}
        let mut context = stack
            .last()
            .map(|(_, context)| *context)
            .unwrap_or_default();
        if let Some(section) = section {
            let title = NormalizedText::new(&section.title);
            let is_title = section.level == 1 && spec.sections[0].line == section.line;
            if !is_title
                || SECTIONS
                    .values()
                    .any(|headings| headings.matches_exactly(&title))
            {
                match id {
                    Some(_) => context.add_section(SectionKind::Requirements),
                    None => context = context.enter_heading(&section.title, false),
                }
                context.heading_line = line;
            }
        } else if let Some((name, is_whole_line)) = label {
            // In a list, a bold label names the item, not a section of the spec.
            if kind == BlockKind::Paragraph || context.heading_line == 0 {
                context = context.enter_heading(name, true);
            }
            if is_whole_line && kind == BlockKind::Paragraph {
                kind = BlockKind::Heading;
            }
        } else if id.is_some() && kind != BlockKind::Code {
            context.add_section(SectionKind::Requirements);
        }
        stack.extend(opened_level.map(|level| (level, context)));
        can_continue_block = matches!(kind, BlockKind::Item | BlockKind::Paragraph);
        blocks.push(Block {
            line,
            kind,
            text: masked_line.to_owned(),
            words: NormalizedText::default(),
            context,
            placeholder: None,
        });
        source_spans.push(span);
    }
    for (block, span) in blocks.iter_mut().zip(source_spans) {
        block.words = NormalizedText::new(strip_id(&text[span]));
        if block.kind != BlockKind::Code && !block.context.is_guidance {
            block.placeholder = placeholders::find_placeholder(block);
        }
    }
    let lines = parse::LineIndex::new(&text);
    blocks.extend(comment_spans.into_iter().map(|span| Block {
        line: lines.get_line_number(span.start),
        kind: BlockKind::Comment,
        words: NormalizedText::new(&text[span.clone()]),
        text: text[span].to_owned(),
        context: BlockContext::default(),
        placeholder: None,
    }));
    blocks
}

/// Parses the label at the start of `line`, as in `**Why**: …` or `Steps:`, and whether it is the
/// whole line.
fn parse_label(line: &str) -> Option<(&str, bool)> {
    let content = requirement_id::strip_markers(line);
    let (name, rest) = match content.strip_prefix("**") {
        Some(bold) => bold.split_once("**")?,
        None => content
            .split_once([':', '：'])
            .filter(|(name, _)| name.split(' ').count() <= 3)?,
    };
    let is_whole_line = !rest.contains(char::is_alphanumeric);
    (name.len() <= MAX_LABEL_BYTES).then_some((name, is_whole_line))
}

struct MaskedMarkup {
    /// The text with the same offsets, its comments blank and its inline code masked.
    prose: String,
    code: Vec<Range<usize>>,
    comments: Vec<Range<usize>>,
}

fn mask_markup(text: &str) -> MaskedMarkup {
    let mut code_spans = Vec::new();
    let mut comment_spans = Vec::new();
    let mut masked_spans = Vec::new();
    for (event, span) in Parser::new_ext(text, parse::get_parser_options(text)).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(_)) => code_spans.push(span),
            Event::Start(Tag::MetadataBlock(_)) => masked_spans.push((span, ' ')),
            // A reference link would otherwise be detected as a template placeholder.
            Event::Start(Tag::Link {
                link_type: LinkType::Shortcut | LinkType::Reference | LinkType::Collapsed,
                ..
            }) => masked_spans.push((span.start..span.start + 1, ' ')),
            Event::Code(_) => masked_spans.push((span, 'x')),
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                let mut search_offset = span.start;
                while let Some(start) = text[search_offset..span.end]
                    .find("<!--")
                    .map(|offset| search_offset + offset)
                {
                    search_offset = text[start..span.end]
                        .find("-->")
                        .map_or(span.end, |offset| start + offset + 3);
                    comment_spans.push(start..search_offset);
                    masked_spans.push((start..search_offset, ' '));
                }
            }
            _ => {}
        }
    }
    let mut prose = String::with_capacity(text.len());
    for (span, filler) in masked_spans {
        if let Some(unmasked_text) = text.get(prose.len()..span.start) {
            prose += unmasked_text;
            prose.extend(
                text[span]
                    .bytes()
                    .map(|byte| if byte == b'\n' { '\n' } else { filler }),
            );
        }
    }
    prose += &text[prose.len()..];
    MaskedMarkup {
        prose,
        code: code_spans,
        comments: comment_spans,
    }
}
