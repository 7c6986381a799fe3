//! Reads the build and download directories of the user's tools from environment variables and
//! config files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::infra::process::ProcessSpawner;
use crate::infra::process::sandbox::{SandboxRules, get_isolation_lists};

/// A build directory that all worktrees would share.
pub(crate) struct BuildDirectory {
    /// The environment variable that overrides it.
    pub variable: String,
    pub path: PathBuf,
}

/// The environment variables and keys of cargo's `[build]` table that name a directory.
const CARGO_KEYS: [(&str, &str); 2] = [
    ("CARGO_BUILD_TARGET_DIR", "target-dir"),
    ("CARGO_BUILD_BUILD_DIR", "build-dir"),
];

pub(crate) fn find_build_directories(
    spawner: &ProcessSpawner,
    checkout: &Path,
) -> Vec<BuildDirectory> {
    let variables = get_isolation_lists().build_variables.iter();
    let directories = variables.filter_map(|variable| {
        let (base, value) = match spawner.get_variable(variable) {
            Some(value) => (checkout.to_owned(), value.to_owned()),
            None => {
                let (_, key) = CARGO_KEYS.iter().find(|(name, _)| name == variable)?;
                read_cargo_setting(spawner, checkout, key)?
            }
        };
        let value = value.replace("{cargo-cache-home}", "/{cargo-cache-home}");
        let (base, value) = match value.strip_prefix("{workspace-root}") {
            Some(rest) => (checkout, Path::new(rest.trim_start_matches('/'))),
            None => (base.as_path(), Path::new(&value)),
        };
        let is_private = base == checkout
            && (value.components())
                .all(|component| matches!(component, Component::Normal(_) | Component::CurDir));
        (!is_private).then(|| BuildDirectory {
            variable: variable.clone(),
            path: base.join(value).components().collect(),
        })
    });
    directories.collect()
}

/// Returns the base directory for relative paths and the value of `build.{key}` in the cargo config
/// of `checkout`.
fn read_cargo_setting(
    spawner: &ProcessSpawner,
    checkout: &Path,
    key: &str,
) -> Option<(PathBuf, String)> {
    let home = SandboxRules::new(spawner.get_environment()).expand_paths(&["$CARGO_HOME"]);
    let directories = checkout.ancestors().map(|parent| parent.join(".cargo"));
    directories.chain(home).find_map(|directory| {
        let mut files = ["config", "config.toml"].into_iter();
        let text = files.find_map(|name| fs::read_to_string(directory.join(name)).ok())?;
        let config: toml::Table = toml::from_str(&text).ok()?;
        let value = config.get("build")?.get(key)?.as_str()?;
        Some((directory.parent()?.to_owned(), value.to_owned()))
    })
}

/// The store that pnpm uses in the checkout.
pub(crate) fn find_pnpm_store(spawner: &ProcessSpawner, checkout: &Path) -> Option<PathBuf> {
    let rules = SandboxRules::new(spawner.get_environment());
    let variables = ["$pnpm_config_store_dir", "$npm_config_store_dir"];
    let user_files = [
        "~/.npmrc",
        "$XDG_CONFIG_HOME/pnpm/config.yaml",
        "$XDG_CONFIG_HOME/pnpm/rc",
        "~/Library/Preferences/pnpm/rc",
    ];
    let project_files = ["pnpm-workspace.yaml", ".npmrc"].map(|name| checkout.join(name));
    let files = project_files
        .into_iter()
        .chain(rules.expand_paths(&user_files));
    let configured_stores = files.filter_map(|file| {
        let text = fs::read_to_string(file).ok()?;
        let value = text.lines().find_map(|line| {
            let (key, value) = line.split_once(['=', ':'])?;
            matches!(key.trim_end(), "store-dir" | "storeDir").then_some(value)
        })?;
        let value = value.trim().trim_matches(['"', '\'']);
        let expanded_paths = rules.expand_paths(&[value.replace("${", "$").replace('}', "")]);
        Some(expanded_paths.into_iter().next().unwrap_or(value.into()))
    });
    let default_store = if cfg!(target_os = "macos") && spawner.get_variable("PNPM_HOME").is_none()
    {
        "~/Library/pnpm/store"
    } else {
        "$PNPM_HOME/store"
    };
    let candidates = rules
        .expand_paths(&variables)
        .into_iter()
        .chain(configured_stores);
    // A store inside the project is already private to the worktree.
    (candidates
        .chain(rules.expand_paths(&[default_store]))
        .next())
    .filter(|store| store.is_absolute() && !store.starts_with(checkout))
}
