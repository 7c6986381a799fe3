//! The repository, its refs and the worktree pool.
//!
//! All functions block, and are safe to repeat after a crash. Refs, commits, trees and display
//! diffs are read through libgit2 where possible; everything else runs the `git` program. Only
//! [`Repo::fast_forward_branch`], [`Repo::undo_interrupted_accept`] and
//! [`Repo::commit_all_changes`] write to the user's checkout.

mod accept;
mod accept_recovery;
mod change;
mod checkout;
mod commits;
mod config;
mod crash_cleanup;
mod error;
mod files;
mod index_lock;
mod invocation;
mod mutex;
mod pool;
mod reader;
mod refs;
mod remote;
mod repo;
mod status;
#[cfg(test)]
mod tests;

pub use change::{DIFF_LIMIT, DiffSummary, FileChange};
pub use checkout::CheckoutTrees;
pub use commits::MergeResult;
pub use error::{Error, Result};
pub use pool::*;
pub use remote::PushSpec;
pub use repo::{Head, Repo};
