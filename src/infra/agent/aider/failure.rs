//! Classifies provider errors, which Aider prints as `litellm.NAME: message`.

use crate::base::text::{to_single_line, truncate_to_width};
use crate::config::agent::AgentKind;
use crate::infra::agent::TurnExit;

/// Phrases that indicate a usage limit, as opposed to a short rate limit.
const USAGE_LIMIT_PHRASES: [&str; 4] = [
    "usage limit",
    "usage_limit",
    "insufficient_quota",
    "exceeded your current quota",
];

/// Classifies the output of a model call. Returns `None` if `output` is not a LiteLLM error.
pub(super) fn classify_error(output: &str) -> Option<TurnExit> {
    let (error_name, message) = output.strip_prefix("litellm.")?.split_once(": ")?;
    let reason = truncate_to_width(
        &to_single_line(message.lines().next().unwrap_or_default()),
        400,
    );
    let message = message.to_lowercase();
    Some(match error_name {
        "AuthenticationError" => TurnExit::from_login_failure(AgentKind::Aider, &reason),
        _ if USAGE_LIMIT_PHRASES
            .iter()
            .any(|phrase| message.contains(phrase)) =>
        {
            TurnExit::Limited {
                reason,
                resets_at: None,
            }
        }
        _ if message.contains("api_key client option") => {
            TurnExit::from_login_failure(AgentKind::Aider, &reason)
        }
        _ if matches!(error_name, "NotFoundError" | "PermissionDeniedError")
            || message.contains("provider not provided") =>
        {
            TurnExit::Unusable {
                reason: format!(
                    "The provider rejected Aider's request: {reason}. Check its account and `model`"
                ),
            }
        }
        "BadRequestError" | "ContentPolicyViolationError" | "UnsupportedParamsError" => {
            TurnExit::Failed { reason }
        }
        _ => TurnExit::Transient { reason },
    })
}
