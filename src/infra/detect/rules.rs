//! The rules in `assets/detect`, as types.

use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::profile::Fact;

/// If two ecosystems rank equally for a directory, the earlier in this list takes precedence.
const SOURCES: [&str; 6] = [
    include_str!("../../../assets/detect/common.toml"),
    include_str!("../../../assets/detect/native.toml"),
    include_str!("../../../assets/detect/managed.toml"),
    include_str!("../../../assets/detect/python.toml"),
    include_str!("../../../assets/detect/dynamic.toml"),
    include_str!("../../../assets/detect/node.toml"),
];

pub(super) static RULES: LazyLock<DetectionRules> =
    LazyLock::new(|| toml::from_str(&SOURCES.join("\n")).expect("the built-in rules are valid"));

/// For each fact, the rules to try in order.
pub(super) type FactRules = HashMap<String, Vec<Rule>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DetectionRules {
    /// Names of directories that never contain a service.
    #[serde(rename = "aside")]
    pub excluded_directories: Vec<String>,
    /// Names of directories that contain a service only if a workspace lists it as a member.
    #[serde(rename = "aside_unless_member")]
    pub member_only_directories: Vec<String>,
    /// Frameworks that rank below a server in the same directory.
    front_ends: Vec<String>,
    /// Fallback rules for the facts that an ecosystem does not define.
    pub common: FactRules,
    #[serde(rename = "stack")]
    pub stacks: Vec<Ecosystem>,
}

impl DetectionRules {
    pub(super) fn is_server(&self, framework: Option<&Fact<String>>) -> bool {
        framework.is_some_and(|fact| !self.front_ends.contains(&fact.value))
    }
}

/// A family of build systems that share their manifests.
#[derive(Deserialize)]
pub(super) struct Ecosystem {
    /// File name patterns, in order of precedence.
    manifests: Vec<String>,
    /// File extensions, and the language of each.
    #[serde(default)]
    pub languages: BTreeMap<String, String>,
    /// Whether a project nested in another of this ecosystem can be a separate service.
    #[serde(default)]
    #[serde(rename = "nests")]
    pub allows_nesting: bool,
    /// Whether the ecosystem applies only at the root, and only if no other ecosystem matches
    /// there.
    #[serde(default)]
    pub fallback: bool,
    #[serde(flatten)]
    pub facts: FactRules,
}

impl Ecosystem {
    pub(super) fn get_manifest_rank(&self, name: &str) -> Option<usize> {
        self.manifests
            .iter()
            .position(|pattern| match pattern.strip_prefix('*') {
                Some(suffix) => name.ends_with(suffix),
                None => name == pattern,
            })
    }
}

/// A rule that derives a fact. `docs/detection.md` describes each key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub when: Option<String>,
    pub from: Option<String>,
    pub file: Option<String>,
    pub key: Option<String>,
    pub replace: Option<(Pattern, String)>,
    pub regex: Option<Pattern>,
    pub unless: Option<Pattern>,
    pub value: Option<String>,
}

#[cfg(test)]
impl Rule {
    pub(super) fn list_patterns(&self) -> impl Iterator<Item = &Pattern> {
        let replaced = self.replace.iter().map(|(pattern, _)| pattern);
        replaced.chain(&self.regex).chain(&self.unless)
    }
}

/// A regular expression that is compiled on first use.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Pattern {
    source: String,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub(super) fn is_match(&self, text: &str) -> bool {
        self.get_regex().is_match(text.as_bytes())
    }

    pub(super) fn get_regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let built = RegexBuilder::new(&self.source)
                .unicode(false)
                .multi_line(true)
                .build();
            built.expect("the built-in patterns are valid")
        })
    }
}
