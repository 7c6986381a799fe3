//! Parses checklist items and groups them into sections.

use std::collections::HashMap;
use std::ops::Range;

use super::outline::{MarkdownOutline, OutlineLineKind};
use super::source_map::TextReplacement;
use super::status::{self, StatusMarker};

/// A checkbox, or a task heading that is treated as one.
pub(super) struct CheckboxItem {
    /// The item's line and its description lines.
    pub lines: Range<usize>,
    pub id: Option<String>,
    pub text: String,
    /// `None` for a heading.
    pub indent: Option<usize>,
    pub done: bool,
    pub is_optional: bool,
    pub done_edits: Vec<TextReplacement>,
}

/// Items that become one task.
pub(super) struct TaskSection {
    pub id: String,
    pub title: String,
    pub lines: Vec<Range<usize>>,
    pub items: Vec<CheckboxItem>,
}

pub(super) fn parse_items(outline: &MarkdownOutline) -> Vec<CheckboxItem> {
    let mut items = Vec::<CheckboxItem>::new();
    for (index, line) in outline.lines.iter().enumerate() {
        let lines = index..index + 1;
        match (line.kind, split_id(line.text)) {
            (OutlineLineKind::Checkbox(checkbox), id_and_text) => items.push(CheckboxItem {
                lines,
                id: id_and_text.map(|(id, _)| id.to_owned()),
                text: id_and_text.map_or(line.text, |(_, text)| text).to_owned(),
                indent: Some(checkbox.indent),
                done: checkbox.is_checked,
                is_optional: checkbox.is_starred
                    || id_and_text.is_some_and(|(id, _)| line.text.starts_with(&format!("{id}*"))),
                done_edits: checkbox.get_check_edit().into_iter().collect(),
            }),
            (OutlineLineKind::Heading(2..), Some((id, text)))
                if pattern!(r"(?i)^[^a-z0-9]*(?:x\]\s*)?t").is_match(line.text) =>
            {
                let body = outline.lines[index + 1..]
                    .iter()
                    .take_while(|line| line.get_heading_level().is_none());
                let (is_done, done_edits) = status::combine_statuses(
                    line,
                    body.filter_map(StatusMarker::parse_labelled_status)
                        .collect(),
                );
                let done_edits = if is_done { Vec::new() } else { done_edits };
                let id = Some(id.to_owned());
                let text = status::strip_decoration(text);
                items.push(CheckboxItem {
                    lines,
                    id,
                    text,
                    indent: None,
                    done: is_done,
                    is_optional: false,
                    done_edits,
                });
            }
            (OutlineLineKind::Prose, _) => {
                if let Some(item) = items.last_mut().filter(|item| item.lines.end == index) {
                    item.lines.end += 1;
                }
            }
            _ => {}
        }
    }
    items
}

/// Splits `text` into a leading id, such as `T012`, `2.1` or `3.`, and the remainder. A bare number
/// is not an id.
fn split_id(text: &str) -> Option<(&str, &str)> {
    let id_pattern = pattern!(
        r"^(?:\[[ xXP]\]|[*_`\[\s✅])*(?:(?i:task)\s+([0-9]+(?:\.[0-9]+)*[a-z]?)|((?i:T)-?[0-9]+[a-zA-Z]?(?:[.-][0-9]+)*(?:[-_][A-Za-z]+)?|[0-9]+[a-z]?(?:\.[0-9]+[a-z]?)+)|([0-9]+[a-z]?)[.:)])(?:[.:：)\]*_`]+\s*|\s+|$)"
    );
    let captures = id_pattern.captures(text)?;
    let id = captures.iter().skip(1).flatten().next()?;
    Some((id.as_str(), &text[captures[0].len()..]))
}

/// The number of a heading such as `Phase 3.1: Setup` or `2. Storage`, and its title.
pub(super) fn split_number(heading: &str) -> Option<(&str, &str)> {
    let number_pattern = pattern!(
        r"^[^\p{L}0-9]*(?:(?i:phase|fase|étape|stage|step|part|task|milestone|フェーズ|阶段|階段|단계|фаза|этап)\s*([0-9]+(?:\.[0-9]+)*[a-zA-Z]?|[A-Z])|([0-9]+(?:\.[0-9]+)*))(?:[.:：)、*]+|\s|$)[\s:–—-]*"
    );
    let captures = number_pattern.captures(heading)?;
    let id = captures.iter().skip(1).flatten().next()?;
    Some((id.as_str(), &heading[captures[0].len()..]))
}

/// Groups `items` by their outermost numbered heading or, without one, by the outermost heading
/// that does not contain all items. Unnumbered lists of criteria are not work and are omitted.
pub(super) fn group_by_heading(
    outline: &MarkdownOutline,
    mut items: Vec<CheckboxItem>,
) -> Vec<TaskSection> {
    let list_headings = |item: &CheckboxItem| {
        let own_heading = item.indent.is_none().then_some(item.lines.start);
        Vec::from_iter(
            own_heading
                .into_iter()
                .chain(outline.iter_parent_headings(item.lines.start)),
        )
    };
    let get_line_text = |heading: usize| outline.lines[heading].text;
    let find_numbered_heading = |item: &CheckboxItem| {
        let is_numbered = |&heading: &usize| {
            let is_title = heading == 0 && outline.lines[0].get_heading_level() == Some(1);
            !is_title && split_number(get_line_text(heading)).is_some()
        };
        list_headings(item).into_iter().rfind(is_numbered)
    };
    let is_criterion = |item: &CheckboxItem| {
        let parent = outline.lines[item.lines.start].parent;
        item.id.is_none()
            && parent
                .is_some_and(|heading| heading > 0 && is_criteria_heading(get_line_text(heading)))
            && find_numbered_heading(item).is_none()
    };
    if !items.iter().all(is_criterion) {
        items.retain(|item| !is_criterion(item));
    }
    let mut item_counts = HashMap::<usize, usize>::new();
    for heading in items.iter().flat_map(list_headings) {
        *item_counts.entry(heading).or_default() += 1;
    }
    let item_count = items.len();
    let mut groups = Vec::<(Option<usize>, Vec<CheckboxItem>)>::new();
    for item in items {
        let parent_headings = list_headings(&item);
        let partial_heading = parent_headings
            .iter()
            .rfind(|&&heading| heading > 0 && item_counts[&heading] < item_count);
        let heading =
            find_numbered_heading(&item).or(partial_heading.or(parent_headings.first()).copied());
        match groups.last_mut() {
            Some((last, group)) if *last == heading => group.push(item),
            _ => groups.push((heading, vec![item])),
        }
    }
    let group_starts = Vec::from_iter(groups.iter().map(|(heading, _)| heading.unwrap_or(0)));
    let build_section = |(index, (heading, items)): (usize, (Option<usize>, Vec<CheckboxItem>))| {
        let range = heading.map_or(0..outline.lines.len(), |heading| {
            outline.get_section_range(heading)
        });
        let items_end = items.last().map_or(0, |item| item.lines.end);
        let next_start = group_starts
            .get(index + 1)
            .map_or(range.end, |&next_start| next_start.max(items_end));
        let heading = heading.map_or("Tasks", get_line_text);
        let (id, title) = match split_number(heading).or(split_id(heading)) {
            Some((id, "")) => (id.to_owned(), heading),
            Some((id, title)) => (id.to_owned(), title),
            None => (
                crate::base::id::to_slug(&status::strip_decoration(heading)),
                heading,
            ),
        };
        let lines = std::iter::once(range.start..range.end.min(next_start)).collect();
        TaskSection {
            id,
            title: status::strip_decoration(title),
            lines,
            items,
        }
    };
    groups.into_iter().enumerate().map(build_section).collect()
}

/// Whether `heading` introduces acceptance criteria instead of work items.
pub(super) fn is_criteria_heading(heading: &str) -> bool {
    pattern!(
        r"(?i)criteria|definition of done|(?:validation|review|quality) checklist|完了条件|验收标准"
    )
    .is_match(heading)
}

/// Removes each heading item that has checkboxes under it, because those record its progress.
pub(super) fn remove_headings_with_checkboxes(
    outline: &MarkdownOutline,
    mut items: Vec<CheckboxItem>,
) -> Vec<CheckboxItem> {
    let checkboxes = items.iter().filter(|item| item.indent.is_some());
    let parent_headings: std::collections::HashSet<usize> = checkboxes
        .flat_map(|item| outline.iter_parent_headings(item.lines.start))
        .collect();
    items.retain(|item| !parent_headings.contains(&item.lines.start));
    items
}

impl TaskSection {
    /// Merges the preceding section `previous` into this one.
    pub(super) fn prepend_section(&mut self, mut previous: Self) {
        previous.lines.append(&mut self.lines);
        previous.items.append(&mut self.items);
        self.lines = previous.lines;
        self.items = previous.items;
    }

    /// Whether tests are the subject of the title or of every item, not merely mentioned.
    pub(super) fn is_test_only(&self) -> bool {
        let test_pattern =
            pattern!(r"(?i)(?-u:\b)tests?(?-u:\b)|testing|テスト|测试|測試|테스트|prueba");
        let starts_with_tests = |item: &CheckboxItem| {
            test_pattern.is_match(&item.text[..item.text.floor_char_boundary(50)])
        };
        let subject = self.title.split(['(', '（']).next().unwrap_or_default();
        test_pattern.is_match(subject) || self.items.iter().all(starts_with_tests)
    }

    /// Whether the section only adds tests that are expected to fail, so it cannot pass the checks
    /// alone.
    pub(super) fn has_only_failing_tests(&self, outline: &MarkdownOutline) -> bool {
        let failing_pattern = pattern!(
            r"(?i)(?-u:\b)(?:TDD|fail(?:ing)?|red|tests?[ -]first)(?-u:\b)|before implement|失敗|失败|실패"
        );
        let expected_failure_pattern =
            pattern!(r"(?i)must fail|expected to fail|expected[a-z *]*:[* ]*tests? fails?");
        let first_item_line = self.items.first().map_or(0, |item| item.lines.start);
        let preamble =
            outline.get_source_text(self.lines[0].start.min(first_item_line)..first_item_line);
        self.is_test_only()
            && (failing_pattern.is_match(&self.title)
                || failing_pattern.is_match(preamble)
                || self
                    .items
                    .iter()
                    .all(|item| failing_pattern.is_match(&item.text))
                || self.lines.iter().any(|lines| {
                    expected_failure_pattern.is_match(outline.get_source_text(lines.clone()))
                }))
    }
}
