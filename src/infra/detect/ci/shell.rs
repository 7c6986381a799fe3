//! Interprets a shell script statically: which commands run, where, and with which variables.

use std::collections::BTreeMap;

use super::lexer::{
    Token, quote_word, slice_text, split_tokens, split_words, tokenize_script, unquote_word,
};
use crate::infra::detect::scan::join_path;

/// Placeholder for a value that is only known while CI runs.
pub(super) const UNKNOWN: &str = "\u{1}";
/// Placeholder for the value of a secret.
pub(super) const SECRET: &str = "\u{2}";
/// Placeholder for the absolute path of the repository.
pub(super) const ROOT: &str = "/@repository@";

const MAX_NESTING_DEPTH: usize = 8;
/// A longer expansion becomes [`UNKNOWN`], which prevents exponential growth.
pub(super) const MAX_EXPANSION_BYTES: usize = 16 * 1024;

pub(super) type Variables = BTreeMap<String, String>;

/// One statement, with its known variables expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Command {
    pub text: String,
    /// Relative to the repository's root.
    pub directory: String,
    /// The variables that its process receives.
    pub environment: Variables,
    /// Whether `text` is a pipeline, loop or conditional.
    pub is_compound: bool,
}

impl Command {
    /// Returns a simple command with the same directory and environment.
    pub(super) fn with_text(&self, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_compound: false,
            ..self.clone()
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Shell {
    directory: String,
    directory_stack: Vec<String>,
    environment: Variables,
    locals: Variables,
    nesting_depth: usize,
    /// The variables that the script appended to `$GITHUB_ENV`.
    pub persisted: Variables,
}

impl Shell {
    pub(super) fn new(directory: &str, environment: &Variables) -> Self {
        Self {
            directory: directory.into(),
            environment: environment.clone(),
            ..Self::default()
        }
    }

    /// Sets the positional parameters.
    pub(super) fn with_arguments(mut self, arguments: &[String]) -> Self {
        let numbered = arguments.iter().zip(1..);
        self.locals = numbered
            .map(|(argument, index)| (format!("{index}"), argument.clone()))
            .collect();
        self.locals.insert("@".into(), arguments.join(" "));
        self
    }

    pub(super) fn interpret_script(&mut self, script: &str) -> Vec<Command> {
        let mut script = script.replace("\\\n", " ");
        if self.locals.get("@").is_some_and(String::is_empty) {
            // Unlike any other quoted variable, this expands to no word at all.
            script = script.replace("\"$@\"", "").replace("\"${@}\"", "");
        }
        if self.nesting_depth >= MAX_NESTING_DEPTH {
            return vec![self.create_command(UNKNOWN, true)];
        }
        self.nesting_depth += 1;
        let mut commands = Vec::new();
        for list in split_tokens(&tokenize_script(&script), &["\n", ";"]) {
            let is_conditional = matches!(list[0].text, "[" | "[[" | "test");
            let separators: &[&str] = if is_conditional { &[] } else { &["&&"] };
            for statement in split_tokens(list, separators) {
                commands.extend(self.interpret_statement(&script, statement));
            }
        }
        self.nesting_depth -= 1;
        commands
    }

    fn interpret_statement(&mut self, script: &str, tokens: &[Token]) -> Vec<Command> {
        if !tokens.iter().any(|token| token.is_operator) {
            let expanded = self.expand_variables(slice_text(script, tokens));
            return self.interpret_simple_command(&expanded);
        }
        if let [open, inner @ .., close] = tokens
            && (open.text, close.text) == ("(", ")")
            && inner.iter().all(|token| token.depth > 0)
        {
            return self.clone().interpret_script(slice_text(script, inner));
        }
        if let Some(branch) = self.select_branch(script, tokens) {
            return self.interpret_script(branch);
        }
        // In `command || handler` and `command | tee file`, the exit status of `command` determines
        // the result.
        if let [first, handler] = split_tokens(tokens, &["||"])[..]
            && !matches!(
                first[0].text,
                "[" | "[[" | "test" | "command" | "which" | "type"
            )
        {
            let handler = slice_text(script, handler);
            let ignores_failure = ["true", ":", "exit 0"].contains(&handler)
                || (handler.starts_with("echo ") && !handler.contains("exit"));
            let commands = self.interpret_script(slice_text(script, first));
            let compound_command =
                self.create_command(&self.expand_variables(slice_text(script, tokens)), true);
            return if ignores_failure {
                // Keep the text, so that the caller can still classify the commands in it.
                vec![self.create_command(&format!("{UNKNOWN}; {}", compound_command.text), true)]
            } else if handler.contains("exit") || handler.contains(slice_text(script, first)) {
                commands
            } else {
                vec![compound_command]
            };
        }
        if let [first, last] = split_tokens(tokens, &["|"])[..]
            && last[0].text == "tee"
        {
            return self.interpret_script(slice_text(script, first));
        }
        vec![self.create_command(&self.expand_variables(slice_text(script, tokens)), true)]
    }

    /// Returns the branch that an `if` statement takes, provided that its conditions are constant.
    fn select_branch<'a>(&self, script: &'a str, tokens: &[Token]) -> Option<&'a str> {
        if tokens[0].text != "if" || tokens.last()?.text != "fi" {
            return None;
        }
        let clauses = tokens[1..tokens.len() - 1].split(|token| {
            token.depth == 1
                && token.starts_command
                && matches!(token.text, "then" | "elif" | "else")
        });
        for pair in clauses.collect::<Vec<_>>().chunks(2) {
            let first = slice_text(script, pair[0]);
            match pair.get(1) {
                None => return Some(first),
                Some(body) if evaluate_test(&self.expand_variables(first))? => {
                    return Some(slice_text(script, body));
                }
                Some(_) => {}
            }
        }
        Some("")
    }

    fn interpret_simple_command(&mut self, text: &str) -> Vec<Command> {
        let words = split_words(text);
        let is_export = words.first() == Some(&"export");
        let words = &words[usize::from(is_export)..];
        let assignments: Vec<_> = words
            .iter()
            .map_while(|word| parse_assignment(word))
            .collect();
        let words = &words[assignments.len()..];
        if words.is_empty() || is_export {
            for (name, value) in assignments {
                self.locals.remove(&name);
                if is_export || self.environment.contains_key(&name) {
                    self.environment.insert(name, value)
                } else {
                    self.locals.insert(name, value)
                };
            }
            let has_substitution = text.contains("$(") || text.contains('`');
            return Vec::from_iter(has_substitution.then(|| self.create_command(text, true)));
        }
        match words {
            // A script changes to its own directory only to find the repository's root.
            ["cd", path] if path.contains("dirname") || path.contains("--show-toplevel") => {}
            ["cd", "-"] | ["popd", ..] => {
                self.directory = self.directory_stack.pop().unwrap_or_else(|| ".".into());
            }
            ["cd" | "pushd", path, ..] => {
                let directory = resolve_path(&self.directory, &unquote_word(path));
                self.directory_stack
                    .push(std::mem::replace(&mut self.directory, directory));
            }
            ["echo", line @ .., ">>", file] if file.contains("GITHUB_ENV") => {
                if let Some((name, value)) = unquote_word(&line.join(" ")).split_once('=') {
                    self.persisted
                        .insert(name.into(), mask_dynamic_value(value));
                }
            }
            _ => {
                // An assertion on a command substitution is treated as a compound command.
                let has_substitution =
                    text.contains("$(") || text.contains("<(") || text.contains('`');
                let is_assertion =
                    has_substitution && matches!(words[0], "test" | "[" | "[[" | "diff");
                let mut command =
                    self.create_command(&words.join(" "), words[0] == "!" || is_assertion);
                command.environment.extend(assignments);
                return vec![command];
            }
        }
        Vec::new()
    }

    fn create_command(&self, text: &str, is_compound: bool) -> Command {
        Command {
            text: text.into(),
            directory: self.directory.clone(),
            environment: self.environment.clone(),
            is_compound,
        }
    }

    fn get_variable(&self, name: &str) -> Option<String> {
        let assigned_value = self.locals.get(name).or_else(|| self.environment.get(name));
        let is_from_runner = ["GITHUB_", "RUNNER_", "CI_", "CIRCLE_"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        Some(match name {
            _ if assigned_value.is_some() => assigned_value?.clone(),
            "GITHUB_WORKSPACE" | "CI_PROJECT_DIR" => ROOT.into(),
            "PWD" => format!("{ROOT}/{}", self.directory)
                .trim_end_matches("/.")
                .into(),
            "RUNNER_OS" => "Linux".into(),
            "RUNNER_TEMP" => format!("{ROOT}/../temp"),
            "GITHUB_ENV" | "GITHUB_ACTIONS" => return None,
            _ if is_from_runner => UNKNOWN.into(),
            _ => return None,
        })
    }

    /// Substitutes the known variables in `text`, quoting their values. Others remain unchanged.
    fn expand_variables(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        let mut open_quote = None;
        while let Some(character) = rest.chars().next() {
            let mut length = character.len_utf8();
            match (open_quote, character) {
                (Some(open), _) if open == character => open_quote = None,
                (Some('\''), _) => {}
                (None, '\'' | '"') => open_quote = Some(character),
                (_, '\\') => length += rest[1..].chars().next().map_or(0, char::len_utf8),
                (_, '$') => {
                    if let Some((value, remainder)) = self.read_reference(&rest[1..]) {
                        expanded += &escape_value(&value, open_quote.is_some());
                        rest = remainder;
                        continue;
                    }
                }
                _ => {}
            }
            expanded += &rest[..length];
            rest = &rest[length..];
        }
        if expanded.len() > MAX_EXPANSION_BYTES {
            UNKNOWN.into()
        } else {
            expanded
        }
    }

    /// Returns the value of the variable that `text` names after a `$`, and the text after the
    /// name.
    fn read_reference<'a>(&self, text: &'a str) -> Option<(String, &'a str)> {
        let Some(braced) = text.strip_prefix('{') else {
            let length = if text.starts_with('@') {
                1
            } else {
                text.find(|character| !is_name_character(character))
                    .unwrap_or(text.len())
            };
            return Some((self.get_variable(&text[..length])?, &text[length..]));
        };
        let (inner, rest) = braced.split_once('}')?;
        let (name, modifier) = inner.split_at(
            inner
                .find(|character| !is_name_character(character) && character != '@')
                .unwrap_or(inner.len()),
        );
        let value = match (self.get_variable(name), modifier.strip_prefix(":-")) {
            (value, Some(default)) => value
                .filter(|value| !value.is_empty())
                .unwrap_or_else(|| mask_dynamic_value(&unquote_word(default))),
            (value, None) if modifier.is_empty() => value?,
            (value, None) => value.map(|_| UNKNOWN)?.into(),
        };
        Some((value, rest))
    }
}

/// Resolves `path` from `directory`, relative to the repository root. A result outside the
/// repository starts with `..`.
pub(super) fn resolve_path(directory: &str, path: &str) -> String {
    match path.strip_prefix(ROOT) {
        Some(relative_path) => join_path(".", relative_path),
        None if path.starts_with(['/', '~', '$']) => join_path("..", path),
        None => join_path(directory, path),
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

pub(super) fn is_variable_name(name: &str) -> bool {
    name.chars().all(is_name_character)
        && name.starts_with(|character: char| !character.is_ascii_digit())
}

pub(super) fn parse_assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word
        .split_once('=')
        .filter(|(name, _)| is_variable_name(name))?;
    Some((name.into(), mask_dynamic_value(&unquote_word(value))))
}

fn mask_dynamic_value(value: &str) -> String {
    if value.contains(['$', '`']) {
        UNKNOWN.into()
    } else {
        value.into()
    }
}

/// Escapes `value` so that the shell parses it like the expansion of a variable.
fn escape_value(value: &str, is_in_double_quotes: bool) -> String {
    if is_in_double_quotes {
        let escape_character =
            |text: String, character: char| text.replace(character, &format!("\\{character}"));
        return ['\\', '"', '$', '`']
            .into_iter()
            .fold(value.into(), escape_character);
    }
    let quote_field = |field: &str| {
        if field.contains(|character| "\\\"'$`;&|<>()#".contains(character)) {
            quote_word(field)
        } else {
            field.into()
        }
    };
    let fields: Vec<_> = value.split_whitespace().map(quote_field).collect();
    fields.join(" ")
}

/// Returns the result of a `[ ... ]` or `[[ ... ]]` command that compares constants.
fn evaluate_test(condition: &str) -> Option<bool> {
    if condition.contains(['$', '`', '*']) || condition.contains(UNKNOWN) {
        return None;
    }
    let mut words = split_words(condition);
    words.retain(|word| !["[", "[[", "]", "]]", "test", ";", "\n"].contains(word));
    let mut result = false;
    for alternative in words.split(|word| matches!(*word, "||" | "-o")) {
        let mut are_all_true = true;
        for comparison in alternative.split(|word| matches!(*word, "&&" | "-a")) {
            are_all_true &= match comparison {
                [left, "=" | "==", right] => unquote_word(left) == unquote_word(right),
                [left, "!=", right] => unquote_word(left) != unquote_word(right),
                ["-z", value] => unquote_word(value).is_empty(),
                ["-n", value] => !unquote_word(value).is_empty(),
                _ => return None,
            };
        }
        result |= are_all_true;
    }
    Some(result)
}
