//! Expands a job's matrix into its combinations.

use serde_json::{Map, Value};

use super::expression::resolve_value;
use super::list_items;
use crate::infra::detect::ci::shell::UNKNOWN;

/// GitHub's limit on the size of a matrix.
const MAX_COMBINATION_COUNT: usize = 256;

/// Returns the combinations of `matrix` after `exclude` and `include`, or one empty combination.
pub(super) fn expand_matrix(matrix: &Value, contexts: &Value) -> Vec<Value> {
    let resolve = |value: &Value| resolve_value(value, contexts).unwrap_or(UNKNOWN.into());
    let matrix = resolve(matrix);
    let mut axes = matrix.as_object().cloned().unwrap_or_default();
    axes.retain(|name, _| name != "include" && name != "exclude");
    let mut combinations = Vec::from_iter((!axes.is_empty()).then(Map::new));
    for (name, values) in &axes {
        let values = resolve(values);
        let extended = combinations.iter().flat_map(|combination| {
            list_items(&values).iter().map(|value| {
                let mut combination = combination.clone();
                combination.insert(name.clone(), resolve(value));
                combination
            })
        });
        combinations = extended.take(MAX_COMBINATION_COUNT).collect();
    }
    let excluded = resolve(&matrix["exclude"]);
    let included = resolve(&matrix["include"]);
    for entry in list_items(&excluded).iter().filter_map(Value::as_object) {
        combinations.retain(|combination| {
            !entry
                .iter()
                .all(|(name, value)| combination.get(name) == Some(value))
        });
    }
    let original_count = combinations.len();
    let included = list_items(&included).iter().filter_map(Value::as_object);
    for entry in included.take(MAX_COMBINATION_COUNT) {
        let entry: Map<_, _> = entry
            .iter()
            .map(|(name, value)| (name.clone(), resolve(value)))
            .collect();
        let mut is_merged = false;
        for combination in &mut combinations[..original_count] {
            let mut axis_values = entry.iter().filter(|(name, _)| axes.contains_key(*name));
            if axis_values.all(|(name, value)| combination.get(name) == Some(value)) {
                combination.extend(entry.clone());
                is_merged = true;
            }
        }
        if !is_merged {
            combinations.push(entry);
        }
    }
    if combinations.is_empty() {
        combinations.push(Map::new());
    }
    combinations.into_iter().map(Value::Object).collect()
}
