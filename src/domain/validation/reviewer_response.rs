//! Parses reviewers' answers, without verifying them.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::{ClaimVerdict, ValidationInput};
use crate::base::text::{
    find_json_object, strip_control_characters, to_single_line, truncate_to_width,
};

const MAX_VIOLATIONS: usize = 50;
const MAX_REASON_COLUMNS: usize = 500;
const MAX_COMMAND_BYTES: usize = 2_000;

/// The parsed answers of all reviewers.
#[derive(Debug, Default, PartialEq)]
pub struct ReviewerResponse {
    /// For each claim in a prompt, by id: its assessment, or the reason that there is none.
    pub(super) assessments: HashMap<String, Result<ClaimAssessment, String>>,
    pub(super) violations: Vec<ReportedViolation>,
    /// The index of each prompt without a usable answer, and the reason.
    pub(super) missing_answers: Vec<(usize, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ClaimAssessment {
    pub verdict: ClaimVerdict,
    pub reason: String,
    pub location: Option<SourceLocation>,
    pub command: Option<String>,
}

/// An unverified violation of a principle.
#[derive(Debug, PartialEq)]
pub(super) struct ReportedViolation {
    pub principle: Option<SourceLocation>,
    pub location: Option<SourceLocation>,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourceLocation {
    pub file: String,
    /// 0 if none was specified.
    pub line: usize,
}

impl ValidationInput {
    /// Parses `answers`, which has an answer or an error for each of [`Self::build_prompts`].
    pub fn parse_answers(&self, answers: Vec<Result<String, String>>) -> ReviewerResponse {
        let mut response = ReviewerResponse::default();
        for (batch_index, (batch, answer)) in
            self.split_batches().into_iter().zip(answers).enumerate()
        {
            let answer = answer
                .map_err(|reason| format!("no reviewer was available: {}", sanitize_text(&reason)))
                .and_then(|answer| parse_answer_object(&answer));
            let mut assessments: HashMap<String, ClaimAssessment> = HashMap::new();
            match &answer {
                Ok(answer) => {
                    for entry in get_array(answer, "claims") {
                        let assessment = parse_assessment(entry);
                        let id = extract_text(&entry["id"]).to_uppercase();
                        // If a claim is assessed twice, the worse verdict is used.
                        let existing = assessments.entry(id).or_insert_with(|| assessment.clone());
                        if assessment.verdict > existing.verdict {
                            *existing = assessment;
                        }
                    }
                    let includes_principles = batch_index == 0 && !self.principles.is_empty();
                    let violations = get_array(answer, "breaches")
                        .iter()
                        .filter(|_| includes_principles);
                    response
                        .violations
                        .extend(violations.take(MAX_VIOLATIONS).map(parse_violation));
                }
                Err(reason) => response.missing_answers.push((batch_index, reason.clone())),
            }
            let missing_reason = answer.err();
            let missing_reason =
                missing_reason.unwrap_or_else(|| "the reviewer omitted it".to_owned());
            for claim in batch {
                let assessment = assessments
                    .remove(&claim.id)
                    .ok_or_else(|| missing_reason.clone());
                response.assessments.insert(claim.id.clone(), assessment);
            }
        }
        response
    }

    /// The distinct commands proposed in `response` that may be run, in claim order.
    pub fn list_proposed_commands(&self, response: &ReviewerResponse) -> Vec<String> {
        let approved_checks = self.list_approved_checks().into_iter();
        let mut seen_commands: HashSet<String> =
            approved_checks.map(|check| check.command).collect();
        let assessments = (self.claims.iter().filter(|_| self.is_sandboxed))
            .filter_map(|claim| response.assessments.get(&claim.id)?.as_ref().ok());
        assessments
            .filter_map(|assessment| assessment.command.clone())
            .filter(|command| seen_commands.insert(command.clone()))
            .collect()
    }
}

impl ReviewerResponse {
    /// The cited paths that could name a file of the commit.
    pub fn list_cited_files(&self) -> BTreeSet<String> {
        let claim_locations = self
            .assessments
            .values()
            .flatten()
            .map(|assessment| &assessment.location);
        let violation_locations = self.violations.iter().map(|violation| &violation.location);
        let is_inside_repository =
            |file: &String| file.split('/').all(|part| !matches!(part, "" | "." | ".."));
        (claim_locations.chain(violation_locations).flatten())
            .map(|location| location.file.clone())
            .filter(is_inside_repository)
            .collect()
    }
}

fn parse_answer_object(answer: &str) -> Result<Value, String> {
    find_json_object(answer, |value| {
        value["claims"].is_array() || value["breaches"].is_array()
    })
    .ok_or_else(|| {
        let excerpt = truncate_to_width(&to_single_line(answer), 80);
        format!("the reviewer's answer is not the JSON that was asked for: \"{excerpt}\"")
    })
}

fn parse_assessment(entry: &Value) -> ClaimAssessment {
    let command = entry["command"].as_str().map(str::trim);
    let is_valid = |command: &&str| {
        (1..=MAX_COMMAND_BYTES).contains(&command.len())
            && strip_control_characters(command) == *command
    };
    ClaimAssessment {
        verdict: match extract_text(&entry["verdict"]).to_lowercase().as_str() {
            "pass" | "passed" | "passes" => ClaimVerdict::Pass,
            "fail" | "failed" | "fails" => ClaimVerdict::Fail,
            _ => ClaimVerdict::Unverified,
        },
        reason: extract_text(&entry["reason"]),
        location: parse_location(&entry["file"], &entry["line"]),
        command: command.filter(is_valid).map(str::to_owned),
    }
}

fn parse_violation(entry: &Value) -> ReportedViolation {
    ReportedViolation {
        principle: parse_location(&entry["principle_file"], &entry["principle_line"]),
        location: parse_location(&entry["file"], &entry["line"]),
        reason: extract_text(&entry["reason"]),
    }
}

/// A range such as `"12-15"` means its first line.
fn parse_location(file: &Value, line: &Value) -> Option<SourceLocation> {
    let file = extract_text(file).trim_start_matches("./").to_owned();
    let line = extract_text(line);
    let digits = line.split(|c: char| !c.is_ascii_digit()).next();
    let line = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
    (!file.is_empty()).then_some(SourceLocation { file, line })
}

fn get_array<'a>(answer: &'a Value, key: &str) -> &'a [Value] {
    answer[key].as_array().map_or(&[], Vec::as_slice)
}

fn extract_text(value: &Value) -> String {
    match value {
        Value::String(text) => sanitize_text(text),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

fn sanitize_text(text: &str) -> String {
    truncate_to_width(&to_single_line(text), MAX_REASON_COLUMNS)
}
