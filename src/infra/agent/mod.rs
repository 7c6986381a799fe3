//! Agent drivers. Each converts one agent's protocol to a stream of [`AgentEvent`]s.

mod acp;
mod aider;
mod background;
mod claude;
mod codex;
mod command;
mod descriptor;
mod line_reader;
mod paths;
mod policy;
mod rpc;
#[cfg(test)]
mod tests;
mod transport;
mod unattended;
mod write_policy;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::base::transcript::TranscriptEntry;
use crate::config::agent::{AgentKind, AgentProfile, Role, TokenCounts};
use crate::infra::process::{Command, Environment, ProcessSpawner, PtyInput};
pub use claude::{describe_credential as describe_claude_credential, query_claude};
use descriptor::get_descriptor;
pub use paths::AgentPaths;
pub use policy::PermissionPolicy;
pub use unattended::run_unattended_turn;
pub use write_policy::WriteFilter;

const NEW_CONVERSATION_NOTICE: &str = "The conversation cannot be resumed, so a new one starts.";

/// Runs one turn of an agent. All processes of the turn have exited when it returns.
///
/// The receiver of `events` must be drained concurrently, or dropped. Closing `commands` interrupts
/// the turn. Requests still pending at the end expire without an [`AgentEvent::Withdrawn`].
pub async fn run_turn(
    driver: &Driver,
    turn: TurnRequest,
    events: mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    (get_descriptor(driver.kind).run_turn)(driver, &turn, &events, commands).await
}

/// Like [`run_turn`], but runs the agent's interactive UI on `turn.conversation` in a terminal. No
/// prompt is sent, and the turn ends when that program exits.
pub async fn run_interactive_turn(
    driver: &Driver,
    turn: TurnRequest,
    events: mpsc::Sender<AgentEvent>,
    commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    match get_descriptor(driver.kind).run_interactive {
        Some(run_interactive) => run_interactive(driver, &turn, &events, commands).await,
        None => TurnExit::Unusable {
            reason: "it has no interface of its own to take over".into(),
        },
    }
}

/// Returns the default agent: the custom agent in `agents` if there is exactly one, or else the
/// first installed built-in agent.
pub fn find_default_agent(
    agents: &BTreeMap<String, AgentProfile>,
    host: &ProcessSpawner,
) -> Option<String> {
    let mut custom_names = agents
        .keys()
        .filter(|name| AgentKind::find_built_in_agent(name).is_none());
    let is_installed = |name: &&str| {
        agents
            .get(*name)
            .is_some_and(|agent| !agent.command.is_empty())
            || host.find_program(name).is_some()
    };
    match (custom_names.next(), custom_names.next()) {
        (Some(custom_name), None) => Some(custom_name.clone()),
        _ => AgentKind::BUILT_IN
            .map(AgentKind::get_name)
            .into_iter()
            .find(is_installed)
            .map(str::to_owned),
    }
}

/// Returns the paths outside the worktree that an agent of `kind` uses in `environment`.
pub fn get_agent_paths(kind: AgentKind, environment: &Environment) -> AgentPaths {
    (get_descriptor(kind).find_paths)(environment).unwrap_or_default()
}

/// The kind and command line of an agent. Its `Debug` output is part of the LLM cache key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    pub kind: AgentKind,
    pub program: PathBuf,
    /// Arguments inserted before those that the driver adds, as in `npx -y PACKAGE`.
    pub leading: Vec<String>,
    pub model: Option<String>,
    /// Arguments appended after those that the driver adds.
    pub args: Vec<String>,
}

impl Driver {
    /// Whether the shared prompt goes into the agent's system prompt. Claude Code caches that
    /// across conversations, and no part of a user message; it accepts only one addition to it.
    pub fn accepts_system_prompt(&self) -> bool {
        let mut arguments = self.leading.iter().chain(&self.args);
        self.kind == AgentKind::Claude
            && !arguments.any(|argument| argument.starts_with("--append-system-prompt"))
    }

    /// Builds the command for `program` and `leading`, with the directory and environment of
    /// `turn`.
    fn build_command(&self, turn: &TurnRequest) -> Command {
        let command = Command::new(&self.program, &turn.dir).args(&self.leading);
        turn.env
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value))
    }
}

/// The inputs of one agent turn.
#[derive(Clone)]
pub struct TurnRequest {
    /// Spawns the agent's processes, in the sandbox if there is one.
    pub host: ProcessSpawner,
    pub dir: PathBuf,
    /// A directory outside the worktree for the driver's files. It exists for the task's lifetime.
    pub scratch_directory: PathBuf,
    pub prompt: String,
    /// The file outside the worktree that contains `prompt`.
    pub prompt_file: PathBuf,
    /// The file with the prompt that all tasks share, if [`Driver::accepts_system_prompt`].
    pub system_prompt_file: Option<PathBuf>,
    /// A skill or slash command, with its slash, that is invoked at the start of a new
    /// conversation.
    pub skill: Option<String>,
    pub env: Vec<(String, String)>,
    /// The id of the conversation to resume.
    pub conversation: Option<String>,
    /// The cost of `conversation` before this turn, in dollars.
    pub spent_usd: f64,
    /// The prompt to send instead of `prompt` if `conversation` cannot be resumed.
    pub full_prompt: String,
    pub policy: PermissionPolicy,
    /// The cost limit of this turn in dollars, excluding `spent_usd`.
    pub budget_usd: Option<f64>,
    /// Whether the run has a budget, in which case the engine answers each
    /// [`AgentEvent::Checkpoint`].
    pub has_budget: bool,
    /// The interval between CPU usage samples of a terminal program or a background command.
    pub cpu_sample_interval: Option<Duration>,
    /// The timeout for the background commands of an idle agent.
    pub background_timeout: Option<Duration>,
    /// Columns and rows, for an agent in a terminal.
    pub terminal_size: (u16, u16),
}

impl TurnRequest {
    /// Creates a first turn whose policy allows only reading and editing in `dir`.
    pub fn new(
        host: ProcessSpawner,
        dir: PathBuf,
        scratch_directory: PathBuf,
        prompt: String,
    ) -> Self {
        Self {
            host,
            dir,
            prompt_file: scratch_directory.join("prompt.md"),
            scratch_directory,
            full_prompt: prompt.clone(),
            prompt,
            system_prompt_file: None,
            skill: None,
            env: Vec::new(),
            conversation: None,
            spent_usd: 0.0,
            policy: PermissionPolicy::default(),
            budget_usd: None,
            has_budget: false,
            cpu_sample_interval: None,
            background_timeout: None,
            terminal_size: (80, 24),
        }
    }

    /// Sets `CANTATA_ROLE` to `role`, and `CANTATA_OUTPUT_FILE` to `output_file` if there is one.
    pub fn with_role(mut self, role: Role, output_file: Option<&Path>) -> Self {
        self.env.push(("CANTATA_ROLE".into(), role.as_str().into()));
        if let Some(path) = output_file {
            self.env
                .push(("CANTATA_OUTPUT_FILE".into(), path.display().to_string()));
        }
        self
    }
}

/// A command sent to a running turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnCommand {
    Reply {
        request: String,
        reply: UserReply,
    },
    /// A user message. The turn does not end until the agent has responded to it.
    Message(String),
    Interrupt,
}

/// The user's reply to a permission request or a question. Only `Allow` grants a permission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UserReply {
    Allow,
    Deny(String),
    Answer(String),
}

#[derive(Clone, Debug)]
pub enum AgentEvent {
    /// The conversation id. It is sent before the model is called, and differs from the requested
    /// id if that could not be resumed.
    Conversation(String),
    /// The first event of an agent in a terminal.
    Terminal(PtyInput),
    /// Bytes from that terminal.
    Output(Vec<u8>),
    Entry(TranscriptEntry),
    Permission {
        request: String,
        text: String,
    },
    Question {
        request: String,
        text: String,
        options: Vec<String>,
    },
    /// The agent has cancelled `request`.
    Withdrawn {
        request: String,
    },
    /// The total cost of the conversation, including earlier turns.
    Cost {
        usd: f64,
    },
    /// The tokens used since the previous such event. It is sent as early as possible, since the
    /// budget is enforced from it. `priced` is whether a `Cost` event includes these tokens.
    TokenUsage {
        tokens: TokenCounts,
        priced: bool,
    },
    /// The agent blocks until a [`UserReply::Allow`] confirms that the reported usage is within
    /// budget.
    Checkpoint {
        request: String,
    },
    /// The background tasks that the turn now waits for, or `None` if it no longer does.
    Waiting(Option<String>),
    /// Activity that produces no transcript entry, such as a response chunk. One event per second
    /// suffices.
    Heartbeat,
}

/// The reason that a turn ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnExit {
    /// The agent completed the turn. `summary` is its last message, or empty.
    Finished {
        summary: String,
    },
    /// The agent was waiting for a background command when that timed out.
    Unfinished {
        reason: String,
    },
    /// A failed attempt.
    Failed {
        reason: String,
    },
    /// A retryable failure, such as an overloaded provider, a network error or a crash.
    Transient {
        reason: String,
    },
    /// The provider's usage limit is reached until `resets_at`, in Unix seconds.
    Limited {
        reason: String,
        resets_at: Option<u64>,
    },
    OverBudget,
    /// The agent cannot run until the user fixes the problem in `reason`.
    Unusable {
        reason: String,
    },
    Interrupted,
}

impl TurnExit {
    /// The exit of a turn in which the agent of `kind` failed to authenticate because of `cause`.
    fn from_login_failure(kind: AgentKind, cause: &str) -> Self {
        Self::Unusable {
            reason: format!(
                "{} cannot sign in: {cause}. {}",
                kind.get_title(),
                kind.get_login_hint()
            ),
        }
    }

    fn from_spawn_error(command: &Command, error: &io::Error, install_hint: &str) -> Self {
        let reason = format!("cannot start {}: {error}", command.program.display());
        match error.raw_os_error() {
            Some(libc::ETXTBSY | libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
                Self::Transient { reason }
            }
            _ => Self::Unusable {
                reason: format!("{reason}. {install_hint}"),
            },
        }
    }
}
