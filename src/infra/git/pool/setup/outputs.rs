//! Detecting edits to the ignored files that setup wrote, and deleting stale ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::pool::metadata::hash_value;
use crate::infra::git::pool::paths::{filter_outermost_paths, is_within, to_path_key};
use crate::infra::git::pool::patterns::Patterns;
use crate::infra::git::pool::slot::SlotGuard;

/// The state file with the stamps of each output when setup last succeeded.
pub(crate) const STAMPS_FILE: &str = "setup-outputs.json";

/// A file that marks a directory whose build tool determines which of its files are stale.
const BUILD_DIRECTORY_MARKERS: [&str; 3] = ["CACHEDIR.TAG", "CMakeCache.txt", "build.ninja"];

#[derive(PartialEq)]
enum OutputKind {
    /// Installed packages. An added file is an edit too.
    Packages,
    /// Every build modifies the directory, so no change counts as an edit.
    BuildDirectory,
    /// A change to a file that setup wrote is an edit.
    Other,
}

impl SlotGuard<'_> {
    pub(super) fn store_output_fingerprints(&self) -> Result<()> {
        let names = self.metadata.setup.ignored_outputs.iter();
        let stamps: BTreeMap<_, _> = names
            .map(|name| (name, self.compute_output_stamps(name)))
            .collect();
        self.store_state(STAMPS_FILE, &stamps)
    }

    /// The outputs that have been edited or deleted since setup last succeeded.
    pub(crate) fn find_edited_outputs(&self) -> Vec<String> {
        let stamps: BTreeMap<String, BTreeSet<u64>> = self.load_state(STAMPS_FILE);
        let is_edited = |name: &&String| {
            !files::path_exists(&self.root.join(name))
                || (stamps.get(*name)).is_some_and(|stored_stamps| {
                    !stored_stamps.is_subset(&self.compute_output_stamps(name))
                })
        };
        let names = self.metadata.setup.ignored_outputs.iter();
        names.filter(is_edited).cloned().collect()
    }

    /// The outputs of the commands from `first_index` on that no tool is trusted to update.
    pub(super) fn find_disposable_outputs(&self, first_index: usize) -> Result<Vec<String>> {
        let setup = &self.metadata.setup;
        let caches = Patterns::new(&self.metadata.cache)?;
        let names = setup.ignored_outputs.iter().filter(|name| {
            setup.get_command_index(name) >= first_index
                && classify_output(&self.root.join(name)) == OutputKind::Other
                && !caches.matches_path(self.root, name.as_ref())
        });
        Ok(names.cloned().collect())
    }

    /// Deletes the ignored files at or below `names`. Files that git tracks there are preserved.
    pub(super) fn delete_outputs(&mut self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let ignored = self.list_ignored_paths()?;
        let outputs = names.iter().map(PathBuf::from).collect();
        let mut paths = Vec::from_iter(
            filter_outermost_paths(&ignored).filter(|path| is_within(&outputs, path)),
        );
        paths.extend(outputs.iter().filter(|path| is_within(&ignored, path)));
        for path in paths {
            if files::find_blocking_ancestor(self.root, path).is_none() {
                self.delete_path_except_copies(path)?;
            }
        }
        (self.metadata.omissions.written).retain(|path| !is_within(&outputs, path.as_ref()));
        Ok(())
    }

    pub(crate) fn delete_path_except_copies(&self, path: &Path) -> Result<()> {
        let copies = &self.metadata.copies;
        let mut paths = vec![path.to_owned()];
        if copies.keys().any(|name| Path::new(name).starts_with(path)) {
            paths = files::list_files_recursively(self.root, path)?;
            paths.retain(|path| !copies.contains_key(&to_path_key(path)));
        }
        (paths.iter()).try_for_each(|path| files::remove_path(&self.root.join(path)))
    }

    /// Hashes that remain a subset of the current ones until the output `name` is edited.
    fn compute_output_stamps(&self, name: &str) -> BTreeSet<u64> {
        let kind = classify_output(&self.root.join(name));
        let mut stamps = BTreeSet::new();
        let mut pending = vec![PathBuf::from(name)];
        while let Some(path) = pending.pop().filter(|_| kind != OutputKind::BuildDirectory) {
            let file = self.root.join(&path);
            let Ok(metadata) = file.symlink_metadata() else {
                continue;
            };
            if metadata.is_dir() {
                let entries = fs::read_dir(file).into_iter().flatten().flatten();
                let children = entries.map(|entry| path.join(entry.file_name()));
                pending.extend(children.filter(|child| !is_runtime_cache(child)));
            } else if !self.metadata.copies.contains_key(&to_path_key(&path))
                && !is_runtime_cache(&path)
            {
                // The ctime is omitted, since a hard link from another worktree changes it.
                let mtime = (metadata.mtime(), metadata.mtime_nsec());
                stamps.insert(hash_value((path, metadata.len(), metadata.mode(), mtime)));
            }
        }
        match kind {
            OutputKind::Packages => BTreeSet::from([hash_value(stamps)]),
            _ => stamps,
        }
    }
}

pub(crate) fn is_package_directory(path: &Path) -> bool {
    classify_output(path) == OutputKind::Packages
}

fn classify_output(path: &Path) -> OutputKind {
    let has_file = |name: &str| path.join(name).exists();
    if path.ends_with("node_modules") || has_file("pyvenv.cfg") {
        OutputKind::Packages
    } else if BUILD_DIRECTORY_MARKERS.into_iter().any(has_file) {
        OutputKind::BuildDirectory
    } else {
        OutputKind::Other
    }
}

/// Whether tools write `path` whenever they run, as Python does `__pycache__`.
fn is_runtime_cache(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_in_node_modules = path
        .parent()
        .is_some_and(|parent| parent.ends_with("node_modules"));
    matches!(&*name, "__pycache__" | ".cache" | ".lock")
        || name.ends_with(".log")
        || is_in_node_modules && name.starts_with('.') && !matches!(&*name, ".pnpm" | ".prisma")
}
