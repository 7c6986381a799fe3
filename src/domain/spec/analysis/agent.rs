//! Builds the prompts that ask an agent to review or fix a spec, and validates its answers.

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};

use super::finding::{Category, Severity, SpecFinding, quote_excerpt};
use super::vocabulary::NormalizedText;

const AGENT_RULE: &str = "agent-reading";

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("the agent's answer is not the JSON that was asked for: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the agent's answer names line {0}, which the spec does not have")]
    NoSuchLine(usize),
    #[error("the agent's answer has a finding with no message or no remedy")]
    Blank,
    #[error("the fix replaces {0}, which is not in the spec exactly once")]
    NoUniqueMatch(String),
    #[error("the fix changes nothing")]
    NoChange,
}

/// Builds the prompt that asks for contradictions in `text` and violations of the repository's
/// principles.
pub fn build_review_prompt(text: &str, codebase: Option<&str>) -> String {
    let mut prompt = format!(
        "{}\n<spec>\n",
        include_str!("../../../../assets/spec/reading.md")
    );
    prompt.extend(
        (1..)
            .zip(text.lines())
            .map(|(number, line)| format!("{number}\t{line}\n")),
    );
    prompt += "</spec>\n";
    prompt.extend(
        codebase.map(|text| format!("\n<technical-document>\n{text}\n</technical-document>\n")),
    );
    prompt
}

/// The findings in an answer to [`build_review_prompt`], which have the rule `agent-reading`.
pub fn parse_findings(text: &str, answer: &str) -> Result<Vec<SpecFinding>, AnswerError> {
    #[derive(Deserialize)]
    struct AgentFindings {
        findings: Vec<AgentFinding>,
    }
    #[derive(Deserialize)]
    struct AgentFinding {
        severity: Severity,
        category: Category,
        line: usize,
        message: String,
        remediation: String,
    }
    let lines: Vec<&str> = text.lines().collect();
    let build_finding = |reported: AgentFinding| {
        let line = lines
            .get(reported.line.wrapping_sub(1))
            .ok_or(AnswerError::NoSuchLine(reported.line))?;
        if reported.message.trim().is_empty() || reported.remediation.trim().is_empty() {
            return Err(AnswerError::Blank);
        }
        // An agent's wording differs between reviews, so the id does not depend on it.
        let subject = format!(
            "{} {}",
            get_id_prefix(reported.category),
            NormalizedText::new(line).as_str()
        );
        Ok(SpecFinding::new(
            AGENT_RULE,
            reported.severity,
            reported.category,
            reported.line,
            &subject,
        )
        .with_message(
            format!("an agent finds: {}", reported.message),
            &reported.remediation,
        ))
    };
    parse_json_object::<AgentFindings>(answer, "findings")?
        .findings
        .into_iter()
        .map(build_finding)
        .collect()
}

/// The text for `category` in the input of a finding's id. Waivers in users' specs name those ids,
/// so these values must not change.
fn get_id_prefix(category: Category) -> &'static str {
    match category {
        Category::Gap => "Gap",
        Category::Ambiguity => "Ambiguity",
        Category::Duplication => "Duplication",
        Category::Inconsistency => "Inconsistency",
        Category::PrincipleViolation => "PrincipleViolation",
    }
}

/// An agent's proposed fix for one finding.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct SpecFix {
    edits: Vec<Edit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Edit {
    old: String,
    new: String,
}

impl SpecFix {
    pub fn build_prompt(text: &str, finding: &SpecFinding) -> String {
        let SpecFinding {
            line,
            message,
            remediation,
            ..
        } = finding;
        let instructions = include_str!("../../../../assets/spec/fix.md");
        format!(
            "{instructions}\n<spec>\n{text}\n</spec>\n\nThe finding, at line {line}: {message}. {remediation}\n"
        )
    }

    pub fn parse_answer(answer: &str) -> Result<Self, AnswerError> {
        parse_json_object(answer, "edits")
    }

    /// Returns `text` with the edits applied.
    pub fn apply_edits(&self, text: &str) -> Result<String, AnswerError> {
        let mut fixed = text.to_owned();
        for Edit { old, new } in &self.edits {
            let new = crate::base::text::strip_control_characters(new);
            match fixed.matches(old.as_str()).count() {
                _ if old.is_empty() => fixed += &new,
                1 => fixed = fixed.replacen(old, &new, 1),
                _ => return Err(AnswerError::NoUniqueMatch(quote_excerpt(old))),
            }
        }
        (fixed != text)
            .then_some(fixed)
            .ok_or(AnswerError::NoChange)
    }
}

/// Deserializes the JSON object in `answer` that has `key`.
fn parse_json_object<T: DeserializeOwned>(
    answer: &str,
    key: &'static str,
) -> Result<T, AnswerError> {
    let object = crate::base::text::find_json_object(answer, |value| value.get(key).is_some());
    let object = object.ok_or_else(|| serde_json::Error::missing_field(key))?;
    Ok(T::deserialize(object)?)
}
