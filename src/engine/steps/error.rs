//! Constructors and conversions for the error of a step.

use crate::domain::run::StepError;
use crate::infra::process::ProcessSpawner;

pub(super) type Result<T> = std::result::Result<T, StepError>;

impl StepError {
    pub(super) fn from_message(message: impl ToString, is_transient: bool) -> Self {
        Self::Aborted {
            message: message.to_string(),
            is_transient,
        }
    }

    /// The error of a cancelled step. The run ignores its value.
    pub(super) fn from_cancellation() -> Self {
        Self::from_message("interrupted", true)
    }

    /// Returns a transient error, so that the step is retried, if the container or pod of `spawner`
    /// failed.
    pub(super) fn check_spawner(spawner: &ProcessSpawner) -> Result<()> {
        (spawner.take_isolation_error())
            .map_or(Ok(()), |reason| Err(Self::from_message(reason, true)))
    }

    pub(super) fn get_failed_check(&self) -> Option<String> {
        match self {
            Self::Failed(failure) => failure.get_check().cloned(),
            Self::Aborted { .. } => None,
        }
    }

    pub(super) fn is_task_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

impl From<crate::infra::git::Error> for StepError {
    fn from(error: crate::infra::git::Error) -> Self {
        let message = error
            .get_hint()
            .map_or_else(|| error.to_string(), |hint| format!("{error}. {hint}"));
        Self::from_message(message, error.is_transient())
    }
}

impl From<std::io::Error> for StepError {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{ExecutableFileBusy, Interrupted, OutOfMemory, WouldBlock};
        Self::from_message(
            &error,
            matches!(
                error.kind(),
                ExecutableFileBusy | Interrupted | OutOfMemory | WouldBlock
            ),
        )
    }
}
