//! `cantata accept`

use clap::Args;

use crate::base::text::format_count;
use crate::cli::args::RunName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::cli::ui::progress::{RunMonitor, listen_for_interrupts};
use crate::client::{RunReplica, Workspace, questions};
use crate::domain::run::{Event, RunMode, RunStatus, UserAction};
use crate::ipc::{AcceptOptions, EngineRequest, ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct AcceptArgs {
    #[command(flatten)]
    name: RunName,
    /// Accept only this task and its dependencies; the rest of the run stays open
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Move this branch, not the one that the run started from
    #[arg(long, value_name = "BRANCH")]
    onto: Option<String>,
    /// Do not wait for the result to be checked without caches
    #[arg(long)]
    no_wait: bool,
    /// Do not ask before moving a detached HEAD or a branch that is not checked out
    #[arg(long, short)]
    yes: bool,
}

impl AcceptArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let run = workspace.resolve_run(self.name.run.as_deref())?;
        let replica = RunReplica::from_now(workspace, &run)?;
        if replica.state.mode == RunMode::Accepted && replica.state.history.landed.is_empty() {
            report::print_confirmation(
                &format!(
                    "Run {run} is accepted already. If you have undone that, `git merge {}` brings it back.",
                    replica.state.history.base.to_short_hash()
                ),
                &replica.state,
                workspace,
                console,
            );
            return Ok(CliExit::Done);
        }
        let flags = report::format_review_flags(&replica.state);
        if !flags.is_empty() {
            console.print_progress(flags.trim());
        }
        let unsent_count = workspace
            .load_review_state(&run)
            .map_or(0, |review_state| review_state.comments.len());
        if unsent_count > 0 {
            let comments = format_count(unsent_count, "comment");
            console.print_progress(&format!(
                "! The review has {comments} that you have not sent."
            ));
        }
        let task = self.task.map(Into::into);
        let options = AcceptOptions {
            task,
            onto: self.onto,
            skip_wait: self.no_wait,
            confirmed: self.yes,
        };
        let mut engine = workspace.connect_engine().await?;
        match engine
            .call_engine(EngineRequest::Accept {
                run: run.clone(),
                options: options.clone(),
            })
            .await
        {
            Err(error) if error.code == ErrorCode::AnswerNeeded => {
                console.require_confirmation(&questions::MOVE, error)?;
                engine
                    .call_engine(EngineRequest::Accept {
                        run,
                        options: AcceptOptions {
                            confirmed: true,
                            ..options
                        },
                    })
                    .await?
            }
            result => result?,
        };
        follow_acceptance(
            RunMonitor {
                engine,
                replica,
                interrupts: listen_for_interrupts()?,
                console,
                prints_json_events: false,
            },
            workspace,
        )
        .await
    }
}

/// Follows a requested accept until it completes or is refused, and prints the result.
pub(crate) async fn follow_acceptance(
    mut monitor: RunMonitor<'_>,
    workspace: &Workspace,
) -> CliResult {
    let mut message = String::new();
    let mut refusal = None;
    let on_event = |event: &Event| match event {
        Event::AcceptRequested { pending_accept } => {
            let branch = pending_accept.branch.as_deref().unwrap_or("HEAD");
            message = format!(
                "Accepted {} onto {branch}",
                format_count(pending_accept.tasks.len(), "commit")
            );
        }
        Event::Accepted { commit, .. } => {
            message += &format!(", up to {}.", commit.to_short_hash());
            refusal = None;
        }
        Event::AcceptRefused { reason } => refusal = Some(reason.clone()),
        _ => {}
    };
    let is_finished = |state: &crate::domain::run::RunState| {
        state.pending_accept.is_none() && (state.mode != RunMode::Accepted || !state.is_busy())
    };
    let is_interrupted = monitor
        .wait_until(is_finished, on_event, UserAction::CancelAccept)
        .await?;
    let Some(reason) = refusal else {
        let state = &monitor.replica.state;
        let unlanded_count = state.tasks.iter().filter(|task| !task.is_landed()).count();
        if unlanded_count > 0 {
            message += &format!(
                " Omitted: {} that did not land; `cantata status` shows where the work is.",
                format_count(unlanded_count, "task")
            );
        }
        report::print_confirmation(&message, state, workspace, monitor.console);
        return Ok(CliExit::Done);
    };
    let mut error = UserError::new(
        ErrorCode::Refused,
        format!("nothing was accepted: {reason}"),
    );
    if monitor.replica.state.status == RunStatus::Running && !is_interrupted {
        monitor.wait_until_idle().await?;
        let state = &monitor.replica.state;
        // A task that an agent has reworked is based on the branch's commit at the time of the
        // replay.
        let is_reworked = (state.tasks.iter())
            .any(|task| task.commit.replay_revision.is_some() && !task.is_landed_or_replaying());
        error = error.with_hint(match (state.inbox.items.is_empty(), is_reworked) {
            (true, _) => "its agent has repaired it; read that in `cantata status` and the branch, then accept again",
            (false, true) => "finish its repair in `cantata inbox`, or remove your commit that it conflicts with; then accept again",
            (false, false) => "see `cantata inbox`, or fix your branch; then accept again",
        });
    }
    Err(error.into())
}
