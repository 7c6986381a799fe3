//! The stored log of a run's pushes. It is the only record of which remote commits cantata may
//! overwrite.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Error, Grouping};
use crate::base::fs;
use crate::base::id::{CommitId, TaskId, TreeId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PushLog {
    /// The remote that was last pushed to.
    pub remote: Option<String>,
    /// The log of each forge, keyed by the forge's name.
    pub forges: BTreeMap<String, ForgePushLog>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForgePushLog {
    pub base: Option<String>,
    #[serde(rename = "by")]
    pub grouping: Grouping,
    pub branches: BTreeMap<String, PushedBranch>,
    /// The changes whose pull requests have been merged into the base.
    pub merged: BTreeSet<ChangeKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PushedBranch {
    /// The pushes, oldest first. Each is recorded before it is sent, so the last may not have
    /// reached the remote.
    pub pushes: Vec<Push>,
    #[serde(rename = "pull")]
    pub pull_number: Option<u64>,
}

/// A task, and the hash of its diff.
pub(super) type ChangeKey = (TaskId, String);

/// The commits of one branch: those after `onto`, up to `commit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Push {
    pub onto: CommitId,
    pub commit: CommitId,
    pub contents: Vec<ChangeKey>,
    /// The tree after each of `contents`.
    pub trees: Vec<TreeId>,
}

impl PushLog {
    pub fn read_file(path: &Path) -> Result<Self, Error> {
        fs::read_json(path).map_err(|error| create_log_error(path, error))
    }

    /// Atomically replaces the file at `path`. The caller must hold [`Self::acquire_lock`].
    pub fn write_file(&self, path: &Path) -> Result<(), Error> {
        let write_log = || fs::replace_file_durably(path, &serde_json::to_vec(self)?, None);
        write_log().map_err(|error| create_log_error(path, error))
    }

    /// Blocks until the publishing lock for `path` is acquired. Dropping the returned file releases
    /// the lock.
    pub fn acquire_lock(path: &Path) -> Result<File, Error> {
        fs::lock_file(path).map_err(|error| create_log_error(path, error))
    }

    pub fn get_branch_mut(&mut self, forge: &str, branch: &str) -> &mut PushedBranch {
        let forge_log = self.forges.entry(forge.to_owned()).or_default();
        forge_log.branches.entry(branch.to_owned()).or_default()
    }
}

fn create_log_error(path: &Path, reason: impl ToString) -> Error {
    Error::PushLog {
        path: path.to_owned(),
        reason: reason.to_string(),
    }
}
