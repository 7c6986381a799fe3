//! Rejects a disallowed edit before it is applied. The diff is checked again before it lands, so
//! this check only provides early feedback.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::TurnRequest;

type PathFunction<T> = Arc<dyn Fn(&str) -> T + Send + Sync>;

/// Decides which files an agent may write. Paths are relative to the worktree root.
#[derive(Clone)]
pub struct WriteFilter {
    is_allowed: PathFunction<bool>,
    format_denial: PathFunction<String>,
}

impl WriteFilter {
    /// `format_denial` returns the message for a path that `is_allowed` rejects, with no final period.
    pub fn new(
        is_allowed: impl Fn(&str) -> bool + Send + Sync + 'static,
        format_denial: impl Fn(&str) -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            is_allowed: Arc::new(is_allowed),
            format_denial: Arc::new(format_denial),
        }
    }
}

impl fmt::Debug for WriteFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("WriteFilter")
            .finish_non_exhaustive()
    }
}

impl TurnRequest {
    /// Returns the denial message if `path` is in the worktree and the write filter rejects it.
    pub(super) fn get_write_denial(&self, path: &Path) -> Option<String> {
        let filter = self.policy.write_filter.as_ref()?;
        let resolved_path = resolve_symlinks(&self.to_host_path(path));
        let relative_path = resolved_path
            .strip_prefix(resolve_symlinks(&self.dir))
            .ok()?;
        let output_file = self.policy.writable.first();
        // A skill selects its own output path, from which its document is collected.
        let is_draft = self.skill.is_some()
            && output_file.is_some()
            && (relative_path.extension())
                .is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
        let relative_path = relative_path.to_string_lossy();
        if is_draft || (filter.is_allowed)(&relative_path) {
            return None;
        }
        let hint = output_file.map(|file| format!(" Write your document to {}.", file.display()));
        Some(format!(
            "{}.{}",
            (filter.format_denial)(&relative_path),
            hint.unwrap_or_default()
        ))
    }
}

/// Resolves symlinks and `..` in `path`, whose last components need not exist.
fn resolve_symlinks(path: &Path) -> PathBuf {
    let mut resolved_path = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = resolved_path.pop(),
            component => resolved_path.push(component),
        }
        resolved_path = resolved_path.canonicalize().unwrap_or(resolved_path);
    }
    resolved_path
}
