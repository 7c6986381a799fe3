//! Making tracked files byte-identical to a fresh checkout of their tree.
//!
//! Git compares a file with its blob after conversion, so it accepts a file with other line
//! endings, with content that a clean filter removes, or with other permissions. A file is
//! therefore compared with git's output whenever its metadata, blob or conversion has changed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

use super::metadata::hash_value;
use super::slot::SlotGuard;
use crate::base::id::{TreeId, compute_sha256};
use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::status::{GITLINK, TreeEntry, parse_tree_entries};

/// The state file with the key of each file that is known to match a fresh checkout.
const VERIFIED_KEYS_FILE: &str = "verified.json";

/// Bounds the disk space of one comparison.
const FILES_PER_COMPARISON: usize = 500;

/// The settings that determine what a checkout writes for a blob.
const CONVERSION_SETTINGS: &str = r"^(core\.(autocrlf|eol|symlinks|attributesfile)$|filter\.)";

/// A tree's files, as they were before git updated the worktree to that tree.
pub(super) struct Verification {
    /// The worktree's directory. A lookup relative to it resolves fewer path components.
    root: File,
    /// A hash of the attributes and the conversion settings.
    conversion: u64,
    verified_keys: HashSet<u64>,
    /// Each with its key, or `None` if the file was absent.
    unverified: Vec<(TreeEntry, Option<u64>)>,
}

impl SlotGuard<'_> {
    /// Records the conversion settings, so that a change to them invalidates every file.
    pub(super) fn read_conversion_settings(&mut self) -> Result<()> {
        let config = self.build_git_command(&["config", "-z", "--get-regexp", CONVERSION_SETTINGS]);
        let mut settings = config.run_with_allowed_codes(&[1])?.stdout;
        let attributes = self.repo.get_common_dir().join("info/attributes");
        settings.extend(fs::read(attributes).unwrap_or_default());
        self.metadata.conversion_digest = compute_sha256(&settings);
        Ok(())
    }

    /// Call this immediately before git updates the files to `tree`.
    pub(super) fn begin_verification(&self, tree: &TreeId) -> Result<Verification> {
        let listing = self
            .build_git_command(&["ls-tree", "-r", "-z", tree.as_str()])
            .read_stdout()?;
        let mut entries = parse_tree_entries(&listing);
        entries.retain(|entry| entry.mode != GITLINK);
        let attributes = entries
            .iter()
            .filter(|entry| entry.path.ends_with(".gitattributes"));
        let mut verification = Verification {
            root: File::open(self.root).with_path(self.root)?,
            conversion: hash_value((&self.metadata.conversion_digest, Vec::from_iter(attributes))),
            verified_keys: HashSet::new(),
            unverified: Vec::new(),
        };
        let stored_keys: HashSet<u64> = self.load_state(VERIFIED_KEYS_FILE);
        for entry in entries {
            match verification.compute_key(&entry) {
                Some(key) if stored_keys.contains(&key) => {
                    verification.verified_keys.insert(key);
                }
                key => verification.unverified.push((entry, key)),
            }
        }
        Ok(verification)
    }

    /// The files that differ from a fresh checkout. The private index must already contain the
    /// tree.
    pub(super) fn find_mismatches(&self, verification: &Verification) -> Result<Vec<PathBuf>> {
        // A file whose key has changed since `begin_verification` was just written by git.
        let candidates: Vec<&PathBuf> = (verification.unverified.iter())
            .filter(|(entry, key)| key.is_some() && *key == verification.compute_key(entry))
            .map(|(entry, _)| &entry.path)
            .filter(|path| files::find_blocking_ancestor(self.root, path).is_none())
            .collect();
        let directory = self.slot.state_directory.join("expected");
        let mut mismatches = Vec::new();
        for paths in candidates.chunks(FILES_PER_COMPARISON) {
            files::remove_path(&directory)?;
            self.build_git_command(&["checkout-index", "--ignore-skip-worktree-bits", "--prefix"])
                .args([directory.join("")])
                .args(["-z", "--stdin"])
                .with_input_paths(paths)
                .run_command()?;
            for path in paths {
                let actual = self.root.join(path);
                if !are_identical(&directory.join(path), &actual).unwrap_or(false) {
                    mismatches.push(path.to_path_buf());
                }
            }
        }
        files::remove_path(&directory)?;
        Ok(mismatches)
    }

    /// Checks out `paths` again, even if their metadata matches the private index.
    pub(super) fn rewrite_files(&self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            let file = self.root.join(path);
            fs::remove_file(&file).with_path(&file)?;
        }
        self.restore_files(paths)
    }

    /// Records that every file now matches a fresh checkout.
    pub(super) fn finish_verification(&self, mut verification: Verification) -> Result<()> {
        let keys: Vec<u64> = (verification.unverified.iter())
            .filter_map(|(entry, _)| verification.compute_key(entry))
            .collect();
        if keys.is_empty() {
            return Ok(());
        }
        verification.verified_keys.extend(keys);
        self.store_state(VERIFIED_KEYS_FILE, &verification.verified_keys)
    }
}

impl Verification {
    /// A hash that changes with the file, its blob or the conversion. `None` if there is no file.
    fn compute_key(&self, entry: &TreeEntry) -> Option<u64> {
        let stat = fstatat(&self.root, &entry.path, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        let change_time = (stat.st_ctime, stat.st_ctime_nsec);
        let stamp = (stat.st_ino, stat.st_size, stat.st_mode, change_time);
        let is_directory = stat.st_mode & libc::S_IFMT == libc::S_IFDIR;
        (!is_directory).then(|| hash_value((self.conversion, entry, stamp)))
    }
}

/// Whether two files have the same type, permissions and content.
fn are_identical(expected: &Path, actual: &Path) -> io::Result<bool> {
    let left = expected.symlink_metadata()?;
    let right = actual.symlink_metadata()?;
    if (left.mode(), left.len()) != (right.mode(), right.len()) {
        return Ok(false);
    }
    if left.is_symlink() {
        return Ok(fs::read_link(expected)? == fs::read_link(actual)?);
    }
    let mut left = BufReader::new(File::open(expected)?);
    let mut right = BufReader::new(File::open(actual)?);
    loop {
        let left_bytes = left.fill_buf()?;
        let right_bytes = right.fill_buf()?;
        let length = left_bytes.len().min(right_bytes.len());
        if length == 0 || left_bytes[..length] != right_bytes[..length] {
            return Ok(left_bytes == right_bytes);
        }
        left.consume(length);
        right.consume(length);
    }
}
