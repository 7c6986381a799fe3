//! Opens the cockpit from a command.

use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::client::Workspace;
use crate::tui::{self, StartupTarget};

/// Runs the cockpit at `target`. After it exits, prints the status of the run that was open.
pub(crate) async fn open_cockpit(
    target: StartupTarget,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let Some(run) = tui::run_tui(workspace, target, console.colour).await? else {
        return Ok(CliExit::Done);
    };
    let state = workspace.load_state(&run)?;
    report::print_status(&state, workspace, console);
    Ok(CliExit::from_run_state(&state, false))
}
