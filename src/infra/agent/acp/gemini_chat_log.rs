//! Incrementally reads Gemini CLI's chat log, a JSON Lines file in `tmp/PROJECT/chats`. Each change
//! to a message appends the full message again.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::dialect::get_count;
use crate::config::agent::TokenCounts;
use crate::infra::agent::transport::{get_items, get_text};

#[derive(Default)]
pub(super) struct GeminiChatLog {
    projects_directory: Option<PathBuf>,
    conversation: String,
    /// The directory that contains the conversation's log, once it is found.
    chats_directory: Option<PathBuf>,
    /// The read offset of each log file. Each subagent has its own file.
    offsets: HashMap<PathBuf, u64>,
    counted_message_ids: HashSet<String>,
    failed_call_ids: HashSet<String>,
    has_prompt: bool,
}

impl GeminiChatLog {
    /// Opens the log of `conversation` and skips the usage of its existing entries.
    pub(super) fn open(projects_directory: Option<&Path>, conversation: &str) -> Self {
        let mut chat_log = Self {
            projects_directory: projects_directory.map(Path::to_owned),
            conversation: conversation.to_owned(),
            ..Self::default()
        };
        chat_log.read_new_entries();
        chat_log
    }

    /// Reads the appended entries, and returns their token counts unless those are zero.
    pub(super) fn read_new_entries(&mut self) -> Option<TokenCounts> {
        let mut tokens = TokenCounts::default();
        for file in self.list_files() {
            // If the log is unreadable, the usage in the prompt's response is reported instead.
            let _ = self.read_file(file, &mut tokens);
        }
        (tokens.get_total() > 0).then_some(tokens)
    }

    /// Whether the tool call `call_id` ran a command that exited with a nonzero status.
    pub(super) fn has_failed(&self, call_id: &str) -> bool {
        self.failed_call_ids.contains(call_id)
    }

    /// Whether the log contains a user prompt, which `--resume` requires.
    pub(super) fn has_prompt(&self) -> bool {
        self.has_prompt
    }

    fn list_files(&mut self) -> Vec<PathBuf> {
        let id_prefix: String = self.conversation.chars().take(8).collect();
        let suffix = format!("-{id_prefix}.jsonl");
        let is_conversation_log = |file: &PathBuf| file.to_string_lossy().ends_with(&suffix);
        if self.chats_directory.is_none() {
            let projects = self
                .projects_directory
                .iter()
                .flat_map(|projects| list_directory(projects));
            let mut candidates = projects.map(|project| project.join("chats"));
            self.chats_directory = candidates.find(|chats_directory| {
                list_directory(chats_directory).any(|file| is_conversation_log(&file))
            });
        }
        let Some(chats_directory) = &self.chats_directory else {
            return Vec::new();
        };
        let subagents_directory = chats_directory.join(&self.conversation);
        let files = list_directory(chats_directory)
            .filter(is_conversation_log)
            .chain(list_directory(&subagents_directory));
        files.filter(|file| file.is_file()).collect()
    }

    fn read_file(&mut self, path: PathBuf, tokens: &mut TokenCounts) -> io::Result<()> {
        let mut file = BufReader::new(crate::base::fs::open_untrusted_file(&path)?);
        let length = file.get_ref().metadata()?.len();
        // A file shorter than its offset was rewritten, so it is read from the start.
        let saved_offset = self.offsets.get(&path).filter(|offset| **offset <= length);
        let mut offset = file.seek(SeekFrom::Start(saved_offset.copied().unwrap_or(0)))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            offset += line.len() as u64;
            self.record_message(&serde_json::from_slice(&line).unwrap_or_default(), tokens);
            line.clear();
        }
        self.offsets.insert(path, offset);
        Ok(())
    }

    fn record_message(&mut self, message: &Value, tokens: &mut TokenCounts) {
        self.has_prompt |= message["type"] == "user"
            && !get_text(&message["content"][0]["text"]).starts_with("<session_context>");
        let usage = &message["tokens"];
        if usage.is_object()
            && self
                .counted_message_ids
                .insert(get_text(&message["id"]).to_owned())
        {
            *tokens += TokenCounts {
                input: get_count(&usage["input"]).saturating_sub(get_count(&usage["cached"])),
                cached: get_count(&usage["cached"]),
                output: get_count(&usage["output"]).saturating_add(get_count(&usage["thoughts"])),
            };
        }
        for call in get_items(&message["toolCalls"]) {
            // The output contains an exit code only if that is nonzero.
            let output = get_text(&call["result"][0]["functionResponse"]["response"]["output"]);
            if output.contains("\nExit Code: ") {
                self.failed_call_ids
                    .insert(get_text(&call["id"]).to_owned());
            }
        }
    }
}

fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
