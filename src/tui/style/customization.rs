//! Loads a theme or a keymap, applying the user's file on top of the built-in files.

use std::path::Path;

use toml::de::DeTable;

use super::keymap::{self, Keymap};
use super::theme::{self, Theme};
use super::toml_table::require_string;
use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;

const MAX_INHERITANCE_DEPTH: usize = 8;

/// Returns the theme `name`, and the first error in the user's files, if any.
pub fn load_theme(
    user_directory: Option<&Path>,
    name: Option<&str>,
) -> (Theme, Option<Diagnostic>) {
    let mut theme = Theme::default();
    let loader = AssetLoader {
        user_directory,
        kind: "theme",
        built_in: &theme::BUILT_IN,
    };
    let diagnostic = loader
        .load_layers(name, 0, &mut |source, table| {
            theme.apply_layer(source, table)
        })
        .err();
    (theme, diagnostic)
}

pub fn load_keymap(
    user_directory: Option<&Path>,
    name: Option<&str>,
) -> (Keymap, Option<Diagnostic>) {
    let mut keymap = Keymap::default();
    let loader = AssetLoader {
        user_directory,
        kind: "keymap",
        built_in: &keymap::BUILT_IN,
    };
    let diagnostic = loader
        .load_layers(name, 0, &mut |source, table| {
            keymap.apply_layer(source, table)
        })
        .err();
    (keymap, diagnostic)
}

struct AssetLoader<'a> {
    user_directory: Option<&'a Path>,
    kind: &'static str,
    built_in: &'static [(&'static str, &'static str)],
}

type Layer<'a> = dyn FnMut(&SourceFile, &DeTable) -> Result<(), Diagnostic> + 'a;

impl AssetLoader<'_> {
    /// Calls `apply_layer` on the built-in file `name`, on the files that the user's file `name`
    /// inherits, and on the user's file, in that order.
    fn load_layers(
        &self,
        name: Option<&str>,
        depth: usize,
        apply_layer: &mut Layer,
    ) -> Result<(), Diagnostic> {
        let kind = self.kind;
        let name = name.unwrap_or(self.built_in[0].0);
        let built_in = self
            .built_in
            .iter()
            .position(|(built_in_name, _)| built_in_name.eq_ignore_ascii_case(name));
        let file = self
            .user_directory
            .map(|directory| directory.join(format!("{kind}s/{name}.toml")))
            .filter(|file| file.exists());
        if built_in.is_none() && file.is_none() {
            let names: Vec<&str> = self.built_in.iter().map(|(name, _)| *name).collect();
            let hint = format!(
                "use one of {}, or write {kind}s/{name}.toml beside your config",
                names.join(", ")
            );
            return Err(Diagnostic::new(format!("{kind} `{name}`"), "not found").with_hint(hint));
        }
        let built_in = built_in
            .filter(|index| *index > 0)
            .map(|index| Ok(SourceFile::new(name, self.built_in[index].1)));
        for source in built_in
            .into_iter()
            .chain(file.map(|file| SourceFile::read_settings(&file)))
        {
            let source = source?;
            let to_diagnostic = |error: toml::de::Error| {
                source.create_error_at(
                    error.span().unwrap_or_default(),
                    format!("invalid TOML: {}", error.message()),
                )
            };
            let table = DeTable::parse(&source.text)
                .map_err(to_diagnostic)?
                .into_inner();
            if let Some((_, parent)) = table
                .iter()
                .find(|(key, _)| key.get_ref().eq_ignore_ascii_case("inherits"))
            {
                if depth == MAX_INHERITANCE_DEPTH {
                    return Err(source.create_error_at(
                        parent.span(),
                        format!("this {kind} inherits from itself"),
                    ));
                }
                let parent = require_string(&source, parent)?;
                if parent != name {
                    self.load_layers(Some(parent), depth + 1, apply_layer)?;
                }
            }
            apply_layer(&source, &table)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
    use ratatui::style::{Color, Style};

    use super::*;
    use crate::tui::style::action::{GlobalAction, KeymapSection};

    fn create_user_directory(files: &[(&str, &str)]) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::create_dir_all(directory.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        directory
    }

    #[test]
    fn built_in_themes_and_keymaps_are_valid() {
        for (name, _) in theme::BUILT_IN.iter() {
            assert_eq!(load_theme(None, Some(name)).1, None);
        }
        for (name, _) in keymap::BUILT_IN.iter() {
            assert_eq!(load_keymap(None, Some(name)).1, None);
        }
    }

    /// Returns the config directory of release 0.1.0, and its parsed file at `relative_path`.
    fn read_released_file(relative_path: &str) -> (std::path::PathBuf, toml::Table) {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0/user");
        let text = std::fs::read_to_string(directory.join(relative_path)).unwrap();
        (directory, text.parse().unwrap())
    }

    #[test]
    fn released_keymap_binds_every_action() {
        let (directory, table) = read_released_file("keymaps/released.toml");
        let (keymap, error) = load_keymap(Some(&directory), Some("released"));
        assert_eq!(error, None);
        for (section, actions) in table.iter().filter(|(name, _)| *name != "inherits") {
            for (action, key) in actions.as_table().unwrap() {
                let section: KeymapSection = section.parse().unwrap();
                let action = section.parse_action(action).unwrap();
                assert_eq!(
                    keymap.get_key_label_in(section, action),
                    key.as_str().unwrap()
                );
            }
        }
    }

    #[test]
    fn released_theme_sets_every_role() {
        let (directory, table) = read_released_file("themes/released.toml");
        let (theme, error) = load_theme(Some(&directory), Some("released"));
        assert_eq!((theme.syntax.as_str(), error), ("Nord", None));
        let base_style = Style::new().on_blue().bold().dim().italic();
        let base_style = base_style.underlined().reversed().crossed_out();
        for (role, style) in table["styles"].as_table().unwrap() {
            let (foreground, _) = style.as_str().unwrap().split_once(' ').unwrap();
            let expected = base_style.fg(foreground.parse().unwrap());
            assert_eq!(theme.get_style(role), expected, "{role}");
        }
    }

    #[test]
    fn user_theme_inherits_and_accepts_bom_crlf_and_mixed_case() {
        let directory = create_user_directory(&[(
            "themes/mine.toml",
            "\u{feff}inherits = 'dark'\r\n[Styles]\r\nstate.landed = 'Bold Red on #010203'\r\n",
        )]);
        let (user_theme, diagnostic) = load_theme(Some(directory.path()), Some("mine"));
        assert_eq!(
            (user_theme.get_style("state.landed.x"), diagnostic),
            (Style::new().red().bold().bg(Color::Rgb(1, 2, 3)), None)
        );
        assert_eq!(
            user_theme.get_style("text"),
            load_theme(None, Some("dark")).0.get_style("text")
        );
    }

    #[test]
    fn rebinding_key_unbinds_previous_action() {
        let directory = create_user_directory(&[(
            "keymaps/default.toml",
            "[global]\nquit = ['Ctrl+X', 'p', 'Q']\n",
        )]);
        let (keymap, _) = load_keymap(Some(directory.path()), None);
        let find_actions = |key, modifiers| {
            keymap
                .find_actions(
                    KeymapSection::Global,
                    KeyEvent::new(KeyCode::Char(key), modifiers),
                )
                .collect::<Vec<_>>()
        };
        for (key, modifiers) in [
            ('x', KeyModifiers::CONTROL),
            ('p', KeyModifiers::NONE),
            ('q', KeyModifiers::SHIFT),
        ] {
            assert_eq!(find_actions(key, modifiers), [GlobalAction::Quit.into()]);
        }
        assert!(find_actions('q', KeyModifiers::NONE).is_empty());
    }

    #[test]
    fn diagnostics_include_line_number() {
        let directory = create_user_directory(&[
            ("themes/a.toml", "[styles]\n\nmuted = 'grean'"),
            ("themes/b.toml", "[styles]\n\nmutde = 'red'"),
            ("themes/c.toml", "\n\ninherits = 'd'"),
            ("themes/d.toml", "\n\ninherits = 'c'"),
            ("keymaps/a.toml", "[global]\n\nquit = 'hyper-q'"),
            ("keymaps/b.toml", "[global]\n\nqiut = 'x'"),
            ("keymaps/c.toml", "\n\n[global"),
        ]);
        for name in ["a", "b", "c"].map(Some) {
            assert_eq!(
                load_theme(Some(directory.path()), name).1.unwrap().line,
                Some(3)
            );
            assert_eq!(
                load_keymap(Some(directory.path()), name).1.unwrap().line,
                Some(3)
            );
        }
    }

    #[test]
    fn fuzz_themes_and_keymaps() {
        let theme = Theme::default();
        let keymap = Keymap::default();
        crate::base::mutation::check_mutations(
            &[theme::BUILT_IN[1].1, keymap::BUILT_IN[1].1],
            |text| {
                let source = SourceFile::new("fuzz", text);
                if let Ok(table) = DeTable::parse(&source.text) {
                    let theme_result = theme.clone().apply_layer(&source, table.get_ref());
                    let keymap_result = keymap.clone().apply_layer(&source, table.get_ref());
                    for diagnostic in [theme_result, keymap_result]
                        .into_iter()
                        .filter_map(Result::err)
                    {
                        assert!(diagnostic.line.is_some());
                    }
                }
            },
        );
    }
}
