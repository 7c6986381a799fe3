//! Exactly one engine runs, under concurrent starts and after it is killed.

use nix::sys::signal::Signal;

use crate::support::exit_code::*;
use crate::support::project::*;

#[test]
fn resume_after_kill_keeps_partial_work_and_terminates_old_agent() {
    let agent = r#"
        if [ $T = b ] && is_first_call half; then
            trap '' HUP TERM; echo half > b.txt; echo $$ > $SIDE/pid; set_flag halfway; wait_for_flag never
        fi
        echo $T >> $T.txt"#;
    let project = Project::new(TWO_TASK_CHAIN, agent, "true");
    let run = project.spawn_cantata("run feature.plan.yaml");
    project.wait_for_flag("halfway");
    project.wait_for_states("landed working");
    let landed_commit = project.get_task("a")["commit"].clone();
    project.signal_engine(Signal::SIGKILL);
    wait_for_output(run)
        .assert_exit_code(EXIT_ERROR)
        .assert_output_contains("run --resume");
    assert_eq!(
        (
            project.get_status()["state"].as_str(),
            project.is_process_running("pid")
        ),
        (Some("stopped"), true)
    );
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert!(!project.is_process_running("pid"));
    assert_eq!(project.run_git("show cantata/feature:b.txt"), "half\nb");
    assert_eq!(
        project.read_script_log(),
        ["a implement", "b implement", "b implement"]
    );
    assert_eq!(project.get_task("a")["commit"], landed_commit);
}

#[test]
fn concurrent_commands_share_one_engine() {
    let project = Project::new(
        ONE_TASK,
        "echo $PPID >> $SIDE/engines; wait_for_flag go; echo $T > $T.txt",
        "true",
    );
    let run_concurrently = |commands: Vec<String>| {
        let children: Vec<_> = commands
            .iter()
            .map(|command| project.spawn_cantata(command))
            .collect();
        for child in children {
            wait_for_output(child).assert_exit_code(EXIT_SUCCESS);
        }
    };
    run_concurrently(vec!["run feature.plan.yaml --detach".to_owned(); 4]);
    run_concurrently(
        (0..8)
            .map(|index| format!("add 'extra {index}' --run feature"))
            .collect(),
    );
    project.set_flag("go");
    run_concurrently(
        ["", "-2", "-3", "-4"]
            .map(|suffix| format!("run --resume feature{suffix}"))
            .to_vec(),
    );
    assert_eq!(
        project.run_git("rev-list --count trunk..cantata/feature"),
        "9"
    );
    let engine_pids = project.read_side_file("engines");
    assert_eq!(
        engine_pids
            .lines()
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        1
    );
}

#[test]
fn run_inherits_client_environment_without_storing_it() {
    let project = Project::new(
        "[{id: a, description: x, gate: true}]",
        "log_line ${#TOKEN}; echo a > a.txt",
        "true",
    );
    for token in ["s3cr3t-one", "s3cr3t-the-other"] {
        let mut command = project.create_command(CANTATA_BINARY);
        CommandOutput::from(
            command
                .args(["run", "feature.plan.yaml"])
                .env("TOKEN", token)
                .output()
                .unwrap(),
        )
        .assert_exit_code(EXIT_WAITING);
    }
    assert_eq!(
        project.read_script_log(),
        ["a implement", "10", "a implement", "16"]
    );
    let grep_status = project
        .create_command("grep")
        .args(["-rq", "s3cr3t", ".git/cantata", "../home", "-D", "skip"])
        .status();
    assert_eq!(grep_status.unwrap().code(), Some(1));
}

#[test]
#[cfg(target_os = "linux")]
fn transient_error_is_retried_with_backoff_and_consumes_no_attempt() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    // Executing a file that is open for writing fails with `ETXTBSY`.
    let open_file = std::fs::File::options()
        .append(true)
        .open(project.side_directory.join("agent"))
        .unwrap();
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("again in 1 s")
        .assert_output_contains("again in 2 s")
        .assert_output_contains("again in 4 s");
    assert_eq!(project.get_task("a")["attempts"], 1);
    drop(open_file);
    project.run_cantata(EXIT_SUCCESS, "retry a");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}
