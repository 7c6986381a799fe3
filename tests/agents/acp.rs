//! Behaviour specific to the agents that use the Agent Client Protocol.

use cantata::base::transcript::TranscriptEntry;
use cantata::config::agent::AgentKind;
use cantata::infra::agent::{Driver, TurnCommand, TurnExit, TurnRequest, UserReply};
use serde_json::{Value, json};

use crate::exit_code::*;
use crate::fixture::{AgentFixture, RunningTurn, TurnResult, create_driver, extract_permission};
use crate::installed::create_user_settings;
use crate::model::Step::{self, Text, ToolCall};
use crate::model::USAGE;
use crate::project::{Project, create_word_step};
use crate::screen::Screen;

/// A slash command, a file mention and shell syntax, which both CLIs interpret unless they are
/// escaped.
const PROMPT: &str = "/init the-task\n\n  @secret !`touch ran` $1 $& 主题";

async fn run_turn(kind: AgentKind, turn: TurnRequest) -> TurnResult {
    RunningTurn::start_with_driver(create_driver(kind), turn)
        .wait_for_result()
        .await
}

fn list_tool_failure_flags(outcome: &TurnResult) -> Vec<bool> {
    let get_failure_flag = |entry: &TranscriptEntry| match entry {
        TranscriptEntry::ToolResult { failed, .. } => Some(*failed),
        _ => None,
    };
    outcome
        .entries
        .iter()
        .filter_map(get_failure_flag)
        .collect()
}

#[tokio::test]
async fn gemini_supports_takeover_between_turns() {
    assert_takeover_between_turns(AgentKind::Gemini, "Type your message", "/quit").await;
}

#[tokio::test]
async fn opencode_supports_takeover_between_turns() {
    assert_takeover_between_turns(AgentKind::OpenCode, "commands", "/exit").await;
}

async fn assert_takeover_between_turns(kind: AgentKind, ready_text: &str, exit_command: &str) {
    let scripts = vec![
        (
            "the-task",
            vec![Step::from_command("sh fail.sh"), Text("first-answer")],
        ),
        ("use-tabs", vec![Text("Tabs it is.")]),
    ];
    let mut fixture = AgentFixture::new(kind, scripts);
    // Offline, OpenCode's UI would hold a lock while it retries an install that cannot succeed.
    fixture
        .env_vars
        .insert("npm_config_fetch_retries", "0".into());
    fixture.write_file("work/secret", "the-contents");
    fixture.write_file("work/fail.sh", "echo no; exit 3");
    let mut turn = fixture.create_turn_request(PROMPT);
    turn.policy.commands = vec!["sh fail.sh".into()];
    let first_result = run_turn(kind, turn).await;
    assert_eq!(list_tool_failure_flags(&first_result), [true]);
    let create_next_turn = |prompt| TurnRequest {
        conversation: first_result.conversation.clone(),
        terminal_size: (100, 50),
        ..fixture.create_turn_request(prompt)
    };

    let mut screen = Screen::take_over(create_driver(kind), create_next_turn("never-sent")).await;
    screen.wait_for_text("first-answer").await;
    screen.wait_for_text(ready_text).await;
    screen.submit_line("use-tabs").await;
    // Gemini CLI ignores commands while it is streaming a response.
    screen
        .wait_for_screen(|text| text.contains("Tabs it is.") && !text.contains("esc to cancel"))
        .await;
    screen.exit_with_command(exit_command).await;

    let third_result = run_turn(kind, create_next_turn("fix-it")).await;
    assert_eq!(third_result.conversation, first_result.conversation);
    assert_eq!(third_result.tokens, USAGE);
    assert_eq!(
        third_result.entries,
        [TranscriptEntry::Text { text: "OK".into() }]
    );
    let texts = [
        PROMPT,
        "Tabs it is.",
        "fix-it",
        "never-sent",
        "the-contents",
    ];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 1, 1, 0, 0]
    );
    let user_config = create_user_settings(kind, &fixture.model.get_url());
    assert_eq!(
        fixture.read_file(&format!("home/{}", user_config.file)),
        Some(user_config.text)
    );
}

#[tokio::test]
async fn gemini_activates_skill_without_permission_request() {
    let steps = vec![ToolCall("activate_skill", json!({"name": "assist"}))];
    let fixture = AgentFixture::new(
        AgentKind::Gemini,
        vec![("Activate the skill `assist`", steps)],
    );
    let skill = "---\nname: assist\ndescription: Assists.\n---\nthe-method\n";
    fixture.write_file("home/.gemini/skills/assist/SKILL.md", skill);
    let turn = TurnRequest {
        skill: Some("/assist".into()),
        ..fixture.create_turn_request(PROMPT)
    };
    let driver = Driver {
        model: Some("gemini-2.5-flash".into()),
        ..create_driver(AgentKind::Gemini)
    };
    RunningTurn::start_with_driver(driver, turn)
        .wait_for_result()
        .await;
    assert_eq!(
        [PROMPT, "the-method"].map(|text| fixture.model.count_in_last_request(text)),
        [1, 1]
    );
}

#[tokio::test]
async fn opencode_command_arguments_are_not_interpreted() {
    let fixture = AgentFixture::new(AgentKind::OpenCode, Vec::new());
    fixture.write_file(
        "home/.config/opencode/command/assist.md",
        "the-method for $ARGUMENTS",
    );
    let create_skill_turn = |skill: &str| TurnRequest {
        skill: Some(skill.into()),
        ..fixture.create_turn_request(PROMPT)
    };
    run_turn(AgentKind::OpenCode, create_skill_turn("/assist")).await;
    assert_eq!(
        fixture
            .model
            .count_in_last_request(&format!("the-method for {PROMPT}")),
        1
    );
    assert_eq!(fixture.read_file("work/ran"), None);

    let turn_exit = run_turn(AgentKind::OpenCode, create_skill_turn("/missing"))
        .await
        .exit;
    assert!(
        matches!(&turn_exit, TurnExit::Failed { reason } if reason.contains("/missing")),
        "{turn_exit:?}"
    );
}

#[tokio::test]
async fn opencode_applies_user_denials_and_reports_subagent_permissions_and_cost() {
    let task = json!({"description": "Help", "prompt": "the-subtask", "subagent_type": "general"});
    let scripts = vec![
        (
            "the-task",
            vec![Step::from_command("mkdir refused"), ToolCall("task", task)],
        ),
        ("the-subtask", vec![Step::from_command("touch made")]),
    ];
    let mut fixture = AgentFixture::new(AgentKind::OpenCode, scripts);
    let user_config = json!({
        "permission": {"bash": {"*": "allow", "mkdir *": "deny"}},
        "provider": {"mock": {"models": {"priced": {"cost": {"input": 1, "cache_read": 1, "output": 1}}}}},
    });
    fixture
        .env_vars
        .insert("OPENCODE_CONFIG_CONTENT", user_config.to_string());
    let driver = Driver {
        model: Some("mock/priced".into()),
        ..create_driver(AgentKind::OpenCode)
    };
    let mut running_turn =
        RunningTurn::start_with_driver(driver, fixture.create_turn_request("the-task"));

    let (request, text) = running_turn.wait_for_event(extract_permission).await;
    assert_eq!(text, "Run: touch made");
    running_turn.send_command(TurnCommand::Reply {
        request,
        reply: UserReply::Allow,
    });
    let outcome = running_turn.wait_for_result().await;

    assert_eq!(list_tool_failure_flags(&outcome), [true, false]);
    assert!(
        fixture.resolve_path("work/made").exists()
            && !fixture.resolve_path("work/refused").exists()
    );
    assert_eq!(outcome.tokens, fixture.model.get_served_tokens());
    assert!(
        (outcome.cost * 1e6 - outcome.tokens.get_total() as f64).abs() < 0.01,
        "{outcome:?}"
    );
}

#[test]
fn generic_acp_driver_lands_repaired_task() {
    let scripts = vec![
        ("Write ash.", vec![Step::from_file("words/ash", "broken\n")]),
        ("a word is corrupt", vec![create_word_step("repaired")]),
    ];
    let project = Project::with_agent(
        AgentKind::Gemini,
        "tasks: [{id: ash, description: Write ash.}]",
        scripts,
    );
    let config = "[sandbox]\nwritable = ['~/.gemini']\n\
        [agents.any]\ndriver = 'acp'\ncommand = ['gemini', '--acp', '--skip-trust']\n";
    project
        .fixture
        .write_file("home/.config/cantata/config.toml", config);
    project.run_cantata(&["run", "plan.yaml", "--agent", "any"], EXIT_SUCCESS);

    assert_eq!(project.list_landed_files(), "words/ash words/repaired");
    let status = project.get_status();
    let model = &project.fixture.model;
    assert_eq!(model.count_in_last_request("Your task: ash"), 1);
    assert_eq!(status["tokens"], json!(model.get_served_tokens()));
    assert_eq!(status["cost_usd"], Value::Null);
}
