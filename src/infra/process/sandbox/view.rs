//! Mounts a worktree at the path of the user's checkout, so that tools configured with that path
//! use the worktree's files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::PathAccess;
use crate::infra::process::{Command, ProcessSpawner};

type Mounts = BTreeMap<PathBuf, PathAccess>;

#[derive(Clone, Default)]
pub struct View {
    pub worktree: PathBuf,
    pub checkout: PathBuf,
    /// The mount point of `exposed` when the worktree is mounted over the checkout. If `None`, the
    /// checkout is hidden, and `exposed` remains at its own path.
    pub alias: Option<PathBuf>,
    /// The paths in the checkout that remain readable, such as its git directory.
    pub exposed: Vec<PathBuf>,
}

impl View {
    /// Maps the host paths in `rules` and `command` to the paths inside the sandbox.
    pub(super) fn map_rules_and_command(
        &self,
        mut rules: Mounts,
        command: &Command,
    ) -> (Mounts, Command) {
        let mut command = command.clone();
        // A checkout file in the command, such as an agent's script, resolves to the user's copy.
        let arguments = command.args.iter_mut().chain([&mut command.program]);
        let user_files: Vec<&mut OsString> = arguments
            .filter(|argument| {
                Path::new(argument).starts_with(&self.checkout) && Path::new(argument).is_file()
            })
            .collect();
        let resolved_files = user_files.iter().flat_map(|file| {
            let canonical_path = Path::new(file).canonicalize();
            canonical_path.into_iter().chain([PathBuf::from(&**file)])
        });
        let mut exposed: Vec<PathBuf> = resolved_files
            .map(|file| self.find_package(&file))
            .collect();
        exposed.extend(self.exposed.iter().cloned());
        exposed.retain(|path| path.starts_with(&self.checkout) && *path != self.checkout);
        for path in &exposed {
            rules.entry(path.clone()).or_insert(PathAccess::ReadOnly);
        }
        let Some(alias) = &self.alias else {
            rules.insert(self.checkout.clone(), PathAccess::Hidden);
            return (rules, command);
        };

        for file in user_files {
            let aliased_path = replace_prefix(Path::new(file), &self.checkout, alias);
            *file = aliased_path.unwrap_or_default().into();
        }
        if let Some(mapped_path) = replace_prefix(&command.dir, &self.worktree, &self.checkout) {
            command.dir = mapped_path;
        }
        let mut mounts = Mounts::new();
        for (path, access) in rules {
            if let Some(mapped_path) = replace_prefix(&path, &self.worktree, &self.checkout) {
                mounts.insert(mapped_path, build_bind_rule(&path, &access));
            }
            match replace_prefix(&path, &self.checkout, alias) {
                None => _ = mounts.insert(path, access),
                Some(aliased_path) if exposed.iter().any(|root| path.starts_with(root)) => {
                    mounts.insert(aliased_path, build_bind_rule(&path, &access));
                }
                Some(_) if self.can_mount_in_worktree(&path, &access, &mounts) => {
                    mounts.insert(path, access);
                }
                Some(_) => {}
            }
        }
        (mounts, command)
    }

    /// Returns the path that the program at `file` needs: its `node_modules`, its virtualenv, or
    /// else its directory, unless that is the checkout root.
    fn find_package(&self, file: &Path) -> PathBuf {
        let directories = || (file.ancestors().skip(1)).take_while(|path| *path != self.checkout);
        let is_package =
            |path: &&Path| path.ends_with("node_modules") || path.join("pyvenv.cfg").is_file();
        let package = directories().filter(is_package).last();
        package.or(directories().next()).unwrap_or(file).to_owned()
    }

    /// Whether a rule for `path` in the checkout, such as a tool's cache, can remain at that path.
    /// It must shadow none of the worktree's files, and its mount point must be a directory, since
    /// an empty file in the worktree would be committed.
    fn can_mount_in_worktree(&self, path: &Path, access: &PathAccess, mounts: &Mounts) -> bool {
        let parents = path.ancestors().skip(1);
        let mut parents = parents.take_while(|parent| parent.starts_with(&self.checkout));
        if parents.any(|parent| parent != self.checkout && mounts.contains_key(parent)) {
            return true;
        }
        let mount_point = replace_prefix(path, &self.checkout, &self.worktree).unwrap_or_default();
        let blocks_mount = |path: &Path| path.is_symlink() || path.is_file();
        path != self.checkout
            && path.is_dir()
            && *access != PathAccess::Hidden
            && !mount_point.ancestors().any(blocks_mount)
            && !(mount_point.read_dir()).is_ok_and(|mut entries| entries.next().is_some())
    }
}

/// Returns the rule that bind-mounts `source` with `access`.
fn build_bind_rule(source: &Path, access: &PathAccess) -> PathAccess {
    match access {
        PathAccess::ReadOnly => PathAccess::ReplacedBy(source.to_owned()),
        PathAccess::Writable => PathAccess::DivertedTo(source.to_owned()),
        other => other.clone(),
    }
}

/// Returns `path` with the prefix `from` replaced by `to`, or `None` if it lacks that prefix.
pub fn replace_prefix(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix(from).ok()?;
    Some(to.components().chain(rest.components()).collect())
}

impl ProcessSpawner {
    /// Maps the host `path` to its path inside the isolated environment.
    pub fn to_visible_path(&self, path: &Path) -> PathBuf {
        let mappings = self.list_path_mappings().into_iter();
        map_path(
            path,
            mappings.map(|(mount_path, host_path)| (host_path, mount_path)),
        )
    }

    /// Maps `path` inside the isolated environment to the host path.
    pub fn to_host_path(&self, path: &Path) -> PathBuf {
        map_path(path, self.list_path_mappings().into_iter())
    }

    /// Returns a spawner whose environment is extended, or overridden, by `variables`.
    pub fn with_variables(&self, variables: Vec<(OsString, OsString)>) -> Self {
        let mut environment = Vec::from(self.get_environment().clone());
        environment.extend(variables);
        Self {
            environment: Arc::new(environment.into()),
            ..self.clone()
        }
    }

    fn list_path_mappings(&self) -> Vec<(PathBuf, PathBuf)> {
        let isolation = self.isolation.as_ref();
        isolation.map_or_default(|isolation| isolation.get_path_mappings())
    }
}

/// Applies the mapping with the longest prefix of `path`.
fn map_path(path: &Path, mappings: impl Iterator<Item = (PathBuf, PathBuf)>) -> PathBuf {
    let matching = mappings.filter(|(from, _)| path.starts_with(from));
    (matching.max_by_key(|(from, _)| from.as_os_str().len()))
        .and_then(|(from, to)| replace_prefix(path, &from, &to))
        .unwrap_or_else(|| path.to_owned())
}
