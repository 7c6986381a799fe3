//! Updates the private index from the files in a worktree.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::metadata::WorktreeScan;
use super::paths::to_path_key;
use super::slot::SlotGuard;
use crate::base::id::TreeId;
use crate::infra::git::error::{Error, Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::invocation::{GitCommand, decode_path};
use crate::infra::git::status::{
    ABSENT_MODE, GITLINK, GitStatus, RawDiffEntry, STATUS_ARGS, StatusEntry, parse_raw_diff,
};

/// A new or changed file larger than this many bytes is moved to the rescue directory, unless Git
/// LFS stores it.
pub const FILE_SIZE_LIMIT: u64 = 100_000_000;

/// Git descends into a nested repository only if the index has an entry below it.
const PLACEHOLDER_FILE: &str = ".cantata-doorstop";

/// Discards git's untracked cache. It would still treat an expanded directory as a repository, and
/// a newer index would hide a change made in the same second as the cache entry.
const NO_UNTRACKED_CACHE: &[&str] = &["core.untrackedCache=false"];

impl SlotGuard<'_> {
    pub(super) fn scan_worktree(&mut self) -> Result<WorktreeScan> {
        self.scan_with_files(&BTreeSet::new())
    }

    /// A scan that adds the `forced` files, as `git add --force` does.
    pub(super) fn scan_with_files(&mut self, forced: &BTreeSet<PathBuf>) -> Result<WorktreeScan> {
        self.metadata.cached_scan = None;
        let mut rescued = Vec::new();
        if self.get_private_index_path().exists() {
            match self.scan_with_index(forced, &mut rescued) {
                // The index is corrupt, or refers to objects that git has garbage-collected.
                Err(error @ Error::Failed { .. }) => {
                    tracing::warn!("rebuilding the private index: {error}")
                }
                result => return result,
            }
        }
        self.rebuild_index()?;
        self.scan_with_index(forced, &mut rescued)
    }

    pub(super) fn read_status(&self) -> Result<GitStatus> {
        // Detecting edits in a submodule would run git under config that an agent can write.
        GitStatus::from_command(
            self.build_git_command(STATUS_ARGS)
                .args(["-uall", "--ignore-submodules=dirty"]),
        )
    }

    /// The diff from the checked-out tree to the worktree's index, which programs in it use.
    pub(super) fn diff_worktree_index(&self) -> Result<Vec<RawDiffEntry>> {
        let stamp = files::get_stamp(&self.get_git_dir().join("index"));
        match &self.metadata.checked_out {
            Some((_, tree)) if !stamp.is_empty() && stamp != self.metadata.index_stamp => {
                Ok(parse_raw_diff(&self.build_index_diff(tree).read_stdout()?).0)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The command that prints the raw diff from `tree` to the worktree's own index.
    pub(super) fn build_index_diff(&self, tree: &TreeId) -> GitCommand<'_> {
        self.build_worktree_git_command(&["diff-index", "--cached", "--raw", "-z", "--no-renames"])
            .args([tree.as_str(), "--"])
    }

    /// Whether `path` is a copied file or an intact setup output, which snapshots exclude.
    pub(super) fn is_excluded(&self, path: &Path) -> bool {
        self.metadata.copies.contains_key(&to_path_key(path))
            || self.metadata.setup.is_intact_output(self.root, path)
    }

    fn scan_with_index(
        &mut self,
        forced: &BTreeSet<PathBuf>,
        rescued: &mut Vec<PathBuf>,
    ) -> Result<WorktreeScan> {
        let mut known_tree = self.metadata.indexed_tree.take();
        let (mut changed, staged_deletions) = self.list_staged_additions_and_deletions();
        changed.extend(forced.iter().cloned());
        let new_submodules = self.find_staged_submodules(&changed)?;
        changed.retain(|path| new_submodules.contains(path) || is_file(self.root, path));
        if !staged_deletions.is_empty() {
            known_tree = None;
            let remove_command =
                self.build_git_command(&["update-index", "--force-remove", "-z", "--stdin"]);
            remove_command
                .with_settings(NO_UNTRACKED_CACHE)
                .with_input_paths(&staged_deletions)
                .run_command()?;
        }

        let mut expanded = BTreeSet::new();
        let status = loop {
            let status = self.read_status()?;
            let replaced_by_repository = status.tracked.iter().filter(|entry| {
                entry.index_mode != GITLINK
                    && files::path_exists(&self.root.join(&entry.path).join(".git"))
            });
            let nested: Vec<PathBuf> = (status.untracked_directories.iter())
                .chain(
                    replaced_by_repository
                        .filter(|entry| entry.edited)
                        .map(|entry| &entry.path),
                )
                .filter(|directory| files::is_directory(&self.root.join(directory)))
                .filter(|directory| !new_submodules.contains(*directory))
                .filter(|directory| expanded.insert((*directory).clone()))
                .cloned()
                .collect();
            if nested.is_empty() {
                break status;
            }
            known_tree = None;
            self.expand_nested_repositories(&nested)?;
        };

        let mut deleted = Vec::new();
        let mut excluded = Vec::new();
        let mut tracked = BTreeSet::new();
        let identical = self.find_byte_identical_files(&status.tracked)?;
        for entry in status.tracked.into_iter().filter(|entry| entry.edited) {
            if self.metadata.setup.is_intact_output(self.root, &entry.path)
                || identical.contains(&entry.path)
            {
                excluded.push(entry.path);
            } else if entry.disk_mode == ABSENT_MODE {
                deleted.push(entry.path);
            } else {
                if entry.disk_mode == GITLINK {
                    self.preserve_submodule_commit(&entry.path)?;
                }
                tracked.insert(entry.path);
            }
        }
        changed.extend(status.untracked);
        let caches = self.find_unignored_caches(&changed)?;
        changed.retain(|path| !self.is_excluded(path) && !caches.contains(path));
        changed.extend(tracked.iter().cloned());

        let duplicates = self.find_duplicates(&changed)?;
        let oversized = self.find_oversized_files(&changed)?;
        (self.metadata.omissions.oversized).retain(|path, _| !changed.contains(Path::new(path)));
        for path in changed.extract_if(.., |path| {
            oversized.contains(path) || duplicates.contains(path)
        }) {
            let backup = self.move_to_rescue_directory(&self.root.join(&path), &path)?;
            if oversized.contains(&path) {
                (self.metadata.omissions.oversized)
                    .insert(to_path_key(&path), to_path_key(&backup));
                self.store_metadata()?;
            }
            rescued.push(backup);
            if tracked.contains(&path) {
                self.restore_files(&[path])?;
            }
        }
        self.update_index(&["--force-remove"], &deleted)?;
        self.update_index(&["--add", "--remove", "--replace"], &changed)?;

        let tree = match known_tree.filter(|_| deleted.is_empty() && changed.is_empty()) {
            Some(tree) => tree,
            None => self
                .build_git_command(&["write-tree"])
                .read_trimmed_stdout()?
                .into(),
        };
        self.metadata.indexed_tree = Some(tree.clone());
        Ok(WorktreeScan {
            tree,
            detached_at: status.head.filter(|_| status.detached),
            excluded,
            has_unignored_caches: !caches.is_empty(),
            rescued: std::mem::take(rescued),
        })
    }

    /// Those of `paths` that are over [`FILE_SIZE_LIMIT`], and that Git LFS would not store.
    fn find_oversized_files(&self, paths: &BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>> {
        let mut oversized = paths.clone();
        oversized.retain(|path| {
            let metadata = self.root.join(path).symlink_metadata();
            metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() > FILE_SIZE_LIMIT)
        });
        let lfs_filter = [
            "config",
            "--get-regexp",
            r"^filter\.lfs\.(clean|process)$",
            ".",
        ];
        if oversized.is_empty()
            || self
                .build_git_command(&lfs_filter)
                .read_optional_stdout()?
                .is_none()
        {
            return Ok(oversized);
        }
        let command = self.build_git_command(&["check-attr", "-z", "--stdin", "filter"]);
        let output = command.with_input_paths(&oversized).read_stdout()?;
        for attribute in Vec::from_iter(output.split(|byte| *byte == 0))
            .as_chunks::<3>()
            .0
        {
            if attribute[2] == b"lfs" {
                oversized.remove(&decode_path(attribute[0]));
            }
        }
        Ok(oversized)
    }

    /// The entries of `tracked` that git reports as modified although they are byte-identical to
    /// their blob, as when the blob has CRLF and `.gitattributes` now requires LF.
    pub(super) fn find_byte_identical_files(
        &self,
        tracked: &[StatusEntry],
    ) -> Result<BTreeSet<PathBuf>> {
        let get_mtime = |file: PathBuf| {
            file.symlink_metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        };
        let checkout_time = get_mtime(self.get_git_dir().join("index"));
        let is_candidate = |entry: &&StatusEntry| {
            let is_file = entry.disk_mode == entry.index_mode && entry.disk_mode.starts_with("100");
            entry.edited && is_file && get_mtime(self.root.join(&entry.path)) <= checkout_time
        };
        let mut identical = BTreeSet::new();
        for chunk in Vec::from_iter(tracked.iter().filter(is_candidate)).chunks(500) {
            let hash_command = self.build_git_command(&["hash-object", "--no-filters", "--"]);
            let objects = hash_command
                .args(chunk.iter().map(|entry| &entry.path))
                .read_trimmed_stdout()?;
            let pairs = chunk.iter().zip(objects.lines());
            let matching_pairs = pairs.filter(|(entry, object)| entry.index_object == *object);
            identical.extend(matching_pairs.map(|(entry, _)| entry.path.clone()));
        }
        Ok(identical)
    }

    /// The paths that an agent added to an index, and those that it removed. `git status` reports
    /// neither for an ignored file, or for one outside the sparse patterns.
    fn list_staged_additions_and_deletions(&self) -> (BTreeSet<PathBuf>, Vec<PathBuf>) {
        let mut added = BTreeSet::new();
        let mut removed = Vec::new();
        // Skip an index that the agent has corrupted, so that it does not prevent a save.
        let indexes = [self.diff_worktree_index(), self.diff_isolated_index()];
        for entry in indexes.into_iter().flatten().flatten() {
            if entry.kind == 'A' {
                added.insert(entry.path);
            } else if entry.kind == 'D' && !files::is_directory(&self.root.join(&entry.path)) {
                removed.push(entry.path);
            }
        }
        (added, removed)
    }

    /// Makes git treat the nested repositories `directories` as ordinary directories. The next
    /// status reports each placeholder entry as deleted, so none enters a tree.
    fn expand_nested_repositories(&mut self, directories: &[PathBuf]) -> Result<()> {
        let git_dirs = directories
            .iter()
            .map(|directory| to_path_key(&directory.join(".git")));
        self.metadata.nested_repositories.extend(git_dirs);
        self.store_metadata()?;
        let blob = self
            .build_git_command(&["hash-object", "-w", "--stdin"])
            .read_trimmed_stdout()?;
        let entries = directories.iter().map(|directory| {
            let mut entry = std::ffi::OsString::from(format!("100644 {blob}\t"));
            entry.push(directory.join(PLACEHOLDER_FILE));
            entry
        });
        self.build_git_command(&["update-index", "--add", "--replace", "-z", "--index-info"])
            .with_settings(NO_UNTRACKED_CACHE)
            .with_input_paths(entries)
            .run_command()
    }

    fn update_index<'p>(
        &self,
        options: &[&str],
        paths: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<()> {
        let mut paths = paths.into_iter().peekable();
        if paths.peek().is_none() {
            return Ok(());
        }
        let update = self.build_git_command(&["update-index"]).args(options);
        update
            .args(["-z", "--stdin"])
            .with_input_paths(paths)
            .run_command()
    }

    /// Restores `paths` from the private index.
    pub(super) fn restore_files(&self, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        self.build_git_command(&["checkout-index", "--force", "--index", "-z", "--stdin"])
            .with_input_paths(paths)
            .run_command()
    }

    pub(super) fn rebuild_index(&mut self) -> Result<()> {
        self.metadata.indexed_tree = None;
        files::remove_path(&self.get_private_index_path())?;
        fs::create_dir_all(&self.slot.state_directory).with_path(&self.slot.state_directory)?;
        let Some((head, tree)) = &self.metadata.checked_out else {
            return Err(Error::WorktreeDeleted(self.root.to_owned()));
        };
        // Unlike `read-tree`, `reset` sets skip-worktree on the paths outside a sparse checkout.
        let reset_index = |revision: &str| {
            self.build_git_command(&["reset", "--quiet", revision, "--", "."])
                .run_command()
        };
        reset_index(tree.as_str()).or_else(|_| reset_index(head.as_str()))
    }
}

/// Whether `root/path` is a file or a symlink, and all its ancestors below `root` are directories.
pub(super) fn is_file(root: &Path, path: &Path) -> bool {
    let metadata = root.join(path).symlink_metadata();
    metadata.is_ok_and(|metadata| metadata.is_file() || metadata.is_symlink())
        && files::find_blocking_ancestor(root, path).is_none()
}
