//! Computes the environment variables of a program in a worktree: the user's variables, rewritten
//! so that none refers to the checkout's files or to a directory that worktrees would share.

pub(super) mod python;
mod substitution;
pub(super) mod tool_config;
mod unmounted;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use self::python::{Destination, PythonEnvironment, remove_path};
use self::substitution::Substitution;
use self::tool_config::BuildDirectory;
use crate::infra::git::{Repo, Worktree};
use crate::infra::process::sandbox::{get_isolation_lists, matches_any_pattern, replace_prefix};

pub(super) type Variables = Vec<(OsString, OsString)>;

/// The configuration of the user's tools, detected once for each run.
pub(super) struct UserEnvironment {
    repo: Repo,
    python: OnceLock<Option<PythonEnvironment>>,
    build_directories: Vec<BuildDirectory>,
    is_trusted_by_mise: OnceLock<bool>,
    /// Maps each of the user's directories that is replicated inside a worktree to its relative
    /// path.
    cache_paths: OnceLock<BTreeMap<PathBuf, PathBuf>>,
}

/// A worktree, and the path at which its programs see it.
pub(super) struct Layout<'a> {
    pub worktree: &'a Worktree,
    /// The location of the checkout's exposed paths, if the worktree is mounted over the checkout.
    pub checkout_alias: Option<&'a Path>,
}

impl Layout<'_> {
    /// Creates the worktree's build directory, and returns it with the path at which programs see
    /// it. That path is the same for all mounted worktrees.
    pub(super) fn create_build_directory(&self) -> io::Result<(PathBuf, PathBuf)> {
        let directory = self.worktree.get_cache_directory().join("build");
        let visible_directory = match self.checkout_alias {
            Some(_) => self.worktree.get_build_mount_point(),
            None => directory.clone(),
        };
        fs::create_dir_all(&directory)?;
        fs::create_dir_all(&visible_directory)?;
        Ok((directory, visible_directory))
    }
}

impl UserEnvironment {
    pub(super) fn new(repo: &Repo) -> Self {
        Self {
            build_directories: tool_config::find_build_directories(
                repo.get_spawner(),
                repo.get_checkout(),
            ),
            repo: repo.clone(),
            python: OnceLock::new(),
            is_trusted_by_mise: OnceLock::new(),
            cache_paths: OnceLock::new(),
        }
    }

    /// The first call may start Poetry.
    pub(super) fn get_python(&self) -> Option<&PythonEnvironment> {
        let detect_environment = || {
            PythonEnvironment::detect_active_environment(
                self.repo.get_spawner(),
                self.repo.get_checkout(),
            )
        };
        self.python.get_or_init(detect_environment).as_ref()
    }

    /// Whether worktrees have a private replacement for a build directory or a Python environment.
    pub(super) fn has_private_directories(&self) -> bool {
        !self.build_directories.is_empty() || self.get_python().is_some()
    }

    /// The `cache` patterns for the private directories that are inside a worktree.
    pub(super) fn list_cache_patterns(&self) -> impl Iterator<Item = String> {
        let paths = self.get_cache_paths().values();
        paths.map(|path| format!("/{}", globset::escape(&path.to_string_lossy())))
    }

    /// The paths inside the checkout that tool environment variables contain. They are not
    /// rewritten.
    pub(super) fn list_tool_paths(&self) -> Vec<PathBuf> {
        let variables = Vec::from(self.repo.get_spawner().get_environment().clone()).into_iter();
        variables
            .filter(|(name, _)| matches_any_pattern(name, &get_isolation_lists().tool_variables))
            .map(|(_, value)| PathBuf::from(value))
            .filter(|path| path.starts_with(self.repo.get_checkout()))
            .collect()
    }

    /// Returns the environment variables that configure a worktree's private build directories.
    pub(super) fn prepare_build_directories(&self, layout: &Layout) -> io::Result<Variables> {
        let prepare_directory = |shared_directory: &BuildDirectory| {
            // uv's environment may be the active one.
            let is_python =
                (self.get_python()).is_some_and(|python| python.prefix == shared_directory.path);
            let name = if is_python {
                "python"
            } else {
                &shared_directory.variable
            };
            let (directory, visible_path) =
                self.locate_private_directory(&shared_directory.path, name, layout)?;
            if !is_python
                && directory.starts_with(layout.worktree.get_path())
                && !directory.exists()
            {
                create_ignored_directory(&directory)?;
            }
            Ok((
                shared_directory.variable.clone().into(),
                visible_path.into(),
            ))
        };
        self.build_directories
            .iter()
            .map(prepare_directory)
            .collect()
    }

    /// Creates the worktree's private directories, and returns the environment variables that
    /// differ from the user's. Blocks, for seconds if it copies a virtualenv.
    pub(super) fn prepare_variables(&self, layout: &Layout) -> io::Result<Variables> {
        let spawner = self.repo.get_spawner();
        let checkout = self.repo.get_checkout();
        let worktree = layout.worktree.get_path();
        let (_, visible_build_directory) = layout.create_build_directory()?;
        let user_variables = Vec::from(spawner.get_environment().clone());
        let is_mounted = layout.checkout_alias.is_some();
        let mut checkout_substitution = if is_mounted {
            Substitution::default()
        } else {
            unmounted::map_checkout(&user_variables, checkout, worktree)
        };
        for path in self.list_tool_paths() {
            checkout_substitution.add_mapping(&path, &path);
        }
        let mut substitution = checkout_substitution.clone();
        let mut assigned_variables = self.prepare_build_directories(layout)?;
        let mut prepended_entries: Vec<(&str, PathBuf)> = Vec::new();
        if let Some(python) = self.get_python() {
            let (private_path, visible_prefix) =
                self.prepare_python(python, layout, &checkout_substitution)?;
            let replacement = if python.is_conda {
                &visible_prefix
            } else {
                &private_path
            };
            if !checkout.starts_with(&python.prefix) {
                substitution.add_mapping(&python.prefix, replacement);
            }
            prepended_entries.push(("PATH", private_path.join("bin")));
            assigned_variables.push(("VIRTUAL_ENV".into(), private_path.into()));
            // Setup may run `uv venv`, which otherwise refuses to replace the copy.
            assigned_variables.push(("UV_VENV_CLEAR".into(), "1".into()));
        }
        for name in &get_isolation_lists().environment_variables {
            assigned_variables.push((name.into(), visible_build_directory.join(name).into()));
        }
        if is_mounted {
            // An sccache server outside the sandbox would compile the checkout's files.
            assigned_variables.push(("SCCACHE_SERVER_UDS".into(), "/tmp/sccache.socket".into()));
        } else {
            let redirect_directory = layout.worktree.get_state_path("python-path");
            python::write_import_redirect(&redirect_directory, checkout, worktree)?;
            prepended_entries.push(("PYTHONPATH", redirect_directory));
            unmounted::link_siblings(checkout, worktree);
            unmounted::share_direnv_trust(spawner, checkout, worktree)?;
            if *(self.is_trusted_by_mise)
                .get_or_init(|| unmounted::is_trusted_by_mise(spawner, checkout))
            {
                prepended_entries.push(("MISE_TRUSTED_CONFIG_PATHS", worktree.to_owned()));
            }
        }

        // PATH often lists a build directory, as in `$CARGO_TARGET_DIR/debug`.
        let mut search_path_substitution = substitution.clone();
        for (shared_directory, (_, private_path)) in
            self.build_directories.iter().zip(&assigned_variables)
        {
            search_path_substitution.add_mapping(&shared_directory.path, private_path.as_ref());
        }
        let mut variables = BTreeMap::new();
        for (name, value) in &user_variables {
            let substitution = if name == "PATH" {
                &search_path_substitution
            } else {
                &substitution
            };
            variables.insert(
                name.clone(),
                OsString::from_vec(substitution.replace_paths(value.as_bytes())),
            );
        }
        variables.extend(assigned_variables);
        for (name, entry) in prepended_entries {
            prepend_entry(variables.entry(name.into()).or_default(), &entry);
        }
        let mut variables = Vec::from_iter(variables);
        variables.retain(|pair| !user_variables.contains(pair));
        Ok(variables)
    }

    /// Updates the worktree's private Python environment. Returns the paths at which programs see
    /// the private environment and the user's environment.
    fn prepare_python(
        &self,
        python: &PythonEnvironment,
        layout: &Layout,
        checkout_substitution: &Substitution,
    ) -> io::Result<(PathBuf, PathBuf)> {
        let checkout = self.repo.get_checkout();
        let (directory, visible_directory) =
            self.locate_private_directory(&python.prefix, "python", layout)?;
        let real_prefix = python.prefix.canonicalize()?;
        let visible_prefix = (layout.checkout_alias)
            .and_then(|alias| replace_prefix(&real_prefix, checkout, alias))
            .unwrap_or_else(|| python.prefix.clone());
        let visible_worktree = self.get_visible_worktree(layout);
        let stamp_file = layout.worktree.get_state_path("python-stamp");
        let stamp = format!("{} {}", python.fingerprint, visible_worktree.display());
        if !directory.exists() || fs::read_to_string(&stamp_file).ok().as_ref() != Some(&stamp) {
            remove_path(&stamp_file)?;
            remove_path(&directory)?;
            create_ignored_directory(&directory)?;
            let destination = Destination {
                directory: &directory,
                visible_directory: &visible_directory,
                visible_prefix: &visible_prefix,
                checkout,
                visible_worktree,
                checkout_substitution,
            };
            python.create_private_copy(&destination).map_err(|error| {
                let source_path = python.prefix.display();
                let destination_path = directory.display();
                io::Error::other(format!(
                    "cannot copy the Python environment {source_path} to {destination_path}: {error}"
                ))
            })?;
            fs::write(stamp_file, stamp)?;
        }
        Ok((visible_directory, visible_prefix))
    }

    /// Returns the host path and the program-visible path of the worktree's replacement for
    /// `shared_directory`. `name` is its name in the worktree's build directory.
    fn locate_private_directory(
        &self,
        shared_directory: &Path,
        name: &str,
        layout: &Layout,
    ) -> io::Result<(PathBuf, PathBuf)> {
        let worktree = layout.worktree.get_path();
        let (build_directory, visible_build_directory) = layout.create_build_directory()?;
        // A symlink created by an agent must not redirect writes outside the worktree.
        let is_safe = |relative_path: &&PathBuf| {
            let mut parents = relative_path
                .ancestors()
                .map(|parent| worktree.join(parent));
            parents.all(|parent| !parent.is_symlink() && !parent.is_file())
        };
        Ok(
            match self.get_cache_paths().get(shared_directory).filter(is_safe) {
                Some(relative_path) => (
                    worktree.join(relative_path),
                    self.get_visible_worktree(layout).join(relative_path),
                ),
                None => (
                    build_directory.join(name),
                    visible_build_directory.join(name),
                ),
            },
        )
    }

    /// A virtualenv or build directory inside the checkout keeps its relative path in a worktree,
    /// because commands may use that path. Directories with tracked files are excluded.
    fn get_cache_paths(&self) -> &BTreeMap<PathBuf, PathBuf> {
        self.cache_paths.get_or_init(|| {
            let checkout = self.repo.get_checkout();
            let python = self.get_python().filter(|python| !python.is_conda);
            let build_paths = self
                .build_directories
                .iter()
                .map(|directory| &directory.path);
            let paths = build_paths.chain(python.map(|python| &python.prefix));
            let to_relative_entry = |path: &PathBuf| {
                // The last component may be missing, or a symlink that points outside the checkout.
                let canonical_path = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
                let relative_path = canonical_path.strip_prefix(checkout).ok()?;
                let is_untracked = self
                    .repo
                    .has_tracked_files(&canonical_path)
                    .is_ok_and(|has_tracked_files| !has_tracked_files);
                (canonical_path != checkout && is_untracked)
                    .then(|| (path.clone(), relative_path.to_owned()))
            };
            paths.filter_map(to_relative_entry).collect()
        })
    }

    fn get_visible_worktree<'a>(&'a self, layout: &'a Layout) -> &'a Path {
        match layout.checkout_alias {
            Some(_) => self.repo.get_checkout(),
            None => layout.worktree.get_path(),
        }
    }
}

/// Creates a directory whose content git ignores, regardless of the repository's ignore rules.
fn create_ignored_directory(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    fs::write(directory.join(".gitignore"), "*\n")
}

/// Prepends `entry` to `path_list`, unless it is already an entry.
fn prepend_entry(path_list: &mut OsString, entry: &Path) {
    if path_list.is_empty() {
        *path_list = entry.into();
    } else if std::env::split_paths(path_list).all(|existing| existing != entry) {
        *path_list = [entry.as_os_str(), path_list].join(OsStr::new(":"));
    }
}
