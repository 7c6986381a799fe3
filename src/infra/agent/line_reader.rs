//! Splits a stream into lines, in bounded memory.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// Exceeds any model's output limit. Only a message that embeds a large file or image is longer.
const MAX_LINE_BYTES: usize = 16 << 20;

pub(super) struct LineReader<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    is_skipping: bool,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub(super) fn new(reader: R) -> Self {
        Self {
            reader: BufReader::with_capacity(64 << 10, reader),
            line: Vec::new(),
            is_skipping: false,
        }
    }

    /// Returns the next line, which is empty if it exceeds `MAX_LINE_BYTES`. Cancel-safe.
    pub(super) async fn read_line(&mut self) -> Option<Vec<u8>> {
        loop {
            let chunk = self.reader.fill_buf().await.ok()?;
            if chunk.is_empty() {
                return Some(std::mem::take(&mut self.line)).filter(|line| !line.is_empty());
            }
            // `contains` is much faster than `position`, and most chunks of a long line have no
            // newline.
            let newline_index = chunk
                .contains(&b'\n')
                .then(|| chunk.iter().position(|byte| *byte == b'\n'))
                .flatten();
            let part =
                &chunk[..newline_index.map_or(chunk.len(), |newline_index| newline_index + 1)];
            self.is_skipping |= self.line.len() + part.len() > MAX_LINE_BYTES;
            if self.is_skipping {
                self.line = Vec::new();
            } else {
                self.line.extend_from_slice(part);
            }
            let consumed_bytes = part.len();
            self.reader.consume(consumed_bytes);
            if newline_index.is_some() {
                self.is_skipping = false;
                return Some(std::mem::take(&mut self.line));
            }
        }
    }
}
