//! A YAML tree that preserves the source text of scalars and can report the position of each node.

mod fields;
mod position;
mod walk;

pub(crate) use fields::{Fields, KeySpec};

use serde::de::DeserializeOwned;

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;

const MAX_DEPTH: usize = 64;

/// Deserializes `text` as `T`, after checking the limits on nesting and alias expansion.
pub(crate) fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, Diagnostic> {
    let source = SourceFile::new("YAML", text);
    check_bracket_depth(&source)?;
    walk::check_limits(&source.text)
        .map_err(|walk_error| convert_walk_error(&source, walk_error))?;
    serde_yaml::from_str(&source.text).map_err(|error| source.create_error(error.to_string()))
}

pub(crate) struct YamlDocument<'a> {
    source: &'a SourceFile,
    pub root: YamlNode,
}

pub struct YamlNode {
    /// The node's pre-order index in the document, from which its source position is computed on
    /// demand.
    index: usize,
    pub value: Value,
}

pub enum Value {
    Null,
    /// Any other scalar, as its source text, so `1.10` does not become `1.1`.
    Text(String),
    List(Vec<YamlNode>),
    Map(Vec<(YamlNode, YamlNode)>),
}

impl<'a> YamlDocument<'a> {
    pub(crate) fn parse_source(source: &'a SourceFile) -> Result<Self, Diagnostic> {
        check_bracket_depth(source)?;
        let root = walk::build_tree(&source.text)
            .map_err(|walk_error| convert_walk_error(source, walk_error))?;
        Ok(Self { source, root })
    }

    /// Whether the source has a `#` outside every key and value.
    pub(crate) fn has_comments(&self) -> bool {
        // Number each `#`, so that the copies made by alias expansion count once.
        let mut fragments = self.source.text.split('#');
        let mut numbered = fragments.next().unwrap_or_default().to_owned();
        let mut hash_count = 0;
        for fragment in fragments {
            numbered += &format!("#{hash_count}#{fragment}");
            hash_count += 1;
        }
        let Ok(root) = walk::build_tree(&numbered) else {
            return true;
        };
        let mut seen = std::collections::HashSet::new();
        let mut nodes = vec![&root];
        while let Some(node) = nodes.pop() {
            match &node.value {
                Value::Null => {}
                Value::Text(text) => seen.extend(text.split('#').skip(1).step_by(2)),
                Value::List(entries) => nodes.extend(entries),
                Value::Map(pairs) => {
                    nodes.extend(pairs.iter().flat_map(|(key, value)| [key, value]))
                }
            }
        }
        seen.len() < hash_count
    }

    pub(crate) fn create_error(&self, node: &YamlNode, message: impl Into<String>) -> Diagnostic {
        let Some(start) = position::find_node_offset(&self.source.text, node.index) else {
            return self.source.create_error(message);
        };
        let rest = self.source.text.get(start..).unwrap_or_default();
        let length = match node.as_text() {
            Some(text) if rest.starts_with(text) => text.len(),
            Some(text) if rest.starts_with(['"', '\'']) => text.len() + 2,
            _ => rest.len(),
        };
        self.source.create_error_at(start..start + length, message)
    }
}

impl YamlNode {
    pub fn as_text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The entries of a list. Null is an empty list, and anything else is a list of one.
    pub fn as_entries(&self) -> &[YamlNode] {
        match &self.value {
            Value::Null => &[],
            Value::List(entries) => entries,
            _ => std::slice::from_ref(self),
        }
    }

    /// A short description of the node for error messages.
    pub fn describe_value(&self) -> String {
        match &self.value {
            Value::Null => "empty".to_owned(),
            Value::Text(text) => format!("`{}`", crate::base::text::truncate_to_width(text, 40)),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        }
    }
}

/// Rejects deeply nested brackets, on which the parser takes quadratic time before it reports the
/// depth. Brackets inside strings are counted too, so the limit is four times [`MAX_DEPTH`], and
/// the count resets at each list item.
fn check_bracket_depth(source: &SourceFile) -> Result<(), Diagnostic> {
    let mut depth = 0_usize;
    let mut offset = 0;
    for line in source.text.split_inclusive('\n') {
        if line.trim_start().starts_with("- ") {
            depth = 0;
        }
        for byte in line.bytes() {
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > 4 * MAX_DEPTH {
                return Err(source
                    .create_error_at(offset..offset + 1, walk::LimitViolation::Depth.to_string()));
            }
            offset += 1;
        }
    }
    Ok(())
}

fn convert_walk_error(source: &SourceFile, walk_error: walk::WalkError) -> Diagnostic {
    let full_message = walk_error.error.to_string();
    let position = full_message
        .split_once(" at position ")
        .and_then(|(_, index)| index.parse().ok());
    let offset = position.or(walk_error.error.location().map(|location| location.index()));
    let create_error = |message: String| match offset {
        Some(index) => source.create_error_at(index..index + 1, message),
        None => source.create_error(message),
    };
    if let Some(violation) = walk_error.violation {
        return create_error(violation.to_string());
    }
    if full_message.contains("more than one document") {
        let index = source.text.rfind("\n---").map_or(0, |index| index + 1);
        return source
            .create_error_at(
                index..index + 3,
                "the file holds more than one YAML document",
            )
            .with_hint("remove the `---` line between them");
    }
    if full_message.contains("repetition limit") {
        return create_error(walk::LimitViolation::Expansion.to_string());
    }
    let get_line_prefix = |index| source.text.get(..index)?.rsplit('\n').next();
    let is_tab_indentation = |index| {
        Some(get_line_prefix(index)?.trim().is_empty() && source.text[index..].starts_with('\t'))
    };
    let hint = if full_message.contains("tab character")
        || offset.and_then(is_tab_indentation) == Some(true)
    {
        "indent with spaces, not tabs"
    } else if source.text.contains(":\u{a0}") {
        "a no-break space follows a colon; replace it with a plain space"
    } else if source.text.starts_with("```") {
        "remove the ``` lines around the YAML"
    } else if full_message.contains("anchor") || full_message.contains("alias") {
        "put text that starts with `*` or `&` in quotes"
    } else {
        "check the indentation, close every bracket and quote, and put text that holds `: ` or \
         starts with punctuation in quotes"
    };
    create_error(format!("invalid YAML: {full_message}")).with_hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tagged_values_count_toward_alias_limit() {
        parse_yaml::<serde_yaml::Value>("a: !reset [b]").unwrap();
        let long_scalar = "x".repeat(100_000);
        let aliases = "*a, ".repeat(200);
        let error =
            parse_yaml::<serde_yaml::Value>(&format!("a: &a {long_scalar}\nb: !reset [{aliases}]"));
        assert!(error.unwrap_err().message.contains("aliases"));
    }

    #[test]
    fn paste_artifacts_get_specific_hints() {
        for (text, cause) in [
            ("a:\u{a0}b\nc: d", "no-break"),
            ("```yaml\na: b\n```", "```"),
        ] {
            let error = parse_yaml::<serde_yaml::Value>(text).unwrap_err();
            assert!(error.hint.unwrap().contains(cause));
        }
    }
}
