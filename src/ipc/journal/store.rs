//! The layout of a repository's state directory, which is under its git directory and readable only
//! by its owner.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::quota::{ByteCounter, Quota};
use super::{Error, JournalWriter, TaskLog};
use crate::base::id::{RunId, TaskId};
use crate::domain::run::EventRecord;

#[derive(Clone, Debug)]
pub struct RunStore {
    root: PathBuf,
    logged_bytes: ByteCounter,
}

impl RunStore {
    pub fn new(git_dir: &Path) -> Self {
        Self {
            root: git_dir.join("cantata"),
            logged_bytes: ByteCounter::default(),
        }
    }

    pub fn get_root(&self) -> &Path {
        &self.root
    }

    pub fn create_root(&self) -> Result<(), Error> {
        create_private_directory(&self.root)
    }

    /// The runs that have a journal, oldest first.
    pub fn list_runs(&self) -> Vec<RunId> {
        let index = fs::read_to_string(self.get_index_path()).unwrap_or_default();
        let mut seen = HashSet::new();
        let names = index.lines().rev().filter(|name| seen.insert(*name));
        let mut runs: Vec<RunId> = names.map(RunId::from).collect();
        runs.retain(|run| self.get_journal_path(run).exists());
        runs.reverse();
        runs
    }

    pub fn add_run(&self, run: &RunId, first_record: &EventRecord) -> Result<(), Error> {
        create_private_directory(&self.get_run_directory(run))?;
        let index_path = self.get_index_path();
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .open(&index_path);
        // The leading line feed terminates a name that a crash or a full disk truncated.
        file.and_then(|mut file| writeln!(file, "\n{run}").and_then(|()| file.sync_data()))
            .map_err(Error::map_io_error(&index_path))?;
        self.set_live_marker(run, true)?;
        JournalWriter::create_journal(&self.get_journal_path(run), first_record)
    }

    pub fn remove_run(&self, run: &RunId) -> Result<(), Error> {
        let directory = self.get_run_directory(run);
        fs::remove_dir_all(&directory).map_err(Error::map_io_error(&directory))
    }

    pub fn get_journal_path(&self, run: &RunId) -> PathBuf {
        self.get_run_directory(run).join("journal.jsonl")
    }

    /// The path of the push log of the run's stack.
    pub fn get_push_log_path(&self, run: &RunId) -> PathBuf {
        self.get_run_directory(run).join("stack.json")
    }

    /// The path of the file with the user's viewed-file marks and unsent review comments.
    pub fn get_review_state_path(&self, run: &RunId) -> PathBuf {
        self.get_run_directory(run).join("review.json")
    }

    /// The log of the steps of `task` or, if it is `None`, of the checks on whole commits.
    pub fn get_task_log(&self, run: &RunId, task: Option<&TaskId>) -> TaskLog {
        let logs = self.get_run_directory(run).join("logs");
        let directory = task.map_or_else(
            || logs.join("run"),
            |task| logs.join("tasks").join(task.to_slug()),
        );
        TaskLog::new(directory, Quota::new(logs, self.logged_bytes.clone()))
    }

    /// Whether `run` had work in progress when an engine last wrote to it. A new engine uses this
    /// marker to find the runs to recover without reading every journal.
    pub fn is_marked_live(&self, run: &RunId) -> bool {
        self.get_run_directory(run).join("live").exists()
    }

    pub fn set_live_marker(&self, run: &RunId, is_live: bool) -> Result<(), Error> {
        let marker = self.get_run_directory(run).join("live");
        match (self.is_marked_live(run), is_live) {
            (false, true) => fs::write(&marker, ""),
            (true, false) => fs::remove_file(&marker),
            _ => Ok(()),
        }
        .map_err(Error::map_io_error(&marker))
    }

    fn get_index_path(&self) -> PathBuf {
        self.root.join("runs.txt")
    }

    fn get_run_directory(&self, run: &RunId) -> PathBuf {
        self.root.join("runs").join(run.as_str())
    }
}

fn create_private_directory(path: &Path) -> Result<(), Error> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        // The directory may exist with another mode, after a restore or a `chmod -R`. Errors are
        // ignored because some file systems do not support modes.
        .map(|()| drop(fs::set_permissions(path, PermissionsExt::from_mode(0o700))))
        .map_err(Error::map_io_error(path))
}
