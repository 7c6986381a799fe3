//! The default path and variable lists from `assets/sandbox.toml`, and the expansion of entries.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::config::agent::AgentKind;
use crate::infra::process::Environment;

pub(super) static DEFAULTS: LazyLock<SandboxDefaults> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../assets/sandbox.toml")).expect("the lists are valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SandboxDefaults {
    pub temporary: Vec<String>,
    pub hidden: Vec<String>,
    pub readable: Vec<String>,
    pub variables: VariableRules,
    pub clouds: Vec<CloudRules>,
    pub caches: Vec<CacheRules>,
    pub isolation: Isolation,
    defaults: BTreeMap<String, String>,
}

/// The lists that isolate a worktree from the user's checkout and from other worktrees.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Isolation {
    pub build_variables: Vec<String>,
    pub environment_variables: Vec<String>,
    pub tool_variables: Vec<String>,
    pub private_directories: Vec<String>,
    /// By the name of an agent's kind.
    pub agent_state: BTreeMap<String, Vec<String>>,
}

pub fn get_isolation_lists() -> &'static Isolation {
    &DEFAULTS.isolation
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VariableRules {
    pub hidden: Vec<String>,
    pub kept: Vec<String>,
    pub providers: Vec<String>,
    pub own_provider: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CloudRules {
    /// Maps an environment variable to the agent that uses this cloud when the variable is set.
    pub when: BTreeMap<String, AgentKind>,
    pub variables: Vec<String>,
    pub readable: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CacheRules {
    pub programs: Vec<String>,
    pub writable: Vec<String>,
    pub temporary: Vec<String>,
    /// Files that the tool locks while it writes the cache.
    pub locks: Vec<String>,
}

/// Expands the leading `~` or `$NAME` of `entry` from `environment` to an absolute path.
pub(super) fn expand_path(entry: &str, environment: &Environment) -> Option<PathBuf> {
    let (first_component, rest) = entry.split_once('/').unwrap_or((entry, ""));
    let base_directory = match first_component {
        "" => PathBuf::from("/"),
        "~" => resolve_path_variable("HOME", environment)?,
        "$CACHES" if cfg!(target_os = "macos") => expand_path("~/Library/Caches", environment)?,
        "$CACHES" => resolve_path_variable("XDG_CACHE_HOME", environment)?,
        _ => resolve_path_variable(first_component.strip_prefix('$')?, environment)?,
    };
    Some(base_directory.join(rest).components().collect())
}

/// Returns the path in variable `name` or its default. For a list such as `GOPATH`, the first
/// entry.
fn resolve_path_variable(name: &str, environment: &Environment) -> Option<PathBuf> {
    let value = (environment.get(name)).or_else(|| environment.get(&name.to_uppercase()));
    value
        .and_then(|value| value.as_bytes().split(|byte| b":,".contains(byte)).next())
        .map(|first_entry| Path::new(OsStr::from_bytes(first_entry)).to_owned())
        .filter(|path| path.is_absolute())
        .or_else(|| expand_path(DEFAULTS.defaults.get(name)?, environment))
}

/// Whether the environment variable `name` matches one of `patterns`.
pub fn matches_any_pattern(name: &OsStr, patterns: &[String]) -> bool {
    (patterns.iter()).any(|pattern| matches_pattern(name.as_encoded_bytes(), pattern.as_bytes()))
}

/// Whether `name` matches `pattern` case-insensitively. `*` matches any text.
fn matches_pattern(name: &[u8], pattern: &[u8]) -> bool {
    match pattern.split_first() {
        None => name.is_empty(),
        Some((b'*', rest)) => (0..=name.len()).any(|index| matches_pattern(&name[index..], rest)),
        Some((pattern_byte, rest)) => name.split_first().is_some_and(|(name_byte, name)| {
            name_byte.eq_ignore_ascii_case(pattern_byte) && matches_pattern(name, rest)
        }),
    }
}
