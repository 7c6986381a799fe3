//! The kinds of agent, and the static properties of each.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// Selects the driver that starts an agent and implements its protocol.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AgentKind {
    Claude,
    Codex,
    Gemini,
    OpenCode,
    Aider,
    /// Any program that implements the Agent Client Protocol.
    Acp,
    /// Any program, run in a pseudo-terminal.
    #[default]
    Command,
}

/// The static properties of one [`AgentKind`]. Its accessors document each field.
struct AgentDescriptor {
    title: &'static str,
    install_hint: &'static str,
    login_hint: &'static str,
    tested_version: &'static str,
    cheap_model: Option<&'static str>,
    reports_cost: bool,
    supports_takeover: bool,
}

impl AgentKind {
    /// The agents that need no config. The first that is installed is the default.
    pub const BUILT_IN: [Self; 5] = [
        Self::Claude,
        Self::Codex,
        Self::Gemini,
        Self::OpenCode,
        Self::Aider,
    ];

    fn get_descriptor(self) -> &'static AgentDescriptor {
        match self {
            Self::Claude => &AgentDescriptor {
                title: "Claude Code",
                install_hint: "Install or update it with `npm install -g @anthropic-ai/claude-code`",
                login_hint: "Run `claude auth login`, or set a valid ANTHROPIC_API_KEY that you \
                             have not rejected in Claude Code",
                tested_version: "2.1.358",
                cheap_model: Some("haiku"),
                reports_cost: true,
                supports_takeover: true,
            },
            Self::Codex => &AgentDescriptor {
                title: "Codex",
                install_hint: "Install or update it with `npm install -g @openai/codex`",
                login_hint: "Run `codex login`, or set a valid key for its provider",
                tested_version: "0.177.4",
                cheap_model: None,
                reports_cost: false,
                supports_takeover: true,
            },
            Self::Gemini => &AgentDescriptor {
                title: "Gemini CLI",
                install_hint: "Install or update it with `npm install -g @google/gemini-cli`",
                login_hint: "Run `gemini` and log in, or set a valid GEMINI_API_KEY",
                tested_version: "0.72.0",
                cheap_model: Some("flash"),
                reports_cost: false,
                supports_takeover: true,
            },
            Self::OpenCode => &AgentDescriptor {
                title: "OpenCode",
                install_hint: "Install or update it with `npm install -g opencode-ai`",
                login_hint: "Run `opencode auth login`, or set a valid key for its provider",
                tested_version: "1.19.5",
                cheap_model: None,
                reports_cost: true,
                supports_takeover: true,
            },
            Self::Aider => &AgentDescriptor {
                title: "Aider",
                install_hint: "Install or update it with `pipx install aider-chat`",
                login_hint: "Set a valid key for its provider, such as OPENAI_API_KEY or \
                             ANTHROPIC_API_KEY",
                tested_version: "0.86.2",
                cheap_model: None,
                reports_cost: true,
                supports_takeover: true,
            },
            Self::Acp | Self::Command => &AgentDescriptor {
                title: "The agent",
                install_hint: "Check the agent's `command` in the config",
                login_hint: "Log in with its own command, or set a valid key",
                tested_version: "",
                cheap_model: None,
                reports_cost: false,
                supports_takeover: false,
            },
        }
    }

    pub fn list_all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    /// Returns the built-in agent named `name`.
    pub fn find_built_in_agent(name: &str) -> Option<Self> {
        Self::BUILT_IN
            .into_iter()
            .find(|kind| kind.get_name() == name)
    }

    /// The name in the config. For a built-in agent it is also the name of the executable.
    pub fn get_name(self) -> &'static str {
        self.into()
    }

    /// The product name, for use at the start of a message.
    pub fn get_title(self) -> &'static str {
        self.get_descriptor().title
    }

    /// The instruction to show when the executable is missing or fails to start.
    pub fn get_install_hint(self) -> &'static str {
        self.get_descriptor().install_hint
    }

    /// The instruction to show when authentication fails.
    pub fn get_login_hint(self) -> &'static str {
        self.get_descriptor().login_hint
    }

    /// The version of a built-in agent that the conformance suite runs. Empty for other kinds.
    pub fn get_tested_version(self) -> &'static str {
        self.get_descriptor().tested_version
    }

    /// Whether turns are displayed as a terminal instead of a transcript.
    pub fn is_in_terminal(self) -> bool {
        self == Self::Command
    }

    /// Whether the user can open the agent's interactive UI on a task's conversation.
    pub fn can_be_taken_over(self) -> bool {
        self.get_descriptor().supports_takeover
    }

    /// The agent's alias for its vendor's small model, if that alias is stable across releases.
    pub fn get_cheap_model(self) -> Option<&'static str> {
        self.get_descriptor().cheap_model
    }

    /// Whether the agent reports its cost in dollars, at least for models with a known price.
    pub fn reports_cost(self) -> bool {
        self.get_descriptor().reports_cost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tested_versions_match_ci_script() {
        let script =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/run")).unwrap();
        for kind in AgentKind::BUILT_IN {
            let pin = format!("{}_version={}", kind.get_name(), kind.get_tested_version());
            assert!(
                script.lines().any(|line| line == pin),
                ".ci/run lacks {pin}"
            );
        }
    }
}
