//! Key declarations for user-written files, and the JSON Schemas generated from them.

use serde_json::{Map, Value, json};

/// One key of a table.
#[derive(Clone, Copy)]
pub struct KeySchema {
    pub name: &'static str,
    pub value_schema: ValueSchema,
    pub summary: &'static str,
    /// A description of the default value.
    pub default: Option<&'static str>,
    /// The documentation page and anchor, relative to `docs/`.
    pub page: Option<&'static str>,
    pub is_required: bool,
    /// Whether only the user's config may set the key.
    pub is_user_only: bool,
}

/// The values that a key accepts, in canonical form.
#[derive(Clone, Copy)]
pub enum ValueSchema {
    /// A scalar, with its description and its JSON Schema.
    Scalar(&'static str, fn() -> Value),
    Choice(fn() -> Vec<&'static str>),
    List(&'static ValueSchema),
    /// A list, or a single value that is read as a list of one.
    OneOrList(&'static ValueSchema),
    Table(&'static [KeySchema]),
    /// A table with arbitrary keys, and the placeholder that documentation uses for a key.
    OpenTable(&'static str, &'static ValueSchema),
    Either(&'static ValueSchema, &'static ValueSchema),
    /// A value schema, and an additional JSON Schema that constrains it.
    Constrained(&'static ValueSchema, fn() -> Value),
}

/// The JSON Schema of a file with these `keys`. It uses draft 7, which has the widest editor
/// support.
pub fn build_document_schema(title: &str, keys: &'static [KeySchema]) -> Value {
    let mut schema = ValueSchema::Table(keys).to_json_schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}

impl KeySchema {
    pub const fn new(name: &'static str, value_schema: ValueSchema, summary: &'static str) -> Self {
        Self {
            name,
            value_schema,
            summary,
            default: None,
            page: None,
            is_required: false,
            is_user_only: false,
        }
    }

    pub const fn with_default(mut self, default: &'static str) -> Self {
        self.default = Some(default);
        self
    }

    pub const fn with_page(mut self, page: &'static str) -> Self {
        self.page = Some(page);
        self
    }

    pub const fn mark_key_required(mut self) -> Self {
        self.is_required = true;
        self
    }

    pub const fn mark_key_user_only(mut self) -> Self {
        self.is_user_only = true;
        self
    }

    /// The key's summary, with a note if only the user's config may set it.
    pub fn format_description(&self) -> String {
        if self.is_user_only {
            format!("{}. Only in your own config", self.summary)
        } else {
            self.summary.to_owned()
        }
    }

    fn to_json_schema(self) -> Value {
        let default = self.default.map(|default| format!(" Default: {default}."));
        let mut schema = self.value_schema.to_json_schema();
        schema["description"] = format!(
            "{}.{}",
            self.format_description(),
            default.unwrap_or_default()
        )
        .into();
        schema
    }
}

impl ValueSchema {
    fn to_json_schema(self) -> Value {
        match self {
            Self::Scalar(_, build_schema) => build_schema(),
            Self::Choice(list_choices) => json!({"enum": list_choices()}),
            Self::List(entry) => json!({"type": "array", "items": entry.to_json_schema()}),
            Self::OneOrList(entry) => {
                json!({"anyOf": [Self::List(entry).to_json_schema(), entry.to_json_schema()]})
            }
            Self::Table(keys) => {
                let build_property = |key: &KeySchema| (key.name.to_owned(), key.to_json_schema());
                let required = keys.iter().filter(|key| key.is_required);
                json!({
                    "type": "object",
                    "properties": Map::from_iter(keys.iter().map(build_property)),
                    "required": Vec::from_iter(required.map(|key| key.name)),
                    "additionalProperties": false,
                })
            }
            Self::OpenTable(_, entry) => {
                json!({"type": "object", "additionalProperties": entry.to_json_schema()})
            }
            Self::Either(first, second) => {
                json!({"anyOf": [first.to_json_schema(), second.to_json_schema()]})
            }
            Self::Constrained(value_schema, build_constraint) => {
                let mut schema = value_schema.to_json_schema();
                schema["allOf"] = json!([build_constraint()]);
                schema
            }
        }
    }
}
