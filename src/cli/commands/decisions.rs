//! `cantata decisions` and `cantata overrule`: the log of answers to agents' questions.

use std::fmt::Write;

use clap::Args;
use serde_json::json;

use crate::base::text::to_single_line;
use crate::cli::args::RunName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::{BOLD, Console, DIM};
use crate::cli::output::report;
use crate::client::{Workspace, questions};
use crate::domain::run::{RecordedAnswer, UserAction};

#[derive(Args)]
pub(crate) struct OverruleArgs {
    /// The decision's number
    number: usize,
    /// The replacement answer
    answer: Vec<String>,
    /// The run; by default the newest
    #[arg(long)]
    run: Option<String>,
}

pub(crate) fn list_decisions(
    name: &RunName,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let state = workspace.load_state(&workspace.resolve_run(name.run.as_deref())?)?;
    let text = || {
        let mut output = String::new();
        for (number, decision) in state.get_current_answers() {
            let RecordedAnswer {
                task,
                question,
                answer,
                citation,
                ..
            } = decision;
            let (_, author) = decision.get_author();
            let attribution = citation.as_ref().map_or(author.to_owned(), |citation| {
                format!("{author}, from “{citation}”")
            });
            let [question_line, answer, attribution] =
                [&format!("{task}: {question}"), answer, &attribution]
                    .map(|text| to_single_line(text));
            let _ = writeln!(
                output,
                "{number:>3}  {question_line}\n     {BOLD}{answer}{BOLD:#}  {DIM}{attribution}{DIM:#}"
            );
        }
        if output.is_empty() {
            "No agent's question has been answered yet.".to_owned()
        } else {
            output + "\n`cantata overrule NUMBER TEXT` changes one."
        }
    };
    let build_entry = |(number, decision): (usize, &RecordedAnswer)| {
        let (author, _) = decision.get_author();
        json!({"number": number, "task": decision.task, "question": decision.question, "answer": decision.answer, "by": author, "grounds": decision.citation})
    };
    console.print_result(
        text,
        || json!({"decisions": state.get_current_answers().map(build_entry).collect::<Vec<_>>()}),
    );
    Ok(CliExit::Done)
}

impl OverruleArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let run = workspace.resolve_run(self.run.as_deref())?;
        let number = self.number;
        let answer = console.get_text_answer(&questions::NEW_ANSWER, &self.answer)?;
        let (_, state) = crate::cli::workspace::send_action(
            workspace,
            &run,
            UserAction::Overrule { number, answer },
        )
        .await?;
        let text = format!("Decision {} replaces {number}.", state.decision_log.len());
        report::print_confirmation(&text, &state, workspace, console);
        Ok(CliExit::Done)
    }
}
