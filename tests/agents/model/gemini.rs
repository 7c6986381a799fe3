//! The Gemini API.

use serde_json::json;

use super::step::Content;
use super::{Api, ApiError, ApiRequest, Reply, Response};

pub(super) const API: Api = Api {
    encode_reply,
    encode_error,
};

fn encode_reply(request: &ApiRequest, reply: &Reply) -> Response {
    let part = match &reply.content {
        Content::Text(text) => json!({"text": text}),
        Content::Tool(name, input) => json!({"functionCall": {"name": name, "args": input}}),
    };
    let body = json!({
        "responseId": reply.id,
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.tokens.input + reply.tokens.cached,
            "cachedContentTokenCount": reply.tokens.cached,
            "candidatesTokenCount": reply.tokens.output,
            "totalTokenCount": reply.tokens.get_total(),
        },
    });
    if request.is_streaming() {
        Response::from_events([body])
    } else {
        Response::from_json(200, &body)
    }
}

fn encode_error(_: &ApiRequest, api_error: &ApiError) -> Response {
    let (code, message, details) = match *api_error {
        ApiError::Status(code, message) => (code, message, json!([])),
        // A daily quota error has no reset time.
        ApiError::Limit { .. } => (
            429,
            "You exceeded your current quota",
            json!([{
                "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}],
            }]),
        ),
    };
    let status = match code {
        401 => "UNAUTHENTICATED",
        429 => "RESOURCE_EXHAUSTED",
        500.. => "UNAVAILABLE",
        _ => "INVALID_ARGUMENT",
    };
    let error = json!({"code": code, "status": status, "message": message, "details": details});
    Response::from_json(code, &json!({"error": error}))
}
