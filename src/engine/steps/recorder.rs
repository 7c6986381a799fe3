//! Records a step's output in its log, in its task's pane and in a bounded excerpt for failure
//! reports.

use std::io;
use std::sync::Arc;

use super::excerpt::OutputExcerpt;
use crate::base::secrets::StreamMasker;
use crate::base::terminal::Size;
use crate::base::transcript::TranscriptEntry;
use crate::base::{secrets, text};
use crate::domain::run::StepId;
use crate::engine::panes::SharedPane;
use crate::infra::detect::TestCounter;
use crate::infra::process::PtyInput;
use crate::ipc::journal::{CommandResult, SegmentKind, SegmentWriter, TaskLog};

/// A test runner's summary is within this many bytes of the start of a line.
const SUMMARY_LINE_BYTES: usize = 1 << 10;

pub(super) struct OutputRecorder {
    log: TaskLog,
    step_id: StepId,
    title: &'static str,
    segment: Option<SegmentWriter>,
    /// `None` for checks on commits that belong to no task.
    pane: Option<Arc<SharedPane>>,
    masker: StreamMasker,
    excerpt: OutputExcerpt,
    /// Set while a check runs, with the output since the last line ending.
    test_counter: Option<(TestCounter, Vec<u8>)>,
}

impl OutputRecorder {
    pub(super) fn new(
        log: TaskLog,
        pane: Option<Arc<SharedPane>>,
        step_id: StepId,
        title: &'static str,
    ) -> Self {
        Self {
            log,
            step_id,
            title,
            segment: None,
            pane,
            masker: StreamMasker::default(),
            excerpt: OutputExcerpt::default(),
            test_counter: None,
        }
    }

    /// The terminal size for the next program in the pane.
    pub(super) fn get_terminal_size(&self) -> Size {
        self.pane.as_ref().map_or_default(|pane| pane.get_size())
    }

    pub(super) fn connect_pty(&mut self, input: PtyInput) {
        self.update_pane(|pane| pane.begin_program(Some((self.title, input))));
    }

    /// Whether the user has sent input to the most recently connected program.
    pub(super) fn has_user_input(&self) -> bool {
        self.pane.as_deref().is_some_and(SharedPane::has_user_input)
    }

    /// Waits as long as the output rate limit requires after `byte_count` bytes of output.
    pub(super) async fn throttle_output(&self, byte_count: usize) {
        if let Some(pane) = &self.pane {
            pane.throttle_output(byte_count).await;
        }
    }

    /// Prints the command `label`, and clears the output excerpt.
    pub(super) fn begin_command(&mut self, label: &str) {
        self.update_pane(|pane| pane.begin_program(None));
        self.record_pipe_output(
            format!("\x1b[1m$ {}\x1b[m\n", text::strip_control_characters(label)).as_bytes(),
        );
        self.excerpt = OutputExcerpt::default();
        if self.test_counter.is_some() {
            self.start_test_count();
        }
    }

    /// Records a message from the engine, in brackets.
    pub(super) fn print_notice(&mut self, notice: &str) {
        self.record_pipe_output(format!("[{notice}]\n").as_bytes());
    }

    /// Scans the output of the next command for a test runner's summary.
    pub(super) fn start_test_count(&mut self) {
        self.test_counter = Some(Default::default());
    }

    /// Whether the last command reported that it ran no test. Stops counting tests.
    pub(super) fn found_no_tests(&mut self) -> bool {
        self.test_counter.take().is_some_and(|(mut counter, line)| {
            counter.push_line(&String::from_utf8_lossy(&line));
            counter.found_no_tests()
        })
    }

    pub(super) fn record_result(&mut self, mut result: CommandResult) {
        self.flush_masker();
        secrets::mask_value(&mut result);
        self.write_to_log(SegmentKind::Terminal, |segment| {
            segment.write_command_result(&result)
        });
        self.update_pane(|pane| pane.push_result(result));
    }

    /// Records `bytes` from a pipe, converting line endings to CRLF. Returns `false` if `bytes` is
    /// empty.
    pub(super) fn record_pipe_output(&mut self, bytes: &[u8]) -> bool {
        if let Some((counter, line)) = &mut self.test_counter {
            for chunk in bytes.split_inclusive(|byte| *byte == b'\n') {
                line.extend(chunk.iter().take(SUMMARY_LINE_BYTES - line.len()));
                if chunk.ends_with(b"\n") {
                    counter.push_line(String::from_utf8_lossy(line).trim_end());
                    line.clear();
                }
            }
        }
        if !bytes.is_empty() {
            self.record_terminal_output(
                &bytes
                    .split(|byte| *byte == b'\n')
                    .collect::<Vec<_>>()
                    .join(&b"\r\n"[..]),
            );
        }
        !bytes.is_empty()
    }

    pub(super) fn record_terminal_output(&mut self, bytes: &[u8]) {
        let chunk = self.masker.push_chunk(bytes);
        self.store_output(&chunk.stored);
        self.update_pane(|pane| pane.write_output(&chunk.live));
    }

    /// Stores the bytes that the masker buffered as a possible prefix of a secret.
    fn flush_masker(&mut self) {
        let remainder = std::mem::take(&mut self.masker).get_remainder();
        if !remainder.is_empty() {
            self.store_output(&remainder);
        }
    }

    fn store_output(&mut self, bytes: &[u8]) {
        self.write_to_log(SegmentKind::Terminal, |segment| segment.write_bytes(bytes));
        self.excerpt.push_bytes(bytes);
    }

    pub(super) fn record_entry(&mut self, mut entry: TranscriptEntry) {
        secrets::mask_value(&mut entry);
        self.write_to_log(SegmentKind::Transcript, |segment| {
            segment.write_entry(&entry)
        });
        self.update_pane(|pane| pane.push_entry(entry));
    }

    /// Returns the output excerpt as plain text, followed by `suffix` in brackets.
    pub(super) fn format_output_excerpt(&self, suffix: &str) -> String {
        // Mask again, because removing escape sequences may join the parts of a secret.
        let mut plain_text =
            secrets::mask_secrets(&self.excerpt.format_text(&self.masker.get_remainder()))
                .trim_end()
                .to_owned();
        if let Some(segment) = self
            .segment
            .as_ref()
            .filter(|_| self.excerpt.is_truncated())
        {
            plain_text += &format!("\n[The full log is {}]", segment.get_path().display());
        }
        let suffix = if suffix.is_empty() {
            String::new()
        } else {
            format!("\n[{suffix}]")
        };
        format!("{plain_text}{suffix}")
            .trim_start_matches('\n')
            .to_owned()
    }

    fn update_pane(&self, update: impl FnOnce(&SharedPane)) {
        if let Some(pane) = &self.pane {
            update(pane);
        }
    }

    /// Calls `write` on the current log segment. An I/O error is only logged, so that it does not
    /// stop an agent.
    fn write_to_log(
        &mut self,
        kind: SegmentKind,
        write: impl FnOnce(&mut SegmentWriter) -> io::Result<()>,
    ) {
        let segment = match self.segment.take() {
            Some(segment) => Ok(segment),
            None => self.log.create_segment(self.step_id, self.title, kind),
        };
        if let Err(error) = segment.and_then(|segment| write(self.segment.insert(segment))) {
            tracing::debug!(%error, "output was not logged");
        }
    }
}

impl Drop for OutputRecorder {
    fn drop(&mut self) {
        self.flush_masker();
        self.update_pane(SharedPane::end_program);
    }
}
