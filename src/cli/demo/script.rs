//! The deserialized types of `assets/demo/script.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Script {
    pub registry: Registry,
    pub tasks: BTreeMap<String, TaskScript>,
}

/// The agent's steps for one task.
#[derive(Deserialize)]
pub(super) struct TaskScript {
    pub implement: Vec<ScriptStep>,
    /// Steps that fix a deliberate bug in `implement`.
    #[serde(default)]
    pub repair: Vec<ScriptStep>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ScriptStep {
    Say(String),
    Read(String),
    Write {
        path: String,
        text: String,
    },
    /// Adds a word to the registry.
    Register(String),
    /// Writes a document to the turn's output file.
    Deliver(DemoDocument),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum DemoDocument {
    Spec,
    Plan,
}

impl DemoDocument {
    pub(super) fn get_text(self) -> &'static str {
        match self {
            Self::Spec => include_str!("../../../assets/demo/spec.md"),
            Self::Plan => include_str!("../../../assets/demo/plan.yaml"),
        }
    }
}

/// A shell variable that holds a list of words.
#[derive(Deserialize)]
pub(super) struct Registry {
    pub file: String,
    variable: String,
}

impl Script {
    pub(super) fn load_embedded_script() -> io::Result<Self> {
        toml::from_str(include_str!("../../../assets/demo/script.toml")).map_err(io::Error::other)
    }
}

impl Registry {
    /// Returns `text` with `word` added to the variable. If its line has a merge conflict, keeps
    /// the words of all sides and removes the conflict markers.
    pub(super) fn register_word(&self, text: &str, word: &str) -> String {
        let prefix = format!("{}=", self.variable);
        let lists = text.lines().filter_map(|line| line.strip_prefix(&prefix));
        let words = lists.flat_map(|list| list.trim_matches('"').split_whitespace());
        let words = Vec::from_iter(words.chain([word]).collect::<BTreeSet<_>>());
        let mut merged_line = Some(format!("{prefix}\"{}\"\n", words.join(" ")));
        let is_marker = |line: &str| {
            ["<<<<<<<", "|||||||", "=======", ">>>>>>>"]
                .iter()
                .any(|marker| line.starts_with(marker))
        };
        text.lines()
            .filter(|line| !is_marker(line))
            .filter_map(|line| {
                if line.starts_with(&prefix) {
                    merged_line.take()
                } else {
                    Some(format!("{line}\n"))
                }
            })
            .collect()
    }
}
