//! The `copy` and `cache` patterns.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::infra::git::error::{Error, Result};
use crate::infra::git::files;

/// Patterns in the syntax of `.gitignore`.
pub(super) struct Patterns {
    matcher: Gitignore,
    /// For each pattern with a directory component: the prefix before any wildcard, and whether it
    /// has a wildcard.
    literal_prefixes: Vec<(PathBuf, bool)>,
}

impl Patterns {
    pub(super) fn new(lines: &[impl AsRef<str>]) -> Result<Self> {
        let create_error = |pattern: &str, error: ignore::Error| Error::Pattern {
            pattern: pattern.to_owned(),
            reason: error.to_string(),
        };
        let mut builder = GitignoreBuilder::new("");
        let mut literal_prefixes = Vec::new();
        for line in lines {
            let line = line.as_ref().trim_start_matches('\u{feff}').trim();
            let line = line
                .strip_prefix('.')
                .filter(|rest| rest.starts_with('/'))
                .unwrap_or(line);
            builder
                .add_line(None, line)
                .map_err(|error| create_error(line, error))?;
            let has_wildcard = |part: &&str| part.contains(['*', '?', '[', '{']);
            let parts = line.split('/').filter(|part| !part.is_empty());
            let prefix: PathBuf = parts.take_while(|part| !has_wildcard(part)).collect();
            if line.trim_end_matches('/').contains('/') && !prefix.as_os_str().is_empty() {
                literal_prefixes.push((prefix, has_wildcard(&line)));
            }
        }
        let matcher = builder.build().map_err(|error| create_error("", error))?;
        Ok(Self {
            matcher,
            literal_prefixes,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.matcher.is_empty()
    }

    /// Whether a pattern matches `root/path` or one of its ancestors.
    pub(super) fn matches_path(&self, root: &Path, path: &Path) -> bool {
        let is_directory = files::is_directory(&root.join(path));
        self.matcher
            .matched_path_or_any_parents(path, is_directory)
            .is_ignore()
    }

    /// Whether a pattern's literal prefix can match below `directory`. Only then is an ignored
    /// directory searched, so `.env` does not match files in `node_modules`.
    pub(super) fn may_match_below(&self, directory: &Path) -> bool {
        self.literal_prefixes.iter().any(|(prefix, has_wildcard)| {
            prefix.starts_with(directory) || (*has_wildcard && directory.starts_with(prefix))
        })
    }
}
