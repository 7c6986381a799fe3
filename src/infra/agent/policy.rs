//! The policy for tool calls that need no user approval. Every driver checks requests against it.

use std::path::{Component, Path, PathBuf};

use super::TurnRequest;
use super::write_policy::WriteFilter;

/// The actions allowed in one turn, in addition to reading and editing in the worktree.
#[derive(Clone, Debug, Default)]
pub struct PermissionPolicy {
    /// Whether every action that the sandbox restricts is allowed. Never set without a sandbox.
    pub trusts_sandbox: bool,
    /// Shell commands that are allowed on an exact match.
    pub commands: Vec<String>,
    /// Files outside the worktree that may be read.
    pub readable: Vec<PathBuf>,
    /// Files outside the worktree that may be read and written.
    pub writable: Vec<PathBuf>,
    /// Restricts which files of the worktree may change in this stage.
    pub write_filter: Option<WriteFilter>,
}

/// An action that an agent requests.
#[derive(Clone, Copy, Debug)]
pub(super) enum ToolAction<'a> {
    Run(&'a str),
    Read(&'a Path),
    Write(&'a Path),
    /// Fetch or search the web.
    Browse,
    /// Use a tool with unknown effects, such as one from an MCP server.
    Other,
}

impl TurnRequest {
    /// The worktree's path in the agent's file system view.
    pub fn get_visible_dir(&self) -> PathBuf {
        self.host.to_visible_path(&self.dir)
    }

    /// Maps `path`, as the agent reports it, to the host. A relative path is resolved against the
    /// worktree.
    pub fn to_host_path(&self, path: &Path) -> PathBuf {
        self.host.to_host_path(&self.get_visible_dir().join(path))
    }

    /// Whether `directory`, as the agent reports it, is the worktree's root.
    pub(super) fn is_root_directory(&self, directory: &Path) -> bool {
        self.to_host_path(directory).canonicalize().ok() == self.dir.canonicalize().ok()
    }

    /// Whether `action` needs no user approval. A relative path is resolved against the worktree.
    pub(super) fn is_action_allowed(&self, action: ToolAction) -> bool {
        let policy = &self.policy;
        let contains_path = |files: &[PathBuf], path: &Path| files.iter().any(|file| file == path);
        match action {
            ToolAction::Other => false,
            // The sandbox itself rejects a write outside the writable paths.
            _ if policy.trusts_sandbox => true,
            ToolAction::Browse => false,
            ToolAction::Run(command_line) => policy
                .commands
                .iter()
                .any(|allowed_command| allowed_command.trim() == command_line.trim()),
            ToolAction::Read(path) if contains_path(&policy.readable, path) => true,
            ToolAction::Read(path) | ToolAction::Write(path) => {
                contains_path(&policy.writable, path)
                    || is_worktree_file(&self.dir, &self.to_host_path(path))
            }
        }
    }
}

/// Whether `path` is inside `worktree` after resolving symlinks, and has no `.git` or `..`
/// component.
fn is_worktree_file(worktree: &Path, path: &Path) -> bool {
    let has_safe_components = path
        .components()
        .all(|component| component != Component::ParentDir && component.as_os_str() != ".git");
    let existing_ancestor = path
        .ancestors()
        .find(|ancestor| ancestor.symlink_metadata().is_ok());
    let canonical_path = existing_ancestor.and_then(|ancestor| ancestor.canonicalize().ok());
    has_safe_components
        && canonical_path
            .zip(worktree.canonicalize().ok())
            .is_some_and(|(canonical_path, root)| canonical_path.starts_with(root))
}

/// Escapes control characters and bidirectional overrides in `text` for display. Stripping an
/// escape sequence instead would hide text that a shell executes.
pub(super) fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if crate::base::text::is_control_or_bidi(character) && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_and_bidi_characters_are_escaped() {
        assert_eq!(
            super::escape_control_characters("ls \u{202e}a\u{2066}\x1b[8m\n主题"),
            "ls \\u{202e}a\\u{2066}\\u{1b}[8m\n主题"
        );
    }
}
