//! Text search in a pane.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A literal search string. It is case-sensitive only if it contains an upper-case letter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SearchQuery(String);

impl SearchQuery {
    pub fn new(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The byte range of each match in `text`. An empty query has no matches.
    pub fn find_matches(&self, text: &str) -> Vec<Range<usize>> {
        // Only characters whose UTF-8 length is unchanged are case-folded, so that offsets are
        // valid in `text`.
        let fold_case = |c: char| {
            let lowercase = c.to_lowercase().next();
            lowercase
                .filter(|lowercase| lowercase.len_utf8() == c.len_utf8())
                .unwrap_or(c)
        };
        let text: String = if self.0.chars().any(char::is_uppercase) {
            text.to_owned()
        } else {
            text.chars().map(fold_case).collect()
        };
        let matches = text
            .match_indices(&self.0)
            .take_while(|_| !self.0.is_empty());
        matches
            .map(|(offset, matched_text)| offset..offset + matched_text.len())
            .collect()
    }
}
