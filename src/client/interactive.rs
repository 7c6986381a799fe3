//! Runs the user's shell or editor in the foreground of their terminal.

use std::path::Path;

use super::Workspace;
use crate::base::id::{RunId, TaskId};
use crate::base::text::to_single_line;
use crate::infra::process::Command;
use crate::ipc::{EngineRequest, EngineResponse, ErrorCode, UserError};

/// Editors that take `+LINE` before a file.
const EDITORS_WITH_LINE_ARGUMENT: [&str; 8] = [
    "vi",
    "vim",
    "nvim",
    "nano",
    "emacs",
    "emacsclient",
    "micro",
    "kak",
];

/// The result of a shell session on a task's work.
pub struct ShellResult {
    /// Whether the shell ran in the task's worktree rather than in a scratch copy.
    pub is_task_worktree: bool,
    pub saved_ref: Option<String>,
    /// Whether the shell exited with status 0.
    pub has_succeeded: bool,
}

impl Workspace {
    /// Runs the user's shell on the work of `task`, and saves the edits. `print_banner` is called
    /// before the shell starts. Blocks until the shell exits.
    pub async fn run_task_shell(
        &self,
        run: &RunId,
        task: &TaskId,
        print_banner: impl FnOnce(&str),
    ) -> Result<ShellResult, UserError> {
        let mut engine = self.connect_engine().await?;
        let target = match engine
            .call_engine(EngineRequest::OpenShell {
                run: run.clone(),
                task: task.clone(),
            })
            .await?
        {
            EngineResponse::ShellOpened(target) => target,
            response => return Err(response.into_unexpected_error()),
        };
        let edit_note = if target.is_task_worktree {
            "Your edits become part of the task"
        } else {
            "This is a copy to try things in; edits are kept under a ref, and do not land"
        };
        let mount_note = if target.wrapper.is_empty() {
            ""
        } else {
            ", which this shell shows at your checkout's path"
        };
        print_banner(&to_single_line(&format!(
            "A shell on {task} in {}{mount_note}. {edit_note}. Type `exit` to leave.",
            target.path.display()
        )));
        // The environment variables may add the worktree to `PATH`, so they are passed only to the
        // shell and not to the wrapper.
        let assignments = (target.variables.iter()).map(|(name, value)| format!("{name}={value}"));
        let shell = self.find_environment_variable(&["SHELL"]).unwrap_or("sh");
        let command = Command::new("env", &target.path)
            .args(&target.wrapper)
            .args(["env"])
            .args(assignments)
            .args([shell]);
        let status = self.repo.get_spawner().run_interactive(&command)?;
        match engine
            .call_engine(EngineRequest::CloseShell {
                run: run.clone(),
                task: task.clone(),
            })
            .await?
        {
            EngineResponse::ShellClosed { saved_ref } => Ok(ShellResult {
                is_task_worktree: target.is_task_worktree,
                has_succeeded: status.success(),
                saved_ref,
            }),
            response => Err(response.into_unexpected_error()),
        }
    }

    /// Opens `path` at `line` in the user's editor. Blocks until the editor exits.
    pub fn run_editor(&self, path: &Path, line: usize) -> Result<(), UserError> {
        // As in git, the environment variable is a shell command line.
        let editor = self
            .find_environment_variable(&["VISUAL", "EDITOR"])
            .unwrap_or("vi");
        let program = editor
            .split_whitespace()
            .next()
            .and_then(|program| program.rsplit('/').next());
        let line_argument = program
            .filter(|program| EDITORS_WITH_LINE_ARGUMENT.contains(program))
            .map(|_| format!("+{line}"));
        let command = Command::from_shell_line(&format!("{editor} \"$@\""), self.get_checkout())
            .args(["sh"])
            .args(line_argument)
            .args([path]);
        let status = self.repo.get_spawner().run_interactive(&command)?;
        if status.success() {
            Ok(())
        } else {
            Err(UserError::new(
                ErrorCode::BadInput,
                format!("the editor `{editor}` ended with {status}"),
            )
            .with_hint("check that $EDITOR is set to your editor"))
        }
    }

    /// The value of the first environment variable in `names` that is set and not empty.
    fn find_environment_variable(&self, names: &[&str]) -> Option<&str> {
        let environment = self.repo.get_spawner().get_environment();
        names
            .iter()
            .filter_map(|name| environment.get(name)?.to_str())
            .find(|value| !value.is_empty())
    }
}
