//! Fast-forwards the user's branch and updates its checkout.

mod presence;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::accept_recovery::{AcceptLog, AcceptStage};
use super::error::{Error, Result};
use super::files;
use super::files::resolve_git_dir;
use super::index_lock::IndexLock;
use super::repo::Repo;
use super::status::{ABSENT_MODE, GITLINK, GitStatus, RawDiffEntry, STATUS_ARGS, parse_raw_diff};
use crate::base::id::CommitId;

const MAX_ATTEMPTS: usize = 8;

impl Repo {
    /// Fast-forwards `branch` to `to`. Succeeds if the branch already contains that commit.
    ///
    /// A checkout of the branch is updated, and keeps its unrelated edits. If that would overwrite
    /// uncommitted changes, nothing is modified.
    pub fn fast_forward_branch(&self, branch: &str, to: &CommitId) -> Result<()> {
        retry_operation_if_killed(|| self.try_fast_forward_branch(branch, to))
    }

    fn try_fast_forward_branch(&self, branch: &str, to: &CommitId) -> Result<()> {
        let branch_info = self.find_branch(branch, None)?;
        let branch_info = branch_info.ok_or_else(|| Error::NoBranch(branch.to_owned()))?;
        if self.is_ancestor(to, &branch_info.tip)? {
            return Ok(());
        }
        self.ensure_branch_not_rebasing(branch)?;
        if !self.is_ancestor(&branch_info.tip, to)? {
            return Err(Error::NotFastForward);
        }
        let tip = &branch_info.tip;
        let reference = format!("refs/heads/{branch}");
        let dir = branch_info
            .checkout
            .as_deref()
            .unwrap_or(self.get_checkout());
        let log = AcceptLog::open_log(self, dir)?;
        // Another run's accept may have moved the branch before the lock was acquired.
        if self.resolve_revision(&reference)?.as_ref() != Some(tip) {
            return Err(Error::NotFastForward);
        }
        let mut instructions = format!("update {reference}\0{to}\0{tip}\0");
        if let Some(checkout) = &branch_info.checkout {
            self.ensure_no_operation_in_progress(checkout, branch)?;
            self.update_checkout(checkout, &log, tip, to)?;
            instructions += &format!("update ORIG_HEAD\0{tip}\0\0");
        }
        log.begin_stage(AcceptStage::Reference, &reference, tip, to)?;
        let update = self.build_git_command_in(dir, &["update-ref", "-m", "cantata: accept"]);
        let result = update
            .args(["--stdin", "-z"])
            .with_input(instructions)
            .run_command();
        result.and(log.end_stage(AcceptStage::Reference))
    }

    /// Fast-forwards this checkout's detached HEAD to `to`, with the same checks as for a branch.
    pub fn fast_forward_head(&self, to: &CommitId) -> Result<()> {
        retry_operation_if_killed(|| self.try_fast_forward_head(to))
    }

    fn try_fast_forward_head(&self, to: &CommitId) -> Result<()> {
        let checkout = self.get_checkout();
        let log = AcceptLog::open_log(self, checkout)?;
        let (None, Some(tip)) = self.read_head().map(|head| (head.branch, head.commit))? else {
            return Err(Error::NotFastForward);
        };
        if !self.is_ancestor(&tip, to)? {
            return Err(Error::NotFastForward);
        }
        self.ensure_no_operation_in_progress(checkout, "HEAD")?;
        self.update_checkout(checkout, &log, &tip, to)?;
        log.begin_stage(AcceptStage::Reference, "HEAD", &tip, to)?;
        let update =
            self.build_git_command(&["update-ref", "--no-deref", "-m", "cantata: accept", "HEAD"]);
        let result = update.args([to.as_str(), tip.as_str()]).run_command();
        result.and(log.end_stage(AcceptStage::Reference))
    }

    /// Fails if the checkout of `branch` cannot currently be updated from `from` to `to`. If `branch`
    /// is `None`, that is this checkout. Modifies nothing.
    pub fn ensure_checkout_updatable(
        &self,
        branch: Option<&str>,
        from: &CommitId,
        to: &CommitId,
    ) -> Result<()> {
        let checkout = match branch {
            Some(branch) => {
                self.ensure_branch_not_rebasing(branch)?;
                self.find_branch(branch, None)?
                    .and_then(|found| found.checkout)
            }
            None => Some(self.get_checkout().to_owned()),
        };
        let Some(checkout) = checkout else {
            return Ok(());
        };
        self.ensure_no_operation_in_progress(&checkout, branch.unwrap_or("HEAD"))?;
        let changes = self.diff_commits(from, to)?;
        self.ensure_no_overwrite(&checkout, &changes)?;
        ensure_directories_writable(&checkout, &changes)
    }

    fn ensure_no_operation_in_progress(&self, checkout: &Path, branch: &str) -> Result<()> {
        let create_error = |operation| {
            let branch = branch.to_owned();
            Err(Error::InProgress { operation, branch })
        };
        if resolve_git_dir(checkout).join("rebase-apply").exists() {
            return create_error("`git am`");
        }
        if resolve_git_dir(checkout).join("rebase-merge").exists() {
            return create_error("rebase");
        }
        for (marker, operation) in [
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ] {
            let query =
                self.build_git_command_in(checkout, &["rev-parse", "-q", "--verify", marker]);
            if query.read_optional_stdout()?.is_some() {
                return create_error(operation);
            }
        }
        Ok(())
    }

    fn update_checkout(
        &self,
        checkout: &Path,
        log: &AcceptLog,
        from: &CommitId,
        to: &CommitId,
    ) -> Result<()> {
        let range = [from.as_str(), to.as_str()];
        let changes = self.diff_commits(from, to)?;
        let already_updated = self.ensure_no_overwrite(checkout, &changes)?;
        ensure_directories_writable(checkout, &changes)?;
        let index = IndexLock::acquire_lock(self, checkout, log.get_directory())?;
        let build_command = |args| index.build_git_command(args);
        if !already_updated.is_empty() {
            build_command(&["update-index", "--add", "--remove", "--replace", "-z"])
                .args(["--stdin"])
                .with_input_paths(already_updated)
                .run_command()?;
        }
        build_command(&["update-index", "-q", "--unmerged", "--refresh"])
            .run_with_allowed_codes(&[1])?;
        match build_command(&["read-tree", "-m", "-u", "--dry-run"])
            .args(range)
            .run_command()
        {
            // Git also detects the edits that an assume-unchanged bit hides from `status`.
            Err(Error::Failed { message, .. }) if message.contains("' not uptodate") => {
                let names = message.lines().filter_map(|line| {
                    let (name, _) = line
                        .split_once("Entry '")?
                        .1
                        .rsplit_once("' not uptodate")?;
                    Some(name.to_owned())
                });
                Err(Error::WouldOverwrite(names.collect()))
            }
            result => result,
        }?;
        log.begin_stage(AcceptStage::Files, "HEAD", from, to)?;
        let result = build_command(&["read-tree", "-m", "-u"])
            .args(range)
            .run_command();
        match &result {
            Ok(()) => index.commit_index()?,
            Err(error) if is_partial_write_error(error) => {
                retry_operation_if_killed(|| restore_files(checkout, &index, &changes))?;
            }
            Err(_) => {}
        }
        result.and(log.end_stage(AcceptStage::Files))
    }

    pub(super) fn diff_commits(&self, from: &CommitId, to: &CommitId) -> Result<Vec<RawDiffEntry>> {
        let diff = self.build_git_command(&["diff-tree", "-r", "-z", "--raw", "--no-renames"]);
        Ok(parse_raw_diff(&diff.args([from.as_str(), to.as_str()]).read_stdout()?).0)
    }

    pub(super) fn read_tracked_status(&self, checkout: &Path) -> Result<GitStatus> {
        let status = self.build_git_command_in(checkout, STATUS_ARGS);
        GitStatus::from_command(status.args(["-uno", "--ignore-submodules=all"]))
    }

    /// Fails if `changes` would overwrite uncommitted changes. Returns the files that already have
    /// their new content, as after an interrupted update.
    fn ensure_no_overwrite<'a>(
        &self,
        checkout: &Path,
        changes: &'a [RawDiffEntry],
    ) -> Result<Vec<&'a Path>> {
        let status = self.read_tracked_status(checkout)?;
        let dirty_entries: HashMap<&Path, _> = status
            .tracked
            .iter()
            .map(|entry| (&*entry.path, entry))
            .collect();
        // Compare inodes, since a case-insensitive file system has several names for one file.
        let get_inode = |path: &Path| Some(checkout.join(path).symlink_metadata().ok()?.ino());
        let deleted_inodes: HashSet<u64> = changes
            .iter()
            .filter(|change| change.new_mode == ABSENT_MODE)
            .filter_map(|change| get_inode(&change.path))
            .collect();

        let mut blocking_paths = BTreeSet::<PathBuf>::new();
        let mut already_updated = Vec::new();
        for change in changes {
            let path = change.path.as_path();
            let mut obstacles = Vec::new();
            if let Some(entry) = dirty_entries.get(path) {
                if entry.staged && entry.index_object != change.new_object {
                    blocking_paths.insert(path.to_owned());
                    continue;
                }
                obstacles.push(path.to_owned());
            } else if change.old_mode == ABSENT_MODE || change.old_mode == GITLINK {
                obstacles = match files::find_blocking_ancestor(checkout, path) {
                    Some(obstacle) => vec![obstacle.to_owned()],
                    // Git does not modify a submodule's directory unless a file replaces it.
                    None if [GITLINK, ABSENT_MODE].contains(&&*change.new_mode)
                        && files::is_directory(&checkout.join(path)) =>
                    {
                        Vec::new()
                    }
                    None => files::list_files_recursively(checkout, path)?,
                };
                obstacles.retain(|obstacle| {
                    !get_inode(obstacle).is_some_and(|inode| deleted_inodes.contains(&inode))
                });
            }
            if obstacles == [path] && self.matches_new_version(checkout, change)? {
                already_updated.push(path);
            } else {
                blocking_paths.extend(obstacles);
            }
        }
        if blocking_paths.is_empty() {
            return Ok(already_updated);
        }
        let names = blocking_paths.iter().map(|path| path.display().to_string());
        Err(Error::WouldOverwrite(names.collect()))
    }

    pub(super) fn matches_new_version(
        &self,
        checkout: &Path,
        change: &RawDiffEntry,
    ) -> Result<bool> {
        let Ok(metadata) = checkout.join(&change.path).symlink_metadata() else {
            return Ok(change.new_mode == ABSENT_MODE);
        };
        let is_executable = metadata.mode() & 0o100 != 0;
        let mode = if is_executable { "100755" } else { "100644" };
        let hash_command = self.build_git_command_in(checkout, &["hash-object", "--"]);
        Ok(metadata.is_file()
            && change.new_mode == mode
            && hash_command.args([&change.path]).read_trimmed_stdout()? == change.new_object)
    }
}

/// Fails if a parent directory of `changes` is not writable, since git would still write the other
/// files. Containers often leave directories owned by root.
fn ensure_directories_writable(checkout: &Path, changes: &[RawDiffEntry]) -> Result<()> {
    let parents = changes.iter().filter_map(|change| change.path.parent());
    for parent in BTreeSet::from_iter(parents) {
        let parent = checkout.join(parent);
        let directory = parent
            .ancestors()
            .find(|directory| files::is_directory(directory));
        if let Some(directory) = directory.filter(|path| access(*path, AccessFlags::W_OK).is_err())
        {
            return Err(Error::Unwritable(directory.to_owned()));
        }
    }
    Ok(())
}

/// Restores the files of `changes` from `index`, after an update that may have partially written
/// them. None had uncommitted changes before the update.
fn restore_files(checkout: &Path, index: &IndexLock, changes: &[RawDiffEntry]) -> Result<()> {
    let list_paths = || changes.iter().map(|change| change.path.as_path());
    for path in list_paths() {
        let file = checkout.join(path);
        if files::find_blocking_ancestor(checkout, path).is_none() && !files::is_directory(&file) {
            files::remove_path(&file)?;
        }
    }
    index.check_out_files(list_paths())
}

/// Whether `error` occurred after git started to write files, as on a full disk.
fn is_partial_write_error(error: &Error) -> bool {
    let patterns = [
        "unable to write",
        "unable to create",
        "unable to unlink",
        "cannot create",
        "write error",
        "smudge filter",
    ];
    match error {
        Error::Failed { message, .. } => patterns.iter().any(|pattern| message.contains(pattern)),
        _ => matches!(error, Error::Killed(_)),
    }
}

/// Retries `operation` if git is killed by a signal, so that the checkout is not left partially
/// updated. Makes at most `MAX_ATTEMPTS` attempts.
fn retry_operation_if_killed(operation: impl Fn() -> Result<()>) -> Result<()> {
    (1..MAX_ATTEMPTS)
        .map(|_| operation())
        .find(|result| !matches!(result, Err(Error::Killed(_))))
        .unwrap_or_else(&operation)
}
