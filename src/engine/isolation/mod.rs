//! Builds the process spawner for each program of a run: local, sandbox, container or pod.

pub(super) mod pods;
pub(super) mod sandbox;
mod shell;

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::context::RunContext;
use super::environment::{Layout, UserEnvironment, python, tool_config};
use super::names;
use crate::config::agent::SandboxAllowlist;
use crate::config::host::HostConfig;
use crate::domain::run::Settings;
use crate::infra::git::{CommitHooks, IsolatedGitDirectory, Repo, Worktree};
use crate::infra::kubernetes::{PodDirectory, PodSession};
use crate::infra::process::container::{ContainerBackend, PullPolicy};
use crate::infra::process::sandbox::{PathAccess, SandboxRules, View, get_isolation_lists};
use crate::infra::process::{ProcessSpawner, container};
use crate::ipc::{ErrorCode, UserError};
use sandbox::AgentAccess;
pub(super) use shell::prepare_shell;

/// Verifies that programs can be started on the host in `settings`, and stores the detected sandbox
/// status and container engine in `settings`. Blocks.
pub(super) fn resolve_isolation(settings: &mut Settings, repo: &Repo) -> Result<(), UserError> {
    settings.sandbox = sandbox::detect_sandbox_status(settings, repo.get_spawner());
    settings.has_private_caches = UserEnvironment::new(repo).has_private_directories();
    if let HostConfig::Container(container_config) = &mut settings.host {
        let engine =
            container::ensure_image(container_config, repo.get_spawner(), PullPolicy::IfMissing)
                .map_err(|reason| {
                    UserError::new(
                        ErrorCode::BadInput,
                        format!("`host` is \"container\", and {reason}"),
                    )
                    .with_hint(container::MISSING_IMAGE_HINT)
                })?;
        container_config.engine = Some(engine);
    }
    Ok(())
}

/// Describes the program for which a spawner is built.
pub(super) struct IsolationRequest<'a> {
    /// The worktree of the program's step.
    pub worktree: Option<&'a Worktree>,
    /// Whether the program only answers an LLM query, and so has no access to `worktree`.
    pub is_query_only: bool,
    pub hooks: Option<&'a CommitHooks>,
    pub agent_access: Option<&'a AgentAccess<'a>>,
}

/// Whether the checkout's path can be mounted over or hidden. Returns `false` if it contains the
/// home directory or the data directory.
fn can_mount_over_checkout(context: &RunContext) -> bool {
    let home = context.spawner.get_variable("HOME").map(Path::new);
    let directories = home
        .into_iter()
        .chain([context.engine.data_directory.as_path()]);
    directories
        .filter_map(|directory| directory.canonicalize().ok())
        .all(|directory| !directory.starts_with(context.repo.get_checkout()))
}

/// Whether confined programs see their worktree at the checkout's path.
pub(super) fn is_mounted_at_checkout(
    context: &RunContext,
    host_config: &HostConfig,
    allowlist: &SandboxAllowlist,
) -> bool {
    // A container engine resolves `-v $PWD:/src` outside the sandbox, where that path is the user's
    // checkout.
    let entries = [
        &allowlist.readable,
        &allowlist.writable,
        &allowlist.variables,
    ];
    let reaches_container_engine = entries.into_iter().flatten().any(|entry| {
        let engine_keywords = ["docker", "podman", "colima", "orbstack", "container_host"];
        engine_keywords
            .iter()
            .any(|keyword| entry.to_lowercase().contains(keyword))
    });
    (cfg!(target_os = "linux") || !host_config.is_local())
        && !reaches_container_engine
        && can_mount_over_checkout(context)
}

/// Builds the spawner for a program that runs without a sandbox.
pub(super) fn build_unconfined_spawner(
    context: &RunContext,
    request: &IsolationRequest,
) -> io::Result<ProcessSpawner> {
    let Some(worktree) = request.worktree.filter(|_| !request.is_query_only) else {
        return Ok(context.spawner.clone());
    };
    let layout = Layout {
        worktree,
        checkout_alias: None,
    };
    let variables = context.environment.prepare_variables(&layout)?;
    Ok(context.spawner.with_variables(variables))
}

/// Builds the spawner for a program that runs in a sandbox, a container or a pod.
pub(super) fn build_confined_spawner(
    context: &RunContext,
    host_config: &HostConfig,
    allowlist: &SandboxAllowlist,
    request: &IsolationRequest,
) -> std::io::Result<ProcessSpawner> {
    let spawner = &context.spawner;
    let workspace = request.worktree.filter(|_| !request.is_query_only);
    let hook_git_directory = request.hooks.map(|hooks| hooks.git_directory.clone());
    let isolated_git = workspace.map(|worktree| {
        hook_git_directory.map_or_else(|| worktree.create_isolated_git_directory(), Ok)
    });
    let isolated_git = isolated_git.transpose().map_err(std::io::Error::other)?;
    let workspace = workspace.zip(isolated_git.as_ref());
    let is_mounted = is_mounted_at_checkout(context, host_config, allowlist);
    let create_no_worktree_error = || std::io::Error::other("the task has no worktree");
    let add_isolation_rules = |rules| {
        let mut rules =
            sandbox::add_program_rules(context, rules, allowlist, workspace, request.agent_access);
        if let Some((worktree, isolated_git)) = workspace {
            isolate_worktree(
                context,
                &mut rules,
                host_config,
                worktree,
                isolated_git,
                is_mounted,
            )?;
            if let Some(agent_access) = request.agent_access.filter(|_| is_mounted) {
                sandbox::isolate_agent_state(context, &mut rules, agent_access)?;
            }
        } else if can_mount_over_checkout(context) {
            rules.set_view(View {
                checkout: context.repo.get_checkout().to_owned(),
                ..View::default()
            });
        }
        io::Result::Ok(rules)
    };
    match host_config {
        HostConfig::Local => Ok((spawner
            .with_isolation(add_isolation_rules(SandboxRules::with_defaults(spawner))?))
        .with_private_network(request.worktree.map(Worktree::get_port_range))),
        HostConfig::Container(container) => {
            // The home directory, which holds setup's downloads, has the lifetime of the worktree.
            let worktree = request.worktree.ok_or_else(create_no_worktree_error)?;
            let home = worktree.get_state_path("home");
            std::fs::create_dir_all(&home)?;
            let mut rules = SandboxRules::for_builds(spawner.get_environment());
            rules.set_access(PathAccess::DivertedTo(home), rules.expand_paths(&["~"]));
            let script_directory = request.hooks.and_then(CommitHooks::get_script_directory);
            rules.set_access(PathAccess::ReadOnly, script_directory);
            Ok(spawner.with_isolation(ContainerBackend {
                container: container.clone(),
                rules: add_isolation_rules(rules)?,
                error_file: generate_report_path(worktree),
            }))
        }
        HostConfig::Kubernetes(cluster) => {
            let worktree = request.worktree.ok_or_else(create_no_worktree_error)?;
            let git_dir = isolated_git.map(|isolated_git| isolated_git.git_dir);
            let mut session = build_pod_session(context, allowlist, request, worktree, git_dir)?;
            (session.uploaded_paths)
                .extend(SandboxRules::new(spawner.get_environment()).expand_paths(&cluster.files));
            session.checkout = is_mounted.then(|| context.repo.get_checkout().to_owned());
            Ok(spawner.with_isolation(session))
        }
    }
}

/// Adds the rules that isolate a program in `worktree` from the checkout's files, and from
/// directories shared with the user or with other worktrees.
fn isolate_worktree(
    context: &RunContext,
    rules: &mut SandboxRules,
    host_config: &HostConfig,
    worktree: &Worktree,
    isolated_git: &IsolatedGitDirectory,
    is_mounted: bool,
) -> io::Result<()> {
    let checkout = context.repo.get_checkout();
    let environment = &context.environment;
    let layout = Layout {
        worktree,
        checkout_alias: is_mounted.then_some(&isolated_git.checkout_alias),
    };
    let (build_directory, visible_build_directory) = layout.create_build_directory()?;
    if is_mounted {
        rules.set_access(
            PathAccess::DivertedTo(build_directory),
            [visible_build_directory],
        );
    } else {
        rules.set_access(PathAccess::Writable, [build_directory]);
    }
    let mut exposed_paths = vec![context.repo.get_common_dir().to_owned()];
    if host_config.is_local() {
        rules.override_variables(environment.prepare_variables(&layout)?);
        rules.set_access(PathAccess::ReadOnly, environment.list_tool_paths());
        if let Some(python) = environment.get_python() {
            let prefix = python.prefix.canonicalize()?;
            exposed_paths.extend(python::VIRTUALENV_ENTRIES.map(|name| prefix.join(name)));
            exposed_paths.extend(python.is_conda.then_some(prefix));
            exposed_paths.retain(|path| path.exists() && !path.is_symlink());
        }
    } else {
        rules.override_variables(environment.prepare_build_directories(&layout)?);
    }
    if is_mounted {
        // Mount sources are outside the build directory, where a program could replace them by
        // symlinks.
        let mount_source_directory = worktree.get_cache_directory().join("mounts");
        let shared_directories = rules.expand_paths(&get_isolation_lists().private_directories);
        for directory in shared_directories
            .iter()
            .filter(|directory| directory.is_dir() && host_config.is_local())
        {
            let private_directory =
                mount_source_directory.join(directory.file_name().unwrap_or_default());
            fs::create_dir_all(&private_directory)?;
            rules.set_access(PathAccess::DivertedTo(private_directory), [directory]);
        }
    } else {
        let redirect_directory = worktree.get_state_path("python-path");
        rules.set_access(
            PathAccess::ReadOnly,
            [&isolated_git.checkout_alias, &redirect_directory],
        );
        exposed_paths
            .extend((isolated_git.config_files.iter()).filter_map(|file| file.canonicalize().ok()));
    }
    share_pnpm_store(context, rules, host_config, worktree);
    if can_mount_over_checkout(context) {
        rules.set_view(View {
            worktree: worktree.get_path().to_owned(),
            checkout: checkout.to_owned(),
            alias: layout.checkout_alias.map(Path::to_owned),
            exposed: exposed_paths,
        });
    }
    Ok(())
}

/// Configures a shared pnpm store. By default, pnpm creates a new store in a project that is a
/// separate mount.
fn share_pnpm_store(
    context: &RunContext,
    rules: &mut SandboxRules,
    host_config: &HostConfig,
    worktree: &Worktree,
) {
    let has_file = |name: &str| worktree.get_path().join(name).exists();
    let is_pnpm_project = has_file("pnpm-lock.yaml") || has_file("pnpm-workspace.yaml");
    let may_use_pnpm = is_pnpm_project
        || !has_file("package-lock.json") && context.spawner.find_program("pnpm").is_some();
    let find_store = || {
        if host_config.is_local() {
            tool_config::find_pnpm_store(&context.spawner, context.repo.get_checkout())
        } else {
            rules.expand_paths(&["~/.pnpm-store"]).pop()
        }
    };
    if let Some(store) = may_use_pnpm.then(find_store).flatten() {
        if host_config.is_local() && fs::create_dir_all(&store).is_ok() {
            rules.set_access(PathAccess::Writable, [&store]);
        }
        // Older versions of pnpm read only npm's prefix, and npm warns about that variable.
        let variable_names = is_pnpm_project.then_some("npm_config_store_dir");
        let variable_names = variable_names.into_iter().chain(["pnpm_config_store_dir"]);
        rules.override_variables(variable_names.map(|name| (name.into(), store.clone().into())));
    }
}

fn build_pod_session(
    context: &RunContext,
    allowlist: &SandboxAllowlist,
    request: &IsolationRequest,
    worktree: &Worktree,
    git_dir: Option<PathBuf>,
) -> std::io::Result<PodSession> {
    let data_directory = &context.engine.data_directory;
    let mut uploaded_paths = Vec::new();
    let mut synced_paths = Vec::new();
    if let Some(agent_access) = request.agent_access {
        // The files in this directory are the run's copies of a spec that is too long for a prompt.
        let prompt_entries =
            std::fs::read_dir(names::get_prompt_directory(data_directory, &context.run))?;
        let paths = prompt_entries.flatten().map(|entry| entry.path());
        uploaded_paths.extend(paths.filter(|path| path.is_file()));
        synced_paths.extend(agent_access.directories.iter().copied().map(Path::to_owned));
    }
    if let Some((hooks, git_dir)) = request.hooks.zip(git_dir.as_ref()) {
        uploaded_paths.extend(hooks.get_script_directory().map(Path::to_owned));
        synced_paths.extend([git_dir.join("index"), hooks.message_file.clone()]);
    }
    let mut rules = SandboxRules::new(context.spawner.get_environment());
    rules.allow_variables(&allowlist.variables);
    let variables = rules.list_allowed_variables();
    let sync_source = git_dir.as_ref().map(|_| worktree.create_sync_source());
    Ok(PodSession {
        worktree: (sync_source.transpose().map_err(std::io::Error::other)?).zip(git_dir),
        report_path: generate_report_path(worktree),
        pod_directory: PodDirectory::from_worktree(data_directory, worktree.get_path()),
        checkout: None,
        branch: request.hooks.and(context.branch.clone()),
        uploaded_paths,
        synced_paths,
        variables: variables.map(|name| name.display().to_string()).collect(),
        receives_secret: request.agent_access.is_some(),
    })
}

fn generate_report_path(worktree: &Worktree) -> PathBuf {
    worktree.get_state_path(&format!("report-{}", uuid::Uuid::new_v4().simple()))
}

/// Returns the suffix for an agent's installation hint, which by itself assumes the local host.
pub(super) fn format_host_hint(host_config: &HostConfig) -> String {
    let build_hint = "which `cantata image --dev` builds";
    match host_config {
        HostConfig::Local => String::new(),
        HostConfig::Container(_) => {
            format!(". The agent must be in the container's image, {build_hint}")
        }
        HostConfig::Kubernetes(_) => format!(
            ". The agent must be in the pod's image, {build_hint}. A login on this machine does not \
             count there: it has only `secret` and `files` under [kubernetes]"
        ),
    }
}

/// Identifies the image or pod in which setup runs. When the value changes, setup runs again.
pub(super) fn get_image_or_pod_name(
    host_config: &HostConfig,
    data_directory: &Path,
    worktree: &Worktree,
) -> Option<String> {
    match host_config {
        HostConfig::Local => None,
        HostConfig::Container(container) => Some(container.image.clone()),
        HostConfig::Kubernetes(_) => {
            PodDirectory::from_worktree(data_directory, worktree.get_path())
                .read_state()?
                .pod
        }
    }
}
