//! Parses git's unified diff into files and numbered lines.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The limits of [`Diff::into_truncated`]: lines per file, and bytes per line.
const MAX_LINES: usize = 100_000;
const MAX_LINE_BYTES: usize = 10_000;
/// Prefixes of header lines that are redundant with the file's path and other notes.
const IGNORED_HEADERS: [&str; 5] = ["index ", "--- ", "+++ ", "similarity ", "old mode "];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diff {
    pub files: Vec<FileDiff>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileDiff {
    pub path: String,
    pub renamed_from: Option<String>,
    pub deleted: bool,
    /// Descriptions of file-level changes, such as `new file` or `binary file`.
    pub notes: Vec<String>,
    pub lines: Vec<DiffLine>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiffLine {
    pub kind: DiffLineKind,
    /// The line number before (`old`) and after (`new`) the change, on the sides that have the
    /// line.
    pub old: u32,
    pub new: u32,
    /// For code, the content without its diff sign and line ending.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DiffLineKind {
    Hunk,
    /// An annotation, such as `No newline at end of file`.
    Note,
    Context,
    Added,
    Removed,
}

/// A line of a changed file. As text it is `12`, or `-12` for one that was removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiffPosition {
    pub line: u32,
    /// Whether the line is removed, in which case `line` refers to the old version.
    pub removed: bool,
}

impl Diff {
    pub fn parse(text: &str) -> Self {
        let mut files: Vec<FileDiff> = Vec::new();
        let mut line_numbers: Option<[u32; 2]> = None;
        // Whether any removed, and any added, line of the file ends in CRLF.
        let mut crlf_flags: Vec<[bool; 2]> = Vec::new();
        for raw_line in text.split_terminator('\n') {
            let line = raw_line.trim_suffix('\r');
            if let Some(paths) = line.strip_prefix("diff --git ") {
                let path = parse_new_path(paths);
                line_numbers = None;
                // A change of type is a deletion and then an addition.
                match files.last_mut().filter(|last| last.path == path) {
                    Some(last) => last.deleted = false,
                    None => {
                        crlf_flags.push([false; 2]);
                        files.push(FileDiff {
                            path,
                            ..FileDiff::default()
                        });
                    }
                }
                continue;
            }
            let (Some(file), Some(crlf_flags)) = (files.last_mut(), crlf_flags.last_mut()) else {
                continue;
            };
            if line.starts_with("@@ ") {
                line_numbers = Some([" -", " +"].map(|sign| parse_hunk_start(line, sign)));
            }
            let Some([old, new]) = &mut line_numbers else {
                file.read_header(line);
                continue;
            };
            let (kind, text) = match line.split_at_checked(1) {
                Some(("+", code)) => (DiffLineKind::Added, code),
                Some(("-", code)) => (DiffLineKind::Removed, code),
                Some((" ", code)) => (DiffLineKind::Context, code),
                Some(("@", _)) => (DiffLineKind::Hunk, line),
                _ => (DiffLineKind::Note, line),
            };
            file.lines.push(DiffLine {
                kind,
                old: *old,
                new: *new,
                text: text.to_owned(),
            });
            for (side, number, side_kind) in [
                (0, old, DiffLineKind::Removed),
                (1, new, DiffLineKind::Added),
            ] {
                *number = number
                    .saturating_add((kind == side_kind || kind == DiffLineKind::Context).into());
                crlf_flags[side] |= kind == side_kind && raw_line.len() > line.len();
            }
        }
        for (file, [had_crlf, has_crlf]) in files.iter_mut().zip(crlf_flags) {
            let has_line_kind = |kind| file.lines.iter().any(|line| line.kind == kind);
            if had_crlf != has_crlf
                && has_line_kind(DiffLineKind::Added)
                && has_line_kind(DiffLineKind::Removed)
            {
                let line_ending = if has_crlf { "CRLF" } else { "LF" };
                file.notes
                    .push(format!("line endings change to {line_ending}"));
            }
        }
        Self { files }
    }

    /// Truncates files and lines that exceed the limits, and marks each truncation.
    pub fn into_truncated(mut self) -> Self {
        for file in &mut self.files {
            if let Some(omitted_count) = file.lines.len().checked_sub(MAX_LINES + 1) {
                file.lines.truncate(MAX_LINES + 1);
                let last = &mut file.lines[MAX_LINES];
                last.kind = DiffLineKind::Note;
                last.text = format!(
                    "[{} more lines; `git show` has them all]",
                    omitted_count + 1
                );
            }
            for DiffLine { text, .. } in &mut file.lines {
                if text.len() > MAX_LINE_BYTES {
                    let end = text.floor_char_boundary(MAX_LINE_BYTES);
                    *text = format!("{} [{} more bytes]", &text[..end], text.len() - end);
                }
            }
        }
        self
    }

    /// The index of the file whose new or old path is `path`.
    pub fn find_file(&self, path: &str) -> Option<usize> {
        let matches_old_path = |file: &FileDiff| file.renamed_from.as_deref() == Some(path);
        let index = self.files.iter().position(|file| file.path == path);
        index.or_else(|| self.files.iter().position(matches_old_path))
    }
}

impl FileDiff {
    /// The index of the line at `position`.
    pub fn find_line(&self, position: DiffPosition) -> Option<usize> {
        let is_at_position = |line: &DiffLine| line.get_position() == Some(position);
        self.lines.iter().position(is_at_position)
    }

    fn read_header(&mut self, line: &str) {
        let note = if let Some(path) = line.strip_prefix("rename to ") {
            self.path = unquote_path(path);
            return;
        } else if let Some(path) = line.strip_prefix("rename from ") {
            format!(
                "renamed from {}",
                self.renamed_from.insert(unquote_path(path))
            )
        } else if line.starts_with("deleted file ") {
            self.deleted = true;
            "deleted".to_owned()
        } else if line.starts_with("Binary files ") {
            "binary file".to_owned()
        } else if IGNORED_HEADERS
            .iter()
            .any(|prefix| line.starts_with(prefix))
        {
            return;
        } else {
            let description = match line {
                "new file mode 100644" => "new file",
                "new file mode 100755" => "new executable file",
                "new file mode 120000" => "new symbolic link",
                "new file mode 160000" => "new submodule",
                "new mode 100755" => "made executable",
                "new mode 100644" => "no longer executable",
                other => other,
            };
            description.to_owned()
        };
        self.notes.push(note);
    }
}

impl DiffLine {
    /// The position of this line, or `None` for a hunk header or note.
    pub fn get_position(&self) -> Option<DiffPosition> {
        let (line, removed) = match self.kind {
            DiffLineKind::Removed => (self.old, true),
            DiffLineKind::Added | DiffLineKind::Context => (self.new, false),
            DiffLineKind::Hunk | DiffLineKind::Note => return None,
        };
        Some(DiffPosition { line, removed })
    }

    pub fn get_sign(&self) -> char {
        match self.kind {
            DiffLineKind::Added => '+',
            DiffLineKind::Removed => '-',
            _ => ' ',
        }
    }
}

impl fmt::Display for DiffPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.removed { "-" } else { "" }, self.line)
    }
}

impl FromStr for DiffPosition {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self {
            line: text.trim_prefix('-').parse()?,
            removed: text.starts_with('-'),
        })
    }
}

fn parse_hunk_start(hunk: &str, sign: &str) -> u32 {
    let digits = hunk
        .split_once(sign)
        .and_then(|(_, rest)| rest.split([',', ' ']).next());
    digits.and_then(|digits| digits.parse().ok()).unwrap_or(1)
}

/// Parses the new path from `paths`, of the form `a/PATH b/PATH`. The two differ only for a rename,
/// whose paths are in later header lines.
fn parse_new_path(paths: &str) -> String {
    let new_path = unquote_path(paths.get(paths.len() / 2 + 1..).unwrap_or_default());
    new_path.strip_prefix("b/").unwrap_or_default().to_owned()
}

/// Decodes `path` if git has quoted it with C-style escapes.
fn unquote_path(path: &str) -> String {
    let quoted = path
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    let Some(mut rest) = quoted.map(str::bytes) else {
        return path.to_owned();
    };
    let mut bytes = Vec::new();
    while let Some(byte) = rest.next() {
        let escaped = (byte == b'\\').then(|| rest.next()).flatten();
        bytes.push(match escaped {
            None => byte,
            Some(first @ b'0'..=b'3') => {
                let digits = rest.by_ref().take(2);
                digits.fold(first & 7, |value, digit| (value << 3) | (digit & 7))
            }
            Some(letter) => (7..)
                .zip(b"abtnvfr")
                .find_map(|(control, name)| (*name == letter).then_some(control))
                .unwrap_or(letter),
        });
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
