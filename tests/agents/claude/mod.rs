//! The Claude driver against the real Claude Code.

mod budget;
mod credential;
mod provider_errors;
mod takeover;

use cantata::base::transcript::{FileEdit, TranscriptEntry};
use cantata::config::agent::AgentKind;
use cantata::infra::agent::{
    AgentEvent, PermissionPolicy, TurnCommand, TurnExit, TurnRequest, UserReply,
};
use cantata::infra::process::Command;
use serde_json::json;

use crate::fixture::{AgentFixture, RunningTurn, TurnResult, extract_permission, wait_until};
use crate::model::Step::{self, Hang, Text, ToolCall};

const TRIGGER: &str = "do-the-task";
const SLEEP_COMMAND: &str = "sh -c 'echo $$ >pid; exec sleep 600'";

fn create_fixture(steps: impl Into<Vec<Step>>) -> AgentFixture {
    AgentFixture::new(AgentKind::Claude, vec![(TRIGGER, steps.into())])
}

async fn run_turn(turn: TurnRequest) -> TurnResult {
    RunningTurn::start_claude(turn).wait_for_result().await
}

fn create_finished_exit(summary: &str) -> TurnExit {
    TurnExit::Finished {
        summary: summary.into(),
    }
}

/// Sends `reply` to the next permission request, and returns the request's text.
async fn reply_to_permission(running_turn: &mut RunningTurn, reply: UserReply) -> String {
    let (request, text) = running_turn.wait_for_event(extract_permission).await;
    running_turn.send_command(TurnCommand::Reply { request, reply });
    text
}

fn extract_question(event: AgentEvent) -> Option<(String, String, Vec<String>)> {
    match event {
        AgentEvent::Question {
            request,
            text,
            options,
        } => Some((request, text, options)),
        _ => None,
    }
}

async fn wait_for_sleep_process(fixture: &AgentFixture) {
    wait_until(|| {
        fixture
            .read_file("work/pid")
            .is_some_and(|pid| pid.ends_with('\n'))
    })
    .await;
}

fn is_sleep_process_running(fixture: &AgentFixture) -> bool {
    let pid = fixture.read_file("work/pid").unwrap();
    let ps_command =
        Command::new("ps", &fixture.resolve_path("work")).args(["-o", "stat=", "-p", pid.trim()]);
    let state = fixture
        .create_turn_request("")
        .host
        .capture_output(&ps_command, b"")
        .unwrap()
        .stdout;
    state.first().is_some_and(|state| *state != b'Z')
}

#[tokio::test]
async fn worktree_write_needs_no_permission_in_nested_claude_code() {
    let mut fixture = create_fixture([Step::from_file("a.txt", "one\n"), Text("Done.")]);
    fixture.env_vars.extend([
        ("CLAUDECODE", "1".into()),
        ("CLAUDE_CODE_ENTRYPOINT", "cli".into()),
        ("CLAUDE_CODE_CHILD_SESSION", "1".into()),
    ]);
    let outcome = run_turn(fixture.create_turn_request(TRIGGER)).await;
    assert_eq!(outcome.exit, create_finished_exit("Done."));
    assert_eq!(fixture.read_file("work/a.txt").unwrap(), "one\n");
    let [
        TranscriptEntry::Tool {
            id, subject, edit, ..
        },
        TranscriptEntry::ToolResult {
            id: result_id,
            failed: false,
            ..
        },
        TranscriptEntry::Text { text },
    ] = &outcome.entries[..]
    else {
        panic!("{outcome:?}");
    };
    assert_eq!(
        (id, subject.as_str(), text.as_str()),
        (result_id, "a.txt", "Done.")
    );
    assert_eq!(
        *edit,
        Some(FileEdit {
            old: String::new(),
            new: "one\n".into()
        })
    );
}

#[tokio::test]
async fn check_command_is_allowed_at_root_by_exact_match_only() {
    let check = "sh -c 'echo ran >>log' '),Bash(' *".to_owned();
    let extended_command = format!("{check} && sh -c true");
    let fixture = create_fixture([
        Step::from_command("mkdir sub"),
        Step::from_command("cd sub"),
        Step::from_command(&check),
        Step::from_command(&extended_command),
    ]);
    let mut running_turn = RunningTurn::start_claude(TurnRequest {
        policy: PermissionPolicy {
            commands: vec![check],
            ..Default::default()
        },
        ..fixture.create_turn_request(TRIGGER)
    });
    assert_eq!(
        reply_to_permission(
            &mut running_turn,
            UserReply::Deny("Not on a Friday.".into())
        )
        .await,
        format!("Run: {extended_command}")
    );
    running_turn.wait_for_result().await;
    assert_eq!(fixture.model.count_in_last_request("Not on a Friday."), 1);
    assert_eq!(fixture.read_file("work/log").unwrap(), "ran\n");
}

#[tokio::test]
async fn only_listed_files_are_accessible_outside_worktree() {
    let external_directory = tempfile::tempdir().unwrap();
    let resolve_path = |name| external_directory.path().join(name).display().to_string();
    std::fs::write(resolve_path("spec.md"), "purple-buttons").unwrap();
    std::fs::write(resolve_path("other.md"), "").unwrap();
    let create_read_step = |name| ToolCall("Read", json!({"file_path": resolve_path(name)}));
    let fixture = create_fixture([
        create_read_step("spec.md"),
        Step::from_file(&resolve_path("out.md"), "plan"),
        create_read_step("other.md"),
        Step::from_file(&resolve_path("spec.md"), ""),
    ]);
    let mut running_turn = RunningTurn::start_claude(TurnRequest {
        policy: PermissionPolicy {
            readable: vec![resolve_path("spec.md").into()],
            writable: vec![resolve_path("out.md").into()],
            ..PermissionPolicy::default()
        },
        ..fixture.create_turn_request(TRIGGER)
    });
    for expected_request in [
        format!("Read: {}", resolve_path("other.md")),
        format!("Write: {}", resolve_path("spec.md")),
    ] {
        assert_eq!(
            reply_to_permission(&mut running_turn, UserReply::Deny(String::new())).await,
            expected_request
        );
    }
    running_turn.wait_for_result().await;
    assert_eq!(fixture.model.count_in_last_request("purple-buttons"), 1);
    assert_eq!(
        std::fs::read_to_string(resolve_path("out.md")).unwrap(),
        "plan"
    );
}

#[tokio::test]
async fn multiple_questions_are_answered_separately() {
    let build_question = |text| {
        let options = ["Yes", "No"].map(|label| json!({"label": label, "description": label}));
        json!({"question": text, "header": "Choice", "multiSelect": false, "options": options})
    };
    let fixture = create_fixture([ToolCall(
        "AskUserQuestion",
        json!({"questions": [build_question("Dark?"), build_question("Fast?")]}),
    )]);
    let mut running_turn = RunningTurn::start_claude(fixture.create_turn_request(TRIGGER));
    let (first_request, text, options) = running_turn.wait_for_event(extract_question).await;
    assert_eq!(
        (text.as_str(), options.join("/").as_str()),
        ("Dark?", "Yes/No")
    );
    let (second_request, ..) = running_turn.wait_for_event(extract_question).await;
    for (request, answer) in [
        (second_request, "only-uphill"),
        (first_request, "only-at-night"),
    ] {
        running_turn.send_command(TurnCommand::Reply {
            request,
            reply: UserReply::Answer(answer.into()),
        });
    }
    assert_eq!(
        running_turn.wait_for_result().await.exit,
        create_finished_exit("OK")
    );
    assert_eq!(
        fixture
            .model
            .count_in_last_request(r#""Dark?"="only-at-night""#),
        1
    );
    assert_eq!(
        fixture
            .model
            .count_in_last_request(r#""Fast?"="only-uphill""#),
        1
    );
}

#[tokio::test]
async fn resumed_session_keeps_history_and_cost() {
    let fixture = create_fixture([Text("first-answer")]);
    let first_result = run_turn(fixture.create_turn_request(TRIGGER)).await;
    let second_result = run_turn(TurnRequest {
        conversation: first_result.conversation.clone(),
        spent_usd: first_result.cost,
        // The budget exceeds the cost of one turn, and is less than the cost of two.
        budget_usd: Some(first_result.cost * 1.5),
        ..fixture.create_turn_request("go on")
    })
    .await;
    assert_eq!(
        (second_result.exit, second_result.conversation),
        (create_finished_exit("OK"), first_result.conversation)
    );
    assert_eq!(
        (
            fixture.model.count_in_last_request("first-answer"),
            fixture.model.count_in_last_request("the-full-prompt")
        ),
        (1, 0)
    );
    assert!(first_result.cost > 0.0 && (second_result.cost - 2.0 * first_result.cost).abs() < 1e-9);
}

#[tokio::test]
async fn missing_session_restarts_with_initial_prompt() {
    for missing_session in [uuid::Uuid::new_v4().to_string(), "--not an id".into()] {
        let fixture = create_fixture([]);
        let running_turn = RunningTurn::start_claude(TurnRequest {
            conversation: Some(missing_session.clone()),
            ..fixture.create_turn_request(TRIGGER)
        });
        running_turn.send_command(TurnCommand::Message("early-words".into()));
        let outcome = running_turn.wait_for_result().await;
        assert_eq!(outcome.exit, create_finished_exit("OK"));
        assert_ne!(outcome.conversation.unwrap(), missing_session);
        assert_eq!(
            ["the-full-prompt", "early-words", TRIGGER]
                .map(|text| fixture.model.count_in_last_request(text)),
            [1, 1, 0]
        );
    }
}

#[tokio::test]
async fn interrupt_reports_cost_and_leaves_no_process() {
    let fixture = create_fixture([Step::from_command(SLEEP_COMMAND)]);
    let mut running_turn = RunningTurn::start_claude(fixture.create_turn_request(TRIGGER));
    reply_to_permission(&mut running_turn, UserReply::Allow).await;
    wait_for_sleep_process(&fixture).await;
    assert!(is_sleep_process_running(&fixture));
    running_turn.send_command(TurnCommand::Message("never-mind".into()));
    running_turn.send_command(TurnCommand::Interrupt);
    let outcome = running_turn.wait_for_result().await;
    assert_eq!(outcome.exit, TurnExit::Interrupted);
    assert!(outcome.cost > 0.0 && !is_sleep_process_running(&fixture));
    assert_eq!(fixture.model.count_requests(), 1);
}

#[tokio::test]
async fn interrupt_cancels_permission_request() {
    let fixture = create_fixture([Step::from_command(SLEEP_COMMAND)]);
    let mut running_turn = RunningTurn::start_claude(fixture.create_turn_request(TRIGGER));
    let (expected_request, _) = running_turn.wait_for_event(extract_permission).await;
    running_turn.send_command(TurnCommand::Interrupt);
    let match_cancellation = |event| {
        matches!(event, AgentEvent::Withdrawn { request } if request == expected_request)
            .then_some(())
    };
    running_turn.wait_for_event(match_cancellation).await;
    assert_eq!(
        running_turn.wait_for_result().await.exit,
        TurnExit::Interrupted
    );
}

#[tokio::test]
async fn session_id_is_reported_before_model_responds() {
    let fixture = create_fixture([Hang]);
    let mut running_turn = RunningTurn::start_claude(fixture.create_turn_request(TRIGGER));
    running_turn
        .wait_for_event(|event| matches!(event, AgentEvent::Conversation(_)).then_some(()))
        .await;
    wait_until(|| fixture.model.count_requests() == 1).await;
    running_turn.send_command(TurnCommand::Interrupt);
    assert_eq!(
        running_turn.wait_for_result().await.exit,
        TurnExit::Interrupted
    );
}

#[tokio::test]
async fn background_server_is_terminated_and_cost_is_kept() {
    let server_command = "sh -c 'echo $$ >pid; exec sleep infinity'";
    let wait_command = "sh -c 'until test -s pid; do sleep 0.01; done'";
    let fixture = create_fixture([
        ToolCall(
            "Bash",
            json!({"command": server_command, "run_in_background": true}),
        ),
        Step::from_command(wait_command),
        Text("Done."),
    ]);
    let first_result = run_turn(TurnRequest {
        policy: PermissionPolicy {
            commands: vec![server_command.into(), wait_command.into()],
            ..Default::default()
        },
        ..fixture.create_turn_request(TRIGGER)
    })
    .await;
    assert_eq!(first_result.exit, create_finished_exit("OK"));
    assert!(!is_sleep_process_running(&fixture));
    let second_result = run_turn(TurnRequest {
        conversation: first_result.conversation,
        spent_usd: first_result.cost,
        ..fixture.create_turn_request("go on")
    })
    .await;
    assert!(second_result.cost > first_result.cost);
    assert_eq!(fixture.model.count_in_last_request("Done."), 1);
}

#[tokio::test]
async fn turn_waits_for_background_subagent() {
    let subagent_input = json!({"description": "Help", "prompt": "help-out", "subagent_type": "general-purpose", "run_in_background": true});
    let fixture = AgentFixture::new(
        AgentKind::Claude,
        vec![
            (
                TRIGGER,
                vec![ToolCall("Agent", subagent_input), Text("Launched.")],
            ),
            ("help-out", vec![Step::from_command("sh -c 'touch helped'")]),
        ],
    );
    let mut running_turn = RunningTurn::start_claude(fixture.create_turn_request(TRIGGER));
    let (request, _) = running_turn.wait_for_event(extract_permission).await;
    running_turn
        .wait_for_matching_event(|event| {
            matches!(event, AgentEvent::Entry(TranscriptEntry::Text { .. }))
        })
        .await;
    running_turn.send_command(TurnCommand::Reply {
        request,
        reply: UserReply::Allow,
    });
    assert_eq!(
        running_turn.wait_for_result().await.exit,
        create_finished_exit("OK")
    );
    assert!(fixture.resolve_path("work/helped").exists());
}

#[tokio::test]
async fn user_message_is_answered_within_turn() {
    // The message is sent during the model's final response, then while a tool call awaits
    // permission.
    for steps in [vec![Text("Done.")], vec![Step::from_command("sh -c true")]] {
        let needs_permission = matches!(steps[0], Step::Shell(_));
        let fixture = AgentFixture::new(
            AgentKind::Claude,
            vec![(TRIGGER, steps), ("use-tabs", vec![Text("Tabs it is.")])],
        );
        let mut running_turn = RunningTurn::start_claude(fixture.create_turn_request(TRIGGER));
        running_turn
            .wait_for_event(|event| matches!(event, AgentEvent::Conversation(_)).then_some(()))
            .await;
        running_turn.send_command(TurnCommand::Message("use-tabs".into()));
        if needs_permission {
            reply_to_permission(&mut running_turn, UserReply::Allow).await;
        }
        let outcome = running_turn.wait_for_result().await;
        assert_eq!(outcome.exit, create_finished_exit("Tabs it is."));
        assert!(outcome.entries.contains(&TranscriptEntry::User {
            text: "use-tabs".into()
        }));
        assert_eq!(fixture.model.count_in_last_request("use-tabs"), 1);
    }
}

#[tokio::test]
async fn prompt_is_not_parsed_as_option_command_or_attachment() {
    let fixture = create_fixture([]);
    std::fs::write(fixture.resolve_path("private"), "not-for-the-model").unwrap();
    let mention = format!("see @{}", fixture.resolve_path("private").display());
    for prompt in ["--version please".into(), "/cost of living".into(), mention] {
        assert_eq!(
            run_turn(fixture.create_turn_request(&prompt)).await.exit,
            create_finished_exit("OK")
        );
        assert_eq!(
            (
                fixture.model.count_in_last_request(&prompt),
                fixture.model.count_in_last_request("not-for-the-model")
            ),
            (1, 0)
        );
    }
    assert_eq!(fixture.model.count_requests(), 3);
}

#[tokio::test]
async fn skill_runs_only_in_new_session_and_prompt_is_not_interpreted() {
    let fixture = create_fixture([]);
    fixture.write_file("private", "not-for-the-model");
    let skill = "---\ndescription: Helps\n---\nwork-test-first $ARGUMENTS\n";
    fixture.write_file("home/.claude/skills/assist/SKILL.md", skill);
    let prompt = format!("see @{}", fixture.resolve_path("private").display());
    let create_skill_turn = |skill: &str, conversation| TurnRequest {
        skill: Some(skill.into()),
        conversation,
        ..fixture.create_turn_request(&prompt)
    };
    let first_result = run_turn(create_skill_turn("/assist", None)).await;
    assert_eq!(
        (first_result.exit, fixture.model.count_requests()),
        (create_finished_exit("OK"), 1)
    );
    run_turn(create_skill_turn("/assist", first_result.conversation)).await;
    let texts = ["work-test-first", &prompt, "not-for-the-model"];
    assert_eq!(
        texts.map(|text| fixture.model.count_in_last_request(text)),
        [1, 2, 0]
    );

    let turn_exit = run_turn(create_skill_turn("/asist", None)).await.exit;
    assert!(
        matches!(&turn_exit, TurnExit::Unusable { reason } if reason.contains("/asist")),
        "{turn_exit:?}"
    );
}

#[tokio::test]
async fn prompt_blocked_by_user_hook_ends_turn() {
    let fixture = create_fixture([]);
    let hook = json!({"type": "command", "command": "echo not-today >&2; exit 2"});
    let settings = json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}});
    fixture.write_file("home/.claude/settings.json", &settings.to_string());
    let outcome = run_turn(fixture.create_turn_request(TRIGGER)).await;
    assert!(
        matches!(&outcome.exit, TurnExit::Finished { summary } if summary.contains("not-today")),
        "{outcome:?}"
    );
    assert_eq!(fixture.model.count_requests(), 0);
}
