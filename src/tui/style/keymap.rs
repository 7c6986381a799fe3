//! Key bindings, loaded from `keymaps/`.

use crokey::KeyCombination;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::toml_table::{list_entries, require_string};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};
use crate::base::source_file::SourceFile;
use crate::tui::style::action::{Action, KeymapSection, NavigationAction};

/// The first keymap is the default. It declares every action, and is the base layer of all others.
pub const BUILT_IN: [(&str, &str); 2] = [
    ("default", include_str!("../../../keymaps/default.toml")),
    ("vim", include_str!("../../../keymaps/vim.toml")),
];

#[derive(Clone, Debug)]
pub struct Keymap {
    bindings: Vec<Binding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub section: KeymapSection,
    pub action: Action,
    keys: Vec<KeyCombination>,
    pub help: String,
    /// The footer label, or `None` to omit the action from the footer.
    pub hint: Option<String>,
}

impl Default for Keymap {
    fn default() -> Self {
        let source = SourceFile::new(BUILT_IN[0].0, BUILT_IN[0].1);
        let table = DeTable::parse(&source.text).expect("the default keymap is TOML");
        let mut bindings = Vec::new();
        for (section, actions) in list_entries(table.get_ref()) {
            let section: KeymapSection = section
                .get_ref()
                .parse()
                .expect("the default sections are valid");
            for (action, definition) in actions
                .get_ref()
                .as_table()
                .map(list_entries)
                .unwrap_or_default()
            {
                let get_field = |name: &str| {
                    Some(
                        definition
                            .get_ref()
                            .get(name)?
                            .get_ref()
                            .as_str()?
                            .to_owned(),
                    )
                };
                bindings.push(Binding {
                    section,
                    action: section
                        .parse_action(action.get_ref())
                        .expect("the default actions are valid"),
                    keys: parse_keys(&source, definition).expect("the default keys are valid"),
                    help: get_field("help").unwrap_or_default(),
                    hint: get_field("hint"),
                });
            }
        }
        Self { bindings }
    }
}

impl Keymap {
    pub fn get_bindings(&self) -> &[Binding] {
        &self.bindings
    }

    pub fn iter_section_bindings(&self, section: KeymapSection) -> impl Iterator<Item = &Binding> {
        self.bindings
            .iter()
            .filter(move |binding| binding.section == section)
    }

    /// Returns the actions of `section` that are bound to `event`. Actions may share a key if they
    /// are never enabled together.
    pub fn find_actions(
        &self,
        section: KeymapSection,
        event: KeyEvent,
    ) -> impl Iterator<Item = Action> {
        let key = normalize_key(event.code, event.modifiers);
        let matching_bindings = self
            .iter_section_bindings(section)
            .filter(move |binding| binding.keys.contains(&key));
        matching_bindings.map(|binding| binding.action)
    }

    /// Returns the action that `event` is bound to in `[move]`.
    pub fn find_navigation_action(&self, event: KeyEvent) -> Option<NavigationAction> {
        match self.find_actions(KeymapSection::Move, event).next()? {
            Action::Navigation(action) => Some(action),
            _ => None,
        }
    }

    /// Returns the name of the first key of `action`, in the first section that contains the
    /// action.
    pub fn get_key_label(&self, action: impl Into<Action>) -> String {
        find_key_label(self.bindings.iter(), action.into())
    }

    /// Returns the name of the first key of `action` in `section`.
    pub fn get_key_label_in(&self, section: KeymapSection, action: impl Into<Action>) -> String {
        find_key_label(self.iter_section_bindings(section), action.into())
    }

    /// Applies the bindings in `table`. A newly bound key is removed from the other actions of its
    /// section.
    pub(crate) fn apply_layer(
        &mut self,
        source: &SourceFile,
        table: &DeTable,
    ) -> Result<(), Diagnostic> {
        for (section, actions) in list_entries(table)
            .into_iter()
            .filter(|(key, _)| !key.get_ref().eq_ignore_ascii_case("inherits"))
        {
            let sections = self
                .bindings
                .iter()
                .map(|binding| (binding.section.as_str(), binding.section));
            let section = resolve_name(source, "section", section, sections.collect())?;
            let name = section.as_str();
            let Some(actions) = actions.get_ref().as_table() else {
                return Err(source.create_error_at(
                    actions.span(),
                    format!("`{name}` must be a table: [{name}]"),
                ));
            };
            for (action, definition) in list_entries(actions) {
                let candidates = self
                    .iter_section_bindings(section)
                    .map(|binding| (binding.action.as_str(), binding.action));
                let action = resolve_name(source, "action", action, candidates.collect())?;
                let keys = parse_keys(source, definition)?;
                let is_target = |binding: &Binding| binding.action == action;
                let previous_keys = self
                    .iter_section_bindings(section)
                    .find(|binding| is_target(binding))
                    .map(|binding| binding.keys.clone())
                    .unwrap_or_default();
                for binding in self
                    .bindings
                    .iter_mut()
                    .filter(|binding| binding.section == section)
                {
                    if is_target(binding) {
                        binding.keys.clone_from(&keys)
                    } else {
                        binding
                            .keys
                            .retain(|key| !keys.contains(key) || previous_keys.contains(key))
                    }
                }
            }
        }
        Ok(())
    }
}

impl Binding {
    pub fn iter_key_names(&self) -> impl Iterator<Item = String> {
        self.keys.iter().map(|key| {
            let format_modifier = |modifier, name| {
                if key.modifiers.contains(modifier) {
                    name
                } else {
                    ""
                }
            };
            let shift = format_modifier(KeyModifiers::SHIFT, "shift-");
            let code = match *key.codes.first() {
                KeyCode::Char(' ') => "space".to_owned(),
                KeyCode::Char(character) => character.to_string(),
                KeyCode::Up => format!("{shift}↑"),
                KeyCode::Down => format!("{shift}↓"),
                KeyCode::Left => format!("{shift}←"),
                KeyCode::Right => format!("{shift}→"),
                KeyCode::BackTab => "shift-tab".to_owned(),
                KeyCode::F(number) => format!("{shift}f{number}"),
                other => format!("{shift}{}", format!("{other:?}").to_lowercase()),
            };
            format!(
                "{}{}{code}",
                format_modifier(KeyModifiers::CONTROL, "ctrl-"),
                format_modifier(KeyModifiers::ALT, "alt-")
            )
        })
    }
}

fn find_key_label<'a>(mut bindings: impl Iterator<Item = &'a Binding>, action: Action) -> String {
    bindings
        .find(|binding| binding.action == action)
        .and_then(|binding| binding.iter_key_names().next())
        .unwrap_or_else(|| format!("(no key for {action})"))
}

/// Returns the value in `candidates` whose name is `key`, ignoring case and treating `_` as `-`.
fn resolve_name<T: Copy>(
    source: &SourceFile,
    kind: &str,
    key: &Spanned<std::borrow::Cow<str>>,
    candidates: Vec<(&str, T)>,
) -> Result<T, Diagnostic> {
    let name = key.get_ref().to_lowercase().replace('_', "-");
    if let Some((_, value)) = candidates.iter().find(|(candidate, _)| *candidate == name) {
        return Ok(*value);
    }
    let mut names: Vec<&str> = candidates.into_iter().map(|(name, _)| name).collect();
    names.dedup();
    let hint = find_nearest_match(&name, names.iter().copied()).map_or_else(
        || format!("use one of {}", names.join(", ")),
        |suggestion| format!("did you mean `{suggestion}`?"),
    );
    Err(source
        .create_error_at(key.span(), format!("unknown {kind} `{name}`"))
        .with_hint(hint))
}

/// Parses `definition` as one key, a list of keys, or a table with a `keys` field.
fn parse_keys(
    source: &SourceFile,
    definition: &Spanned<DeValue>,
) -> Result<Vec<KeyCombination>, Diagnostic> {
    let definition = definition.get_ref().get("keys").unwrap_or(definition);
    let names = definition
        .get_ref()
        .as_array()
        .map_or(std::slice::from_ref(definition), |names| &names[..]);
    let parse_key = |value: &Spanned<DeValue>| {
        let name = require_string(source, value)?;
        let parsed = match name.chars().collect::<Vec<_>>()[..] {
            [character] => Some(KeyCode::Char(character).into()),
            _ => crokey::parse(&name.replace('+', "-"))
                .ok()
                .filter(|key| key.is_ansi_compatible()),
        };
        let create_error = || {
            source
                .create_error_at(value.span(), format!("`{name}` is not a key"))
                .with_hint("write one such as `x`, `X`, `ctrl-x`, `enter` or `f2`")
        };
        parsed
            .map(|key: KeyCombination| normalize_key(*key.codes.first(), key.modifiers))
            .ok_or_else(create_error)
    };
    names.iter().map(parse_key).collect()
}

/// Returns the canonical form of a key that terminals report in several encodings.
fn normalize_key(code: KeyCode, modifiers: KeyModifiers) -> KeyCombination {
    let unshifted = modifiers - KeyModifiers::SHIFT;
    let (code, modifiers) = match code {
        // Without the kitty protocol, these four keys have the same bytes as ctrl-4 to ctrl-7.
        KeyCode::Char(digit @ '4'..='7') if modifiers == KeyModifiers::CONTROL => (
            KeyCode::Char(['\\', ']', '^', '_'][digit as usize - '4' as usize]),
            modifiers,
        ),
        KeyCode::Char(letter) if modifiers != unshifted => {
            (KeyCode::Char(letter.to_ascii_uppercase()), unshifted)
        }
        KeyCode::Tab if modifiers != unshifted => (KeyCode::BackTab, unshifted),
        KeyCode::BackTab => (code, unshifted),
        _ => (code, modifiers),
    };
    KeyCombination::one_key(code, modifiers)
}
