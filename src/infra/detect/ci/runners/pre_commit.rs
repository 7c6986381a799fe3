//! The pre-commit hooks that can run directly, so that they need no clone of a hook's repository
//! and rewrite no file.

use serde_json::Value;

use super::{Call, Expansion, Style};
use crate::infra::detect::ci::catalog::{CATALOG, Hook};
use crate::infra::detect::ci::lexer::quote_word;
use crate::infra::detect::ci::providers::{format_scalar, list_items};
use crate::infra::detect::scan::join_path;

pub(super) fn expand_hooks(call: &Call, arguments: &[String]) -> Option<Expansion> {
    let directory = &call.command.directory;
    let files = [".pre-commit-config.yaml", "prek.toml"].map(|name| join_path(directory, name));
    let file = files
        .into_iter()
        .find(|path| call.tree.contains_file(path))?;
    if arguments.first()? != "run" {
        return None;
    }
    let config = call.tree.get_document(&file);
    let repositories = list_items(&config["repos"]).iter();
    let hooks: Vec<_> = repositories
        .flat_map(|repository| {
            list_items(&repository["hooks"])
                .iter()
                .map(move |hook| (repository, hook))
        })
        .collect();
    let is_named = |hook: &Value| arguments.contains(&format_scalar(&hook["id"]));
    let selects_hook = hooks.iter().any(|(_, hook)| is_named(hook));
    let skipped_ids = call
        .command
        .environment
        .get("SKIP")
        .map_or("", String::as_str);
    let mut scripts = Vec::new();
    for (repository, hook) in hooks {
        let id = format_scalar(&hook["id"]);
        let stages = list_items(&hook["stages"]);
        let is_in_stage = stages.is_empty()
            || stages.iter().map(format_scalar).any(|stage| {
                matches!(&*stage, "commit" | "pre-commit") || arguments.contains(&stage)
            });
        if (selects_hook && !is_named(hook))
            || !is_in_stage
            || skipped_ids.split(',').any(|skipped_id| skipped_id == id)
        {
            continue;
        }
        if repository["repo"] == "local" {
            scripts.extend(format_local_hook(&config, hook));
        } else if let Some(known_hook) = CATALOG.hooks.get(&id) {
            scripts.push(format_install(
                known_hook,
                repository,
                hook,
                &call.tree.get_text(&file),
            ));
            let mut arguments = format_arguments(hook);
            if hook["args"].is_null() && !known_hook.default_arguments.is_empty() {
                arguments = format!(" {}", known_hook.default_arguments);
            }
            let command = format!("{}{arguments}", known_hook.command);
            scripts.extend(append_files(
                &command,
                &config,
                hook,
                known_hook.reads_directories,
            ));
        }
    }
    let commands = scripts
        .iter()
        .flat_map(|script| call.interpret_script(script, directory));
    Some(Expansion::new(Style::Hooks, Vec::new(), commands.collect()))
}

fn format_install(
    known_hook: &Hook,
    repository: &Value,
    hook: &Value,
    config_text: &str,
) -> String {
    let revision = format_scalar(&repository["rev"]);
    // A revision that is a commit has its tag in a comment, as in `# frozen: v1.2`.
    let line = config_text
        .lines()
        .find(|line| !revision.contains('.') && line.contains(&revision));
    let tag = line.and_then(|line| line.split_once('#')?.1.split_whitespace().last());
    let version = tag.unwrap_or(&revision).trim_start_matches('v');
    let mut requirements = vec![if version.contains('.') {
        format!("{}=={version}", known_hook.package)
    } else {
        known_hook.package.clone()
    }];
    requirements.extend(
        list_items(&hook["additional_dependencies"])
            .iter()
            .map(format_scalar),
    );
    let requirements: Vec<_> = requirements
        .iter()
        .map(|requirement| quote_word(requirement))
        .collect();
    format!("pip install {}", requirements.join(" "))
}

fn format_arguments(hook: &Value) -> String {
    let arguments = list_items(&hook["args"]).iter().map(format_scalar);
    let read_only_arguments =
        arguments.filter(|argument| !argument.contains("fix") || !argument.starts_with("--"));
    read_only_arguments
        .map(|argument| format!(" {}", quote_word(&argument)))
        .collect()
}

/// Returns the command of a hook that runs a program of the project's own environment.
fn format_local_hook(config: &Value, hook: &Value) -> Option<String> {
    if !matches!(
        hook["language"].as_str()?,
        "system" | "script" | "unsupported"
    ) {
        return None;
    }
    let command = format!("{}{}", hook["entry"].as_str()?, format_arguments(hook));
    let types = [&hook["types"], &hook["types_or"]];
    let is_for_python = types.iter().any(|type_list| {
        list_items(type_list)
            .iter()
            .any(|file_type| file_type == "python")
    });
    if hook["pass_filenames"] == false {
        Some(command)
    } else if is_for_python {
        append_files(&command, config, hook, command.contains("ruff "))
    } else {
        None
    }
}

/// Returns `command` applied to the Python files that `hook` selects, or `None` if `grep` does not
/// support one of its patterns.
fn append_files(
    command: &str,
    config: &Value,
    hook: &Value,
    reads_directories: bool,
) -> Option<String> {
    if hook["pass_filenames"] == false {
        return Some(command.into());
    }
    let mut filters = String::new();
    for (key, option) in [("files", "-E"), ("exclude", "-Ev")] {
        for pattern in [config, hook]
            .iter()
            .filter_map(|table| table[key].as_str())
        {
            let pattern = match pattern.trim().strip_prefix("(?x)") {
                Some(verbose) => verbose
                    .lines()
                    .flat_map(|line| line.split('#').next())
                    .flat_map(str::split_whitespace)
                    .collect(),
                None => pattern.trim().to_owned(),
            };
            let pattern = pattern.replace("(?:", "(").replace(r"\d", "[0-9]");
            if pattern.contains("(?") {
                return None;
            }
            filters += &format!(" | grep {option} {}", quote_word(&pattern));
        }
    }
    Some(if filters.is_empty() && reads_directories {
        format!("{command} .")
    } else if filters.is_empty() {
        format!("git ls-files -z '*.py' | xargs -0 {command}")
    } else {
        format!(r"git ls-files '*.py'{filters} | tr '\n' '\0' | xargs -0 {command}")
    })
}
