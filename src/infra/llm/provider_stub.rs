//! Replaces `provider` in a build without the `providers` feature.

use std::path::Path;

use indicatif::ProgressBar;

use super::download::Download;
use super::request::{LlmError, LlmRequest, LlmResponse};
use crate::config::LlmConfig;
use crate::infra::process::ProcessSpawner;

pub(super) enum ProviderBackend {}

impl ProviderBackend {
    pub(crate) async fn select_provider(
        _: &ProcessSpawner,
        _: Option<&LlmConfig>,
        _: &Path,
    ) -> Result<Self, LlmError> {
        Err(LlmError::new_unavailable(
            "this build can only ask an agent; install one and set no [model], or build cantata \
             with `--features providers`",
        ))
    }

    pub(crate) fn get_cache_key(&self) -> String {
        match *self {}
    }

    pub(crate) fn is_local(&self) -> bool {
        match *self {}
    }

    pub(crate) fn get_download(&self) -> Option<&Download> {
        match *self {}
    }

    pub(crate) async fn connect_client(
        &self,
        _: &ProcessSpawner,
        _: &ProgressBar,
    ) -> Result<&Self, LlmError> {
        match *self {}
    }

    pub(crate) async fn send_request(&self, _: &LlmRequest) -> Result<LlmResponse, LlmError> {
        match *self {}
    }
}
