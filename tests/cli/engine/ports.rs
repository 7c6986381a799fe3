//! Checks that listen on a port without a sandbox, where all tasks share one loopback interface.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::support::exit_code::*;
use crate::support::project::{Project, wait_for_output, wait_until};

/// `serve PORT` starts a git daemon whose one branch is named by the worktree's `answer.txt`, and
/// suppresses its bind error. `query PORT` succeeds if the server on PORT has the branch `right`.
const SERVER_FUNCTIONS: &str = r#"
serve() {
    directory=$(mktemp -d "$SIDE/served.XXXXXX")
    git init -q -b "$(cat answer.txt)" "$directory/repository"
    git -C "$directory/repository" -c user.name=a -c user.email=a@example.invalid \
        commit -q --allow-empty -m empty
    git daemon --reuseaddr --listen=127.0.0.1 --port=$1 --export-all --verbose \
        --base-path="$directory" 2>"$directory/log" &
    until grep -qs 'Ready to rumble\|unable to allocate' "$directory/log"; do sleep 0.02; done
}
query() { git ls-remote git://127.0.0.1:$1/repository | grep refs/heads/right; }
"#;

const PASSING_AND_FAILING_TASKS: &str = "[{id: good, description: x}, {id: bad, description: x}]";

/// A project whose scripts have the server functions, and a free port in `$PORT`.
fn create_project(tasks: &str, agent: &str, check: &str) -> Project {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let [agent, check] = [agent, check].map(|body| {
        // The base commit is checked without a task, so `$T` is empty.
        format!("[ -n \"$T\" ] || exit 0\nPORT={port}{SERVER_FUNCTIONS}{body}")
    });
    let project = Project::new(tasks, &agent, &check);
    project.write_file("answer.txt", "right\n");
    project.commit_all_changes();
    project.write_config("attempts = 1");
    project
}

#[track_caller]
fn assert_only_passing_task_lands(project: &Project) {
    wait_for_output(project.spawn_cantata("run feature.plan.yaml"));
    assert_eq!(project.get_task_states(), "landed failed");
}

/// The agent of task `bad` writes a wrong `answer.txt`, and exits after the server of task `good`
/// starts.
const WRONG_ANSWER_AGENT: &str =
    "echo $T > $T.txt; [ $T = good ] || { echo wrong > answer.txt; wait_for_flag serving; }";

#[test]
fn first_result_from_server_of_other_check_is_discarded() {
    let check = "
        if [ $T = good ]; then
            if is_first_call good; then set_flag checking; wait_for_flag unobserved; fi
            serve $PORT; set_flag serving; wait_for_flag queried; query $PORT
        else
            if is_first_call bad; then set_flag unobserved; wait_for_flag serving; fi
            serve $PORT; query $PORT; status=$?; log_line bad $status; set_flag queried; exit $status
        fi";
    let agent =
        "echo $T > $T.txt; [ $T = good ] || { echo wrong > answer.txt; wait_for_flag checking; }";
    let project = create_project(PASSING_AND_FAILING_TASKS, agent, check);
    assert_only_passing_task_lands(&project);
    let logs = project.run_cantata(EXIT_SUCCESS, "logs bad");
    assert_eq!(
        project.count_script_log_lines("bad 0"),
        1,
        "{}",
        logs.stdout
    );
    logs.assert_output_contains("Result discarded: another worktree listened on port");
}

#[test]
fn check_known_to_listen_is_serialized() {
    let check = "
        log_line $T started; serve $PORT
        if [ $T = good ]; then set_flag serving; wait_for_flag release; fi
        query $PORT";
    let project = create_project(PASSING_AND_FAILING_TASKS, WRONG_ANSWER_AGENT, check);
    project.start_detached_run();
    project.wait_for_flag("serving");
    wait_until("the check to wait", || {
        let logs = wait_for_output(project.spawn_cantata("logs bad"));
        logs.stdout.contains("Waiting for another check")
    });
    assert_eq!(project.count_script_log_lines("bad started"), 0);
    project.set_flag("release");
    project.wait_for_states("landed failed");
}

#[test]
fn different_commands_on_one_port_do_not_share_server() {
    let tasks = "[{id: good, description: x, checks: ['$SIDE/check good']},
                  {id: bad, description: x, checks: ['$SIDE/check bad']}]";
    let check = r#"
        [ "$1" = $T ] || exit 0
        serve $PORT
        if [ $T = good ]; then set_flag serving; wait_for_flag queried; fi
        query $PORT; status=$?; set_flag queried; exit $status"#;
    let project = create_project(tasks, WRONG_ANSWER_AGENT, check);
    assert_only_passing_task_lands(&project);
}

#[test]
fn result_from_server_of_other_agent_is_discarded() {
    let agent = "
        echo $T > $T.txt
        if [ $T = good ]; then serve $PORT; set_flag serving; wait_for_flag release
        else echo wrong > answer.txt; wait_for_flag serving; fi";
    let project = create_project(PASSING_AND_FAILING_TASKS, agent, "serve $PORT; query $PORT");
    project.start_detached_run();
    project.wait_for_flag("serving");
    wait_until("the check to wait", || {
        let logs = wait_for_output(project.spawn_cantata("logs bad"));
        logs.stdout
            .contains("Waiting for a server in another worktree")
    });
    project.set_flag("release");
    project.wait_for_states("landed failed");
}

#[test]
fn checks_on_separate_port_blocks_run_concurrently() {
    let check = "serve $CANTATA_PORT; set_flag $T; wait_for_flag good; wait_for_flag bad; query $CANTATA_PORT";
    let agent =
        "echo $T > $T.txt; [ $T = good ] || { echo wrong > answer.txt; wait_for_flag good; }";
    let project = create_project(PASSING_AND_FAILING_TASKS, agent, check);
    assert_only_passing_task_lands(&project);
    for task in ["good", "bad"] {
        let logs = project.run_cantata(EXIT_SUCCESS, &format!("logs {task}"));
        assert!(!logs.stdout.contains("Result discarded"), "{}", logs.stdout);
    }
}

/// Runs one task with `check` while the user's server, started in `directory`, listens on
/// `$USER_PORT`. A connection that the user holds open must not affect the result.
fn run_with_user_server(directory: &str, check: &str) -> (Project, u16) {
    let mut project = create_project("[{id: a, description: x}]", "echo a > a.txt", check);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    drop(listener);
    project.env_vars.push(("USER_PORT", port.to_string()));
    project.run_git("branch right");
    project.run_git("clone -q --bare . ../repository");
    let mut server = project
        .create_command(&format!("{}/git-daemon", project.run_git("--exec-path")))
        .args([
            "--listen=127.0.0.1",
            "--export-all",
            &format!("--port={port}"),
        ])
        .arg(format!("--base-path={}", project.repo.join("..").display()))
        .current_dir(project.repo.join(directory))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let connect = || TcpStream::connect(("127.0.0.1", port));
    crate::support::project::wait_until("the server", || connect().is_ok());
    let run = project.spawn_cantata("run feature.plan.yaml");
    project.wait_for_flag("checking");
    let _user_connection = connect().unwrap();
    project.set_flag("connected");
    crate::support::project::wait_for_output(run);
    server.kill().unwrap();
    server.wait().unwrap();
    (project, port)
}

#[test]
fn result_from_development_server_stops_in_inbox() {
    let bind_error = "echo \"listen EADDRINUSE: address already in use :::$USER_PORT\"";
    for (directory, preamble) in [(".", "true"), ("..", bind_error)] {
        let check = format!("set_flag checking; {preamble}; query $USER_PORT");
        let (project, port) = run_with_user_server(directory, &check);
        assert_eq!(project.get_task_states(), "failed", "{directory}");
        let inbox = project.run_cantata(EXIT_SUCCESS, "inbox");
        inbox.assert_output_contains(&format!("your own server on port {port}"));
        assert_eq!(project.get_task("a")["attempts"], 1);
    }
}

#[test]
fn user_service_and_unrelated_development_server_do_not_invalidate_result() {
    for (directory, request) in [(".", "true"), ("..", "query $USER_PORT")] {
        let check = format!("set_flag checking; wait_for_flag connected; {request}");
        let (project, _) = run_with_user_server(directory, &check);
        assert_eq!(project.get_task_states(), "landed", "{directory}");
        let logs = project.run_cantata(EXIT_SUCCESS, "logs a");
        assert!(!logs.stdout.contains("Result discarded"), "{}", logs.stdout);
    }
}
