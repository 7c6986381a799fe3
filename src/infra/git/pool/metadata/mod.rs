//! The per-slot state of the pool. It depends on neither the slot nor the operations on one.

pub(super) mod access_monitor;
pub(super) mod manifests;
pub(super) mod setup;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};

use crate::base::id::{CommitId, TreeId};
use setup::SetupState;

/// The metadata of a slot. Paths are relative to the worktree, in the format of
/// [`to_path_key`](super::paths::to_path_key).
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SlotState {
    pub owner: Option<String>,
    pub port: u16,
    pub last_used: Option<SystemTime>,
    /// The name of the worktree's directory under `worktrees` in the common git directory.
    pub registration: String,
    /// A digest of the sparse checkout settings that the worktree was created with.
    #[serde(rename = "layout")]
    pub sparse_layout: String,
    /// The commit and tree last checked out. `None` while the worktree is being created or removed,
    /// when it contains nothing to save.
    #[serde(rename = "placed")]
    pub checked_out: Option<(CommitId, TreeId)>,
    /// The commit and tree of a checkout that is scheduled or started, but not complete.
    #[serde(rename = "placing")]
    pub pending_checkout: Option<(CommitId, TreeId)>,
    /// The tree last saved.
    #[serde(rename = "saved")]
    pub saved_tree: Option<TreeId>,
    /// Whether the ignored files are still those of the previous owner.
    #[serde(rename = "inherited")]
    pub has_previous_owner_files: bool,
    /// The last ref prefix passed for saving changes, for calls that have no such parameter.
    pub rescue_prefix: Option<String>,
    /// The stamp of the worktree's index when the pool last wrote it.
    pub index_stamp: String,
    /// The repositories created inside the worktree, whose history is in no snapshot.
    #[serde(rename = "nested")]
    pub nested_repositories: BTreeSet<String>,
    /// The submodules that the pool has checked out, outermost first.
    pub submodules: BTreeSet<String>,
    pub copies: BTreeMap<String, CopiedFile>,
    /// The `cache` patterns of the last checkout.
    pub cache: Vec<String>,
    pub setup: SetupState,
    pub omissions: OmissionRecord,
    /// A digest of the settings that determine what a checkout writes for a blob.
    pub conversion_digest: String,
    /// The seed that the caches derive from.
    pub seed: Option<AppliedSeed>,
    /// The tree that the caches were last built from.
    pub built_tree: Option<TreeId>,
    /// The tree in the private index, if known.
    #[serde(skip)]
    pub indexed_tree: Option<TreeId>,
    #[serde(skip)]
    pub cached_scan: Option<CachedScan>,
}

impl SlotState {
    pub fn load_from_pool(pool: &Path, name: &str) -> Option<Self> {
        let json = fs::read(pool.join("state").join(name).join("record.json")).ok()?;
        serde_json::from_slice(&json).ok()
    }
}

#[derive(Serialize, Deserialize)]
pub struct AppliedSeed {
    pub key: String,
    pub stage: SeedStage,
}

/// How much of its work a cache seed contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SeedStage {
    /// The result of setup.
    Installed,
    /// That, and the caches that the checks wrote.
    Built,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CopiedFile {
    /// The stamp of the user's file when it was copied.
    #[serde(rename = "source")]
    pub source_stamp: String,
    /// The stamp of the copy after the pool or setup last wrote it.
    #[serde(rename = "copy")]
    pub copy_stamp: String,
    pub edited_by_setup: bool,
}

/// The state that persists between the saves of one owner.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OmissionRecord {
    /// The paths that the agent wrote with its edit tool.
    pub written: BTreeSet<String>,
    /// The omissions that a save has reported, and that only a change by the owner resolves.
    pub reported: BTreeSet<String>,
    /// The files that exceeded the size limit since the last checkout, each with its backup path.
    pub oversized: BTreeMap<String, String>,
}

pub struct WorktreeScan {
    /// All files that git would track, except for copied files and setup outputs.
    pub tree: TreeId,
    /// The commit at HEAD, if HEAD is detached.
    pub detached_at: Option<CommitId>,
    /// Tracked files that git reports as different from `tree`, but that the owner did not edit.
    pub excluded: Vec<PathBuf>,
    pub rescued: Vec<PathBuf>,
    /// Whether the scan omitted caches that git no longer ignores.
    pub has_unignored_caches: bool,
}

/// A scan whose tree is reachable from a ref, or was checked out.
pub struct CachedScan {
    pub created_at: Instant,
    pub scan: WorktreeScan,
    /// The ignored paths, if they were listed too.
    pub ignored: Option<BTreeSet<PathBuf>>,
}

/// A hash of `value` for change detection. It is not stable across builds of cantata.
pub(super) fn hash_value(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
