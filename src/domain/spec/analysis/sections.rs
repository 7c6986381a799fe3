//! Checks that a document has each required section, with sufficient content.

use serde::Serialize;

use super::block::{Block, BlockKind, strip_id};
use super::finding::{Category, Severity, SpecFinding, quote_excerpt};
use super::placeholders;
use super::vocabulary::{SECTIONS, SectionKind, WORDS};
use crate::base::text::format_count;

/// The minimum word count for a paragraph under the title to count as an overview.
const MIN_OVERVIEW_WORDS: usize = 12;
const MIN_CRITERIA: usize = 3;
const REQUIREMENTS_PER_CRITERION: usize = 4;

/// Which sections a spec has, with content other than template text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SectionPresence {
    pub overview: bool,
    pub problem: bool,
    pub requirements: bool,
    pub acceptance_criteria: bool,
    pub success_metrics: bool,
    pub user_workflow: bool,
}

pub(super) fn lint_sections(blocks: &[Block], findings: &mut Vec<SpecFinding>) -> SectionPresence {
    let mut check_section = |kind| {
        let finding = lint_section(blocks, kind, "the spec");
        let is_present = finding.is_none();
        findings.extend(finding);
        is_present
    };
    SectionPresence {
        overview: check_section(SectionKind::Overview),
        problem: check_section(SectionKind::Problem),
        requirements: check_section(SectionKind::Requirements),
        acceptance_criteria: check_section(SectionKind::AcceptanceCriteria),
        success_metrics: check_section(SectionKind::SuccessMetrics),
        user_workflow: check_section(SectionKind::UserWorkflow),
    }
}

/// Returns a finding if the section `kind` is missing, empty, or mostly template text.
pub(super) fn lint_section(
    blocks: &[Block],
    kind: SectionKind,
    document_name: &str,
) -> Option<SpecFinding> {
    let (unfilled, filled): (Vec<_>, Vec<_>) = iter_section_blocks(blocks, kind)
        .partition(|block| block.placeholder.is_some() || placeholders::is_only_marker(block));
    if !filled.is_empty() && filled.len() >= unfilled.len() {
        return None;
    }
    let heading_rule = &SECTIONS[&kind];
    let heading = blocks
        .iter()
        .find(|block| block.context.is_in_section(kind) && !block.context.is_guidance);
    let (rule, message) = match heading {
        Some(_) => (
            "empty-section",
            format!(
                "{document_name} has nothing written for its {}",
                heading_rule.name
            ),
        ),
        None => (
            "missing-section",
            format!("{document_name} has no {}", heading_rule.name),
        ),
    };
    let line = heading.map_or(1, |heading| heading.line);
    let mut finding = SpecFinding::new(rule, heading_rule.severity, Category::Gap, line, "")
        .with_message(message, &heading_rule.remedy);
    finding.id = format!("no-{}", heading_rule.name.replace(' ', "-"));
    Some(finding)
}

pub(super) fn iter_section_blocks(
    blocks: &[Block],
    kind: SectionKind,
) -> impl Iterator<Item = &Block> {
    let has_metrics = kind == SectionKind::SuccessMetrics && has_measurable_success(blocks);
    let is_in_section = move |block: &&Block| {
        let context = block.context;
        let matches_by_content = match kind {
            SectionKind::Overview => context.heading_line == 0 && is_opening_paragraph(block),
            SectionKind::AcceptanceCriteria => {
                is_scenario(block)
                    || (context.is_success && !context.is_in_section(SectionKind::SuccessMetrics))
            }
            SectionKind::SuccessMetrics => context.is_success && has_metrics,
            _ => false,
        };
        context.is_in_section(kind) || matches_by_content
    };
    let is_text = |block: &&Block| {
        block.is_prose() || (block.kind == BlockKind::Code && !block.context.is_guidance)
    };
    blocks.iter().filter(is_text).filter(is_in_section)
}

fn is_opening_paragraph(block: &Block) -> bool {
    block.kind == BlockKind::Paragraph
        && !block.text.starts_with(['*', '<', '[', '!'])
        && block.words.iter().count() >= MIN_OVERVIEW_WORDS
}

/// Whether `block` has the form Given/When/Then or When/Shall.
fn is_scenario(block: &Block) -> bool {
    let words = block.words.as_str();
    (words.starts_with("given ") && words.contains(" then "))
        || (words.starts_with("when ")
            && (words.contains(" shall ") || block.text.contains("THEN")))
}

/// Whether the content under "Success criteria" is measurable metrics instead of pass/fail
/// criteria.
fn has_measurable_success(blocks: &[Block]) -> bool {
    let iter_success_blocks = || {
        blocks
            .iter()
            .filter(|block| block.is_prose() && block.context.is_success)
    };
    let measured_count = iter_success_blocks()
        .filter(|block| block.text.contains("SC-") || has_measurement(block))
        .count();
    measured_count >= 2 || (measured_count == 1 && iter_success_blocks().count() <= 3)
}

fn has_measurement(block: &Block) -> bool {
    let mut pairs = block.words.iter().zip(block.words.iter().skip(1));
    block.text.contains(['%', '％'])
        || pairs.any(|(number, unit)| {
            number.starts_with(char::is_numeric) && WORDS.units.has_word(unit)
        })
}

pub(super) fn lint_criteria_count(
    blocks: &[Block],
    requirement_count: usize,
) -> Option<SpecFinding> {
    let criteria: Vec<&Block> =
        iter_section_blocks(blocks, SectionKind::AcceptanceCriteria).collect();
    let expected_count = requirement_count
        .min(MIN_CRITERIA)
        .max(requirement_count / REQUIREMENTS_PER_CRITERION);
    let first_criterion = criteria
        .first()
        .filter(|_| criteria.len() < expected_count)?;
    let message = format!(
        "the acceptance criteria number {}, for {}",
        criteria.len(),
        format_count(requirement_count, "requirement")
    );
    let remediation =
        format!("Write at least {expected_count}, so that each requirement is checked by one.");
    Some(
        SpecFinding::new(
            "few-criteria",
            Severity::Medium,
            Category::Gap,
            first_criterion.line,
            "",
        )
        .with_message(message, &remediation),
    )
}

pub(super) fn lint_unmeasured_metrics(blocks: &[Block]) -> Vec<SpecFinding> {
    let is_metric = |block: &&Block| {
        block.is_prose()
            && block.context.is_in_section(SectionKind::SuccessMetrics)
            && !block.context.is_qualitative
    };
    let has_list = blocks
        .iter()
        .filter(is_metric)
        .any(|block| block.kind != BlockKind::Paragraph);
    let lacks_number = |block: &&Block| {
        (block.kind != BlockKind::Paragraph || !has_list)
            && block.placeholder.is_none()
            && !placeholders::is_only_marker(block)
            && !block.text.trim_end().trim_end_matches('*').ends_with(':')
            && !block.words.as_str().contains(char::is_numeric)
            && !WORDS.numbers.occurs_in(&block.words)
    };
    let create_finding = |block: &Block| {
        SpecFinding::new(
            "unmeasured-metric",
            Severity::Low,
            Category::Ambiguity,
            block.line,
            block.words.as_str(),
        )
        .with_message(
            format!(
                "the metric {} has no number",
                quote_excerpt(strip_id(&block.text))
            ),
            "Give the number that counts as success, and its unit.",
        )
    };
    blocks
        .iter()
        .filter(is_metric)
        .filter(lacks_number)
        .map(create_finding)
        .collect()
}
