//! Detects unreplaced template text and open markers such as `TBD`.

use super::block::{Block, BlockKind, strip_id};
use super::finding::{Category, MAX_FINDINGS_PER_RULE, Severity, SpecFinding, quote_excerpt};
use super::vocabulary::{NormalizedText, WORDS};
use super::waiver;

const CLARIFICATION_MARKER: &str = "NEEDS CLARIFICATION";
const MARKERS: [&str; 4] = [CLARIFICATION_MARKER, "NEEDS_CLARIFICATION", "TBD", "TODO"];
/// The number of bytes on each side of a marker that are examined to detect a mere mention.
const CONTEXT_BYTES: usize = 40;

/// Finds the first template placeholder in `block`.
pub(super) fn find_placeholder(block: &Block) -> Option<String> {
    let text = strip_id(&block.text).trim();
    let bracketed = text.split('[').skip(1).find_map(|rest| {
        let (bracket_text, after) = rest.split_once(']')?;
        let is_link = after.starts_with('(') || (after.starts_with(':') && after.contains("//"));
        let uppercase_text = bracket_text.to_ascii_uppercase();
        if is_link
            || MARKERS
                .iter()
                .any(|marker| uppercase_text.starts_with(marker))
        {
            return None;
        }
        let words = NormalizedText::new(bracket_text);
        let is_most_of_text =
            bracket_text.len() * 3 > text.len() * 2 && bracket_text.contains(char::is_alphabetic);
        let is_placeholder =
            is_most_of_text || WORDS.blanks.matches_prefix(&words) || bracket_text.contains("e.g.");
        is_placeholder.then(|| format!("[{bracket_text}]"))
    });
    let find_variable = || {
        let (name, _) = text.split_once("{{")?.1.split_once("}}")?;
        (name.len() * 4 > text.len() || block.kind == BlockKind::Heading)
            .then(|| format!("{{{{{name}}}}}"))
    };
    let find_argument = || {
        text.contains("\"$ARGUMENTS\"")
            .then(|| "$ARGUMENTS".to_owned())
    };
    let find_filler = || WORDS.filler.find_phrase(&block.words).map(str::to_owned);
    bracketed
        .or_else(find_variable)
        .or_else(find_argument)
        .or_else(find_filler)
}

/// Whether `block` contains only a marker, so that its section counts as empty.
pub(super) fn is_only_marker(block: &Block) -> bool {
    let words = block.words.as_str();
    ["tbd ", "todo "].contains(&words)
        || words.starts_with("need clarification ")
        || strip_id(&block.text).starts_with("TODO:")
}

/// Returns one finding for each section that contains template text.
pub(super) fn lint_unfilled_templates(blocks: &[Block]) -> Vec<SpecFinding> {
    let sections = blocks
        .chunk_by(|previous, next| previous.context.heading_line == next.context.heading_line);
    let lint_section = |section: &[Block]| {
        section.iter().find_map(|block| {
            let message = format!(
                "{} is a template's text",
                quote_excerpt(block.placeholder.as_ref()?)
            );
            Some(
                SpecFinding::new(
                    "unfilled-template",
                    Severity::High,
                    Category::Gap,
                    block.line,
                    block.words.as_str(),
                )
                .with_message(
                    message,
                    "Fill in the blanks of this section, or delete them.",
                ),
            )
        })
    };
    sections.filter_map(lint_section).collect()
}

pub(super) fn lint_open_markers(blocks: &[Block]) -> Vec<SpecFinding> {
    let mut findings = Vec::new();
    let is_checked = |block: &&Block| {
        block.kind != BlockKind::Code
            && !block.context.is_guidance
            && waiver::parse_waiver(block).is_none()
    };
    for block in blocks.iter().filter(is_checked) {
        for (line, text) in (block.line..).zip(block.text.lines()) {
            let uppercase_text = text.to_ascii_uppercase();
            for marker in MARKERS {
                for (offset, _) in uppercase_text.match_indices(marker) {
                    let end = offset + marker.len();
                    let before = &text
                        [text.floor_char_boundary(offset.saturating_sub(CONTEXT_BYTES))..offset];
                    let after = &text[end..text.floor_char_boundary(end + CONTEXT_BYTES)];
                    if is_open_marker(before, &text[offset..end], after) {
                        findings.push(create_marker_finding(line, marker, before, &text[offset..]));
                    }
                    // Limits memory use: a 4-byte marker produces a finding of about 1 KB.
                    if findings.len() == MAX_FINDINGS_PER_RULE {
                        return findings;
                    }
                }
            }
        }
    }
    findings
}

fn create_marker_finding(line: usize, marker: &str, before: &str, rest: &str) -> SpecFinding {
    let rest = &rest[..rest.floor_char_boundary(4 * CONTEXT_BYTES)];
    let question = rest
        .split([']', '|'])
        .next()
        .unwrap_or_default()
        .trim_end_matches("-->");
    let severity = if marker.starts_with("NEEDS") {
        Severity::High
    } else {
        Severity::Medium
    };
    let subject = NormalizedText::new(&format!("{before}{question}"));
    SpecFinding::new(
        "open-marker",
        severity,
        Category::Ambiguity,
        line,
        subject.as_str(),
    )
    .with_message(
        format!("{} is still open", quote_excerpt(question)),
        "Decide it, and write the decision in place of the marker.",
    )
}

fn is_open_marker(before: &str, marker: &str, after: &str) -> bool {
    let is_word_char = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_quoted =
        before.ends_with(['"', '“', '「', '\'']) && after.starts_with(['"', '”', '」', '\'']);
    if before.ends_with(is_word_char) || after.starts_with(is_word_char) || is_quoted {
        return false;
    }
    let is_uppercase = !marker.contains(char::is_lowercase);
    let rest = after.trim_start_matches(['*', ' ']);
    let has_question = rest.starts_with([':', '：']);
    let is_bracketed =
        before.ends_with(['[', '(']) && (has_question || rest.starts_with([']', ')']));
    let is_mention = WORDS
        .before_mention
        .matches_suffix(&NormalizedText::new(before))
        || WORDS
            .after_mention
            .matches_prefix(&NormalizedText::new(after));
    if is_mention && !has_question {
        return false;
    }
    if marker.eq_ignore_ascii_case("TODO") {
        // "Todo" is also a common product term, so it must be separate from the sentence.
        let prefix = before.trim_end_matches(['*', ' ']);
        let starts_clause =
            !prefix.contains(char::is_alphabetic) || prefix.ends_with([':', '：', '|', '.', '-']);
        let is_standalone =
            starts_clause && (rest.is_empty() || after.starts_with([' ', '.', '*']));
        return is_uppercase
            && (has_question || is_bracketed || is_standalone || after.starts_with('('));
    }
    is_uppercase || is_bracketed || marker.eq_ignore_ascii_case("TBD")
}
