//! `cantata stack`

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use crate::cli::args::RunName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::stack::{Grouping, StackOptions};
use crate::client::{Workspace, questions};
use crate::ipc::UserError;

#[derive(Args)]
pub(crate) struct StackArgs {
    #[command(flatten)]
    name: RunName,
    /// The remote's branch to merge into; by default the one that the run started from
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Open new pull requests as drafts
    #[arg(long)]
    draft: bool,
    /// What each pull request holds; by default a task
    #[arg(long, value_parser = PossibleValuesParser::new(["task", "phase"]).map(parse_grouping))]
    by: Option<Grouping>,
    /// The remote to push to; by default the one that your branch follows, or origin
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// Push without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show what would be pushed
    #[arg(long)]
    dry_run: bool,
}

impl StackArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let run = workspace.resolve_run(self.name.run.as_deref())?;
        let options = StackOptions {
            remote: self.remote,
            base: self.base,
            grouping: self.by,
            draft: self.draft,
        };
        let mut stack = run_blocking_operation(workspace, move |workspace| {
            workspace.plan_stack(&run, options)
        })
        .await?;
        if stack.has_work() && !self.dry_run {
            let preview = format!("{stack}\n");
            if self.yes {
                console.print_progress(&preview);
            } else {
                console.print_question_context(&preview);
                let error = create_answer_needed_error("nothing is sent yet")
                    .with_hint("add `--yes` to push this");
                console.require_confirmation(&questions::PUSH, error)?;
            }
            stack = run_blocking_operation(workspace, |workspace| workspace.publish_stack(stack))
                .await?;
        }
        console.print_result(|| stack.to_string(), || json!(stack));
        Ok(if stack.is_unblocked() {
            CliExit::Done
        } else {
            CliExit::Negative
        })
    }
}

fn parse_grouping(value: String) -> Grouping {
    match value.as_str() {
        "phase" => Grouping::Phase,
        _ => Grouping::Task,
    }
}

async fn run_blocking_operation<T: Send + 'static>(
    workspace: &Workspace,
    operation: impl FnOnce(&Workspace) -> Result<T, UserError> + Send + 'static,
) -> Result<T, UserError> {
    let workspace = workspace.clone();
    let result = tokio::task::spawn_blocking(move || operation(&workspace)).await;
    result.map_err(std::io::Error::from)?
}
