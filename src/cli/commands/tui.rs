//! `cantata` without a subcommand, and `cantata attach`.

use clap::Args;

use crate::cli::args::TaskName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::cli::ui::cockpit::open_cockpit;
use crate::client::Workspace;
use crate::domain::run::UserAction;
use crate::ipc::{ErrorCode, UserError};
use crate::tui::{self, StartupTarget};

pub(crate) async fn execute_command(workspace: &Workspace, console: &Console) -> CliResult {
    if console.can_open_tui {
        return open_cockpit(StartupTarget::Active, workspace, console)
            .await
            .map(|_| CliExit::Done);
    }
    let run = workspace.resolve_run(None).map_err(|error| {
        error.with_hint("the cockpit needs a terminal; `cantata --help` lists the commands")
    })?;
    report::print_status(&workspace.load_state(&run)?, workspace, console);
    Ok(CliExit::Done)
}

#[derive(Args)]
pub(crate) struct AttachArgs {
    #[command(flatten)]
    name: TaskName,
    /// Open the agent's own interface on the task's session; exit it to return control
    #[arg(long)]
    take_over: bool,
}

impl AttachArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let (state, index) = self.name.find_task_state(workspace)?;
        if !console.can_open_tui {
            return Err(
                UserError::new(ErrorCode::BadInput, "attaching needs a terminal")
                    .with_hint("`cantata logs TASK` prints its output")
                    .into(),
            );
        }
        if self.take_over {
            let task = state.get_task_id(index);
            crate::cli::workspace::send_action(workspace, &state.id, UserAction::TakeOver { task })
                .await?;
        }
        tui::run_tui(
            workspace,
            StartupTarget::Attached(state.id.clone(), state.get_task_id(index)),
            console.colour,
        )
        .await?;
        Ok(CliExit::Done)
    }
}
