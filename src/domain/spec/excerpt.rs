//! Extracts the part of a spec that one task needs, for a prompt with a size limit.

use std::ops::Range;

use super::Spec;

const OVERVIEW_TITLES: [&str; 10] = [
    "overview",
    "summary",
    "introduction",
    "purpose",
    "abstract",
    "background",
    "概要",
    "概述",
    "简介",
    "개요",
];
const TRUNCATION_MARKER: &str = "\n[…]";

impl Spec {
    /// The title, the overview and the named requirements, in at most `max_bytes`.
    ///
    /// The overview is truncated first. Requirements are truncated only if they alone do not fit,
    /// and truncation is marked. Unknown ids are skipped; if all are unknown, the start of the spec
    /// is used.
    pub fn build_excerpt(&self, requirement_ids: &[String], max_bytes: usize) -> String {
        let requested = requirement_ids
            .iter()
            .filter_map(|id| self.find_requirement(id));
        let mut spans: Vec<Range<usize>> = requested
            .map(|requirement| requirement.span.clone())
            .collect();
        if spans.is_empty() {
            return truncate_text(self.text.trim(), max_bytes);
        }
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|inner, outer| inner.end <= outer.end);
        let requirements: Vec<&str> = spans.into_iter().map(|span| &self.text[span]).collect();
        let requirements = format!(
            "## Requirements of this task\n\n{}",
            requirements.join("\n\n")
        );

        let title = self
            .get_title()
            .map(|title| format!("# {title}\n\n"))
            .unwrap_or_default();
        let available_bytes =
            max_bytes.saturating_sub(title.len() + requirements.len() + "\n\n".len());
        let overview = truncate_text(self.find_overview(), available_bytes);
        let separator = if overview.is_empty() { "" } else { "\n\n" };
        truncate_text(
            &format!("{title}{overview}{separator}{requirements}"),
            max_bytes,
        )
    }

    /// The overview section, or else the text under the title, or else the first section. It ends
    /// before the first requirement.
    fn find_overview(&self) -> &str {
        let (title, sections) = self
            .sections
            .split_at(usize::from(self.get_title().is_some()));
        let find_titled_section = |word: &&str| {
            sections
                .iter()
                .find(|section| section.title.to_lowercase().contains(word))
        };
        let after_title = title.first().map_or(0, |title| {
            let line = self.text[title.span.clone()].lines().next();
            title.span.start + line.unwrap_or_default().len()
        });
        let preamble = after_title
            ..sections
                .first()
                .map_or(self.text.len(), |first| first.span.start);
        let candidates = [
            OVERVIEW_TITLES
                .iter()
                .find_map(find_titled_section)
                .map(|section| section.span.clone()),
            Some(preamble),
            sections.first().map(|section| section.span.clone()),
        ];
        let extract_prose = |span: Range<usize>| {
            let starts = self
                .requirements
                .iter()
                .chain(&self.groups)
                .map(|requirement| requirement.span.start);
            let end = starts
                .filter(|start| span.contains(start))
                .min()
                .unwrap_or(span.end);
            self.text.get(span.start..end).unwrap_or_default().trim()
        };
        let mut texts = candidates.into_iter().flatten().map(extract_prose);
        texts.find(|text| !text.is_empty()).unwrap_or_default()
    }
}

/// Returns `text` if it fits in `max_bytes`, or else the words that fit and a truncation marker.
fn truncate_text(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let prefix =
        &text[..text.floor_char_boundary(max_bytes.saturating_sub(TRUNCATION_MARKER.len()))];
    let last_space = prefix
        .rfind([' ', '\n'])
        .filter(|&space| space > prefix.len() / 2);
    match last_space
        .map_or(prefix, |space| &prefix[..space])
        .trim_end()
    {
        "" => String::new(),
        prefix => format!("{prefix}{TRUNCATION_MARKER}"),
    }
}
