//! Converts Claude Code messages to transcript entries.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::transcript::{FileEdit, TranscriptEntry, mask_and_truncate_text};
use crate::infra::agent::transport::{get_items, get_text};

/// The input keys that identify a tool call's subject, in order of precedence.
const SUBJECT_KEYS: [&str; 9] = [
    "command",
    "file_path",
    "notebook_path",
    "pattern",
    "path",
    "url",
    "query",
    "description",
    "skill",
];

pub(super) fn build_entries<'a>(
    message: &'a Value,
    roots: &'a [PathBuf],
) -> impl Iterator<Item = TranscriptEntry> + 'a {
    let is_from_main_agent =
        message["type"] == "assistant" && message["parent_tool_use_id"].is_null();
    get_items(&message["message"]["content"]).filter_map(move |block| {
        match get_text(&block["type"]) {
            "text" if is_from_main_agent => Some(TranscriptEntry::Text {
                text: get_text(&block["text"]).to_owned(),
            }),
            "tool_use" => Some(TranscriptEntry::Tool {
                id: get_text(&block["id"]).to_owned(),
                name: get_text(&block["name"]).to_owned(),
                subject: mask_and_truncate_text(get_subject(&block["input"], roots)),
                edit: build_file_edit(get_text(&block["name"]), &block["input"]),
            }),
            "tool_result" => Some(TranscriptEntry::ToolResult {
                id: get_text(&block["tool_use_id"]).to_owned(),
                output: format_output(&block["content"]),
                failed: block["is_error"] == true,
            }),
            _ => None,
        }
    })
}

fn get_subject<'a>(input: &'a Value, roots: &[PathBuf]) -> &'a str {
    let subject_field = SUBJECT_KEYS
        .iter()
        .find_map(|key| Some((*key, input[key].as_str()?)));
    let question_field = ("question", get_text(&input["questions"][0]["question"]));
    let (key, subject) = subject_field.unwrap_or(question_field);
    let to_relative = |root| Path::new(subject).strip_prefix(root).ok()?.to_str();
    roots
        .iter()
        .filter(|_| key.ends_with("path"))
        .find_map(to_relative)
        .unwrap_or(subject)
}

fn build_file_edit(tool: &str, input: &Value) -> Option<FileEdit> {
    let (old, new) = match tool {
        "Write" => ("", get_text(&input["content"])),
        "Edit" => (
            get_text(&input["old_string"]),
            get_text(&input["new_string"]),
        ),
        _ => return None,
    };
    Some(FileEdit {
        old: mask_and_truncate_text(old),
        new: mask_and_truncate_text(new),
    })
}

fn format_output(content: &Value) -> String {
    let blocks = get_items(content).filter_map(|block| block["text"].as_str());
    let parts: Vec<&str> = content.as_str().into_iter().chain(blocks).collect();
    mask_and_truncate_text(&parts.join("\n"))
}
