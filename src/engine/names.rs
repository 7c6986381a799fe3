//! Builds the names of the engine's refs, worktree owners and directories.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::base::fs::{DEFAULT_MODE, replace_file_without_sync};
use crate::base::id::{RunId, TaskId, to_slug};
use crate::infra::git::Repo;
use crate::ipc::journal::RunStore;
use crate::ipc::{ErrorCode, UserError};

pub(super) const REF_PREFIX: &str = "refs/cantata";
pub(super) const BRANCH_PREFIX: &str = "refs/heads/cantata";
/// The ref prefix for work found in a worktree that belongs to no run. It cannot collide with a run
/// id, because slugs contain no underscore.
pub(super) const ORPHAN_REF_PREFIX: &str = "refs/cantata/_rescued";
/// The FIFO in the data directory on which sandboxed programs report blocked attempts.
pub(super) const BLOCKED_ATTEMPTS_PIPE: &str = "attempts";
/// The file that associates a repository's git directory with its data directory. Both directories
/// contain a copy.
const DATA_DIRECTORY_RECORD: &str = "data-folder.json";

pub(super) fn format_run_prefix(run: &RunId) -> String {
    format!("{REF_PREFIX}/{run}")
}

/// The ref prefix for the saved versions of a task's work. These refs expire after the task is
/// accepted.
pub(super) fn format_work_prefix(run: &RunId, task: &TaskId) -> String {
    format!("{REF_PREFIX}/{run}/tasks/{}", task.to_slug())
}

/// The ref prefix for other content that was saved before being overwritten. These refs never
/// expire.
pub(super) fn format_rescue_prefix(run: &RunId) -> String {
    format!("{REF_PREFIX}/{run}/rescued")
}

/// The prefix of the refs that only protect a run's commits from `git gc`.
pub(super) fn format_pin_prefix(run: &RunId) -> String {
    format!("{REF_PREFIX}/{run}/pins")
}

/// Whether `reference` is below the pin prefix of any run.
pub(super) fn is_pin(reference: &str) -> bool {
    let run = reference.split('/').nth(2).unwrap_or_default();
    reference.starts_with(&format!("{}/", format_pin_prefix(&run.into())))
}

/// The owner id of the worktree of `task` or, if `task` is `None`, of the run's commit checks.
pub(super) fn format_worktree_owner(run: &RunId, task: Option<&TaskId>) -> String {
    format!(
        "{run}/{}",
        task.map_or_else(|| "_trial".to_owned(), TaskId::to_slug)
    )
}

/// The owner tag of a run's processes, unique across repositories.
pub(super) fn format_process_owner(data_directory: &Path, run: &RunId) -> String {
    format!(
        "{}-{run}",
        data_directory
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
    )
}

/// The directory, outside all worktrees, that holds a run's prompts and its copy of the spec.
pub(super) fn get_prompt_directory(data_directory: &Path, run: &RunId) -> PathBuf {
    data_directory.join("prompts").join(run.as_str())
}

/// Contains the run's own copy of each agent-written document, in a directory named for its task.
pub(super) fn get_document_directory(data_directory: &Path, run: &RunId) -> PathBuf {
    get_prompt_directory(data_directory, run).join("documents")
}

/// The `cantata` subdirectory of the user's data directory, or `None` if there is no home
/// directory.
pub(super) fn get_data_root() -> Option<PathBuf> {
    Some(directories::BaseDirs::new()?.data_dir().join("cantata"))
}

/// Returns the repository's data directory, choosing and recording its path on the first call. A
/// moved repository keeps its directory, and a copied repository is assigned a new one.
pub(super) fn ensure_data_directory(store: &RunStore, repo: &Repo) -> Result<PathBuf, UserError> {
    let record_file = store.get_root().join(DATA_DIRECTORY_RECORD);
    let reusable_record = read_directory_record(&record_file).filter(|(git_dir, directory)| {
        // The data directory's record names its current owner. The record in a restored backup may
        // be stale.
        let owner = read_directory_record(&directory.join(DATA_DIRECTORY_RECORD))
            .map_or(git_dir.clone(), |(owner, _)| owner);
        let relative_path = record_file
            .strip_prefix(repo.get_common_dir())
            .unwrap_or(&record_file);
        let is_owned = read_directory_record(&owner.join(relative_path))
            .is_some_and(|(_, owned_directory)| owned_directory == *directory);
        owner == repo.get_common_dir()
            || !is_owned && directory.parent() == get_data_root().as_deref()
    });
    let directory = match reusable_record {
        Some((_, directory)) => directory,
        None => {
            let root = get_data_root().ok_or_else(|| {
                UserError::new(
                    ErrorCode::Engine,
                    "there is no home directory for worktrees",
                )
                .with_hint("set HOME")
            })?;
            let name = to_slug(
                &repo
                    .get_checkout()
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy(),
            );
            let unique_suffix = uuid::Uuid::new_v4().simple().to_string();
            root.join(format!("{name}-{}", &unique_suffix[..8]))
        }
    };
    let creation_result = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .map(|()| {
            drop(fs::set_permissions(
                &directory,
                PermissionsExt::from_mode(0o700),
            ))
        });
    creation_result.map_err(|error| {
        UserError::new(
            ErrorCode::Engine,
            format!("{}: {error}", directory.display()),
        )
    })?;
    let record = (repo.get_common_dir().to_owned(), directory);
    let json = serde_json::to_vec(&record).map_err(std::io::Error::from)?;
    for record_file in [record.1.join(DATA_DIRECTORY_RECORD), record_file] {
        if read_directory_record(&record_file).as_ref() != Some(&record) {
            replace_file_without_sync(&record_file, &json, DEFAULT_MODE)?;
        }
    }
    Ok(record.1)
}

fn read_directory_record(record_file: &Path) -> Option<(PathBuf, PathBuf)> {
    serde_json::from_slice(&fs::read(record_file).ok()?).ok()
}
