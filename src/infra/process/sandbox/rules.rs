//! The path access rules and environment variable filters of a sandboxed process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::defaults::{DEFAULTS, expand_path, matches_any_pattern};
use super::view::View;
use crate::config::agent::AgentKind;
use crate::infra::process::{Command, Environment, ProcessSpawner};

/// The access to a path and its descendants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathAccess {
    ReadOnly,
    Writable,
    Hidden,
    /// An empty tmpfs that is discarded on exit. Seatbelt makes the real directory writable
    /// instead.
    Temporary,
    /// Read-only, with this other file's content. Seatbelt exposes the original file.
    ReplacedBy(PathBuf),
    /// Reads and writes are redirected to this file. Seatbelt exposes the original, read-only.
    DivertedTo(PathBuf),
}

/// A path with no rule is read-only. The rule with the longest path takes precedence, and for equal
/// paths the later one. A rule for a nonexistent path has no effect.
#[derive(Clone)]
pub struct SandboxRules {
    environment: Environment,
    path_rules: Vec<(PathBuf, PathAccess)>,
    hidden_variables: Vec<OsString>,
    allowed_variables: Vec<String>,
    pub(in crate::infra::process) added_variables: Vec<(OsString, OsString)>,
    overrides: Vec<(OsString, OsString)>,
    view: Option<View>,
}

impl SandboxRules {
    /// Creates rules under which every path is read-only and nothing is hidden.
    pub fn new(environment: &Environment) -> Self {
        Self {
            environment: environment.clone(),
            path_rules: Vec::new(),
            hidden_variables: Vec::new(),
            allowed_variables: Vec::new(),
            added_variables: Vec::new(),
            overrides: Vec::new(),
            view: None,
        }
    }

    /// Creates rules that hide credential variables, except those for package registries.
    pub fn for_builds(environment: &Environment) -> Self {
        let mut rules = Self::new(environment);
        rules.hidden_variables = (rules.environment.list_names())
            .filter(|name| matches_any_pattern(name, &DEFAULTS.variables.hidden))
            .cloned()
            .collect();
        rules.allow_variables(&DEFAULTS.variables.kept);
        rules
    }

    /// Creates the default rules: credentials are hidden, and download caches are writable. It also
    /// creates the cache directories of installed tools, which cannot be done in the sandbox.
    pub fn with_defaults(host: &ProcessSpawner) -> Self {
        let mut rules = Self::for_builds(host.get_environment());
        rules.set_access(
            PathAccess::Temporary,
            rules.expand_paths(&DEFAULTS.temporary),
        );
        for cache in &DEFAULTS.caches {
            let [writable, temporary, locks] = [&cache.writable, &cache.temporary, &cache.locks]
                .map(|list| rules.expand_paths(list));
            if cache
                .programs
                .iter()
                .any(|name| host.find_program(name).is_some())
            {
                // Errors are ignored, since the tool could not write to these paths either.
                for directory in writable.iter().chain(&temporary) {
                    let _ = fs::create_dir_all(directory);
                }
                for lock in &locks {
                    let _ = lock.parent().map(fs::create_dir_all);
                    let _ = fs::File::create_new(lock);
                }
            }
            rules.set_access(PathAccess::Temporary, temporary);
            rules.set_access(PathAccess::Writable, writable.into_iter().chain(locks));
        }
        // A variable such as XDG_RUNTIME_DIR may name `/tmp` or the home directory, which must
        // remain visible.
        let broad_paths = [
            rules.expand_paths(&DEFAULTS.temporary),
            rules.expand_paths(&["~"]),
        ]
        .concat();
        let mut hidden_paths = rules.expand_paths(&DEFAULTS.hidden);
        hidden_paths.retain(|path| {
            !broad_paths
                .iter()
                .any(|directory| directory.starts_with(path))
        });
        rules.set_access(PathAccess::Hidden, hidden_paths);
        rules.set_access(PathAccess::ReadOnly, rules.expand_paths(&DEFAULTS.readable));
        rules
    }

    pub fn set_access(
        &mut self,
        access: PathAccess,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) {
        let build_rule = |path: &Path| (path.to_owned(), access.clone());
        self.path_rules
            .extend(paths.into_iter().map(|path| build_rule(path.as_ref())));
    }

    /// Expands `entries` such as `~/.cache` and `$GOPATH/pkg` to absolute paths.
    pub fn expand_paths(&self, entries: &[impl AsRef<str>]) -> Vec<PathBuf> {
        let expand_entry = |entry: &str| expand_path(entry, &self.environment);
        (entries
            .iter()
            .filter_map(|entry| expand_entry(entry.as_ref())))
        .collect()
    }

    pub fn add_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.added_variables.push((name.into(), value.into()));
    }

    /// Sets `variables` for the sandboxed process only, unless they are hidden or its command sets
    /// them. They may name writable directories, so the wrapper program must not receive them.
    pub fn override_variables(
        &mut self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) {
        self.overrides.extend(variables);
    }

    pub(in crate::infra::process) fn list_overrides(
        &self,
        command: &Command,
    ) -> Vec<(OsString, OsString)> {
        let mut overrides = self.overrides.clone();
        overrides.retain(|(name, _)| {
            !self.hidden_variables.contains(name)
                && !command.unset.contains(name)
                && command
                    .env
                    .iter()
                    .all(|(command_variable, _)| command_variable != name)
        });
        overrides
    }

    pub fn set_view(&mut self, view: View) {
        self.view = Some(view);
    }

    /// Returns the rule for each path in the sandbox, and `command` with its paths mapped
    /// accordingly.
    pub(in crate::infra::process) fn resolve_for_command(
        &self,
        command: &Command,
    ) -> (BTreeMap<PathBuf, PathAccess>, Command) {
        match &self.view {
            Some(view) => view.map_rules_and_command(self.canonicalize_rules(), command),
            None => (self.canonicalize_rules(), command.clone()),
        }
    }

    /// See [`IsolationBackend::get_path_mappings`](crate::infra::process::IsolationBackend::get_path_mappings).
    pub(in crate::infra::process) fn list_path_mappings(&self) -> Vec<(PathBuf, PathBuf)> {
        let Some(view) = self.view.as_ref().filter(|view| view.alias.is_some()) else {
            return Vec::new();
        };
        let diverted_mappings = self
            .path_rules
            .iter()
            .filter_map(|(path, access)| match access {
                PathAccess::DivertedTo(source) => Some((path.clone(), source.clone())),
                _ => None,
            });
        let worktree_mapping = (view.checkout.clone(), view.worktree.clone());
        diverted_mappings.chain([worktree_mapping]).collect()
    }

    /// Allows the environment variables whose names match one of `patterns`.
    pub fn allow_variables(&mut self, patterns: &[String]) {
        (self.hidden_variables).retain(|name| !matches_any_pattern(name, patterns));
        self.allowed_variables.extend_from_slice(patterns);
    }

    /// Returns the explicitly allowed variables, which are the only ones that a container inherits.
    pub fn list_allowed_variables(&self) -> impl Iterator<Item = &OsString> {
        (self.environment.list_names())
            .filter(|name| matches_any_pattern(name, &self.allowed_variables))
    }

    /// Allows the variables and paths that an agent of `kind` needs to authenticate with its
    /// provider.
    pub fn allow_provider(&mut self, kind: AgentKind) {
        let provider_variables = DEFAULTS.variables.own_provider.get(kind.get_name());
        self.allow_variables(provider_variables.unwrap_or(&DEFAULTS.variables.providers));
        for cloud in &DEFAULTS.clouds {
            let is_used = cloud.when.iter().any(|(name, agent)| {
                let value = self.environment.get(name).unwrap_or_default();
                let is_disabled = ["", "0", "false"]
                    .iter()
                    .any(|falsy| value.eq_ignore_ascii_case(falsy));
                *agent == kind && !is_disabled
            });
            if is_used {
                self.allow_variables(&cloud.variables);
                self.set_access(PathAccess::ReadOnly, self.expand_paths(&cloud.readable));
            }
        }
    }

    /// Returns the environment variables that are removed for the sandboxed process.
    pub fn list_hidden_variables(&self) -> impl Iterator<Item = &OsString> {
        self.hidden_variables.iter()
    }

    /// Returns the path rules in insertion order, without canonicalization.
    pub(in crate::infra::process) fn get_path_rules(&self) -> &[(PathBuf, PathAccess)] {
        &self.path_rules
    }

    /// Returns one rule per canonical path, with each directory ordered before its descendants.
    fn canonicalize_rules(&self) -> BTreeMap<PathBuf, PathAccess> {
        let path_rules = self.path_rules.iter();
        path_rules
            .filter_map(|(path, access)| Some((path.canonicalize().ok()?, access.clone())))
            .collect()
    }
}
