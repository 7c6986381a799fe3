//! A proxy session, which runs one program in the pod and periodically fetches its changes.

use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::block_in_place;

use super::archive::TransferState;
use super::cluster::Namespace;
use super::remote_shell::RemoteShell;
use super::{PodError, PodSession, streams};

/// The interval between snapshots, which approximately bounds the changes lost with a pod.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(2);
/// A snapshot can fail because files change concurrently. More consecutive failures than this
/// indicate another cause.
const MAX_CONSECUTIVE_FAILURES: u32 = 5;
/// The exit status of a program that was terminated, or whose pod was lost.
const EXIT_TERMINATED: u8 = 143;

/// Runs `arguments` in the pod, and returns the exit status. If the pod was lost, the status is not
/// the program's, and the report file of `session` contains the reason.
pub(super) async fn run_program(session: &PodSession, arguments: &[OsString]) -> u8 {
    let write_report =
        |reason: &str| fs::write(&session.report_path, format!("the pod was lost: {reason}"));
    let outcome = async {
        write_report("its proxy process was killed")?;
        let status = run_session(session, arguments).await?;
        fs::remove_file(&session.report_path)?;
        Ok::<u8, PodError>(status)
    };
    outcome.await.unwrap_or_else(|error| {
        let _ = write_report(&error.message);
        EXIT_TERMINATED
    })
}

async fn run_session(session: &PodSession, arguments: &[OsString]) -> Result<u8, PodError> {
    let terminal_size = streams::enter_raw_mode();
    let shutdown = watch_for_shutdown()?;
    let pod_directory = &session.pod_directory;
    let has_worktree = session.worktree.is_some();
    let _lock = has_worktree
        .then(|| pod_directory.acquire_lock())
        .transpose()?;
    let create_missing_error = || PodError::new_transient("it has terminated");
    let state = pod_directory
        .read_state()
        .filter(|stored| stored.is_synced || !has_worktree);
    let mut state = state.ok_or_else(create_missing_error)?;
    let pod = state.pod.clone().ok_or_else(create_missing_error)?;
    let namespace = Namespace::from_pod_state(&state).await?;
    let pods = namespace.get_pod_api();
    let secret_variables = if session.receives_secret {
        namespace.read_secret(&state.cluster).await?
    } else {
        Vec::new()
    };
    let mut set_synced = |is_synced| {
        state.is_synced = is_synced;
        has_worktree
            .then(|| pod_directory.write_state(&state))
            .transpose()
    };
    set_synced(false)?;

    let session_id = uuid::Uuid::new_v4().simple().to_string();
    let mut transfer = TransferState::new(session, &session_id)?;
    let archive = transfer.create_archive(arguments, secret_variables, terminal_size)?;
    let mut connection = PodConnection {
        shell: RemoteShell::open_connection(&pods, &pod, &session_id).await?,
        transfer,
    };
    let response = connection
        .shell
        .send_request("apply_archive", "", Some(archive))
        .await?;
    response.map_err(|message| {
        PodError::new_transient(format!("its files could not be written: {message}"))
    })?;

    let script = connection.transfer.get_unpacked_path("run");
    let program = streams::run_script(pods.clone(), pod.clone(), script, terminal_size.is_some());
    let mut program = tokio::spawn(program);
    let status = connection.sync_until_exit(&mut program, shutdown).await;
    let is_terminating = match connection.finish_session().await {
        Err(_) => {
            connection
                .reconnect_and_finish_session(&pods, &pod, &session_id)
                .await?
        }
        Ok(is_terminating) => is_terminating,
    };
    set_synced(!is_terminating)?;
    connection.shell.close_connection().await;
    status
}

/// A future that completes on SIGTERM or SIGHUP, or when the engine exits.
fn watch_for_shutdown() -> std::io::Result<impl Future<Output = ()>> {
    let engine_pid = nix::unistd::getppid();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        while nix::unistd::getppid() == engine_pid {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = hangup.recv() => return,
                () = tokio::time::sleep(SNAPSHOT_INTERVAL) => {}
            }
        }
    })
}

struct PodConnection<'a> {
    shell: RemoteShell,
    transfer: TransferState<'a>,
}

impl PodConnection<'_> {
    /// Fetches snapshots until `program` exits or `shutdown` completes.
    async fn sync_until_exit(
        &mut self,
        program: &mut tokio::task::JoinHandle<Result<u8, PodError>>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<u8, PodError> {
        let mut shutdown = std::pin::pin!(shutdown);
        let mut failure_count = 0;
        loop {
            tokio::select! {
                biased;
                status = &mut *program => return status.map_err(PodError::new_transient)?,
                () = &mut shutdown => return Ok(EXIT_TERMINATED),
                () = tokio::time::sleep(SNAPSHOT_INTERVAL) => {}
            }
            match self.fetch_snapshot().await? {
                Ok(true) => return Err(PodError::new_transient("it was evicted or deleted")),
                Ok(false) => failure_count = 0,
                Err(error) if failure_count == MAX_CONSECUTIVE_FAILURES => return Err(error),
                Err(_) => failure_count += 1,
            }
        }
    }

    /// Fetches the pod's changes, and returns whether the pod is terminating. The outer error is a
    /// connection error, and the inner one a snapshot error.
    async fn fetch_snapshot(&mut self) -> Result<Result<bool, PodError>, PodError> {
        let response = self
            .shell
            .send_request("create_archive", self.transfer.tree.as_str(), None);
        Ok(match response.await? {
            Ok(archive) => Ok(block_in_place(|| self.transfer.extract_archive(archive))?),
            Err(message) => Err(PodError::new_transient(format!(
                "its files could not be read: {message}"
            ))),
        })
    }

    /// Terminates the session's processes, and fetches the final snapshot.
    async fn finish_session(&mut self) -> Result<bool, PodError> {
        let _ = self.shell.send_request("kill_session", "", None).await?;
        self.fetch_snapshot().await?
    }

    /// Opens a new shell and finishes the session. The pod may still be running after the
    /// connection closed, as when this machine was suspended.
    async fn reconnect_and_finish_session(
        &mut self,
        pods: &Api<Pod>,
        pod: &str,
        session_id: &str,
    ) -> Result<bool, PodError> {
        let shell = RemoteShell::open_connection(pods, pod, session_id).await;
        self.shell =
            shell.map_err(|_| PodError::new_transient("it was deleted or is unreachable"))?;
        self.finish_session().await
    }
}
