//! Detects a running Ollama server and selects a model, preferring one for code.

use std::time::Duration;

use serde_json::Value;

use super::chat::ChatEndpoint;
use super::http::create_client;
use super::ollama_host::resolve_address;
use crate::config::Provider;
use crate::infra::process::ProcessSpawner;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn find_running_endpoint(host: &ProcessSpawner) -> Option<ChatEndpoint> {
    let address = resolve_address(host);
    let request = create_client(Some(&address))
        .ok()?
        .get(format!("{address}/api/tags"));
    let tags: Value = request
        .timeout(REQUEST_TIMEOUT)
        .send()
        .await
        .ok()?
        .json()
        .await
        .ok()?;
    // A cloud model would send the request to a provider that the user has not configured.
    let name = tags["models"]
        .as_array()?
        .iter()
        .filter(|model| model["remote_host"].is_null())
        .filter_map(|model| model["name"].as_str())
        .filter(|name| !name.contains("embed") && !name.ends_with("cloud"))
        .min_by_key(|name| !name.contains("code"))?;
    ChatEndpoint::from_config(host, Provider::Ollama, name, Some(&address)).ok()
}
