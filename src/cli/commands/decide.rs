//! `cantata approve`, `deny` and `answer`: resolve an inbox item.

use clap::Args;

use crate::base::id::{ItemId, RunId};
use crate::base::text::strip_control_characters;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::client::{Workspace, questions};
use crate::domain::run::{Resolution, UserAction};

#[derive(Args)]
struct ItemName {
    /// The item's id, its number in the newest run, or its task
    item: String,
}

#[derive(Args)]
pub(crate) struct ApproveArgs {
    #[command(flatten)]
    name: ItemName,
    /// Grant this permission for every identical request in this run
    #[arg(long)]
    for_run: bool,
}

#[derive(Args)]
pub(crate) struct DenyArgs {
    #[command(flatten)]
    name: ItemName,
    /// The reason, which is sent to the agent
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
}

#[derive(Args)]
pub(crate) struct AnswerArgs {
    #[command(flatten)]
    name: ItemName,
    /// Your answer
    text: Vec<String>,
}

impl ApproveArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let resolution = if self.for_run {
            Resolution::ForRun
        } else {
            Resolution::Approved
        };
        resolve_item(
            workspace.resolve_item(&self.name.item)?,
            resolution,
            workspace,
            console,
        )
        .await
    }
}

impl DenyArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let get_preset_reason = || Some(console.get_preset_answer(&questions::REASON)?.into_text());
        resolve_item(
            workspace.resolve_item(&self.name.item)?,
            Resolution::Denied(self.reason.or_else(get_preset_reason).unwrap_or_default()),
            workspace,
            console,
        )
        .await
    }
}

impl AnswerArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let (run, id) = workspace.resolve_item(&self.name.item)?;
        if self.text.is_empty() && console.get_preset_answer(&questions::ANSWER).is_none() {
            let inbox = workspace.load_state(&run)?.inbox.items;
            if let Some(item) = inbox.iter().find(|item| item.id == id) {
                console.print_question_context(&strip_control_characters(&item.text));
            }
        }
        resolve_item(
            (run, id),
            Resolution::Answered(console.get_text_answer(&questions::ANSWER, &self.text)?),
            workspace,
            console,
        )
        .await
    }
}

async fn resolve_item(
    (run, item): (RunId, ItemId),
    resolution: Resolution,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let verb = match resolution {
        Resolution::Approved | Resolution::ForRun => "Approved",
        Resolution::Answered(_) => "Answered",
        _ => "Denied",
    };
    let (_, state) = crate::cli::workspace::send_action(
        workspace,
        &run,
        UserAction::Resolve {
            item: item.clone(),
            resolution,
        },
    )
    .await?;
    let remaining = match state.inbox.items.len() {
        0 => String::new(),
        open_count => format!(" `cantata inbox` has {} more.", open_count),
    };
    report::print_confirmation(
        &format!("{verb} {item}.{remaining}"),
        &state,
        workspace,
        console,
    );
    Ok(CliExit::Done)
}
