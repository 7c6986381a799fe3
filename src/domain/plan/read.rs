//! Reads source files into a validated plan. Each format has one parser; validation is shared.

use super::check::{ParsedPlan, build_checked_plan};
use super::{LineEdits, Plan, import, native};
use crate::base::diagnostic::Diagnostic;
use crate::base::id::TaskId;
use crate::base::source_file::SourceFile;

/// Reads a plan for which [`super::Graph::new`] succeeds. The format is detected from the content.
pub fn read_plan(source: &SourceFile) -> Result<Plan, Diagnostic> {
    read_plan_files(std::slice::from_ref(source))
}

/// Like [`read_plan`], for one file or all files of a directory.
pub fn read_plan_files(sources: &[SourceFile]) -> Result<Plan, Diagnostic> {
    match import::import_plan(sources)? {
        Some(source_map) => build_checked_plan(&source_map),
        None if sources.len() == 1 => build_checked_plan(&native::parse_yaml_plan(&sources[0])?),
        None => Err(sources[0]
            .create_error("a YAML plan cannot be read as part of a directory")
            .with_hint("name the plan's file")),
    }
}

/// Parses a YAML plan without building its graph, so unknown ids and cycles are not reported.
pub fn parse_unchecked_plan(source: &SourceFile) -> Result<Plan, Diagnostic> {
    native::parse_yaml_plan(source)?.build_plan()
}

/// Concatenates `sources`, each under its file name. A single file is returned unchanged.
pub fn join_sources(sources: &[SourceFile]) -> String {
    if let [source] = sources {
        return source.text.clone();
    }
    let format_source = |source: &SourceFile| {
        format!(
            "<!-- {} -->\n{}\n",
            import::get_file_name(source),
            source.text.trim_end()
        )
    };
    Vec::from_iter(sources.iter().map(format_source)).join("\n")
}

/// Computes the line edits that mark the `landed` tasks of `approved` as done in the syntax of
/// `sources`. The result is empty if the format does not track progress or `sources` no longer
/// parse.
pub fn compute_progress_edits(
    sources: &[SourceFile],
    approved: &[super::Task],
    landed: &[TaskId],
) -> LineEdits {
    let source_map = import::import_plan(sources).ok().flatten();
    source_map.map_or_else(Vec::new, |source_map| {
        source_map.compute_done_edits(approved, landed)
    })
}
