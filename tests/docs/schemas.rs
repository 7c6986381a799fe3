//! Checks that the JSON Schemas of the config and the plan accept what their parsers accept.

use cantata::base::diagnostic::Diagnostic;
use cantata::base::source_file::SourceFile;
use cantata::config::{self, Config};
use cantata::domain::plan;
use serde_json::{Value, json};

use super::schema_conformance::{find_disagreements, flatten_keys, replace_value, to_json_pointer};

/// Plan keys that the planner writes for the user, and that the parser ignores.
const IGNORED_PLAN_KEYS: [&str; 2] = ["size", "reasons"];

fn load_config(user_text: &str, repository_text: &str) -> Result<Config, Diagnostic> {
    Config::from_sources(
        Some(&SourceFile::new("user", user_text)),
        Some(&SourceFile::new("repo", repository_text)),
    )
}

/// Returns config documents that together set every key.
fn build_full_configs() -> [Value; 3] {
    let main_config = json!({
        "agent": "a", "jobs": 1, "check_jobs": 1, "attempts": 1, "setup": [], "checks": [], "cache": [],
        "copy": [], "timeout": "1m", "protocol": "p", "reviewers": [], "budget_usd": 1,
        "budget_tokens": 1, "permissions": "ask", "stand_in": true, "silence": "1m",
        "on_stall": "ask", "host": "local", "theme": "t", "keymap": "k",
        "agents": {"NAME": {
            "command": ["c"], "driver": "acp", "model": "m", "args": [], "fallback": "f",
            "price": {"input": 1, "output": 1, "cached": 1},
        }},
        "roles": {"plan": {"agent": "a", "model": "m", "args": [], "skill": "s"}},
        "sandbox": {"writable": [], "readable": [], "variables": []},
        "container": {"image": "i", "engine": "docker"},
        "kubernetes": {
            "image": "i", "context": "c", "namespace": "n", "secret": "s", "pull_secret": "p",
            "files": [], "requests": {}, "limits": {}, "node_selector": {}, "idle": "1m",
        },
        "model": {"provider": "groq", "name": "n", "endpoint": "https://example.invalid"},
    });
    let alternative_config = json!({
        "model": {"provider": "local", "file": "/m.gguf"},
        "agents": {"NAME": {"driver": "claude"}, "codex": {}},
    });
    [
        main_config,
        alternative_config,
        json!({"model": {"file": "~/m.gguf"}}),
    ]
}

fn to_toml(document: &Value) -> String {
    toml::to_string(document).unwrap()
}

#[test]
fn config_schema_and_parser_agree_on_every_key() {
    let disagreements = find_disagreements(
        &config::build_config_schema(),
        &flatten_keys(config::KEYS),
        &build_full_configs(),
        |document| load_config(&to_toml(document), "").is_ok(),
    );
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}

#[test]
fn repository_config_rejects_only_user_only_keys() {
    let [document, ..] = build_full_configs();
    let mut user_only = flatten_keys(config::KEYS);
    user_only.retain(|(_, key)| key.is_user_only);
    let user_only = Vec::from_iter(user_only.iter().map(|(path, _)| to_json_pointer(path)));
    let repository_config = user_only
        .iter()
        .fold(document.clone(), |config_document, pointer| {
            replace_value(&config_document, pointer, None)
        });
    load_config("", &to_toml(&repository_config)).unwrap();
    for pointer in &user_only {
        let invalid_config = replace_value(&repository_config, pointer, document.pointer(pointer));
        let error = load_config("", &to_toml(&invalid_config)).unwrap_err();
        assert!(error.message.contains("a repository's config cannot"));
    }
}

/// A schema cannot detect unknown ids or cycles, so the graph is not built.
#[test]
fn plan_schema_and_parser_agree_on_every_key() {
    let document = json!({
        "name": "n", "spec": "s.md", "strategy": "parallel",
        "success_metrics": {"quantitative": ["q"], "qualitative": ["q"]},
        "phases": [{
            "id": "p", "name": "n", "tasks": ["a"], "requires": [], "strategy": "parallel",
            "gate": true,
        }],
        "tasks": [{
            "id": "a", "description": "d", "name": "n", "files": ["f"], "dependencies": [],
            "requirements": ["R1"], "acceptance_criteria": ["c"], "estimated_hours": 1,
            "checks": ["c"], "agent": "a", "model": "m", "args": ["a"], "skill": "s", "gate": true,
            "verify_only": true,
        }],
    });
    let mut keys = flatten_keys(plan::KEYS);
    keys.retain(|(_, key)| !IGNORED_PLAN_KEYS.contains(&key.name));
    let disagreements = find_disagreements(&plan::build_schema(), &keys, &[document], |document| {
        let source = SourceFile::new("plan.yaml", document.to_string());
        let plan = plan::parse_unchecked_plan(&source);
        plan.is_ok_and(|plan| !plan.tasks.is_empty())
    });
    let expected_disagreements = [
        "only the parser accepts success_metrics = []",
        r#"only the parser accepts success_metrics = {"unknown":1}"#,
    ];
    assert_eq!(disagreements, expected_disagreements);
}
