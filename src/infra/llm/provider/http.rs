//! Creates the HTTP client of a provider.

use crate::infra::http::{self, format_error_chain};
use crate::infra::llm::request::LlmError;

pub(super) fn create_client(address: Option<&str>) -> Result<reqwest::Client, LlmError> {
    http::build_client(address)
        .map_err(|error| LlmError::new_unavailable(format_error_chain(&error)))
}
