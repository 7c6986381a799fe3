//! `cantata retry`

use clap::Args;

use crate::cli::args::TaskName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::cli::workspace::send_action;
use crate::client::Workspace;
use crate::domain::run::{Event, UserAction};

#[derive(Args)]
pub(crate) struct RetryArgs {
    #[command(flatten)]
    name: TaskName,
    /// Check the work as it is, with no agent
    #[arg(long)]
    as_is: bool,
    /// The subject of its commit, for when a hook rejects the task's name
    #[arg(long, value_name = "TEXT")]
    subject: Option<String>,
}

impl RetryArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let (state, index) = self.name.find_task_state(workspace)?;
        let task = state.get_task_id(index);
        let description = if self.as_is {
            "is being checked as it is"
        } else {
            "goes back to its agent"
        };
        let (events, state) = send_action(
            workspace,
            &state.id,
            UserAction::Retry {
                task: task.clone(),
                skip_agent: self.as_is,
                subject: self.subject,
            },
        )
        .await?;
        let resume_suffix = if events.contains(&Event::RunResumed) {
            ", and the run continues"
        } else {
            ""
        };
        report::print_confirmation(
            &format!("{task} {description}{resume_suffix}."),
            &state,
            workspace,
            console,
        );
        Ok(CliExit::Done)
    }
}
