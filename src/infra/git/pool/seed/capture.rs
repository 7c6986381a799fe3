//! Copies a worktree's caches into a seed.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::time::SystemTime;
use std::{fs, io};

use super::{Location, MANIFEST_FILE, Manifest, SeedContent, SeedEntry};
use crate::infra::git::error::{Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::pool::allocator::Pool;
use crate::infra::git::pool::metadata::access_monitor::Accesses;
use crate::infra::git::pool::metadata::setup::ACCESSES_FILE;
use crate::infra::git::pool::metadata::{AppliedSeed, SeedStage};
use crate::infra::git::pool::paths::to_path_key;
use crate::infra::git::pool::setup::{STAMPS_FILE, is_package_directory};
use crate::infra::git::pool::slot::SlotGuard;
use crate::infra::git::pool::trash::move_to_trash;
use crate::infra::git::pool::worktree::{IgnoredFileRules, Worktree};

/// The entries of a slot's state directory that belong to the result of setup, besides its caches.
const SETUP_STATE_NAMES: [&str; 4] = [ACCESSES_FILE, STAMPS_FILE, "home", "python-stamp"];

impl Pool {
    /// Stores the caches of `worktree` as the seed `key`, after setup or the checks have run.
    /// Returns the seed's stage, which is `Built` if it is unusable and so needs no more work.
    ///
    /// Unless `has_common_path` is true, other worktrees have other paths, and the seed is usable
    /// only if none of its files contains this worktree's path.
    pub fn capture_seed(
        &self,
        worktree: &Worktree,
        rules: &IgnoredFileRules,
        key: &str,
        stage: SeedStage,
        has_common_path: bool,
    ) -> Result<SeedStage> {
        let mut guard = worktree.lock_slot()?;
        let directory = self.get_seed_directory(key);
        let tree = guard.get_indexed_tree()?;
        let locations = guard.list_seed_locations(rules)?;
        let previous = (self
            .load_manifest(key)
            .and_then(|manifest| manifest.content))
        .filter(|_| stage == SeedStage::Built && has_common_path);
        let is_shareable = previous.is_some()
            || guard.is_setup_shareable(&locations)?
                && (has_common_path || !guard.contains_own_path(&locations)?);
        let content = is_shareable
            .then(|| guard.copy_to_seed(&directory, locations, previous))
            .transpose()?;
        let manifest = Manifest {
            stage: if is_shareable {
                stage
            } else {
                SeedStage::Built
            },
            tree,
            content,
        };
        let _seed_guard = (self.seed_lock.write()).unwrap_or_else(PoisonError::into_inner);
        let manifest_path = directory.join(MANIFEST_FILE);
        let json = serde_json::to_vec(&manifest).map_err(io::Error::other);
        files::write_file(&manifest_path, &json.with_path(&manifest_path)?)?;
        let entries = manifest.content.iter().flat_map(|content| &content.entries);
        let copies = BTreeSet::from_iter(entries.map(|entry| directory.join(&entry.copy_name)));
        for path in files::list_children(&directory)? {
            if path != manifest_path && !copies.contains(&path) {
                move_to_trash(&self.dir, &path)?;
            }
        }
        guard.metadata.seed = Some(AppliedSeed {
            key: key.to_owned(),
            stage: manifest.stage,
        });
        guard.store_metadata()?;
        Ok(manifest.stage)
    }
}

impl Worktree {
    /// The latest modification time in the worktree's build caches, which exclude installed
    /// packages.
    pub fn find_latest_build_time(&self, rules: &IgnoredFileRules) -> Result<Option<SystemTime>> {
        let guard = self.lock_slot()?;
        let locations = guard.list_seed_locations(rules)?;
        let roots = locations
            .iter()
            .map(|location| guard.resolve_location(location));
        let entries = roots
            .filter(|root| !is_package_directory(root))
            .flat_map(|root| {
                ignore::WalkBuilder::new(root)
                    .standard_filters(false)
                    .build()
            });
        let times = entries.filter_map(|entry| entry.ok()?.metadata().ok()?.modified().ok());
        Ok(times.max())
    }
}

impl SlotGuard<'_> {
    /// The caches, setup outputs and setup state that exist in this slot.
    pub(super) fn list_seed_locations(&self, rules: &IgnoredFileRules) -> Result<Vec<Location>> {
        let outputs = self.metadata.setup.unignored_outputs.keys();
        let worktree_paths =
            (self.list_caches(rules)?.into_iter()).chain(outputs.map(PathBuf::from));
        let mut state_paths = Vec::from(SETUP_STATE_NAMES.map(PathBuf::from));
        let state_directory = &self.slot.state_directory;
        for group in files::list_relative_children(state_directory, Path::new("cache"))? {
            state_paths.extend(files::list_relative_children(state_directory, &group)?);
        }
        let locations = (worktree_paths.map(Location::Worktree))
            .chain(state_paths.into_iter().map(Location::State))
            .filter(|location| files::path_exists(&self.resolve_location(location)));
        Ok(locations.collect())
    }

    /// Whether a copy of `locations` is equivalent to running setup in another worktree.
    fn is_setup_shareable(&self, locations: &[Location]) -> Result<bool> {
        let setup = &self.metadata.setup;
        let accesses: Vec<Accesses> = self.load_state(ACCESSES_FILE);
        let reads_own_ports = (accesses.iter().flat_map(|accesses| &accesses.files))
            .filter_map(|name| fs::read_to_string(self.root.join(name)).ok())
            .any(|text| text.contains("CANTATA_PORT"));
        let deletes_file =
            (setup.unignored_outputs.keys()).any(|name| !files::path_exists(&self.root.join(name)));
        let involves_copy = self.metadata.copies.iter().any(|(name, copy)| {
            copy.edited_by_setup
                || locations.iter().any(|location| {
                    matches!(location, Location::Worktree(path) if Path::new(name).starts_with(path))
                })
        });
        Ok(
            !reads_own_ports
                && !deletes_file
                && !involves_copy
                && self.are_submodules_pristine()?,
        )
    }

    /// Whether a file or a symlink in `locations` contains a path in the pool.
    fn contains_own_path(&self, locations: &[Location]) -> Result<bool> {
        let finder = memchr::memmem::Finder::new(self.slot.pool.as_os_str().as_bytes());
        for location in locations {
            let root = self.resolve_location(location);
            for path in files::list_files_recursively(Path::new(""), &root)? {
                let content = match fs::read_link(&path) {
                    Ok(target) => target.as_os_str().as_bytes().to_owned(),
                    Err(_) if path.is_file() => fs::read(&path).with_path(&path)?,
                    Err(_) => continue,
                };
                if finder.find(&content).is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Copies `locations` into `directory`. The installed entries of `previous`, the content after
    /// setup, are kept, as are the setup outputs that a check has since edited.
    fn copy_to_seed(
        &self,
        directory: &Path,
        locations: Vec<Location>,
        previous: Option<SeedContent>,
    ) -> Result<SeedContent> {
        fs::create_dir_all(directory).with_path(directory)?;
        let mut entries = previous.map_or_default(|previous| previous.entries);
        let edited_outputs = self.find_edited_outputs();
        entries.retain(|entry| {
            entry.is_installed
                || matches!(&entry.location, Location::Worktree(path) if edited_outputs.contains(&to_path_key(path)))
        });
        for location in locations {
            if entries.iter().any(|entry| entry.location == location) {
                continue;
            }
            let source = self.resolve_location(&location);
            let copy_name = uuid::Uuid::new_v4().to_string();
            files::copy_tree(&source, &directory.join(&copy_name))?;
            let is_installed = is_package_directory(&source)
                || match &location {
                    Location::Worktree(path) => {
                        (self.metadata.setup.unignored_outputs).contains_key(&to_path_key(path))
                    }
                    Location::State(path) => !path.starts_with("cache"),
                };
            entries.push(SeedEntry {
                location,
                is_installed,
                copy_name,
            });
        }
        let edited_paths = BTreeSet::from_iter(
            self.read_status()?
                .tracked
                .into_iter()
                .filter(|entry| entry.edited)
                .map(|entry| entry.path),
        );
        let get_source_time = |path: PathBuf| {
            let metadata = self.root.join(&path).symlink_metadata().ok()?;
            let is_source = !metadata.is_dir() && !edited_paths.contains(&path);
            is_source.then_some((to_path_key(&path), metadata.modified().ok()?))
        };
        let setup = serde_json::to_value(&self.metadata.setup).map_err(io::Error::other);
        Ok(SeedContent {
            entries,
            setup: setup.with_path(directory)?,
            conversion_digest: self.metadata.conversion_digest.clone(),
            source_times: (self.list_tracked_files()?.into_iter())
                .filter_map(get_source_time)
                .collect(),
        })
    }
}
