//! Generates the key reference, and loads each example of a theme or a keymap.

use cantata::tui::customization;
use cantata::tui::keymap::{BUILT_IN, Binding, Keymap};

use super::list_examples;
use super::reference::{assert_page_is_current, format_code_list, format_table};

const INTRODUCTION: &str = "# Keys

The cockpit looks a key up in the screen's own section, then in `[move]`, then in `[global]`. Where two
actions share a key, it goes to the one that can do something now. An action with no key is in the
palette. [A keymap of your own](../cockpit.md#themes-and-keymaps) uses these names.

While you type, only one section applies: `[editor]` in the spec, `[attached]` in a terminal's pane and
`[talking]` in a transcript's.
";

#[test]
fn key_reference_is_current() {
    let format_row = |binding: &Binding| {
        let action = format!("`{}`", binding.action);
        [
            format_code_list(binding.iter_key_names()),
            binding.help.clone(),
            action,
        ]
    };
    let headings = ["Keys", "What it does", "Action"];
    let default = Keymap::default();
    let mut page = INTRODUCTION.to_owned();
    for section in default
        .get_bindings()
        .chunk_by(|a, b| a.section == b.section)
    {
        let rows = format_table(headings, section.iter().map(format_row));
        page += &format!("\n## `[{}]`\n{rows}", section[0].section);
    }
    for (name, _) in &BUILT_IN[1..] {
        let mut changed_bindings = customization::load_keymap(None, Some(name))
            .0
            .get_bindings()
            .to_vec();
        changed_bindings.retain(|binding| !default.get_bindings().contains(binding));
        let rows = format_table(headings, changed_bindings.iter().map(format_row));
        page += &format!("\n## What `keymap = \"{name}\"` changes\n{rows}");
    }
    assert_page_is_current("keys.md", &page);
}

#[test]
fn every_example_of_a_theme_or_a_keymap_parses() {
    let mut parsed_kinds = Vec::new();
    for example in list_examples("toml") {
        let file = example
            .get_file_path()
            .and_then(|file| file.split_once('/'));
        let Some((kind @ ("themes" | "keymaps"), _)) = file else {
            continue;
        };
        let config_directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(config_directory.path().join(kind)).unwrap();
        std::fs::write(
            config_directory.path().join(kind).join("own.toml"),
            &example.text,
        )
        .unwrap();
        let error = match kind {
            "themes" => customization::load_theme(Some(config_directory.path()), Some("own")).1,
            _ => customization::load_keymap(Some(config_directory.path()), Some("own")).1,
        };
        assert_eq!(error, None, "{}", example.location);
        parsed_kinds.push(kind.to_owned());
    }
    assert!(parsed_kinds.len() >= 2, "{parsed_kinds:?}");
}
