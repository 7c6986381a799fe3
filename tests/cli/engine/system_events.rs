//! Operating system events during a run: suspension, clock changes, concurrent commands and
//! resource limits.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::exit_code::*;
use crate::support::project::*;

#[test]
fn retry_delay_is_skipped_after_clock_moves_back() {
    let agent = "is_first_call first && { set_flag up; wait_for_flag never; }; echo a > a.txt";
    let project = Project::new(ONE_TASK, agent, "true");
    project.start_detached_run();
    project.wait_for_flag("up");
    project.run_cantata(EXIT_SUCCESS, "stop");
    project.signal_engine(Signal::SIGTERM);
    let next_year = cantata::ipc::journal::get_timestamp() + 365 * 86_400_000;
    let delay_event = json!({
        "event": "step_delayed", "lane": "task", "task": "a", "reason": "a lock",
        "until": next_year + 1000, "at": next_year,
    });
    let journal_path = ".git/cantata/runs/feature/journal.jsonl";
    project.write_file(
        journal_path,
        &format!("{}{delay_event}\n", project.read_file(journal_path)),
    );
    project.run_cantata(EXIT_SUCCESS, "run --resume --detach");
    project.wait_for_states("landed");
}

#[test]
fn run_continues_after_sigstop_and_sigcont() {
    let agent = "echo $PPID $$ > $SIDE/pids; set_flag up; wait_for_flag go; echo a > a.txt";
    let project = Project::new(ONE_TASK, agent, "true");
    let client = project.spawn_cantata("run feature.plan.yaml");
    project.wait_for_flag("up");
    let pids = format!("{} {}", project.read_side_file("pids"), client.id());
    for signal in [Signal::SIGSTOP, Signal::SIGCONT] {
        for pid in pids.split(' ') {
            kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
        }
        assert_eq!(project.get_task_states(), "working");
    }
    project.set_flag("go");
    wait_for_output(client).assert_exit_code(EXIT_SUCCESS);
    assert_eq!(project.read_script_log(), ["a implement"]);
}

#[test]
fn concurrent_commands_succeed_under_low_open_file_limit() {
    let project = Project::new(ONE_TASK, "set_flag up; wait_for_flag never", "true");
    let script = r#"ulimit -Sn 32; exec "$CANTATA" run feature.plan.yaml --detach --jobs 1"#;
    CommandOutput::from(
        project
            .create_command("sh")
            .args(["-c", script])
            .output()
            .unwrap(),
    )
    .assert_exit_code(EXIT_SUCCESS);
    project.wait_for_flag("up");
    project.run_cantata(EXIT_SUCCESS, "pause");
    let format_arguments = |number: usize| match number % 4 {
        0 => "status".to_owned(),
        1 => "inbox".to_owned(),
        _ => format!("add 'extra {number}' --run feature"),
    };
    let spawn_command = |number| {
        let mut command = project.create_command(CANTATA_BINARY);
        command.args(shell_words::split(&format_arguments(number)).unwrap());
        let null_stream = std::process::Stdio::null;
        command
            .stdout(null_stream())
            .stderr(null_stream())
            .spawn()
            .unwrap()
    };
    let children: Vec<_> = (0..100).map(spawn_command).collect();
    for child in children {
        wait_for_output(child).assert_exit_code(EXIT_SUCCESS);
    }
    assert_eq!(project.get_status()["tasks"].as_array().unwrap().len(), 51);
}

#[test]
fn concurrent_accepts_of_two_runs_both_land() {
    let project = Project::new(TWO_TASKS, "echo $T > $CANTATA_RUN-$T.txt", "true");
    let runs = [(); 2].map(|()| project.spawn_cantata("run feature.plan.yaml"));
    for run in runs {
        wait_for_output(run).assert_exit_code(EXIT_SUCCESS);
    }
    let commands = ["accept feature", "accept feature-2"];
    let exit_codes = commands
        .map(|command| project.spawn_cantata(command))
        .map(|accept| wait_for_output(accept).exit_code);
    assert!(exit_codes.contains(&0));
    // An accept is rejected if the other accept moved the branch concurrently, so both are retried.
    for command in commands {
        project.run_cantata(EXIT_SUCCESS, command);
    }
    assert_eq!(project.run_git("rev-list --count trunk"), "5");
    assert_eq!(project.run_git("status --porcelain"), "");
    assert_eq!(project.read_file("feature-2-b.txt"), "b\n");
    assert_eq!(project.read_file("feature-a.txt"), "a\n");
}

#[test]
#[cfg(feature = "providers")]
fn model_server_exits_when_parent_command_is_killed() {
    let project = Project::new(ONE_TASK, "", "");
    project.write_file("app/README.md", "The server listens on port 8123.\n");
    project.write_file("../side/model.gguf", "GGUF and no more");
    let model = project.side_directory.join("model.gguf");
    project.write_user_file("config.toml", &format!("[model]\nfile = {model:?}\n"));
    project.write_script(
        &project.side_directory.join("llama-server"),
        "PATH=/usr/bin:/bin; echo $$ > $SIDE/pid; set_flag up; exec sleep 600",
    );
    let mut command = project.create_command(CANTATA_BINARY);
    command.env("PATH", &project.side_directory);
    let mut detect = command
        .args(["detect", "app", "--mode=full"])
        .spawn()
        .unwrap();
    project.wait_for_flag("up");
    detect.kill().unwrap();
    detect.wait().unwrap();
    wait_until("the server to exit", || !project.is_process_running("pid"));
}

/// A preload library that sets the real-time clock back 400 days until the flag `now` is set.
#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
const CLOCK_OFFSET_LIBRARY: &str = r#"
    unsafe extern "C" {
        fn __clock_gettime(clock: i32, time: *mut i64) -> i32;
        fn access(path: *const u8, mode: i32) -> i32;
    }
    #[unsafe(no_mangle)]
    unsafe extern "C" fn clock_gettime(clock: i32, time: *mut i64) -> i32 {
        let result = __clock_gettime(clock, time);
        if clock == 0 && access(concat!(env!("SIDE"), "/now\0").as_ptr(), 0) != 0 {
            *time -= 400 * 86_400;
        }
        result
    }"#;

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
fn forward_clock_jump_causes_no_timeout_or_expiry() {
    use std::process::Command;

    let agent = r#"echo $ROLE >> $T.txt
        case $CANTATA_RUN-$T in
            feature-a) set_flag working; wait_for_flag go ;;
            feature-2-*) is_first_call $T && { set_flag begun-$T; wait_for_flag never; } ;;
        esac; true"#;
    let check = "if [ -e b.txt ]; then set_flag checking; wait_for_flag go; fi";
    let project = Project::new(TWO_TASKS, agent, check);
    project.write_file("../side/clock.rs", CLOCK_OFFSET_LIBRARY);
    let mut rustc = Command::new("rustc");
    rustc.args(["--crate-type=cdylib", "--edition=2021", "--out-dir"]);
    rustc
        .arg(&project.side_directory)
        .arg(project.side_directory.join("clock.rs"));
    CommandOutput::from(rustc.env("SIDE", &project.side_directory).output().unwrap())
        .assert_exit_code(EXIT_SUCCESS);
    let mut command = project.create_command(CANTATA_BINARY);
    command.env("LD_PRELOAD", project.side_directory.join("libclock.so"));
    command.args(["run", "feature.plan.yaml", "--detach"]);
    for flags in [["working", "checking"], ["begun-a", "begun-b"]] {
        CommandOutput::from(command.output().unwrap()).assert_exit_code(EXIT_SUCCESS);
        for flag in flags.iter() {
            project.wait_for_flag(flag);
        }
    }
    project.run_cantata(EXIT_SUCCESS, "stop feature-2");
    let marker_file = std::fs::File::create(project.repo.join(".git/cantata/expired")).unwrap();
    marker_file.set_modified(std::time::UNIX_EPOCH).unwrap();

    project.set_flag("now");
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume feature");
    let journal = project.read_file(".git/cantata/runs/feature/journal.jsonl");
    let parse_timestamp =
        |line| serde_json::from_str::<serde_json::Value>(line).ok()?["at"].as_u64();
    let timestamps: Vec<u64> = journal.lines().filter_map(parse_timestamp).collect();
    assert!(timestamps[timestamps.len() - 1] - timestamps[0] > 399 * 86_400_000);
    assert_eq!(
        project.read_script_log().len(),
        4,
        "{:?}",
        project.read_script_log()
    );
    assert_eq!(project.list_landed_files(), "a.txt b.txt");

    let endpoint = cantata::ipc::Endpoint::new(&project.repo.join(".git/cantata"));
    wait_until("the engine to exit after expiry", || {
        endpoint.get_engine_pid().is_none()
    });
    assert!(marker_file.metadata().unwrap().len() > 0);
    project.run_cantata(EXIT_SUCCESS, "run --resume feature-2");
    let resumed_content = project.run_git("show cantata/feature-2:a.txt");
    assert_eq!(resumed_content.lines().count(), 2, "{resumed_content}");
}

#[test]
fn engine_and_agents_inherit_no_caller_file_descriptors() {
    let agent = "echo a > a.txt; (echo from-agent >&9) || true";
    let project = Project::new("[{id: a, description: x, gate: true}]", agent, "true");
    // `cat` exits only when no process holds the pipe's write end, and the engine keeps running for
    // the gate.
    let script = r#""$CANTATA" run feature.plan.yaml 9>&1 >/dev/null | cat"#;
    let result = project
        .create_command("sh")
        .args(["-c", script])
        .output()
        .unwrap();
    assert_eq!(result.stdout, b"");
    assert!(project.get_status()["engine_pid"].is_u64());
}

#[cfg(target_os = "linux")]
#[test]
fn stdout_write_failure_is_reported() {
    let project = Project::new(ONE_TASK, "", "true");
    let mut command = project.create_command(CANTATA_BINARY);
    let full_device = std::fs::File::create("/dev/full").unwrap();
    let result = command
        .args(["schema", "plan"])
        .stdout(full_device)
        .output();
    let result = CommandOutput::from(result.unwrap());
    result
        .assert_exit_code(EXIT_ERROR)
        .assert_output_contains("could not be written");
}

#[test]
fn piped_shell_returns_command_exit_status() {
    let project = Project::new(ONE_TASK, "exit 1", "true");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    let script = r#"echo 'echo a > a.txt; false' | "$CANTATA" shell a"#;
    let result = project
        .create_command("sh")
        .args(["-c", script])
        .output()
        .unwrap();
    assert_eq!(result.status.code(), Some(1));
    assert_eq!(project.read_saved_file("a", "a.txt"), "a");
}
