//! The content of a pane: a terminal emulator and a transcript, each with a size limit.

use std::collections::VecDeque;

use crate::base::terminal::{Size, TerminalEmulator};
use crate::base::text::to_single_line;
use crate::base::transcript::TranscriptEntry;
use crate::ipc::journal::{CommandResult, LogSegment, SegmentKind, TaskLog};
use crate::ipc::{PaneContent, TranscriptBlock};

/// The terminal size until a client subscribes.
const INITIAL_SIZE: Size = Size {
    columns: 120,
    rows: 40,
};
const MAX_BLOCK_COUNT: usize = 1000;
const MAX_TRANSCRIPT_BYTES: usize = 1 << 20;
/// The maximum amount of terminal output that is replayed to restore a pane from its logs.
const MAX_REPLAY_BYTES: usize = 256 << 10;

pub(super) struct PaneBuffer {
    pub terminal: TerminalEmulator,
    /// Whether the task's agent emits transcript entries instead of terminal output.
    pub is_structured: bool,
    /// The most recent transcript blocks, each with its serialized size in bytes.
    blocks: VecDeque<(TranscriptBlock, usize)>,
    byte_count: usize,
    /// The number of blocks ever pushed, including evicted ones.
    total_block_count: usize,
}

impl PaneBuffer {
    pub(super) fn new() -> Self {
        Self {
            terminal: TerminalEmulator::new(INITIAL_SIZE),
            is_structured: false,
            blocks: VecDeque::new(),
            byte_count: 0,
            total_block_count: 0,
        }
    }

    /// Replays the tail of `log`. Unreadable segments are skipped.
    pub(super) fn replay_log(&mut self, log: &TaskLog) {
        let mut remaining_terminal_bytes = MAX_REPLAY_BYTES;
        let mut remaining_transcript_bytes = MAX_TRANSCRIPT_BYTES;
        let read_segment_tail = |segment: LogSegment| {
            let remaining_bytes = if segment.kind == SegmentKind::Terminal {
                &mut remaining_terminal_bytes
            } else {
                &mut remaining_transcript_bytes
            };
            let bytes = segment.read_tail(*remaining_bytes).unwrap_or_default();
            let file_size = segment.path.metadata().map_or(0, |metadata| metadata.len());
            *remaining_bytes = remaining_bytes.saturating_sub(file_size as usize);
            (segment, bytes)
        };
        let tails: Vec<_> = log
            .list_segments()
            .into_iter()
            .rev()
            .map(read_segment_tail)
            .collect();
        for (segment, bytes) in tails.into_iter().rev() {
            let results = segment.read_command_results();
            match segment.kind {
                SegmentKind::Transcript => {
                    for entry in LogSegment::parse_entries(&bytes) {
                        self.push_entry(entry);
                    }
                }
                SegmentKind::Terminal if bytes.is_empty() => {}
                SegmentKind::Terminal => {
                    self.begin_program(results.is_empty().then_some(&segment.title));
                    self.terminal.process_output(&bytes);
                }
            }
            for result in results {
                self.push_result(result);
            }
        }
    }

    /// Resets the terminal for a new program, and prints `heading` if there is one.
    pub(super) fn begin_program(&mut self, heading: Option<&str>) {
        self.terminal.reset_for_next_program();
        if let Some(heading) = heading {
            self.terminal.process_output(
                format!("\x1b[2m── {} ──\x1b[m\r\n", to_single_line(heading)).as_bytes(),
            );
        }
    }

    pub(super) fn push_entry(&mut self, entry: TranscriptEntry) {
        self.is_structured = true;
        self.push_block(TranscriptBlock::Entry(entry));
    }

    pub(super) fn push_result(&mut self, result: CommandResult) {
        let status_symbol = if result.failure.is_some() {
            "31m✗"
        } else {
            "32m✓"
        };
        let line = format!(
            "\x1b[{status_symbol}\x1b[m {}\r\n",
            to_single_line(&result.command)
        );
        self.terminal.reset_for_next_program();
        self.terminal.process_output(line.as_bytes());
        self.push_block(TranscriptBlock::CommandResult(result));
    }

    /// Returns the transcript update for a client that has received `sent_count` blocks, and
    /// advances `sent_count`.
    pub(super) fn get_transcript_update(&self, sent_count: &mut usize) -> PaneContent {
        let retained_count = self
            .blocks
            .len()
            .saturating_sub(self.total_block_count - *sent_count);
        *sent_count = self.total_block_count;
        let added = self
            .blocks
            .range(retained_count..)
            .map(|(block, _)| block.clone());
        PaneContent::Transcript {
            retained_count,
            added: added.collect(),
        }
    }

    fn push_block(&mut self, block: TranscriptBlock) {
        let byte_count = serde_json::to_vec(&block).map_or(0, |json| json.len());
        self.byte_count += byte_count;
        self.total_block_count += 1;
        while (self.blocks.len() >= MAX_BLOCK_COUNT || self.byte_count > MAX_TRANSCRIPT_BYTES)
            && let Some((_, evicted_bytes)) = self.blocks.pop_front()
        {
            self.byte_count -= evicted_bytes;
        }
        self.blocks.push_back((block, byte_count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::run::StepId;
    use crate::ipc::journal::RunStore;

    fn create_text_entry(number: usize) -> TranscriptEntry {
        TranscriptEntry::Text {
            text: number.to_string(),
        }
    }

    #[test]
    fn transcript_updates_are_incremental_and_bounded() {
        let mut buffer = PaneBuffer::new();
        let mut sent_count = 0;
        let mut push_and_count_blocks = |entry_count: usize| {
            for number in 0..entry_count {
                buffer.push_entry(create_text_entry(number));
            }
            match buffer.get_transcript_update(&mut sent_count) {
                PaneContent::Transcript {
                    retained_count,
                    added,
                } => (retained_count, added.len()),
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(
            [
                push_and_count_blocks(3),
                push_and_count_blocks(2),
                push_and_count_blocks(998),
                push_and_count_blocks(5000)
            ],
            [(0, 3), (3, 2), (2, 998), (0, 1000)]
        );
    }

    #[test]
    fn replay_restores_pane_from_log_tail() {
        let directory = tempfile::tempdir().unwrap();
        let log = RunStore::new(directory.path()).get_task_log(&"run".into(), Some(&"task".into()));
        let mut turn_segment = log
            .create_segment(StepId(1), "implement", SegmentKind::Transcript)
            .unwrap();
        turn_segment.write_entry(&create_text_entry(1)).unwrap();
        let mut check_segment = log
            .create_segment(StepId(2), "check", SegmentKind::Terminal)
            .unwrap();
        check_segment
            .write_bytes(format!("first\r\n{}\r\nlast", "x".repeat(MAX_REPLAY_BYTES)).as_bytes())
            .unwrap();
        let result = CommandResult {
            command: "make".into(),
            failure: None,
        };
        check_segment.write_command_result(&result).unwrap();

        let mut buffer = PaneBuffer::new();
        buffer.replay_log(&log);
        assert_eq!(buffer.terminal.to_text(), "last\n✓ make\n");
        let added = vec![
            TranscriptBlock::Entry(create_text_entry(1)),
            TranscriptBlock::CommandResult(result),
        ];
        assert_eq!(
            buffer.get_transcript_update(&mut 0),
            PaneContent::Transcript {
                retained_count: 0,
                added
            }
        );
    }
}
