//! A run can be resumed after `git gc --prune=now`, regardless of the step at which it was
//! interrupted.

use nix::sys::signal::Signal;

use crate::support::exit_code::*;
use crate::support::project::*;

/// Removes every reference to the run's objects except the run's own refs, then prunes
/// unreachable objects.
fn prune_objects(project: &Project) {
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    project.run_git("update-ref -d refs/heads/cantata/feature");
    project.run_git("commit -q --amend -m rewritten");
    project.run_git("reflog expire --expire=now --all");
    project.run_git("gc -q --prune=now");
}

#[track_caller]
fn assert_accept_succeeds(project: &Project) {
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        project.read_file("a.txt") + &project.read_file("b.txt"),
        "a\nb\n"
    );
    project.run_git("fsck --strict");
}

#[test]
fn interrupted_run_resumes_after_gc() {
    // Each script blocks at the named points until the run is resumed.
    let define_block_function = |points: &[&str]| {
        format!(
            "block() {{ case '{}' in *$1*) set_flag $1; wait_for_flag go ;; esac; }}",
            points.join(" ")
        )
    };
    let block_point_sets: [&[&str]; 6] = [
        &["a-unwritten"],
        &["a-written"],
        &["a-check", "b-unwritten"],
        &["a-check", "b-written"],
        &["a-check", "b-check"],
        &["b-check"],
    ];
    for (points, is_killed) in block_point_sets
        .iter()
        .flat_map(|points| [(points, false), (points, true)])
    {
        let block_function = define_block_function(points);
        let agent =
            format!("{block_function}; block $T-unwritten; echo $T > $T.txt; block $T-written");
        let project = Project::new(
            TWO_TASK_CHAIN,
            &agent,
            &format!("{block_function}; block $T-check"),
        );
        project.start_detached_run();
        for point in points.iter() {
            project.wait_for_flag(point);
        }
        if is_killed {
            project.signal_engine(Signal::SIGKILL);
        } else {
            project.run_cantata(EXIT_SUCCESS, "stop");
        }
        prune_objects(&project);
        project.set_flag("go");
        project.run_cantata(EXIT_SUCCESS, "run --resume");
        assert_accept_succeeds(&project);
    }
}

#[test]
fn interrupted_conflict_resolution_resumes_after_gc() {
    // After `git reset`, the worktree's own index no longer holds the merged files.
    let agent = r#"case $T-$ROLE in
        a-implement) wait_for_flag b-started; echo a > shared.txt ;;
        b-implement) set_flag b-started; wait_for_flag a-landed; echo b > shared.txt ;;
        b-resolve) git reset -q; set_flag resolving; wait_for_flag go; echo both > shared.txt ;;
    esac; echo $T > $T.txt"#;
    let project = Project::new(TWO_TASKS, agent, "true");
    project.start_detached_run();
    project.wait_for_states("landed working");
    project.set_flag("a-landed");
    project.wait_for_flag("resolving");
    project.signal_engine(Signal::SIGKILL);
    project.run_git("reflog expire --expire=now --all");
    project.run_git("gc -q --prune=now");
    let journal = project.read_file(".git/cantata/runs/feature/journal.jsonl");
    let last_prepared = journal.lines().rfind(|line| line.contains(r#""prepared""#));
    let event: serde_json::Value = serde_json::from_str(last_prepared.unwrap()).unwrap();
    project.run_git(&format!("cat-file -e {}", event["desk"]["tree"]));
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_accept_succeeds(&project);
    assert_eq!(project.read_file("shared.txt"), "both\n");
}

#[test]
fn gate_keeps_its_commit_after_gc() {
    let tasks = "[{id: a, description: x}, {id: b, description: x, dependencies: [a], gate: true}]";
    let project = Project::new(tasks, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.run_cantata(EXIT_SUCCESS, "stop");
    prune_objects(&project);
    project
        .run_cantata(EXIT_SUCCESS, "review --task b")
        .assert_output_contains("b.txt");
    project.run_cantata(EXIT_WAITING, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "approve b");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_accept_succeeds(&project);
    assert_eq!(project.read_script_log(), ["a implement", "b implement"]);
}

#[test]
fn finished_run_is_accepted_after_gc() {
    let project = Project::new(TWO_TASKS, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    prune_objects(&project);
    assert_accept_succeeds(&project);
    assert_eq!(project.read_script_log().len(), 2);
}

#[test]
fn failed_replay_is_repeated_after_gc() {
    let project = Project::new(TWO_TASK_CHAIN, WRITE_TASK_FILE, "! is_flag_set broken");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.write_file("shared.txt", "moved\n");
    project.commit_all_changes();
    project.set_flag("broken");
    project.run_cantata(EXIT_FAILURE, "accept");
    wait_for_output(project.spawn_cantata("stop"));
    prune_objects(&project);
    std::fs::remove_file(project.side_directory.join("broken")).unwrap();
    wait_for_output(project.spawn_cantata("run --resume"));
    assert_accept_succeeds(&project);
}

#[test]
fn accepted_run_keeps_only_its_base_and_reset_removes_that() {
    let project = Project::new(TWO_TASK_CHAIN, WRITE_TASK_FILE, "true");
    let list_pins =
        || project.run_git("for-each-ref --format=%(objectname) refs/cantata/feature/pins");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    let accepted_commit = project.run_git("rev-parse HEAD");
    prune_objects(&project);
    assert_eq!(list_pins(), accepted_commit);
    project.run_cantata(EXIT_SUCCESS, "add More");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_accept_succeeds(&project);
    project.run_cantata(EXIT_SUCCESS, "reset --yes");
    assert_eq!(list_pins(), "");
}
