//! The PreToolUse hooks of one turn, which the CLI calls back over its control protocol.

use std::path::Path;

use serde_json::{Value, json};

use super::requests::build_control_response;
use crate::infra::agent::TurnRequest;
use crate::infra::agent::transport::get_text;

/// The id of the hook that blocks a tool call until its cost is checked against the budget.
pub(super) const BARRIER_HOOK: &str = "barrier";
/// The id of the hook that rejects an edit which the write filter denies.
pub(super) const WRITE_FILTER_HOOK: &str = "write_filter";

/// Returns the request that registers the hooks of `turn`, if it needs any. User hooks remain
/// active.
pub(super) fn build_hook_registration(turn: &TurnRequest) -> Option<Value> {
    let barrier_hook = turn
        .has_budget
        .then(|| json!({"hookCallbackIds": [BARRIER_HOOK]}));
    let write_hook = turn.policy.write_filter.is_some().then(
        || json!({"matcher": "Write|Edit|MultiEdit|NotebookEdit", "hookCallbackIds": [WRITE_FILTER_HOOK]}),
    );
    let hooks: Vec<Value> = barrier_hook.into_iter().chain(write_hook).collect();
    (!hooks.is_empty()).then(|| {
        json!({
            "type": "control_request",
            "request_id": "initialize",
            "request": {"subtype": "initialize", "hooks": {"PreToolUse": hooks},
                // Moves the working directory and git status out of the cached system prompt.
                "excludeDynamicSections": turn.system_prompt_file.is_some()},
        })
    })
}

/// Returns the hook id if `message` is a hook callback.
pub(super) fn get_callback_id(message: &Value) -> Option<&str> {
    let request = &message["request"];
    (request["subtype"] == "hook_callback").then(|| get_text(&request["callback_id"]))
}

/// Returns the response to a [`WRITE_FILTER_HOOK`] callback. An accepted edit still requires permission.
pub(super) fn evaluate_edit(turn: &TurnRequest, message: &Value) -> Value {
    let input = &message["request"]["input"]["tool_input"];
    let path = input["file_path"]
        .as_str()
        .or(input["notebook_path"].as_str());
    let decision = match path.and_then(|path| turn.get_write_denial(Path::new(path))) {
        Some(reason) => json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": reason,
        }}),
        None => json!({}),
    };
    build_control_response(get_text(&message["request_id"]), decision)
}
