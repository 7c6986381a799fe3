//! Repository errors, and hints for resolving them.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

const DISK_FULL_MESSAGES: [&str; 3] = ["No space left", "Out of diskspace", "unable to write"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("git is not installed, or not on the PATH")]
    GitMissing,
    #[error("{0} is too old: cantata needs git 2.39 or newer")]
    OldVersion(String),
    #[error("{} is not inside a git checkout", .0.display())]
    NotRepository(PathBuf),
    #[error("{} is a bare repository, which has no files to work on", .0.display())]
    Bare(PathBuf),
    #[error("git does not know your name and email address, so it cannot commit")]
    NoIdentity,
    #[error("the commit could not be signed: {0}")]
    Signing(String),
    #[error("there is no branch named {0}")]
    NoBranch(String),
    #[error("the branch {branch} is checked out in {}", path.display())]
    CheckedOut { branch: String, path: PathBuf },
    #[error("your own changes to these files would be overwritten: {}", .0.join(", "))]
    WouldOverwrite(Vec<String>),
    #[error("the directory {} is not writable", .0.display())]
    Unwritable(PathBuf),
    #[error("cannot fast-forward: the branch has commits that the result does not contain")]
    NotFastForward,
    #[error("a {operation} of {branch} is in progress")]
    InProgress {
        operation: &'static str,
        branch: String,
    },
    #[error("the repository is locked by another git process: {0}")]
    Locked(String),
    #[error("the worktree {} has been deleted", .0.display())]
    WorktreeDeleted(PathBuf),
    #[error("the worktree {} has been released to the pool", .0.display())]
    Released(PathBuf),
    #[error("no free port block is available for a worktree")]
    NoPorts,
    #[error(
        "the disk is too full for another worktree: {free_mebibytes} MiB are free in {}",
        pool.display()
    )]
    DiskFull { pool: PathBuf, free_mebibytes: u64 },
    #[error("`{pattern}` is not a valid file pattern: {reason}")]
    Pattern { pattern: String, reason: String },
    #[error("git cannot use the remote: {0}")]
    Remote(String),
    #[error("the push was rejected, and no branch was updated:\n{0}")]
    PushRejected(String),
    #[error("git {0} was terminated by a signal")]
    Killed(String),
    #[error("git {command} failed: {message}")]
    Failed { command: String, message: String },
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl Error {
    /// The action that the user can take to resolve the error, if any.
    pub fn get_hint(&self) -> Option<String> {
        let hint = match self {
            Self::GitMissing | Self::OldVersion(_) => "Install git 2.39 or newer.",
            Self::NotRepository(_) => "Change to your project's directory, or run `git init` here.",
            Self::Bare(_) => "Run cantata in a clone or a worktree of it.",
            Self::NoIdentity => {
                "Run `git config --global user.name \"Your Name\"` and \
                 `git config --global user.email you@example.com`."
            }
            Self::Signing(_) => {
                "cantata cannot enter a passphrase. Unlock the key in its agent (`ssh-add`, or \
                 `echo | gpg --clearsign`), then try again."
            }
            Self::NoBranch(branch) => {
                return Some(format!("Create it again with `git branch {branch}`."));
            }
            Self::CheckedOut { path, .. } => {
                return Some(format!(
                    "Run `git switch --detach` in {}, or switch to another branch, then try again.",
                    path.display()
                ));
            }
            Self::WouldOverwrite(_) => {
                "Commit, stash or move those files, then try again. Nothing has been changed."
            }
            Self::Unwritable(_) => {
                "Change its owner or its mode, then try again. Nothing has been changed."
            }
            Self::NotFastForward => "Try again, so that the work is replayed on the new commits.",
            Self::InProgress { operation, .. } => {
                return Some(format!("Finish or abort the {operation}, then try again."));
            }
            Self::Locked(_) => "Try again. If no git process is running, delete the lock file.",
            Self::Remote(_) => {
                "cantata cannot enter a password. Check that `git push` works without a prompt, \
                 through a credential helper or `ssh-add`."
            }
            Self::PushRejected(_) => {
                "Fix the error from your pre-push hook or the remote, then try again. `stale \
                 info` means that someone has just pushed."
            }
            Self::Killed(_) => "Check that the machine has free memory, then try again.",
            Self::Failed { message, .. }
                if DISK_FULL_MESSAGES
                    .iter()
                    .any(|pattern| message.contains(pattern)) =>
            {
                "Check that the disk has free space, then try again."
            }
            Self::NoPorts => "Run `cantata cleanup` to remove unused worktrees.",
            Self::DiskFull { .. } => "Free some space, as with `cantata cleanup`, then try again.",
            Self::Pattern { .. } => {
                "`copy`, `cache` and .worktreeinclude take patterns as .gitignore does."
            }
            Self::WorktreeDeleted(_)
            | Self::Released(_)
            | Self::Failed { .. }
            | Self::Io { .. } => {
                return None;
            }
        };
        Some(hint.to_owned())
    }

    /// Whether a retry of the same call may succeed without any other change.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Locked(_) | Self::Killed(_) => true,
            Self::Io { source, .. } => matches!(
                source.kind(),
                io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
            ),
            _ => false,
        }
    }

    /// Classifies what a failed git command wrote to stderr.
    pub(super) fn from_git(command: &str, stderr: &[u8]) -> Self {
        const CONTENTION_MESSAGES: [&str; 5] = [
            ".lock': File exists",
            "cannot lock references",
            "data is locked",
            "reftable: transaction",
            // Another process has partially added a worktree.
            "/commondir: ",
        ];
        let message = String::from_utf8_lossy(stderr).trim().to_owned();
        if CONTENTION_MESSAGES
            .iter()
            .any(|pattern| message.contains(pattern))
        {
            Self::Locked(message.lines().next().unwrap_or_default().to_owned())
        } else if message.contains("Please tell me who you are") || message.contains("empty ident")
        {
            Self::NoIdentity
        } else {
            Self::Failed {
                command: command.to_owned(),
                message,
            }
        }
    }
}

/// Adds a path to an I/O error.
pub(super) trait WithPath<T> {
    fn with_path(self, path: &Path) -> Result<T>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io {
            path: path.to_owned(),
            source,
        })
    }
}
