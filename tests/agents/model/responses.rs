//! The OpenAI Responses API.

use serde_json::{Value, json};

use super::step::Content;
use super::{Api, ApiRequest, Reply, Response, chat};

pub(super) const API: Api = Api {
    encode_reply,
    encode_error: chat::API.encode_error,
};

fn encode_reply(request: &ApiRequest, reply: &Reply) -> Response {
    let id = &reply.id;
    let tokens = reply.tokens;
    let mut item = match &reply.content {
        Content::Text(text) => json!({
            "type": "message", "role": "assistant",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }),
        Content::Tool(name, Value::String(input)) => {
            json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input})
        }
        Content::Tool(name, input) => {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()})
        }
    };
    if item["name"] == "spawn_agent" {
        item["namespace"] = "collaboration".into();
    }
    item["id"] = format!("item_{id}").into();
    let mut response = json!({"id": format!("resp_{id}"), "model": request.body["model"]});
    let mut events = vec![json!({"type": "response.created", "response": response})];
    if let Content::Text(text) = &reply.content {
        let mut empty_item = item.clone();
        empty_item["content"] = json!([]);
        events.extend([
            json!({"type": "response.output_item.added", "output_index": 0, "item": empty_item}),
            json!({
                "type": "response.output_text.delta", "item_id": item["id"],
                "output_index": 0, "content_index": 0, "delta": text,
            }),
        ]);
    }
    response["output"] = json!([item]);
    response["usage"] = json!({
        "input_tokens": tokens.input + tokens.cached,
        "input_tokens_details": {"cached_tokens": tokens.cached},
        "output_tokens": tokens.output,
        "total_tokens": tokens.get_total(),
    });
    events.extend([
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": response}),
    ]);
    Response::from_events(events)
}
