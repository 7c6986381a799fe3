//! The Gitea API client, which authenticates with `GITEA_TOKEN`.

use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::Value;

use super::{Error, RemoteUrl};
use crate::base::text::{to_single_line, truncate_to_width};
use crate::infra::http::{build_client, format_error_chain};
use crate::infra::process::ProcessSpawner;

/// The timeout of the version request that detects a Gitea server.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Gitea {
    pub base_url: String,
    client: Client,
    token: String,
}

impl Gitea {
    /// The server at `address`, if it responds to Gitea's version endpoint. For an SSH remote,
    /// `GITEA_URL` sets the base URL.
    pub(super) fn detect_server(
        spawner: &ProcessSpawner,
        address: &RemoteUrl,
    ) -> Result<Option<Self>, Error> {
        let configured_url = spawner
            .get_variable("GITEA_URL")
            .filter(|_| !address.is_http);
        let base_url = configured_url
            .unwrap_or(&address.base_url)
            .trim_end_matches('/');
        let client = build_client(Some(base_url)).map_err(to_unreachable_error)?;
        let probe = client.get(format!("{base_url}/api/v1/version"));
        let (status, body) = match send_request(probe.timeout(PROBE_TIMEOUT)) {
            // An SSH host may be an alias, or run no HTTP server.
            Err(_) if !address.is_http && configured_url.is_none() => return Ok(None),
            result => result?,
        };
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let requires_login = status == StatusCode::FORBIDDEN
            && (body["message"].as_str()).is_some_and(|text| text.contains("signed in user"));
        if !body["version"].is_string() && !requires_login {
            return Ok(None);
        }
        let token = spawner.get_variable("GITEA_TOKEN");
        Ok(Some(Self {
            token: token.ok_or(Error::NoToken(base_url.to_owned()))?.to_owned(),
            base_url: base_url.to_owned(),
            client,
        }))
    }

    pub(super) fn call_api(
        &self,
        method: Method,
        path: &str,
        fields: Option<Value>,
    ) -> Result<Vec<u8>, Error> {
        let url = format!("{}/api/v1/{path}", self.base_url);
        let mut request = self.client.request(method, url).bearer_auth(&self.token);
        if let Some(fields) = fields {
            request = request.json(&fields);
        }
        let (status, body) = send_request(request)?;
        if status.is_success() {
            return Ok(body);
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = body["message"].as_str().or(status.canonical_reason());
        Err(Error::Gitea {
            status: status.as_u16(),
            message: truncate_to_width(&to_single_line(message.unwrap_or_default()), 500),
        })
    }
}

fn send_request(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Error> {
    let round_trip = async {
        let response = request.send().await?;
        Ok((response.status(), response.bytes().await?.into()))
    };
    let runtime = tokio::runtime::Handle::current();
    runtime.block_on(round_trip).map_err(to_unreachable_error)
}

fn to_unreachable_error(error: reqwest::Error) -> Error {
    Error::Unreachable(format_error_chain(&error))
}
