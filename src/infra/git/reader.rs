//! In-process reads of refs, commits and trees, and diffs for display, through libgit2.
//!
//! A read either returns the same result as the `git` program, or fails. On any failure,
//! such as an object that a partial clone lacks, the caller runs the `git` program instead.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use git2::{
    AttrCheckFlags, Commit, Delta, Diff, DiffDelta, DiffFormat, DiffLineType, DiffOptions, Error,
    ErrorClass, ErrorCode, FileMode, Object, Reference, Repository, Tree,
};

use super::invocation::decode_text;
use crate::base::id::{CommitId, TreeId};

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub(super) struct CommitInfo {
    pub tree: TreeId,
    /// The commit time, in seconds since the Unix epoch.
    pub time: String,
}

/// A libgit2 handle. Each read opens its own, so threads share no lock and no cache becomes stale.
pub(super) struct ObjectReader(Repository);

impl ObjectReader {
    pub(super) fn open_repository(checkout: &Path) -> Result<Self> {
        Repository::open(checkout).map(Self)
    }

    /// Whether libgit2 reads the same refs and objects as git. It ignores replace refs, and is not
    /// relied on for reftable.
    pub(super) fn is_supported(&self) -> Result<bool> {
        let has_reftable = self.0.commondir().join("reftable").exists();
        Ok(!has_reftable && self.0.references_glob("refs/replace/*")?.next().is_none())
    }

    /// The commit that the ref `name` points to. `name` must be `HEAD` or a full ref name.
    pub(super) fn resolve_ref(&self, name: &str) -> Result<Option<CommitId>> {
        ensure_read_supported(name == "HEAD" || name.starts_with("refs/"))?;
        match self
            .0
            .find_reference(name)
            .and_then(|reference| reference.resolve())
        {
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            reference => Ok(Some(reference?.peel_to_commit()?.id().to_string().into())),
        }
    }

    /// The full name of the ref that HEAD points to, or `None` if HEAD is detached.
    pub(super) fn read_head_ref(&self) -> Result<Option<String>> {
        let head = self.0.find_reference("HEAD")?;
        let Some(name) = head.symbolic_target()? else {
            return Ok(None);
        };
        // Git follows a chain of symbolic refs to its end.
        ensure_read_supported(self.0.find_reference(name)?.target().is_some())?;
        Ok(Some(name.to_owned()))
    }

    /// The refs at or below `prefix`, sorted by name.
    pub(super) fn list_refs(&self, prefix: &str) -> Result<Vec<(String, CommitId)>> {
        ensure_read_supported(Reference::is_valid_name(prefix.trim_end_matches('/')))?;
        let mut refs = BTreeMap::new();
        for reference in self.0.references_glob(&format!("{prefix}*"))? {
            let reference = reference?;
            let name = reference.name()?;
            let suffix = name.trim_prefix(prefix);
            if prefix.ends_with('/') || suffix.is_empty() || suffix.starts_with('/') {
                let target = reference.resolve()?.target();
                refs.extend(target.map(|id| (name.to_owned(), id.to_string().into())));
            }
        }
        Ok(refs.into_iter().collect())
    }

    pub(super) fn read_commit_info(&self, commit: &CommitId) -> Result<CommitInfo> {
        let commit = self.find_commit(commit)?;
        Ok(CommitInfo {
            tree: commit.tree_id().to_string().into(),
            time: commit.time().seconds().to_string(),
        })
    }

    pub(super) fn read_message(&self, commit: &CommitId) -> Result<String> {
        let commit = self.find_commit(commit)?;
        // Git converts a message in another encoding to UTF-8.
        ensure_read_supported(commit.message_encoding()?.is_none())?;
        Ok(decode_text(commit.message_raw_bytes().trim_ascii_end()))
    }

    pub(super) fn read_blob(&self, blob: &str) -> Result<Vec<u8>> {
        Ok(self.find_object(blob)?.peel_to_blob()?.content().to_vec())
    }

    /// The object id at each of `paths` that exists in the tree or commit `tree`.
    pub(super) fn find_entries(
        &self,
        tree: &str,
        paths: &BTreeSet<&PathBuf>,
    ) -> Result<BTreeMap<PathBuf, String>> {
        let tree = self.find_tree(tree)?;
        let mut objects = BTreeMap::new();
        for path in paths {
            let object = find_entry(&tree, path)?;
            objects.extend(object.map(|object| (path.to_path_buf(), object)));
        }
        Ok(objects)
    }

    /// The object id at `path` in `commit`.
    pub(super) fn find_path(&self, commit: &CommitId, path: &str) -> Result<Option<String>> {
        find_entry(&self.find_tree(commit.as_str())?, Path::new(path))
    }

    /// The unified diff between the trees or commits `from` and `to`.
    pub(super) fn format_patch(&self, from: &str, to: &str) -> Result<Vec<u8>> {
        let mut options = DiffOptions::new();
        options.old_prefix("a/")?.new_prefix("b/")?;
        options.indent_heuristic(true).include_typechange(true);
        let diff = self.0.diff_tree_to_tree(
            Some(&self.find_tree(from)?),
            Some(&self.find_tree(to)?),
            Some(&mut options),
        )?;
        // libgit2 scores renames differently from git.
        ensure_read_supported(
            !(has_status(&diff, Delta::Added) && has_status(&diff, Delta::Deleted)),
        )?;
        for delta in diff.deltas() {
            ensure_read_supported(self.has_git_format(&delta)?)?;
        }
        let mut patch = Vec::new();
        let mut paths_with_hunks = BTreeSet::new();
        diff.print(DiffFormat::Patch, |delta, _, line| {
            if line.origin_value() == DiffLineType::HunkHeader {
                paths_with_hunks.insert(delta.new_file().path().map(Path::to_owned));
            }
            if let origin @ (' ' | '+' | '-') = line.origin() {
                patch.push(origin as u8);
            }
            patch.extend(line.content());
            true
        })?;
        // The headers differ for a file without hunks, such as an empty one.
        ensure_read_supported(paths_with_hunks.len() == diff.deltas().len())?;
        Ok(patch)
    }

    /// Whether libgit2 formats `delta` as git does. They differ in quoting paths, in type changes,
    /// in submodules and in diff drivers.
    fn has_git_format(&self, delta: &DiffDelta) -> Result<bool> {
        let files = [delta.old_file(), delta.new_file()];
        let Some(path) = files[1].path() else {
            return Ok(false);
        };
        let is_unquoted = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\!".contains(byte);
        let attribute = (self.0).get_attr_bytes(path, "diff", AttrCheckFlags::FILE_THEN_INDEX)?;
        Ok(attribute.is_none()
            && delta.status() != Delta::Typechange
            && files.iter().all(|file| file.mode() != FileMode::Commit)
            && path.as_os_str().as_encoded_bytes().iter().all(is_unquoted))
    }

    fn find_object(&self, id: &str) -> Result<Object<'_>> {
        let oid = git2::Oid::from_str_ext(id, self.0.object_format())?;
        // libgit2 pads an abbreviated id with zeros, so the lookup fails for one.
        self.0.find_object(oid, None)
    }

    fn find_commit(&self, commit: &CommitId) -> Result<Commit<'_>> {
        self.find_object(commit.as_str())?.peel_to_commit()
    }

    fn find_tree(&self, id: &str) -> Result<Tree<'_>> {
        self.find_object(id)?.peel_to_tree()
    }
}

fn find_entry(tree: &Tree, path: &Path) -> Result<Option<String>> {
    // Only git resolves an empty path, `.` and `..`.
    let is_normal = |component| matches!(component, Component::Normal(_));
    ensure_read_supported(path.file_name().is_some() && path.components().all(is_normal))?;
    match tree.get_path(path) {
        // A subtree that a partial clone lacks has the class `Odb`.
        Err(error) if (error.code(), error.class()) == (ErrorCode::NotFound, ErrorClass::Tree) => {
            Ok(None)
        }
        entry => Ok(Some(entry?.id().to_string())),
    }
}

fn has_status(diff: &Diff, status: Delta) -> bool {
    diff.deltas().any(|delta| delta.status() == status)
}

/// Fails unless `is_supported`, so that the caller runs the `git` program.
fn ensure_read_supported(is_supported: bool) -> Result<()> {
    let error = || Error::from_str("this read requires the git program");
    is_supported.then_some(()).ok_or_else(error)
}
