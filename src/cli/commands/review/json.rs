//! The documented JSON of `cantata review`. Keys are printed in field order.

use serde::Serialize;

use crate::base::id::{CommitId, RunId, TaskId};
use crate::domain::review::{
    Comment, Diff, DiffLine, DiffLineKind, DiffPosition, FileDiff, ReviewState,
};
use crate::domain::run::RunState;

#[derive(Serialize)]
pub(super) struct ReviewJson<'a> {
    run: &'a RunId,
    #[serde(rename = "seen")]
    seen_count: usize,
    #[serde(rename = "files")]
    file_count: usize,
    comments: &'a [Comment],
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<Vec<TaskDiffJson<'a>>>,
}

impl<'a> ReviewJson<'a> {
    /// `diffs` pairs a task's index with its diff. If it is `None`, the key `tasks` is omitted.
    pub(super) fn new(
        state: &'a RunState,
        tasks: &[usize],
        review_state: &'a ReviewState,
        diffs: Option<&'a [(usize, Diff)]>,
    ) -> Self {
        let (seen_count, file_count) = state.count_seen_files(tasks, review_state);
        let convert_task =
            |(index, diff): &'a (usize, Diff)| TaskDiffJson::new(state, *index, diff, review_state);
        Self {
            run: &state.id,
            seen_count,
            file_count,
            comments: &review_state.comments,
            tasks: diffs.map(|diffs| diffs.iter().map(convert_task).collect()),
        }
    }
}

#[derive(Serialize)]
struct TaskDiffJson<'a> {
    id: &'a TaskId,
    name: &'a str,
    commit: Option<&'a CommitId>,
    unchecked: bool,
    flaky_checks: &'a [String],
    flags: Vec<ReviewFlagJson>,
    files: Vec<FileJson<'a>>,
}

#[derive(Serialize)]
struct ReviewFlagJson {
    path: String,
    why: &'static str,
    #[serde(rename = "places")]
    positions: Vec<DiffPosition>,
}

impl<'a> TaskDiffJson<'a> {
    fn new(state: &'a RunState, index: usize, diff: &'a Diff, review_state: &ReviewState) -> Self {
        let seen_files = state.get_seen_files(index, review_state);
        let flags = state
            .get_flags(index)
            .into_iter()
            .map(|flag| ReviewFlagJson {
                path: flag.path,
                why: flag.kind.as_str(),
                positions: flag.locations,
            });
        let files = diff.files.iter();
        let files = files.map(|file| FileJson::new(file, seen_files.contains(file.path.as_str())));
        Self {
            id: &state.get_task(index).id,
            name: &state.get_task(index).name,
            commit: state.get_review_range(index).map(|(_, commit)| commit),
            unchecked: state.tasks[index].is_unchecked(),
            flaky_checks: &state.tasks[index].check_history.flaky_commands,
            flags: flags.collect(),
            files: files.collect(),
        }
    }
}

#[derive(Serialize)]
struct FileJson<'a> {
    path: &'a str,
    renamed_from: Option<&'a str>,
    deleted: bool,
    notes: &'a [String],
    seen: bool,
    lines: Vec<LineJson<'a>>,
}

impl<'a> FileJson<'a> {
    fn new(file: &'a FileDiff, seen: bool) -> Self {
        Self {
            path: &file.path,
            renamed_from: file.renamed_from.as_deref(),
            deleted: file.deleted,
            notes: &file.notes,
            seen,
            lines: file.lines.iter().map(LineJson::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct LineJson<'a> {
    kind: DiffLineKind,
    line: Option<u32>,
    text: &'a str,
}

impl<'a> LineJson<'a> {
    fn new(line: &'a DiffLine) -> Self {
        Self {
            kind: line.kind,
            line: line.get_position().map(|position| position.line),
            text: &line.text,
        }
    }
}
