//! The sections and requirements of a parsed spec.

use std::collections::HashMap;
use std::ops::Range;

use serde::Serialize;

use super::requirement_id;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// In file order, including subsections.
    pub sections: Vec<SpecSection>,
    /// In file order. Group ids, such as `FR1` for `FR1.1`, are omitted.
    pub requirements: Vec<Requirement>,
    pub(super) groups: Vec<Requirement>,
    pub(super) text: String,
}

/// A heading and its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SpecSection {
    pub title: String,
    /// From 1 to 6.
    pub level: usize,
    /// The heading's line, counted from 1.
    pub line: usize,
    /// The last non-blank line, including subsections.
    pub last_line: usize,
    #[serde(skip)]
    pub(super) span: Range<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Requirement {
    /// As written: `FR-001`, `NFR1.1`, `Requirement 1`, or the name in `Requirement: name`.
    pub id: String,
    pub line: usize,
    /// The Markdown after the id, to the end of its bullet, paragraph, table row or section.
    pub text: String,
    #[serde(skip)]
    pub(super) span: Range<usize>,
}

impl Requirement {
    /// The start of `text`, on one line.
    pub fn format_summary(&self) -> String {
        const MAX_SUMMARY_BYTES: usize = 600;
        let text = &self.text[..self.text.floor_char_boundary(MAX_SUMMARY_BYTES)];
        crate::base::text::to_single_line(&text.replace("**", ""))
    }
}

impl Spec {
    /// The first heading, if it has level 1.
    pub fn get_title(&self) -> Option<&str> {
        let first = self.sections.first().filter(|section| section.level == 1);
        first.map(|section| section.title.as_str())
    }

    /// Finds the requirement or group for `id`. Case, separators and leading zeros are ignored, and
    /// `1.2` resolves to `Requirement 1` unless it has its own entry.
    pub fn find_requirement(&self, id: &str) -> Option<&Requirement> {
        let key = requirement_id::normalize_id(id);
        let iter_requirements = || self.requirements.iter().chain(&self.groups);
        let find_by_key = |key: &str| {
            iter_requirements()
                .find(|requirement| requirement_id::normalize_id(&requirement.id) == key)
        };
        requirement_id::iter_key_ancestors(&key).find_map(find_by_key)
    }

    /// Creates a function that maps ids to indices into `requirements`, for bulk lookups. Ids match
    /// as in [`Self::find_requirement`], and a group id resolves to all of its members.
    pub fn create_resolver(&self) -> impl Fn(&str) -> Vec<usize> {
        let mut indices_by_key = HashMap::new();
        let mut groups: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, requirement) in self.requirements.iter().enumerate() {
            let key = requirement_id::normalize_id(&requirement.id);
            for group in requirement_id::iter_key_ancestors(&key).skip(1) {
                groups.entry(group.to_owned()).or_default().push(index);
            }
            indices_by_key.insert(key, index);
        }
        move |id| {
            let key = requirement_id::normalize_id(id);
            let nearest_index =
                requirement_id::iter_key_ancestors(&key).find_map(|key| indices_by_key.get(key));
            groups
                .get(&key)
                .cloned()
                .unwrap_or_else(|| Vec::from_iter(nearest_index.copied()))
        }
    }
}
