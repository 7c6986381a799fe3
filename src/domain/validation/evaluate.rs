//! Checks a reviewer's response against command results and file contents.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::coverage::{compute_coverage, find_duplicate_tasks};
use super::prompt::MAX_DOCUMENT_BYTES;
use super::reviewer_response::{ClaimAssessment, ReportedViolation, SourceLocation};
use super::{
    Citation, CitedViolation, Claim, ClaimEvidence, ClaimVerdict, ExecutedCheck, ReviewerResponse,
    UncoveredRequirement, ValidationInput, ValidationReport,
};
use crate::base::text::{
    capitalize_first_letter, strip_control_characters, to_single_line, truncate_to_width,
};
use crate::domain::spec::Spec;

const OUTPUT_LINES: usize = 20;
const MAX_LINE_COLUMNS: usize = 200;

/// The command results and file contents that the engine observed.
#[derive(Debug, Default)]
pub struct ObservedResults {
    /// Each command that was run on the commit, with its output if it failed.
    pub command_results: HashMap<String, Option<String>>,
    /// The failed setup command and its output, if that prevented commands from running.
    pub setup_failure: Option<(String, String)>,
    /// The contents of each of [`ReviewerResponse::list_cited_files`] that exists in the commit.
    pub files: BTreeMap<String, String>,
}

impl ValidationInput {
    pub fn evaluate_response(
        &self,
        response: &ReviewerResponse,
        observed: &ObservedResults,
    ) -> ValidationReport {
        let approved_checks = self.list_approved_checks();
        let commands: HashSet<&str> = approved_checks
            .iter()
            .map(|check| &*check.command)
            .collect();
        let evaluate_claim = |claim: &Claim| match response.assessments.get(&claim.id) {
            Some(Ok(assessment)) => self.evaluate_claim(claim, assessment, &commands, observed),
            missing => Claim {
                note: Some(match missing {
                    Some(Err(reason)) => reason.clone(),
                    _ => "its task has not landed".to_owned(),
                }),
                ..claim.clone()
            },
        };
        let claims = self.claims.iter().map(evaluate_claim).collect();
        let setup_checks = observed
            .setup_failure
            .iter()
            .map(|(command, output)| ExecutedCheck {
                command: command.clone(),
                task: None,
                failure: Some(format_output_tail(output)),
            });
        let checks = approved_checks.iter().filter_map(|check| {
            Some(ExecutedCheck {
                failure: observed
                    .command_results
                    .get(&check.command)?
                    .as_deref()
                    .map(format_output_tail),
                ..check.clone()
            })
        });
        let mut violations = Vec::new();
        let mut notes = self.collect_notes(response);
        for reported in &response.violations {
            match self.verify_violation(reported, observed) {
                Ok(violation) if violations.contains(&violation) => {}
                Ok(violation) => violations.push(violation),
                Err(error) => notes.push(format!(
                    "A violation is unverified, since the reviewer {error}: {}",
                    reported.reason
                )),
            }
        }
        let coverage = compute_coverage(&Spec::parse(&self.spec), &self.tasks).into_iter();
        let uncovered = coverage
            .filter(|entry| entry.tasks.is_empty())
            .map(|entry| UncoveredRequirement {
                id: entry.id,
                text: entry.text.unwrap_or_default(),
            });
        ValidationReport {
            commit: self.commit.clone(),
            claims,
            checks: setup_checks.chain(checks).collect(),
            violations,
            uncovered: uncovered.collect(),
            duplicates: find_duplicate_tasks(&self.tasks),
            notes,
        }
    }

    /// Determines the verdict of `claim`. A failing command fails it. A passing command passes it,
    /// unless that is a repository-wide check or the reviewer reports a failure. Otherwise the
    /// verdict requires a citation of an existing line.
    fn evaluate_claim(
        &self,
        claim: &Claim,
        assessment: &ClaimAssessment,
        approved_commands: &HashSet<&str>,
        observed: &ObservedResults,
    ) -> Claim {
        let mut caveats = Vec::new();
        let citation = assessment
            .location
            .as_ref()
            .map(|location| resolve_citation(location, &observed.files));
        let citation =
            citation.and_then(|citation| citation.map_err(|error| caveats.push(error)).ok());
        let review_evidence = citation
            .filter(|_| assessment.verdict != ClaimVerdict::Unverified)
            .map(|location| ClaimEvidence::Review {
                location,
                reason: assessment.reason.clone(),
            });
        let mut command_evidence = None;
        let mut command_verdict = None;
        if let Some(command) = &assessment.command {
            let display_command = truncate_to_width(&to_single_line(command), MAX_LINE_COLUMNS);
            match observed.command_results.get(command) {
                Some(failure) => {
                    command_evidence = Some(ClaimEvidence::Command {
                        command: command.clone(),
                        proposed: !approved_commands.contains(command.as_str()),
                        failure: failure.as_deref().map(format_output_tail),
                    });
                    match failure {
                        Some(_) => command_verdict = Some(ClaimVerdict::Fail),
                        None if assessment.verdict == ClaimVerdict::Fail => {
                            caveats.push(format!("names `{display_command}`, which passes"))
                        }
                        None if !self.checks.contains(command) => command_verdict = Some(ClaimVerdict::Pass),
                        None if review_evidence.is_some() => {}
                        None => caveats.push(format!(
                            "names `{display_command}`, which checks the whole repository and proves no claim alone"
                        )),
                    }
                }
                None if observed.setup_failure.is_some() => caveats.push(format!(
                    "names `{display_command}`, which was not run as setup fails"
                )),
                None => caveats.push(format!(
                    "proposes `{display_command}`, which is not run without a sandbox"
                )),
            }
        }
        let (verdict, evidence) = match (command_verdict, review_evidence) {
            (Some(verdict), review_evidence) => {
                if (verdict, assessment.verdict) == (ClaimVerdict::Fail, ClaimVerdict::Pass) {
                    caveats.push("says that it passes".to_owned());
                }
                let supporting_evidence = review_evidence.filter(|_| assessment.verdict == verdict);
                (
                    verdict,
                    command_evidence
                        .into_iter()
                        .chain(supporting_evidence)
                        .collect(),
                )
            }
            (None, Some(review_evidence)) => {
                let supporting_evidence =
                    command_evidence.filter(|_| assessment.verdict == ClaimVerdict::Pass);
                (
                    assessment.verdict,
                    [review_evidence]
                        .into_iter()
                        .chain(supporting_evidence)
                        .collect(),
                )
            }
            (None, None) => (ClaimVerdict::Unverified, Vec::new()),
        };
        Claim {
            verdict,
            evidence,
            note: format_claim_note(verdict, assessment, &caveats),
            ..claim.clone()
        }
    }

    fn verify_violation(
        &self,
        reported: &ReportedViolation,
        observed: &ObservedResults,
    ) -> Result<CitedViolation, String> {
        let principle = reported.principle.as_ref().ok_or("names no principle")?;
        let location = reported.location.as_ref().ok_or("names no file")?;
        Ok(CitedViolation {
            principle: resolve_citation(principle, &self.principles)
                .map_err(|_| format!("cites {principle}, which was no principle at the start"))?,
            location: resolve_citation(location, &observed.files)?,
            reason: reported.reason.clone(),
        })
    }

    fn collect_notes(&self, response: &ReviewerResponse) -> Vec<String> {
        let mut notes = Vec::new();
        for (batch_index, reason) in &response.missing_answers {
            notes.push(capitalize_first_letter(reason));
            if *batch_index == 0 && !self.principles.is_empty() {
                notes.push("The work was not reviewed against the principles".to_owned());
            }
        }
        notes.dedup();
        let principles = self.principles.iter().map(|(file, text)| (&**file, text));
        for (name, text) in [("the spec", &self.spec)].into_iter().chain(principles) {
            if text.len() > MAX_DOCUMENT_BYTES {
                let limit_kb = MAX_DOCUMENT_BYTES / 1000;
                notes.push(format!(
                    "The reviewer is given only {limit_kb} KB of {name}"
                ));
            }
        }
        notes
    }
}

fn format_claim_note(
    verdict: ClaimVerdict,
    assessment: &ClaimAssessment,
    caveats: &[String],
) -> Option<String> {
    let caveats = caveats.join(", and ");
    let verdict_text = match assessment.verdict {
        _ if verdict != ClaimVerdict::Unverified => {
            return (!caveats.is_empty()).then(|| format!("the reviewer {caveats}"));
        }
        ClaimVerdict::Pass => "says that it passes",
        ClaimVerdict::Fail => "says that it fails",
        ClaimVerdict::Unverified => "cannot tell",
    };
    let reason = match assessment.reason.as_str() {
        "" => String::new(),
        reason => format!(" (\"{reason}\")"),
    };
    Some(match caveats.as_str() {
        "" if assessment.verdict == ClaimVerdict::Unverified => {
            format!("the reviewer {verdict_text}{reason}")
        }
        "" => format!("the reviewer {verdict_text}{reason}, but gives no evidence"),
        caveats => format!("the reviewer {verdict_text}{reason}, but {caveats}"),
    })
}

/// Looks up `location` in `files`, or describes why it is invalid.
fn resolve_citation(
    location: &SourceLocation,
    files: &BTreeMap<String, String>,
) -> Result<Citation, String> {
    let SourceLocation { file, line } = location;
    let text = (files.get(file)).ok_or_else(|| format!("cites {file}, which the commit lacks"))?;
    let index = (line.checked_sub(1)).ok_or_else(|| format!("cites {file} with no line"))?;
    let quote = (text.lines().nth(index))
        .ok_or_else(|| format!("cites {location}, which is past the file's end"))?;
    Ok(Citation {
        file: file.clone(),
        line: *line,
        quote: truncate_to_width(
            &to_single_line(quote.trim_start_matches('\u{feff}')),
            MAX_LINE_COLUMNS,
        ),
    })
}

fn format_output_tail(output: &str) -> String {
    let output = strip_control_characters(output);
    let last_lines = output.trim_end().lines().rev().take(OUTPUT_LINES);
    let mut lines: Vec<String> = last_lines
        .map(|line| truncate_to_width(line, MAX_LINE_COLUMNS))
        .collect();
    lines.reverse();
    lines.join("\n")
}

impl std::fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
