//! Values that a release stored retain their meaning: serialized types, the config and waivers.

use std::time::Duration;

use cantata::base::source_file::SourceFile;
use cantata::base::transcript;
use cantata::client::stack;
use cantata::config::{Config, LlmConfig, Provider, SandboxMode, agent, host};
use cantata::domain::{authoring, gate, plan, review, run, spec, validation};
use cantata::infra::{image, llm};
use cantata::ipc::journal;
use cantata::{client, ipc, tui};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{assert_json_contains, get_fixture_path, read_fixture};
use crate::support::exit_code::*;

fn reserialize_value<T: Serialize + DeserializeOwned>(value: &Value) -> Value {
    let parsed: T = serde_json::from_str(&value.to_string())
        .unwrap_or_else(|error| panic!("cannot deserialize {value}: {error}"));
    serde_json::to_value(parsed).unwrap()
}

fn reserialize_pod_state(value: &Value) -> Value {
    let data_directory = tempfile::tempdir().unwrap();
    let pod_directory = cantata::infra::kubernetes::PodDirectory::from_worktree(
        data_directory.path(),
        "0".as_ref(),
    );
    let file = data_directory.path().join("pods/0/pod.json");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, value.to_string()).unwrap();
    serde_json::to_value(pod_directory.read_state()).unwrap()
}

/// `values.json` has one value for each variant of each stored type, with no field at its default.
/// A renamed field that `#[serde(default)]` hides on reading is therefore missing on writing.
#[test]
fn every_released_field_survives_round_trip() {
    let types: Map<String, Value> =
        serde_json::from_str(&read_fixture("stored/values.json")).unwrap();
    for (type_name, values) in &types {
        let reserialize = match type_name.as_str() {
            "agent_kind" => reserialize_value::<agent::AgentKind>,
            "agent_profile" => reserialize_value::<agent::AgentProfile>,
            "build_description" => reserialize_value::<image::BuildDescription>,
            "category" => reserialize_value::<spec::Category>,
            "check_discovery" => reserialize_value::<run::CheckDiscovery>,
            "check_result" => reserialize_value::<run::CheckResult>,
            "checklist_state" => reserialize_value::<client::checklist::ChecklistState>,
            "claim_evidence" => reserialize_value::<validation::ClaimEvidence>,
            "claim_kind" => reserialize_value::<validation::ClaimKind>,
            "claim_verdict" => reserialize_value::<validation::ClaimVerdict>,
            "command_result" => reserialize_value::<journal::CommandResult>,
            "concurrency_group" => reserialize_value::<run::ConcurrencyGroup>,
            "document_request" => reserialize_value::<authoring::DocumentRequest>,
            "error_code" => reserialize_value::<ipc::ErrorCode>,
            "event_record" => reserialize_value::<run::EventRecord>,
            "feedback" => reserialize_value::<run::Feedback>,
            "gate_protocol" => reserialize_value::<gate::GateProtocol>,
            "gate_records" => reserialize_value::<gate::GateRecords>,
            "grouping" => reserialize_value::<stack::Grouping>,
            "host_config" => reserialize_value::<host::HostConfig>,
            "inbox_item_kind" => reserialize_value::<run::InboxItemKind>,
            "inbox_subject" => reserialize_value::<run::InboxSubject>,
            "item_condition" => reserialize_value::<gate::ItemCondition>,
            "llm_response" => reserialize_value::<llm::LlmResponse>,
            "plan_format" => reserialize_value::<plan::Format>,
            "pod_state" => reserialize_pod_state,
            "push_log" => reserialize_value::<stack::PushLog>,
            "reduction_kind" => reserialize_value::<review::ReductionKind>,
            "resolution" => reserialize_value::<run::Resolution>,
            "review_state" => reserialize_value::<review::ReviewState>,
            "role" => reserialize_value::<agent::Role>,
            "run_status" => reserialize_value::<run::RunStatus>,
            "sandbox_status" => reserialize_value::<run::SandboxStatus>,
            "settings" => reserialize_value::<run::Settings>,
            "severity" => reserialize_value::<spec::Severity>,
            "slot_state" => reserialize_value::<cantata::infra::git::SlotState>,
            "stage_scope" => reserialize_value::<gate::StageScope>,
            "stall_action" => reserialize_value::<agent::StallAction>,
            "step" => reserialize_value::<run::Step>,
            "stop_cause" => reserialize_value::<run::StopCause>,
            "strategy" => reserialize_value::<plan::Strategy>,
            "system_task" => reserialize_value::<run::SystemTask>,
            "task_failure" => reserialize_value::<run::TaskFailure>,
            "task_status" => reserialize_value::<run::TaskStatus>,
            "transcript_entry" => reserialize_value::<transcript::TranscriptEntry>,
            "unsaved_draft" => reserialize_value::<tui::UnsavedDraft>,
            "user_error" => reserialize_value::<ipc::UserError>,
            "verdict_kind" => reserialize_value::<gate::VerdictKind>,
            "workflow" => reserialize_value::<run::Workflow>,
            "write_policy" => reserialize_value::<gate::WritePolicy>,
            _ => panic!("no Rust type is listed for `{type_name}`"),
        };
        for value in values.as_array().unwrap() {
            assert_json_contains(&reserialize(value), value, type_name);
        }
    }
}

#[test]
fn every_released_config_key_sets_its_value() {
    let source = SourceFile::read_settings(&get_fixture_path("user/config.toml")).unwrap();
    let config = Config::from_sources(Some(&source), None).unwrap();
    let actual = json!({
        "names": [config.agent, config.protocol, config.theme, config.keymap],
        "counts": [config.jobs, config.attempts, config.budget_tokens, config.budget_usd],
        "lists": [config.setup, config.checks, config.cache, config.copy, config.reviewers],
        "supervision": [config.always_asks, config.auto_answer, config.on_stall],
        "agents": config.agents,
        "roles": config.roles,
        "sandbox": config.sandbox_allowlist,
        "container": config.container,
        "host": config.resolve_host("/checkout".as_ref()),
    });
    let expected = json!({
        "names": ["custom", "spir", "released", "released"],
        "counts": [7, 5, 5_000_000, 2.5],
        "lists": [["make setup"], ["make test"], ["build"], [".env"], ["codex"]],
        "supervision": [true, true, "split"],
        "agents": {"custom": {
            "kind": "acp", "command": ["custom-agent", "serve"], "model": "large",
            "args": ["--verbose"], "price": {"input": 1.5, "output": 3.5, "cached": 0.5},
            "fallback": "codex",
        }},
        "roles": {"review": {
            "agent": "claude", "model": "small", "args": ["--quiet"], "skill": "/review",
        }},
        "sandbox": {"writable": ["/tmp"], "readable": ["~/.netrc"], "variables": ["TOKEN_*"]},
        "container": {"image": "dev:1", "engine": "docker"},
        "host": {"kubernetes": {
            "image": "dev:2", "context": "staging", "namespace": "agents", "secret": "keys",
            "files": ["~/.claude"], "pull_secret": "registry", "requests": {"cpu": "2"},
            "limits": {"memory": "4Gi"}, "node_selector": {"pool": "large"}, "idle_seconds": 180,
        }},
    });
    assert_json_contains(&actual, &expected, "config");
    assert_eq!(config.timeout, Some(Duration::from_secs(90)));
    assert_eq!(config.idle_timeout, Some(Duration::from_hours(2)));
    let expected_model = LlmConfig::Provider {
        provider: Provider::Ollama,
        name: "tiny".to_owned(),
        endpoint: Some("http://localhost:9000".to_owned()),
    };
    assert_eq!(config.model, Some(expected_model));

    // These forms are mutually exclusive with the tables of the same name in the fixture.
    let text = "sandbox = 'off'\n[model]\nprovider = 'local'\nfile = '/tiny.gguf'\n";
    let config = Config::from_sources(Some(&SourceFile::new("config.toml", text)), None).unwrap();
    let file = Some("/tiny.gguf".into());
    assert_eq!(config.sandbox, Some(SandboxMode::Off));
    assert_eq!(config.model, Some(LlmConfig::Local { file }));
}

#[test]
fn agent_finding_ids_are_stable() {
    let finding_ids = [
        "gap",
        "ambiguity",
        "duplication",
        "inconsistency",
        "principle-violation",
    ]
    .map(|category| {
        let answer = json!({"findings": [{
            "severity": "HIGH", "category": category, "line": 1,
            "message": "message", "remediation": "remediation",
        }]});
        let findings = spec::parse_findings("Loans expire.", &answer.to_string()).unwrap();
        findings[0].id.clone()
    });
    assert_eq!(
        finding_ids,
        [
            "agent-reading-8eee3e",
            "agent-reading-124dfd",
            "agent-reading-12a0e0",
            "agent-reading-2f7165",
            "agent-reading-bb71e5"
        ]
    );
}

#[test]
fn released_waivers_still_match_their_findings() {
    let project = crate::support::project::Project::new("[]", "", "");
    project.write_file("spec.md", &read_fixture("stored/waived-spec.md"));
    let report = project
        .run_cantata(EXIT_SUCCESS, "analyze spec.md --json")
        .parse_json();
    let expected = serde_json::from_str(&read_fixture("stored/waived-spec.json")).unwrap();
    assert_json_contains(&report, &expected, "analysis");
}
