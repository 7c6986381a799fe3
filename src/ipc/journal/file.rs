//! A run's journal: versioned JSON Lines, to which the records of each decision are appended
//! atomically.
//!
//! The first line contains the format version. Every line of a decision except the last has
//! `"more":true`, so a decision that a crash truncated is discarded entirely.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::domain::run::{EventRecord, RunState, TaskEvent};

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{}:{line}: the journal is corrupt: {cause}", path.display())]
    Corrupt {
        path: PathBuf,
        line: usize,
        cause: String,
    },
    #[error("{} was written by a newer cantata (format {version})", path.display())]
    NewerVersion { path: PathBuf, version: u32 },
    #[error("{}:{line} was written by a newer cantata: this one does not know its event", path.display())]
    UnknownEvent { path: PathBuf, line: usize },
}

impl Error {
    pub(super) fn map_io_error(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            path: path.to_owned(),
            source,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    cantata_journal: u32,
}

#[derive(Serialize, Deserialize)]
struct JournalLine<R> {
    #[serde(flatten)]
    record: R,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    more: bool,
}

/// Reads a journal incrementally, resuming at its last offset as the journal grows.
#[derive(Clone, Debug)]
pub struct JournalReader {
    path: PathBuf,
    /// The size in bytes of the complete decisions read so far. `line_count` is their number of
    /// lines.
    offset: u64,
    line_count: usize,
}

impl JournalReader {
    /// Reads the entire journal at `path` and folds it into a state.
    pub fn open_and_fold_journal(path: &Path) -> Result<(Self, RunState), Error> {
        let mut reader = Self::new(path);
        let state = RunState::from_records(&reader.read_new_records()?).ok_or_else(|| {
            reader.create_corrupt_error(2, "it does not start with a `run_started` event")
        })?;
        Ok((reader, state))
    }

    pub fn new(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            offset: 0,
            line_count: 0,
        }
    }

    /// Reads the records of the complete decisions appended since the last call.
    pub fn read_new_records(&mut self) -> Result<Vec<EventRecord>, Error> {
        let mut file =
            BufReader::new(File::open(&self.path).map_err(Error::map_io_error(&self.path))?);
        file.seek(SeekFrom::Start(self.offset))
            .map_err(Error::map_io_error(&self.path))?;
        let mut records = Vec::new();
        let mut complete_count = 0;
        let mut offset = self.offset;
        let mut line_number = self.line_count;
        let mut bytes = Vec::new();
        let mut parse_error = None;
        loop {
            bytes.clear();
            offset += file
                .read_until(b'\n', &mut bytes)
                .map_err(Error::map_io_error(&self.path))? as u64;
            if bytes.last() != Some(&b'\n') {
                break;
            }
            // A crash can truncate only the last line, so a parse error before it is corruption.
            if let Some(error) = parse_error {
                return Err(error);
            }
            line_number += 1;
            let has_more_lines = if line_number == 1 {
                self.check_header(&bytes)?;
                false
            } else {
                match serde_json::from_slice::<JournalLine<EventRecord>>(&bytes) {
                    Ok(line) => {
                        records.push(line.record);
                        line.more
                    }
                    Err(error) if error.is_data() && is_unknown_event(&error, &bytes) => {
                        return Err(Error::UnknownEvent {
                            path: self.path.clone(),
                            line: line_number,
                        });
                    }
                    Err(error) if error.is_data() => {
                        return Err(self.create_corrupt_error(line_number, error));
                    }
                    Err(error) => {
                        parse_error = Some(self.create_corrupt_error(line_number, error));
                        true
                    }
                }
            };
            if !has_more_lines {
                complete_count = records.len();
                self.offset = offset;
                self.line_count = line_number;
            }
        }
        records.truncate(complete_count);
        Ok(records)
    }

    fn check_header(&self, bytes: &[u8]) -> Result<(), Error> {
        match serde_json::from_slice::<Header>(bytes)
            .map_err(|error| self.create_corrupt_error(1, error))?
            .cantata_journal
        {
            ..=VERSION => Ok(()),
            version => Err(Error::NewerVersion {
                path: self.path.clone(),
                version,
            }),
        }
    }

    fn create_corrupt_error(&self, line: usize, cause: impl ToString) -> Error {
        Error::Corrupt {
            path: self.path.clone(),
            line,
            cause: cause.to_string(),
        }
    }
}

/// Appends to a journal. Only the engine writes to journals.
#[derive(Debug)]
pub struct JournalWriter {
    path: PathBuf,
    file: File,
    pending_bytes: Vec<u8>,
}

impl JournalWriter {
    /// Atomically creates a journal at `path` that contains `first_record`.
    pub fn create_journal(path: &Path, first_record: &EventRecord) -> Result<(), Error> {
        let temporary_path = path.with_extension("new");
        let mut options = OpenOptions::new();
        let file = options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&temporary_path);
        let mut writer = Self {
            file: file.map_err(Error::map_io_error(&temporary_path))?,
            path: temporary_path,
            pending_bytes: Vec::new(),
        };
        writer.push_line(&Header {
            cantata_journal: VERSION,
        })?;
        writer.push_decision(std::slice::from_ref(first_record))?;
        writer.sync_pending_records()?;
        std::fs::rename(&writer.path, path).map_err(Error::map_io_error(path))?;
        let directory = path.parent().unwrap_or(path);
        File::open(directory)
            .and_then(|directory| directory.sync_all())
            .map_err(Error::map_io_error(directory))
    }

    /// Opens the journal at `path` for appending, and removes an incomplete trailing decision.
    pub fn open_for_append(path: &Path) -> Result<(Self, RunState), Error> {
        let (reader, state) = JournalReader::open_and_fold_journal(path)?;
        let file = OpenOptions::new()
            .append(true)
            .open(path)
            .map_err(Error::map_io_error(path))?;
        file.set_len(reader.offset)
            .map_err(Error::map_io_error(path))?;
        Ok((
            Self {
                path: path.to_owned(),
                file,
                pending_bytes: Vec::new(),
            },
            state,
        ))
    }

    /// Buffers the `records` of one decision. They are durable after the next
    /// [`Self::sync_pending_records`].
    pub fn push_decision(&mut self, records: &[EventRecord]) -> Result<(), Error> {
        for (index, record) in records.iter().enumerate() {
            self.push_line(&JournalLine {
                record,
                more: index + 1 < records.len(),
            })?;
        }
        Ok(())
    }

    fn push_line(&mut self, line: &impl Serialize) -> Result<(), Error> {
        serde_json::to_writer(&mut self.pending_bytes, line)
            .map_err(io::Error::from)
            .map_err(Error::map_io_error(&self.path))?;
        self.pending_bytes.push(b'\n');
        Ok(())
    }

    /// Writes and syncs the buffered records. Returns `false` if there were none.
    pub fn sync_pending_records(&mut self) -> Result<bool, Error> {
        if self.pending_bytes.is_empty() {
            return Ok(false);
        }
        let pending_bytes = std::mem::take(&mut self.pending_bytes);
        self.file
            .write_all(&pending_bytes)
            .and_then(|()| self.file.sync_data())
            .map_err(Error::map_io_error(&self.path))?;
        Ok(true)
    }
}

/// Whether `line`, which failed to parse with `error`, matches no event that this release defines.
fn is_unknown_event(error: &serde_json::Error, line: &[u8]) -> bool {
    let task_error = serde_json::from_slice::<TaskEvent>(line).err();
    error.to_string().starts_with("data did not match")
        && task_error.is_some_and(|error| error.to_string().starts_with("unknown variant"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::plan::{Plan, Task};
    use crate::domain::run::{Event, RunDefinition, Settings};

    fn create_notice_record(text: &str) -> EventRecord {
        EventRecord {
            event: Event::NoticeLogged { text: text.into() },
            timestamp: 1,
        }
    }

    /// Writes a journal of three decisions to `path`. Returns the file length and the record count
    /// after each decision.
    fn write_sample_journal(path: &Path) -> Vec<(u64, usize)> {
        let definition = Box::new(RunDefinition {
            checkout: "/checkout".into(),
            branch: None,
            base: "abc".into(),
            plan: Plan {
                tasks: vec![Task::new("a".into(), "work")],
                ..Plan::default()
            },
            plan_file: None,
            spec: None,
            settings: Settings::default(),
        });
        JournalWriter::create_journal(
            path,
            &EventRecord {
                event: Event::RunStarted {
                    run: "r".into(),
                    definition,
                },
                timestamp: 0,
            },
        )
        .unwrap();
        let mut boundaries = vec![(path.metadata().unwrap().len(), 1)];
        let (mut writer, _) = JournalWriter::open_for_append(path).unwrap();
        for (decision, record_count) in [
            (
                vec![create_notice_record("é"), create_notice_record("b\n")],
                3,
            ),
            (vec![create_notice_record("c")], 4),
        ] {
            writer.push_decision(&decision).unwrap();
            writer.sync_pending_records().unwrap();
            boundaries.push((path.metadata().unwrap().len(), record_count));
        }
        boundaries
    }

    #[test]
    fn truncated_journal_keeps_complete_decisions_and_accepts_appends() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.jsonl");
        let boundaries = write_sample_journal(&path);
        let bytes = std::fs::read(&path).unwrap();
        for length in boundaries[0].0..=boundaries[2].0 {
            std::fs::write(&path, &bytes[..length as usize]).unwrap();
            let complete_count = boundaries
                .iter()
                .rfind(|(end, _)| *end <= length)
                .unwrap()
                .1;
            let (mut writer, _) = JournalWriter::open_for_append(&path).unwrap();
            writer
                .push_decision(&[create_notice_record("next")])
                .unwrap();
            writer.sync_pending_records().unwrap();
            let records = JournalReader::new(&path).read_new_records().unwrap();
            assert_eq!(
                (records.len(), records.last()),
                (complete_count + 1, Some(&create_notice_record("next")))
            );
        }
    }

    #[test]
    fn corrupt_or_newer_journal_is_rejected_and_unmodified() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.jsonl");
        write_sample_journal(&path);
        let text = std::fs::read_to_string(&path).unwrap();
        for (from, to, message) in [
            ("\"é\"", "\0", ":3: the journal is corrupt"),
            (":1}", ":2}", "a newer cantata"),
        ] {
            let corrupt_text = text.replacen(from, to, 1);
            std::fs::write(&path, &corrupt_text).unwrap();
            let error = JournalWriter::open_for_append(&path)
                .unwrap_err()
                .to_string();
            assert!(error.contains(message), "{error}");
            assert_eq!(std::fs::read_to_string(&path).unwrap(), corrupt_text);
        }
    }
}
