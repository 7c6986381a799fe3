//! The driver and ACP dialect of OpenCode. The plugin in `opencode.js` is its counterpart.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde_json::{Value, json};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::dialect::{AcpInput, Dialect, get_count};
use super::session::AcpSession;
use crate::config::agent::TokenCounts;
use crate::infra::agent::command::run_in_terminal;
use crate::infra::agent::paths::{get_shared_skills_directory, resolve_directory};
use crate::infra::agent::transport::{PendingOutput, ProtocolSession, get_items, get_text};
use crate::infra::agent::{AgentEvent, AgentPaths, Driver, TurnCommand, TurnExit, TurnRequest};
use crate::infra::process::{Command, Environment};

const PLUGIN: &str = include_str!("opencode.js");
const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
/// The `.gitignore` that OpenCode creates in its config directory.
const GITIGNORE_CONTENT: &str =
    "node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore";

pub(crate) async fn run_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let command = match build_acp_command(driver, turn) {
        Ok(command) => command.args(&driver.args),
        Err(turn_exit) => return turn_exit,
    };
    let mut session = AcpSession::new(driver, turn, Box::new(OpenCode::new(turn)));
    match session.run_agent(&command, events, &mut commands).await {
        // Concurrent OpenCode processes race to initialize its database, and all but one exit.
        // The marker file limits the retry to once per task.
        TurnExit::Unusable { reason }
            if !session.has_started()
                && fs::File::create_new(turn.scratch_directory.join("failed-to-start")).is_ok() =>
        {
            TurnExit::Transient { reason }
        }
        turn_exit => turn_exit,
    }
}

fn build_acp_command(driver: &Driver, turn: &TurnRequest) -> Result<Command, TurnExit> {
    let environment = turn.host.get_environment();
    let plugin_path = turn.scratch_directory.join("opencode.js");
    write_startup_files(&plugin_path, environment).map_err(|error| TurnExit::Unusable {
        reason: format!("cannot write the files that OpenCode needs to start: {error}"),
    })?;
    let user_config = environment
        .get(CONFIG_VARIABLE)
        .unwrap_or_default()
        .to_string_lossy();
    let command = build_base_command(driver, turn)
        .args(["acp"])
        .env(
            CONFIG_VARIABLE,
            add_plugin_to_config(&user_config, &plugin_path)?,
        )
        .env("OPENCODE_ENABLE_QUESTION_TOOL", "1")
        // OpenCode also serves its API on a local port, by default without authentication.
        .env("OPENCODE_SERVER_PASSWORD", Uuid::new_v4().to_string());
    // OpenCode installs an npm package before it loads a plugin. Offline, npm retries for over a
    // minute.
    Ok(match environment.get("npm_config_fetch_retries") {
        Some(_) => command,
        None => command.env("npm_config_fetch_retries", "0"),
    })
}

pub(crate) async fn run_interactive_turn(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    mut commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> TurnExit {
    let id = match open_conversation(driver, turn, events, &mut commands).await {
        Ok(id) => id,
        Err(turn_exit) => return turn_exit,
    };
    // `driver.args` is omitted, because it applies to `opencode acp`.
    let command = build_base_command(driver, turn)
        .args([format!("--session={id}")])
        .args(driver.model.iter().map(|model| format!("--model={model}")));
    run_in_terminal(driver.kind, &command, turn, events, commands).await
}

/// Resumes or creates the conversation over ACP and returns its id, because the interactive UI
/// accepts only the id of an existing conversation.
async fn open_conversation(
    driver: &Driver,
    turn: &TurnRequest,
    events: &mpsc::Sender<AgentEvent>,
    commands: &mut mpsc::UnboundedReceiver<TurnCommand>,
) -> Result<String, TurnExit> {
    let command = build_acp_command(driver, turn)?.args(&driver.args);
    let mut session = AcpSession::new(driver, turn, Box::new(OpenCode::new(turn))).without_prompt();
    // `run_agent` closes its command channel, and the interactive UI still needs `commands`.
    let (command_sender, mut session_commands) = mpsc::unbounded_channel();
    let forward_interrupt = async {
        while !matches!(commands.recv().await, Some(TurnCommand::Interrupt) | None) {}
        let _ = command_sender.send(TurnCommand::Interrupt);
        std::future::pending().await
    };
    let turn_exit = tokio::select! {
        turn_exit = session.run_agent(&command, events, &mut session_commands) => turn_exit,
        never = forward_interrupt => never,
    };
    match (turn_exit, session.get_conversation_id()) {
        (TurnExit::Finished { .. }, _) if !session_commands.is_empty() => {
            Err(TurnExit::Interrupted)
        }
        (TurnExit::Finished { .. }, Some(id)) => Ok(id.to_owned()),
        (turn_exit, _) => Err(turn_exit),
    }
}

fn build_base_command(driver: &Driver, turn: &TurnRequest) -> Command {
    driver
        .build_command(turn)
        .env("OPENCODE_DISABLE_AUTOUPDATE", "1")
}

fn write_startup_files(plugin_path: &Path, environment: &Environment) -> io::Result<()> {
    crate::base::fs::write_untrusted_file(plugin_path, PLUGIN)?;
    // OpenCode must create this directory and file at startup, which the sandbox prevents.
    if let Some(config_directory) = resolve_directory(environment, "XDG_CONFIG_HOME", ".config") {
        let config_directory = config_directory.join("opencode");
        let gitignore_path = config_directory.join(".gitignore");
        if !gitignore_path.exists() {
            let _ = fs::create_dir_all(config_directory)
                .and_then(|()| fs::write(gitignore_path, GITIGNORE_CONTENT));
        }
    }
    Ok(())
}

/// Returns `user_config`, the value of `OPENCODE_CONFIG_CONTENT`, with `plugin_path` appended.
pub(crate) fn add_plugin_to_config(
    user_config: &str,
    plugin_path: &Path,
) -> Result<String, TurnExit> {
    let user_config = if user_config.trim().is_empty() {
        "{}"
    } else {
        user_config
    };
    let mut config: serde_json::Map<String, Value> = serde_json::from_str(user_config).map_err(|error| TurnExit::Unusable {
        reason: format!("{CONFIG_VARIABLE} is not a plain JSON object: {error}. Fix it, or move it to a file and set OPENCODE_CONFIG to that path"),
    })?;
    let user_plugins = config.remove("plugin").unwrap_or_default();
    let plugins = get_items(&user_plugins)
        .cloned()
        .chain([json!(plugin_path.to_string_lossy())]);
    config.insert("plugin".into(), plugins.collect());
    Ok(Value::Object(config).to_string())
}

pub(crate) fn find_agent_paths(environment: &Environment) -> Option<AgentPaths> {
    let resolve_xdg_directory = |variable, default| {
        Some(resolve_directory(environment, variable, default)?.join("opencode"))
    };
    let data_directory = resolve_xdg_directory("XDG_DATA_HOME", ".local/share")?;
    let cache_directory = resolve_xdg_directory("XDG_CACHE_HOME", ".cache")?;
    let config_paths = ["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"].map(|name| environment.get(name));
    let skills_directory = environment.get("HOME").map(get_shared_skills_directory);
    Some(AgentPaths {
        external_settings: (config_paths.into_iter().flatten().map(PathBuf::from))
            .chain(resolve_xdg_directory("XDG_CONFIG_HOME", ".config"))
            .chain(skills_directory)
            .collect(),
        settings: vec![
            cache_directory.join("bin"),
            cache_directory.join("packages"),
        ],
        credential_files: vec![
            data_directory.join("auth.json"),
            data_directory.join("mcp-auth.json"),
        ],
        directories: vec![
            data_directory,
            cache_directory,
            resolve_xdg_directory("XDG_STATE_HOME", ".local/state")?,
        ],
        ..AgentPaths::default()
    })
}

/// Translates the extension messages that the plugin sends.
pub(crate) struct OpenCode {
    has_plugin: bool,
    /// The id and accumulated cost of the conversation to resume.
    resumed_conversation: Option<(String, f64)>,
    /// The accumulated cost of the open conversation, in dollars.
    total_usd: f64,
    /// The HTTP status of the latest provider error.
    http_status: Option<u64>,
    skill: Option<String>,
}

impl OpenCode {
    pub(crate) fn new(turn: &TurnRequest) -> Self {
        Self {
            has_plugin: false,
            resumed_conversation: turn.conversation.clone().map(|id| (id, turn.spent_usd)),
            total_usd: 0.0,
            http_status: None,
            skill: turn.skill.clone(),
        }
    }

    fn record_usage(&mut self, step: &Value) -> AcpInput {
        let token_usage = &step["tokens"];
        let cache_usage = &step["tokens"]["cache"];
        // OpenCode reports a cost of 0 for a model with no known price.
        let cost = step["cost"].as_f64().filter(|usd| *usd > 0.0);
        self.total_usd += cost.unwrap_or_default();
        AcpInput::TokenUsage {
            tokens: TokenCounts {
                input: get_count(&token_usage["input"])
                    .saturating_add(get_count(&cache_usage["write"])),
                cached: get_count(&cache_usage["read"]),
                output: get_count(&token_usage["output"])
                    .saturating_add(get_count(&token_usage["reasoning"])),
            },
            usd: cost.map(|_| self.total_usd),
        }
    }

    /// Fails if `commands` lacks the skill, as OpenCode silently drops a prompt with an unknown
    /// command.
    fn detect_missing_skill(&self, commands: &Value) -> Option<TurnExit> {
        let name = self
            .skill
            .as_ref()?
            .trim_start_matches('/')
            .split_whitespace()
            .next()?;
        let is_known = get_items(commands).any(|command| command["name"] == name);
        (!is_known).then(|| TurnExit::Failed {
            reason: format!(
                "OpenCode has no skill or command `/{name}`. Add it, or change `skill`"
            ),
        })
    }
}

impl Dialect for OpenCode {
    fn translate_message(
        &mut self,
        mut message: Value,
        _outbox: &mut PendingOutput,
    ) -> Vec<AcpInput> {
        let params = &message["params"];
        let update = &message["params"]["update"];
        match (
            get_text(&message["method"]),
            get_text(&update["sessionUpdate"]),
        ) {
            ("_cantata/ready", _) => self.has_plugin = true,
            ("_cantata/error", _) => self.http_status = params["status"].as_u64(),
            ("_cantata/used", _) => return vec![self.record_usage(params)],
            ("_cantata/retry", _) => {
                return vec![AcpInput::Retry {
                    attempt: get_count(&params["attempt"]),
                    delay: Duration::from_millis(get_count(&params["wait"])),
                    cause: get_text(&params["message"]).to_owned(),
                }];
            }
            // The total that OpenCode reports omits subagents.
            (_, "usage_update") => return Vec::new(),
            (_, "available_commands_update") => {
                let turn_exit = self.detect_missing_skill(&update["availableCommands"]);
                return turn_exit.map(AcpInput::Exit).into_iter().collect();
            }
            (_, "tool_call_update") if get_count(&update["rawOutput"]["metadata"]["exit"]) > 0 => {
                message["params"]["update"]["status"] = "failed".into();
            }
            ("", _) if message["error"].is_object() => {
                if let Some(status) = self.http_status.take() {
                    message["error"]["code"] = status.into();
                }
            }
            _ => {}
        }
        vec![AcpInput::Message(message)]
    }

    fn handle_session_open(&mut self, conversation: &str) -> Result<(), TurnExit> {
        let resumed_conversation = self
            .resumed_conversation
            .take()
            .filter(|(id, _)| id == conversation);
        self.total_usd = resumed_conversation.map_or(0.0, |(_, usd)| usd);
        self.has_plugin
            .then_some(())
            .ok_or_else(|| TurnExit::Unusable {
                reason: "OpenCode did not load the plugin that makes it request permissions. \
                Run it without `--pure` and OPENCODE_PURE, or update it"
                    .into(),
            })
    }

    /// OpenCode expands shell commands and file references in a command's arguments. `prompt` is
    /// therefore hex-encoded, and the plugin decodes it after that expansion.
    fn format_skill_prompt(&self, skill: &str, prompt: &str) -> String {
        let digits = prompt.bytes().flat_map(|byte| [byte >> 4, byte & 15]);
        let encoded: String = digits
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect();
        format!("{skill} cantata-prompt:{encoded}")
    }
}
