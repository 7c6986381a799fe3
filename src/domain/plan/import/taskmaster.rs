//! Task Master's `tasks.json`, with or without tags.

use std::collections::HashSet;

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::references;
use super::source_map::{MappedTask, TaskSourceMap, TextReplacement};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};
use crate::base::source_file::SourceFile;
use crate::base::text;
use crate::domain::plan::{Format, Task, TaskCheckbox};

/// JSON is valid YAML, so a file with keys specific to YAML plans is left to the YAML parser.
pub(super) fn matches_format(text: &str) -> bool {
    text.trim_start().starts_with(['{', '/'])
        && pattern!(r#""(?:title|subtasks|testStrategy|master)"\s*:"#).is_match(text)
        && !pattern!(r#"[^\\]"(?:checks|gate|touches|agentPrompt)"\s*:"#).is_match(text)
}

pub(super) fn parse_taskmaster_plan(
    sources: &[SourceFile],
    file_index: usize,
) -> Result<TaskSourceMap<'_>, Diagnostic> {
    let source = &sources[file_index];
    let options = ParseOptions {
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let parsed =
        parse_to_ast(&source.text, &CollectOptions::default(), &options).map_err(|error| {
            source
                .create_error_at(
                    error.range().start..error.range().end,
                    format!("invalid JSON: {}", error.kind()),
                )
                .with_hint("check the commas, quotes and brackets up to here")
        })?;
    let reader = Reader { source, file_index };
    let root = parsed.value.as_ref().and_then(Value::as_object);
    let tasks = root
        .map(|root| reader.select_tasks(root))
        .transpose()?
        .unwrap_or_default();
    let mut entries = tasks
        .iter()
        .map(|task| reader.parse_task(task))
        .collect::<Result<Vec<_>, _>>()?;
    let task_ids: HashSet<_> = entries
        .iter()
        .map(|entry| entry.task.id.to_string())
        .collect();
    for (entry, task) in entries.iter_mut().zip(tasks) {
        for dependency in reader.get_list(reader.expect_object(task)?, "dependencies")? {
            let id = reader.parse_id(dependency)?;
            // `4.2` is a subtask, which lands with its task.
            let parent = id.split_once('.').map(|(parent, _)| parent);
            match parent.filter(|parent| !task_ids.contains(id) && task_ids.contains(*parent)) {
                Some(parent) if parent == entry.task.id.as_str() => {}
                parent => entry.add_dependency(parent.unwrap_or(id).into(), dependency.start()),
            }
        }
    }
    Ok(TaskSourceMap {
        sources,
        format: Format::Taskmaster,
        entries,
    })
}

struct Reader<'a> {
    source: &'a SourceFile,
    file_index: usize,
}

impl Reader<'_> {
    /// Selects the untagged task list, the list of `master`, or that of the only tag with tasks.
    fn select_tasks<'v>(&self, root: &'v Object<'v>) -> Result<&'v [Value<'v>], Diagnostic> {
        let mut tags = Vec::new();
        for tag in &root.properties {
            let list = tag.value.as_object().and_then(|tag| tag.get_array("tasks"));
            tags.extend(
                list.filter(|list| !list.elements.is_empty())
                    .map(|list| (tag.name.as_str(), &*list.elements)),
            );
        }
        let master = tags.iter().find(|tag| tag.0 == "master");
        match (master, &tags[..]) {
            (Some(tag), _) | (None, [tag]) => Ok(tag.1),
            (None, []) => self.get_list(root, "tasks"),
            (None, _) => {
                let names = Vec::from_iter(tags.iter().map(|tag| tag.0)).join(", ");
                let message = format!("several tags have tasks, and none is `master`: {names}");
                Err(self
                    .source
                    .create_error(message)
                    .with_hint("copy the tag to run into a file of its own"))
            }
        }
    }

    fn parse_task(&self, value: &Value) -> Result<MappedTask, Diagnostic> {
        let object = self.expect_object(value)?;
        let (id, title) = self.parse_id_and_title(object)?;
        let mut paragraphs = vec![title.to_owned(), format_body(object)];
        let mut steps = Vec::new();
        let mut done_edits = Vec::from_iter(self.get_done_edit(object));
        for subtask in self.get_list(object, "subtasks")? {
            let subtask = self.expect_object(subtask)?;
            let subtask_id = subtask
                .get("id")
                .map(|id| self.parse_id(&id.value))
                .transpose()?;
            let subtask_id =
                subtask_id.map_or_else(|| (steps.len() + 1).to_string(), str::to_owned);
            let id = if subtask_id.parse::<usize>().is_ok() {
                format!("{id}.{subtask_id}")
            } else {
                subtask_id
            };
            let title = get_text_field(subtask, "title")
                .or(get_text_field(subtask, "description"))
                .unwrap_or_default();
            let done_edit = self.get_done_edit(subtask);
            let is_done = done_edit.is_none();
            paragraphs.push(if is_done {
                format!("Subtask {id}, which is not to be done again: {title}")
            } else {
                format!("Subtask {id}: {title}\n\n{}", format_body(subtask))
            });
            steps.push(TaskCheckbox {
                id,
                text: text::to_single_line(title),
                done: is_done,
            });
            done_edits.extend(done_edit);
        }
        paragraphs.retain(|part| !part.is_empty());
        let description = paragraphs.join("\n\n");
        let files: std::collections::BTreeSet<_> = references::find_file_paths(&description)
            .filter(|path| path.contains('/'))
            .collect();
        let task = Task {
            description,
            files: files.into_iter().collect(),
            done: self.get_done_edit(object).is_none(),
            steps,
            ..Task::new(id.into(), title)
        };
        let mut entry = MappedTask::new(
            task,
            self.file_index,
            object
                .get("id")
                .map_or(value.start(), |id| id.value.start()),
        );
        entry.done_edits = done_edits;
        Ok(entry)
    }

    fn parse_id_and_title<'v>(&self, task: &'v Object) -> Result<(&'v str, &'v str), Diagnostic> {
        for key in &task.properties {
            let name = key.name.as_str();
            if let Some(suggestion) =
                find_nearest_match(name, ["dependencies", "status", "subtasks"])
                && task.get(suggestion).is_none()
            {
                return Err(self.create_error(
                    &key.name,
                    format!("unknown key `{name}` in a task; did you mean `{suggestion}`?"),
                ));
            }
        }
        let create_missing_key_error = |key| {
            self.create_error(task, format!("this task has no `{key}`"))
                .with_hint("add one")
        };
        let id = self.parse_id(
            &task
                .get("id")
                .ok_or_else(|| create_missing_key_error("id"))?
                .value,
        )?;
        let title = get_text_field(task, "title").or(get_text_field(task, "description"));
        Ok((id, title.ok_or_else(|| create_missing_key_error("title"))?))
    }

    /// The edit that sets the status of `task` to `done`, or `None` if it is done or cancelled.
    fn get_done_edit(&self, task: &Object) -> Option<TextReplacement> {
        let status = get_text_field(task, "status")
            .unwrap_or_default()
            .to_lowercase();
        if ["done", "complete", "completed", "cancelled", "canceled"].contains(&&*status) {
            return None;
        }
        let body_offset = task.start() + 1;
        Some(match task.get("status") {
            Some(status) => (
                status.value.start()..status.value.end(),
                r#""done""#.to_owned(),
            ),
            None => (body_offset..body_offset, r#" "status": "done","#.to_owned()),
        })
    }

    /// Numbers keep their source text, so `1.10` differs from `1.1`.
    fn parse_id<'v>(&self, value: &'v Value) -> Result<&'v str, Diagnostic> {
        match value {
            Value::NumberLit(number) => Ok(number.value),
            Value::StringLit(text) if !text.value.trim().is_empty() => Ok(text.value.trim()),
            _ => Err(self.create_error(value, "an id must be a number or text that is not blank")),
        }
    }

    fn expect_object<'v>(&self, value: &'v Value<'v>) -> Result<&'v Object<'v>, Diagnostic> {
        value.as_object().ok_or_else(|| {
            self.create_error(value, "a task must be an object with an `id` and a `title`")
        })
    }

    fn get_list<'v>(
        &self,
        object: &'v Object<'v>,
        key: &str,
    ) -> Result<&'v [Value<'v>], Diagnostic> {
        match object.get(key).map(|property| &property.value) {
            None | Some(Value::NullKeyword(_)) => Ok(&[]),
            Some(Value::Array(list)) => Ok(&list.elements),
            Some(other) => Err(self
                .create_error(other, format!("`{key}` must be a list"))
                .with_hint("put it in square brackets")),
        }
    }

    fn create_error(&self, node: &impl Ranged, message: impl Into<String>) -> Diagnostic {
        self.source
            .create_error_at(node.start()..node.end(), message)
    }
}

fn get_text_field<'v>(task: &'v Object, key: &str) -> Option<&'v str> {
    task.get_string(key)
        .map(|text| text.value.trim())
        .filter(|text| !text.is_empty())
}

fn format_body(task: &Object) -> String {
    let labels = [
        ("description", ""),
        ("details", ""),
        ("acceptanceCriteria", "Acceptance criteria: "),
        ("testStrategy", "How to test it: "),
    ];
    let paragraphs = labels
        .iter()
        .filter_map(|(key, label)| Some(format!("{label}{}", get_text_field(task, key)?)));
    Vec::from_iter(paragraphs).join("\n\n")
}
