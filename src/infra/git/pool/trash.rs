//! Deferred deletion: a directory is renamed at once, and its files are deleted later.

use std::path::Path;

use super::allocator::Pool;
use crate::infra::git::error::Result;
use crate::infra::git::files;

const TRASH_DIRECTORY: &str = "trash";

/// Moves `path`, which is in the pool at `pool` and has no unsaved content, to its trash directory.
pub(super) fn move_to_trash(pool: &Path, path: &Path) -> Result<()> {
    if !files::path_exists(path) {
        return Ok(());
    }
    let name = uuid::Uuid::new_v4().to_string();
    files::rename_path(path, &pool.join(TRASH_DIRECTORY).join(name))
}

impl Pool {
    /// Deletes the files in the trash directory, which takes seconds for each large worktree.
    pub fn empty_trash(&self) -> Result<()> {
        let paths = files::list_children(&self.dir.join(TRASH_DIRECTORY))?;
        paths.iter().try_for_each(|path| files::remove_path(path))
    }
}
