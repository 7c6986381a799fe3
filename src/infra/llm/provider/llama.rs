//! Serves a model's file on loopback with llama.cpp's `llama-server`.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::time::{sleep, timeout};

use super::chat::{ChatClient, ChatEndpoint};
use super::http::create_client;
use super::weights;
use crate::config::Provider;
use crate::infra::llm::download::Download;
use crate::infra::llm::request::LlmError;
use crate::infra::process::{Command, PipedProcess, ProcessSpawner};

const LOAD_TIMEOUT: Duration = Duration::from_mins(3);

pub(crate) struct Llama {
    program: PathBuf,
    pub file: PathBuf,
    /// `Some` if `file` does not exist yet.
    pub download: Option<Download>,
}

impl Llama {
    /// Uses `file` if it is given, or else the model selected for this machine's memory size.
    pub(crate) fn new(
        host: &ProcessSpawner,
        program: PathBuf,
        file: Option<&Path>,
        cache_directory: &Path,
    ) -> Result<Self, LlmError> {
        let Some(file) = file else {
            let download = weights::select_download(host, cache_directory);
            return Ok(Self {
                program,
                file: download.destination.clone(),
                download: (!download.destination.exists()).then_some(download),
            });
        };
        let file = match (file.strip_prefix("~"), host.get_environment().get("HOME")) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => file.to_owned(),
        };
        weights::validate_gguf_file(&file).map_err(|error| {
            LlmError::new_unavailable(format!(
                "{}: {error}; correct `file` in [model]",
                file.display()
            ))
        })?;
        Ok(Self {
            program,
            file,
            download: None,
        })
    }

    /// Returns once the model is loaded.
    pub(crate) async fn start_server(
        &self,
        host: &ProcessSpawner,
        progress: &ProgressBar,
    ) -> Result<ChatClient, LlmError> {
        if let Some(download) = &self.download {
            weights::download_model(download, progress).await?;
        }
        let to_llm_error = |error: io::Error| LlmError::new_failed("llama-server", error);
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .map_err(to_llm_error)?
            .port();
        // The key prevents other local users and web pages from accessing the server.
        let key = uuid::Uuid::new_v4().to_string();
        let command = Command::new(&self.program, Path::new("/"))
            .args(["--host", "127.0.0.1", "--port", &port.to_string()])
            .args(["--ctx-size", "4096", "--parallel", "1", "--model"])
            .args([&self.file])
            .env("LLAMA_API_KEY", &key);
        let PipedProcess {
            mut stdout,
            stderr,
            mut process,
            ..
        } = host.spawn(&command).map_err(to_llm_error)?;
        tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
        let first_error = tokio::spawn(read_first_error(stderr));
        let address = format!("http://127.0.0.1:{port}");
        let client = create_client(Some(&address))?;
        tokio::select! {
            load_result = timeout(LOAD_TIMEOUT, wait_until_healthy(&client, &address)) => load_result.map_err(|_| {
                let cause = format!("the model was not loaded within {LOAD_TIMEOUT:?}");
                LlmError::new_failed("llama-server", cause)
            })?,
            exit = process.wait() => {
                process.terminate_tree().await;
                let (exit, first_error) = (exit.map_err(to_llm_error)?, first_error.await.unwrap_or_default());
                let cause = format!("it ended with {exit} on {}: {first_error}", self.file.display());
                return Err(LlmError::new_failed("llama-server", cause));
            }
        }
        let name = self.file.file_stem().unwrap_or_default().display();
        let target = ChatEndpoint {
            provider: Provider::OpenAi,
            name: "local".to_owned(),
            label: format!("local/{name}"),
            endpoint: Some(format!("{address}/v1/")),
            key: Some(key),
        };
        ChatClient::new(target, Some(process))
    }
}

async fn wait_until_healthy(client: &reqwest::Client, address: &str) {
    let request_health = || client.get(format!("{address}/health")).send();
    while !request_health()
        .await
        .is_ok_and(|response| response.status().is_success())
    {
        sleep(Duration::from_millis(50)).await;
    }
}

/// Reads `stderr` to end of file, and returns the first line that contains `error`.
async fn read_first_error(stderr: ChildStderr) -> String {
    let mut lines = BufReader::new(stderr).split(b'\n');
    let mut first_error = String::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        if first_error.is_empty() && line.contains("error") {
            first_error = line.into_owned();
        }
    }
    first_error
}
