//! Settings from the repository's `.cantata/config.toml`, which override those of the user's
//! config.

pub mod agent;
mod file;
pub mod host;
mod keys;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::config::agent::{AgentProfile, AgentSelection, Role, SandboxAllowlist, StallAction};
use crate::config::host::{ContainerConfig, HostConfig, KubernetesConfig};
pub use keys::{KEYS, build_config_schema};

/// The maximum number of concurrent agents in a run.
pub const MAX_JOBS: u32 = 256;

/// The path of a repository's config, relative to its root.
pub const REPOSITORY_FILE: &str = ".cantata/config.toml";

/// The merged settings. `None` means that no file sets the key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub agent: Option<String>,
    pub protocol: Option<String>,
    pub reviewers: Option<Vec<String>>,
    pub jobs: Option<u32>,
    pub check_jobs: Option<u32>,
    pub attempts: Option<u32>,
    pub setup: Option<Vec<String>>,
    pub checks: Option<Vec<String>>,
    pub cache: Option<Vec<String>>,
    pub copy: Option<Vec<String>>,
    pub sandbox: Option<SandboxMode>,
    pub sandbox_allowlist: SandboxAllowlist,
    pub host: HostKind,
    pub container: ContainerConfig,
    pub kubernetes: KubernetesConfig,
    pub budget_usd: Option<f64>,
    pub theme: Option<String>,
    pub keymap: Option<String>,
    pub agents: BTreeMap<String, AgentProfile>,
    pub roles: BTreeMap<Role, AgentSelection>,
    pub budget_tokens: Option<u64>,
    /// Whether agents ask for permission even inside the sandbox.
    pub always_asks: bool,
    pub auto_answer: Option<bool>,
    pub idle_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub on_stall: Option<StallAction>,
    pub model: Option<LlmConfig>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum HostKind {
    #[default]
    Local,
    Container,
    Kubernetes,
}

/// The `[model]` table, which is allowed only in the user's config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LlmConfig {
    Provider {
        provider: Provider,
        name: String,
        /// An HTTP or HTTPS URL that replaces the provider's default.
        endpoint: Option<String>,
    },
    /// A `llama-server` that cantata starts. `file` is absolute, or starts with `~/`.
    Local { file: Option<PathBuf> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Provider {
    Anthropic,
    OpenAi,
    Gemini,
    Xai,
    Groq,
    Ollama,
}

/// Whether agents and checks run in the sandbox, if the machine supports one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SandboxMode {
    #[default]
    Auto,
    Off,
}

impl Config {
    /// Reads the user's config and the config in `checkout`. Either file may be absent.
    pub fn load_merged_config(checkout: &Path) -> Result<Self, Diagnostic> {
        let repository = read_file_if_present(&checkout.join(REPOSITORY_FILE))?;
        Self::from_sources(read_user_file()?.as_ref(), repository.as_ref())
    }

    /// Reads only the user's config, for settings that a repository must not control.
    pub fn load_user_config() -> Result<Self, Diagnostic> {
        Self::from_sources(read_user_file()?.as_ref(), None)
    }

    /// The selected host with its settings. The image defaults to the development image of
    /// `checkout`.
    pub fn resolve_host(&self, checkout: &Path) -> HostConfig {
        let resolve_image = |name: &str| match name {
            "" => host::get_dev_image_name(checkout),
            name => name.to_owned(),
        };
        match self.host {
            HostKind::Local => HostConfig::Local,
            HostKind::Container => HostConfig::Container(ContainerConfig {
                image: resolve_image(&self.container.image),
                ..self.container.clone()
            }),
            HostKind::Kubernetes => HostConfig::Kubernetes(Box::new(KubernetesConfig {
                image: resolve_image(&self.kubernetes.image),
                ..self.kubernetes.clone()
            })),
        }
    }

    /// Merges both files. Each key of `repository` overrides that of `user`. Agents and roles are
    /// overridden individually.
    pub fn from_sources(
        user: Option<&SourceFile>,
        repository: Option<&SourceFile>,
    ) -> Result<Self, Diagnostic> {
        let mut config = Self::default();
        for (source, scope) in [
            (user, file::ConfigScope::User),
            (repository, file::ConfigScope::Repository),
        ] {
            if let Some(source) = source {
                file::apply_file(source, scope, &mut config)?;
            }
        }
        Ok(config)
    }
}

/// The user's config directory: `cantata` in `$XDG_CONFIG_HOME` or `~/.config`, also on macOS.
/// `None` if there is no home directory.
pub fn get_user_directory() -> Option<PathBuf> {
    let xdg_directory = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let default_directory = || Some(directories::BaseDirs::new()?.home_dir().join(".config"));
    Some(
        xdg_directory
            .filter(|path| path.is_absolute())
            .or_else(default_directory)?
            .join("cantata"),
    )
}

fn read_user_file() -> Result<Option<SourceFile>, Diagnostic> {
    get_user_directory().map_or(Ok(None), |directory| {
        read_file_if_present(&directory.join("config.toml"))
    })
}

/// Reads `path`, or returns `None` if it does not exist. A dangling symlink is an error, since its
/// settings were intended to apply.
fn read_file_if_present(path: &Path) -> Result<Option<SourceFile>, Diagnostic> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        _ => SourceFile::read_settings(path).map(Some),
    }
}
