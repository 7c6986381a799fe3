//! Masks secrets in an input before `decide` receives it, so that the state and the journal agree.
//!
//! Content that the user approved, such as a plan or a command, is not masked, because it must
//! remain executable.

use crate::base::secrets::{mask_secrets_with_hash, mask_value};
use crate::domain::run::{
    InboxSubject, Input, Resolution, StepError, StepOutput, TaskFailure, TurnOutcome, UserAction,
};

pub(super) fn mask_input(input: &mut Input) {
    match input {
        Input::StepEnded {
            result: Ok(output), ..
        } => mask_step_output(output),
        Input::StepEnded {
            result: Err(error), ..
        } => mask_step_error(error),
        // A run-wide permission is matched by its text, so distinct secrets need distinct masks.
        Input::AgentAsked {
            text,
            subject: InboxSubject::Permission { .. },
            ..
        } => *text = mask_secrets_with_hash(text),
        Input::AgentAsked { text, subject, .. } => {
            mask_value(text);
            if let InboxSubject::Question { options, .. } = subject {
                mask_value(options);
            }
        }
        Input::AutoAnswered { answer, .. } => mask_value(answer),
        Input::Stalled { reason, .. } => mask_value(reason),
        Input::FilesOmitted { files, .. } => {
            for file in files {
                mask_value(&mut file.reason);
            }
        }
        Input::Notice(text)
        | Input::User(
            UserAction::Message { text, .. }
            | UserAction::Complete { evidence: text, .. }
            | UserAction::Overrule { answer: text, .. }
            | UserAction::Resolve {
                resolution: Resolution::Denied(text),
                ..
            },
        ) => mask_value(text),
        _ => {}
    }
}

fn mask_step_output(output: &mut StepOutput) {
    match output {
        StepOutput::TurnEnded(
            TurnOutcome::Finished { summary: text, .. }
            | TurnOutcome::Limited { reason: text, .. }
            | TurnOutcome::Stalled { reason: text }
            | TurnOutcome::Unusable { reason: text },
        ) => mask_value(text),
        StepOutput::Split(subtasks) => mask_value(subtasks),
        StepOutput::Reviewed(rounds) => {
            for verdict in rounds.iter_mut().flat_map(|(_, verdicts)| verdicts) {
                mask_value(&mut verdict.text);
            }
        }
        StepOutput::Validated(report) => mask_value(report),
        _ => {}
    }
}

fn mask_step_error(error: &mut StepError) {
    match error {
        StepError::Aborted { message: text, .. }
        | StepError::Failed(
            TaskFailure::Setup { output: text, .. } | TaskFailure::Check { output: text, .. },
        ) => mask_value(text),
        StepError::Failed(failure) => mask_value(failure),
    }
}
