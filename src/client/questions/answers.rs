//! Preset answers, given as a JSON object.

use std::collections::BTreeMap;

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::{AnswerKind, AnswerValue, Form, FormQuestion};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};
use crate::base::source_file::SourceFile;

const PLAIN_JSON: ParseOptions = ParseOptions {
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Validated answers by question id. Only [`Form::parse_answers`] creates entries, so each has the
/// correct kind and none answers an interactive-only question.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PresetAnswers(BTreeMap<&'static str, AnswerValue>);

impl PresetAnswers {
    pub fn get_answer(&self, question: &FormQuestion) -> Option<&AnswerValue> {
        self.0.get(question.id)
    }

    /// Merges `overrides` into these answers. `overrides` takes precedence.
    pub fn merge_answers(&mut self, overrides: Self) {
        self.0.extend(overrides.0);
    }
}

impl Form<'_> {
    /// Parses and validates `source`, a JSON object that maps question ids to answers.
    pub fn parse_answers(&self, source: &SourceFile) -> Result<PresetAnswers, Diagnostic> {
        let parsed = parse_to_ast(&source.text, &CollectOptions::default(), &PLAIN_JSON);
        let parsed = parsed.map_err(|error| {
            let message = format!("invalid JSON: {}", error.kind());
            let error = source.create_error_at(error.range().start..error.range().end, message);
            match error.hint {
                Some(_) => error,
                None => error.with_hint("check the commas, quotes and brackets up to here"),
            }
        })?;
        let object = match &parsed.value {
            Some(Value::Object(object)) => object,
            Some(other) => {
                let error =
                    create_node_error(source, other, "the answers must be a JSON object".into());
                return Err(error.with_hint(self.format_keys_hint()));
            }
            None => {
                return Err(source
                    .create_error("there is no JSON")
                    .with_hint(self.format_keys_hint()));
            }
        };
        let mut answers = PresetAnswers::default();
        for property in &object.properties {
            let question = self.find_question(source, property)?;
            let answer = parse_answer(question, source, &property.value)?;
            if answers.0.insert(question.id, answer).is_some() {
                let message = format!("`{}` is answered twice", question.id);
                return Err(
                    create_node_error(source, &property.name, message).with_hint("remove one")
                );
            }
        }
        Ok(answers)
    }

    fn find_question(
        &self,
        source: &SourceFile,
        property: &ObjectProp,
    ) -> Result<&FormQuestion, Diagnostic> {
        let key = property.name.as_str();
        let (message, hint) = match self.questions.iter().find(|question| question.id == key) {
            Some(question) if !question.is_interactive_only => return Ok(question),
            Some(_) => (
                format!("only the user may answer `{key}`, on a terminal"),
                "remove it from the answers".to_owned(),
            ),
            None => (
                format!("this command has no question `{key}`"),
                format_suggestion(
                    key,
                    self.iter_answerable_questions().map(|question| question.id),
                )
                .unwrap_or_else(|| self.format_keys_hint()),
            ),
        };
        Err(create_node_error(source, &property.name, message).with_hint(hint))
    }

    fn format_keys_hint(&self) -> String {
        let keys: Vec<_> = self
            .iter_answerable_questions()
            .map(|question| question.id)
            .collect();
        if keys.is_empty() {
            "this command takes no answers".to_owned()
        } else {
            format!("give an object with any of these keys: {}", keys.join(", "))
        }
    }
}

fn parse_answer(
    question: &FormQuestion,
    source: &SourceFile,
    value: &Value,
) -> Result<AnswerValue, Diagnostic> {
    let id = question.id;
    let create_type_error = |value: &Value| {
        let (expected, example) = match question.kind {
            AnswerKind::YesNo => ("true or false", "true"),
            AnswerKind::Text | AnswerKind::Choice(_) => ("a string", r#""...""#),
            AnswerKind::List => ("a list of strings", r#"["...", "..."]"#),
        };
        create_node_error(source, value, format!("`{id}` must be {expected}"))
            .with_hint(format!(r#"write it as "{id}": {example}"#))
    };
    let parse_text = |value: &Value| {
        let text = &value
            .as_string_lit()
            .ok_or_else(|| create_type_error(value))?
            .value;
        question.validate_text(text).map_err(|error| {
            let suggestion = format_suggestion(
                text,
                question.kind.get_choices().iter().map(|choice| choice.id),
            );
            create_node_error(source, value, format!("`{id}`: {error}"))
                .with_hint(suggestion.unwrap_or_else(|| format!("it answers: {}", question.prompt)))
        })
    };
    match (question.kind, value) {
        (AnswerKind::YesNo, Value::BooleanLit(literal)) => Ok(AnswerValue::YesNo(literal.value)),
        (AnswerKind::Text | AnswerKind::Choice(_), _) => parse_text(value).map(AnswerValue::Text),
        (AnswerKind::List, Value::Array(list)) => {
            let texts: Result<_, _> = list.elements.iter().map(parse_text).collect();
            texts.map(AnswerValue::List)
        }
        _ => Err(create_type_error(value)),
    }
}

fn format_suggestion<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<String> {
    find_nearest_match(word, candidates).map(|suggestion| format!("did you mean `{suggestion}`?"))
}

fn create_node_error(source: &SourceFile, node: &impl Ranged, message: String) -> Diagnostic {
    source.create_error_at(node.start()..node.end(), message)
}
