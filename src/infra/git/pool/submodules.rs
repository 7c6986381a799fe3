//! Submodules, which a worktree clones from their repositories in the user's checkout.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::paths::to_path_key;
use super::slot::SlotGuard;
use crate::base::id::compute_sha256;
use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::invocation::{GitCommand, decode_path, decode_text, split_fields};
use crate::infra::git::refs::format_ref_name;
use crate::infra::git::status::GITLINK;

/// The name prefix of the git directories that the pool creates under a worktree's `modules`.
const MANAGED_MODULE_PREFIX: &str = "cantata-";

impl<'a> SlotGuard<'a> {
    /// Checks out the submodules that the user has initialised, at the commits that the index
    /// names, and removes those that it no longer names.
    pub(super) fn check_out_submodules(&mut self) -> Result<()> {
        let mut initialized = BTreeSet::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(parent) = pending.pop() {
            for (name, commit) in self.list_gitlinks(&parent)? {
                let user_clone = self.repo.get_checkout().join(&name);
                if files::path_exists(&user_clone.join(".git"))
                    && files::is_directory(&self.root.join(&name))
                    && files::find_blocking_ancestor(self.root, &name).is_none()
                {
                    self.check_out_submodule(&name, &user_clone, &commit)?;
                    initialized.insert(to_path_key(&name));
                    pending.push(name);
                }
            }
        }
        for name in self.metadata.submodules.difference(&initialized) {
            let directory = self.root.join(name);
            let name = Path::new(name);
            if files::is_directory(&directory)
                && files::find_blocking_ancestor(self.root, name).is_none()
            {
                files::remove_path(&directory.join(".git"))?;
                self.build_git_command(&["clean", "-ffdxq", "--"])
                    .args([name])
                    .run_command()?;
            }
        }
        // An edit that this checkout has reverted is still omitted.
        let is_in_initialized = |path: &String| {
            initialized
                .iter()
                .any(|submodule| Path::new(path).starts_with(submodule))
        };
        (self.metadata.omissions.reported).retain(|path| !is_in_initialized(path));
        self.metadata.submodules = initialized;
        self.rescue_files_in_empty_submodules()
    }

    /// Preserves the HEAD commit of the submodule `name`, since a snapshot stores only its id.
    pub(super) fn preserve_submodule_commit(&mut self, name: &Path) -> Result<()> {
        if self.metadata.submodules.contains(&to_path_key(name)) {
            return self.export_submodule_commit(name);
        }
        self.metadata.nested_repositories.insert(to_path_key(name));
        self.store_metadata()
    }

    /// The paths in `staged` that `.gitmodules` declares, as opposed to other nested repositories.
    pub(super) fn find_staged_submodules(
        &mut self,
        staged: &BTreeSet<PathBuf>,
    ) -> Result<BTreeSet<PathBuf>> {
        let mut submodules = staged.clone();
        submodules.retain(|name| files::path_exists(&self.root.join(name).join(".git")));
        if !submodules.is_empty() {
            let declared = self.read_declared_submodules(Path::new(""))?;
            submodules.retain(|name| declared.contains(name));
        }
        for name in &submodules {
            self.preserve_submodule_commit(name)?;
        }
        Ok(submodules)
    }

    /// Moves the submodule repositories that the pool did not create out of `git_dir`.
    pub(super) fn rescue_unmanaged_submodules(&self, git_dir: &Path) -> Result<()> {
        for name in files::list_relative_children(git_dir, Path::new("modules"))? {
            if !to_path_key(&name).starts_with(&format!("modules/{MANAGED_MODULE_PREFIX}")) {
                // The pool may be on another file system, so these stay in the repository.
                let directory = format!("cantata/rescue/{}", uuid::Uuid::new_v4());
                let to = self.repo.get_common_dir().join(directory).join(&name);
                files::rename_path(&git_dir.join(&name), &to)?;
            }
        }
        Ok(())
    }

    /// Fetches the HEAD of the submodule `name` into the user's clone of it, so that other
    /// worktrees and an accept can use that commit.
    pub(super) fn export_submodule_commit(&self, name: &Path) -> Result<()> {
        let user_clone = self.repo.get_checkout().join(name);
        if !self.get_module_dir(name).exists() || !files::path_exists(&user_clone.join(".git")) {
            return Ok(());
        }
        let commit = self
            .build_submodule_git_command(name, &["rev-parse", "HEAD"])
            .read_trimmed_stdout()?;
        let refspec = format!("+HEAD:{}", format_ref_name("refs/cantata/kept", &commit));
        fetch_local_repository(
            self.repo.build_git_command_in(&user_clone, &[]),
            &self.get_module_dir(name),
            &refspec,
        )
    }

    fn check_out_submodule(&self, name: &Path, user_clone: &Path, commit: &str) -> Result<()> {
        let git_dir = self.get_module_dir(name);
        let directory = self.root.join(name);
        if !git_dir.exists() {
            let temporary = git_dir.with_extension("new");
            files::remove_path(&temporary)?;
            files::create_parent(&temporary)?;
            self.repo
                .build_git_command(&["clone", "--quiet", "--bare", "--"])
                .args([user_clone, &temporary])
                .with_settings(&[ALLOW_FILE_PROTOCOL])
                .run_command()?;
            let config = self
                .repo
                .build_git_command(&["config", "--file"])
                .args([temporary.join("config")]);
            config
                .args(["--replace-all", "core.bare", "false"])
                .run_command()?;
            files::rename_path(&temporary, &git_dir)?;
        }
        self.write_git_file(&directory, &git_dir)?;
        for lock in ["index.lock", "HEAD.lock"] {
            files::remove_path(&git_dir.join(lock))?;
        }
        let build_command = |args: &[&str]| self.build_submodule_git_command(name, args);
        let check_out =
            || build_command(&["checkout", "--quiet", "--force", "--detach", commit]).run_command();
        if check_out().is_err() {
            fetch_local_repository(build_command(&[]), user_clone, commit).or_else(|_| {
                let origin = self
                    .repo
                    .build_git_command_in(user_clone, &["remote", "get-url", "origin"]);
                build_command(&[
                    "fetch",
                    "--quiet",
                    "--",
                    &origin.read_trimmed_stdout()?,
                    commit,
                ])
                .run_command()
            })?;
            check_out()?;
        }
        build_command(&["clean", "-ffdq"]).run_command()
    }

    /// The submodules directly inside `parent`, each with the commit that the index records.
    pub(super) fn list_gitlinks(&self, parent: &Path) -> Result<Vec<(PathBuf, String)>> {
        let declared = self.read_declared_submodules(parent)?;
        if declared.is_empty() {
            return Ok(Vec::new());
        }
        let args = ["ls-files", "--stage", "-z"];
        let listing = if parent.as_os_str().is_empty() {
            self.build_git_command(&args)
        } else {
            self.build_submodule_git_command(parent, &args)
        };
        let listing = listing.read_stdout()?;
        let gitlinks = split_fields(&listing).filter_map(|entry| {
            let entry = entry.strip_prefix(GITLINK.as_bytes())?;
            let tab_index = entry.iter().position(|byte| *byte == b'\t')?;
            let commit = decode_text(&entry[..tab_index])
                .split_whitespace()
                .next()?
                .to_owned();
            let name = decode_path(&entry[tab_index + 1..]);
            declared
                .contains(&name)
                .then(|| (parent.join(name), commit))
        });
        Ok(gitlinks.collect())
    }

    /// The paths in the `.gitmodules` file of `parent`. One with conflict markers declares none.
    fn read_declared_submodules(&self, parent: &Path) -> Result<BTreeSet<PathBuf>> {
        let file = self.root.join(parent).join(".gitmodules");
        if !file.is_file() {
            return Ok(BTreeSet::new());
        }
        let output = (self
            .repo
            .build_git_command(&["config", "-z", "--file"])
            .args([file]))
        .args(["--get-regexp", r"^submodule\..*\.path$"])
        .run_with_allowed_codes(&[1, 128])?;
        let values = split_fields(&output.stdout)
            .filter_map(|entry| entry.splitn(2, |byte| *byte == b'\n').nth(1));
        Ok(values.map(decode_path).collect())
    }

    pub(super) fn get_module_dir(&self, name: &Path) -> PathBuf {
        let hash = compute_sha256(to_path_key(name).as_bytes());
        self.get_git_dir()
            .join(format!("modules/{MANAGED_MODULE_PREFIX}{hash:.12}"))
    }

    pub(super) fn build_submodule_git_command(&self, name: &Path, args: &[&str]) -> GitCommand<'a> {
        let directory = self.root.join(name);
        let git = self.repo.build_git_command_in(&directory, args);
        git.with_repository(&self.get_module_dir(name), &directory)
    }
}

const ALLOW_FILE_PROTOCOL: &str = "protocol.file.allow=always";

/// Fetches `refspec` from the local repository `from`.
fn fetch_local_repository(git: GitCommand, from: &Path, refspec: &str) -> Result<()> {
    git.args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"])
        .args(["--no-recurse-submodules", "--"])
        .args([from.as_os_str(), refspec.as_ref()])
        .with_settings(&[ALLOW_FILE_PROTOCOL])
        .run_command()
}
