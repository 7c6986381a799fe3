//! A Markdown spec as sections and identified requirements. Any text is a spec.

mod analysis;
mod excerpt;
mod model;
mod parse;
mod requirement_id;
#[cfg(test)]
mod tests;

pub use self::analysis::{
    Analysis, AnswerError, Category, REPORT_MARKER, SectionPresence, Severity, SpecFinding,
    SpecFix, SuccessCriterion, THRESHOLD, analyze_spec, build_review_prompt, insert_waiver,
    parse_findings,
};
pub use self::model::{Requirement, Spec, SpecSection};
