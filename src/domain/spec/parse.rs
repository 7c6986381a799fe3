//! Finds a spec's headings and the blocks that state requirements.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{Requirement, Spec, SpecSection, requirement_id};

/// Each requirement includes the text of nested ones, so the depth is limited to bound memory use.
const MAX_LIST_DEPTH: usize = 8;

impl Spec {
    /// Parses `text`. This never fails: an incomplete spec yields the parts that are present.
    pub fn parse(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = LineIndex::new(&text);
        let (sections, mut blocks) = parse_outline(&mask_wrappers(&text), &lines);
        blocks.extend(sections.iter().map(|section| section.span.clone()));
        blocks.sort_by_key(|block| (block.start, std::cmp::Reverse(block.end)));
        blocks.dedup_by_key(|block| lines.get_line_number(block.start));

        let declared_requirements = collect_requirements(&text, &lines, blocks);
        let keys: Vec<String> = declared_requirements
            .iter()
            .map(|requirement| requirement_id::normalize_id(&requirement.id))
            .collect();
        let parent_keys: HashSet<&str> = keys
            .iter()
            .filter_map(|key| requirement_id::get_parent_key(key))
            .collect();
        let is_group = |requirement: &Requirement| {
            parent_keys.contains(requirement_id::normalize_id(&requirement.id).as_str())
        };
        let (groups, requirements) = declared_requirements.into_iter().partition(is_group);
        Self {
            sections,
            requirements,
            groups,
            text,
        }
    }
}

/// Replaces with spaces, preserving offsets, the parts of `text` that hide headings from a Markdown
/// parser: a code fence around all or the rest of it, and single-tag lines such as `<context>`.
pub(super) fn mask_wrappers(text: &str) -> String {
    let fence_offsets = find_wrapping_fence(text);
    let mut masked_text = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let span = masked_text.len()..masked_text.len() + line.len();
        let is_fence = fence_offsets
            .iter()
            .any(|fence_offset| span.contains(fence_offset));
        let tag = line
            .trim_end()
            .strip_prefix('<')
            .and_then(|rest| rest.strip_suffix('>'));
        let is_name_char = |c: char| c.is_ascii_alphabetic() || matches!(c, '/' | '_' | '-');
        if is_fence || tag.is_some_and(|name| name.chars().all(is_name_char)) {
            masked_text.extend(
                line.bytes()
                    .map(|byte| if byte == b'\n' { '\n' } else { ' ' }),
            );
        } else {
            masked_text += line;
        }
    }
    masked_text
}

/// The offsets of fence lines that enclose spec text instead of code: a fence around all of `text`,
/// or an unclosed one that includes the last sections.
fn find_wrapping_fence(text: &str) -> Vec<usize> {
    let body = text.trim_start();
    let end = text.trim_end().len();
    let closing_offset = text[..end].ends_with("\n```").then(|| end - 1);
    let first_line = body.lines().next().unwrap_or_default().trim_end();
    let is_markdown = first_line.starts_with("```")
        && matches!(first_line.trim_start_matches('`'), "" | "md" | "markdown");
    if let (true, Some(closing_offset)) = (is_markdown, closing_offset) {
        return vec![text.len() - body.len(), closing_offset];
    }
    let mut open_fence = None;
    let mut offset = 0;
    for line in text[..closing_offset.map_or(end, |closing_offset| closing_offset - 2)]
        .split_inclusive('\n')
    {
        let language = line.trim().trim_start_matches('`');
        let backtick_count = line.trim().len() - language.len();
        match open_fence {
            None if backtick_count >= 3 && !language.contains('`') => {
                open_fence = Some((offset, backtick_count, language))
            }
            Some((_, min_count, _)) if backtick_count >= min_count && language.is_empty() => {
                open_fence = None
            }
            _ => {}
        }
        offset += line.len();
    }
    match open_fence {
        Some((start, _, "")) if text[start..].matches("\n## ").count() >= 2 => {
            [start].into_iter().chain(closing_offset).collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn get_parser_options(text: &str) -> Options {
    // A pair of `---` lines is front matter only at the start of the file.
    if text.starts_with("---") {
        Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS
    } else {
        Options::ENABLE_TABLES
    }
}

/// The sections, and the spans of list items, table rows and paragraphs.
fn parse_outline(text: &str, lines: &LineIndex) -> (Vec<SpecSection>, Vec<Range<usize>>) {
    let mut sections: Vec<SpecSection> = Vec::new();
    let mut blocks = Vec::new();
    let mut is_in_heading = false;
    let mut list_depth = 0;
    for (event, span) in Parser::new_ext(text, get_parser_options(text)).into_offset_iter() {
        match event {
            Event::Start(Tag::Heading { level, .. }) => {
                is_in_heading = true;
                let line = lines.get_line_number(span.start);
                let title = String::new();
                let level = level as usize;
                sections.push(SpecSection {
                    title,
                    level,
                    line,
                    last_line: line,
                    span,
                });
            }
            Event::End(TagEnd::Heading(_)) => is_in_heading = false,
            Event::Text(content) | Event::Code(content) if is_in_heading => {
                if let Some(section) = sections.last_mut() {
                    section.title += &content;
                }
            }
            Event::Start(Tag::List(_)) => list_depth += 1,
            Event::End(TagEnd::List(_)) => list_depth -= 1,
            _ if list_depth > MAX_LIST_DEPTH => {}
            Event::Start(Tag::Item | Tag::TableRow) => blocks.push(span),
            Event::Start(Tag::Paragraph) => blocks.extend(split_at_requirement_ids(text, span)),
            _ => {}
        }
    }
    let mut end_of_level = [text.len(); 7];
    for section in sections.iter_mut().rev() {
        section.span.end = text[..end_of_level[section.level]]
            .trim_end()
            .len()
            .max(section.span.start);
        section.last_line = lines.get_line_number(section.span.end);
        end_of_level[section.level..].fill(section.span.start);
    }
    (sections, blocks)
}

/// Splits `paragraph` before each line that starts with a delimited id.
fn split_at_requirement_ids(text: &str, paragraph: Range<usize>) -> Vec<Range<usize>> {
    let mut starts = vec![paragraph.start];
    let mut offset = paragraph.start;
    for line in text[paragraph.clone()].split_inclusive('\n') {
        if offset > paragraph.start
            && requirement_id::find_requirement_id(line).is_some_and(|label| label.is_delimited)
        {
            starts.push(offset);
        }
        offset += line.len();
    }
    starts.push(paragraph.end);
    starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// Collects each id once: its first delimited occurrence, or else its first at the start of a
/// block.
fn collect_requirements(
    text: &str,
    lines: &LineIndex,
    blocks: Vec<Range<usize>>,
) -> Vec<Requirement> {
    let mut requirements_by_key: HashMap<String, (bool, Requirement)> = HashMap::new();
    for span in blocks {
        let block = text[span.clone()].trim_end();
        let Some(label) = block
            .lines()
            .next()
            .and_then(requirement_id::find_requirement_id)
        else {
            continue;
        };
        let key = requirement_id::normalize_id(label.id);
        if requirements_by_key
            .get(&key)
            .is_some_and(|(is_delimited, _)| *is_delimited || !label.is_delimited)
        {
            continue;
        }
        let content = &block[label.text_start..];
        let content = if block.starts_with('|') {
            content.trim_end_matches('|')
        } else {
            content
        };
        let requirement = Requirement {
            id: label.id.to_owned(),
            line: lines.get_line_number(span.start),
            text: content.trim().to_owned(),
            span: span.start..span.start + block.len(),
        };
        requirements_by_key.insert(key, (label.is_delimited, requirement));
    }
    let mut requirements: Vec<Requirement> = requirements_by_key
        .into_values()
        .map(|(_, requirement)| requirement)
        .collect();
    requirements.sort_by_key(|requirement| requirement.line);
    requirements
}

/// The offsets of a text's line feeds.
pub(super) struct LineIndex(Vec<usize>);

impl LineIndex {
    pub(super) fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    pub(super) fn get_line_number(&self, offset: usize) -> usize {
        self.0.partition_point(|&line_feed| line_feed < offset) + 1
    }
}
