//! Prepares the user's commit hooks to run in a worktree.

mod scripts;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::isolated_git_directory::{GitDirectoryConsumer, IsolatedGitDirectory};
use super::worktree::Worktree;
use crate::base::id::TreeId;
use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::invocation::decode_text;
use crate::infra::git::repo::Repo;
use crate::infra::process::Command;
use scripts::Scripts;

/// The events that `git commit` triggers before it commits, in order.
const COMMIT_EVENTS: [&str; 3] = ["pre-commit", "prepare-commit-msg", "commit-msg"];

/// The commit hooks for one commit. Run the commands in order, then call
/// [`CommitHooks::collect_result`].
pub struct CommitHooks {
    /// Each hook's name and its command.
    pub commands: Vec<(String, Command)>,
    /// The git directory that the hooks share.
    pub git_directory: IsolatedGitDirectory,
    pub message_file: PathBuf,
    scripts: Option<Scripts>,
    worktree: Worktree,
}

enum Hook {
    /// Defined by `hook.NAME.command`, which is a shell command.
    Configured { name: String, command: String },
    /// An executable in this hooks directory, named after its event.
    Script { directory: PathBuf },
}

impl Repo {
    pub fn has_commit_hooks(&self) -> Result<bool> {
        Ok(!self.list_commit_hooks()?.is_empty())
    }

    /// The hooks that `git commit` would run in the user's checkout before it commits, each with
    /// its event.
    fn list_commit_hooks(&self) -> Result<Vec<(&'static str, Hook)>> {
        let directory = self.get_hooks_directory()?;
        let config = self.read_config()?;
        let mut hooks = Vec::new();
        for event in COMMIT_EVENTS {
            for (name, command) in self.list_config_hooks(&config, event)? {
                hooks.push((event, Hook::Configured { name, command }));
            }
            if (directory.join(event).metadata()).is_ok_and(|metadata| {
                metadata.is_file() && metadata.permissions().mode() & 0o111 != 0
            }) {
                let directory = directory.clone();
                hooks.push((event, Hook::Script { directory }));
            }
        }
        Ok(hooks)
    }
}

impl Worktree {
    /// The hooks for committing the checked-out tree on `branch` with `message`, or `None` if the
    /// user has none. Until the next call on this worktree, git in it uses the hooks' isolated git
    /// directory.
    pub fn prepare_commit_hooks(
        &self,
        message: &str,
        branch: Option<&str>,
    ) -> Result<Option<CommitHooks>> {
        let guard = self.lock_slot()?;
        let hooks = guard.repo.list_commit_hooks()?;
        if hooks.is_empty() {
            return Ok(None);
        }
        let isolated_dir =
            guard.create_isolated_git_directory(GitDirectoryConsumer::Hooks { branch })?;
        let message_file = isolated_dir.git_dir.join("COMMIT_EDITMSG");
        let message = format!("{}\n", message.trim_end());
        files::write_file(&message_file, message.as_bytes())?;
        let mut commands = Vec::new();
        let mut scripts = None;
        for (event, hook) in hooks {
            let (name, command) = match hook {
                Hook::Configured { name, command } => {
                    let line = match event {
                        "pre-commit" => command,
                        _ => format!(r#"{command} "$@""#),
                    };
                    let command = Command::from_shell_line(&line, guard.root).args(["sh"]);
                    (format!("{name} ({event})"), command)
                }
                Hook::Script { directory } => {
                    let scripts = match &mut scripts {
                        Some(scripts) => scripts,
                        missing => missing.insert(guard.prepare_scripts(&directory)?),
                    };
                    // Like git, a shell also runs a script that has no `#!` line.
                    let command = Command::from_shell_line(r#"exec "$0" "$@""#, guard.root);
                    (event.to_owned(), command.args([scripts.get_path(event)]))
                }
            };
            let command = command
                .args((event != "pre-commit").then_some(&message_file))
                .args((event == "prepare-commit-msg").then_some("message"))
                .env("GIT_EDITOR", ":");
            commands.push((name, command));
        }
        guard.write_git_file(guard.root, &isolated_dir.git_dir)?;
        Ok(Some(CommitHooks {
            commands,
            git_directory: isolated_dir,
            message_file,
            scripts,
            worktree: self.clone(),
        }))
    }
}

impl CommitHooks {
    /// The directory with the hook scripts and the files that they use by relative paths.
    pub fn get_script_directory(&self) -> Option<&Path> {
        self.scripts.as_ref().map(Scripts::get_root)
    }

    /// The staged tree and the commit message after the hooks ran. Copied files and setup outputs
    /// are excluded from the tree even if a hook staged them.
    pub fn collect_result(self) -> Result<(TreeId, String)> {
        let guard = self.worktree.lock_slot()?;
        files::remove_path(&guard.get_git_dir().join("index.lock"))?;
        guard.apply_isolated_index()?;
        let staged = guard.diff_worktree_index()?;
        let added = staged.iter().filter(|entry| entry.kind == 'A');
        let caches = guard.find_unignored_caches(added.map(|entry| &entry.path))?;
        let mut excluded: Vec<PathBuf> = staged.into_iter().map(|entry| entry.path).collect();
        let duplicates = guard.find_duplicates(&excluded)?;
        excluded.retain(|path| {
            guard.is_excluded(path) || duplicates.contains(path) || caches.contains(path)
        });
        if let Some((_, checked_out)) = guard
            .metadata
            .checked_out
            .as_ref()
            .filter(|_| !excluded.is_empty())
        {
            guard
                .build_worktree_git_command(&["reset", "--quiet", checked_out.as_str()])
                .args(["--pathspec-from-file=-", "--pathspec-file-nul"])
                .with_input_paths(excluded)
                .run_command()?;
        }
        let tree = guard
            .build_worktree_git_command(&["write-tree"])
            .read_trimmed_stdout()?;
        let message = crate::base::fs::read_untrusted_file(&self.message_file)
            .with_path(&self.message_file)?;
        Ok((tree.into(), decode_text(message.trim_ascii_end())))
    }
}
