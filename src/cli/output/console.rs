//! Console output: results go to stdout, and progress to stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use anstream::ColorChoice;
use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use crate::base::text::strip_control_characters;
use crate::cli::args::Options;
use crate::cli::error::{CliError, CliExit};
use crate::client::MessageLevel;
use crate::client::questions::PresetAnswers;
use crate::ipc::{ErrorCode, UserError};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();

pub(crate) struct Console {
    pub json: bool,
    pub verbose: bool,
    silent: bool,
    /// Whether the user can be prompted on a terminal.
    pub interactive: bool,
    /// Whether the cockpit may open.
    pub can_open_tui: bool,
    pub colour: bool,
    /// Whether `--non-interactive` was given.
    pub is_non_interactive: bool,
    pub answers: PresetAnswers,
    /// The first error from writing a result to stdout.
    write_error: OnceLock<io::Error>,
}

pub(crate) fn get_level_style(level: MessageLevel) -> Style {
    match level {
        MessageLevel::Info => Style::new(),
        MessageLevel::Success => AnsiColor::Green.on_default(),
        MessageLevel::Warning => AnsiColor::Yellow.on_default(),
        MessageLevel::Error => AnsiColor::Red.on_default(),
        MessageLevel::ActionRequired => AnsiColor::Magenta.on_default().bold(),
    }
}

impl Console {
    pub(crate) fn new(options: &Options) -> Self {
        if options.no_color {
            ColorChoice::Never.write_global();
        }
        let is_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
        let interactive = is_terminal && !options.non_interactive && !options.json;
        let supports_tui = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            can_open_tui: interactive && supports_tui && !options.no_tui && !options.silent,
            colour: !options.no_color
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            json: options.json,
            verbose: options.verbose,
            silent: options.silent,
            interactive,
            is_non_interactive: options.non_interactive,
            answers: PresetAnswers::default(),
            write_error: OnceLock::new(),
        }
    }

    /// Prints a command's result as `text` or as `json`. The caller must sanitize `text`.
    pub(crate) fn print_result(&self, text: impl FnOnce() -> String, json: impl FnOnce() -> Value) {
        let write_result = if self.json {
            writeln!(io::stdout(), "{}", json())
        } else {
            writeln!(anstream::stdout(), "{}", text().trim_end())
        };
        // A broken pipe, as with `| head`, is not an error.
        if let Some(error) = write_result
            .err()
            .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            let _ = self.write_error.set(error);
        }
    }

    /// Returns `exit`, or `CliExit::Error` if a result could not be written to stdout.
    pub(crate) fn finalize_exit_code(&self, exit: CliExit) -> CliExit {
        let Some(error) = self.write_error.get() else {
            return exit;
        };
        let _ = writeln!(
            io::stderr(),
            "error: the result could not be written: {error}"
        );
        CliExit::Error
    }

    /// Whether progress is printed as text: neither `--silent` nor `--json` is set.
    pub(crate) fn shows_text_progress(&self) -> bool {
        !self.silent && !self.json
    }

    pub(crate) fn print_progress(&self, line: &str) {
        self.print_progress_with_fields(
            line,
            || json!({"message": strip_control_characters(line).trim()}),
        );
    }

    /// Prints the progress `line` or, with `--json`, `fields`, which must be an object with a
    /// `message`.
    pub(crate) fn print_progress_with_fields(&self, line: &str, fields: impl FnOnce() -> Value) {
        tracing::info!("{}", strip_control_characters(line));
        if self.silent {
            return;
        }
        if !self.json {
            let _ = writeln!(anstream::stderr(), "{line}");
        } else if !line.trim().is_empty() {
            let mut event = fields();
            event["event"] = "progress".into();
            let _ = io::stderr().write_all(format!("{event}\n").as_bytes());
        }
    }

    /// Returns the terminal's width, or 100 if stdout is not a terminal.
    pub(crate) fn get_column_count(&self) -> usize {
        let size = io::stdout()
            .is_terminal()
            .then(crossterm::terminal::size)
            .and_then(Result::ok);
        size.map(|(columns, _)| columns.into())
            .filter(|columns| *columns > 0)
            .unwrap_or(100)
    }

    pub(crate) fn report_error(&self, cli_error: &CliError) -> CliExit {
        tracing::error!("{cli_error}");
        if let CliError::Interrupted = cli_error {
            return CliExit::Interrupted;
        }
        let UserError { code, hint, .. } = cli_error.to_user_error();
        let error = cli_error.to_json();
        let is_refusal = matches!(
            code,
            ErrorCode::Refused | ErrorCode::AnswerNeeded | ErrorCode::NoCommit
        );
        if self.json {
            self.print_result(String::new, || error);
        } else if let CliError::File(diagnostic) = cli_error {
            let _ = writeln!(anstream::stderr(), "{}", diagnostic.render_report(true));
        } else {
            let error_style = get_level_style(MessageLevel::Error).bold();
            let label = if is_refusal { "refused" } else { "error" };
            let hint = hint
                .as_ref()
                .map(|hint| format!("\n{BOLD}next{BOLD:#}: {}", strip_control_characters(hint)));
            let message = strip_control_characters(&cli_error.to_string());
            let _ = writeln!(
                anstream::stderr(),
                "{error_style}{label}{error_style:#}: {message}{}",
                hint.unwrap_or_default()
            );
            if let CliError::MissingAnswers(_) = cli_error {
                let _ = writeln!(io::stdout(), "{error:#}");
            }
        }
        if is_refusal {
            CliExit::Negative
        } else {
            CliExit::Error
        }
    }
}
