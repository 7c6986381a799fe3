//! Evaluates an agent's spec. Only output that is not a spec is rejected; findings are reported to
//! the user.

use std::collections::HashSet;

use super::EvaluatedDocument;
use crate::base::text::format_count;
use crate::domain::spec;
use crate::domain::spec::Spec;

const MAX_REPORTED_FINDINGS: usize = 5;
const NOTES_START: &str = "<repository-notes>";
const NOTES_END: &str = "</repository-notes>";
/// Notes are included in every later prompt, so their length is limited.
const MAX_NOTES_CHARS: usize = 8_000;

pub(super) fn evaluate_spec(output: &str, outline: &str) -> Result<EvaluatedDocument, String> {
    let (document, notes) = split_notes(output);
    let text = format!("{}\n", strip_code_fence(&document).trim());
    let spec = Spec::parse(&text);
    if !is_document(&spec) {
        return Err(
            "That is a reply, not a spec: it has no heading and no numbered requirement. \
                    Fill in the template, and write all of it to the output file."
                .to_owned(),
        );
    }
    if is_unfilled(&text, outline) {
        return Err(
            "The template is not filled in. Replace everything in square brackets with \
                    what holds for this brief."
                .to_owned(),
        );
    }
    Ok(EvaluatedDocument {
        report: format_report(&text),
        text,
        plan: None,
        notes,
    })
}

/// Formats the gap score of `text` and its highest-severity findings.
fn format_report(text: &str) -> String {
    let analysis = spec::analyze_spec(text, None);
    let mut report = format!(
        "Gap score {} of 100, with {} and {}.\n",
        analysis.score,
        format_count(analysis.requirements.len(), "requirement"),
        format_count(analysis.findings.len(), "finding")
    );
    for finding in analysis.findings.iter().take(MAX_REPORTED_FINDINGS) {
        let severity = finding.severity.as_str();
        report += &format!("- {severity}, line {}: {}\n", finding.line, finding.message);
    }
    report
}

fn is_document(spec: &Spec) -> bool {
    !spec.sections.is_empty() || !spec.requirements.is_empty()
}

fn split_notes(output: &str) -> (String, Option<String>) {
    let mut document = String::new();
    let mut notes = String::new();
    let mut is_in_notes = false;
    for line in output.split_inclusive('\n') {
        let after_start_tag = line.trim_start().strip_prefix(NOTES_START);
        if is_in_notes || after_start_tag.is_some() {
            let line = after_start_tag.unwrap_or(line);
            let end_tag_split = line.split_once(NOTES_END);
            notes += end_tag_split.map_or(line, |(before_end_tag, _)| before_end_tag);
            is_in_notes = end_tag_split.is_none();
        } else {
            document += line;
        }
    }
    let notes: String = notes.trim().chars().take(MAX_NOTES_CHARS).collect();
    (document, Some(notes).filter(|notes| !notes.is_empty()))
}

/// Returns the document inside a code fence in `reply`, or else `reply`. The last closing fence is
/// used, because a spec may contain code blocks.
fn strip_code_fence(reply: &str) -> &str {
    let extract_fenced_document = || {
        let (preamble, rest) = reply.split_once("```")?;
        let (language, rest) = rest.split_once('\n')?;
        let fenced_text = &rest[..rest.rfind("\n```")?];
        let is_markdown = matches!(language.trim_matches(['`', ' ']), "" | "md" | "markdown");
        let is_wrapped =
            !is_document(&Spec::parse(preamble)) && is_document(&Spec::parse(fenced_text));
        (is_markdown && is_wrapped).then_some(fenced_text)
    };
    extract_fenced_document().unwrap_or(reply)
}

/// Whether `text` adds only headings to `outline`, or still has most of its placeholders.
fn is_unfilled(text: &str, outline: &str) -> bool {
    let body_lines = collect_body_lines(text);
    let outline_lines = collect_body_lines(outline);
    let is_placeholder = |line: &&&str| line.ends_with(']');
    let placeholder_count = outline_lines.iter().filter(is_placeholder).count();
    let unfilled_count = outline_lines
        .intersection(&body_lines)
        .filter(is_placeholder)
        .count();
    body_lines.is_subset(&outline_lines) && Spec::parse(text).requirements.is_empty()
        || unfilled_count * 2 > placeholder_count
}

fn collect_body_lines(text: &str) -> HashSet<&str> {
    let lines = text.lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect()
}
