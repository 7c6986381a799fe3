//! Rule-based analysis of a spec. `docs/specs.md` lists the rules.

mod agent;
mod block;
mod criteria;
mod document;
mod finding;
mod placeholders;
mod report;
mod requirement_lint;
mod sections;
mod technical_document;
#[cfg(test)]
mod tests;
mod vocabulary;
mod waiver;

use std::collections::HashMap;

use serde::Serialize;

pub use self::agent::{AnswerError, SpecFix, build_review_prompt, parse_findings};
pub use self::criteria::SuccessCriterion;
pub use self::finding::{Category, Severity, SpecFinding};
use self::finding::{MAX_FINDINGS_PER_RULE, MAX_LOW_FINDINGS_PER_RULE};
pub use self::report::REPORT_MARKER;
pub use self::sections::SectionPresence;
pub use self::waiver::insert_waiver;
use super::{Requirement, Spec};

/// The score at which a spec is ready to be planned.
pub const THRESHOLD: u8 = 80;
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Analysis {
    /// 100 minus the penalty of each finding, with a minimum of 0.
    pub score: u8,
    pub sections: SectionPresence,
    pub requirements: Vec<Requirement>,
    /// Sorted by severity, highest first, then by line.
    pub findings: Vec<SpecFinding>,
    /// The findings excluded from the score, each with the reason from its waiver.
    #[serde(skip)]
    pub waived: Vec<(SpecFinding, String)>,
    #[serde(skip)]
    waivers: HashMap<String, String>,
}

/// Analyzes the spec `text` in linear time. `codebase` is the text of its technical document, if
/// any.
pub fn analyze_spec(text: &str, codebase: Option<&str>) -> Analysis {
    let spec = Spec::parse(text);
    let blocks = document::parse_blocks(&spec);
    let requirement_texts = requirement_lint::collect_requirement_texts(&spec, &blocks);
    let mut findings = Vec::new();
    let sections = sections::lint_sections(&blocks, &mut findings);
    if sections.acceptance_criteria {
        let requirement_count = spec.requirements.len().max(requirement_texts.len().min(3));
        findings.extend(sections::lint_criteria_count(&blocks, requirement_count));
    }
    findings.extend(sections::lint_unmeasured_metrics(&blocks));
    findings.extend(placeholders::lint_unfilled_templates(&blocks));
    findings.extend(placeholders::lint_open_markers(&blocks));
    findings.extend(requirement_lint::lint_unclear_requirements(&blocks));
    findings.extend(requirement_lint::lint_repeated_requirements(
        &requirement_texts,
    ));
    findings.extend(requirement_lint::lint_duplicate_ids(&blocks));
    findings.extend(
        codebase
            .into_iter()
            .flat_map(|text| technical_document::lint_technical_document(text, &requirement_texts)),
    );
    let waivers = blocks.iter().filter_map(waiver::parse_waiver);
    let mut analysis = Analysis {
        sections,
        requirements: spec.requirements,
        waivers: waivers
            .map(|(id, reason)| (id.to_owned(), reason.to_owned()))
            .collect(),
        ..Analysis::default()
    };
    analysis.add_findings(findings);
    analysis
}

impl Analysis {
    /// Adds `findings`, except those that the spec waives, and recomputes the score.
    pub fn add_findings(&mut self, mut findings: Vec<SpecFinding>) {
        finding::make_ids_distinct(&mut findings);
        // For each rule and limit: the finding count, and the index of the last reported finding.
        let mut counts: HashMap<(&str, usize), (usize, usize)> = HashMap::new();
        for finding in findings {
            if let Some(reason) = self.waivers.get(&finding.id) {
                self.waived.push((finding, reason.clone()));
                continue;
            }
            let limit = match finding.severity {
                Severity::Low => MAX_LOW_FINDINGS_PER_RULE,
                _ => MAX_FINDINGS_PER_RULE,
            };
            let (finding_count, last_index) = counts.entry((finding.rule, limit)).or_default();
            *finding_count += 1;
            if *finding_count <= limit {
                *last_index = self.findings.len();
                self.findings.push(finding);
            }
        }
        for ((_, limit), (finding_count, last_index)) in counts {
            if finding_count > limit {
                self.findings[last_index].message +=
                    &format!(" (and {} more like it)", finding_count - limit);
            }
        }
        self.findings
            .sort_by_key(|finding| (finding.severity, finding.line));
        let penalty: usize = self
            .findings
            .iter()
            .map(|finding| finding.severity.get_penalty())
            .sum();
        self.score = 100 - penalty.min(100) as u8;
    }
}
