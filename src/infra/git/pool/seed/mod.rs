//! Cache seeds: immutable copies of the caches that setup and the checks produced on one commit.
//!
//! A seed is the directory `seeds/<key>` of the pool. It contains a manifest, and a copy of each
//! entry that the manifest lists.

mod capture;
mod restore;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::allocator::Pool;
use super::metadata::SeedStage;
use super::metadata::manifests::is_manifest;
use super::registration::hash_sparse_layout;
use super::slot::SlotGuard;
use crate::base::id::{CommitId, TreeId, compute_sha256};
use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::repo::Repo;
use crate::infra::git::status::parse_tree_entries;

const MANIFEST_FILE: &str = "manifest.json";
/// The number of seeds that a pool keeps, so that runs on two branches do not evict each other's.
const MAX_SEED_COUNT: usize = 2;

#[derive(Serialize, Deserialize)]
struct Manifest {
    stage: SeedStage,
    tree: TreeId,
    /// `None` if the result of setup is valid only in the worktree that ran it.
    content: Option<SeedContent>,
}

#[derive(Serialize, Deserialize)]
struct SeedContent {
    entries: Vec<SeedEntry>,
    /// The worktree's `SetupState`.
    setup: serde_json::Value,
    conversion_digest: String,
    /// The modification time of each tracked file that had its content in the seed's tree.
    source_times: BTreeMap<String, SystemTime>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SeedEntry {
    location: Location,
    /// Whether the entry is a result of setup that the checks do not replace.
    is_installed: bool,
    /// The name of the copy in the seed's directory.
    copy_name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Location {
    Worktree(PathBuf),
    /// A path in the slot's state directory.
    State(PathBuf),
}

impl SlotGuard<'_> {
    fn resolve_location(&self, location: &Location) -> PathBuf {
        match location {
            Location::Worktree(path) => self.root.join(path),
            Location::State(path) => self.slot.state_directory.join(path),
        }
    }
}

impl Repo {
    /// Identifies the seed for `commit` and `inputs`. Of the commit's files, only dependency
    /// manifests, lock files and `.gitattributes` affect the key.
    pub fn compute_seed_key(&self, commit: &CommitId, inputs: &[String]) -> Result<String> {
        let listing = self.build_git_command(&["ls-tree", "-r", "-z", commit.as_str()]);
        let manifests = parse_tree_entries(&listing.read_stdout()?)
            .into_iter()
            .filter(|entry| is_manifest(&entry.path) || entry.path.ends_with(".gitattributes"))
            .map(|entry| format!("{} {}", entry.object, entry.path.display()));
        let parts = (inputs.iter().cloned())
            .chain([hash_sparse_layout(self)])
            .chain(manifests);
        let digest = compute_sha256(Vec::from_iter(parts).join("\0").as_bytes());
        Ok(format!("{digest:.16}"))
    }
}

impl Pool {
    /// The stage of the seed `key`, if it exists and git still has its tree. Marks it as used.
    pub fn find_seed(&self, repo: &Repo, key: &str) -> Option<SeedStage> {
        let manifest = self.load_manifest(key)?;
        let query = repo.build_git_command(&["cat-file", "-e", manifest.tree.as_str()]);
        query.run_command().ok()?;
        let directory = File::open(self.get_seed_directory(key)).ok()?;
        directory.set_modified(SystemTime::now()).ok()?;
        Some(manifest.stage)
    }

    /// Moves the seeds that have been unused for `min_idle_time`, and all but the most recently
    /// used ones, to the trash directory.
    pub fn prune_seeds(&self, min_idle_time: Duration) -> Result<()> {
        let _guard = (self.seed_lock.write()).unwrap_or_else(PoisonError::into_inner);
        let get_idle_time = |directory: &Path| {
            let modified = directory
                .metadata()
                .and_then(|metadata| metadata.modified());
            modified.map_or(Duration::MAX, |time| time.elapsed().unwrap_or_default())
        };
        let mut directories = files::list_children(&self.dir.join("seeds"))?;
        directories.sort_by_cached_key(|directory| get_idle_time(directory));
        for (rank, directory) in directories.iter().enumerate() {
            if rank >= MAX_SEED_COUNT || get_idle_time(directory) >= min_idle_time {
                super::trash::move_to_trash(&self.dir, directory)?;
            }
        }
        Ok(())
    }

    fn get_seed_directory(&self, key: &str) -> PathBuf {
        self.dir.join("seeds").join(key)
    }

    fn load_manifest(&self, key: &str) -> Option<Manifest> {
        let json = fs::read(self.get_seed_directory(key).join(MANIFEST_FILE)).ok()?;
        serde_json::from_slice(&json).ok()
    }
}
