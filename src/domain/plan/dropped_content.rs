//! Detects the content that is lost when a plan file is read and written back.

use std::collections::BTreeSet;

use super::Format;
use super::native::{METRIC_KEYS, PHASE_KEYS, PLAN_KEYS, TASK_KEYS};
use crate::base::source_file::SourceFile;
use crate::base::yaml::{Fields, YamlDocument};

/// Describes each part of `source` that [`super::serialize_plan`] would omit, for use in a message.
pub fn list_dropped_content(source: &SourceFile) -> Vec<String> {
    if super::read_plan(source).is_ok_and(|plan| plan.format != Format::Cantata) {
        return vec!["the other tool's format".to_owned()];
    }
    let Ok(document) = YamlDocument::parse_source(source) else {
        return Vec::new();
    };
    let parse_fields = |node, keys| Fields::new(&document, node, "", keys).ok();
    let mut ignored_keys = BTreeSet::new();
    if let Some(plan) = parse_fields(&document.root, PLAN_KEYS) {
        for (name, keys) in [
            ("tasks", TASK_KEYS),
            ("phases", PHASE_KEYS),
            ("success_metrics", METRIC_KEYS),
        ] {
            let records = plan
                .get_entries(name)
                .iter()
                .filter_map(|node| parse_fields(node, keys));
            ignored_keys.extend(records.flat_map(|record| record.ignored));
        }
        ignored_keys.extend(plan.ignored);
    }
    let comments = document.has_comments().then(|| "comments".to_owned());
    let keys = ignored_keys.iter().map(|key| format!("the key `{key}`"));
    comments.into_iter().chain(keys).collect()
}
