//! Dispatches a client's requests.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::client::ClientHandle;
use super::state::Server;
use super::{accept, document_edits};
use crate::base::id::RunId;
use crate::domain::run::{Input, Settings, UserAction};
use crate::engine::actor::RunHandle;
use crate::engine::agents;
use crate::engine::isolation::sandbox;
use crate::engine::sync::run_blocking_operation;
use crate::ipc::{EngineMessage, EngineRequest, EngineResponse, UserError};

pub(super) async fn handle_request(
    server: &Arc<Server>,
    client: &ClientHandle,
    request: EngineRequest,
) -> Result<EngineResponse, UserError> {
    if client.is_supervised && !matches!(request, EngineRequest::Subscribe { .. }) {
        return Err(reject_supervised_request(server, &request).await);
    }
    let open_run = async |run: &RunId| {
        let run = server.open_run(run).await?;
        run.set_spawner(client.repo.get_spawner());
        Ok::<RunHandle, UserError>(run)
    };
    match request {
        EngineRequest::Start(request) => {
            return Ok(EngineResponse::Started {
                run: server.start_run(client.repo.clone(), *request).await?,
            });
        }
        EngineRequest::ApplyAction { run, action } => {
            return submit_user_action(&open_run(&run).await?, client, action).await;
        }
        EngineRequest::Accept { run, options } => {
            let run = open_run(&run).await?;
            document_edits::submit_generated_document_edits(&run).await?;
            accept::begin_accept(&run, client.repo.clone(), options).await?
        }
        EngineRequest::Subscribe { run } => drop(tokio::spawn(stream_run_updates(
            server.open_run(&run).await?,
            client.outbox.clone(),
        ))),
        EngineRequest::OpenShell { run, task } => {
            return Ok(EngineResponse::ShellOpened(
                server
                    .open_shell(client, &open_run(&run).await?, task)
                    .await?,
            ));
        }
        EngineRequest::CloseShell { run, task } => {
            return Ok(EngineResponse::ShellClosed {
                saved_ref: server.close_shell(client, &run, &task).await?,
            });
        }
        EngineRequest::SetViewports { .. }
        | EngineRequest::SendInput { .. }
        | EngineRequest::Search { .. } => {}
        EngineRequest::AuthorizePush => {}
        EngineRequest::RemoveOneShotRun { run } => {
            server.delete_one_shot_run(&open_run(&run).await?).await?
        }
        EngineRequest::Cleanup => {
            return Ok(EngineResponse::CleanedUp(
                server.run_cleanup(&client.repo).await?,
            ));
        }
        EngineRequest::Reset { discard_work } => {
            return Ok(EngineResponse::CleanedUp(
                server.reset_all_runs(&client.repo, discard_work).await?,
            ));
        }
    }
    Ok(EngineResponse::Done)
}

async fn submit_user_action(
    run: &RunHandle,
    client: &ClientHandle,
    mut action: UserAction,
) -> Result<EngineResponse, UserError> {
    if let UserAction::Resume {
        settings: Some(settings),
        ..
    } = &mut action
    {
        let plan = run
            .inspect_state(|state, _| state.definition.plan.clone())
            .await?;
        // This blocks while a container image is pulled.
        tokio::task::block_in_place(|| agents::resolve_agents(settings, &plan, &client.repo))?;
    }
    if let UserAction::Resume {
        settings: new_settings @ None,
        ..
    } = &mut action
    {
        let settings = run
            .inspect_state(|state, _| state.definition.settings.clone())
            .await?;
        let current_settings = settings.clone();
        let spawner = client.repo.get_spawner().clone();
        let sandbox = run_blocking_operation(move || {
            sandbox::detect_sandbox_status(&current_settings, &spawner)
        })
        .await;
        if sandbox != settings.sandbox {
            *new_settings = Some(Box::new(Settings {
                sandbox,
                ..settings
            }));
        }
    }
    if matches!(action, UserAction::Resume { .. }) {
        document_edits::submit_pending_edits(run).await?;
    }
    let stops_run = matches!(action, UserAction::Stop | UserAction::Reject { task: None });
    let records = run.submit_input(Input::User(action)).await?;
    if stops_run {
        run.wait_until_settled().await;
    }
    Ok(EngineResponse::ActionApplied(records))
}

/// Rejects `request` from a supervised client, and logs the attempt in every live run.
async fn reject_supervised_request(server: &Server, request: &EngineRequest) -> UserError {
    let action = match request {
        EngineRequest::ApplyAction {
            action: UserAction::Resolve { item, .. },
            ..
        } => format!("decide inbox item {item}"),
        EngineRequest::Accept { run, .. } => format!("accept run {run}"),
        EngineRequest::SetViewports { .. }
        | EngineRequest::SendInput { .. }
        | EngineRequest::Search { .. } => "use a pane".to_owned(),
        EngineRequest::AuthorizePush => "push a stack".to_owned(),
        _ => "change a run".to_owned(),
    };
    server.log_blocked_attempt(&action).await;
    UserError::from_denied_operation(&action)
}

/// Notifies the client whenever the journal grows. Notifications to a slow client are coalesced.
async fn stream_run_updates(run: RunHandle, outbox: mpsc::Sender<EngineMessage>) {
    run.watch_documents();
    let mut status = run.subscribe_to_status();
    loop {
        let journal_error = status.borrow_and_update().journal_error.clone();
        let message = match journal_error {
            Some(error) => EngineMessage::JournalFailed {
                run: run.id.clone(),
                error,
            },
            None => EngineMessage::JournalAppended {
                run: run.id.clone(),
            },
        };
        if outbox.send(message).await.is_err() {
            return;
        }
        tokio::select! {
            Ok(()) = status.changed() => {}
            () = outbox.closed() => return,
        }
    }
}
