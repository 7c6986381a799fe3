//! Synchronizes a worktree with a remote copy in both directions, as git packs.
//!
//! A separate git directory stores every file unfiltered, including ignored files. An ignored
//! directory is not transferred: an empty local directory represents it, so that the pool manages
//! caches as for any other worktree.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::worktree::Worktree;
use crate::base::id::{CommitId, TreeId};
use crate::infra::git::error::{Error, Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::invocation::{GitCommand, join_paths, split_paths};
use crate::infra::git::status::{LIST_IGNORED_ARGS, read_paths};
use crate::infra::process::ProcessSpawner;

/// The worktree state that another process needs to synchronize it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SyncSource {
    pub root: PathBuf,
    pub head: CommitId,
    /// The tree in the index.
    pub staged: TreeId,
    git_dir: PathBuf,
    objects: PathBuf,
    copies: Vec<PathBuf>,
}

impl Worktree {
    pub fn create_sync_source(&self) -> Result<SyncSource> {
        let mut guard = self.lock_slot()?;
        guard.metadata.setup.discard_monitor();
        let checked_out = guard.metadata.checked_out.clone();
        let (head, staged) =
            checked_out.ok_or_else(|| Error::WorktreeDeleted(guard.root.to_owned()))?;
        Ok(SyncSource {
            root: guard.root.to_owned(),
            head,
            staged,
            git_dir: guard.get_git_dir(),
            objects: guard.repo.get_common_dir().join("objects"),
            copies: guard.metadata.copies.keys().map(PathBuf::from).collect(),
        })
    }
}

/// The synchronization state. It records the remote copy's objects, so it must live as long as the
/// copy.
pub struct WorktreeSync {
    spawner: ProcessSpawner,
    dir: PathBuf,
    source: SyncSource,
}

/// The data that updates the remote copy.
pub struct SyncPack {
    pub tree: TreeId,
    pub pack: PathBuf,
    /// The remote copy's ignored directories that have been deleted locally, each NUL-terminated.
    pub deleted_directories: Vec<u8>,
}

impl WorktreeSync {
    /// The attributes that disable all content conversion.
    pub const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding";

    pub fn open_directory(
        spawner: ProcessSpawner,
        dir: PathBuf,
        source: SyncSource,
    ) -> Result<Self> {
        if !dir.join("info/attributes").exists() {
            let format = format!("--object-format={}", source.head.get_object_format());
            let init_args = ["init", "--quiet", "--bare", "--template=", &format];
            GitCommand::new(&spawner, Path::new("/"), &init_args)
                .args([&dir])
                .run_command()?;
            let objects = source.objects.as_os_str().as_bytes();
            files::write_file(&dir.join("objects/info/alternates"), objects)?;
            files::write_file(&dir.join("info/attributes"), Self::ATTRIBUTES.as_bytes())?;
        }
        Ok(Self {
            spawner,
            dir,
            source,
        })
    }

    /// Packs the current worktree and its HEAD, without history or the objects that the remote copy
    /// has.
    pub fn create_pack(&self) -> Result<SyncPack> {
        let SyncSource { head, staged, .. } = &self.source;
        self.build_git_command(&["add", "--update"]).run_command()?;
        let add_args = ["update-index", "--add", "--replace", "-z", "--stdin"];
        self.build_git_command(&add_args)
            .with_input_paths(self.list_files()?)
            .run_command()?;
        let tree = TreeId::from(
            self.build_git_command(&["write-tree"])
                .read_trimmed_stdout()?,
        );

        let remote_objects = String::from_utf8_lossy(&self.read_state_file("had")).into_owned();
        let revisions =
            format!("--shallow {head}\n{head}\n{staged}\n{tree}\n--not\n{remote_objects}");
        let pack_directory = self.dir.join("outbound");
        files::remove_path(&pack_directory)?;
        fs::create_dir(&pack_directory).with_path(&pack_directory)?;
        // A partial clone lacks the files that are not checked out.
        let pack_args = ["pack-objects", "--quiet", "--revs", "--missing=allow-any"];
        let pack_hash = (self.build_git_command(&pack_args).args(["--window=0"]))
            .args([pack_directory.join("p")])
            .with_input(revisions)
            .read_trimmed_stdout()?;

        let directories = self.read_state_file("folders");
        let is_deleted =
            |directory: &PathBuf| !files::is_directory(&self.source.root.join(directory));
        Ok(SyncPack {
            tree,
            pack: pack_directory.join(format!("p-{pack_hash}.pack")),
            deleted_directories: join_paths(split_paths(&directories).filter(is_deleted)),
        })
    }

    /// A new path at which to store a pack from the remote copy for [`apply_pack`](Self::apply_pack).
    pub fn generate_inbound_pack_path(&self) -> PathBuf {
        let name = format!("pack-{}.pack", uuid::Uuid::new_v4().simple());
        self.dir.join("objects/pack").join(name)
    }

    /// Updates the worktree from the tree `from` to `to`, and records the remote copy's ignored
    /// `directories`. `pack` is untrusted, so git rehashes each object.
    pub fn apply_pack(
        &self,
        from: &TreeId,
        to: &TreeId,
        pack: &Path,
        directories: &[u8],
    ) -> Result<()> {
        if from != to {
            self.build_git_command(&["index-pack"])
                .args([pack])
                .run_command()?;
            let trees = [from.as_str(), to.as_str()];
            let read_tree_args = ["read-tree", "--reset", "-u", "--end-of-options"];
            self.build_git_command(&read_tree_args)
                .args(trees)
                .run_command()?;
        }
        let root = &self.source.root;
        let is_inside = |path: &PathBuf| self.is_inside_worktree(path);
        let directories: BTreeSet<PathBuf> = split_paths(directories).filter(is_inside).collect();
        let previous_directories: BTreeSet<PathBuf> =
            split_paths(&self.read_state_file("folders")).collect();
        for directory in previous_directories.iter().rev() {
            if !directories.contains(directory) && is_inside(directory) {
                // A non-empty directory is not a placeholder, and its removal fails.
                let _ = fs::remove_dir(root.join(directory));
            }
        }
        for directory in directories.iter().map(|directory| root.join(directory)) {
            if !files::path_exists(&directory) {
                fs::create_dir_all(&directory).with_path(&directory)?;
            }
        }
        let SyncSource { head, staged, .. } = &self.source;
        let remote_objects = format!("{head}^{{tree}}\n{staged}\n{to}\n");
        files::write_file(&self.dir.join("had"), remote_objects.as_bytes())?;
        files::write_file(&self.dir.join("folders"), &join_paths(directories))
    }

    /// Adds the NUL-terminated `paths`, which the remote copy tracks, to the worktree's index.
    pub fn stage_paths(&self, paths: &[u8]) -> Result<()> {
        let SyncSource { root, git_dir, .. } = &self.source;
        let is_file = |path: &PathBuf| self.is_inside_worktree(path) && root.join(path).is_file();
        GitCommand::new(&self.spawner, root, &["update-index", "--add", "--replace"])
            .args(["--info-only", "-z", "--stdin"])
            .with_repository(git_dir, root)
            .with_input_paths(split_paths(paths).filter(is_file))
            .run_command()
    }

    fn is_inside_worktree(&self, path: &Path) -> bool {
        let is_normal = |component| matches!(component, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
        path.components().all(is_normal)
            && files::find_blocking_ancestor(&self.source.root, path).is_none()
    }

    /// Every file of the worktree, except for those in ignored directories.
    fn list_files(&self) -> Result<Vec<PathBuf>> {
        let SyncSource { root, git_dir, .. } = &self.source;
        let list_paths = |args: &[&str]| -> Result<Vec<PathBuf>> {
            read_paths(GitCommand::new(&self.spawner, root, args).with_repository(git_dir, root))
        };
        let mut paths = list_paths(&["ls-files", "-z", "--recurse-submodules"])?;
        // For a nested repository, git lists only the directory.
        for path in list_paths(&["ls-files", "-z", "--others", "--exclude-standard"])? {
            paths.extend(files::list_files_recursively(root, &path)?);
        }
        paths.extend(list_paths(LIST_IGNORED_ARGS)?);
        paths.extend(self.source.copies.iter().cloned());
        paths.retain(|path| {
            let metadata = root.join(path).symlink_metadata();
            metadata.is_ok_and(|metadata| metadata.is_file() || metadata.is_symlink())
                && path.iter().all(|name| name != ".git")
                && files::find_blocking_ancestor(root, path).is_none()
        });
        Ok(paths)
    }

    fn read_state_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.dir.join(name)).unwrap_or_default()
    }

    fn build_git_command(&self, args: &[&str]) -> GitCommand<'_> {
        let git = GitCommand::new(&self.spawner, &self.source.root, args);
        (git.with_repository(&self.dir, &self.source.root))
            .with_settings(&["core.sparseCheckout=false", "pack.packSizeLimit=0"])
    }
}
