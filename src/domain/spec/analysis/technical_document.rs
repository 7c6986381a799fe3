//! Checks a spec's technical document for required sections and a component for each requirement.

use std::collections::HashSet;

use super::block::{Block, BlockKind};
use super::finding::{Category, Severity, SpecFinding};
use super::requirement_lint::RequirementText;
use super::vocabulary::{NormalizedText, SectionKind, WORDS, is_east_asian};
use super::{document, sections};
use crate::domain::spec::{Spec, requirement_id};

const REQUIRED_SECTIONS: [SectionKind; 6] = [
    SectionKind::Architecture,
    SectionKind::Types,
    SectionKind::Components,
    SectionKind::ErrorHandling,
    SectionKind::Interface,
    SectionKind::Performance,
];

pub(super) fn lint_technical_document(
    text: &str,
    requirements: &[RequirementText],
) -> Vec<SpecFinding> {
    let blocks = document::parse_blocks(&Spec::parse(text));
    let section_findings = REQUIRED_SECTIONS
        .iter()
        .filter_map(|kind| sections::lint_section(&blocks, *kind, "the technical document"));
    // A finding's line always refers to the spec, not to the technical document.
    let mut findings: Vec<SpecFinding> = section_findings
        .map(|finding| SpecFinding { line: 1, ..finding })
        .collect();
    let iter_component_blocks = || {
        blocks
            .iter()
            .filter(|block| block.context.is_in_section(SectionKind::Components))
    };
    if iter_component_blocks().next().is_none() {
        return findings;
    }
    let description_terms: HashSet<String> = iter_component_blocks()
        .flat_map(|block| extract_terms(&block.words))
        .collect();
    let name_terms: HashSet<String> = iter_component_blocks()
        .flat_map(|block| extract_terms(&extract_component_name(block)))
        .collect();
    let cited_ids = collect_cited_ids(&blocks);
    let is_mapped = |requirement: &&RequirementText| {
        let key = requirement_id::normalize_id(requirement.id.unwrap_or_default());
        let terms = extract_terms(&requirement.words);
        requirement_id::iter_key_ancestors(&key).any(|key| cited_ids.contains(key))
            || !terms.is_disjoint(&name_terms)
            || terms.intersection(&description_terms).count() >= 2
    };
    findings.extend(
        requirements
            .iter()
            .filter(|requirement| !is_mapped(requirement))
            .map(|requirement| {
                let subject = requirement.id.unwrap_or(requirement.words.as_str());
                SpecFinding::new(
                    "unmapped-requirement",
                    Severity::Medium,
                    Category::Gap,
                    requirement.line,
                    subject,
                )
                .with_message(
                    format!("{} maps to no component", requirement.get_display_name()),
                    "In the technical document, name it under the component that meets it.",
                )
            }),
    );
    findings
}

/// The words of a component's name, with `ThemeStore` as two.
fn extract_component_name(block: &Block) -> NormalizedText {
    let name = match block.kind {
        BlockKind::Heading => Some(block.text.as_str()),
        _ => block.text.split("**").nth(1),
    };
    let mut spaced_name = String::new();
    for c in name.unwrap_or_default().chars() {
        if c.is_uppercase() && spaced_name.ends_with(char::is_lowercase) {
            spaced_name.push(' ');
        }
        spaced_name.push(c);
    }
    NormalizedText::new(&spaced_name)
}

/// The significant words in `words`. In scripts without spaces, character bigrams are used instead.
fn extract_terms(words: &NormalizedText) -> HashSet<String> {
    let pairs = words.iter().zip(words.iter().skip(1).chain([""]));
    let to_term = |(word, next): (&str, &str)| {
        if word.starts_with(is_east_asian) {
            Some(format!("{word}{next}"))
        } else {
            (word.len() > 2 && !WORDS.common.has_word(word)).then(|| word.to_owned())
        }
    };
    pairs.filter_map(to_term).collect()
}

/// The normalized ids in `blocks`. A bare number counts only in a block with the word
/// "requirement".
fn collect_cited_ids(blocks: &[Block]) -> HashSet<String> {
    let mut keys = HashSet::new();
    for block in blocks {
        let accepts_bare_numbers = block.words.iter().any(|word| word == "requirement");
        let tokens = requirement_id::strip_markers(&block.text)
            .split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.'));
        for token in tokens.filter(|token| token.contains(char::is_numeric)) {
            let key = requirement_id::normalize_id(token);
            if token.starts_with(char::is_alphabetic) {
                keys.insert(key);
            } else if accepts_bare_numbers {
                keys.extend(key.split('.').next().map(str::to_owned));
            }
        }
    }
    keys
}
