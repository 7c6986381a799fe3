//! Resolves a run's settings: the user's overrides take precedence over the config, which takes
//! precedence over the detected values.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Workspace;
use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::config::agent::AgentKind;
use crate::config::{Config, SandboxMode};
use crate::domain::gate;
use crate::domain::gate::GateProtocol;
use crate::domain::run::{
    CheckDiscovery, ConfigSnapshot, Millis, Role, SandboxStatus, Settings, Workflow,
};
use crate::infra::detect;

const DEFAULT_JOBS: u32 = 4;
const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_mins(5);
const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_mins(30);

/// The user's overrides of the config for one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SettingsOverrides {
    pub agent: Option<String>,
    pub protocol: Option<String>,
    pub jobs: Option<u32>,
    pub checks: Option<Vec<String>>,
    pub budget_usd: Option<f64>,
    pub budget_tokens: Option<u64>,
    pub auto_answer: bool,
    pub fail_fast: bool,
    pub no_sandbox: bool,
}

pub struct ResolvedSettings {
    pub settings: Settings,
    /// A description of the detected commands and cache directories, unless the last run used the
    /// same ones.
    pub unconfirmed: Option<String>,
    /// Whether a buildable project was detected in the repository.
    pub has_project: bool,
    detected: DetectedKeys,
}

/// Which settings are not configured, and are therefore detected.
#[derive(Clone, Copy)]
struct DetectedKeys {
    setup: bool,
    checks: bool,
    cache: bool,
}

impl DetectedKeys {
    /// Describes the detected settings in `current_settings`. Returns `None` if there are none, or
    /// if `confirmed_settings` has the same values.
    fn describe_unconfirmed_settings(
        self,
        current_settings: &Settings,
        confirmed_settings: Option<&Settings>,
    ) -> Option<String> {
        let describe_settings = |settings: &Settings| -> String {
            let lists = [
                (self.setup, "setup", &settings.setup),
                (self.checks, "check", &settings.checks),
                (self.cache, "cache", &settings.cache),
            ];
            (lists.into_iter().filter(|(is_detected, ..)| *is_detected))
                .flat_map(|(_, name, values)| {
                    values
                        .iter()
                        .map(move |value| format!("\n  {name}  {value}"))
                })
                .collect()
        };
        // A check that the last run retired had already been confirmed.
        let is_confirmed = confirmed_settings.is_some_and(|confirmed_settings| {
            let mut current_settings = current_settings.clone();
            current_settings
                .checks
                .retain(|check| !confirmed_settings.retired_checks.contains(check));
            describe_settings(&current_settings) == describe_settings(confirmed_settings)
        });
        Some(describe_settings(current_settings))
            .filter(|text| !text.is_empty() && !is_confirmed)
            .map(|text| format!("Detected in this repository:{text}"))
    }
}

impl SettingsOverrides {
    /// The values of `previous` that the user set for the run, and that the reloaded `new_config`
    /// does not replace.
    fn from_previous(previous: &Settings, new_config: &ConfigSnapshot) -> Self {
        let old_config = &previous.config;
        Self {
            agent: keep_override(
                Some(previous.agent.clone()),
                &old_config.agent,
                &new_config.agent,
            )
            .filter(|_| new_config.agent.is_some()),
            jobs: keep_override(Some(previous.jobs), &old_config.jobs, &new_config.jobs),
            budget_usd: keep_override(
                previous.budget_usd,
                &old_config.budget_usd,
                &new_config.budget_usd,
            ),
            budget_tokens: keep_override(
                previous.budget_tokens,
                &old_config.budget_tokens,
                &new_config.budget_tokens,
            ),
            auto_answer: keep_override(
                Some(previous.auto_answer),
                &old_config.auto_answer,
                &new_config.auto_answer,
            ) == Some(true),
            ..Self::default()
        }
    }

    /// Returns `settings` with these overrides applied.
    pub fn apply_overrides(&self, mut settings: Settings) -> Settings {
        if let Some(checks) = &self.checks {
            settings.checks.clone_from(checks);
            settings.check_discovery = CheckDiscovery::Finished;
            settings.whole_checks.clear();
            settings.optional_checks.clear();
            settings
                .retired_checks
                .retain(|check| !checks.contains(check));
        }
        if self.no_sandbox {
            settings.sandbox = SandboxStatus::Off;
        }
        if self.agent.is_some() {
            settings.roles.retain(|role, selection| {
                *role == Role::Answer || selection.agent.is_none() || selection.agent == self.agent
            });
        }
        Settings {
            budget_tokens: self.budget_tokens.or(settings.budget_tokens),
            auto_answer: self.auto_answer || settings.auto_answer,
            agent: self.agent.clone().unwrap_or(settings.agent),
            jobs: self.jobs.unwrap_or(settings.jobs),
            budget_usd: self.budget_usd.or(settings.budget_usd),
            fail_fast: self.fail_fast || settings.fail_fast,
            ..settings
        }
    }
}

impl Workspace {
    /// Loads the repository's protocol called `name`, or else the built-in one.
    pub fn load_protocol(&self, name: &str) -> Result<GateProtocol, Diagnostic> {
        let file = self
            .get_checkout()
            .join(gate::PROTOCOL_DIRECTORY)
            .join(format!("{name}.toml"));
        let repository_source = file
            .symlink_metadata()
            .is_ok()
            .then(|| SourceFile::read_settings(&file));
        gate::read_protocol(name, repository_source.transpose()?.as_ref())
    }

    /// The settings for a new run, in decreasing precedence: `overrides`, the config and the
    /// detected values.
    pub fn resolve_settings(
        &self,
        overrides: &SettingsOverrides,
    ) -> Result<ResolvedSettings, Diagnostic> {
        let mut resolved = self.merge_settings(overrides, None)?;
        let ResolvedSettings {
            settings, detected, ..
        } = &resolved;
        resolved.unconfirmed = detected
            .describe_unconfirmed_settings(settings, None)
            .and_then(|_| {
                let last_run = self.store.list_runs().pop();
                let last_state = last_run.and_then(|run| self.load_state(&run).ok());
                let last_state = last_state.filter(|state| !state.is_proposed());
                detected.describe_unconfirmed_settings(
                    settings,
                    last_state.as_ref().map(|state| &state.definition.settings),
                )
            });
        Ok(resolved)
    }

    /// The current config, merged into the `previous` settings of a run, to which `overrides` has
    /// been applied. A value that was set by a flag or in the inbox is kept, unless the config's
    /// value for it has changed.
    pub fn reload_settings(
        &self,
        previous: Settings,
        overrides: &SettingsOverrides,
    ) -> Result<ResolvedSettings, Diagnostic> {
        let mut resolved = self.merge_settings(overrides, Some(&previous))?;
        resolved.unconfirmed = resolved
            .detected
            .describe_unconfirmed_settings(&resolved.settings, Some(&previous));
        Ok(resolved)
    }

    /// Merges the sources of settings, in increasing precedence: detection, the config, the values
    /// that a reload keeps from `previous`, and `overrides`. It does not set `unconfirmed`.
    fn merge_settings(
        &self,
        overrides: &SettingsOverrides,
        previous: Option<&Settings>,
    ) -> Result<ResolvedSettings, Diagnostic> {
        let mut flags = overrides.clone();
        // `previous` already has the checks of `overrides`.
        let has_check_flags = previous.is_some() && flags.checks.take().is_some();
        let mut resolved = self.load_base_settings(&flags)?;
        if let Some(previous) = previous {
            resolved.inherit_checks(previous, has_check_flags);
            let inherited = SettingsOverrides::from_previous(previous, &resolved.settings.config);
            resolved.settings = inherited.apply_overrides(resolved.settings);
        }
        resolved.settings = flags.apply_overrides(resolved.settings);
        if let Some(previous) = previous {
            inherit_run_values(&mut resolved.settings, previous);
        }
        Ok(resolved)
    }

    /// The detected values, overridden by the config. `overrides` only selects the protocol and
    /// disables the detection of checks.
    fn load_base_settings(
        &self,
        overrides: &SettingsOverrides,
    ) -> Result<ResolvedSettings, Diagnostic> {
        let config = Config::load_merged_config(self.get_checkout())?;
        let protocol = self.load_protocol(
            overrides
                .protocol
                .as_ref()
                .or(config.protocol.as_ref())
                .map_or("standard", String::as_str),
        )?;
        let profile = detect::detect_profile(self.get_checkout());
        let detected_checks = profile.list_checks();
        let has_explicit_checks = config.checks.is_some() || overrides.checks.is_some();
        let detected = DetectedKeys {
            setup: config.setup.is_none(),
            checks: !has_explicit_checks,
            cache: config.cache.is_none(),
        };
        let snapshot = ConfigSnapshot {
            agent: config.agent.clone(),
            jobs: config.jobs,
            checks: config.checks.clone(),
            budget_usd: config.budget_usd,
            budget_tokens: config.budget_tokens,
            auto_answer: config.auto_answer,
        };
        let settings = Settings {
            config: snapshot,
            check_jobs: config.check_jobs,
            optional_checks: if has_explicit_checks {
                BTreeSet::new()
            } else {
                profile.list_optional_commands()
            },
            has_private_caches: false,
            retired_checks: BTreeSet::new(),
            testless_checks: BTreeSet::new(),
            host: config.resolve_host(self.get_checkout()),
            agent: config.agent.unwrap_or_default(),
            agents: config.agents,
            roles: config.roles,
            jobs: config.jobs.unwrap_or(DEFAULT_JOBS),
            attempts: config.attempts.unwrap_or(DEFAULT_ATTEMPTS),
            setup: config
                .setup
                .unwrap_or_else(|| profile.list_setup_commands()),
            check_discovery: if has_explicit_checks || !detected_checks.is_empty() {
                CheckDiscovery::Finished
            } else {
                CheckDiscovery::ConfirmUnchecked
            },
            whole_checks: if has_explicit_checks || detected_checks.len() < 2 {
                Vec::new()
            } else {
                profile.list_final_check_commands()
            },
            checks: config.checks.unwrap_or_else(|| {
                detected_checks
                    .iter()
                    .map(|check| check.command.clone())
                    .collect()
            }),
            scopes: detected_checks
                .into_iter()
                .filter(|check| !check.scope.is_empty())
                .map(|check| (check.command, check.scope))
                .collect(),
            cache: config
                .cache
                .unwrap_or_else(|| profile.list_cache_patterns()),
            copy: config.copy.unwrap_or_default(),
            profile: profile.format_summary(),
            budget_usd: config.budget_usd,
            budget_tokens: config.budget_tokens,
            unbudgeted_agents: Default::default(),
            sandbox: match config.sandbox {
                Some(SandboxMode::Off) => SandboxStatus::Off,
                _ => SandboxStatus::On,
            },
            sandbox_allowlist: config.sandbox_allowlist,
            always_asks: config.always_asks,
            auto_answer: config.auto_answer.unwrap_or_default(),
            idle_timeout_ms: Some(to_millis(
                config.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
            )),
            timeout_ms: Some(to_millis(config.timeout.unwrap_or(DEFAULT_COMMAND_TIMEOUT))),
            on_stall: config.on_stall.unwrap_or_default(),
            fail_fast: false,
            reviewers: config.reviewers.unwrap_or_default(),
            workflow: Workflow {
                protocol,
                ..Workflow::default()
            },
        };
        Ok(ResolvedSettings {
            settings,
            unconfirmed: None,
            has_project: !profile.services.is_empty(),
            detected,
        })
    }
}

impl ResolvedSettings {
    /// Keeps the checks of `previous`, unless the config or detection has new ones for the run.
    fn inherit_checks(&mut self, previous: &Settings, has_check_flags: bool) {
        let settings = &mut self.settings;
        let has_new_checks = if self.detected.checks {
            // Detected checks apply only to a run whose check discovery has not finished.
            previous.check_discovery != CheckDiscovery::Finished
                && settings.check_discovery == CheckDiscovery::Finished
        } else {
            previous.config.checks != settings.config.checks
        };
        if has_check_flags || !has_new_checks {
            settings.checks.clone_from(&previous.checks);
            settings.whole_checks.clone_from(&previous.whole_checks);
            settings.scopes.clone_from(&previous.scopes);
            settings
                .optional_checks
                .clone_from(&previous.optional_checks);
            settings
                .testless_checks
                .clone_from(&previous.testless_checks);
            settings.check_discovery = previous.check_discovery;
            self.detected.checks = false;
        }
        settings.retired_checks.clone_from(&previous.retired_checks);
        settings
            .retired_checks
            .retain(|check| !settings.checks.contains(check));
    }
}

/// Copies the values that belong to the run and not to the config from `previous` to `settings`.
/// A price is copied only if the agent still has the same kind and model, and no configured price.
fn inherit_run_values(settings: &mut Settings, previous: &Settings) {
    for (name, old_profile) in previous
        .agents
        .iter()
        .filter(|(_, old_profile)| old_profile.price.is_some())
    {
        let mut profile = settings.get_agent_profile(name).into_owned();
        let is_defined =
            settings.agents.contains_key(name) || AgentKind::find_built_in_agent(name).is_some();
        if is_defined && (profile.kind, &profile.model) == (old_profile.kind, &old_profile.model) {
            profile.price = profile.price.or(old_profile.price);
            settings.agents.insert(name.clone(), profile);
        }
    }
    if settings.agent.is_empty() {
        settings.agent.clone_from(&previous.agent);
    }
    settings
        .unbudgeted_agents
        .clone_from(&previous.unbudgeted_agents);
    settings.fail_fast = previous.fail_fast;
    settings.workflow.clone_from(&previous.workflow);
}

/// Returns the run's `value` if it differs from `old_config_value`, and `new_config_value` is
/// unchanged or unset.
fn keep_override<T: PartialEq>(
    value: Option<T>,
    old_config_value: &Option<T>,
    new_config_value: &Option<T>,
) -> Option<T> {
    let is_override = value != *old_config_value;
    value.filter(|_| {
        is_override && (new_config_value == old_config_value || new_config_value.is_none())
    })
}

fn to_millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}
