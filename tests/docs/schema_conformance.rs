//! Compares a JSON Schema with a parser, by validating many values for each key with both.

use serde_json::{Value, json};

use cantata::base::json_schema::{KeySchema, ValueSchema};

/// Returns `keys` and their nested keys, with paths such as `agents.NAME.model` or `tasks[].id`.
pub(crate) fn flatten_keys(keys: &'static [KeySchema]) -> Vec<(String, &'static KeySchema)> {
    let flatten_key = |key: &'static KeySchema| {
        std::iter::once((key.name.to_owned(), key))
            .chain(list_nested_keys(&key.value_schema, key.name))
    };
    keys.iter().flat_map(flatten_key).collect()
}

/// Returns the keys nested in the value at `path`.
pub(crate) fn list_nested_keys(
    schema: &ValueSchema,
    path: &str,
) -> Vec<(String, &'static KeySchema)> {
    match schema {
        ValueSchema::Scalar(..) | ValueSchema::Choice(_) => Vec::new(),
        ValueSchema::List(entry_schema) | ValueSchema::OneOrList(entry_schema) => {
            list_nested_keys(entry_schema, &format!("{path}[]"))
        }
        ValueSchema::OpenTable(placeholder, entry_schema) => {
            list_nested_keys(entry_schema, &format!("{path}.{placeholder}"))
        }
        ValueSchema::Either(first, second) => [
            list_nested_keys(first, path),
            list_nested_keys(second, path),
        ]
        .concat(),
        ValueSchema::Constrained(schema, _) => list_nested_keys(schema, path),
        ValueSchema::Table(keys) => flatten_keys(keys)
            .into_iter()
            .map(|(relative_path, key)| (format!("{path}.{relative_path}"), key))
            .collect(),
    }
}

/// Converts a key `path` to a JSON pointer, using index 0 for a list and `plan` for a role.
pub(crate) fn to_json_pointer(path: &str) -> String {
    let path = path.replace("[]", ".0").replace("ROLE", "plan");
    format!("/{}", path.replace('.', "/"))
}

/// Returns `document` with `value` at `pointer`, or without that key if `value` is `None`.
pub(crate) fn replace_value(document: &Value, pointer: &str, value: Option<&Value>) -> Value {
    let (parent, name) = pointer.rsplit_once('/').unwrap();
    let mut document = document.clone();
    let table = document.pointer_mut(parent).unwrap();
    let table = table.as_object_mut().unwrap();
    match value {
        Some(value) => table.insert(name.to_owned(), value.clone()),
        None => table.remove(name),
    };
    document
}

pub(crate) fn compile_validator(schema: &Value) -> impl Fn(&Value) -> Result<(), String> + use<> {
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |document| {
        let result = schemas.validate(document, index);
        result.map_err(|error| format!("{error:#}"))
    }
}

/// Returns the single-key changes that only one of `schema` and `is_parsable` accepts. Each of
/// `keys` must be set in one of `documents`.
pub(crate) fn find_disagreements(
    schema: &Value,
    keys: &[(String, &KeySchema)],
    documents: &[Value],
    is_parsable: impl Fn(&Value) -> bool,
) -> Vec<String> {
    let validate = compile_validator(schema);
    let values = generate_values(schema);
    let mut disagreements = Vec::new();
    for document in documents {
        assert_eq!(
            (validate(document), is_parsable(document)),
            (Ok(()), true),
            "{document}"
        );
    }
    for (path, _) in keys {
        let pointer = to_json_pointer(path);
        let matching_documents = Vec::from_iter(
            documents
                .iter()
                .filter(|document| document.pointer(&pointer).is_some()),
        );
        assert!(!matching_documents.is_empty(), "no document sets {path}");
        for document in matching_documents {
            for value in values.iter().map(Some).chain([None]) {
                let modified_document = replace_value(document, &pointer, value);
                let acceptor = match (
                    is_parsable(&modified_document),
                    validate(&modified_document).is_ok(),
                ) {
                    (true, false) => "parser",
                    (false, true) => "schema",
                    _ => continue,
                };
                let value = value.map_or("nothing".to_owned(), Value::to_string);
                disagreements.push(format!("only the {acceptor} accepts {path} = {value}"));
            }
        }
    }
    disagreements
}

/// Returns values of every JSON type, bare and in a list, and every `enum` value in `schema`.
fn generate_values(schema: &Value) -> Vec<Value> {
    let base_values = json!([
        true, -1, 0, 1, 2.5, 256, 257, "", " ", "word", "two words", "-x", "A=b", "90s", "1h 30m",
        "5M", "5 miles", "/abs", "~/own", "../up", "a/.git", ".", "./a", "https://example.invalid",
        [], {}, {"unknown": 1},
    ]);
    let mut values = base_values.as_array().unwrap().clone();
    values.extend(values.clone().into_iter().map(|value| json!([value])));
    let mut pending_nodes = vec![schema];
    while let Some(node) = pending_nodes.pop() {
        let enum_values = node["enum"].as_array().into_iter().flatten();
        let new_values =
            Vec::from_iter(enum_values.filter(|value| !values.contains(value)).cloned());
        values.extend(new_values);
        pending_nodes.extend(node.as_array().into_iter().flatten());
        pending_nodes.extend(
            node.as_object()
                .into_iter()
                .flat_map(|object| object.values()),
        );
    }
    values
}
