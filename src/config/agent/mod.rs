//! Agent profiles, roles, and the selection of an agent for a role or a task.

mod kind;
mod usage;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

pub use kind::AgentKind;
pub use usage::{Price, TokenCounts, Usage, format_token_count, parse_token_count};

/// The purpose of an agent's turn.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Implement,
    Repair,
    Resolve,
    Specify,
    Plan,
    Review,
    /// Answers other agents' questions on behalf of the user.
    Answer,
    Document,
}

impl Role {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.as_array().unwrap();

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The first recovery action for a stalled agent.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StallAction {
    #[default]
    Restart,
    Reassign,
    Split,
    Ask,
    Abort,
}

/// The content of an `[agents.NAME]` config table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentProfile {
    pub kind: AgentKind,
    /// The executable and its leading arguments. Empty to use a built-in agent's default
    /// executable.
    pub command: Vec<String>,
    pub model: Option<String>,
    /// Arguments appended after those that the driver adds.
    pub args: Vec<String>,
    /// Overrides any cost that the agent reports.
    pub price: Option<Price>,
    /// The agent that receives this agent's tasks when this agent reaches its usage limit or
    /// stalls.
    pub fallback: Option<String>,
}

/// The agent settings of a role or a task. Omitted fields are inherited from the parent level.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSelection {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// A skill or slash command that is prepended to the prompt, such as `/code-assist`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
}

impl AgentSelection {
    /// Fills the omitted fields from `parent`. `model`, `args` and `skill` are specific to an
    /// agent, so they are not inherited if `parent` selects a different agent.
    pub fn inherit_fields(&self, parent: &Self) -> Self {
        if self.agent.is_some() && self.agent != parent.agent {
            return self.clone();
        }
        Self {
            agent: parent.agent.clone(),
            model: self.model.clone().or_else(|| parent.model.clone()),
            args: [&parent.args[..], &self.args].concat(),
            skill: self.skill.clone().or_else(|| parent.skill.clone()),
        }
    }
}

/// Normalizes `skill` to `/name`, replacing any leading `/` or `$`.
pub fn to_slash_command(skill: &str) -> String {
    format!(
        "/{}",
        crate::base::text::to_single_line(skill).trim_start_matches(['/', '$'])
    )
}

/// The paths and environment variables that the `[sandbox]` config table allows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxAllowlist {
    /// Paths that are absolute or start with `~`.
    pub writable: Vec<String>,
    pub readable: Vec<String>,
    /// Environment variable patterns, in which `*` matches any text.
    pub variables: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn model_is_not_inherited_across_agents() {
        let build_selection = |agent: Option<&str>, model: Option<&str>| AgentSelection {
            agent: agent.map(Into::into),
            model: model.map(Into::into),
            ..AgentSelection::default()
        };
        let role = build_selection(Some("claude"), Some("opus"));
        assert_eq!(build_selection(None, None).inherit_fields(&role), role);
        assert_eq!(
            build_selection(Some("claude"), None).inherit_fields(&role),
            role
        );
        assert_eq!(
            build_selection(Some("codex"), None)
                .inherit_fields(&role)
                .model,
            None
        );
        assert_eq!(
            build_selection(None, Some("haiku")).inherit_fields(&role),
            build_selection(Some("claude"), Some("haiku"))
        );
    }
}
