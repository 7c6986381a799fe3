//! The exit codes and the errors of commands.

use serde_json::{Value, json};

use crate::base::diagnostic::Diagnostic;
use crate::client::questions::FormQuestion;
use crate::domain::run::{RunState, RunStatus};
use crate::infra::image;
use crate::ipc::{ErrorCode, UserError};

/// The exit code of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CliExit {
    Done = 0,
    Negative = 1,
    Error = 2,
    Waiting = 3,
    Interrupted = 130,
}

impl CliExit {
    /// Returns the exit code of a command that followed the run until it became idle in `state`.
    pub(super) fn from_run_state(state: &RunState, is_interrupted: bool) -> Self {
        match state.status {
            RunStatus::Running | RunStatus::Accepted => Self::Done,
            RunStatus::Finished if !state.fails_validation() => Self::Done,
            _ if is_interrupted => Self::Interrupted,
            RunStatus::Waiting => Self::Waiting,
            _ => Self::Negative,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CliError {
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    File(#[from] Diagnostic),
    #[error(transparent)]
    MissingAnswers(#[from] MissingAnswers),
    #[error("interrupted at a question")]
    Interrupted,
}

impl From<std::io::Error> for CliError {
    fn from(error: std::io::Error) -> Self {
        Self::User(error.into())
    }
}

pub(super) type CliResult = Result<CliExit, CliError>;

impl From<image::Error> for CliError {
    fn from(error: image::Error) -> Self {
        match error {
            image::Error::File(diagnostic) => Self::File(diagnostic),
            other => Self::User(UserError {
                hint: other.get_hint(),
                ..UserError::new(ErrorCode::BadInput, other)
            }),
        }
    }
}

/// Required questions that cannot be prompted for, each with the reason why it is asked.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.to_user_error())]
pub(super) struct MissingAnswers(pub Vec<(FormQuestion, UserError)>);

impl MissingAnswers {
    /// Combines the reasons of all questions into one error.
    pub(super) fn to_user_error(&self) -> UserError {
        let reasons = || self.0.iter().map(|(_, reason)| reason);
        let messages: Vec<_> = reasons().map(|reason| reason.message.as_str()).collect();
        let hints: Vec<_> = reasons()
            .filter_map(|reason| reason.hint.as_deref())
            .collect();
        UserError {
            code: reasons()
                .next()
                .map_or(ErrorCode::AnswerNeeded, |reason| reason.code),
            message: messages.join("; and "),
            hint: (!hints.is_empty()).then(|| hints.join(". Also ")),
        }
    }

    pub(super) fn to_json(&self) -> Value {
        let build_entry = |(question, reason): &(FormQuestion, UserError)| {
            let mut entry = question.to_json();
            entry["why"] = reason.message.as_str().into();
            entry
        };
        self.0.iter().map(build_entry).collect()
    }
}

impl CliError {
    /// If this error lists missing answers, appends those that `next_step` reports as missing.
    pub(super) fn merge_missing_answers<T>(
        mut self,
        next_step: impl FnOnce() -> Result<T, Self>,
    ) -> Self {
        if let Self::MissingAnswers(missing) = &mut self
            && let Err(Self::MissingAnswers(additional)) = next_step()
        {
            missing.0.extend(additional.0);
        }
        self
    }

    pub(super) fn to_json(&self) -> Value {
        let UserError { code, hint, .. } = self.to_user_error();
        let mut error = json!({"code": code, "message": self.to_string(), "hint": hint});
        if let Self::MissingAnswers(missing) = self {
            error["questions"] = missing.to_json();
        }
        json!({ "error": error })
    }

    pub(super) fn to_user_error(&self) -> UserError {
        match self {
            Self::User(error) => error.clone(),
            Self::File(diagnostic) => diagnostic.clone().into(),
            Self::MissingAnswers(missing) => missing.to_user_error(),
            Self::Interrupted => UserError::new(ErrorCode::Refused, self),
        }
    }
}
