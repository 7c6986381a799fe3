//! The build description: the JSON that `--describe` prints and `--from` reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::defaults::IMAGE_DEFAULTS;
use crate::base::diagnostic::{Diagnostic, find_nearest_match};
use crate::base::source_file::SourceFile;

const VERSION: u64 = 1;

/// The directory of the sources during the build, and of the artifacts in the final image.
pub(super) const SOURCE_DIRECTORY: &str = "/app";

pub(super) type VariableMap = BTreeMap<String, String>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct BuildDescription {
    cantata_image: u64,
    /// The image to build in. It has apk, a shell and the repository's keys.
    pub base: String,
    /// The base URL of `ARCH/APKINDEX.tar.gz` and the packages.
    pub repository: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceImage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dev: Option<DevImage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct ServiceImage {
    pub name: String,
    /// The service's directory in the sources, and the working directory of its commands.
    pub path: String,
    pub build: BuildStage,
    pub runtime: RuntimeStage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct BuildStage {
    pub packages: Vec<String>,
    pub environment: VariableMap,
    /// Shell commands.
    pub commands: Vec<String>,
    /// Directories that persist between builds and are not part of any layer.
    pub caches: Vec<String>,
    /// Files and directories that are copied to the same paths in the final image.
    pub artifacts: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct RuntimeStage {
    pub packages: Vec<String>,
    pub environment: VariableMap,
    /// The program and its arguments. `health_check` has the same form.
    pub start: Vec<String>,
    pub ports: Vec<u16>,
    pub health_check: Vec<String>,
}

/// The image that agents work in.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct DevImage {
    pub packages: Vec<String>,
    pub environment: VariableMap,
    pub commands: Vec<String>,
}

impl Default for BuildDescription {
    fn default() -> Self {
        Self {
            cantata_image: VERSION,
            base: IMAGE_DEFAULTS.base.clone(),
            repository: IMAGE_DEFAULTS.repository.clone(),
            services: Vec::new(),
            dev: None,
        }
    }
}

impl BuildDescription {
    /// Parses `source`, checking its version and structure. The `lint` module checks the values.
    pub(super) fn parse_source(source: &SourceFile) -> Result<Self, Diagnostic> {
        let to_diagnostic = |error| create_diagnostic(source, &error);
        let value: serde_json::Value = serde_json::from_str(&source.text).map_err(to_diagnostic)?;
        let key = "\"cantata_image\"";
        let span = source
            .text
            .find(key)
            .map_or(0..1, |offset| offset..offset + key.len());
        match value["cantata_image"].as_u64() {
            Some(VERSION) => serde_json::from_str(&source.text).map_err(to_diagnostic),
            Some(version) if version > VERSION => Err(source
                .create_error_at(span, format!("the description is of version {version}"))
                .with_hint(format!("this cantata reads version {VERSION}; update it"))),
            _ => Err(source
                .create_error_at(span, format!("a description needs `{key}: {VERSION}`"))
                .with_hint("`cantata image --describe` prints one to start from")),
        }
    }
}

/// Resolves `path` against a service's `directory` to a normalized absolute path in the image.
pub(super) fn resolve_image_path(directory: &str, path: &str) -> String {
    let absolute_path = if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("{SOURCE_DIRECTORY}/{directory}/{path}")
    };
    let mut parts = Vec::new();
    for part in absolute_path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

fn create_diagnostic(source: &SourceFile, error: &serde_json::Error) -> Diagnostic {
    let lines = source.text.split_inclusive('\n');
    let line_offset: usize = lines
        .take(error.line().saturating_sub(1))
        .map(str::len)
        .sum();
    let offset = line_offset + error.column().saturating_sub(1);
    let full_message = error.to_string();
    let message = full_message
        .rsplit_once(" at line ")
        .map_or(&*full_message, |(message, _)| message);
    let message = message
        .replace("a sequence", "a list")
        .replace("sequence,", "list,")
        .replace("u16", "a port from 1 to 65535");
    let mut quoted = message.split('`').skip(1).step_by(2);
    let hint = if !error.is_data() {
        "write plain JSON: straight double quotes, a comma between entries and none after the \
         last, and no comments"
            .to_owned()
    } else if message.starts_with("unknown field") {
        let suggestion = quoted
            .next()
            .and_then(|key| find_nearest_match(key, quoted));
        suggestion.map_or("remove it".to_owned(), |key| {
            format!("rename it to `{key}`")
        })
    } else if message.ends_with("a list") {
        "put it in brackets; `start` and `health_check` have an entry for each word".to_owned()
    } else if message.ends_with("a string") {
        "put it in double quotes".to_owned()
    } else {
        "compare it with what `cantata image --describe` prints".to_owned()
    };
    let diagnostic = source.create_error_at(offset..offset + 1, message);
    match diagnostic.hint {
        Some(_) => diagnostic,
        None => diagnostic.with_hint(hint),
    }
}
