//! The sessions of nox, read from the text of `noxfile.py` and run on the current interpreter.

use std::sync::LazyLock;

use regex::Regex;

use super::scripts::summarize_source;
use super::{Call, Expansion, Style};
use crate::infra::detect::ci::lexer::quote_word;
use crate::infra::detect::ci::shell::UNKNOWN;
use crate::infra::detect::scan::join_path;

struct Patterns {
    /// Captures the decorators, the function's name and its body.
    session: Regex,
    custom_name: Regex,
    default_sessions: Regex,
    run_call: Regex,
    string_literal: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile_regex = |pattern| Regex::new(pattern).expect("the pattern is valid");
    Patterns {
        session: compile_regex(
            r"(?m)^(@(?:nox[a-z_]*\.)?session(?s:.*?))^def ([A-Za-z0-9_]+)(.*\n(?:(?:[ \t)].*)?\n)*)",
        ),
        custom_name: compile_regex(r#"name *= *["']([^"']+)"#),
        default_sessions: compile_regex(r"options\.sessions *= *[\[(]([^\])]*)"),
        run_call: compile_regex(r"\.run\(([^)]*)"),
        string_literal: compile_regex(r#""([^"]*)"|'([^']*)'"#),
    }
});

struct Session<'a> {
    name: &'a str,
    decorators: &'a str,
    body: &'a str,
}

pub(super) fn expand_sessions(call: &Call, arguments: &[String]) -> Option<Expansion> {
    let directory = &call.command.directory;
    let file =
        Some(join_path(directory, "noxfile.py")).filter(|path| call.tree.contains_file(path))?;
    let source = format!("{}\n", call.tree.get_text(&file));
    let sessions = PATTERNS.session.captures_iter(&source).map(|groups| {
        let (_, [decorators, function, body]) = groups.extract();
        let custom_name = PATTERNS
            .custom_name
            .captures(decorators)
            .and_then(|captures| captures.get(1));
        Session {
            name: custom_name.map_or(function, |name| name.as_str()),
            decorators,
            body,
        }
    });
    let mut sessions: Vec<_> = sessions.collect();
    let mut requested = list_option_values(
        arguments,
        &["-s", "-e", "--session", "--sessions", "-rs", "-Rs"],
    );
    if requested.is_empty() {
        requested.extend(
            call.command
                .environment
                .get("NOXSESSION")
                .map(String::as_str),
        );
    }
    let tags = list_option_values(arguments, &["-t", "--tags"]);
    let defaults = PATTERNS
        .default_sessions
        .captures(&source)
        .map(|captures| list_string_literals(&captures[1]));
    sessions.retain(|session| match &defaults {
        // A suffix selects an interpreter or parameters, as in `tests-3.13` or `tests(a=1)`.
        _ if !requested.is_empty() => requested
            .iter()
            .filter_map(|name| name.strip_prefix(session.name))
            .any(|suffix| {
                let suffix = suffix.trim_start_matches('-');
                suffix.is_empty() || suffix.starts_with(['3', '(']) || suffix.starts_with(UNKNOWN)
            }),
        _ if !tags.is_empty() => list_string_literals(session.decorators)
            .iter()
            .any(|literal| tags.contains(&&**literal)),
        Some(defaults) => defaults.iter().any(|name| name == session.name),
        None => !session.decorators.contains("default=False"),
    });
    let format_command = |session: &Session| {
        let interpreter = if session.decorators.contains("python") {
            " --force-python python3"
        } else {
            ""
        };
        call.replace_tool(&format!(
            "nox -r -s {}{interpreter}",
            quote_word(session.name)
        ))
    };
    Some(match &sessions[..] {
        [session] if format_command(session).text == call.command.text => {
            let mut commands = vec![call.command.with_text(summarize_source(session.body))];
            for groups in PATTERNS.run_call.captures_iter(session.body) {
                let words: Vec<_> = list_string_literals(&groups[1])
                    .iter()
                    .map(|literal| quote_word(literal))
                    .collect();
                commands.extend(call.interpret_script(&words.join(" "), directory));
            }
            Expansion::new(Style::Isolated, vec![session.name.into()], commands)
        }
        _ => Expansion::new(
            Style::Replaced,
            Vec::new(),
            sessions.iter().map(format_command).collect(),
        ),
    })
}

/// Returns the values of `options`, each of which takes any number of them.
fn list_option_values<'a>(arguments: &'a [String], options: &[&str]) -> Vec<&'a str> {
    let mut values = Vec::new();
    let mut is_in_list = false;
    for argument in arguments {
        if argument.starts_with('-') {
            is_in_list = options.contains(&&**argument);
            values.extend(
                argument
                    .split_once('=')
                    .filter(|(option, _)| options.contains(option))
                    .map(|(_, value)| value),
            );
        } else if is_in_list {
            values.push(argument);
        }
    }
    values
}

fn list_string_literals(source: &str) -> Vec<String> {
    let literals = PATTERNS.string_literal.captures_iter(source);
    literals
        .map(|groups| groups.extract::<1>().1[0].to_owned())
        .collect()
}
