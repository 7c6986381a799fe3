//! Stores an Aider conversation's history and list of chat files outside the worktree.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use uuid::Uuid;

use crate::base::fs::{read_untrusted_file, write_untrusted_file};
use crate::infra::agent::TurnRequest;

const HISTORY_FILE: &str = "history.md";
const CHAT_FILE_LIST: &str = "files";
/// The cache directories of Aider's repository map. No setting moves them out of the worktree.
const CACHE_DIRECTORIES: [&str; 2] = [".aider.tags.cache.v3", ".aider.tags.cache.v4"];

/// An open conversation. Dropping it removes Aider's cache directories from the worktree.
pub(super) struct AiderConversation {
    pub id: Uuid,
    pub is_new: bool,
    directory: PathBuf,
    cache_directories: Vec<PathBuf>,
}

impl AiderConversation {
    /// Opens `turn.conversation` if its history contains a message, or else creates a conversation.
    pub(super) fn open(turn: &TurnRequest) -> io::Result<Self> {
        let get_directory = |id: &Uuid| turn.scratch_directory.join(format!("aider-{id}"));
        let has_messages = |id: &Uuid| {
            read_untrusted_file(&get_directory(id).join(HISTORY_FILE))
                .is_ok_and(|history| String::from_utf8_lossy(&history).contains("\n#### "))
        };
        let requested_id = turn.conversation.as_ref().and_then(|id| id.parse().ok());
        let resumed_id = requested_id.filter(has_messages);
        let id = resumed_id.unwrap_or_else(Uuid::new_v4);
        let mut conversation = Self {
            id,
            is_new: resumed_id.is_none(),
            directory: get_directory(&id),
            cache_directories: Vec::new(),
        };
        fs::create_dir_all(&conversation.directory)?;
        for cache in CACHE_DIRECTORIES.map(|name| turn.dir.join(name)) {
            // The directory ignores itself, so that it is not committed even after a crash. An
            // existing directory without this `.gitignore` belongs to the repository.
            let gitignore_path = cache.join(".gitignore");
            if fs::create_dir(&cache).is_ok() {
                fs::write(&gitignore_path, "*\n")?;
            }
            if read_untrusted_file(&gitignore_path).is_ok_and(|rules| rules == b"*\n") {
                conversation.cache_directories.push(cache);
            }
        }
        Ok(conversation)
    }

    pub(super) fn get_file_path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub(super) fn get_history_path(&self) -> PathBuf {
        self.get_file_path(HISTORY_FILE)
    }

    /// Aider does not support skills, so `turn.skill` is only prepended as text.
    pub(super) fn build_initial_prompt(&self, turn: &TurnRequest) -> String {
        let prompt = match turn.conversation {
            Some(_) if self.is_new => &turn.full_prompt,
            _ => &turn.prompt,
        };
        match &turn.skill {
            Some(skill) if self.is_new => format!("{skill}\n\n{prompt}"),
            _ => prompt.clone(),
        }
    }

    /// Writes the file for `--message-file`. A leading space stops Aider from parsing a command.
    pub(super) fn write_prompt(&self, prompt: &str) -> io::Result<PathBuf> {
        let is_command = prompt.starts_with(['/', '!']) || prompt.is_empty();
        let prefix = if is_command { " " } else { "" };
        let file = self.get_file_path("prompt.md");
        write_untrusted_file(&file, format!("{prefix}{prompt}"))?;
        Ok(file)
    }

    /// Records that `path` is in the chat, because Aider restores only the messages. If the write
    /// fails, the model requests the file again.
    pub(super) fn add_chat_file(&self, path: &str) {
        let mut files = self.read_chat_files();
        if files.insert(path.to_owned()) {
            let _ = write_untrusted_file(
                &self.get_file_path(CHAT_FILE_LIST),
                serde_json::json!(files).to_string(),
            );
        }
    }

    /// Returns the chat files that still exist in `worktree`.
    pub(super) fn list_chat_files(&self, worktree: &Path) -> BTreeSet<String> {
        let root = worktree.canonicalize().unwrap_or_else(|_| worktree.into());
        let mut files = self.read_chat_files();
        files.retain(|path| {
            let canonical_path = root.join(path).canonicalize();
            canonical_path.is_ok_and(|canonical_path| {
                canonical_path.is_file() && canonical_path.starts_with(&root)
            })
        });
        files
    }

    /// Deletes the history, so that the next turn starts a new conversation.
    pub(super) fn delete_history(&self) {
        let _ = fs::remove_file(self.get_history_path());
    }

    fn read_chat_files(&self) -> BTreeSet<String> {
        let content = read_untrusted_file(&self.get_file_path(CHAT_FILE_LIST)).unwrap_or_default();
        serde_json::from_slice(&content).unwrap_or_default()
    }
}

impl Drop for AiderConversation {
    fn drop(&mut self) {
        for cache in &self.cache_directories {
            let _ = fs::remove_dir_all(cache);
        }
    }
}
