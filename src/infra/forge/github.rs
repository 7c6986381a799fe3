//! The GitHub API client. It runs `gh`, which stores the credentials.

use std::path::Path;

use reqwest::Method;
use serde_json::Value;

use super::Error;
use crate::base::text::{to_single_line, truncate_to_width};
use crate::infra::process::{Command, ProcessSpawner};

const PUBLIC_HOST: &str = "github.com";

pub(super) struct GitHub {
    spawner: ProcessSpawner,
    /// The server's host name.
    pub host_name: String,
}

/// The host name that `gh` uses for the host `remote_host`, or `None` if it is not a GitHub host.
pub(super) fn resolve_host_name<'a>(
    spawner: &ProcessSpawner,
    remote_host: &'a str,
) -> Option<&'a str> {
    let configured_host = spawner.get_variable("GH_HOST").unwrap_or_default();
    match remote_host {
        PUBLIC_HOST | "ssh.github.com" | "www.github.com" => Some(PUBLIC_HOST),
        _ if remote_host.ends_with(".ghe.com")
            || remote_host.eq_ignore_ascii_case(configured_host) =>
        {
            Some(remote_host)
        }
        _ => None,
    }
}

/// The server and the repository in `GH_REPO`, which is `[HOST/]OWNER/NAME`.
pub(super) fn read_repository_variable(spawner: &ProcessSpawner) -> Option<(&str, &str)> {
    let value = spawner.get_variable("GH_REPO")?;
    Some(match value.split_once('/')? {
        (server, rest) if rest.contains('/') => (server, rest),
        _ => (
            spawner.get_variable("GH_HOST").unwrap_or(PUBLIC_HOST),
            value,
        ),
    })
}

impl GitHub {
    pub(super) fn new(spawner: &ProcessSpawner, host_name: &str) -> Result<Self, Error> {
        spawner.find_program("gh").ok_or(Error::GhMissing)?;
        Ok(Self {
            spawner: spawner.without_terminal(),
            host_name: host_name.to_owned(),
        })
    }

    pub(super) fn call_api(
        &self,
        method: Method,
        path: &str,
        fields: Option<Value>,
    ) -> Result<Vec<u8>, Error> {
        let command = Command::new("gh", Path::new("/"))
            .args([
                "api",
                "--hostname",
                &self.host_name,
                "--method",
                method.as_str(),
                path,
            ])
            .args(fields.iter().flat_map(|_| ["--input", "-"]))
            .env("GH_PROMPT_DISABLED", "1")
            .env("GH_NO_UPDATE_NOTIFIER", "1")
            // Each of these environment variables adds non-JSON text to the output.
            .without_variables(&["GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "DEBUG"]);
        let input = fields.map(|fields| fields.to_string()).unwrap_or_default();
        let output = self.spawner.capture_output(&command, input.as_bytes());
        let output = output.map_err(|error| Error::Gh(error.to_string()))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let reason = parse_error_reasons(&output.stdout);
        let message = format!("{} {reason}", String::from_utf8_lossy(&output.stderr));
        Err(Error::Gh(truncate_to_width(&to_single_line(&message), 500)))
    }
}

/// Extracts the errors from `response`, since `gh` prints only "Validation Failed". Each error has
/// a message, or a field and a code.
pub(super) fn parse_error_reasons(response: &[u8]) -> String {
    let response: Value = serde_json::from_slice(response).unwrap_or_default();
    let format_reason = |error: &Value| match error.as_str().or(error["message"].as_str()) {
        Some(message) => Some(message.to_owned()),
        None => Some(format!(
            "{}: {}",
            error["field"].as_str()?,
            error["code"].as_str()?
        )),
    };
    let errors = response["errors"].as_array().into_iter().flatten();
    errors
        .filter_map(format_reason)
        .collect::<Vec<_>>()
        .join("; ")
}
