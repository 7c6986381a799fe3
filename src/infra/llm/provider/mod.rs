//! HTTP backends: a hosted provider, a running Ollama, or a `llama-server` that cantata starts.

mod chat;
mod http;
mod llama;
mod ollama;
mod ollama_host;
mod weights;

use std::path::Path;

use indicatif::ProgressBar;

use super::download::Download;
use super::request::LlmError;
use crate::config::{LlmConfig, Provider};

use crate::infra::process::ProcessSpawner;
use chat::{ChatClient, ChatEndpoint};
use llama::Llama;

pub(super) enum ProviderBackend {
    Running(ChatEndpoint),
    Local(Llama),
}

impl ProviderBackend {
    /// Selects the configured model, else a running Ollama, else a local file. It starts no
    /// process.
    pub(super) async fn select_provider(
        host: &ProcessSpawner,
        config: Option<&LlmConfig>,
        cache_directory: &Path,
    ) -> Result<Self, LlmError> {
        let file = match config {
            Some(LlmConfig::Provider {
                provider,
                name,
                endpoint,
            }) => {
                return ChatEndpoint::from_config(host, *provider, name, endpoint.as_deref())
                    .map(Self::Running);
            }
            Some(LlmConfig::Local { file }) => file.as_deref(),
            None => match ollama::find_running_endpoint(host).await {
                Some(target) => return Ok(Self::Running(target)),
                None => None,
            },
        };
        let program = host.find_program("llama-server").ok_or_else(|| {
            LlmError::new_unavailable(match config {
                Some(_) => "`llama-server` is not on the PATH; install llama.cpp",
                None => {
                    "set [model] in ~/.config/cantata/config.toml, install Claude Code, start \
                     Ollama with a model, or install llama.cpp's `llama-server`"
                }
            })
        })?;
        Llama::new(host, program, file, cache_directory).map(Self::Local)
    }

    pub(super) fn get_cache_key(&self) -> String {
        match self {
            Self::Running(target) => format!("{} {:?}", target.label, target.endpoint),
            Self::Local(llama) => llama.file.display().to_string(),
        }
    }

    /// Whether the server is local, where concurrent requests would queue and consume their
    /// timeouts.
    pub(super) fn is_local(&self) -> bool {
        !matches!(self, Self::Running(target) if target.provider != Provider::Ollama)
    }

    /// Returns the download that [`connect_client`](Self::connect_client) would perform.
    pub(super) fn get_download(&self) -> Option<&Download> {
        match self {
            Self::Running(_) => None,
            Self::Local(llama) => llama.download.as_ref(),
        }
    }

    pub(super) async fn connect_client(
        &self,
        host: &ProcessSpawner,
        progress: &ProgressBar,
    ) -> Result<ChatClient, LlmError> {
        match self {
            Self::Running(target) => ChatClient::new(target.clone(), None),
            Self::Local(llama) => llama.start_server(host, progress).await,
        }
    }
}
