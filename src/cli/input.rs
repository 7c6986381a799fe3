//! Reads the input files that commands and MCP tools share.

use std::path::Path;

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::{self, SourceFile};
use crate::domain::plan::{self, Graph};
use crate::domain::spec;

/// Reads the `spec` file and the text of the `codebase` document. Rejects a gap report as `spec`.
pub(super) fn read_spec(
    spec: &Path,
    codebase: Option<&Path>,
) -> Result<(SourceFile, Option<String>), Diagnostic> {
    let source = SourceFile::read_file(spec)?;
    let codebase = codebase.map(SourceFile::read_file).transpose()?;
    if source.text.starts_with(spec::REPORT_MARKER) {
        let error = source.create_error("this is a gap report, not a spec");
        return Err(error.with_hint("name the spec that it is about"));
    }
    Ok((source, codebase.map(|document| document.text)))
}

pub(super) fn read_plan(path: &Path) -> Result<(plan::Plan, Graph), Diagnostic> {
    let sources = source_file::read_file_or_directory(path)?;
    let plan = plan::read_plan_files(&sources)?;
    let graph = Graph::new(&plan).map_err(|error| sources[0].create_error(error.to_string()))?;
    Ok((plan, graph))
}
