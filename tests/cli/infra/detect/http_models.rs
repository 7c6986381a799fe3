//! Models accessed over HTTP: each provider's protocol, a running Ollama, and the model download.

use serde_json::{Value, json};

use super::replay::ReplayServer;
use super::{create_detect_command, create_undetectable_project, run_command};
use crate::support::exit_code::*;
use crate::support::project::Project;

/// A recorded response of a real llama-server to the port question, in OpenAI's format.
const RECORDED_RESPONSE: &str = include_str!("llama-server.json");
const PORT_ANSWER: &str = r#"{"value": 8123}"#;

fn create_project_with_provider(provider: &str, server: &ReplayServer) -> Project {
    let url = server.get_url();
    create_undetectable_project(&format!(
        "[model]\nprovider = '{provider}'\nname = 'small'\nendpoint = '{url}/v1'"
    ))
}

fn create_ollama_response() -> String {
    json!({"message": {"role": "assistant", "content": PORT_ANSWER}, "done": true}).to_string()
}

#[test]
fn each_provider_receives_key_schema_and_token_limit() {
    let anthropic_response =
        json!({"content": [{"type": "text", "text": PORT_ANSWER}], "stop_reason": "end_turn"});
    let gemini_response = json!({"candidates": [{"content": {"parts": [{"text": PORT_ANSWER}]}, "finishReason": "STOP"}]});
    let chat_path = "/v1/chat/completions";
    for (provider, path, reply, token_limit_pointer) in [
        (
            "anthropic",
            "/v1/messages",
            anthropic_response.to_string(),
            "/max_tokens",
        ),
        ("openai", chat_path, RECORDED_RESPONSE.into(), "/max_tokens"),
        ("xai", chat_path, RECORDED_RESPONSE.into(), "/max_tokens"),
        ("groq", chat_path, RECORDED_RESPONSE.into(), "/max_tokens"),
        (
            "gemini",
            "/small:generateContent",
            gemini_response.to_string(),
            "/generationConfig/maxOutputTokens",
        ),
        (
            "ollama",
            "/api/chat",
            create_ollama_response(),
            "/options/num_predict",
        ),
    ] {
        let server = ReplayServer::start(vec![(path, 200, reply)]);
        let project = create_project_with_provider(provider, &server);
        // A configured provider takes precedence over an installed agent.
        project.write_script(&project.side_directory.join("claude"), "exit 1");
        let key_variable = format!("{}_API_KEY", provider.to_uppercase());
        let result = run_command(
            create_detect_command(&project, "--mode full").env(key_variable, "dummy-key"),
            EXIT_SUCCESS,
        );
        result.assert_output_contains(&format!("1 question answered by {provider}/small"));
        assert_eq!(result.parse_json()["services"][0]["port"], 8123);
        let request = &server.get_requests()[0];
        assert_eq!(
            request.headers.contains("dummy-key"),
            provider != "ollama",
            "{request:?}"
        );
        assert_eq!(
            request.body.pointer(token_limit_pointer),
            Some(&json!(200)),
            "{request:?}"
        );
        assert!(request.body.to_string().contains("required"), "{request:?}");
    }
}

#[test]
fn rejected_api_key_is_redacted() {
    let server = ReplayServer::start(vec![("", 401, r#"{"error": "dummy-key is wrong"}"#.into())]);
    let project = create_project_with_provider("openai", &server);
    let result = run_command(
        create_detect_command(&project, "--mode full").env("OPENAI_API_KEY", "dummy-key"),
        EXIT_SUCCESS,
    );
    result
        .assert_output_contains("401 Unauthorized")
        .assert_output_contains("[key] is wrong");
}

#[test]
fn truncated_answer_reports_token_limit() {
    let mut reply: Value = serde_json::from_str(RECORDED_RESPONSE).unwrap();
    reply["choices"][0]["finish_reason"] = "length".into();
    let server = ReplayServer::start(vec![("", 200, reply.to_string())]);
    run_command(
        &mut create_detect_command(
            &create_project_with_provider("openai", &server),
            "--mode full",
        ),
        EXIT_SUCCESS,
    )
    .assert_output_contains("truncated at 200 tokens");
}

#[test]
fn running_ollama_is_used_with_local_code_model() {
    let names = ["embed-code", "big-coder:cloud", "chatty:1b", "coder:1b"];
    let tags = json!({"models": names.map(|name| json!({"name": name}))});
    let server = ReplayServer::start(vec![
        ("/api/tags", 200, tags.to_string()),
        ("/api/chat", 200, create_ollama_response()),
    ]);
    let project = create_undetectable_project("");
    let address = server.get_url().replace("http://", "");
    let result = run_command(
        create_detect_command(&project, "--mode full").env("OLLAMA_HOST", address),
        EXIT_SUCCESS,
    );
    assert_eq!(
        result
            .assert_output_contains("answered by ollama/coder:1b")
            .parse_json()["services"][0]["port"],
        8123
    );
}

#[test]
fn local_model_is_downloaded_once_and_only_with_consent() {
    let project = create_undetectable_project("");
    project.write_script(
        &project.side_directory.join("llama-server"),
        r#"log_line "$*"; echo 'error: no room' >&2; exit 1"#,
    );
    let run_detect = |hub: &ReplayServer, flag: &str, expected_code| {
        let mut command = create_detect_command(&project, &format!("--mode full {flag}"));
        run_command(command.env("HF_ENDPOINT", hub.get_url()), expected_code)
    };
    let hub = ReplayServer::start(vec![(".gguf", 200, "GGUF and weights".into())]);
    run_detect(&hub, "", EXIT_FAILURE)
        .assert_output_contains("--download-model")
        .assert_output_contains("Qwen2.5-Coder");
    assert!(hub.get_requests().is_empty());

    let html_server = ReplayServer::start(vec![("", 200, "<html>".into())]);
    run_detect(&html_server, "--download-model", EXIT_SUCCESS)
        .assert_output_contains("it is not a GGUF file");
    run_detect(
        &ReplayServer::start(Vec::new()),
        "--download-model",
        EXIT_SUCCESS,
    )
    .assert_output_contains("404");
    assert!(project.read_script_log().is_empty());

    run_detect(&hub, "--download-model", EXIT_SUCCESS).assert_output_contains("error: no room");
    run_detect(&hub, "", EXIT_SUCCESS).assert_output_contains("error: no room");
    assert_eq!(hub.get_requests().len(), 1);
    assert!(project.read_script_log()[0].starts_with("--host 127.0.0.1 "));
}
