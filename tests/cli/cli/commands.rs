//! Output, exit codes and the auxiliary commands.

use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::project::*;

#[test]
fn invalid_plan_is_rejected_with_line_number_before_run_starts() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let format_task = |id: &str, extra_fields: &str| {
        format!("  - id: {id}\n    description: x\n    {extra_fields}\n")
    };
    let plans = [
        (
            format_task("a", "dependencies: [b]") + &format_task("b", "dependencies: [a]"),
            "cycle",
        ),
        (format_task("a", "dependencies: [nope]"), "yaml:4"),
        (format_task("a", "") + &format_task("a", ""), "yaml:5"),
        (format_task("a", "dependancies: []"), "`dependencies`"),
        (String::new(), "no tasks"),
    ];
    for (tasks, expected_error) in plans {
        project.write_file("feature.plan.yaml", &format!("tasks:\n{tasks}"));
        project
            .run_plan_with_expected_code(EXIT_ERROR)
            .assert_output_contains(expected_error);
        let error = project
            .run_cantata(EXIT_ERROR, "plan feature.plan.yaml --json")
            .parse_json();
        assert!(
            error["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with("feature.plan.yaml:"),
            "{error}"
        );
    }
    assert!(!project.repo.join(".git/cantata").exists());
}

#[test]
fn plan_command_prints_graph_and_starts_no_agent() {
    let project = Project::new(TWO_TASK_CHAIN, WRITE_TASK_FILE, "true");
    project
        .run_cantata(EXIT_SUCCESS, "plan feature.plan.yaml")
        .assert_output_contains("a → b");
    let plan = project
        .run_cantata(EXIT_SUCCESS, "plan --plan feature.plan.yaml --json")
        .parse_json();
    assert_eq!(
        (&plan["format"], &plan["tasks"][1]["dependencies"]),
        (&json!("cantata"), &json!(["a"]))
    );
    assert!(project.read_script_log().is_empty());
}

#[test]
fn run_json_prints_journal_events_and_final_status() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let result = project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --json");
    let events: Vec<Value> = result
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let commit = project.run_git("rev-parse cantata/feature");
    assert!(
        events
            .iter()
            .any(|event| event["event"] == "landed" && event["commit"] == commit)
    );
    assert_eq!(
        (&events[0]["event"], result.stderr.as_str()),
        (&json!("run_started"), "")
    );
    let status = events.last().unwrap();
    let expected = json!({"run": "feature", "state": "finished", "branch": "cantata/feature", "cost_usd": null, "inbox": []});
    for (key, value) in expected.as_object().unwrap().iter() {
        assert_eq!(&status[key], value);
    }
    assert_eq!(
        (&status["tasks"][0]["commit"], &status["tasks"][0]["state"]),
        (&json!(commit), &json!("landed"))
    );
}

#[test]
fn errors_include_hints() {
    let project = Project::new(TWO_TASK_CHAIN, WRITE_TASK_FILE, "true");
    project
        .run_cantata(EXIT_ERROR, "status")
        .assert_output_contains("cantata run PLAN");
    project
        .run_cantata(EXIT_ERROR, "run feature.plan.yaml --agent nobody")
        .assert_output_contains("opencode, script");
    assert_eq!(
        project
            .run_cantata(EXIT_ERROR, "run --jobs 0 --json")
            .parse_json()["error"]["code"],
        "bad-input"
    );
    project
        .run_cantata(EXIT_ERROR, "status --cwd ..")
        .assert_output_contains("not inside a git checkout");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_ERROR, "logs nope")
        .assert_output_contains("no task `nope`");
    project
        .run_cantata(EXIT_ERROR, "approve 9")
        .assert_output_contains("cantata inbox");
    project
        .run_cantata(EXIT_ERROR, "status other")
        .assert_output_contains("the newest are feature");
    project.run_git("switch -q --orphan empty");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("no commit");
}

#[test]
fn pause_finishes_current_turn_and_starts_no_other() {
    let project = Project::new(
        TWO_TASK_CHAIN,
        "set_flag $T; wait_for_flag go; echo $T > $T.txt",
        "true",
    );
    project.start_detached_run();
    project.wait_for_flag("a");
    project.run_cantata(EXIT_SUCCESS, "pause");
    project.run_cantata(EXIT_SUCCESS, "add more");
    project.set_flag("go");
    wait_until("the engine to exit", || {
        project.get_status()["engine_pid"].is_null()
    });
    assert_eq!(
        (
            project.get_status()["state"].as_str(),
            project.get_task_states().as_str()
        ),
        (Some("paused"), "landed waiting waiting")
    );
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}

#[test]
fn add_reopens_finished_run_and_retry_reopens_failed_run() {
    let project = Project::new(
        ONE_TASK,
        "echo $T > $T.txt; [ $T = a ] || { echo grumble; is_flag_set go; }",
        "true",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_SUCCESS, "add 'Write more' --after a")
        .assert_output_contains("write-more");
    project
        .run_cantata(EXIT_FAILURE, "run --resume")
        .assert_output_contains("grumble");
    project
        .run_cantata(EXIT_SUCCESS, "logs write-more")
        .assert_output_contains("grumble");
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "retry write-more");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.list_landed_files(), "a.txt write-more.txt");
}

#[test]
fn demo_completes_with_one_repair_and_one_conflict() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let demo_output = project.run_cantata(EXIT_SUCCESS, "demo ../sample");
    demo_output
        .assert_output_contains("scripted")
        .assert_output_contains("approves the spec")
        .assert_output_contains("approves the plan");
    assert_eq!(
        ["failed", "merge conflict"].map(|failure| demo_output.stderr.matches(failure).count()),
        [1, 1]
    );
    project.run_cantata(EXIT_SUCCESS, "accept --cwd ../sample");
    assert!(
        project
            .read_file("../sample/specs/track-progress-in-jot.md")
            .contains("FR-006")
    );
    assert!(project.read_file("../sample/README.md").contains("tour.sh"));
    let test_output = project
        .create_command("sh")
        .arg("test.sh")
        .current_dir(project.repo.join("../sample"))
        .output();
    CommandOutput::from(test_output.unwrap())
        .assert_exit_code(EXIT_SUCCESS)
        .assert_output_contains("tour");
}

#[test]
fn doctor_reports_installed_programs_and_fixes() {
    let project = Project::new(ONE_TASK, "log_line ran", "true");
    let bin_directory = project.side_directory.join("bin");
    std::fs::create_dir(&bin_directory).unwrap();
    let git_path = project.run_git("--exec-path") + "/git";
    std::os::unix::fs::symlink(git_path, bin_directory.join("git")).unwrap();
    project.write_script(&bin_directory.join("claude"), "echo '1.0.9 (Claude Code)'");
    project.write_script(&bin_directory.join("codex"), "echo 'codex-cli 0.1000.0'");
    let run_doctor = |expected_code| {
        let mut command = project.create_command(CANTATA_BINARY);
        let output = command
            .args(["doctor", "--json"])
            .env("PATH", &bin_directory)
            .output();
        let findings = CommandOutput::from(output.unwrap())
            .assert_exit_code(expected_code)
            .parse_json()["findings"]
            .clone();
        let labels = findings
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| format!("{} {}", finding["name"], finding["state"]));
        (
            labels.collect::<Vec<_>>().join(", ").replace('"', ""),
            findings.to_string(),
        )
    };
    let expected = "git ok, repository ok, config ok, sandbox warning, claude warning, codex ok, \
                    gemini absent, opencode absent, aider absent, script ok, gh absent";
    assert_eq!(run_doctor(EXIT_SUCCESS).0, expected);
    project.write_config("roles.review = 'gemini'");
    let (states, findings_json) = run_doctor(EXIT_FAILURE);
    assert!(
        states.contains("gemini problem")
            && findings_json.contains("npm install -g @google/gemini-cli")
    );
    assert!(
        project.read_script_log().is_empty(),
        "a configured command was run"
    );
}
