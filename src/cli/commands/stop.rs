//! `cantata pause`, `stop` and `reject`. None of them discards work.

use clap::Args;

use crate::cli::args::RunName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::cli::workspace::send_action;
use crate::client::Workspace;
use crate::domain::run::{Event, UserAction};

pub(crate) async fn pause_run(
    name: &RunName,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let (events, state) = send_action(
        workspace,
        &workspace.resolve_run(name.run.as_deref())?,
        UserAction::Pause,
    )
    .await?;
    let message = if events.contains(&Event::RunPaused) {
        format!(
            "Run {} is paused. Turns in progress will finish, and be checked.",
            state.id
        )
    } else {
        format!(
            "Run {} is {}, so there is nothing to pause.",
            state.id,
            state.status.as_str()
        )
    };
    report::print_confirmation(&message, &state, workspace, console);
    Ok(CliExit::Done)
}

pub(crate) async fn stop_run(
    name: &RunName,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let (_, state) = send_action(
        workspace,
        &workspace.resolve_run(name.run.as_deref())?,
        UserAction::Stop,
    )
    .await?;
    report::print_status(&state, workspace, console);
    Ok(CliExit::Done)
}

#[derive(Args)]
pub(crate) struct RejectArgs {
    #[command(flatten)]
    name: RunName,
    /// Drop only this task and its dependents; what has landed after them is checked again
    #[arg(long, value_name = "ID")]
    task: Option<String>,
}

impl RejectArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let run = workspace.resolve_run(self.name.run.as_deref())?;
        let (_, state) = send_action(
            workspace,
            &run,
            UserAction::Reject {
                task: self.task.map(Into::into),
            },
        )
        .await?;
        report::print_status(&state, workspace, console);
        Ok(CliExit::Done)
    }
}
