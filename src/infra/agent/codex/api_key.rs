//! Enables `CODEX_API_KEY` authentication when Codex has no login, as `codex exec` does.
//!
//! Its app server and interactive UI ignore that variable, and an API key login would be written to
//! disk. The conversation therefore uses a custom provider that reads the variable.

use serde_json::Value;

const PROVIDER: &str = "api-key";

/// Keys of Codex's config, with their values.
pub(super) type ConfigOverrides = Vec<(String, String)>;

/// Whether `account`, the result of `account/read`, shows that a required login is missing.
pub(super) fn is_needed(account: &Value) -> bool {
    account["requiresOpenaiAuth"] == true && account["account"].is_null()
}

/// Returns the overrides that add the provider, or none if `config` selects a custom provider.
pub(super) fn build_overrides(config: &Value) -> ConfigOverrides {
    if config["model_provider"].as_str().unwrap_or("openai") != "openai" {
        return Vec::new();
    }
    let base_url = config["openai_base_url"].as_str();
    let fields = [("name", "OpenAI"), ("env_key", "CODEX_API_KEY")].into_iter();
    let fields = fields.chain(base_url.map(|base_url| ("base_url", base_url)));
    let to_override =
        |(key, value): (_, &str)| (format!("model_providers.{PROVIDER}.{key}"), value.into());
    let provider_override = ("model_provider".to_owned(), PROVIDER.to_owned());
    fields.map(to_override).chain([provider_override]).collect()
}
