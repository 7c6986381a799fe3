//! The output of one task: a directory with one file for each step that produced output.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::quota::{Quota, RESULTS_EXTENSION};
use crate::base::transcript::TranscriptEntry;
use crate::domain::run::StepId;

/// The size at which a segment is rotated. Only one rotated file is kept, so a step's output uses
/// at most twice this much disk space.
const MAX_SEGMENT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct TaskLog {
    directory: PathBuf,
    quota: Quota,
}

/// One step's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSegment {
    pub path: PathBuf,
    /// The kind of step: a role, `check` or `setup`.
    pub title: String,
    pub kind: SegmentKind,
}

/// The result of a setup command, a hook or a check. The results of a segment are stored in a
/// sibling file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandResult {
    pub command: String,
    /// The failure output, or `None` if the command succeeded.
    pub failure: Option<String>,
}

/// The format of a segment. Its `strum` name is the file extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum SegmentKind {
    /// Raw terminal output.
    #[strum(serialize = "term")]
    Terminal,
    /// One [`TranscriptEntry`] on each line.
    #[strum(serialize = "jsonl")]
    Transcript,
}

impl TaskLog {
    pub(super) fn new(directory: PathBuf, quota: Quota) -> Self {
        Self { directory, quota }
    }

    /// The segments, ordered by step id.
    pub fn list_segments(&self) -> Vec<LogSegment> {
        let entries = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        let to_segment = |path: PathBuf| {
            let kind = path.extension()?.to_str()?.parse().ok()?;
            let title = path
                .file_name()?
                .to_str()?
                .split(['-', '.'])
                .nth(1)?
                .to_owned();
            Some(LogSegment { path, title, kind })
        };
        paths.into_iter().filter_map(to_segment).collect()
    }

    pub fn create_segment(
        &self,
        step_id: StepId,
        title: &str,
        kind: SegmentKind,
    ) -> io::Result<SegmentWriter> {
        fs::create_dir_all(&self.directory)?;
        let path = self
            .directory
            .join(format!("{:08}-{title}.{kind}", step_id.0));
        Ok(SegmentWriter {
            file: File::create(&path)?,
            path,
            kind,
            written_bytes: 0,
            quota: self.quota.clone(),
        })
    }

    pub fn remove_directory(&self) -> io::Result<()> {
        if self.directory.exists() {
            fs::remove_dir_all(&self.directory)
        } else {
            Ok(())
        }
    }
}

impl LogSegment {
    /// Reads at most the last `max_bytes` bytes, starting at a line boundary if there is one.
    pub fn read_tail(&self, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let start_offset = file.metadata()?.len().saturating_sub(max_bytes as u64);
        file.seek(SeekFrom::Start(start_offset))?;
        let mut bytes = Vec::new();
        file.take(max_bytes as u64).read_to_end(&mut bytes)?;
        if let Some(newline_index) = bytes
            .iter()
            .position(|byte| *byte == b'\n')
            .filter(|_| start_offset > 0)
        {
            bytes.drain(..=newline_index);
        }
        Ok(bytes)
    }

    pub fn read_command_results(&self) -> Vec<CommandResult> {
        let bytes = fs::read(self.path.with_extension(RESULTS_EXTENSION)).unwrap_or_default();
        let results = serde_json::Deserializer::from_slice(&bytes).into_iter();
        results.map_while(Result::ok).collect()
    }

    /// Parses the transcript entries in `bytes`. A partially written entry is skipped.
    pub fn parse_entries(bytes: &[u8]) -> impl Iterator<Item = TranscriptEntry> {
        bytes
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
    }
}

#[derive(Debug)]
pub struct SegmentWriter {
    path: PathBuf,
    kind: SegmentKind,
    file: File,
    written_bytes: usize,
    quota: Quota,
}

impl SegmentWriter {
    pub fn get_path(&self) -> &Path {
        &self.path
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.written_bytes > MAX_SEGMENT_BYTES {
            let rotated_extension = format!("0.{}", self.kind);
            // The quota may have evicted the file.
            if self.path.exists() {
                fs::rename(&self.path, self.path.with_extension(rotated_extension))?;
            }
            self.file = File::create(&self.path)?;
            self.written_bytes = 0;
        }
        self.written_bytes += bytes.len();
        self.quota.record_write(bytes.len());
        self.file.write_all(bytes)
    }

    pub fn write_command_result(&self, result: &CommandResult) -> io::Result<()> {
        let path = self.path.with_extension(RESULTS_EXTENSION);
        let mut file = File::options().append(true).create(true).open(path)?;
        file.write_all((serde_json::to_string(result)? + "\n").as_bytes())
    }

    pub fn write_entry(&mut self, entry: &TranscriptEntry) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        self.write_bytes(&line)
    }
}
