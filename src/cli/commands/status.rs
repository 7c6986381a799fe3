//! `cantata status`. It reads the journal, and starts no engine.

use crate::cli::args::RunName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::client::Workspace;

pub(crate) fn execute_command(
    name: &RunName,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let state = workspace.load_state(&workspace.resolve_run(name.run.as_deref())?)?;
    report::print_status(&state, workspace, console);
    Ok(CliExit::Done)
}
