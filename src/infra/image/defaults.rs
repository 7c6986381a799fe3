//! The defaults in `assets/image/system.toml`, which apply to every runtime.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::version::VersionRequirement;

pub(super) static IMAGE_DEFAULTS: LazyLock<ImageDefaults> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../assets/image/system.toml")).expect("the facts are valid")
});

pub(super) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ImageDefaults {
    pub base: String,
    pub repository: String,
    pub runtime_packages: Vec<String>,
    pub dev_packages: Vec<String>,
    pub dev_commands: Vec<String>,
    pub native: HashMap<String, NativePackages>,
    pub agents: HashMap<String, AgentInstall>,
    pub node: VersionRequirement,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NativePackages {
    pub build: Vec<String>,
    pub runtime: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentInstall {
    /// Whether the agent CLI requires Node and npm.
    pub node: bool,
    pub packages: Vec<String>,
    pub command: String,
}
