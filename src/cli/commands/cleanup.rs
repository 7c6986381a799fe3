//! `cantata cleanup` and `reset`

use clap::Args;
use serde_json::json;

use crate::base::text::format_count;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::{Workspace, questions};
use crate::ipc::{EngineRequest, EngineResponse};

const MAX_LISTED_REFS: usize = 20;

pub(crate) async fn execute_command(workspace: &Workspace, console: &Console) -> CliResult {
    send_cleanup_request(EngineRequest::Cleanup, workspace, console).await
}

#[derive(Args)]
pub(crate) struct ResetArgs {
    /// Also delete every ref and branch of cantata's, with any work that only they hold
    #[arg(long)]
    discard_work: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl ResetArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let run_count = workspace.store.list_runs().len();
        if !self.yes && (run_count > 0 || self.discard_work) {
            let consequence = if self.discard_work {
                "deleting all work that is not on your branches"
            } else {
                "keeping their work under refs"
            };
            let error = create_answer_needed_error(format!(
                "this stops and forgets {}, {consequence}",
                format_count(run_count, "run")
            ));
            console.require_confirmation(
                &questions::FORGET,
                error.with_hint("add `--yes` to do that"),
            )?;
        }
        send_cleanup_request(
            EngineRequest::Reset {
                discard_work: self.discard_work,
            },
            workspace,
            console,
        )
        .await
    }
}

async fn send_cleanup_request(
    request: EngineRequest,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let summary = match workspace
        .connect_engine()
        .await?
        .call_engine(request)
        .await?
    {
        EngineResponse::CleanedUp(summary) => summary,
        reply => return Err(reply.into_unexpected_error().into()),
    };
    let text = || {
        let mut text = format!(
            "Removed {} and {}.",
            format_count(summary.worktrees_removed, "worktree"),
            format_count(summary.refs_removed, "ref")
        );
        if summary.worktrees_in_use > 0 {
            text += &format!(
                " Left {} in use.",
                format_count(summary.worktrees_in_use, "worktree")
            );
        }
        if !summary.preserved_refs.is_empty() {
            text += &format!(
                "\nWork is kept under:\n  {}",
                summary.preserved_refs[..summary.preserved_refs.len().min(MAX_LISTED_REFS)]
                    .join("\n  ")
            );
        }
        if summary.preserved_refs.len() > MAX_LISTED_REFS {
            text += "\n  and more: `git for-each-ref refs/cantata` lists them";
        }
        text
    };
    console.print_result(text, || json!(summary));
    Ok(CliExit::Done)
}
