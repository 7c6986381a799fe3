//! A temporary git directory that replaces a worktree's own for a hook or a sandboxed program.
//!
//! It shares the repository's objects, refs and config, and has a private index, HEAD and store for
//! new objects. `git add` therefore works in the sandbox while the repository is read-only, and
//! cantata's git commands never read config from this directory.

mod mount_point;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::slot::SlotGuard;
use super::worktree::Worktree;
use crate::base::id::{CommitId, compute_sha256};
use crate::infra::git::config::quote_value;
use crate::infra::git::error::{Error, Result, WithPath};
use crate::infra::git::files;
use crate::infra::git::files::resolve_git_dir;
use crate::infra::git::invocation::decode_text;
use crate::infra::git::status::{RawDiffEntry, parse_raw_diff};
use crate::infra::process::sandbox::replace_prefix;

const VISIBLE_REFS: [&str; 3] = ["refs/heads", "refs/tags", "refs/remotes"];

/// Signing is disabled, since commits in this directory are discarded. The index is read from
/// outside, so it must not be split. The untracked cache records the worktree's path; with
/// `untrackedCache`, git rebuilds it at another path instead of printing a warning.
const CONFIG_OVERRIDES: &[u8] = b"[commit]\ngpgSign = false\n\
    [core]\nsplitIndex = false\nuntrackedCache = true\nlogAllRefUpdates = true\n";

#[derive(Clone)]
pub struct IsolatedGitDirectory {
    pub git_dir: PathBuf,
    /// A symlink to the user's checkout, through which this directory refers to the repository. If
    /// a worktree is mounted over the checkout, the repository is mounted below this path.
    pub checkout_alias: PathBuf,
    /// The worktree's `.git` files, each with the file that replaces it.
    pub git_files: Vec<(PathBuf, PathBuf)>,
    /// The files that git's config is read from.
    pub config_files: Vec<PathBuf>,
}

/// The kind of program that uses an isolated git directory.
#[derive(Clone, Copy)]
pub(super) enum GitDirectoryConsumer<'a> {
    /// An agent, a setup command or a check. `git stash` is unavailable, since stashed changes
    /// would be lost.
    Program,
    /// Commit hooks, with the branch that HEAD names. All refs are private copies, and there is a
    /// stash, in which hooks such as lint-staged store a backup.
    Hooks { branch: Option<&'a str> },
}

impl Worktree {
    /// Creates an isolated git directory, replacing the previous one.
    pub fn create_isolated_git_directory(&self) -> Result<IsolatedGitDirectory> {
        self.lock_slot()?
            .create_isolated_git_directory(GitDirectoryConsumer::Program)
    }

    /// The worktree's `.git` files, each with a replacement that resolves to the same git directory
    /// when the checkout is at `checkout_alias`.
    pub fn relocate_git_files(&self, checkout_alias: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
        let guard = self.lock_slot()?;
        let git_dir = guard.relocate_path(&guard.get_git_dir(), checkout_alias);
        guard.write_git_files("shell-links", &git_dir, checkout_alias)
    }
}

impl SlotGuard<'_> {
    pub(super) fn create_isolated_git_directory(
        &self,
        consumer: GitDirectoryConsumer,
    ) -> Result<IsolatedGitDirectory> {
        let Some((head, _)) = &self.metadata.checked_out else {
            return Err(Error::WorktreeDeleted(self.root.to_owned()));
        };
        let checkout = self.repo.get_checkout();
        let isolated_dir = self.slot.state_directory.join("git");
        files::remove_path(&isolated_dir)?;
        // All worktrees have one alias, so that a cache which records it is valid in each.
        let checkout_digest = compute_sha256(checkout.as_os_str().as_bytes());
        let alias = self
            .slot
            .pool
            .join(format!("checkout-{checkout_digest:.8}"));
        if let Err(error) = symlink(checkout, &alias)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error).with_path(&alias);
        }
        let common_dir = self.relocate_path(self.repo.get_common_dir(), &alias);
        let worktree_git_dir = self.relocate_path(&self.get_git_dir(), &alias);
        let write_parts = |name: &str, parts: &[&[u8]]| {
            files::write_file(&isolated_dir.join(name), &parts.concat())
        };
        let symlink_shared_path = |from: &Path, name: &str| {
            let to = isolated_dir.join(name);
            files::create_parent(&to)?;
            symlink(from.join(name), &to).with_path(&to)
        };
        let detached_head = format!("{head}\n");
        if let GitDirectoryConsumer::Hooks { branch: Some(name) } = consumer {
            write_parts("HEAD", &[b"ref: refs/heads/", name.as_bytes(), b"\n"])?;
            write_parts(&format!("refs/heads/{name}"), &[detached_head.as_bytes()])?;
        } else {
            write_parts("HEAD", &[detached_head.as_bytes()])?;
        }
        let objects = common_dir.join("objects");
        write_parts("objects/info/alternates", &[objects.as_os_str().as_bytes()])?;
        let user_config = self.repo.read_config()?;
        let config: [&[u8]; 10] = [
            b"[include]\npath = ",
            &quote_value(common_dir.join("config").as_os_str().as_bytes()),
            b"\npath = ",
            &quote_value(
                worktree_git_dir
                    .join("config.worktree")
                    .as_os_str()
                    .as_bytes(),
            ),
            b"\n",
            &user_config.format_conditional_entries(),
            CONFIG_OVERRIDES,
            b"[core]\nrepositoryFormatVersion = 1\nbare = false\nfsmonitor = false\n",
            b"[gc]\nauto = 0\n[maintenance]\nauto = false\n[extensions]\nobjectFormat = ",
            &[head.get_object_format().as_bytes(), b"\n"].concat(),
        ];
        write_parts("config", &config)?;
        for name in ["hooks", "shallow", "info/exclude", "info/attributes"] {
            symlink_shared_path(&common_dir, name)?;
        }
        self.link_filter_keys(&common_dir, &isolated_dir)?;
        for name in ["modules", "info/sparse-checkout"] {
            symlink_shared_path(&worktree_git_dir, name)?;
        }
        // A private `packed-refs` file works with reftable, and remains valid after
        // `git pack-refs`.
        let mut refs = (self.repo)
            .build_git_command(&["for-each-ref", "--format=%(objectname) %(refname)"])
            .args(VISIBLE_REFS)
            .read_stdout()?;
        let refs_directory = isolated_dir.join("refs");
        match consumer {
            GitDirectoryConsumer::Hooks { .. } => {
                fs::create_dir_all(&refs_directory).with_path(&refs_directory)?
            }
            GitDirectoryConsumer::Program if common_dir.join("reftable").exists() => {
                fs::create_dir(&refs_directory).with_path(&refs_directory)?;
                // Git cannot create `refs/stash` if it is a directory prefix of another ref.
                refs.extend(format!("{head} refs/stash/unavailable\n").bytes());
            }
            GitDirectoryConsumer::Program => {
                symlink_shared_path(&common_dir, "refs")?;
                // Git refuses to switch to a branch that is checked out elsewhere, as without
                // isolation.
                let checkout_registration = isolated_dir.join("worktrees/checkout");
                copy_file_if_present(
                    &resolve_git_dir(checkout).join("HEAD"),
                    &checkout_registration.join("HEAD"),
                )?;
                files::write_file(&checkout_registration.join("commondir"), b"../..\n")?;
                let dot_git = alias.join(".git");
                files::write_file(
                    &checkout_registration.join("gitdir"),
                    dot_git.as_os_str().as_bytes(),
                )?;
            }
        }
        write_parts("packed-refs", &[&refs])?;
        copy_file_if_present(&worktree_git_dir.join("index"), &isolated_dir.join("index"))?;
        let config_files = user_config.list_files().into_iter();
        Ok(IsolatedGitDirectory {
            git_files: self.write_git_files("git-links", &isolated_dir, &alias)?,
            config_files: config_files.map(|file| checkout.join(file)).collect(),
            git_dir: isolated_dir,
            checkout_alias: alias,
        })
    }

    /// `path` expressed through `checkout_alias`, if it is in the checkout.
    fn relocate_path(&self, path: &Path, checkout_alias: &Path) -> PathBuf {
        replace_prefix(path, self.repo.get_checkout(), checkout_alias).unwrap_or(path.to_owned())
    }

    /// Writes, in the state directory's `directory_name`, a replacement for the worktree's `.git`
    /// file that names `git_dir`, and one for each submodule's.
    fn write_git_files(
        &self,
        directory_name: &str,
        git_dir: &Path,
        checkout_alias: &Path,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let submodules = self.metadata.submodules.iter().filter_map(|name| {
            let git_file = Path::new(name).join(".git");
            let is_regular = (self.root.join(&git_file).symlink_metadata())
                .is_ok_and(|metadata| metadata.is_file());
            (is_regular && files::find_blocking_ancestor(self.root, &git_file).is_none()).then(
                || {
                    let git_dir = resolve_git_dir(&self.root.join(name));
                    (git_file, self.relocate_path(&git_dir, checkout_alias))
                },
            )
        });
        let root_entry = [(".git".into(), git_dir.to_owned())].into_iter();
        let directory = self.slot.state_directory.join(directory_name);
        (root_entry.chain(submodules).enumerate())
            .map(|(index, (git_file, git_dir))| {
                let replacement = directory.join(index.to_string());
                let line = [b"gitdir: ", git_dir.as_os_str().as_bytes(), b"\n"];
                files::write_file(&replacement, &line.concat())?;
                Ok((self.root.join(git_file), replacement))
            })
            .collect()
    }

    /// Imports the commits that were created in the last isolated git directory and became
    /// unreachable through a checkout or a reset. Git rehashes each imported object.
    pub(super) fn import_unreachable_commits(&self) -> Result<Vec<CommitId>> {
        let isolated_dir = self.slot.state_directory.join("git");
        let reflog = isolated_dir.join("logs/HEAD");
        let Some((checked_out, _)) = self
            .metadata
            .checked_out
            .as_ref()
            .filter(|_| reflog.is_file())
        else {
            return Ok(Vec::new());
        };
        let unreachable_commits = find_unreachable_commits(&decode_text(
            &crate::base::fs::read_untrusted_file(&reflog).with_path(&reflog)?,
        ));
        if !unreachable_commits.is_empty() {
            let tips: String = unreachable_commits
                .iter()
                .map(|tip| format!("{tip}\n"))
                .collect();
            let pack = (self.repo)
                .build_git_command(&["pack-objects", "--quiet", "--revs", "--stdout"])
                .env(
                    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                    isolated_dir.join("objects"),
                )
                .with_input(format!("{tips}^{checked_out}\n"))
                .read_stdout()?;
            let unpack = self
                .repo
                .build_git_command(&["unpack-objects", "-q", "--strict"]);
            unpack.with_input(pack).run_command()?;
        }
        Ok(unreachable_commits)
    }

    /// The index of the last isolated git directory. `checkout_tree` removes it, since it describes
    /// the previous tree.
    pub(super) fn get_isolated_index_path(&self) -> PathBuf {
        self.slot.state_directory.join("git/index")
    }

    /// The diff from the checked-out tree to the isolated git directory's index.
    pub(super) fn diff_isolated_index(&self) -> Result<Vec<RawDiffEntry>> {
        let index = self.get_isolated_index_path();
        let get_mtime = |file: &Path| {
            file.metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        };
        let is_used =
            index.is_file() && get_mtime(&index) != get_mtime(&self.get_git_dir().join("index"));
        let Some((_, checked_out)) = self.metadata.checked_out.as_ref().filter(|_| is_used) else {
            return Ok(Vec::new());
        };
        let diff = self
            .build_index_diff(checked_out)
            .env(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                index.with_file_name("objects"),
            )
            .env("GIT_INDEX_FILE", index);
        Ok(parse_raw_diff(&diff.read_stdout()?).0)
    }

    /// Stages in the worktree's index the paths that are staged in the isolated index. Content is
    /// read from the files, since the isolated objects are untrusted.
    pub(super) fn apply_isolated_index(&self) -> Result<()> {
        let staged = self.diff_isolated_index()?.into_iter();
        let (deleted, others): (Vec<_>, _) = staged.partition(|entry| entry.kind == 'D');
        for (entries, options) in [
            (deleted, &["--force-remove"][..]),
            (others, &["--add", "--remove", "--replace"]),
        ] {
            if !entries.is_empty() {
                self.build_worktree_git_command(&["update-index"])
                    .args(options)
                    .args(["-z", "--stdin"])
                    .with_input_paths(entries.into_iter().map(|entry| entry.path))
                    .run_command()?;
            }
        }
        Ok(())
    }
}

/// The commits that `reflog` records as created, and from which HEAD moved other than by a new
/// commit.
fn find_unreachable_commits(reflog: &str) -> Vec<CommitId> {
    let entries: Vec<(&str, &str)> = (reflog.lines())
        .filter_map(|line| Some((line.split(' ').nth(1)?, line.split_once('\t')?.1)))
        .filter(|(commit, _)| commit.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .collect();
    let mut created = None;
    let mut unreachable = Vec::new();
    for (commit, action) in entries {
        if action.starts_with("commit") {
            created = Some(commit);
        } else {
            unreachable.extend(
                created
                    .take_if(|created| *created != commit)
                    .map(CommitId::from),
            );
        }
    }
    unreachable
}

fn copy_file_if_present(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        files::copy_file_with_mtime(from, to)
    } else {
        Ok(())
    }
}
