//! Notifies the engine that a sandboxed agent or check attempted a user-only operation.
//!
//! The sandbox hides the socket and the state directory. It exposes only one named pipe, from which
//! the engine reads one byte per attempt that identifies the operation.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::unistd::{AccessFlags, access};

use super::{ErrorCode, UserError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum BlockedAttempt {
    Decide = b'd',
    Accept = b'a',
    Change = b'c',
}

impl BlockedAttempt {
    pub const ALL: [Self; 3] = [Self::Decide, Self::Accept, Self::Change];
    /// The environment variable that holds the pipe's path inside the sandbox.
    pub const VARIABLE: &str = "CANTATA_ATTEMPTS";

    pub fn describe_operation(self) -> &'static str {
        match self {
            Self::Decide => "decide an inbox item",
            Self::Accept => "accept a run",
            Self::Change => "change a run",
        }
    }

    /// Returns an error and notifies the engine if this process is sandboxed and `git_dir` is the
    /// user's repository. A repository that the process created itself, as a test does, is not
    /// restricted.
    pub fn deny_if_sandboxed(self, git_dir: &Path) -> Result<(), UserError> {
        let Some(pipe) = std::env::var_os(Self::VARIABLE) else {
            return Ok(());
        };
        let data_directory = Path::new(&pipe).parent();
        let is_worktree =
            data_directory.is_some_and(|data_directory| git_dir.starts_with(data_directory));
        if !is_worktree && access(git_dir, AccessFlags::W_OK).is_ok() {
            return Ok(());
        }
        let mut options = std::fs::File::options();
        let open_result = options
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&pipe);
        // The operation is denied even if no engine reads the pipe.
        let _ = open_result.and_then(|mut pipe| pipe.write_all(&[self as u8]));
        Err(UserError::from_denied_operation(self.describe_operation()))
    }
}

impl UserError {
    /// The error for an agent or a check that attempts the user-only `operation`.
    pub fn from_denied_operation(operation: &str) -> Self {
        let message = format!("an agent or a check may not {operation}; only the user may");
        Self::new(ErrorCode::Refused, message)
            .with_hint("finish your task, and the user will decide")
    }
}
