//! Generates the command, config and plan pages of `docs/reference`.

use std::fs;

use clap::{Arg, Command};

use super::schema_conformance::list_nested_keys;
use cantata::base::json_schema::{KeySchema, ValueSchema};
use cantata::base::text::{capitalize_first_letter, to_single_line};
use cantata::cli::{build_command_line, list_subcommands};

const REWRITE_COMMAND: &str = "CANTATA_REWRITE=1 cargo test --test docs";

/// Asserts that the page `name` equals `text`. With `CANTATA_REWRITE` set, writes the page first.
pub(crate) fn assert_page_is_current(name: &str, text: &str) {
    let path = super::get_repository_root()
        .join("docs/reference")
        .join(name);
    let text = format!("<!-- Made from the code by `{REWRITE_COMMAND}`. -->\n\n{text}");
    if std::env::var_os("CANTATA_REWRITE").is_some() {
        fs::write(&path, &text).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|page| page == text);
    assert!(is_current, "{name} is out of date: run `{REWRITE_COMMAND}`");
}

/// Formats a Markdown table after an empty line, or an empty string if `rows` is empty.
pub(crate) fn format_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let format_row = |cells: [String; N]| {
        let cells = cells.map(|cell| cell.replace('|', "\\|"));
        format!("| {} |\n", cells.join(" | "))
    };
    let body = String::from_iter(rows.into_iter().map(format_row));
    if body.is_empty() {
        return body;
    }
    let [header_row, delimiter_row] =
        [headings, ["---"; N]].map(|cells| format_row(cells.map(str::to_owned)));
    format!("\n{header_row}{delimiter_row}{body}")
}

#[test]
fn command_reference_is_current() {
    let root = build_command_line();
    let commands = list_subcommands(&root);
    let index_rows = commands.iter().map(|command| {
        let name = command.get_bin_name().unwrap();
        let short_name = name.trim_start_matches("cantata ");
        let link = format!("[`{short_name}`](#{})", name.replace(' ', "-"));
        [link, get_description(command)]
    });
    let mut page = format!(
        "# Commands\n\nWith no command, `cantata` opens the [cockpit](../cockpit.md).\n{}\n\
         ## Options of every command\n{}",
        format_table(["Command", "What it does"], index_rows),
        format_arguments(&root)
    );
    for mut command in commands {
        let usage = command.render_usage().to_string();
        page += &format!(
            "\n## {}\n\n{}.\n\n```text\n{}\n```\n{}",
            command.get_bin_name().unwrap(),
            get_description(&command),
            usage.trim_start_matches("Usage: "),
            format_arguments(&command)
        );
    }
    assert_page_is_current("commands.md", &page);
}

#[test]
fn config_reference_is_current() {
    let introduction = "# Config keys\n\n[Configuration](../config.md) says where the files are and how \
                   they combine. `cantata schema config` prints these keys as a JSON Schema.\n";
    assert_page_is_current(
        "config.md",
        &format_keys(introduction, cantata::config::KEYS),
    );
}

#[test]
fn plan_reference_is_current() {
    let introduction = "# Plan keys\n\n[Plans](../plans.md) has an example and the rules of order. \
                   `cantata schema plan` prints these keys as a JSON Schema.\n";
    assert_page_is_current(
        "plan.md",
        &format_keys(introduction, cantata::domain::plan::KEYS),
    );
}

fn get_description(command: &Command) -> String {
    to_single_line(&command.get_about().unwrap().to_string())
}

fn format_arguments(command: &Command) -> String {
    let visible_arguments = command
        .get_arguments()
        .filter(|argument| !argument.is_hide_set());
    format_table(
        ["Argument", "Meaning"],
        visible_arguments.map(format_argument),
    )
}

fn format_argument(argument: &Arg) -> [String; 2] {
    let short_flag = argument
        .get_short()
        .filter(|_| argument.get_long().is_some());
    let short_flag = short_flag.map_or(String::new(), |letter| format!("`-{letter}`, "));
    let help = argument.get_help();
    let help = help.unwrap_or_else(|| panic!("`{argument}` has no help"));
    let mut description = to_single_line(&help.to_string());
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        if !choices.is_empty() {
            description += &format!(
                ". One of {}",
                format_code_list(choices.iter().map(|choice| choice.get_name()))
            );
        }
        if let [default] = argument.get_default_values() {
            description += &format!(". Default: `{}`", default.to_string_lossy());
        }
    }
    [format!("{short_flag}`{argument}`"), description]
}

/// Formats a table of `top_level_keys`, and a section for each key that has nested keys.
fn format_keys(introduction: &str, top_level_keys: &'static [KeySchema]) -> String {
    let headings = ["Key", "Meaning", "Value", "Default"];
    let rows = top_level_keys
        .iter()
        .map(|key| format_key_row(key.name, key));
    let mut page = format!("{introduction}{}", format_table(headings, rows));
    for key in top_level_keys {
        let nested_keys = list_nested_keys(&key.value_schema, key.name);
        if !nested_keys.is_empty() {
            let rows = nested_keys
                .iter()
                .map(|(path, key)| format_key_row(path, key));
            page += &format!("\n## `{}`\n{}", key.name, format_table(headings, rows));
        }
    }
    page
}

fn format_key_row(path: &str, key: &KeySchema) -> [String; 4] {
    let name = match key.page {
        Some(page) => format!("[`{path}`](../{page})"),
        None => format!("`{path}`"),
    };
    let default = key.default.or(key.is_required.then_some("required"));
    [
        name,
        key.format_description(),
        capitalize_first_letter(&describe_value(&key.value_schema)),
        capitalize_first_letter(default.unwrap_or_default()),
    ]
}

fn describe_value(schema: &ValueSchema) -> String {
    match schema {
        ValueSchema::Scalar(words, _) => (*words).to_owned(),
        ValueSchema::Choice(words) => format_code_list(words()),
        ValueSchema::List(ValueSchema::Table(_)) => "a list of tables".to_owned(),
        ValueSchema::List(entry_schema) => format!("a list of {}", describe_value(entry_schema)),
        ValueSchema::OneOrList(entry_schema) => {
            format!("{}, or a list", describe_value(entry_schema))
        }
        ValueSchema::Table(_) => "a table".to_owned(),
        ValueSchema::OpenTable(placeholder, entry_schema) => {
            format!("for each {placeholder}, {}", describe_value(entry_schema))
        }
        ValueSchema::Either(first, second) => {
            format!("{} or {}", describe_value(first), describe_value(second))
        }
        ValueSchema::Constrained(schema, _) => describe_value(schema),
    }
}

pub(crate) fn format_code_list(words: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("`{word}`"))).join(", ")
}
