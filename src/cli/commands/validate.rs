//! `cantata validate`

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use crate::base::text::{format_count, strip_control_characters};
use crate::cli::error::{CliError, CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::json::ValidationJson;
use crate::cli::output::layout::format_table;
use crate::cli::output::validation::{colorize_report, format_report, list_next_commands};
use crate::cli::ui::document_run;
use crate::cli::ui::progress::{RunMonitor, listen_for_interrupts, start_run};
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::{RunReplica, SettingsOverrides, Workspace, questions};
use crate::domain::run::{Event, InboxSubject, Resolution, RunState, RunStatus, UserAction};
use crate::domain::validation::{TITLE, ValidationReport};
use crate::ipc::{EngineRequest, ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct ValidateArgs {
    /// The run; by default the newest
    #[arg(conflicts_with = "plan")]
    run: Option<String>,
    /// Validate your HEAD against this plan, for work that was done outside a run
    #[arg(long, value_name = "PLAN")]
    plan: Option<PathBuf>,
    /// The spec to validate against; by default the plan's own
    #[arg(long, value_name = "FILE", requires = "plan")]
    spec: Option<PathBuf>,
    /// The agent that reviews
    #[arg(long, conflicts_with = "last")]
    agent: Option<String>,
    /// Show the run's last report, and make no new one
    #[arg(long, conflicts_with = "plan")]
    last: bool,
    /// Add a task to the run for each failure
    #[arg(long, conflicts_with = "plan")]
    fix: bool,
    /// Also write the report to this file, as JSON if its name ends in .json
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file even if it is not an earlier report
    #[arg(long, requires = "output")]
    force: bool,
    /// Run the reviewer, setup and checks without the sandbox, with your permissions
    #[arg(long, requires = "plan")]
    no_sandbox: bool,
}

impl ValidateArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        if let Some(output) = &self.output {
            document_run::confirm_overwrite(output, self.force || is_report(output), console)?;
        }
        let validated = match &self.plan {
            Some(plan) => self.validate_head(plan, workspace, console).await?,
            None => self.validate_run(workspace, console).await?,
        };
        let Some((state, report)) = validated else {
            return Ok(CliExit::Interrupted);
        };
        let added_ids = if self.fix {
            add_follow_up_tasks(&state, &report, workspace).await?
        } else {
            Vec::new()
        };
        let next_commands = match &added_ids[..] {
            [] => list_next_commands(&state, &report),
            _ => vec![(format!("cantata run --resume {}", state.id), "follow them")],
        };
        let mut text = format_report(&state, &report);
        if !added_ids.is_empty() {
            let tasks = format_count(added_ids.len(), "task");
            let ids = added_ids.join(", ");
            text += &format!("\nAdded {tasks}: {ids}\n");
        }
        let mut json = json!(ValidationJson::new(&state, &report));
        json["added"] = json!(added_ids);
        console.print_result(
            || {
                format!(
                    "{}\n{}",
                    colorize_report(&text),
                    format_table(&next_commands)
                )
            },
            || json.clone(),
        );
        if let Some(output) = &self.output {
            let is_json = output
                .extension()
                .is_some_and(|extension| extension == "json");
            let content = if is_json { format!("{json:#}\n") } else { text };
            crate::base::fs::write_file_atomically(output, content.as_bytes()).map_err(
                |error| {
                    UserError::new(
                        ErrorCode::BadInput,
                        format!("{}: {error}", output.display()),
                    )
                },
            )?;
        }
        Ok(if report.has_failures() {
            CliExit::Negative
        } else {
            CliExit::Done
        })
    }

    /// Validates the selected run. Returns `None` on Ctrl-C, which cancels only the validation.
    async fn validate_run(
        &self,
        workspace: &Workspace,
        console: &Console,
    ) -> Result<Option<(RunState, ValidationReport)>, CliError> {
        let run = workspace
            .resolve_run(self.run.as_deref())
            .map_err(|error| match self.run {
                Some(_) => error,
                None => error
                    .with_hint("`cantata validate --plan PLAN` validates work done outside a run"),
            })?;
        if self.last {
            let state = workspace.load_state(&run)?;
            let report = state.validation.report.as_deref().cloned().ok_or_else(|| {
                UserError::new(
                    ErrorCode::Refused,
                    format!("run {run} has not been validated"),
                )
                .with_hint("omit `--last`")
            })?;
            return Ok(Some((state, report)));
        }
        let mut monitor = RunMonitor {
            replica: RunReplica::from_now(workspace, &run)?,
            interrupts: listen_for_interrupts()?,
            engine: workspace.connect_engine().await?,
            console,
            prints_json_events: false,
        };
        let agent = self.agent.clone();
        let mut report = None;
        monitor
            .engine
            .apply_action(&run, UserAction::Validate { agent })
            .await?;
        let on_event = |event: &Event| {
            if let Event::Validated {
                report: new_report, ..
            } = event
            {
                report = Some(ValidationReport::clone(new_report));
            }
        };
        let is_finished = |state: &RunState| !state.is_validating();
        let is_interrupted = monitor
            .wait_until(is_finished, on_event, UserAction::StopValidating)
            .await?;
        require_report(monitor.replica.state, report, is_interrupted)
    }

    /// Validates HEAD against `plan` in a temporary run, which is deleted whatever the outcome.
    async fn validate_head(
        &self,
        plan: &Path,
        workspace: &Workspace,
        console: &Console,
    ) -> Result<Option<(RunState, ValidationReport)>, CliError> {
        let overrides = SettingsOverrides {
            agent: self.agent.clone(),
            no_sandbox: self.no_sandbox,
            ..SettingsOverrides::default()
        };
        let draft = workspace.draft_validation(plan, self.spec.as_deref(), &overrides)?;
        if let Some(detected) = &draft.unconfirmed {
            console.print_progress(&strip_control_characters(detected));
        }
        let mut monitor = start_run(draft.request, workspace, console).await?;
        monitor.prints_json_events = false;
        let mut notices = Vec::new();
        let is_interrupted = follow_validation_run(&mut monitor, &mut notices).await;
        let state = monitor.replica.state;
        let run = state.id.clone();
        monitor
            .engine
            .call_engine(EngineRequest::RemoveOneShotRun { run })
            .await?;
        let mut report = state.validation.report.as_deref().cloned();
        if let Some(report) = &mut report {
            report.notes.extend(notices);
        }
        require_report(state, report, is_interrupted?)
    }
}

/// Follows the temporary run and collects its `notices`. Returns whether the user pressed Ctrl-C.
async fn follow_validation_run(
    monitor: &mut RunMonitor<'_>,
    notices: &mut Vec<String>,
) -> Result<bool, CliError> {
    loop {
        let on_event = |event: &Event| {
            if let Event::NoticeLogged { text } = event {
                notices.push(text.clone());
            }
        };
        let is_finished = |state: &RunState| state.status != RunStatus::Running && !state.is_busy();
        let is_interrupted = monitor
            .wait_until(is_finished, on_event, UserAction::Stop)
            .await?;
        let state = &monitor.replica.state;
        let Some(item) = state.inbox.items.first().filter(|_| !is_interrupted) else {
            return Ok(is_interrupted);
        };
        let error = create_answer_needed_error(item.text.trim_end_matches('.'));
        if item.subject != InboxSubject::Sandbox {
            return Err(error.into());
        }
        let error = error.with_hint("add `--no-sandbox` to continue without one");
        monitor
            .console
            .require_confirmation(&questions::NO_SANDBOX, error)?;
        let action = UserAction::Resolve {
            item: item.id.clone(),
            resolution: Resolution::Approved,
        };
        monitor.engine.apply_action(&state.id, action).await?;
    }
}

fn require_report(
    state: RunState,
    report: Option<ValidationReport>,
    is_interrupted: bool,
) -> Result<Option<(RunState, ValidationReport)>, CliError> {
    match report {
        Some(report) => Ok(Some((state, report))),
        None if is_interrupted => Ok(None),
        None => {
            let cause = state.validation.error.as_deref();
            let message = format!("there is no report: {}", cause.unwrap_or("it was stopped"));
            Err(UserError::new(ErrorCode::Refused, message).into())
        }
    }
}

/// Adds the follow-up tasks that the run does not have yet, and returns their ids.
async fn add_follow_up_tasks(
    state: &RunState,
    report: &ValidationReport,
    workspace: &Workspace,
) -> Result<Vec<String>, UserError> {
    if state.get_current_report() != Some(report) {
        return Err(
            UserError::new(ErrorCode::Refused, "the report is out of date")
                .with_hint("`cantata validate --fix` makes a new one first"),
        );
    }
    let mut added_ids = Vec::new();
    let mut engine = workspace.connect_engine().await?;
    for text in report.list_follow_ups() {
        if state.has_open_task(&text) {
            continue;
        }
        let after = Vec::new();
        let events = engine
            .apply_action(&state.id, UserAction::Add { text, after })
            .await?;
        added_ids.extend(events.into_iter().find_map(|event| match event {
            Event::TaskAdded { task, .. } => Some(task.id.to_string()),
            _ => None,
        }));
    }
    Ok(added_ids)
}

fn is_report(path: &Path) -> bool {
    fs::read_to_string(path).is_ok_and(|text| {
        let json = serde_json::from_str::<ValidationReport>(&text);
        text.starts_with(TITLE) || json.is_ok()
    })
}
