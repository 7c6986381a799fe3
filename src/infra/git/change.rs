//! The diff of a task: its changed files, its patch, and the hash that approvals refer to.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::commits::ScratchIndex;
use super::error::Result;
use super::invocation::{GitCommand, decode_text, split_fields};
use super::repo::Repo;
use super::status::{RawDiffEntry, parse_raw_diff};
use crate::base::id::{CommitId, TreeId, compute_sha256};
use crate::base::secrets;

/// The maximum size in bytes of the patch that [`Repo::get_truncated_diff`] returns.
pub const DIFF_LIMIT: usize = 1 << 20;
/// Keeps a command line within the system's limit.
const MAX_DIFF_PATH_COUNT: usize = 1000;

const DEFAULT_MARKER_SIZE: usize = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiffSummary {
    /// A hash of the paths, modes, added and removed lines, and binary content. It excludes context
    /// and line numbers, so a rebase does not change it.
    pub hash: String,
    /// A renamed file has two entries: a deletion of the old path, and the new path with its
    /// changed lines.
    pub files: Vec<FileChange>,
    /// The files to which the diff adds both the start and the end marker of a conflict.
    pub conflict_marker_files: Vec<String>,
    /// The path and the name of each added secret that no file of the base contains.
    pub leaks: BTreeSet<(String, String)>,
    /// The unified diff, without context lines.
    pub patch: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileChange {
    pub path: String,
    pub deleted: bool,
    pub added: u32,
    pub removed: u32,
    /// Whether this entry is the old path of a renamed file. Such an entry has no digest.
    pub renamed: bool,
    /// The file's part of [`DiffSummary::hash`].
    pub digest: Option<String>,
}

impl Repo {
    pub fn summarize_diff(&self, from: &CommitId, to: &TreeId) -> Result<DiffSummary> {
        let output = self
            .build_diff_tree_command(from, to.as_str())
            .args(["--raw", "-z", "--unified=0"])
            // Inline tests are detected by the module name in the hunk header.
            .with_settings(&["diff.rust.xfuncname=^[a-z].*$"])
            .read_stdout()?;
        let (entries, patch) = parse_raw_diff(&output);
        let mut patches = split_patches(patch).into_iter();
        let mut combined_hash_input: Vec<u8> = Vec::new();
        let mut files = Vec::new();
        let mut candidates = Vec::new();
        let mut leaks = BTreeSet::new();
        for entry in &entries {
            // Git shows a change of type as a deletion and then an addition.
            let patch_count = if entry.kind == 'T' { 2 } else { 1 };
            let lines: Vec<&[u8]> = patches.by_ref().take(patch_count).flatten().collect();
            let path = entry.path.display().to_string();
            let hash_input = encode_hash_input(entry, &lines);
            combined_hash_input.extend(&hash_input);
            let secret_names = self.find_added_secrets(from, entry, &lines)?;
            leaks.extend(secret_names.into_iter().map(|name| (path.clone(), name)));
            files.extend(entry.renamed_from.iter().map(|old_path| FileChange {
                path: old_path.display().to_string(),
                deleted: true,
                renamed: true,
                ..FileChange::default()
            }));
            let count_lines =
                |prefix| lines.iter().filter(|line| line.starts_with(prefix)).count() as u32;
            files.push(FileChange {
                path,
                renamed: false,
                digest: Some(compute_sha256(&hash_input)),
                deleted: entry.kind == 'D',
                added: count_lines(b"+"),
                removed: count_lines(b"-"),
            });
            let marker_sizes = self.find_added_marker_sizes(entry, &lines)?;
            if !marker_sizes.is_empty() {
                candidates.push((entry.path.as_path(), marker_sizes));
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(DiffSummary {
            hash: compute_sha256(&combined_hash_input),
            files,
            conflict_marker_files: self.filter_conflicted_files(to, &candidates)?,
            leaks,
            patch: decode_text(patch),
        })
    }

    /// The lengths of the candidate conflict markers added to `entry`. A file with the `-diff`
    /// attribute is merged as text but has no patch lines, so its blobs are read.
    fn find_added_marker_sizes(
        &self,
        entry: &RawDiffEntry,
        lines: &[&[u8]],
    ) -> Result<BTreeSet<usize>> {
        if !lines.contains(&BINARY_PLACEHOLDER) || entry.kind != 'M' {
            let added = lines.iter().filter_map(|line| line.strip_prefix(b"+"));
            return Ok(find_marker_sizes(added));
        }
        let find_blob_marker_sizes = |object: &str| -> Result<_> {
            let content = self.read_blob(object)?;
            Ok(find_marker_sizes(
                content.split_inclusive(|byte| *byte == b'\n'),
            ))
        };
        Ok(&find_blob_marker_sizes(&entry.new_object)?
            - &find_blob_marker_sizes(&entry.old_object)?)
    }

    /// The names of the secrets that are added to `entry`, and that no file in `base` contains.
    fn find_added_secrets(
        &self,
        base: &CommitId,
        entry: &RawDiffEntry,
        lines: &[&[u8]],
    ) -> Result<Vec<String>> {
        let known_secrets = secrets::get_known_secrets();
        if known_secrets.is_empty() || entry.kind == 'D' {
            return Ok(Vec::new());
        }
        let added = if lines.contains(&BINARY_PLACEHOLDER) {
            self.read_blob(&entry.new_object)?
        } else {
            let added = lines.iter().filter(|line| line.starts_with(b"+"));
            added.copied().collect::<Vec<_>>().concat()
        };
        let occurrences = known_secrets.find_occurrences(&added).into_iter();
        let mut names = Vec::new();
        for (value, name) in occurrences
            .map(|secret| (&secret.value, &secret.name))
            .collect::<HashMap<_, _>>()
        {
            // Pass the secret on stdin, since other users can read a process's arguments.
            let search = self.build_git_command(&["grep", "-qF", "-f", "-", base.as_str(), "--"]);
            if search
                .with_input(value.as_str())
                .read_optional_stdout()?
                .is_none()
            {
                names.push(name.clone());
            }
        }
        Ok(names)
    }

    /// The unified diff from `from` to `to`. Beyond [`DIFF_LIMIT`] bytes it is truncated at a line
    /// ending, and a notice is appended.
    pub fn get_truncated_diff(&self, from: &CommitId, to: &CommitId) -> Result<String> {
        Ok(truncate_patch(&self.format_patch(from, to)?, from, to))
    }

    /// Like [`get_truncated_diff`](Self::get_truncated_diff), for the files in `paths`.
    pub fn get_truncated_path_diff(
        &self,
        from: &CommitId,
        to: &CommitId,
        paths: &[String],
    ) -> Result<String> {
        let paths = &paths[..paths.len().min(MAX_DIFF_PATH_COUNT)];
        let diff = self
            .build_diff_tree_command(from, to.as_str())
            .args(["--"])
            .args(paths);
        Ok(truncate_patch(&diff.read_stdout()?, from, to))
    }

    /// The unified diff from `from` to `to`, with no size limit.
    pub fn get_full_diff(&self, from: &CommitId, to: &CommitId) -> Result<String> {
        Ok(decode_text(&self.format_patch(from, to)?))
    }

    /// A patch for display. Do not hash it: stored approvals depend on the output of the `git`
    /// program.
    fn format_patch(&self, from: &CommitId, to: &CommitId) -> Result<Vec<u8>> {
        match self.try_read_in_process(|reader| reader.format_patch(from.as_str(), to.as_str())) {
            Some(patch) => Ok(patch),
            None => self
                .build_diff_tree_command(from, to.as_str())
                .read_stdout(),
        }
    }

    fn build_diff_tree_command(&self, from: &CommitId, to: &str) -> GitCommand<'_> {
        self.build_git_command(&["diff-tree", "-r", "--patch", "--find-renames", "-l1000"])
            .args(["--no-ext-diff", "--no-textconv", "--ignore-submodules=none"])
            .args(["--diff-algorithm=myers", "--indent-heuristic"])
            .args([from.as_str(), to])
            .with_settings(&["diff.suppressBlankEmpty=false"])
    }

    /// The `candidates` with markers whose length equals their `conflict-marker-size` attribute in
    /// `tree`.
    fn filter_conflicted_files(
        &self,
        tree: &TreeId,
        candidates: &[(&Path, BTreeSet<usize>)],
    ) -> Result<Vec<String>> {
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let index = ScratchIndex::new(self)?;
        index
            .build_git_command(&["read-tree", tree.as_str()])
            .run_command()?;
        let attributes = index
            .build_git_command(&["check-attr", "--cached", "--stdin", "-z"])
            .args(["conflict-marker-size"])
            .with_input_paths(candidates.iter().map(|(path, _)| path))
            .read_stdout()?;
        let values = split_fields(&attributes).skip(2).step_by(3);
        let sizes = values.map(|value| decode_text(value).parse().unwrap_or(DEFAULT_MARKER_SIZE));
        Ok(candidates
            .iter()
            .zip(sizes)
            .filter(|((_, marker_sizes), size)| marker_sizes.contains(size))
            .map(|((path, _), _)| path.display().to_string())
            .collect())
    }
}

/// Splits `patch` into each file's added and removed lines, including their `+` or `-` prefix and
/// any "no newline" marker.
fn split_patches(patch: &[u8]) -> Vec<Vec<&[u8]>> {
    let mut patches: Vec<Vec<&[u8]>> = Vec::new();
    let mut in_hunks = false;
    for line in patch.split_inclusive(|byte| *byte == b'\n') {
        if line.starts_with(b"diff --git ") {
            patches.push(Vec::new());
            in_hunks = false;
        } else if line.starts_with(b"@@") {
            in_hunks = true;
        } else if in_hunks && let Some(lines) = patches.last_mut() {
            lines.push(line);
        } else if line.starts_with(b"Binary files ")
            && let Some(lines) = patches.last_mut()
        {
            lines.push(BINARY_PLACEHOLDER);
        }
    }
    patches
}

/// Replaces the patch lines of a binary file.
const BINARY_PLACEHOLDER: &[u8] = b"binary\n";

/// The bytes that `entry` and its patch `lines` contribute to the hash.
fn encode_hash_input(entry: &RawDiffEntry, lines: &[&[u8]]) -> Vec<u8> {
    let modes = if entry.old_mode == entry.new_mode {
        String::new()
    } else {
        format!("{} {}", entry.old_mode, entry.new_mode)
    };
    let is_binary = lines.contains(&BINARY_PLACEHOLDER);
    let object = if is_binary { &entry.new_object } else { "" };
    let old_path = entry.renamed_from.as_deref().unwrap_or(&entry.path);
    let parts: [&[u8]; 6] = [
        old_path.as_os_str().as_bytes(),
        entry.path.as_os_str().as_bytes(),
        modes.as_bytes(),
        object.as_bytes(),
        &compute_sha256(&lines.concat()).into_bytes(),
        b"",
    ];
    parts.join(&0)
}

/// Each length for which `lines` has both a line starting with that many `<` and one with that many
/// `>`.
fn find_marker_sizes<'a>(lines: impl Iterator<Item = &'a [u8]> + Clone) -> BTreeSet<usize> {
    let collect_sizes = |prefix: u8| -> BTreeSet<usize> {
        let measure_marker = |line: &[u8]| {
            let size = line.iter().position(|byte| *byte != prefix)?;
            (size > 0 && line[size].is_ascii_whitespace()).then_some(size)
        };
        lines.clone().filter_map(measure_marker).collect()
    };
    &collect_sizes(b'<') & &collect_sizes(b'>')
}

fn truncate_patch(patch: &[u8], from: &CommitId, to: &CommitId) -> String {
    if patch.len() <= DIFF_LIMIT {
        return decode_text(patch);
    }
    let last_newline = patch[..DIFF_LIMIT].iter().rposition(|byte| *byte == b'\n');
    let end = last_newline.unwrap_or(DIFF_LIMIT);
    format!(
        "{}\n[{} more bytes are omitted. `git diff {} {}` shows them all.]\n",
        decode_text(&patch[..end]),
        patch.len() - end,
        from.to_short_hash(),
        to.to_short_hash(),
    )
}
