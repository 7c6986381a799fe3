//! Finds the first setup command whose result is out of date.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::inputs::{
    affects_installation, affects_monitored_command, has_build_hook, is_install_command,
};
use crate::base::id::TreeId;
use crate::infra::git::error::{Error, Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::pool::metadata::access_monitor::Accesses;
use crate::infra::git::pool::metadata::manifests::is_manifest;
use crate::infra::git::pool::metadata::setup::{ACCESSES_FILE, digest_commands};
use crate::infra::git::pool::slot::SlotGuard;
use crate::infra::git::status::{RawDiffEntry, parse_raw_diff, read_paths};

impl SlotGuard<'_> {
    /// The index of the first of `commands` that must run again. Deletes the outputs that a
    /// second run might leave stale.
    pub(super) fn invalidate_stale_commands(
        &mut self,
        commands: &[String],
    ) -> Result<Option<usize>> {
        let mut stale_outputs = self.find_edited_outputs();
        let setup = &self.metadata.setup;
        let mut indexes = Vec::from_iter(setup.first_stale_index);
        indexes.extend(
            stale_outputs
                .iter()
                .map(|name| setup.get_command_index(name)),
        );
        if setup.fingerprint != Some(digest_commands(commands)) {
            indexes.push(0);
        }

        let changes = self.diff_since_setup()?;
        let (manifests, sources): (Vec<_>, Vec<_>) =
            (changes.iter().flatten()).partition(|change| is_manifest(&change.path));
        if changes.is_none() || !manifests.is_empty() {
            indexes.push(0);
        }
        if let Some(index) = self.find_affected_command(commands, &sources)? {
            indexes.push(index);
            stale_outputs.extend(self.find_disposable_outputs(index)?);
            self.delete_untracked_outputs(index)?;
            self.touch_python_manifests()?;
        }
        let first_index = indexes.into_iter().min();
        if let Some(index) = first_index {
            self.metadata.setup.monitored_commands.truncate(index);
            self.metadata.setup.invalidate_fingerprint();
            self.store_metadata()?;
            self.delete_outputs(&stale_outputs)?;
        }
        Ok(first_index)
    }

    /// The diff from the tree that setup last ran on, or `None` if that tree is unavailable.
    fn diff_since_setup(&self) -> Result<Option<Vec<RawDiffEntry>>> {
        let Some(old_tree) = &self.metadata.setup.tree else {
            return Ok(None);
        };
        match self.diff_trees(old_tree, &self.get_indexed_tree()?) {
            // Git has garbage-collected `old_tree`.
            Err(Error::Failed { .. }) => Ok(None),
            changes => changes.map(Some),
        }
    }

    pub(crate) fn diff_trees(&self, from: &TreeId, to: &TreeId) -> Result<Vec<RawDiffEntry>> {
        if from == to {
            return Ok(Vec::new());
        }
        let diff =
            self.build_git_command(&["diff-tree", "-r", "--raw", "-z", "--ignore-submodules=none"]);
        Ok(parse_raw_diff(&diff.args([from.as_str(), to.as_str()]).read_stdout()?).0)
    }

    fn find_affected_command(
        &self,
        commands: &[String],
        changes: &[&RawDiffEntry],
    ) -> Result<Option<usize>> {
        if changes.is_empty() {
            return Ok(None);
        }
        let accesses: Vec<Accesses> = self.load_state(ACCESSES_FILE);
        let runs = commands.iter().zip(&self.metadata.setup.monitored_commands);
        for (index, (command, is_monitored)) in runs.enumerate() {
            let is_affected = match accesses.get(index).filter(|_| *is_monitored) {
                Some(accesses) => {
                    affects_monitored_command(self.root, command, accesses, changes)
                        && (affects_installation(accesses, changes)
                            || !self.is_plain_installation(command)?)
                }
                None => !self.is_plain_installation(command)?,
            };
            if is_affected {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Whether `command` installs dependencies, and builds nothing from the project's sources.
    fn is_plain_installation(&self, command: &str) -> Result<bool> {
        let has_hook = |path: &PathBuf| has_build_hook(&self.root.join(path));
        Ok(is_install_command(command) && !self.list_tracked_files()?.iter().any(has_hook))
    }

    /// uv rebuilds a project only if its `pyproject.toml` is newer than the cached build.
    fn touch_python_manifests(&self) -> Result<()> {
        let is_python_manifest = |path: &Path| {
            path.ends_with("pyproject.toml")
                && files::find_blocking_ancestor(self.root, path).is_none()
                && (self.root.join(path).symlink_metadata())
                    .is_ok_and(|metadata| metadata.is_file())
        };
        for path in self.list_tracked_files()? {
            if is_python_manifest(&path) {
                let path = self.root.join(path);
                File::open(&path)
                    .and_then(|file| file.set_modified(SystemTime::now()))
                    .with_path(&path)?;
            }
        }
        Ok(())
    }

    pub(crate) fn list_tracked_files(&self) -> Result<Vec<PathBuf>> {
        read_paths(self.build_git_command(&["ls-files", "-z"]))
    }
}
