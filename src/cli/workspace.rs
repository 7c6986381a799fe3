//! Finds the current workspace, and sends user actions to its engine.

use crate::base::id::RunId;
use crate::client::Workspace;
use crate::domain::run::{Event, RunState, UserAction};
use crate::ipc::UserError;

/// Finds the workspace that contains the current directory.
pub(super) fn find_current_workspace() -> Result<Workspace, UserError> {
    Workspace::discover_workspace(&std::env::current_dir()?)
}

/// Sends `action` to the engine for `run`, and returns the resulting events and the new state.
pub(super) async fn send_action(
    workspace: &Workspace,
    run: &RunId,
    action: UserAction,
) -> Result<(Vec<Event>, RunState), UserError> {
    let mut engine = workspace.connect_engine().await?;
    let events = engine.apply_action(run, action).await?;
    Ok((events, workspace.load_state(run)?))
}
