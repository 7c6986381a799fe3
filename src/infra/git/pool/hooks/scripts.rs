//! Hook scripts that are in the user's checkout run from a temporary copy in the worktree.
//!
//! The copy is at the same depth as the original, so a script that locates the project through its
//! own path, as in `$(dirname "$0")/../..`, locates the worktree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::pool::slot::SlotGuard;

pub(super) struct Scripts {
    /// The hooks directory: absolute, or for a copy relative to the worktree.
    directory: PathBuf,
    location: Location,
}

enum Location {
    Original(PathBuf),
    Copy(TempDir),
}

impl Scripts {
    /// The path by which a command in the worktree's root runs the script for `event`.
    pub(super) fn get_path(&self, event: &str) -> PathBuf {
        self.directory.join(event)
    }

    /// The directory that contains the scripts and their sibling files.
    pub(super) fn get_root(&self) -> &Path {
        match &self.location {
            Location::Original(root) => root,
            Location::Copy(root) => root.path(),
        }
    }
}

impl SlotGuard<'_> {
    pub(super) fn prepare_scripts(&self, hooks_directory: &Path) -> Result<Scripts> {
        let directory = hooks_directory.canonicalize().with_path(hooks_directory)?;
        // Husky's hooks call the user's scripts, which are in the parent directory.
        let root = match directory.parent() {
            Some(parent) if directory.ends_with("_") => parent.to_owned(),
            _ => directory.clone(),
        };
        let checkout = self.repo.get_checkout();
        let relative_root = root.strip_prefix(checkout).ok();
        let Some(relative_root) = relative_root.filter(|_| root != checkout) else {
            let location = Location::Original(root);
            return Ok(Scripts {
                directory,
                location,
            });
        };
        // The temporary directory replaces `.git`, or else the last component of the root.
        let replaced_directory = if relative_root.starts_with(".git") {
            Path::new(".git")
        } else {
            relative_root
        };
        let parent = replaced_directory.parent();
        let parent = parent
            .filter(|_| files::find_blocking_ancestor(self.root, replaced_directory).is_none());
        let parent = self.root.join(parent.unwrap_or("".as_ref()));
        fs::create_dir_all(&parent).with_path(&parent)?;
        let copy = TempDir::with_prefix_in(".cantata-hooks-", &parent).with_path(&parent)?;
        let ignore_file = copy.path().join(".gitignore");
        files::write_file(&ignore_file, b"*\n")?;
        let original = checkout.join(replaced_directory);
        let copy_root = copy.path();
        let to_worktree_path = |path: &Path| {
            let copy_path = copy_root.join(path.strip_prefix(&original).unwrap_or(path));
            copy_path
                .strip_prefix(self.root)
                .unwrap_or(&copy_path)
                .to_owned()
        };
        for file in files::list_files_recursively(checkout, relative_root)? {
            if !file.ends_with(".gitignore") && file.extension() != Some("sample".as_ref()) {
                let source = checkout.join(file);
                self.copy_script(&source, &to_worktree_path(&source))?;
            }
        }
        Ok(Scripts {
            directory: Path::new(".").join(to_worktree_path(&directory)),
            location: Location::Copy(copy),
        })
    }

    /// Copies `source` to `destination`, which is relative to the worktree. A symlink is preserved
    /// if it can resolve to the same content without entering the checkout.
    fn copy_script(&self, source: &Path, destination: &Path) -> Result<()> {
        let Ok(target) = source.canonicalize() else {
            return Ok(());
        };
        let is_equivalent = |relative: &Path| {
            let worktree_path = self.root.join(relative);
            worktree_path.is_dir()
                || fs::read(worktree_path)
                    .is_ok_and(|content| fs::read(&target).ok() == Some(content))
        };
        let link_target = match target.strip_prefix(self.repo.get_checkout()) {
            Ok(relative) if source.is_symlink() && is_equivalent(relative) => {
                let path_to_root: PathBuf = destination.iter().skip(1).map(|_| "..").collect();
                path_to_root.join(relative)
            }
            Ok(_) if target.is_file() => {
                return files::copy_file(&target, &self.root.join(destination));
            }
            Ok(_) => return Ok(()),
            Err(_) => target.clone(),
        };
        let link = self.root.join(destination);
        files::create_parent(&link)?;
        symlink(link_target, &link).with_path(&link)
    }
}
