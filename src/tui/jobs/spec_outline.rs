//! A spec's sections and requirements in line order, and its findings.

use crate::base::text::to_single_line;
use crate::domain::spec::{Analysis, Spec, SpecFinding, analyze_spec};

#[derive(Debug, Default, PartialEq)]
pub struct SpecOutline {
    pub entries: Vec<OutlineEntry>,
    /// `None` until the text has been analyzed.
    pub analysis: Option<Analysis>,
}

#[derive(Debug, PartialEq)]
pub struct OutlineEntry {
    /// The zero-based line index.
    pub line: usize,
    pub depth: usize,
    /// The requirement id, or `None` for a section.
    pub id: Option<String>,
    pub label: String,
}

impl SpecOutline {
    pub fn from_text(text: &str) -> Self {
        let spec = Spec::parse(text);
        let top_level = 1 + usize::from(spec.get_title().is_some());
        let requirements = spec.requirements.iter().map(|requirement| {
            let preceding_count = spec
                .sections
                .partition_point(|section| section.line < requirement.line);
            let parent_section = spec.sections[..preceding_count].last();
            OutlineEntry {
                line: requirement.line - 1,
                depth: parent_section
                    .map_or(0, |section| (section.level + 1).saturating_sub(top_level)),
                id: Some(to_single_line(&requirement.id)),
                label: requirement.format_summary(),
            }
        });
        let sections = spec.sections.iter().map(|section| OutlineEntry {
            line: section.line - 1,
            depth: section.level.saturating_sub(top_level),
            id: None,
            label: to_single_line(&section.title),
        });
        let mut entries: Vec<OutlineEntry> = requirements.chain(sections).collect();
        entries.sort_by_key(|entry| entry.line);
        entries.dedup_by_key(|entry| entry.line);
        Self {
            entries,
            analysis: Some(analyze_spec(text, None)),
        }
    }

    pub fn get_findings(&self) -> &[SpecFinding] {
        self.analysis
            .as_ref()
            .map_or(&[], |analysis| &analysis.findings)
    }

    /// Returns the finding of highest severity on the zero-based `line`.
    pub fn get_line_finding(&self, line: usize) -> Option<&SpecFinding> {
        self.get_findings()
            .iter()
            .find(|finding| finding.line == line + 1)
    }

    /// Returns the index of the last entry that starts at or before `line`.
    pub fn find_entry_index(&self, line: usize) -> Option<usize> {
        self.entries
            .partition_point(|entry| entry.line <= line)
            .checked_sub(1)
    }

    pub fn is_requirement_line(&self, line: usize) -> bool {
        let entry = self
            .find_entry_index(line)
            .map(|index| &self.entries[index]);
        entry.is_some_and(|entry| entry.line == line && entry.id.is_some())
    }
}
