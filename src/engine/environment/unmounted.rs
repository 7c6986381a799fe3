//! Makes a worktree behave like the checkout when it is not mounted at the checkout's path.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::substitution::Substitution;
use crate::base::id::compute_sha256;
use crate::infra::process::sandbox::{SandboxRules, replace_prefix};
use crate::infra::process::{Command, ProcessSpawner};

/// Maps `checkout` to `worktree`, along with each symlink through which one of `variables` resolves
/// into `checkout`.
pub(super) fn map_checkout(
    variables: &[(OsString, OsString)],
    checkout: &Path,
    worktree: &Path,
) -> Substitution {
    let mut substitution = Substitution::default();
    substitution.add_mapping(checkout, worktree);
    let paths = (variables.iter()).flat_map(|(_, value)| std::env::split_paths(value));
    for path in paths.filter(|path| path.is_absolute() && !path.starts_with(checkout)) {
        let mappings = path.ancestors().filter_map(|parent| {
            let canonical_path = parent.canonicalize().ok()?;
            Some(
                replace_prefix(&canonical_path, checkout, worktree)
                    .map(|mapped_path| (parent, mapped_path)),
            )
        });
        if let Some((symlink, mapped_path)) = mappings.map_while(|pair| pair).last() {
            substitution.add_mapping(symlink, &mapped_path);
        }
    }
    substitution
}

/// Creates a sibling symlink of `worktree` for each sibling of `checkout`, so that `../name`
/// resolves.
pub(super) fn link_siblings(checkout: &Path, worktree: &Path) {
    let (Some(parent), Some(pool_directory)) = (checkout.parent(), worktree.parent()) else {
        return;
    };
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let sibling = entry.path();
        let symlink_path = pool_directory.join(&name);
        let is_reserved = name == ".git" || name.as_bytes().starts_with(b"cantata-");
        if is_reserved
            || symlink_path
                .read_link()
                .is_ok_and(|target| target == sibling)
            || (sibling.canonicalize())
                .is_ok_and(|canonical_path| canonical_path.starts_with(checkout))
        {
            continue;
        }
        // Errors are ignored: another worktree may create the same symlink concurrently, or a file
        // may have that name.
        if symlink_path.is_symlink() {
            let _ = fs::remove_file(&symlink_path);
        }
        let _ = symlink(sibling, symlink_path);
    }
}

/// Allows the worktree's `.envrc` in direnv if the user has allowed that content in the checkout.
pub(super) fn share_direnv_trust(
    spawner: &ProcessSpawner,
    checkout: &Path,
    worktree: &Path,
) -> io::Result<()> {
    let checkout_envrc = checkout.join(".envrc");
    let worktree_envrc = worktree.join(".envrc");
    let directory =
        SandboxRules::new(spawner.get_environment()).expand_paths(&["$XDG_DATA_HOME/direnv/allow"]);
    let ([directory], true) = (&directory[..], worktree_envrc.is_file()) else {
        return Ok(());
    };
    let content = fs::read(&worktree_envrc)?;
    // The name of direnv's allow file is the hash of the path and content of `file`.
    let format_line = |file: &Path| [file.as_os_str().as_bytes(), b"\n"].concat();
    let get_allow_file_path =
        |file| directory.join(compute_sha256(&[&*format_line(file), &content].concat()));
    if get_allow_file_path(&checkout_envrc).exists() {
        fs::write(
            get_allow_file_path(&worktree_envrc),
            format_line(&worktree_envrc),
        )
    } else {
        Ok(())
    }
}

/// Whether the checkout has a config for mise that the user trusts.
pub(super) fn is_trusted_by_mise(spawner: &ProcessSpawner, checkout: &Path) -> bool {
    const CONFIGS: [&str; 6] = [
        "mise.toml",
        ".mise.toml",
        "mise/config.toml",
        ".mise/config.toml",
        ".config/mise.toml",
        ".config/mise/config.toml",
    ];
    let command = Command::new("mise", checkout).args(["trust", "--show"]);
    let is_trusted = |output: std::process::Output| {
        let listing = String::from_utf8_lossy(&output.stdout);
        listing.contains(": trusted") && !listing.contains(": untrusted")
    };
    let mut configs = CONFIGS.iter().map(|name| checkout.join(name));
    configs.any(|config: PathBuf| config.is_file())
        && spawner.capture_output(&command, b"").is_ok_and(is_trusted)
}
