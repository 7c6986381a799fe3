//! Builds a gate reviewer's prompt, and parses its verdict.

use serde_json::json;

use crate::base::template::create_registry;
use crate::base::text::strip_control_characters;
use crate::domain::gate::{ChecklistItem, ReviewVerdict, VerdictKind};

const PROMPT: &str = include_str!("../../../assets/prompts/consultation.md");
/// The size of the diffs in a prompt, about 40,000 tokens. The reviewer reads larger ones with git.
pub const MAX_DIFF_BYTES: usize = 160_000;
/// The length limit of a verdict, which is stored in the journal and shown to the author.
const MAX_VERDICT_CHARS: usize = 8_000;

/// Builds the prompt for `item`. `work` is the document, or the tasks with their diffs. The text
/// shared by all items of a gate comes first, so that providers can cache it.
pub fn build_review_prompt(item: &ChecklistItem, spec: Option<&str>, work: &str) -> String {
    let question = item
        .ask
        .clone()
        .unwrap_or_else(|| format!("Is this so: {}?", item.text));
    let registry = create_registry();
    let variables = json!({"spec": spec, "work": work, "question": question});
    registry
        .render_template(PROMPT, &variables)
        .expect("the built-in prompt is a valid template")
}

/// Parses `reply`. Only the last verdict line counts, so one quoted from the work is ignored.
pub fn parse_verdict(reviewer: &str, reply: Result<String, String>) -> ReviewVerdict {
    let parse_kind = |line: &str| {
        let letters: String = line.chars().filter(char::is_ascii_alphabetic).collect();
        match letters.to_lowercase().strip_prefix("verdict")? {
            "approve" | "approved" => Some(VerdictKind::Approve),
            "changes" | "requestchanges" | "changesrequested" => Some(VerdictKind::Changes),
            _ => None,
        }
    };
    let (kind, text) = match reply {
        Ok(reply) => match reply.lines().rev().find_map(parse_kind) {
            Some(kind) => (kind, reply),
            None => (
                VerdictKind::Missing,
                format!("its reply has no VERDICT line: {reply}"),
            ),
        },
        Err(reason) => (VerdictKind::Missing, reason),
    };
    let text = strip_control_characters(text.trim())
        .chars()
        .take(MAX_VERDICT_CHARS)
        .collect();
    ReviewVerdict {
        reviewer: reviewer.to_owned(),
        kind,
        text,
    }
}
