//! Creates and deletes the pods of worktrees through the pod proxy.

use std::path::Path;

use crate::base::id::RunId;
use crate::config::host::KubernetesConfig;
use crate::domain::run::Input;
use crate::engine::context::RunContext;
use crate::infra::git::Worktree;
use crate::infra::kubernetes;
use crate::infra::kubernetes::{OpenPodRequest, PodDirectory, PodError, ProxyRequest};
use crate::infra::process::ProcessSpawner;

/// Waits, without a timeout, until `worktree` has a running pod.
pub(crate) async fn open_pod(
    context: &RunContext,
    cluster: &KubernetesConfig,
    worktree: &Worktree,
) -> Result<(), PodError> {
    let data_directory = &context.engine.data_directory;
    let repo = &context.repo;
    let home = context.spawner.get_variable("HOME").unwrap_or("/cantata");
    let request = OpenPodRequest {
        pod_directory: PodDirectory::from_worktree(data_directory, worktree.get_path()),
        run: context.run.clone(),
        cluster: cluster.clone(),
        home: home.into(),
        // Worktree paths are canonical, but the data directory's path may contain a symlink.
        directories: [
            data_directory,
            &data_directory.canonicalize()?,
            repo.get_checkout(),
            repo.get_common_dir(),
        ]
        .map(Path::to_owned)
        .into(),
    };
    let on_pending =
        |reason| context.send_input(Input::Notice(format!("A pod is pending: {reason}")));
    kubernetes::send_proxy_request(
        &context.spawner,
        ProxyRequest::Open(Box::new(request)),
        on_pending,
    )
    .await
}

/// Deletes the pods of the runs for which `is_finished` returns `true`.
pub(crate) async fn delete_pods(
    spawner: &ProcessSpawner,
    data_directory: &Path,
    is_finished: impl Fn(&RunId) -> bool,
) -> Result<(), PodError> {
    let pod_directories =
        PodDirectory::list_all(data_directory).filter(|(_, run)| is_finished(run));
    let pod_directories: Vec<PodDirectory> = pod_directories
        .map(|(pod_directory, _)| pod_directory)
        .collect();
    if pod_directories.is_empty() {
        Ok(())
    } else {
        kubernetes::send_proxy_request(spawner, ProxyRequest::Close(pod_directories), drop).await
    }
}
