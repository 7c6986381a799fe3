//! Classifies Claude Code results as a `TurnExit`.

use serde_json::Value;

use crate::base::text::{to_single_line, truncate_to_width};
use crate::config::agent::AgentKind;
use crate::infra::agent::TurnExit;
use crate::infra::agent::transport::{get_items, get_text};
use crate::infra::http::{StatusClass, classify_status};

/// Classifies a `result`. `error_kind` identifies the preceding provider error, or is empty.
pub(super) fn classify_result(
    result: &Value,
    error_kind: &str,
    resets_at: Option<u64>,
) -> TurnExit {
    if result["subtype"] == "success" && result["is_error"] != true {
        return TurnExit::Finished {
            summary: get_text(&result["result"]).to_owned(),
        };
    }
    if result["subtype"] == "error_max_budget_usd" {
        return TurnExit::OverBudget;
    }
    let messages: Vec<&str> = get_items(&result["errors"])
        .chain([&result["result"]])
        .map(get_text)
        .collect();
    let reason = truncate_to_width(&to_single_line(&messages.join(" ")), 400);
    let status = result["api_error_status"].as_u64();
    // The monthly limit of an API key is an HTTP 400 that only its message identifies.
    let is_usage_limit = result["api_error"] == "usage_limit_reached"
        || status == Some(429) && resets_at.is_some()
        || status == Some(400) && reason.contains("usage limit");
    match (error_kind, status.and_then(classify_status)) {
        _ if is_usage_limit => TurnExit::Limited { reason, resets_at },
        ("authentication_failed", _) | (_, Some(StatusClass::Unauthorized)) => {
            TurnExit::from_login_failure(AgentKind::Claude, &reason)
        }
        ("billing_error", _) | (_, Some(StatusClass::Rejected)) => TurnExit::Unusable {
            reason: format!(
                "The provider rejected Claude Code's request: {reason}. Run `claude` and check its account and model"
            ),
        },
        (_, Some(StatusClass::Transient)) => TurnExit::Transient { reason },
        ("server_error" | "overloaded" | "unknown", _) if status.is_none() => {
            TurnExit::Transient { reason }
        }
        _ if result["startup_failure_reason"].is_string() => TurnExit::Unusable {
            reason: format!("Claude Code cannot start: {reason}. Run `claude` to fix it"),
        },
        _ => TurnExit::Failed { reason },
    }
}

/// Returns an error exit if `skill` is not in `commands`. A plugin's command is listed as
/// `plugin:name`, and also matches `name`.
pub(super) fn detect_missing_skill<'a>(
    skill: &str,
    mut commands: impl Iterator<Item = &'a str>,
) -> Option<TurnExit> {
    let name = skill.trim_start_matches('/').split_whitespace().next()?;
    let is_known =
        commands.any(|command| command == name || command.rsplit(':').next() == Some(name));
    (!is_known).then(|| TurnExit::Unusable {
        reason: format!("Claude Code has no skill or command /{name}. Install it, or change `skill` in the config or plan"),
    })
}
