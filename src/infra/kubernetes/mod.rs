//! Runs a worktree's programs in a Kubernetes pod.
//!
//! The engine never connects to the cluster. It starts this binary as a *proxy* process, with the
//! run's environment and a [`ProxyRequest`]. A proxy that runs a program forwards that program's
//! streams and exit status, and synchronizes the local worktree with the pod's. To the drivers and
//! the pool it is therefore an ordinary program that edits local files.

#[cfg(feature = "kubernetes")]
mod archive;
#[cfg(feature = "kubernetes")]
mod cluster;
#[cfg(feature = "kubernetes")]
mod manifest;
mod pod_directory;
#[cfg(feature = "kubernetes")]
mod proxy;
#[cfg(feature = "kubernetes")]
mod remote_shell;
#[cfg(feature = "kubernetes")]
mod streams;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::base::id::RunId;
use crate::config::host::KubernetesConfig;
use crate::infra::git::SyncSource;
use crate::infra::process::{
    Command, Environment, IsolationBackend, PROXY_VARIABLE, ProcessSpawner,
};
pub use pod_directory::PodDirectory;

/// The environment variable that contains the proxy's request as JSON.
const REQUEST_VARIABLE: &str = "CANTATA_ERRAND";

#[derive(Serialize, Deserialize)]
pub enum ProxyRequest {
    /// Checks that the cluster is reachable, and that the user may list Jobs and read the Secret.
    Probe(Box<KubernetesConfig>),
    /// Ensures that a pod directory has a running pod, and prints progress events.
    Open(Box<OpenPodRequest>),
    /// Deletes these pod directories and their pods.
    Close(Vec<PodDirectory>),
    /// Runs the program given by the proxy's command-line arguments.
    Run(Box<PodSession>),
}

#[derive(Serialize, Deserialize)]
pub struct OpenPodRequest {
    #[serde(rename = "berth")]
    pub pod_directory: PodDirectory,
    pub run: RunId,
    pub cluster: KubernetesConfig,
    /// The user's home directory. It and `directories` have the same paths in the pod.
    pub home: PathBuf,
    #[serde(rename = "folders")]
    pub directories: Vec<PathBuf>,
}

/// An event that the proxy prints as one line of JSON.
#[derive(Serialize, Deserialize)]
enum ProxyEvent {
    /// Why the pod has not started yet.
    Waiting(String),
    /// The Secret's keys and values, for masking.
    Secret(Vec<(String, String)>),
    Failed(PodError),
}

/// An error in creating or using a pod.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct PodError {
    pub message: String,
    /// Whether a retry in another pod may succeed.
    pub transient: bool,
}

impl PodError {
    pub fn new_transient(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            transient: true,
        }
    }

    pub fn new_permanent(message: impl ToString) -> Self {
        Self {
            transient: false,
            ..Self::new_transient(message)
        }
    }
}

impl From<io::Error> for PodError {
    fn from(error: io::Error) -> Self {
        Self::new_transient(error)
    }
}

impl From<crate::infra::git::Error> for PodError {
    fn from(error: crate::infra::git::Error) -> Self {
        Self::new_transient(error)
    }
}

/// The configuration for running programs in a pod. It implements [`IsolationBackend`].
#[derive(Clone, Serialize, Deserialize)]
pub struct PodSession {
    #[serde(rename = "berth")]
    pub pod_directory: PodDirectory,
    /// The worktree, and the path of its git directory in the pod. With `None`, the program runs
    /// concurrently with any other session, and no worktree is synchronized.
    pub worktree: Option<(SyncSource, PathBuf)>,
    /// The checkout's path, if the worktree is located there in the pod instead of at its own path.
    pub checkout: Option<PathBuf>,
    /// The branch that HEAD names in the pod. With `None`, HEAD is detached.
    pub branch: Option<String>,
    /// Files and directories that are copied to the pod.
    #[serde(rename = "sent")]
    pub uploaded_paths: Vec<PathBuf>,
    /// Files and directories that are copied in both directions.
    #[serde(rename = "shared")]
    pub synced_paths: Vec<PathBuf>,
    /// The names of the proxy's environment variables that are passed to the program.
    pub variables: Vec<String>,
    #[serde(rename = "gets_secret")]
    pub receives_secret: bool,
    /// See [`IsolationBackend::get_error_file`]. The file exists from the proxy's start until the
    /// final synchronization.
    #[serde(rename = "report")]
    pub report_path: PathBuf,
}

impl PodSession {
    /// The path in the pod that corresponds to the local `path`.
    #[cfg(feature = "kubernetes")]
    fn to_pod_path(&self, path: &Path) -> PathBuf {
        (self.get_path_mappings().iter())
            .find_map(|(visible, real)| {
                crate::infra::process::sandbox::replace_prefix(path, real, visible)
            })
            .unwrap_or_else(|| path.to_owned())
    }
}

impl IsolationBackend for PodSession {
    fn wrap_command(&self, inner: &Command, _: &Environment, _: bool) -> io::Result<Command> {
        let mut session = self.clone();
        let names = inner.env.iter().map(|(name, _)| name.to_string_lossy());
        session.variables.extend(names.map(String::from));
        let mut outer = build_proxy_command(&ProxyRequest::Run(Box::new(session)), &inner.dir)?
            .args([&inner.program])
            .args(&inner.args)
            .env(PROXY_VARIABLE, "1");
        outer.env.extend(inner.env.iter().cloned());
        outer.unset.clone_from(&inner.unset);
        Ok(outer)
    }

    fn get_path_mappings(&self) -> Vec<(PathBuf, PathBuf)> {
        let worktree = self
            .worktree
            .as_ref()
            .map(|(source, _)| source.root.clone());
        Vec::from_iter(self.checkout.clone().zip(worktree))
    }

    fn get_error_file(&self) -> Option<&Path> {
        Some(&self.report_path)
    }
}

/// Runs a proxy for a `request` other than `Run`. Calls `on_wait` with each reason for a delay.
pub async fn send_proxy_request(
    spawner: &ProcessSpawner,
    request: ProxyRequest,
    on_wait: impl Fn(String),
) -> Result<(), PodError> {
    let mut proxy = spawner.spawn(&build_proxy_command(&request, Path::new("/"))?)?;
    drop(proxy.stdin);
    let mut lines = BufReader::new(proxy.stdout).lines();
    while let Some(line) = lines.next_line().await? {
        match serde_json::from_str(&line).map_err(PodError::new_transient)? {
            ProxyEvent::Waiting(reason) => on_wait(reason),
            ProxyEvent::Secret(pairs) => {
                let pairs = pairs.into_iter();
                crate::base::secrets::register_environment_secrets(
                    pairs.map(|(key, value)| (key.into(), value.into())),
                );
            }
            ProxyEvent::Failed(error) => return Err(error),
        }
    }
    let exit = proxy.process.wait().await?;
    proxy.process.terminate_tree().await;
    let create_error = || PodError::new_transient(format!("the pod proxy exited with {exit}"));
    exit.is_success().then_some(()).ok_or_else(create_error)
}

/// The command that starts a proxy for `request` in `dir`.
fn build_proxy_command(request: &ProxyRequest, dir: &Path) -> io::Result<Command> {
    // On Linux this is still the engine's own version after an upgrade has replaced the file.
    let binary = if cfg!(target_os = "linux") {
        PathBuf::from("/proc/self/exe")
    } else {
        std::env::current_exe()?
    };
    let command = Command::new(binary, dir).args(["courier"]);
    Ok(command.env(REQUEST_VARIABLE, serde_json::to_string(request)?))
}

/// Executes the request in this process's environment, and returns the exit status.
pub async fn run_proxy(arguments: &[OsString]) -> io::Result<u8> {
    let request = std::env::var(REQUEST_VARIABLE).map_err(io::Error::other)?;
    Ok(
        match execute_request(serde_json::from_str(&request)?, arguments).await {
            Ok(status) => status,
            Err(error) => {
                emit_event(&ProxyEvent::Failed(error));
                1
            }
        },
    )
}

#[cfg(feature = "kubernetes")]
async fn execute_request(request: ProxyRequest, arguments: &[OsString]) -> Result<u8, PodError> {
    match request {
        ProxyRequest::Probe(cluster) => cluster::probe_cluster(&cluster).await.map(|()| 0),
        ProxyRequest::Open(open_request) => cluster::ensure_pod(&open_request).await.map(|()| 0),
        ProxyRequest::Close(pod_directories) => {
            cluster::delete_pods(&pod_directories).await.map(|()| 0)
        }
        ProxyRequest::Run(session) => Ok(proxy::run_program(&session, arguments).await),
    }
}

#[cfg(not(feature = "kubernetes"))]
async fn execute_request(_: ProxyRequest, _: &[OsString]) -> Result<u8, PodError> {
    Err(PodError::new_permanent(
        "this cantata was built without the feature `kubernetes`",
    ))
}

fn emit_event(event: &ProxyEvent) {
    use io::Write;
    // The write fails only if the engine has exited.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(event));
}
