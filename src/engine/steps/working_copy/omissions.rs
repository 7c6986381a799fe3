//! Maintains the list of a task's changes that its commit would not contain.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::id::{CommitId, TreeId};
use crate::domain::plan::Task;
use crate::domain::run::OmittedFile;
use crate::infra::git;
use crate::infra::git::{
    DeclaredFiles, FILE_SIZE_LIMIT, MergeResult, Omission, OmissionCause, Omissions, Repo,
};

/// The content of [`OmittedFile::fingerprint`], as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Fingerprint {
    /// The paths involved, each with its object in the task's tree. A change to one of them
    /// resolves the omission.
    objects: BTreeMap<String, Option<String>>,
    /// For a conflict, the commit of the task's work that was merged.
    merged_work: Option<CommitId>,
    backup: Option<String>,
}

impl Fingerprint {
    fn from_omitted_file(file: &OmittedFile) -> Self {
        serde_json::from_str(file.fingerprint.as_deref().unwrap_or_default()).unwrap_or_default()
    }

    fn to_json(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}

/// The objects that a tree has at some paths.
struct TreeObjects(BTreeMap<PathBuf, String>);

impl TreeObjects {
    /// Reads `paths`, and those in the fingerprints of `files`.
    fn read_from_tree<'a>(
        repo: &Repo,
        tree: &TreeId,
        files: &[OmittedFile],
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> git::Result<Self> {
        let fingerprint_paths = (files.iter())
            .flat_map(|file| Fingerprint::from_omitted_file(file).objects.into_keys());
        let paths: BTreeSet<PathBuf> = fingerprint_paths
            .map(PathBuf::from)
            .chain(paths.cloned())
            .collect();
        repo.find_objects(tree.as_str(), &paths).map(Self)
    }

    fn select_paths(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> BTreeMap<String, Option<String>> {
        let find_object = |path: &Path| (path.display().to_string(), self.0.get(path).cloned());
        paths
            .into_iter()
            .map(|path| find_object(path.as_ref()))
            .collect()
    }
}

pub(super) fn get_declared_files(task: Task) -> DeclaredFiles {
    DeclaredFiles {
        roots: task.list_file_roots(),
        covers: Box::new(move |path| task.declares_file(&path.to_string_lossy())),
    }
}

/// Returns `files` updated for the merge of `work` into the worktree.
pub(super) fn update_after_merge(
    repo: &Repo,
    mut files: Vec<OmittedFile>,
    work: &CommitId,
    merge_result: &MergeResult,
) -> git::Result<Vec<OmittedFile>> {
    // This merge replaces an earlier one of the same work.
    files.retain(|file| Fingerprint::from_omitted_file(file).merged_work.as_ref() != Some(work));
    let conflicts = &merge_result.unmarked_conflicts;
    let objects =
        TreeObjects::read_from_tree(repo, &merge_result.tree, &files, conflicts.iter().flatten())?;
    for file in &mut files {
        // Another task's changes to these paths do not resolve the omission.
        let mut fingerprint = Fingerprint::from_omitted_file(file);
        fingerprint.objects = objects.select_paths(fingerprint.objects.keys());
        file.fingerprint = fingerprint.to_json();
    }
    for paths in conflicts {
        let fingerprint = Fingerprint {
            objects: objects.select_paths(paths),
            merged_work: Some(work.clone()),
            backup: None,
        };
        let task_objects = repo.find_objects(work.as_str(), paths)?;
        let Some(path) = task_objects.keys().next().or(paths.first()) else {
            continue;
        };
        let task_version_hint = if task_objects.contains_key(path) {
            let object = format!("{}:{}", work.to_short_hash(), path.display());
            format!(
                "`git show {}` prints its version",
                shell_words::quote(&object)
            )
        } else {
            "it deleted the file".to_owned()
        };
        let other_paths = paths.iter().filter(|other| *other != path);
        let other_paths: String = other_paths
            .map(|other_path| format!(", as is {}", other_path.display()))
            .collect();
        files.push(OmittedFile {
            path: path.display().to_string(),
            reason: format!(
                "It is in a merge conflict without markers{other_paths}, and has not been changed \
                 since. HEAD has what landed. As for this task, {task_version_hint}. Edit or delete the \
                 file to resolve the conflict."
            ),
            fingerprint: fingerprint.to_json(),
        });
    }
    Ok(files)
}

/// Returns `files` updated for the save of the worktree as `tree`.
pub(super) fn update_after_save(
    repo: &Repo,
    mut files: Vec<OmittedFile>,
    tree: &TreeId,
    omissions: &Omissions,
) -> git::Result<Vec<OmittedFile>> {
    let omitted_paths = omissions.found.iter().map(|omission| &omission.path);
    let objects = TreeObjects::read_from_tree(repo, tree, &files, omitted_paths.clone())?;
    let omitted_paths: BTreeSet<&Path> = omitted_paths.map(PathBuf::as_path).collect();
    files.retain(|file| {
        let fingerprint = Fingerprint::from_omitted_file(file);
        fingerprint.objects == objects.select_paths(fingerprint.objects.keys())
            && !omitted_paths.contains(Path::new(&file.path))
            && (fingerprint.merged_work.is_some() || !omissions.resolved.contains(&file.path))
    });
    files.extend(omissions.found.iter().map(|omission| {
        let fingerprint = Fingerprint {
            objects: objects.select_paths([&omission.path]),
            merged_work: None,
            backup: (omission.backup.as_ref()).map(|path| path.display().to_string()),
        };
        OmittedFile {
            path: omission.path.display().to_string(),
            reason: describe_omission(omission),
            fingerprint: fingerprint.to_json(),
        }
    }));
    Ok(files)
}

fn describe_omission(omission: &Omission) -> String {
    const FORCE_ADD: &str = "To include it, run `git add -f` on it in `cantata shell`.";
    let reason = match &omission.cause {
        OmissionCause::Ignored => format!("Git ignores it. {FORCE_ADD}"),
        OmissionCause::Cache => {
            format!("Git ignores it, and it is in a cache or an output of setup. {FORCE_ADD}")
        }
        OmissionCause::Secret => format!("Git ignores it, and it may hold a secret. {FORCE_ADD}"),
        OmissionCause::Duplicate => {
            "It duplicates a file in `copy`. To include it, write it without that file's values."
                .to_owned()
        }
        OmissionCause::UserFile => {
            "Git ignores it, and the checkout has its own version. Make the edit there by hand."
                .to_owned()
        }
        OmissionCause::TooLarge => format!(
            "It is over {} MB. To include it, run `git lfs track` on it in `cantata shell`, and \
             copy it back.",
            FILE_SIZE_LIMIT / 1_000_000
        ),
        OmissionCause::SubmoduleEdit => {
            "It is an uncommitted change in a submodule. To include it, commit it there and push."
                .to_owned()
        }
        OmissionCause::UnpushedCommit(commit) => format!(
            "The submodule moves to commit {}, which no remote is known to have. Push that \
             commit, then approve: the submodule's new commit id lands.",
            commit.to_short_hash()
        ),
    };
    match &omission.backup {
        Some(backup) => format!("{reason} Its content is kept at {}", backup.display()),
        None => reason,
    }
}
