//! Parsers for the output of `git status`, `git diff --raw` and `git ls-tree`.

use std::path::PathBuf;

use super::error::Result;
use super::invocation::{GitCommand, decode_path, decode_text, split_fields, split_paths};
use crate::base::id::CommitId;

/// The mode of a submodule's entry.
pub(super) const GITLINK: &str = "160000";
/// The mode of a symbolic link.
pub(super) const SYMLINK: &str = "120000";
/// The mode of an entry that does not exist.
pub(super) const ABSENT_MODE: &str = "000000";

/// The arguments whose output [`GitStatus::from_command`] parses.
pub(super) const STATUS_ARGS: &[&str] = &[
    "status",
    "--porcelain=v2",
    "-z",
    "--branch",
    "--no-ahead-behind",
    "--no-renames",
];

/// The arguments that list ignored paths. An ignored directory is listed without its contents.
pub(super) const LIST_IGNORED_ARGS: &[&str] = &[
    "ls-files",
    "-z",
    "--others",
    "--ignored",
    "--exclude-standard",
    "--directory",
];

#[derive(Default)]
pub(super) struct GitStatus {
    pub head: Option<CommitId>,
    pub detached: bool,
    pub tracked: Vec<StatusEntry>,
    pub untracked: Vec<PathBuf>,
    /// Untracked directories that git did not descend into. With `-uall`, each is a repository.
    pub untracked_directories: Vec<PathBuf>,
}

/// A tracked path that differs between HEAD, the index and the disk.
pub(super) struct StatusEntry {
    pub path: PathBuf,
    pub staged: bool,
    pub edited: bool,
    pub index_mode: String,
    pub disk_mode: String,
    pub index_object: String,
}

impl GitStatus {
    pub(super) fn from_command(git: GitCommand) -> Result<Self> {
        Ok(Self::parse_output(&git.read_stdout()?))
    }

    fn parse_output(output: &[u8]) -> Self {
        let mut status = Self::default();
        for entry in split_fields(output) {
            let split_entry = |field_count| -> Vec<&[u8]> {
                entry.splitn(field_count, |byte| *byte == b' ').collect()
            };
            match entry {
                b"# branch.head (detached)" => status.detached = true,
                [b'#', ..] => {
                    if let [_, b"branch.oid", commit] = split_entry(3)[..] {
                        status.head = (commit != b"(initial)").then(|| decode_text(commit).into());
                    }
                }
                [b'?', b' ', name @ .., b'/'] => {
                    status.untracked_directories.push(decode_path(name))
                }
                [b'?', b' ', name @ ..] => status.untracked.push(decode_path(name)),
                [kind, b' ', staged, edited, ..] => {
                    let field_count = if *kind == b'u' { 11 } else { 9 };
                    if let [_, _, _, _, index_mode, disk_mode, .., object, name] =
                        split_entry(field_count)[..]
                    {
                        status.tracked.push(StatusEntry {
                            path: decode_path(name),
                            staged: *staged != b'.',
                            edited: *edited != b'.',
                            index_mode: decode_text(index_mode),
                            disk_mode: decode_text(disk_mode),
                            index_object: decode_text(object),
                        });
                    }
                }
                _ => {}
            }
        }
        status
    }

    pub(super) fn into_paths(self) -> impl Iterator<Item = PathBuf> {
        let tracked = self.tracked.into_iter().map(|entry| entry.path);
        tracked
            .chain(self.untracked)
            .chain(self.untracked_directories)
    }
}

/// One entry of a diff in `--raw -z` form.
pub(super) struct RawDiffEntry {
    pub path: PathBuf,
    pub renamed_from: Option<PathBuf>,
    pub old_mode: String,
    pub new_mode: String,
    pub old_object: String,
    pub new_object: String,
    /// Git's status letter, such as `A` for an addition and `T` for a type change.
    pub kind: char,
}

/// Parses the raw entries at the start of `output`. Returns them and the patch that follows, if
/// any.
pub(super) fn parse_raw_diff(mut output: &[u8]) -> (Vec<RawDiffEntry>, &[u8]) {
    fn take_field<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
        let mut parts = rest.splitn(2, |byte| *byte == 0);
        let field = parts.next().unwrap_or_default();
        *rest = parts.next().unwrap_or_default();
        field
    }
    let mut entries = Vec::new();
    while let [b':', header @ ..] = take_field(&mut output) {
        let header = decode_text(header);
        let [old_mode, new_mode, old_object, new_object, kind] =
            header.split(' ').collect::<Vec<_>>()[..]
        else {
            break;
        };
        let kind = kind.chars().next().unwrap_or_default();
        let renamed_from = (kind == 'R').then(|| decode_path(take_field(&mut output)));
        entries.push(RawDiffEntry {
            path: decode_path(take_field(&mut output)),
            renamed_from,
            old_mode: old_mode.to_owned(),
            new_mode: new_mode.to_owned(),
            old_object: old_object.to_owned(),
            new_object: new_object.to_owned(),
            kind,
        });
    }
    (entries, output)
}

/// One entry of `ls-tree -z`.
#[derive(Hash)]
pub(super) struct TreeEntry {
    pub path: PathBuf,
    pub mode: String,
    pub object: String,
}

pub(super) fn parse_tree_entries(output: &[u8]) -> Vec<TreeEntry> {
    let entries = split_fields(output).filter_map(|entry| {
        let (header, name) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
        let mut fields = header.split(|byte| *byte == b' ').map(decode_text);
        Some(TreeEntry {
            path: decode_path(&name[1..]),
            mode: fields.next()?,
            object: fields.nth(1)?,
        })
    });
    entries.collect()
}

/// The paths that an `ls-files -z` command prints.
pub(super) fn read_paths<T: FromIterator<PathBuf>>(git: GitCommand) -> Result<T> {
    Ok(split_paths(&git.read_stdout()?).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_status_and_raw_diffs() {
        let status = "# branch.oid abc\0? new/\0u UU N... 1 2 3 4 a b c both\x001 .M N... 1 2 3 a b a file\0";
        let raw = ":100644 100644 a b R90\0old\0new\0:000000 100644 a b A\0c\0\0diff";
        let tree = "100644 blob a\tx y\x00160000 commit b\tlib\0";
        crate::base::mutation::check_mutations(&[status, raw, tree], |text| {
            let bytes = text.as_bytes();
            let field_count = text.split('\0').count();
            assert!(GitStatus::parse_output(bytes).into_paths().count() <= field_count);
            assert!(parse_tree_entries(bytes).len() <= field_count);
            assert!(bytes.ends_with(parse_raw_diff(bytes).1));
        });
    }
}
