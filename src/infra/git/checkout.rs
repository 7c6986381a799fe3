//! Reads the state of the user's checkout without modifying its files, index or refs.

use std::path::{Path, PathBuf};

use super::commits::ScratchIndex;
use super::error::Result;
use super::files;
use super::files::resolve_git_dir;
use super::invocation::{decode_path, decode_text, split_fields};
use super::repo::Repo;
use crate::base::id::{CommitId, TreeId};

/// The checkout's files as trees, whether or not they are committed.
pub struct CheckoutTrees {
    pub full: TreeId,
    /// The tree without the documents.
    pub code: TreeId,
}

impl Repo {
    /// Writes the checkout's files as trees. `documents` are files or directories, which are
    /// included even if git ignores them.
    pub fn snapshot_checkout(&self, documents: &[&str]) -> Result<CheckoutTrees> {
        let index = self.copy_index(None)?;
        // A nested repository with no commit cannot be added.
        index
            .build_git_command(&["add", "--all", "--ignore-errors"])
            .run_with_allowed_codes(&[1])?;
        let existing_documents = documents
            .iter()
            .filter(|file| files::path_exists(&self.get_checkout().join(file)));
        index
            .build_git_command(&["add", "--force", "--"])
            .args(existing_documents)
            .run_command()?;
        let full = index
            .build_git_command(&["write-tree"])
            .read_trimmed_stdout()?
            .into();
        let remove = index.build_git_command(&["rm", "-rqf", "--cached", "--ignore-unmatch", "--"]);
        remove.args(documents).run_command()?;
        let code = index
            .build_git_command(&["write-tree"])
            .read_trimmed_stdout()?
            .into();
        Ok(CheckoutTrees { full, code })
    }

    /// The tree staged in `index` (default: the checkout's index), and the paths that differ from
    /// HEAD. During a merge no paths are returned, since they come from other commits.
    pub fn read_staged_tree(&self, index: Option<&Path>) -> Result<(TreeId, Vec<String>)> {
        let index = self.copy_index(index)?;
        let tree = index
            .build_git_command(&["write-tree"])
            .read_trimmed_stdout()?
            .into();
        if self.resolve_revision("MERGE_HEAD")?.is_some() {
            return Ok((tree, Vec::new()));
        }
        let paths = self.diff_paths(&self.get_head_or_empty_tree()?, &tree)?;
        Ok((tree, paths.into_iter().map(|(path, _)| path).collect()))
    }

    /// Each path that differs between `from` and `to`, and whether it exists in `to`.
    pub fn diff_paths(&self, from: &CommitId, to: &TreeId) -> Result<Vec<(String, bool)>> {
        let diff =
            self.build_git_command(&["diff-tree", "-r", "-z", "--name-status", "--no-renames"]);
        let output = diff.args([from.as_str(), to.as_str()]).read_stdout()?;
        let fields: Vec<&[u8]> = split_fields(&output).collect();
        Ok(fields
            .as_chunks::<2>()
            .0
            .iter()
            .map(|entry| (decode_text(entry[1]), entry[0] != b"D"))
            .collect())
    }

    /// The base for a diff: HEAD, or the empty tree before the first commit.
    pub fn get_head_or_empty_tree(&self) -> Result<CommitId> {
        match self.resolve_revision("HEAD")? {
            Some(commit) => Ok(commit),
            None => Ok(self
                .build_git_command(&["mktree"])
                .read_trimmed_stdout()?
                .into()),
        }
    }

    /// The directory from which git runs this checkout's hooks.
    pub fn get_hooks_directory(&self) -> Result<PathBuf> {
        let directory = self
            .build_git_command(&["rev-parse", "--git-path", "hooks"])
            .with_hooks_path();
        Ok(self
            .get_checkout()
            .join(decode_path(directory.read_stdout()?.trim_ascii_end())))
    }

    fn copy_index(&self, index: Option<&Path>) -> Result<ScratchIndex<'_>> {
        let get_default_index = || resolve_git_dir(self.get_checkout()).join("index");
        let from = index.map_or_else(get_default_index, |index| self.get_checkout().join(index));
        let copy = ScratchIndex::new(self)?;
        if files::path_exists(&from) {
            files::copy_file_with_mtime(&from, &copy.get_path())?;
        }
        Ok(copy)
    }
}
