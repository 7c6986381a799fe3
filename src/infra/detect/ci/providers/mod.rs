//! Reads the jobs that gate a push or pull request from each CI provider's files.

mod circleci;
mod expression;
mod github;
mod gitlab;
mod matrix;

#[cfg(test)]
pub(super) use expression::interpolate_template;
use serde_json::Value;

use super::catalog::CATALOG;
use super::shell::{Command, Variables};
use crate::infra::detect::scan::FileTree;

/// One job, for one combination of its matrix.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Job {
    /// The file that defines the job.
    pub source: String,
    pub name: String,
    pub steps: Vec<Step>,
    /// Whether its tests rely on service containers or on secrets.
    pub needs_services: bool,
    /// Whether the job runs on a prerelease toolchain, another interpreter or another architecture.
    pub is_secondary: bool,
    /// Whether the job uses the artifacts of a job that it depends on.
    pub follows_build: bool,
    /// Whether the job calls a workflow in another repository, whose steps are unknown.
    pub is_external: bool,
    /// Whether the job consists of the repository's own scripts and tools, in the absence of CI.
    pub is_local: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Step {
    pub name: String,
    pub commands: Vec<Command>,
}

/// Returns the jobs of the first provider that defines any.
pub(super) fn read_jobs(tree: &FileTree) -> Vec<Job> {
    let readers = [github::read_jobs, gitlab::read_jobs, circleci::read_jobs];
    let mut results = readers
        .into_iter()
        .map(|read_provider_jobs| read_provider_jobs(tree));
    let mut jobs = results.find(|jobs| !jobs.is_empty()).unwrap_or_default();
    for job in &mut jobs {
        let text = tree.get_text(&job.source);
        for command in job.steps.iter_mut().flat_map(|step| &mut step.commands) {
            command
                .environment
                .retain(|name, _| !is_parameter(name, &text));
        }
    }
    jobs
}

/// Whether CI's `text` expands the variable `name` itself, so that no program needs to receive it.
fn is_parameter(name: &str, text: &str) -> bool {
    let references = [
        format!("${name}"),
        format!("${{{name}"),
        format!("env.{name}"),
    ];
    !CATALOG.names.significant_variable.is_match(name)
        && references.iter().any(|reference| text.contains(reference))
}

/// Formats a scalar `value`. Returns an empty string for null, an array or an object.
pub(super) fn format_scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => String::new(),
    }
}

/// Returns the items of an array, an empty slice for null, and otherwise `value` itself.
pub(super) fn list_items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        single => std::slice::from_ref(single),
    }
}

/// Returns the entries of `value`, or an empty iterator if it is not an object.
pub(super) fn list_entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(super) fn read_variables(table: &Value) -> Variables {
    let entries = list_entries(table);
    entries
        .map(|(name, value)| (name.clone(), format_scalar(value)))
        .collect()
}
