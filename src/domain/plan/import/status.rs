//! Parses completion statuses from prose.

use super::outline::OutlineLine;
use super::source_map::TextReplacement;

/// A status keyword in a line, such as `pending`.
pub(super) struct StatusMarker {
    pub done: bool,
    /// The edit that changes the status to done.
    pub done_edit: TextReplacement,
}

impl StatusMarker {
    /// Parses `status: pending`, `> **Status:** Completed` or `TASK_STATUS=done`.
    pub(super) fn parse_labelled_status(line: &OutlineLine) -> Option<Self> {
        let label = pattern!(r"(?i)^[-#>*_\s]*(?:[a-z]+_)*status[*_\s]*[:=]");
        Self::parse_status_at(line, label.find(line.raw_text)?.end())
    }

    /// Parses the status that starts at byte `start_offset` of `line`, after any emphasis or
    /// symbols.
    pub(super) fn parse_status_at(line: &OutlineLine, start_offset: usize) -> Option<Self> {
        let status_pattern = pattern!(
            r"(?i)^[^a-z0-9|]*(?:(completed?|done|finished|implemented|committed|merged|evaluated|defended)|pending|to[ _-]?do|not[ _-]started|in[ _-]progress|blocked|open|ready|planned|draft|started|failed)(?-u:\b)"
        );
        let captures = status_pattern.captures(&line.raw_text[start_offset..])?;
        let keyword_offset = captures[0].find(|c: char| c.is_ascii_alphabetic())?;
        let is_capitalized = captures[0][keyword_offset..].starts_with(char::is_uppercase);
        let done_keyword = if is_capitalized {
            "Completed"
        } else {
            "completed"
        };
        let offset = line.offset + start_offset;
        Some(Self {
            done: captures.get(1).is_some(),
            done_edit: (
                offset + keyword_offset..offset + captures[0].len(),
                done_keyword.to_owned(),
            ),
        })
    }

    /// The status of the heading `line`: done if it has a check mark or a bracketed keyword.
    pub(super) fn from_heading(line: &OutlineLine) -> Self {
        let done_pattern =
            pattern!(r"✅|✔|✓|☑|\[[xX]\]|(?i:[(\[](?:done|completed?)[)\]])| (?:DONE|COMPLETED?)$");
        let end = line.offset + line.raw_text.trim_end().len();
        let done_edit = match line.raw_text.find("[ ]") {
            Some(offset) => (
                line.offset + offset + 1..line.offset + offset + 2,
                "x".to_owned(),
            ),
            None => (end..end, " ✅".to_owned()),
        };
        Self {
            done: done_pattern.is_match(line.text),
            done_edit,
        }
    }
}

/// Returns whether any status is done, and the edits that set all of them to done. `heading` is
/// edited only if `markers` is empty.
pub(super) fn combine_statuses(
    heading: &OutlineLine,
    markers: Vec<StatusMarker>,
) -> (bool, Vec<TextReplacement>) {
    let heading_marker = StatusMarker::from_heading(heading);
    let is_done = heading_marker.done || markers.iter().any(|marker| marker.done);
    if markers.is_empty() {
        (is_done, vec![heading_marker.done_edit])
    } else {
        (
            is_done,
            markers.into_iter().map(|marker| marker.done_edit).collect(),
        )
    }
}

/// Returns `title` without emphasis and check marks.
pub(super) fn strip_decoration(title: &str) -> String {
    crate::base::text::to_single_line(&title.replace("**", "").replace(['✅', '✔', '✓', '☑'], ""))
}
