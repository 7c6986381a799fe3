//! Builds LLM queries for the facts that the rules did not detect.

use std::path::Path;

use serde_json::{Value, json};

use super::profile::{DetectedService, Fact, MODEL, RepoProfile};
use super::scan::{FileTree, get_file_name, join_path};
use crate::base::text::to_single_line;

/// Byte limits on the evidence, which keep a prompt under 500 tokens.
const MAX_LISTING_BYTES: usize = 300;
const MAX_EXCERPT_BYTES: usize = 700;
const MAX_ANSWER_BYTES: usize = 200;

/// A fact that a model may be queried for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactKind {
    Language,
    BuildSystem,
    Framework,
    Port,
    Install,
    Build,
    Test,
    Lint,
}

/// One LLM query, whose answer is `{"value": ...}`, with null for none or unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FactQuery {
    /// An index into [`RepoProfile::services`]; 0 for the root of a repository that has none.
    pub service: usize,
    pub field: FactKind,
    pub prompt: String,
    pub schema: Value,
}

/// For each kind of fact, its question and the keywords that select lines as evidence.
const QUERY_TEMPLATES: [(FactKind, &str, &str); 8] = [
    (
        FactKind::Language,
        "What is its main programming language?",
        "written language compiler",
    ),
    (
        FactKind::BuildSystem,
        "Which build tool or package manager does it use?",
        "build install",
    ),
    (
        FactKind::Framework,
        "Which web framework does it use?",
        "framework depend require",
    ),
    (
        FactKind::Port,
        "Which TCP port does it listen on?",
        "localhost listen port",
    ),
    (
        FactKind::Install,
        "Which shell command installs its dependencies?",
        "install setup deps",
    ),
    (
        FactKind::Build,
        "Which shell command builds it?",
        "build compile make",
    ),
    (
        FactKind::Test,
        "Which shell command runs its tests once?",
        "test spec check",
    ),
    (
        FactKind::Lint,
        "Which shell command lints it and changes no file?",
        "lint format check",
    ),
];

impl RepoProfile {
    /// Builds a query for each undetected fact or, with `includes_known`, for every fact.
    ///
    /// The evidence is file names, and lines of the README and the manifest.
    pub fn build_queries(&self, root: &Path, includes_known: bool) -> Vec<FactQuery> {
        let tree = FileTree::scan_directory(root);
        let mut services = self.services.clone();
        if services.is_empty() {
            services.push(create_root_service());
        }
        let mut queries = Vec::new();
        for (index, service) in services.iter_mut().enumerate() {
            for (field, question_text, keywords) in QUERY_TEMPLATES {
                let is_known = get_text_fact_mut(service, field).map(|fact| fact.is_some());
                if !includes_known && is_known.unwrap_or(service.port.is_some()) {
                    continue;
                }
                let json_type = if field == FactKind::Port {
                    "integer"
                } else {
                    "string"
                };
                queries.push(FactQuery {
                    service: index,
                    field,
                    prompt: format!(
                        "Here is evidence about a software project.\n{}\n{question_text} Answer as JSON, \
                         {{\"value\": ...}}, with null if it has none or the evidence does not say.",
                        collect_evidence(&tree, service, keywords)
                    ),
                    schema: json!({
                        "type": "object",
                        "properties": {"value": {"type": [json_type, "null"]}},
                        "required": ["value"],
                        "additionalProperties": false,
                    }),
                });
            }
        }
        queries
    }

    /// Records `answer` with the source [`MODEL`]. A null or invalid answer is ignored.
    pub fn record_answer(&mut self, query: &FactQuery, answer: &Value) {
        let value = &answer["value"];
        if query.field == FactKind::Port {
            let port = value.as_u64().and_then(|port| u16::try_from(port).ok());
            if let Some(port) = port.filter(|&port| port != 0)
                && let Some(service) = self.get_queried_service(query)
            {
                service.port = Some(Fact::new(port, MODEL));
            }
        } else if let Some(text) = value
            .as_str()
            .map(str::trim)
            .filter(|text| is_valid_answer(text))
            && let Some(service) = self.get_queried_service(query)
            && let Some(fact) = get_text_fact_mut(service, query.field)
        {
            *fact = Some(Fact::new(text.to_owned(), MODEL));
        }
    }

    fn get_queried_service(&mut self, query: &FactQuery) -> Option<&mut DetectedService> {
        if self.services.is_empty() && query.service == 0 {
            self.services.push(create_root_service());
        }
        self.services.get_mut(query.service)
    }
}

fn create_root_service() -> DetectedService {
    DetectedService {
        path: ".".into(),
        ..DetectedService::default()
    }
}

fn is_valid_answer(text: &str) -> bool {
    text.len() <= MAX_ANSWER_BYTES
        && to_single_line(text) == text
        && !["", "none", "null", "unknown", "n/a"].contains(&&*text.to_lowercase())
}

fn get_text_fact_mut(
    service: &mut DetectedService,
    field: FactKind,
) -> Option<&mut Option<Fact<String>>> {
    Some(match field {
        FactKind::Language => &mut service.language,
        FactKind::BuildSystem => &mut service.build_system,
        FactKind::Framework => &mut service.framework,
        FactKind::Install => &mut service.commands.install,
        FactKind::Build => &mut service.commands.build,
        FactKind::Test => &mut service.commands.test,
        FactKind::Lint => &mut service.commands.lint,
        FactKind::Port => return None,
    })
}

fn collect_evidence(tree: &FileTree, service: &DetectedService, keywords: &str) -> String {
    let mut files: Vec<_> = tree
        .list_files_under(&service.path)
        .filter(|file| !file.starts_with('.'))
        .collect();
    files.sort_by_key(|file| file.matches('/').count());
    let readme = files
        .iter()
        .find(|file| file.to_lowercase().starts_with("readme"));
    let readme = readme.map(|file| join_path(&service.path, file));
    let listing = to_single_line(&files[..files.len().min(40)].join(" "));
    let mut excerpt = String::new();
    for file in readme.iter().chain(&service.manifest) {
        let text = tree.get_text(file);
        let relevant_lines = text.lines().filter(|line| {
            let line = line.to_lowercase();
            let secret_keywords = ["secret", "token", "passw", "key", "auth", "credential"];
            keywords.split(' ').any(|word| line.contains(word))
                && !secret_keywords.iter().any(|word| line.contains(word))
                && !(line.contains("://") && line.contains('@'))
        });
        for line in relevant_lines.take(6) {
            excerpt += &format!(
                "{}\n",
                truncate_to_bytes(
                    &to_single_line(&format!("{}: {line}", get_file_name(file))),
                    100
                )
            );
        }
    }
    format!(
        "Files: {}\n{}",
        truncate_to_bytes(&listing, MAX_LISTING_BYTES),
        truncate_to_bytes(&excerpt, MAX_EXCERPT_BYTES)
    )
}

fn truncate_to_bytes(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
