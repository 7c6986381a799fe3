//! Recognizes the output of a test command that ran no test.

use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OutputPatterns<T> {
    no_tests: T,
    some_tests: T,
}

static PATTERNS: LazyLock<OutputPatterns<RegexSet>> = LazyLock::new(|| {
    let sources: OutputPatterns<Vec<String>> =
        toml::from_str(include_str!("../../../assets/detect/test_output.toml"))
            .expect("test_output.toml is valid");
    let compile_set = |patterns: Vec<String>| {
        let set = RegexSetBuilder::new(patterns).unicode(false).build();
        set.expect("the patterns in test_output.toml are valid")
    };
    OutputPatterns {
        no_tests: compile_set(sources.no_tests),
        some_tests: compile_set(sources.some_tests),
    }
});

/// Accumulates what the test runners in a command's output report, in constant memory.
#[derive(Clone, Debug, Default)]
pub struct TestCounter {
    has_empty_run: bool,
    has_executed_test: bool,
}

impl TestCounter {
    /// Reads one `line` of stdout or stderr, which may contain ANSI escape sequences.
    pub fn push_line(&mut self, line: &str) {
        if self.has_executed_test {
            return;
        }
        // A progress display redraws with carriage returns, and stripping would remove tabs.
        for segment in line.trim_end_matches('\n').split('\r') {
            let fields: Vec<_> = segment.split('\t').map(strip_ansi_escapes::strip).collect();
            let text = fields.join(&b'\t');
            if PATTERNS.no_tests.is_match(text.trim_ascii_end()) {
                self.has_empty_run = true;
            } else if PATTERNS.some_tests.is_match(text.trim_ascii_end()) {
                self.has_executed_test = true;
            }
        }
    }

    /// Whether a runner reported zero tests and no runner reported an executed test.
    /// Output that no pattern recognizes yields `false`.
    pub fn found_no_tests(&self) -> bool {
        self.has_empty_run && !self.has_executed_test
    }
}

/// Whether the complete `output` of a successful test command reports that no test ran.
pub fn reports_no_tests(output: &str) -> bool {
    let mut counter = TestCounter::default();
    for line in output.lines() {
        counter.push_line(line);
    }
    counter.found_no_tests()
}
