//! The order in which tasks start and land.

use crate::support::exit_code::*;
use crate::support::project::*;

#[test]
fn task_starts_on_dependencies_and_lands_as_one_commit_with_note() {
    let tasks = "[{id: a, description: x}, {id: b, description: x},
      {id: c, name: Join them, description: x, dependencies: [a, b], requirements: [FR-1], checks: ['test -s c.txt']}]";
    let agent = "if [ $T = c ]; then cat a.txt b.txt; else echo $T; fi > $T.txt; git add -A; git commit -qm mine";
    let project = Project::new(tasks, agent, "true");
    project.write_file("feature.md", "# Feature\n\nTHE-SPEC\n");
    let head = project.run_git("rev-parse HEAD");
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("cantata accept");
    assert_eq!(project.run_git("show cantata/feature:c.txt"), "a\nb");
    assert_eq!(
        project.run_git("log --format=%s trunk..cantata/feature"),
        "Join them\nx\nx"
    );
    let note = project.run_git("notes --ref cantata show cantata/feature");
    for line in [
        "Task: c",
        "Requirements: FR-1",
        "Check passed: test -s c.txt",
    ] {
        assert!(note.contains(line), "{note}");
    }
    let prompts =
        ["a", "b", "c"].map(|task| project.read_side_file(&format!("prompt-{task}-implement")));
    let prompt_prefixes = prompts
        .each_ref()
        .map(|prompt| prompt.split_once("# Your task").unwrap().0);
    assert!(
        prompt_prefixes[0].contains("THE-SPEC")
            && prompt_prefixes
                .iter()
                .all(|prefix| *prefix == prompt_prefixes[0])
    );
    assert!(prompts[2].contains("a changed a.txt"));
    assert_eq!(
        (
            project.run_git("rev-parse HEAD"),
            project.run_git("status --porcelain")
        ),
        (head, String::new())
    );
}

#[test]
fn semantic_conflict_blocks_landing_until_repaired() {
    let agent = "set_flag $T; wait_for_flag a; wait_for_flag b; if [ $ROLE = repair ]; then echo x > peace; else echo $T > $T.txt; fi";
    let project = Project::new(
        TWO_TASKS,
        agent,
        "! test -e a.txt || ! test -e b.txt || test -e peace",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "a.txt b.txt peace");
    assert_eq!(
        project
            .read_script_log()
            .iter()
            .filter(|line| line.ends_with("repair"))
            .count(),
        1
    );
}

#[test]
fn merge_conflict_is_resolved_by_agent_and_rechecked() {
    let agent = r#"set_flag $T; wait_for_flag a; wait_for_flag b
        if [ $ROLE = implement ]; then echo $T > shared.txt; elif is_first_call lazy; then :; else echo both > shared.txt; fi"#;
    let project = Project::new(TWO_TASKS, agent, "log_line checked $(cat shared.txt)");
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("merge conflict in shared.txt")
        .assert_output_contains("conflict markers left in shared.txt");
    assert_eq!(project.run_git("show cantata/feature:shared.txt"), "both");
    assert_eq!(project.read_script_log().last().unwrap(), "checked both");
}

#[test]
fn queued_tasks_are_checked_concurrently_and_predecessor_failure_costs_no_attempt() {
    let agent =
        "if [ $T = a ]; then echo bad; else wait_for_flag a-checking; echo fine; fi > $T.txt";
    let check = format!("set_flag $T-checking; wait_for_flag b-checking; {REJECT_BAD_FILES}");
    let project = Project::new(TWO_TASKS, agent, &check);
    project.write_config("attempts = 1");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(
        (
            project.get_task_states().as_str(),
            project.list_landed_files().as_str()
        ),
        ("failed landed", "b.txt")
    );
    assert_eq!(project.get_task("b")["attempts"], 1);
}

#[test]
fn early_start_that_fails_after_parent_repair_gets_parent_diff() {
    let agent = r#"case $T-$ROLE in
        a-implement) echo bad > a.txt ;;
        a-repair) echo good > a.txt ;;
        b-*) cp a.txt copy; set_flag b-started ;;
    esac"#;
    let project = Project::new(
        TWO_TASK_CHAIN,
        agent,
        &format!("wait_for_flag b-started; ! grep -s bad copy && {{ {REJECT_BAD_FILES}; }}"),
    );
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("early, on top of a");
    assert_eq!(project.run_git("show cantata/feature:copy"), "good");
    let prompt = project.read_side_file("prompt-b-repair");
    for text in [
        "task a, and that task has changed",
        "-bad\n+good",
        "failed on your work",
    ] {
        assert!(prompt.contains(text), "{prompt}");
    }
}

#[test]
fn early_start_that_passes_after_parent_repair_needs_no_turn() {
    let agent = r#"case $T-$ROLE in
        a-implement) echo bad > a.txt ;;
        a-repair) echo good > a.txt ;;
        b-*) echo b > b.txt; set_flag b-started ;;
    esac"#;
    let check = format!("wait_for_flag b-started; {REJECT_BAD_FILES}");
    let project = Project::new(TWO_TASK_CHAIN, agent, &check);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(
        project.read_script_log(),
        ["a implement", "b implement", "a repair"]
    );
}

#[test]
fn final_check_starts_while_last_task_is_checked() {
    let check =
        r#"if [ -n "$T" ]; then wait_for_flag final; else log_line final; set_flag final; fi"#;
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, check);
    project.write_config("cache = ['build']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.count_script_log_lines("final"), 1);
}

#[test]
fn speculative_task_is_interrupted_and_saved_when_parent_fails() {
    let agent = "if [ $T = a ]; then echo bad > a.txt; else echo half > b.txt; echo $$ > $SIDE/pid; set_flag b; wait_for_flag never; fi";
    let project = Project::new(
        TWO_TASK_CHAIN,
        agent,
        &format!("wait_for_flag b; {REJECT_BAD_FILES}"),
    );
    project.write_config("attempts = 1");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(
        (
            project.get_task_states().as_str(),
            project.read_saved_file("b", "b.txt").as_str()
        ),
        ("failed blocked", "half")
    );
    assert!(!project.is_process_running("pid"));
}

#[test]
fn tasks_declaring_same_file_run_sequentially() {
    let tasks = "[{id: a, description: x, files: [shared.txt]}, {id: b, description: x, files: [./shared.txt]}]";
    let project = Project::new(tasks, "echo $T >> shared.txt", "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.read_script_log(), ["a implement", "b implement"]);
    assert_eq!(
        project.run_git("show cantata/feature:shared.txt"),
        "one\na\nb"
    );
}

#[test]
fn phases_run_concurrently_unless_required() {
    let tasks = "[{id: a, description: x}, {id: b, description: x}, {id: c, description: x}]
phases: [{id: one, tasks: [a]}, {id: two, tasks: [b]}, {id: three, tasks: [c], requires: [one]}]";
    let agent = "case $T in a) wait_for_flag b ;; b) set_flag b ;; c) test -e a.txt || exit 1 ;; esac; echo $T > $T.txt";
    let project = Project::new(tasks, agent, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.read_script_log().len(), 3);
}

#[test]
fn jobs_limits_agents_and_critical_path_starts_first() {
    let tasks = "[{id: a, description: x}, {id: b, description: x}, {id: c, description: x, dependencies: [b]}]";
    let agent = "mkdir $SIDE/only || exit 1; sleep 0.1; echo $T > $T.txt; rmdir $SIDE/only";
    let project = Project::new(tasks, agent, "true");
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 1");
    assert_eq!(
        (
            project.read_script_log().len(),
            project.read_script_log()[0].as_str()
        ),
        (3, "b implement")
    );
}

#[test]
fn quick_run_uses_one_command_and_one_turn() {
    let project = Project::new(ONE_TASK, "echo two > shared.txt", "true");
    project.run_cantata(EXIT_SUCCESS, "run -p 'Fix the $(typo)' --quick");
    assert_eq!(project.read_script_log(), ["fix-the-typo implement"]);
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        (
            project.read_file("shared.txt").as_str(),
            project.run_git("log -1 --format=%s").as_str()
        ),
        ("two\n", "Fix the $(typo)")
    );
}

#[test]
fn oversized_spec_is_reduced_to_task_requirements() {
    let agent =
        "cp \"$(grep -o '/.*spec.*md' \"$CANTATA_PROMPT_FILE\")\" $SIDE/whole; echo a > a.txt";
    let project = Project::new(
        "[{id: a, description: x, requirements: [FR-7]}]",
        agent,
        "true",
    );
    let requirements: String = (1..5000)
        .map(|number| {
            format!(
                "- **FR-{number}**: Requirement number {number} must hold at all times, for all.\n"
            )
        })
        .collect();
    project.write_file(
        "feature.md",
        &format!("# Big\n\n## Overview\n\nTHE-OVERVIEW\n\n## Requirements\n\n{requirements}"),
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let prompt = project.read_side_file("prompt-a-implement");
    assert!(
        prompt.contains("THE-OVERVIEW")
            && prompt.contains("number 7 ")
            && !prompt.contains("number 8 ")
    );
    assert_eq!(
        project.read_side_file("whole"),
        project.read_file("feature.md").trim_end()
    );
}

#[test]
fn prompts_share_prefix_and_report_size() {
    let project = Project::new(TWO_TASK_CHAIN, WRITE_TASK_FILE, "true");
    project.write_file(
        "feature.md",
        "# Theme\n\n- FR-001: The page must be dark.\n",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let prompts = ["a", "b"].map(|task| {
        std::fs::read_to_string(
            project
                .side_directory
                .join(format!("prompt-{task}-implement")),
        )
        .unwrap()
    });
    let [first_prefix, second_prefix] =
        [0, 1].map(|index| prompts[index].split_once("# Your task").unwrap().0);
    assert!(
        first_prefix == second_prefix && first_prefix.contains("must be dark"),
        "{first_prefix}"
    );
    assert_eq!(project.get_task("b")["prompt_bytes"], prompts[1].len());
}
