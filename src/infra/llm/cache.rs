//! Caches each valid response under the hash of its request and backend.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::request::{LlmError, LlmRequest, LlmResponse};
use crate::base::fs::replace_file_durably;
use crate::base::id::compute_sha256;
use crate::infra::process::Environment;

pub(super) struct ResponseCache {
    directory: PathBuf,
    backend_key: String,
}

/// Returns the `cantata` directory in `$XDG_CACHE_HOME` or `~/.cache`, also on macOS.
pub(super) fn find_cache_directory(environment: &Environment) -> Result<PathBuf, LlmError> {
    let get_absolute_path = |name| {
        environment
            .get(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    get_absolute_path("XDG_CACHE_HOME")
        .or_else(|| Some(get_absolute_path("HOME")?.join(".cache")))
        .map(|cache_home| cache_home.join("cantata"))
        .ok_or_else(|| {
            LlmError::new_unavailable("there is no cache directory; set HOME or XDG_CACHE_HOME")
        })
}

impl ResponseCache {
    pub(super) fn new(directory: &Path, backend_key: String) -> Self {
        Self {
            directory: directory.join("answers"),
            backend_key,
        }
    }

    /// A corrupt entry is treated as a cache miss.
    pub(super) fn load_response(&self, request: &LlmRequest) -> Option<LlmResponse> {
        let response =
            serde_json::from_slice(&fs::read(self.get_entry_path(request)).ok()?).ok()?;
        request
            .validate_response(LlmResponse {
                cached: true,
                ..response
            })
            .ok()
    }

    /// A write error is only logged, since `response` is still valid.
    pub(super) fn store_response(&self, request: &LlmRequest, response: &LlmResponse) {
        let entry =
            json!({"prompt": request.prompt, "model": response.model, "value": response.value});
        let text = format!("{entry:#}\n");
        if let Err(error) =
            replace_file_durably(&self.get_entry_path(request), text.as_bytes(), None)
        {
            tracing::warn!(%error, directory = ?self.directory, "cannot cache a response");
        }
    }

    fn get_entry_path(&self, request: &LlmRequest) -> PathBuf {
        let key = json!([self.backend_key, request.prompt, request.schema]).to_string();
        self.directory
            .join(compute_sha256(key.as_bytes()) + ".json")
    }
}
