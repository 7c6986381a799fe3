//! Decides when a worktree's setup commands must run, and records their outputs.

mod inputs;
mod outputs;
mod staleness;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(super) use outputs::{STAMPS_FILE, is_package_directory};

use super::metadata::access_monitor::{AccessMonitor, Accesses};
use super::metadata::setup::{
    ACCESSES_FILE, RunningCommand, SetupOutput, digest_commands, hash_content,
};
use super::paths::{filter_outermost_paths, is_within, to_path_key};
use super::slot::SlotGuard;
use super::worktree::Worktree;
use crate::base::id::{CommitId, TreeId};
use crate::infra::git::error::Result;
use crate::infra::git::files;

impl Worktree {
    /// Whether any of `commands` must run on the tree last checked out or saved.
    pub fn needs_setup(&self, commands: &[String]) -> Result<bool> {
        if commands.is_empty() {
            return Ok(false);
        }
        let mut guard = self.lock_slot()?;
        guard.metadata.setup.running_command = None;
        Ok(guard.invalidate_stale_commands(commands)?.is_some())
    }

    /// The number of leading commands that [`needs_setup`](Self::needs_setup) found up to date.
    pub fn count_current_setup_commands(&self) -> Result<usize> {
        Ok(self.lock_slot()?.metadata.setup.monitored_commands.len())
    }

    /// Records the current state, so that later changes are attributed to setup. Call this
    /// immediately before each command runs.
    pub fn begin_setup(&self) -> Result<()> {
        let mut guard = self.lock_slot()?;
        guard.complete_pending_checkout()?;
        if guard.metadata.setup.running_command.is_some() {
            guard.finish_command()?;
        }
        // After a crash during setup, keep the earlier list, which does not include setup's
        // outputs.
        if guard.metadata.setup.ignored_before.is_none() {
            guard.scan_worktree()?;
            let ignored_before = guard
                .list_ignored_paths()?
                .iter()
                .map(|path| to_path_key(path))
                .collect();
            guard.metadata.setup.ignored_before = Some(ignored_before);
        }
        guard.metadata.setup.invalidate_fingerprint();
        guard.metadata.setup.tree = Some(guard.get_indexed_tree()?);
        guard.store_metadata()?;
        let monitor = guard.start_monitor()?;
        guard.metadata.setup.running_command = Some(RunningCommand { monitor });
        Ok(())
    }

    /// Records that `commands` succeeded. Their outputs are treated as cache, and are excluded from
    /// snapshots until they are modified.
    pub fn record_setup_success(&self, commands: &[String]) -> Result<()> {
        let mut guard = self.lock_slot()?;
        guard.finish_command()?;
        guard.metadata.setup.fingerprint = Some(digest_commands(commands));
        guard.metadata.setup.first_stale_index = None;
        guard.store_metadata()
    }

    /// Makes setup's changes to the files that differ from `base` count as edits. Otherwise a
    /// check would read setup's version of such a file while the task's version lands.
    pub fn mark_setup_changes_as_edits(&self, base: &CommitId) -> Result<()> {
        let mut guard = self.lock_slot()?;
        let outputs = guard.metadata.setup.unignored_outputs.iter();
        let tracked = outputs.filter(|(_, output)| output.tracked);
        let paths: Vec<PathBuf> = tracked.map(|(name, _)| name.into()).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let old_objects = guard.repo.find_objects(base.as_str(), &paths)?;
        let tree = guard.get_indexed_tree()?;
        for (path, object) in guard.repo.find_objects(tree.as_str(), &paths)? {
            if old_objects.get(&path) != Some(&object)
                && let Some(output) = guard
                    .metadata
                    .setup
                    .unignored_outputs
                    .get_mut(&to_path_key(&path))
            {
                // The file remains an output, but is marked as overwritten, so its command becomes
                // stale.
                output.stamp.clear();
                output.content_digest = None;
            }
        }
        guard.store_metadata()
    }

    /// Deletes the home directory of the worktree's containers, so that setup runs again.
    pub fn delete_home_directory(&self) -> Result<()> {
        let mut guard = self.lock_slot()?;
        guard.metadata.setup.invalidate_fingerprint();
        guard.store_metadata()?;
        files::remove_path(&self.get_state_path("home"))
    }

    /// Records the outputs of the failed commands, so that snapshots exclude them.
    pub fn record_setup_failure(&self) -> Result<()> {
        let mut guard = self.lock_slot()?;
        guard.finish_command()?;
        guard.store_metadata()
    }
}

impl SlotGuard<'_> {
    /// Deletes `caches` and the setup outputs. Copied files inside a cache are preserved.
    pub(super) fn undo_setup(&mut self, caches: &[PathBuf]) -> Result<()> {
        self.metadata.setup.invalidate_fingerprint();
        self.store_metadata()?;
        for cache in caches {
            self.delete_path_except_copies(cache)?;
        }
        self.delete_untracked_outputs(0)?;
        self.metadata.setup.ignored_outputs.clear();
        self.metadata.setup.remove_overwritten_outputs(self.root);
        self.store_metadata()
    }

    /// Deletes the untracked, unignored outputs of the commands from `first_index` on.
    fn delete_untracked_outputs(&self, first_index: usize) -> Result<()> {
        let setup = &self.metadata.setup;
        if setup.unignored_outputs.is_empty() {
            return Ok(());
        }
        for path in self.read_status()?.untracked {
            if setup.is_intact_output(self.root, &path)
                && setup.get_command_index(&to_path_key(&path)) >= first_index
            {
                files::remove_path(&self.root.join(path))?;
            }
        }
        Ok(())
    }

    pub(super) fn get_indexed_tree(&self) -> Result<TreeId> {
        match &self.metadata.indexed_tree {
            Some(tree) => Ok(tree.clone()),
            None => Ok(self
                .build_git_command(&["write-tree"])
                .read_trimmed_stdout()?
                .into()),
        }
    }

    /// Monitors each directory that has a tracked file, if the host supports monitoring.
    fn start_monitor(&self) -> Result<Option<AccessMonitor>> {
        let tracked = self.list_tracked_files()?;
        let parents = tracked.iter().flat_map(|path| path.ancestors().skip(1));
        let mut directories: BTreeSet<PathBuf> = parents.map(Path::to_owned).collect();
        directories.insert(PathBuf::new());
        directories.retain(|path| files::is_directory(&self.root.join(path)));
        let monitor = AccessMonitor::start_monitoring(self.root, directories);
        Ok(monitor
            .inspect_err(|error| tracing::debug!(%error, "setup is not monitored"))
            .ok())
    }

    /// Records the accesses and the outputs of the running command.
    fn finish_command(&mut self) -> Result<()> {
        let index = self.metadata.setup.monitored_commands.len();
        let command = self.metadata.setup.running_command.take();
        let accesses = command.and_then(|command| command.monitor?.stop_monitoring().ok());
        let is_monitored = accesses.is_some();
        if let Some(accesses) = accesses {
            let mut accesses_by_command: Vec<Accesses> = self.load_state(ACCESSES_FILE);
            accesses_by_command
                .resize_with(accesses_by_command.len().max(index + 1), Accesses::default);
            accesses_by_command[index].merge_accesses(accesses);
            self.store_state(ACCESSES_FILE, &accesses_by_command)?;
        }
        self.record_outputs(index)?;
        self.metadata.setup.monitored_commands.push(is_monitored);
        self.store_output_fingerprints()
    }

    fn record_outputs(&mut self, command_index: usize) -> Result<()> {
        let Some(ignored_before) = &self.metadata.setup.ignored_before else {
            return Ok(());
        };
        let ignored_before: BTreeSet<PathBuf> = ignored_before.iter().map(PathBuf::from).collect();
        let mut created = self.list_ignored_paths()?;
        created.retain(|path| !is_within(&ignored_before, path));
        let status = self.read_status()?;
        let mut unignored: Vec<(PathBuf, bool)> = Vec::new();
        let edited = status.tracked.into_iter().filter(|entry| entry.edited);
        unignored.extend(edited.map(|entry| (entry.path, true)));
        for path in status.untracked.iter().chain(&status.untracked_directories) {
            let file_paths = files::list_files_recursively(self.root, path)?;
            unignored.extend(file_paths.into_iter().map(|file| (file, false)));
        }

        // The checkout before setup has reverted the agent's edits in submodules.
        let submodule_edits = self.list_submodule_edits()?.into_iter();
        unignored.extend(submodule_edits.map(|path| (path, true)));

        self.record_setup_edits_to_copies();
        let root = self.root;
        let setup = &mut self.metadata.setup;
        setup.ignored_before = None;
        setup
            .ignored_outputs
            .retain(|name| files::path_exists(&root.join(name)));
        for name in filter_outermost_paths(&created).map(|path| to_path_key(path)) {
            setup.command_indexes.insert(name.clone(), command_index);
            setup.ignored_outputs.insert(name);
        }
        for (path, is_tracked) in unignored {
            // An earlier command that wrote the file must also run again if the file is
            // overwritten.
            let entry = setup.command_indexes.entry(to_path_key(&path));
            entry.or_insert(command_index);
            let output = SetupOutput {
                stamp: files::get_stamp(&root.join(&path)),
                content_digest: hash_content(&root.join(&path)),
                tracked: is_tracked,
            };
            setup.unignored_outputs.insert(to_path_key(&path), output);
        }
        Ok(())
    }
}
