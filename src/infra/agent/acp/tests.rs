//! Tests of the ACP session with synthetic messages.

use std::assert_matches;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::dialect::{DefaultDialect, Dialect};
use super::gemini::Gemini;
use super::opencode::{self, OpenCode};
use super::session::AcpSession;
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::TokenCounts;
use crate::infra::agent::transport::{PendingOutput, ProtocolSession};
use crate::infra::agent::{AgentEvent, Driver, TurnCommand, TurnExit, TurnRequest, UserReply, rpc};
use crate::infra::process::{Environment, ProcessSpawner};

/// Creates a turn whose worktree is also `HOME`.
fn create_turn() -> (TempDir, Driver, TurnRequest) {
    let dir = tempfile::tempdir().unwrap();
    let host = ProcessSpawner::new(Environment::from(vec![("HOME".into(), dir.path().into())]));
    let mut turn = TurnRequest::new(host, dir.path().into(), dir.path().into(), "go on".into());
    turn.full_prompt = "the whole task".into();
    (dir, Driver::default(), turn)
}

fn feed_message(session: &mut AcpSession, message: Value) -> PendingOutput {
    session.take_outbox();
    session.handle_message(message);
    session.take_outbox()
}

fn feed_response(session: &mut AcpSession, id: u64, result: Value) -> PendingOutput {
    feed_message(session, rpc::build_response(&id.into(), result))
}

fn feed_update(session: &mut AcpSession, update: Value) -> PendingOutput {
    feed_message(
        session,
        rpc::build_notification("session/update", json!({"update": update})),
    )
}

fn feed_initialize_response(session: &mut AcpSession, supports_load: bool) -> PendingOutput {
    feed_response(
        session,
        1,
        json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": supports_load}}),
    )
}

/// Creates a session whose prompt, request 3, is in progress.
fn create_prompted_session<'a>(
    driver: &'a Driver,
    turn: &'a TurnRequest,
    dialect: impl Dialect + 'static,
) -> AcpSession<'a> {
    let mut session = AcpSession::new(driver, turn, Box::new(dialect));
    session.handle_message(rpc::build_notification("_cantata/ready", json!({})));
    feed_initialize_response(&mut session, true);
    feed_response(&mut session, 2, json!({"sessionId": "12345678-9"}));
    session
}

fn get_prompt_text(outbox: &PendingOutput) -> &Value {
    &outbox.messages[0]["params"]["prompt"][0]["text"]
}

fn build_permission_request(id: u64, call: Value, kinds: &[&str]) -> Value {
    let options: Vec<_> = kinds
        .iter()
        .map(|kind| json!({"kind": kind, "optionId": kind}))
        .collect();
    rpc::build_request(
        id,
        "session/request_permission",
        json!({"toolCall": call, "options": options}),
    )
}

fn build_chunk(kind: &str, text: &str) -> Value {
    json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}})
}

#[test]
fn malformed_messages_are_skipped_and_unknown_requests_rejected() {
    let (_dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
    for message in [
        Value::Null,
        json!([1]),
        json!("x"),
        json!({"id": 99}),
        json!({"method": "session/update", "params": 1}),
    ] {
        assert!(feed_message(&mut session, message).messages.is_empty());
    }
    let outbox = feed_message(
        &mut session,
        rpc::build_request("w", "fs/write_text_file", json!({})),
    );
    assert_eq!(
        outbox.messages,
        [rpc::build_method_not_found_error(&"w".into())]
    );
    feed_update(&mut session, build_chunk("agent_message_chunk", "All "));
    feed_update(&mut session, build_chunk("agent_message_chunk", "done."));
    feed_response(&mut session, 3, json!({"stopReason": "end_turn"}));
    assert_eq!(
        session.get_turn_exit(),
        Some(TurnExit::Finished {
            summary: "All done.".into()
        })
    );
}

#[test]
fn agent_without_load_support_receives_full_prompt() {
    let (_dir, driver, mut turn) = create_turn();
    turn.conversation = Some("old".into());
    turn.skill = Some("/assist".into());
    let mut session = AcpSession::new(&driver, &turn, Box::new(DefaultDialect));
    assert_eq!(
        feed_initialize_response(&mut session, false).messages[0]["method"],
        "session/new"
    );
    let outbox = feed_response(&mut session, 2, json!({"sessionId": "new"}));
    assert_eq!(get_prompt_text(&outbox), "/assist the whole task");
    assert_matches!(&outbox.events[..], [AgentEvent::Entry(TranscriptEntry::Notice { .. }), AgentEvent::Conversation(id)] if id == "new");
}

#[test]
fn replayed_history_is_not_recorded_and_selects_prompt() {
    let (_dir, driver, mut turn) = create_turn();
    turn.conversation = Some("old".into());
    for (message, expected) in [("a task", "go on"), ("<session_context>", "the whole task")] {
        let mut session = AcpSession::new(&driver, &turn, Box::new(Gemini::new(&turn)));
        feed_initialize_response(&mut session, true);
        let call = json!({"sessionUpdate": "tool_call", "toolCallId": "a", "status": "completed"});
        for replayed in [
            build_chunk("user_message_chunk", message),
            build_chunk("agent_message_chunk", "hi"),
            call,
        ] {
            assert!(feed_update(&mut session, replayed).events.is_empty());
        }
        assert_eq!(
            get_prompt_text(&feed_response(&mut session, 2, Value::Null)),
            expected
        );
    }
}

#[test]
fn errors_are_classified_by_code_and_message() {
    let (_dir, driver, turn) = create_turn();
    let classify_error = |code: i64, message: &str| {
        let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
        session.handle_message(json!({"id": 3, "error": {"code": code, "message": message}}));
        session.get_turn_exit().unwrap()
    };
    assert_matches!(classify_error(401, r#"{"error":{"message":"No."}}"#), TurnExit::Unusable { reason } if reason.contains("sign in: No. Log in"));
    assert_matches!(classify_error(503, "busy"), TurnExit::Transient { .. });
    assert_matches!(
        classify_error(-32603, "Overloaded"),
        TurnExit::Transient { .. }
    );
    assert_matches!(classify_error(-32603, "a bug"), TurnExit::Failed { .. });
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert_matches!(classify_error(429, "Your quota will reset after 2h3m4s."), TurnExit::Limited { resets_at: Some(reset_time), .. } if (7384..9000).contains(&(reset_time - now)));

    let mut session = AcpSession::new(&driver, &turn, Box::new(DefaultDialect));
    feed_initialize_response(&mut session, true);
    session.handle_message(json!({"id": 2, "error": {"code": -32000, "message": "Who are you?"}}));
    assert_matches!(session.get_turn_exit(), Some(TurnExit::Unusable { reason }) if reason.contains("Log in"));
}

#[test]
fn permission_response_selects_only_one_time_options() {
    let (_dir, driver, mut turn) = create_turn();
    turn.policy.commands = vec!["make".into()];
    let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
    let option_kinds = ["allow_always", "allow_once", "reject_always", "reject_once"];
    let build_execute_call =
        |input| json!({"toolCallId": "a", "kind": "execute", "rawInput": input});
    let get_selected_option =
        |outbox: PendingOutput| outbox.messages[0]["result"]["outcome"]["optionId"].clone();
    let make_call = build_execute_call(json!({"command": "make"}));
    assert_eq!(
        get_selected_option(feed_message(
            &mut session,
            build_permission_request(1, make_call.clone(), &option_kinds)
        )),
        "allow_once"
    );
    assert_eq!(
        get_selected_option(feed_message(
            &mut session,
            build_permission_request(2, make_call, &option_kinds[..1])
        )),
        Value::Null
    );

    let outside_root = build_execute_call(json!({"command": "make", "workdir": "/"}));
    let outbox = feed_message(
        &mut session,
        build_permission_request(3, outside_root, &option_kinds),
    );
    assert_matches!(&outbox.events[..], [AgentEvent::Permission { text, .. }] if text == "Run: cd / && make");
    session.handle_command(TurnCommand::Reply {
        request: "3".into(),
        reply: UserReply::Deny("Not there.".into()),
    });
    assert_eq!(get_selected_option(session.take_outbox()), "reject_once");
    let outbox = feed_response(&mut session, 3, json!({"stopReason": "end_turn"}));
    assert_eq!(
        get_prompt_text(&outbox),
        "The user declined a tool call. Not there."
    );
}

#[test]
fn user_message_is_escaped_and_extends_turn() {
    let (_dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
    session.handle_command(TurnCommand::Message("/init".into()));
    let outbox = feed_response(&mut session, 3, json!({"stopReason": "end_turn"}));
    assert_eq!(get_prompt_text(&outbox), "Message:\n/init");
    assert!(!session.is_finished());
    feed_response(&mut session, 4, json!({"stopReason": "end_turn"}));
    assert!(session.is_finished());
}

#[test]
fn interrupt_cancels_prompt_and_pending_requests() {
    let (_dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
    feed_message(
        &mut session,
        build_permission_request(1, json!({"title": "deploy"}), &["allow_once"]),
    );
    session.handle_command(TurnCommand::Interrupt);
    let sent_messages = session.take_outbox().messages;
    assert_eq!(sent_messages[0]["method"], "session/cancel");
    assert_eq!(
        sent_messages[1]["result"]["outcome"]["outcome"],
        "cancelled"
    );
    feed_response(&mut session, 3, json!({"stopReason": "cancelled"}));
    assert!(session.is_finished());
    assert_eq!(session.get_turn_exit(), Some(TurnExit::Interrupted));
}

#[test]
fn gemini_chat_log_reports_usage_once_and_command_failure() {
    let (dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, Gemini::new(&turn));
    let chats_directory = dir.path().join(".gemini/tmp/project/chats");
    std::fs::create_dir_all(&chats_directory).unwrap();
    let write_log = |lines: String| {
        std::fs::write(chats_directory.join("session-1-12345678.jsonl"), lines).unwrap()
    };
    let mut reply =
        json!({"id": "m", "tokens": {"input": 100, "cached": 60, "output": 5, "thoughts": 2}});
    let first_line = format!("{reply}\n");
    write_log(first_line.clone());
    let build_call_update = |kind, status| json!({"sessionUpdate": kind, "toolCallId": "a", "kind": "execute", "status": status});
    let outbox = feed_update(&mut session, build_call_update("tool_call", "in_progress"));
    let expected = TokenCounts {
        input: 40,
        cached: 60,
        output: 7,
    };
    assert_matches!(outbox.events[0], AgentEvent::TokenUsage { tokens, priced: false } if tokens == expected);

    assert!(
        feed_update(
            &mut session,
            build_call_update("tool_call_update", "completed")
        )
        .events
        .is_empty()
    );
    reply["toolCalls"] = json!([{"id": "a", "result": [{"functionResponse": {"response": {"output": "Output: no\nExit Code: 3"}}}]}]);
    write_log(format!("{first_line}{reply}\n"));
    let mut events = feed_message(
        &mut session,
        rpc::build_method_not_found_error(&"ping".into()),
    )
    .events;
    events.extend(feed_response(&mut session, 3, json!({"usage": {"inputTokens": 100}})).events);
    events.retain(|event| !matches!(event, AgentEvent::Heartbeat));
    assert_matches!(
        events[..],
        [AgentEvent::Entry(TranscriptEntry::ToolResult {
            failed: true,
            ..
        })]
    );
}

#[test]
fn zero_cost_is_reported_as_unpriced() {
    let (_dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, OpenCode::new(&turn));
    let mut feed_step_cost = |cost| {
        feed_message(
            &mut session,
            rpc::build_notification(
                "_cantata/used",
                json!({"cost": cost, "tokens": {"input": 9}}),
            ),
        )
        .events
    };
    assert_matches!(
        feed_step_cost(0.0)[..],
        [AgentEvent::TokenUsage { priced: false, .. }]
    );
    feed_step_cost(0.25);
    assert_matches!(
        feed_step_cost(0.5)[..],
        [
            AgentEvent::Cost { usd: 0.75 },
            AgentEvent::TokenUsage { priced: true, .. }
        ]
    );
}

#[test]
fn opencode_is_not_prompted_without_the_plugin() {
    let (_dir, driver, turn) = create_turn();
    let mut session = AcpSession::new(&driver, &turn, Box::new(OpenCode::new(&turn)));
    feed_initialize_response(&mut session, true);
    assert!(
        feed_response(&mut session, 2, json!({"sessionId": "s"}))
            .messages
            .is_empty()
    );
    assert_matches!(session.get_turn_exit(), Some(TurnExit::Unusable { .. }));
}

#[test]
fn user_opencode_config_is_preserved() {
    let config = opencode::add_plugin_to_config(
        r#"{"model": "a/b", "plugin": ["theirs"]}"#,
        Path::new("/p.js"),
    );
    let config: Value = serde_json::from_str(&config.unwrap()).unwrap();
    assert_eq!(
        config,
        json!({"model": "a/b", "plugin": ["theirs", "/p.js"]})
    );
    assert_matches!(
        opencode::add_plugin_to_config("[", Path::new("/p.js")),
        Err(TurnExit::Unusable { .. })
    );
}

#[test]
fn cancelled_request_is_withdrawn_and_answered() {
    let (_dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
    feed_message(
        &mut session,
        rpc::build_request(7, "_cantata/question", json!({})),
    );
    let cancellation = rpc::build_notification("$/cancel_request", json!({"requestId": 7}));
    let outbox = feed_message(&mut session, cancellation.clone());
    assert_eq!(outbox.messages[0]["error"]["code"], -32800);
    assert_matches!(&outbox.events[..], [AgentEvent::Withdrawn { request }] if request == "7");
    assert!(feed_message(&mut session, cancellation).messages.is_empty());
}

#[test]
fn prompt_parse_error_fails_turn() {
    let (_dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
    session
        .handle_message(json!({"id": null, "error": {"code": -32700, "message": "Parse error"}}));
    assert_matches!(session.get_turn_exit(), Some(TurnExit::Failed { .. }));
}

#[test]
fn message_id_splits_messages_and_call_status_defaults_to_pending() {
    let (_dir, driver, turn) = create_turn();
    let mut session = create_prompted_session(&driver, &turn, DefaultDialect);
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "c"});
    let events = feed_update(&mut session, call).events;
    assert_matches!(events[..], [AgentEvent::Heartbeat]);
    for (id, text) in [("a", "Looking."), ("b", "All "), ("b", "done.")] {
        let mut message_chunk = build_chunk("agent_message_chunk", text);
        message_chunk["messageId"] = id.into();
        feed_update(&mut session, message_chunk);
    }
    feed_response(&mut session, 3, json!({"stopReason": "end_turn"}));
    let summary = "All done.".into();
    assert_eq!(
        session.get_turn_exit(),
        Some(TurnExit::Finished { summary })
    );
}

#[test]
fn resume_capability_and_uncategorized_model_option_are_supported() {
    let (_dir, mut driver, mut turn) = create_turn();
    driver.model = Some("small".into());
    turn.conversation = Some("old".into());
    let mut session = AcpSession::new(&driver, &turn, Box::new(DefaultDialect));
    let capabilities = json!({"sessionCapabilities": {"resume": {}}});
    let agent = json!({"protocolVersion": 1, "agentCapabilities": capabilities});
    let sent_messages = feed_response(&mut session, 1, agent).messages;
    assert_eq!(sent_messages[0]["method"], "session/resume");
    let sent_messages =
        feed_response(&mut session, 2, json!({"configOptions": [{"id": "model"}]})).messages;
    assert_eq!(sent_messages[0]["method"], "session/set_config_option");
    assert_eq!(
        get_prompt_text(&feed_response(&mut session, 3, json!({}))),
        "the whole task"
    );
}

#[test]
fn outgoing_messages_have_expected_wire_format() {
    let (_dir, mut driver, mut turn) = create_turn();
    driver.model = Some("small".into());
    turn.conversation = Some("old".into());
    let mut session = AcpSession::new(&driver, &turn, Box::new(DefaultDialect));
    let initialize_params = &session.take_outbox().messages[0]["params"];
    assert_eq!(initialize_params["protocolVersion"], 1);
    let client = json!({"name": "cantata", "version": env!("CARGO_PKG_VERSION")});
    assert_eq!(initialize_params["clientInfo"], client);
    assert!(
        !initialize_params["clientCapabilities"]
            .to_string()
            .contains("true")
    );

    let mut sent_messages = feed_initialize_response(&mut session, true).messages;
    sent_messages
        .extend(feed_message(&mut session, rpc::build_method_not_found_error(&2.into())).messages);
    let new_session_result =
        json!({"sessionId": "s", "configOptions": [{"id": "m", "category": "model"}]});
    sent_messages.extend(feed_response(&mut session, 3, new_session_result).messages);
    sent_messages.extend(feed_response(&mut session, 4, json!({})).messages);
    session.handle_command(TurnCommand::Interrupt);
    sent_messages.extend(session.take_outbox().messages);
    let content = json!([{"type": "text", "text": "the whole task"}]);
    let expected = [
        json!({"sessionId": "old", "cwd": turn.dir, "mcpServers": []}),
        json!({"cwd": turn.dir, "mcpServers": []}),
        json!({"sessionId": "s", "configId": "m", "value": "small"}),
        json!({"sessionId": "s", "prompt": content}),
        json!({"sessionId": "s"}),
    ];
    let params = sent_messages
        .iter()
        .map(|message| message["params"].clone());
    assert_eq!(Vec::from_iter(params), expected);
}

#[test]
fn fuzz_session() {
    let (_dir, driver, turn) = create_turn();
    let seed = r#"{"method":"session/update","params":{"update":{"sessionUpdate":"agent_message_chunk","messageId":"m","content":{"text":"hi"}}}}
{"method":"session/update","params":{"update":{"sessionUpdate":"tool_call","toolCallId":"c","kind":"edit","rawInput":{"command":"ls"},"content":[{"type":"diff","path":"a","oldText":"a\nb\n","newText":"a\nc\n"}]}}}
{"id":7,"method":"session/request_permission","params":{"toolCall":{"toolCallId":"c","kind":"execute"},"options":[{"kind":"allow_once","optionId":"y"}]}}
{"method":"session/update","params":{"update":{"sessionUpdate":"tool_call_update","toolCallId":"c","status":"completed"}}}
{"method":"session/update","params":{"update":{"sessionUpdate":"usage_update","cost":{"amount":1,"currency":"USD"}}}}
{"id":3,"result":{"stopReason":"end_turn","usage":{"inputTokens":5,"outputTokens":2,"totalTokens":7}}}"#;
    let error_seed = r#"{"id":3,"error":{"code":429,"message":"usage limit, retry in 2h3m4s","data":{"details":"x"}}}"#;
    crate::base::mutation::check_mutations(&[seed, error_seed], |text| {
        crate::infra::agent::tests::replay_messages(
            create_prompted_session(&driver, &turn, DefaultDialect),
            text,
        );
        crate::infra::agent::tests::replay_messages(
            create_prompted_session(&driver, &turn, Gemini::new(&turn)),
            text,
        );
        crate::infra::agent::tests::replay_messages(
            create_prompted_session(&driver, &turn, OpenCode::new(&turn)),
            text,
        );
    });
}
