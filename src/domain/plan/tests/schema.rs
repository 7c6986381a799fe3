use std::collections::BTreeSet;

use super::*;

/// Keys that the planner writes for the user and the parser ignores.
const IGNORED_KEYS: [&str; 2] = ["size", "reasons"];

#[test]
fn schema_keys_match_parser_keys() {
    for (schema_keys, parser_keys, rejected_keys) in [
        (KEYS, native::PLAN_KEYS, &["checks", "gate"][..]),
        (keys::PHASE, native::PHASE_KEYS, &["checks"]),
        (keys::TASK, native::TASK_KEYS, &[]),
        (keys::METRICS, native::METRIC_KEYS, &[]),
    ] {
        let schema_keys = schema_keys.iter().map(|key| key.name);
        let parser_keys = parser_keys.iter().map(|key| key.0);
        assert_eq!(
            BTreeSet::from_iter(schema_keys.filter(|name| !IGNORED_KEYS.contains(name))),
            BTreeSet::from_iter(parser_keys.filter(|name| !rejected_keys.contains(name)))
        );
    }
}
