//! Detects a repository's services and build commands, using the rules in `assets/detect`.
//!
//! Nothing in the repository is executed. `docs/detection.md` describes the rules.

mod build_order;
mod checks;
mod ci;
mod document;
mod extension;
mod facts;
mod layout;
mod llm_queries;
mod profile;
mod report;
mod rules;
mod scan;
mod service;
mod test_counter;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use checks::DetectedCheck;
pub use extension::{ExtensionRules, ServiceFacts};
pub use llm_queries::{FactKind, FactQuery};
pub use profile::{DetectedService, Fact, MODEL, RepoProfile, ServiceCommands};
pub use test_counter::{TestCounter, reports_no_tests};

/// Detects the profile of the repository at `root`. An unreadable file adds a note and yields a
/// partial result.
pub fn detect_profile(root: &Path) -> RepoProfile {
    let tree = scan::FileTree::scan_directory(root);
    let projects = layout::find_projects(&tree);
    let monorepo = projects.iter().filter(|project| project.has_members);
    let mut services = build_order::sort_by_dependencies(service::build_services(&projects));
    let plan = ci::create_plan(&tree, &mut services);
    RepoProfile {
        monorepo: monorepo
            .filter_map(|project| project.get_first_fact("monorepo"))
            .next(),
        services,
        plan,
        notes: tree.notes.take(),
    }
}

/// Whether the file name of `path` is a manifest of any ecosystem.
pub fn is_manifest(path: &str) -> bool {
    let mut ecosystems = rules::RULES.stacks.iter();
    ecosystems.any(|ecosystem| {
        ecosystem
            .get_manifest_rank(scan::get_file_name(path))
            .is_some()
    })
}
