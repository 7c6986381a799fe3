//! The Anthropic Messages API.

use serde_json::json;

use super::step::Content;
use super::{Api, ApiError, ApiRequest, Reply, Response};

pub(super) const API: Api = Api {
    encode_reply,
    encode_error,
};

fn encode_reply(request: &ApiRequest, reply: &Reply) -> Response {
    let (block, delta, stop_reason) = match &reply.content {
        Content::Text(text) => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
        Content::Tool(name, input) => (
            json!({"type": "tool_use", "id": format!("toolu_{}", reply.id), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        ),
    };
    // The full output token count is reported only in the final event.
    let build_usage = |output: u64| {
        json!({
            "input_tokens": reply.tokens.input,
            "cache_read_input_tokens": reply.tokens.cached,
            "output_tokens": output,
        })
    };
    Response::from_events([
        json!({"type": "message_start", "message": {
            "id": format!("msg_{}", reply.id), "type": "message", "role": "assistant",
            "model": request.body["model"], "content": [], "usage": build_usage(reply.tokens.output.min(1)),
        }}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": build_usage(reply.tokens.output)}),
        json!({"type": "message_stop"}),
    ])
}

fn encode_error(request: &ApiRequest, error: &ApiError) -> Response {
    match *error {
        ApiError::Status(status, message) => create_error_response(status, message),
        ApiError::Limit { .. } if request.has_api_key => {
            create_error_response(400, "You have reached your specified API usage limits.")
        }
        ApiError::Limit { resets_at } => create_error_response(429, "Usage limit reached")
            .with_header("anthropic-ratelimit-unified-status", "rejected")
            .with_header(
                "anthropic-ratelimit-unified-representative-claim",
                "five_hour",
            )
            .with_header("anthropic-ratelimit-unified-reset", resets_at),
    }
}

fn create_error_response(status: u16, message: &str) -> Response {
    let kind = match status {
        400 => "invalid_request_error",
        401 => "authentication_error",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        _ => "api_error",
    };
    let body = json!({"type": "error", "error": {"type": kind, "message": message}});
    Response::from_json(status, &body)
}
