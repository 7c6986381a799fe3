//! Detects duplicates of a copied file, such as `.env`, at other paths.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::slot::SlotGuard;
use crate::base::id::CommitId;
use crate::base::secrets;
use crate::infra::git::error::Result;
use crate::infra::git::invocation::{decode_text, split_paths};

/// A smaller file without a secret could match by coincidence.
const MIN_DUPLICATE_BYTES: u64 = 32;

impl SlotGuard<'_> {
    /// The files in `paths` that equal a copied file, or fully contain one that has a secret.
    pub(super) fn find_duplicates<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<BTreeSet<PathBuf>> {
        let originals = LazyCell::new(|| self.list_originals());
        let mut duplicates = BTreeSet::new();
        for path in paths.into_iter().filter(|_| !originals.is_empty()) {
            let file = self.root.join(path);
            let size = match file.symlink_metadata() {
                Ok(metadata) if metadata.is_file() => metadata.len(),
                _ => continue,
            };
            for original in originals
                .iter()
                .filter(|original| original.is_contained_in(&file, size))
            {
                if !self.list_untracked_blobs(&[&original.path])?.is_empty() {
                    duplicates.insert(path.clone());
                }
            }
        }
        Ok(duplicates)
    }

    /// The paths at which the commits from `base` to `tip` contain the blob of a copied file.
    pub(super) fn find_committed_duplicates(
        &self,
        tip: &CommitId,
        base: &CommitId,
    ) -> Result<Vec<PathBuf>> {
        let originals = self.list_originals();
        let paths: Vec<&Path> = originals
            .iter()
            .map(|original| original.path.as_path())
            .collect();
        let blobs = self.list_untracked_blobs(&paths)?;
        if blobs.is_empty() {
            return Ok(Vec::new());
        }
        let names = (self.repo)
            .build_git_command(&["log", "--format=", "--name-only", "-z", "--no-renames"])
            .args(blobs.iter().map(|blob| format!("--find-object={blob}")))
            .args([
                "--no-show-signature",
                tip.as_str(),
                "--not",
                base.as_str(),
                "--",
            ])
            .read_stdout()?;
        Ok(split_paths(&names).collect())
    }

    /// The blob ids of `files`, except for blobs that HEAD already contains, as when `.env` equals
    /// `.env.example`.
    fn list_untracked_blobs(&self, files: &[&Path]) -> Result<Vec<String>> {
        let Some((head, _)) = self
            .metadata
            .checked_out
            .as_ref()
            .filter(|_| !files.is_empty())
        else {
            return Ok(Vec::new());
        };
        let hash_command = self
            .repo
            .build_git_command(&["hash-object", "--no-filters", "--"]);
        let blobs = hash_command.args(files).read_trimmed_stdout()?;
        let list_args = ["ls-tree", "-r", "--object-only", head.as_str()];
        let tracked = decode_text(&self.repo.build_git_command(&list_args).read_stdout()?);
        let tracked: BTreeSet<&str> = tracked.lines().collect();
        let blobs = blobs.lines().filter(|blob| !tracked.contains(blob));
        Ok(blobs.map(str::to_owned).collect())
    }

    fn list_originals(&self) -> Vec<Original> {
        let read_original = |path: PathBuf| {
            let size = path
                .metadata()
                .ok()
                .filter(|metadata| metadata.is_file())?
                .len();
            let content = (size <= secrets::MAX_FILE_BYTES).then(|| fs::read(&path).ok());
            let secret_text = content
                .flatten()
                .filter(|content| {
                    !secrets::get_known_secrets()
                        .find_occurrences(content)
                        .is_empty()
                })
                .map(|content| decode_text(content.trim_ascii()));
            (size >= MIN_DUPLICATE_BYTES || secret_text.is_some()).then_some(Original {
                path,
                size,
                secret_text,
            })
        };
        let names = self.metadata.copies.keys();
        let sources = names.map(|name| self.repo.get_checkout().join(name));
        sources
            .chain(self.list_outdated_copies())
            .filter_map(read_original)
            .collect()
    }
}

/// The current or previous version of a copied file's source.
struct Original {
    path: PathBuf,
    size: u64,
    /// The file's content, if it contains a secret.
    secret_text: Option<String>,
}

impl Original {
    fn is_contained_in(&self, file: &Path, size: u64) -> bool {
        let read_content = || fs::read(file).unwrap_or_default();
        match &self.secret_text {
            Some(secret_text) => {
                size <= 2 * secrets::MAX_FILE_BYTES
                    && decode_text(&read_content()).contains(secret_text)
            }
            None => {
                size == self.size
                    && fs::read(&self.path).is_ok_and(|original| original == read_content())
            }
        }
    }
}
