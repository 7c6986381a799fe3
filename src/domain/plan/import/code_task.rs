//! Directories of `*.code-task.md` files: each file is a task.

use std::collections::HashMap;

use super::outline::{MarkdownOutline, OutlineLine};
use super::references;
use super::source_map::{MappedTask, TaskSourceMap, get_file_name};
use super::status::{self, StatusMarker};
use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::domain::plan::{Format, Task};

pub(super) fn has_code_task_name(source: &SourceFile) -> bool {
    source.name.to_lowercase().ends_with(".code-task.md")
}

pub(super) fn matches_format(outline: &MarkdownOutline) -> bool {
    outline
        .find_title()
        .is_some_and(|title| title.text.starts_with("Task:"))
        && ["description", "acceptance criteria"]
            .iter()
            .all(|name| find_section_lines(outline, name).is_some())
}

pub(super) fn parse_code_tasks(
    sources: &[SourceFile],
    is_task: fn(&SourceFile) -> bool,
) -> Result<TaskSourceMap<'_>, Diagnostic> {
    let mut files = Vec::from_iter(
        sources
            .iter()
            .enumerate()
            .filter(|(_, source)| is_task(source)),
    );
    files.sort_by_cached_key(|(_, source)| get_file_number(source).unwrap_or(usize::MAX));
    let ids_by_number: HashMap<_, _> = files
        .iter()
        .filter_map(|(_, source)| Some((get_file_number(source)?, get_task_id(source))))
        .collect();
    let mut entries = Vec::new();
    let mut previous_id = None::<&str>;
    for &(file_index, source) in &files {
        let outline = MarkdownOutline::new(&source.text);
        let mut entry = parse_task_file(&outline, source, file_index)?;
        let dependency_lines = find_section_lines(&outline, "dependencies");
        for line in dependency_lines.unwrap_or_default() {
            // A task of another step is in another directory.
            let is_external =
                pattern!(r"(?i)step[\s-]*[0-9]|blocks|parallel|independent").is_match(line.text);
            if references::declares_no_dependencies(line.text) {
                continue;
            }
            for reference in references::find_ids_after(pattern!(r"(?i)tasks?[\s_-]*"), line.text) {
                match reference
                    .id
                    .parse()
                    .ok()
                    .and_then(|number: usize| ids_by_number.get(&number))
                {
                    Some(&dependency_id) if dependency_id == get_task_id(source) => {}
                    Some(&dependency_id)
                        if !is_external
                            || parse_task_number(dependency_id) < get_file_number(source) =>
                    {
                        entry.add_dependency(dependency_id.into(), line.offset)
                    }
                    None if !is_external && !reference.is_implied && files.len() > 1 => {
                        entry.add_dependency(format!("task-{}", reference.id).into(), line.offset);
                    }
                    _ => {}
                }
            }
        }
        if get_file_number(source).is_some()
            && let Some(previous_id) = previous_id
                .replace(get_task_id(source))
                .filter(|_| dependency_lines.is_none())
        {
            entry.add_dependency(previous_id.into(), 0);
        }
        entries.push(entry);
    }
    Ok(TaskSourceMap {
        sources,
        format: Format::CodeTask,
        entries,
    })
}

/// `task-01` from `task-01-add-the-flag.code-task.md`, or the whole stem if it has no number.
fn get_task_id(source: &SourceFile) -> &str {
    let name = get_file_name(source);
    let id_pattern = pattern!(
        r"(?i)^((?:task[-_ ]?)[0-9]+[a-z]?(?:\.[0-9]+)*)[-_ .]|^(.+?)(?:\.code-task)?\.md$"
    );
    let id_match = id_pattern
        .captures(name)
        .and_then(|captures| captures.get(1).or(captures.get(2)));
    id_match.map_or(name, |id| id.as_str())
}

fn get_file_number(source: &SourceFile) -> Option<usize> {
    parse_task_number(get_task_id(source))
}

fn parse_task_number(id: &str) -> Option<usize> {
    pattern!(r"(?i)^(?:task[-_ ]?)?([0-9]+)").captures(id)?[1]
        .parse()
        .ok()
}

/// The lines under the first heading that ends with `name`.
fn find_section_lines<'a>(
    outline: &'a MarkdownOutline,
    name: &str,
) -> Option<&'a [OutlineLine<'a>]> {
    let matches_name = |line: &OutlineLine| {
        line.get_heading_level() > Some(1) && line.text.to_lowercase().ends_with(name)
    };
    let section = outline.get_section_range(outline.lines.iter().position(matches_name)?);
    Some(&outline.lines[section][1..])
}

fn parse_task_file(
    outline: &MarkdownOutline,
    source: &SourceFile,
    file_index: usize,
) -> Result<MappedTask, Diagnostic> {
    let Some(title) = outline.find_title().or(outline
        .lines
        .iter()
        .find(|line| line.get_heading_level().is_some()))
    else {
        return Err(source
            .create_error("the task has no title")
            .with_hint("start it with `# Task: What to do`"));
    };
    // After the preamble, `status:` may describe the feature's data instead of the task.
    let preamble = outline
        .lines
        .iter()
        .take_while(|line| line.get_heading_level() <= Some(1));
    let status_lines = find_section_lines(outline, "status").filter(|_| {
        outline.lines.iter().any(|line| {
            line.get_heading_level().is_some()
                && pattern!(r"(?i)^(?:completion |task )?status$").is_match(line.text)
        })
    });
    let status_lines = status_lines.unwrap_or_default();
    let assignment_lines = outline
        .lines
        .iter()
        .filter(|line| line.text.contains("TASK_STATUS="));
    let mut markers = Vec::from_iter(
        preamble
            .chain(status_lines)
            .chain(assignment_lines)
            .filter_map(StatusMarker::parse_labelled_status),
    );
    markers.extend(
        status_lines
            .first()
            .and_then(|line| StatusMarker::parse_status_at(line, 0)),
    );
    let (is_done, done_edits) = status::combine_statuses(title, markers);
    let name = status::strip_decoration(title.text);
    let mut task = Task {
        description: source.text.trim().to_owned(),
        done: is_done,
        ..Task::new(
            get_task_id(source).into(),
            name.strip_prefix("Task:").unwrap_or(&name),
        )
    };
    let work_sections = ["technical requirements", "implementation approach"]
        .map(|name| find_section_lines(outline, name));
    references::collect_references(&mut task, work_sections.into_iter().flatten().flatten());
    let mut entry = MappedTask::new(task, file_index, title.offset);
    entry.done_edits = done_edits;
    Ok(entry)
}
