//! Caches the scan of a save, a check or a release, so that an immediate checkout or release need not repeat it.
//!
//! An edit between the two is treated like one after the checkout: git may not overwrite it, and
//! the next scan detects it.

use std::time::{Duration, Instant};

use super::metadata::{CachedScan, WorktreeScan};
use super::slot::SlotGuard;
use crate::infra::git::error::Result;

const CACHE_TTL: Duration = Duration::from_secs(1);

impl SlotGuard<'_> {
    /// Caches `scan`, if it found only ordinary files and no commit created in the worktree.
    pub(super) fn cache_scan(&mut self, scan: WorktreeScan) {
        let metadata = &mut *self.metadata;
        let is_plain = scan.excluded.is_empty()
            && scan.rescued.is_empty()
            && metadata.nested_repositories.is_empty()
            && metadata.submodules.is_empty()
            && metadata.pending_checkout.is_none()
            && scan.detached_at.as_ref() == metadata.checked_out.as_ref().map(|(head, _)| head);
        metadata.cached_scan = is_plain.then(|| CachedScan {
            created_at: Instant::now(),
            scan,
            ignored: None,
        });
    }

    /// Whether a scan younger than [`CACHE_TTL`] found exactly the checked-out tree.
    pub(super) fn is_known_unchanged(&self) -> bool {
        let checked_out_tree = self.metadata.checked_out.as_ref().map(|(_, tree)| tree);
        self.is_present()
            && self.metadata.cached_scan.as_ref().is_some_and(|cached| {
                cached.created_at.elapsed() < CACHE_TTL
                    && Some(&cached.scan.tree) == checked_out_tree
            })
    }

    /// Adds the ignored paths to the cached scan, while no task is waiting for this worktree.
    pub(super) fn cache_ignored_paths(&mut self) -> Result<()> {
        if let Some(mut cached) = self.take_cached_scan() {
            self.restore_stashed_files()?;
            cached.ignored = Some(self.list_ignored_paths()?);
            self.metadata.cached_scan = Some(cached);
        }
        Ok(())
    }

    /// Removes and returns the cached scan, if it is younger than [`CACHE_TTL`].
    pub(super) fn take_cached_scan(&mut self) -> Option<CachedScan> {
        self.metadata
            .cached_scan
            .take()
            .filter(|cached| cached.created_at.elapsed() < CACHE_TTL)
    }
}
