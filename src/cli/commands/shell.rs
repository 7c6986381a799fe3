//! `cantata shell`

use std::io::{self, IsTerminal};

use crate::base::text::to_single_line;
use crate::cli::args::TaskName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::prompt::poll_stdin;
use crate::client::Workspace;
use crate::domain::run::TaskStage;
use crate::ipc::{ErrorCode, UserError};

/// Timeout for a piped stdin to deliver its first byte or end of file.
const PIPE_TIMEOUT_MILLIS: u16 = 3000;

pub(crate) async fn execute_command(
    name: &TaskName,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let (state, index) = name.find_task_state(workspace)?;
    let task = state.get_task_id(index);
    require_shell_input(console)?;
    let session = workspace
        .run_task_shell(&state.id, &task, |banner| console.print_progress(banner))
        .await?;
    if let Some(saved_ref) = &session.saved_ref {
        console.print_progress(&format!("Saved as {saved_ref}"));
    }
    let state = workspace.load_state(&state.id)?;
    if session.is_task_worktree && state.tasks[index].is_landed() {
        console
            .print_progress("The task landed meanwhile. Edits made since then are not part of it.");
    } else if session.is_task_worktree
        && state.is_awaiting_user(index)
        && state.tasks[index].stage != TaskStage::Gate
    {
        let task = to_single_line(&shell_words::quote(task.as_str()));
        console.print_progress(&format!(
            "Next: `cantata retry {task} --as-is` checks it with no agent"
        ));
    }
    // The shell's exit status is propagated only for piped commands, not for an interactive
    // session.
    Ok(if session.has_succeeded || io::stdin().is_terminal() {
        CliExit::Done
    } else {
        CliExit::Negative
    })
}

/// Returns an error if the shell would block on stdin, or if `--json` is set.
fn require_shell_input(console: &Console) -> Result<(), UserError> {
    let (message, hint) = match io::stdin().is_terminal() {
        _ if console.json => (
            "what a shell prints is not JSON",
            "omit `--json`; `cantata status --json` names each task's worktree",
        ),
        true if console.is_non_interactive => (
            "a shell on a terminal is interactive",
            "pipe its commands in, or omit `--non-interactive`",
        ),
        false if poll_stdin(PIPE_TIMEOUT_MILLIS) == Ok(false) => (
            "there is no terminal, and stdin brought no commands",
            "use a terminal, or pipe the commands in",
        ),
        _ => return Ok(()),
    };
    Err(UserError::new(ErrorCode::BadInput, message).with_hint(hint))
}
