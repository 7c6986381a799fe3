//! Removes unused worktrees.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::allocator::{Pool, PoolEntry, SlotStatus, list_subdirectory_names};
use super::metadata::SlotState;
use super::paths::to_path_key;
use super::registration::list_registrations;
use super::slot::{Slot, SlotGuard};
use super::trash::move_to_trash;
use crate::infra::git::error::{Error, Result};
use crate::infra::git::mutex::lock_mutex;
use crate::infra::git::repo::Repo;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PruneResult {
    pub removed_count: usize,
    /// The refs and the paths in the rescue directory that contain previously unsaved content.
    pub saved: Vec<String>,
}

impl Pool {
    /// Moves to the trash directory the worktrees that have been free for `min_idle_time`, and the state of crashed or
    /// deleted ones. Changes are first saved under `rescue_prefix`. A worktree that cannot be saved
    /// is preserved, and its error is returned after the others are removed.
    pub fn prune_worktrees(
        &self,
        repo: &Repo,
        min_idle_time: Duration,
        rescue_prefix: &str,
    ) -> Result<PruneResult> {
        let mut names = BTreeSet::new();
        for directory in ["worktrees", "state", "staging"] {
            names.extend(list_subdirectory_names(&self.dir.join(directory))?);
        }
        for (_, directory) in list_registrations(repo)? {
            let pool_directories = ["worktrees", "staging"].map(|parent| self.dir.join(parent));
            if pool_directories
                .iter()
                .any(|parent| directory.parent() == Some(parent))
            {
                names.extend(directory.file_name().map(|name| to_path_key(name.as_ref())));
            }
        }

        let mut pruned = PruneResult::default();
        let mut last_error = None;
        // Each worktree is scanned for unsaved changes, so they are removed in parallel.
        let remove_unused_slot = |name: String| {
            let (slot, has_metadata) = self.reserve_unused_slot(&name, min_idle_time)?;
            let result = slot
                .lock_slot(repo)
                .remove_slot(has_metadata, rescue_prefix);
            Some((name, has_metadata, result))
        };
        let results = std::thread::scope(|scope| {
            let threads = names
                .into_iter()
                .map(|name| scope.spawn(|| remove_unused_slot(name)));
            let threads = Vec::from_iter(threads).into_iter();
            Vec::from_iter(
                threads.filter_map(|thread| thread.join().expect("removal does not panic")),
            )
        });
        for (name, has_metadata, result) in results {
            let mut entries = lock_mutex(&self.entries);
            match entries.get_mut(&name) {
                Some(entry) if has_metadata && result.is_err() => entry.status = SlotStatus::Free,
                _ => drop(entries.remove(&name)),
            }
            match result {
                Ok(saved) => {
                    pruned.removed_count += 1;
                    pruned.saved.extend(saved);
                }
                Err(error) => last_error = Some(error),
            }
        }
        last_error.map_or(Ok(pruned), Err)
    }

    /// Marks the slot `name` as `Pruning` if it is orphaned, or is free and either deleted or idle
    /// for `min_idle_time`. Returns the slot and whether it has metadata.
    fn reserve_unused_slot(
        &self,
        name: &str,
        min_idle_time: Duration,
    ) -> Option<(Arc<Slot>, bool)> {
        let mut entries = lock_mutex(&self.entries);
        let Some(entry) = entries.get_mut(name) else {
            let slot = Slot::new(&self.dir, name, SlotState::default());
            let entry = PoolEntry {
                slot: slot.clone(),
                status: SlotStatus::Pruning,
                port: 0,
            };
            entries.insert(name.to_owned(), entry);
            return Some((slot, false));
        };
        if entry.status != SlotStatus::Free {
            return None;
        }
        let last_used = lock_mutex(&entry.slot.metadata).last_used;
        let is_recent =
            last_used.is_some_and(|time| time.elapsed().unwrap_or_default() < min_idle_time);
        if is_recent && entry.slot.path.exists() {
            return None;
        }
        entry.status = SlotStatus::Pruning;
        Some((entry.slot.clone(), true))
    }
}

impl SlotGuard<'_> {
    fn remove_slot(&mut self, has_metadata: bool, rescue_prefix: &str) -> Result<Vec<String>> {
        if !has_metadata {
            self.reconstruct_metadata()?;
        }
        let (_, save_result) = self.prepare_release(rescue_prefix)?;
        self.delete_worktree()?;
        move_to_trash(&self.slot.pool, &self.slot.state_directory)?;
        let mut locations = Vec::from_iter(save_result.unreachable_commits_ref);
        if let Some(snapshot) = save_result.snapshot {
            locations.extend((!snapshot.empty).then_some(snapshot.reference));
            locations.extend(snapshot.rescued.iter().map(|path| to_path_key(path)));
        }
        Ok(locations)
    }

    /// Creates metadata for an orphaned worktree. Its base is the merge base with the user's HEAD,
    /// so every difference from that commit is saved.
    fn reconstruct_metadata(&mut self) -> Result<()> {
        let Some(mut base) = self.repo.resolve_revision("HEAD")? else {
            return Err(Error::NoBranch("HEAD".to_owned()));
        };
        let registrations = list_registrations(self.repo)?;
        if let Some((git_dir, _)) = registrations
            .iter()
            .find(|(_, directory)| directory == self.root)
        {
            let name = git_dir.file_name().map(|name| to_path_key(name.as_ref()));
            self.metadata.registration = name.unwrap_or_default();
            let merge_base = self
                .repo
                .build_git_command(&["merge-base", "HEAD", base.as_str()]);
            if let Ok(merge_base) = merge_base.env("GIT_DIR", git_dir).read_trimmed_stdout() {
                base = merge_base.into();
            }
        }
        let tree = self.repo.get_tree(&base)?;
        self.metadata.checked_out = Some((base, tree));
        Ok(())
    }
}
