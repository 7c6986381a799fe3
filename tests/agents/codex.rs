//! Behaviour specific to Codex: directory trust, skills, cumulative token counts and its
//! interactive UI.

use cantata::config::agent::AgentKind;
use cantata::infra::agent::{Driver, TurnCommand, TurnExit, TurnRequest, UserReply};

use crate::fixture::{AgentFixture, RunningTurn, TurnResult, create_driver, extract_permission};
use crate::installed::create_user_settings;
use crate::model::Step::{self, Text};
use crate::model::USAGE;
use crate::screen::Screen;

async fn run_turn(turn: TurnRequest) -> TurnResult {
    RunningTurn::start_with_driver(create_driver(AgentKind::Codex), turn)
        .wait_for_result()
        .await
}

#[tokio::test]
async fn skill_runs_in_session_that_replaces_missing_session() {
    let fixture = AgentFixture::new(AgentKind::Codex, Vec::new());
    let skill = "---\nname: greet\ndescription: Greets.\n---\nBow twice.\n";
    fixture.write_file("work/.agents/skills/greet/SKILL.md", skill);
    let missing_session = Some(uuid::Uuid::new_v4().to_string());
    let create_skill_turn = |conversation, prompt| TurnRequest {
        conversation,
        skill: Some("/greet".into()),
        ..fixture.create_turn_request(prompt)
    };
    let first_result = run_turn(create_skill_turn(missing_session.clone(), "never-sent")).await;
    assert_ne!(first_result.conversation, missing_session);
    let second_result = run_turn(create_skill_turn(
        first_result.conversation.clone(),
        "/status please",
    ))
    .await;
    assert_eq!(second_result.conversation, first_result.conversation);
    assert_eq!([first_result.tokens, second_result.tokens], [USAGE; 2]);
    let texts = [
        "Bow twice.",
        "the-full-prompt",
        "/status please",
        "never-sent",
    ];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 1, 1, 0]
    );
    let user_config = create_user_settings(AgentKind::Codex, &fixture.model.get_url());
    assert_eq!(
        fixture.read_file("home/.codex/config.toml"),
        Some(user_config.text)
    );
}

#[tokio::test]
async fn user_message_and_denial_reason_reach_model() {
    let scripts = vec![("begin-now", vec![Step::from_command("touch made")])];
    let fixture = AgentFixture::new(AgentKind::Codex, scripts);
    let mut running_turn = RunningTurn::start_with_driver(
        create_driver(AgentKind::Codex),
        fixture.create_turn_request("begin-now"),
    );

    let (request, text) = running_turn.wait_for_event(extract_permission).await;
    assert_eq!(text, "Run: touch made");
    let reply = UserReply::Deny("not-that-file".into());
    running_turn.send_command(TurnCommand::Reply { request, reply });
    running_turn.send_command(TurnCommand::Message("use-tabs".into()));
    let summary = "OK".into();
    assert_eq!(
        running_turn.wait_for_result().await.exit,
        TurnExit::Finished { summary }
    );
    assert_eq!(fixture.read_file("work/made"), None);
    let texts = ["not-that-file", "use-tabs"];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 1]
    );
}

#[tokio::test]
async fn missing_key_is_authentication_failure() {
    let mut fixture = AgentFixture::new(AgentKind::Codex, Vec::new());
    fixture.env_vars.remove("OPENAI_API_KEY");
    let turn_exit = run_turn(fixture.create_turn_request("hello")).await.exit;
    assert!(
        matches!(&turn_exit, TurnExit::Unusable { reason } if reason.contains("OPENAI_API_KEY")),
        "{turn_exit:?}"
    );
}

#[tokio::test]
async fn codex_api_key_is_used_without_login_and_not_stored() {
    let mut fixture = AgentFixture::new(AgentKind::Codex, Vec::new());
    let config = format!("openai_base_url = '{}/v1'\n", fixture.model.get_url());
    fixture.write_file("home/.codex/config.toml", &config);
    let turn_exit = run_turn(fixture.create_turn_request("hello")).await.exit;
    assert!(
        matches!(&turn_exit, TurnExit::Unusable { reason } if reason.contains("CODEX_API_KEY")),
        "{turn_exit:?}"
    );

    fixture.env_vars.insert("CODEX_API_KEY", "made-up".into());
    let conversation = run_turn(fixture.create_turn_request("first-words"))
        .await
        .conversation;
    let create_resumed_turn = |prompt| TurnRequest {
        conversation: conversation.clone(),
        ..fixture.create_turn_request(prompt)
    };
    assert_eq!(
        run_turn(create_resumed_turn("go-on")).await.conversation,
        conversation
    );
    assert_eq!(
        fixture
            .model
            .count_requests_containing(&["first-words", "go-on"]),
        1
    );
    let mut screen =
        Screen::take_over(create_driver(AgentKind::Codex), create_resumed_turn("")).await;
    screen.wait_for_text("go-on").await;
    screen.exit_with_command("/quit").await;
    let bearer = Some("Bearer made-up".to_owned());
    assert_eq!(fixture.model.get_authorization_headers(), [bearer]);
    assert_eq!(fixture.read_file("home/.codex/auth.json"), None);
}

#[tokio::test]
async fn takeover_opens_session_and_next_turn_resumes_it() {
    let scripts = vec![("use-tabs", vec![Text("Tabs it is.")])];
    let fixture = AgentFixture::new(AgentKind::Codex, scripts);
    let driver = Driver {
        // Without `disable_paste_burst`, Codex treats the test's rapid keys as a paste.
        args: ["-cmodel_reasoning_effort=low", "-cdisable_paste_burst=true"]
            .map(Into::into)
            .into(),
        ..create_driver(AgentKind::Codex)
    };
    let mut screen = Screen::take_over(driver, fixture.create_turn_request("never-sent")).await;
    screen.wait_for_text(" low · ").await;
    screen.submit_line("use-tabs").await;
    screen.wait_for_text("Worked for").await;
    let takeover_result = screen.exit_with_command("/quit").await;
    assert_eq!(takeover_result.tokens, USAGE);

    let next_result = run_turn(TurnRequest {
        conversation: takeover_result.conversation.clone(),
        ..fixture.create_turn_request("fix-it")
    })
    .await;
    assert_eq!(
        (next_result.conversation, next_result.tokens),
        (takeover_result.conversation, USAGE)
    );
    let texts = ["Tabs it is.", "fix-it", "never-sent"];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 1, 0]
    );
    // The UI writes its own state to this file unless the sandbox prevents it, so only `trust` is
    // checked.
    let settings = fixture.read_file("home/.codex/config.toml").unwrap();
    assert!(!settings.contains("trust"), "{settings}");
}
