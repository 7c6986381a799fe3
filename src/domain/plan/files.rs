//! Matches paths against a task's `files`: single files, directories and globs.
//!
//! Letter case is ignored, as it is by the usual macOS file system.

use std::path::PathBuf;

use globset::GlobBuilder;

use super::Task;

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '}'];
const GLOB_CHARACTERS: [char; 3] = ['*', '?', '{'];

/// Whether tasks `first` and `second` declare a common file. Two globs overlap unless their literal
/// prefixes or suffixes exclude it, because unnecessary serialization costs less than a merge
/// conflict.
pub fn have_overlapping_files(first: &Task, second: &Task) -> bool {
    if first.files.is_empty() {
        return false;
    }
    let other_patterns: Vec<FilePattern> = second
        .files
        .iter()
        .filter_map(|file| FilePattern::new(file))
        .collect();
    let mut patterns = first.files.iter().filter_map(|file| FilePattern::new(file));
    patterns.any(|pattern| {
        other_patterns
            .iter()
            .any(|other| pattern.overlaps_pattern(other))
    })
}

impl Task {
    /// Whether `files` matches `path`, which is relative to the repository root.
    pub fn declares_file(&self, path: &str) -> bool {
        let mut entries = self.files.iter().filter_map(|file| FilePattern::new(file));
        FilePattern::new(path).is_some_and(|path| entries.any(|entry| entry.matches_path(&path.0)))
    }

    /// The part of each entry of `files` before its first glob component, in its own letter case.
    /// An entry outside the repository has none.
    pub fn list_file_roots(&self) -> Vec<PathBuf> {
        let roots = self.files.iter().filter_map(|file| {
            let components = split_path(file)?.into_iter();
            Some(PathBuf::from_iter(components.take_while(|component| {
                !component.contains(GLOB_CHARACTERS)
            })))
        });
        roots.filter(|root| !root.starts_with("..")).collect()
    }
}

/// The components of `file` without `.` or empty ones. `None` if it is blank.
fn split_path(file: &str) -> Option<Vec<&str>> {
    let mut components = Vec::new();
    for component in file.trim().split(['/', '\\']) {
        match component {
            "" | "." => {}
            ".." if components.last().is_some_and(|last| *last != "..") => _ = components.pop(),
            component => components.push(component),
        }
    }
    (!file.trim().is_empty()).then_some(components)
}

/// An entry of `files` in lower case, without `.` or empty parts. The root is the empty string.
struct FilePattern(String);

impl FilePattern {
    fn new(file: &str) -> Option<Self> {
        Some(Self(split_path(file)?.join("/").to_lowercase()))
    }

    /// Brackets alone do not make a glob: `app/[id]/page.tsx` is a literal path in web projects.
    fn is_glob(&self) -> bool {
        self.0.contains(GLOB_CHARACTERS)
    }

    fn matches_path(&self, path: &str) -> bool {
        is_within(path, &self.0) || (self.is_glob() && self.matches_glob(path))
    }

    fn matches_glob(&self, path: &str) -> bool {
        if !path.starts_with(self.get_literal_prefix()) {
            return false;
        }
        let pattern = self.escape_glob();
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
        glob.is_ok_and(|glob| {
            let matcher = glob.compile_matcher();
            let directories = path.match_indices('/').map(|(end, _)| &path[..end]);
            directories.chain([path]).any(|path| matcher.is_match(path))
        })
    }

    /// Returns the glob with each fully bracketed component, such as `[id]`, escaped.
    fn escape_glob(&self) -> String {
        let escape_component = |component: &str| {
            if component.starts_with('[') && component.ends_with(']') {
                globset::escape(component)
            } else {
                component.to_owned()
            }
        };
        self.0
            .split('/')
            .map(escape_component)
            .collect::<Vec<_>>()
            .join("/")
    }

    fn overlaps_pattern(&self, other: &Self) -> bool {
        match (self.is_glob(), other.is_glob()) {
            (false, false) => self.matches_path(&other.0) || other.matches_path(&self.0),
            (false, true) => other.overlaps_pattern(self),
            (true, false) => self.matches_path(&other.0) || self.may_match_under(&other.0),
            (true, true) => {
                let prefix = self.get_literal_prefix();
                let other_prefix = other.get_literal_prefix();
                let suffix = self.get_literal_suffix();
                let other_suffix = other.get_literal_suffix();
                (prefix.starts_with(other_prefix) || other_prefix.starts_with(prefix))
                    && (suffix.ends_with(other_suffix) || other_suffix.ends_with(suffix))
            }
        }
    }

    /// Whether this glob may match a path under `path`. With `**`, a name without an extension is
    /// treated as a directory.
    fn may_match_under(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        is_within(self.get_literal_prefix(), path)
            || (self.0.contains("**")
                && path.starts_with(self.get_literal_prefix())
                && !name.contains('.'))
    }

    fn get_literal_prefix(&self) -> &str {
        self.0.split(WILDCARDS).next().unwrap_or_default()
    }

    fn get_literal_suffix(&self) -> &str {
        let ends_wildcard = |c: char| c == ']' || WILDCARDS.contains(&c);
        self.0.rsplit(ends_wildcard).next().unwrap_or_default()
    }
}

fn is_within(path: &str, directory: &str) -> bool {
    let rest = path.strip_prefix(directory);
    directory.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_task(file: &str) -> Task {
        let mut task = Task::new("t".into(), "A task");
        task.files = vec![file.to_owned()];
        task
    }

    #[test]
    fn patterns_match_files_directories_and_globs() {
        for (entry, path, expected) in [
            ("./src//a.rs", "src/a.rs", true),
            ("src/x/../a.rs", "src/a.rs", true),
            ("Readme.md", "README.md", true),
            ("src/", "src/deep/a.rs", true),
            ("src", "src2/a.rs", false),
            (".", "a", true),
            (" ", "a", false),
            ("src/*.rs", "src/a.rs", true),
            ("src/*.rs", "src/deep/a.rs", false),
            ("src/**/*.{rs,md}", "src/deep/a.md", true),
            ("crates/*", "crates/a/lib.rs", true),
            ("app/[id]/page.tsx", "app/[id]/page.tsx", true),
            ("app/[id]/page.tsx", "app/i/page.tsx", false),
            ("app/[id]/*.tsx", "app/[id]/page.tsx", true),
            ("a{b", "a{b", true),
        ] {
            assert_eq!(
                create_task(entry).declares_file(path),
                expected,
                "{entry} {path}"
            );
        }
    }

    #[test]
    fn overlap_is_symmetric() {
        for (first, second, expected) in [
            ("a.rs", "./a.rs", true),
            ("a.rs", "b.rs", false),
            ("src/", "src/a.rs", true),
            ("src/", "src/deep/*.rs", true),
            ("src/", "**/*.rs", true),
            ("README.md", "**/*.rs", false),
            ("src/*.rs", "src/a.rs", true),
            ("src/*.rs", "src/a*", true),
            ("src/*.rs", "src/*.md", false),
            ("src/*.rs", "tests/*.rs", false),
        ] {
            assert_eq!(
                have_overlapping_files(&create_task(first), &create_task(second)),
                expected,
                "{first} {second}"
            );
            assert_eq!(
                have_overlapping_files(&create_task(second), &create_task(first)),
                expected,
                "{second} {first}"
            );
        }
    }
}
