//! Parses JSON, TOML, YAML and XML files into JSON values, and queries them by key path.

use serde_json::{Map, Value};

const MAX_XML_DEPTH: usize = 12;

/// Parses `text` in the format that the name `file` implies. An unknown format yields null.
pub(super) fn parse_document(file: &str, text: &str) -> Result<Value, Box<dyn std::error::Error>> {
    Ok(match file.rsplit(['.', '/']).next() {
        Some("json") => jsonc_parser::parse_to_serde_value(text, &Default::default())?,
        Some("toml" | "Pipfile") => toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            format!("{} on line {line}", error.message())
        })?,
        Some("yml" | "yaml") => {
            crate::base::yaml::parse_yaml(text).map_err(|error| error.message)?
        }
        Some("xml" | "csproj" | "fsproj") => convert_xml_element(
            roxmltree::Document::parse(text.trim_start())?.root_element(),
            MAX_XML_DEPTH,
        ),
        _ => Value::Null,
    })
}

fn convert_xml_element(node: roxmltree::Node, depth: usize) -> Value {
    let mut object = Map::new();
    for attribute in node.attributes() {
        object.insert(attribute.name().into(), attribute.value().into());
    }
    for child in node
        .children()
        .filter(|child| depth > 0 && child.is_element())
    {
        let siblings = object
            .entry(child.tag_name().name())
            .or_insert(Value::Array(Vec::new()));
        if let Value::Array(siblings) = siblings {
            siblings.push(convert_xml_element(child, depth - 1));
        }
    }
    if object.is_empty() {
        node.text().unwrap_or_default().trim().into()
    } else {
        object.into()
    }
}

/// Appends the values at `path` to `values`: the text of a scalar, or the keys of a table.
///
/// `*` matches any key, and each item of a list is searched.
pub(super) fn select_values(value: &Value, path: &[&str], values: &mut Vec<String>) {
    match (value, path) {
        (Value::Array(items), _) => {
            for item in items {
                select_values(item, path, values);
            }
        }
        (Value::Object(table), []) => values.extend(table.keys().cloned()),
        (Value::Object(table), ["*", rest @ ..]) => {
            for child in table.values() {
                select_values(child, rest, values);
            }
        }
        (Value::Object(table), [key, rest @ ..]) => {
            select_values(table.get(*key).unwrap_or(&Value::Null), rest, values)
        }
        (Value::String(text), []) => values.push(text.clone()),
        (Value::Number(_) | Value::Bool(_), []) => values.push(value.to_string()),
        _ => {}
    }
}
