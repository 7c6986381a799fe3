//! The tasks of just, Task, mise, Poe, PDM, Hatch and Composer.

use std::collections::HashMap;

use serde_json::Value;

use super::makefile::{Target, convert_recipe_line, order_targets};
use super::{Call, Expansion, Style};
use crate::infra::detect::ci::lexer::{quote_word, split_words, unquote_word};
use crate::infra::detect::ci::providers::{
    format_scalar, list_entries, list_items, read_variables,
};
use crate::infra::detect::ci::shell::{UNKNOWN, Variables};
use crate::infra::detect::scan::join_path;

type Targets = HashMap<String, Target>;

pub(super) fn expand_tasks(call: &Call, runner: &str, arguments: &[String]) -> Option<Expansion> {
    let directory = &call.command.directory;
    let names: &[&str] = match runner {
        "just" => &["justfile", "Justfile", ".justfile"],
        "task" => &[
            "Taskfile.yml",
            "Taskfile.yaml",
            "taskfile.yml",
            "taskfile.yaml",
        ],
        "mise" => &["mise.toml", ".mise.toml"],
        "composer" => &["composer.json"],
        "hatch" => &["hatch.toml", "pyproject.toml"],
        _ => &["pyproject.toml"],
    };
    let file = names
        .iter()
        .map(|name| join_path(directory, name))
        .find(|path| call.tree.contains_file(path))?;
    let mut words = arguments.iter().skip_while(|argument| {
        argument.starts_with(['-', '+']) || argument.contains('=') || *argument == "run"
    });
    let mut goal = words.next().map_or("default", String::as_str);
    let forwarded: Vec<_> = words.cloned().collect();
    let document = call.tree.get_document(&file);
    let (style, targets) = match runner {
        "just" => (
            Style::OptionalRunner,
            read_justfile(&call.tree.get_text(&file), goal, &forwarded),
        ),
        "task" | "mise" => (
            Style::OptionalRunner,
            read_task_table(&document["tasks"], &document["vars"], runner),
        ),
        "composer" => (
            Style::Wrapper,
            read_task_table(&document["scripts"], &Value::Null, runner),
        ),
        "poe" => (
            Style::Wrapper,
            read_task_table(&document["tool"]["poe"]["tasks"], &Value::Null, runner),
        ),
        "pdm" => (
            Style::Wrapper,
            read_task_table(&document["tool"]["pdm"]["scripts"], &Value::Null, runner),
        ),
        _ if arguments.first()? != "run" => return None,
        _ => {
            let environment;
            (environment, goal) = goal.split_once(':').unwrap_or(("default", goal));
            let environments = &document.pointer("/tool/hatch").unwrap_or(&document)["envs"];
            (
                Style::Isolated,
                read_task_table(&environments[environment]["scripts"], &Value::Null, runner),
            )
        }
    };
    if !targets.contains_key(goal) {
        // `pdm run` and `hatch run` also run any program.
        let words = forwarded.iter().map(String::as_str);
        let script: Vec<_> = [goal].into_iter().chain(words).map(quote_word).collect();
        let commands = call.interpret_script(&script.join(" "), directory);
        return matches!(runner, "pdm" | "hatch")
            .then(|| Expansion::new(style, Vec::new(), commands));
    }
    let mut goals = vec![goal.to_owned()];
    goals.extend(
        forwarded
            .into_iter()
            .filter(|argument| targets.contains_key(argument)),
    );
    let scripts = order_targets(&targets, &goals)
        .into_iter()
        .flat_map(|(_, target)| &target.recipe);
    let commands = scripts
        .flat_map(|script| call.interpret_script(script, directory))
        .collect();
    Some(Expansion::new(style, goals, commands))
}

/// Replaces each `{{name}}` or `{{.name}}` in `template`.
fn fill_template(template: &str, variables: &Variables) -> String {
    let mut segments = template.split("{{");
    let mut text = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let (name, rest) = segment.split_once("}}").unwrap_or((segment, ""));
        // A conditional evaluates to its last branch, provided that this branch is empty.
        let is_empty = ["else{''}", "else{\"\"}"]
            .iter()
            .any(|suffix| name.replace(' ', "").ends_with(suffix));
        let fallback = if is_empty { "" } else { UNKNOWN };
        text += variables
            .get(name.trim().trim_start_matches('.'))
            .map_or(fallback, String::as_str);
        text += rest;
    }
    text
}

/// Returns the recipes of a justfile, with `arguments` as the parameters of `goal`.
fn read_justfile(text: &str, goal: &str, arguments: &[String]) -> Targets {
    let text = text.replace("\\\n", " ");
    let mut targets = Targets::new();
    let mut globals = Variables::new();
    for (name, value) in text.lines().filter_map(|line| line.split_once(":=")) {
        let is_literal = value.trim().starts_with(['"', '\'']) && !value.contains(" + ");
        let value = if is_literal {
            unquote_word(value.trim())
        } else {
            UNKNOWN.into()
        };
        globals.insert(name.trim_start_matches("export ").trim().into(), value);
    }
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let header = line
            .split_once(':')
            .filter(|(_, rest)| !rest.starts_with('=') && !line.starts_with(['#', '[', ' ']));
        let Some((signature, dependencies)) = header else {
            continue;
        };
        let mut words = split_words(signature).into_iter();
        let name = words.next().unwrap_or_default().trim_start_matches('@');
        let mut variables = globals.clone();
        for (index, parameter) in words.enumerate() {
            let (parameter, default) = parameter.split_once('=').unwrap_or((parameter, ""));
            let remaining_arguments = arguments
                .get(index..)
                .filter(|rest| name == goal && !rest.is_empty());
            let value = match remaining_arguments {
                Some(rest) if parameter.starts_with(['*', '+']) => rest.join(" "),
                Some(rest) => rest[0].clone(),
                None => unquote_word(default),
            };
            variables.insert(parameter.trim_start_matches(['*', '+', '$']).into(), value);
        }
        let body = std::iter::from_fn(|| {
            lines.next_if(|body_line| body_line.is_empty() || body_line.starts_with([' ', '\t']))
        });
        let mut recipe: Vec<_> = body
            .map(|body_line| convert_recipe_line(&fill_template(body_line, &variables)))
            .collect();
        if recipe
            .first()
            .is_some_and(|first_line| first_line.starts_with("#!"))
        {
            recipe = vec![recipe.join("\n")];
        }
        let prerequisites = dependencies
            .split([' ', '(', ')'])
            .map(String::from)
            .collect();
        if targets.is_empty() {
            targets.insert(
                "default".into(),
                Target {
                    prerequisites: vec![name.into()],
                    recipe: Vec::new(),
                },
            );
        }
        targets.insert(
            name.into(),
            Target {
                prerequisites,
                recipe,
            },
        );
    }
    targets
}

/// Parses `tasks`. Each is a command, a list of commands, or a table that contains either.
fn read_task_table(tasks: &Value, variables: &Value, runner: &str) -> Targets {
    const COMMAND_KEYS: [&str; 7] = [
        "cmds",
        "cmd",
        "run",
        "shell",
        "sequence",
        "composite",
        "script",
    ];
    let get_body = |task: &'_ Value| {
        let body = COMMAND_KEYS
            .iter()
            .find_map(|key| task.get(key))
            .unwrap_or(task);
        list_items(body).to_vec()
    };
    let get_reference =
        |item: &Value| format_scalar(item.get("task").or(item.get("ref")).unwrap_or(item));
    let mut variables = read_variables(variables);
    variables.insert("CLI_ARGS".into(), String::new());
    let read_task = |name: &str, task: &Value| {
        let dependencies = list_items(&task["deps"])
            .iter()
            .chain(list_items(&task["depends"]));
        let mut target = Target {
            prerequisites: dependencies.map(get_reference).collect(),
            recipe: Vec::new(),
        };
        let directory = task["dir"]
            .as_str()
            .map(|path| format!("cd {}\n", quote_word(path)))
            .unwrap_or_default();
        for item in get_body(task) {
            let reference = get_reference(&item);
            let reference = reference.trim_start_matches('@');
            let is_task = reference != name && !tasks[reference].is_null();
            if is_task && (runner == "hatch" || runner == "mise") {
                target.prerequisites.push(reference.into());
                continue;
            }
            let script = if is_task {
                format!("{runner} {reference}")
            } else {
                get_body(&item).iter().map(format_scalar).collect()
            };
            let script = super::tox::substitute_placeholders(&script, "args");
            target
                .recipe
                .push(fill_template(&format!("{directory}{script}"), &variables));
        }
        target
    };
    list_entries(tasks)
        .map(|(name, task)| (name.clone(), read_task(name, task)))
        .collect()
}
