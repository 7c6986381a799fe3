//! The resources that all runs of one repository share.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keep_alive::KeepAliveCounter;
use super::names;
use super::panes::{PaneRegistry, SharedPane};
use super::shell_registry::ShellRegistry;
use super::sync::run_blocking_operation;
use crate::base::id::{RunId, TaskId};
use crate::infra::git::{Pool, Repo};
use crate::infra::process::ProcessSpawner;
use crate::ipc::UserError;
use crate::ipc::journal::RunStore;

pub(super) struct Engine {
    /// The repository, with the environment of the command that started the engine. Each run has
    /// its own `Repo`.
    pub repo: Repo,
    pub store: RunStore,
    pub pool: Pool,
    /// This repository's subdirectory of the user's data directory.
    pub data_directory: PathBuf,
    pub shells: ShellRegistry,
    panes: PaneRegistry,
    pub keep_alive: KeepAliveCounter,
}

impl Engine {
    pub(super) fn new(repo: Repo, store: RunStore) -> Result<Self, UserError> {
        let data_directory = names::ensure_data_directory(&store, &repo)?;
        Ok(Self {
            pool: Pool::open_directory(&repo, &data_directory)?,
            repo,
            store,
            data_directory,
            shells: ShellRegistry::default(),
            panes: PaneRegistry::default(),
            keep_alive: KeepAliveCounter::default(),
        })
    }

    /// Returns the pane of `task`, restored from its logs if it was not open.
    pub(super) async fn open_pane(&self, run: &RunId, task: &TaskId) -> Arc<SharedPane> {
        let pane = self.panes.get_or_create_pane(run, task);
        let log = self.store.get_task_log(run, Some(task));
        run_blocking_operation(move || {
            pane.restore_from_log(&log);
            pane
        })
        .await
    }

    /// The FIFO on which sandboxed programs report blocked attempts, or `None` if the path is no
    /// longer a FIFO.
    pub(super) fn find_blocked_attempts_pipe(&self) -> Option<PathBuf> {
        let path = self
            .data_directory
            .canonicalize()
            .ok()?
            .join(names::BLOCKED_ATTEMPTS_PIPE);
        path.symlink_metadata()
            .ok()?
            .file_type()
            .is_fifo()
            .then_some(path)
    }

    /// Returns a `Repo` for `checkout` that spawns git with `spawner`.
    pub(super) fn create_repo(&self, checkout: &Path, spawner: ProcessSpawner) -> Repo {
        Repo::from_paths(
            spawner,
            checkout.to_owned(),
            self.repo.get_common_dir().to_owned(),
        )
    }
}
