//! The dialogs that a screen can open, and their answers.

use crate::client::questions::{self, AnswerKind, FormQuestion};

/// A prompt that is shown in an overlay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dialog {
    /// `description` is shown above the field. Enter submits; Shift+Enter or Alt+Enter inserts a
    /// newline.
    Text {
        title: String,
        description: String,
        initial: String,
    },
    /// `question` must name any data that confirming discards.
    Confirm { title: String, question: String },
    /// A list with a fuzzy filter.
    Pick { title: String, choices: Vec<String> },
    /// A short list of numbered choices.
    Choose {
        title: String,
        description: String,
        choices: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DialogAnswer {
    Text(String),
    Yes,
    /// An index into the choices.
    Picked(usize),
}

impl DialogAnswer {
    /// Parses this answer as a value for `question`. Returns `None` if it is invalid.
    pub(crate) fn to_answer_value(
        &self,
        question: &FormQuestion,
    ) -> Option<questions::AnswerValue> {
        match self {
            Self::Text(text) => question.parse_input(text),
            Self::Yes => question.parse_input("yes"),
            Self::Picked(index) => {
                question.parse_input(question.kind.get_choices().get(*index)?.id)
            }
        }
        .ok()
    }
}

impl Dialog {
    /// Creates the dialog for `question`, with `context` shown above the question's text.
    pub fn from_question(question: &FormQuestion, context: &str) -> Self {
        let description = format!("{context}\n\n{}", question.prompt);
        let title = question.title;
        let description = description.trim_start_matches('\n');
        match question.kind {
            AnswerKind::YesNo => Self::new_confirmation(title, description),
            AnswerKind::Text | AnswerKind::List => Self::new_text_input(title, description),
            AnswerKind::Choice(choices) => Self::Choose {
                title: title.into(),
                description: description.into(),
                choices: choices.iter().map(|choice| choice.label.into()).collect(),
            },
        }
    }

    pub fn new_text_input(title: impl Into<String>, description: impl Into<String>) -> Self {
        Self::Text {
            title: title.into(),
            description: description.into(),
            initial: String::new(),
        }
    }

    pub fn new_confirmation(title: impl Into<String>, question: impl Into<String>) -> Self {
        Self::Confirm {
            title: title.into(),
            question: question.into(),
        }
    }
}
