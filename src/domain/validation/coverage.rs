//! Maps requirements to the tasks that cover them, and finds duplicate tasks.

use std::collections::{BTreeSet, HashMap};

use super::report::REQUIREMENT_TASK_PREFIX;
use crate::base::id::TaskId;
use crate::base::text::to_single_line;
use crate::domain::plan::Task;
use crate::domain::spec::Spec;

/// A requirement and the indices of the tasks that reference it.
#[derive(Debug, PartialEq)]
pub struct RequirementCoverage {
    pub id: String,
    /// The requirement's text, or `None` if only the plan references it.
    pub text: Option<String>,
    pub tasks: Vec<usize>,
}

/// Lists the requirements of `spec`, then those that only `tasks` reference. A task references the
/// ids in its `requirements`, and the id in a description that starts with `Meet ID:`.
pub fn compute_coverage(spec: &Spec, tasks: &[Task]) -> Vec<RequirementCoverage> {
    let create_entry = |id: &str, text| RequirementCoverage {
        id: to_single_line(id),
        text,
        tasks: Vec::new(),
    };
    let requirements = spec.requirements.iter();
    let mut coverage: Vec<RequirementCoverage> = requirements
        .map(|requirement| create_entry(&requirement.id, Some(requirement.format_summary())))
        .collect();
    let resolve_id = spec.create_resolver();
    let mut unknown_id_indices = HashMap::new();
    for (index, task) in tasks.iter().enumerate() {
        let description_reference = task.description.strip_prefix(REQUIREMENT_TASK_PREFIX);
        let description_reference = description_reference.and_then(|rest| rest.split_once(": "));
        let mut entry_indices = description_reference
            .map(|(id, _)| resolve_id(id))
            .unwrap_or_default();
        for id in &task.requirements {
            let resolved_indices = resolve_id(id);
            if resolved_indices.is_empty() {
                entry_indices.push(*unknown_id_indices.entry(id.to_lowercase()).or_insert_with(
                    || {
                        coverage.push(create_entry(id, None));
                        coverage.len() - 1
                    },
                ));
            }
            entry_indices.extend(resolved_indices);
        }
        for entry_index in entry_indices {
            if coverage[entry_index].tasks.last() != Some(&index) {
                coverage[entry_index].tasks.push(index);
            }
        }
    }
    coverage
}

/// Groups the tasks that have the same description, or the same files and criteria. Tasks that
/// declare different files are never duplicates.
pub(super) fn find_duplicate_tasks(tasks: &[Task]) -> Vec<Vec<TaskId>> {
    let mut first_indices: HashMap<(BTreeSet<&String>, BTreeSet<String>), usize> = HashMap::new();
    let mut groups: Vec<Vec<TaskId>> = vec![Vec::new(); tasks.len()];
    for (index, task) in tasks.iter().enumerate() {
        let files = BTreeSet::from_iter(&task.files);
        let criteria = task
            .acceptance_criteria
            .iter()
            .map(|text| normalize_sentence(text));
        let criteria = Some(criteria.collect::<BTreeSet<_>>())
            .filter(|criteria| !criteria.is_empty() && !files.is_empty());
        let description_key = BTreeSet::from([normalize_sentence(&task.description)]);
        let keys = [description_key].into_iter().chain(criteria);
        let match_indices =
            keys.map(|key| *first_indices.entry((files.clone(), key)).or_insert(index));
        groups[match_indices.min().unwrap_or(index)].push(task.id.clone());
    }
    groups.retain(|group| group.len() > 1);
    groups
}

/// Lowercases `text`, and removes articles, emphasis and trailing punctuation.
pub(super) fn normalize_sentence(text: &str) -> String {
    let text = text.to_lowercase();
    let words = text
        .split_whitespace()
        .map(|word| word.trim_matches(['.', ',', ';', ':', '!', '*', '`', '"']))
        .filter(|word| !matches!(*word, "" | "the" | "an"));
    Vec::from_iter(words).join(" ")
}
