//! Extracts references to tasks, requirements and files from prose.

use std::collections::HashSet;

use super::outline::OutlineLine;
use crate::domain::plan::Task;

const MAX_RANGE_LENGTH: usize = 200;

const EXTENSIONS: &str = "astro bash c cc cfg cjs clj conf cpp cs csproj css csv dart erb ex exs go \
    gradle graphql h hpp hs html ini ipynb java js json jsonc jsx kt kts lock lua md mdx mjs mod \
    mts php prisma properties proto py rb rs rst scala scss sh sql svelte svg swift tf toml ts \
    tsx txt vue xml yaml yml zig";

/// Documents that tasks cite and do not change.
const REFERENCE_DOCUMENTS: &str = "spec.md plan.md tasks.md design.md requirements.md research.md quickstart.md data-model.md proposal.md";

/// One id in a list of references.
pub(super) struct IdReference {
    pub id: String,
    /// Whether the id is only implied by a range, which may have gaps.
    pub is_implied: bool,
}

/// Parses the ids at the start of `text`: `T001 (why), T003-T005 and T009`, `Phases 1 & 2`.
pub(super) fn parse_leading_ids(text: &str) -> Vec<IdReference> {
    let id_pattern = pattern!(
        r"(?i)^[\s*_`]*(?:(?:task|phase|requirement)s?[\s_-]*)?(T-?[0-9]+[a-z]?(?:\.[0-9]+)*|[0-9]+(?:\.[0-9]+)*[a-z]?)(?:\s*(?:[-–—〜~]|to|through)\s*(?:(?:task|phase)[\s_-]*)?(T?-?[0-9]+(?:\.[0-9]+)*[a-z]?))?"
    );
    let separator = pattern!(r"(?i)^[\s*_`]*(?:\([^()]*\))?(?:\s*(?:[,、，・&+/]|and))+");
    let mut ids = Vec::new();
    let mut rest = text;
    while let Some(captures) = id_pattern.captures(rest) {
        rest = &rest[captures[0].len()..];
        if rest.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            break;
        }
        ids.push(IdReference {
            id: captures[1].to_owned(),
            is_implied: false,
        });
        if let Some(range_end) = captures.get(2) {
            let range = expand_id_range(&captures[1], range_end.as_str()).unwrap_or_default();
            let range_end = range.is_empty().then(|| range_end.as_str().to_owned());
            ids.extend(range.into_iter().chain(range_end).map(|id| IdReference {
                id,
                is_implied: true,
            }));
        }
        let Some(separator_match) = separator.find(rest) else {
            break;
        };
        rest = &rest[separator_match.end()..];
    }
    ids
}

/// The ids after `first_id`, up to and including `last_id`, if only their last number differs.
fn expand_id_range(first_id: &str, last_id: &str) -> Option<Vec<String>> {
    let get_prefix_length = |id: &str| id.trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (prefix, start) = first_id.split_at(get_prefix_length(first_id));
    let (last_prefix, end) = last_id.split_at(get_prefix_length(last_id));
    let width = start.len().min(9);
    let start = start.parse::<usize>().ok()?;
    let end = end.parse::<usize>().ok()?;
    let is_valid = (last_prefix.is_empty() || last_prefix == prefix)
        && end.checked_sub(start)? <= MAX_RANGE_LENGTH;
    is_valid.then(|| {
        (start..end)
            .map(|number| format!("{prefix}{:0width$}", number + 1))
            .collect()
    })
}

/// Finds the ids after each match of `prefix_pattern` in `text`, as in `the types from Tasks
/// 01–04`.
pub(super) fn find_ids_after(prefix_pattern: &regex::Regex, text: &str) -> Vec<IdReference> {
    let mut parts = prefix_pattern.split(text);
    parts.next();
    let mut ids = Vec::new();
    for part in parts {
        ids.extend(parse_leading_ids(part));
    }
    ids
}

/// Returns `text` after a leading label such as `Dependencies:`.
pub(super) fn strip_dependency_label(text: &str) -> Option<&str> {
    let label = pattern!(
        r"(?i)^[-+*_>\s]*(?:dependenc(?:y|ies)|depends(?: on)?|prerequisites?|blocked by|依存(?:関係)?|依赖|의존성)[*_\s]*[:：][*_\s]*"
    );
    label
        .find(text)
        .map(|label_match| &text[label_match.end()..])
}

/// Whether the dependency list `text` is explicitly empty, such as `None` or `n/a`.
pub(super) fn declares_no_dependencies(text: &str) -> bool {
    pattern!(r"(?i)^[-*_\s]*(?:none|no |n/a|nothing|なし|无|없음|[-—]\s*$)").is_match(text)
}

/// Strips the prefix and leading zeros from `id`, so that `T7` equals `T007`.
pub(super) fn normalize_id(id: &str) -> String {
    id.to_lowercase()
        .trim_start_matches(['t', '-', '0'])
        .to_owned()
}

/// Adds the file paths and requirement ids in `lines` to `task`.
pub(super) fn collect_references<'a>(
    task: &mut Task,
    lines: impl IntoIterator<Item = &'a OutlineLine<'a>>,
) {
    for line in lines {
        task.files.extend(find_file_paths(line.text));
        task.requirements.extend(find_requirement_ids(line.text));
    }
    for list in [&mut task.files, &mut task.requirements] {
        let mut seen = HashSet::new();
        list.retain(|entry| seen.insert(entry.clone()));
    }
}

fn find_requirement_ids(text: &str) -> Vec<String> {
    let label = pattern!(
        r"(?i)(?:requirements?|要件|需求|요구사항)[*_]*\s*[:：]|validates[*_:\s]+requirements?"
    );
    let mut ids = Vec::from_iter(
        find_ids_after(label, text)
            .into_iter()
            .map(|reference| reference.id),
    );
    for prefix in pattern!(r"(?-u:\b)(?:N?FR|REQ)-?").find_iter(text) {
        let rest = &text[prefix.end()..];
        if rest.starts_with(|c: char| c.is_ascii_digit()) {
            let numbers = parse_leading_ids(rest).into_iter();
            ids.extend(numbers.map(|reference| format!("{}{}", prefix.as_str(), reference.id)));
        }
    }
    ids
}

/// Finds the file paths in `text`. Directories are omitted: `src/` in a sentence would make all
/// tasks overlap.
pub(super) fn find_file_paths(text: &str) -> impl Iterator<Item = String> {
    let words = pattern!(r"`?[A-Za-z0-9_./@~:$<>{}*()\[\]-]+").find_iter(text);
    words.filter_map(|word| {
        let is_quoted = word.as_str().starts_with('`');
        let word = word.as_str();
        let word = word
            .rsplit("](")
            .next()?
            .trim_start_matches(['`', '(', '*', '[']);
        let path = word.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
        let path = path.trim_start_matches("./");
        let (stem, extension) = path.rsplit_once('.')?;
        let is_listed = |list: &str, word| list.split_whitespace().any(|entry| entry == word);
        let is_product_name = extension == "js" && !is_quoted && !path.contains('/');
        let is_file = is_listed(EXTENSIONS, extension)
            && !stem.is_empty()
            && !path.starts_with(['/', '~', '@'])
            && !path.contains([':', '$', '<', '>', '{', '}', '*'])
            && !path.contains("..");
        (is_file && !is_product_name && !is_listed(REFERENCE_DOCUMENTS, path))
            .then(|| path.to_owned())
    })
}
