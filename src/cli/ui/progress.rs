//! Starts a run, and prints its progress until a condition holds.

use std::time::Duration;

use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, interval_at};
use unicode_width::UnicodeWidthStr;

use crate::base::text::{format_duration, to_single_line, truncate_to_width};
use crate::cli::error::{CliError, CliExit, CliResult};
use crate::cli::output::console::{BOLD, Console, DIM, get_level_style};
use crate::cli::output::report;
use crate::cli::ui::cockpit::open_cockpit;
use crate::client::{EngineConnection, RunReplica, Workspace, format_event, questions};
use crate::domain::run::{
    Event, EventRecord, Feedback, RunState, RunStatus, TaskEvent, UserAction,
};
use crate::ipc::{
    EngineMessage, EngineRequest, EngineResponse, ErrorCode, StartRequest, UserError,
};
use crate::tui::StartupTarget;

const FIRST_PROGRESS_DELAY: Duration = Duration::from_secs(1);
const ACCEPT_PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Installs a SIGINT handler and returns its stream.
pub(crate) fn listen_for_interrupts() -> Result<Signal, UserError> {
    Ok(signal(SignalKind::interrupt())?)
}

/// Waits for SIGINT, SIGTERM or SIGHUP. An agent or a server runs in its own session and does not
/// receive these signals, so the caller must terminate it.
pub(crate) async fn wait_for_termination_signal() {
    let kinds = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ];
    let [Ok(mut interrupt), Ok(mut terminate), Ok(mut hangup)] = kinds.map(signal) else {
        return std::future::pending().await;
    };
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
}

/// The connection and the state replica of a run that a command follows.
pub(crate) struct RunMonitor<'a> {
    pub engine: EngineConnection,
    pub replica: RunReplica,
    pub interrupts: Signal,
    pub console: &'a Console,
    /// Whether `--json` prints each event.
    pub prints_json_events: bool,
}

impl RunMonitor<'_> {
    /// Follows the run until it is idle, and prints its status. Ctrl-C stops the run. On a
    /// terminal, opens the cockpit instead; exiting the cockpit does not stop the run.
    pub(crate) async fn follow_run_and_print_status(mut self, workspace: &Workspace) -> CliResult {
        if self.console.can_open_tui {
            return open_cockpit(
                StartupTarget::Run(self.replica.state.id.clone()),
                workspace,
                self.console,
            )
            .await;
        }
        let is_interrupted = self.wait_until_idle().await?;
        let state = &self.replica.state;
        report::print_final_status(state, workspace, self.console);
        Ok(CliExit::from_run_state(state, is_interrupted))
    }

    /// Prints progress until the run is idle. Returns whether the user pressed Ctrl-C.
    pub(crate) async fn wait_until_idle(&mut self) -> Result<bool, UserError> {
        self.wait_until(
            |state| state.status != RunStatus::Running && !state.is_busy(),
            |_| {},
            UserAction::Stop,
        )
        .await
    }

    /// Prints progress and calls `on_event` until `is_finished` holds. Ctrl-C sends `on_interrupt`
    /// to the engine. Returns whether the user pressed Ctrl-C.
    pub(crate) async fn wait_until(
        &mut self,
        is_finished: impl Fn(&RunState) -> bool,
        mut on_event: impl FnMut(&Event),
        on_interrupt: UserAction,
    ) -> Result<bool, UserError> {
        let run = self.replica.state.id.clone();
        self.engine
            .call_engine(EngineRequest::Subscribe { run: run.clone() })
            .await?;
        let console = self.console;
        let prints_json_events = self.prints_json_events;
        let mut is_interrupted = false;
        let started_at = Instant::now();
        let mut progress_timer =
            interval_at(started_at + FIRST_PROGRESS_DELAY, ACCEPT_PROGRESS_INTERVAL);
        loop {
            self.replica.apply_new_records(|state, record| {
                on_event(&record.event);
                print_event(console, prints_json_events, state, record);
            })?;
            if is_finished(&self.replica.state) {
                return Ok(is_interrupted);
            }
            tokio::select! {
                message = self.engine.receive_message() => if let EngineMessage::JournalFailed { error, .. } = message? {
                    return Err(error);
                },
                _ = progress_timer.tick(), if self.replica.state.pending_accept.is_some() => {
                    print_accept_progress(console, &self.replica.state, started_at.elapsed());
                }
                _ = self.interrupts.recv() => {
                    is_interrupted = true;
                    self.engine.apply_action(&run, on_interrupt.clone()).await?;
                }
            }
        }
    }
}

/// Starts the run of `request`, asking first if the repository needs an initial commit.
pub(crate) async fn start_run<'a>(
    mut request: StartRequest,
    workspace: &Workspace,
    console: &'a Console,
) -> Result<RunMonitor<'a>, CliError> {
    let interrupts = listen_for_interrupts()?;
    let mut engine = workspace.connect_engine().await?;
    loop {
        match engine
            .call_engine(EngineRequest::Start(Box::new(request.clone())))
            .await
        {
            Ok(EngineResponse::Started { run }) => {
                return Ok(RunMonitor {
                    engine,
                    replica: RunReplica::from_start(workspace, &run)?,
                    interrupts,
                    console,
                    prints_json_events: true,
                });
            }
            Ok(reply) => return Err(reply.into_unexpected_error().into()),
            Err(error) if error.code == ErrorCode::NoCommit && !request.first_commit => {
                console.require_confirmation(&questions::FIRST_COMMIT, error)?;
                request.first_commit = true;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn print_accept_progress(console: &Console, state: &RunState, elapsed: Duration) {
    if let Some(progress) = state.describe_accept_progress() {
        let elapsed = format_duration(elapsed.as_millis() as u64);
        console.print_progress(&format!("Accept has waited {elapsed}: {progress}"));
    }
}

fn print_event(
    console: &Console,
    prints_json_events: bool,
    state: &RunState,
    record: &EventRecord,
) {
    if console.json && prints_json_events {
        return console.print_result(String::new, || json!(record));
    }
    let Some(event_message) = format_event(state, &record.event, record.timestamp) else {
        if console.verbose {
            let event = json!(record);
            let line = truncate_to_width(&to_single_line(&event.to_string()), 300);
            console.print_progress_with_fields(
                &format!("{DIM}{line}{DIM:#}"),
                || json!({"message": event["event"], "record": event}),
            );
        }
        return;
    };
    let seconds = record.timestamp.saturating_sub(state.started_at) / 1000;
    let task = event_message.task.as_ref().map(|task| {
        let width = report::get_id_width(state);
        let id = truncate_to_width(&to_single_line(task.as_str()), width);
        format!("{BOLD}{id}{BOLD:#}{}", " ".repeat(width + 2 - id.width()))
    });
    let level_style = get_level_style(event_message.level);
    let elapsed_time = format!("{:>3}:{:02}", seconds / 60, seconds % 60);
    let line = format!(
        "{DIM}{elapsed_time}{DIM:#}  {}{level_style}{}{level_style:#}",
        task.unwrap_or_default(),
        event_message.text
    );
    console.print_progress_with_fields(
        &line,
        || json!({"message": event_message.text, "run": state.id, "task": event_message.task, "at": record.timestamp}),
    );
    if let Event::Task(TaskEvent::ReturnedToAgent {
        feedback: Feedback::Failure {
            failure: task_failure,
        },
        ..
    }) = &record.event
        && console.verbose
        && !task_failure.get_output().is_empty()
    {
        console.print_progress(
            crate::cli::output::layout::format_quoted_tail(task_failure.get_output(), usize::MAX)
                .trim_end(),
        );
    }
}
