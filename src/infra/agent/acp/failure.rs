//! Classifies ACP results and errors as a `TurnExit`. Only an authentication error is recognized by
//! its protocol code; other errors are classified by HTTP status or message text.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use agent_client_protocol_schema::v1::StopReason;
use serde_json::Value;

use super::protocol::parse_field;
use crate::base::text::{format_duration, to_single_line, truncate_to_width};
use crate::config::agent::AgentKind;
use crate::infra::agent::transport::get_text;
use crate::infra::agent::{Driver, TurnExit};
use crate::infra::http::{StatusClass, classify_status};

const AUTH_REQUIRED: i64 = -32000;
/// A longer retry delay is treated as a usage limit.
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);
/// After this many failed requests the turn ends, and the engine retries instead of the agent.
const MAX_ATTEMPTS: u64 = 3;

const AUTH_PHRASES: [&str; 5] = [
    "unauthorized",
    "unauthenticated",
    "authentication",
    "api key",
    "api_key_invalid",
];
const USAGE_LIMIT_PHRASES: [&str; 8] = [
    "usage limit",
    "usage_limit",
    "quota will reset",
    "daily quota",
    "perday",
    "exceeded your current quota",
    "insufficient_quota",
    "spending cap",
];
const TRANSIENT_PHRASES: [&str; 9] = [
    "rate limit",
    "too many requests",
    "overloaded",
    "unavailable",
    "timed out",
    "timeout",
    "fetch failed",
    "connect",
    "network",
];

pub(super) fn classify_prompt_result(
    kind: AgentKind,
    outcome: Result<&Value, &Value>,
    summary: String,
) -> TurnExit {
    let build_failure = |reason: &str| TurnExit::Failed {
        reason: format!("{} stopped: {reason}", kind.get_title()),
    };
    match outcome.map(|result| parse_field(&result["stopReason"])) {
        Ok(Some(StopReason::MaxTokens)) => build_failure("it reached its token limit"),
        Ok(Some(StopReason::MaxTurnRequests)) => {
            build_failure("it reached its request limit, or detected a loop")
        }
        Ok(Some(StopReason::Refusal)) => build_failure("the model refused"),
        Ok(Some(StopReason::Cancelled)) => build_failure("it cancelled the prompt"),
        Ok(_) => TurnExit::Finished { summary },
        Err(error) => {
            classify_error(kind, error).unwrap_or_else(|| build_failure(&format_error(error)))
        }
    }
}

pub(super) fn classify_start_error(kind: AgentKind, error: &Value) -> TurnExit {
    classify_error(kind, error).unwrap_or_else(|| TurnExit::Unusable {
        reason: format!(
            "{} cannot open a conversation: {}. {}",
            kind.get_title(),
            format_error(error),
            kind.get_install_hint()
        ),
    })
}

pub(super) fn build_version_error(kind: AgentKind, actual: &Value, expected: u16) -> TurnExit {
    TurnExit::Unusable {
        reason: format!(
            "{} implements version {actual} of the Agent Client Protocol, not {expected}. {}",
            kind.get_title(),
            kind.get_install_hint()
        ),
    }
}

pub(super) fn build_model_error(driver: &Driver, error: &Value) -> TurnExit {
    TurnExit::Unusable {
        reason: format!(
            "{} does not accept the model `{}`: {}. Change `model`, or omit it",
            driver.kind.get_title(),
            driver.model.as_deref().unwrap_or_default(),
            format_error(error)
        ),
    }
}

/// Returns a notice if the agent's retry should be awaited, or else the exit of the turn.
pub(super) fn classify_retry(
    attempt: u64,
    delay: Duration,
    cause: &str,
) -> Result<String, TurnExit> {
    let reason = extract_message(cause);
    if delay > MAX_RETRY_DELAY {
        let resets_at = compute_reset_time(delay);
        Err(TurnExit::Limited { reason, resets_at })
    } else if attempt < MAX_ATTEMPTS {
        let delay = format_duration(delay.as_millis() as u64);
        Ok(format!(
            "The model cannot be reached ({reason}). Retry {attempt} in {delay}."
        ))
    } else {
        Err(detect_usage_limit(cause, &reason).unwrap_or(TurnExit::Transient { reason }))
    }
}

fn classify_error(kind: AgentKind, error: &Value) -> Option<TurnExit> {
    let message = format!("{} {}", get_text(&error["message"]), error["data"]);
    let reason = format_error(error);
    if let Some(turn_exit) = detect_usage_limit(&message, &reason) {
        return Some(turn_exit);
    }
    let status_class = match error["code"].as_i64() {
        Some(AUTH_REQUIRED) => Some(StatusClass::Unauthorized),
        code => code.and_then(classify_status),
    };
    match status_class {
        Some(StatusClass::Transient) => Some(TurnExit::Transient { reason }),
        Some(StatusClass::Unauthorized) => Some(TurnExit::from_login_failure(kind, &reason)),
        Some(StatusClass::Rejected) => Some(TurnExit::Unusable {
            reason: format!(
                "The provider rejected {}'s request: {reason}. Check its account and model",
                kind.get_title()
            ),
        }),
        _ if contains_any_phrase(&message, &AUTH_PHRASES) => {
            Some(TurnExit::from_login_failure(kind, &reason))
        }
        _ => contains_any_phrase(&message, &TRANSIENT_PHRASES)
            .then_some(TurnExit::Transient { reason }),
    }
}

fn detect_usage_limit(message: &str, reason: &str) -> Option<TurnExit> {
    contains_any_phrase(message, &USAGE_LIMIT_PHRASES).then(|| TurnExit::Limited {
        reason: reason.to_owned(),
        resets_at: parse_reset_delay(message).and_then(compute_reset_time),
    })
}

fn contains_any_phrase(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

/// Parses the delay in a phrase such as `reset after 2h3m4s` or `retry in 51.2s`.
fn parse_reset_delay(message: &str) -> Option<Duration> {
    let phrases = ["reset after ", "retry in ", "retry after "];
    let (_, rest) = phrases
        .iter()
        .find_map(|phrase| message.split_once(phrase))?;
    let parts = rest
        .split_whitespace()
        .next()?
        .split_inclusive(['h', 'm', 's']);
    let seconds = parts.map_while(|part| {
        let units = [('h', 3600.0), ('m', 60.0), ('s', 1.0)];
        units.iter().find_map(|(unit, unit_seconds)| {
            Some(part.strip_suffix(*unit)?.parse::<f64>().ok()? * unit_seconds)
        })
    });
    Duration::try_from_secs_f64(seconds.sum())
        .ok()
        .filter(|delay| !delay.is_zero())
}

fn compute_reset_time(delay: Duration) -> Option<u64> {
    let reset_time = SystemTime::now().checked_add(delay)?;
    Some(reset_time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

fn format_error(error: &Value) -> String {
    extract_message(
        error["data"]["details"]
            .as_str()
            .unwrap_or(get_text(&error["message"])),
    )
}

/// Returns `message` on one line. If it is a JSON error body, extracts `error.message` first.
fn extract_message(message: &str) -> String {
    let body: Value = serde_json::from_str(message).unwrap_or_default();
    let message = body["error"]["message"].as_str().unwrap_or(message);
    truncate_to_width(
        to_single_line(message.trim_start_matches("Internal error: ")).trim_end_matches('.'),
        400,
    )
}
