//! The id at the start of a line that states a requirement.

const PREFIXES: [&str; 4] = ["NFR", "FR", "REQ", "R"];
const KEYWORDS: [&str; 4] = ["requirement", "要件", "需求", "요구사항"];
const EMPHASIS: [char; 3] = ['*', '_', '`'];
const SEPARATORS: [char; 8] = [':', '：', '.', '-', '–', '—', '|', ')'];

pub(super) struct RequirementIdMatch<'a> {
    pub id: &'a str,
    /// The byte offset in the line at which the requirement's text starts.
    pub text_start: usize,
    /// Whether markup or punctuation delimits the id. Otherwise it may be only a reference.
    pub is_delimited: bool,
}

pub(super) fn find_requirement_id(line: &str) -> Option<RequirementIdMatch<'_>> {
    let content = strip_markers(line);
    let id_text = content.trim_start_matches(|c| c == '[' || EMPHASIS.contains(&c));
    if let Some(name) = parse_name(id_text) {
        let id = name.trim_matches(|c: char| c == '#' || c.is_whitespace() || c == '*');
        let text_start = line.len() - name.len();
        let is_heading = line.trim_start().starts_with('#');
        return (is_heading && !id.is_empty()).then_some(RequirementIdMatch {
            id,
            text_start,
            is_delimited: true,
        });
    }
    let (id, after_id) = id_text.split_at(measure_numbered_id(id_text)?);
    let is_delimited = id_text.len() < content.len()
        || line.trim_start().starts_with('#')
        || after_id.trim_start().starts_with(SEPARATORS);
    // Without a delimiter, `R2` may be a product name.
    if !is_delimited && id.starts_with('R') && id[1..].starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let is_closing_markup = |c| c == ']' || EMPHASIS.contains(&c);
    let rest = after_id.trim_start_matches(is_closing_markup).trim_start();
    let rest = rest
        .strip_prefix(SEPARATORS)
        .unwrap_or(rest)
        .trim_start_matches(is_closing_markup);
    Some(RequirementIdMatch {
        id,
        text_start: line.len() - rest.len(),
        is_delimited,
    })
}

/// Normalizes `id` for comparison: `FR-001` and `fr1` have the same key.
pub(super) fn normalize_id(id: &str) -> String {
    let id = id.trim();
    let lowercase_id = strip_keyword(id).unwrap_or(id).to_lowercase();
    let mut key = String::new();
    let mut characters = lowercase_id.chars().peekable();
    while let Some(c) = characters.next() {
        let is_after_digit = key.ends_with(|c: char| c.is_ascii_digit());
        let is_before_digit = characters.peek().is_some_and(char::is_ascii_digit);
        match c {
            '0' if !is_after_digit && is_before_digit => {}
            '.' | '-' if is_after_digit && is_before_digit => key.push('.'),
            c if c.is_alphanumeric() || matches!(c, '+' | '#') => key.push(c),
            _ => {}
        }
    }
    key
}

/// The key of the group that contains `key`.
pub(super) fn get_parent_key(key: &str) -> Option<&str> {
    key.rsplit_once('.').map(|(parent, _)| parent)
}

/// Yields `key` and then the keys of its enclosing groups.
pub(super) fn iter_key_ancestors(key: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(key), |key| get_parent_key(key))
}

/// Returns `line` without heading, quote, list, checkbox and table markers.
pub(super) fn strip_markers(line: &str) -> &str {
    let mut rest = line.trim_start_matches([' ', '\t', '#', '>', '|']);
    while let Some((marker, after)) = rest.split_once(' ') {
        let is_number = marker.starts_with(|c: char| c.is_ascii_digit())
            && marker
                .chars()
                .all(|c| c.is_ascii_digit() || matches!(c, '.' | ')'));
        if !is_number && !matches!(marker, "-" | "*" | "+" | "[" | "]" | "[x]" | "[X]") {
            break;
        }
        rest = after.trim_start();
    }
    rest
}

fn strip_keyword(text: &str) -> Option<&str> {
    KEYWORDS.iter().find_map(|keyword| {
        let (prefix, rest) = text.split_at_checked(keyword.len())?;
        prefix.eq_ignore_ascii_case(keyword).then_some(rest)
    })
}

fn parse_name(text: &str) -> Option<&str> {
    strip_keyword(text)?.trim_start().strip_prefix([':', '：'])
}

/// The length of the id that `text` starts with: `FR-001`, `FR-001a`, `NFR1.1`, `REQ-AUTH-2` or
/// `Requirement 1`.
fn measure_numbered_id(text: &str) -> Option<usize> {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut rest = match strip_keyword(text) {
        Some(rest) => rest.trim_start_matches(' '),
        None => {
            let rest = PREFIXES
                .iter()
                .find_map(|prefix| text.strip_prefix(prefix))?;
            match rest.strip_prefix(['-', '_']) {
                Some(rest) => rest.trim_start_matches(|c: char| c.is_ascii_uppercase() || c == '-'),
                None => rest,
            }
        }
    };
    rest = rest.strip_prefix(is_digit)?.trim_start_matches(is_digit);
    while let Some(part) = rest
        .strip_prefix(['.', '-'])
        .filter(|part| part.starts_with(is_digit))
    {
        rest = part.trim_start_matches(is_digit);
    }
    rest = rest
        .strip_prefix(|c: char| c.is_ascii_lowercase())
        .unwrap_or(rest);
    (!rest.starts_with(|c: char| c.is_ascii_alphanumeric())).then_some(text.len() - rest.len())
}
