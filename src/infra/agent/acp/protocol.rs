//! Converts between JSON values and the types of `agent-client-protocol-schema`.
//!
//! Outgoing messages are serialized from those types. Incoming messages are parsed one field at a
//! time, because agents omit required fields and one invalid field must not discard a message.

use agent_client_protocol_schema::v1::{
    PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse,
    SelectedPermissionOutcome, ToolKind,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::infra::agent::rpc;
use crate::infra::agent::transport::get_items;

/// Returns `None` if `field` is missing or is not a valid `T`.
pub(super) fn parse_field<'a, T: Deserialize<'a>>(field: &'a Value) -> Option<T> {
    T::deserialize(field).ok()
}

/// Returns the kind of the tool call `call`, or `Other` if it is missing or unknown.
pub(super) fn get_tool_kind(call: &Value) -> ToolKind {
    parse_field(&call["kind"]).unwrap_or_default()
}

/// Answers permission request `id` with the entry of `options` that has `kind`. If there is none,
/// the request is cancelled, because an option of another kind would persist beyond the call.
pub(super) fn build_selected_response(
    id: &Value,
    options: &Value,
    kind: PermissionOptionKind,
) -> Value {
    let option = get_items(options).find(|option| parse_field(&option["kind"]) == Some(kind));
    match option.and_then(|option| parse_field::<String>(&option["optionId"])) {
        Some(option_id) => {
            let selected = SelectedPermissionOutcome::new(option_id);
            build_permission_response(id, RequestPermissionOutcome::Selected(selected))
        }
        None => build_cancelled_response(id),
    }
}

pub(super) fn build_cancelled_response(id: &Value) -> Value {
    build_permission_response(id, RequestPermissionOutcome::Cancelled)
}

fn build_permission_response(id: &Value, outcome: RequestPermissionOutcome) -> Value {
    rpc::build_response(id, json!(RequestPermissionResponse::new(outcome)))
}
