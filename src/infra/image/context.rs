//! Creates the build context: a copy of the files that git does not ignore.
//!
//! It is a copy because a builder's ignore file cannot express every gitignore rule.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use globset::Glob;

use super::error::Error;
use crate::infra::git;
use crate::infra::git::Repo;
use crate::infra::process::ProcessSpawner;

/// These files contain the user's secrets, so they are omitted unless git tracks them.
const SECRET_FILE_PATTERNS: [&str; 2] = [".env", ".env.*"];

/// Copies the sources in `root` into the empty directory `to`. Symlinks are copied as symlinks.
pub(super) fn copy_sources(spawner: &ProcessSpawner, root: &Path, to: &Path) -> Result<(), Error> {
    let files = match Repo::discover_repository(spawner.clone(), root) {
        Err(git::Error::NotRepository(_)) => list_unignored_files(root)?,
        result => (result.and_then(|repo| repo.list_files(root, &SECRET_FILE_PATTERNS))).map_err(
            |cause| Error::Listing {
                directory: root.to_owned(),
                cause,
            },
        )?,
    };
    if files.is_empty() {
        return Err(Error::NoSources(root.to_owned()));
    }
    let mut last_parent = None;
    for file in &files {
        let from = root.join(file);
        let copy = to.join(file);
        // git also lists a tracked file that was deleted, or whose parent directory is now a
        // symlink.
        let Ok(metadata) = from.symlink_metadata() else {
            continue;
        };
        if last_parent != file.parent() {
            let mut ancestors = file.ancestors().skip(1);
            if ancestors.any(|ancestor| root.join(ancestor).is_symlink()) {
                continue;
            }
            let parent = copy.parent().unwrap_or(to);
            fs::create_dir_all(parent).map_err(Error::map_io_error(parent))?;
            last_parent = file.parent();
        }
        if metadata.is_symlink() {
            let result =
                fs::read_link(&from).and_then(|target| std::os::unix::fs::symlink(target, &copy));
            result.map_err(Error::map_io_error(&from))?;
        } else if metadata.is_file() {
            fs::copy(&from, &copy).map_err(Error::map_io_error(&from))?;
        } else if from.join(".git").exists() {
            copy_sources(spawner, &from, &copy).or_else(|error| match error {
                Error::NoSources(_) => Ok(()),
                other => Err(other),
            })?;
        }
    }
    Ok(())
}

/// Lists the files under `root`, which is not in a repository, applying its `.gitignore` files.
fn list_unignored_files(root: &Path) -> Result<BTreeSet<PathBuf>, Error> {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.hidden(false)
        .ignore(false)
        .parents(false)
        .require_git(false);
    let secret_globs = SECRET_FILE_PATTERNS.iter().flat_map(|name| Glob::new(name));
    let secret_globs: Vec<_> = secret_globs.map(|glob| glob.compile_matcher()).collect();
    walk.filter_entry(move |entry| {
        entry.file_name() != ".git"
            && !secret_globs
                .iter()
                .any(|glob| glob.is_match(entry.file_name()))
    });
    let mut files = BTreeSet::new();
    for entry in walk.build() {
        let entry = entry
            .map_err(std::io::Error::other)
            .map_err(Error::map_io_error(root))?;
        if entry.file_type().is_some_and(|kind| !kind.is_dir()) {
            files.extend(entry.path().strip_prefix(root).map(Path::to_owned));
        }
    }
    Ok(files)
}
