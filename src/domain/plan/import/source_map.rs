//! Maps tasks to their source locations, for diagnostics and progress edits.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use crate::base::diagnostic::Diagnostic;
use crate::base::id::TaskId;
use crate::base::source_file::SourceFile;
use crate::domain::plan::check::ParsedPlan;
use crate::domain::plan::{Format, Plan, PlanLocation, Task};

/// For each changed file: its index, and the 1-based numbers of the lines to replace with their new
/// text, without line endings.
pub type LineEdits = Vec<(usize, Vec<(usize, String)>)>;

/// Replacement text for a byte range within one line.
pub(super) type TextReplacement = (Range<usize>, String);

pub(crate) struct TaskSourceMap<'a> {
    pub sources: &'a [SourceFile],
    pub format: Format,
    pub entries: Vec<MappedTask>,
}

pub(crate) struct MappedTask {
    pub task: Task,
    file_index: usize,
    offset: usize,
    /// The byte offset at which each of `task.dependencies` is declared.
    dependency_offsets: Vec<usize>,
    dependency_ids: HashSet<TaskId>,
    /// The edits that mark the task as done, in a format with a status per task.
    pub done_edits: Vec<TextReplacement>,
    /// The edits that mark each of `task.steps` as done, in a checklist format.
    pub step_done_edits: Vec<Vec<TextReplacement>>,
}

impl MappedTask {
    /// Maps `task` to byte `offset` of the source with index `file_index`.
    pub(crate) fn new(task: Task, file_index: usize, offset: usize) -> Self {
        Self {
            task,
            file_index,
            offset,
            dependency_offsets: Vec::new(),
            dependency_ids: HashSet::new(),
            done_edits: Vec::new(),
            step_done_edits: Vec::new(),
        }
    }

    pub(crate) fn add_dependency(&mut self, id: TaskId, offset: usize) {
        if self.dependency_ids.insert(id.clone()) {
            self.task.dependencies.push(id);
            self.dependency_offsets.push(offset);
        }
    }
}

impl TaskSourceMap<'_> {
    /// The edits that mark the `landed` tasks of the `approved` plan. The files may have been
    /// edited since: reworded, renumbered or moved items are marked, and added items are not.
    pub(crate) fn compute_done_edits(&self, approved: &[Task], landed: &[TaskId]) -> LineEdits {
        let landed: HashSet<_> = landed.iter().collect();
        let tasks = Vec::from_iter(self.entries.iter().map(|entry| &entry.task));
        let find_landed = |list_labels: fn(&Task) -> Vec<Label>| {
            let (labels, is_landed): (Vec<_>, Vec<_>) = (approved.iter())
                .flat_map(|task| {
                    let is_landed = landed.contains(&task.id);
                    list_labels(task)
                        .into_iter()
                        .map(move |label| (label, is_landed))
                })
                .unzip();
            let current_labels = Vec::from_iter(tasks.iter().flat_map(|task| list_labels(task)));
            let matches = match_labels(&labels, &current_labels).into_iter();
            matches.map(move |index| index.is_some_and(|index| is_landed[index]))
        };
        let landed_tasks = find_landed(|task| vec![(task.id.as_str(), &task.name)]);
        let mut landed_steps = find_landed(|task| {
            Vec::from_iter(task.steps.iter().map(|step| (&*step.id, &*step.text)))
        });
        let mut replacements_by_file = BTreeMap::<usize, Vec<&TextReplacement>>::new();
        for (entry, is_landed) in self.entries.iter().zip(landed_tasks) {
            let steps = Vec::from_iter(landed_steps.by_ref().take(entry.task.steps.len()));
            let replacements = if entry.step_done_edits.is_empty() {
                let is_complete = is_landed
                    && (entry.task.steps.iter().zip(steps))
                        .all(|(step, is_landed)| is_landed || step.done);
                Vec::from_iter(entry.done_edits.iter().filter(|_| is_complete))
            } else {
                let replacements = entry.step_done_edits.iter().zip(steps);
                Vec::from_iter(
                    replacements
                        .filter(|(_, is_landed)| *is_landed)
                        .flat_map(|(replacements, _)| replacements),
                )
            };
            if !entry.task.done && !replacements.is_empty() {
                replacements_by_file
                    .entry(entry.file_index)
                    .or_default()
                    .extend(replacements);
            }
        }
        let build_file_edits = |(file_index, replacements): (usize, _)| {
            (
                file_index,
                apply_replacements(&self.sources[file_index].text, replacements),
            )
        };
        replacements_by_file
            .into_iter()
            .map(build_file_edits)
            .collect()
    }
}

/// The last path component of the name of `source`.
pub(crate) fn get_file_name(source: &SourceFile) -> &str {
    source.name.rsplit('/').next().unwrap_or_default()
}

/// The id and the text of a task or a step.
type Label<'a> = (&'a str, &'a str);

/// For each of `current`, the index of the same item in `approved`. Items are paired by id and
/// text, the rest by text (renumbered), and the rest by id (reworded).
fn match_labels(approved: &[Label], current: &[Label]) -> Vec<Option<usize>> {
    let mut matches = vec![None; current.len()];
    let mut is_matched = vec![false; approved.len()];
    let key_functions: [fn(Label) -> Label; 3] =
        [|label| label, |(_, text)| ("", text), |(id, _)| (id, "")];
    for get_key in key_functions {
        let mut unmatched = HashMap::<Label, Vec<usize>>::new();
        for index in (0..approved.len())
            .rev()
            .filter(|&index| !is_matched[index])
        {
            unmatched
                .entry(get_key(approved[index]))
                .or_default()
                .push(index);
        }
        for (matched_index, label) in matches.iter_mut().zip(current) {
            if matched_index.is_none()
                && let Some(index) = unmatched.get_mut(&get_key(*label)).and_then(Vec::pop)
            {
                *matched_index = Some(index);
                is_matched[index] = true;
            }
        }
    }
    matches
}

fn apply_replacements(text: &str, mut replacements: Vec<&TextReplacement>) -> Vec<(usize, String)> {
    replacements.sort_by_key(|replacement| replacement.0.start);
    replacements.dedup_by_key(|replacement| replacement.0.start);
    let mut replacements = replacements.into_iter().peekable();
    let mut edits = Vec::new();
    let mut start = 0;
    for (index, line) in text.split('\n').enumerate() {
        let end = start + line.len();
        let mut edited_line = String::new();
        while let Some((span, new_text)) =
            replacements.next_if(|replacement| replacement.0.end <= end)
        {
            edited_line += text.get(start..span.start).unwrap_or_default();
            edited_line += new_text;
            start = span.end;
        }
        if !edited_line.is_empty() {
            edits.push((index + 1, edited_line + &text[start..end]));
        }
        start = end + 1;
    }
    edits
}

impl ParsedPlan for TaskSourceMap<'_> {
    fn build_plan(&self) -> Result<Plan, Diagnostic> {
        Ok(Plan {
            format: self.format,
            tasks: self
                .entries
                .iter()
                .map(|entry| Task {
                    verify_only: super::verification::is_verify_only(&entry.task),
                    ..entry.task.clone()
                })
                .collect(),
            ..Plan::default()
        })
    }

    fn create_error_at(&self, location: PlanLocation, message: String) -> Diagnostic {
        let (entry, offset) = match location {
            PlanLocation::Task(task) => (&self.entries[task], self.entries[task].offset),
            PlanLocation::Dependency { task, entry } => (
                &self.entries[task],
                self.entries[task].dependency_offsets[entry],
            ),
            _ => return self.sources[0].create_error(message),
        };
        let source = &self.sources[entry.file_index];
        source.create_error_at(offset..source.text.len(), message)
    }
}
