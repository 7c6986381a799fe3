//! A task completes only after its checks pass.

use crate::support::exit_code::*;
use crate::support::project::*;

#[test]
fn empty_diff_is_retried_once_then_escalated() {
    let project = Project::new(
        TWO_TASK_CHAIN,
        "echo 'All done! <promise>COMPLETE</promise>'",
        "true",
    );
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("the task changed nothing")
        .assert_output_contains("cantata retry a");
    assert_eq!(project.read_script_log(), ["a implement", "a repair"]);
    assert!(
        project
            .read_side_file("prompt-a-repair")
            .contains("changed nothing")
    );
    assert_eq!(project.get_task_states(), "failed blocked");
    project.get_inbox_item_id("failure");
}

#[test]
fn task_without_output_has_working_state() {
    let tasks = "[{id: a, description: x}, {id: b, description: x}, {id: c, description: x, dependencies: [b]}]";
    let project = Project::new(
        tasks,
        "[ $T = b ] && wait_for_flag go; echo $T > $T.txt",
        "true",
    );
    project.start_detached_run();
    project.wait_for_states("landed working waiting");
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}

#[test]
fn failed_check_output_reaches_agent_and_last_attempt_can_land() {
    let agent = "echo try >> tries; if [ $(wc -l < tries) = 3 ]; then echo good; else echo bad-$$; fi > a.txt; echo Done";
    let project = Project::new(ONE_TASK, agent, REJECT_BAD_FILES);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.get_task("a")["attempts"], 3);
    assert!(
        project
            .read_side_file("prompt-a-repair")
            .contains("./a.txt:bad-")
    );
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "good");
    assert_eq!(
        project.run_git("rev-list --count trunk..cantata/feature"),
        "1"
    );
}

#[test]
fn nonzero_exit_fails_attempt_and_next_attempt_keeps_edits() {
    let project = Project::new(ONE_TASK, "echo $ROLE >> a.txt; [ $ROLE = repair ]", "true");
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("exit status 1");
    assert_eq!(
        project.run_git("show cantata/feature:a.txt"),
        "implement\nrepair"
    );
}

#[test]
fn checks_cannot_read_uncommitted_ignored_files() {
    let agent = "if [ $ROLE = repair ]; then mv ignored-data data; else echo 1 > ignored-data; echo a > a.txt; fi";
    let project = Project::new(
        ONE_TASK,
        agent,
        "! test -e a.txt || test -e data || test -e ignored-data",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "a.txt data");
}

#[test]
fn agent_cannot_change_checks_and_edited_script_is_flagged() {
    let agent = "mkdir -p .cantata; echo 'checks = []' > .cantata/config.toml; echo bad > a.txt; echo true > test.sh";
    let project = Project::new(ONE_TASK, agent, REJECT_BAD_FILES);
    project.run_plan_with_expected_code(EXIT_FAILURE);
    project
        .run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --check 'sh test.sh'")
        .assert_output_contains("a changes what the checks run: test.sh");
}

#[test]
fn checks_failing_on_base_escalate_before_repair() {
    let project = Project::new(ONE_TASK, "echo $ROLE > $ROLE.txt", "test -e repair.txt");
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("already fail on the base");
    assert_eq!(project.read_script_log(), ["a implement"]);
    project.approve_inbox_item("question");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}

#[test]
fn run_requires_checks_or_explicit_empty_list() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let config = project.read_file(".cantata/config.toml");
    project.write_file(
        ".cantata/config.toml",
        &config.replace("checks = ['$SIDE/check']", ""),
    );
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("No checks are set");
    assert_eq!(project.list_landed_files(), "");
    project.run_cantata(EXIT_SUCCESS, "answer 1 false");
    project
        .run_cantata(EXIT_WAITING, "run --resume")
        .assert_output_contains("check `false` failed");
    project.run_cantata(EXIT_SUCCESS, "reset --yes --discard-work");
    project.write_file(".cantata/config.toml", &config.replace("'$SIDE/check'", ""));
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("unchecked");
    assert!(
        project
            .run_git("notes --ref cantata show cantata/feature")
            .contains("unchecked")
    );
}

#[test]
fn failure_blocks_only_dependents_unless_fail_fast() {
    let tasks = "[{id: a, description: x}, {id: b, description: x, dependencies: [a]}, {id: c, description: x}]";
    let agent = "echo $T > $T.txt; if [ $T = c ]; then set_flag c; wait_for_flag go; else wait_for_flag c; exit 1; fi";
    let project = Project::new(tasks, agent, "true");
    project.write_config("attempts = 1");
    project.run_cantata(EXIT_FAILURE, "run feature.plan.yaml --fail-fast");
    assert_eq!(
        (
            project.get_task_states().as_str(),
            project.read_saved_file("c", "c.txt").as_str()
        ),
        ("failed blocked paused", "c")
    );
    project.set_flag("go");
    project.run_cantata(EXIT_FAILURE, "run --resume");
    assert_eq!(project.get_task_states(), "failed blocked landed");
}

#[test]
fn commit_hook_rejection_counts_as_failed_check() {
    let project = Project::new(
        ONE_TASK,
        "if [ $ROLE = repair ]; then echo ok; else echo secret; fi > a.txt",
        "true",
    );
    let hook = "if git diff --cached | grep -q secret; then echo 'no secrets, please'; exit 1; fi";
    project.write_script(&project.repo.join(".git/hooks/pre-commit"), hook);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert!(
        project
            .read_side_file("prompt-a-repair")
            .contains("no secrets, please")
    );
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "ok");
}

#[test]
fn hook_edits_are_checked_and_agent_can_set_commit_subject() {
    let agent = "echo messy > a.txt; [ $ROLE = implement ] || echo 'Commit subject: feat: add a'";
    let project = Project::new(ONE_TASK, agent, "! test -e a.txt || grep tidy a.txt");
    project.write_script(
        &project.repo.join(".git/hooks/pre-commit"),
        "grep -q tidy a.txt || { echo tidy > a.txt; exit 1; }",
    );
    project.write_script(
        &project.repo.join(".git/hooks/commit-msg"),
        "grep -q ^feat: \"$1\"",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "tidy");
    assert_eq!(
        project.run_git("log -1 --format=%s cantata/feature"),
        "feat: add a"
    );
}

#[test]
fn user_can_override_commit_subject() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_script(
        &project.repo.join(".git/hooks/commit-msg"),
        "grep -q ^feat: \"$1\"",
    );
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("--subject");
    project.run_cantata(EXIT_SUCCESS, "retry a --as-is --subject 'feat: a'");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        project.run_git("log -1 --format=%s cantata/feature"),
        "feat: a"
    );
}

#[test]
fn checks_see_empty_directory_only_if_setup_created_it() {
    let agent = "test $ROLE = implement && mkdir -p out/logs && echo a > a.txt && exit
        touch out/logs/.keep";
    let project = Project::new(
        ONE_TASK,
        agent,
        "test -d tmp && test ! -e a.txt -o -d out/logs",
    );
    project.write_config("setup = ['mkdir tmp']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.get_task("a")["attempts"], 2);
    assert_eq!(project.list_landed_files(), "a.txt out/logs/.keep");
}

#[test]
fn conflict_markers_are_detected_in_files_with_diff_disabled() {
    let agent = "test $ROLE = implement || exit 0
        test $T = a || wait_for_flag checked; echo $T >> shared.txt";
    let project = Project::new(TWO_TASKS, agent, "set_flag checked");
    project.write_file(".gitattributes", "shared.txt -diff\n");
    project.commit_all_changes();
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("conflict markers");
    assert_eq!(project.run_git("show cantata/feature:shared.txt"), "one\na");
}

#[test]
fn line_ending_normalization_is_not_counted_as_change() {
    let agent = "test $T = b || echo a > a.txt";
    let project = Project::new(TWO_TASK_CHAIN, agent, "true");
    project.write_file("old.txt", "one\r\n");
    project.commit_all_changes();
    project.write_file(".gitattributes", "* text eol=lf\n");
    project.run_git("add .gitattributes");
    project.run_git("commit -qm attributes");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("the task changed nothing");
    assert_eq!(
        project.run_git("diff --name-only trunk cantata/feature"),
        "a.txt"
    );
}

#[test]
fn evidence_of_long_output_has_first_failure_and_log_path() {
    let check = r"[ -e a.txt ] || exit 0
        seq 30000; printf '\033[31mtest first ... FAILED\033[m\n'; seq 30000; exit 1";
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, check);
    project.write_config("attempts = 2");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    let prompt = project.read_side_file("prompt-a-repair");
    assert!(
        prompt.contains("30000\ntest first ... FAILED\n1\n"),
        "{prompt}"
    );
    let (_, rest) = prompt.split_once("[The full log is ").unwrap();
    let log = std::fs::read_to_string(rest.split_once(']').unwrap().0).unwrap();
    assert_eq!(log.matches("\n15000\r").count(), 2);
}
