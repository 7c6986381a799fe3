//! The server's state: the actors of the open runs.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, RwLock};

use crate::base::id::RunId;
use crate::domain::run::{Input, UserAction};
use crate::engine::actor::{RunHandle, spawn_actor};
use crate::engine::keep_alive::KeepAliveGuard;
use crate::engine::names;
use crate::engine::resources::Engine;
use crate::engine::sync::run_blocking_operation;
use crate::infra::process;
use crate::ipc::{ErrorCode, UserError};

pub(super) struct Server {
    pub engine: Arc<Engine>,
    pub runs: Mutex<HashMap<RunId, RunHandle>>,
    /// Read-locked to start a run or open a shell, and write-locked during cleanup.
    pub cleanup_lock: RwLock<()>,
}

impl Server {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            runs: Mutex::default(),
            cleanup_lock: RwLock::default(),
        }
    }

    /// Returns the handle of run `id`, spawning its actor if necessary. If a crashed engine left
    /// the run marked live, its processes are terminated first.
    pub(super) async fn open_run(&self, id: &RunId) -> Result<RunHandle, UserError> {
        let mut runs = self.runs.lock().await;
        if let Some(run) = runs.get(id).filter(|run| !run.is_closed()) {
            return Ok(run.clone());
        }
        if !self.engine.store.list_runs().contains(id) {
            return Err(UserError::new(
                ErrorCode::BadInput,
                format!("there is no run `{id}`"),
            ));
        }
        let engine = Arc::clone(&self.engine);
        let run_id = id.clone();
        let run = run_blocking_operation(move || {
            if engine.store.is_marked_live(&run_id) {
                process::terminate_owned_processes(&names::format_process_owner(
                    &engine.data_directory,
                    &run_id,
                ));
            }
            spawn_actor(engine, &run_id)
        })
        .await?;
        run.submit_input(Input::Recover).await?;
        runs.insert(id.clone(), run.clone());
        Ok(run)
    }

    pub(super) async fn recover_live_runs(self: Arc<Self>, _keep_alive: KeepAliveGuard) {
        for run_id in self
            .engine
            .store
            .list_runs()
            .iter()
            .filter(|run| self.engine.store.is_marked_live(run))
        {
            if let Err(error) = self.open_run(run_id).await {
                tracing::error!(run = %run_id, %error, "a run could not be recovered");
            }
        }
    }

    pub(super) async fn stop_all_runs(&self) {
        let runs: Vec<RunHandle> = self.runs.lock().await.values().cloned().collect();
        let pending_stops = runs.iter().map(|run| async {
            if run
                .submit_input(Input::User(UserAction::Stop))
                .await
                .is_ok()
            {
                run.wait_until_settled().await;
            }
        });
        futures::future::join_all(pending_stops).await;
    }
}
