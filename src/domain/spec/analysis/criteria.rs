//! Extracts the individual acceptance criteria and success metrics of a spec.

use std::collections::{BTreeMap, HashSet};

use super::block::{Block, BlockKind, strip_id};
use super::sections::iter_section_blocks;
use super::vocabulary::SectionKind;
use super::{document, placeholders};
use crate::base::text::to_single_line;
use crate::domain::spec::Spec;
use crate::domain::spec::parse::LineIndex;

/// An acceptance criterion or a success metric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SuccessCriterion {
    pub line: usize,
    /// On one line, without its list marker and id.
    pub text: String,
    pub is_metric: bool,
    /// The indices of the enclosing requirement and of the requirements that `text` references.
    pub requirements: Vec<usize>,
}

impl Spec {
    /// Lists the criteria and metrics in file order. The steps of one scenario form one criterion.
    pub fn list_success_criteria(&self) -> Vec<SuccessCriterion> {
        let blocks = document::parse_blocks(self);
        let mut blocks_by_line: BTreeMap<usize, (&Block, bool)> = BTreeMap::new();
        for (kind, is_metric) in [
            (SectionKind::AcceptanceCriteria, false),
            (SectionKind::SuccessMetrics, true),
        ] {
            blocks_by_line.extend(
                iter_section_blocks(&blocks, kind).map(|block| (block.line, (block, is_metric))),
            );
        }
        let list_headings = blocks_by_line
            .values()
            .filter(|(block, _)| is_listed(block));
        let list_headings: HashSet<usize> = list_headings
            .map(|(block, _)| block.context.heading_line)
            .collect();
        let lines: Vec<&str> = self.text.lines().collect();
        let mut criteria: Vec<SuccessCriterion> = Vec::new();
        // The heading line of the scenario in progress.
        let mut scenario_heading = None;
        for (block, is_metric) in blocks_by_line.into_values() {
            let step = block.words.iter().next();
            let step = step.filter(|word| ["given", "when", "then", "and", "but"].contains(word));
            let is_commentary = match block.kind {
                BlockKind::Code => step.is_none(),
                BlockKind::Paragraph => {
                    step.is_none() && list_headings.contains(&block.context.heading_line)
                }
                _ => false,
            };
            if is_commentary || block.placeholder.is_some() || placeholders::is_only_marker(block) {
                continue;
            }
            let source_lines = lines.iter().skip(block.line - 1);
            let source_lines =
                Vec::from_iter(source_lines.take(block.text.lines().count()).copied());
            let text = to_single_line(&strip_id(&source_lines.join(" ")).replace("**", ""));
            let text = text.trim_matches([' ', '|']).to_owned();
            let is_same_scenario = scenario_heading == Some(block.context.heading_line);
            match (criteria.last_mut(), step) {
                (Some(last), Some(step))
                    if is_same_scenario && continues_scenario(&last.text, step) =>
                {
                    last.text = format!("{} {text}", last.text)
                }
                _ => criteria.push(SuccessCriterion {
                    line: block.line,
                    text,
                    is_metric,
                    requirements: Vec::new(),
                }),
            }
            scenario_heading = step.map(|_| block.context.heading_line);
        }
        self.link_requirements(&mut criteria);
        criteria
    }

    fn link_requirements(&self, criteria: &mut [SuccessCriterion]) {
        let lines = LineIndex::new(&self.text);
        let resolve_id = self.create_resolver();
        for criterion in criteria {
            let preceding_count = (self.requirements)
                .partition_point(|requirement| requirement.line <= criterion.line);
            let contains_criterion = |&index: &usize| {
                lines.get_line_number(self.requirements[index].span.end) >= criterion.line
            };
            let words = criterion
                .text
                .split([' ', ',', '(', ')', '[', ']', ':', '|']);
            let ids = words.map(|word| word.trim_end_matches('.')).filter(|word| {
                word.starts_with(char::is_uppercase) && word.ends_with(char::is_numeric)
            });
            let enclosing = preceding_count.checked_sub(1).filter(contains_criterion);
            criterion.requirements = enclosing
                .into_iter()
                .chain(ids.flat_map(&resolve_id))
                .collect();
            criterion.requirements.sort_unstable();
            criterion.requirements.dedup();
        }
    }
}

fn is_listed(block: &Block) -> bool {
    matches!(block.kind, BlockKind::Item | BlockKind::Row)
}

/// Whether the keyword `step` continues `scenario_text` instead of starting a new scenario.
fn continues_scenario(scenario_text: &str, step: &str) -> bool {
    let scenario_text = scenario_text.to_lowercase();
    match step {
        "given" => false,
        "when" => scenario_text.starts_with("given") && !scenario_text.contains(" then "),
        _ => true,
    }
}
