//! The set of secret values known to this process, and functions that mask them.
//!
//! The set is global to the process, like the log: a secret detected in any run is masked
//! everywhere. It is never written to disk.

mod detection;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use aho_corasick::{AhoCorasick, Match, MatchKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use stream::StreamMasker;

/// The size limit for files that are scanned for secrets.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;

static KNOWN_SECRETS: LazyLock<RwLock<Arc<Secrets>>> = LazyLock::new(RwLock::default);

/// The secrets registered so far.
pub(crate) fn get_known_secrets() -> Arc<Secrets> {
    Arc::clone(&KNOWN_SECRETS.read().unwrap_or_else(PoisonError::into_inner))
}

/// Replaces each known secret in `text` with `[secret NAME]`.
pub(crate) fn mask_secrets(text: &str) -> String {
    String::from_utf8_lossy(&get_known_secrets().mask_bytes(text.as_bytes())).into_owned()
}

/// Masks secrets in every string of `value`.
pub(crate) fn mask_value<T: Serialize + DeserializeOwned>(value: &mut T) {
    fn mask_json(value: &mut Value) {
        match value {
            Value::String(text) => *text = mask_secrets(text),
            Value::Array(items) => {
                for item in items {
                    mask_json(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    mask_json(field);
                }
            }
            _ => {}
        }
    }
    if get_known_secrets().matcher.is_some()
        && let Ok(mut json) = serde_json::to_value(&*value)
    {
        mask_json(&mut json);
        if let Ok(masked) = serde_json::from_value(json) {
            *value = masked;
        }
    }
}

/// Like [`mask_secrets`], but appends a hash of `text` so that distinct inputs remain distinct. The
/// hash has a random key, so it cannot be used to verify a guessed secret.
pub(crate) fn mask_secrets_with_hash(text: &str) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    match mask_secrets(text) {
        masked if masked == text => masked,
        masked => format!("{masked} [masked {:016x}]", KEY.hash_one(text)),
    }
}

pub(crate) fn register_environment_secrets(
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) {
    let secrets = variables.into_iter().flat_map(|(name, value)| {
        detection::find_secrets(&name.to_string_lossy(), &value.to_string_lossy())
    });
    register_secrets(secrets.collect());
}

/// Whether `content`, read as a settings file, contains a secret.
pub(crate) fn contains_secret(content: &str) -> bool {
    !detection::find_secrets("", content).is_empty()
}

/// Registers the secrets found in the files at `paths`. Unreadable files are skipped.
pub(crate) fn register_file_secrets(paths: impl IntoIterator<Item = impl AsRef<Path>>) {
    let read_secrets = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|metadata| metadata.len() <= MAX_FILE_BYTES)?;
        let name = path.file_name()?.to_string_lossy();
        let content = std::fs::read(path).ok()?;
        Some(detection::find_secrets(
            &name,
            &encoding_rs::UTF_8.decode(&content).0,
        ))
    };
    let secrets = paths
        .into_iter()
        .filter_map(|path| read_secrets(path.as_ref()));
    register_secrets(secrets.flatten().collect());
}

fn register_secrets(secrets: Vec<Secret>) {
    let mut known = KNOWN_SECRETS
        .write()
        .unwrap_or_else(PoisonError::into_inner);
    let is_new = |secret: &Secret| {
        known
            .entries
            .iter()
            .all(|entry| entry.value != secret.value)
    };
    if secrets.iter().any(is_new) {
        *known = Arc::new(Secrets::new(
            secrets.into_iter().chain(known.entries.clone()),
        ));
    }
}

/// A secret value. It does not implement `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub(crate) struct Secret {
    /// The environment variable, key or file that contains the secret.
    pub name: String,
    pub value: String,
}

#[derive(Default)]
pub(crate) struct Secrets {
    /// Sorted by value.
    entries: Vec<Secret>,
    matcher: Option<AhoCorasick>,
}

impl Secrets {
    fn new(secrets: impl Iterator<Item = Secret>) -> Self {
        let by_value: BTreeMap<String, Secret> = secrets
            .map(|secret| (secret.value.clone(), secret))
            .collect();
        let matcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(by_value.keys());
        Self {
            matcher: matcher.ok(),
            entries: by_value.into_values().collect(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The secrets in `bytes`, one entry per occurrence.
    pub(crate) fn find_occurrences(&self, bytes: &[u8]) -> Vec<&Secret> {
        let matches = self.find_matches(bytes).into_iter();
        matches
            .map(|occurrence| &self.entries[occurrence.pattern()])
            .collect()
    }

    pub(crate) fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.replace_matches(bytes, 0, &self.find_matches(bytes))
    }

    fn find_matches(&self, bytes: &[u8]) -> Vec<Match> {
        let matcher = self.matcher.iter();
        matcher
            .flat_map(|matcher| matcher.find_iter(bytes))
            .collect()
    }

    /// Returns `bytes[start..]`, with each of `matches` that overlaps it replaced by the secret's
    /// name.
    fn replace_matches<'a>(
        &self,
        bytes: &'a [u8],
        start: usize,
        matches: &[Match],
    ) -> Cow<'a, [u8]> {
        if matches.is_empty() {
            return Cow::Borrowed(&bytes[start..]);
        }
        let mut masked = Vec::new();
        let mut offset = start;
        for occurrence in matches.iter().filter(|occurrence| occurrence.end() > start) {
            masked.extend(&bytes[offset..occurrence.start().max(offset)]);
            masked.extend(format!("[secret {}]", self.entries[occurrence.pattern()].name).bytes());
            offset = occurrence.end();
        }
        masked.extend(&bytes[offset..]);
        Cow::Owned(masked)
    }
}
