//! Sends short requests to the user's language model: takes a prompt and a JSON Schema, and returns
//! validated JSON.

mod agent;
mod cache;
mod download;
#[cfg_attr(not(feature = "providers"), path = "provider_stub.rs")]
mod provider;
mod request;

use std::path::PathBuf;

use futures::future::{Either, join_all};
use indicatif::ProgressBar;
use tokio::sync::Semaphore;

use crate::base::diagnostic::Diagnostic;
use crate::config::Config;
use crate::infra::process;
use crate::infra::process::{Environment, ProcessSpawner};
pub use agent::AgentBackend;
use cache::ResponseCache;
pub use download::Download;
use provider::ProviderBackend;
pub use request::{LlmError, LlmRequest, LlmResponse};

/// The maximum number of concurrent requests, unless the model runs locally.
const MAX_CONCURRENT_REQUESTS: usize = 4;

/// A client for the model that the user's config and installed programs select.
pub struct LanguageModel {
    host: ProcessSpawner,
    config: Config,
    /// The agent to use, unless the config has a `[model]` table.
    agent: Option<AgentBackend>,
    download_progress: ProgressBar,
}

pub type LlmResults = Vec<Result<LlmResponse, LlmError>>;

enum LlmBackend {
    Agent(AgentBackend),
    Provider(ProviderBackend),
}

impl LanguageModel {
    /// Ignores repository config, so a repository cannot select the program or the endpoint for a
    /// key.
    pub fn from_user_config() -> Result<Self, Diagnostic> {
        let host = ProcessSpawner::new(Environment::from_current_process());
        let config = Config::load_user_config()?;
        let agent = AgentBackend::find_installed_agent(&host, &config);
        Ok(Self {
            host,
            config,
            agent,
            download_progress: ProgressBar::hidden(),
        })
    }

    /// Uses the user's `[model]` if there is one and `requires_agent` is false, or else `agent`.
    pub fn for_run(host: ProcessSpawner, agent: AgentBackend, requires_agent: bool) -> Self {
        let config = Config::load_user_config()
            .ok()
            .filter(|_| !requires_agent)
            .unwrap_or_default();
        Self {
            host,
            config,
            agent: Some(agent),
            download_progress: ProgressBar::hidden(),
        }
    }

    /// Draws the progress of a model download on stderr, if that is a terminal.
    pub fn with_download_progress(self) -> Self {
        Self {
            download_progress: ProgressBar::no_length(),
            ..self
        }
    }

    /// Like [`send_requests`](Self::send_requests), for one request. It fails if a download would
    /// be needed.
    pub async fn send_request(
        &self,
        request: LlmRequest,
        cancellation: impl Future<Output = ()>,
    ) -> Result<LlmResponse, LlmError> {
        let reject_download = |download: &Download| {
            Err(LlmError::new_unavailable(format!(
                "{} has not been downloaded",
                download.url
            )))
        };
        self.send_requests(&[request], reject_download, cancellation)
            .await?
            .pop()
            .unwrap_or(Err(LlmError::Stopped))
    }

    /// Returns one result per request, in order. All spawned processes have exited when it returns.
    ///
    /// `confirm_download` is called before a download, and is the only source of `E`.
    /// `cancellation` is first polled after that; when it completes, pending requests fail with
    /// [`LlmError::Stopped`].
    pub async fn send_requests<E>(
        &self,
        requests: &[LlmRequest],
        confirm_download: impl FnOnce(&Download) -> Result<(), E>,
        cancellation: impl Future<Output = ()>,
    ) -> Result<LlmResults, E> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let (backend, cache_directory) = match self.select_backend().await {
            Ok(selected) => selected,
            Err(error) => return Ok(vec![Err(error); requests.len()]),
        };
        let cache = ResponseCache::new(&cache_directory, backend.get_cache_key());
        let mut results: Vec<_> = requests
            .iter()
            .map(|request| cache.load_response(request).map(Ok))
            .collect();
        let mut default_error = LlmError::Stopped;
        if results.iter().any(Option::is_none) {
            if let LlmBackend::Provider(provider) = &backend
                && let Some(download) = provider.get_download()
            {
                confirm_download(download)?;
            }
            let owner = uuid::Uuid::new_v4().to_string();
            tokio::select! {
                biased;
                () = cancellation => {}
                fill_result = backend.fill_results(self, &owner, &cache, requests, &mut results) => {
                    default_error = fill_result.err().unwrap_or(default_error);
                }
            }
            self.download_progress.finish_and_clear();
            let _ = tokio::task::spawn_blocking(move || process::terminate_owned_processes(&owner))
                .await;
        }
        let results = results.into_iter().zip(requests).map(|(result, request)| {
            let result = result.unwrap_or_else(|| Err(default_error.clone()));
            tracing::info!(prompt = ?request.prompt, ?result, "asked a model");
            result
        });
        Ok(results.collect())
    }

    /// Returns the first available backend, and the cache directory for responses and model files.
    async fn select_backend(&self) -> Result<(LlmBackend, PathBuf), LlmError> {
        let cache_directory = cache::find_cache_directory(self.host.get_environment())?;
        let backend = match self.agent.clone().filter(|_| self.config.model.is_none()) {
            Some(agent) => LlmBackend::Agent(agent),
            None => LlmBackend::Provider(
                ProviderBackend::select_provider(
                    &self.host,
                    self.config.model.as_ref(),
                    &cache_directory,
                )
                .await?,
            ),
        };
        Ok((backend, cache_directory))
    }
}

impl LlmBackend {
    /// Returns the string that identifies this backend in the response cache.
    fn get_cache_key(&self) -> String {
        match self {
            Self::Agent(agent) => agent.get_cache_key(),
            Self::Provider(provider) => provider.get_cache_key(),
        }
    }

    /// Sends each request whose entry in `results` is `None`.
    async fn fill_results(
        &self,
        model: &LanguageModel,
        owner: &str,
        cache: &ResponseCache,
        requests: &[LlmRequest],
        results: &mut [Option<Result<LlmResponse, LlmError>>],
    ) -> Result<(), LlmError> {
        let (client, concurrency) = match self {
            Self::Agent(agent) => (Either::Left(agent), MAX_CONCURRENT_REQUESTS),
            Self::Provider(provider) => {
                let concurrency = if provider.is_local() {
                    1
                } else {
                    MAX_CONCURRENT_REQUESTS
                };
                let host = model.host.with_owner(owner).with_kill_on_parent_exit();
                let client = provider
                    .connect_client(&host, &model.download_progress)
                    .await?;
                (Either::Right(client), concurrency)
            }
        };
        let client = &client;
        let semaphore = &Semaphore::new(concurrency);
        let mut futures = Vec::new();
        for (request, slot) in requests
            .iter()
            .zip(results)
            .filter(|(_, result)| result.is_none())
        {
            futures.push(async move {
                let _permit = semaphore.acquire().await;
                let response_future = match client {
                    Either::Left(agent) => Either::Left(agent.send_request(owner, request)),
                    Either::Right(client) => Either::Right(client.send_request(request)),
                };
                let result = tokio::time::timeout(request.timeout, response_future)
                    .await
                    .unwrap_or(Err(LlmError::TimedOut(request.timeout)))
                    .and_then(|response| request.validate_response(response));
                if let Ok(response) = &result {
                    cache.store_response(request, response);
                }
                *slot = Some(result);
            });
        }
        join_all(futures).await;
        Ok(())
    }
}
