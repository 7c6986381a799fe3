//! Parsers for other tools' Markdown and JSON plans, and format detection.

/// A regular expression that is compiled when it is first used.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("the pattern is valid"));
        &*PATTERN
    }};
}

mod checklist;
mod code_task;
mod codev;
mod kiro;
mod openspec;
mod outline;
mod references;
mod sections;
mod source_map;
mod speckit;
mod status;
mod taskmaster;
mod verification;

pub use source_map::LineEdits;
pub(super) use source_map::{TaskSourceMap, get_file_name};

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use outline::MarkdownOutline;

/// Parses `sources` in the detected format. Returns `None` for a single YAML file.
pub(super) fn import_plan(sources: &[SourceFile]) -> Result<Option<TaskSourceMap<'_>>, Diagnostic> {
    if sources.iter().any(code_task::has_code_task_name) {
        return code_task::parse_code_tasks(sources, code_task::has_code_task_name).map(Some);
    }
    let is_task_list = |source: &SourceFile| get_file_name(source).eq_ignore_ascii_case("tasks.md");
    let single_file_index = (sources.len() == 1).then_some(0);
    let Some(file_index) = single_file_index.or(sources.iter().position(is_task_list)) else {
        let first_path = sources.first().map_or("", |source| &source.name);
        let directory = first_path
            .rsplit_once('/')
            .map_or(".", |(directory, _)| directory);
        let message = "the directory has neither a `tasks.md` nor `*.code-task.md` files";
        return Err(Diagnostic::new(directory, message).with_hint("name the plan's file"));
    };
    let source = &sources[file_index];
    if taskmaster::matches_format(&source.text) {
        return taskmaster::parse_taskmaster_plan(sources, file_index).map(Some);
    }
    if is_yaml(&source.text) {
        return Ok(None);
    }
    let outline = MarkdownOutline::new(&source.text);
    if code_task::matches_format(&outline) && single_file_index.is_some() {
        return code_task::parse_code_tasks(sources, |_| true).map(Some);
    }
    let items = sections::parse_items(&outline);
    let format = if speckit::matches_format(&items) {
        speckit::FORMAT
    } else if codev::matches_format(&outline, &items) {
        return Ok(Some(codev::parse_codev_plan(sources, file_index, &outline)));
    } else if kiro::matches_format(&outline, &items) {
        kiro::FORMAT
    } else if !items.is_empty() {
        openspec::FORMAT
    } else if get_file_name(source).to_lowercase().ends_with(".md") {
        let hint = "list them as `- [ ] 1.1 What to do`; if this is a spec, `cantata decompose` \
                    makes a plan of it";
        return Err(source.create_error("the file has no tasks").with_hint(hint));
    } else {
        return Ok(None);
    };
    checklist::parse_checklist(sources, file_index, &outline, items, &format).map(Some)
}

/// A YAML plan may quote checkboxes, and a Markdown plan may quote YAML in a code block.
fn is_yaml(text: &str) -> bool {
    let before_code = text.split("\n```").next().unwrap_or_default();
    let list_pattern = pattern!(
        r#"(?im)^ *["']?(tasks?|phases)["']? *: *(\[[\s{\]]|&|(#.*)?\n(\s*#.*\n)*\s*-\s+(\{|&|<<|["']?[a-z_]+["']?:))"#
    );
    !text.starts_with("```") && list_pattern.is_match(before_code)
}
