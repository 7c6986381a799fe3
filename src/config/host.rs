//! The host on which a run's agents, setup commands, hooks and checks execute.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The config key `host`, with the settings of the selected host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostConfig {
    #[default]
    Local,
    Container(ContainerConfig),
    Kubernetes(Box<KubernetesConfig>),
}

impl HostConfig {
    pub fn is_local(&self) -> bool {
        *self == Self::Local
    }
}

/// The `[container]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerConfig {
    pub image: String,
    /// `podman` or `docker`. If `None`, the first one that is installed.
    pub engine: Option<String>,
}

/// The `[kubernetes]` table. Omitted values are read from the kubeconfig or the cluster's defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KubernetesConfig {
    pub image: String,
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// The Secret whose keys are passed to agents as environment variables.
    pub secret: Option<String>,
    /// The files and directories that are copied to pods. Each path starts with `~/`.
    pub files: Vec<String>,
    pub pull_secret: Option<String>,
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
    pub node_selector: BTreeMap<String, String>,
    /// The idle timeout of a pod.
    pub idle_seconds: Option<u64>,
}

/// The name of the image that `cantata image --dev` builds for `checkout`, which is a run's default
/// image.
pub fn get_dev_image_name(checkout: &Path) -> String {
    let name = checkout.file_name().unwrap_or_default().to_string_lossy();
    format!(
        "localhost/{}:latest",
        to_dns_label(&format!("cantata-dev-{name}"))
    )
}

/// Converts `text` to a name that is valid in registries and clusters: lower-case ASCII letters,
/// digits and hyphens.
pub fn to_dns_label(text: &str) -> String {
    crate::base::id::to_slug(&text.replace(|character: char| !character.is_ascii(), " "))
}
