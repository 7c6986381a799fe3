//! The Claude Code plugin: generates the files in `plugin/`, and classifies shell commands for its
//! hook.

mod files;
mod shell_line;
mod slash_commands;

pub use files::generate_files;
pub use shell_line::{CommandRules, requires_confirmation};

use serde_json::{Value, json};

/// Returns the `PreToolUse` hook output that makes Claude Code prompt the user with `reason`.
pub fn build_ask_response(reason: &str) -> Value {
    json!({"hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "ask",
        "permissionDecisionReason": reason,
    }})
}
