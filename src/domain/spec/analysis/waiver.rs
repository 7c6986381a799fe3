//! Waivers: comments in a spec with which the user accepts a finding.

use super::block::{Block, BlockKind};
use crate::base::text::to_single_line;
use crate::domain::spec::Spec;

/// The id and the reason in `<!-- waive ID: reason -->`.
pub(super) fn parse_waiver(block: &Block) -> Option<(&str, &str)> {
    let comment = (block.kind == BlockKind::Comment).then_some(&block.text)?;
    let comment_text = comment.strip_prefix("<!--")?.strip_suffix("-->")?.trim();
    let (id, reason) = comment_text.strip_prefix("waive ")?.split_once(':')?;
    Some((id.trim(), reason.trim())).filter(|(_, reason)| !reason.is_empty())
}

/// Returns `text` with a waiver of the finding `id`. It is inserted above the first section, so
/// that no requirement's text changes.
pub fn insert_waiver(text: &str, id: &str, reason: &str) -> String {
    let spec = Spec::parse(text);
    let first_section = spec
        .sections
        .get(usize::from(spec.get_title().is_some()))
        .or(spec.sections.first());
    let preceding_lines = text
        .split_inclusive('\n')
        .take(first_section.map_or(0, |first_section| first_section.line - 1));
    let (prefix, suffix) = text.split_at(preceding_lines.map(str::len).sum());
    let reason = to_single_line(reason).replace("-->", "→");
    format!("{prefix}<!-- waive {id}: {reason} -->\n\n{suffix}")
}
