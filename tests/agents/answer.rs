//! The questions that `cantata detect` sends to Claude Code.

use serde_json::{Value, json};

use crate::exit_code::*;
use crate::model::Step::{HttpError, ToolCall};
use crate::project::Project;

#[test]
fn claude_answers_without_tools_and_failure_is_reported_as_note() {
    let create_answer_steps =
        |value: Value| vec![ToolCall("StructuredOutput", json!({"value": value}))];
    let project = Project::new(
        "",
        vec![
            ("Here is evidence", create_answer_steps(Value::Null)),
            ("runs its tests", create_answer_steps("sh check.sh".into())),
            ("TCP port", vec![HttpError(400, "No ports today")]),
        ],
    );
    let run_detect = || -> Value {
        serde_json::from_str(
            &project.run_cantata(&["detect", "--mode=llm", "--json"], EXIT_SUCCESS),
        )
        .unwrap()
    };
    let profile = run_detect();
    let service = &profile["services"][0];
    assert_eq!(service["commands"]["test"], "sh check.sh", "{profile:#}");
    assert_eq!(service["sources"]["test"], "model");
    let notes = profile["notes"].to_string();
    assert!(notes.contains("answered by claude/claude-"), "{notes}");
    assert!(notes.contains("No ports today"), "{notes}");

    let model = &project.fixture.model;
    let mut tools = model.get_tool_names();
    // The CLI adds this placeholder tool automatically.
    tools.remove("DeferredToolPlaceholder");
    assert_eq!(Vec::from_iter(tools), ["StructuredOutput"]);
    let request_count = model.count_requests_containing(&["runs its tests"]);
    assert_eq!(run_detect()["services"], profile["services"]);
    assert_eq!(
        model.count_requests_containing(&["runs its tests"]),
        request_count
    );
}
