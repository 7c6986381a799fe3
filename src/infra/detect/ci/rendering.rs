//! Converts a CI command to a command line for `sh -c` at the root of a worktree.

use super::analysis::Invocation;
use super::catalog::{CATALOG, apply_rewrites};
use super::extraction::is_go_formatter;
use super::lexer::quote_word;
use super::python::Environment;
use super::shell::{ROOT, SECRET, UNKNOWN, Variables, is_variable_name};
use crate::infra::detect::checks::change_directory;

/// Programs of the Node runtime that are not in `node_modules/.bin`.
const NODE_PROGRAMS: [&str; 7] = ["node", "npm", "npx", "pnpm", "yarn", "bun", "bunx"];

/// Returns the variables of `invocation` that affect its result on any machine.
pub(super) fn select_variables(invocation: &Invocation) -> Variables {
    let mut variables = invocation.command.environment.clone();
    let runtime = invocation.find_runtime();
    variables.retain(|name, value| {
        let is_version = value.contains('.')
            && value
                .trim_start_matches('v')
                .starts_with(|character: char| character.is_ascii_digit());
        let is_unused = name.starts_with("RUST")
            && runtime.is_some_and(|runtime| runtime != "rust")
            || name == "RUSTFLAGS" && invocation.tool.starts_with("cargo fmt")
            || name == "RUSTDOCFLAGS"
                && invocation.tool.starts_with("cargo")
                && !invocation.tool.contains("doc");
        is_variable_name(name)
            && !(value.is_empty()
                || is_version
                || is_unused
                || value.contains(UNKNOWN)
                || value.contains(SECRET))
            && !value.starts_with("nightly")
            && !CATALOG.names.ignored_variable.is_match(name)
    });
    if invocation
        .list_leaves()
        .iter()
        .any(|leaf| is_watching_outside_ci(&leaf.tool))
    {
        variables.insert("CI".into(), "true".into());
    }
    variables
}

fn is_watching_outside_ci(tool: &str) -> bool {
    tool.starts_with("react-scripts test") || (tool.starts_with("vitest") && !tool.contains("run"))
}

/// Returns the command of `invocation` without its CI-specific options.
pub(super) fn simplify_command(invocation: &Invocation, package_manager: &str) -> String {
    let text = &invocation.command.text;
    if invocation.command.is_compound {
        return text.clone();
    }
    let program = text.split(' ').next().unwrap_or_default();
    if is_go_formatter(invocation) {
        let program = invocation.tool.split(' ').next().unwrap_or_default();
        let option = if invocation.tool.contains(" -s") {
            " -s"
        } else {
            ""
        };
        return format!(
            r#"files=$(git ls-files -z '*.go' ':!vendor' ':!*testdata/*' | xargs -0 {program}{option} -l) && echo "$files" && test -z "$files""#
        );
    }
    if invocation.tool.starts_with("pre")
        && invocation.role == super::catalog::Role::Lint
        && text.contains("-ref")
    {
        return format!(
            "{} run --all-files",
            invocation.tool.split(' ').next().unwrap_or_default()
        );
    }
    let is_local_binary =
        CATALOG.find_runtime(program) == Some("node") && !NODE_PROGRAMS.contains(&program);
    let launcher = match package_manager {
        _ if !is_local_binary => "",
        "pnpm" => "pnpm exec ",
        "yarn" => "yarn run ",
        "bun" => "bun run ",
        _ => "npx --no-install ",
    };
    format!(
        "{launcher}{}",
        apply_rewrites(&CATALOG.simplification, text)
    )
}

/// Formats `text` with its directory, `variables` and, if given, the `python` environment.
pub(super) fn format_check(
    invocation: &Invocation,
    text: &str,
    variables: &Variables,
    python: Option<&Environment>,
) -> String {
    let command = &invocation.command;
    let python = python.filter(|_| Environment::needs_activation(invocation));
    let (activation, launcher) = python
        .map(Environment::format_activation)
        .unwrap_or_default();
    let assignments = variables
        .iter()
        .map(|(name, value)| format!("{name}={} ", quote_word(value)));
    let prefix = assignments.collect::<String>() + launcher;
    let needs_bash = ["[[", "<(", "\n", ";", "||", "&>"]
        .iter()
        .any(|operator| text.contains(operator));
    let text = if command.is_compound && (needs_bash || !prefix.is_empty()) {
        format!("{prefix}bash -ec {}", shell_words::quote(text))
    } else if text.starts_with("files=") {
        text.into()
    } else {
        format!("{prefix}{text}")
    };
    let root = match command.directory.as_str() {
        "." => ".".into(),
        directory => vec![".."; directory.split('/').count()].join("/"),
    };
    activation + &change_directory(&command.directory, &text.replace(ROOT, &root))
}

/// Normalizes `command` so that equivalent forms, such as `npm test` and `npm run test`, are equal.
pub(crate) fn normalize_command(command: &str) -> String {
    let words = command
        .split_whitespace()
        .map(|word| if word == "--all" { "--workspace" } else { word });
    let words = words.filter(|word| {
        ![
            "run",
            "--locked",
            "--frozen",
            "--no-fail-fast",
            "--if-present",
            "--",
            "CI=true",
        ]
        .contains(word)
    });
    words.collect::<Vec<_>>().join(" ").replace(['"', '\''], "")
}
