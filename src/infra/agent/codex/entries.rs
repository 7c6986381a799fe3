//! Converts the items of a Codex turn to transcript entries.

use std::path::Path;

use serde_json::Value;

use crate::base::transcript::{FileEdit, TranscriptEntry, mask_and_truncate_text};
use crate::infra::agent::transport::{get_items, get_text};

/// Returns the tool call entries of `item`: one per file for a patch, otherwise at most one.
pub(super) fn build_call_entries(item: &Value, worktree: &Path) -> Vec<TranscriptEntry> {
    let build_tool_entry = |id, name: &str, subject: &str, edit| TranscriptEntry::Tool {
        id,
        name: name.to_owned(),
        subject: mask_and_truncate_text(subject),
        edit,
    };
    let file_entries = get_items(&item["changes"])
        .enumerate()
        .map(|(index, change)| {
            let path = Path::new(get_text(&change["path"]));
            let path = path.strip_prefix(worktree).unwrap_or(path);
            let (name, edit) = build_file_edit(change);
            build_tool_entry(
                format_call_id(item, index),
                name,
                &path.to_string_lossy(),
                Some(edit),
            )
        });
    let call_entry = parse_tool_call(item)
        .map(|(name, subject)| build_tool_entry(format_call_id(item, 0), &name, &subject, None));
    file_entries.chain(call_entry).collect()
}

/// Returns a result entry for each call that [`build_call_entries`] returns for `item`.
pub(super) fn build_result_entries(item: &Value) -> impl Iterator<Item = TranscriptEntry> {
    let call_count =
        get_items(&item["changes"]).count() + usize::from(parse_tool_call(item).is_some());
    let blocks = get_items(&item["result"]["content"]).map(|block| &block["text"]);
    let output: Vec<&str> = [&item["aggregatedOutput"], &item["error"]["message"]]
        .into_iter()
        .chain(blocks)
        .filter_map(Value::as_str)
        .collect();
    let output = mask_and_truncate_text(&output.join("\n"));
    (0..call_count).map(move |index| TranscriptEntry::ToolResult {
        id: format_call_id(item, index),
        output: output.clone(),
        failed: matches!(get_text(&item["status"]), "failed" | "declined"),
    })
}

/// Returns `command` without the `sh -c` wrapper that Codex adds.
pub(super) fn unwrap_shell_command(command: &str) -> String {
    let is_shell = |program: &Path| {
        program.is_absolute()
            && ["bash", "sh", "zsh"]
                .iter()
                .any(|name| program.ends_with(name))
    };
    match shell_words::split(command).as_deref() {
        Ok([shell, flag, script])
            if is_shell(shell.as_ref()) && matches!(&**flag, "-c" | "-lc") =>
        {
            script.clone()
        }
        _ => command.to_owned(),
    }
}

fn format_call_id(item: &Value, index: usize) -> String {
    format!("{}.{index}", get_text(&item["id"]))
}

/// The name and subject of a tool call that is not a patch.
fn parse_tool_call(item: &Value) -> Option<(String, String)> {
    let get_field = |name: &str| get_text(&item[name]).to_owned();
    Some(match get_text(&item["type"]) {
        "commandExecution" => (
            "Shell".into(),
            unwrap_shell_command(get_text(&item["command"])),
        ),
        "mcpToolCall" => (
            format!("{}.{}", get_field("server"), get_field("tool")),
            item["arguments"].to_string(),
        ),
        "collabAgentToolCall" => (get_field("tool"), get_field("prompt")),
        "webSearch" => ("Search".into(), get_field("query")),
        "imageView" => ("View".into(), get_field("path")),
        "imageGeneration" => ("Draw".into(), get_field("revisedPrompt")),
        "sleep" => ("Sleep".into(), format!("{} ms", item["durationMs"])),
        _ => return None,
    })
}

/// The `diff` of a file that is added or deleted is its content.
fn build_file_edit(change: &Value) -> (&'static str, FileEdit) {
    let diff = get_text(&change["diff"]);
    let collect_lines = |prefix| -> String {
        let lines = diff.split_inclusive('\n');
        lines.filter_map(|line| line.strip_prefix(prefix)).collect()
    };
    let (name, old, new) = match get_text(&change["kind"]["type"]) {
        "add" => ("Write", String::new(), mask_and_truncate_text(diff)),
        "delete" => ("Delete", mask_and_truncate_text(diff), String::new()),
        _ => (
            "Edit",
            mask_and_truncate_text(&collect_lines('-')),
            mask_and_truncate_text(&collect_lines('+')),
        ),
    };
    (name, FileEdit { old, new })
}
