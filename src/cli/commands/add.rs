//! `cantata add`

use clap::Args;

use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::cli::workspace::send_action;
use crate::client::{Workspace, questions};
use crate::domain::run::{Event, UserAction};

#[derive(Args)]
pub(crate) struct AddArgs {
    /// What the agent should do
    text: Vec<String>,
    /// A task that must land first; repeat for more
    #[arg(long, value_name = "TASK")]
    after: Vec<String>,
    /// The run; by default the newest
    #[arg(long)]
    run: Option<String>,
}

impl AddArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let run = workspace.resolve_run(self.run.as_deref())?;
        let text = console.get_text_answer(&questions::TASK, &self.text)?;
        let after = self.after.into_iter().map(Into::into).collect();
        let (events, state) = send_action(workspace, &run, UserAction::Add { text, after }).await?;
        let added_id = events.iter().find_map(|event| match event {
            Event::TaskAdded { task, .. } => Some(task.id.as_str()),
            _ => None,
        });
        let id = added_id.unwrap_or_default();
        report::print_confirmation(
            &format!("Added task {id} to run {}.", state.id),
            &state,
            workspace,
            console,
        );
        Ok(CliExit::Done)
    }
}
