use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::*;
use crate::domain::authoring::DocumentRequest;
use crate::domain::plan::{Graph, Plan};
use script::DemoDocument;

fn load_demo_plan() -> Plan {
    let request = DocumentRequest::Plan(DocumentRequest::create_plan_options(None));
    let validated = (request.evaluate_document(
        DemoDocument::Plan.get_text(),
        Some(DemoDocument::Spec.get_text()),
    ))
    .unwrap();
    assert!(
        !validated.report.contains("Warnings:"),
        "{}",
        validated.report
    );
    validated.plan.unwrap()
}

/// Runs `command` in `directory`, and returns whether it succeeded and its stdout.
fn run_shell(directory: &Path, command: &str) -> (bool, String) {
    let output = Command::new("sh")
        .args(["-c", command])
        .current_dir(directory)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8_lossy(&output.stdout).into_owned(),
    )
}

fn run_command_expecting_success(directory: &Path, command: &str) -> String {
    let (succeeded, output) = run_shell(directory, command);
    assert!(succeeded, "{command}: {output}");
    output
}

/// Runs the turn twice, to simulate a restart after a kill, and commits the result.
fn run_turn_twice(directory: &Path, task: &str, role: &str) {
    for _ in 0..2 {
        let mut output = Vec::new();
        agent::run_scripted_turn(task, role, directory, None, &mut output, Duration::ZERO).unwrap();
        assert!(
            String::from_utf8(output)
                .unwrap()
                .contains("no model is used")
        );
    }
    run_command_expecting_success(
        directory,
        "git add -A && git commit -q --allow-empty -m turn",
    );
}

#[test]
fn every_landing_order_has_one_failure_and_one_conflict() {
    let plan = load_demo_plan();
    let graph = Graph::new(&plan).unwrap();
    for (order, style) in [
        ([0, 1, 2, 3, 4, 5], "merge"),
        ([2, 1, 0, 4, 3, 5], "zdiff3"),
        ([1, 0, 4, 2, 3, 5], "diff3"),
    ] {
        let temporary_directory = tempfile::tempdir().unwrap();
        let directory = temporary_directory.path();
        for (path, text) in list_sample_files() {
            std::fs::create_dir_all(directory.join(path).parent().unwrap()).unwrap();
            std::fs::write(directory.join(path), text).unwrap();
        }
        run_command_expecting_success(
            directory,
            "git init -qb landed && git config user.name Test && git config user.email test@example.com",
        );
        run_command_expecting_success(
            directory,
            &format!("{CHECK} && git add -A && git commit -qm base && git tag base"),
        );

        let mut failures = Vec::new();
        let mut conflict_count = 0;
        for index in order {
            let task = plan.tasks[index].id.as_str();
            let is_root = graph.get_parents(index).is_empty();
            run_command_expecting_success(
                directory,
                if is_root {
                    "git checkout -q base"
                } else {
                    "git checkout -q --detach landed"
                },
            );
            run_turn_twice(directory, task, "implement");
            if !is_root {
                run_turn_twice(directory, task, "repair");
            }
            if !run_shell(
                directory,
                &format!("git -c merge.conflictStyle={style} merge -q landed -m merge"),
            )
            .0
            {
                conflict_count += 1;
                run_turn_twice(directory, task, "resolve");
            }
            if !run_shell(directory, CHECK).0 {
                failures.push(task);
                run_turn_twice(directory, task, "repair");
                run_turn_twice(directory, task, "implement");
            }
            run_command_expecting_success(directory, CHECK);
            for path in
                run_command_expecting_success(directory, "git diff --name-only landed").lines()
            {
                assert_eq!(
                    plan.tasks[index].declares_file(path),
                    path != "jot.sh",
                    "{task} {path}"
                );
            }
            run_command_expecting_success(directory, "git checkout -qB landed");
        }
        assert_eq!((failures, conflict_count), (vec!["progress-bar"], 1));
        assert!(
            run_command_expecting_success(directory, "sh tour.sh")
                .ends_with("3. [x] Tune the cello\n██████░░░░ 66%\n")
        );
    }
}

#[test]
fn conflicting_tasks_start_first_and_script_uses_spec_path() {
    let plan = load_demo_plan();
    assert_eq!(Graph::new(&plan).unwrap().get_priority_order()[..2], [0, 1]);
    let spec = format!("specs/{}.md", crate::base::id::slugify_first_words(BRIEF));
    assert!(include_str!("../../../assets/demo/script.toml").contains(&spec));
}

#[test]
fn unscripted_task_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let error = run_turn("other", "implement", directory.path(), &mut Vec::new()).unwrap_err();
    assert!(error.to_string().contains("`other`"));
}

#[test]
fn scripted_spec_has_no_gaps() {
    let validated =
        DocumentRequest::new_spec(BRIEF).evaluate_document(DemoDocument::Spec.get_text(), None);
    let report = validated.unwrap().report;
    assert!(report.starts_with("Gap score 100"), "{report}");
}
