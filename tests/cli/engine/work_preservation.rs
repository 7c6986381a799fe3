//! Stop, reject, cleanup and reset preserve the edits of every task.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::exit_code::*;
use crate::support::project::*;

/// Writes part of its file, starts a background server and blocks. A later turn completes the file.
const PARTIAL_WORK_AGENT: &str = r#"
    if is_first_call half; then
        echo half > a.txt; sh -c 'echo $$ > $SIDE/server; exec sleep 300' & echo $$ > $SIDE/pid
        wait_for_flag server; set_flag halfway; wait_for_flag never
    fi
    echo rest >> a.txt"#;

fn start_run_with_partial_work() -> Project {
    let project = Project::new(ONE_TASK, PARTIAL_WORK_AGENT, "true");
    project.start_detached_run();
    project.wait_for_flag("halfway");
    project
}

#[test]
fn stop_saves_work_terminates_processes_and_resume_keeps_edits() {
    let project = start_run_with_partial_work();
    project
        .run_cantata(EXIT_SUCCESS, "stop")
        .assert_output_contains("saved as refs/cantata/feature/tasks/a/");
    assert_eq!(
        (
            project.get_status()["state"].as_str(),
            project.read_saved_file("a", "a.txt").as_str()
        ),
        (Some("stopped"), "half")
    );
    assert!(!project.is_process_running("pid") && !project.is_process_running("server"));
    let worktree = project.get_task("a")["worktree"]
        .as_str()
        .unwrap()
        .to_owned();
    std::fs::write(format!("{worktree}/by-hand.txt"), "mine").unwrap();
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "half\nrest");
    assert_eq!(
        (
            project.list_landed_files().as_str(),
            &project.get_task("a")["attempts"]
        ),
        ("a.txt by-hand.txt", &1.into())
    );
}

#[test]
fn ctrl_c_stops_run_and_saves_work() {
    let project = Project::new(ONE_TASK, PARTIAL_WORK_AGENT, "true");
    let run = project.spawn_cantata("run feature.plan.yaml");
    project.wait_for_flag("halfway");
    kill(Pid::from_raw(run.id() as i32), Signal::SIGINT).unwrap();
    wait_for_output(run)
        .assert_exit_code(EXIT_INTERRUPTED)
        .assert_output_contains("cantata run --resume");
    assert_eq!(project.read_saved_file("a", "a.txt"), "half");
    assert!(!project.is_process_running("pid"));
}

#[test]
fn run_continues_after_client_is_killed() {
    let project = Project::new(
        ONE_TASK,
        "set_flag started; wait_for_flag go; echo a > a.txt",
        "true",
    );
    let mut run = project.spawn_cantata("run feature.plan.yaml");
    project.wait_for_flag("started");
    run.kill().unwrap();
    run.wait().unwrap();
    project.set_flag("go");
    project.wait_for_states("landed");
    wait_until("the engine to exit", || {
        project.get_status()["engine_pid"].is_null()
    });
}

#[test]
fn reject_and_cleanup_preserve_work_and_checkout() {
    let project = start_run_with_partial_work();
    project.run_cantata(EXIT_SUCCESS, "reject");
    assert!(!project.is_process_running("pid"));
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert_eq!(
        (
            project.get_status()["state"].as_str(),
            project.read_saved_file("a", "a.txt").as_str()
        ),
        (Some("rejected"), "half")
    );
    project.run_cantata(EXIT_FAILURE, "run --resume");
    assert_eq!(
        (
            project.run_git("status --porcelain").as_str(),
            project.run_git("worktree list").lines().count()
        ),
        ("", 1)
    );
}

#[test]
fn cleanup_skips_active_worktree_and_saves_idle_worktree() {
    let project = start_run_with_partial_work();
    let worktree = project.get_task("a")["worktree"]
        .as_str()
        .unwrap()
        .to_owned();
    project
        .run_cantata(EXIT_SUCCESS, "cleanup")
        .assert_output_contains("1 worktree in use");
    assert!(project.is_process_running("pid"));
    project.run_cantata(EXIT_SUCCESS, "stop");
    std::fs::write(format!("{worktree}/by-hand.txt"), "mine").unwrap();
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert!(!std::path::Path::new(&worktree).exists());
    assert_eq!(project.read_saved_file("a", "by-hand.txt"), "mine");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.list_landed_files(), "a.txt by-hand.txt");
}

#[test]
fn cleanup_removes_accepted_task_refs_and_keeps_failed_task_refs() {
    let project = Project::new(
        TWO_TASKS,
        "set_flag $T; wait_for_flag a; wait_for_flag b; [ $T = a ] || wait_for_flag a-checked; echo $T > shared.txt",
        "set_flag a-checked",
    );
    project.write_config("attempts = 1");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("merge conflict");
    project
        .run_cantata(EXIT_SUCCESS, "accept")
        .assert_output_contains("Omitted: 1 task");
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert!(
        project.get_task("a")["saved"].is_null()
            && project
                .run_git("for-each-ref refs/cantata/feature/tasks/a")
                .is_empty()
    );
    assert!(
        project
            .read_saved_file("b", "shared.txt")
            .lines()
            .any(|line| line == "b")
    );
}

#[test]
fn unused_worktrees_and_accepted_refs_expire() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    wait_until("the engine to exit", || {
        project.get_status()["engine_pid"].is_null()
    });
    let journal_path = ".git/cantata/runs/feature/journal.jsonl";
    let backdate_record = |line: &str| {
        let mut record: serde_json::Value = serde_json::from_str(line).unwrap();
        if let Some(timestamp) = record.get_mut("at") {
            *timestamp = 1.into();
        }
        format!("{record}\n")
    };
    project.write_file(
        journal_path,
        &project
            .read_file(journal_path)
            .lines()
            .map(backdate_record)
            .collect::<String>(),
    );
    let marker_file = std::fs::File::create(project.repo.join(".git/cantata/expired")).unwrap();
    marker_file.set_modified(std::time::UNIX_EPOCH).unwrap();
    project.run_cantata(EXIT_SUCCESS, "stop");
    wait_until("expiry", || {
        project
            .run_git("for-each-ref refs/cantata/feature/tasks refs/heads/cantata")
            .is_empty()
    });
    assert_eq!(
        project.run_git("worktree list").lines().count(),
        2,
        "a recently used worktree must not expire"
    );
}

#[test]
fn resume_from_reruns_task_and_dependents_and_keeps_earlier_work() {
    let tasks = "[{id: a, description: x}, {id: b, description: x, dependencies: [a]}, {id: c, description: x}]";
    let project = Project::new(
        tasks,
        "if is_flag_set again; then echo second-$T; else echo first-$T; fi >> $T.txt",
        "true",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.set_flag("again");
    project.run_cantata(EXIT_SUCCESS, "run --resume-from a");
    let files =
        ["a", "b", "c"].map(|task| project.run_git(&format!("show cantata/feature:{task}.txt")));
    assert_eq!(files, ["second-a", "second-b", "first-c"]);
    assert!(project.has_text_in_refs("first-a") && project.has_text_in_refs("first-b"));
    assert_eq!(
        project.run_git("rev-list --count trunk..cantata/feature"),
        "3"
    );
}

#[test]
fn failed_task_fixed_in_shell_is_checked_without_agent() {
    let project = Project::new(
        TWO_TASK_CHAIN,
        "if [ $T = a ]; then echo bad; else echo b; fi > $T.txt",
        REJECT_BAD_FILES,
    );
    project.write_config("attempts = 1");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    project.run_cantata(EXIT_SUCCESS, "retry a --as-is");
    project.run_cantata(EXIT_FAILURE, "run --resume");
    project
        .run_task_shell("a", "cat a.txt; echo fixed > a.txt")
        .assert_output_contains("bad")
        .assert_output_contains("retry a --as-is");
    project.run_cantata(EXIT_SUCCESS, "retry a --as-is");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "fixed");
    assert_eq!(
        project
            .read_script_log()
            .iter()
            .filter(|line| line.starts_with("a "))
            .count(),
        1
    );
}

#[test]
fn shell_edits_on_landed_task_are_saved_and_not_landed() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_task_shell("a", "cat a.txt && echo tinkered > a.txt")
        .assert_output_contains("Saved as refs/cantata/");
    assert!(project.has_text_in_refs("tinkered"));
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "a");
}

#[test]
fn reset_needs_confirmation_and_discards_work_only_with_flag() {
    let project = start_run_with_partial_work();
    project
        .run_cantata(EXIT_FAILURE, "reset")
        .assert_output_contains("--yes");
    assert!(project.is_process_running("pid"));
    project.run_cantata(EXIT_SUCCESS, "reset --yes");
    assert!(!project.is_process_running("pid") && project.has_text_in_refs("half"));
    project
        .run_cantata(EXIT_ERROR, "status")
        .assert_output_contains("no run yet");
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("feature-2");
    project.run_cantata(EXIT_SUCCESS, "reset --yes --discard-work");
    assert_eq!(
        project.run_git("for-each-ref refs/cantata refs/heads/cantata"),
        ""
    );
    assert_eq!(project.run_git("worktree list").lines().count(), 1);
}
