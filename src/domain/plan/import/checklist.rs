//! Shared logic of the checklist formats: sections become tasks, and their items become steps.

use std::collections::{HashMap, HashSet};

use super::outline::MarkdownOutline;
use super::references;
use super::references::IdReference;
use super::sections::{CheckboxItem, TaskSection};
use super::source_map::{MappedTask, TaskSourceMap};
use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::domain::plan::check::build_checked_plan;
use crate::domain::plan::{Format, Task, TaskCheckbox};

/// The format-specific behaviour of a checklist parser.
pub(super) struct ChecklistFormat {
    pub format: Format,
    pub group_sections: fn(&MarkdownOutline, Vec<CheckboxItem>) -> Vec<TaskSection>,
    /// Whether a section continues the implementation for the failing tests of an earlier section.
    pub continues_implementation: fn(&TaskSection) -> bool,
    /// For each section, the indices of the earlier sections that it depends on.
    pub compute_dependencies: fn(&MarkdownOutline, &[TaskSection]) -> Vec<Vec<usize>>,
}

pub(super) fn parse_checklist<'a>(
    sources: &'a [SourceFile],
    file_index: usize,
    outline: &MarkdownOutline,
    items: Vec<CheckboxItem>,
    checklist_format: &ChecklistFormat,
) -> Result<TaskSourceMap<'a>, Diagnostic> {
    let build_source_map = |entries| TaskSourceMap {
        sources,
        format: checklist_format.format,
        entries,
    };
    let sections = (checklist_format.group_sections)(outline, items);
    // Ids and dependencies are validated per step, because the file declares them on steps.
    let steps = build_source_map(map_numbered_steps(outline, file_index, &sections));
    let declared_steps = if steps.entries.is_empty() {
        Vec::new()
    } else {
        build_checked_plan(&steps)?.tasks
    };
    let sections = merge_sections(outline, sections, &declared_steps, checklist_format);
    let mut dependencies = (checklist_format.compute_dependencies)(outline, &sections);
    for (section, dependency) in list_section_dependencies(&sections, &declared_steps) {
        dependencies[section].push(dependency);
    }
    let mut id_counts = HashMap::<&str, usize>::new();
    let ids = Vec::from_iter(sections.iter().map(|section| {
        match *id_counts
            .entry(&section.id)
            .and_modify(|count| *count += 1)
            .or_insert(1)
        {
            1 => section.id.clone(),
            count => format!("{}_{count}", section.id),
        }
    }));
    let map_section = |(index, section): (usize, &TaskSection)| {
        let offset = outline.lines[section.lines[0].start].offset;
        let mut entry = MappedTask::new(
            build_task(outline, &ids[index], section),
            file_index,
            offset,
        );
        entry.step_done_edits = vec![Vec::new(); section.items.len()];
        for (step_index, item) in iter_required_items(section) {
            entry.step_done_edits[step_index].clone_from(&item.done_edits);
        }
        for &dependency_index in &dependencies[index] {
            entry.add_dependency(ids[dependency_index].as_str().into(), offset);
        }
        entry
    };
    Ok(build_source_map(
        sections.iter().enumerate().map(map_section).collect(),
    ))
}

/// Makes each of `section_count` sections depend on the previous stage. Adjacent sections for which
/// `is_parallel` is true form one concurrent stage.
pub(super) fn compute_stage_dependencies(
    section_count: usize,
    is_parallel: impl Fn(usize) -> bool,
) -> Vec<Vec<usize>> {
    let mut previous_stage = Vec::new();
    let mut current_stage = Vec::new();
    let get_dependencies = |index| {
        if !(index > 0 && is_parallel(index) && is_parallel(index - 1)) {
            previous_stage = std::mem::take(&mut current_stage);
        }
        current_stage.push(index);
        previous_stage.clone()
    };
    (0..section_count).map(get_dependencies).collect()
}

fn map_numbered_steps(
    outline: &MarkdownOutline,
    file_index: usize,
    sections: &[TaskSection],
) -> Vec<MappedTask> {
    let items = sections.iter().flat_map(|section| &section.items);
    let numbered_items = items.filter_map(|item| Some((item.id.as_deref()?, item)));
    let ids_by_key: HashMap<_, _> = numbered_items
        .clone()
        .map(|(id, _)| (references::normalize_id(id), id))
        .collect();
    let section_ids: HashSet<_> = sections.iter().map(|section| &*section.id).collect();
    let map_step = |(id, item): (&str, &CheckboxItem)| {
        let lines = &outline.lines[item.lines.clone()];
        let mut entry = MappedTask::new(Task::new(id.into(), ""), file_index, lines[0].offset);
        for line in lines {
            for IdReference {
                id: referenced_id,
                is_implied,
            } in parse_dependencies(line.text)
            {
                // A bare number may be a count or a phase, and all step ids have the same prefix.
                let has_same_prefix =
                    referenced_id.starts_with(['T', 't']) == id.starts_with(['T', 't']);
                let is_step_id =
                    referenced_id.contains(['T', '.']) && !section_ids.contains(&*referenced_id);
                match ids_by_key
                    .get(&references::normalize_id(&referenced_id))
                    .filter(|_| has_same_prefix)
                {
                    Some(&step_id) if is_implied && step_id == id => {}
                    Some(&step_id) => entry.add_dependency(step_id.into(), line.offset),
                    None if has_same_prefix && is_step_id && !is_implied => {
                        entry.add_dependency(referenced_id.into(), line.offset)
                    }
                    None => {}
                }
            }
        }
        entry
    };
    numbered_items.map(map_step).collect()
}

fn parse_dependencies(text: &str) -> Vec<IdReference> {
    let prefix_pattern = pattern!(
        r"(?i)(?:depends? on|depends|blocked by|[(（](?:after|requires|needs|deps?)(?-u:\b)|依赖于?)[*_\s]*[:：]?"
    );
    let suffix_pattern = pattern!(r"(T[0-9][T0-9a-z,、・〜\s-]*)に依存");
    let mut ids = match references::strip_dependency_label(text) {
        Some(rest) => references::parse_leading_ids(rest),
        None => references::find_ids_after(prefix_pattern, text),
    };
    ids.extend(
        suffix_pattern
            .captures_iter(text)
            .flat_map(|captures| references::parse_leading_ids(&captures[1])),
    );
    if pattern!(r"(?i)phases? [0-9]").is_match(text) {
        ids.retain(|reference| reference.id.starts_with(['T', 't']));
    }
    ids
}

/// The `(dependent, prerequisite)` pairs of section indices that step dependencies imply.
fn list_section_dependencies(
    sections: &[TaskSection],
    declared_steps: &[Task],
) -> Vec<(usize, usize)> {
    let mut section_indices = HashMap::new();
    for (index, section) in sections.iter().enumerate() {
        section_indices.extend(
            section
                .items
                .iter()
                .filter_map(|item| Some((item.id.as_deref()?, index))),
        );
    }
    let pairs = declared_steps.iter().flat_map(|step| {
        step.dependencies
            .iter()
            .map(move |prerequisite| (&step.id, prerequisite))
    });
    let section_pairs = pairs.map(|(step, prerequisite)| {
        (
            section_indices[step.as_str()],
            section_indices[prerequisite.as_str()],
        )
    });
    section_pairs
        .filter(|(dependent, prerequisite)| dependent != prerequisite)
        .collect()
}

/// Merges each section that cannot land alone, because its tests fail or it depends on a later
/// step, with the sections that follow.
fn merge_sections(
    outline: &MarkdownOutline,
    sections: Vec<TaskSection>,
    declared_steps: &[Task],
    checklist_format: &ChecklistFormat,
) -> Vec<TaskSection> {
    let mut merge_ends = Vec::from_iter(0..sections.len());
    for (section, prerequisite) in list_section_dependencies(&sections, declared_steps) {
        merge_ends[section] = merge_ends[section].max(prerequisite);
    }
    let mut has_failing_tests = false;
    for (index, section) in sections.iter().enumerate() {
        let is_test_section = section.has_only_failing_tests(outline);
        let needs_next_section = || {
            section.is_test_only()
                || sections
                    .get(index + 1)
                    .is_some_and(checklist_format.continues_implementation)
        };
        has_failing_tests = is_test_section || (has_failing_tests && needs_next_section());
        if has_failing_tests {
            merge_ends[index] = merge_ends[index].max(index + 1);
        }
    }
    let mut merged_sections = Vec::<TaskSection>::new();
    let mut merge_end = 0;
    let mut has_final_title = false;
    for (index, mut section) in sections.into_iter().enumerate() {
        let is_test_section = section.is_test_only();
        match merged_sections.pop_if(|_| index <= merge_end) {
            Some(previous) => {
                if has_final_title {
                    section.id = previous.id.clone();
                    section.title = previous.title.clone();
                }
                section.prepend_section(previous);
                has_final_title |= !is_test_section;
            }
            None => has_final_title = !is_test_section,
        }
        merge_end = merge_end.max(merge_ends[index]);
        merged_sections.push(section);
    }
    merged_sections
}

/// The items required for `section` to be done, each with its index.
fn iter_required_items(section: &TaskSection) -> impl Iterator<Item = (usize, &CheckboxItem)> {
    let are_all_optional = section.items.iter().all(|item| item.is_optional);
    section
        .items
        .iter()
        .enumerate()
        .filter(move |(_, item)| are_all_optional || !item.is_optional)
}

fn build_task(outline: &MarkdownOutline, id: &str, section: &TaskSection) -> Task {
    let build_step = |(index, item): (usize, &CheckboxItem)| TaskCheckbox {
        id: item
            .id
            .clone()
            .unwrap_or_else(|| format!("{id}-{}", index + 1)),
        text: crate::base::text::to_single_line(&item.text),
        done: item.done,
    };
    let mut paragraphs = Vec::from_iter(
        section
            .lines
            .iter()
            .map(|lines| outline.get_source_text(lines.clone()).to_owned()),
    );
    let is_done = iter_required_items(section).all(|(_, item)| item.done);
    if !is_done && section.items.iter().any(|item| item.done) {
        let done_items = section.items.iter().filter(|item| item.done);
        let names = Vec::from_iter(done_items.map(|item| item.id.as_deref().unwrap_or(&item.text)));
        paragraphs.push(format!(
            "Already done, and not to be done again: {}",
            names.join("; ")
        ));
    }
    if section.items.iter().any(|item| item.is_optional) {
        paragraphs.push("Items marked `*` are optional.".to_owned());
    }
    let mut task = Task {
        description: paragraphs.join("\n\n"),
        done: is_done,
        steps: section.items.iter().enumerate().map(build_step).collect(),
        ..Task::new(id.into(), &section.title)
    };
    references::collect_references(
        &mut task,
        section
            .lines
            .iter()
            .flat_map(|lines| &outline.lines[lines.clone()]),
    );
    task
}
