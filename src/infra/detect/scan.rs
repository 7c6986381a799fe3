//! The files of a repository, listed once and read on demand.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::mpsc;

use ignore::{WalkBuilder, WalkState};
use serde_json::Value;

use super::document;

/// The maximum number of bytes read from a file.
const MAX_READ_BYTES: u64 = 1 << 20;

/// Directories that are never scanned, even if git does not ignore them.
const SKIPPED_DIRECTORIES: [&str; 6] = [
    ".git",
    ".cantata",
    "node_modules",
    ".venv",
    "__pycache__",
    "vendor",
];

const CI_PATHS: [&str; 6] = [
    ".github",
    ".gitea",
    ".forgejo",
    ".circleci",
    ".gitlab-ci.yml",
    ".pre-commit-config.yaml",
];

/// The regular files under `root`, as sorted relative paths. Symlinks are not followed.
pub(super) struct FileTree {
    root: PathBuf,
    files: Vec<String>,
    texts: RefCell<HashMap<String, Rc<str>>>,
    documents: RefCell<HashMap<String, Rc<Value>>>,
    pub notes: RefCell<Vec<String>>,
}

impl FileTree {
    pub(super) fn scan_directory(root: &Path) -> Self {
        let (sender, receiver) = mpsc::channel();
        WalkBuilder::new(root)
            .standard_filters(false)
            .git_ignore(true)
            .git_exclude(true)
            .require_git(false)
            .filter_entry(is_scanned)
            .build_parallel()
            .run(|| {
                Box::new(|entry| {
                    if let Ok(entry) = entry
                        && entry.file_type().is_some_and(|kind| kind.is_file())
                        && let Ok(path) = entry.path().strip_prefix(root)
                        && let Some(path) = path.to_str().filter(|path| !path.is_empty())
                        && sender.send(path.to_owned()).is_err()
                    {
                        return WalkState::Quit;
                    }
                    WalkState::Continue
                })
            });
        let mut files: Vec<_> = receiver.try_iter().collect();
        files.extend(list_ci_files(root));
        files.sort_unstable();
        files.dedup();
        let read_error = root.read_dir().err();
        let notes = read_error.map(|error| format!("{} cannot be read: {error}", root.display()));
        Self {
            root: root.to_owned(),
            files,
            texts: RefCell::default(),
            documents: RefCell::default(),
            notes: RefCell::new(notes.into_iter().collect()),
        }
    }

    /// Returns the paths that begin with `prefix`.
    fn list_paths_with_prefix(&self, prefix: &str) -> &[String] {
        let rest = &self.files[self.files.partition_point(|file| &**file < prefix)..];
        &rest[..rest.partition_point(|file| file.starts_with(prefix))]
    }

    pub(super) fn contains_file(&self, path: &str) -> bool {
        self.files
            .binary_search_by(|file| file.as_str().cmp(path))
            .is_ok()
    }

    /// Returns the files at any depth under `directory`, as paths relative to it.
    pub(super) fn list_files_under(&self, directory: &str) -> impl Iterator<Item = &str> {
        let prefix = if directory == "." {
            String::new()
        } else {
            format!("{directory}/")
        };
        self.list_paths_with_prefix(&prefix)
            .iter()
            .map(move |file| &file[prefix.len()..])
    }

    /// Returns the files that match `pattern`, which has at most one wildcard: `*` within a name,
    /// or `**`.
    pub(super) fn list_matching_paths(
        &self,
        pattern: &str,
    ) -> impl Iterator<Item = &str> + use<'_> {
        let (prefix, rest) = pattern.split_once('*').unwrap_or((pattern, ""));
        let has_wildcard = prefix != pattern;
        let is_recursive = rest.starts_with('*');
        let start = prefix.len();
        let suffix = rest.trim_start_matches('*').to_owned();
        let files = self
            .list_paths_with_prefix(prefix)
            .iter()
            .map(String::as_str);
        files.filter(move |file| match file[start..].strip_suffix(&*suffix) {
            Some(middle) if has_wildcard => is_recursive || !middle.contains('/'),
            middle => middle == Some(""),
        })
    }

    /// Returns the parsed content of `file`. If it is invalid, adds a note and returns null.
    pub(super) fn get_document(&self, file: &str) -> Rc<Value> {
        let mut documents = self.documents.borrow_mut();
        let document = documents.entry(file.to_owned()).or_insert_with(|| {
            let parsed = document::parse_document(file, &self.get_text(file));
            Rc::new(parsed.unwrap_or_else(|error| {
                self.add_note(format!(
                    "{file} is not valid, so some facts may be missing: {error}"
                ));
                Value::Null
            }))
        });
        document.clone()
    }

    pub(super) fn add_note(&self, note: String) {
        self.notes.borrow_mut().push(note);
    }

    /// Returns the text of `file` with LF line endings. On a read error, adds a note and returns an
    /// empty string.
    pub(super) fn get_text(&self, file: &str) -> Rc<str> {
        let mut texts = self.texts.borrow_mut();
        let text = texts.entry(file.to_owned()).or_insert_with(|| {
            let mut bytes = Vec::new();
            let opened = File::open(self.root.join(file));
            if let Err(error) =
                opened.and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes))
            {
                self.add_note(format!("{file} cannot be read: {error}"));
            }
            encoding_rs::UTF_8
                .decode(&bytes)
                .0
                .replace("\r\n", "\n")
                .into()
        });
        text.clone()
    }
}

/// Returns the files that configure CI, which are often tracked although a pattern such as `.*`
/// ignores them.
fn list_ci_files(root: &Path) -> impl Iterator<Item = String> {
    let paths = CI_PATHS.iter().map(|path| root.join(path));
    let paths = paths.filter(|path| !path.is_symlink());
    let entries = paths.flat_map(|path| {
        WalkBuilder::new(path)
            .standard_filters(false)
            .max_depth(Some(3))
            .filter_entry(is_scanned)
            .build()
    });
    let files = entries
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    files.filter_map(move |entry| Some(entry.path().strip_prefix(root).ok()?.to_str()?.to_owned()))
}

fn is_scanned(entry: &ignore::DirEntry) -> bool {
    !SKIPPED_DIRECTORIES
        .iter()
        .any(|name| entry.file_name() == *name)
}

/// Joins `directory` and `path`, resolving `.` and `..`. The root is `.`.
pub(super) fn join_path(directory: &str, path: &str) -> String {
    let mut parts = Vec::new();
    for part in directory.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    if parts.is_empty() {
        ".".into()
    } else {
        parts.join("/")
    }
}

pub(super) fn get_file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub(super) fn get_parent_directory(path: &str) -> &str {
    path.rsplit_once('/')
        .map_or(".", |(directory, _)| directory)
}

/// Returns `path` relative to `directory`, or unchanged if it is not under `directory`.
pub(super) fn get_relative_path<'a>(directory: &str, path: &'a str) -> &'a str {
    let relative_path = path
        .strip_prefix(directory)
        .and_then(|rest| rest.strip_prefix('/'));
    relative_path.unwrap_or(path)
}
