//! Classifies Codex errors as a `TurnExit`.

use serde_json::Value;

use crate::base::text::{to_single_line, truncate_to_width};
use crate::config::agent::AgentKind;
use crate::infra::agent::TurnExit;
use crate::infra::agent::transport::get_text;
use crate::infra::http::{StatusClass, classify_status};

/// Classifies the `error` of a turn. `resets_at` is used if it is a usage limit.
pub(super) fn classify_error(error: &Value, resets_at: Option<u64>) -> TurnExit {
    let reason = format_error(error);
    // `codexErrorInfo` is a string, or an object for a connection failure.
    let error_info = &error["codexErrorInfo"];
    let http_status = get_http_status(error);
    match (get_text(error_info), http_status.and_then(classify_status)) {
        ("usageLimitExceeded", _) => TurnExit::Limited { reason, resets_at },
        ("unauthorized", _) | (_, Some(StatusClass::Unauthorized)) => {
            TurnExit::from_login_failure(AgentKind::Codex, &reason)
        }
        _ if reason.starts_with("Missing environment variable") => {
            TurnExit::from_login_failure(AgentKind::Codex, &reason)
        }
        (name, _) if name.ends_with("SpendLimitExceeded") => build_rejection_error(&reason),
        ("modelNotFound", _) | (_, Some(StatusClass::Rejected)) => build_rejection_error(&reason),
        (
            "rateLimitExceeded"
            | "serverOverloaded"
            | "internalServerError"
            | "flexUnavailable"
            | "policyCapacityUnavailable",
            _,
        )
        | (_, Some(StatusClass::Transient)) => TurnExit::Transient { reason },
        _ if http_status.is_none()
            && (error_info.is_object() || reason.starts_with("stream disconnected")) =>
        {
            TurnExit::Transient { reason }
        }
        _ => TurnExit::Failed { reason },
    }
}

/// Returns the HTTP status in `error`, if any.
pub(super) fn get_http_status(error: &Value) -> Option<u64> {
    error["codexErrorInfo"].as_object()?.values().next()?["httpStatusCode"].as_u64()
}

/// Formats `error` on one line. During retries, `message` contains only the attempt count.
pub(super) fn format_error(error: &Value) -> String {
    let details = error["additionalDetails"].as_str();
    truncate_to_width(
        &to_single_line(details.unwrap_or(get_text(&error["message"]))),
        400,
    )
}

/// Returns the latest reset time of the exhausted windows in `limits`, in Unix seconds.
pub(super) fn get_reset_time(limits: &Value) -> Option<u64> {
    [&limits["primary"], &limits["secondary"]]
        .into_iter()
        .filter(|window| window["usedPercent"].as_f64() >= Some(100.0))
        .filter_map(|window| window["resetsAt"].as_u64())
        .max()
}

fn build_rejection_error(cause: &str) -> TurnExit {
    TurnExit::Unusable {
        reason: format!(
            "The provider rejected Codex's request: {cause}. Run `codex` and check its account and model"
        ),
    }
}
