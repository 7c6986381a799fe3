//! Assembles message chunks and tool call updates into transcript entries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agent_client_protocol_schema::v1::ToolKind;
use serde_json::{Map, Value};

use super::protocol::get_tool_kind;
use crate::base::transcript::{FileEdit, TranscriptEntry, mask_and_truncate_text};
use crate::infra::agent::AgentEvent;
use crate::infra::agent::transport::{PendingOutput, get_items, get_text};

/// The minimum interval between two heartbeat events.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A message of this many bytes is flushed, and continues in a new entry.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub(super) struct TranscriptBuilder {
    /// The worktree path in the agent's file system view, and its canonical form.
    roots: [PathBuf; 2],
    /// The chunks received so far of the current message.
    message: String,
    message_id: Option<String>,
    last_message: String,
    /// The unfinished tool calls, by id.
    calls: BTreeMap<String, ToolCallState>,
    last_heartbeat: Option<Instant>,
}

#[derive(Default)]
struct ToolCallState {
    /// The latest value of each field.
    fields: Value,
    is_recorded: bool,
}

impl TranscriptBuilder {
    pub(super) fn new(dir: &Path) -> Self {
        let canonical_dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        Self {
            roots: [dir.to_owned(), canonical_dir],
            message: String::new(),
            message_id: None,
            last_message: String::new(),
            calls: BTreeMap::new(),
            last_heartbeat: None,
        }
    }

    pub(super) fn handle_update(&mut self, update: &Value, outbox: &mut PendingOutput) {
        if self
            .last_heartbeat
            .is_none_or(|last| last.elapsed() >= HEARTBEAT_INTERVAL)
        {
            self.last_heartbeat = Some(Instant::now());
            outbox.events.push(AgentEvent::Heartbeat);
        }
        match get_text(&update["sessionUpdate"]) {
            "agent_message_chunk" => {
                if let Some(id) = update["messageId"].as_str()
                    && self.message_id.replace(id.to_owned()).as_deref() != Some(id)
                {
                    self.flush_message(outbox);
                }
                self.message.push_str(get_text(&update["content"]["text"]));
                if self.message.len() >= MAX_MESSAGE_BYTES {
                    self.flush_message(outbox);
                }
            }
            "tool_call" => {
                self.calls
                    .entry(get_text(&update["toolCallId"]).to_owned())
                    .or_default();
                self.update_tool_call(update, outbox);
            }
            "tool_call_update" => self.update_tool_call(update, outbox),
            _ => {}
        }
    }

    /// Returns the tool call in a permission request, merged over the fields of earlier updates.
    pub(super) fn resolve_requested_call(
        &mut self,
        requested_call: &Value,
        outbox: &mut PendingOutput,
    ) -> Value {
        self.flush_message(outbox);
        let Some(call) = self.calls.get_mut(get_text(&requested_call["toolCallId"])) else {
            return requested_call.clone();
        };
        let mut merged_call = call.fields.clone();
        merge_fields(&mut merged_call, requested_call);
        // A request about a path that the call accesses has kind `other`, so keep the call's kind.
        if merged_call["kind"] == "other" {
            merged_call["kind"] = call.fields["kind"].clone();
        }
        let mut input = call.fields["rawInput"].clone();
        merge_fields(&mut input, &requested_call["rawInput"]);
        merged_call["rawInput"] = input;
        if !std::mem::replace(&mut call.is_recorded, true) {
            outbox.events.push(AgentEvent::Entry(build_call_entry(
                &merged_call,
                &self.roots,
            )));
        }
        merged_call
    }

    /// Emits the buffered message as a transcript entry.
    pub(super) fn flush_message(&mut self, outbox: &mut PendingOutput) {
        let text = std::mem::take(&mut self.message);
        if !text.trim().is_empty() {
            self.last_message.clone_from(&text);
            outbox
                .events
                .push(AgentEvent::Entry(TranscriptEntry::Text { text }));
        }
    }

    /// Flushes the buffered message, closes unfinished tool calls, and returns the last message.
    pub(super) fn finish_prompt(&mut self, outbox: &mut PendingOutput) -> String {
        self.flush_message(outbox);
        let unfinished_calls = std::mem::take(&mut self.calls).into_values();
        let results = unfinished_calls
            .filter(|call| call.is_recorded)
            .map(|call| build_result_entry(&call.fields));
        outbox.events.extend(results.map(AgentEvent::Entry));
        std::mem::take(&mut self.last_message)
    }

    fn update_tool_call(&mut self, update: &Value, outbox: &mut PendingOutput) {
        self.flush_message(outbox);
        let id = get_text(&update["toolCallId"]);
        let Some(call) = self.calls.get_mut(id) else {
            return;
        };
        merge_fields(&mut call.fields, update);
        let status = call.fields["status"].as_str().unwrap_or("pending");
        // The input of a pending call may still be incomplete.
        if status != "pending" && !std::mem::replace(&mut call.is_recorded, true) {
            outbox.events.push(AgentEvent::Entry(build_call_entry(
                &call.fields,
                &self.roots,
            )));
        }
        if matches!(status, "completed" | "failed") {
            outbox
                .events
                .push(AgentEvent::Entry(build_result_entry(&call.fields)));
            self.calls.remove(id);
        }
    }
}

fn merge_fields(fields: &mut Value, update: &Value) {
    if !fields.is_object() {
        *fields = Map::new().into();
    }
    let new_fields = update.as_object().into_iter().flatten();
    for (name, value) in new_fields.filter(|(_, value)| !value.is_null()) {
        fields[name] = value.clone();
    }
}

/// Returns the file paths in `call`, sorted and deduplicated.
pub(super) fn list_paths(call: &Value) -> Vec<&str> {
    let locations = get_items(&call["locations"]).chain(get_items(&call["content"]));
    let mut paths: Vec<&str> = locations
        .filter_map(|location| location["path"].as_str())
        .collect();
    paths.sort_unstable();
    paths.dedup();
    paths
}

/// Returns the shell command of `call`, or its title if it has none.
pub(super) fn get_command_line(call: &Value) -> &str {
    let command = call["rawInput"]["command"].as_str();
    command.unwrap_or(get_text(&call["title"]))
}

fn build_call_entry(call: &Value, roots: &[PathBuf]) -> TranscriptEntry {
    let title = get_text(&call["title"]);
    let input = &call["rawInput"];
    let path = list_paths(call).first().map_or(title, |path| {
        let to_relative = |root| Path::new(*path).strip_prefix(root).ok()?.to_str();
        roots.iter().find_map(to_relative).unwrap_or(path)
    });
    let detail = ["pattern", "url", "query"]
        .iter()
        .find_map(|key| input[key].as_str());
    let (name, subject) = match get_tool_kind(call) {
        ToolKind::Execute => ("Run", get_command_line(call)),
        ToolKind::Read => ("Read", path),
        ToolKind::Edit => ("Edit", path),
        ToolKind::Delete => ("Delete", path),
        ToolKind::Move => ("Move", path),
        ToolKind::Search => ("Search", detail.unwrap_or(title)),
        ToolKind::Fetch => ("Fetch", detail.unwrap_or(title)),
        _ => ("Tool", title),
    };
    TranscriptEntry::Tool {
        id: get_text(&call["toolCallId"]).to_owned(),
        name: name.to_owned(),
        subject: mask_and_truncate_text(subject),
        edit: get_items(&call["content"])
            .find(|part| part["type"] == "diff")
            .map(build_file_edit),
    }
}

/// `diff` contains the full old and new file. Their common leading and trailing lines are removed.
fn build_file_edit(diff: &Value) -> FileEdit {
    let [old, new] = ["oldText", "newText"].map(|key| get_text(&diff[key]));
    fn count_common_bytes<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> usize {
        pairs
            .take_while(|(old, new)| old == new)
            .map(|(line, _)| line.len())
            .sum()
    }
    let prefix_length =
        count_common_bytes(old.split_inclusive('\n').zip(new.split_inclusive('\n')));
    let old = &old[prefix_length..];
    let new = &new[prefix_length..];
    let suffix_length = count_common_bytes(
        old.split_inclusive('\n')
            .rev()
            .zip(new.split_inclusive('\n').rev()),
    );
    FileEdit {
        old: mask_and_truncate_text(&old[..old.len() - suffix_length]),
        new: mask_and_truncate_text(&new[..new.len() - suffix_length]),
    }
}

fn build_result_entry(call: &Value) -> TranscriptEntry {
    let parts = get_items(&call["content"]).filter_map(|part| part["content"]["text"].as_str());
    TranscriptEntry::ToolResult {
        id: get_text(&call["toolCallId"]).to_owned(),
        output: mask_and_truncate_text(&parts.collect::<Vec<_>>().join("\n")),
        failed: call["status"] != "completed",
    }
}
