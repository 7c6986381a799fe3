//! Finds the plans and specs in a checkout by their file names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::Workspace;
use crate::domain::plan::Format;
use crate::domain::run::DocumentKind;

const MAX_DEPTH: usize = 6;
const MAX_DOCUMENTS: usize = 500;

impl Workspace {
    /// Lists the plans and then the specs, each sorted by path. Ignored files are included only in
    /// the root directory, where users keep personal documents.
    pub fn find_documents(&self) -> Vec<(DocumentKind, PathBuf)> {
        let root = self.get_checkout();
        let mut walker = WalkBuilder::new(root);
        walker
            .hidden(false)
            .max_depth(Some(MAX_DEPTH))
            .filter_entry(|entry| entry.file_name() != ".git");
        let root_entries = WalkBuilder::new(root)
            .standard_filters(false)
            .max_depth(Some(1))
            .build();
        let files = root_entries
            .chain(walker.build())
            .flatten()
            .filter(|entry| {
                entry
                    .file_type()
                    .is_some_and(|file_type| !file_type.is_dir())
            });
        let documents = files.filter_map(|entry| {
            let path = entry.into_path();
            let lowercase_path = path.to_string_lossy().to_lowercase();
            if lowercase_path.ends_with(".code-task.md") {
                Some((DocumentKind::Plan, path.parent()?.to_owned()))
            } else {
                Some((classify_document(&path, root)?, path))
            }
        });
        documents
            .take(MAX_DOCUMENTS)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}

/// The run name for the plan at `path`: its file stem or, if that is generic, the nearest ancestor
/// directory with a non-generic name.
pub(super) fn derive_run_name(path: &Path, format: Format) -> String {
    let is_generic = |name: &str| {
        ["tasks", "code-tasks", "plan", "implementation"].contains(&&*name.to_lowercase())
            || name.starts_with('.')
    };
    let file_stem = get_plan_stem(path);
    let directories = path
        .iter()
        .rev()
        .skip(1)
        .map(|name| name.to_string_lossy().into_owned());
    let mut names = std::iter::once(file_stem.clone()).chain(directories);
    names
        .find(|name| format == Format::Cantata || !is_generic(name))
        .unwrap_or(file_stem)
}

fn get_plan_stem(path: &Path) -> String {
    let name = if path.is_dir() {
        path.file_name()
    } else {
        path.file_stem()
    };
    let name = name.unwrap_or_default().to_string_lossy();
    name.trim_end_matches(".plan")
        .trim_end_matches(".code-task")
        .to_owned()
}

/// Finds the spec at the conventional location for `format`. `path` is the plan's absolute path.
pub(super) fn find_adjacent_spec(path: &Path, format: Format) -> Option<PathBuf> {
    let directory = if path.is_dir() { path } else { path.parent()? };
    let sibling_name = format!("{}.md", get_plan_stem(path));
    let specs_directory_path = format!("../specs/{}.md", get_plan_stem(path));
    let candidates: &[&str] = match format {
        Format::Cantata => &[&sibling_name],
        Format::Chopstack => &[&sibling_name, "spec.md"],
        Format::Speckit => &["spec.md"],
        Format::Kiro => &["requirements.md", "bugfix.md", "spec.md", "proposal.md"],
        Format::Openspec => &["proposal.md", "spec.md", "requirements.md"],
        Format::Taskmaster => &[
            "../docs/prd.md",
            "../docs/prd.txt",
            "../scripts/prd.txt",
            "../scripts/prd.md",
            "prd.md",
            "prd.txt",
            "../prd.md",
            "../prd.txt",
        ],
        Format::CodeTask => &[
            "spec.md",
            "design.md",
            "requirements.md",
            "../spec.md",
            "../design.md",
            "../requirements.md",
        ],
        Format::Codev => &[&specs_directory_path, "spec.md"],
    };
    candidates.iter().find_map(|candidate| {
        let candidate = directory.join(candidate);
        let name = candidate.file_name()?;
        let find_ignoring_case = || {
            let files = candidate.parent()?.read_dir().ok()?.flatten();
            files.map(|file| file.path()).find(|file| {
                file.file_name()
                    .is_some_and(|file_name| file_name.eq_ignore_ascii_case(name))
            })
        };
        let spec_path = if candidate.exists() {
            candidate.clone()
        } else {
            find_ignoring_case()?
        };
        spec_path
            .canonicalize()
            .ok()
            .filter(|spec_path| spec_path.is_file() && spec_path != path)
    })
}

fn classify_document(path: &Path, root: &Path) -> Option<DocumentKind> {
    let name = path.file_name()?.to_str()?.to_lowercase();
    let (stem, extension) = name.rsplit_once('.')?;
    let has_word = |word: &str| {
        stem.split(['.', '-', '_'])
            .any(|component| component == word)
    };
    let is_under = |directories: &[&str]| {
        path.strip_prefix(root).is_ok_and(|relative_path| {
            relative_path
                .iter()
                .any(|component| directories.iter().any(|directory| component == *directory))
        })
    };
    match extension {
        "yaml" | "yml" if (has_word("plan") || is_under(&["plans"])) && !is_under(&[".github"]) => {
            Some(DocumentKind::Plan)
        }
        "md" if stem == "tasks" || (is_under(&["codev"]) && is_under(&["plans"])) => {
            Some(DocumentKind::Plan)
        }
        "json" if stem == "tasks" && is_under(&[".taskmaster", "tasks"]) => {
            Some(DocumentKind::Plan)
        }
        "md" if has_word("spec")
            || stem == "proposal"
            || has_word("prd")
            || is_under(&["specs"])
            || path.with_extension("plan.yaml").exists() =>
        {
            Some(DocumentKind::Spec)
        }
        _ => None,
    }
}
