//! Creates a private equivalent of the user's Python environment for each worktree. It has the same
//! packages, imports the project from the worktree, and can be modified without affecting the user.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::substitution::Substitution;
use crate::infra::process::sandbox::replace_prefix;
use crate::infra::process::{Command, ProcessSpawner};

const CONFIG_FILE: &str = "pyvenv.cfg";
/// The top-level entries of a virtualenv. Its directory may contain other files, even the checkout.
pub(crate) const VIRTUALENV_ENTRIES: [&str; 7] = [
    "bin",
    "etc",
    "include",
    "lib",
    "lib64",
    "share",
    CONFIG_FILE,
];
/// Files of at least this size are symlinked instead of copied. Installers replace files and never
/// modify them in place.
const SYMLINK_THRESHOLD_BYTES: u64 = 1 << 20;
/// The longest interpreter path that every kernel accepts after `#!`.
const MAX_SHEBANG_PATH_BYTES: usize = 120;

pub(crate) struct PythonEnvironment {
    pub prefix: PathBuf,
    /// A conda environment cannot be copied, so a virtualenv is layered on it.
    pub is_conda: bool,
    /// Changes when a package is installed or removed.
    pub fingerprint: String,
}

/// The directory of a private environment, and the related paths as its programs see them.
pub(crate) struct Destination<'a> {
    pub directory: &'a Path,
    pub visible_directory: &'a Path,
    /// The path at which programs see the user's environment.
    pub visible_prefix: &'a Path,
    pub checkout: &'a Path,
    pub visible_worktree: &'a Path,
    /// Maps the checkout to the worktree.
    pub checkout_substitution: &'a Substitution,
}

impl PythonEnvironment {
    /// The environment that is active in `spawner`, or else the one that Poetry manages for
    /// `checkout`.
    pub(crate) fn detect_active_environment(
        spawner: &ProcessSpawner,
        checkout: &Path,
    ) -> Option<Self> {
        let is_virtualenv =
            |prefix: &PathBuf| prefix.is_absolute() && prefix.join(CONFIG_FILE).is_file();
        let interpreter = spawner
            .find_program("python")
            .or_else(|| spawner.find_program("python3"));
        let path_prefix =
            interpreter.and_then(|python| Some(python.parent()?.parent()?.to_owned()));
        let activated_prefix = spawner.get_variable("VIRTUAL_ENV").map(PathBuf::from);
        let is_conda_base = spawner.get_variable("CONDA_DEFAULT_ENV") == Some("base");
        let conda_prefix = (spawner.get_variable("CONDA_PREFIX").map(PathBuf::from))
            .filter(|prefix| prefix.is_absolute() && prefix.join("bin/python").is_file());
        let prefix = (activated_prefix
            .into_iter()
            .chain(path_prefix)
            .find(is_virtualenv))
        .or_else(|| conda_prefix.clone().filter(|_| !is_conda_base))
        .or_else(|| find_poetry_environment(spawner, checkout).filter(is_virtualenv))
        .or(conda_prefix)?;
        let get_modification_time = |directory: &PathBuf| {
            directory
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
        };
        let modification_times: Vec<_> = list_site_packages(&prefix)
            .iter()
            .map(get_modification_time)
            .collect();
        Some(Self {
            fingerprint: format!("{} {modification_times:?}", prefix.display()),
            is_conda: !is_virtualenv(&prefix),
            prefix,
        })
    }

    /// Creates the private environment in `destination.directory`, which must be empty.
    pub(crate) fn create_private_copy(&self, destination: &Destination) -> io::Result<()> {
        let mut script_substitution = Substitution::default();
        let mut package_substitution = destination.checkout_substitution.clone();
        for prefix in [&self.prefix, &self.prefix.canonicalize()?] {
            script_substitution.add_mapping(prefix, destination.visible_directory);
            for name in VIRTUALENV_ENTRIES {
                package_substitution.add_mapping(
                    &prefix.join(name),
                    &destination.visible_directory.join(name),
                );
            }
        }
        if self.is_conda {
            return self.create_layered_virtualenv(destination, &script_substitution);
        }
        for name in VIRTUALENV_ENTRIES {
            let substitution = match name {
                "bin" => &script_substitution,
                _ => &package_substitution,
            };
            let source_path = self.prefix.join(name);
            if source_path.symlink_metadata().is_ok() {
                self.copy_entry(&source_path, substitution, destination)?;
            }
        }
        (list_site_packages(destination.directory).iter())
            .try_for_each(|site_packages| link_installed_sources(site_packages, destination))
    }

    /// Copies a file, symlink or directory, and applies `substitution` to those that contain paths.
    fn copy_entry(
        &self,
        source_path: &Path,
        substitution: &Substitution,
        destination: &Destination,
    ) -> io::Result<()> {
        let relative_path = source_path
            .strip_prefix(&self.prefix)
            .map_err(io::Error::other)?;
        let destination_path = destination.directory.join(relative_path);
        let metadata = source_path.symlink_metadata()?;
        let parent_name = source_path
            .parent()
            .and_then(Path::file_name)
            .unwrap_or_default();
        let extension = source_path.extension().unwrap_or_default();
        // Poetry's RECORD has absolute paths, which an uninstall would delete.
        let may_contain_paths = parent_name == "bin"
            || source_path.ends_with("RECORD")
            || parent_name == "site-packages"
                && ["pth", "py", "egg-link"]
                    .map(OsStr::new)
                    .contains(&extension);
        if metadata.is_symlink() {
            let target =
                substitution.replace_paths(source_path.read_link()?.as_os_str().as_bytes());
            symlink(OsStr::from_bytes(&target), destination_path)
        } else if metadata.is_dir() {
            fs::create_dir_all(destination_path)?;
            (list_directory(source_path).filter(|child| !child.ends_with("__pycache__")))
                .try_for_each(|child| self.copy_entry(&child, substitution, destination))
        } else if metadata.len() >= SYMLINK_THRESHOLD_BYTES {
            symlink(
                destination.visible_prefix.join(relative_path),
                destination_path,
            )
        } else if may_contain_paths && let Ok(text) = fs::read_to_string(source_path) {
            let content = substitution.replace_paths(text.as_bytes());
            fs::write(
                &destination_path,
                fix_shebang(content, destination.visible_directory),
            )?;
            fs::set_permissions(destination_path, metadata.permissions())
        } else {
            fs::copy(source_path, destination_path).map(drop)
        }
    }

    fn create_layered_virtualenv(
        &self,
        destination: &Destination,
        script_substitution: &Substitution,
    ) -> io::Result<()> {
        let bin_directory = destination.directory.join("bin");
        let base_bin_directory = destination.visible_prefix.join("bin");
        fs::create_dir_all(&bin_directory)?;
        let interpreter = self.prefix.join("bin/python").canonicalize()?;
        for path in list_directory(&self.prefix.join("bin")) {
            let name = path.file_name().unwrap_or_default();
            if path
                .canonicalize()
                .is_ok_and(|canonical_path| canonical_path == interpreter)
            {
                symlink(base_bin_directory.join(name), bin_directory.join(name))?;
            } else if is_python_script(&path) && !is_conda_program(name) {
                self.copy_entry(&path, script_substitution, destination)?;
            }
        }
        for site_packages in list_site_packages(&self.prefix) {
            let private_site_packages =
                replace_prefix(&site_packages, &self.prefix, destination.directory);
            let private_site_packages = private_site_packages.unwrap_or_default();
            fs::create_dir_all(&private_site_packages)?;
            write_import_redirect(
                &private_site_packages,
                destination.checkout,
                destination.visible_worktree,
            )?;
        }
        let home = base_bin_directory.as_os_str().as_bytes();
        let config = [b"home = ", home, b"\ninclude-system-site-packages = true\n"].concat();
        fs::write(destination.directory.join(CONFIG_FILE), config)
    }
}

/// Writes a `sitecustomize` module in `directory` that redirects imports from `checkout` to
/// `worktree`.
pub(crate) fn write_import_redirect(
    directory: &Path,
    checkout: &Path,
    worktree: &Path,
) -> io::Result<()> {
    let paths = [checkout, worktree].map(|path| path.as_os_str().as_bytes());
    let module = include_bytes!("../../../assets/python/sitecustomize.py");
    fs::create_dir_all(directory)?;
    fs::write(directory.join("cantata-paths"), paths.join(&0))?;
    fs::write(directory.join("sitecustomize.py"), module)
}

fn find_poetry_environment(spawner: &ProcessSpawner, checkout: &Path) -> Option<PathBuf> {
    let command = Command::new("poetry", checkout).args(["env", "info", "--path"]);
    let is_used = checkout.join("poetry.lock").is_file();
    let output = is_used.then(|| spawner.capture_output(&command, b"").ok())??;
    Some(OsStr::from_bytes(output.stdout.trim_ascii_end()).into())
}

/// Conda locates its installation through its interpreter, so its scripts must keep their shebang.
fn is_conda_program(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b"conda") || name == "mamba"
}

fn is_python_script(path: &Path) -> bool {
    let is_small = (path.symlink_metadata())
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() < 16 << 10);
    is_small
        && fs::read_to_string(path).is_ok_and(|script| {
            script.starts_with("#!")
                && script
                    .lines()
                    .take(2)
                    .any(|line| line.contains("/bin/python"))
        })
}

fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn list_site_packages(prefix: &Path) -> Vec<PathBuf> {
    list_directory(&prefix.join("lib"))
        .filter(|version| !version.is_symlink())
        .map(|version| version.join("site-packages"))
        .filter(|directory| directory.is_dir())
        .collect()
}

/// If the interpreter of `script` is in `directory`, and that path is invalid in a shebang,
/// replaces the shebang by a `/bin/sh` trampoline that Python parses as a string literal.
fn fix_shebang(script: Vec<u8>, directory: &Path) -> Vec<u8> {
    let directory = directory.to_string_lossy();
    let is_valid =
        directory.len() < MAX_SHEBANG_PATH_BYTES - 20 && !directory.contains(char::is_whitespace);
    let text = String::from_utf8_lossy(&script);
    let parts =
        (text.strip_prefix(&format!("#!{directory}"))).and_then(|rest| rest.split_once('\n'));
    match parts.filter(|_| !is_valid) {
        Some((interpreter, body)) => {
            let directory = shell_words::quote(&directory);
            format!("#!/bin/sh\n''':'\nexec {directory}{interpreter} \"$0\" \"$@\"\n'''\n{body}")
                .into()
        }
        None => script,
    }
}

/// A package that was installed from the checkout without `--editable` is a snapshot of the
/// checkout's code. Replaces its modules by symlinks to their sources in the worktree.
fn link_installed_sources(site_packages: &Path, destination: &Destination) -> io::Result<()> {
    for distribution in list_directory(site_packages) {
        let Some(project_directory) = read_source_directory(&distribution)
            .filter(|project_directory| project_directory.starts_with(destination.checkout))
        else {
            continue;
        };
        let record = fs::read_to_string(distribution.join("RECORD")).unwrap_or_default();
        let mut names: Vec<&str> = (record.lines())
            .filter_map(|line| line.split([',', '/']).next())
            .filter(|name| !name.is_empty() && !name.starts_with('.'))
            .collect();
        names.sort_unstable();
        names.dedup();
        for name in names {
            let mut candidates = ["src", "lib", "python", ""]
                .map(|parent| project_directory.join(parent).join(name))
                .into_iter();
            let source = candidates.find(|source| source.exists() && name != "__pycache__");
            if let Some(source) = source.and_then(|source| {
                replace_prefix(&source, destination.checkout, destination.visible_worktree)
            }) {
                let installed_path = site_packages.join(name);
                remove_path(&installed_path)?;
                symlink(source, installed_path)?;
            }
        }
    }
    Ok(())
}

/// Returns the source directory recorded in the `.dist-info` directory `distribution`, or `None`
/// for an editable install.
fn read_source_directory(distribution: &Path) -> Option<PathBuf> {
    let content = fs::read(distribution.join("direct_url.json")).ok()?;
    let origin: serde_json::Value = serde_json::from_slice(&content).ok()?;
    let url = reqwest::Url::parse(origin["url"].as_str()?).ok()?;
    let directory = url.to_file_path().ok()?.canonicalize().ok()?;
    (origin["dir_info"]["editable"] != true).then_some(directory)
}

/// Removes a file, symlink or directory if it exists.
pub(crate) fn remove_path(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
