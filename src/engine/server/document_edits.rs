//! Submits edits to a run's spec and plan that its file watcher has not reported.

use crate::domain::run::DocumentKind;
use crate::engine::actor::RunHandle;
use crate::engine::actor::file_watcher::WatchedFiles;
use crate::engine::sync::run_blocking_operation;
use crate::ipc::UserError;

/// Submits to `run` the edits that were made while no watcher was active.
pub(super) async fn submit_pending_edits(run: &RunHandle) -> Result<(), UserError> {
    submit_edits(
        run,
        run.inspect_state(|state, _| WatchedFiles::from_state(state))
            .await?,
    )
    .await
}

async fn submit_edits(run: &RunHandle, files: WatchedFiles) -> Result<(), UserError> {
    for input in run_blocking_operation(move || files.read_inputs()).await {
        run.submit_input(input).await?;
    }
    Ok(())
}

/// Submits unreported edits to the run's copy of a generated document. An accept calls this first,
/// so that the edit keeps the run open instead of remaining only in the data directory.
pub(super) async fn submit_generated_document_edits(run: &RunHandle) -> Result<(), UserError> {
    let files = run.inspect_state(|state, _| {
        let writer = state
            .find_writer(DocumentKind::Spec)
            .or(state.find_writer(DocumentKind::Plan));
        writer.map(|_| WatchedFiles::from_state(state).without_drafts())
    });
    match files.await? {
        Some(files) => submit_edits(run, files).await,
        None => Ok(()),
    }
}
