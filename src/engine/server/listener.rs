//! The engine's main loop, which accepts connections on the repository's socket.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::connection;
use super::state::Server;
use crate::engine::resources::Engine;
use crate::engine::sync::run_blocking_operation;
use crate::infra::git::Repo;
use crate::infra::process;
use crate::infra::process::{Environment, ProcessSpawner};
use crate::ipc::journal::RunStore;
use crate::ipc::{Endpoint, UserError};

/// The timeout for a connection from the client that started the engine.
const FIRST_CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// The interval at which the engine checks whether its repository has been deleted.
const DELETION_POLL_INTERVAL: Duration = Duration::from_secs(30);

/// Serves the repository until no run is live and no client is connected. Returns immediately if
/// another engine holds the lock.
pub async fn serve_repository(checkout: PathBuf, git_dir: PathBuf) -> Result<(), UserError> {
    let store = RunStore::new(&git_dir);
    store.create_root()?;
    let Some(engine_lock) = Endpoint::new(store.get_root()).acquire_lock()? else {
        return Ok(());
    };
    let mut sigterm = signal(SignalKind::terminate())?;
    process::adopt_orphans();
    process::raise_open_file_limit();
    if let Some(previous_pid) = engine_lock.previous_pid {
        run_blocking_operation(move || process::wait_for_session_exit(previous_pid)).await;
    }
    let repo = Repo::from_paths(
        ProcessSpawner::new(Environment::from_current_process()),
        checkout,
        git_dir,
    );
    let engine = Arc::new(Engine::new(repo, store)?);
    let server = Arc::new(Server::new(Arc::clone(&engine)));
    if let Err(error) = server.listen_for_blocked_attempts() {
        tracing::warn!(%error, "cannot create the pipe; blocked attempts will not be reported");
    }
    tracing::info!(pid = std::process::id(), "the engine has started");

    let mut first_client_guard = Some(engine.keep_alive.acquire_guard());
    tokio::spawn(Arc::clone(&server).recover_live_runs(engine.keep_alive.acquire_guard()));
    loop {
        tokio::select! {
            biased;
            connection = engine_lock.accept_connection() => match connection {
                Ok(stream) => {
                    tokio::spawn(connection::serve_connection(Arc::clone(&server), stream, engine.keep_alive.acquire_guard()));
                    first_client_guard = None;
                }
                Err(error) => {
                    tracing::warn!(%error, "a client could not be accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            _ = sigterm.recv() => break server.stop_all_runs().await,
            () = engine.keep_alive.wait_until_zero() => {
                if !server.is_expiry_due() {
                    break;
                }
                tokio::spawn(Arc::clone(&server).run_expiry(engine.keep_alive.acquire_guard()));
            }
            () = tokio::time::sleep(FIRST_CLIENT_TIMEOUT), if first_client_guard.is_some() => first_client_guard = None,
            () = tokio::time::sleep(DELETION_POLL_INTERVAL) => {
                if !engine.store.get_root().exists() {
                    break server.stop_all_runs().await;
                }
            }
        }
    }
    tracing::info!("the engine is exiting");
    Ok(())
}
