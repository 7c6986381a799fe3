//! `cantata questions`. It needs no repository, and runs nothing.

use clap::{Args, Command};
use serde_json::json;

use crate::base::diagnostic::find_nearest_match;
use crate::base::text::to_single_line;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::{BOLD, Console, DIM};
use crate::client::questions::{FORMS, Form, FormQuestion};
use crate::ipc::{ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct QuestionsArgs {
    /// The command, such as `run` or `checklist reset`; by default all that ask anything
    #[arg(value_name = "COMMAND")]
    words: Vec<String>,
    /// Print only the JSON schema of its answers
    #[arg(long, requires = "words")]
    schema: bool,
}

impl QuestionsArgs {
    pub(crate) fn execute_command(self, root: &Command, console: &Console) -> CliResult {
        let command = to_single_line(&self.words.join(" "));
        let form = Form::from_command(validate_command_name(root, &command)?);
        if command.is_empty() {
            console.print_result(
                || FORMS.iter().map(|form| format_form(form) + "\n").collect(),
                || json!({"commands": FORMS.iter().map(Form::to_json).collect::<Vec<_>>()}),
            );
        } else if self.schema {
            console.print_result(
                || format!("{:#}", form.to_json_schema()),
                || form.to_json_schema(),
            );
        } else {
            console.print_result(|| format_form(&form), || form.to_json());
        }
        Ok(CliExit::Done)
    }
}

fn validate_command_name<'a>(root: &Command, command: &'a str) -> Result<&'a str, UserError> {
    command.split_whitespace().try_fold(root, |parent, word| {
        parent.find_subcommand(word).ok_or_else(|| {
            let hint = match find_nearest_match(
                word,
                parent
                    .get_subcommands()
                    .map(|subcommand| subcommand.get_name()),
            ) {
                Some(suggestion) => format!("did you mean `{suggestion}`?"),
                None => "`cantata --help` lists the commands".to_owned(),
            };
            UserError::new(
                ErrorCode::BadInput,
                format!("there is no command `{command}`"),
            )
            .with_hint(hint)
        })
    })?;
    Ok(command)
}

fn format_form(form: &Form) -> String {
    let questions: String = form.questions.iter().map(format_question).collect();
    let heading = if questions.is_empty() {
        "asks nothing"
    } else {
        "may ask:"
    };
    format!(
        "{BOLD}cantata {}{BOLD:#} {heading}\n{questions}",
        form.command
    )
}

fn format_question(question: &FormQuestion) -> String {
    let FormQuestion {
        id,
        prompt,
        when,
        kind,
        ..
    } = question;
    let choices: Vec<_> = kind.get_choices().iter().map(|choice| choice.id).collect();
    let mut attributes = vec![if choices.is_empty() {
        kind.as_str().to_owned()
    } else {
        choices.join(" or ")
    }];
    attributes.push(match question.get_default_answer() {
        Some(default) => format!("by default {}", json!(default)),
        None => "required".to_owned(),
    });
    attributes.extend(question.flag.map(|flag| format!("or give {flag}")));
    attributes.extend(
        question
            .is_interactive_only
            .then(|| "only the user, on a terminal".to_owned()),
    );
    let attributes = attributes.join("; ");
    format!("  {BOLD}{id}{BOLD:#} ({attributes})\n    {prompt}\n    {DIM}{when}{DIM:#}\n")
}
