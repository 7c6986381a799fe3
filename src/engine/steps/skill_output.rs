//! Finds a document that a skill has written to a path of its own choice in the worktree.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::base::source_file::SourceFile;
use crate::domain::authoring::DocumentRequest;
use crate::domain::plan;

/// File name keywords that identify the document, in order of priority.
const SPEC_KEYWORDS: [&str; 3] = ["spec", "design", "requirements"];
const PLAN_KEYWORDS: [&str; 2] = ["plan", "task"];
/// The tolerance for file modification times, which have a coarser resolution than
/// `SystemTime::now`.
const MTIME_TOLERANCE: Duration = Duration::from_millis(20);

/// Returns the text of each file written in `worktree` since `start_time`, best match for
/// `request` first. Plans in other tools' formats are converted to the native format.
pub(super) fn find_documents(
    request: &DocumentRequest,
    worktree: &Path,
    start_time: SystemTime,
) -> Vec<String> {
    let keywords: &[&str] = match request {
        DocumentRequest::Plan(_) => &PLAN_KEYWORDS,
        _ => &SPEC_KEYWORDS,
    };
    let compute_rank = |source: &SourceFile| {
        let name = Path::new(&source.name).file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_lowercase();
        let keyword_index = keywords.iter().position(|keyword| name.contains(keyword));
        (
            keyword_index.unwrap_or(keywords.len()),
            std::cmp::Reverse(source.text.len()),
        )
    };
    let mut sources: Vec<SourceFile> = list_modified_files(worktree, start_time - MTIME_TOLERANCE)
        .filter_map(|path| SourceFile::read_file(&path).ok())
        .collect();
    sources.sort_by_cached_key(compute_rank);
    let extract_text = |source: SourceFile| match request {
        DocumentRequest::Plan(_) => plan::read_plan(&source)
            .ok()
            .map(|plan| plan::serialize_plan(&plan)),
        _ => Some(source.text),
    };
    sources.into_iter().filter_map(extract_text).collect()
}

/// Lists the Markdown and YAML files modified since `start_time`, including hidden and ignored
/// directories, which skills often use.
fn list_modified_files(worktree: &Path, start_time: SystemTime) -> impl Iterator<Item = PathBuf> {
    let walker = ignore::WalkBuilder::new(worktree)
        .standard_filters(false)
        .build();
    let is_modified_document = move |entry: &ignore::DirEntry| {
        let extension = entry.path().extension().unwrap_or_default();
        ["md", "yaml", "yml"]
            .iter()
            .any(|candidate| extension == *candidate)
            && entry.metadata().is_ok_and(|metadata| {
                metadata.is_file()
                    && metadata
                        .modified()
                        .is_ok_and(|modified_time| modified_time >= start_time)
            })
    };
    walker
        .flatten()
        .filter(is_modified_document)
        .map(ignore::DirEntry::into_path)
}
