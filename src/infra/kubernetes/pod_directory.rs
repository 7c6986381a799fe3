//! The locally stored state of a worktree's pod.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::fs::{DEFAULT_MODE, replace_file_without_sync};
use crate::base::id::RunId;
use crate::config::host::KubernetesConfig;

/// A directory for one pooled worktree, with its pod's state and its synchronization repository.
#[derive(Clone, Serialize, Deserialize)]
pub struct PodDirectory(PathBuf);

/// Written before the Job is created, so that every Job is recorded.
#[derive(Serialize, Deserialize)]
pub struct PodState {
    pub run: RunId,
    pub cluster: KubernetesConfig,
    /// The pod's context, which like `namespace` is independent of later kubeconfig changes.
    pub context: Option<String>,
    pub namespace: String,
    pub job: String,
    /// The Job's pod, once it runs.
    pub pod: Option<String>,
    /// False from a program's start until all its changes have been synchronized.
    #[serde(rename = "is_in_step")]
    pub is_synced: bool,
}

impl PodDirectory {
    pub fn from_worktree(data_directory: &Path, worktree: &Path) -> Self {
        let name = worktree.file_name().unwrap_or_default();
        Self(data_directory.join("pods").join(name))
    }

    /// The pod directories under `data_directory` that have a pod, each with its run.
    pub fn list_all(data_directory: &Path) -> impl Iterator<Item = (Self, RunId)> {
        let entries = fs::read_dir(data_directory.join("pods"))
            .into_iter()
            .flatten();
        let pod_directories = entries.flatten().map(|entry| Self(entry.path()));
        pod_directories.filter_map(|pod_directory| {
            Some((pod_directory.clone(), pod_directory.read_state()?.run))
        })
    }

    pub fn read_state(&self) -> Option<PodState> {
        serde_json::from_slice(&fs::read(self.get_path("pod.json")).ok()?).ok()
    }

    pub fn write_state(&self, state: &PodState) -> io::Result<()> {
        replace_file_without_sync(
            &self.get_path("pod.json"),
            &serde_json::to_vec(state)?,
            DEFAULT_MODE,
        )
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Blocks until no other proxy holds the lock on this directory.
    pub fn acquire_lock(&self) -> io::Result<File> {
        fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
        let file = File::create(self.0.with_added_extension("lock"))?;
        file.lock()?;
        Ok(file)
    }

    pub fn remove_directory(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.0)
    }
}
