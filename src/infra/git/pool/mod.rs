//! A pool of reusable worktrees, each assigned to one owner at a time.
//!
//! The pool's directory contains `worktrees/<name>`, `state/<name>` (the metadata, the private
//! index and stashed files), `seeds`, `rescue` and `trash`.

mod allocator;
mod checkout;
mod copied_files;
mod disk_space;
mod duplicates;
mod edits;
mod fs_capabilities;
mod hooks;
mod ignored;
mod isolated_git_directory;
mod materialize;
mod metadata;
mod omissions;
mod paths;
mod patterns;
mod ports;
mod prune;
mod registration;
mod save;
mod scan;
mod scan_cache;
mod seed;
mod setup;
mod slot;
mod source_times;
mod submodule_edits;
mod submodules;
mod sync;
mod trash;
mod unignored_caches;
mod worktree;

pub use allocator::Pool;
pub use hooks::CommitHooks;
pub use isolated_git_directory::IsolatedGitDirectory;
pub use metadata::{SeedStage, SlotState};
pub use omissions::{DeclaredFiles, Omission, OmissionCause, Omissions};
pub use ports::PORTS_PER_WORKTREE;
pub use prune::PruneResult;
pub use save::Snapshot;
pub use scan::FILE_SIZE_LIMIT;
pub use sync::{SyncSource, WorktreeSync};
pub use worktree::{IgnoredFileRules, Worktree};
