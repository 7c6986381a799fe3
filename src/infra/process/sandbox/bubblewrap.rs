//! Converts sandbox rules to bubblewrap arguments: mounts over a read-only root, in new namespaces.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::{PathAccess, SandboxRules, replace_prefix};
use crate::infra::process::{Command, Environment};

pub(super) const INSTALL_HINT: &str =
    "Install the package `bubblewrap`, as in `sudo apt install bubblewrap`";
pub(super) const USER_NAMESPACE_HINT: &str = "It needs user namespaces: on Ubuntu, load the AppArmor profile \
                          `bwrap-userns-restrict`; a container needs permission to create them";

/// The capabilities that root retains, to unpack archives and access other users' files. None of
/// them bypasses a mount restriction.
pub(crate) const ROOT_CAPABILITIES: [&str; 3] = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"];

type Mounts = BTreeMap<PathBuf, PathAccess>;

/// Omits `--die-with-parent`, which would turn every SIGTERM into a SIGKILL.
pub(super) fn wrap_command(
    mut inner: Command,
    rules: &SandboxRules,
    environment: &Environment,
    in_terminal: bool,
) -> io::Result<Command> {
    let resolve_tool =
        |name: &str| Command::new(name, Path::new("/")).resolve_executable(environment);
    inner = inner.env("TMPDIR", "/tmp");
    let (mut mounts, mapped_command) = rules.resolve_for_command(&inner);
    let symlinks = expose_temporary_paths(
        &mut mounts,
        list_referenced_paths(&inner, rules, environment),
    );

    let mut outer = Command {
        program: resolve_tool("bwrap")?.into(),
        args: Vec::new(),
        ..inner.clone()
    };
    outer = outer.args(["--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]);
    if nix::unistd::geteuid().is_root() {
        outer = outer.args(
            ROOT_CAPABILITIES
                .iter()
                .flat_map(|name| ["--cap-add", name]),
        );
    }
    for (name, value) in rules.list_overrides(&inner) {
        outer = outer.args(["--setenv".into(), name, value]);
    }
    outer = outer
        .args(["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"])
        .args(build_mount_arguments(&mounts, symlinks, rules))
        .args([
            "--chdir".as_ref(),
            mapped_command.dir.as_os_str(),
            "--".as_ref(),
        ]);
    if in_terminal {
        // The program acquires the controlling terminal, so that Ctrl-C does not terminate
        // bubblewrap.
        outer = outer.args([resolve_tool("setsid")?]).args(["-c"]);
    }
    Ok(outer
        .args([mapped_command.program])
        .args(mapped_command.args))
}

/// Returns an argument prefix that runs a program without restrictions, with `worktree` mounted at
/// `checkout` and `checkout` mounted at `alias`. Each entry of `git_files` is a pair of a file in
/// the worktree and its replacement. `build_directory` is mounted at `build_mount_point`.
pub fn build_shell_prefix(
    worktree: &Path,
    checkout: &Path,
    alias: &Path,
    git_files: &[(PathBuf, PathBuf)],
    (build_directory, build_mount_point): (PathBuf, PathBuf),
) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = ["bwrap", "--dev-bind", "/", "/"].map(OsString::from).into();
    arguments.extend(["--bind".into(), checkout.into(), alias.into()]);
    arguments.extend(["--bind".into(), worktree.into(), checkout.into()]);
    arguments.extend([
        "--bind".into(),
        build_directory.into(),
        build_mount_point.into(),
    ]);
    for (file, replacement) in git_files {
        let mapped_path = replace_prefix(file, worktree, checkout);
        for target in mapped_path.iter().chain([file]) {
            arguments.extend(["--ro-bind".into(), replacement.into(), target.into()]);
        }
    }
    arguments.extend(["--chdir".into(), checkout.into(), "--".into()]);
    arguments
}

/// Returns the absolute paths referenced by `command`, its environment variables or `rules`.
fn list_referenced_paths(
    command: &Command,
    rules: &SandboxRules,
    environment: &Environment,
) -> Vec<PathBuf> {
    let is_inherited = |name: &&OsString| {
        !command.unset.contains(name)
            && command
                .env
                .iter()
                .all(|(overridden_name, _)| overridden_name != *name)
    };
    let inherited_names = environment.list_names().filter(is_inherited);
    let values = inherited_names
        .filter_map(|name| environment.get(name.to_str()?))
        .chain(command.env.iter().map(|(_, value)| value.as_os_str()));
    let arguments = command.args.iter().chain([&command.program]);
    let rule_paths = rules.get_path_rules().iter();
    let rule_paths = rule_paths.filter(|(_, access)| *access != PathAccess::Hidden);
    values
        .flat_map(std::env::split_paths)
        .chain(arguments.map(PathBuf::from))
        .chain(rule_paths.map(|(path, _)| path.clone()))
        .chain([command.dir.clone()])
        .filter(|path| path.is_absolute())
        .collect()
}

/// Mounts read-only each entry of `/tmp` or `/var/tmp` that contains one of `paths`, since a
/// repository, home directory or program may be there. Returns the entries that are symlinks, which
/// must be recreated: a mount would expose their target without its rules.
fn expose_temporary_paths(mounts: &mut Mounts, paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut symlinks = Vec::new();
    let canonicalize_path = |path: &PathBuf| path.canonicalize().ok();
    for path in paths
        .iter()
        .filter_map(canonicalize_path)
        .chain(paths.iter().cloned())
    {
        let temp_entry = path.ancestors().find(|temp_entry| {
            (temp_entry.parent())
                .is_some_and(|parent| ["/tmp", "/var/tmp"].map(Path::new).contains(&parent))
        });
        match temp_entry.filter(|temp_entry| temp_entry.is_dir() || temp_entry.is_file()) {
            Some(temp_entry) if temp_entry.is_symlink() => symlinks.push(temp_entry.to_owned()),
            Some(temp_entry) => {
                _ = mounts
                    .entry(temp_entry.to_owned())
                    .or_insert(PathAccess::ReadOnly)
            }
            None => {}
        }
    }
    symlinks
}

fn build_mount_arguments(
    mounts: &Mounts,
    symlinks: Vec<PathBuf>,
    rules: &SandboxRules,
) -> Vec<OsString> {
    let get_parent_access = |path: &Path| {
        let rule = path
            .ancestors()
            .skip(1)
            .find_map(|ancestor| mounts.get(ancestor));
        rule.unwrap_or(&PathAccess::ReadOnly)
    };
    let is_masked = |path: &Path| {
        matches!(
            get_parent_access(path),
            PathAccess::Hidden | PathAccess::Temporary
        )
    };
    let mut arguments = Vec::new();
    let mut read_only_mounts = Vec::new();
    let mut add_option = |option: &str, paths: &[&Path]| {
        let paths = paths.iter().map(|path| path.as_os_str());
        arguments.extend(
            std::iter::once(option.as_ref())
                .chain(paths)
                .map(OsStr::to_owned),
        );
    };
    for (path, access) in mounts {
        match access {
            PathAccess::ReadOnly if get_parent_access(path) == access => {}
            PathAccess::ReadOnly => add_option("--ro-bind-try", &[path, path]),
            PathAccess::Writable if path.starts_with("/dev") => {
                add_option("--dev-bind-try", &[path, path])
            }
            PathAccess::Writable => add_option("--bind-try", &[path, path]),
            PathAccess::ReplacedBy(source) => add_option("--ro-bind", &[source, path]),
            PathAccess::DivertedTo(source) => add_option("--bind", &[source, path]),
            PathAccess::Temporary => add_option("--tmpfs", &[path]),
            PathAccess::Hidden if is_masked(path) || path.starts_with("/dev") => {}
            PathAccess::Hidden if path.is_dir() => {
                add_option("--tmpfs", &[path]);
                read_only_mounts.push(path);
            }
            // Mounts an empty file, since tools fail on a config file that they cannot open.
            PathAccess::Hidden => add_option("--dev-bind", &[Path::new("/dev/null"), path]),
        }
    }
    // Recreates symlinks in masked directories, such as NixOS's /run/current-system.
    let path_rules = rules.get_path_rules().iter();
    let symlink_targets: BTreeMap<&PathBuf, PathBuf> = path_rules
        .filter(|(path, access)| *access == PathAccess::ReadOnly && !mounts.contains_key(path))
        .map(|(path, _)| path)
        .chain(&symlinks)
        .filter(|path| is_masked(path))
        .filter_map(|path| Some((path, path.read_link().ok()?)))
        .collect();
    for (symlink, target) in symlink_targets {
        add_option("--symlink", &[&target, symlink]);
    }
    for path in read_only_mounts {
        add_option("--remount-ro", &[path]);
    }
    arguments
}
