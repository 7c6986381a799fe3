//! `cantata plugin-hook`, which Claude Code runs before each shell command.

use serde::Deserialize;

use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::plugin::{CommandRules, build_ask_response, requires_confirmation};
use crate::ipc::{ErrorCode, UserError};

/// Commands that make no decision for the user. Any other command requires confirmation.
const ALLOWED_COMMANDS: &[&str] = &[
    "analyze",
    "cleanup",
    "completions",
    "decisions",
    "decompose",
    "demo",
    "detect",
    "doctor",
    "help",
    "image",
    "inbox",
    "logs",
    "man",
    "mcp",
    "pause",
    "plan",
    "questions",
    "schema",
    "specify",
    "status",
    "stop",
];

const REASON: &str =
    "This may open a gate, accept work or change a run in cantata. That is for you to decide.";

#[derive(Deserialize)]
struct Event {
    tool_input: ToolInput,
}

#[derive(Deserialize)]
struct ToolInput {
    #[serde(default)]
    command: String,
}

/// Prints an `ask` decision if the shell command requires confirmation. Otherwise prints nothing,
/// so that the user's own permission rules apply.
pub(crate) fn execute_command(cli: &clap::Command, console: &Console) -> CliResult {
    let event: Event = serde_json::from_reader(std::io::stdin().lock()).map_err(|error| {
        UserError::new(
            ErrorCode::BadInput,
            format!("stdin is not a valid hook event: {error}"),
        )
        .with_hint("Claude Code runs this command, for the plugin")
    })?;

    let names = cli.get_subcommands().map(clap::Command::get_name);
    let restricted_commands: Vec<&str> = names
        .filter(|name| !ALLOWED_COMMANDS.contains(name))
        .collect();
    let rules = CommandRules {
        is_allowed: &|words| is_allowed_invocation(cli.clone(), words),
        restricted_commands: &restricted_commands,
    };
    if requires_confirmation(&event.tool_input.command, &rules) {
        let reply = build_ask_response(REASON);
        console.print_result(|| reply.to_string(), || reply.clone());
    }
    Ok(CliExit::Done)
}

fn is_allowed_invocation(cli: clap::Command, words: &[String]) -> bool {
    let matches = match cli.try_get_matches_from(words) {
        Ok(matches) => matches,
        // clap prints only the help and the version to stdout.
        Err(error) => return !error.use_stderr(),
    };
    match matches.subcommand() {
        Some(("run", run)) => run.get_flag("propose"),
        Some(("checklist", arguments)) => {
            matches!(arguments.subcommand_name(), None | Some("status" | "list"))
        }
        Some(("review", arguments)) => {
            !arguments.get_flag("send") && !arguments.contains_id("seen")
        }
        Some((name, _)) => ALLOWED_COMMANDS.contains(&name),
        None => false,
    }
}
