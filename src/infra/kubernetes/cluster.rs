//! Creates, finds and deletes pods, using the user's kubeconfig.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use kube::api::{Api, DeleteParams, ListParams};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::pod_directory::PodState;
use super::{OpenPodRequest, PodDirectory, PodError, ProxyEvent, emit_event, manifest};
use crate::config::host::KubernetesConfig;

/// The delay before the cluster's warnings about a starting pod are shown to the user.
const START_WARNING_DELAY: Duration = Duration::from_secs(5);
/// The timeout for waiting on a deletion. The cluster continues the deletion afterwards.
const DELETION_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_CONCURRENT_DELETIONS: usize = 64;
/// The reasons for a container's `Waiting` state that are permanent failures.
const FATAL_WAITING_REASONS: [&str; 5] = [
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];
const IMAGE_HINT: &str = "Build one with `cantata image --dev --tag NAME`, push it, and name it \
                          as `image` under [kubernetes]";

/// One namespace of one cluster.
pub(super) struct Namespace {
    client: Client,
    context: Option<String>,
    name: String,
}

impl From<kube::Error> for PodError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self {
                message: format!("the Kubernetes API returned an error: {}", status.message),
                transient: !matches!(status.code, 400..=404 | 422),
            },
            error => Self::new_transient(format!("the cluster cannot be reached: {error}")),
        }
    }
}

impl Namespace {
    async fn connect_to_cluster(
        context: Option<String>,
        name: Option<String>,
    ) -> Result<Self, PodError> {
        let to_config_error = |error: &dyn std::fmt::Display| {
            PodError::new_permanent(format!(
                "{error}. Check that `kubectl get pods` works, or set `host = \"local\"`"
            ))
        };
        crate::infra::http::install_crypto_provider();
        let kubeconfig = Kubeconfig::read().map_err(|error| to_config_error(&error))?;
        let context = context.or(kubeconfig.current_context.clone());
        let options = KubeConfigOptions {
            context: context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let mut config = config.map_err(|error| to_config_error(&error))?;
        // An authentication plugin would otherwise consume the agent's stdin.
        if let Some(plugin) = &mut config.auth_info.exec {
            plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        Ok(Self {
            name: name.unwrap_or(config.default_namespace.clone()),
            client: Client::try_from(config).map_err(|error| to_config_error(&error))?,
            context,
        })
    }

    async fn from_config(cluster: &KubernetesConfig) -> Result<Self, PodError> {
        Self::connect_to_cluster(cluster.context.clone(), cluster.namespace.clone()).await
    }

    pub(super) async fn from_pod_state(state: &PodState) -> Result<Self, PodError> {
        Self::connect_to_cluster(state.context.clone(), Some(state.namespace.clone())).await
    }

    pub(super) fn get_pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    fn get_job_api(&self) -> Api<Job> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    /// The entries of the configured Secret whose keys are valid environment variable names.
    ///
    /// The Secret is not mounted, since setup and checks run in the same container as agents.
    pub(super) async fn read_secret(
        &self,
        cluster: &KubernetesConfig,
    ) -> Result<Vec<(String, String)>, PodError> {
        let Some(name) = &cluster.secret else {
            return Ok(Vec::new());
        };
        let secrets: Api<Secret> = Api::namespaced(self.client.clone(), &self.name);
        let secret = secrets.get_opt(name).await?.ok_or_else(|| {
            PodError::new_permanent(format!(
                "the namespace {} has no Secret `{name}`. Create it with `kubectl create secret \
                 generic`, or change `secret` under [kubernetes]",
                self.name
            ))
        })?;
        let mut pairs = secret.data.unwrap_or_default();
        pairs.retain(|key, value| {
            let is_valid_name = !key.starts_with(char::is_numeric) && !key.contains(['-', '.']);
            is_valid_name && !value.0.contains(&0)
        });
        // A value that was created from a file has a trailing newline.
        let decode_value =
            |bytes: &[u8]| String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned();
        Ok((pairs
            .into_iter()
            .map(|(key, value)| (key, decode_value(&value.0))))
        .collect())
    }

    /// The Job's pod as JSON, which is null if it has none.
    async fn get_job_pod(&self, job: &str) -> Result<Value, PodError> {
        let selector = ListParams::default().labels(&format!("{}={job}", manifest::JOB_LABEL));
        Ok(json!(
            self.get_pod_api().list(&selector).await?.items.first()
        ))
    }

    /// The last warning event for `object_name`. `None` also if the user may not list events.
    async fn get_last_warning(&self, object_name: &str) -> Option<String> {
        let events: Api<Event> = Api::namespaced(self.client.clone(), &self.name);
        let field_selector = format!("involvedObject.name={object_name},type=Warning");
        let warnings = events
            .list(&ListParams::default().fields(&field_selector))
            .await;
        warnings.ok()?.items.pop()?.message
    }

    async fn delete_job(&self, job: &str) -> Result<(), PodError> {
        match self
            .get_job_api()
            .delete(job, &DeleteParams::background())
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }
}

pub(super) async fn probe_cluster(cluster: &KubernetesConfig) -> Result<(), PodError> {
    let namespace = Namespace::from_config(cluster).await?;
    let list_params = ListParams::default().limit(1);
    namespace.get_job_api().list(&list_params).await?;
    namespace.read_secret(cluster).await.map(drop)
}

pub(super) async fn ensure_pod(request: &OpenPodRequest) -> Result<(), PodError> {
    let _lock = request.pod_directory.acquire_lock()?;
    let reused = try_reuse_pod(request).await?;
    let has_pod = reused.is_some();
    let namespace = match reused {
        Some(namespace) => namespace,
        None => Namespace::from_config(&request.cluster).await?,
    };
    emit_event(&ProxyEvent::Secret(
        namespace.read_secret(&request.cluster).await?,
    ));
    if has_pod {
        Ok(())
    } else {
        create_pod(request, &namespace).await
    }
}

/// The namespace of the recorded pod, if it is reusable for `request`. Otherwise deletes the Job
/// and the pod directory.
async fn try_reuse_pod(request: &OpenPodRequest) -> Result<Option<Namespace>, PodError> {
    let Some(state) = request.pod_directory.read_state() else {
        return Ok(None);
    };
    let namespace = Namespace::from_pod_state(&state).await?;
    let is_compatible =
        state.is_synced && state.run == request.run && state.cluster == request.cluster;
    if is_compatible && state.pod.is_some() && is_running(&namespace.get_job_pod(&state.job).await?)
    {
        return Ok(Some(namespace));
    }
    namespace.delete_job(&state.job).await?;
    request.pod_directory.remove_directory()?;
    Ok(None)
}

fn is_running(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
}

async fn create_pod(request: &OpenPodRequest, namespace: &Namespace) -> Result<(), PodError> {
    let unique_id = uuid::Uuid::new_v4().simple().to_string();
    let name_prefix = crate::config::host::to_dns_label(&format!("cantata-{}", request.run));
    let mut state = PodState {
        run: request.run.clone(),
        cluster: request.cluster.clone(),
        context: namespace.context.clone(),
        namespace: namespace.name.clone(),
        job: format!("{name_prefix}-{}", &unique_id[..8]),
        pod: None,
        is_synced: true,
    };
    let job = serde_json::from_value(manifest::build_job_manifest(&state.job, request));
    let job: Job = job.map_err(PodError::new_permanent)?;
    request.pod_directory.write_state(&state)?;
    if let Err(error) = namespace
        .get_job_api()
        .create(&Default::default(), &job)
        .await
    {
        let error = PodError::from(error);
        // A rejected request created no Job, and deleting the Job would be rejected too.
        if !error.transient {
            request.pod_directory.remove_directory()?;
        }
        return Err(error);
    }
    state.pod = Some(wait_for_pod(namespace, &state.job).await?);
    Ok(request.pod_directory.write_state(&state)?)
}

/// Waits until the pod of `job` runs, with no timeout for scheduling. Reports each new warning.
async fn wait_for_pod(namespace: &Namespace, job: &str) -> Result<String, PodError> {
    let start_time = Instant::now();
    let mut last_reported = None;
    loop {
        let pod = namespace.get_job_pod(job).await?;
        let name = pod["metadata"]["name"].as_str().unwrap_or(job);
        if is_running(&pod) {
            return Ok(name.to_owned());
        }
        let state = &pod["status"]["containerStatuses"][0]["state"];
        let get_string = |field: &Value| field.as_str().unwrap_or_default().to_owned();
        if FATAL_WAITING_REASONS.contains(&get_string(&state["waiting"]["reason"]).as_str()) {
            let reason = get_string(&state["waiting"]["message"]);
            return Err(PodError::new_permanent(format!(
                "the pod cannot start: {reason}. Check that its image exists. {IMAGE_HINT}"
            )));
        }
        let has_terminated =
            ["Failed", "Succeeded"].contains(&get_string(&pod["status"]["phase"]).as_str());
        if has_terminated || pod.is_null() && namespace.get_job_api().get_opt(job).await?.is_none()
        {
            return Err(PodError::new_transient(format!(
                "the pod terminated during startup; its image needs `sh`. {}{}",
                get_string(&pod["status"]["message"]),
                get_string(&state["terminated"]["message"]),
            )));
        }
        if start_time.elapsed() > START_WARNING_DELAY
            && let Some(warning) = namespace.get_last_warning(name).await
        {
            // Each scheduling attempt has a different pod name, so compare only the message's
            // suffix.
            let message_suffix = warning.rsplit(": ").next().map(str::to_owned);
            if last_reported != message_suffix {
                emit_event(&ProxyEvent::Waiting(warning));
                last_reported = message_suffix;
            }
        }
        let delay = start_time.elapsed() / 10;
        sleep(delay.clamp(Duration::from_millis(100), START_WARNING_DELAY)).await;
    }
}

/// Deletes the pods of `pod_directories`, and waits for the deletions.
pub(super) async fn delete_pods(pod_directories: &[PodDirectory]) -> Result<(), PodError> {
    let deletions = futures::stream::iter(pod_directories).map(delete_pod);
    let results: Vec<_> = deletions
        .buffer_unordered(MAX_CONCURRENT_DELETIONS)
        .collect()
        .await;
    results.into_iter().collect()
}

/// Removes `pod_directory` only after its pod, so that concurrent callers also wait for the
/// deletion.
async fn delete_pod(pod_directory: &PodDirectory) -> Result<(), PodError> {
    let owned_directory = pod_directory.clone();
    let lock_result = tokio::task::spawn_blocking(move || owned_directory.acquire_lock()).await;
    let _lock = lock_result.map_err(PodError::new_transient)??;
    let Some(state) = pod_directory.read_state() else {
        return Ok(());
    };
    let namespace = Namespace::from_pod_state(&state).await?;
    let start_time = Instant::now();
    namespace.delete_job(&state.job).await?;
    while start_time.elapsed() < DELETION_TIMEOUT
        && !namespace.get_job_pod(&state.job).await?.is_null()
    {
        sleep(Duration::from_millis(200)).await;
    }
    Ok(pod_directory.remove_directory()?)
}
