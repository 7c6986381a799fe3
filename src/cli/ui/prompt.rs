//! Resolves the answer to a declared question from the preset answers, a terminal prompt, or its
//! default.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::base::text::{capitalize_first_letter, strip_control_characters};
use crate::cli::args::Options;
use crate::cli::error::{CliError, MissingAnswers};
use crate::cli::output::console::{BOLD, Console};
use crate::client::questions::{AnswerKind, AnswerValue, Form, FormQuestion, PresetAnswers};
use crate::ipc::{ErrorCode, UserError};

/// Creates an `AnswerNeeded` error whose message is the `reason` for a question.
pub(crate) fn create_answer_needed_error(reason: impl ToString) -> UserError {
    UserError::new(ErrorCode::AnswerNeeded, reason)
}

impl Console {
    /// Returns the answer to `question` from `--answers-json` or `--answers-file`.
    pub(crate) fn get_preset_answer(&self, question: &FormQuestion) -> Option<AnswerValue> {
        self.answers.get_answer(question).cloned()
    }

    /// Returns the answer to `question`. `reason` is printed before the prompt, and is returned as
    /// the error if there is no answer.
    pub(crate) fn ask_question(
        &self,
        question: &FormQuestion,
        reason: UserError,
    ) -> Result<AnswerValue, CliError> {
        match self.get_preset_answer(question) {
            Some(answer) => Ok(answer),
            None if self.interactive => prompt_for_answer(question, reason),
            None => (question.get_default_answer())
                .ok_or_else(|| MissingAnswers(vec![(*question, reason)]).into()),
        }
    }

    /// Returns an error unless the answer to `question` is yes.
    pub(crate) fn require_confirmation(
        &self,
        question: &FormQuestion,
        reason: UserError,
    ) -> Result<(), CliError> {
        if self.ask_question(question, reason)?.is_yes() {
            Ok(())
        } else {
            Err(UserError::new(ErrorCode::Refused, "nothing was changed").into())
        }
    }

    /// Returns the command-line `words` joined or, if there are none, the answer to `question`.
    pub(crate) fn get_text_answer(
        &self,
        question: &FormQuestion,
        words: &[String],
    ) -> Result<String, CliError> {
        let id = question.id;
        let name = question.title.to_lowercase();
        let flag = question.flag.unwrap_or_default();
        let hint = format!("give {flag} on the command line, or `{id}` in `--answers-json`");
        let answer = match words {
            [] => self.ask_question(
                question,
                create_answer_needed_error(format!("no {name} was given")).with_hint(hint),
            )?,
            words => question.parse_input(&words.join(" ")).map_err(|_| {
                UserError::new(ErrorCode::BadInput, format!("the {name} is empty")).with_hint(hint)
            })?,
        };
        Ok(answer.into_text())
    }

    /// Prints `text` as context for a question. On a terminal it is printed even with `--silent`.
    pub(crate) fn print_question_context(&self, text: &str) {
        if self.interactive {
            write_stderr(&format!("{text}\n"))
        } else {
            self.print_progress(text)
        }
    }
}

fn prompt_for_answer(question: &FormQuestion, reason: UserError) -> Result<AnswerValue, CliError> {
    if !reason.message.is_empty() {
        let message = capitalize_first_letter(&strip_control_characters(&reason.message));
        write_stderr(&format!("{message}.\n"));
    }
    for (choice, number) in question.kind.get_choices().iter().zip(1..) {
        write_stderr(&format!("  {number} {} ({})\n", choice.label, choice.id));
    }
    let default_hint = match (question.kind, question.parse_input("")) {
        (_, Ok(AnswerValue::YesNo(true))) => " [Y/n]".to_owned(),
        (_, Ok(AnswerValue::YesNo(false))) => " [y/N]".to_owned(),
        (AnswerKind::Choice(_), Ok(default)) => format!(" [{}]", default.into_text()),
        _ => String::new(),
    };
    loop {
        write_stderr(&format!("{BOLD}{}{default_hint}{BOLD:#} ", question.prompt));
        // Poll first: if a SIGINT handler is installed, `read_line` would keep blocking after
        // Ctrl-C.
        if poll_stdin(PollTimeout::NONE) == Err(Errno::EINTR) {
            write_stderr("\n");
            return Err(CliError::Interrupted);
        }
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            write_stderr("\n");
            let message = "no answer was given".to_owned();
            return Err(UserError { message, ..reason }.into());
        }
        match question.parse_input(&line) {
            Ok(answer) => return Ok(answer),
            Err(error) => write_stderr(&format!(
                "{}.\n",
                capitalize_first_letter(&error.to_string())
            )),
        }
    }
}

/// Returns whether stdin becomes readable, or reaches end of file, within `timeout`.
pub(crate) fn poll_stdin(timeout: impl Into<PollTimeout>) -> nix::Result<bool> {
    let stdin = io::stdin();
    poll(
        &mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)],
        timeout,
    )
    .map(|ready| ready > 0)
}

fn write_stderr(text: &str) {
    let _ = write!(anstream::stderr(), "{text}");
}

/// Loads the answers of `--answers-file`, overridden by those of `--answers-json`.
pub(crate) fn load_preset_answers(
    form: Form,
    options: &Options,
) -> Result<PresetAnswers, CliError> {
    let file = match options.answers_file.as_deref() {
        Some(path) if path == Path::new("-") => Some(read_stdin_answers()?),
        path => path.map(SourceFile::read_settings).transpose()?,
    };
    let json = (options.answers_json.as_ref()).map(|text| SourceFile::new("--answers-json", text));
    let mut answers = PresetAnswers::default();
    for source in file.iter().chain(&json) {
        answers.merge_answers(form.parse_answers(source)?);
    }
    Ok(answers)
}

fn read_stdin_answers() -> Result<SourceFile, CliError> {
    const NAME: &str = "stdin";
    if io::stdin().is_terminal() {
        let error = Diagnostic::new(NAME, "`--answers-file -` reads a pipe, not a terminal");
        return Err(error
            .with_hint("pipe the answers in, or name a file")
            .into());
    }
    Ok(SourceFile::read_settings_from(
        NAME.to_owned(),
        io::stdin(),
    )?)
}
