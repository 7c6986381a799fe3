//! Whether a change to tracked files affects what a setup command builds.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::infra::git::invocation::decode_text;
use crate::infra::git::pool::metadata::access_monitor::Accesses;
use crate::infra::git::pool::metadata::manifests::is_manifest;
use crate::infra::git::pool::paths::to_path_key;
use crate::infra::git::status::{GITLINK, RawDiffEntry, SYMLINK};

/// A larger file is not searched for file names or build hooks.
const MAX_SEARCHED_BYTES: u64 = 64 << 10;

/// A simple command that reads no tracked file but manifests, unless one has a build hook.
static INSTALL_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^\s* (\w+=\S*\s+)* (
        (cd|echo|mkdir|touch|true)(\s[^(`<|]*)?
      | (\S*python[\d.]*\ -m|uv)\ venv(\s+\S+)*
      | (npm|pnpm|yarn|bun)\ (ci|install)(\s+-\S+)*
      | (uv\ sync|(poetry|pdm|pipenv|bundle|composer)\ install)(\s+[-\w]+)*
      | (\S*python[\d.]*\ -m\ |uv\ )? \S*pip3?\ install(\s+(-[er]\s+\S+|'?[-\w][^\s/]*))*
      | go\ mod\ download | cargo\ fetch(\s+-\S+)* | mix\ deps\.get | dotnet\ restore(\s+\S+)?
    ) \s*$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The text in a manifest that makes an installation build or copy the project's sources.
static BUILD_HOOK: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
        "(prepare|prepublish|(pre|post)?install)"\s*:\s*"[^"]* | "file: | "gypfile"
      | ext[-_]modules | cmdclass | (?i:cython) | maturin | mesonpy | scikit.build
      | setuptools.rust | build\.hooks | build\.py | post-(install-cmd|autoload-dump)"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// Whether one of `changes` affects `command`, given the `accesses` of its earlier runs.
pub(super) fn affects_monitored_command(
    root: &Path,
    command: &str,
    accesses: &Accesses,
    changes: &[&RawDiffEntry],
) -> bool {
    // A test for a file's existence or age opens no file, so such a file is matched by name.
    let collect_words = |from_manifests: bool| -> BTreeSet<String> {
        let paths = accesses.files.iter().map(Path::new);
        let paths = paths.filter(|path| {
            is_manifest(path) == from_manifests
                && path.extension().is_none_or(|extension| extension != "md")
        });
        let texts = paths.filter_map(|path| read_small_file(&root.join(path)));
        (texts.chain([command.to_owned()]))
            .flat_map(|text| Vec::from_iter(split_words(&text).map(str::to_owned)))
            .collect()
    };
    let script_words = LazyCell::new(|| collect_words(false));
    let manifest_words = LazyCell::new(|| collect_words(true));
    let reads_sources = (accesses.files.iter()).any(|path| !is_manifest(path.as_ref()));

    changes.iter().any(|change| {
        let path = change.path.as_path();
        let is_link_mode = |mode: &String| [GITLINK, SYMLINK].contains(&mode.as_str());
        if is_link_mode(&change.old_mode)
            || is_link_mode(&change.new_mode)
            || accesses.files.contains(&to_path_key(path))
            || script_words.contains(&get_file_name(path))
        {
            return true;
        }
        // The entry that is added to, or deleted from, the innermost monitored directory.
        let entry = path.ancestors().find_map(|entry| {
            let directory = to_path_key(entry.parent()?);
            let is_listed = *accesses.directories.get(&directory)?;
            // An interpreter lists its working directory on start.
            Some((entry, is_listed && (reads_sources || !directory.is_empty())))
        });
        let Some((entry, is_listed)) = entry.filter(|_| matches!(change.kind, 'A' | 'D')) else {
            return false;
        };
        let name = get_file_name(entry);
        let extension = path.extension().unwrap_or_default();
        is_listed
            || script_words.contains(&format!("*.{}", extension.display()))
            || script_words.contains(&name)
            || manifest_words.contains(&name)
    })
}

/// Whether one of `changes` affects a command that builds nothing. An editable installation lists
/// every directory, but only to find packages.
pub(super) fn affects_installation(accesses: &Accesses, changes: &[&RawDiffEntry]) -> bool {
    changes.iter().any(|change| {
        accesses.files.contains(&to_path_key(&change.path))
            || change.new_mode == GITLINK
            || change.kind == 'A' && change.path.ends_with("__init__.py")
    })
}

/// Whether `command` only installs dependencies, provided that no manifest has a build hook.
pub(super) fn is_install_command(command: &str) -> bool {
    let mut commands = command.split([';', '\n']).flat_map(|list| list.split("&&"));
    !command.contains("--no-editable") && commands.all(|command| INSTALL_COMMAND.is_match(command))
}

/// Whether the tracked file at `path` makes an installation build from the project's sources.
pub(super) fn has_build_hook(path: &Path) -> bool {
    let is_build = |hook: regex::Match| {
        !["\"husky", "\"husky install"]
            .iter()
            .any(|script| hook.as_str().ends_with(script))
    };
    path.ends_with("binding.gyp")
        || is_manifest(path)
            && !get_file_name(path).contains("lock")
            && read_small_file(path).is_some_and(|text| BUILD_HOOK.find_iter(&text).any(is_build))
}

fn get_file_name(path: &Path) -> String {
    to_path_key(path.file_name().unwrap_or_default().as_ref())
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && !"._-*".contains(character))
}

fn read_small_file(path: &Path) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    let is_small = metadata.is_file() && metadata.len() <= MAX_SEARCHED_BYTES;
    Some(decode_text(&is_small.then(|| fs::read(path))?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn install_command_matches_only_dependency_installation() {
        for (command, expected) in [
            ("npm ci", true),
            ("cd ./web && pnpm install --frozen-lockfile", true),
            ("uv sync --all-packages --group test", true),
            ("POETRY_VIRTUALENVS_IN_PROJECT=true poetry install", true),
            ("python3 -m venv .venv && echo '*' > .venv/.gitignore", true),
            (
                ".venv/bin/pip install -r dev/test.txt -e '.[a]' pytest",
                true,
            ),
            ("pip install .", false),
            ("pip install '.[test]'", false),
            ("pip install libs/core", false),
            ("uv sync --no-editable", false),
            ("npm ci && npm run build", false),
            ("echo $(cat schema) > out", false),
            ("make generate", false),
        ] {
            assert_eq!(is_install_command(command), expected, "{command}");
        }
    }

    #[test]
    fn build_hook_detects_lifecycle_scripts_and_extensions() {
        let directory = tempfile::tempdir().unwrap();
        for (name, content, expected) in [
            ("package.json", r#"{"scripts": {"prepare": "tsc"}}"#, true),
            (
                "package.json",
                r#"{"scripts": {"prepare": "husky"}}"#,
                false,
            ),
            ("package.json", r#"{"scripts": {"build": "tsc"}}"#, false),
            ("pyproject.toml", "build-backend = 'maturin'", true),
            ("notes.txt", "maturin", false),
        ] {
            let path = directory.path().join(name);
            fs::write(&path, content).unwrap();
            assert_eq!(has_build_hook(&path), expected, "{content}");
        }
    }
}
