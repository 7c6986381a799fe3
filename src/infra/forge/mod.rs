//! Pull requests on GitHub and Gitea, whose REST APIs are compatible for the endpoints used here.
//!
//! All functions block, and must run on a tokio blocking thread.

mod address;
mod gitea;
mod github;

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::id::CommitId;
use crate::infra::process::ProcessSpawner;
use address::RemoteUrl;
use gitea::Gitea;
use github::GitHub;

/// Gitea's limit is 255 characters, including the five of a `WIP: ` prefix. GitHub's is 256.
const MAX_TITLE_CHARACTERS: usize = 250;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the remote is not known to be on GitHub or Gitea")]
    Unknown,
    #[error("pull requests on GitHub need the `gh` program, which is not on the PATH")]
    GhMissing,
    #[error("{0} is a Gitea server, and GITEA_TOKEN is not set")]
    NoToken(String),
    #[error("gh failed: {0}")]
    Gh(String),
    #[error("Gitea returned status {status}: {message}")]
    Gitea { status: u16, message: String },
    #[error("the forge cannot be reached: {0}")]
    Unreachable(String),
    #[error("the forge's response cannot be parsed: {0}")]
    InvalidResponse(#[from] serde_json::Error),
}

impl Error {
    pub fn get_hint(&self) -> &'static str {
        const WAIT: &str =
            "wait a few minutes and retry; a retry creates no duplicate pull request";
        match self {
            Self::Unknown => {
                "choose another with `--remote`; or set GH_HOST or GH_REPO for GitHub, or \
                 GITEA_URL for Gitea"
            }
            Self::GhMissing => "install it from https://cli.github.com, and run `gh auth login`",
            Self::NoToken(_)
            | Self::Gitea {
                status: 401 | 403 | 404,
                ..
            } => {
                "start cantata with GITEA_TOKEN set to a token that may write to the repository; \
                 make one under Settings, Applications"
            }
            Self::Gh(message) if message.contains("rate limit") => WAIT,
            Self::Gitea { status: 429, .. } => WAIT,
            Self::Gh(_) => "check `gh auth status`; a retry creates no duplicate pull request",
            _ => "try again; a retry creates no duplicate pull request",
        }
    }
}

/// One repository on a forge.
pub(crate) struct Forge {
    server: Server,
    /// `OWNER/NAME`
    repository: String,
}

enum Server {
    GitHub(GitHub),
    Gitea(Gitea),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct PullRequest {
    pub number: u64,
    pub html_url: String,
    state: String,
    pub merged_at: Option<String>,
    pub body: Option<String>,
    pub head: PullRequestRef,
    pub base: PullRequestRef,
}

/// A pull request's head or base.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct PullRequestRef {
    #[serde(rename = "ref")]
    pub branch: String,
    pub sha: CommitId,
    repo: Option<Repository>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Repository {
    id: u64,
}

impl PullRequest {
    pub(crate) fn is_open(&self) -> bool {
        self.state == "open"
    }
}

/// The parameters for creating a pull request.
pub(crate) struct NewPullRequest<'a> {
    pub head: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub draft: bool,
}

impl NewPullRequest<'_> {
    fn truncate_title(&self) -> String {
        self.title.chars().take(MAX_TITLE_CHARACTERS).collect()
    }
}

impl Forge {
    /// Detects the forge from the first of `urls` that has a host. A token is sent only after the
    /// server's type has been confirmed.
    pub(crate) fn detect_forge(spawner: &ProcessSpawner, urls: &[String]) -> Result<Self, Error> {
        let create_github_forge = |host_name: &str, repository: &str| {
            Ok(Self {
                server: Server::GitHub(GitHub::new(spawner, host_name)?),
                repository: repository.to_owned(),
            })
        };
        if let Some(address) = urls.iter().find_map(|url| RemoteUrl::parse_url(url)) {
            if let Some(host_name) = github::resolve_host_name(spawner, &address.host) {
                return create_github_forge(host_name, &address.repository);
            }
            if let Some(gitea) = Gitea::detect_server(spawner, &address)? {
                return Ok(Self {
                    server: Server::Gitea(gitea),
                    repository: address.repository,
                });
            }
        }
        let (host_name, repository) =
            github::read_repository_variable(spawner).ok_or(Error::Unknown)?;
        create_github_forge(host_name, repository)
    }

    /// The server and the repository, with no credentials.
    pub(crate) fn get_name(&self) -> String {
        let server = match &self.server {
            Server::GitHub(github) => &github.host_name,
            Server::Gitea(gitea) => &gitea.base_url,
        };
        format!("{server}/{}", self.repository)
    }

    pub(crate) fn get_pull_request(&self, number: u64) -> Result<PullRequest, Error> {
        self.call_api(Method::GET, &format!("/{number}"), None)
    }

    /// The open pull requests whose head branch is in this repository, not in a fork.
    pub(crate) fn list_open_pull_requests(&self) -> Result<Vec<PullRequest>, Error> {
        let mut pulls = BTreeMap::new();
        // A server may cap the page size, so pagination stops only at a page with no new entries.
        for page in 1.. {
            let query = format!("?state=open&per_page=100&limit=100&page={page}");
            let page_entries: Vec<PullRequest> = self.call_api(Method::GET, &query, None)?;
            let previous_count = pulls.len();
            pulls.extend(page_entries.into_iter().map(|pull| (pull.number, pull)));
            if pulls.len() == previous_count {
                break;
            }
        }
        let is_same_repository = |pull: &PullRequest| pull.head.repo == pull.base.repo;
        Ok(pulls.into_values().filter(is_same_repository).collect())
    }

    pub(crate) fn create_pull_request(
        &self,
        request: &NewPullRequest,
    ) -> Result<PullRequest, Error> {
        let mut fields = json!({
            "head": request.head,
            "base": request.base,
            "title": request.truncate_title(),
            "body": request.body,
        });
        match self.server {
            Server::GitHub(_) => fields["draft"] = request.draft.into(),
            Server::Gitea(_) if request.draft => {
                fields["title"] = format!("WIP: {}", request.truncate_title()).into()
            }
            Server::Gitea(_) => {}
        }
        self.call_api(Method::POST, "", Some(fields))
    }

    /// Sets the base branch of pull request `number`. A forge does so automatically when the old
    /// base is merged, and may then reject this request.
    pub(crate) fn set_base_branch(&self, number: u64, base: &str) -> Result<PullRequest, Error> {
        self.update_pull_request(number, json!({ "base": base }))
            .or_else(|error| {
                let pull = self.get_pull_request(number).ok();
                pull.filter(|pull| pull.base.branch == base).ok_or(error)
            })
    }

    pub(crate) fn set_description(&self, number: u64, body: &str) -> Result<PullRequest, Error> {
        self.update_pull_request(number, json!({ "body": body }))
    }

    fn update_pull_request(&self, number: u64, fields: Value) -> Result<PullRequest, Error> {
        self.call_api(Method::PATCH, &format!("/{number}"), Some(fields))
    }

    fn call_api<T: DeserializeOwned>(
        &self,
        method: Method,
        path_suffix: &str,
        fields: Option<Value>,
    ) -> Result<T, Error> {
        let path = format!("repos/{}/pulls{path_suffix}", self.repository);
        let response = match &self.server {
            Server::GitHub(github) => github.call_api(method, &path, fields)?,
            Server::Gitea(gitea) => gitea.call_api(method, &path, fields)?,
        };
        Ok(serde_json::from_slice(&response)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn title_is_truncated_by_character_count() {
        let title = "e\u{301}".repeat(200);
        let request = NewPullRequest {
            head: "a",
            base: "b",
            title: &title,
            body: "",
            draft: true,
        };
        assert_eq!(request.truncate_title(), "e\u{301}".repeat(125));
    }

    #[test]
    fn rate_limit_hint_suggests_waiting() {
        let message = "gh: You have exceeded a secondary rate limit (HTTP 403)";
        assert!(Error::Gh(message.into()).get_hint().starts_with("wait"));
    }

    #[test]
    fn github_error_reasons_parse_from_objects_and_strings() {
        let response = br#"{"errors": [{"message": "No commits"}, "No base"]}"#;
        assert_eq!(github::parse_error_reasons(response), "No commits; No base");
        let response = br#"{"errors": [{"field": "base", "code": "invalid"}]}"#;
        assert_eq!(github::parse_error_reasons(response), "base: invalid");
    }
}
