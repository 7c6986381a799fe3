//! Resolves a call of a task runner or script to the commands that it runs.

mod cargo_hack;
mod golangci;
mod makefile;
mod nox;
mod package_scripts;
mod pre_commit;
mod scripts;
mod task_files;
mod tox;

use super::lexer::split_arguments;
use super::shell::{Command, Shell};
use crate::infra::detect::profile::DetectedService;
use crate::infra::detect::scan::FileTree;

/// How a command relates to the commands that it expands to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// The command is kept, unless one of its expanded commands cannot run verbatim.
    Wrapper,
    /// Like `Wrapper`, and the command installs its own dependencies, as tox does.
    Isolated,
    /// The expanded commands are preferred, since the runner may not be installed.
    OptionalRunner,
    /// The expanded commands always replace the command.
    Replaced,
    /// The command rewrites files, and the expanded commands are its read-only form.
    Fixer,
    /// The expanded commands run in addition to the command.
    Hooks,
}

pub(super) struct Expansion {
    pub style: Style,
    /// The names of the tasks that were called.
    pub names: Vec<String>,
    pub commands: Vec<Command>,
}

impl Expansion {
    pub(super) fn new(style: Style, names: Vec<String>, commands: Vec<Command>) -> Self {
        Self {
            style,
            names,
            commands,
        }
    }
}

/// A simple command, and the repository that defines what it calls.
pub(super) struct Call<'a> {
    pub tree: &'a FileTree,
    pub services: &'a [DetectedService],
    pub command: &'a Command,
    /// The command's text without launchers.
    pub tool: &'a str,
}

impl Call<'_> {
    pub(super) fn expand_call(&self) -> Option<Expansion> {
        let words = split_arguments(self.tool);
        let (program, arguments) = words.split_first()?;
        match program.as_str() {
            "npm" | "pnpm" | "yarn" | "bun" => {
                package_scripts::expand_manager(self, program, arguments)
            }
            "node"
                if arguments
                    .first()
                    .is_some_and(|argument| argument == "--run") =>
            {
                package_scripts::expand_manager(self, "npm", arguments)
            }
            "turbo" | "nx" | "lerna" | "run-s" | "run-p" | "npm-run-all" | "npm-run-all2"
            | "concurrently" => Some(package_scripts::expand_orchestrator(
                self, program, arguments,
            )),
            "make" | "gmake" => makefile::expand_targets(self, arguments),
            "just" | "task" | "poe" | "pdm" | "hatch" | "composer" | "mise" => {
                task_files::expand_tasks(self, program, arguments)
            }
            "cargo" => cargo_hack::expand_feature_sets(self, arguments),
            "golangci-lint" if arguments.first()? == "run" => Some(golangci::expand_linters(self)),
            "tox" => tox::expand_environments(self, arguments),
            "nox" => nox::expand_sessions(self, arguments),
            "pre-commit" | "pre_commit" | "prek" => pre_commit::expand_hooks(self, arguments),
            _ => scripts::expand_script(self, &words),
        }
    }

    /// Returns the commands of `script` in `directory`, with this command's environment.
    fn interpret_script(&self, script: &str, directory: &str) -> Vec<Command> {
        Shell::new(directory, &self.command.environment).interpret_script(script)
    }

    /// Returns a command that runs `tool`, keeping a `uv run` or `poetry run` launcher prefix.
    fn replace_tool(&self, tool: &str) -> Command {
        let launcher = self
            .command
            .text
            .strip_suffix(self.tool)
            .unwrap_or_default();
        let is_project_launcher = ["uv run ", "poetry run "]
            .iter()
            .any(|prefix| launcher.starts_with(prefix));
        let launcher = if is_project_launcher { launcher } else { "" };
        self.command.with_text(format!("{launcher}{tool}"))
    }
}
