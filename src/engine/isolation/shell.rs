//! Builds the command prefix and environment of a user's shell in a worktree.

use std::ffi::OsString;
use std::{fs, io};

use crate::engine::context::RunContext;
use crate::engine::environment::{Layout, Variables};
use crate::engine::names;
use crate::infra::git::Worktree;
use crate::infra::process::sandbox::{self, build_shell_prefix};

/// Returns the command prefix and the environment variables of a user's shell in `worktree`. If
/// `is_mounted`, the shell sees the worktree at the checkout's path, as setup did. Blocks.
pub(crate) fn prepare_shell(
    context: &RunContext,
    worktree: &Worktree,
    is_mounted: bool,
) -> io::Result<(Vec<OsString>, Variables)> {
    // The path must be short, because it is a prefix of the engine's socket path.
    let alias = names::get_data_root().map(|root| root.join("checkout"));
    let alias = alias.filter(|_| is_mounted && sandbox::probe_sandbox(&context.spawner).is_ok());
    let layout = Layout {
        worktree,
        checkout_alias: alias.as_deref(),
    };
    let mut variables = context.environment.prepare_variables(&layout)?;
    let build_mount = layout.create_build_directory()?;
    let Some(alias) = alias else {
        return Ok((Vec::new(), variables));
    };
    fs::create_dir_all(&alias)?;
    let repo = &context.repo;
    let git_files = (worktree.relocate_git_files(&alias)).map_err(io::Error::other)?;
    let config_file = worktree.get_state_path("shell-config");
    fs::write(
        &config_file,
        repo.get_conditional_config().map_err(io::Error::other)?,
    )?;
    let config_count = context.spawner.get_variable("GIT_CONFIG_COUNT");
    let config_count: usize = config_count
        .and_then(|config_count| config_count.parse().ok())
        .unwrap_or(0);
    let key = format!("includeIf.gitdir:{}/.path", alias.display());
    variables.extend([
        (
            "GIT_CONFIG_COUNT".into(),
            (config_count + 1).to_string().into(),
        ),
        (format!("GIT_CONFIG_KEY_{config_count}").into(), key.into()),
        (
            format!("GIT_CONFIG_VALUE_{config_count}").into(),
            config_file.into(),
        ),
    ]);
    let prefix = build_shell_prefix(
        worktree.get_path(),
        repo.get_checkout(),
        &alias,
        &git_files,
        build_mount,
    );
    Ok((prefix, variables))
}
