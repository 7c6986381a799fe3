//! Kiro's `tasks.md`: numbered checkboxes with children, run sequentially unless marked `(P)`.

use std::collections::HashMap;

use super::checklist::{ChecklistFormat, compute_stage_dependencies};
use super::outline::MarkdownOutline;
use super::sections::{
    CheckboxItem, TaskSection, group_by_heading, remove_headings_with_checkboxes,
};
use super::status;
use crate::domain::plan::Format;

pub(super) const FORMAT: ChecklistFormat = ChecklistFormat {
    format: Format::Kiro,
    group_sections,
    continues_implementation: |_| false,
    compute_dependencies: |_, sections| {
        compute_stage_dependencies(sections.len(), |index| {
            sections[index].title.contains("(P)")
        })
    },
};

pub(super) fn matches_format(outline: &MarkdownOutline, items: &[CheckboxItem]) -> bool {
    let requirement_label =
        pattern!(r"(?i)^[-*\s]*[_*](?:requirements?|要件|需求|요구사항)\s*[:：]");
    let first_numbered = items.iter().find(|item| item.id.is_some());
    first_numbered.is_some_and(|first_numbered| {
        get_top_level_number(first_numbered).is_some()
            || outline
                .lines
                .iter()
                .any(|line| requirement_label.is_match(line.text))
    })
}

fn get_top_level_number(item: &CheckboxItem) -> Option<&str> {
    item.id
        .as_deref()
        .filter(|id| item.indent.is_some() && !id.contains('.'))
}

/// Groups checkboxes under a top-level checkbox by number or indentation, and the rest by heading.
fn group_sections(outline: &MarkdownOutline, items: Vec<CheckboxItem>) -> Vec<TaskSection> {
    let mut sections = Vec::<TaskSection>::new();
    let mut ungrouped = Vec::new();
    let mut indices_by_number = HashMap::<String, usize>::new();
    for item in remove_headings_with_checkboxes(outline, items) {
        let get_heading = |item: &CheckboxItem| outline.lines[item.lines.start].parent;
        let index_by_number = item
            .id
            .as_deref()
            .and_then(|id| indices_by_number.get(id.split_once('.')?.0));
        let is_nested = sections.last().is_some_and(|last| {
            let top_level_item = &last.items[0];
            top_level_item.indent < item.indent && get_heading(top_level_item) == get_heading(&item)
        });
        match (
            index_by_number
                .copied()
                .or(is_nested.then(|| sections.len() - 1)),
            get_top_level_number(&item),
        ) {
            (Some(section_index), _) => {
                sections[section_index].lines.push(item.lines.clone());
                sections[section_index].items.push(item);
            }
            (None, Some(id)) => {
                indices_by_number.insert(id.to_owned(), sections.len());
                let id = id.to_owned();
                let title = status::strip_decoration(&item.text);
                sections.push(TaskSection {
                    id,
                    title,
                    lines: vec![item.lines.clone()],
                    items: vec![item],
                });
            }
            (None, None) => ungrouped.push(item),
        }
    }
    let has_numbered_sections = !sections.is_empty();
    let mut heading_sections = group_by_heading(outline, ungrouped);
    heading_sections.retain(|section| {
        !(has_numbered_sections
            && super::sections::is_criteria_heading(&section.title)
            && section.items.iter().all(|item| item.id.is_none()))
    });
    if has_numbered_sections {
        // The heading's full text would repeat the other tasks under that heading.
        for section in &mut heading_sections {
            section.lines = section
                .items
                .iter()
                .map(|item| item.lines.clone())
                .collect();
        }
    }
    sections.extend(heading_sections);
    sections.sort_by_key(|section| section.items[0].lines.start);
    sections
}
