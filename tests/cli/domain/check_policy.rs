//! Which checks a task must pass, and when a failed check consumes an attempt.

use crate::support::exit_code::*;
use crate::support::project::*;

const THREE_TASKS: &str =
    "[{id: a, description: x}, {id: b, description: x}, {id: c, description: x}]";
/// A check that fails if another instance of it is running.
const EXCLUSIVE_CHECK: &str = r#"mkdir "$SIDE/lock" || { set_flag overlapped; exit 1; }
    trap 'rmdir "$SIDE/lock"' EXIT; trap 'exit 1' TERM; sleep 0.2"#;

fn find_inbox_item_id(project: &Project, text: &str) -> String {
    let inbox = project
        .run_cantata(EXIT_SUCCESS, "inbox --json")
        .parse_json();
    let mut items = inbox["inbox"].as_array().unwrap().iter();
    let item = items.find(|item| item["text"].as_str().unwrap().contains(text));
    item.expect(text)["id"].as_str().unwrap().to_owned()
}

#[test]
fn check_edits_land_and_are_rechecked() {
    let check = "log_line $(cat shared.txt); sed -i.tmp s/messy/tidy/ shared.txt; touch byproduct";
    let project = Project::new(ONE_TASK, "echo messy > shared.txt; echo a > a.txt", check);
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("edits that its checks made to shared.txt");
    assert_eq!(project.read_script_log(), ["a implement", "messy", "tidy"]);
    assert_eq!(project.run_git("show cantata/feature:shared.txt"), "tidy");
    assert_eq!(project.list_landed_files(), "a.txt");
}

#[test]
fn check_edit_reverted_by_later_check_is_detected() {
    let project = Project::new(ONE_TASK, "echo bad > shared.txt", "true");
    let checks = "--check 'echo good > shared.txt' --check 'grep good shared.txt' \
                  --check 'git checkout -q shared.txt'";
    project.run_cantata(EXIT_SUCCESS, &format!("run feature.plan.yaml {checks}"));
    assert_eq!(project.run_git("show cantata/feature:shared.txt"), "good");
}

#[test]
fn check_that_edits_on_every_run_fails() {
    let project = Project::new(
        ONE_TASK,
        WRITE_TASK_FILE,
        "test ! -e a.txt || echo more >> shared.txt",
    );
    project.write_config("attempts = 1");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("each time that it runs: shared.txt");
    assert_eq!(project.get_task_states(), "failed");
}

#[test]
fn conflicting_hook_and_check_edits_fail_task() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "echo check > a.txt");
    project.write_config("attempts = 1");
    let hook = "echo hook > a.txt; git add a.txt";
    project.write_script(&project.repo.join(".git/hooks/pre-commit"), hook);
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("a commit hook changes the result again");
}

#[test]
fn edits_to_speculative_parent_are_excluded_from_next_task() {
    let agent = "test $T = a || wait_for_flag a-checking; echo messy > $T.txt";
    let check = "test -e a.txt && { set_flag a-checking; test -e b.txt && set_flag both || wait_for_flag both; }
        for file in ?.txt; do echo tidy > $file; done; test $T = b";
    let project = Project::new(TWO_TASKS, agent, check);
    project.write_config("attempts = 1");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(project.get_task_states(), "failed landed");
    assert_eq!(project.list_landed_files(), "b.txt");
    assert_eq!(project.run_git("show cantata/feature:b.txt"), "tidy");
}

#[test]
fn landed_check_applies_until_user_retires_it() {
    let tasks = "[{id: a, description: x, checks: ['grep a shared.txt']}, \
                 {id: b, description: x, dependencies: [a]}]";
    let project = Project::new(tasks, "echo $T > shared.txt", "true");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("a check of the landed task a");
    assert_eq!(project.run_git("show cantata/feature:shared.txt"), "a");
    let turn_count = project.read_script_log().len();
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("approve {}", find_inbox_item_id(&project, "obsolete")),
    );
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.run_git("show cantata/feature:shared.txt"), "b");
    assert_eq!(project.read_script_log().len(), turn_count);
}

#[test]
fn unrelated_task_check_applies_to_later_queued_task() {
    let tasks = "[{id: a, description: x, checks: ['test ! -e b.txt']}, {id: b, description: x}]";
    let agent = "test $T = a || wait_for_flag checking; echo $T > $T.txt";
    let check = "set_flag checking; test -e b.txt && set_flag both || wait_for_flag both";
    let project = Project::new(tasks, agent, check);
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(project.get_task_states(), "landed failed");
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("deny {}", find_inbox_item_id(&project, "obsolete")),
    );
    project.get_inbox_item_id("failure");
}

#[test]
fn added_check_applies_to_landed_work_with_no_wait() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_FAILURE, "run --resume --check 'test ! -e a.txt'")
        .assert_output_contains("With the run's new checks");
    for command in ["accept", "accept --no-wait"] {
        project
            .run_cantata(EXIT_FAILURE, command)
            .assert_output_contains("added after it landed");
    }
    project.run_cantata(EXIT_SUCCESS, "run --resume --check 'test -e a.txt'");
    project.run_cantata(EXIT_SUCCESS, "accept");
}

#[test]
fn flaky_check_consumes_no_turn_and_is_reported() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "! is_first_call failure");
    project.write_config("attempts = 1");
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("is flaky");
    assert_eq!(project.read_script_log(), ["a implement"]);
    assert_eq!(project.get_task("a")["flaky_checks"][0], "$SIDE/check");
    project
        .run_cantata(EXIT_SUCCESS, "review --task a")
        .assert_output_contains("flaky: $SIDE/check");
    let note = project.run_git("notes --ref cantata show cantata/feature");
    assert!(note.contains("Check was flaky"), "{note}");
}

#[test]
fn unchanged_tree_does_not_pass_by_repetition() {
    let check =
        "test -e a.txt || exit 0; log_line check; ! is_first_call first && ! is_first_call second";
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, check);
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(project.count_script_log_lines("check"), 2);
    project.run_cantata(EXIT_SUCCESS, "retry a --as-is");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}

#[test]
fn mutually_interfering_checks_pass_when_serialized() {
    let project = Project::new(THREE_TASKS, WRITE_TASK_FILE, EXCLUSIVE_CHECK);
    project.write_config("attempts = 1");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.read_script_log().len(), 3);
}

#[test]
fn check_jobs_limits_checks_and_worktrees_in_replay() {
    let project = Project::new(THREE_TASKS, WRITE_TASK_FILE, EXCLUSIVE_CHECK);
    project.write_config("check_jobs = 1");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    project.write_file("mine.txt", "mine\n");
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert!(!project.side_directory.join("overlapped").exists());
    assert_eq!(project.run_git("worktree list").lines().count(), 2);
}

#[test]
fn baseline_runs_preceding_checks_too() {
    let agent = "test $ROLE = repair && echo one more > shared.txt || echo bad > shared.txt";
    let project = Project::new(ONE_TASK, agent, "true");
    let checks = "--check 'cp shared.txt ignored-out' --check 'grep one ignored-out'";
    project.run_cantata(EXIT_SUCCESS, &format!("run feature.plan.yaml {checks}"));
    assert_eq!(project.read_script_log(), ["a implement", "a repair"]);
}

#[test]
fn command_failing_on_base_can_be_replaced_from_inbox() {
    let project = Project::new(TWO_TASK_CHAIN, WRITE_TASK_FILE, "false");
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("replace the command");
    let item = project.get_inbox_item_id("question");
    project.run_cantata(EXIT_SUCCESS, &format!("answer {item} 'test -e a.txt'"));
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.count_script_log_lines("a repair"), 0);
    let note = project.run_git("notes --ref cantata show cantata/feature");
    assert!(note.contains("Check passed: test -e a.txt"), "{note}");
}

#[test]
fn baseline_runs_after_last_attempt() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "false");
    project.write_config("attempts = 1");
    project.run_plan_with_expected_code(EXIT_WAITING);
    let item = find_inbox_item_id(&project, "already fail");
    project.run_cantata(EXIT_SUCCESS, &format!("answer {item} true"));
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.read_script_log(), ["a implement"]);
}

#[test]
fn check_that_finds_no_tests_fails() {
    let check =
        "test -e shared.txt && echo 'Ran 2 tests in 0.001s' || echo 'Ran 0 tests in 0.000s'";
    let project = Project::new(ONE_TASK, "rm -f shared.txt", check);
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("found no tests");
    assert_eq!(project.get_task_states(), "failed");
}

#[test]
fn rejected_diff_needs_new_approval() {
    let project = Project::new(
        "[{id: a, description: x, gate: true}]",
        WRITE_TASK_FILE,
        "true",
    );
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "reject --task a");
    project.run_cantata(EXIT_SUCCESS, "retry a --as-is");
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert_eq!(project.get_task_states(), "needs-you");
}

#[test]
fn config_reload_keeps_flags_and_applies_edited_keys() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let reload_config = |config: &str| {
        project.write_config(config);
        project.run_cantata(EXIT_SUCCESS, "run --resume --reload-config");
        let journal = project.read_file(".git/cantata/runs/feature/journal.jsonl");
        let line = journal
            .lines()
            .rfind(|line| line.contains("settings_changed"));
        let event: serde_json::Value = serde_json::from_str(line.unwrap()).unwrap();
        let settings = &event["settings"];
        format!("{} {}", settings["jobs"], settings["stand_in"])
    };
    project.write_config("jobs = 2\nstand_in = true");
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 7");
    assert_eq!(reload_config("jobs = 2"), "7 false");
    assert_eq!(reload_config("stand_in = true"), "7 true");
    assert_eq!(reload_config("jobs = 3\nstand_in = false"), "3 false");
    assert_eq!(reload_config(""), "4 false");
}
