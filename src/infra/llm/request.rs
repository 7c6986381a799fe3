//! The request, response and error types of a language model.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::text::{find_json_object, to_single_line, truncate_to_width};
use crate::config::agent::Usage;

#[derive(Clone, Debug)]
pub struct LlmRequest {
    pub prompt: String,
    /// The JSON Schema of the response, which is an object.
    pub schema: Value,
    /// Measured from when the request is sent, so it excludes downloading and loading a model.
    pub timeout: Duration,
    /// The maximum number of output tokens.
    pub max_tokens: u32,
}

/// A model's response. It conforms to the schema, but its content is not verified.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LlmResponse {
    pub value: Value,
    /// The name of the model, such as `ollama/qwen2.5-coder:7b`.
    pub model: String,
    /// Whether the response was read from the cache.
    #[serde(skip)]
    pub cached: bool,
    /// The usage of this request, which is zero for a cached response.
    #[serde(skip)]
    pub usage: Usage,
}

/// The reason that a request failed. Every message is one printable line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LlmError {
    #[error("no model can be asked: {0}")]
    Unavailable(String),
    #[error("{model} failed: {cause}")]
    Failed { model: String, cause: String },
    #[error("{model} gave an invalid answer: {cause}")]
    Invalid { model: String, cause: String },
    #[error("the model gave no answer within {0:?}")]
    TimedOut(Duration),
    #[error("stopped before the model answered")]
    Stopped,
}

impl LlmRequest {
    /// Appends `schema` to `prompt`, for a backend without structured output.
    pub(super) fn build_prompt_with_schema(&self) -> String {
        let Self { prompt, schema, .. } = self;
        format!("{prompt}\n\nReply with only JSON that fits this schema: {schema}")
    }

    pub(super) fn validate_response(&self, response: LlmResponse) -> Result<LlmResponse, LlmError> {
        const SCHEMA_URI: &str = "urn:answer";
        let mut compiler = boon::Compiler::new();
        let mut schemas = boon::Schemas::new();
        let to_schema_error =
            |error| LlmError::new_unavailable(format!("the response schema is invalid: {error:#}"));
        compiler
            .add_resource(SCHEMA_URI, self.schema.clone())
            .map_err(to_schema_error)?;
        let schema = compiler
            .compile(SCHEMA_URI, &mut schemas)
            .map_err(to_schema_error)?;
        schemas.validate(&response.value, schema).map_err(|error| {
            LlmError::new_invalid(&response.model, error.causes.first().unwrap_or(&error))
        })?;
        Ok(response)
    }
}

impl LlmResponse {
    /// Parses the first JSON object in `text`.
    pub(super) fn parse(model: &str, text: &str) -> Result<Self, LlmError> {
        Ok(Self {
            value: find_json_object(text, |_| true)
                .ok_or_else(|| LlmError::new_invalid(model, format!("it is not JSON: {text}")))?,
            model: model.to_owned(),
            cached: false,
            usage: Usage::default(),
        })
    }
}

impl LlmError {
    pub(super) fn new_unavailable(cause: impl Display) -> Self {
        Self::Unavailable(format_single_line(cause))
    }

    pub(super) fn new_failed(model: &str, cause: impl Display) -> Self {
        Self::Failed {
            model: format_single_line(model),
            cause: format_single_line(cause),
        }
    }

    pub(super) fn new_invalid(model: &str, cause: impl Display) -> Self {
        Self::Invalid {
            model: format_single_line(model),
            cause: format_single_line(cause),
        }
    }
}

fn format_single_line(text: impl Display) -> String {
    truncate_to_width(&to_single_line(&text.to_string()), 400)
}
