//! `cantata detect`, with an agent or a model that answers detection questions.

#[cfg(feature = "providers")]
mod http_models;
#[cfg(feature = "providers")]
mod replay;

use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::exit_code::*;
use crate::support::project::{CANTATA_BINARY, CommandOutput, ONE_TASK, Project, wait_for_output};

/// No server can listen on port 0, so an Ollama on the host is never found.
const UNREACHABLE_OLLAMA_HOST: &str = "127.0.0.1:0";

/// Creates a repository in which static detection finds nothing, with `config` as the user config.
fn create_undetectable_project(config: &str) -> Project {
    let project = Project::new(ONE_TASK, "", "");
    project.write_user_file("config.toml", config);
    project
}

/// Creates an undetectable repository, with `script` as the agent in the user config.
fn create_project_with_agent(script: &str) -> Project {
    let project = create_undetectable_project("");
    let agent = project.side_directory.join("answerer");
    let script = format!(
        "PATH=/usr/bin:/bin; log_line \"$ROLE\" $(ls -A)\n\
         prompt_contains() {{ grep -q \"$1\" \"$CANTATA_PROMPT_FILE\"; }}\n\
         write_answer() {{ echo \"$1\" > \"$CANTATA_OUTPUT_FILE\"; exit; }}\n\
         {script}\nwrite_answer '{{\"value\": null}}'"
    );
    project.write_script(&agent, &script);
    project.write_user_file("config.toml", &format!("agents.mine.command = [{agent:?}]"));
    project
}

/// Builds a `cantata detect` command that cannot find the host's agents or model servers.
fn create_detect_command(project: &Project, arguments: &str) -> Command {
    let mut command = project.create_command(CANTATA_BINARY);
    command
        .args(["detect", "--json"])
        .args(arguments.split_whitespace());
    command
        .env("PATH", &project.side_directory)
        .env("OLLAMA_HOST", UNREACHABLE_OLLAMA_HOST);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn run_command(command: &mut Command, expected_code: i32) -> CommandOutput {
    CommandOutput::from(command.output().unwrap()).assert_exit_code(expected_code)
}

#[test]
fn agent_answers_are_attributed_logged_and_cached_by_content() {
    let project = create_project_with_agent(
        r#"prompt_contains 'its tests' && write_answer '{"value": "make check"}'"#,
    );
    run_command(&mut create_detect_command(&project, ""), EXIT_SUCCESS);
    assert!(project.read_script_log().is_empty());

    let first_output = run_command(
        &mut create_detect_command(&project, "--mode full --log-file ../side/log"),
        EXIT_SUCCESS,
    );
    let service = &first_output
        .assert_output_contains("8 questions answered by mine")
        .parse_json()["services"][0];
    assert_eq!(service["commands"]["test"], "make check");
    assert_eq!(service["sources"]["test"], "model");
    assert_eq!(project.read_script_log(), ["answer"; 8]);
    assert!(project.read_side_file("log").contains("make check"));

    let cached_output = run_command(
        &mut create_detect_command(&project, "--mode full"),
        EXIT_SUCCESS,
    );
    assert_eq!(
        &cached_output
            .assert_output_contains("from the cache")
            .parse_json()["services"][0],
        service
    );
    assert_eq!(project.read_script_log().len(), 8);
    project.write_file("README.md", "Changed.\n");
    run_command(
        &mut create_detect_command(&project, "--mode full"),
        EXIT_SUCCESS,
    );
    assert_eq!(project.read_script_log().len(), 16);
}

#[test]
fn invalid_answer_is_reported_and_not_cached() {
    let project = create_project_with_agent(
        r#"prompt_contains 'TCP port' && write_answer 'The {port} is: {"value": "eighty"}.'
        prompt_contains 'its tests' && write_answer 'Sure!'
        prompt_contains 'lints it' && exit 3
        prompt_contains 'builds it' && exit 0"#,
    );
    let result = run_command(
        &mut create_detect_command(&project, "--mode llm"),
        EXIT_SUCCESS,
    );
    result
        .assert_output_contains("invalid answer: at '/value'")
        .assert_output_contains("it is not JSON");
    result
        .assert_output_contains("exit status 3")
        .assert_output_contains("wrote no $CANTATA_OUTPUT_FILE");
    assert!(result.parse_json()["services"][0]["port"].is_null());
    run_command(
        &mut create_detect_command(&project, "--mode llm"),
        EXIT_SUCCESS,
    );
    assert_eq!(project.read_script_log().len(), 8 + 4);
}

#[test]
fn questions_are_sent_concurrently() {
    let project = create_project_with_agent(
        "prompt_contains 'programming language' && wait_for_flag port; prompt_contains 'TCP' && set_flag port",
    );
    run_command(
        &mut create_detect_command(&project, "--mode llm"),
        EXIT_SUCCESS,
    )
    .assert_output_contains("8 questions answered");
}

#[test]
fn model_timeout_is_reported_as_note() {
    let project = create_project_with_agent("sleep 600");
    run_command(
        &mut create_detect_command(&project, "--mode full --timeout 1"),
        EXIT_SUCCESS,
    )
    .assert_output_contains("8 questions unanswered: the model gave no answer within 1s");
}

#[test]
fn sigterm_terminates_agent() {
    let project = create_project_with_agent(
        r#"prompt_contains TCP && { echo $$ > "$SIDE/pid"; set_flag asked; sleep 600; }"#,
    );
    let child = create_detect_command(&project, "--mode full")
        .spawn()
        .unwrap();
    project.wait_for_flag("asked");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    wait_for_output(child)
        .assert_exit_code(EXIT_INTERRUPTED)
        .assert_output_contains("stopped before");
    assert!(!project.is_process_running("pid"));
}

#[test]
fn repository_agent_program_is_never_run() {
    let project = create_undetectable_project("agents.mine.command = ['./agent.sh']");
    project.write_script(&project.repo.join("agent.sh"), "log_line ran");
    run_command(
        &mut create_detect_command(&project, "--mode full"),
        EXIT_SUCCESS,
    )
    .assert_output_contains("no model can be asked");
    assert!(project.read_script_log().is_empty());
}

#[test]
fn answer_is_not_read_through_symlink_or_fifo() {
    for create_file in [r#"ln -s "$SIDE/private""#, "mkfifo"] {
        let project =
            create_project_with_agent(&format!(r#"{create_file} "$CANTATA_OUTPUT_FILE"; exit"#));
        project.write_file("../side/private", r#"{"value": "private-text"}"#);
        let result = run_command(
            &mut create_detect_command(&project, "--mode llm"),
            EXIT_SUCCESS,
        );
        result.assert_output_contains("not a regular file");
        assert!(!result.parse_json().to_string().contains("private-text"));
    }
}
