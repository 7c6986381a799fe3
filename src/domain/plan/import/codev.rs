//! codev's plans: a document in which each `Phase N` section is a task.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::outline::{MarkdownOutline, OutlineLine};
use super::references;
use super::sections::CheckboxItem;
use super::source_map::{MappedTask, TaskSourceMap};
use super::status::{self, StatusMarker};
use crate::base::source_file::SourceFile;
use crate::domain::plan::{Format, Task, TaskCheckbox};

struct Phase<'a> {
    heading: usize,
    id: &'a str,
    title: &'a str,
}

pub(super) fn matches_format(outline: &MarkdownOutline, items: &[CheckboxItem]) -> bool {
    let has_line_matching =
        |pattern: &regex::Regex| outline.lines.iter().any(|line| pattern.is_match(line.text));
    let title_contains = |word| {
        outline
            .find_title()
            .is_some_and(|title| title.text.to_lowercase().contains(word))
    };
    let numbered_count = items.iter().filter(|item| item.id.is_some()).count();
    let is_document = || {
        items.is_empty()
            || title_contains("plan")
            || (!title_contains("tasks")
                && has_line_matching(pattern!(r"(?i)^[-*\s]*deliverables")))
    };
    !find_phases(outline).is_empty()
        && (has_line_matching(pattern!(r"(?i)^phases \(machine.readable"))
            || (2 * numbered_count <= items.len() && is_document()))
}

pub(super) fn parse_codev_plan<'a>(
    sources: &'a [SourceFile],
    file_index: usize,
    outline: &MarkdownOutline,
) -> TaskSourceMap<'a> {
    let phases = find_phases(outline);
    let phase_ids: HashSet<_> = phases.iter().map(|phase| phase.id).collect();
    let mut statuses_by_phase = parse_status_table(outline);
    let mut entries = Vec::new();
    let mut leaf_ids = BTreeSet::<&str>::new();
    for phase in &phases {
        let mut entry = parse_phase(
            outline,
            file_index,
            phase,
            statuses_by_phase.remove(phase.id).unwrap_or_default(),
        );
        let lines = &outline.lines[outline.get_section_range(phase.heading)];
        let (offset, dependency_text) =
            find_dependency_text(lines).unwrap_or((lines[0].offset, String::new()));
        if !references::declares_no_dependencies(&dependency_text) {
            let mut id_references =
                references::find_ids_after(pattern!(r"(?i)phases?[\s_-]*"), &dependency_text);
            id_references.retain(|reference| {
                reference.id != phase.id
                    && (!reference.is_implied || phase_ids.contains(&*reference.id))
            });
            let ids = if id_references.is_empty() {
                Vec::from_iter(leaf_ids.iter().map(|id| id.to_string()))
            } else {
                id_references
                    .into_iter()
                    .map(|reference| reference.id)
                    .collect()
            };
            for id in ids {
                leaf_ids.remove(&*id);
                entry.add_dependency(id.into(), offset);
            }
        }
        leaf_ids.insert(phase.id);
        entries.push(entry);
    }
    TaskSourceMap {
        sources,
        format: Format::Codev,
        entries,
    }
}

/// Summaries and test plans repeat the phase headings. The set with the most content is used, plus
/// any other set that has only new phase numbers.
fn find_phases<'a>(outline: &MarkdownOutline<'a>) -> Vec<Phase<'a>> {
    let heading_pattern = pattern!(
        r"(?i)^[^a-z0-9]*phase[\s_]*([0-9]+(?:\.[0-9]+)*[a-z]?)\s*(?:[:.–—-]\s*|$|✅|[(])"
    );
    let mut sets = BTreeMap::<_, Vec<Phase>>::new();
    for (heading, line) in outline.lines.iter().enumerate() {
        let Some(level @ 2..) = line.get_heading_level() else {
            continue;
        };
        let Some(captures) = heading_pattern.captures(line.text) else {
            continue;
        };
        let id = captures.get(1).map_or("", |id| id.as_str());
        let title = &line.text[captures[0].len()..];
        sets.entry((level, line.parent))
            .or_default()
            .push(Phase { heading, id, title });
    }
    let mut sets = Vec::from_iter(sets);
    let count_lines = |set: &[Phase]| {
        set.iter()
            .map(|phase| outline.get_section_range(phase.heading).len())
            .sum::<usize>()
    };
    sets.sort_by_cached_key(|(_, set)| std::cmp::Reverse(count_lines(set)));
    let level = sets.first().map(|(key, _)| key.0);
    let mut phases = Vec::new();
    let mut seen_ids = HashSet::new();
    for (key, set) in sets {
        if Some(key.0) == level && set.iter().all(|phase| !seen_ids.contains(phase.id)) {
            seen_ids.extend(set.iter().map(|phase| phase.id));
            phases.extend(set);
        }
    }
    phases.sort_by_key(|phase| phase.heading);
    phases
}

fn parse_phase(
    outline: &MarkdownOutline,
    file_index: usize,
    phase: &Phase,
    mut markers: Vec<StatusMarker>,
) -> MappedTask {
    let section = outline.get_section_range(phase.heading);
    let lines = &outline.lines[section.clone()];
    let checkboxes = Vec::from_iter(
        lines
            .iter()
            .filter_map(|line| Some((line.get_checkbox()?, line.text))),
    );
    markers.extend(lines.iter().find_map(StatusMarker::parse_labelled_status));
    let uses_checkboxes = markers.is_empty() && !checkboxes.is_empty();
    let (is_done, mut done_edits) = status::combine_statuses(&lines[0], markers);
    if uses_checkboxes {
        done_edits.clear();
    }
    done_edits.extend(
        checkboxes
            .iter()
            .filter_map(|(checkbox, _)| checkbox.get_check_edit()),
    );
    let steps = checkboxes
        .iter()
        .enumerate()
        .map(|(index, (checkbox, text))| TaskCheckbox {
            id: format!("{}-{}", phase.id, index + 1),
            text: crate::base::text::to_single_line(text),
            done: checkbox.is_checked,
        });
    let title = Some(status::strip_decoration(phase.title)).filter(|title| !title.is_empty());
    let mut task = Task {
        description: outline.get_source_text(section).to_owned(),
        done: is_done || (uses_checkboxes && done_edits.is_empty()),
        steps: steps.collect(),
        ..Task::new(
            phase.id.into(),
            &title.unwrap_or_else(|| status::strip_decoration(lines[0].text)),
        )
    };
    references::collect_references(&mut task, lines);
    let mut entry = MappedTask::new(task, file_index, lines[0].offset);
    entry.done_edits = done_edits;
    entry
}

/// The byte offset and text of the dependency declaration in `lines`, after a label or in the list
/// below it.
fn find_dependency_text(lines: &[OutlineLine]) -> Option<(usize, String)> {
    lines.iter().enumerate().find_map(|(index, line)| {
        let is_heading =
            line.get_heading_level().is_some() && line.text.eq_ignore_ascii_case("dependencies");
        let rest = references::strip_dependency_label(line.text).or(is_heading.then_some(""))?;
        let list_lines = lines[index + 1..]
            .iter()
            .take_while(|line| rest.is_empty() && line.text.starts_with("- "));
        Some((
            line.offset,
            list_lines.fold(rest.to_owned(), |text, line| text + line.text + "; "),
        ))
    })
}

/// Parses statuses by phase id from rows such as `| Phase 1: Setup | pending |`.
fn parse_status_table<'a>(outline: &MarkdownOutline<'a>) -> HashMap<&'a str, Vec<StatusMarker>> {
    let row_pattern = pattern!(r"(?i)^\s*\|[\s*]*(?:phase[\s_]*)?([0-9]+(?:\.[0-9]+)*[a-z]?)");
    let mut statuses = HashMap::<_, Vec<_>>::new();
    let mut status_column = None;
    for line in &outline.lines {
        let iter_cells = || {
            line.raw_text
                .split('|')
                .map(|cell| cell.trim_matches([' ', '*']).to_lowercase())
        };
        if !line.text.starts_with('|') {
            status_column = None;
        } else if status_column.is_none() && iter_cells().nth(1).is_some_and(|cell| cell == "phase")
        {
            status_column = iter_cells().position(|cell| cell == "status");
        } else if let Some(status_column) = status_column
            && let Some(id) = row_pattern
                .captures(line.raw_text)
                .and_then(|captures| captures.get(1))
            && let Some((separator_offset, _)) = line
                .raw_text
                .match_indices('|')
                .nth(status_column.saturating_sub(1))
        {
            statuses
                .entry(id.as_str())
                .or_default()
                .extend(StatusMarker::parse_status_at(line, separator_offset + 1));
        }
    }
    statuses
}
