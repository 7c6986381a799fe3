//! Evaluates GitHub Actions expressions. `None` is a value that is only known while CI runs.

use serde_json::Value;

use super::format_scalar;
use crate::infra::detect::ci::shell::{MAX_EXPANSION_BYTES, SECRET, UNKNOWN};

const MAX_TOKEN_COUNT: usize = 400;
/// In these contexts a property that is absent is null. In others it is unknown.
const COMPLETE_CONTEXTS: [&str; 4] = ["matrix", "env", "inputs", "vars"];

/// Replaces each `${{ }}` in `template` with its value in `contexts`.
pub(crate) fn interpolate_template(template: &str, contexts: &Value) -> String {
    let mut segments = template.split("${{");
    let mut text = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let (expression, rest) = segment.split_once("}}").unwrap_or((segment, ""));
        match evaluate_expression(expression, contexts) {
            _ if expression.contains("secrets.") || expression.contains("github.token") => {
                text += SECRET
            }
            Some(value) if text.len() < MAX_EXPANSION_BYTES => text += &format_scalar(&value),
            _ => text += UNKNOWN,
        }
        text += rest;
    }
    text
}

/// Evaluates the expressions in `value`. A single `${{ }}` keeps its JSON type.
pub(super) fn resolve_value(value: &Value, contexts: &Value) -> Option<Value> {
    let Some(text) = value.as_str() else {
        return Some(value.clone());
    };
    match strip_delimiters(text) {
        Some(expression) if !expression.contains("secrets.") => {
            evaluate_expression(expression, contexts)
        }
        _ => Some(interpolate_template(text, contexts).into()),
    }
}

/// Returns the truth value of an `if` or `continue-on-error` key.
pub(super) fn evaluate_condition(condition: &Value, contexts: &Value) -> Option<bool> {
    let value = match condition {
        Value::Null => return None,
        Value::String(text) => {
            evaluate_expression(strip_delimiters(text).unwrap_or(text), contexts)?
        }
        other => other.clone(),
    };
    Some(is_truthy(&value))
}

fn strip_delimiters(text: &str) -> Option<&str> {
    let inner = text.trim().strip_prefix("${{")?.strip_suffix("}}")?;
    (!inner.contains("${{")).then_some(inner)
}

fn evaluate_expression(expression: &str, contexts: &Value) -> Option<Value> {
    let mut tokens = tokenize_expression(expression)?;
    tokens.reverse();
    let mut parser = Parser { tokens, contexts };
    let value = parser.parse_logical_expression("||");
    value.filter(|_| parser.tokens.is_empty())
}

fn tokenize_expression(expression: &str) -> Option<Vec<&str>> {
    let is_name = |character: char| character.is_alphanumeric() || "_-.*".contains(character);
    let mut tokens = Vec::new();
    let mut rest = expression.trim();
    while let Some(first) = rest.chars().next() {
        let length = if first == '\'' {
            let mut end = 0;
            while rest[end..].starts_with('\'') {
                end += rest[end + 1..].find('\'')? + 2;
            }
            end
        } else if is_name(first) {
            rest.find(|character| !is_name(character))
                .unwrap_or(rest.len())
        } else if ["&&", "||", "==", "!=", "<=", ">="]
            .iter()
            .any(|operator| rest.starts_with(operator))
        {
            2
        } else {
            first.len_utf8()
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    (tokens.len() <= MAX_TOKEN_COUNT).then_some(tokens)
}

struct Parser<'a> {
    /// The remaining tokens, in reverse order.
    tokens: Vec<&'a str>,
    contexts: &'a Value,
}

impl Parser<'_> {
    fn accept_token(&mut self, expected: &str) -> bool {
        self.tokens.pop_if(|token| *token == expected).is_some()
    }

    fn parse_logical_expression(&mut self, operator: &str) -> Option<Value> {
        let is_or = operator == "||";
        let parse_operand = |parser: &mut Self| {
            if is_or {
                parser.parse_logical_expression("&&")
            } else {
                parser.parse_comparison()
            }
        };
        let mut left = parse_operand(self);
        while self.accept_token(operator) {
            let right = parse_operand(self);
            left = match left {
                Some(value) if is_truthy(&value) == is_or => Some(value),
                Some(_) => right,
                // The right operand alone can determine the truth value.
                None => right.filter(|value| is_truthy(value) == is_or),
            };
        }
        left
    }

    fn parse_comparison(&mut self) -> Option<Value> {
        let left = self.parse_unary_expression();
        let operators = ["==", "!=", "<", "<=", ">", ">="];
        let Some(operator) = self.tokens.pop_if(|token| operators.contains(token)) else {
            return left;
        };
        let right = self.parse_unary_expression();
        let left = left?;
        let right = right?;
        let ordering = match (&left, &right) {
            (Value::String(left), Value::String(right)) => {
                Some(left.to_lowercase().cmp(&right.to_lowercase()))
            }
            _ => convert_to_number(&left).partial_cmp(&convert_to_number(&right)),
        };
        Some(Value::Bool(match operator {
            "==" => ordering.is_some_and(|ordering| ordering.is_eq()),
            "!=" => !ordering.is_some_and(|ordering| ordering.is_eq()),
            "<" => ordering.is_some_and(|ordering| ordering.is_lt()),
            "<=" => ordering.is_some_and(|ordering| ordering.is_le()),
            ">" => ordering.is_some_and(|ordering| ordering.is_gt()),
            _ => ordering.is_some_and(|ordering| ordering.is_ge()),
        }))
    }

    fn parse_unary_expression(&mut self) -> Option<Value> {
        let token = self.tokens.pop()?;
        if token == "!" {
            return Some(Value::Bool(!is_truthy(&self.parse_unary_expression()?)));
        }
        if token == "(" {
            let value = self.parse_logical_expression("||");
            self.accept_token(")");
            return value;
        }
        if token.starts_with('\'') {
            return Some(token[1..token.len() - 1].replace("''", "'").into());
        }
        if self.accept_token("(") {
            let mut arguments = Vec::new();
            while !self.accept_token(")") && !self.tokens.is_empty() {
                arguments.push(self.parse_logical_expression("||"));
                self.accept_token(",");
            }
            let arguments: Option<Vec<_>> = arguments.into_iter().collect();
            return call_function(&token.to_lowercase(), &arguments?);
        }
        let mut path = token.to_owned();
        while self.accept_token("[") {
            let key = self.parse_logical_expression("||");
            self.accept_token("]");
            path += &format!(".{}", format_scalar(&key?));
        }
        serde_json::from_str(&path)
            .ok()
            .or_else(|| self.look_up_path(&path))
    }

    fn look_up_path(&self, path: &str) -> Option<Value> {
        let is_complete = COMPLETE_CONTEXTS.contains(&path.split('.').next()?)
            || path.starts_with("github.event.pull_request.labels")
            || path.starts_with("github.event.inputs")
            || path.starts_with("github.event.label");
        let value = path.split('.').try_fold(self.contexts, |table, key| {
            let mut entries = table.as_object()?.iter();
            Some(entries.find(|(name, _)| name.eq_ignore_ascii_case(key))?.1)
        });
        match value {
            Some(Value::String(text)) if text == UNKNOWN => None,
            Some(value) => Some(value.clone()),
            None => is_complete.then_some(Value::Null),
        }
    }
}

fn call_function(name: &str, arguments: &[Value]) -> Option<Value> {
    let to_lowercase = |value: &Value| format_scalar(value).to_lowercase();
    Some(match (name, arguments) {
        ("success" | "always", []) => true.into(),
        ("failure" | "cancelled", []) => false.into(),
        ("contains", [Value::Array(items), item]) => items
            .iter()
            .any(|element| to_lowercase(element) == to_lowercase(item))
            .into(),
        ("contains", [text, part]) => to_lowercase(text).contains(&to_lowercase(part)).into(),
        ("startswith", [text, part]) => to_lowercase(text).starts_with(&to_lowercase(part)).into(),
        ("endswith", [text, part]) => to_lowercase(text).ends_with(&to_lowercase(part)).into(),
        ("fromjson", [text]) => serde_json::from_str(&format_scalar(text)).ok()?,
        ("join", [Value::Array(items), separator @ ..]) => {
            let items: Vec<_> = items.iter().map(format_scalar).collect();
            items
                .join(&separator.first().map_or(",".into(), format_scalar))
                .into()
        }
        ("format", [template, values @ ..]) => {
            let mut text = format_scalar(template);
            for (index, value) in values.iter().enumerate() {
                text = text.replace(&format!("{{{index}}}"), &format_scalar(value));
                if text.len() > MAX_EXPANSION_BYTES {
                    return None;
                }
            }
            text.into()
        }
        _ => return None,
    })
}

fn is_truthy(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(_) | Value::Object(_) => true,
        scalar => convert_to_number(scalar) != 0.0,
    }
}

fn convert_to_number(value: &Value) -> f64 {
    match value {
        Value::Null => 0.0,
        Value::Bool(flag) => f64::from(*flag),
        Value::String(text) if text.is_empty() => 0.0,
        other => format_scalar(other).parse().unwrap_or(f64::NAN),
    }
}
