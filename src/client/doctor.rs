//! Diagnoses the installation: the programs that cantata needs, and their configuration.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tokio::io::AsyncReadExt;

use crate::base::text::{to_single_line, truncate_to_width};
use crate::config::agent::{AgentKind, AgentProfile};
use crate::config::host::HostConfig;
use crate::config::{Config, SandboxMode};
use crate::infra::git::Repo;
use crate::infra::kubernetes;
use crate::infra::kubernetes::ProxyRequest;
use crate::infra::process::container::PullPolicy;
use crate::infra::process::{Command, Environment, ProcessSpawner, container, network, sandbox};
use crate::ipc::UserError;

/// The timeout for `--version`. Agents written in Python or JavaScript take seconds to start.
const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

/// The result of one diagnostic check.
#[derive(Clone, Debug, Serialize)]
pub struct DoctorCheck {
    pub name: String,
    pub state: DoctorStatus,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DoctorStatus {
    Ok,
    /// The component is not installed, and is not required.
    Absent,
    /// A run can execute, but with reduced functionality.
    Warning,
    /// A run would fail.
    Problem,
}

impl DoctorCheck {
    fn new(name: &str, state: DoctorStatus, detail: impl ToString) -> Self {
        Self {
            name: name.to_owned(),
            state,
            detail: to_single_line(&detail.to_string()),
            remedy: None,
        }
    }

    fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: Some(remedy.into()),
            ..self
        }
    }

    fn from_result(name: &str, result: Result<String, UserError>) -> Self {
        match result {
            Ok(detail) => Self::new(name, DoctorStatus::Ok, detail),
            Err(error) => Self {
                remedy: error.hint,
                ..Self::new(name, DoctorStatus::Problem, error.message)
            },
        }
    }
}

/// Checks git, the repository in `directory`, the config, the host, the agents and the forge's CLI.
/// It calls no model, and executes no command from a config.
pub async fn run_doctor_checks(directory: &Path) -> Vec<DoctorCheck> {
    let spawner = ProcessSpawner::new(Environment::from_current_process());
    let git_version = Repo::from_paths(spawner.clone(), directory.to_owned(), directory.to_owned())
        .check_version();
    let mut checks = vec![DoctorCheck::from_result(
        "git",
        git_version.map_err(UserError::from),
    )];
    let repo = Repo::discover_repository(spawner.clone(), directory).ok();
    checks.push(match &repo {
        Some(repo) => {
            let identity_result = repo
                .check_identity()
                .map(|()| repo.get_checkout().display().to_string());
            DoctorCheck::from_result("repository", identity_result.map_err(UserError::from))
        }
        None => DoctorCheck::new(
            "repository",
            DoctorStatus::Absent,
            "this directory is not in a repository",
        ),
    });
    let checkout = repo.as_ref().map_or(directory, Repo::get_checkout);
    let config = Config::load_merged_config(checkout);
    checks.push(DoctorCheck::from_result(
        "config",
        config
            .as_ref()
            .map(|_| "valid".to_owned())
            .map_err(|error| error.clone().into()),
    ));
    let config = config.unwrap_or_default();
    let host_config = config.resolve_host(checkout);
    checks.push(check_host(&spawner, &config, &host_config).await);
    let pending_agent_checks = async {
        if host_config.is_local() {
            check_agents(&spawner, &config, checkout).await
        } else {
            // The image provides the agents, so locally installed agents are not checked.
            Vec::new()
        }
    };
    let (agent_checks, forge_check) =
        tokio::join!(pending_agent_checks, check_program(&spawner, "gh"));
    checks.extend(agent_checks);
    checks.push(match forge_check.state {
        DoctorStatus::Absent => {
            forge_check.with_remedy("Only pull requests on GitHub need it: https://cli.github.com")
        }
        _ => forge_check,
    });
    checks
}

/// Checks the sandbox, container engine or cluster in which agents and checks would run.
async fn check_host(
    spawner: &ProcessSpawner,
    config: &Config,
    host_config: &HostConfig,
) -> DoctorCheck {
    let create_failed_check =
        |reason: String| DoctorCheck::new("host", DoctorStatus::Problem, reason);
    match host_config {
        HostConfig::Container(container_config) => {
            match container::ensure_image(container_config, spawner, PullPolicy::Never) {
                Ok(engine) => DoctorCheck::new(
                    "host",
                    DoctorStatus::Ok,
                    format!("{engine}, {}", container_config.image),
                ),
                Err(reason) => {
                    create_failed_check(reason).with_remedy(container::MISSING_IMAGE_HINT)
                }
            }
        }
        HostConfig::Kubernetes(cluster) => {
            match kubernetes::send_proxy_request(
                spawner,
                ProxyRequest::Probe(cluster.clone()),
                drop,
            )
            .await
            {
                Ok(()) => DoctorCheck::new("host", DoctorStatus::Ok, "the cluster answers"),
                Err(probe_error) => create_failed_check(probe_error.message),
            }
        }
        HostConfig::Local => match (config.sandbox, sandbox::probe_sandbox(spawner)) {
            (Some(SandboxMode::Off), _) => {
                DoctorCheck::new("sandbox", DoctorStatus::Warning, "turned off")
                    .with_remedy("Remove `sandbox` from your own config")
            }
            (_, Ok(())) if let Err(reason) = network::probe_support(spawner) => {
                let detail = format!(
                    "works, but tasks share one loopback, so checks that listen on a port run one \
                     at a time: {reason}"
                );
                DoctorCheck::new("sandbox", DoctorStatus::Ok, detail)
            }
            (_, Ok(())) => DoctorCheck::new("sandbox", DoctorStatus::Ok, "works"),
            (_, Err(reason)) => DoctorCheck::new("sandbox", DoctorStatus::Warning, reason),
        },
    }
}

async fn check_agents(
    spawner: &ProcessSpawner,
    config: &Config,
    checkout: &Path,
) -> Vec<DoctorCheck> {
    let role_agents = config.roles.values().filter_map(|role| role.agent.as_ref());
    let fallback_agents = config
        .agents
        .values()
        .filter_map(|agent| agent.fallback.as_ref());
    let required_agents: Vec<&String> = config
        .agent
        .iter()
        .chain(role_agents)
        .chain(fallback_agents)
        .collect();
    let mut agent_names = Vec::from(AgentKind::BUILT_IN.map(AgentKind::get_name));
    for name in config.agents.keys().chain(required_agents.iter().copied()) {
        if !agent_names.contains(&name.as_str()) {
            agent_names.push(name);
        }
    }
    let pending_checks = agent_names
        .into_iter()
        .map(|name| check_agent(spawner, name, config.agents.get(name), checkout));
    let mut checks = futures::future::join_all(pending_checks).await;
    for check in &mut checks {
        if check.state == DoctorStatus::Absent && required_agents.contains(&&check.name) {
            check.state = DoctorStatus::Problem;
        }
        let kind = config.agents.get(&check.name).map(|profile| profile.kind);
        if kind.or(AgentKind::find_built_in_agent(&check.name)) == Some(AgentKind::Claude)
            && matches!(check.state, DoctorStatus::Ok | DoctorStatus::Warning)
        {
            let credential =
                crate::infra::agent::describe_claude_credential(spawner.get_environment());
            check.detail = format!("{}; {credential}", check.detail);
        }
    }
    if checks
        .iter()
        .all(|check| check.state == DoctorStatus::Absent)
    {
        checks.push(
            DoctorCheck::new(
                "agent",
                DoctorStatus::Problem,
                "no coding agent is installed",
            )
            .with_remedy("Install one of those above"),
        );
    }
    checks
}

async fn check_agent(
    spawner: &ProcessSpawner,
    name: &str,
    profile: Option<&AgentProfile>,
    checkout: &Path,
) -> DoctorCheck {
    if let Some(command) = profile.and_then(|profile| profile.command.first()) {
        let program_path: Option<PathBuf> = if command.contains('/') {
            Some(checkout.join(command)).filter(|path| path.is_file())
        } else {
            spawner.find_program(command)
        };
        return match program_path {
            Some(path) => DoctorCheck::new(name, DoctorStatus::Ok, path.display()),
            None => DoctorCheck::new(
                name,
                DoctorStatus::Problem,
                format!("`{command}` was not found"),
            )
            .with_remedy(format!("Fix `command` under [agents.{name}]")),
        };
    }
    let Some(kind) = profile
        .map(|profile| profile.kind)
        .or(AgentKind::find_built_in_agent(name))
    else {
        return DoctorCheck::new(
            name,
            DoctorStatus::Problem,
            "the config names it, and does not define it",
        )
        .with_remedy(format!("Add an [agents.{name}] table with its `command`"));
    };
    let program_check = DoctorCheck {
        name: name.to_owned(),
        ..check_program(spawner, kind.get_name()).await
    };
    let tested_version = kind.get_tested_version();
    match program_check.state {
        DoctorStatus::Ok
            if parse_version(&program_check.detail) < parse_version(tested_version) =>
        {
            DoctorCheck {
                state: DoctorStatus::Warning,
                detail: format!(
                    "{}, older than the tested {tested_version}",
                    program_check.detail
                ),
                ..program_check
            }
            .with_remedy(kind.get_install_hint())
        }
        DoctorStatus::Ok => program_check,
        _ => program_check.with_remedy(kind.get_install_hint()),
    }
}

/// Checks that the program `name` is on `PATH`, and reports its version.
async fn check_program(spawner: &ProcessSpawner, name: &str) -> DoctorCheck {
    let Some(path) = spawner.find_program(name) else {
        return DoctorCheck::new(name, DoctorStatus::Absent, "not installed");
    };
    let query_version = async {
        let mut child = spawner.spawn(&Command::new(&path, Path::new("/")).args(["--version"]))?;
        drop(child.stdin);
        let mut output = String::new();
        child.stdout.take(4096).read_to_string(&mut output).await?;
        let exit = child.process.wait().await?;
        child.process.terminate_tree().await;
        std::io::Result::Ok((exit, output))
    };
    let failure = match tokio::time::timeout(VERSION_TIMEOUT, query_version).await {
        Ok(Ok((exit, output))) if exit.is_success() => {
            return DoctorCheck::new(
                name,
                DoctorStatus::Ok,
                truncate_to_width(output.trim().lines().next().unwrap_or_default(), 80),
            );
        }
        Ok(Ok((exit, _))) => format!("ended with {exit}"),
        Ok(Err(error)) => format!("failed: {error}"),
        Err(_) => "timed out".to_owned(),
    };
    DoctorCheck::new(
        name,
        DoctorStatus::Problem,
        format!("`{} --version` {failure}", path.display()),
    )
}

/// The components of the first dotted version number in `text`.
fn parse_version(text: &str) -> Vec<u64> {
    let mut words = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    let version = words
        .find(|word| word.trim_matches('.').contains('.'))
        .unwrap_or_default();
    version
        .split('.')
        .filter_map(|component| component.parse().ok())
        .collect()
}
