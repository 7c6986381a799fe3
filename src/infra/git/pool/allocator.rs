//! Assigning slots to owners, and releasing them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};
use std::time::SystemTime;

use super::metadata::{SeedStage, SlotState};
use super::save::Snapshot;
use super::slot::Slot;
use super::worktree::Worktree;
use super::{disk_space, ports, registration};
use crate::base::id::CommitId;
use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::mutex::lock_mutex;
use crate::infra::git::repo::Repo;

/// The worktree pool of one repository. It can be shared between threads, but not processes.
#[derive(Clone)]
pub struct Pool {
    pub(super) dir: PathBuf,
    /// Keyed by slot name. Never locked during a git command, so a busy worktree blocks no other.
    pub(super) entries: Arc<Mutex<BTreeMap<String, PoolEntry>>>,
    /// Held for reading while a seed is copied, and for writing while one is replaced or removed.
    pub(super) seed_lock: Arc<RwLock<()>>,
}

pub(super) struct PoolEntry {
    pub(super) slot: Arc<Slot>,
    pub(super) status: SlotStatus,
    pub(super) port: u16,
}

#[derive(Clone, PartialEq)]
pub(super) enum SlotStatus {
    Free,
    Owned(String),
    Pruning,
}

impl Pool {
    /// Opens the pool in `dir`, and creates that directory if it does not exist.
    pub fn open_directory(repo: &Repo, dir: &Path) -> Result<Self> {
        let dir = repo.get_checkout().join(dir);
        let mut builder = fs::DirBuilder::new();
        builder
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .with_path(&dir)?;
        let dir = dir.canonicalize().with_path(&dir)?;
        registration::remove_incomplete_registrations(repo, &dir)?;
        let mut entries = BTreeMap::new();
        for name in list_subdirectory_names(&dir.join("state"))? {
            // A slot with unreadable metadata is never assigned. Pruning saves and removes it.
            if let Some(metadata) = SlotState::load_from_pool(&dir, &name) {
                let entry = PoolEntry {
                    status: metadata
                        .owner
                        .clone()
                        .map_or(SlotStatus::Free, SlotStatus::Owned),
                    port: metadata.port,
                    slot: Slot::new(&dir, &name, metadata),
                };
                entries.insert(name, entry);
            }
        }
        let entries = Arc::new(Mutex::new(entries));
        Ok(Self {
            dir,
            entries,
            seed_lock: Arc::default(),
        })
    }

    /// Returns the worktree of `owner`, or else a free one, or else a new one at `initial_commit`.
    ///
    /// A reused worktree contains its previous owner's files until [`Worktree::checkout_tree`].
    pub fn acquire_worktree(
        &self,
        repo: &Repo,
        owner: &str,
        initial_commit: &CommitId,
    ) -> Result<Worktree> {
        let layout = registration::hash_sparse_layout(repo);
        let (slot, port) = self.assign_slot(owner, &layout)?;
        let mut guard = slot.lock_slot(repo);
        if guard.metadata.owner.as_deref() != Some(owner) {
            guard.metadata.pending_checkout =
                Some((initial_commit.clone(), repo.get_tree(initial_commit)?));
            guard.metadata.owner = Some(owner.to_owned());
            guard.metadata.port = port;
            guard.metadata.has_previous_owner_files = true;
            guard.metadata.omissions = Default::default();
            guard.store_metadata()?;
        }
        if guard.is_present() {
            guard.repair_git_link()?;
        } else {
            disk_space::ensure_free_space(&self.dir)?;
            guard.create_worktree(initial_commit, layout)?;
        }
        Ok(Worktree::new(&guard, &slot, owner))
    }

    /// The worktree of `owner`, if it still exists on disk.
    pub fn find_worktree(&self, repo: &Repo, owner: &str) -> Option<Worktree> {
        let slot = self.find_slot(owner)?;
        let guard = slot.lock_slot(repo);
        (guard.is_present() && guard.metadata.owner.as_deref() == Some(owner))
            .then(|| Worktree::new(&guard, &slot, owner))
    }

    /// Releases the worktree of `owner`. Returns the snapshot of its unsaved changes, if any.
    pub fn release_worktree(
        &self,
        repo: &Repo,
        owner: &str,
        rescue_prefix: &str,
    ) -> Result<Option<Snapshot>> {
        let Some(slot) = self.find_slot(owner) else {
            return Ok(None);
        };
        let mut guard = slot.lock_slot(repo);
        if guard
            .metadata
            .owner
            .as_deref()
            .is_some_and(|current| current != owner)
        {
            return Ok(None);
        }
        let mut snapshot = None;
        if !guard.is_known_unchanged() {
            let (token, save_result) = guard.prepare_release(rescue_prefix)?;
            snapshot = save_result.snapshot;
            if let Some(token) = token {
                guard.cache_scan(token.into_scan());
            }
        }
        guard.cache_ignored_paths()?;
        guard.metadata.owner = None;
        guard.metadata.last_used = Some(SystemTime::now());
        guard.store_metadata()?;
        drop(guard);
        if let Some(entry) = lock_mutex(&self.entries).get_mut(&slot.name)
            && entry.status == SlotStatus::Owned(owner.to_owned())
        {
            entry.status = SlotStatus::Free;
        }
        Ok(snapshot)
    }

    /// Whether an existing worktree is free.
    pub fn has_free_slot(&self) -> bool {
        lock_mutex(&self.entries)
            .values()
            .any(|entry| entry.status == SlotStatus::Free)
    }

    pub fn list_owners(&self) -> Vec<String> {
        let entries = lock_mutex(&self.entries);
        let owners = entries.values().filter_map(|entry| match &entry.status {
            SlotStatus::Owned(owner) => Some(owner.clone()),
            SlotStatus::Free | SlotStatus::Pruning => None,
        });
        owners.collect()
    }

    fn find_slot(&self, owner: &str) -> Option<Arc<Slot>> {
        let status = SlotStatus::Owned(owner.to_owned());
        let entries = lock_mutex(&self.entries);
        let entry = entries.values().find(|entry| entry.status == status)?;
        Some(entry.slot.clone())
    }

    /// Assigns a slot and a port block to `owner`. Prefers the most recently used free slot with
    /// the sparse `layout`, whose caches are the most current.
    fn assign_slot(&self, owner: &str, layout: &str) -> Result<(Arc<Slot>, u16)> {
        let status = SlotStatus::Owned(owner.to_owned());
        let mut entries = lock_mutex(&self.entries);
        if let Some(entry) = entries.values().find(|entry| entry.status == status) {
            return Ok((entry.slot.clone(), entry.port));
        }
        let free_slot = entries
            .values()
            .filter(|entry| entry.status == SlotStatus::Free)
            .filter_map(|entry| {
                let metadata = lock_mutex(&entry.slot.metadata);
                (metadata.sparse_layout == layout).then_some((metadata.last_used, entry))
            })
            .max_by_key(|(last_used, _)| *last_used)
            .map(|(_, entry)| (entry.slot.clone(), entry.port));
        self.insert_entry(&mut entries, free_slot, status)
    }

    /// If fewer than `count` slots are owned or have the complete seed `seed_key`, assigns another
    /// free or new slot to `owner`, and returns true.
    pub fn reserve_spare_slot(
        &self,
        repo: &Repo,
        owner: &str,
        count: usize,
        seed_key: Option<&str>,
    ) -> Result<bool> {
        let layout = registration::hash_sparse_layout(repo);
        let status = SlotStatus::Owned(owner.to_owned());
        let mut entries = lock_mutex(&self.entries);
        let mut ready_count = 0;
        let mut unseeded_slot = None;
        for entry in entries.values() {
            if entry.status == status {
                return Ok(true);
            }
            if entry.status != SlotStatus::Free {
                ready_count += 1;
                continue;
            }
            let metadata = lock_mutex(&entry.slot.metadata);
            let built_seed = metadata
                .seed
                .as_ref()
                .filter(|seed| seed.stage == SeedStage::Built);
            if metadata.sparse_layout != layout {
                continue;
            }
            if seed_key.is_none_or(|key| built_seed.is_some_and(|seed| seed.key == key)) {
                ready_count += 1;
            } else {
                unseeded_slot = Some((entry.slot.clone(), entry.port));
            }
        }
        if ready_count < count {
            self.insert_entry(&mut entries, unseeded_slot, status)?;
        }
        Ok(ready_count < count)
    }

    /// Gives `free_slot`, or else a new slot, the `status` and a free port block.
    fn insert_entry(
        &self,
        entries: &mut BTreeMap<String, PoolEntry>,
        free_slot: Option<(Arc<Slot>, u16)>,
        status: SlotStatus,
    ) -> Result<(Arc<Slot>, u16)> {
        let (slot, port) = match free_slot {
            Some((slot, port)) => (slot, Some(port)),
            None => (self.create_slot(entries), None),
        };
        let port = match port.filter(|port| ports::is_block_free(*port)) {
            Some(port) => port,
            None => ports::find_free_block(&self.dir, |port| {
                entries.values().any(|entry| entry.port == port)
            })?,
        };
        let entry = PoolEntry {
            slot: slot.clone(),
            status,
            port,
        };
        entries.insert(slot.name.clone(), entry);
        Ok((slot, port))
    }

    fn create_slot(&self, entries: &BTreeMap<String, PoolEntry>) -> Arc<Slot> {
        let mut index = 0;
        loop {
            index += 1;
            let slot = Slot::new(&self.dir, &format!("cantata-{index}"), SlotState::default());
            if !entries.contains_key(&slot.name) && !files::path_exists(&slot.path) {
                return slot;
            }
        }
    }
}

/// The names of the subdirectories of `directory`.
pub(super) fn list_subdirectory_names(directory: &Path) -> Result<Vec<String>> {
    let children = files::list_children(directory)?;
    let directories = children.iter().filter(|child| files::is_directory(child));
    Ok(directories
        .filter_map(|child| Some(child.file_name()?.to_str()?.to_owned()))
        .collect())
}
