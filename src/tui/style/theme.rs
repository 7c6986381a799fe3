//! Styles by role, read from `themes/`.

use std::collections::HashMap;

use ratatui::style::{Color, Modifier, Style};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::toml_table::{list_entries, require_string};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};
use crate::base::source_file::SourceFile;
use crate::client::MessageLevel;
use crate::domain::run::TaskStatus;

/// The first theme is the default, and the base layer of all others.
pub(crate) const BUILT_IN: [(&str, &str); 4] = [
    ("terminal", include_str!("../../../themes/terminal.toml")),
    ("dark", include_str!("../../../themes/dark.toml")),
    ("light", include_str!("../../../themes/light.toml")),
    (
        "high-contrast",
        include_str!("../../../themes/high-contrast.toml"),
    ),
];

const MODIFIERS: [(&str, Modifier); 6] = [
    ("bold", Modifier::BOLD),
    ("dim", Modifier::DIM),
    ("italic", Modifier::ITALIC),
    ("underline", Modifier::UNDERLINED),
    ("reverse", Modifier::REVERSED),
    ("strike", Modifier::CROSSED_OUT),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Theme {
    styles: HashMap<String, Style>,
    /// The name of the syntax highlighter's theme.
    pub syntax: String,
    /// Whether colours are removed from every frame.
    pub colourless: bool,
}

impl Default for Theme {
    fn default() -> Self {
        let mut theme = Self {
            styles: HashMap::new(),
            syntax: String::new(),
            colourless: false,
        };
        let source = SourceFile::new(BUILT_IN[0].0, BUILT_IN[0].1);
        let table = DeTable::parse(&source.text).expect("the default theme is TOML");
        theme
            .apply_layer(&source, table.get_ref())
            .expect("the default theme is valid");
        theme
    }
}

impl Theme {
    /// Returns the style of `role`. A role such as `diff.added` falls back to `diff`.
    pub fn get_style(&self, role: &str) -> Style {
        let mut roles = std::iter::successors(Some(role), |role| Some(role.rsplit_once('.')?.0));
        roles
            .find_map(|role| self.styles.get(role))
            .copied()
            .unwrap_or_default()
    }

    pub fn get_status_style(&self, status: TaskStatus) -> Style {
        self.get_style(&format!("state.{}", status.as_str()))
    }

    pub fn get_level_style(&self, level: MessageLevel) -> Style {
        self.get_style(match level {
            MessageLevel::Info => "accent",
            MessageLevel::Success => "good",
            MessageLevel::Warning => "warning",
            MessageLevel::Error => "error",
            MessageLevel::ActionRequired => "attention",
        })
    }

    /// Applies the settings in the theme file `table`.
    pub(crate) fn apply_layer(
        &mut self,
        source: &SourceFile,
        table: &DeTable,
    ) -> Result<(), Diagnostic> {
        let known_roles: Vec<String> = self.styles.keys().cloned().collect();
        for (key, value) in list_entries(table) {
            match (key.get_ref().to_lowercase().as_str(), value.get_ref()) {
                ("inherits", _) => {}
                ("syntax", _) => self.syntax = require_string(source, value)?.to_owned(),
                ("styles", DeValue::Table(styles)) => {
                    self.set_styles(source, "", styles, &known_roles)?
                }
                (other, _) => {
                    let error =
                        source.create_error_at(key.span(), format!("unknown key `{other}`"));
                    return Err(
                        error.with_hint("a theme has `inherits`, `syntax` and a table [styles]")
                    );
                }
            }
        }
        Ok(())
    }

    fn set_styles(
        &mut self,
        source: &SourceFile,
        prefix: &str,
        table: &DeTable,
        known_roles: &[String],
    ) -> Result<(), Diagnostic> {
        for (key, value) in list_entries(table) {
            let role = format!("{prefix}{}", key.get_ref().to_lowercase());
            // Without quotes, TOML reads `state.landed` as a table.
            if let DeValue::Table(nested_table) = value.get_ref() {
                self.set_styles(source, &format!("{role}."), nested_table, known_roles)?;
            } else if known_roles.is_empty() || known_roles.contains(&role) {
                self.styles.insert(role, parse_style(source, value)?);
            } else {
                let hint = find_nearest_match(&role, known_roles.iter().map(String::as_str))
                    .map(|suggestion| format!("did you mean `{suggestion}`?"));
                let error = source.create_error_at(key.span(), format!("unknown role `{role}`"));
                return Err(error.with_hint(
                    hint.unwrap_or_else(|| {
                        "the roles are those of the theme `terminal`".to_owned()
                    }),
                ));
            }
        }
        Ok(())
    }
}

fn parse_style(source: &SourceFile, value: &Spanned<DeValue>) -> Result<Style, Diagnostic> {
    let text = require_string(source, value)?.to_lowercase();
    let mut style = Style::new();
    let mut is_background = false;
    for word in text
        .split([' ', '\u{a0}', ','])
        .filter(|word| !word.is_empty())
    {
        let modifier = MODIFIERS.iter().find(|(name, _)| *name == word);
        style = match (modifier, word.parse::<Color>()) {
            _ if word == "on" => style,
            (Some((_, modifier)), _) => style.add_modifier(*modifier),
            (_, Ok(colour)) if is_background => style.bg(colour),
            (_, Ok(colour)) => style.fg(colour),
            (_, Err(_)) => {
                let hint = "use a colour's name, a number to 255 or #rrggbb, `on`, or bold, dim, italic, underline, reverse, strike";
                return Err(source
                    .create_error_at(value.span(), format!("`{word}` is not a colour or a style"))
                    .with_hint(hint));
            }
        };
        is_background = word == "on";
    }
    Ok(style)
}
