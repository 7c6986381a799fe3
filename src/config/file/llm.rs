//! Parses and validates the `[model]` table.

use std::path::PathBuf;

use super::{ConfigScope, Setting};
use crate::base::diagnostic::Diagnostic;
use crate::config::LlmConfig;
use crate::config::keys::{MODEL, list_provider_choices};

pub(super) fn parse_model_table(
    table: Setting,
    scope: ConfigScope,
) -> Result<LlmConfig, Diagnostic> {
    if scope == ConfigScope::Repository {
        return Err(table
            .create_key_error(
                "a repository's config cannot choose the model: it could send your key anywhere"
                    .to_owned(),
            )
            .with_hint("move this table to your own config, ~/.config/cantata/config.toml"));
    }
    let mut provider = None;
    let mut name = None;
    let mut endpoint = None;
    let mut file = None;
    for setting in table.parse_table("a table with a `provider` and a `name`")? {
        match setting.get_declared_name(MODEL) {
            "provider" => provider = Some(setting.parse_choice(list_provider_choices())?),
            "name" => name = Some(setting),
            "endpoint" => endpoint = Some(setting),
            "file" => file = Some(setting),
            _ => return Err(setting.create_unknown_key_error(MODEL)),
        }
    }
    let missing_key_error = |key: &str| {
        table
            .create_key_error(format!("[model] has no `{key}`"))
            .with_hint("give a `provider` and its model's `name`, or the `file` of a local model")
    };
    let unexpected_key_error = |setting: Setting, reason: &str| {
        setting
            .create_key_error(format!("`{}` {reason}", setting.key))
            .with_hint("remove it, or change `provider`")
    };
    match (provider, file) {
        (None, None) => Err(missing_key_error("provider")),
        (Some(Some(_)), Some(file)) => Err(unexpected_key_error(file, "is only for a local model")),
        (Some(Some(provider)), None) => Ok(LlmConfig::Provider {
            provider,
            name: name
                .ok_or_else(|| missing_key_error("name"))?
                .parse_text()?
                .to_owned(),
            endpoint: endpoint.map(parse_url).transpose()?,
        }),
        (_, file) => match name.or(endpoint) {
            Some(setting) => Err(unexpected_key_error(setting, "is not for a local model")),
            None => Ok(LlmConfig::Local {
                file: file.map(parse_absolute_path).transpose()?,
            }),
        },
    }
}

fn parse_url(setting: Setting) -> Result<String, Diagnostic> {
    let text = setting.parse_text()?;
    match text.to_lowercase().split_once("://") {
        Some(("http" | "https", rest)) if !rest.is_empty() => Ok(text.to_owned()),
        _ => Err(setting.create_expected_error("an address that starts with https:// or http://")),
    }
}

/// Parses an absolute or `~/` path. A relative path would resolve inside the current repository.
fn parse_absolute_path(setting: Setting) -> Result<PathBuf, Diagnostic> {
    Some(PathBuf::from(setting.parse_text()?))
        .filter(|path| path.is_absolute() || path.starts_with("~"))
        .ok_or_else(|| setting.create_expected_error("a path that starts with / or ~/"))
}
