//! Replaces a worktree's caches with a seed's.
//!
//! Build tools compare modification times. So a source file gets the seed's time only if it has the
//! seed's content, and otherwise the current time, which is later than every output of the seed.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::time::SystemTime;

use super::{Location, SeedContent};
use crate::base::id::TreeId;
use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::pool::allocator::Pool;
use crate::infra::git::pool::metadata::setup::SetupState;
use crate::infra::git::pool::metadata::{AppliedSeed, SeedStage};
use crate::infra::git::pool::paths::{is_within, to_path_key};
use crate::infra::git::pool::slot::SlotGuard;
use crate::infra::git::pool::worktree::{IgnoredFileRules, Worktree};

impl Pool {
    /// Gives `worktree` the caches of the seed `key`, unless its caches already derive from that
    /// seed. Call this immediately after [`Worktree::checkout_tree`].
    pub fn restore_seed(
        &self,
        worktree: &Worktree,
        rules: &IgnoredFileRules,
        key: &str,
    ) -> Result<()> {
        let mut guard = worktree.lock_slot()?;
        let applied_stage =
            (guard.metadata.seed.as_ref()).and_then(|seed| (seed.key == key).then_some(seed.stage));
        if applied_stage == Some(SeedStage::Built) {
            return Ok(());
        }
        let _seed_guard = (self.seed_lock.read()).unwrap_or_else(PoisonError::into_inner);
        let manifest = self.load_manifest(key);
        let Some(manifest) = manifest.filter(|manifest| Some(manifest.stage) != applied_stage)
        else {
            return Ok(());
        };
        if let Some(content) = manifest.content {
            let directory = self.get_seed_directory(key);
            guard.restore_content(
                rules,
                &directory,
                manifest.tree,
                content,
                applied_stage.is_some(),
            )?;
        }
        guard.metadata.seed = Some(AppliedSeed {
            key: key.to_owned(),
            stage: manifest.stage,
        });
        guard.store_metadata()
    }
}

impl SlotGuard<'_> {
    /// Copies `content` from `directory`. If `has_installed_entries` is true, the worktree has the
    /// seed's earlier stage. Does nothing if the worktree's tree is incompatible with the seed.
    fn restore_content(
        &mut self,
        rules: &IgnoredFileRules,
        directory: &Path,
        seed_tree: TreeId,
        content: SeedContent,
        has_installed_entries: bool,
    ) -> Result<()> {
        let setup = serde_json::from_value(content.setup.clone()).map_err(io::Error::other);
        let setup: SetupState = setup.with_path(directory)?;
        let tree = self.get_indexed_tree()?;
        let changes = self.diff_trees(&seed_tree, &tree)?;
        let changed_paths = BTreeSet::from_iter(changes.into_iter().map(|change| change.path));
        let has_own_installation = has_installed_entries && self.metadata.setup.tree != setup.tree;
        if has_own_installation || self.conflicts_with_seed(&content, &changed_paths)? {
            return Ok(());
        }
        let (retained_entries, missing_entries): (Vec<_>, Vec<_>) =
            content.entries.iter().partition(|entry| {
                has_installed_entries
                    && entry.is_installed
                    && files::path_exists(&self.resolve_location(&entry.location))
            });
        let mut obsolete_locations = self.list_seed_locations(rules)?;
        obsolete_locations.retain(|location| {
            !retained_entries
                .iter()
                .any(|entry| entry.location == *location)
                && !self.is_tracked_output(location)
        });

        // After a crash from here on, setup runs again and no cache is partial.
        self.metadata.seed = None;
        self.metadata.setup.invalidate_fingerprint();
        self.store_metadata()?;
        for location in &obsolete_locations {
            match location {
                Location::Worktree(path) => self.delete_path_except_copies(path)?,
                Location::State(_) => files::remove_path(&self.resolve_location(location))?,
            }
        }
        self.set_source_times(&content, &changed_paths, &tree)?;
        let staging_path = self.slot.state_directory.join("seed-entry");
        for entry in missing_entries {
            let destination = self.resolve_location(&entry.location);
            files::remove_path(&staging_path)?;
            files::copy_tree(&directory.join(&entry.copy_name), &staging_path)?;
            files::remove_path(&destination)?;
            files::rename_path(&staging_path, &destination)?;
        }
        self.metadata.setup = setup;
        self.metadata.built_tree = Some(seed_tree);
        Ok(())
    }

    fn is_tracked_output(&self, location: &Location) -> bool {
        let outputs = &self.metadata.setup.unignored_outputs;
        matches!(location, Location::Worktree(path)
            if outputs.get(&to_path_key(path)).is_some_and(|output| output.tracked))
    }

    /// Whether an entry would overwrite one of `changed_paths` or a copied file, be written through
    /// a symlink, or no longer be ignored.
    fn conflicts_with_seed(
        &self,
        content: &SeedContent,
        changed_paths: &BTreeSet<PathBuf>,
    ) -> Result<bool> {
        let entry_paths = content
            .entries
            .iter()
            .filter_map(|entry| match &entry.location {
                Location::Worktree(path) => Some(path.clone()),
                Location::State(_) => None,
            });
        let entry_paths = BTreeSet::from_iter(entry_paths);
        let copies = self.metadata.copies.keys().map(Path::new);
        let mut protected_paths = changed_paths.iter().map(PathBuf::as_path).chain(copies);
        if protected_paths.any(|path| is_within(&entry_paths, path))
            || (entry_paths.iter()).any(|path| {
                is_within(changed_paths, path)
                    || files::find_blocking_ancestor(self.root, path).is_some()
            })
        {
            return Ok(true);
        }
        if !changed_paths
            .iter()
            .any(|path| path.ends_with(".gitignore"))
        {
            return Ok(false);
        }
        // A rule such as `target/` matches a missing directory only if its path ends with a slash.
        let queries = Vec::from_iter(entry_paths.iter().map(|path| path.join("")));
        let ignored_paths = self.select_ignored_paths(&queries)?;
        Ok(entry_paths.iter().any(|path| !ignored_paths.contains(path)))
    }

    fn set_source_times(
        &mut self,
        content: &SeedContent,
        changed_paths: &BTreeSet<PathBuf>,
        tree: &TreeId,
    ) -> Result<()> {
        let has_same_conversion = content.conversion_digest == self.metadata.conversion_digest
            && !(changed_paths.iter()).any(|path| path.ends_with(".gitattributes"));
        let now = SystemTime::now();
        for path in self.list_tracked_files()? {
            let seed_time = (content.source_times.get(&to_path_key(&path)))
                .filter(|_| has_same_conversion && !changed_paths.contains(&path));
            match seed_time {
                Some(time) => files::set_modified_time(&self.root.join(path), *time)?,
                // A submodule is a directory.
                None => {
                    for file in files::list_files_recursively(self.root, &path)? {
                        files::set_modified_time(&self.root.join(file), now)?;
                    }
                }
            }
        }
        self.metadata.cached_scan = None;
        self.build_git_command(&["update-index", "-q", "--refresh"])
            .run_with_allowed_codes(&[1])?;
        self.finish_verification(self.begin_verification(tree)?)?;
        self.publish_index()
    }
}
