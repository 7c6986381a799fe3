//! OpenSpec's `tasks.md` and any other checklist: sections under headings, run sequentially.

use super::checklist::{ChecklistFormat, compute_stage_dependencies};
use super::sections::{group_by_heading, remove_headings_with_checkboxes};
use crate::domain::plan::Format;

pub(super) const FORMAT: ChecklistFormat = ChecklistFormat {
    format: Format::Openspec,
    group_sections: |outline, items| {
        group_by_heading(outline, remove_headings_with_checkboxes(outline, items))
    },
    continues_implementation: |_| false,
    compute_dependencies: |_, sections| compute_stage_dependencies(sections.len(), |_| false),
};
