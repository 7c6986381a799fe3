//! A bounded excerpt of a command's output: its start, its first failure and its end.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::base::terminal;

const HEAD_BYTES: usize = 3 << 10;
const FAILURE_BYTES: usize = 5 << 10;
/// The part of [`FAILURE_BYTES`] that precedes the line that reports the failure.
const CONTEXT_BYTES: usize = 512;
const TAIL_BYTES: usize = 8 << 10;
/// The number of recent bytes that are searched together.
const WINDOW_BYTES: usize = 64 << 10;

/// A line with which a compiler or a test runner reports a failure. Its words may have colours.
static FAILURE_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?mx-u)
        (?:^|[^\w/.-]|\x1b\[[0-9;]*m)
        (?: FAIL(?:ED|URE|URES)?(?:[^\w/.]|$) | not\ ok\b | panicked\ at | panic:\ | Traceback\ \(most
          | (?:error|ERROR)(?:\x1b\[[0-9;]*m)*(?::|\[E|\ TS\d) | (?:Assertion|Type|Syntax|Reference)Error\b
          | \xE2\x9C[\x95-\x98] )";
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Default)]
pub(super) struct OutputExcerpt {
    head: Vec<u8>,
    /// The offset and the bytes of the output from just before its first failure.
    failure: Option<(usize, Vec<u8>)>,
    /// The most recent output.
    window: VecDeque<u8>,
    byte_count: usize,
}

impl OutputExcerpt {
    pub(super) fn push_bytes(&mut self, bytes: &[u8]) {
        append_until_full(&mut self.head, bytes, HEAD_BYTES);
        if let Some((_, failure)) = &mut self.failure {
            append_until_full(failure, bytes, FAILURE_BYTES);
        }
        self.window.extend(bytes);
        self.byte_count += bytes.len();
        if self.window.len() > WINDOW_BYTES {
            if self.failure.is_none() {
                self.window.make_contiguous();
                self.failure = self.find_failure(self.window.as_slices().0);
            }
            self.window.drain(..self.window.len() - TAIL_BYTES);
        }
    }

    /// Whether [`format_text`](Self::format_text) omits part of the output.
    pub(super) fn is_truncated(&self) -> bool {
        self.byte_count > HEAD_BYTES + FAILURE_BYTES + TAIL_BYTES
    }

    /// The excerpt as plain text. `remainder` is output that follows the pushed bytes.
    pub(super) fn format_text(&self, remainder: &[u8]) -> String {
        let window = Vec::from_iter(self.window.iter().chain(remainder).copied());
        if !self.is_truncated() {
            return terminal::to_plain_text(&window);
        }
        let failure = self
            .failure
            .clone()
            .or_else(|| self.find_failure(&window[..self.window.len()]));
        let tail = &window[self.window.len() - TAIL_BYTES..];
        let parts = [(0, &self.head[..])]
            .into_iter()
            .chain(
                failure
                    .as_ref()
                    .map(|(offset, bytes)| (*offset, &bytes[..])),
            )
            .chain([(self.byte_count - TAIL_BYTES, tail)]);
        // Overlapping parts are merged, and each gap is widened to whole lines, so that no escape
        // sequence is split.
        let mut segments: Vec<Vec<u8>> = Vec::new();
        let mut end = 0;
        for (offset, bytes) in parts {
            match segments.last_mut().filter(|_| offset <= end) {
                Some(segment) => segment.extend(bytes.get(end - offset..).unwrap_or_default()),
                None => segments.push(bytes.to_owned()),
            }
            end = end.max(offset + bytes.len());
        }
        let last_index = segments.len() - 1;
        let texts = segments.iter().enumerate().map(|(index, segment)| {
            let is_newline = |byte: &u8| *byte == b'\n';
            let start = segment.iter().position(is_newline).filter(|_| index > 0);
            let end = segment
                .iter()
                .rposition(is_newline)
                .filter(|_| index < last_index);
            let lines = start.map_or(0, |start| start + 1)..end.unwrap_or(segment.len());
            let lines = segment.get(lines).filter(|lines| !lines.is_empty());
            terminal::to_plain_text(lines.unwrap_or(segment))
                .trim_end()
                .to_owned()
        });
        Vec::from_iter(texts).join("\n[… output omitted …]\n")
    }

    /// Searches `window`, which ends at the last pushed byte.
    fn find_failure(&self, window: &[u8]) -> Option<(usize, Vec<u8>)> {
        let start = FAILURE_LINE
            .find(window)?
            .start()
            .saturating_sub(CONTEXT_BYTES);
        let end = window.len().min(start + FAILURE_BYTES);
        Some((
            self.byte_count - window.len() + start,
            window[start..end].to_owned(),
        ))
    }
}

fn append_until_full(buffer: &mut Vec<u8>, bytes: &[u8], capacity: usize) {
    buffer.extend(&bytes[..bytes.len().min(capacity - buffer.len())]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_failure_is_kept_at_any_offset_and_chunk_size() {
        let failure_lines = [
            "test parser::rejects_tabs ... FAILED",
            "--- FAIL: TestParse (0.00s)",
            "\x1b[1m\x1b[31merror\x1b[0m\x1b[1m: mismatched types\x1b[0m",
            "src/a.ts(3,1): error TS2322: Type 'string' is not assignable",
            "not ok 7 - parses",
            "  ✖ parses (1.2ms)",
        ];
        let mut random = fastrand::Rng::with_seed(17);
        for failure_line in failure_lines.iter().cycle().take(120) {
            let format_lines =
                |count: usize| "\x1b[32mok\x1b[m src/error.rs test_FAILED_state\r\n".repeat(count);
            let [before, after] = [(); 2].map(|()| format_lines(random.usize(..3000)));
            let output =
                format!("start\r\n{before}{failure_line}\r\ndetail\r\n{after}FAILED again\r\nend");
            let mut excerpt = OutputExcerpt::default();
            for chunk in output.as_bytes().chunks(random.usize(1..20_000)) {
                excerpt.push_bytes(chunk);
            }
            let text = excerpt.format_text(b"");
            let expected = terminal::to_plain_text(format!("{failure_line}\r\ndetail").as_bytes());
            assert!(text.contains(expected.trim_end()), "{failure_line}");
            assert!(text.starts_with("start\n") && text.trim_end().ends_with("FAILED again\nend"));
            assert!(text.len() < 17_000 && !text.contains('\x1b') && !text.contains("32m"));
        }
    }
}
