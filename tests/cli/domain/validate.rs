//! `validate`, with a script as the reviewer.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::project::{Project, wait_for_output, wait_until};

const PLAN: &str = "
  - {id: a, description: Do a, requirements: [FR-001], checks: [test -s a.txt],
     acceptance_criteria: [There is a file, It names the task]}
success_metrics: {qualitative: [People like it]}
spec: feature.md";

const SPEC: &str = "# Files\n\n## Requirements\n\n- FR-001: A file\n- FR-002: A manual\n\n\
                    ## Acceptance criteria\n\n- The file is short (FR-001)\n";

/// The reviewer outputs `$SIDE/answer`. If the flag `hold` is set, the reviewer first waits for the
/// flag `go`.
const AGENT: &str = r#"
if [ $ROLE = review ]; then
  echo $$ > "$SIDE/pid"; set_flag reading; ! is_flag_set hold || wait_for_flag go
  echo modified > shared.txt
  cp "$SIDE/answer" "$CANTATA_OUTPUT_FILE"
else
  echo $T > $T.txt; ! is_flag_set rewrite || echo 'Anything goes' > AGENTS.md
fi"#;

fn create_project(answer: Value) -> Project {
    let project = Project::new(PLAN, AGENT, "true");
    project.write_file("feature.md", SPEC);
    set_reviewer_answer(&project, &answer.to_string());
    project
}

fn set_reviewer_answer(project: &Project, answer: &str) {
    project.write_file("../side/answer", answer);
}

fn create_accurate_answer() -> Value {
    json!({"claims": [
        {"id": "C1", "verdict": "pass", "command": "test -s a.txt"},
        {"id": "C2", "verdict": "pass", "file": "a.txt", "line": 1, "reason": "It says a"},
        {"id": "C3", "verdict": "pass", "file": "a.txt", "line": 1},
        {"id": "C4", "verdict": "unverified", "reason": "Only people can say"},
    ]})
}

fn create_failing_answer() -> Value {
    json!({"claims": [{"id": "C2", "verdict": "fail", "file": "a.txt", "line": 1, "reason": "Too terse"}]})
}

/// Formats each claim as `VERDICT/KIND`, where `KIND` is the kind of its first evidence.
fn format_verdicts(report: &Value) -> String {
    let format_claim = |claim: &Value| {
        let kind = claim["evidence"][0]["kind"].as_str().unwrap_or("none");
        format!("{}/{kind}", claim["verdict"].as_str().unwrap())
    };
    Vec::from_iter(
        report["claims"]
            .as_array()
            .unwrap()
            .iter()
            .map(format_claim),
    )
    .join(" ")
}

const ACCURATE_VERDICTS: &str = "pass/command pass/reading pass/reading unverified/none";
const UNVERIFIED_VERDICTS: &str = "unverified/none unverified/none unverified/none unverified/none";

#[test]
fn report_distinguishes_evidence_kinds_and_works_after_accept() {
    let project = create_project(create_accurate_answer());
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_FAILURE, "validate --last")
        .assert_output_contains("not been validated");
    project
        .run_cantata(EXIT_SUCCESS, "validate -o ../side/report.txt")
        .assert_output_contains("3 of 4 claims pass (75%), 1 by a command and 2 by a reading")
        .assert_output_contains("we ran the check: $ test -s a.txt")
        .assert_output_contains("a reviewer read: a.txt:1")
        .assert_output_contains("Only people can say")
        .assert_output_contains("! FR-002  A manual");
    assert!(project.read_side_file("report.txt").contains("Next steps"));
    assert_eq!(project.run_git("show cantata/feature:shared.txt"), "one");
    project
        .run_cantata(EXIT_FAILURE, "validate -o shared.txt")
        .assert_output_contains("exists already");

    project.run_cantata(EXIT_SUCCESS, "accept");
    let report = project
        .run_cantata(EXIT_SUCCESS, "validate --json -o ../side/report.txt")
        .parse_json();
    assert_eq!(format_verdicts(&report), ACCURATE_VERDICTS);
    assert_eq!(report["commit"], project.run_git("rev-parse HEAD"));
    assert_eq!(report["claims"][2]["requirements"], json!(["FR-001"]));
    assert_eq!(project.get_status()["state"], "accepted");
}

#[test]
fn false_reviewer_evidence_leaves_claims_unverified() {
    let project = create_project(json!({"claims": [
        {"id": "C1", "verdict": "pass", "file": "gone.txt", "line": 1},
        {"id": "C2", "verdict": "pass", "file": "a.txt", "line": 2},
        {"id": "C3", "verdict": "pass", "command": "touch $SIDE/ran", "reason": "I ran it"},
        {"id": "C4", "verdict": "pass", "command": "$SIDE/check"},
    ]}));
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let result = project.run_cantata(EXIT_SUCCESS, "validate --json");
    assert_eq!(format_verdicts(&result.parse_json()), UNVERIFIED_VERDICTS);
    result
        .assert_output_contains("gone.txt, which the commit lacks")
        .assert_output_contains("past the file's end")
        .assert_output_contains("not run without a sandbox")
        .assert_output_contains("proves no claim alone");
    assert!(!project.side_directory.join("ran").exists());

    set_reviewer_answer(&project, "I ran everything, and it all passes!");
    let result = project.run_cantata(EXIT_SUCCESS, "validate --json");
    assert_eq!(
        format_verdicts(&result.assert_output_contains("not the JSON").parse_json()),
        UNVERIFIED_VERDICTS
    );
}

#[cfg(target_os = "linux")]
#[test]
fn sandboxed_reviewer_commands_override_reviewer_verdict() {
    let project = create_project(json!({"claims": [
        {"id": "C1", "verdict": "pass", "command": "grep -q one shared.txt"},
        {"id": "C2", "verdict": "pass", "command": "echo nope; false", "file": "a.txt", "line": 1},
    ]}));
    project.write_user_file("config.toml", "sandbox = 'auto'");
    std::fs::create_dir(project.side_directory.join("bin")).unwrap();
    project.write_script(
        &project.side_directory.join("bin/bwrap"),
        "echo no namespaces >&2; exit 1",
    );
    project
        .run_cantata(EXIT_FAILURE, "validate --plan feature.plan.yaml")
        .assert_output_contains("--no-sandbox");
    project.run_cantata(EXIT_ERROR, "status");

    let passthrough_script = r#"while [ "$1" != -- ]; do shift; done; shift; exec "$@""#;
    project.write_script(
        &project.side_directory.join("bin/bwrap"),
        passthrough_script,
    );
    project.write_script(
        &project.side_directory.join("bin/setsid"),
        r#"shift; exec "$@""#,
    );
    let output = project.run_cantata(EXIT_FAILURE, "run feature.plan.yaml --validate --json");
    let final_status: Value = serde_json::from_str(output.stdout.lines().last().unwrap()).unwrap();
    let report = &final_status["validation"];
    assert!(
        format_verdicts(report).starts_with("pass/command fail/command"),
        "{report}"
    );
    let evidence = &report["claims"][1]["evidence"][0];
    assert_eq!(evidence["proposed"], true);
    assert!(evidence["failure"].as_str().unwrap().contains("nope"));
}

#[test]
fn failed_claim_becomes_task_and_result_is_revalidated() {
    let project = create_project(create_failing_answer());
    project
        .run_cantata(EXIT_FAILURE, "run feature.plan.yaml --validate")
        .assert_output_contains("✗ It names the task")
        .assert_output_contains("--last --fix");
    set_reviewer_answer(&project, &create_accurate_answer().to_string());
    project.set_flag("hold");
    let added_task_ids = project
        .run_cantata(EXIT_FAILURE, "validate --last --fix --json")
        .parse_json()["added"]
        .clone();
    let id = added_task_ids[0].as_str().unwrap();
    project.wait_for_states("landed landed");
    assert!(
        project
            .read_side_file(&format!("prompt-{id}-implement"))
            .contains("Too terse")
    );
    assert_eq!(project.get_status()["state"], "running");
    project
        .run_cantata(EXIT_FAILURE, "validate --last")
        .assert_output_contains("out of date");
    project
        .run_cantata(EXIT_FAILURE, "validate --last --fix")
        .assert_output_contains("refused");
    project.set_flag("go");
    project
        .run_cantata(EXIT_SUCCESS, "run --resume")
        .assert_output_contains("3 of 4 claims pass");
}

#[test]
fn principles_are_read_from_base_commit() {
    let create_violation = |line| json!({"principle_file": "AGENTS.md", "principle_line": line, "file": "a.txt", "line": 1, "reason": "Terse"});
    let project = create_project(json!({"breaches": [create_violation(2), create_violation(9)]}));
    project.write_file("AGENTS.md", "# Rules\nWrite whole sentences\n");
    project.commit_all_changes();
    project.set_flag("rewrite");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_FAILURE, "validate")
        .assert_output_contains("✗ AGENTS.md:2  Write whole sentences")
        .assert_output_contains("A violation is unverified");
    let prompt = project.read_side_file("prompt--review");
    assert!(prompt.contains("2\tWrite whole sentences") && !prompt.contains("Anything goes"));
}

#[test]
fn standalone_validation_uses_head_and_leaves_no_state() {
    let project = create_project(create_accurate_answer());
    project.write_file("a.txt", "a\n");
    let arguments = "validate --plan feature.plan.yaml --json";
    let result = project.run_cantata(EXIT_FAILURE, arguments);
    assert!(format_verdicts(&result.parse_json()).starts_with("fail/command unverified/none"));
    result.assert_output_contains("uncommitted edits to 1 file: a.txt");

    project.commit_all_changes();
    assert_eq!(
        format_verdicts(&project.run_cantata(EXIT_SUCCESS, arguments).parse_json()),
        ACCURATE_VERDICTS
    );
    project
        .run_cantata(EXIT_ERROR, "status")
        .assert_output_contains("no run yet");
    assert_eq!(project.run_git("branch --list cantata/*"), "");
    assert_eq!(project.run_git("status --porcelain"), "");

    let result = project.run_cantata(EXIT_SUCCESS, &format!("{arguments} --agent nobody"));
    assert_eq!(
        format_verdicts(
            &result
                .assert_output_contains("no agent `nobody`")
                .parse_json()
        ),
        UNVERIFIED_VERDICTS
    );
    assert_eq!(result.parse_json()["checks"][1]["command"], "test -s a.txt");
    assert_eq!(result.parse_json()["uncovered"][0]["id"], "FR-002");

    project.write_config("budget_usd = 5");
    let result = project.run_cantata(EXIT_SUCCESS, arguments);
    assert_eq!(
        format_verdicts(
            &result
                .assert_output_contains("budget cannot limit")
                .parse_json()
        ),
        UNVERIFIED_VERDICTS
    );

    project.write_config("setup = ['echo unplugged; false']");
    project
        .run_cantata(EXIT_FAILURE, arguments)
        .assert_output_contains("unplugged");
}

#[test]
fn large_plan_is_validated_in_concurrent_batches() {
    let tasks = (0..30).map(|index| format!("{{id: t{index}, description: Do {}}}", index.min(28)));
    let reviewer = r#"
        if grep -q '^C1 ' "$CANTATA_PROMPT_FILE"; then set_flag first; wait_for_flag second; else set_flag second; wait_for_flag first; fi
        claims=$(sed -n 's/^\(C[0-9]*\) .*/{"id": "\1", "verdict": "pass", "file": "shared.txt", "line": 1},/p' "$CANTATA_PROMPT_FILE")
        echo "{\"claims\": [$claims {}]}" > "$CANTATA_OUTPUT_FILE""#;
    let plan = format!("[{}]", Vec::from_iter(tasks).join(", "));
    let project = Project::new(&plan, reviewer, "true");
    project
        .run_cantata(EXIT_SUCCESS, "validate --plan feature.plan.yaml")
        .assert_output_contains("30 of 30 claims pass")
        .assert_output_contains("t28 and t29 ask for the same");
    assert_eq!(project.read_script_log().len(), 2);
}

#[test]
fn validation_does_not_block_accept_and_ends_on_stop_or_interrupt() {
    let project = create_project(create_accurate_answer());
    project.set_flag("hold");
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --validate --detach");
    project.wait_for_flag("reading");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert!(project.is_process_running("pid"));
    project.run_cantata(EXIT_SUCCESS, "stop");
    assert!(!project.is_process_running("pid"));

    std::fs::remove_file(project.side_directory.join("reading")).unwrap();
    let validate_process = project.spawn_cantata("validate");
    project.wait_for_flag("reading");
    kill(Pid::from_raw(validate_process.id() as i32), Signal::SIGINT).unwrap();
    wait_for_output(validate_process).assert_exit_code(EXIT_INTERRUPTED);
    wait_until("the reviewer to exit", || {
        !project.is_process_running("pid")
    });
    project.set_flag("go");
    assert_eq!(
        format_verdicts(
            &project
                .run_cantata(EXIT_SUCCESS, "validate --json")
                .parse_json()
        ),
        ACCURATE_VERDICTS
    );
}
