//! The entries of an agent's transcript: messages, tool calls and tool results.

use serde::{Deserialize, Serialize};

use crate::base::text::strip_control_characters;

/// The maximum number of bytes stored for a tool's output, and for each side of an edit.
const MAX_TEXT_BYTES: usize = 8 << 10;

/// One entry of a conversation. Its text is untrusted: sanitize it before rendering.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TranscriptEntry {
    /// A message from the user to the agent.
    #[serde(rename = "person")]
    User { text: String },
    /// A message from the agent, in Markdown.
    Text { text: String },
    Tool {
        id: String,
        name: String,
        /// A command, a pattern, or a path, which is relative if it is in the worktree.
        subject: String,
        edit: Option<FileEdit>,
    },
    /// The result of the [`TranscriptEntry::Tool`] call with this `id`. The middle of long output
    /// is omitted.
    ToolResult {
        id: String,
        output: String,
        failed: bool,
    },
    /// A status message about the agent, such as a retry.
    Notice { text: String },
}

/// A text replacement in a file. `old` is empty when the whole file is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEdit {
    pub old: String,
    pub new: String,
}

impl TranscriptEntry {
    /// Formats the entry as printable text, without a trailing line feed.
    pub fn to_plain_text(&self) -> String {
        let lines = match self {
            Self::User { text } => prefix_lines("> ", text),
            Self::Text { text } => strip_control_characters(text),
            Self::Tool {
                name,
                subject,
                edit,
                ..
            } => {
                let change = edit
                    .as_ref()
                    .map(|edit| prefix_lines("  - ", &edit.old) + &prefix_lines("  + ", &edit.new));
                strip_control_characters(&format!("[{name}] {subject}\n"))
                    + &change.unwrap_or_default()
            }
            Self::ToolResult { output, failed, .. } => {
                prefix_lines(if *failed { "  ! " } else { "  | " }, output)
            }
            Self::Notice { text } => prefix_lines("-- ", text),
        };
        lines.trim_end().to_owned()
    }
}

/// Masks secrets in `text`, and omits its middle if it exceeds [`MAX_TEXT_BYTES`].
pub fn mask_and_truncate_text(text: &str) -> String {
    // Mask before truncating, since a truncated secret no longer matches.
    let text = crate::base::secrets::mask_secrets(text);
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    let head = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_TEXT_BYTES / 2);
    format!(
        "{}\n… {} bytes omitted …\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
}

fn prefix_lines(prefix: &str, text: &str) -> String {
    strip_control_characters(text)
        .lines()
        .flat_map(|line| [prefix, line, "\n"])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edit_prints_as_diff_without_escapes() {
        let entry = TranscriptEntry::Tool {
            id: "1".into(),
            name: "Edit".into(),
            subject: "src/\x1b[2Ja.rs".into(),
            edit: Some(FileEdit {
                old: "one".into(),
                new: "two\r\nthree\n".into(),
            }),
        };
        assert_eq!(
            entry.to_plain_text(),
            "[Edit] src/a.rs\n  - one\n  + two\n  + three"
        );
    }
}
