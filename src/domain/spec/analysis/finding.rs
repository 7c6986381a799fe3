//! A problem found in a spec.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::text::{to_single_line, truncate_to_width};

/// The limit on LOW findings per rule, so that a long spec is not penalized for its length.
pub(super) const MAX_LOW_FINDINGS_PER_RULE: usize = 5;
/// The limit per rule for other severities, which bounds the report size. The score is 0 well below
/// it.
pub(super) const MAX_FINDINGS_PER_RULE: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SpecFinding {
    /// Derived from the rule and the offending text, so edits elsewhere do not change it.
    pub id: String,
    pub rule: &'static str,
    pub severity: Severity,
    pub category: Category,
    /// The 1-based line in the spec. Missing content is reported at line 1.
    pub line: usize,
    /// One printable line, like `remediation`.
    pub message: String,
    pub remediation: String,
}

/// The highest severity sorts first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Severity {
    Critical,
    High,
    Medium,
    Low,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    Gap,
    Ambiguity,
    Duplication,
    Inconsistency,
    PrincipleViolation,
}

impl Severity {
    /// The points that a finding of this severity subtracts from the score.
    pub fn get_penalty(self) -> usize {
        match self {
            Self::Critical => 25,
            Self::High => 10,
            Self::Medium => 5,
            Self::Low => 2,
        }
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl SpecFinding {
    /// Creates a finding. `subject` is hashed into the id to distinguish findings of the same
    /// `rule`.
    pub(super) fn new(
        rule: &'static str,
        severity: Severity,
        category: Category,
        line: usize,
        subject: &str,
    ) -> Self {
        let hash = Sha256::digest(subject);
        Self {
            id: format!("{rule}-{:02x}{:02x}{:02x}", hash[0], hash[1], hash[2]),
            rule,
            severity,
            category,
            line,
            message: String::new(),
            remediation: String::new(),
        }
    }

    pub(super) fn with_message(mut self, message: impl AsRef<str>, remediation: &str) -> Self {
        self.message = to_single_line(message.as_ref());
        self.remediation = to_single_line(remediation);
        self
    }
}

/// Appends a counter to each repeated id in `findings`.
pub(super) fn make_ids_distinct(findings: &mut [SpecFinding]) {
    let mut id_counts: HashMap<String, usize> = HashMap::new();
    for finding in findings {
        let count = id_counts.entry(finding.id.clone()).or_default();
        *count += 1;
        if *count > 1 {
            finding.id += &format!("-{count}");
        }
    }
}

/// Returns the start of `text` in quotation marks.
pub(super) fn quote_excerpt(text: &str) -> String {
    let prefix = &text[..text.floor_char_boundary(400)];
    format!("“{}”", truncate_to_width(&to_single_line(prefix), 70))
}
