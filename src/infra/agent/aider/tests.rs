//! Tests of the parser with synthetic output. `tests/agents` tests the real CLI.

use std::{assert_matches, fs};

use tempfile::TempDir;

use super::conversation::AiderConversation;
use super::output_parser::AiderOutputParser;
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::TokenCounts;
use crate::infra::agent::{AgentEvent, TurnCommand, TurnExit, TurnRequest, UserReply};
use crate::infra::process::{Environment, ProcessSpawner};

const MODEL_CALL_EVENT: &str = "{\"event\": \"message_send_starting\", \"properties\": {}}\n";

fn create_turn() -> (TempDir, TurnRequest) {
    let directory = tempfile::tempdir().unwrap();
    let dir = directory.path().join("work");
    let scratch = directory.path().join("scratch");
    fs::create_dir(&dir).unwrap();
    let host = ProcessSpawner::new(Environment::default());
    (
        directory,
        TurnRequest::new(host, dir, scratch, "the prompt".into()),
    )
}

fn format_reply_output(reply: &str, usd: f64) -> String {
    let counts = format!(r#"{{"prompt_tokens": 1234, "completion_tokens": 56, "cost": {usd}}}"#);
    let report = "Tokens: 1.2k sent, 1.0k cache hit, 56 received.";
    format!(
        "{MODEL_CALL_EVENT}{reply}\n\n{report}\n{{\"event\": \"message_send\", \"properties\": {counts}}}\n"
    )
}

#[test]
fn reply_is_parsed_as_text_for_any_content_and_chunk_size() {
    let (_directory, turn) = create_turn();
    let conversation = AiderConversation::open(&turn).unwrap();
    let reply = "Grüße\nApplied edit to a\nRetrying in 1 seconds...\n{\"event\": \nTokens: 9 sent";
    for chunk_size in [1, 7, 4096] {
        let mut parser = AiderOutputParser::new(&turn, &conversation);
        for chunk in format_reply_output(reply, 0.0)
            .as_bytes()
            .chunks(chunk_size)
        {
            parser.parse_output(chunk);
        }
        let [
            AgentEvent::Heartbeat,
            AgentEvent::Entry(TranscriptEntry::Text { text }),
            AgentEvent::TokenUsage {
                tokens,
                priced: false,
            },
        ] = &parser.events[..]
        else {
            panic!("{:?}", parser.events);
        };
        assert_eq!(text, reply);
        let input = 234;
        let cached = 1000;
        let output = 56;
        assert_eq!(
            *tokens,
            TokenCounts {
                input,
                cached,
                output
            }
        );
    }
}

#[test]
fn cost_accumulates_across_turns() {
    let (_directory, mut turn) = create_turn();
    let first_conversation = AiderConversation::open(&turn).unwrap();
    fs::write(first_conversation.get_history_path(), "\n#### hello\n").unwrap();
    turn.conversation = Some(first_conversation.id.to_string());
    turn.spent_usd = 1.0;
    let conversation = AiderConversation::open(&turn).unwrap();
    let mut parser = AiderOutputParser::new(&turn, &conversation);
    parser
        .parse_output((format_reply_output("a", 0.25) + &format_reply_output("b", 0.5)).as_bytes());
    assert_matches!(parser.events.last(), Some(AgentEvent::Cost { usd }) if *usd == 1.75);
}

#[test]
fn only_questions_about_worktree_files_are_confirmed() {
    let (_directory, turn) = create_turn();
    let conversation = AiderConversation::open(&turn).unwrap();
    for (preceding_output, path, question, expected_answer) in [
        ("", "a.txt", "Create new file?", "y\n"),
        ("", "a.txt", "Add file to the chat?", "y\n"),
        ("", "a.txt", "Run pip install?", "n\n"),
        (MODEL_CALL_EVENT, "a.txt", "Create new file?", "n\n"),
        ("", "../a.txt", "Create new file?", ""),
        ("", ".aider.conf.yml", "Create new file?", ""),
    ] {
        let mut parser = AiderOutputParser::new(&turn, &conversation);
        parser.parse_output(
            format!("{preceding_output}\n{path}\n{question} (Y)es/(N)o [Yes]: ").as_bytes(),
        );
        assert_eq!(
            parser.pending_stdin,
            expected_answer.as_bytes(),
            "{path} {question}"
        );
        if expected_answer.is_empty() {
            let Some(AgentEvent::Permission { request, .. }) = parser.events.pop() else {
                panic!("no permission for {path}");
            };
            let reply = UserReply::Allow;
            parser.handle_command(TurnCommand::Reply { request, reply });
            assert_eq!(parser.pending_stdin, b"y\n");
        }
    }
}

#[test]
fn retries_are_bounded_and_usage_limit_is_not_retried() {
    let (_directory, turn) = create_turn();
    let conversation = AiderConversation::open(&turn).unwrap();
    for (message, attempt_count) in [("Slow down", 3), ("Usage limit reached", 1)] {
        let mut parser = AiderOutputParser::new(&turn, &conversation);
        parser.parse_output(MODEL_CALL_EVENT.as_bytes());
        for _ in 0..attempt_count {
            assert!(!parser.has_early_exit());
            let error = format!("litellm.RateLimitError: {message}\nRetrying in 0.2 seconds...\n");
            parser.parse_output(error.as_bytes());
        }
        let reason = message.into();
        let resets_at = None;
        let expected = match attempt_count {
            1 => TurnExit::Limited { reason, resets_at },
            _ => TurnExit::Transient { reason },
        };
        assert_eq!(parser.finish_run(None, ""), expected);
    }
}

#[test]
fn unapplied_edit_is_recorded_as_failed() {
    let (_directory, turn) = create_turn();
    let conversation = AiderConversation::open(&turn).unwrap();
    let mut parser = AiderOutputParser::new(&turn, &conversation);
    parser.parse_output(b"\na.txt\nCreate new file? (Y)es/(N)o [Yes]: ");
    parser.parse_output(b"list index out of range\n{\"event\": \"exit\"}\n");
    let Some(AgentEvent::Entry(TranscriptEntry::ToolResult { output, failed, .. })) =
        parser.events.pop()
    else {
        panic!("{:?}", parser.events);
    };
    assert_eq!((&*output, failed), ("list index out of range", true));
}
