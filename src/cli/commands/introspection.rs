//! `cantata completions`, `man` and `schema`: shell completions, the man page and JSON Schemas.

use std::io;

use clap::{Args, Command, ValueEnum};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use serde_json::json;

use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::config::REPOSITORY_FILE;

#[derive(Args)]
pub(crate) struct CompletionsArgs {
    /// The shell that is to load them
    shell: clap_complete::Shell,
}

#[derive(Args)]
pub(crate) struct SchemaArgs {
    /// The kind of file
    kind: FileKind,
}

#[derive(Clone, Copy, ValueEnum)]
enum FileKind {
    Config,
    Plan,
}

const EXIT_CODES: [(CliExit, &str); 5] = [
    (CliExit::Done, "Done"),
    (
        CliExit::Negative,
        "The answer is no: a task failed, a request was refused, or an answer is missing",
    ),
    (
        CliExit::Error,
        "Bad usage or input, or an error of cantata's",
    ),
    (CliExit::Waiting, "The run waits for your decision"),
    (CliExit::Interrupted, "You pressed Ctrl-C"),
];

const FILES: [(&str, &str); 3] = [
    (REPOSITORY_FILE, "The repository's settings"),
    ("~/.config/cantata/config.toml", "Your own settings"),
    (".git/cantata/", "The journals and logs of runs"),
];

impl CompletionsArgs {
    pub(crate) fn execute_command(self, mut root: Command, console: &Console) -> CliResult {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, "cantata", &mut script);
        let script = String::from_utf8_lossy(&script);
        console.print_result(|| script.to_string(), || json!({ "script": script }));
        Ok(CliExit::Done)
    }
}

impl SchemaArgs {
    pub(crate) fn execute_command(self, console: &Console) -> CliResult {
        let schema = match self.kind {
            FileKind::Config => crate::config::build_config_schema(),
            FileKind::Plan => crate::domain::plan::build_schema(),
        };
        console.print_result(|| format!("{schema:#}"), || schema.clone());
        Ok(CliExit::Done)
    }
}

pub(crate) fn print_man_page(root: &Command, console: &Console) -> CliResult {
    let page = render_man_page(root)?;
    console.print_result(|| page.clone(), || json!({ "page": page }));
    Ok(CliExit::Done)
}

/// Returns the visible subcommands of `parent`, recursively, with inherited arguments hidden.
pub fn list_subcommands(parent: &Command) -> Vec<Command> {
    let is_inherited = |id: &clap::Id| {
        let mut parent_arguments = parent.get_arguments();
        id == "help"
            || parent_arguments.any(|argument| argument.is_global_set() && argument.get_id() == id)
    };
    let visible_commands = parent
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    visible_commands
        .flat_map(|command| {
            let local_command = command.clone().mut_args(|argument| {
                if is_inherited(argument.get_id()) {
                    argument.hide(true)
                } else {
                    argument
                }
            });
            std::iter::once(local_command).chain(list_subcommands(command))
        })
        .collect()
}

/// Renders all commands into a single man page, so that only one file has to be installed.
fn render_man_page(root: &Command) -> io::Result<String> {
    let man = Man::new(root.clone()).manual("User Commands");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    let mut roff = Roff::new();
    let introduction = root.get_after_help().map(ToString::to_string);
    roff.control("SH", ["DESCRIPTION"])
        .text(introduction.map(roman).as_slice());
    roff.to_writer(&mut page)?;
    man.render_options_section(&mut page)?;
    Roff::new()
        .control("SH", ["COMMANDS"])
        .to_writer(&mut page)?;
    for command in list_subcommands(root) {
        write_command(command, &mut page)?;
    }
    let exit_codes = EXIT_CODES.map(|(exit, description)| ((exit as u8).to_string(), description));
    build_definition_list("EXIT STATUS", exit_codes).to_writer(&mut page)?;
    build_definition_list("FILES", FILES).to_writer(&mut page)?;
    Ok(String::from_utf8_lossy(&page).into_owned())
}

fn write_command(mut command: Command, page: &mut Vec<u8>) -> io::Result<()> {
    let usage = command.render_usage().to_string();
    let about = command.get_about().map(|about| roman(format!("{about}.")));
    Roff::new()
        .control(
            "SS",
            [usage
                .trim_start_matches("Usage: ")
                .lines()
                .next()
                .unwrap_or_default()],
        )
        .text(about.as_slice())
        .to_writer(page)?;
    let mut options = Vec::new();
    Man::new(command).render_options_section(&mut options)?;
    let lines = options.split_inclusive(|byte| *byte == b'\n');
    page.extend(lines.filter(|line| !line.starts_with(b".SH")).flatten());
    Ok(())
}

fn build_definition_list<T: Into<String>>(
    title: &str,
    rows: impl IntoIterator<Item = (T, &'static str)>,
) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", [title]);
    for (term, description) in rows {
        roff.control("TP", [])
            .text([bold(term)])
            .text([roman(description)]);
    }
    roff
}
