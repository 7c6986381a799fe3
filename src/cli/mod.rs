//! The command line: parses the arguments and dispatches to a module of `commands`.

mod args;
mod commands;
pub mod demo;
mod error;
mod input;
mod mcp;
mod output;
pub mod plugin;
mod ui;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::client::questions::Form;

use crate::ipc::{BlockedAttempt, ErrorCode, UserError};
use args::{Options, RunName, TaskName};
pub use commands::introspection::list_subcommands;
use error::CliResult;
use output::console::Console;
use workspace::find_current_workspace;

/// Build a feature with coding agents: in parallel, checked, and with nothing lost.
#[derive(Parser)]
#[command(
    name = "cantata",
    version,
    after_help = "With no command, cantata opens the cockpit. New here? `cantata demo` shows a whole run in a few seconds."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Build a feature in a sample repository, with a scripted agent
    Demo(commands::demo::DemoArgs),
    /// Show how a project is installed, built and tested
    Detect(commands::detect::DetectArgs),
    /// Build a container image of each service, or the one that agents work in
    Image(Box<commands::image::ImageArgs>),
    /// Write a config from what is detected
    Init(commands::init::InitArgs),
    /// Check that git, the agents and the sandbox work, and show how to fix them
    Doctor,
    /// Have an agent write a spec from a brief
    Specify(commands::specify::SpecifyArgs),
    /// Find the gaps in a spec
    Analyze(commands::analyze::AnalyzeArgs),
    /// Have an agent turn a spec into a plan
    Decompose(commands::decompose::DecomposeArgs),
    /// Check a plan and draw it; runs nothing
    Plan(commands::plan::PlanArgs),
    /// Have agents execute a plan, or resume a run
    Run(Box<commands::run::RunArgs>),
    /// Show the status of a run and its tasks
    Status(RunName),
    /// Talk to a task's agent, or type in its terminal
    Attach(commands::tui::AttachArgs),
    /// Show what a task's agent and checks printed
    Logs(TaskName),
    /// Open a shell on a task's work, to try it or fix it
    Shell(TaskName),
    /// Give a failed task more attempts, or check its work as it is
    Retry(commands::retry::RetryArgs),
    /// Add one more task to a run
    Add(commands::add::AddArgs),
    /// Start no more agent turns; those in progress finish
    Pause(RunName),
    /// Terminate a run's agents and checks now, and save their work
    Stop(RunName),
    /// List all that waits for your decision
    Inbox,
    /// Approve an inbox item
    Approve(commands::decide::ApproveArgs),
    /// Deny an inbox item
    Deny(commands::decide::DenyArgs),
    /// Answer an inbox item with text
    Answer(commands::decide::AnswerArgs),
    /// Show and complete the items of gates, in a run or standalone
    Checklist(commands::checklist::ChecklistArgs),
    /// List the recorded answers to agents' questions
    Decisions(RunName),
    /// Replace a recorded answer
    Overrule(commands::decisions::OverruleArgs),
    /// Read each task's diff, and send comments on it to the agent
    Review(commands::review::ReviewArgs),
    /// Collect evidence for each acceptance criterion and success metric
    Validate(commands::validate::ValidateArgs),
    /// Bring what has landed onto your branch
    Accept(commands::accept::AcceptArgs),
    /// Push what has landed as a stack of pull requests, or bring that up to date
    Stack(commands::stack::StackArgs),
    /// Discard a run or a task; its work stays under refs
    Reject(commands::stop::RejectArgs),
    /// Serve an assistant over the Model Context Protocol, on stdin and stdout
    Mcp,
    /// Tell Claude Code whether a shell command needs the user's confirmation
    #[command(hide = true)]
    PluginHook,
    /// Remove unused worktrees, and the refs and logs of accepted runs
    Cleanup,
    /// Stop and forget every run, and remove every worktree
    Reset(commands::cleanup::ResetArgs),
    /// Print the script that completes these commands in a shell
    Completions(commands::introspection::CompletionsArgs),
    /// Print the man page
    Man,
    /// Print the JSON Schema of a config or a plan
    Schema(commands::introspection::SchemaArgs),
    /// List what a command may ask, and the JSON schema of its answers
    Questions(commands::questions::QuestionsArgs),
}

impl Command {
    /// Returns the kind of operation to deny inside the sandbox, where the runs are hidden and the
    /// command therefore cannot load its run.
    fn get_blocked_attempt(&self) -> Option<BlockedAttempt> {
        match self {
            Self::Approve(_) | Self::Deny(_) | Self::Answer(_) => Some(BlockedAttempt::Decide),
            Self::Accept(_) => Some(BlockedAttempt::Accept),
            Self::Checklist(checklist) => checklist.get_blocked_attempt(),
            Self::Run(_) | Self::Attach(_) | Self::Shell(_) | Self::Retry(_) | Self::Add(_) => {
                Some(BlockedAttempt::Change)
            }
            Self::Pause(_) | Self::Stop(_) | Self::Overrule(_) | Self::Reject(_) => {
                Some(BlockedAttempt::Change)
            }
            _ => None,
        }
    }
}

pub fn run_cli() -> ExitCode {
    let parsed = Cli::command().try_get_matches();
    let exit = match parsed
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, get_command_name(&matches))))
    {
        Ok((Cli { command, options }, name)) => {
            let mut console = Console::new(&options);
            let result = start_command(command, Form::from_command(&name), &options, &mut console);
            console.finalize_exit_code(result.unwrap_or_else(|error| console.report_error(&error)))
        }
        Err(error)
            if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") =>
        {
            let text = error.to_string();
            let message = text
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            let usage_error = UserError::new(
                ErrorCode::BadInput,
                crate::base::text::to_single_line(message),
            )
            .with_hint("see `cantata --help`");
            Console::new(&Options {
                json: true,
                ..Options::default()
            })
            .report_error(&usage_error.into())
        }
        Err(error) => error.exit(),
    };
    ExitCode::from(exit as u8)
}

/// Returns the full name of the subcommand in `matches`, such as `checklist reset`.
fn get_command_name(matches: &ArgMatches) -> String {
    let words = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    words.map(|(word, _)| word).collect::<Vec<_>>().join(" ")
}

fn start_command(
    command: Option<Command>,
    form: Form,
    options: &Options,
    console: &mut Console,
) -> CliResult {
    let create_path_error = |path: &PathBuf, error: &dyn std::fmt::Display| {
        UserError::new(ErrorCode::BadInput, format!("{}: {error}", path.display()))
    };
    if let Some(directory) = &options.cwd {
        std::env::set_current_dir(directory)
            .map_err(|error| create_path_error(directory, &error))?;
    }
    if let Some(file) = &options.log_file {
        crate::base::secrets::register_environment_secrets(std::env::vars_os());
        crate::base::logging::init_file_log(file)
            .map_err(|error| create_path_error(file, &error))?;
    }
    console.answers = ui::prompt::load_preset_answers(form, options)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(dispatch_command(command, console))
}

async fn dispatch_command(command: Option<Command>, console: &Console) -> CliResult {
    let Some(command) = command else {
        return commands::tui::execute_command(&find_current_workspace()?, console).await;
    };
    if let Some(attempt) = command.get_blocked_attempt() {
        find_current_workspace()?.deny_if_sandboxed(attempt)?;
    }
    match command {
        Command::Checklist(checklist) => {
            checklist
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Attach(attach) => {
            attach
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Decisions(name) => {
            commands::decisions::list_decisions(&name, &find_current_workspace()?, console)
        }
        Command::Overrule(overrule) => {
            overrule
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Demo(demo) => demo.execute_command(console).await,
        Command::Detect(detect) => detect.execute_command(console).await,
        Command::Image(image) => image.execute_command(console).await,
        Command::Doctor => commands::doctor::execute_command(console).await,
        Command::Init(init) => init.execute_command(&find_current_workspace()?, console),
        Command::Specify(specify) => specify.execute_command(console).await,
        Command::Analyze(analyze) => analyze.execute_command(console).await,
        Command::Decompose(decompose) => decompose.execute_command(console).await,
        Command::Questions(questions) => questions.execute_command(&Cli::command(), console),
        Command::Plan(plan) => plan.execute_command(console),
        Command::Run(run) => {
            run.execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Status(name) => {
            commands::status::execute_command(&name, &find_current_workspace()?, console)
        }
        Command::Logs(task) => {
            commands::logs::execute_command(&task, &find_current_workspace()?, console)
        }
        Command::Shell(task) => {
            commands::shell::execute_command(&task, &find_current_workspace()?, console).await
        }
        Command::Retry(retry) => {
            retry
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Add(add) => {
            add.execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Pause(name) => {
            commands::stop::pause_run(&name, &find_current_workspace()?, console).await
        }
        Command::Stop(name) => {
            commands::stop::stop_run(&name, &find_current_workspace()?, console).await
        }
        Command::Inbox => commands::inbox::execute_command(&find_current_workspace()?, console),
        Command::Approve(approve) => {
            approve
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Deny(deny) => {
            deny.execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Answer(answer) => {
            answer
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Review(review) => {
            review
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Validate(validate) => {
            validate
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Accept(accept) => {
            accept
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Stack(stack) => {
            stack
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Reject(reject) => {
            reject
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Mcp => mcp::run_server().await,
        Command::PluginHook => commands::plugin_hook::execute_command(&Cli::command(), console),
        Command::Cleanup => {
            commands::cleanup::execute_command(&find_current_workspace()?, console).await
        }
        Command::Reset(reset) => {
            reset
                .execute_command(&find_current_workspace()?, console)
                .await
        }
        Command::Completions(completions) => completions.execute_command(Cli::command(), console),
        Command::Man => commands::introspection::print_man_page(&build_command_line(), console),
        Command::Schema(schema) => schema.execute_command(console),
    }
}

/// Returns the built clap definition of the whole command line.
pub fn build_command_line() -> clap::Command {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    root
}
