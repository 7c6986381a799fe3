//! Caches that a worktree has stopped ignoring, as when an agent overwrites `.gitignore`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::patterns::Patterns;
use super::slot::SlotGuard;
use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::invocation::{GitCommand, decode_path, split_fields};

impl SlotGuard<'_> {
    /// The files in `new_files` that match `cache`, are ignored in the user's checkout, and match
    /// no ignore rule of the worktree. A file that is force-added or has a `!` rule is not
    /// returned.
    pub(super) fn find_unignored_caches<'p>(
        &self,
        new_files: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<BTreeSet<PathBuf>> {
        let patterns = Patterns::new(&self.metadata.cache)?;
        let matching = new_files.into_iter().filter(|path| {
            patterns.matches_path(self.root, path)
                // Git rejects a path that has a symlink as an ancestor.
                && files::find_blocking_ancestor(self.repo.get_checkout(), path).is_none()
                && files::find_blocking_ancestor(self.root, path).is_none()
        });
        let mut caches = match_ignore_rules(self.repo.build_git_command(&[]), matching.collect())?;
        caches.retain(|(_, is_ignored)| *is_ignored);
        let mut caches: BTreeSet<PathBuf> = caches.into_iter().map(|(path, _)| path).collect();
        for (path, _) in match_ignore_rules(self.build_git_command(&[]), caches.iter().collect())? {
            caches.remove(&path);
        }
        Ok(caches)
    }

    /// Those of `paths` that the worktree's rules ignore.
    pub(super) fn select_ignored_paths(&self, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
        let matches =
            match_ignore_rules(self.build_git_command(&[]), paths.iter().collect())?.into_iter();
        Ok(matches
            .filter_map(|(path, is_ignored)| is_ignored.then_some(path))
            .collect())
    }

    pub(super) fn remove_unignored_caches(&self) -> Result<()> {
        let caches = self.find_unignored_caches(&self.read_status()?.untracked)?;
        (caches.iter()).try_for_each(|path| files::remove_path(&self.root.join(path)))
    }
}

/// The `paths` that an ignore rule matches, each with whether that rule ignores it.
fn match_ignore_rules(git: GitCommand, paths: Vec<&PathBuf>) -> Result<Vec<(PathBuf, bool)>> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    // This command rejects literal pathspecs, so `./` prevents a leading colon from being parsed as
    // pathspec magic.
    let output = git
        .args(["check-ignore", "--no-index", "--verbose", "-z", "--stdin"])
        .env("GIT_LITERAL_PATHSPECS", "0")
        .with_input_paths(paths.iter().map(|path| Path::new(".").join(path)))
        .run_with_allowed_codes(&[1])?;
    let fields: Vec<&[u8]> = split_fields(&output.stdout).collect();
    let matches = fields.as_chunks::<4>().0.iter().map(|record| {
        let name = record[3].strip_prefix(b"./").unwrap_or(record[3]);
        (decode_path(name), !record[2].starts_with(b"!"))
    });
    Ok(matches.collect())
}
