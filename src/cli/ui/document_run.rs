//! Runs an agent that writes one document, for `specify` and `decompose`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::progress::{RunMonitor, start_run};
use super::prompt::create_answer_needed_error;
use crate::base::text::{strip_control_characters, to_single_line};
use crate::cli::error::{CliError, CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::client::{Workspace, hash_file, questions};
use crate::domain::authoring::DocumentRequest;
use crate::domain::run::{ApprovedDocument, InboxItem, Resolution, RunStatus, UserAction};
use crate::ipc::{EngineRequest, ErrorCode, UserError};

/// Asks for confirmation if `output` exists and `force` is not set. Rejects a directory.
pub(crate) fn confirm_overwrite(
    output: &Path,
    force: bool,
    console: &Console,
) -> Result<(), CliError> {
    if output.is_dir() {
        return Err(UserError::new(
            ErrorCode::BadInput,
            format!("{} is a directory", output.display()),
        )
        .with_hint("name a file with `-o`")
        .into());
    }
    if force || output.symlink_metadata().is_err() {
        return Ok(());
    }
    let error = create_answer_needed_error(format!("the file {} exists already", output.display()));
    console.require_confirmation(
        &questions::REPLACE,
        error.with_hint("add `--force` to replace it, or name another file with `-o`"),
    )
}

/// Calls [`confirm_overwrite`] if `output` is given.
pub(crate) fn confirm_optional_overwrite(
    output: Option<&Path>,
    force: bool,
    console: &Console,
) -> Result<(), CliError> {
    output.map_or(Ok(()), |output| confirm_overwrite(output, force, console))
}

pub(crate) async fn generate_document(
    workspace: &Workspace,
    console: &Console,
    name: &str,
    request: DocumentRequest,
    spec: Option<ApprovedDocument>,
    output: PathBuf,
    agent: Option<String>,
) -> CliResult {
    let start_request = workspace.draft_one_shot_run(name, request, spec, Some(output), agent)?;
    finish_document_run(
        start_run(start_request, workspace, console).await?,
        workspace,
    )
    .await
}

/// Follows a document run, prompts for its inbox requests on a terminal, and writes or prints the
/// resulting document.
pub(crate) async fn finish_document_run(
    mut monitor: RunMonitor<'_>,
    workspace: &Workspace,
) -> CliResult {
    let console = monitor.console;
    let run = monitor.replica.state.id.clone();
    monitor.prints_json_events = false;
    let mut is_interrupted = monitor.wait_until_idle().await?;
    while let Some(item) = monitor
        .replica
        .state
        .inbox
        .items
        .iter()
        .find(|item| item.get_request_id().is_some() && console.interactive)
    {
        let resolution = match prompt_for_resolution(item, console) {
            Err(CliError::Interrupted) => {
                monitor.engine.apply_action(&run, UserAction::Stop).await?;
                monitor.wait_until_idle().await?;
                is_interrupted = true;
                break;
            }
            resolution => resolution?,
        };
        let action = UserAction::Resolve {
            item: item.id.clone(),
            resolution,
        };
        monitor.engine.apply_action(&run, action).await?;
        is_interrupted = monitor.wait_until_idle().await?;
    }
    let state = &monitor.replica.state;
    if state.definition.settings.workflow.is_validation_only() && !state.is_live() {
        report::print_status(state, workspace, console);
        monitor
            .engine
            .call_engine(EngineRequest::RemoveOneShotRun { run })
            .await?;
        return Ok(CliExit::from_run_state(state, is_interrupted));
    }
    let Some(document) = state
        .get_generated_document(0)
        .filter(|_| state.status == RunStatus::Finished)
    else {
        report::print_status(state, workspace, console);
        return Ok(CliExit::from_run_state(state, is_interrupted));
    };
    let document_task = state.definition.settings.workflow.one_shot.as_ref();
    let Some((path, expected_fingerprint)) =
        document_task.and_then(|document_task| document_task.output.as_ref())
    else {
        console.print_result(
            || strip_control_characters(&document.evaluated.text),
            || json!({"text": document.evaluated.text}),
        );
        return Ok(CliExit::Done);
    };
    if ![expected_fingerprint, &None].contains(&&hash_file(path)) {
        let user_error = UserError::new(
            ErrorCode::Refused,
            format!(
                "{} has changed since the agent started, so it was not overwritten",
                path.display()
            ),
        );
        return Err(user_error
            .with_hint(format!(
                "the agent's version is {}",
                document.file.display()
            ))
            .into());
    }
    let create_write_error = |error| {
        UserError::new(ErrorCode::BadInput, format!("{}: {error}", path.display()))
            .with_hint(format!("the document is {}", document.file.display()))
    };
    crate::base::source_file::ensure_inside_checkout(&state.definition.checkout, path).map_err(
        |diagnostic| diagnostic.with_hint(format!("the document is {}", document.file.display())),
    )?;
    crate::base::fs::write_file_atomically(path, document.evaluated.text.as_bytes())
        .map_err(create_write_error)?;
    monitor
        .engine
        .call_engine(EngineRequest::RemoveOneShotRun { run })
        .await?;
    let text = || {
        format!(
            "{}\n\nWrote {}",
            strip_control_characters(document.evaluated.report.trim_end()),
            to_single_line(&path.to_string_lossy())
        )
        .trim_start_matches('\n')
        .to_owned()
    };
    console.print_result(text, || json!({"path": path.to_string_lossy(), "report": document.evaluated.report, "cost_usd": state.budget.usage.get_cost_usd()}));
    Ok(CliExit::Done)
}

fn prompt_for_resolution(item: &InboxItem, console: &Console) -> Result<Resolution, CliError> {
    console.print_question_context(&format!("\n{}", strip_control_characters(&item.text)));
    for (option, number) in item.get_options().iter().zip(1..) {
        console.print_question_context(&format!("  {number} {}", to_single_line(option)));
    }
    let error = create_answer_needed_error("the agent waits for you")
        .with_hint("see `cantata inbox`, then `cantata run --resume`");
    if item.get_choices()[0].is_some() {
        let is_allowed = console
            .ask_question(&questions::PERMISSION, error)?
            .is_yes();
        return Ok(if is_allowed {
            Resolution::Approved
        } else {
            Resolution::Denied(String::new())
        });
    }
    let answer = console.ask_question(&questions::REPLY, error)?.into_text();
    let option = answer
        .parse::<usize>()
        .ok()
        .and_then(|number| item.get_options().get(number.checked_sub(1)?));
    Ok(if answer.is_empty() {
        Resolution::Denied(answer)
    } else {
        Resolution::Answered(option.cloned().unwrap_or(answer))
    })
}
