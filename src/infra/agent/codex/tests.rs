//! Tests of the Codex session with synthetic messages. `tests/agents` tests the real CLI.

use std::assert_matches;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::session::{CodexSession, SessionMode};
use super::usage::CodexUsageTracker;
use crate::infra::agent::transport::ProtocolSession;
use crate::infra::agent::{AgentEvent, TurnCommand, TurnExit, TurnRequest, UserReply};
use crate::infra::process::{Environment, ProcessSpawner};

fn create_turn() -> (TempDir, TurnRequest) {
    let directory = tempfile::tempdir().unwrap();
    let host = ProcessSpawner::new(Environment::default());
    let dir = directory.path();
    let turn = TurnRequest::new(host, dir.into(), dir.into(), "the prompt".into());
    (directory, turn)
}

/// Creates a session in which thread `t` is open and turn `1` is running.
fn create_running_session(turn: &TurnRequest) -> CodexSession<'_> {
    let mut session = CodexSession::new(
        turn,
        None,
        SessionMode::Prompt,
        CodexUsageTracker::default(),
    );
    session.handle_message(json!({"id": 1, "result": {}}));
    session.handle_message(json!({"id": 2, "error": {"message": "no such method"}}));
    session.handle_message(json!({"id": 3, "result": {"thread": {"id": "t"}}}));
    session.handle_message(json!({"id": 4, "result": {"turn": {"id": "1"}}}));
    session.take_outbox();
    session
}

fn feed_notification(session: &mut CodexSession, method: &str, mut params: Value) {
    params["threadId"] = "t".into();
    session.handle_message(json!({"method": method, "params": params}));
}

fn complete_turn(session: &mut CodexSession, id: &str) {
    let turn = json!({"id": id, "status": "completed"});
    feed_notification(session, "turn/completed", json!({"turn": turn}));
}

#[test]
fn malformed_messages_are_skipped_and_unknown_requests_rejected() {
    let (_directory, turn) = create_turn();
    let mut session = create_running_session(&turn);
    for message in [
        Value::Null,
        json!([1]),
        json!({"id": 99, "error": {}}),
        json!({"method": "item/completed", "params": 3}),
        json!({"method": "turn/completed", "params": {"threadId": "sub", "turn": {"id": "1"}}}),
        json!({"id": "x", "method": "new/thing"}),
    ] {
        session.handle_message(message);
    }
    assert_eq!(session.get_turn_exit(), None);
    let sent_messages = session.take_outbox().messages;
    assert_eq!(sent_messages.len(), 1);
    assert_eq!(sent_messages[0]["error"]["code"], -32601);
}

#[test]
fn async_question_keeps_turn_open() {
    let (_directory, turn) = create_turn();
    let mut session = create_running_session(&turn);
    let item = json!({"type": "agentMessage", "id": "q", "questions": [{"title": "Colour?"}]});
    feed_notification(&mut session, "item/completed", json!({"item": item}));
    complete_turn(&mut session, "1");
    assert!(!session.is_finished());
    session.handle_command(TurnCommand::Reply {
        request: "q.0".into(),
        reply: UserReply::Answer("Blue".into()),
    });
    assert!(
        session.take_outbox().messages[0]
            .to_string()
            .contains("Blue")
    );
    session.handle_message(json!({"id": 5, "result": {"turn": {"id": "2"}}}));
    assert!(!session.is_finished());
    complete_turn(&mut session, "2");
    assert_matches!(session.get_turn_exit(), Some(TurnExit::Finished { .. }));
}

#[test]
fn replayed_and_repeated_totals_are_not_counted() {
    let (_directory, mut turn) = create_turn();
    turn.conversation = Some("t".into());
    let mut session = create_running_session(&turn);
    for (id, input, cached) in [("0", 900, 0), ("1", 1900, 400), ("1", 1900, 400)] {
        let total = json!({"inputTokens": input, "cachedInputTokens": cached});
        let update = json!({"turnId": id, "tokenUsage": {"total": total, "last": total}});
        feed_notification(&mut session, "thread/tokenUsage/updated", update);
    }
    let events = session.take_outbox().events;
    assert!(
        matches!(events[..], [AgentEvent::TokenUsage { tokens, .. }] if (tokens.input, tokens.cached) == (600, 400)),
        "{events:?}"
    );
}

#[test]
fn check_is_allowed_only_verbatim_in_worktree_root() {
    let (_directory, mut turn) = create_turn();
    turn.policy.commands = vec!["make test".into()];
    let root = turn.dir.to_str().unwrap();
    for (command, cwd, is_granted) in [
        ("/bin/bash -lc 'make test'", root, true),
        ("/bin/bash -lc 'make test; rm x'", root, false),
        ("./bash -lc 'make test'", root, false),
        ("/bin/bash -lc 'make test'", "/", false),
    ] {
        let mut session = create_running_session(&turn);
        let method = "item/commandExecution/requestApproval";
        session.handle_message(
            json!({"id": 0, "method": method, "params": {"command": command, "cwd": cwd}}),
        );
        let outbox = session.take_outbox();
        assert_eq!(outbox.messages.len(), usize::from(is_granted), "{command}");
        assert_eq!(outbox.events.len(), usize::from(!is_granted), "{command}");
    }
}

#[test]
fn patch_outside_worktree_or_to_settings_requires_approval() {
    let (_directory, turn) = create_turn();
    for (destination, is_granted) in [("b", true), ("../b", false), (".codex/rules/b", false)] {
        let mut session = create_running_session(&turn);
        let change = json!({"path": "a", "kind": {"type": "update", "move_path": destination}});
        let item = json!({"type": "fileChange", "id": "p", "changes": [change]});
        feed_notification(&mut session, "item/started", json!({"item": item}));
        let method = "item/fileChange/requestApproval";
        session.handle_message(json!({"id": 0, "method": method, "params": {"itemId": "p"}}));
        assert_eq!(
            session.take_outbox().messages.len(),
            usize::from(is_granted)
        );
    }
}

#[test]
fn usage_limit_uses_reset_time_of_exhausted_window() {
    let (_directory, turn) = create_turn();
    let mut session = create_running_session(&turn);
    let limits = json!({
        "primary": {"usedPercent": 100, "resetsAt": 50},
        "secondary": {"usedPercent": 40, "resetsAt": 900},
    });
    feed_notification(
        &mut session,
        "account/rateLimits/updated",
        json!({"rateLimits": limits}),
    );
    let error = json!({"message": "No more", "codexErrorInfo": "usageLimitExceeded"});
    let failed_turn = json!({"id": "1", "status": "failed", "error": error});
    feed_notification(&mut session, "turn/completed", json!({"turn": failed_turn}));
    let reason = "No more".into();
    let resets_at = Some(50);
    assert_eq!(
        session.get_turn_exit(),
        Some(TurnExit::Limited { reason, resets_at })
    );
}

#[test]
fn server_overload_and_shutdown_are_transient() {
    let (_directory, mut turn) = create_turn();
    let overload_error = json!({"code": -32001});
    let shutdown_error = json!({"code": -32600, "data": {"reason": "serverShuttingDown"}});
    for (conversation, error) in [
        (None, overload_error),
        (Some("t".to_owned()), shutdown_error),
    ] {
        turn.conversation = conversation;
        let mut session = CodexSession::new(
            &turn,
            None,
            SessionMode::Prompt,
            CodexUsageTracker::default(),
        );
        session.handle_message(json!({"id": 1, "result": {}}));
        session.handle_message(json!({"id": 2, "result": {}}));
        session.handle_message(json!({"id": 3, "error": error}));
        assert_matches!(session.get_turn_exit(), Some(TurnExit::Transient { .. }));
    }
}

#[test]
fn fuzz_session() {
    let (_directory, turn) = create_turn();
    let seed = r#"{"method":"item/started","params":{"threadId":"t","item":{"type":"fileChange","id":"p","changes":[{"path":"a","kind":{"type":"update"},"diff":"@@ -1 +1 @@\n-a\n+b\n"}]}}}
{"id":8,"method":"item/fileChange/requestApproval","params":{"itemId":"p"}}
{"id":9,"method":"item/commandExecution/requestApproval","params":{"command":"sh -lc 'ls'","cwd":"a"}}
{"id":10,"method":"item/tool/requestUserInput","params":{"questions":[{"id":"q","question":"Which?","options":[{"label":"a"}]}]}}
{"method":"thread/tokenUsage/updated","params":{"threadId":"t","turnId":"1","tokenUsage":{"total":{"inputTokens":5,"cachedInputTokens":1,"outputTokens":2},"last":{"inputTokens":5}}}}
{"method":"item/completed","params":{"threadId":"t","item":{"type":"agentMessage","id":"m","text":"done"}}}
{"method":"turn/completed","params":{"threadId":"t","turn":{"id":"1","status":"failed","error":{"message":"x","codexErrorInfo":{"a":{"httpStatusCode":500}}}}}}"#;
    crate::base::mutation::check_mutations(&[seed], |text| {
        crate::infra::agent::tests::replay_messages(create_running_session(&turn), text)
    });
}
