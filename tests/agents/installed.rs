//! The path of each agent CLI, and the user settings that configure it to use the mock provider.

use std::path::PathBuf;

use cantata::config::agent::AgentKind;
use serde_json::json;

pub fn get_program_path(kind: AgentKind) -> PathBuf {
    let variable = format!("CANTATA_TEST_{}", kind.get_name().to_uppercase());
    let program = std::env::var_os(&variable).map(PathBuf::from);
    let program = program.filter(|path| path.is_file() && path.ends_with(kind.get_name()));
    program.unwrap_or_else(|| {
        panic!(
            "{variable} must be the path of `{}`; .ci/run sets it",
            kind.get_name()
        )
    })
}

pub struct UserSettings {
    pub env_vars: Vec<(&'static str, String)>,
    /// The path of the CLI's settings file, relative to the home directory.
    pub file: &'static str,
    pub text: String,
}

pub fn create_user_settings(kind: AgentKind, url: &str) -> UserSettings {
    let api_url = format!("{url}/v1");
    let (variables, file, text) = match kind {
        AgentKind::Claude => (
            vec![
                ("ANTHROPIC_BASE_URL", url),
                ("ANTHROPIC_API_KEY", "dummy"),
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ],
            ".claude/settings.json",
            "{}\n".to_owned(),
        ),
        AgentKind::Codex => (
            vec![("OPENAI_API_KEY", "dummy")],
            ".codex/config.toml",
            format!(
                "model_provider = 'mock'\n[model_providers.mock]\nname = 'mock'\n\
                 base_url = '{api_url}'\nenv_key = 'OPENAI_API_KEY'\nwire_api = 'responses'\n"
            ),
        ),
        AgentKind::Gemini => (
            vec![("GOOGLE_GEMINI_BASE_URL", url), ("GEMINI_API_KEY", "dummy")],
            ".gemini/settings.json",
            json!({
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": {"usageStatisticsEnabled": false},
                "model": {"name": "gemini-2.5-pro"},
            })
            .to_string(),
        ),
        AgentKind::OpenCode => (
            vec![("OPENCODE_DISABLE_MODELS_FETCH", "1")],
            ".config/opencode/opencode.json",
            json!({
                "$schema": "https://opencode.ai/config.json",
                "model": "mock/m",
                "provider": {"mock": {
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": api_url, "apiKey": "dummy"},
                    "models": {"m": {}},
                }},
            })
            .to_string(),
        ),
        AgentKind::Aider => (
            vec![
                ("OPENAI_API_BASE", api_url.as_str()),
                ("OPENAI_API_KEY", "dummy"),
                ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
            ],
            ".aider.conf.yml",
            "model: openai/gpt-4o\n".to_owned(),
        ),
        AgentKind::Acp | AgentKind::Command => unreachable!("only built-in agents are installed"),
    };
    let to_owned_pair = |(name, value): (_, &str)| (name, value.to_owned());
    UserSettings {
        env_vars: variables.into_iter().map(to_owned_pair).collect(),
        file,
        text,
    }
}
