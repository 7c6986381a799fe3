//! Detected checks are those that the repository's CI requires.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use cantata::infra::detect::{detect_profile, reports_no_tests};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::project::{CANTATA_BINARY, Project, TWO_TASK_CHAIN};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Repository {
    steps: Option<Value>,
    files: BTreeMap<String, String>,
    setup: Option<Vec<String>>,
    checks: Vec<String>,
}

fn read_repositories() -> BTreeMap<String, Repository> {
    let mut repositories: BTreeMap<String, Repository> =
        serde_yaml::from_str(include_str!("ci_checks/repositories.yaml")).unwrap();
    for repository in repositories.values_mut() {
        let workflow = repository.steps.as_ref().map(format_workflow);
        repository
            .files
            .extend(workflow.map(|text| (".github/workflows/ci.yml".into(), text)));
    }
    repositories
}

fn format_workflow(steps: &Value) -> String {
    let job = json!({"runs-on": "ubuntu-latest", "steps": steps});
    serde_yaml::to_string(&json!({"on": "push", "jobs": {"main": job}})).unwrap()
}

fn write_files(root: &Path, files: &BTreeMap<String, String>) {
    for (path, text) in files {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

#[test]
fn detected_checks_match_ci_steps() {
    let mut mismatches = Vec::new();
    for (name, repository) in read_repositories() {
        let root = tempfile::tempdir().unwrap();
        write_files(root.path(), &repository.files);
        let mut command = std::process::Command::new(CANTATA_BINARY);
        let output = command
            .args(["detect", "--json"])
            .arg(root.path())
            .output()
            .unwrap();
        let profile: Value = serde_json::from_slice(&output.stdout).unwrap();
        let checks = profile["checks"].as_array().unwrap().iter().map(|check| {
            let marker = if check["optional"] == true { "?" } else { "" };
            format!("{marker}{}", check["command"].as_str().unwrap())
        });
        let checks: Vec<_> = checks.collect();
        if checks != repository.checks {
            mismatches.push(format!("{name}: {checks:#?}"));
        }
        if repository
            .setup
            .is_some_and(|setup| json!(setup) != profile["setup"])
        {
            mismatches.push(format!("{name}: {:#}", profile["setup"]));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn corrupt_files_never_produce_unsafe_or_unresolved_command() {
    const INSERTIONS: [&str; 12] = [
        "", "\n", "{", "}", "$", "(", "'", "\"", "主", ":", "\\", "\t",
    ];
    let mut random = fastrand::Rng::with_seed(15);
    for repository in read_repositories().values() {
        let root = tempfile::tempdir().unwrap();
        for _ in 0..20 {
            let mut files = repository.files.clone();
            let text = random.choice(files.values_mut()).unwrap();
            let start = random.usize(..=text.len());
            let end = (start + random.usize(..3)).min(text.len());
            text.replace_range(start..end, random.choice(INSERTIONS).unwrap());
            write_files(root.path(), &files);
            for command in detect_profile(root.path()).list_final_check_commands() {
                let forbidden_fragments =
                    ["npm publish", "git push", "twine upload", "\u{1}", "\u{2}"];
                assert!(
                    !forbidden_fragments
                        .iter()
                        .any(|fragment| command.contains(fragment)),
                    "{command} from {files:?}"
                );
            }
        }
    }
}

#[test]
fn mutually_recursive_scripts_are_skipped() {
    let root = tempfile::tempdir().unwrap();
    let scripts = json!({"lint": "npm run check && npm run check", "check": "npm run lint && npm run lint", "test": "mocha"});
    let files = [
        (
            "package.json".into(),
            json!({ "scripts": scripts }).to_string(),
        ),
        (
            ".github/workflows/ci.yml".into(),
            format_workflow(&json!([{"run": "npm run lint && npm test"}])),
        ),
    ];
    write_files(root.path(), &files.into());
    assert_eq!(
        detect_profile(root.path()).list_final_check_commands(),
        ["npm test"]
    );
}

#[test]
fn task_failing_only_ci_lint_step_is_rejected() {
    let agent = "echo $T > $T.txt; [ $T = a ] || echo debugger >> source.txt";
    let project = Project::new(TWO_TASK_CHAIN, agent, "true");
    project.remove_configured_checks();
    let steps = json!([{"run": "sh build.sh"}, {"run": "sh test.sh"}, {"run": "sh lint.sh"}]);
    project.write_file(".github/workflows/ci.yml", &format_workflow(&steps));
    project.write_file(".gitignore", "output.txt\n");
    project.write_file("source.txt", "code\n");
    project.write_file("build.sh", "cp source.txt output.txt\n");
    project.write_file("test.sh", "grep -q code output.txt\n");
    project.write_file("lint.sh", "! grep -q debugger source.txt\n");
    project.commit_all_changes();
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("sh lint.sh");
    assert_eq!(project.get_task("a")["state"], "landed");
    assert_eq!(project.get_task("b")["state"], "failed");
}

/// For each runner, its output with no test and its output with tests.
const RUNNER_OUTPUTS: [(&str, &str); 14] = [
    (
        "running 0 tests\n\ntest result: \x1b[32mok\x1b[0m. 0 passed; 0 failed; 0 ignored",
        "running 2 tests\ntest result: ok. 2 passed; 0 failed; 0 ignored",
    ),
    (
        "     Summary [   0.001s] 0 tests run: 0 passed, 0 skipped",
        "     Summary [   0.101s] 10 tests run: 10 passed, 0 skipped",
    ),
    ("?   \tm/a\t[no test files]", "ok  \tm/b\t(cached)"),
    (
        "testing: warning: no tests to run\nPASS\nok  \tm/a\t0.002s [no tests to run]",
        "ok  \tm/b\t0.002s",
    ),
    (
        "No tests were found!!!",
        "100% tests passed, 0 tests failed out of 3",
    ),
    ("Ran 0 tests in 0.000s\n\nOK", "Ran 1 test in 0.000s\n\nOK"),
    (
        "\x1b[33m=== 2 skipped in 0.01s ===\x1b[0m",
        "=== \x1b[1m1 passed\x1b[0m, 2 skipped in 0.01s ===",
    ),
    (
        "No tests found, exiting with code 0",
        "Tests:       4 passed, 4 total",
    ),
    ("ℹ tests 0\r\nℹ pass 0\r\n", "ℹ tests 3\nℹ pass 3"),
    ("  0 passing (1ms)", "  10 passing (1ms)"),
    (
        "[INFO] No tests to run.",
        "[INFO] Tests run: 7, Failures: 0, Errors: 0",
    ),
    ("> Task :app:test NO-SOURCE", "> Task :core:test"),
    ("0 examples, 0 failures", "20 examples, 0 failures"),
    ("No tests executed!", "OK (3 tests, 5 assertions)"),
];

#[test]
fn output_reports_no_tests_only_if_no_runner_executed_tests() {
    for (empty_output, _) in RUNNER_OUTPUTS {
        assert!(reports_no_tests(empty_output), "{empty_output}");
        for (_, output) in RUNNER_OUTPUTS {
            let combined = format!("{empty_output}\n{output}\n{empty_output}");
            assert!(!reports_no_tests(&combined), "{combined}");
        }
    }
    assert!(!reports_no_tests(""));
    assert!(!reports_no_tests("output of an unknown runner"));
}
