//! Operations on paths that are relative to a worktree.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(super) fn to_path_key(path: &Path) -> String {
    path.display().to_string()
}

pub(super) fn is_within(paths: &BTreeSet<PathBuf>, path: &Path) -> bool {
    path.ancestors().any(|ancestor| paths.contains(ancestor))
}

/// The `paths` that have no ancestor in `paths`. Git lists both a directory that contains only
/// ignored files and those files.
pub(super) fn filter_outermost_paths(paths: &BTreeSet<PathBuf>) -> impl Iterator<Item = &PathBuf> {
    let is_inside = |path: &Path| path.parent().is_some_and(|parent| is_within(paths, parent));
    paths.iter().filter(move |path| !is_inside(path))
}
