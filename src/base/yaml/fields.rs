//! Reads a YAML mapping against its allowed keys, with lenient conversion of values.

use std::collections::HashSet;

use super::{Value, YamlDocument, YamlNode};
use crate::base::diagnostic::{Diagnostic, find_nearest_match};

/// A key, and the synonyms that are reported as mistakes for it.
pub(crate) type KeySpec = (&'static str, &'static [&'static str]);

pub(crate) struct Fields<'a> {
    document: &'a YamlDocument<'a>,
    fields: Vec<Field<'a>>,
    /// The unknown keys that are not similar to any known key.
    pub ignored: Vec<&'a str>,
}

struct Field<'a> {
    name: &'static str,
    key: &'a YamlNode,
    value: &'a YamlNode,
}

impl<'a> Fields<'a> {
    /// Reads the mapping `node`, which errors call `subject`. A duplicate key or a likely
    /// misspelling of one of `keys` is an error; other unknown keys are ignored.
    pub(crate) fn new(
        document: &'a YamlDocument<'a>,
        node: &'a YamlNode,
        subject: &str,
        keys: &[KeySpec],
    ) -> Result<Self, Diagnostic> {
        let Value::Map(pairs) = &node.value else {
            let message = format!(
                "{subject} must be a mapping, but this is {}",
                node.describe_value()
            );
            let names: Vec<String> = keys
                .iter()
                .take(2)
                .map(|key| format!("`{}:`", key.0))
                .collect();
            let hint = format!("give it keys such as {}", names.join(" and "));
            return Err(document.create_error(node, message).with_hint(hint));
        };
        let mut fields = Vec::new();
        let mut ignored = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        for (key, value) in pairs {
            let Some(written_key) = key.as_text() else {
                continue;
            };
            let known_key = keys
                .iter()
                .find(|known_key| normalize_key(known_key.0).eq(normalize_key(written_key)));
            if !seen.insert(known_key.map_or(written_key, |known_key| known_key.0)) {
                return Err(document
                    .create_error(key, format!("duplicate key `{written_key}` in {subject}"))
                    .with_hint("keep one of them; if a new entry starts here, it needs a `- `"));
            }
            if let Some(&(name, _)) = known_key {
                fields.push(Field { name, key, value });
            } else if written_key == "<<" {
                for base in value.as_entries() {
                    let base = Self::new(document, base, subject, keys)?;
                    merged.extend(base.fields);
                    ignored.extend(base.ignored);
                }
            } else if let Some(suggestion) = suggest_key(written_key, keys) {
                let message = format!(
                    "unknown key `{written_key}` in {subject}; did you mean `{suggestion}`?"
                );
                return Err(document
                    .create_error(key, message)
                    .with_hint(format!("rename it to `{suggestion}`")));
            } else {
                ignored.push(written_key);
            }
        }
        fields.extend(merged);
        Ok(Self {
            document,
            fields,
            ignored,
        })
    }

    fn find_field(&self, name: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub(crate) fn get_key(&self, name: &str) -> Option<&'a YamlNode> {
        self.find_field(name).map(|field| field.key)
    }

    /// The key's value, or `None` if the key is absent or null.
    pub(crate) fn get_value(&self, name: &str) -> Option<&'a YamlNode> {
        let value = self.find_field(name)?.value;
        (!matches!(value.value, Value::Null)).then_some(value)
    }

    pub(crate) fn get_entries(&self, name: &str) -> &'a [YamlNode] {
        self.get_value(name).map_or(&[], YamlNode::as_entries)
    }

    /// The trimmed text of the key `name`, or `None` if it is absent or blank.
    pub(crate) fn get_text(&self, name: &str) -> Result<Option<String>, Diagnostic> {
        let Some(node) = self.get_value(name) else {
            return Ok(None);
        };
        let text = node
            .as_text()
            .ok_or_else(|| self.create_type_error(&format!("`{name}`"), node))?;
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// Parses the lower-cased text of the key `name` with `parse`. `expected` describes the valid
    /// values in the error.
    pub(crate) fn parse_value<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Diagnostic> {
        let Some(node) = self.get_value(name) else {
            return Ok(None);
        };
        let parsed = node
            .as_text()
            .and_then(|text| parse(&text.trim().to_lowercase()));
        parsed.map(Some).ok_or_else(|| {
            let message = format!(
                "`{name}` must be {expected}, but it is {}",
                node.describe_value()
            );
            self.document.create_error(node, message)
        })
    }

    /// The key `name` as a list of ids, paths or commands.
    pub(crate) fn get_list<T: From<String>>(&self, name: &str) -> Result<Vec<T>, Diagnostic> {
        let entries = self.get_entries(name).iter();
        entries
            .map(|node| self.parse_entry(name, node).map(T::from))
            .collect()
    }

    /// The key `name` as a list of sentences. A mapping entry such as `Speed: under a second` is
    /// read as text, so it needs no quotes.
    pub(crate) fn get_sentences(&self, name: &str) -> Result<Vec<String>, Diagnostic> {
        let mut sentences = Vec::new();
        for node in self.get_entries(name) {
            let Value::Map(pairs) = &node.value else {
                sentences.push(self.parse_entry(name, node)?);
                continue;
            };
            for (label, value) in pairs {
                sentences.push(format!(
                    "{}: {}",
                    self.parse_entry(name, label)?,
                    self.parse_entry(name, value)?
                ));
            }
        }
        Ok(sentences)
    }

    fn parse_entry(&self, name: &str, node: &YamlNode) -> Result<String, Diagnostic> {
        match &node.value {
            Value::Text(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
            Value::Text(_) | Value::Null => Err(self
                .document
                .create_error(node, format!("`{name}` has an empty entry"))
                .with_hint("fill it in or remove it")),
            _ => Err(self.create_type_error(&format!("each entry of `{name}`"), node)),
        }
    }

    fn create_type_error(&self, subject: &str, node: &YamlNode) -> Diagnostic {
        self.document
            .create_error(
                node,
                format!(
                    "{subject} must be text, but this is {}",
                    node.describe_value()
                ),
            )
            .with_hint("put text that holds `: ` or starts with a bracket in quotes")
    }
}

/// The characters of `key` in lower case, without word separators.
fn normalize_key(key: &str) -> impl Iterator<Item = char> {
    let characters = key.chars().filter(|c| !matches!(c, '_' | '-' | ' '));
    characters.map(|c| c.to_ascii_lowercase())
}

fn suggest_key(written_key: &str, keys: &[KeySpec]) -> Option<&'static str> {
    let is_synonym = |key: &&KeySpec| {
        key.1
            .iter()
            .any(|word| normalize_key(word).eq(normalize_key(written_key)))
    };
    let by_synonym = keys.iter().find(is_synonym).map(|key| key.0);
    by_synonym.or_else(|| find_nearest_match(written_key, keys.iter().map(|key| key.0)))
}
