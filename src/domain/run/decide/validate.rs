//! Scheduling of validation. It has its own concurrency group, so it blocks no other step.

use super::{ActionError, Decider};
use crate::domain::run::{ConcurrencyGroup, RunMode, SandboxStatus, Step};

impl Decider<'_> {
    /// Starts a validation at the user's request. It is allowed in any mode, and does not resume
    /// the run.
    pub(super) fn request_validation(&mut self, agent: Option<String>) -> Result<(), ActionError> {
        let state = &*self.state;
        if !state.can_be_validated() {
            return Err(ActionError::new_denied(
                format!("no task of run {} has landed", state.id),
                "`cantata validate --plan PLAN` judges work that was done outside a run",
            ));
        }
        if state.is_proposed() {
            return Err(ActionError::new_denied(
                format!("run {} is only proposed", state.id),
                "`cantata inbox` shows what it would run",
            ));
        }
        if let SandboxStatus::Missing(reason) = &state.definition.settings.sandbox {
            return Err(ActionError::new_denied(
                format!("this machine has no sandbox: {reason}"),
                "`cantata run --resume` asks whether to continue without one",
            ));
        }
        if !(state.is_validating() && self.has_started_validation()) {
            self.start_validation(agent);
        }
        Ok(())
    }

    /// Validates each complete result once, if `workflow.validate` is set.
    pub(super) fn validate_result(&mut self) {
        let state = &*self.state;
        if state.definition.settings.workflow.validate
            && state.mode == RunMode::Active
            && state.pending_accept.is_none()
            && state.is_complete()
            && state.can_be_validated()
            && state.get_current_report().is_none()
            && !self.has_started_validation()
        {
            self.start_validation(None);
        }
    }

    fn has_started_validation(&self) -> bool {
        self.state.validation.last_started
            == Some((
                self.state.get_tip().clone(),
                self.state.history.document_revision,
            ))
    }

    fn start_validation(&mut self, agent: Option<String>) {
        self.abandon_step(ConcurrencyGroup::Validation);
        self.start_step(Step::Validate {
            commit: self.state.get_tip().clone(),
            document_revision: self.state.history.document_revision,
            agent,
        });
    }
}
