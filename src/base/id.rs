//! Identifier newtypes. Each kind is a distinct type, so the compiler rejects an id of the wrong
//! kind.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id! {
    /// A task's id as written in its plan, which can be any text. Use [`TaskId::to_slug`] in refs
    /// and file names.
    TaskId
}
text_id! {
    /// A run's name. It is a slug from [`to_slug`], so it is safe in refs and file names.
    RunId
}
text_id! {
    /// The full hash of a git commit.
    CommitId
}
text_id! {
    /// The full hash of a git tree.
    TreeId
}
text_id! {
    /// An inbox item's id, unique across all runs of a repository.
    ItemId
}

text_id! {
    /// Identifies the content that a gate evaluates, independently of its parent commit. The
    /// default represents an empty change.
    #[derive(Default)]
    DiffHash
}

impl TaskId {
    /// A readable name that is valid in a ref and a file name, and distinct for distinct ids even
    /// on a case-insensitive file system.
    pub fn to_slug(&self) -> String {
        let slug = to_slug(self.as_str());
        if slug == self.as_str() {
            slug
        } else {
            format!("{slug}_{}", &compute_sha256(self.as_str().as_bytes())[..8])
        }
    }
}

impl CommitId {
    /// Git's name for the hash algorithm of this commit id: `sha1` or `sha256`.
    pub fn get_object_format(&self) -> &'static str {
        if self.0.len() == 64 { "sha256" } else { "sha1" }
    }

    /// The first 8 characters, for display.
    pub fn to_short_hash(&self) -> &str {
        self.0.get(..8).unwrap_or(&self.0)
    }
}

/// Converts `text` to at most 40 characters: lower-case letters and digits of any script, joined by
/// hyphens.
pub fn to_slug(text: &str) -> String {
    let lowercase = text.to_lowercase();
    let words: Vec<&str> = lowercase
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let joined: String = words.join("-").chars().take(40).collect();
    match joined.trim_end_matches('-') {
        "" => "x".to_owned(),
        name => name.to_owned(),
    }
}

/// The slug of the first four words of `text`, used to name a task or run after its description.
pub fn slugify_first_words(text: &str) -> String {
    // Some keyboards and editors produce decomposed accents, so normalize to NFC.
    let text: String = unicode_normalization::UnicodeNormalization::nfc(text).collect();
    to_slug(
        &text
            .split_whitespace()
            .take(4)
            .collect::<Vec<_>>()
            .join(" "),
    )
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn compute_sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slug_of_valid_id_is_unchanged() {
        assert_eq!(TaskId::from("theme-types").to_slug(), "theme-types");
        assert_eq!(TaskId::from("主题").to_slug(), "主题");
    }

    #[test]
    fn slug_composes_combining_accents() {
        assert_eq!(slugify_first_words("An\u{303}adir modo"), "añadir-modo");
    }

    #[test]
    fn invalid_ids_get_distinct_safe_slugs() {
        let ids = ["a b", "a-b", "A-B", "../a/b", "a.b", "-", "🎉", "a.lock"];
        let slugs: std::collections::BTreeSet<_> =
            ids.iter().map(|id| TaskId::from(*id).to_slug()).collect();
        assert_eq!(slugs.len(), ids.len());
        for slug in slugs {
            assert!(slug.starts_with(char::is_alphanumeric), "{slug}");
            assert!(!slug.contains(['.', '/', ' ']), "{slug}");
        }
    }
}
