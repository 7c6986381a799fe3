//! Lays out a diff as screen rows, unified or side by side, with inline flags and comments.

use std::collections::{BTreeMap, HashSet};

use ratatui::widgets::{Paragraph, Wrap};

use crate::domain::review::{Comment, Diff, DiffLineKind, FileDiff};
use crate::domain::run::ReviewFlag;
use crate::tui::component::widgets;
use crate::tui::style::highlight::Highlighter;

pub(crate) struct DiffView {
    pub(super) diff: Diff,
    pub(super) rows: Vec<DiffRow>,
    pub(super) options: DiffViewOptions,
    /// The flagged lines, as (file index, line index).
    pub(super) flagged_lines: HashSet<(usize, usize)>,
    pub(super) line_number_width: u16,
    pub(super) highlighter: Highlighter,
    /// The horizontal scroll offset of the code, in cells.
    pub(super) horizontal_scroll: u16,
}

/// The inputs of the row layout, other than the diff.
#[derive(Default, PartialEq)]
pub(super) struct DiffViewOptions {
    pub is_split: bool,
    pub width: u16,
    pub flags: Vec<ReviewFlag>,
    pub comments: Vec<Comment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct DiffRow {
    pub file: usize,
    pub content: DiffRowKind,
}

/// Each number is an index into the file's notes or lines, or into the options' flags or comments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DiffRowKind {
    Title,
    Note(usize),
    Flag(usize),
    Line(usize),
    /// The line indexes of the left and the right side.
    Pair([Option<usize>; 2]),
    /// The comment index, and the row index within the wrapped comment.
    Comment(usize, u16),
    Gap,
}

impl DiffView {
    /// Syntax highlighting is deferred until a row is rendered.
    pub(crate) fn new(diff: Diff) -> Self {
        let last_lines = diff.files.iter().filter_map(|file| file.lines.last());
        let max_line_number = last_lines.map(|line| line.old.max(line.new)).max();
        let mut view = Self {
            line_number_width: max_line_number.unwrap_or(0).to_string().len().max(3) as u16,
            diff,
            rows: Vec::new(),
            options: DiffViewOptions::default(),
            flagged_lines: HashSet::new(),
            highlighter: Highlighter::default(),
            horizontal_scroll: 0,
        };
        view.update_layout(DiffViewOptions::default());
        view
    }

    /// Returns the row count.
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn update_layout(&mut self, options: DiffViewOptions) {
        self.options = options;
        self.flagged_lines.clear();
        // The extra rows after a file's title (`None`) or after one of its lines.
        let mut annotations: BTreeMap<(usize, Option<usize>), Vec<DiffRowKind>> = BTreeMap::new();
        for (annotation_index, flag) in self.options.flags.iter().enumerate() {
            let Some(file) = self.diff.find_file(&flag.path) else {
                continue;
            };
            let line_refs = flag.locations.iter();
            let lines = line_refs.filter_map(|&line_ref| self.diff.files[file].find_line(line_ref));
            self.flagged_lines.extend(lines.map(|line| (file, line)));
            let extra_rows = annotations.entry((file, None)).or_default();
            extra_rows.push(DiffRowKind::Flag(annotation_index));
        }
        for (annotation_index, comment) in self.options.comments.iter().enumerate() {
            let file = self.diff.find_file(&comment.path);
            let line = file.and_then(|file| comment.find_line_index(&self.diff.files[file]));
            let width = self.options.width.saturating_sub(self.get_gutter_width());
            let height = self
                .format_comment(annotation_index)
                .line_count(width)
                .clamp(1, 1_000) as u16;
            let extra_rows = annotations.entry((file.unwrap_or(0), line)).or_default();
            extra_rows.extend(
                (0..height).map(|row_index| DiffRowKind::Comment(annotation_index, row_index)),
            );
        }
        self.rows.clear();
        for (index, file) in self.diff.files.iter().enumerate() {
            let mut contents = vec![DiffRowKind::Title];
            contents.extend((0..file.notes.len()).map(DiffRowKind::Note));
            contents.extend(annotations.remove(&(index, None)).unwrap_or_default());
            for content in build_code_rows(file, self.options.is_split) {
                contents.push(content);
                for line in content.iter_line_indexes() {
                    contents.extend(annotations.remove(&(index, Some(line))).unwrap_or_default());
                }
            }
            contents.extend((index + 1 < self.diff.files.len()).then_some(DiffRowKind::Gap));
            self.rows
                .extend(contents.into_iter().map(|content| DiffRow {
                    file: index,
                    content,
                }));
        }
    }

    /// Returns the width of the gutter: the flag marker, the line number and the diff sign.
    pub(super) fn get_gutter_width(&self) -> u16 {
        self.line_number_width + 4
    }

    /// Returns the text of comment `index`, with its original location if its line is no longer in
    /// the diff.
    pub(super) fn format_comment(&self, index: usize) -> Paragraph<'static> {
        let comment = &self.options.comments[index];
        let file = self.diff.find_file(&comment.path);
        let is_anchored = file.is_some_and(|file| {
            comment.location.is_none() || comment.find_line_index(&self.diff.files[file]).is_some()
        });
        let text = if is_anchored {
            comment.text.clone()
        } else {
            format!("Was on {}\n{}", comment.format_heading(), comment.text)
        };
        Paragraph::new(widgets::sanitize_lines(&text, Default::default()))
            .wrap(Wrap { trim: false })
    }

    /// Returns the current index of `row`, which is from a previous layout.
    pub(super) fn find_row(&self, row: DiffRow) -> Option<usize> {
        let line = row.content.iter_line_indexes().last();
        self.rows.iter().position(|candidate| {
            let has_line = || {
                candidate
                    .content
                    .iter_line_indexes()
                    .any(|line_index| Some(line_index) == line)
            };
            candidate.file == row.file && (candidate.content == row.content || has_line())
        })
    }

    pub(super) fn find_title_row(&self, path: &str) -> Option<usize> {
        self.find_row(DiffRow {
            file: self.diff.find_file(path)?,
            content: DiffRowKind::Title,
        })
    }

    pub(super) fn is_hunk(&self, row: DiffRow) -> bool {
        let lines = &self.diff.files[row.file].lines;
        matches!(row.content, DiffRowKind::Line(index) if lines[index].kind == DiffLineKind::Hunk)
    }

    /// Returns whether `row` is a target of flag navigation: a flagged line, or a flag without
    /// lines.
    pub(super) fn is_review_flag(&self, row: DiffRow) -> bool {
        match row.content {
            DiffRowKind::Flag(index) => self.options.flags[index].locations.is_empty(),
            content => content
                .iter_line_indexes()
                .any(|line| self.flagged_lines.contains(&(row.file, line))),
        }
    }
}

impl DiffRowKind {
    pub(super) fn iter_line_indexes(self) -> impl Iterator<Item = usize> {
        let lines = match self {
            Self::Line(line) => [Some(line), None],
            Self::Pair(pair) => pair,
            _ => [None; 2],
        };
        lines.into_iter().flatten()
    }
}

/// If `is_split` is true, pairs each run of removed lines with the added lines that follow it. An
/// added or deleted file uses the full width.
fn build_code_rows(file: &FileDiff, is_split: bool) -> Vec<DiffRowKind> {
    let lines = &file.lines;
    let is_new_file = lines.first().is_some_and(|hunk| hunk.old == 0);
    if !is_split || is_new_file || file.deleted {
        return (0..lines.len()).map(DiffRowKind::Line).collect();
    }
    let find_line_range = |start: usize, kind| {
        let matching_lines = lines[start..].iter().take_while(|line| line.kind == kind);
        start..start + matching_lines.count()
    };
    let mut rows = Vec::new();
    let mut index = 0;
    while let Some(line) = lines.get(index) {
        let mut removed = find_line_range(index, DiffLineKind::Removed);
        let mut added = find_line_range(removed.end, DiffLineKind::Added);
        let next_index = added.end.max(index + 1);
        match line.kind {
            DiffLineKind::Hunk | DiffLineKind::Note => rows.push(DiffRowKind::Line(index)),
            DiffLineKind::Context => rows.push(DiffRowKind::Pair([Some(index); 2])),
            DiffLineKind::Added | DiffLineKind::Removed => {
                let pairs = 0..removed.len().max(added.len());
                rows.extend(pairs.map(|_| DiffRowKind::Pair([removed.next(), added.next()])));
            }
        }
        index = next_index;
    }
    rows
}
