//! The environments of tox, reduced to those for the current interpreter.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Call, Expansion, Style};
use crate::infra::detect::ci::lexer::{find_option_values, quote_word};
use crate::infra::detect::ci::providers::{format_scalar, list_entries, list_items};
use crate::infra::detect::ci::shell::UNKNOWN;
use crate::infra::detect::scan::join_path;

/// A factor that a simplification in `commands.toml` converts to the current version, such as
/// `py313`.
const CURRENT_INTERPRETER: &str = "py@";
const MAX_ENVIRONMENT_COUNT: usize = 256;

static INTERPRETER_FACTOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\A(?:(?:py|pypy|python|graalpy)[0-9.x@]*|[23]\.[0-9]+)t?\z")
        .expect("the pattern is valid")
});

#[derive(Default)]
struct Config {
    environments: Vec<String>,
    /// The commands of each environment, with those of the base under the empty name.
    commands: HashMap<String, String>,
    /// The section with which a plugin selects environments on GitHub.
    github_selection: Option<String>,
}

pub(super) fn expand_environments(call: &Call, arguments: &[String]) -> Option<Expansion> {
    let config = read_config(call)?;
    let variables = ["TOXENV", "TOX_ENV"]
        .iter()
        .filter_map(|name| call.command.environment.get(*name));
    let mut requested = find_option_values(arguments, &["-e", "--env"]);
    requested.extend(
        arguments
            .iter()
            .filter_map(|argument| argument.strip_prefix("-e"))
            .filter(|value| !value.is_empty()),
    );
    if requested.is_empty() {
        requested.extend(
            variables
                .map(String::as_str)
                .filter(|value| !value.is_empty()),
        );
    }
    let mut names: Vec<_> = requested
        .iter()
        .flat_map(|list| expand_names(list))
        .collect();
    let test_environment = config
        .environments
        .iter()
        .find(|name| has_interpreter(name));
    let test_environment = test_environment.map_or("py", String::as_str);
    if names.is_empty() {
        let factors = find_option_values(arguments, &["-f", "-m"]);
        let is_selected = |name: &&String| {
            (factors.is_empty() || factors.contains(&name.as_str()))
                && config
                    .github_selection
                    .as_ref()
                    .is_none_or(|selection| selection.contains(*name))
        };
        names.push(test_environment.into());
        names.extend(
            config
                .environments
                .iter()
                .filter(|name| !has_interpreter(name))
                .filter(is_selected)
                .cloned(),
        );
    }
    let selected = names.iter().map(|name| {
        if name.contains(UNKNOWN) || name.contains('$') {
            select_current_interpreter(test_environment)
        } else {
            select_current_interpreter(name)
        }
    });
    let selected: Vec<_> = selected.collect();
    let format_command = |name: &String| call.replace_tool(&format!("tox -e {}", quote_word(name)));
    Some(match &selected[..] {
        [name] if format_command(name).text == call.command.text => {
            let commands = config.list_commands(name).into_iter();
            let commands =
                commands.flat_map(|script| call.interpret_script(&script, &call.command.directory));
            Expansion::new(Style::Isolated, selected.clone(), commands.collect())
        }
        _ => Expansion::new(
            Style::Replaced,
            Vec::new(),
            selected.iter().map(format_command).collect(),
        ),
    })
}

fn has_interpreter(name: &str) -> bool {
    name.split('-')
        .any(|factor| INTERPRETER_FACTOR.is_match(factor))
}

fn select_current_interpreter(name: &str) -> String {
    let other_factors: Vec<_> = name
        .split('-')
        .filter(|factor| !INTERPRETER_FACTOR.is_match(factor))
        .collect();
    match other_factors[..] {
        [] => "py".into(),
        _ if has_interpreter(name) => format!("{CURRENT_INTERPRETER}-{}", other_factors.join("-")),
        _ => name.into(),
    }
}

/// Returns the names in a list such as `py{311,312}-unit, lint`.
fn expand_names(list: &str) -> Vec<String> {
    let mut is_in_braces = false;
    let patterns = list.split(|character: char| {
        is_in_braces = character == '{' || (is_in_braces && character != '}');
        !is_in_braces && (character == ',' || character.is_whitespace())
    });
    let mut pending: Vec<_> = patterns
        .filter(|pattern| !pattern.is_empty())
        .map(String::from)
        .collect();
    pending.reverse();
    let mut names = Vec::new();
    while let Some(pattern) = pending
        .pop()
        .filter(|_| names.len() < MAX_ENVIRONMENT_COUNT)
    {
        let group = pattern
            .split_once('{')
            .and_then(|(prefix, rest)| Some((prefix, rest.split_once('}')?)));
        let Some((prefix, (alternatives, suffix))) = group else {
            names.push(pattern);
            continue;
        };
        pending.extend(alternatives.rsplit(',').map(|alternative| {
            // Only the first version of a range such as `311-314` is used.
            let range = alternative
                .split_once('-')
                .filter(|(first, _)| first.trim().parse::<u32>().is_ok());
            format!(
                "{prefix}{}{suffix}",
                range.map_or(alternative, |(first, _)| first).trim()
            )
        }));
    }
    names
}

/// Replaces `{ARGUMENTS:default}` with its default, and `{envpython}` with `python`.
pub(super) fn substitute_placeholders(line: &str, arguments_name: &str) -> String {
    let mut text = line
        .replace("{envpython}", "python")
        .replace("{env_python}", "python");
    text = text
        .replace("{envbindir}/", "")
        .replace("{toxinidir}", ".")
        .replace("{tox_root}", ".");
    while let Some((before, rest)) = text.split_once(&format!("{{{arguments_name}"))
        && let Some((default, after)) = rest.split_once('}')
    {
        text = format!("{before}{}{after}", default.trim_start_matches(':'));
    }
    text
}

impl Config {
    fn list_commands(&self, name: &str) -> Vec<String> {
        let environment_entry = self
            .commands
            .iter()
            .filter(|(environment, _)| select_current_interpreter(environment) == name)
            .min();
        let script = environment_entry
            .map(|(_, commands)| commands)
            .or(self.commands.get(""));
        let mut script = script.cloned().unwrap_or_default();
        for (environment, commands) in &self.commands {
            let section = format!("testenv:{environment}");
            script = script.replacen(
                &format!("{{[{}]commands}}", section.trim_end_matches(':')),
                commands,
                1,
            );
        }
        let matches_condition = |condition: &str| {
            expand_names(condition).iter().any(|alternative| {
                alternative
                    .split('-')
                    .all(|factor| match factor.strip_prefix('!') {
                        Some(negated) => !name.split('-').any(|name_factor| name_factor == negated),
                        None => name.split('-').any(|name_factor| {
                            name_factor == factor
                                || (has_interpreter(name_factor) && has_interpreter(factor))
                        }),
                    })
            })
        };
        let lines = script
            .lines()
            .filter_map(|line| match line.split_once(": ") {
                Some((condition, command)) if !condition.trim().contains(' ') => {
                    matches_condition(condition).then_some(command)
                }
                _ => Some(line),
            });
        lines
            .map(|line| substitute_placeholders(line.trim_start_matches(['-', ' ']), "posargs"))
            .collect()
    }
}

fn read_config(call: &Call) -> Option<Config> {
    ["tox.ini", "setup.cfg", "pyproject.toml", "tox.toml"]
        .iter()
        .find_map(|name| {
            let file = Some(join_path(&call.command.directory, name))
                .filter(|path| call.tree.contains_file(path))?;
            let document = call.tree.get_document(&file);
            let config = match *name {
                "tox.toml" => read_toml(&document),
                "pyproject.toml" => match document["tool"]["tox"]["legacy_tox_ini"].as_str() {
                    Some(text) => read_ini(text),
                    None => read_toml(&document["tool"]["tox"]),
                },
                _ => read_ini(&call.tree.get_text(&file)),
            };
            (!config.commands.is_empty()).then_some(config)
        })
}

fn read_ini(text: &str) -> Config {
    let text = text.replace("\\\n", " ");
    let mut config = Config::default();
    let mut section = "";
    let mut lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';']))
        .peekable();
    while let Some(line) = lines.next() {
        if let Some(header) = line.trim().strip_prefix('[') {
            section = header.trim_end_matches(']');
        }
        let Some((key, first)) = line.split_once('=') else {
            continue;
        };
        let indentation = line.len() - line.trim_start().len();
        let is_continuation = |next_line: &&str| {
            next_line.trim().is_empty()
                || next_line.len() - next_line.trim_start().len() > indentation
        };
        let rest = std::iter::from_fn(|| lines.next_if(is_continuation));
        let value = [first]
            .into_iter()
            .chain(rest)
            .map(str::trim)
            .collect::<Vec<_>>()
            .join("\n");
        match (section.split_once(':').unwrap_or((section, "")), key.trim()) {
            (("tox", _), "envlist" | "env_list") => config.environments = expand_names(&value),
            (("gh" | "gh-actions", _), _) => config
                .github_selection
                .get_or_insert_default()
                .push_str(&value),
            (("testenv", ""), "commands") => drop(config.commands.insert(String::new(), value)),
            (("testenv", names), "commands") => {
                config.commands.extend(
                    expand_names(names)
                        .into_iter()
                        .map(|name| (name, value.clone())),
                );
            }
            _ => {}
        }
    }
    config
}

fn read_toml(table: &Value) -> Config {
    let named_environments =
        list_entries(&table["env"]).map(|(name, environment)| (name.as_str(), environment));
    let commands = named_environments
        .chain([("", &table["env_run_base"])])
        .filter_map(|(name, environment)| {
            let lines = environment["commands"].as_array()?.iter().map(|command| {
                let words = list_items(command).iter().filter_map(Value::as_str);
                words
                    .map(|word| {
                        if word.starts_with('{') {
                            word.into()
                        } else {
                            quote_word(word)
                        }
                    })
                    .collect::<Vec<_>>()
                    .join(" ")
            });
            Some((name.to_owned(), lines.collect::<Vec<_>>().join("\n")))
        });
    Config {
        environments: list_items(&table["env_list"])
            .iter()
            .flat_map(|item| expand_names(&format_scalar(item)))
            .collect(),
        commands: commands.collect(),
        github_selection: table.get("gh").map(Value::to_string),
    }
}
