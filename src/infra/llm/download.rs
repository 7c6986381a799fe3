//! Describes the download of a model file.

use std::path::PathBuf;

/// A model file that must be downloaded before the first request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    pub url: String,
    pub megabytes: u32,
    pub destination: PathBuf,
}
