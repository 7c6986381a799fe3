//! The changes of a task that its snapshot does not contain.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::metadata::WorktreeScan;
use super::paths::{filter_outermost_paths, to_path_key};
use super::patterns::Patterns;
use super::scan::{FILE_SIZE_LIMIT, is_file};
use super::slot::SlotGuard;
use super::worktree::Worktree;
use crate::base::id::CommitId;
use crate::base::secrets;
use crate::infra::git::error::Result;
use crate::infra::git::files;
use crate::infra::git::status::{LIST_IGNORED_ARGS, read_paths};

/// The names of directories and files that tools generate, in the syntax of `.gitignore`. A
/// declared directory or glob does not cover them.
const GENERATED_PATTERNS: &str = "\
    .* __pycache__/ node_modules/ bower_components/ vendor/ venv/ target/ build/ _build/ dist/ \
    out/ bin/ obj/ gen/ generated/ coverage/ htmlcov/ tmp/ temp/ log/ logs/ cache/ test-results/ \
    playwright-report/ cmake-build-*/ CMakeFiles/ *.egg-info/ *.log *.tmp *.bak *.orig *.rej *~ \
    *.map *.min.* *.d *.d.ts *.out *.lock *.pid *.tsbuildinfo *.cover *.lcov coverage.* junit*.xml";

/// The names of files that usually contain credentials, in the syntax of `.gitignore`.
const SECRET_PATTERNS: &str = "\
    .env .env.* *.env .envrc .npmrc .pypirc .netrc .dev.vars *.pem *.key *.p12 *.pfx *.jks \
    *.keystore *.tfvars *.tfstate id_rsa id_ed25519 id_ecdsa credentials credentials.json \
    secrets.json secrets.toml secrets.yaml secrets.yml !*.example !*.sample !*.template";

/// The paths that a task's `files` entries match.
pub struct DeclaredFiles {
    /// Each entry's leading components without a wildcard: a file or a directory.
    pub roots: Vec<PathBuf>,
    pub covers: Box<dyn Fn(&Path) -> bool + Send>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OmissionCause {
    Ignored,
    /// A `copy`, or another ignored file that the user's checkout has.
    UserFile,
    /// The file is in a `cache`, or in an output of setup.
    Cache,
    Secret,
    /// The file has the content of a `copy`.
    Duplicate,
    TooLarge,
    SubmoduleEdit,
    UnpushedCommit(CommitId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    pub path: PathBuf,
    pub cause: OmissionCause,
    /// The path of the backup in the rescue directory. It depends on the content.
    pub backup: Option<PathBuf>,
}

#[derive(Default)]
pub struct Omissions {
    pub found: Vec<Omission>,
    /// The paths that an earlier save found, and that have since been deleted, reverted or added.
    pub resolved: BTreeSet<String>,
}

impl Worktree {
    /// Records that the agent wrote `path` with its edit tool. Ignores a `path` outside the worktree.
    pub fn record_written_file(&self, path: &Path) -> Result<()> {
        let mut guard = self.lock_slot()?;
        let file = guard.root.join(path).canonicalize().unwrap_or_default();
        match file.strip_prefix(guard.root) {
            Ok(path) if guard.metadata.omissions.written.insert(to_path_key(path)) => {
                guard.store_metadata()
            }
            _ => Ok(()),
        }
    }
}

impl SlotGuard<'_> {
    /// Scans the worktree, and adds the ignored files that `declared` names and that may be
    /// committed.
    pub(super) fn scan_task(
        &mut self,
        base: &CommitId,
        declared: &DeclaredFiles,
    ) -> Result<(WorktreeScan, Vec<Omission>)> {
        let declared_paths: BTreeSet<PathBuf> = declared.roots.iter().cloned().collect();
        let mut candidates = declared_paths.clone();
        candidates.extend(self.metadata.omissions.written.iter().map(PathBuf::from));
        for path in &candidates {
            self.metadata
                .setup
                .unmark_output_if_rewritten(self.root, path);
        }
        let mut scan = self.scan_worktree()?;
        let explicit_paths = candidates.clone();
        candidates.extend(self.list_covered_ignored_files(declared)?);
        candidates.retain(|path| {
            is_file(self.root, path)
                && path.iter().all(|name| name != ".git")
                && !self.is_in_submodule(path)
                && !self.metadata.setup.is_intact_output(self.root, path)
        });
        // A file that exists only in the base is one that the task has stopped tracking.
        for tree in [scan.tree.as_str(), base.as_str()] {
            let tracked = self.repo.find_objects(tree, &candidates)?;
            candidates.retain(|path| !tracked.contains_key(path));
        }

        let mut force_added = BTreeSet::new();
        let mut omissions = Vec::new();
        for path in candidates {
            match self.classify_ignored_file(&path)? {
                None => {}
                Some(OmissionCause::Ignored) if declared_paths.contains(&path) => {
                    _ = force_added.insert(path)
                }
                Some(cause) => omissions.push(Omission {
                    backup: self.back_up_file(&path)?,
                    path,
                    cause,
                }),
            }
        }
        if !force_added.is_empty() {
            let rescued = scan.rescued;
            scan = self.scan_with_files(&force_added)?;
            scan.rescued.extend(rescued);
        }
        for path in explicit_paths {
            let is_oversized = self
                .metadata
                .omissions
                .oversized
                .contains_key(&to_path_key(&path));
            let backup = scan.rescued.iter().find(|backup| {
                // A backup is at `rescue/<directory>/<path>`.
                let relative = backup.strip_prefix(&self.slot.pool).unwrap_or(backup);
                relative.iter().skip(2).eq(&path)
            });
            omissions.extend(backup.filter(|_| !is_oversized).map(|backup| Omission {
                backup: Some(backup.clone()),
                cause: OmissionCause::Duplicate,
                path,
            }));
        }
        Ok((scan, omissions))
    }

    /// Adds the oversized files to `omissions`, and compares it with what earlier saves found.
    pub(super) fn report_omissions(&mut self, mut omissions: Vec<Omission>) -> Omissions {
        let record = &mut self.metadata.omissions;
        omissions.sort_by(|a, b| a.path.cmp(&b.path));
        omissions.dedup_by(|a, b| a.path == b.path);
        omissions.extend(record.oversized.iter().map(|(path, backup)| Omission {
            path: path.into(),
            cause: OmissionCause::TooLarge,
            backup: Some(backup.into()),
        }));
        let mut resolved = record.reported.clone();
        for omission in &omissions {
            use OmissionCause::{Cache, Duplicate, TooLarge, UserFile};
            resolved.remove(&to_path_key(&omission.path));
            if !matches!(omission.cause, Cache | Duplicate | TooLarge | UserFile) {
                record.reported.insert(to_path_key(&omission.path));
            }
        }
        Omissions {
            found: omissions,
            resolved,
        }
    }

    /// The cause for omitting the ignored file `path`, or `None` if it is an unmodified copy.
    fn classify_ignored_file(&self, path: &Path) -> Result<Option<OmissionCause>> {
        let file = self.root.join(path);
        let original = self.repo.get_checkout().join(path);
        let content = read_regular_file(&file, secrets::MAX_FILE_BYTES);
        let is_copy = self.metadata.copies.contains_key(&to_path_key(path));
        Ok(Some(if is_copy || files::path_exists(&original) {
            let is_unmodified =
                || fs::read(&original).ok() == read_regular_file(&file, FILE_SIZE_LIMIT);
            if is_copy && is_unmodified() {
                return Ok(None);
            }
            OmissionCause::UserFile
        } else if self.is_cache(path, &Patterns::new(&self.metadata.cache)?) {
            OmissionCause::Cache
        } else if parse_patterns(SECRET_PATTERNS)?.matches_path(self.root, path)
            || content.is_some_and(|content| {
                !secrets::get_known_secrets()
                    .find_occurrences(&content)
                    .is_empty()
            })
        {
            OmissionCause::Secret
        } else {
            OmissionCause::Ignored
        }))
    }

    /// The ignored files that a declared directory or glob covers, except for generated ones.
    fn list_covered_ignored_files(&self, declared: &DeclaredFiles) -> Result<Vec<PathBuf>> {
        let mut roots = Vec::from_iter(&declared.roots);
        roots.retain(|root| files::is_directory(&self.root.join(root)));
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let caches = Patterns::new(&self.metadata.cache)?;
        let generated_patterns = parse_patterns(GENERATED_PATTERNS)?;
        let ignored = read_paths(self.build_git_command(LIST_IGNORED_ARGS))?;
        let mut pending: Vec<PathBuf> = filter_outermost_paths(&ignored).cloned().collect();
        let mut covered_files = Vec::new();
        while let Some(path) = pending.pop() {
            // Only the part below a root can mark a path as generated: `build/` may be declared.
            let is_relevant = roots.iter().any(|root| match path.strip_prefix(root) {
                Ok(relative_path) => {
                    !generated_patterns.matches_path(&self.root.join(root), relative_path)
                }
                Err(_) => root.starts_with(&path),
            });
            if !is_relevant || self.is_cache(&path, &caches) || self.is_excluded(&path) {
                continue;
            }
            if files::is_directory(&self.root.join(&path)) {
                pending.extend(files::list_relative_children(self.root, &path)?);
            } else if (declared.covers)(&path) && !is_compiled(&self.root.join(&path)) {
                covered_files.push(path);
            }
        }
        Ok(covered_files)
    }
}

fn parse_patterns(patterns: &str) -> Result<Patterns> {
    Patterns::new(&Vec::from_iter(patterns.split_whitespace()))
}

fn read_regular_file(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let metadata = path.symlink_metadata().ok()?;
    (metadata.is_file() && metadata.len() <= max_bytes).then(|| fs::read(path).ok())?
}

/// Whether a file is object code or bytecode, or has its source file in the same directory.
fn is_compiled(path: &Path) -> bool {
    let source_extensions: &[&str] = match path.extension().and_then(|extension| extension.to_str())
    {
        Some("o" | "a" | "so" | "dylib" | "pyc" | "pyo" | "class" | "beam" | "test") => {
            return true;
        }
        Some("js" | "mjs" | "cjs") => &["ts", "tsx", "mts", "cts"],
        Some("css") => &["scss", "sass", "less"],
        Some("c" | "cpp") => &["pyx", "y", "l"],
        Some(_) => &[],
        None => {
            let content = read_regular_file(path, FILE_SIZE_LIMIT);
            return content.is_some_and(|content| content.contains(&0));
        }
    };
    (source_extensions.iter()).any(|extension| path.with_extension(extension).exists())
}
