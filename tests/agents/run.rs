//! End-to-end runs with the real binary, its engine, git and Claude Code.

use std::process::Command;

use serde_json::json;

use crate::exit_code::*;
use crate::fixture::wait_until;
use crate::model::Script;
use crate::model::Step::{self, HttpError, Question, Text};
use crate::project::{Project, collect_task_field, create_word_step, find_inbox_item_id};

const SIX_TASKS: &str = "
spec: spec.md
tasks:
  - {id: ash, description: Write ash., requirements: [FR-001]}
  - {id: birch, description: Write birch.}
  - {id: cedar, description: Write cedar.}
  - {id: elm, description: Write elm., dependencies: [ash, birch]}
  - {id: fir, description: Write fir., dependencies: [cedar]}
  - {id: oak, description: Write oak., dependencies: [elm, fir]}
";
const DEPENDENT_TASKS: &str = "
tasks:
  - {id: ash, description: Write ash.}
  - {id: birch, description: Write birch., dependencies: [ash]}
";
const INDEPENDENT_TASKS: &str = "
tasks:
  - {id: ash, description: Write ash.}
  - {id: birch, description: Write birch.}
";

#[test]
fn six_tasks_are_accepted_after_repair_permission_and_question() {
    let project = Project::new(
        SIX_TASKS,
        vec![
            (
                "Write ash.",
                vec![create_word_step("ash"), Text("Ash is planted.")],
            ),
            (
                "Write birch.",
                vec![
                    Step::from_file("words/birch", "broken\n"),
                    Text("All is well."),
                ],
            ),
            ("a word is corrupt", vec![create_word_step("birch")]),
            ("Write cedar.", vec![create_word_step("cedar")]),
            (
                "Write elm.",
                vec![Step::from_command("sh -c 'cat words/ash > words/elm'")],
            ),
            (
                "Write fir.",
                vec![
                    Question("Which fir?", ["Tall", "Short"]),
                    create_word_step("fir"),
                ],
            ),
            ("Write oak.", vec![create_word_step("oak")]),
        ],
    );
    project.run_cantata(&["run", "plan.yaml"], EXIT_WAITING);
    let status = project.get_status();
    assert_eq!(
        collect_task_field(&status, "state"),
        json!([
            "landed",
            "landed",
            "landed",
            "needs-you",
            "needs-you",
            "waiting"
        ])
    );
    project.run_cantata(
        &["approve", find_inbox_item_id(&status, "permission")],
        EXIT_SUCCESS,
    );
    project.run_cantata(
        &[
            "answer",
            find_inbox_item_id(&status, "question"),
            "the-silver-one",
        ],
        EXIT_SUCCESS,
    );
    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);

    let status = project.get_status();
    let model = &project.fixture.model;
    assert_eq!(
        collect_task_field(&status, "attempts"),
        json!([1, 2, 1, 1, 1, 1])
    );
    assert!(status["cost_usd"].as_f64().unwrap() > 0.0);
    assert!(model.count_requests_containing(&["All is well.", "a word is corrupt"]) > 0);
    assert!(model.count_requests_containing(&["Write fir.", "the-silver-one"]) > 0);
    let elm_request = model.find_request_body("Write elm.").to_string();
    assert!(elm_request.contains("A word has a file.") && elm_request.contains("Ash is planted."));
    assert!(
        project
            .run_cantata(&["logs", "fir"], EXIT_SUCCESS)
            .contains("[AskUserQuestion] Which fir?")
    );
    assert_eq!(project.run_git(&["ls-files", "words"]), "words/first");
    assert_eq!(project.run_git(&["status", "--porcelain"]), "");

    project.run_cantata(&["accept"], EXIT_SUCCESS);
    assert_eq!(project.get_status()["state"], "accepted");
    assert_eq!(project.run_git(&["rev-list", "--count", "main"]), "7");
    assert_eq!(project.run_git(&["status", "--porcelain"]), "");
    assert_eq!(
        project.fixture.read_file("work/words/elm").unwrap(),
        "ash\n"
    );
}

#[tokio::test]
async fn killed_engine_loses_no_work_repeats_none_and_leaves_no_process() {
    let slow_step = Step::from_command("sh -c 'echo half > words/half; exec sleep 600'");
    let project = Project::new(
        DEPENDENT_TASKS,
        vec![
            ("Write ash.", vec![create_word_step("ash")]),
            ("Write birch.", vec![slow_step]),
            ("You were interrupted", vec![create_word_step("birch")]),
        ],
    );
    let model = &project.fixture.model;
    project.run_cantata(&["run", "plan.yaml"], EXIT_WAITING);
    let status_before = project.get_status();
    assert_eq!(status_before["tasks"][0]["state"], "landed");
    let ash_request_count = model.count_requests_containing(&["Your task: ash"]);
    assert!(ash_request_count > 0);
    project.run_cantata(
        &["approve", find_inbox_item_id(&status_before, "permission")],
        EXIT_SUCCESS,
    );
    let engine_pid = status_before["engine_pid"].to_string();
    let is_sleep_process = |pid: &String| run_ps(&["-o", "comm=", "-p", pid]) == "sleep";
    wait_until(|| {
        list_descendant_pids(&engine_pid)
            .iter()
            .any(is_sleep_process)
    })
    .await;
    let old_pids = list_descendant_pids(&engine_pid);
    let kill_status = Command::new("kill").args(["-KILL", &engine_pid]).status();
    assert!(kill_status.unwrap().success());
    project
        .wait_for_status(|status| status["engine_pid"].is_null())
        .await;

    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);
    let status_after = project.get_status();
    assert_eq!(
        status_after["tasks"][0]["commit"],
        status_before["tasks"][0]["commit"]
    );
    assert_eq!(
        model.count_requests_containing(&["Your task: ash"]),
        ash_request_count
    );
    assert_eq!(collect_task_field(&status_after, "attempts"), json!([1, 1]));
    assert!(model.count_requests_containing(&["exec sleep 600", "You were interrupted"]) > 0);
    assert_eq!(model.count_in_last_request("Your task: birch"), 1);
    let remaining_processes = run_ps(&["-o", "stat=,pid=,comm=", "-p", &old_pids.join(",")]);
    assert!(
        remaining_processes
            .lines()
            .all(|line| line.starts_with('Z')),
        "{remaining_processes}"
    );
    project.run_cantata(&["accept"], EXIT_SUCCESS);
    assert_eq!(
        project.fixture.read_file("work/words/half").unwrap(),
        "half\n"
    );
    assert_eq!(
        project.fixture.read_file("work/words/birch").unwrap(),
        "birch\n"
    );
}

#[test]
fn rejected_api_key_creates_one_inbox_item_for_all_tasks() {
    let project = Project::new(
        INDEPENDENT_TASKS,
        vec![("Your task", vec![HttpError(401, "Invalid key")])],
    );
    let output = project.run_cantata(&["run", "plan.yaml"], EXIT_FAILURE);
    assert!(output.contains("claude auth login"), "{output}");
    let status = project.get_status();
    assert_eq!(status["inbox"].as_array().unwrap().len(), 1, "{status}");

    project
        .fixture
        .model
        .replace_scripts(create_successful_scripts());
    project.run_cantata(
        &["approve", find_inbox_item_id(&status, "failure")],
        EXIT_SUCCESS,
    );
    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);
    assert_eq!(
        collect_task_field(&project.get_status(), "attempts"),
        json!([1, 1])
    );
}

fn create_successful_scripts() -> Vec<Script> {
    vec![
        ("Write ash.", vec![create_word_step("ash")]),
        ("Write birch.", vec![create_word_step("birch")]),
    ]
}

fn list_descendant_pids(pid: &str) -> Vec<String> {
    let children = run_ps(&["-o", "pid=", "--ppid", pid]);
    let list_subtree = |child: &str| [vec![child.to_owned()], list_descendant_pids(child)].concat();
    children.split_whitespace().flat_map(list_subtree).collect()
}

fn run_ps(arguments: &[&str]) -> String {
    let output = Command::new("ps").args(arguments).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
