//! Declarative definitions of the questions that each command asks. The terminal prompt, the TUI
//! form, the JSON Schema and the validation of answers are all derived from them.

mod answers;
mod declarations;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde_json::{Map, Value, json};

pub use answers::PresetAnswers;
pub use declarations::*;

/// The questions that one command can ask.
#[derive(Clone, Copy, Debug)]
pub struct Form<'a> {
    /// The subcommand, such as `run` or `checklist reset`.
    pub command: &'a str,
    pub questions: &'a [FormQuestion],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FormQuestion {
    /// The key in the answers object. Scripts depend on it, so it must not change.
    pub id: &'static str,
    /// The title of the question's dialog.
    pub title: &'static str,
    pub prompt: &'static str,
    /// A sentence that describes when the question is asked.
    pub when: &'static str,
    pub kind: AnswerKind,
    /// The default answer, in the syntax of typed input. If `None`, an answer is required.
    pub default: Option<&'static str>,
    /// The option or argument that answers it on the command line.
    pub flag: Option<&'static str>,
    /// Whether the user must answer interactively, at a prompt or in the TUI, and not through an
    /// answers object.
    pub is_interactive_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum AnswerKind {
    YesNo,
    Text,
    Choice(&'static [Choice]),
    /// A list of strings.
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Choice {
    pub id: &'static str,
    pub label: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum AnswerValue {
    YesNo(bool),
    /// A string, or the id of a choice.
    Text(String),
    List(Vec<String>),
}

/// The reason why an answer is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidAnswer {
    #[error("the answer is empty")]
    Empty,
    #[error("the answer has a NUL character")]
    Nul,
    #[error("the answer must be yes or no")]
    NotYesOrNo,
    #[error("the answer must be one of {0}")]
    NoSuchChoice(String),
}

impl<'a> Form<'a> {
    /// The form of `command`. A command that is not in [`FORMS`] has no questions.
    pub fn from_command(command: &'a str) -> Self {
        let declared_form = FORMS.iter().find(|form| form.command == command);
        Self {
            command,
            questions: declared_form.map_or(&[], |form| form.questions),
        }
    }

    /// The questions that an answers object may answer.
    pub fn iter_answerable_questions(&self) -> impl Iterator<Item = &'a FormQuestion> + use<'a> {
        self.questions
            .iter()
            .filter(|question| !question.is_interactive_only)
    }

    /// The JSON Schema of the object that [`Self::parse_answers`] accepts. No key is required,
    /// because a question may not be asked, or may be answered by its flag.
    pub fn to_json_schema(&self) -> Value {
        let properties = self
            .iter_answerable_questions()
            .map(|question| (question.id.to_owned(), question.to_json_schema()));
        json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": format!("Answers for cantata {}", self.command).trim_end(),
            "type": "object",
            "properties": properties.collect::<Map<_, _>>(),
            "additionalProperties": false,
        })
    }

    pub fn to_json(&self) -> Value {
        let questions: Vec<_> = self.questions.iter().map(FormQuestion::to_json).collect();
        json!({"command": self.command, "questions": questions, "schema": self.to_json_schema()})
    }
}

impl FormQuestion {
    /// Parses the user's `input`. Empty input selects the default or, without one, means no. A
    /// choice is given by id or number, and a list as one entry per line or as `none`.
    pub fn parse_input(&self, input: &str) -> Result<AnswerValue, InvalidAnswer> {
        let input = match input.trim() {
            "" => self.default.unwrap_or_default(),
            input => input,
        };
        match self.kind {
            AnswerKind::YesNo => match input.to_lowercase().as_str() {
                "y" | "yes" => Ok(AnswerValue::YesNo(true)),
                "" | "n" | "no" => Ok(AnswerValue::YesNo(false)),
                _ => Err(InvalidAnswer::NotYesOrNo),
            },
            AnswerKind::Text => self.validate_text(input).map(AnswerValue::Text),
            AnswerKind::Choice(choices) => {
                let find_choice_by_number =
                    || choices.get(input.parse::<usize>().ok()?.checked_sub(1)?);
                let id = find_choice_by_number().map_or(input, |choice| choice.id);
                self.validate_text(&id.to_lowercase())
                    .map(AnswerValue::Text)
            }
            AnswerKind::List if input.eq_ignore_ascii_case("none") => {
                Ok(AnswerValue::List(Vec::new()))
            }
            AnswerKind::List => {
                let text = self.validate_text(input)?;
                let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
                Ok(AnswerValue::List(lines.map(str::to_owned).collect()))
            }
        }
    }

    /// Validates `text`, which is a text answer, the id of a choice, or one list entry.
    fn validate_text(&self, text: &str) -> Result<String, InvalidAnswer> {
        match self.kind {
            AnswerKind::Choice(choices) if choices.iter().all(|choice| choice.id != text) => {
                let ids: Vec<_> = choices.iter().map(|choice| choice.id).collect();
                Err(InvalidAnswer::NoSuchChoice(ids.join(", ")))
            }
            _ if text.contains('\0') => Err(InvalidAnswer::Nul),
            _ if text.trim().is_empty() && self.default.is_none() => Err(InvalidAnswer::Empty),
            _ => Ok(text.trim().to_owned()),
        }
    }

    pub fn get_default_answer(&self) -> Option<AnswerValue> {
        self.parse_input(self.default?).ok()
    }

    /// The JSON Schema of the question's answer.
    pub fn to_json_schema(&self) -> Value {
        let text_schema = match self.default {
            Some(_) => json!({"type": "string"}),
            None => json!({"type": "string", "pattern": "\\S"}),
        };
        let mut schema = match self.kind {
            AnswerKind::YesNo => json!({"type": "boolean"}),
            AnswerKind::Text => text_schema,
            AnswerKind::Choice(choices) => {
                let ids: Vec<_> = choices.iter().map(|choice| choice.id).collect();
                json!({"type": "string", "enum": ids})
            }
            AnswerKind::List => json!({"type": "array", "items": text_schema}),
        };
        schema["title"] = self.title.into();
        schema["description"] = format!("{} {}", self.prompt, self.when).into();
        if let Some(default) = self.get_default_answer() {
            schema["default"] = json!(default);
        }
        schema
    }

    pub fn to_json(&self) -> Value {
        json!({
            "id": self.id,
            "question": self.prompt,
            "when": self.when,
            "kind": self.kind.as_str(),
            "choices": self.kind.get_choices(),
            "required": self.default.is_none(),
            "default": self.get_default_answer(),
            "flag": self.flag,
            "person_only": self.is_interactive_only,
        })
    }
}

impl AnswerKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The available choices. Empty unless the kind is [`Self::Choice`].
    pub fn get_choices(self) -> &'static [Choice] {
        match self {
            Self::Choice(choices) => choices,
            _ => &[],
        }
    }
}

impl AnswerValue {
    pub fn is_yes(&self) -> bool {
        *self == Self::YesNo(true)
    }

    /// The text of a [`Self::Text`] answer, or an empty string for any other kind.
    pub fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            _ => String::new(),
        }
    }

    /// The entries of a [`Self::List`] answer, or an empty list for any other kind.
    pub fn into_list(self) -> Vec<String> {
        match self {
            Self::List(list) => list,
            _ => Vec::new(),
        }
    }
}
