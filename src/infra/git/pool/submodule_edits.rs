//! The changes in submodules that a snapshot cannot contain.

use std::path::{Path, PathBuf};

use super::omissions::{Omission, OmissionCause};
use super::paths::to_path_key;
use super::slot::SlotGuard;
use crate::base::id::{CommitId, TreeId};
use crate::infra::git::commits::ScratchIndex;
use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::files::resolve_git_dir;
use crate::infra::git::status::{GITLINK, GitStatus, STATUS_ARGS, parse_raw_diff, read_paths};

impl SlotGuard<'_> {
    /// Backs up the uncommitted edits in submodules, except for those that setup made.
    pub(super) fn back_up_submodule_edits(&mut self) -> Result<Vec<Omission>> {
        let mut omissions = Vec::new();
        for path in self.list_submodule_edits()? {
            if !self.metadata.setup.is_intact_output(self.root, &path) {
                omissions.push(Omission {
                    backup: self.back_up_file(&path)?,
                    path,
                    cause: OmissionCause::SubmoduleEdit,
                });
            }
        }
        Ok(omissions)
    }

    /// The files in submodules that are new, edited or deleted.
    pub(super) fn list_submodule_edits(&mut self) -> Result<Vec<PathBuf>> {
        let mut edited = Vec::new();
        let mut untracked = Vec::new();
        for name in self.metadata.submodules.iter().map(Path::new) {
            if !files::is_directory(&self.root.join(name)) || !self.get_module_dir(name).exists() {
                continue;
            }
            let status = self.build_submodule_git_command(name, STATUS_ARGS);
            let status =
                GitStatus::from_command(status.args(["-uall", "--ignore-submodules=dirty"]))?;
            for entry in status.tracked {
                let path = name.join(entry.path);
                if entry.disk_mode == GITLINK {
                    self.export_submodule_commit(&path)?;
                }
                edited.push(path);
            }
            let new_paths = status
                .untracked
                .into_iter()
                .chain(status.untracked_directories);
            untracked.extend(new_paths.map(|path| name.join(path)));
        }
        for (name, commit) in self.list_uninitialized_submodules()? {
            if !files::path_exists(&self.root.join(&name).join(".git")) {
                untracked.push(name);
                continue;
            }
            let paths = self.diff_unmanaged_submodule(&name, &commit, &["--others"]);
            let paths = paths.unwrap_or_else(|_| vec![name.clone()]);
            if !paths.is_empty() {
                self.metadata.nested_repositories.insert(to_path_key(&name));
            }
            edited.extend(paths);
        }
        let mut new_files = Vec::new();
        for path in untracked {
            new_files.extend(files::list_files_recursively(self.root, &path)?);
        }
        // A file that the superproject would ignore is treated as a build artifact.
        let artifacts = self.select_ignored_paths(&new_files)?;
        edited.extend(
            new_files
                .into_iter()
                .filter(|path| !artifacts.contains(path)),
        );
        Ok(edited)
    }

    /// The tracked files that differ from their submodule's commit in the private index.
    pub(super) fn diff_tracked_submodule_files(&self) -> Result<Vec<PathBuf>> {
        let mut edited = Vec::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(parent) = pending.pop() {
            for (name, commit) in self.list_gitlinks(&parent)? {
                if self.metadata.submodules.contains(&to_path_key(&name)) {
                    let args = [
                        "diff",
                        "--name-only",
                        "-z",
                        "--no-renames",
                        "--ignore-submodules",
                    ];
                    let diff = self.build_submodule_git_command(&name, &args);
                    let paths: Vec<PathBuf> = read_paths(diff.args([&commit, "--"]))?;
                    edited.extend(paths.into_iter().map(|path| name.join(path)));
                    pending.push(name);
                } else if files::path_exists(&self.root.join(&name).join(".git"))
                    && files::find_blocking_ancestor(self.root, &name).is_none()
                {
                    let paths = self.diff_unmanaged_submodule(&name, &commit, &[]);
                    edited.extend(paths.unwrap_or_else(|_| vec![name]));
                }
            }
        }
        Ok(edited)
    }

    /// Whether no submodule has an edited, new or ignored file.
    pub(super) fn are_submodules_pristine(&self) -> Result<bool> {
        for name in self.metadata.submodules.iter().map(Path::new) {
            let args = ["status", "--porcelain", "--ignored", "--ignore-submodules"];
            if !self
                .build_submodule_git_command(name, &args)
                .read_stdout()?
                .is_empty()
            {
                return Ok(false);
            }
        }
        let mut uninitialized = self.list_uninitialized_submodules()?.into_iter();
        Ok(uninitialized.all(|(name, _)| files::is_empty_directory_tree(&self.root.join(name))))
    }

    /// The submodules that `tree` moves to a commit which no remote is known to have.
    pub(super) fn find_unpushed_commits(
        &self,
        base: &CommitId,
        tree: &TreeId,
    ) -> Result<Vec<Omission>> {
        if self.metadata.submodules.is_empty() && self.metadata.nested_repositories.is_empty() {
            return Ok(Vec::new());
        }
        let diff =
            self.build_git_command(&["diff-tree", "-r", "--raw", "-z", "--ignore-submodules=none"]);
        let (mut changes, _) =
            parse_raw_diff(&diff.args([base.as_str(), tree.as_str()]).read_stdout()?);
        changes.retain(|change| {
            let root = if self
                .metadata
                .submodules
                .contains(&to_path_key(&change.path))
            {
                self.repo.get_checkout()
            } else {
                self.root
            };
            let is_pushed = || {
                (self
                    .repo
                    .build_git_command(&["rev-list", "-1", &change.new_object]))
                .args(["--not", "--remotes", "--tags", "--"])
                .env("GIT_DIR", resolve_git_dir(&root.join(&change.path)))
                // An agent may have written the config, which must not start a fetch.
                .env("GIT_ALLOW_PROTOCOL", "")
                .read_trimmed_stdout()
                .is_ok_and(|commit| commit.is_empty())
            };
            change.new_mode == GITLINK && !is_pushed()
        });
        let omissions = changes.into_iter().map(|change| Omission {
            path: change.path,
            cause: OmissionCause::UnpushedCommit(change.new_object.into()),
            backup: None,
        });
        Ok(omissions.collect())
    }

    /// Whether `path` is inside a submodule that the pool checked out or that the agent added.
    pub(super) fn is_in_submodule(&self, path: &Path) -> bool {
        let metadata = &self.metadata;
        (path.ancestors().map(to_path_key)).any(|name| {
            metadata.submodules.contains(&name) || metadata.nested_repositories.contains(&name)
        })
    }

    /// Moves the files that were written into an uninitialized submodule out of the worktree.
    pub(super) fn rescue_files_in_empty_submodules(&mut self) -> Result<()> {
        for (name, _) in self.list_uninitialized_submodules()? {
            if files::path_exists(&self.root.join(&name).join(".git")) {
                continue;
            }
            for path in files::list_files_recursively(self.root, &name)? {
                if !self.is_excluded(&path) {
                    self.move_to_rescue_directory(&self.root.join(&path), &path)?;
                    self.metadata.omissions.reported.remove(&to_path_key(&path));
                }
            }
        }
        Ok(())
    }

    /// The submodules that the pool has not checked out, each with its commit.
    fn list_uninitialized_submodules(&self) -> Result<Vec<(PathBuf, String)>> {
        let mut submodules = self.list_gitlinks(Path::new(""))?;
        submodules.retain(|(name, _)| {
            !self.metadata.submodules.contains(&to_path_key(name))
                && files::is_directory(&self.root.join(name))
                && files::find_blocking_ancestor(self.root, name).is_none()
        });
        Ok(submodules)
    }

    /// The paths that differ from `commit` in the submodule `name`, which the pool did not check
    /// out. Only its objects are read, since an agent may have written its config.
    fn diff_unmanaged_submodule(
        &self,
        name: &Path,
        commit: &str,
        ls_files_options: &[&str],
    ) -> Result<Vec<PathBuf>> {
        let directory = self.root.join(name);
        let index = ScratchIndex::new(self.repo)?;
        let objects = resolve_git_dir(&directory).join("objects");
        let git = |args: &[&str]| {
            (self.repo.build_git_command_in(&directory, args))
                .with_repository(&self.get_git_dir(), &directory)
                .with_settings(&["core.sparseCheckout=false", "core.splitIndex=false"])
                .env("GIT_INDEX_FILE", index.get_path())
                .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &objects)
        };
        git(&["read-tree", commit]).run_command()?;
        let listing = git(&["ls-files", "-z", "--modified", "--exclude-standard"]);
        let paths: Vec<PathBuf> = read_paths(listing.args(ls_files_options))?;
        Ok(paths.into_iter().map(|path| name.join(path)).collect())
    }
}
