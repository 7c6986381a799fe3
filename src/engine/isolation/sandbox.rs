//! Detects the sandbox status of a run, and builds the sandbox rules for its programs.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::base::id::compute_sha256;
use crate::config::agent::{AgentKind, SandboxAllowlist};
use crate::domain::run::{SandboxStatus, Settings};
use crate::engine::context::RunContext;
use crate::engine::names;
use crate::infra::agent;
use crate::infra::agent::AgentPaths;
use crate::infra::git::{IsolatedGitDirectory, Worktree};
use crate::infra::process::sandbox::{PathAccess, SandboxRules, get_isolation_lists};
use crate::infra::process::{ProcessSpawner, sandbox};
use crate::ipc::BlockedAttempt;

/// The subdirectory of a run's prompt directory that holds each task's private copies of agent
/// files.
const PRIVATE_DIRECTORY: &str = "copies";

/// Lowercase error fragments that indicate a denied write.
const DENIED_WRITE_PATTERNS: [&str; 3] =
    ["read-only file system", "erofs", "operation not permitted"];
/// Lowercase error fragments that indicate a missing credential or socket.
const MISSING_CREDENTIAL_PATTERNS: [&str; 8] = [
    "permission denied (publickey",
    "host key verification failed",
    "could not read username",
    "unauthorized",
    "unable to locate credentials",
    "docker.sock",
    "_token",
    "_api_key",
];

/// Returns the sandbox status that a run with `settings` currently has on this machine. Blocks.
pub(crate) fn detect_sandbox_status(
    settings: &Settings,
    spawner: &ProcessSpawner,
) -> SandboxStatus {
    let configured_status = &settings.sandbox;
    // A container or a pod already isolates its programs.
    if !settings.host.is_local() {
        return SandboxStatus::On;
    }
    if *configured_status == SandboxStatus::Off {
        return SandboxStatus::Off;
    }
    let is_waived = || {
        *configured_status == SandboxStatus::Waived
            || get_waiver_path().is_some_and(|file| file.exists())
    };
    match sandbox::probe_sandbox(spawner) {
        Ok(()) => SandboxStatus::On,
        Err(_) if is_waived() => SandboxStatus::Waived,
        Err(reason) => SandboxStatus::Missing(reason),
    }
}

/// Records that the user has allowed runs without a sandbox on this machine.
pub(crate) fn save_waiver() {
    if let Some(Err(error)) = get_waiver_path().map(|file| fs::write(file, "")) {
        tracing::warn!(%error, "the next run will ask about the sandbox again");
    }
}

fn get_waiver_path() -> Option<PathBuf> {
    Some(names::get_data_root()?.join("no-sandbox"))
}

/// An agent's kind, and the directories outside its worktree that it may write.
pub(crate) struct AgentAccess<'a> {
    pub kind: AgentKind,
    pub directories: Vec<&'a Path>,
}

/// Adds the rules for the agent in `agent_access` or, if that is `None`, for setup, a hook or a
/// check.
pub(crate) fn add_program_rules(
    context: &RunContext,
    mut rules: SandboxRules,
    allowlist: &SandboxAllowlist,
    workspace: Option<(&Worktree, &IsolatedGitDirectory)>,
    agent_access: Option<&AgentAccess>,
) -> SandboxRules {
    let spawner = &context.spawner;
    let repo = &context.repo;
    let engine = &context.engine;
    let [readable, writable] =
        [&allowlist.readable, &allowlist.writable].map(|entries| rules.expand_paths(entries));
    let agent_kind = agent_access.map(|agent_access| agent_access.kind);
    for kind in AgentKind::list_all().filter(|kind| agent_kind != Some(*kind)) {
        let agent_paths = agent::get_agent_paths(kind, spawner.get_environment());
        hide_credentials(&mut rules, &agent_paths, &writable);
    }
    if let Some(kind) = agent_kind {
        grant_agent_access(
            &mut rules,
            kind,
            &agent::get_agent_paths(kind, spawner.get_environment()),
        );
    }
    rules.set_access(
        PathAccess::ReadOnly,
        [repo.get_checkout(), repo.get_common_dir()],
    );
    rules.set_access(PathAccess::ReadOnly, readable);
    rules.set_access(PathAccess::Writable, writable);
    rules.allow_variables(&allowlist.variables);

    rules.set_access(PathAccess::Hidden, names::get_data_root());
    rules.set_access(
        PathAccess::Hidden,
        [&engine.data_directory, engine.store.get_root()],
    );
    if let Some(pipe) = engine.find_blocked_attempts_pipe() {
        rules.set_access(PathAccess::Writable, [&pipe]);
        rules.add_variable(BlockedAttempt::VARIABLE, pipe);
    }
    if let Some((worktree, isolated_git)) = workspace {
        rules.set_access(PathAccess::ReadOnly, worktree.get_path().parent());
        rules.set_access(
            PathAccess::Writable,
            [worktree.get_path(), &isolated_git.git_dir],
        );
        for (git_file, replacement) in &isolated_git.git_files {
            rules.set_access(PathAccess::ReplacedBy(replacement.clone()), [git_file]);
        }
    }
    if let Some(agent_access) = agent_access {
        let prompt_directory = names::get_prompt_directory(&engine.data_directory, &context.run);
        rules.set_access(PathAccess::ReadOnly, [&prompt_directory]);
        for file in agent::get_agent_paths(agent_access.kind, spawner.get_environment()).diverted {
            let copy_path = get_private_path(context, agent_access, &file);
            if copy_file_if_stale(&copy_path, &file).is_ok() {
                rules.set_access(PathAccess::DivertedTo(copy_path), [file]);
            }
        }
        rules.set_access(
            PathAccess::Hidden,
            [prompt_directory.join(PRIVATE_DIRECTORY)],
        );
        rules.set_access(PathAccess::Writable, &agent_access.directories);
    }
    rules
}

/// Assigns the task private directories for the state that its agent keys by project path. At the
/// checkout's path it would share that state with other tasks and with the user's own sessions.
pub(crate) fn isolate_agent_state(
    context: &RunContext,
    rules: &mut SandboxRules,
    agent_access: &AgentAccess,
) -> std::io::Result<()> {
    let agent_paths = agent::get_agent_paths(agent_access.kind, context.spawner.get_environment());
    let directory_names = get_isolation_lists()
        .agent_state
        .get(agent_access.kind.get_name());
    let Some((home, directory_names)) = agent_paths.directories.first().zip(directory_names) else {
        return Ok(());
    };
    for name in directory_names {
        let shared_directory = home.join(name);
        let private_directory = get_private_path(context, agent_access, &shared_directory);
        fs::create_dir_all(&private_directory)?;
        // If this fails, the agent could not write the directory either.
        let _ = fs::create_dir_all(&shared_directory);
        rules.set_access(
            PathAccess::DivertedTo(private_directory),
            [&shared_directory],
        );
        if agent_access.kind == AgentKind::Codex {
            // Codex's conversation index must be stored with the conversations.
            rules.add_variable("CODEX_SQLITE_HOME", shared_directory);
        }
    }
    Ok(())
}

/// Returns the path of the task's private copy of the agent's `path`.
fn get_private_path(context: &RunContext, agent_access: &AgentAccess, path: &Path) -> PathBuf {
    let key = format!("{:?} {path:?}", agent_access.directories.first());
    let prompt_directory =
        names::get_prompt_directory(&context.engine.data_directory, &context.run);
    prompt_directory
        .join(PRIVATE_DIRECTORY)
        .join(compute_sha256(key.as_bytes()))
}

/// Copies `source_path` to `copy_path`, unless `copy_path` is newer.
fn copy_file_if_stale(copy_path: &Path, source_path: &Path) -> std::io::Result<()> {
    let source_time = source_path.metadata()?.modified()?;
    if !copy_path
        .metadata()
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|copy_time| copy_time > source_time)
    {
        fs::create_dir_all(copy_path.parent().unwrap_or(copy_path))?;
        fs::copy(source_path, copy_path)?;
    }
    Ok(())
}

/// Hides another agent's credential files, except those in a directory listed in `writable`.
///
/// The containing directory is also hidden, because a file that is created or replaced later would
/// be visible.
fn hide_credentials(rules: &mut SandboxRules, agent_paths: &AgentPaths, writable: &[PathBuf]) {
    let home = rules.expand_paths(&["~"]);
    for credential_file in &agent_paths.credential_files {
        let mut directories = agent_paths.directories.iter();
        let directory = directories
            .find(|directory| credential_file.starts_with(directory) && !home.contains(directory));
        if directory.is_none_or(|directory| !writable.contains(directory)) {
            rules.set_access(
                PathAccess::Hidden,
                directory.into_iter().chain([credential_file]),
            );
        }
    }
}

/// Grants an agent access to its own files and to its provider's API key.
fn grant_agent_access(rules: &mut SandboxRules, kind: AgentKind, agent_paths: &AgentPaths) {
    // Errors are ignored, because the agent could not create these paths either.
    for directory in &agent_paths.directories {
        let _ = fs::create_dir_all(directory);
    }
    let is_creatable = |path: &&PathBuf| {
        (agent_paths.directories.iter()).any(|directory| path.starts_with(directory))
    };
    let settings = agent_paths.settings.iter().filter(is_creatable);
    for path in settings.chain(&agent_paths.files) {
        let _ = create_path_if_missing(path);
    }
    rules.set_access(
        PathAccess::Writable,
        agent_paths.directories.iter().chain(&agent_paths.files),
    );
    rules.set_access(PathAccess::ReadOnly, &agent_paths.settings);
    rules.set_access(PathAccess::ReadOnly, &agent_paths.external_settings);
    rules.allow_provider(kind);
}

/// Creates `path`, because a sandbox rule needs an existing path. It is a file if its name contains
/// a dot, and otherwise a directory.
fn create_path_if_missing(path: &Path) -> std::io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !name.contains('.') {
        return fs::create_dir_all(path);
    }
    // An empty ~/.gemini/.env would be read instead of the user's ~/.env.
    let home_env_file = path
        .ancestors()
        .nth(2)
        .map(|directory| directory.join(".env"));
    if name == ".env" && home_env_file.is_some_and(|home_env_file| home_env_file.exists()) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut options = fs::File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(if name.contains(".json") { b"{}\n" } else { b"" })
}

/// If `excerpt` suggests that the sandbox caused a failure, returns a hint that names the config
/// key to change.
pub(crate) fn find_sandbox_hint(excerpt: &str) -> Option<String> {
    let excerpt = excerpt.to_lowercase();
    let contains_any = |patterns: &[&str]| patterns.iter().any(|pattern| excerpt.contains(pattern));
    let hint = if contains_any(&DENIED_WRITE_PATTERNS) {
        "refused a write outside the worktree. The user can add the path to `writable`"
    } else if contains_any(&MISSING_CREDENTIAL_PATTERNS) {
        "hidden a credential or a socket. The user can add it to `readable` or `variables`"
    } else {
        return None;
    };
    Some(format!(
        "[The sandbox may have {hint} under [sandbox] in ~/.config/cantata/config.toml]"
    ))
}
