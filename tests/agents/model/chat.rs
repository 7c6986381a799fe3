//! The OpenAI chat completions API.

use serde_json::{Value, json};

use super::step::Content;
use super::{Api, ApiError, ApiRequest, Reply, Response};

pub(super) const API: Api = Api {
    encode_reply,
    encode_error,
};

fn encode_reply(request: &ApiRequest, reply: &Reply) -> Response {
    let (message, finish_reason) = match &reply.content {
        Content::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Content::Tool(name, input) => (
            json!({"role": "assistant", "tool_calls": [{
                "index": 0, "id": reply.id, "type": "function",
                "function": {"name": name, "arguments": input.to_string()},
            }]}),
            "tool_calls",
        ),
    };
    let usage = json!({
        "prompt_tokens": reply.tokens.input + reply.tokens.cached,
        "prompt_tokens_details": {"cached_tokens": reply.tokens.cached},
        "completion_tokens": reply.tokens.output,
        "total_tokens": reply.tokens.get_total(),
    });
    let build_completion = |object: &str, choice: Value, usage: &Value| {
        json!({
            "id": reply.id, "object": object, "created": 1, "model": request.body["model"],
            "choices": [choice], "usage": usage,
        })
    };
    if !request.is_streaming() {
        let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
        return Response::from_json(200, &build_completion("chat.completion", choice, &usage));
    }
    let build_chunk = |choice, usage| build_completion("chat.completion.chunk", choice, usage);
    Response::from_events([
        build_chunk(json!({"index": 0, "delta": message}), &Value::Null),
        build_chunk(
            json!({"index": 0, "delta": {}, "finish_reason": finish_reason}),
            &usage,
        ),
        "[DONE]".into(),
    ])
}

fn encode_error(_: &ApiRequest, api_error: &ApiError) -> Response {
    match *api_error {
        ApiError::Status(status, message) => {
            let code = match status {
                401 => "invalid_api_key",
                429 => "rate_limit_exceeded",
                500.. => "server_error",
                _ => "invalid_request_error",
            };
            let error = json!({"type": code, "code": code, "message": message});
            Response::from_json(status, &json!({"error": error}))
        }
        ApiError::Limit { resets_at } => {
            let code = "usage_limit_reached";
            let error = json!({
                "type": code, "code": code, "message": "The usage limit has been reached",
                "resets_at": resets_at,
            });
            Response::from_json(429, &json!({"error": error})).with_header("retry-after", 3600)
        }
    }
}
