//! The paths that a stage may modify.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

/// The write restrictions of one stage. Paths are relative to the repository root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WritePolicy {
    pub stage: String,
    /// Allowed paths: `spec`, `plan`, `code` (everything else), or globs.
    pub may_change: Vec<String>,
    /// The files or directories of the spec; `plan` has those of the plan.
    pub spec: Vec<String>,
    pub plan: Vec<String>,
}

impl WritePolicy {
    pub fn allows_path(&self, path: &str) -> bool {
        let has_entry = |keyword: &str| self.may_change.iter().any(|entry| entry == keyword);
        match self.classify_document(path) {
            Some(document) => has_entry(document),
            None => has_entry("code") || self.iter_globs().any(|glob| matches_glob(glob, path)),
        }
    }

    /// Explains why the disallowed `path` may not change, and what to do instead.
    pub fn format_rejection(&self, path: &str) -> String {
        let stage = &self.stage;
        if let Some(document) = self.classify_document(path) {
            return format!(
                "{path} is the {document}, which may not change in the {stage} stage. Leave it as it \
                 is. If it is wrong, say so, and the user can edit it"
            );
        }
        let describe_entry = |entry: &String| match entry.as_str() {
            "spec" | "plan" => format!("the {entry}"),
            glob => glob.to_owned(),
        };
        let allowed: Vec<String> = self.may_change.iter().map(describe_entry).collect();
        let allowed = if allowed.is_empty() {
            "nothing".to_owned()
        } else {
            format!("only {}", allowed.join(" and "))
        };
        format!(
            "{path} may not change in the {stage} stage, where {allowed} may. Finish that first; \
             other files can change once this stage's gate is open"
        )
    }

    fn classify_document(&self, path: &str) -> Option<&'static str> {
        // The usual macOS file system ignores letter case.
        let path = path.to_lowercase();
        let is_within = |roots: &[String]| {
            roots
                .iter()
                .any(|root| Path::new(&path).starts_with(root.to_lowercase()))
        };
        is_within(&self.spec)
            .then_some("spec")
            .or(is_within(&self.plan).then_some("plan"))
    }

    fn iter_globs(&self) -> impl Iterator<Item = &String> {
        self.may_change
            .iter()
            .filter(|entry| !matches!(entry.as_str(), "spec" | "plan"))
    }
}

/// Whether `path` matches `glob`, ignoring case.
pub(super) fn matches_glob(glob: &str, path: &str) -> bool {
    get_glob_matcher(glob).is_ok_and(|glob| glob.is_match(path))
}

/// Returns the cached matcher for `glob`. Checklists are evaluated at every decision, so each glob
/// is compiled only once.
pub(super) fn get_glob_matcher(glob: &str) -> Result<Arc<GlobMatcher>, globset::Error> {
    static CACHE: Mutex<BTreeMap<String, Arc<GlobMatcher>>> = Mutex::new(BTreeMap::new());
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if !cache.contains_key(glob) {
        let parsed_glob = GlobBuilder::new(glob)
            .literal_separator(true)
            .case_insensitive(true)
            .build()?;
        cache.insert(glob.to_owned(), Arc::new(parsed_glob.compile_matcher()));
    }
    Ok(Arc::clone(&cache[glob]))
}
