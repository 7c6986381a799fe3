//! A user takes over in Claude Code's interactive UI between two turns.

use cantata::config::agent::AgentKind;
use cantata::infra::agent::TurnRequest;
use serde_json::json;

use super::{TRIGGER, run_turn};
use crate::fixture::{AgentFixture, TurnResult, create_claude_driver};
use crate::model::Step::Text;
use crate::model::USAGE;
use crate::screen::Screen;

#[tokio::test]
async fn takeover_cost_is_counted_and_next_turn_resumes_session() {
    let fixture = create_onboarded_fixture();
    let first_result = run_turn(fixture.create_turn_request(TRIGGER)).await;
    let create_next_turn = |previous_result: &TurnResult, prompt| TurnRequest {
        conversation: previous_result.conversation.clone(),
        spent_usd: previous_result.cost,
        ..fixture.create_turn_request(prompt)
    };
    let second_result = run_takeover(
        create_next_turn(&first_result, "never-sent"),
        "first-answer",
    )
    .await;
    assert_eq!(second_result.conversation, first_result.conversation);
    assert_eq!(second_result.tokens, USAGE);
    assert!(
        (second_result.cost - 2.0 * first_result.cost).abs() < 1e-9,
        "{second_result:?}"
    );

    let third_result = run_turn(create_next_turn(&second_result, "fix-it")).await;
    assert_eq!(
        (third_result.conversation, third_result.tokens),
        (first_result.conversation, USAGE)
    );
    let texts = [
        TRIGGER,
        "first-answer",
        "Tabs it is.",
        "fix-it",
        "never-sent",
    ];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 1, 1, 1, 0]
    );
    assert_eq!(
        fixture.read_file("home/.claude/settings.json").unwrap(),
        "{}\n"
    );
}

#[tokio::test]
async fn takeover_of_missing_session_starts_new_session() {
    let fixture = create_onboarded_fixture();
    let missing_session = Some(uuid::Uuid::new_v4().to_string());
    let create_turn = |conversation| TurnRequest {
        conversation,
        ..fixture.create_turn_request("go on")
    };
    let takeover_result = run_takeover(create_turn(missing_session.clone()), "").await;
    assert_ne!(takeover_result.conversation, missing_session);
    assert_eq!(takeover_result.tokens, USAGE);
    run_turn(create_turn(takeover_result.conversation)).await;
    assert_eq!(fixture.model.count_in_last_request("Tabs it is."), 1);
}

/// Creates a fixture whose home directory has completed onboarding and the trust dialog.
fn create_onboarded_fixture() -> AgentFixture {
    let scripts = vec![
        (TRIGGER, vec![Text("first-answer")]),
        ("use-tabs", vec![Text("Tabs it is.")]),
    ];
    let fixture = AgentFixture::new(AgentKind::Claude, scripts);
    let state = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": {"approved": ["dummy"]},
        "projects": {fixture.resolve_path("work").to_str().unwrap(): {"hasTrustDialogAccepted": true}},
    });
    fixture.write_file("home/.claude.json", &state.to_string());
    fixture
}

/// Takes over, waits for `history` on the screen, sends one message and exits.
async fn run_takeover(turn: TurnRequest, history: &str) -> TurnResult {
    let mut screen = Screen::take_over(create_claude_driver(), turn).await;
    screen.wait_for_text(history).await;
    screen.wait_for_text("accept edits on").await;
    screen.submit_line("use-tabs").await;
    screen.wait_for_text("Tabs it is.").await;
    screen.exit_with_command("/exit").await
}
