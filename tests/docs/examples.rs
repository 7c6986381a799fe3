//! Parses each example in the documentation. No command is run: `tests/cli/cli/docs.rs` runs the
//! tutorial.

use std::fs;

use clap::error::ErrorKind;
use regex::Regex;
use serde_json::Value;

use super::schema_conformance::compile_validator;
use super::{
    Example, Page, assert_no_errors, find_files, get_repository_root, list_examples, read_pages,
};
use cantata::base::source_file::SourceFile;
use cantata::cli::build_command_line;
use cantata::config::{self, Config, REPOSITORY_FILE};
use cantata::domain::{gate, plan};

#[test]
fn every_command_in_a_shell_block_parses() {
    let mut errors = Vec::new();
    let mut command_count = 0;
    for example in list_examples("sh") {
        for words in parse_invocations(&example.text) {
            command_count += 1;
            let error = build_command_line().try_get_matches_from(&words).err();
            let error = error.filter(clap::Error::use_stderr);
            errors.extend(error.map(|error| format!("{}: {words:?}: {error}", example.location)));
        }
    }
    assert!(
        command_count > 40,
        "only {command_count} commands were found"
    );
    assert_no_errors(errors);
}

/// An inline command may omit arguments, or use an uppercase word as a placeholder.
#[test]
fn every_command_and_option_in_inline_code_exists() {
    let mut errors = Vec::new();
    for page in read_pages() {
        for words in page
            .list_code_spans()
            .flat_map(|span| parse_invocations(&span))
        {
            let is_placeholder = words
                .get(1)
                .is_some_and(|word| word.to_lowercase() != *word);
            let error = build_command_line().try_get_matches_from(&words).err();
            if let Some(ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument) =
                error.map(|error| error.kind())
                && !is_placeholder
            {
                errors.push(format!("{}: {words:?}", page.path.display()));
            }
        }
    }
    assert_no_errors(errors);
}

#[test]
fn invocations_are_found_at_every_command_position() {
    let script = "cantata a 'b | c' \\\n  --d # cantata's\nx=$(cantata e | f) && cantata g 2>h\n\
                  add cantata -- cantata i\ncargo run -- j\nls cantata k";
    let invocations = parse_invocations(script)
        .into_iter()
        .map(|words| words[1..].join(","));
    assert_eq!(
        Vec::from_iter(invocations),
        ["a,b | c,--d", "e", "g", "i", "j"]
    );
}

#[test]
fn every_toml_example_parses() {
    let validate = compile_validator(&config::build_config_schema());
    let parse_example = |example: &Example| -> Result<(), Box<dyn std::error::Error>> {
        let source = SourceFile::new("the example", &example.text);
        let mut document: Value = toml::from_str(&example.text)?;
        match example.get_file_path() {
            Some(REPOSITORY_FILE) => Config::from_sources(None, Some(&source))?,
            None | Some("~/.config/cantata/config.toml") => {
                Config::from_sources(Some(&source), None)?
            }
            Some(file) if file.starts_with(gate::PROTOCOL_DIRECTORY) => {
                return Ok(gate::read_protocol("own", Some(&source)).map(drop)?);
            }
            Some(file) if file.starts_with("assets/detect/") => {
                let mut stack = document["stack"][0].take();
                let stack_fields = stack
                    .as_object_mut()
                    .ok_or("the example has no `stack` table")?;
                stack_fields.retain(|key, _| !["manifests", "languages"].contains(&key.as_str()));
                let rules = serde_json::json!({ "stack": stack_fields });
                return Ok(
                    serde_json::from_value::<cantata::infra::detect::ExtensionRules>(rules)
                        .map(drop)?,
                );
            }
            Some(_) => return Ok(()),
        };
        Ok(validate(&document)?)
    };
    assert_no_errors(list_examples("toml").iter().filter_map(|example| {
        let error = parse_example(example).err()?;
        Some(format!("{}: {error}", example.location))
    }));
}

#[test]
fn every_plan_in_docs_and_assets_parses() {
    let validate = compile_validator(&plan::build_schema());
    let parse_example = |example: &Example| -> Result<(), Box<dyn std::error::Error>> {
        let document: Value = serde_yaml::from_str(&example.text)?;
        if example
            .get_file_path()
            .is_none_or(|file| file.ends_with("plan.yaml"))
        {
            plan::read_plan(&SourceFile::new("plan.yaml", &example.text))?;
            validate(&document)?;
        }
        Ok(())
    };
    let mut examples = list_examples("yaml");
    examples.extend(
        find_files("assets", "plan.yaml")
            .iter()
            .map(|file| Example {
                location: file.display().to_string(),
                text: fs::read_to_string(file).unwrap(),
            }),
    );
    let prompt =
        fs::read_to_string(get_repository_root().join("assets/prompts/decompose.md")).unwrap();
    let yaml_block = prompt
        .split("```")
        .find_map(|block| block.strip_prefix("yaml"));
    let lines = yaml_block.unwrap().split_inclusive('\n');
    examples.push(Example {
        location: "the planner's prompt".to_owned(),
        text: lines.filter(|line| !line.starts_with("{{")).collect(),
    });
    assert_no_errors(examples.iter().filter_map(|example| {
        let error = parse_example(example).err()?;
        Some(format!("{}: {error}", example.location))
    }));
}

/// A quoted message is in italics, with `…` for its variable parts.
#[test]
fn troubleshooting_page_quotes_existing_messages() {
    let mut sources = find_files("src", ".rs");
    sources.retain(|file| {
        !file
            .iter()
            .rev()
            .take(2)
            .any(|component| component == "tests" || component == "tests.rs")
    });
    let code = String::from_iter(sources.iter().map(|file| fs::read_to_string(file).unwrap()));
    let page = Page::read_file(&get_repository_root().join("docs/troubleshooting.md"));
    let italics_pattern = Regex::new(r"\*([^*\n]+)\*").unwrap();
    let parts = Vec::from_iter(
        italics_pattern
            .captures_iter(&page.text)
            .flat_map(|captures| captures.get(1).unwrap().as_str().split('…'))
            .map(str::trim),
    );
    assert!(parts.len() > 20);
    let missing_parts = parts.into_iter().filter(|part| !code.contains(part));
    assert_no_errors(missing_parts.map(|part| format!("no message in src contains {part:?}")));
}

/// Returns the words of each cantata invocation in `script`, up to a pipe, redirection or comment.
fn parse_invocations(script: &str) -> Vec<Vec<String>> {
    static INVOCATION_PATTERN: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        let start = r"(?:^|[|;&(]|-- |\b(?:if|then|do|until|while) ) *(?:cantata|cargo run --)";
        let word = r#"(?:'[^']*'|"[^"]*"|\\\n|[^\s|;&<>()#'"])+"#;
        Regex::new(&format!(r"(?m){start}((?: +{word})*)(?:$|[ |;&<>)])")).unwrap()
    });
    let script = script.replace(" 2>", " >");
    let split_words =
        |captures: regex::Captures| shell_words::split(&format!("cantata{}", &captures[1]));
    let invocations = INVOCATION_PATTERN.captures_iter(&script);
    invocations
        .map(|captures| split_words(captures).unwrap())
        .collect()
}
