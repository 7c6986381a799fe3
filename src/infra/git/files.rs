//! Idempotent file operations that never write or remove through a symlink.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::error::{Result, WithPath};
use crate::base::fs::{DEFAULT_MODE, replace_file_without_sync};

pub(super) fn path_exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub(super) fn is_directory(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

/// Whether `path` is a directory that recursively contains only directories.
pub(super) fn is_empty_directory_tree(path: &Path) -> bool {
    is_directory(path)
        && list_children(path)
            .is_ok_and(|children| children.iter().all(|child| is_empty_directory_tree(child)))
}

/// The size, inode and mtime of `path` as a string, or an empty string if it does not exist.
pub(super) fn get_stamp(path: &Path) -> String {
    path.symlink_metadata().map_or(String::new(), |metadata| {
        let size = metadata.len();
        let inode = metadata.ino();
        format!(
            "{size} {inode} {}.{}",
            metadata.mtime(),
            metadata.mtime_nsec()
        )
    })
}

/// The sorted entries of `directory`, or an empty list if it does not exist.
pub(super) fn list_children(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_path(directory)?,
    };
    paths.sort();
    Ok(paths)
}

/// The entries of `root/directory`, relative to `root`.
pub(super) fn list_relative_children(root: &Path, directory: &Path) -> Result<Vec<PathBuf>> {
    let children = list_children(&root.join(directory))?;
    let names = children.iter().filter_map(|child| child.file_name());
    Ok(names.map(|name| directory.join(name)).collect())
}

/// Every file and symlink at or below `root/path`, relative to `root`.
pub(super) fn list_files_recursively(root: &Path, path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        match root.join(&path).symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => {
                pending.extend(list_relative_children(root, &path)?)
            }
            Ok(_) => files.push(path),
            Err(_) => {}
        }
    }
    Ok(files)
}

/// The outermost ancestor of `root/path` that is a file or a symlink, relative to `root`.
pub(super) fn find_blocking_ancestor<'a>(root: &Path, path: &'a Path) -> Option<&'a Path> {
    path.ancestors()
        .skip(1)
        .filter(|parent| !parent.as_os_str().is_empty())
        .filter(|parent| {
            let metadata = root.join(parent).symlink_metadata();
            metadata.is_ok_and(|metadata| !metadata.is_dir())
        })
        .last()
}

pub(super) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| {
        fs::create_dir_all(parent).with_path(parent)
    })
}

/// Atomically replaces the file `path` with `content`.
pub(super) fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    replace_file_without_sync(path, content, DEFAULT_MODE).with_path(path)
}

/// Flushes the file or directory `path` to disk.
pub(super) fn sync_path(path: &Path) -> Result<()> {
    fs::File::open(path)
        .and_then(|file| file.sync_all())
        .with_path(path)
}

pub(super) fn copy_file(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    remove_path(to)?;
    fs::copy(from, to).map(drop).with_path(from)
}

/// Copies the index `from` to `to`, preserving its mtime. Git rereads files that are as new as the
/// index, so a later mtime would hide edits.
pub(super) fn copy_file_with_mtime(from: &Path, to: &Path) -> Result<()> {
    copy_file(from, to)?;
    let mtime = from.metadata().and_then(|metadata| metadata.modified());
    fs::File::open(to)
        .and_then(|file| file.set_modified(mtime?))
        .with_path(to)
}

/// Copies the file, symlink or directory `from` to the new path `to`, with its permissions and
/// modification times. The kernel shares the data if the file system has reflinks.
pub(super) fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    let metadata = from.symlink_metadata().with_path(from)?;
    if metadata.is_dir() {
        fs::create_dir(to).with_path(to)?;
        for entry in fs::read_dir(from).with_path(from)? {
            let name = entry.with_path(from)?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
        fs::set_permissions(to, metadata.permissions()).with_path(to)?;
    } else if metadata.is_symlink() {
        symlink(fs::read_link(from).with_path(from)?, to).with_path(to)?;
    } else if metadata.is_file() {
        fs::copy(from, to).with_path(from)?;
    }
    set_modified_time(to, metadata.modified().with_path(from)?)
}

/// Sets the modification time of `path`, if it exists. A symlink is not followed.
pub(super) fn set_modified_time(path: &Path, time: SystemTime) -> Result<()> {
    let time = TimeSpec::from_duration(time.duration_since(UNIX_EPOCH).unwrap_or_default());
    match utimensat(
        AT_FDCWD,
        path,
        &TimeSpec::UTIME_OMIT,
        &time,
        UtimensatFlags::NoFollowSymlink,
    ) {
        Err(Errno::ENOENT) => Ok(()),
        result => result.map_err(std::io::Error::from).with_path(path),
    }
}

pub(super) fn rename_path(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    fs::rename(from, to).with_path(from)
}

/// Removes the file, symlink or directory `path` if it exists.
pub(super) fn remove_path(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(metadata) if !metadata.is_dir() => fs::remove_file(path).with_path(path),
        Ok(_) if fs::remove_dir_all(path).is_ok() => Ok(()),
        // Some build tools, such as Go's, create read-only directories.
        Ok(_) => {
            fs::set_permissions(path, fs::Permissions::from_mode(0o700)).with_path(path)?;
            list_children(path)?
                .iter()
                .try_for_each(|child| remove_path(child))?;
            fs::remove_dir(path).with_path(path)
        }
    }
}

/// The git directory of `checkout`: its `.git` directory, or the target of its `.git` file.
pub(super) fn resolve_git_dir(checkout: &Path) -> PathBuf {
    let dot_git = checkout.join(".git");
    let content = fs::read(&dot_git).unwrap_or_default();
    match content.trim_ascii_end().strip_prefix(b"gitdir: ") {
        Some(target) => checkout.join(OsStr::from_bytes(target)),
        None => dot_git,
    }
}
