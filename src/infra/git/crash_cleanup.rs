//! Removes the lock files of a git subprocess that was killed, for example by the OOM killer.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::error::Result;
use super::files;

/// The additional lock files of a ref update, relative to a worktree's or the common git directory.
const REF_LOCKS: [&str; 5] = [
    "HEAD.lock",
    "ORIG_HEAD.lock",
    "packed-refs.lock",
    "packed-refs.new",
    "reftable/tables.list.lock",
];

/// The maximum lag of file timestamps behind the system clock.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The timeout for another running git process to release a lock.
const GRACE_PERIOD: Duration = Duration::from_millis(500);

/// Removes the lock files that `subcommand` creates, if they were last modified after `start_time`
/// and are not released within the grace period. All others belong to other processes.
pub(super) fn remove_locks(
    subcommand: &str,
    git_dir: &Path,
    index: &Path,
    start_time: SystemTime,
) -> Result<()> {
    let lifetime = start_time - CLOCK_TICK..=SystemTime::now();
    let mut locks = match subcommand {
        "update-index" | "read-tree" => vec![index.with_added_extension("lock")],
        "update-ref" | "notes" => list_ref_locks(git_dir)?,
        _ => Vec::new(),
    };
    let is_from_subcommand = |lock: &PathBuf| {
        let mtime = lock.metadata().and_then(|metadata| metadata.modified());
        mtime.is_ok_and(|time| lifetime.contains(&time))
    };
    locks.retain(is_from_subcommand);
    remove_stale_locks(locks.iter().map(PathBuf::as_path))
}

/// Removes each of `locks` that is unchanged after [`GRACE_PERIOD`]. The wait uses the monotonic
/// clock.
pub(super) fn remove_stale_locks<'a>(locks: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let stamped = locks.into_iter().map(|lock| (lock, files::get_stamp(lock)));
    let existing: Vec<_> = stamped.filter(|(_, stamp)| !stamp.is_empty()).collect();
    if !existing.is_empty() {
        std::thread::sleep(GRACE_PERIOD);
    }
    existing
        .iter()
        .filter(|(lock, stamp)| files::get_stamp(lock) == *stamp)
        .try_for_each(|(lock, _)| files::remove_path(lock))
}

fn list_ref_locks(git_dir: &Path) -> Result<Vec<PathBuf>> {
    let common_dir = std::fs::read_to_string(git_dir.join("commondir")).unwrap_or_default();
    let common_dir = git_dir.join(common_dir.trim_end());
    let ref_lock_files = files::list_files_recursively(&common_dir, Path::new("refs"))?
        .into_iter()
        .filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "lock")
        })
        .map(|lock| common_dir.join(lock));
    let additional_locks = [git_dir, &common_dir].map(|dir| REF_LOCKS.map(|lock| dir.join(lock)));
    Ok(ref_lock_files
        .chain(additional_locks.into_iter().flatten())
        .collect())
}
