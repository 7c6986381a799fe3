//! Which credential Claude Code sends when the user has both a subscription and an API key.

use cantata::config::agent::AgentKind;
use serde_json::json;

use crate::exit_code::*;
use crate::model::Step::ToolCall;
use crate::project::{Project, create_word_step};

const API_KEY: &str = "sk-ant-dummy-0123456789abcdefghij";

/// A project whose user has given `answer` to Claude Code's question about `API_KEY`.
fn create_project(answer: &str, config_directory: Option<&str>) -> Project {
    let scripts = vec![
        ("Write ash.", vec![create_word_step("ash")]),
        (
            "Here is evidence",
            vec![ToolCall("StructuredOutput", json!({"value": null}))],
        ),
    ];
    let plan = "tasks: [{id: ash, description: Write ash.}]";
    let mut project = Project::with_agent(AgentKind::Claude, plan, scripts);
    let fixture = &mut project.fixture;
    fixture.env_vars.insert("ANTHROPIC_API_KEY", API_KEY.into());
    if let Some(directory) = config_directory {
        let path = fixture.resolve_path(directory).display().to_string();
        fixture.env_vars.insert("CLAUDE_CONFIG_DIR", path);
    }
    let state = json!({"customApiKeyResponses": {answer: ["0123456789abcdefghij"]}});
    let state_file = format!("{}/.claude.json", config_directory.unwrap_or("home"));
    fixture.write_file(&state_file, &state.to_string());
    let login = json!({"claudeAiOauth": {
        "accessToken": "dummy-subscription",
        "expiresAt": 4_000_000_000_000_u64,
        "scopes": ["user:inference"],
        "subscriptionType": "max",
    }});
    let directory = config_directory.unwrap_or("home/.claude");
    fixture.write_file(
        &format!("{directory}/.credentials.json"),
        &login.to_string(),
    );
    project
}

fn assert_subscription_is_used(project: &Project) {
    project.run_cantata(&["detect", "--mode=llm"], EXIT_SUCCESS);
    assert!(
        project
            .fixture
            .model
            .count_requests_containing(&["Here is evidence"])
            > 0
    );
    project.run_cantata(&["run", "plan.yaml"], EXIT_SUCCESS);
    let expected = [Some("Bearer dummy-subscription".to_owned())];
    assert_eq!(project.fixture.model.get_authorization_headers(), expected);
    let report = project.run_cantata(&["doctor"], EXIT_SUCCESS);
    assert!(
        report.contains("subscription login, since you rejected"),
        "{report}"
    );
}

#[test]
fn rejected_api_key_does_not_replace_subscription() {
    assert_subscription_is_used(&create_project("rejected", None));
    assert_subscription_is_used(&create_project("rejected", Some("home/other")));
}

#[test]
fn rejected_api_key_in_settings_does_not_replace_subscription() {
    let mut project = create_project("rejected", None);
    project.fixture.env_vars.remove("ANTHROPIC_API_KEY");
    let settings = json!({"env": {"ANTHROPIC_API_KEY": API_KEY}});
    (project.fixture).write_file("home/.claude/settings.json", &settings.to_string());
    assert_subscription_is_used(&project);
}

#[test]
fn approved_api_key_is_used() {
    let project = create_project("approved", None);
    project.run_cantata(&["run", "plan.yaml"], EXIT_SUCCESS);
    assert_eq!(project.fixture.model.get_authorization_headers(), [None]);
    let report = project.run_cantata(&["doctor"], EXIT_SUCCESS);
    assert!(report.contains("uses ANTHROPIC_API_KEY"), "{report}");
    assert!(!report.contains(API_KEY));
}
