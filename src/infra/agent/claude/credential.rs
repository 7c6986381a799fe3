//! Determines the credential that Claude Code uses.
//!
//! Its interactive mode prompts before it uses `ANTHROPIC_API_KEY`, and stores the answer. With
//! `--print` it ignores that answer, so a rejected key would replace the user's subscription.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::base::fs;
use crate::infra::agent::paths::get_path_variable;
use crate::infra::agent::transport::get_items;
use crate::infra::process::{Command, Environment};

const API_KEY_VARIABLE: &str = "ANTHROPIC_API_KEY";
/// Claude Code identifies a key by this many of its last characters.
const KEY_SUFFIX_LENGTH: usize = 20;

/// The paths of the user's Claude Code configuration.
pub(super) struct ConfigPaths {
    pub directory: PathBuf,
    pub state_file: PathBuf,
}

impl ConfigPaths {
    pub(super) fn from_environment(environment: &Environment) -> Option<Self> {
        let config_directory = get_path_variable(environment, "CLAUDE_CONFIG_DIR");
        let home = get_path_variable(environment, "HOME");
        Some(Self {
            state_file: config_directory
                .as_ref()
                .or(home.as_ref())?
                .join(".claude.json"),
            directory: config_directory.or(home.map(|home| home.join(".claude")))?,
        })
    }
}

pub(super) struct Credentials<'a> {
    environment: &'a Environment,
    /// The content of `.claude.json` and of `settings.json`; null if missing or invalid.
    state: Value,
    settings: Value,
    has_login_file: bool,
}

impl<'a> Credentials<'a> {
    pub(super) fn load(environment: &'a Environment) -> Self {
        let paths = ConfigPaths::from_environment(environment);
        let join_directory = |name| Some(paths.as_ref()?.directory.join(name));
        let read_json = |path: Option<PathBuf>| {
            let content = path.and_then(|path| fs::read_json(&path).ok());
            content.unwrap_or_default()
        };
        Self {
            environment,
            state: read_json(paths.as_ref().map(|paths| paths.state_file.clone())),
            settings: read_json(join_directory("settings.json")),
            has_login_file: join_directory(".credentials.json").is_some_and(|path| path.is_file()),
        }
    }

    /// `command` without an API key that the user has rejected.
    pub(super) fn remove_rejected_key(&self, command: Command) -> Command {
        if !self.has_rejected_key() {
            return command;
        }
        let overrides = (self.settings["env"].get(API_KEY_VARIABLE))
            .map(|_| format!("--settings={}", json!({"env": {API_KEY_VARIABLE: ""}})));
        command
            .without_variables(&[API_KEY_VARIABLE])
            .args(overrides)
    }

    /// Describes the active credential, by Claude Code's precedence. The result contains no secret.
    pub(super) fn describe_source(&self) -> String {
        let is_set = |name| self.get_variable(name).is_some();
        let is_enabled = |name| matches!(self.get_variable(name), Some("1" | "true"));
        let is_rejected = self.has_rejected_key();
        let sources = [
            (is_enabled("CLAUDE_CODE_USE_BEDROCK"), "Amazon Bedrock"),
            (is_enabled("CLAUDE_CODE_USE_VERTEX"), "Vertex AI"),
            (is_enabled("CLAUDE_CODE_USE_FOUNDRY"), "Microsoft Foundry"),
            (is_set("ANTHROPIC_AUTH_TOKEN"), "ANTHROPIC_AUTH_TOKEN"),
            (
                is_set(API_KEY_VARIABLE) && !is_rejected,
                "ANTHROPIC_API_KEY, billed to the API",
            ),
            (
                self.settings["apiKeyHelper"].is_string(),
                "the key from apiKeyHelper",
            ),
            (
                is_set("CLAUDE_CODE_OAUTH_TOKEN"),
                "the subscription in CLAUDE_CODE_OAUTH_TOKEN",
            ),
            (
                self.state["primaryApiKey"].is_string(),
                "your Console login, billed to the API",
            ),
            (
                self.has_login_file || self.state["oauthAccount"].is_object(),
                "your subscription login",
            ),
        ];
        let source = sources.iter().find(|(is_present, _)| *is_present);
        let description = source.map_or("no credential found".to_owned(), |(_, name)| {
            format!("uses {name}")
        });
        if is_rejected {
            format!("{description}, since you rejected {API_KEY_VARIABLE} in Claude Code")
        } else {
            description
        }
    }

    /// The `env` table of the settings overrides the process's environment.
    fn get_variable(&self, name: &str) -> Option<&str> {
        let value = self.settings["env"][name].as_str();
        let value = value.or_else(|| self.environment.get(name)?.to_str())?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    fn has_rejected_key(&self) -> bool {
        self.get_variable(API_KEY_VARIABLE).is_some_and(|key| {
            let suffix =
                &key[key.floor_char_boundary(key.len().saturating_sub(KEY_SUFFIX_LENGTH))..];
            let is_listed = |answer| {
                get_items(&self.state["customApiKeyResponses"][answer]).any(|entry| entry == suffix)
            };
            is_listed("rejected") && !is_listed("approved")
        })
    }
}
