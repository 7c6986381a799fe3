//! The definition that the user approves by starting a run. No file in a worktree can change it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::id::CommitId;
use crate::config::agent::{AgentProfile, AgentSelection, Role, SandboxAllowlist, StallAction};
use crate::config::host::HostConfig;
use crate::domain::plan::{Plan, Task};
use crate::domain::run::{ChangedFile, Millis, TaskCommit, Workflow};

/// The plan, the settings and the base commit of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunDefinition {
    /// The user's own checkout.
    pub checkout: PathBuf,
    /// The branch that was checked out in `checkout`, or `None` for a detached HEAD.
    pub branch: Option<String>,
    pub base: CommitId,
    pub plan: Plan,
    pub plan_file: Option<ApprovedDocument>,
    pub spec: Option<ApprovedDocument>,
    pub settings: Settings,
}

/// A file's text as it was approved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovedDocument {
    pub path: PathBuf,
    pub text: String,
}

/// The config merged with the command-line flags, with all defaults applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub agent: String,
    /// The agents that are configured or installed, by name.
    pub agents: BTreeMap<String, AgentProfile>,
    pub roles: BTreeMap<Role, AgentSelection>,
    /// The agents that review at gates. If empty, the `review` role's agent is used.
    pub reviewers: Vec<String>,
    pub jobs: u32,
    /// The maximum number of worktrees that run checks concurrently. The default is `jobs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_jobs: Option<u32>,
    pub attempts: u32,
    pub setup: Vec<String>,
    pub checks: Vec<String>,
    /// Maps a check that covers only some packages to their directories.
    pub scopes: BTreeMap<String, Vec<String>>,
    /// Commands that check all packages, used when they are fewer than `checks`.
    pub whole_checks: Vec<String>,
    /// The detected checks that are dropped if they fail on the base commit.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub optional_checks: BTreeSet<String>,
    /// The checks that were dropped, replaced or retired during the run.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub retired_checks: BTreeSet<String>,
    /// The checks of packages that have no tests on the base commit, and so only build.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub testless_checks: BTreeSet<String>,
    #[serde(rename = "search")]
    pub check_discovery: CheckDiscovery,
    pub cache: Vec<String>,
    /// Whether worktrees keep build directories or a virtualenv that `cache` does not name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_private_caches: bool,
    pub copy: Vec<String>,
    /// A short description of the repository, for prompts.
    pub profile: String,
    pub budget_usd: Option<f64>,
    pub budget_tokens: Option<u64>,
    /// The agents of unknown price that the user has exempted from the budget.
    #[serde(rename = "uncounted")]
    pub unbudgeted_agents: BTreeSet<String>,
    #[serde(skip_serializing_if = "HostConfig::is_local")]
    #[serde(rename = "site")]
    pub host: HostConfig,
    pub sandbox: SandboxStatus,
    #[serde(rename = "allowance")]
    pub sandbox_allowlist: SandboxAllowlist,
    /// Whether agents ask for permission even inside the sandbox.
    pub always_asks: bool,
    #[serde(rename = "stand_in")]
    pub auto_answer: bool,
    /// The agent idle timeout in milliseconds, or `None` for no limit.
    #[serde(rename = "silence_ms")]
    pub idle_timeout_ms: Option<Millis>,
    /// The command timeout in milliseconds, or `None` for no limit.
    pub timeout_ms: Option<Millis>,
    pub on_stall: StallAction,
    pub fail_fast: bool,
    #[serde(rename = "course")]
    pub workflow: Workflow,
    pub config: ConfigSnapshot,
}

/// The config's values, as last loaded, of the settings that a flag or an inbox item can override.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigSnapshot {
    pub agent: Option<String>,
    pub jobs: Option<u32>,
    pub checks: Option<Vec<String>>,
    pub budget_usd: Option<f64>,
    pub budget_tokens: Option<u64>,
    #[serde(rename = "stand_in")]
    pub auto_answer: Option<bool>,
}

impl Settings {
    pub fn get_check_jobs(&self) -> usize {
        self.check_jobs.unwrap_or(self.jobs).max(1) as usize
    }

    /// Whether `command` is one of the repository's checks.
    pub fn has_check(&self, command: &String) -> bool {
        self.checks.contains(command) || self.whole_checks.contains(command)
    }

    /// Whether a commit's checks could produce a different result with `other`.
    pub(crate) fn has_other_checks(&self, other: &Self) -> bool {
        self.checks != other.checks
            || self.retired_checks != other.retired_checks
            || self.testless_checks != other.testless_checks
    }

    /// Removes `command` from the checks, or replaces it with `replacement`.
    pub(crate) fn retire_check(&mut self, command: &str, replacement: Option<&str>) {
        let had_checks = !self.checks.is_empty();
        self.retired_checks.insert(command.to_owned());
        for commands in [&mut self.checks, &mut self.whole_checks] {
            if let Some(index) = commands.iter().position(|check| check == command) {
                commands.splice(index..=index, replacement.map(str::to_owned));
            }
        }
        if let Some(replacement) = replacement {
            self.retired_checks.remove(replacement);
            if let Some(scope) = self.scopes.remove(command) {
                self.scopes.insert(replacement.to_owned(), scope);
            }
        }
        if had_checks && self.checks.is_empty() {
            self.check_discovery = CheckDiscovery::ConfirmUnchecked;
        }
    }

    /// Returns the name of the agent that implements `task`.
    pub fn get_task_agent<'a>(&'a self, task: &'a Task) -> &'a str {
        let get_role_agent = || self.roles.get(&Role::Implement)?.agent.as_deref();
        task.agent_selection
            .agent
            .as_deref()
            .or_else(get_role_agent)
            .unwrap_or(&self.agent)
    }

    /// Returns the repository's checks followed by those of `task`. If `commit` is given, omits the
    /// checks of packages that it cannot affect.
    pub fn get_checks_for_task(&self, task: &Task, commit: Option<&TaskCommit>) -> Vec<String> {
        let is_within = |directories: &[String], file: &ChangedFile| {
            directories
                .iter()
                .any(|directory| directory == "." || Path::new(&file.path).starts_with(directory))
        };
        let iter_scopes = || {
            self.checks
                .iter()
                .filter_map(|check| self.scopes.get(check))
        };
        // A file outside every package, such as a lock file at the root, can affect all packages.
        let files = commit.map(|commit| &commit.files).filter(|files| {
            !files.is_empty()
                && files
                    .iter()
                    .all(|file| iter_scopes().any(|directories| is_within(directories, file)))
        });
        let is_affected = |check: &&String| match (self.scopes.get(*check), files) {
            (Some(directories), Some(files)) => {
                files.iter().any(|file| is_within(directories, file))
            }
            _ => true,
        };
        let candidates = if files.is_some() {
            &self.checks[..]
        } else {
            self.get_all_checks()
        };
        let mut checks: Vec<String> = candidates.iter().filter(is_affected).cloned().collect();
        let task_checks: Vec<String> = task
            .checks
            .iter()
            .filter(|check| !checks.contains(check) && !self.retired_checks.contains(*check))
            .cloned()
            .collect();
        checks.extend(task_checks);
        checks
    }

    /// Returns the commands that check the whole repository.
    pub fn get_all_checks(&self) -> &[String] {
        if self.whole_checks.is_empty() {
            &self.checks
        } else {
            &self.whole_checks
        }
    }

    /// Whether the result needs a final check, because tasks were checked with caches or on only
    /// some packages.
    pub fn needs_final_check(&self) -> bool {
        let has_scoped_checks = self
            .checks
            .iter()
            .any(|check| self.scopes.contains_key(check));
        !self.checks.is_empty()
            && (has_scoped_checks
                || self.has_private_caches
                || !self.cache.is_empty()
                || !self.setup.is_empty())
    }

    /// Returns these settings with the commands that were discovered in the repository's first
    /// manifest.
    pub fn with_discovered_commands(&self, discovered_commands: &DiscoveredCommands) -> Self {
        let get_or_default = |configured: &Vec<String>, discovered: &Vec<String>| {
            if configured.is_empty() {
                discovered.clone()
            } else {
                configured.clone()
            }
        };
        Self {
            setup: get_or_default(&self.setup, &discovered_commands.setup),
            checks: discovered_commands.checks.clone(),
            cache: get_or_default(&self.cache, &discovered_commands.cache),
            check_discovery: CheckDiscovery::Finished,
            ..self.clone()
        }
    }
}

/// Whether a run is still discovering its checks, because none are configured or detected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckDiscovery {
    #[default]
    #[serde(rename = "over")]
    Finished,
    /// Discovery continues, and the user is asked before a task lands unchecked.
    #[serde(rename = "asking")]
    ConfirmUnchecked,
    /// Discovery continues, and the user has allowed tasks to land unchecked.
    #[serde(rename = "quiet")]
    AllowUnchecked,
}

/// The commands detected in the commit that adds a repository's first manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiscoveredCommands {
    pub setup: Vec<String>,
    pub checks: Vec<String>,
    pub cache: Vec<String>,
}

/// Whether agents, setup, hooks and checks run in the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxStatus {
    #[default]
    On,
    /// The user has disabled the sandbox.
    Off,
    /// The sandbox is unavailable, for the given reason. No code runs until the user agrees.
    Missing(String),
    /// The sandbox is unavailable, and the user has agreed to run without it.
    Waived,
}
