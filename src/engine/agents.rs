//! Resolves agent names to executables.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::config::agent::{AgentKind, AgentSelection};
use crate::domain::plan::Plan;
use crate::domain::run::Settings;
use crate::infra::agent::Driver;
use crate::infra::git::Repo;
use crate::ipc::{ErrorCode, UserError};

const INSTALL_HINT: &str = "install one (`cantata doctor` says how), or name a command under \
                              [agents.NAME] in .cantata/config.toml";

pub(super) fn resolve_driver(
    selection: &AgentSelection,
    settings: &Settings,
    repo: &Repo,
) -> Result<Driver, UserError> {
    let name = selection.agent.as_deref().unwrap_or(&settings.agent);
    let profile = settings.get_agent_profile(name);
    let create_input_error = |message: String| UserError::new(ErrorCode::BadInput, message);
    // The programs in an image cannot be listed without starting it.
    let is_local = settings.host.is_local();
    let find_program = |program: &str| {
        if is_local {
            repo.get_spawner().find_program(program)
        } else {
            Some(program.into())
        }
    };
    let (program, leading_args) = match profile.command.split_first() {
        Some((program, leading_args)) => {
            // A path is resolved against the user's checkout, so agents cannot modify the program
            // and it need not be committed.
            let program_path = if program.contains('/') {
                Some(repo.get_checkout().join(program).components().collect()).filter(
                    |path: &PathBuf| path.is_file() || !is_local && program.starts_with('/'),
                )
            } else {
                find_program(program)
            };
            let program_path = program_path.ok_or_else(|| {
                create_input_error(format!(
                    "agent `{name}` runs `{program}`, which was not found"
                ))
                .with_hint(format!(
                    "fix `command` under [agents.{name}] in .cantata/config.toml"
                ))
            })?;
            (program_path, leading_args.to_vec())
        }
        None if AgentKind::BUILT_IN.contains(&profile.kind) => {
            let program = profile.kind.get_name();
            let program_path = find_program(program).ok_or_else(|| {
                create_input_error(format!("`{program}` is not on the PATH"))
                    .with_hint(profile.kind.get_install_hint())
            })?;
            (program_path, Vec::new())
        }
        None => {
            let configured_names = settings.agents.keys().map(String::as_str);
            let known_names: BTreeSet<&str> = configured_names
                .chain(AgentKind::BUILT_IN.map(AgentKind::get_name))
                .collect();
            let known_names = Vec::from_iter(known_names).join(", ");
            return Err(create_input_error(format!(
                "there is no agent `{name}`; the known ones are {known_names}"
            ))
            .with_hint(INSTALL_HINT));
        }
    };
    Ok(Driver {
        kind: profile.kind,
        program,
        leading: leading_args,
        model: selection.model.clone().or_else(|| profile.model.clone()),
        args: [&profile.args[..], &selection.args].concat(),
    })
}

/// Adds the default agent and the installed agents to `settings`, and verifies that every agent
/// that `plan` may need can be started.
pub(super) fn resolve_agents(
    settings: &mut Settings,
    plan: &Plan,
    repo: &Repo,
) -> Result<(), UserError> {
    super::isolation::resolve_isolation(settings, repo)?;
    let is_local = settings.host.is_local();
    if settings.agent.is_empty() {
        let default_agent =
            crate::infra::agent::find_default_agent(&settings.agents, repo.get_spawner());
        let default_agent =
            default_agent.or((!is_local).then(|| AgentKind::BUILT_IN[0].get_name().to_owned()));
        let create_no_agent_error = || {
            UserError::new(ErrorCode::BadInput, "no coding agent is on the PATH")
                .with_hint(INSTALL_HINT)
        };
        settings.agent = default_agent.ok_or_else(create_no_agent_error)?;
    }
    for name in AgentKind::BUILT_IN.map(AgentKind::get_name) {
        if is_local && repo.get_spawner().find_program(name).is_some() {
            let profile = settings.get_agent_profile(name).into_owned();
            settings.agents.insert(name.to_owned(), profile);
        }
    }
    let pending_tasks = plan.tasks.iter().filter(|task| !task.done);
    let mut agent_names: BTreeSet<&str> = pending_tasks
        .map(|task| settings.get_task_agent(task))
        .collect();
    agent_names.extend(
        settings
            .roles
            .values()
            .filter_map(|role| role.agent.as_deref()),
    );
    agent_names.extend(settings.reviewers.iter().map(String::as_str));
    let fallbacks = agent_names
        .iter()
        .filter_map(|name| settings.agents.get(*name)?.fallback.as_deref());
    agent_names
        .iter()
        .copied()
        .chain(fallbacks)
        .try_for_each(|name| {
            let selection = AgentSelection {
                agent: Some(name.to_owned()),
                ..AgentSelection::default()
            };
            resolve_driver(&selection, settings, repo).map(drop)
        })
}
