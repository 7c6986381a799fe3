//! Resolves a full or abbreviated checklist item id.

use crate::base::diagnostic::find_nearest_match;
use crate::ipc::{ErrorCode, UserError};

/// Returns the index in `ids` of the item whose id, or id without its stage, equals or starts with
/// `name`. Among several matches, those that satisfy `is_preferred` take precedence.
pub(super) fn find_item_index(
    name: &str,
    ids: &[&str],
    is_preferred: impl Fn(usize) -> bool,
) -> Result<usize, UserError> {
    let query = name.to_lowercase();
    let find_matches = |is_match: &dyn Fn(&str) -> bool| -> Vec<usize> {
        let matches_id = |index: &usize| {
            let id = ids[*index].to_lowercase();
            is_match(&id)
                || id
                    .split_once('.')
                    .is_some_and(|(_, short_id)| is_match(short_id))
        };
        (0..ids.len()).filter(matches_id).collect()
    };
    let mut matching_indexes = find_matches(&|candidate_id| candidate_id == query);
    if matching_indexes.is_empty() && !query.is_empty() {
        matching_indexes = find_matches(&|candidate_id| candidate_id.starts_with(&query));
    }
    if matching_indexes.iter().any(|&index| is_preferred(index)) {
        matching_indexes.retain(|&index| is_preferred(index));
    }
    match matching_indexes[..] {
        [index] => Ok(index),
        [] => {
            let candidate_ids = ids
                .iter()
                .flat_map(|id| [*id, id.rsplit('.').next().unwrap_or(id)]);
            let hint = find_nearest_match(name, candidate_ids)
                .map(|suggestion| format!("did you mean `{suggestion}`?"));
            Err(
                UserError::new(ErrorCode::BadInput, format!("there is no item `{name}`"))
                    .with_hint(
                        hint.unwrap_or("`cantata checklist status --verbose` lists them".into()),
                    ),
            )
        }
        _ => {
            let candidates: Vec<&str> = matching_indexes.iter().map(|&index| ids[index]).collect();
            Err(UserError::new(
                ErrorCode::BadInput,
                format!("`{name}` could mean several items"),
            )
            .with_hint(format!("name one of {}", candidates.join(", "))))
        }
    }
}
