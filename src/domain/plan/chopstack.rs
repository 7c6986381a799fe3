//! The differences between chopstack's YAML and cantata's. Its flat and phased layouts use a
//! different key for the spec; version 1 also has different task keys.

use super::Task;
use crate::base::diagnostic::Diagnostic;
use crate::base::text;
use crate::base::yaml::{Fields, KeySpec, Value, YamlNode};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChopstackVersion {
    V1,
    Later,
}

pub(super) const SPEC_KEY: KeySpec = ("specification", &[]);

/// The task keys of version 1, each with its native equivalent, if any.
static V1_TASK_KEYS: [(&str, &str); 6] = [
    ("title", "name"),
    ("touches", "files"),
    ("requires", "dependencies"),
    ("produces", ""),
    ("agentPrompt", ""),
    ("estimatedLines", ""),
];

/// Detects the chopstack version from keys of `root` that only chopstack writes.
pub(super) fn detect_version(root: &YamlNode) -> Option<ChopstackVersion> {
    let tasks = get_value(root, "tasks").map_or(&[][..], YamlNode::as_entries);
    let has_any_key = |node, keys: &[&str]| keys.iter().any(|key| get_value(node, key).is_some());
    let is_v1 = |task| {
        has_any_key(task, &["agentPrompt", "produces"])
            || (has_any_key(task, &["title"]) && has_any_key(task, &["touches", "requires"]))
    };
    if tasks.iter().any(is_v1) {
        return Some(ChopstackVersion::V1);
    }
    let is_later = has_any_key(root, &["specification", "mode", "codebase"])
        || tasks.iter().any(|task| has_any_key(task, &["complexity"]));
    is_later.then_some(ChopstackVersion::Later)
}

fn get_value<'a>(node: &'a YamlNode, name: &str) -> Option<&'a YamlNode> {
    let Value::Map(pairs) = &node.value else {
        return None;
    };
    let matches_name = |key: &YamlNode| {
        key.as_text()
            .is_some_and(|key| key.eq_ignore_ascii_case(name))
    };
    pairs
        .iter()
        .find(|(key, _)| matches_name(key))
        .map(|(_, value)| value)
}

/// Returns `native_keys` with the version 1 names. The native name becomes a suggested misspelling.
pub(super) fn build_v1_task_keys(native_keys: &[KeySpec]) -> Vec<KeySpec> {
    let mut keys = native_keys.to_vec();
    for (v1_key, native_name) in &V1_TASK_KEYS {
        let native_key = native_keys.iter().find(|key| key.0 == *native_name);
        keys.retain(|key| key.0 != *native_name);
        keys.push((v1_key, native_key.map_or(&[], |key| key.1)));
        keys.extend(native_key.map(|_| (*v1_key, std::slice::from_ref(native_name))));
    }
    keys
}

/// Sets the fields of `task` from the version 1 keys in `fields`.
pub(super) fn apply_v1_fields(fields: &Fields, mut task: Task) -> Result<Task, Diagnostic> {
    task.name = fields
        .get_text("title")?
        .map_or(task.name, |title| text::to_single_line(&title));
    task.files = [fields.get_list("touches")?, fields.get_list("produces")?].concat();
    task.dependencies = fields.get_list("requires")?;
    if let Some(prompt) = fields.get_text("agentPrompt")? {
        task.description += &format!("\n\n{prompt}");
    }
    Ok(task)
}
