//! JSON-RPC 2.0 message envelopes, shared by the ACP and Codex drivers.

use serde_json::{Value, json};

/// One incoming message. `id` is a number or a string, and is echoed unchanged in the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JsonRpcMessage<'a> {
    Request {
        id: &'a Value,
        method: &'a str,
        params: &'a Value,
    },
    Notification {
        method: &'a str,
        params: &'a Value,
    },
    /// `outcome` is the result, or the error with its `code`, `message` and `data`.
    Response {
        id: &'a Value,
        outcome: Result<&'a Value, &'a Value>,
    },
}

impl<'a> JsonRpcMessage<'a> {
    /// Returns `None` if `message` has neither `method` nor `id`. The `jsonrpc` field is optional.
    pub(super) fn from_value(message: &'a Value) -> Option<Self> {
        let id = &message["id"];
        let params = &message["params"];
        let error = &message["error"];
        match (message["method"].as_str(), id.is_null()) {
            (Some(method), false) => Some(Self::Request { id, method, params }),
            (Some(method), true) => Some(Self::Notification { method, params }),
            (None, false) => Some(Self::Response {
                id,
                outcome: match error {
                    Value::Null => Ok(&message["result"]),
                    _ => Err(error),
                },
            }),
            (None, true) => None,
        }
    }
}

pub(super) fn build_request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub(super) fn build_notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub(super) fn build_response(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

/// Builds the error response to a request for an unsupported method.
pub(super) fn build_method_not_found_error(id: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Method not found"}})
}

/// Builds the error response to a request that its sender has cancelled.
pub(super) fn build_cancelled_error(id: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32800, "message": "Request cancelled"}})
}

/// Whether `error` is a parse error or an invalid request error, whose response has no id.
pub(super) fn is_parse_error(error: &Value) -> bool {
    matches!(error["code"].as_i64(), Some(-32700 | -32600))
}
