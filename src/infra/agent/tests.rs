//! Tests of command agents, and of failures that the real Claude Code cannot be made to produce.
//! `tests/agents` tests the real CLIs.

use std::assert_matches;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::*;
use crate::infra::process::Environment;

const PRINT_INIT: &str = r#"echo '{"type":"system","subtype":"init","session_id":"c"}'"#;
/// Reads the prompt and echoes it, as the CLI does to acknowledge a message.
const ECHO_PROMPT: &str = r#"head -n 1 | sed 's/^{/{"isReplay":true,/'"#;
const PRINT_RESULT: &str = r#"echo '{"type":"result","subtype":"success","result":"done"}'"#;

fn create_turn(dir: &Path) -> TurnRequest {
    std::fs::write(dir.join("prompt"), "the prompt").unwrap();
    let host = ProcessSpawner::new(Environment::from_current_process());
    TurnRequest {
        prompt_file: dir.join("prompt"),
        env: vec![("CANTATA_TASK".into(), "theme".into())],
        ..TurnRequest::new(host, dir.to_owned(), dir.to_owned(), "the prompt".into())
    }
}

fn create_shell_driver(script: &str) -> Driver {
    Driver {
        program: "sh".into(),
        leading: vec!["-c".into(), script.into()],
        ..Driver::default()
    }
}

/// Runs a turn in `dir`, and sends the command that `on_event` returns for each event.
async fn run_and_collect_events(
    driver: &Driver,
    dir: &Path,
    mut on_event: impl FnMut(&AgentEvent) -> Option<TurnCommand>,
) -> (TurnExit, Vec<AgentEvent>) {
    let (events, mut event_receiver) = mpsc::channel(1);
    let (command_sender, commands) = mpsc::unbounded_channel();
    let collect_events = async {
        let mut collected_events = Vec::new();
        while let Some(event) = event_receiver.recv().await {
            if let Some(command) = on_event(&event) {
                let _ = command_sender.send(command);
            }
            collected_events.push(event);
        }
        collected_events
    };
    tokio::join!(
        run_turn(driver, create_turn(dir), events, commands),
        collect_events
    )
}

async fn run_shell_agent(
    script: &str,
    on_event: impl FnMut(&AgentEvent) -> Option<TurnCommand>,
) -> (TurnExit, String) {
    let dir = tempfile::tempdir().unwrap();
    let (turn_exit, events) =
        run_and_collect_events(&create_shell_driver(script), dir.path(), on_event).await;
    assert_matches!(events[0], AgentEvent::Terminal(_));
    let output = events.into_iter().flat_map(|event| match event {
        AgentEvent::Output(bytes) => bytes,
        _ => Vec::new(),
    });
    (turn_exit, String::from_utf8(output.collect()).unwrap())
}

/// Runs `script` as the Claude Code executable.
async fn run_fake_claude(
    script: &str,
    on_event: impl FnMut(&AgentEvent) -> Option<TurnCommand>,
) -> (TurnExit, Vec<AgentEvent>) {
    let dir = tempfile::tempdir().unwrap();
    // A child writes the file: a descriptor inherited by another test's fork would cause ETXTBSY.
    let write_command = Command::from_shell_line("cat >claude; chmod +x claude", dir.path());
    let host = ProcessSpawner::new(Environment::from_current_process());
    host.capture_output(&write_command, format!("#!/bin/sh\n{script}").as_bytes())
        .unwrap();
    run_and_collect_events(
        &Driver {
            kind: AgentKind::Claude,
            program: dir.path().join("claude"),
            ..Driver::default()
        },
        dir.path(),
        on_event,
    )
    .await
}

fn build_finished_exit(summary: &str) -> TurnExit {
    TurnExit::Finished {
        summary: summary.into(),
    }
}

#[tokio::test]
async fn command_receives_prompt_and_terminal() {
    let script = r#"test -t 0 && echo "$CANTATA_TASK: $(cat "$CANTATA_PROMPT_FILE")"; exit 3"#;
    let (turn_exit, output) = run_shell_agent(script, |_| None).await;
    assert_eq!(output, "theme: the prompt\r\n");
    assert_eq!(
        turn_exit,
        TurnExit::Failed {
            reason: "the agent ended with exit status 3".into()
        }
    );
}

#[tokio::test]
async fn output_is_complete_when_child_keeps_terminal_open() {
    let (turn_exit, output) = run_shell_agent("trap '' HUP; sleep 600 & seq 50000", |_| None).await;
    assert_eq!(turn_exit, build_finished_exit(""));
    assert_eq!(output.lines().count(), 50_000);
}

#[tokio::test]
async fn command_with_unbounded_output_is_interrupted() {
    let on_output = |event: &AgentEvent| {
        matches!(event, AgentEvent::Output(_)).then_some(TurnCommand::Interrupt)
    };
    assert_eq!(
        run_shell_agent("yes", on_output).await.0,
        TurnExit::Interrupted
    );
}

#[tokio::test]
async fn message_is_sent_to_command_as_single_line() {
    let mut message = Some(TurnCommand::Message("use\x03 tabs\nplease".into()));
    let (_, output) = run_shell_agent("read line; echo \"<$line>\"", |_| message.take()).await;
    assert!(output.contains("<use tabs please>"), "{output}");
}

#[tokio::test]
async fn closed_command_channel_interrupts_turn() {
    let dir = tempfile::tempdir().unwrap();
    let events = mpsc::channel(1).0;
    let commands = mpsc::unbounded_channel().1;
    let turn_exit = run_turn(
        &create_shell_driver("sleep 600"),
        create_turn(dir.path()),
        events,
        commands,
    )
    .await;
    assert_eq!(turn_exit, TurnExit::Interrupted);
}

#[tokio::test]
async fn missing_executable_is_unusable_and_etxtbsy_is_transient() {
    let dir = tempfile::tempdir().unwrap();
    let missing_driver = Driver {
        kind: AgentKind::Claude,
        program: "no-such-claude".into(),
        ..Driver::default()
    };
    let (turn_exit, _) = run_and_collect_events(&missing_driver, dir.path(), |_| None).await;
    assert_matches!(turn_exit, TurnExit::Unusable { reason } if reason.contains("npm install"));

    let open_file = std::fs::File::create(dir.path().join("agent")).unwrap();
    open_file
        .set_permissions(PermissionsExt::from_mode(0o755))
        .unwrap();
    if cfg!(target_os = "linux") {
        let busy_driver = Driver {
            program: "./agent".into(),
            ..Driver::default()
        };
        let (turn_exit, _) = run_and_collect_events(&busy_driver, dir.path(), |_| None).await;
        assert!(
            matches!(turn_exit, TurnExit::Transient { .. }),
            "{turn_exit:?}"
        );
    }
}

#[tokio::test]
async fn malformed_and_oversized_lines_are_skipped() {
    let malformed_lines = r#"printf '{"type":\n\377\n[1]\n{"type":"assistant","message":7}\n{"type":"control_request","request":{"subtype":"can_use_tool","input":3}}\n'
        head -c 100000000 /dev/zero; echo"#;
    let (turn_exit, _) = run_fake_claude(
        &format!("{PRINT_INIT}; {ECHO_PROMPT}; {malformed_lines}; {PRINT_RESULT}"),
        |_| None,
    )
    .await;
    assert_eq!(turn_exit, build_finished_exit("done"));
}

#[tokio::test]
async fn crash_is_transient_when_child_keeps_pipes_open() {
    let (turn_exit, _) = run_fake_claude(
        &format!("{PRINT_INIT}; sleep 600 & echo oom >&2; kill -9 $$"),
        |_| None,
    )
    .await;
    assert_eq!(
        turn_exit,
        TurnExit::Transient {
            reason: "Claude Code ended with signal 9: oom".into()
        }
    );
}

#[tokio::test]
async fn cli_that_rejects_flags_is_unusable() {
    let (turn_exit, _) = run_fake_claude("echo 'unknown option' >&2; exit 1", |_| None).await;
    assert_matches!(turn_exit, TurnExit::Unusable { reason } if reason.contains("unknown option"));
}

#[tokio::test]
async fn unresponsive_cli_is_interrupted() {
    let (turn_exit, _) = run_fake_claude(&format!("{PRINT_INIT}; sleep 600"), |_| {
        Some(TurnCommand::Interrupt)
    })
    .await;
    assert_eq!(turn_exit, TurnExit::Interrupted);
}

#[tokio::test]
async fn permission_text_escapes_terminal_sequences() {
    let permission_request = r#"printf '%s\n' '{"type":"control_request","request_id":"r","request":{"subtype":"can_use_tool","tool_name":"Bash","input":{"command":"ls \u001b];make\u0007"}}}'"#;
    let (_, events) =
        run_fake_claude(&format!("{PRINT_INIT}; {permission_request}"), |_| None).await;
    assert_matches!(&events[1], AgentEvent::Permission { text, .. } if text == r"Run: ls \u{1b}];make\u{7}");
}

/// Feeds `lines` to `session`, allows every request, and asserts that it sends only JSON objects.
pub(super) fn replay_messages(mut session: impl transport::ProtocolSession, lines: &str) {
    for line in lines.lines() {
        session.handle_message(serde_json::from_str(line).unwrap_or_default());
        let outbox = session.take_outbox();
        assert!(outbox.messages.iter().all(serde_json::Value::is_object));
        for event in outbox.events {
            if let AgentEvent::Permission { request, .. } | AgentEvent::Question { request, .. } =
                event
            {
                let reply = UserReply::Allow;
                session.handle_command(TurnCommand::Reply { request, reply });
            }
        }
    }
    session.get_turn_exit();
}
