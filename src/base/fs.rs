//! Atomic writes, so that a crash leaves either the old or the new file, and safe access to files
//! that an agent can replace.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// The maximum number of bytes that [`read_untrusted_file`] reads.
const MAX_UNTRUSTED_BYTES: u64 = 64 << 20;
/// The mode of a new file, before the umask.
pub(crate) const DEFAULT_MODE: u32 = 0o666;
/// The mode of a file that only its owner can read and write.
pub(crate) const PRIVATE_MODE: u32 = 0o600;

/// Atomically replaces `path` with `bytes` and syncs the file. If `permissions` is `None`, the file
/// has [`PRIVATE_MODE`].
pub(crate) fn replace_file_durably(
    path: &Path,
    bytes: &[u8],
    permissions: Option<Permissions>,
) -> io::Result<()> {
    let temporary_file = write_temporary_sibling(path, bytes, PRIVATE_MODE)?;
    if let Some(permissions) = permissions {
        temporary_file.as_file().set_permissions(permissions)?;
    }
    persist_file_durably(temporary_file, path)
}

/// Atomically replaces `path` with a file that has `bytes` and `mode` (before the umask), and
/// creates its parent directory. It does not sync the file, so a power failure can lose the write.
pub(crate) fn replace_file_without_sync(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    write_temporary_sibling(path, bytes, mode)?.persist(path)?;
    Ok(())
}

/// An atomic [`fs::write`] for a path that the user chose, which also creates its directory. It
/// preserves symlinks and permissions. A device or FIFO, such as `/dev/stdout`, is written in
/// place.
pub(crate) fn write_file_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let target = resolve_symlinks(path);
    match fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => fs::write(path, bytes),
        Ok(metadata) if metadata.permissions().readonly() => {
            Err(io::Error::other("the file is read-only"))
        }
        Ok(metadata) => replace_file_durably(&target, bytes, Some(metadata.permissions())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => persist_file_durably(
            write_temporary_sibling(&target, bytes, DEFAULT_MODE)?,
            &target,
        ),
        Err(error) => Err(error),
    }
}

/// Opens a file in a directory that an agent can write. It fails for anything but a regular file:
/// a symlink would let the agent read outside its sandbox, and a FIFO would block.
pub(crate) fn open_untrusted_file(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let create_type_error = || io::Error::other("it is not a regular file");
    match File::options().read(true).custom_flags(flags).open(path) {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Err(create_type_error()),
        Ok(file) if !file.metadata()?.is_file() => Err(create_type_error()),
        result => result,
    }
}

/// The content of the file that [`open_untrusted_file`] opens, truncated to a fixed limit.
pub(crate) fn read_untrusted_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (open_untrusted_file(path)?.take(MAX_UNTRUSTED_BYTES)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Writes a file in a directory that an agent can write. Any existing entry at `path`, such as a
/// symlink or a FIFO, is replaced atomically and never opened. It does not sync the file.
pub(crate) fn write_untrusted_file(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir()) {
        fs::remove_dir(path)?;
    }
    replace_file_without_sync(path, bytes.as_ref(), DEFAULT_MODE)
}

fn write_temporary_sibling(path: &Path, bytes: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory)?;
    file.write_all(bytes)?;
    Ok(file)
}

fn persist_file_durably(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Blocks until the exclusive lock for `path` is acquired. Dropping the returned file releases the
/// lock.
pub(crate) fn lock_file(path: &Path) -> io::Result<File> {
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// Deserializes the JSON file at `path`. Returns `T::default()` if the file does not exist.
pub(crate) fn read_json<T: DeserializeOwned + Default>(path: &Path) -> io::Result<T> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        bytes => serde_json::from_slice(&bytes?)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error)),
    }
}

/// Writes `text` to a user's file at `path`, preserving its line endings, encoding, permissions and
/// symlinks.
pub(crate) fn rewrite_text_file(path: &Path, text: &str) -> io::Result<()> {
    let old_bytes = if path.try_exists()? {
        fs::read(path)?
    } else {
        Vec::new()
    };
    write_file_atomically(path, &encode_with_original_format(text, &old_bytes))
}

/// Follows the chain of symlinks at `path` and returns the final target, which need not exist.
fn resolve_symlinks(path: &Path) -> PathBuf {
    const MAX_SYMLINKS: usize = 40;
    let read_target =
        |symlink: &PathBuf| Some(symlink.parent()?.join(fs::read_link(symlink).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), read_target);
    chain.take(MAX_SYMLINKS).last().unwrap_or_default()
}

/// Encodes `text` in the encoding of `old_bytes`. A line that occurs in `old_bytes` retains its line ending; a
/// new line uses the line ending of the first line of `old_bytes`.
fn encode_with_original_format(text: &str, old_bytes: &[u8]) -> Vec<u8> {
    let (old_text, encoding, _) = UTF_8.decode(old_bytes);
    let mut line_endings: HashMap<&str, VecDeque<&str>> = HashMap::new();
    let mut rest = &*old_text;
    let mut default_ending = None;
    while let Some(offset) = rest.find(['\r', '\n']) {
        let next_line_start = offset + 1 + usize::from(rest[offset..].starts_with("\r\n"));
        default_ending = default_ending.or(Some(&rest[offset..next_line_start]));
        line_endings
            .entry(&rest[..offset])
            .or_default()
            .push_back(&rest[offset..next_line_start]);
        rest = &rest[next_line_start..];
    }
    let bom = encoding_rs::Encoding::for_bom(old_bytes).map(|_| '\u{feff}');
    let mut output = String::from_iter(bom);
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches('\n');
        output += content;
        if content.len() < line.len() {
            let original_ending = line_endings.get_mut(content).and_then(VecDeque::pop_front);
            output += original_ending.or(default_ending).unwrap_or("\n");
        }
    }
    match encoding {
        _ if encoding == UTF_16LE => output.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ if encoding == UTF_16BE => output.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => output.into_bytes(),
    }
}
