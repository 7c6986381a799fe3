//! Makes build tools notice the changes that modification times do not show.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::worktree::Worktree;
use crate::infra::git::error::{Error, Result};
use crate::infra::git::files;

impl Worktree {
    /// Updates the modification times of the sources whose cached outputs may be stale, given the
    /// tree that the caches were last built from. Call this before a build that uses caches.
    ///
    /// A file that was renamed or restored keeps its old time. A deleted file makes nothing newer,
    /// so the nearest files of its type are touched, and what linked it is linked again.
    pub fn touch_stale_sources(&self) -> Result<()> {
        let mut guard = self.lock_slot()?;
        let tree = guard.get_indexed_tree()?;
        let built_tree = guard.metadata.built_tree.clone();
        if built_tree.as_ref() == Some(&tree) {
            return Ok(());
        }
        let changes = built_tree.map(|built_tree| guard.diff_trees(&built_tree, &tree));
        let mut stale_paths = BTreeSet::new();
        match changes.transpose() {
            Ok(changes) => {
                let (deleted, changed): (Vec<_>, Vec<_>) =
                    (changes.into_iter().flatten()).partition(|change| change.kind == 'D');
                let changed_paths = changed.into_iter().map(|change| change.path);
                stale_paths
                    .extend(changed_paths.filter(|path| is_backdated(&guard.root.join(path))));
                if !deleted.is_empty() {
                    let deleted_paths =
                        Vec::from_iter(deleted.into_iter().map(|change| change.path));
                    stale_paths
                        .extend(find_neighbors(&guard.list_tracked_files()?, &deleted_paths));
                }
            }
            // Git has garbage-collected `built_tree`.
            Err(Error::Failed { .. }) => stale_paths.extend(guard.list_tracked_files()?),
            Err(error) => return Err(error),
        }
        let now = SystemTime::now();
        for path in stale_paths {
            files::set_modified_time(&guard.root.join(path), now)?;
        }
        guard.metadata.built_tree = Some(tree);
        guard.store_metadata()
    }
}

/// Whether the file at `path` was renamed, or had its time set, after it was last written.
fn is_backdated(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| {
        (metadata.mtime(), metadata.mtime_nsec()) < (metadata.ctime(), metadata.ctime_nsec())
    })
}

/// For each of `deleted_paths`, the `tracked_paths` with its extension in its innermost ancestor
/// directory that has any.
fn find_neighbors(tracked_paths: &[PathBuf], deleted_paths: &[PathBuf]) -> Vec<PathBuf> {
    let groups = (deleted_paths.iter()).map(|path| (path.extension(), path.parent()));
    let mut neighbors = Vec::new();
    for (extension, parent) in BTreeSet::from_iter(groups) {
        let list_files_in = |directory: &Path| {
            let is_neighbor =
                |path: &&PathBuf| path.extension() == extension && path.starts_with(directory);
            Vec::from_iter(tracked_paths.iter().filter(is_neighbor).cloned())
        };
        let mut candidates = parent
            .into_iter()
            .flat_map(Path::ancestors)
            .map(list_files_in);
        neighbors.extend(
            candidates
                .find(|paths| !paths.is_empty())
                .unwrap_or_default(),
        );
    }
    neighbors
}
