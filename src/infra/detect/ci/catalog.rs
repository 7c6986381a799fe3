//! The patterns in `assets/detect/commands.toml`, as types.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::infra::detect::rules::Pattern;

pub(super) static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../assets/detect/commands.toml"))
        .expect("commands.toml is valid")
});

/// The classification of a command. The roles of checks come first, in order of cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Format,
    Lint,
    Types,
    Docs,
    Build,
    Test,
    /// Publishes, deploys, changes the machine or the repository, or reads a secret.
    Unsafe,
    /// Starts or uses a server, which later tests may need.
    Service,
    Install,
    /// Has no side effects, but is not suitable as a task's check.
    Excluded,
    Cmake,
    NoOp,
    Utility,
    Unknown,
}

impl Role {
    pub fn is_check(self) -> bool {
        self <= Self::Test
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Catalog {
    launcher: Pattern,
    pub unsafe_source: Pattern,
    pub main_test: Pattern,
    pub names: Names,
    runtimes: BTreeMap<String, Pattern>,
    role: Vec<RoleRule>,
    hint: Vec<RoleRule>,
    pub rewrite: Vec<Rewrite>,
    pub fixer: Vec<Rewrite>,
    pub simplification: Vec<Rewrite>,
    pub actions: BTreeMap<String, String>,
    pub hooks: BTreeMap<String, Hook>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Names {
    excluded_job: Pattern,
    gating_job: Pattern,
    pub excluded_step: Pattern,
    pub preparatory_step: Pattern,
    pub unsafe_task: Pattern,
    pub excluded_task: Pattern,
    pub secondary_platform: Pattern,
    pub nightly_feature: Pattern,
    pub service_action: Pattern,
    pub incidental_secret: Pattern,
    pub significant_variable: Pattern,
    pub ignored_variable: Pattern,
    pub python_tool: Pattern,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RoleRule {
    role: Role,
    pattern: Pattern,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rewrite {
    when: Option<Pattern>,
    unless: Option<Pattern>,
    replace: (Pattern, String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Hook {
    pub package: String,
    pub command: String,
    #[serde(default)]
    pub default_arguments: String,
    /// Whether `.` selects the same files as pre-commit would.
    #[serde(default)]
    pub reads_directories: bool,
}

impl Catalog {
    /// Returns `command` without launcher prefixes such as `npx` or `uv run`.
    pub(super) fn strip_launchers<'a>(&self, mut command: &'a str) -> &'a str {
        while let Some(launcher_match) = self.launcher.get_regex().find(command.as_bytes())
            && let Some(rest) = command.get(launcher_match.end()..)
        {
            command = rest;
        }
        command
    }

    pub(super) fn classify_command(&self, command: &str) -> Role {
        find_role(&self.role, command).unwrap_or(Role::Unknown)
    }

    pub(super) fn classify_name(&self, name: &str) -> Option<Role> {
        find_role(&self.hint, name)
    }

    pub(super) fn find_runtime(&self, command: &str) -> Option<&str> {
        let mut runtimes = self.runtimes.iter();
        runtimes
            .find(|(_, pattern)| pattern.is_match(command))
            .map(|(runtime, _)| runtime.as_str())
    }

    /// Whether a workflow, job or branch of this `name` is skipped.
    pub(super) fn is_excluded_job(&self, name: &str) -> bool {
        self.names.excluded_job.is_match(name) && !self.names.gating_job.is_match(name)
    }
}

fn find_role(rules: &[RoleRule], text: &str) -> Option<Role> {
    rules
        .iter()
        .find(|rule| rule.pattern.is_match(text))
        .map(|rule| rule.role)
}

pub(super) fn apply_rewrites(rewrites: &[Rewrite], command: &str) -> String {
    rewrites.iter().fold(command.to_owned(), |text, rewrite| {
        let is_applicable = rewrite
            .when
            .as_ref()
            .is_none_or(|pattern| pattern.is_match(&text))
            && !rewrite
                .unless
                .as_ref()
                .is_some_and(|pattern| pattern.is_match(&text));
        let (pattern, replacement) = &rewrite.replace;
        if is_applicable {
            let replaced = pattern
                .get_regex()
                .replace_all(text.as_bytes(), replacement.as_bytes());
            String::from_utf8_lossy(&replaced).into_owned()
        } else {
            text
        }
    })
}
