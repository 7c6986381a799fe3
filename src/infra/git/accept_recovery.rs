//! The write-ahead log of an accept, and rollback after a crash of both the engine and git.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::{kill, killpg};
use nix::unistd::{Pid, getpgrp};

use super::commits::ScratchIndex;
use super::error::{Error, Result, WithPath};
use super::files::resolve_git_dir;
use super::index_lock::IndexLock;
use super::repo::Repo;
use super::status::{ABSENT_MODE, GITLINK, RawDiffEntry};
use super::{crash_cleanup, files};
use crate::base::id::CommitId;

/// Git acquires a ref's locks within this duration after it starts, including retries.
const LOCK_ACQUISITION_WINDOW: Duration = Duration::from_secs(5);

/// The log of the accept in progress in one checkout. It holds a lock that excludes other accepts.
pub(super) struct AcceptLog {
    directory: PathBuf,
    _lock_file: File,
}

#[derive(Clone, Copy)]
pub(super) enum AcceptStage {
    /// Git is writing the checkout's files.
    Files,
    /// Git is moving the branch or the detached HEAD.
    Reference,
}

struct RefUpdate {
    reference: String,
    from: CommitId,
    to: CommitId,
    /// The process group of the engine that started the update, and of its git process.
    process_group: Pid,
}

impl RefUpdate {
    /// Whether git is still running after its engine exited. If the group's leader is alive, the
    /// group is either this engine's or an unrelated one with a reused id.
    fn is_git_running(&self) -> bool {
        kill(self.process_group, None).is_err() && killpg(self.process_group, None).is_ok()
    }
}

impl AcceptLog {
    pub(super) fn open_log(repo: &Repo, checkout: &Path) -> Result<Self> {
        let path = repo.get_common_dir().join("cantata/accept.lock");
        files::create_parent(&path)?;
        let lock_file = File::create(&path).with_path(&path)?;
        lock_file.lock().with_path(&path)?;
        let directory = get_log_directory(checkout);
        fs::create_dir_all(&directory).with_path(&directory)?;
        Ok(Self {
            directory,
            _lock_file: lock_file,
        })
    }

    pub(super) fn get_directory(&self) -> &Path {
        &self.directory
    }

    /// Logs the start of `stage`. The entry is synced to disk before this returns.
    pub(super) fn begin_stage(
        &self,
        stage: AcceptStage,
        reference: &str,
        from: &CommitId,
        to: &CommitId,
    ) -> Result<()> {
        let file = self.get_stage_path(stage);
        files::write_file(
            &file,
            format!("{reference} {from} {to} {}\n", getpgrp()).as_bytes(),
        )?;
        files::sync_path(&file)?;
        files::sync_path(&self.directory)
    }

    pub(super) fn end_stage(&self, stage: AcceptStage) -> Result<()> {
        files::remove_path(&self.get_stage_path(stage))
    }

    fn find_unfinished_update(&self) -> Option<RefUpdate> {
        self.read_stage(AcceptStage::Files)
            .or(self.read_stage(AcceptStage::Reference))
    }

    fn read_stage(&self, stage: AcceptStage) -> Option<RefUpdate> {
        let text = fs::read_to_string(self.get_stage_path(stage)).ok()?;
        let fields: Vec<&str> = text.strip_suffix('\n')?.split(' ').collect();
        let [reference, from, to, group] = fields[..] else {
            return None;
        };
        Some(RefUpdate {
            reference: reference.to_owned(),
            from: from.into(),
            to: to.into(),
            process_group: Pid::from_raw(group.parse().ok()?),
        })
    }

    fn get_stage_path(&self, stage: AcceptStage) -> PathBuf {
        self.directory.join(match stage {
            AcceptStage::Files => "files",
            AcceptStage::Reference => "reference",
        })
    }
}

impl Drop for AcceptLog {
    fn drop(&mut self) {
        if self.find_unfinished_update().is_none() {
            // If removal fails, the next accept only has to read the directory again.
            let _ = files::remove_path(&self.directory);
        }
    }
}

fn get_log_directory(checkout: &Path) -> PathBuf {
    resolve_git_dir(checkout).join("cantata-accept")
}

impl Repo {
    /// Rolls back an interrupted accept onto `branch`, or onto this checkout's HEAD: removes its
    /// locks and restores the files that it wrote. The user's edits are preserved.
    ///
    /// A file that the user truncated is indistinguishable from a partial write, so such files are
    /// first saved under `rescue_prefix`. Returns that ref.
    pub fn undo_interrupted_accept(
        &self,
        branch: Option<&str>,
        rescue_prefix: &str,
    ) -> Result<Option<String>> {
        let branch_checkout = branch
            .map(|name| self.find_branch_checkout(name))
            .transpose()?;
        let checkout = branch_checkout.flatten();
        let checkout = checkout.as_deref().unwrap_or(self.get_checkout());
        if !files::path_exists(&get_log_directory(checkout)) {
            return Ok(None);
        }
        let log = AcceptLog::open_log(self, checkout)?;
        if let Some(RefUpdate {
            process_group: group,
            ..
        }) = log
            .find_unfinished_update()
            .filter(RefUpdate::is_git_running)
        {
            return Err(Error::Locked(format!(
                "the git of an earlier accept is still running in process group {group}"
            )));
        }
        let index = IndexLock::acquire_lock(self, checkout, log.get_directory())?;
        if let Some(update) = log.read_stage(AcceptStage::Reference) {
            self.remove_ref_locks(
                checkout,
                &update,
                &log.get_stage_path(AcceptStage::Reference),
            )?;
            log.end_stage(AcceptStage::Reference)?;
        }
        let Some(update) = log.read_stage(AcceptStage::Files) else {
            return Ok(None);
        };
        let head = index.build_git_command(&["rev-parse", "-q", "--verify", "HEAD"]);
        // If HEAD is at any other commit, the user has already repaired the checkout.
        let saved_ref = if head.read_optional_stdout()?.as_deref() == Some(update.from.as_str()) {
            self.roll_back_files(checkout, &index, &update, rescue_prefix)?
        } else {
            None
        };
        log.end_stage(AcceptStage::Files)?;
        Ok(saved_ref)
    }

    /// Removes the lock files of `update` if all were created at its start, contain only the value
    /// that it writes, and are not released within the grace period.
    fn remove_ref_locks(&self, checkout: &Path, update: &RefUpdate, log_path: &Path) -> Result<()> {
        let get_mtime = |file: &Path| file.metadata().and_then(|metadata| metadata.modified());
        let start_time = get_mtime(log_path).with_path(log_path)?;
        let git_dir = resolve_git_dir(checkout);
        let mut locks = vec![
            (git_dir.join("HEAD.lock"), &update.to),
            (git_dir.join("ORIG_HEAD.lock"), &update.from),
        ];
        if update.reference != "HEAD" {
            let lock = format!("{}.lock", update.reference);
            locks.push((self.get_common_dir().join(lock), &update.to));
        }
        locks.retain(|(lock, _)| files::path_exists(lock));
        let is_from_update = |(lock, commit): &(PathBuf, &CommitId)| {
            get_mtime(lock).is_ok_and(|time| {
                (start_time..start_time + LOCK_ACQUISITION_WINDOW).contains(&time)
            }) && fs::read_to_string(lock)
                .is_ok_and(|text| ["", commit.as_str()].contains(&text.trim_end()))
        };
        if locks.iter().all(is_from_update) {
            crash_cleanup::remove_stale_locks(locks.iter().map(|(lock, _)| lock.as_path()))?;
        }
        Ok(())
    }

    fn roll_back_files(
        &self,
        checkout: &Path,
        index: &IndexLock,
        RefUpdate { from, to, .. }: &RefUpdate,
        rescue_prefix: &str,
    ) -> Result<Option<String>> {
        let status = self.read_tracked_status(checkout)?;
        let dirty_entries: HashMap<&Path, _> = status
            .tracked
            .iter()
            .map(|entry| (&*entry.path, entry))
            .collect();
        let mut changes = self.diff_commits(from, to)?;
        changes.retain(|change| match dirty_entries.get(&*change.path) {
            Some(entry) => !entry.staged,
            None => [ABSENT_MODE, GITLINK].contains(&&*change.old_mode),
        });
        let mut fully_written = Vec::new();
        let mut partially_written = Vec::new();
        for change in &changes {
            let path = change.path.as_path();
            let file = checkout.join(&change.path);
            if [ABSENT_MODE, GITLINK].contains(&&*change.new_mode)
                || files::find_blocking_ancestor(checkout, path).is_some()
                || !files::path_exists(&file)
                || files::is_directory(&file)
            {
                continue;
            }
            if self.matches_new_version(checkout, change)? {
                fully_written.push(path);
            } else if self.is_partially_written(checkout, change, to)? {
                partially_written.push(path);
            }
        }
        let saved_ref = (!partially_written.is_empty())
            .then(|| self.back_up_files(checkout, &partially_written, from, rescue_prefix))
            .transpose()?;
        for path in fully_written.iter().chain(&partially_written) {
            files::remove_path(&checkout.join(path))?;
        }
        let mut missing_paths = Vec::new();
        for RawDiffEntry { path, .. } in &changes {
            if files::find_blocking_ancestor(checkout, path).is_none()
                && files::list_files_recursively(checkout, path)?.is_empty()
            {
                missing_paths.push(path.as_path());
            }
        }
        index.check_out_files(missing_paths)?;
        Ok(saved_ref)
    }

    /// Whether the file of `change` contains a prefix of its content in `to`, optionally followed
    /// by the zero bytes that a power failure leaves.
    fn is_partially_written(
        &self,
        checkout: &Path,
        change: &RawDiffEntry,
        to: &CommitId,
    ) -> Result<bool> {
        let file = checkout.join(&change.path);
        let actual = match fs::read_link(&file) {
            Ok(target) => target.into_os_string().into_vec(),
            Err(_) => fs::read(&file).with_path(&file)?,
        };
        let zero_count = actual.iter().rev().take_while(|byte| **byte == 0).count();
        let mut object = OsString::from(format!("{to}:"));
        object.push(&change.path);
        let command = self.build_git_command_in(checkout, &["cat-file", "--filters"]);
        let expected = command.args([object]).read_stdout()?;
        Ok(expected.starts_with(&actual[..actual.len() - zero_count]))
    }

    /// Saves the files `paths` of `checkout` as a commit on `base`, and returns its ref.
    fn back_up_files(
        &self,
        checkout: &Path,
        paths: &[&Path],
        base: &CommitId,
        rescue_prefix: &str,
    ) -> Result<String> {
        let checkout_repo = Self::from_paths(
            self.spawner.clone(),
            checkout.to_owned(),
            self.get_common_dir().to_owned(),
        );
        let index = ScratchIndex::new(&checkout_repo)?;
        index
            .build_git_command(&["read-tree", base.as_str()])
            .run_command()?;
        let add = index.build_git_command(&["update-index", "--add", "--replace", "-z", "--stdin"]);
        add.with_input_paths(paths).run_command()?;
        let tree = index
            .build_git_command(&["write-tree"])
            .read_trimmed_stdout()?
            .into();
        self.pin_commit(rescue_prefix, &self.create_snapshot_commit(&tree, base)?)
    }
}
