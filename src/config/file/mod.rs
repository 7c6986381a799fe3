//! Parses and validates one config file.

mod agents;
mod host;
mod llm;
mod sandbox;

use std::path::{Component, Path};
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Config;
use super::keys::{KEYS, PERMISSIONS, STALL_ACTIONS, list_choices};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};
use crate::base::json_schema::KeySchema;
use crate::base::source_file::SourceFile;
use crate::config::agent::parse_token_count;

const USER_CONFIG_HINT: &str = "move this to your own config, ~/.config/cantata/config.toml";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConfigScope {
    User,
    Repository,
}

/// Parses `source` and sets each of its keys in `config`. `scope` determines which keys are
/// allowed.
pub(super) fn apply_file(
    source: &SourceFile,
    scope: ConfigScope,
    config: &mut Config,
) -> Result<(), Diagnostic> {
    let table = DeTable::parse(&source.text).map_err(|error| {
        let message = format!("invalid TOML: {}", error.message());
        source.create_error_at(error.span().unwrap_or_default(), message)
    })?;
    for setting in list_settings(source, table.get_ref())? {
        match setting.get_declared_name(KEYS) {
            "agent" => config.agent = Some(setting.parse_text()?.to_owned()),
            "theme" => config.theme = Some(setting.parse_text()?.to_owned()),
            "keymap" => config.keymap = Some(setting.parse_text()?.to_owned()),
            "protocol" => config.protocol = Some(setting.parse_text()?.to_owned()),
            "reviewers" => config.reviewers = Some(setting.parse_list(Setting::parse_text)?),
            "jobs" => config.jobs = Some(setting.parse_job_count()?),
            "check_jobs" => config.check_jobs = Some(setting.parse_job_count()?),
            "attempts" => config.attempts = Some(setting.parse_count()?),
            "setup" => config.setup = Some(setting.parse_list(Setting::parse_text)?),
            "checks" => config.checks = Some(setting.parse_list(Setting::parse_text)?),
            "cache" => config.cache = Some(setting.parse_list(Setting::parse_repository_path)?),
            "copy" => config.copy = Some(setting.parse_list(Setting::parse_repository_path)?),
            "sandbox" => sandbox::apply_sandbox_setting(setting, scope, config)?,
            "host" => config.host = setting.parse_choice(list_choices())?,
            "container" => host::apply_container_table(setting, &mut config.container)?,
            "kubernetes" => host::apply_kubernetes_table(setting, scope, &mut config.kubernetes)?,
            "budget_usd" => config.budget_usd = Some(setting.parse_budget()?),
            "budget_tokens" => config.budget_tokens = Some(setting.parse_token_count()?),
            // A repository can enable permission prompts, but cannot disable them.
            "permissions" => config.always_asks |= setting.parse_choice(PERMISSIONS)?,
            "stand_in" => config.auto_answer = Some(setting.parse_bool()?),
            "silence" => config.idle_timeout = Some(setting.parse_duration()?),
            "timeout" => config.timeout = Some(setting.parse_duration()?),
            "on_stall" => config.on_stall = Some(setting.parse_choice(STALL_ACTIONS)?),
            "roles" => {
                for role in setting.parse_table("tables such as [roles.review]")? {
                    config.roles.extend([agents::parse_role(role)?]);
                }
            }
            "model" => config.model = Some(llm::parse_model_table(setting, scope)?),
            "agents" => {
                for agent in setting.parse_table("tables such as [agents.mine]")? {
                    config
                        .agents
                        .insert(agent.key.to_owned(), agents::parse_agent(agent)?);
                }
            }
            _ => return Err(setting.create_unknown_key_error(KEYS)),
        }
    }
    Ok(())
}

/// The entries of `table` in source order. Keys that differ only in case are an error.
fn list_settings<'a>(
    source: &'a SourceFile,
    table: &'a DeTable<'a>,
) -> Result<Vec<Setting<'a>>, Diagnostic> {
    let mut settings: Vec<Setting> = table
        .iter()
        .map(|(key, value)| Setting {
            source,
            key: key.get_ref(),
            key_start: key.span().start,
            value,
        })
        .collect();
    settings.sort_by_key(|setting| setting.key_start);
    let mut seen = std::collections::HashSet::new();
    match settings
        .iter()
        .find(|setting| !seen.insert(setting.key.to_lowercase()))
    {
        Some(duplicate) => {
            Err(duplicate.create_key_error(format!("duplicate key `{}`", duplicate.key)))
        }
        None => Ok(settings),
    }
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    source: &'a SourceFile,
    key: &'a str,
    key_start: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Setting<'a> {
    fn find_declaration(self, keys: &'static [KeySchema]) -> Option<&'static KeySchema> {
        keys.iter()
            .find(|key| key.name.eq_ignore_ascii_case(self.key))
    }

    /// The declared name of this key in `keys`, or an empty string if it is undeclared. This
    /// ensures that only keys in the schema are read.
    fn get_declared_name(self, keys: &'static [KeySchema]) -> &'static str {
        self.find_declaration(keys).map_or("", |key| key.name)
    }

    fn parse_text(self) -> Result<&'a str, Diagnostic> {
        match self.value.get_ref().as_str() {
            Some(text) if text.trim().is_empty() => Err(self
                .create_value_error(format!("`{}` has an empty string", self.key))
                .with_hint("fill it in or remove it")),
            Some(text) => Ok(text),
            None => Err(self.create_expected_error("text in quotes")),
        }
    }

    fn parse_count(self) -> Result<u32, Diagnostic> {
        let integer = self.value.get_ref().as_integer();
        integer
            .and_then(|integer| u32::from_str_radix(integer.as_str(), integer.radix()).ok())
            .filter(|&count| count >= 1)
            .ok_or_else(|| self.create_expected_error("a whole number, 1 or more"))
    }

    fn parse_job_count(self) -> Result<u32, Diagnostic> {
        match self.parse_count()? {
            jobs @ ..=super::MAX_JOBS => Ok(jobs),
            _ => Err(self.create_expected_error(&format!("at most {}", super::MAX_JOBS))),
        }
    }

    fn parse_bool(self) -> Result<bool, Diagnostic> {
        self.value
            .get_ref()
            .as_bool()
            .ok_or_else(|| self.create_expected_error("true or false"))
    }

    fn parse_choice<T>(
        self,
        choices: impl IntoIterator<Item = (&'static str, T)>,
    ) -> Result<T, Diagnostic> {
        let word = self.value.get_ref().as_str().unwrap_or_default();
        let mut names = Vec::new();
        for (name, choice) in choices {
            if name.eq_ignore_ascii_case(word.trim()) {
                return Ok(choice);
            }
            names.push(format!("\"{name}\""));
        }
        Err(self.create_expected_error(&format!("one of {}", names.join(", "))))
    }

    fn parse_duration(self) -> Result<Duration, Diagnostic> {
        let text = self.value.get_ref().as_str().unwrap_or_default();
        let duration = humantime::parse_duration(&text.to_lowercase()).ok();
        duration
            .filter(|duration| !duration.is_zero())
            .ok_or_else(|| self.create_expected_error("a time such as \"90s\", \"10m\" or \"2h\""))
    }

    fn parse_token_count(self) -> Result<u64, Diagnostic> {
        let text = self.parse_number().map(|count| count.to_string());
        let text = text.as_deref().or(self.value.get_ref().as_str());
        text.and_then(parse_token_count).ok_or_else(|| {
            self.create_expected_error("a number of tokens, such as 500000 or \"5M\"")
        })
    }

    fn parse_number(self) -> Option<f64> {
        let number = match self.value.get_ref() {
            DeValue::Float(float) => float.as_str().parse().ok(),
            DeValue::Integer(integer) => i64::from_str_radix(integer.as_str(), integer.radix())
                .ok()
                .map(|integer| integer as f64),
            _ => None,
        };
        number.filter(|number: &f64| number.is_finite())
    }

    fn parse_budget(self) -> Result<f64, Diagnostic> {
        self.parse_number()
            .filter(|dollars| *dollars > 0.0)
            .ok_or_else(|| {
                self.create_expected_error("a number above 0")
                    .with_hint("omit it for no budget")
            })
    }

    /// Parses a list, converting each element with `parse_entry`. A single string is read as a list
    /// of one.
    fn parse_list(
        self,
        parse_entry: fn(Self) -> Result<&'a str, Diagnostic>,
    ) -> Result<Vec<String>, Diagnostic> {
        let values = match self.value.get_ref() {
            DeValue::Array(values) => &values[..],
            DeValue::String(_) => std::slice::from_ref(self.value),
            _ => return Err(self.create_expected_error("a list of strings")),
        };
        values
            .iter()
            .map(|value| parse_entry(Self { value, ..self }).map(str::to_owned))
            .collect()
    }

    fn parse_repository_path(self) -> Result<&'a str, Diagnostic> {
        let path = self.parse_text()?;
        let iter_components = || {
            Path::new(path)
                .components()
                .filter(|component| *component != Component::CurDir)
        };
        let reason = if path.starts_with("~/")
            || iter_components().any(|component| !matches!(component, Component::Normal(_)))
        {
            "leaves the repository"
        } else if iter_components().next().is_none() {
            "is the whole repository"
        } else if iter_components()
            .any(|component| component.as_os_str().eq_ignore_ascii_case(".git"))
        {
            "belongs to git"
        } else {
            return Ok(path);
        };
        Err(self
            .create_value_error(format!("the path `{path}` in `{}` {reason}", self.key))
            .with_hint("name an ignored file or directory, relative to the repository's root and without `..`"))
    }

    fn parse_table(self, expected: &str) -> Result<Vec<Self>, Diagnostic> {
        let table = self.value.get_ref().as_table();
        list_settings(
            self.source,
            table.ok_or_else(|| self.create_expected_error(expected))?,
        )
    }

    fn create_unknown_key_error(self, keys: &[KeySchema]) -> Diagnostic {
        self.create_unknown_name_error(&Vec::from_iter(keys.iter().map(|key| key.name)))
    }

    fn create_unknown_name_error(self, known_names: &[&'static str]) -> Diagnostic {
        let find_by_prefix = || {
            known_names
                .iter()
                .copied()
                .find(|key| self.key.len() > 3 && key.starts_with(self.key))
        };
        let hint = match find_nearest_match(self.key, known_names.iter().copied())
            .or_else(find_by_prefix)
        {
            Some(key) => format!("did you mean `{key}`?"),
            None if self.find_declaration(KEYS).is_some() => {
                "move it above the first [table]".to_owned()
            }
            None => format!("the keys here are: {}", known_names.join(", ")),
        };
        self.create_key_error(format!("unknown key `{}`", self.key))
            .with_hint(hint)
    }

    fn create_expected_error(self, expected: &str) -> Diagnostic {
        let source_text = self.source.text.get(self.value.span()).unwrap_or_default();
        let source_text = crate::base::text::truncate_to_width(source_text, 40);
        self.create_value_error(format!(
            "`{}` must be {expected}, not {source_text}",
            self.key
        ))
    }

    fn create_value_error(self, message: String) -> Diagnostic {
        self.source.create_error_at(self.value.span(), message)
    }

    fn create_key_error(self, message: String) -> Diagnostic {
        self.source
            .create_error_at(self.key_start..self.key_start + self.key.len(), message)
    }
}
