//! Limits the disk usage of a run's logs by evicting the oldest files.

use std::cmp::Reverse;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The extension of the files that store command results. They are exempt from the quota.
pub(super) const RESULTS_EXTENSION: &str = "verdicts";
const MAX_RUN_BYTES: u64 = 1 << 30;
/// The logs are scanned each time this many bytes have been written, so the cost is proportional to
/// the output.
const SCAN_INTERVAL_BYTES: u64 = 32 << 20;

/// The number of bytes logged through a store.
pub(super) type ByteCounter = Arc<AtomicU64>;

#[derive(Clone, Debug)]
pub(super) struct Quota {
    log_directory: PathBuf,
    logged_bytes: ByteCounter,
}

impl Quota {
    pub(super) fn new(log_directory: PathBuf, logged_bytes: ByteCounter) -> Self {
        Self {
            log_directory,
            logged_bytes,
        }
    }

    pub(super) fn record_write(&self, byte_count: usize) {
        let previous_total = self
            .logged_bytes
            .fetch_add(byte_count as u64, Ordering::Relaxed);
        if previous_total % SCAN_INTERVAL_BYTES + byte_count as u64 >= SCAN_INTERVAL_BYTES {
            self.evict_oldest_logs();
        }
    }

    fn evict_oldest_logs(&self) {
        let mut walker = ignore::WalkBuilder::new(&self.log_directory);
        let entries = walker.standard_filters(false).build().flatten();
        let mut files: Vec<_> = entries
            .filter(|entry| {
                entry
                    .path()
                    .extension()
                    .is_none_or(|extension| extension != RESULTS_EXTENSION)
            })
            .filter_map(|entry| {
                let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
                Some((
                    Reverse(metadata.modified().ok()?),
                    metadata.len(),
                    entry.into_path(),
                ))
            })
            .collect();
        files.sort();
        let mut total_bytes = 0;
        for (_, file_size, path) in files {
            total_bytes += file_size;
            if total_bytes > MAX_RUN_BYTES
                && let Err(error) = fs::remove_file(path)
            {
                tracing::debug!(%error, "an old log was not removed");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::domain::run::StepId;
    use crate::ipc::journal::{RunStore, SegmentKind};

    #[test]
    fn quota_evicts_oldest_log_across_tasks() {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path());
        let get_log = |task: &str| store.get_task_log(&"run".into(), Some(&task.into()));
        let create_segment =
            |task: &str| get_log(task).create_segment(StepId(1), "work", SegmentKind::Terminal);
        for (mtime_seconds, task) in [(1, "older"), (2, "newer")] {
            create_segment(task).unwrap();
            let sparse_file = fs::File::create(&get_log(task).list_segments()[0].path).unwrap();
            sparse_file.set_len(MAX_RUN_BYTES / 2).unwrap();
            let time = UNIX_EPOCH + Duration::from_secs(mtime_seconds);
            sparse_file.set_modified(time).unwrap();
        }
        let mut writer = create_segment("busy").unwrap();
        for _ in 0..SCAN_INTERVAL_BYTES >> 20 {
            assert_eq!(get_log("older").list_segments().len(), 1);
            writer.write_bytes(&vec![b'x'; 1 << 20]).unwrap();
        }
        let segment_counts =
            ["older", "newer", "busy"].map(|task| get_log(task).list_segments().len());
        assert_eq!(segment_counts, [0, 1, 2]);
    }
}
