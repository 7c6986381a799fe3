//! Commands without a terminal: predefined answers, missing answers and JSON output.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use cantata::client::questions::FORMS;
use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::package_mirror::PackageMirror;
use crate::support::project::*;
use crate::support::pty::{PtySession, format_view};

const GATED_TASK: &str = "[{id: a, description: Do a, gate: true}]";
const SPECIAL_CHARACTERS: &str = "Say \"it's\" `$(touch x)` \\ 'é'\nand --more";
/// An agent script that writes a spec, a plan or a task file, depending on `$ROLE`.
const MULTI_ROLE_AGENT: &str = r#"case $ROLE in
    specify) printf '# Themes\n\n- **FR-001**: There are two themes.\n' > "$CANTATA_OUTPUT_FILE" ;;
    plan) echo 'tasks: [{id: a, description: Do a, requirements: [FR-001]}]' > "$CANTATA_OUTPUT_FILE" ;;
    implement | repair) echo more >> $T.txt ;;
esac"#;

fn run_with_answers(
    project: &Project,
    expected_code: i32,
    arguments: &str,
    answers: Value,
) -> CommandOutput {
    let answers = shell_words::quote(&answers.to_string()).into_owned();
    project.run_cantata(
        expected_code,
        &format!("{arguments} --answers-json {answers}"),
    )
}

/// Passes `bytes` as the answers file on stdin. Stdin is a socket, as it is for a child process of
/// Node.js.
fn run_with_stdin_answers(project: &Project, arguments: &str, bytes: &[u8]) -> CommandOutput {
    let (mut parent_socket, child_socket) = UnixStream::pair().unwrap();
    parent_socket.write_all(bytes).unwrap();
    drop(parent_socket);
    let mut command = project.create_command(CANTATA_BINARY);
    command
        .args(arguments.split(' '))
        .args(["--answers-file", "-"]);
    command
        .stdin(OwnedFd::from(child_socket))
        .output()
        .unwrap()
        .into()
}

fn get_missing_question_ids(result: &CommandOutput) -> Vec<String> {
    let error = &result.parse_json()["error"];
    let questions = error["questions"].as_array().unwrap().iter();
    questions
        .map(|question| question["id"].as_str().unwrap().to_owned())
        .collect()
}

/// Creates a project with a package manifest and no configured checks.
fn create_project_without_checks() -> Project {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    let config = project.read_file(".cantata/config.toml");
    project.write_file(
        ".cantata/config.toml",
        &config.replace("checks = ['$SIDE/check']", "setup = []"),
    );
    project.write_file("package.json", r#"{"name": "one"}"#);
    project.commit_all_changes();
    project
}

#[test]
fn missing_answers_are_listed_together_and_can_be_supplied() {
    let project = create_project_without_checks();
    for flag in ["", "--non-interactive", "--json"] {
        let result = project.run_cantata(EXIT_FAILURE, &format!("run {flag}"));
        assert_eq!(get_missing_question_ids(&result), ["brief", "checks"]);
        assert_eq!(result.parse_json()["error"]["code"], "answer-needed");
    }
    let result = project.run_cantata(EXIT_FAILURE, "specify -o shared.txt");
    assert_eq!(get_missing_question_ids(&result), ["brief", "replace"]);
    let mut answers = json!({"brief": "themes", "replace": false});
    run_with_answers(
        &project,
        EXIT_FAILURE,
        "specify -o shared.txt",
        answers.clone(),
    )
    .assert_output_contains("nothing was changed");
    assert_eq!(
        (project.read_file("shared.txt"), project.read_script_log()),
        ("one\n".into(), vec![])
    );
    answers["replace"] = true.into();
    run_with_answers(&project, EXIT_SUCCESS, "specify -o shared.txt", answers);
    assert!(project.read_file("shared.txt").contains("FR-001"));

    let checks = [
        "echo one >> $SIDE/ran-$CANTATA_TASK",
        "echo two >> $SIDE/ran-$CANTATA_TASK",
    ];
    run_with_answers(
        &project,
        EXIT_SUCCESS,
        "run",
        json!({"plan": "feature.plan.yaml", "checks": checks}),
    );
    assert!(project.read_side_file("ran-a").starts_with("one\ntwo"));
    run_with_answers(
        &project,
        EXIT_ERROR,
        "run",
        json!({"plan": "feature.plan.yaml", "brief": "x"}),
    );
}

#[test]
fn special_characters_on_stdin_reach_agent() {
    let project = Project::new(GATED_TASK, MULTI_ROLE_AGENT, "true");
    let encode_answer = |key: &str| json!({ key: SPECIAL_CHARACTERS }).to_string().into_bytes();
    run_with_stdin_answers(&project, "specify -o out.md", &encode_answer("brief"))
        .assert_exit_code(EXIT_SUCCESS);
    project.run_plan_with_expected_code(EXIT_WAITING);
    run_with_stdin_answers(&project, "answer a", &encode_answer("text"))
        .assert_exit_code(EXIT_SUCCESS);
    run_with_stdin_answers(&project, "add", &encode_answer("text")).assert_exit_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_WAITING, "run --resume");
    let added_task_id = project.get_status()["tasks"][1]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    for prompt in [
        "spec-specify",
        "a-repair",
        &format!("{added_task_id}-implement"),
    ] {
        let text = project.read_side_file(&format!("prompt-{prompt}"));
        assert!(
            SPECIAL_CHARACTERS.lines().all(|line| text.contains(line)),
            "{prompt}: {text}"
        );
    }
}

#[test]
fn flags_override_inline_answers_which_override_file() {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    project.write_file("../side/a.json", r#"{"brief": "file", "way": "quick"}"#);
    let arguments = "run --answers-file ../side/a.json";
    project.run_cantata(EXIT_SUCCESS, arguments);
    run_with_answers(
        &project,
        EXIT_SUCCESS,
        arguments,
        json!({"brief": "inline"}),
    );
    run_with_answers(
        &project,
        EXIT_SUCCESS,
        &format!("{arguments} -p flag"),
        json!({"brief": "inline", "checks": ["false"]}),
    )
    .assert_output_contains("`checks` is not used");
    assert_eq!(
        project.read_script_log(),
        ["file implement", "inline implement", "flag implement"]
    );
}

#[test]
fn answers_file_accepts_windows_encodings_and_reports_error_line() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let text = "\u{feff}{\r\n  \"replace\": true\r\n}\r\n";
    let utf16_bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16_bytes] {
        fs::write(project.side_directory.join("a.json"), bytes).unwrap();
        project.run_cantata(EXIT_SUCCESS, "init --answers-file ../side/a.json");
        run_with_stdin_answers(&project, "init", bytes).assert_exit_code(EXIT_SUCCESS);
    }
    let misspelled_text = text.replace("replace", "replase");
    run_with_stdin_answers(&project, "init", misspelled_text.as_bytes())
        .assert_exit_code(EXIT_ERROR)
        .assert_output_contains("stdin:2")
        .assert_output_contains("`replace`?");
    project.write_file("big.json", &" ".repeat((256 << 10) + 1));
    project
        .run_cantata(EXIT_ERROR, "init --answers-file big.json")
        .assert_output_contains("256 KiB");
    run_with_answers(&project, EXIT_ERROR, "status", json!({"replace": true}))
        .assert_output_contains("takes no answers");
}

#[test]
fn predefined_answers_cannot_approve_user_gate() {
    let agent = r#"echo $T > $T.txt; [ $T = b ] || exit 0; wait_for_flag open; cd "$REPO"
        "$CANTATA" answer a --answers-json '{"text": "yes"}' > "$SIDE/tried" 2>&1; echo $? >> "$SIDE/tried""#;
    let tasks = "[{id: a, description: Do a, gate: true}, {id: b, description: Do b}]";
    let mut project = Project::new(tasks, agent, "true");
    project
        .env_vars
        .push(("REPO", project.repo.display().to_string()));
    project.start_detached_run();
    project.wait_for_states("needs-you working");
    project.set_flag("open");
    project.wait_for_states("needs-you landed");
    let attempt_output = project.read_side_file("tried");
    assert!(
        attempt_output.contains("only the user") && attempt_output.ends_with('1'),
        "{attempt_output}"
    );
    for (arguments, key) in [
        ("checklist gate spec", "approve"),
        ("run -p x", "first_commit"),
    ] {
        run_with_answers(&project, EXIT_ERROR, arguments, json!({ key: true }))
            .assert_output_contains("only the user");
    }
}

#[test]
fn terminal_prompts_for_missing_answers_unless_non_interactive() {
    let project = create_project_without_checks();
    let mut non_interactive_session =
        PtySession::spawn_cantata(&project, "specify --non-interactive");
    non_interactive_session.wait_for_text("\"questions\"");
    assert_eq!(non_interactive_session.wait_for_exit(), Some(1));
    let mut session = PtySession::spawn_cantata(&project, "run --no-tui");
    session.wait_for_text("Which plan").send_keys("\r");
    session
        .wait_for_text("What should be built?")
        .send_keys("\r");
    session.wait_for_text("is empty").send_keys("themes\r");
    session
        .wait_for_text("How should it be built?")
        .send_keys("2\r");
    session.wait_for_text("Use them?").send_keys("\r");
    session
        .wait_for_text("Which command")
        .send_keys("touch $SIDE/checked\r");
    assert_eq!(session.wait_for_exit(), Some(0));
    assert_eq!(project.read_script_log(), ["themes implement"]);
    assert!(project.side_directory.join("checked").exists());
}

#[test]
fn ctrl_c_at_prompt_exits_130() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_git("checkout -q --orphan unborn");
    let script = "trap : INT; cantata run feature.plan.yaml; echo exit $?";
    let session = PtySession::spawn_shell(&project, script, 100, 30);
    session.wait_for_text("Commit all its files now?");
    // The first Ctrl-C can arrive before the prompt starts reading.
    wait_until("the command to exit", || {
        let timeout = Duration::from_millis(500);
        session
            .send_keys("\x03")
            .wait_for_view_timeout(timeout, |view| format_view(view).contains("exit 130"))
    });
}

#[test]
fn questions_command_lists_existing_commands_and_flags() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    for form in FORMS {
        let command = form.command;
        let output = project.run_cantata(EXIT_SUCCESS, &format!("questions {command} --json"));
        assert_eq!(output.parse_json(), form.to_json());
        let help = project.run_cantata(EXIT_SUCCESS, &format!("{command} --help"));
        for flag in form.questions.iter().filter_map(|question| question.flag) {
            help.assert_output_contains(flag);
        }
    }
    let schema = project
        .run_cantata(EXIT_SUCCESS, "questions run --schema")
        .parse_json();
    assert_eq!(schema["properties"]["way"]["default"], "planned");
    project
        .run_cantata(EXIT_ERROR, "questions specifi")
        .assert_output_contains("`specify`?");
}

/// Runs `line` with `--json`, and asserts that it exits and prints only JSON.
fn run_and_validate_json(project: &Project, line: &str, stdin: fn() -> Stdio) -> CommandOutput {
    let create_output_file = |name: &str| File::create(project.side_directory.join(name)).unwrap();
    let mut command = project.create_command(CANTATA_BINARY);
    command
        .args(line.split_whitespace())
        .arg("--json")
        .stdin(stdin());
    if line == "doctor" {
        // `doctor` starts each agent CLI that is on the PATH.
        command.env("PATH", &project.side_directory);
    }
    let mut child = command
        .stdout(create_output_file("out"))
        .stderr(create_output_file("err"))
        .spawn()
        .unwrap();
    wait_until(line, || child.try_wait().unwrap().is_some());
    let stdout_text = project.read_side_file("out");
    let stderr_text = project.read_side_file("err");
    let parse_object = |text: &str| match serde_json::from_str::<Value>(text) {
        Ok(value) if value.is_object() => value,
        _ => panic!("`{line}` printed {text:?}"),
    };
    for progress in stderr_text.lines().map(parse_object) {
        assert!(
            progress["event"] == "progress" && progress["message"].is_string(),
            "{progress}"
        );
    }
    let results: Vec<_> = stdout_text.lines().map(parse_object).collect();
    let is_streaming = line.starts_with("run") || line.starts_with("demo");
    assert!(
        results.len() == 1 || is_streaming && results.len() > 1,
        "`{line}`: {stdout_text}"
    );
    let code = child.wait().unwrap().code().unwrap();
    let error = &results[results.len() - 1]["error"];
    let is_complete =
        error["code"].is_string() && error["message"].is_string() && error.get("hint").is_some();
    assert!(
        if error.is_null() {
            code != 2
        } else {
            is_complete && code != 0
        },
        "`{line}`: {stdout_text}"
    );
    CommandOutput {
        exit_code: code,
        stdout: stdout_text,
        stderr: stderr_text,
    }
}

/// Returns `command`, followed by all subcommands that its `--help` lists, recursively.
fn list_subcommands(project: &Project, command: &str) -> Vec<String> {
    let help = project
        .run_cantata(EXIT_SUCCESS, &format!("{command} --help"))
        .stdout;
    let command_lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = command_lines
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        // `mcp` is a server, which blocks on stdin by design.
        .filter(|name| !["", "help", "mcp"].contains(name));
    let subcommands =
        names.flat_map(|name| list_subcommands(project, format!("{command} {name}").trim()));
    [command.to_owned()]
        .into_iter()
        .chain(subcommands)
        .collect()
}

fn assert_all_commands_exit_with_json(stdin: fn() -> Stdio) {
    let mut project = Project::new(GATED_TASK, MULTI_ROLE_AGENT, "true");
    let mirror = PackageMirror::start(&project, "busybox");
    project
        .env_vars
        .push(("CANTATA_IMAGE_REPOSITORY", mirror.get_url()));
    let specify_output =
        run_and_validate_json(&project, "specify themes", stdin).assert_exit_code(EXIT_SUCCESS);
    specify_output.assert_output_contains(r#""task":"spec""#);
    assert_eq!(
        run_and_validate_json(&project, "specify more --silent", stdin).stderr,
        ""
    );
    for (expected_code, arguments) in [
        (EXIT_SUCCESS, "completions bash"),
        (EXIT_SUCCESS, "schema plan"),
        (EXIT_SUCCESS, "analyze themes.md"),
        (EXIT_SUCCESS, "decompose themes.md"),
        (EXIT_SUCCESS, "plan feature.plan.yaml"),
        (EXIT_WAITING, "run feature.plan.yaml"),
        (EXIT_SUCCESS, ""),
        (EXIT_SUCCESS, "review"),
        (EXIT_SUCCESS, "logs a"),
        (EXIT_ERROR, "attach a"),
        (EXIT_ERROR, "shell a"),
        (EXIT_FAILURE, "answer a"),
        (EXIT_SUCCESS, "deny a"),
        (EXIT_SUCCESS, "retry a"),
        (EXIT_WAITING, "run --resume"),
        (EXIT_SUCCESS, "approve a"),
        (EXIT_SUCCESS, "add more"),
        (EXIT_SUCCESS, "run --resume"),
        (EXIT_FAILURE, "overrule 1"),
        (EXIT_SUCCESS, "accept"),
        (EXIT_SUCCESS, "checklist init mine"),
        (EXIT_FAILURE, "checklist complete x"),
        (EXIT_FAILURE, "checklist gate specify"),
    ] {
        run_and_validate_json(&project, arguments, stdin).assert_exit_code(expected_code);
    }
    let commands = list_subcommands(&project, "");
    assert!(commands.contains(&"checklist pre-commit".to_owned()));
    for command in commands {
        run_and_validate_json(
            &project,
            &command.replace("demo", "demo ../side/demo"),
            stdin,
        );
    }
}

#[test]
fn all_commands_exit_with_json_while_stdin_is_open() {
    assert_all_commands_exit_with_json(Stdio::piped);
}

#[test]
fn all_commands_exit_with_json_with_null_stdin() {
    assert_all_commands_exit_with_json(Stdio::null);
}

#[test]
fn shell_does_not_block_on_idle_pipe() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let mut command = project.create_command(CANTATA_BINARY);
    command.args(["shell", "a"]).stdin(Stdio::piped());
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the shell to exit", || child.try_wait().unwrap().is_some());
    wait_for_output(child)
        .assert_exit_code(EXIT_ERROR)
        .assert_output_contains("no commands");
}
