//! Errors in planning or publishing a stack, and their hints.

use std::path::PathBuf;

use crate::base::id::{RunId, TaskId};
use crate::infra::{forge, git};
use crate::ipc::{ErrorCode, UserError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("run {0} has no landed work to stack")]
    NoWork(RunId),
    #[error("run {0} is rejected")]
    Rejected(RunId),
    #[error("the commits of run {0} are being replayed")]
    Replaying(RunId),
    #[error("the result of run {0} fails its checks without caches")]
    FailsUncached(RunId),
    #[error("{task} is behind the closed gate {gate}")]
    Gate { task: TaskId, gate: TaskId },
    #[error("this repository has no remote named {0}")]
    NoRemote(String),
    #[error("the run started from a detached HEAD, so the stack has no base")]
    NoBase,
    #[error("{remote} has no branch {base} to use as the base of a stack")]
    BadBase { remote: String, base: String },
    #[error("the plan has no phases")]
    NoPhases,
    #[error("these phases cannot be put one above the other, as their tasks build on each other: {}", .0.join(", "))]
    CyclicPhases(Vec<String>),
    #[error("{0} is still open, and was grouped the other way")]
    Regrouped(String),
    #[error("{task} conflicts with {onto} in {}; nothing was pushed", files.join(", "))]
    Conflict {
        task: TaskId,
        onto: String,
        files: Vec<String>,
    },
    #[error("the run or its stack has changed since it was shown")]
    Changed,
    #[error("{}: {reason}", path.display())]
    PushLog { path: PathBuf, reason: String },
    #[error(transparent)]
    Git(#[from] git::Error),
    #[error(transparent)]
    Forge(#[from] forge::Error),
}

impl From<Error> for UserError {
    fn from(error: Error) -> Self {
        let (code, hint) = match error {
            Error::Git(error @ git::Error::PushRejected(_)) => {
                return Self {
                    code: ErrorCode::Refused,
                    ..error.into()
                };
            }
            Error::Git(error) => return error.into(),
            Error::Forge(ref error) => (ErrorCode::Forge, error.get_hint()),
            Error::NoWork(_) | Error::Rejected(_) => (
                ErrorCode::Refused,
                "`cantata status` shows the status of each task",
            ),
            Error::Replaying(_) => (
                ErrorCode::Refused,
                "let `cantata run --resume` finish that first",
            ),
            Error::FailsUncached(_) | Error::Gate { .. } => {
                (ErrorCode::Refused, "see `cantata inbox`")
            }
            Error::NoRemote(_) => (
                ErrorCode::BadInput,
                "add it with `git remote add`, or choose another with `--remote`",
            ),
            Error::NoBase => (ErrorCode::BadInput, "name one with `--base BRANCH`"),
            Error::BadBase { .. } => (
                ErrorCode::BadInput,
                "push it, or name another with `--base BRANCH`",
            ),
            Error::NoPhases => (ErrorCode::BadInput, "use `--by task`"),
            Error::CyclicPhases(_) => (ErrorCode::Refused, "use `--by task`"),
            Error::Regrouped(_) => (
                ErrorCode::Refused,
                "omit `--by`, or close the old pull requests",
            ),
            Error::Conflict { .. } => (
                ErrorCode::Refused,
                "synchronize your branch with the remote's (pull, and push what is only here). \
                 `cantata accept` then replays the work on it and has an agent resolve the \
                 conflict; stack again after that",
            ),
            Error::Changed => (ErrorCode::Refused, "run `cantata stack` again"),
            Error::PushLog { .. } => (
                ErrorCode::Journal,
                "fix the file, or delete it; branches pushed so far then count as someone else's",
            ),
        };
        Self::new(code, error).with_hint(hint)
    }
}
