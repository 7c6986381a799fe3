//! Spec Kit's `tasks.md`: phases of `T001` items, with user stories running concurrently.

use std::collections::{HashMap, HashSet};

use super::checklist::{ChecklistFormat, compute_stage_dependencies};
use super::outline::MarkdownOutline;
use super::sections::{CheckboxItem, TaskSection, group_by_heading};
use crate::domain::plan::Format;

pub(super) const FORMAT: ChecklistFormat = ChecklistFormat {
    format: Format::Speckit,
    group_sections,
    // A test phase covers the whole feature, so its tests pass only after all implementation
    // phases.
    continues_implementation: |section| {
        let final_phase_pattern = pattern!(
            r"(?i)polish|documentation|validation$|clean-?up|release|deploy|ポリッシュ|仕上げ|完善|优化"
        );
        find_section_story(section).is_none() && !final_phase_pattern.is_match(&section.title)
    },
    compute_dependencies,
};

pub(super) fn matches_format(items: &[CheckboxItem]) -> bool {
    let task_count = items.iter().filter(|item| is_task(item)).count();
    task_count > 0 && 2 * task_count >= items.iter().filter(|item| item.id.is_some()).count()
}

fn is_task(item: &CheckboxItem) -> bool {
    item.id
        .as_ref()
        .is_some_and(|id| id.starts_with(['T', 't']))
}

/// A task may appear both as a heading and as a checkbox in a final list. A checkbox without an id
/// counts only in a list where other checkboxes have ids.
fn group_sections(outline: &MarkdownOutline, items: Vec<CheckboxItem>) -> Vec<TaskSection> {
    let get_heading = |item: &CheckboxItem| outline.lines[item.lines.start].parent;
    let checkboxes = items
        .iter()
        .filter(|item| is_task(item) && item.indent.is_some());
    let task_list_headings: HashSet<_> = checkboxes.map(get_heading).collect();
    let mut retained = Vec::<CheckboxItem>::new();
    let mut indices_by_id = HashMap::<Option<String>, usize>::new();
    for mut item in items {
        if !is_task(&item) {
            if item.indent.is_some() && task_list_headings.contains(&get_heading(&item)) {
                item.id = None;
                retained.push(item);
            }
        } else if let Some(duplicate) = indices_by_id
            .remove(&item.id)
            .filter(|&duplicate| retained[duplicate].indent.is_some() != item.indent.is_some())
        {
            let duplicate = &mut retained[duplicate];
            if item.indent.is_none() {
                std::mem::swap(duplicate, &mut item);
            }
            duplicate.done = duplicate.done || item.done;
            duplicate.done_edits = item.done_edits;
        } else {
            indices_by_id.insert(item.id.clone(), retained.len());
            retained.push(item);
        }
    }
    retained.sort_by_key(|item| item.lines.start);
    group_by_heading(outline, retained)
}

fn find_story_ids(text: &str) -> impl Iterator<Item = &str> {
    let story_pattern = pattern!(
        r"(?:(?-u:\b)US|(?i:story|historia de usuario)|ストーリー|用户故事|使用者故事|스토리)[\s-]*([0-9]+)"
    );
    story_pattern
        .captures_iter(text)
        .filter_map(|captures| Some(captures.get(1)?.as_str()))
}

/// The user story that a section's title names, or that all its items are labelled with.
fn find_section_story(section: &TaskSection) -> Option<&str> {
    let mut labels = section.items.iter().map(|item| {
        find_story_ids(&item.text)
            .next()
            .filter(|_| item.text.contains("[US"))
    });
    let first_label = labels.next().flatten();
    find_story_ids(&section.title)
        .next()
        .or(first_label.filter(|_| labels.all(|label| label == first_label)))
}

fn compute_dependencies(outline: &MarkdownOutline, sections: &[TaskSection]) -> Vec<Vec<usize>> {
    let story_ids = Vec::from_iter(sections.iter().map(find_section_story));
    let mut section_dependencies =
        compute_stage_dependencies(sections.len(), |index| story_ids[index].is_some());
    let story_dependencies = parse_story_dependencies(outline);
    let mut last_section_by_story = HashMap::new();
    for (index, story_id) in story_ids.iter().enumerate() {
        let Some(story_id) = story_id else { continue };
        let prerequisites = story_dependencies
            .get(story_id)
            .into_iter()
            .flatten()
            .chain([story_id]);
        section_dependencies[index]
            .extend(prerequisites.filter_map(|story| last_section_by_story.get(story).copied()));
        last_section_by_story.insert(*story_id, index);
    }
    section_dependencies
}

/// Parses lines such as `- US3: depends on US1`. Optional dependencies ("may use") are ignored.
fn parse_story_dependencies<'a>(outline: &MarkdownOutline<'a>) -> HashMap<&'a str, Vec<&'a str>> {
    let subject_pattern = pattern!(r"^[-*\s]*(?:US|(?i:user story))[^:：]*[:：]");
    let dependency_pattern = pattern!(r"(?i)depends on|requires|after|完了後|依赖");
    let optional_pattern = pattern!(
        r"(?i)(?-u:\b)(?:no|not|may|independent(?:ly)?|parallel)(?-u:\b)|並列|不依赖|无依赖"
    );
    let mut dependencies_by_story = HashMap::<_, Vec<_>>::new();
    for line in &outline.lines {
        let Some(subject_match) = subject_pattern.find(line.text) else {
            continue;
        };
        let Some(story_id) = find_story_ids(subject_match.as_str()).next() else {
            continue;
        };
        let clauses = pattern!(r" [-–—] |[.;] |。|, but ").split(&line.text[subject_match.end()..]);
        let required_clauses = clauses.filter(|clause| {
            dependency_pattern.is_match(clause) && !optional_pattern.is_match(clause)
        });
        dependencies_by_story
            .entry(story_id)
            .or_default()
            .extend(required_clauses.flat_map(find_story_ids));
    }
    dependencies_by_story
}
