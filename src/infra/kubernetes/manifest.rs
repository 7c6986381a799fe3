//! The manifest of the Job that owns a worktree's pod.
//!
//! With a Job, the cluster waits for quota and removes a terminated pod automatically. The pod
//! meets the "restricted" security standard, and has no token for the cluster's API.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::OpenPodRequest;

/// The label that names a pod's Job.
pub(super) const JOB_LABEL: &str = "cantata/job";

const INIT_SCRIPT: &str = include_str!("../../../assets/pod/init.sh");
const IDLE_TIMEOUT_SECONDS: u64 = 600;
/// Removes a Job whose pod never starts, and therefore never reaches its idle timeout.
const ACTIVE_DEADLINE_SECONDS: u64 = 7 * 24 * 60 * 60;
const USER_ID: u32 = 1000;

pub(super) fn build_job_manifest(name: &str, request: &OpenPodRequest) -> Value {
    let cluster = &request.cluster;
    let mut volumes = Vec::new();
    let mut mounts = Vec::new();
    for (index, directory) in list_mount_directories(request).iter().enumerate() {
        let name = format!("directory-{index}");
        volumes.push(json!({"name": name, "emptyDir": {}}));
        mounts.push(json!({"name": name, "mountPath": directory}));
    }
    let labels = json!({"app.kubernetes.io/managed-by": "cantata", JOB_LABEL: name});
    let idle_seconds = cluster
        .idle_seconds
        .unwrap_or(IDLE_TIMEOUT_SECONDS)
        .to_string();
    let container = json!({
        "name": "work",
        "image": cluster.image,
        // A `localhost/` image is in no registry, and must be preloaded on the nodes.
        "imagePullPolicy": cluster.image.starts_with("localhost/").then_some("Never"),
        // The kubelet would otherwise expand `$$` and `$(`.
        "command": ["sh", "-c", INIT_SCRIPT.replace('$', "$$"), "keeper", idle_seconds],
        "env": [{"name": "HOME", "value": request.home}],
        "resources": {"requests": cluster.requests, "limits": cluster.limits},
        "volumeMounts": mounts,
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let pull_secrets = cluster.pull_secret.iter().map(|name| json!({"name": name}));
    let pod = json!({
        "containers": [container],
        "volumes": volumes,
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": pull_secrets.collect::<Vec<_>>(),
        "nodeSelector": cluster.node_selector,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER_ID,
            "runAsGroup": USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": 0,
            "activeDeadlineSeconds": ACTIVE_DEADLINE_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

/// The outermost directories that must be writable by the pod's user.
fn list_mount_directories(request: &OpenPodRequest) -> Vec<PathBuf> {
    let mut directories = request.directories.clone();
    directories.extend([request.home.clone(), "/cantata".into()]);
    directories.retain(|directory| directory.parent().is_some());
    directories.sort();
    directories.dedup_by(|inner, outer| inner.starts_with(outer));
    directories
}
