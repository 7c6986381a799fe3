use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::rules::RULES;
use super::{FactKind, MODEL, detect_profile, is_manifest};

#[derive(Deserialize)]
struct Fixture {
    expected_facts: String,
    files: BTreeMap<String, String>,
    #[serde(default)]
    expected_values: BTreeMap<String, Value>,
}

fn load_fixtures() -> BTreeMap<String, Fixture> {
    serde_yaml::from_str(include_str!("fixtures.yaml")).unwrap()
}

fn create_repository<'a>(files: impl IntoIterator<Item = (&'a str, String)>) -> TempDir {
    let root = TempDir::new().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn check_fixtures(encode: fn(&str) -> String) {
    let mut mismatches = Vec::new();
    for (name, fixture) in load_fixtures() {
        let root = create_repository(
            fixture
                .files
                .iter()
                .map(|(path, text)| (&**path, encode(text))),
        );
        let actual = detect_profile(root.path()).to_json();
        let main_facts = [
            "language",
            "build_system",
            "framework",
            "port",
            "commands/test",
        ]
        .map(|key| match actual.pointer(&format!("/services/0/{key}")) {
            None | Some(Value::Null) => "-".into(),
            Some(Value::String(text)) => text.clone(),
            Some(number) => number.to_string(),
        });
        if main_facts.join(" | ") != fixture.expected_facts {
            mismatches.push(format!("{name}: {}", main_facts.join(" | ")));
        }
        for (pointer, value) in fixture
            .expected_values
            .into_iter()
            .chain([("/notes".into(), json!([]))])
        {
            if actual.pointer(&pointer) != Some(&value) {
                mismatches.push(format!(
                    "{name}: {pointer} is {:?}",
                    actual.pointer(&pointer)
                ));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn every_ecosystem_is_detected() {
    check_fixtures(str::to_owned);
}

#[test]
fn byte_order_mark_and_crlf_do_not_affect_detection() {
    check_fixtures(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
}

#[test]
fn health_endpoint_requires_served_route() {
    let cases: BTreeMap<String, (Value, BTreeMap<String, String>)> =
        serde_yaml::from_str(include_str!("health.yaml")).unwrap();
    let mut mismatches = Vec::new();
    for (name, (endpoint, files)) in cases {
        let root = create_repository(files.iter().map(|(path, text)| (&**path, text.clone())));
        let service = &detect_profile(root.path()).to_json()["services"][0];
        if service.is_null() || service["health_endpoint"] != endpoint {
            mismatches.push(format!("{name}: {}", service["health_endpoint"]));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn every_pattern_compiles() {
    let facts = RULES
        .stacks
        .iter()
        .map(|ecosystem| &ecosystem.facts)
        .chain([&RULES.common]);
    for rule in facts.flat_map(|facts| facts.values().flatten()) {
        for pattern in rule.list_patterns() {
            assert!(!pattern.get_regex().as_str().is_empty());
        }
    }
}

#[test]
fn invalid_manifest_gives_note_and_partial_result() {
    for (manifest, language) in [
        ("Cargo.toml", "Rust"),
        ("package.json", "JavaScript"),
        ("pom.xml", "Java"),
    ] {
        assert!(is_manifest(&format!("a/{manifest}")));
        let profile = detect_profile(create_repository([(manifest, "{[<".into())]).path());
        assert_eq!(profile.to_json()["services"][0]["language"], language);
        assert!(
            profile
                .format_description()
                .contains(&format!("Note: {manifest} is not valid"))
        );
    }
}

#[test]
fn truncated_files_still_give_profile() {
    let mut random = fastrand::Rng::with_seed(7);
    for fixture in load_fixtures().values() {
        let files = fixture.files.iter();
        let root = create_repository(
            files.map(|(path, text)| (&**path, text[..random.usize(..=text.len())].into())),
        );
        assert!(
            detect_profile(root.path())
                .services
                .iter()
                .all(|service| service.build_system.is_some())
        );
    }
}

#[test]
fn llm_queries_for_unknown_repository_omit_secrets() {
    let readme = "Run the tests with `zig build test`.\ntest password: hidden\n".repeat(500);
    let root = create_repository([("README.md", readme), (".env", "test=hidden".into())]);
    let mut profile = detect_profile(root.path());
    let queries = profile.build_queries(root.path(), false);
    assert!(
        queries
            .iter()
            .all(|query| query.prompt.len() < 1300 && !query.prompt.contains("hidden"))
    );
    let query = queries
        .iter()
        .find(|query| query.field == FactKind::Test)
        .unwrap();
    assert!(query.prompt.contains("zig build test"));
    for invalid in [json!(null), json!(3), json!("unknown"), json!("a\nb")] {
        profile.record_answer(query, &json!({ "value": invalid }));
    }
    assert_eq!(profile.services, []);
    profile.record_answer(query, &json!({"value": "zig build test"}));
    assert_eq!(profile.list_final_check_commands(), ["zig build test"]);
    assert_eq!(profile.to_json()["services"][0]["sources"]["test"], MODEL);
    assert_eq!(
        profile.build_queries(root.path(), false).len(),
        queries.len() - 1
    );
}

#[test]
fn fuzz_manifests() {
    for fixture in load_fixtures()
        .values()
        .filter(|fixture| !fixture.files.is_empty())
    {
        let files = fixture.files.iter();
        let root = create_repository(files.map(|(path, text)| (&**path, text.clone())));
        let (path, seed) = fixture
            .files
            .iter()
            .max_by_key(|file| file.1.len())
            .unwrap();
        // Test only every 50th input: each needs a directory scan, and there are many fixtures.
        let mut input_count = 0_u32;
        crate::base::mutation::check_mutations(&[seed.as_str()], |text| {
            input_count += 1;
            if input_count.is_multiple_of(50) {
                fs::write(root.path().join(path), text).unwrap();
                detect_profile(root.path());
            }
        });
    }
}
