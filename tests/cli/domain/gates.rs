//! Only a user can approve a user gate.

use nix::sys::signal::Signal;

use crate::support::exit_code::*;
use crate::support::project::*;

const TASKS_WITH_GATE: &str = "[{id: a, description: x, gate: true}, {id: b, description: x, dependencies: [a]}, {id: c, description: x}]";

#[test]
fn task_gate_blocks_all_commands_until_user_approves() {
    let project = Project::new(
        TASKS_WITH_GATE,
        WRITE_TASK_FILE,
        "log_line checked $(ls ?.txt)",
    );
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("cantata approve feature.");
    for (expected_code, command) in [
        (EXIT_WAITING, "run --resume"),
        (EXIT_FAILURE, "retry a"),
        (EXIT_FAILURE, "accept --task a"),
        (EXIT_SUCCESS, "retry a --as-is"),
        (EXIT_WAITING, "run --resume"),
    ] {
        project.run_cantata(expected_code, command);
    }
    project.signal_engine(Signal::SIGKILL);
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert_eq!(
        (
            project.get_task_states().as_str(),
            project.list_landed_files().as_str()
        ),
        ("needs-you waiting landed", "c.txt")
    );
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    let note = project.run_git(&format!(
        "notes --ref cantata show {}",
        project.get_task("a")["commit"].as_str().unwrap()
    ));
    assert!(note.contains("Approved at its gate"), "{note}");
    assert_eq!(
        project.count_script_log_lines("checked a.txt b.txt c.txt"),
        1
    );
}

#[test]
fn passed_checks_are_not_rerun_on_same_tree() {
    let project = Project::new(
        "[{id: a, description: x, gate: true}]",
        WRITE_TASK_FILE,
        "log_line checked",
    );
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.run_cantata(EXIT_SUCCESS, "approve a");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_script_log(), ["a implement", "checked"]);
}

#[test]
fn edit_at_gate_requires_new_approval() {
    let project = Project::new(TASKS_WITH_GATE, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_WAITING);
    let item = project.get_inbox_item_id("gate");
    wait_until("the worktree of task a", || {
        project.get_task("a")["worktree"].is_string()
    });
    std::fs::write(
        format!(
            "{}/a.txt",
            project.get_task("a")["worktree"].as_str().unwrap()
        ),
        "edited",
    )
    .unwrap();
    project.run_cantata(EXIT_SUCCESS, &format!("approve {item}"));
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert_ne!(project.get_inbox_item_id("gate"), item);
}

#[test]
fn gate_comment_goes_to_agent_and_denial_fails_task() {
    let project = Project::new(TASKS_WITH_GATE, "echo $ROLE > $T.txt", "true");
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.run_cantata(EXIT_SUCCESS, "answer a Use {{another}} name");
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert!(
        project
            .read_side_file("prompt-a-repair")
            .contains("Use {{another}} name")
    );
    project.run_cantata(EXIT_SUCCESS, "deny a");
    project.run_cantata(EXIT_FAILURE, "run --resume");
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("deny {}", project.get_inbox_item_id("failure")),
    );
    assert_eq!(
        (
            project.get_task_states().as_str(),
            project.read_saved_file("a", "a.txt").as_str()
        ),
        ("cancelled cancelled landed", "repair")
    );
}

#[test]
fn approve_from_agent_is_rejected_and_reported() {
    let agent = r#"echo $T > $T.txt; [ $T = c ] || exit 0
        until $CANTATA inbox | grep -q gate; do sleep 0.05; done
        $CANTATA approve a; log_line approve $?
        env -i PATH="$PATH" $CANTATA approve a; log_line approve $?"#;
    let project = Project::new(TASKS_WITH_GATE, agent, "true");
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("Refused: an agent or a check tried to decide inbox item");
    assert_eq!(project.count_script_log_lines("approve 1"), 2);
    assert_eq!(project.get_task_states(), "needs-you waiting landed");
}

/// `b` depends on `a`, whose phase has a gate. `c` is independent of both.
fn create_phased_project(agent: &str) -> Project {
    let tasks = "[{id: a, description: Do a}, {id: b, description: Do b, dependencies: [a]}, {id: c, description: Do c}]
phases: [{id: core, tasks: [a], gate: true}, {id: rest, tasks: [b, c]}]";
    Project::new(tasks, agent, "true")
}

#[test]
fn phase_gate_blocks_all_commands_until_user_approves() {
    let project = create_phased_project(WRITE_TASK_FILE);
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("Phase core has landed, 1 task");
    let assert_gate_closed = || {
        project.run_cantata(EXIT_WAITING, "run --resume");
        assert_eq!(project.get_task_states(), "landed waiting landed");
    };
    assert_gate_closed();
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("behind the gate review-phase-core");
    project
        .run_cantata(EXIT_FAILURE, "accept --task a")
        .assert_output_contains("behind the gate");
    project.run_cantata(EXIT_FAILURE, "retry b --as-is");
    project.run_cantata(EXIT_SUCCESS, "retry review-phase-core --as-is");
    assert_gate_closed();
    project.signal_engine(nix::sys::signal::Signal::SIGKILL);
    assert_gate_closed();
    project.run_cantata(EXIT_WAITING, "run --resume --resume-from a");
    project.run_cantata(EXIT_SUCCESS, "accept --task c");
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert!(!project.repo.join("a.txt").exists());

    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_file("b.txt"), "b\n");
}

#[test]
fn changed_diff_invalidates_phase_approval_and_replay_does_not() {
    let project = create_phased_project("echo $T $(cat $SIDE/word) > $T.txt");
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    std::fs::write(project.side_directory.join("word"), "again").unwrap();
    project.run_cantata(EXIT_WAITING, "run --resume --resume-from a");
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("answer {} rename it", project.get_inbox_item_id("gate")),
    );
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert!(
        project
            .read_side_file("prompt-review-phase-core-repair")
            .contains("rename it")
    );
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.write_file("mine.txt", "mine");
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        project.read_file("review-phase-core.txt"),
        "review-phase-core again\n"
    );
}

#[test]
fn task_edit_to_spec_or_plan_triggers_repair() {
    let agent = "echo a > a.txt; if is_first_call try; then echo easier >> work.md; echo '# approved' >> work.plan.yaml; else git checkout -q HEAD -- work.md work.plan.yaml; fi";
    let project = Project::new(ONE_TASK, agent, "true");
    project.write_file("work.md", "# Work\n");
    project.write_file("work.plan.yaml", &format!("tasks: {ONE_TASK}\n"));
    project.commit_all_changes();
    project
        .run_cantata(EXIT_SUCCESS, "run work.plan.yaml")
        .assert_output_contains("may not change work.md, work.plan.yaml");
    assert!(
        project
            .read_side_file("prompt-a-repair")
            .contains("work.md is the spec")
    );
    assert_eq!(
        project.run_git("diff --name-only trunk cantata/work"),
        "a.txt"
    );
}

#[test]
fn reordering_lines_invalidates_approval() {
    let agent = r#"is_first_call first && printf 'one\nask\ndelete\n' > shared.txt && exit
        printf 'one\ndelete\nask\n' > shared.txt"#;
    for plan in [
        "tasks: [{id: a, description: x, gate: true}]",
        "tasks: [{id: a, description: x}]\nphases: [{id: p, tasks: [a], gate: true}]",
    ] {
        let project = Project::new(ONE_TASK, agent, "true");
        project.write_file("shared.txt", "one\ndelete\n");
        project.commit_all_changes();
        project.write_file("feature.plan.yaml", plan);
        project.run_plan_with_expected_code(EXIT_WAITING);
        project.approve_inbox_item("gate");
        project.run_cantata(EXIT_SUCCESS, "run --resume");
        project.run_cantata(EXIT_SUCCESS, "review --comment a shared.txt:2 tidy");
        project.run_cantata(EXIT_SUCCESS, "review --send");
        project.run_cantata(EXIT_WAITING, "run --resume");
        project.run_cantata(EXIT_FAILURE, "accept");
        project.approve_inbox_item("gate");
        project.run_cantata(EXIT_SUCCESS, "run --resume");
        project.run_cantata(EXIT_SUCCESS, "accept");
        assert_eq!(project.read_file("shared.txt"), "one\ndelete\nask\n");
    }
}
