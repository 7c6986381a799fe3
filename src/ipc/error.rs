//! The error type that is reported to users and scripts.

use serde::{Deserialize, Serialize};

use crate::domain::run::ActionError;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct UserError {
    pub code: ErrorCode,
    pub message: String,
    /// The suggested fix.
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    /// The request is valid, but was denied.
    Refused,
    /// A required answer or confirmation was not given.
    AnswerNeeded,
    /// The repository has no commit to start from.
    NoCommit,
    BadInput,
    Git,
    Forge,
    Journal,
    Engine,
}

impl UserError {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self {
            code,
            message: message.to_string(),
            hint: None,
        }
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl From<ActionError> for UserError {
    fn from(error: ActionError) -> Self {
        match error {
            ActionError::Invalid { message, hint } => {
                Self::new(ErrorCode::BadInput, message).with_hint(hint)
            }
            ActionError::Denied { message, hint } => {
                Self::new(ErrorCode::Refused, message).with_hint(hint)
            }
        }
    }
}

impl From<crate::infra::git::Error> for UserError {
    fn from(error: crate::infra::git::Error) -> Self {
        Self {
            hint: error.get_hint(),
            ..Self::new(ErrorCode::Git, error)
        }
    }
}

impl From<crate::ipc::journal::Error> for UserError {
    fn from(error: crate::ipc::journal::Error) -> Self {
        let hint = match error {
            crate::ipc::journal::Error::Io { .. } => "fix that, then `cantata run --resume`",
            crate::ipc::journal::Error::Corrupt { .. } => {
                "the run's work is still there: `git for-each-ref refs/cantata`"
            }
            crate::ipc::journal::Error::NewerVersion { .. }
            | crate::ipc::journal::Error::UnknownEvent { .. } => "upgrade cantata",
        };
        Self::new(ErrorCode::Journal, error).with_hint(hint)
    }
}

impl From<std::io::Error> for UserError {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorCode::Engine, error)
    }
}
