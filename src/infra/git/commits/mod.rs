//! Creates and merges commits without a worktree.

mod conflicts;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;

use super::error::{Error, Result, WithPath};
use super::invocation::{GitCommand, decode_text};
use super::mutex::lock_mutex;
use super::reader::CommitInfo;
use super::repo::Repo;
use super::status::parse_tree_entries;
use crate::base::id::{CommitId, TreeId};
use conflicts::MergeReport;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MergeResult {
    /// The merged tree. Conflicted files in it contain conflict markers.
    pub tree: TreeId,
    pub conflicts: Vec<String>,
    /// The paths of each conflict that has no markers, as in a binary or a deleted file.
    pub unmarked_conflicts: Vec<BTreeSet<PathBuf>>,
}

impl From<TreeId> for MergeResult {
    fn from(tree: TreeId) -> Self {
        Self {
            tree,
            conflicts: Vec::new(),
            unmarked_conflicts: Vec::new(),
        }
    }
}

impl Repo {
    /// Applies the diff from `base` to its child `commit` on top of `onto`.
    pub fn merge_commit(
        &self,
        commit: &CommitId,
        base: &CommitId,
        onto: &CommitId,
    ) -> Result<MergeResult> {
        if base == onto {
            return Ok(self.get_tree(commit)?.into());
        }
        // Re-parent `onto`'s tree on `base`, so that `base` is the merge base for any history.
        let graft = self.create_snapshot_commit(&self.get_tree(onto)?, base)?;
        let output = self
            .build_git_command(&["merge-tree", "--write-tree", "--messages"])
            .args(["-z", graft.as_str(), commit.as_str()])
            .with_settings(&["merge.conflictStyle=merge", "merge.renames=true"])
            .run_with_allowed_codes(&[1])?;
        let report = MergeReport::parse_output(&output.stdout);
        if report.tree.is_empty() {
            return Err(Error::from_git("merge-tree", &output.stderr));
        }
        let tree = TreeId::from(report.tree.as_str());
        let paths = report.stages.keys();
        let mut conflicts: Vec<String> = paths.map(|path| path.display().to_string()).collect();
        if conflicts.is_empty() && !output.status.success() {
            // Some directory rename conflicts are not attributed to a file.
            conflicts.push(".".to_owned());
        }
        Ok(MergeResult {
            unmarked_conflicts: self.find_unmarked_conflicts(&report, &tree)?,
            tree,
            conflicts,
        })
    }

    /// Applies the edit from the text `from` to the text `to` to the file `path` of `onto`.
    pub fn merge_edit(
        &self,
        onto: &CommitId,
        path: &str,
        [from, to]: [&str; 2],
    ) -> Result<MergeResult> {
        let base = self.create_snapshot_commit(&self.replace_file(onto, path, from)?, onto)?;
        let edit_commit =
            self.create_snapshot_commit(&self.replace_file(onto, path, to)?, &base)?;
        self.merge_commit(&edit_commit, &base, onto)
    }

    /// Commits `tree` with the user's identity, signed if `commit.gpgSign` is set. Runs no hook and
    /// updates no ref.
    pub fn commit_tree(&self, tree: &TreeId, parent: &CommitId, message: &str) -> Result<CommitId> {
        self.commit_as_user(tree, Some(parent), message)
    }

    /// Commits everything in the user's checkout on its current branch.
    pub fn commit_all_changes(&self, message: &str) -> Result<CommitId> {
        self.check_identity()?;
        self.build_git_command(&["add", "--all"]).run_command()?;
        let tree = self
            .build_git_command(&["write-tree"])
            .read_trimmed_stdout()?
            .into();
        let commit =
            self.commit_as_user(&tree, self.resolve_revision("HEAD")?.as_ref(), message)?;
        self.build_git_command(&["update-ref", "-m", "cantata", "HEAD", commit.as_str()])
            .run_command()?;
        Ok(commit)
    }

    /// Stores `files` (name and content) as a root commit, and points `reference` at it.
    pub fn commit_documents(
        &self,
        reference: &str,
        files: &[(&str, impl AsRef<[u8]>)],
    ) -> Result<CommitId> {
        let index = ScratchIndex::new(self)?;
        let mut add = index.build_git_command(&["update-index", "--add"]);
        for (name, content) in files {
            let store = self.build_git_command(&["hash-object", "-w", "--stdin"]);
            let blob = store.with_input(content.as_ref()).read_trimmed_stdout()?;
            add = add.args(["--cacheinfo", &format!("100644,{blob},{name}")]);
        }
        add.run_command()?;
        let tree = index
            .build_git_command(&["write-tree"])
            .read_trimmed_stdout()?;
        let commit = self
            .build_git_command(&["commit-tree", "--no-gpg-sign", "-m", "Documents", &tree])
            .with_cantata_identity()
            .read_trimmed_stdout()?
            .into();
        self.set_ref(reference, &commit)?;
        Ok(commit)
    }

    /// The content of the file `path` in `commit`, or `None` if it does not exist.
    pub fn read_file(&self, commit: &CommitId, path: &str) -> Result<Option<String>> {
        let Some(blob) = self.find_object(commit, path)? else {
            return Ok(None);
        };
        Ok(Some(decode_text(&self.read_blob(&blob)?)))
    }

    pub(super) fn read_blob(&self, blob: &str) -> Result<Vec<u8>> {
        match self.try_read_in_process(|reader| reader.read_blob(blob)) {
            Some(content) => Ok(content),
            None => self
                .build_git_command(&["cat-file", "blob", blob])
                .read_stdout(),
        }
    }

    /// The object id of the file or directory `path` in `commit`.
    pub fn find_object(&self, commit: &CommitId, path: &str) -> Result<Option<String>> {
        if let Some(object) = self.try_read_in_process(|reader| reader.find_path(commit, path)) {
            return Ok(object);
        }
        self.build_git_command(&["rev-parse", "-q", "--verify", &format!("{commit}:{path}")])
            .read_optional_stdout()
    }

    /// The object that the tree or commit `tree` has at each of `paths`, where it has one.
    pub fn find_objects<'p>(
        &self,
        tree: &str,
        paths: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<BTreeMap<PathBuf, String>> {
        let paths = BTreeSet::from_iter(paths);
        if paths.is_empty() {
            return Ok(BTreeMap::new());
        }
        if let Some(objects) = self.try_read_in_process(|reader| reader.find_entries(tree, &paths))
        {
            return Ok(objects);
        }
        let mut objects = BTreeMap::new();
        for chunk in Vec::from_iter(&paths).chunks(500) {
            let listing = self
                .build_git_command(&["ls-tree", "-t", "-z", tree, "--"])
                .args(chunk);
            let entries = parse_tree_entries(&listing.read_stdout()?).into_iter();
            objects.extend(entries.map(|entry| (entry.path, entry.object)));
        }
        objects.retain(|path, _| paths.contains(path));
        Ok(objects)
    }

    /// The tree of `commit` with the file `path` set to `content`.
    pub fn replace_file(&self, commit: &CommitId, path: &str, content: &str) -> Result<TreeId> {
        let index = ScratchIndex::new(self)?;
        let blob = self
            .build_git_command(&["hash-object", "-w", "--stdin"])
            .with_input(content)
            .read_trimmed_stdout()?;
        index
            .build_git_command(&["read-tree", "--no-sparse-checkout", commit.as_str()])
            .run_command()?;
        index
            .build_git_command(&[
                "update-index",
                "--add",
                "--cacheinfo",
                &format!("100644,{blob},{path}"),
            ])
            .run_command()?;
        Ok(index
            .build_git_command(&["write-tree"])
            .read_trimmed_stdout()?
            .into())
    }

    /// Stores `tree` as an unsigned commit on `base`, and returns the commit and its ref under
    /// `prefix`.
    pub fn save_tree(
        &self,
        prefix: &str,
        tree: &TreeId,
        base: &CommitId,
    ) -> Result<(CommitId, String)> {
        let commit = self.create_snapshot_commit(tree, base)?;
        let reference = self.pin_commit(prefix, &commit)?;
        Ok((commit, reference))
    }

    /// Sets the commit's note under `refs/notes/cantata`.
    pub fn add_note(&self, commit: &CommitId, text: &str) -> Result<()> {
        // Two concurrent `git notes` commands both succeed, but one note is lost.
        static NOTES_MUTEX: Mutex<()> = Mutex::new(());
        let _guard = lock_mutex(&NOTES_MUTEX);
        self.build_git_command(&["notes", "--ref=refs/notes/cantata", "add", "--force"])
            .args(["--file=-", commit.as_str()])
            .with_cantata_identity()
            .with_input(text)
            .run_command()
    }

    pub fn read_commit_message(&self, commit: &CommitId) -> Result<String> {
        if let Some(message) = self.try_read_in_process(|reader| reader.read_message(commit)) {
            return Ok(message);
        }
        self.build_git_command(&["rev-list", "-1", "--no-commit-header", "--format=%B"])
            .args([commit.as_str(), "--"])
            .read_trimmed_stdout()
    }

    /// The commits reachable from `tips` but not from `since`, oldest first.
    pub fn list_commits<'a>(
        &self,
        tips: impl Iterator<Item = &'a CommitId>,
        since: &CommitId,
    ) -> Result<Vec<CommitId>> {
        let tips: String = tips.map(|tip| format!("{tip}\n")).collect();
        let listing = self
            .build_git_command(&["rev-list", "--date-order", "--reverse", "--stdin"])
            .with_input(format!("{tips}^{since}\n"))
            .read_trimmed_stdout()?;
        Ok(listing.lines().map(CommitId::from).collect())
    }

    pub fn get_tree(&self, commit: &CommitId) -> Result<TreeId> {
        Ok(self.get_commit_info(commit)?.tree)
    }

    /// Creates an unsigned commit whose id depends only on `tree` and `parent`.
    ///
    /// It has the timestamp of `parent`. With an earlier one, git would traverse the whole history
    /// to find a merge base.
    pub(super) fn create_snapshot_commit(
        &self,
        tree: &TreeId,
        parent: &CommitId,
    ) -> Result<CommitId> {
        let time = self.get_commit_info(parent)?.time;
        let date = format!("@{time} +0000");
        let commit: CommitId = self
            .build_git_command(&["commit-tree", "--no-gpg-sign", "-m", "Work in progress"])
            .args(["-p", parent.as_str(), tree.as_str()])
            .with_cantata_identity()
            .env("GIT_AUTHOR_DATE", &date)
            .env("GIT_COMMITTER_DATE", &date)
            .read_trimmed_stdout()?
            .into();
        let tree = tree.clone();
        lock_mutex(&self.commit_cache).insert(commit.clone(), CommitInfo { tree, time });
        Ok(commit)
    }

    fn commit_as_user(
        &self,
        tree: &TreeId,
        parent: Option<&CommitId>,
        message: &str,
    ) -> Result<CommitId> {
        let setting = self.build_git_command(&["config", "--type=bool", "commit.gpgSign"]);
        let should_sign = setting
            .read_optional_stdout()?
            .is_some_and(|value| value == "true");
        let commit = self
            .build_git_command(&["commit-tree", tree.as_str()])
            .args(should_sign.then_some("--gpg-sign"))
            .args(parent.iter().flat_map(|parent| ["-p", parent.as_str()]))
            .with_input(format!("{}\n", message.replace('\0', "").trim_end()))
            .read_trimmed_stdout();
        match commit {
            Err(Error::Failed { message, .. })
                if should_sign && !message.contains("not a valid") =>
            {
                Err(Error::Signing(message))
            }
            commit => Ok(commit?.into()),
        }
    }

    fn get_commit_info(&self, commit: &CommitId) -> Result<CommitInfo> {
        if let Some(cached) = lock_mutex(&self.commit_cache).get(commit) {
            return Ok(cached.clone());
        }
        let info = match self.try_read_in_process(|reader| reader.read_commit_info(commit)) {
            Some(info) => info,
            None => self.query_commit_info(commit)?,
        };
        lock_mutex(&self.commit_cache).insert(commit.clone(), info.clone());
        Ok(info)
    }

    fn query_commit_info(&self, commit: &CommitId) -> Result<CommitInfo> {
        let line = self
            .build_git_command(&["rev-list", "-1", "--no-commit-header", "--format=%T %ct"])
            .args([&format!("{commit}^{{commit}}"), "--"])
            .read_trimmed_stdout()?;
        let (tree, time) = line.split_once(' ').unwrap_or((&line, "0"));
        Ok(CommitInfo {
            tree: tree.into(),
            time: time.to_owned(),
        })
    }
}

/// A temporary index file, which is initially empty and is deleted on drop.
pub(super) struct ScratchIndex<'a> {
    repo: &'a Repo,
    directory: tempfile::TempDir,
}

impl<'a> ScratchIndex<'a> {
    pub(super) fn new(repo: &'a Repo) -> Result<Self> {
        let directory = tempfile::tempdir().with_path(&std::env::temp_dir())?;
        Ok(Self { repo, directory })
    }

    pub(super) fn build_git_command(&self, args: &[&str]) -> GitCommand<'a> {
        self.repo
            .build_git_command(args)
            .with_settings(&["core.splitIndex=false", "core.sparseCheckout=false"])
            .env("GIT_INDEX_FILE", self.get_path())
    }

    pub(super) fn get_path(&self) -> PathBuf {
        self.directory.path().join("index")
    }
}
