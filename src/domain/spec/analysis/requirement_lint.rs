//! Detects vague, untestable and duplicate requirements.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::block::{Block, BlockKind};
use super::finding::{Category, Severity, SpecFinding};
use super::vocabulary::{NormalizedText, SectionKind, WORDS};
use crate::domain::spec::{Spec, requirement_id};

/// A requirement with an id, or in a spec that has no ids, an item of its list of requirements.
pub(super) struct RequirementText<'a> {
    pub id: Option<&'a str>,
    pub line: usize,
    pub words: NormalizedText,
}

impl RequirementText<'_> {
    pub(super) fn get_display_name(&self) -> &str {
        self.id.unwrap_or("this requirement")
    }
}

pub(super) fn collect_requirement_texts<'a>(
    spec: &'a Spec,
    blocks: &[Block],
) -> Vec<RequirementText<'a>> {
    if spec.requirements.is_empty() {
        let list_items = blocks.iter().filter(|block| {
            states_requirement(block)
                && block.kind == BlockKind::Item
                && !block.text.starts_with([' ', '\t'])
        });
        return list_items
            .map(|block| RequirementText {
                id: None,
                line: block.line,
                words: block.words.clone(),
            })
            .collect();
    }
    let requirement_texts = spec.requirements.iter().map(|requirement| RequirementText {
        id: Some(&requirement.id),
        line: requirement.line,
        words: NormalizedText::new(&requirement.text),
    });
    requirement_texts.collect()
}

/// User stories are excluded: they may be vague, and only their criteria must be exact.
fn states_requirement(block: &Block) -> bool {
    block.is_prose()
        && block.placeholder.is_none()
        && block.context.is_in_section(SectionKind::Requirements)
        && !block.context.is_in_section(SectionKind::UserWorkflow)
}

pub(super) fn lint_unclear_requirements(blocks: &[Block]) -> Vec<SpecFinding> {
    let is_normative = |block: &&Block| {
        let is_criterion = block.context.is_in_section(SectionKind::AcceptanceCriteria)
            && block.kind == BlockKind::Item;
        states_requirement(block)
            || (is_criterion && block.is_prose() && block.placeholder.is_none())
    };
    let mut findings = Vec::new();
    for block in blocks.iter().filter(is_normative) {
        let words = NormalizedText::new(super::block::strip_id(&block.text));
        let create_finding = |rule| {
            SpecFinding::new(
                rule,
                Severity::Low,
                Category::Ambiguity,
                block.line,
                block.words.as_str(),
            )
        };
        if let Some(term) = WORDS.vague.find_phrase(&words)
            && !words.as_str().contains(char::is_numeric)
            && !WORDS.precise.occurs_in(&words)
        {
            findings.push(create_finding("vague-requirement").with_message(
                format!("“{term}” is ambiguous"),
                "Replace it with a number, or with behaviour that can be observed.",
            ));
        } else if let Some(term) = WORDS.untestable.find_phrase(&words) {
            findings.push(create_finding("untestable-requirement").with_message(
                format!("“{term}” makes this requirement untestable"),
                "Name every case, and what must happen in it.",
            ));
        }
    }
    findings
}

/// Finds requirements that are empty, or that duplicate or contradict an earlier one.
pub(super) fn lint_repeated_requirements(requirements: &[RequirementText]) -> Vec<SpecFinding> {
    let mut first_occurrences: HashMap<Vec<&str>, (usize, bool)> = HashMap::new();
    let mut findings = Vec::new();
    for requirement in requirements {
        let name = requirement.get_display_name();
        let line = requirement.line;
        let create_finding = |rule, severity, category| {
            SpecFinding::new(
                rule,
                severity,
                category,
                line,
                requirement.id.unwrap_or(requirement.words.as_str()),
            )
        };
        let (negations, significant_words): (Vec<&str>, Vec<&str>) = requirement
            .words
            .iter()
            .filter(|word| !WORDS.common.has_word(word))
            .partition(|word| WORDS.negations.has_word(word));
        let is_negative = !negations.is_empty();
        if significant_words.is_empty() && requirement.id.is_some() {
            findings.push(
                create_finding("empty-requirement", Severity::Medium, Category::Gap).with_message(
                    format!("{name} asks for nothing"),
                    "Say what must happen, or delete it.",
                ),
            );
        }
        // Without an id, a short item may be a detail that two requirements share.
        if significant_words.len() < if requirement.id.is_some() { 1 } else { 3 } {
            continue;
        }
        let (first_line, was_negative) = *first_occurrences
            .entry(significant_words)
            .or_insert((line, is_negative));
        if was_negative != is_negative {
            findings.push(
                create_finding("contradiction", Severity::High, Category::Inconsistency)
                    .with_message(
                        format!("{name} says the opposite of line {first_line}"),
                        "Keep one of the two, or say when each applies.",
                    ),
            );
        } else if first_line != line {
            findings.push(
                create_finding(
                    "duplicate-requirement",
                    Severity::Medium,
                    Category::Duplication,
                )
                .with_message(
                    format!("{name} repeats line {first_line}"),
                    "Delete one of the two, or say how they differ.",
                ),
            );
        }
    }
    findings
}

/// Finds ids defined twice in one list or by two headings. Any other repetition is a reference.
pub(super) fn lint_duplicate_ids(blocks: &[Block]) -> Vec<SpecFinding> {
    let mut first_lines = HashMap::new();
    let mut findings = Vec::new();
    for block in blocks.iter().filter(|block| {
        !matches!(
            block.kind,
            BlockKind::Code | BlockKind::Comment | BlockKind::Row
        )
    }) {
        let first_line = block.text.lines().next().unwrap_or_default();
        let Some(label) =
            requirement_id::find_requirement_id(first_line).filter(|label| label.is_delimited)
        else {
            continue;
        };
        if block.context.is_in_section(SectionKind::AcceptanceCriteria)
            || !label.id.ends_with(char::is_numeric)
        {
            continue;
        }
        let key = requirement_id::normalize_id(label.id);
        let list_heading = (block.kind != BlockKind::Heading).then_some(block.context.heading_line);
        match first_lines.entry((key.clone(), list_heading)) {
            Entry::Vacant(entry) => drop(entry.insert(block.line)),
            Entry::Occupied(first) => findings.push(
                SpecFinding::new(
                    "duplicate-id",
                    Severity::Medium,
                    Category::Inconsistency,
                    block.line,
                    &key,
                )
                .with_message(
                    format!("{} is already the id of line {}", label.id, first.get()),
                    "Give it an id of its own, so that a plan can name it.",
                ),
            ),
        }
    }
    findings
}
