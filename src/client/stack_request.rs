//! Plans and publishes a run's stack. Both operations block, and must run on a tokio blocking
//! thread.

use super::Workspace;
use crate::base::id::RunId;
use crate::client::stack::{StackOptions, StackPlan};
use crate::ipc::{EngineRequest, UserError};

impl Workspace {
    pub fn plan_stack(&self, run: &RunId, options: StackOptions) -> Result<StackPlan, UserError> {
        self.authorize_push()?;
        let state = self.load_state(run)?;
        let push_log_path = self.store.get_push_log_path(run);
        Ok(StackPlan::compute_plan(
            &state,
            &self.repo,
            &push_log_path,
            options,
        )?)
    }

    pub fn publish_stack(&self, mut stack: StackPlan) -> Result<StackPlan, UserError> {
        self.authorize_push()?;
        let state = self.load_state(&stack.run)?;
        let push_log_path = self.store.get_push_log_path(&stack.run);
        stack.publish_changes(&state, &self.repo, &push_log_path)?;
        Ok(stack)
    }

    /// Returns an error if the caller is an agent or a check. Only the engine can identify such
    /// processes, and none exist when no engine is running.
    fn authorize_push(&self) -> Result<(), UserError> {
        if self.get_engine_pid().is_some() {
            let request = async {
                self.connect_engine()
                    .await?
                    .call_engine(EngineRequest::AuthorizePush)
                    .await
            };
            tokio::runtime::Handle::current().block_on(request)?;
        }
        Ok(())
    }
}
