//! Converts Codex's cumulative token totals to per-response increments.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::base::fs::{read_untrusted_file, write_untrusted_file};
use crate::config::agent::TokenCounts;
use crate::infra::agent::transport::get_text;

const STATE_FILE: &str = "codex-tokens.json";

/// The totals reported so far, by thread id. Each subagent has its own thread.
#[derive(Default)]
pub(super) struct CodexUsageTracker(BTreeMap<String, TokenCounts>);

impl CodexUsageTracker {
    /// Loads the previous turn's totals and deletes the file, to avoid double counting after a
    /// crash.
    pub(super) fn take_saved_totals(scratch_directory: &Path) -> Self {
        let content = read_untrusted_file(&scratch_directory.join(STATE_FILE)).unwrap_or_default();
        let _ = fs::remove_file(scratch_directory.join(STATE_FILE));
        Self(serde_json::from_slice(&content).unwrap_or_default())
    }

    /// Saves the totals, so that the next turn reports usage in between, such as during a takeover.
    pub(super) fn save_totals(&self, scratch_directory: &Path) {
        let _ = write_untrusted_file(
            &scratch_directory.join(STATE_FILE),
            json!(self.0).to_string(),
        );
    }

    /// Registers `thread_id` with a total of zero.
    pub(super) fn register_thread(&mut self, thread_id: &str) {
        self.0.insert(thread_id.to_owned(), TokenCounts::default());
    }

    /// Returns the increment in a `thread/tokenUsage/updated` notification. Codex repeats its total
    /// after an error, and when a thread is resumed, which `is_replay` indicates.
    pub(super) fn compute_usage_delta(
        &mut self,
        update: &Value,
        is_replay: bool,
    ) -> Option<TokenCounts> {
        let total = parse_counts(&update["tokenUsage"]["total"]);
        let delta = match self
            .0
            .insert(get_text(&update["threadId"]).to_owned(), total)
        {
            Some(previous_total) => TokenCounts {
                input: total.input.saturating_sub(previous_total.input),
                cached: total.cached.saturating_sub(previous_total.cached),
                output: total.output.saturating_sub(previous_total.output),
            },
            None if is_replay => return None,
            None => parse_counts(&update["tokenUsage"]["last"]),
        };
        (delta.get_total() > 0).then_some(delta)
    }
}

/// Codex includes cached tokens in `inputTokens`.
fn parse_counts(counts: &Value) -> TokenCounts {
    let get_count = |name: &str| counts[name].as_u64().unwrap_or_default();
    let cached = get_count("cachedInputTokens");
    TokenCounts {
        input: get_count("inputTokens").saturating_sub(cached),
        cached,
        output: get_count("outputTokens"),
    }
}
