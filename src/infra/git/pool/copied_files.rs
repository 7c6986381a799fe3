//! Copies ignored files, such as `.env`, from the user's checkout into a worktree.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::metadata::CopiedFile;
use super::paths::to_path_key;
use super::patterns::Patterns;
use super::slot::SlotGuard;
use crate::base::secrets;
use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::invocation::decode_text;
use crate::infra::git::repo::Repo;
use crate::infra::git::status::{LIST_IGNORED_ARGS, read_paths};

/// The patterns for the instruction files of Claude Code, Codex, Gemini CLI, OpenCode and Aider.
const INSTRUCTION_PATHS: [&str; 31] = [
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    "/CONVENTIONS.md",
    "/.aiderignore",
    "/.geminiignore",
    "/.agents/skills",
    "/.claude/CLAUDE.md",
    "/.claude/agents",
    "/.claude/commands",
    "/.claude/hooks",
    "/.claude/output-styles",
    "/.claude/rules",
    "/.claude/skills",
    "/.codex/agents",
    "/.codex/rules",
    "/.codex/skills",
    "/.gemini/GEMINI.md",
    "/.gemini/agents",
    "/.gemini/commands",
    "/.gemini/skills",
    "/.gemini/system.md",
    "/.opencode/agent",
    "/.opencode/agents",
    "/.opencode/command",
    "/.opencode/commands",
    "/.opencode/skill",
    "/.opencode/skills",
    "!/.*/**/.env",
];

/// Those agents' settings for a repository, relative to its root.
const AGENT_SETTINGS: [&str; 8] = [
    ".aider.conf.yml",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
];

static INSTRUCTION_PATTERNS: LazyLock<Patterns> =
    LazyLock::new(|| Patterns::new(&INSTRUCTION_PATHS).expect("the patterns are valid"));

impl Repo {
    /// The `copy` patterns for the agent instructions that the checkout has and git ignores. They
    /// omit each settings file that contains a secret, since every check could read its copy.
    pub fn find_instruction_patterns(&self) -> Result<Vec<String>> {
        let mut patterns: Vec<String> = INSTRUCTION_PATHS.map(str::to_owned).into();
        let is_secret_free = |name: &&str| {
            fs::read(self.get_checkout().join(name))
                .is_ok_and(|content| !secrets::contains_secret(&decode_text(&content)))
        };
        let settings = AGENT_SETTINGS.into_iter().filter(is_secret_free);
        patterns.extend(settings.map(|name| format!("/{name}")));
        // With no patterns, `checkout_tree` does not have to list the user's ignored files.
        if list_copy_sources(self, &patterns)?.is_empty() {
            patterns.clear();
        }
        Ok(patterns)
    }

    /// Registers for masking the secrets in the environment and in the files that `patterns` match.
    pub fn register_secrets(&self, patterns: &[String]) -> Result<()> {
        secrets::register_environment_secrets(Vec::from(self.spawner.get_environment().clone()));
        let paths = list_copy_sources(self, patterns)?;
        register_file_secrets(self, &paths);
        Ok(())
    }
}

impl SlotGuard<'_> {
    /// Synchronizes the copies with the user's files that `patterns` match. Reverts all edits
    /// except those of setup.
    pub(super) fn sync_copied_files(&mut self, patterns: &[String]) -> Result<()> {
        let mut source_paths = list_copy_sources(self.repo, patterns)?;
        source_paths.retain(|path| files::find_blocking_ancestor(self.root, path).is_none());
        let names: BTreeSet<String> = source_paths.iter().map(|path| to_path_key(path)).collect();
        let obsolete: Vec<PathBuf> = (self.metadata.copies.keys())
            .filter(|name| !names.contains(*name))
            .map(PathBuf::from)
            .collect();
        let stale: Vec<&PathBuf> = source_paths
            .iter()
            .filter(|path| !self.is_copy_current(path))
            .collect();
        if stale.is_empty() && obsolete.is_empty() {
            return Ok(());
        }

        register_file_secrets(self.repo, stale.iter().copied());

        // A tracked file takes precedence over a copy with the same path.
        let tracked: BTreeSet<PathBuf> = read_paths(self.build_git_command(&["ls-files", "-z"]))?;
        let is_writable_copy = |path: &Path| {
            !tracked.contains(path)
                && !files::is_directory(&self.root.join(path))
                && files::find_blocking_ancestor(self.root, path).is_none()
        };
        let (stale, blocked): (Vec<_>, Vec<_>) =
            stale.into_iter().partition(|path| is_writable_copy(path));
        for path in obsolete.iter().filter(|path| is_writable_copy(path)) {
            files::remove_path(&self.root.join(path))?;
        }
        for path in obsolete.iter().chain(blocked) {
            self.metadata.copies.remove(&to_path_key(path));
        }
        // Record the copies before creating them, so that none enters a snapshot after a crash.
        for path in &stale {
            let previous_copy = self
                .metadata
                .copies
                .insert(to_path_key(path), CopiedFile::default());
            if previous_copy.is_some_and(|previous_copy| previous_copy.edited_by_setup) {
                self.metadata.setup.invalidate_fingerprint();
            }
        }
        self.store_metadata()?;
        for path in stale {
            let from = self.repo.get_checkout().join(path);
            let to = self.root.join(path);
            let source_stamp = get_source_stamp(&from);
            files::copy_file(&from, &to)?;
            let copied = CopiedFile {
                source_stamp,
                copy_stamp: files::get_stamp(&to),
                edited_by_setup: false,
            };
            self.metadata.copies.insert(to_path_key(path), copied);
        }
        Ok(())
    }

    /// Records the edits that setup made to the copies, such as adding a port to `.env`.
    pub(super) fn record_setup_edits_to_copies(&mut self) {
        for (name, copied) in &mut self.metadata.copies {
            let stamp = files::get_stamp(&self.root.join(name));
            copied.edited_by_setup |= stamp != copied.copy_stamp;
            copied.copy_stamp = stamp;
        }
    }

    /// The unedited copies whose source file has changed since it was copied.
    pub(super) fn list_outdated_copies(&self) -> impl Iterator<Item = PathBuf> {
        self.metadata.copies.iter().filter_map(|(name, copied)| {
            let copy = self.root.join(name);
            let is_intact = !copied.edited_by_setup && copied.copy_stamp == files::get_stamp(&copy);
            (is_intact && !self.is_copy_current(name.as_ref())).then_some(copy)
        })
    }

    fn is_copy_current(&self, path: &Path) -> bool {
        self.metadata
            .copies
            .get(&to_path_key(path))
            .is_some_and(|copied| {
                copied.source_stamp == get_source_stamp(&self.repo.get_checkout().join(path))
                    && copied.copy_stamp == files::get_stamp(&self.root.join(path))
            })
    }
}

/// Registers the secrets in `paths`. Skips instruction files, whose example values a task may use.
fn register_file_secrets<'p>(repo: &Repo, paths: impl IntoIterator<Item = &'p PathBuf>) {
    let root = repo.get_checkout();
    let paths = paths.into_iter();
    let paths = paths.filter(|path| !is_instruction(root, path));
    secrets::register_file_secrets(paths.map(|path| root.join(path)));
}

/// Whether `root/path` is part of an agent's instructions.
fn is_instruction(root: &Path, path: &Path) -> bool {
    INSTRUCTION_PATTERNS.matches_path(root, path)
}

/// Whether `root/path` is a symlink to a directory of instructions, as a shared skill often is,
/// and following it causes no cycle.
fn is_linked_instruction_directory(root: &Path, path: &Path) -> bool {
    let resolve_path = |path: &Path| root.join(path).canonicalize().ok();
    (is_instruction(root, path) || INSTRUCTION_PATTERNS.may_match_below(path))
        && resolve_path(path).is_some_and(|target| {
            let mut parents = path.ancestors().skip(1).filter_map(resolve_path);
            target.is_dir() && !parents.any(|parent| parent.starts_with(&target))
        })
}

/// The stamp of the file that `path` resolves to, since a symlink is copied as its target.
fn get_source_stamp(path: &Path) -> String {
    files::get_stamp(&path.canonicalize().unwrap_or_default())
}

/// The ignored files in the user's checkout that match `patterns` or `.worktreeinclude`.
fn list_copy_sources(repo: &Repo, patterns: &[String]) -> Result<BTreeSet<PathBuf>> {
    let root = repo.get_checkout();
    let included = decode_text(&fs::read(root.join(".worktreeinclude")).unwrap_or_default());
    let lines = included.lines().chain(patterns.iter().map(String::as_str));
    let patterns = Patterns::new(&lines.collect::<Vec<_>>())?;
    let mut sources = BTreeSet::new();
    if patterns.is_empty() {
        return Ok(sources);
    }
    let mut pending: Vec<PathBuf> = read_paths(repo.build_git_command(LIST_IGNORED_ARGS))?;
    while let Some(path) = pending.pop() {
        let is_match = patterns.matches_path(root, &path);
        if files::is_directory(&root.join(&path)) || is_linked_instruction_directory(root, &path) {
            if (is_match || patterns.may_match_below(&path)) && !path.ends_with(".git") {
                pending.extend(files::list_relative_children(root, &path)?);
            }
        } else if is_match && root.join(&path).is_file() {
            sources.insert(path);
        }
    }
    Ok(sources)
}
