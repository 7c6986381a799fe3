//! Creates a worktree, and maintains the links between its directory and its git registration.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::metadata::SlotState;
use super::paths::to_path_key;
use super::slot::SlotGuard;
use crate::base::id::{CommitId, compute_sha256};
use crate::infra::git::error::{Error, Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::files::resolve_git_dir;
use crate::infra::git::invocation::decode_path;
use crate::infra::git::mutex::lock_mutex;
use crate::infra::git::repo::Repo;

/// `git worktree add` reads every registration, and fails on a partially written one.
pub(super) static REGISTRATION_MUTEX: Mutex<()> = Mutex::new(());

/// The pool subdirectory in which a worktree is registered before the registration is redirected.
const STAGING_DIRECTORY: &str = "staging";

impl SlotGuard<'_> {
    /// Creates the worktree at `commit`. The slot's directory must be absent or have no unsaved
    /// changes.
    pub(super) fn create_worktree(&mut self, commit: &CommitId, layout: String) -> Result<()> {
        let tree = self.repo.get_tree(commit)?;
        self.pin_unreachable_head(&self.get_rescue_prefix(), None)?;
        self.delete_worktree()?;
        self.metadata.sparse_layout = layout;
        self.store_metadata()?;
        fs::create_dir_all(self.root).with_path(self.root)?;
        self.register_worktree(commit)?;
        self.link_filter_keys(self.repo.get_common_dir(), &self.get_git_dir())?;
        self.build_git_command(&["read-tree", "--reset", "-u", tree.as_str()])
            .run_command()?;
        self.metadata.indexed_tree = Some(tree.clone());
        self.finish_checkout(commit, &tree)?;
        self.store_metadata()
    }

    /// Deletes the worktree's directory and registration. Their content must already be saved.
    pub(super) fn delete_worktree(&mut self) -> Result<()> {
        *self.metadata = SlotState {
            owner: self.metadata.owner.take(),
            port: self.metadata.port,
            rescue_prefix: self.metadata.rescue_prefix.take(),
            ..SlotState::default()
        };
        self.store_metadata()?;
        super::trash::move_to_trash(&self.slot.pool, self.root)?;
        for name in ["index", "index.lock", "aside"] {
            files::remove_path(&self.slot.state_directory.join(name))?;
        }
        self.unregister_worktree()
    }

    /// Repairs the worktree's `.git` file and registration, so that git commands in it use this
    /// repository.
    pub(super) fn repair_git_link(&mut self) -> Result<()> {
        let Some((head, _)) = self
            .metadata
            .checked_out
            .clone()
            .filter(|_| self.is_present())
        else {
            return Err(Error::WorktreeDeleted(self.root.to_owned()));
        };
        // Only the pool writes the private index, so a lock on it is from a killed process.
        files::remove_path(&self.get_private_index_path().with_extension("lock"))?;
        if !self.is_registered() {
            self.unregister_worktree()?;
            self.register_worktree(&head)?;
            self.store_metadata()?;
        }
        self.link_filter_keys(self.repo.get_common_dir(), &self.get_git_dir())?;
        self.write_git_file(self.root, &self.get_git_dir())
    }

    /// Symlinks the keys of git-crypt and transcrypt into `git_dir`, where their filters read them.
    pub(super) fn link_filter_keys(&self, common_dir: &Path, git_dir: &Path) -> Result<()> {
        for name in ["git-crypt", "crypt"] {
            let keys = common_dir.join(name);
            let link = git_dir.join(name);
            if keys.is_dir() && !link.exists() {
                files::remove_path(&link)?;
                symlink(keys, &link).with_path(&link)?;
            }
        }
        Ok(())
    }

    pub(super) fn is_registered(&self) -> bool {
        let git_dir = self.get_git_dir();
        read_worktree_path(&git_dir).as_deref() == Some(self.root)
            && ["HEAD", "commondir"]
                .iter()
                .all(|name| git_dir.join(name).is_file())
    }

    /// Git registers only an empty directory, so this registers the staging directory and then
    /// redirects the registration to the worktree.
    fn register_worktree(&mut self, head: &CommitId) -> Result<()> {
        let _guard = lock_mutex(&REGISTRATION_MUTEX);
        let staging = self.get_staging_path();
        files::remove_path(&staging)?;
        let result = (self.repo)
            .build_git_command(&["worktree", "add", "--quiet", "--detach", "--no-checkout"])
            .args([staging.as_os_str(), head.as_str().as_ref()])
            .run_command();
        if result.is_err() {
            remove_incomplete_registrations(self.repo, &self.slot.pool)?;
        }
        result?;
        let name = resolve_git_dir(&staging)
            .file_name()
            .map(|name| to_path_key(name.as_ref()));
        self.metadata.registration = name.unwrap_or_default();
        self.write_git_file(self.root, &self.get_git_dir())?;
        let git_file = self.root.join(".git");
        let gitdir_content = [git_file.as_os_str().as_bytes(), b"\n"].concat();
        files::write_file(&self.get_git_dir().join("gitdir"), &gitdir_content)?;
        files::remove_path(&staging)
    }

    fn unregister_worktree(&self) -> Result<()> {
        let _guard = lock_mutex(&REGISTRATION_MUTEX);
        for (git_dir, directory) in list_registrations(self.repo)? {
            if directory == self.root || directory == self.get_staging_path() {
                self.rescue_unmanaged_submodules(&git_dir)?;
                files::remove_path(&git_dir)?;
            }
        }
        files::remove_path(&self.get_staging_path())
    }

    fn get_staging_path(&self) -> PathBuf {
        self.slot.pool.join(STAGING_DIRECTORY).join(&self.slot.name)
    }

    /// Points `directory/.git` at `git_dir`. A repository at that path is moved to the rescue
    /// directory.
    pub(super) fn write_git_file(&self, directory: &Path, git_dir: &Path) -> Result<()> {
        let git_file = directory.join(".git");
        let content = [b"gitdir: ", git_dir.as_os_str().as_bytes(), b"\n"].concat();
        if crate::base::fs::read_untrusted_file(&git_file)
            .is_ok_and(|current_content| current_content == content)
        {
            return Ok(());
        }
        if files::is_directory(&git_file) {
            self.move_to_rescue_directory(&git_file, Path::new(".git"))?;
        }
        files::remove_path(&git_file)?;
        fs::write(&git_file, content).with_path(&git_file)
    }
}

/// Removes the registrations left by a killed `git worktree add`. A partial one breaks every git
/// command that lists worktrees, including the user's. No registration may be in progress.
pub(super) fn remove_incomplete_registrations(repo: &Repo, pool: &Path) -> Result<()> {
    let mut registrations = list_registrations(repo)?;
    registrations.retain(|(_, directory)| directory.starts_with(pool.join(STAGING_DIRECTORY)));
    registrations
        .iter()
        .try_for_each(|(git_dir, _)| files::remove_path(git_dir))
}

/// The git directory and the path of each linked worktree of `repo`.
pub(super) fn list_registrations(repo: &Repo) -> Result<Vec<(PathBuf, PathBuf)>> {
    let git_dirs = files::list_children(&repo.get_common_dir().join("worktrees"))?;
    Ok(git_dirs
        .into_iter()
        .filter_map(|git_dir| read_worktree_path(&git_dir).map(|directory| (git_dir, directory)))
        .collect())
}

fn read_worktree_path(git_dir: &Path) -> Option<PathBuf> {
    let git_file = decode_path(fs::read(git_dir.join("gitdir")).ok()?.trim_ascii_end());
    Some(git_file.parent()?.to_owned())
}

/// A digest of the checkout's sparse settings. Git copies them to a worktree only on creation.
pub(super) fn hash_sparse_layout(repo: &Repo) -> String {
    let git_dir = resolve_git_dir(repo.get_checkout());
    let settings = ["info/sparse-checkout", "config.worktree"]
        .map(|name| fs::read(git_dir.join(name)).unwrap_or_default());
    compute_sha256(&settings.join(&0))
}
