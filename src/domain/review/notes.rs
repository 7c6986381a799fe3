//! Review state: the files that the user has marked as seen, and unsent comments.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DiffPosition, FileDiff};
use crate::base::id::TaskId;
use crate::base::text::{escape_control_characters, truncate_to_width};

const QUOTED_COLUMNS: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReviewState {
    /// For each task and path, the digest of the change that was seen.
    seen: BTreeMap<TaskId, BTreeMap<String, String>>,
    pub comments: Vec<Comment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comment {
    pub task: TaskId,
    pub path: String,
    /// `None` for a comment on the whole file.
    #[serde(rename = "place")]
    pub location: Option<DiffPosition>,
    /// The line as it was when the comment was written.
    pub code: String,
    pub text: String,
}

/// One edit of the review state. Clients send edits instead of the whole state, so that concurrent
/// clients do not overwrite each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReviewEdit {
    /// Marks a file as seen, or clears the mark if `digest` is `None`.
    SetSeen {
        task: TaskId,
        path: String,
        digest: Option<String>,
    },
    UpdateComments {
        remove: Vec<Comment>,
        add: Option<Comment>,
    },
}

impl ReviewState {
    pub fn apply_edit(&mut self, edit: ReviewEdit) {
        match edit {
            ReviewEdit::SetSeen { task, path, digest } => {
                let files = self.seen.entry(task).or_default();
                match digest {
                    Some(digest) => files.insert(path, digest),
                    None => files.remove(&path),
                };
            }
            ReviewEdit::UpdateComments { remove, add } => {
                self.comments.retain(|comment| !remove.contains(comment));
                let new_comment = add.filter(|comment| !self.comments.contains(comment));
                self.comments.extend(new_comment);
            }
        }
    }

    /// Whether the change to `path` with `digest` is marked as seen.
    pub fn has_seen(&self, task: &TaskId, path: &str, digest: &str) -> bool {
        let seen_digest = self.seen.get(task).and_then(|files| files.get(path));
        seen_digest.is_some_and(|seen_digest| seen_digest == digest)
    }

    pub fn list_task_comments(&self, task: &TaskId) -> Vec<Comment> {
        let comments = self.comments.iter().filter(|comment| comment.task == *task);
        comments.cloned().collect()
    }
}

impl Comment {
    /// Creates an empty comment on the line with index `line_index`, or on the whole `file`.
    pub fn from_diff_line(task: TaskId, file: &FileDiff, line_index: Option<usize>) -> Self {
        let line = line_index.map(|index| &file.lines[index]);
        let line = line.filter(|line| line.get_position().is_some());
        Self {
            task,
            path: file.path.clone(),
            location: line.and_then(|line| line.get_position()),
            code: line.map_or_default(|line| line.text.clone()),
            text: String::new(),
        }
    }

    /// The index in the current diff of `file` of the nearest line with the same code.
    pub fn find_line_index(&self, file: &FileDiff) -> Option<usize> {
        let original = self.location?;
        let candidates = file.lines.iter().enumerate().filter_map(|(index, line)| {
            let position = line
                .get_position()
                .filter(|position| position.removed == original.removed)?;
            (line.text == self.code).then_some((position.line.abs_diff(original.line), index))
        });
        candidates.min().map(|(_, index)| index)
    }

    /// Formats the comment's path and line number, with the quoted code.
    pub fn format_heading(&self) -> String {
        let path = escape_control_characters(&self.path);
        let code = truncate_to_width(&escape_control_characters(&self.code), QUOTED_COLUMNS);
        match self.location {
            None => path,
            Some(DiffPosition { line, removed }) => {
                let side = if removed { " (a removed line)" } else { "" };
                format!("{path}:{line}{side}\n> {code}")
            }
        }
    }
}

/// Formats `comments` as one message for an agent.
pub fn format_comments(comments: &[Comment]) -> String {
    let entries = comments.iter().map(|comment| {
        format!(
            "\n\n{}\n\n{}",
            comment.format_heading(),
            comment.text.trim()
        )
    });
    let introduction = "I have reviewed the change. Address each of these comments.";
    std::iter::once(introduction.to_owned())
        .chain(entries)
        .collect()
}
