//! From a brief to accepted commits, with user approval gates after the spec and after the plan.

use nix::sys::signal::Signal;

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

const MULTI_ROLE_AGENT: &str = r#"case $ROLE in
    specify) echo stray > stray.txt; printf '# Greeting\n\n## Overview\n\nSay hello to people.\n\n## Requirements\n\n- **FR-001**: It prints hello.\n' > "$CANTATA_OUTPUT_FILE" ;;
    plan) echo 'tasks: [{id: hello, description: Print hello, requirements: [FR-001]}]' > "$CANTATA_OUTPUT_FILE" ;;
    document) echo usage > README.md ;;
    *) echo $ROLE >> $T.txt ;;
esac"#;

fn wait_for_document_path(project: &Project, stage_index: usize) -> String {
    let get_path = || {
        project.get_status()["stages"][stage_index]["worktree"]
            .as_str()
            .map(str::to_owned)
    };
    wait_until("the document", || get_path().is_some());
    get_path().unwrap()
}

#[test]
fn spec_and_plan_gates_block_and_documents_land_on_accept() {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    project
        .run_cantata(EXIT_WAITING, "run -p 'Add a greeting'")
        .assert_output_contains("The spec is written");
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert_eq!(project.read_script_log(), ["spec specify"]);
    project.run_cantata(EXIT_SUCCESS, "approve spec");
    project
        .run_cantata(EXIT_WAITING, "run --resume")
        .assert_output_contains("The plan is written");
    project.signal_engine(Signal::SIGKILL);
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert_eq!(
        (
            project.read_script_log().len(),
            project.get_task_states().as_str()
        ),
        (2, "")
    );
    assert!(
        project
            .read_side_file("prompt-plan-plan")
            .contains("It prints hello")
    );
    project.run_cantata(EXIT_SUCCESS, "approve plan");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        project.read_script_log()[2..],
        ["hello implement", "update-docs document"]
    );
    assert!(!project.repo.join("specs").exists());
    project.write_file("mine.txt", "moved\n");
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    let expected_files = ".gitignore README.md hello.txt mine.txt shared.txt specs/add-a-greeting.md specs/add-a-greeting.plan.yaml";
    assert_eq!(
        project.run_git("ls-files").replace('\n', " "),
        expected_files
    );
}

#[test]
fn spec_edit_reopens_gate_or_revises_landed_spec() {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    project.run_cantata(EXIT_WAITING, "run -p greet");
    let item = project.get_inbox_item_id("gate");
    let spec_path = wait_for_document_path(&project, 0);
    let edit_spec = |from: &str, to: &str| {
        std::fs::write(
            &spec_path,
            std::fs::read_to_string(&spec_path)
                .unwrap()
                .replace(from, to),
        )
        .unwrap()
    };
    edit_spec("prints hello", "prints howdy");
    project.run_cantata(EXIT_SUCCESS, &format!("approve {item}"));
    project
        .run_cantata(EXIT_WAITING, "run --resume")
        .assert_output_contains("The spec is written");
    for gate in ["spec", "plan"] {
        project.run_cantata(EXIT_SUCCESS, &format!("approve {gate}"));
        project.run_cantata(
            if gate == "spec" {
                EXIT_WAITING
            } else {
                EXIT_SUCCESS
            },
            "run --resume",
        );
    }
    assert!(
        project
            .read_side_file("prompt-hello-implement")
            .contains("prints howdy")
    );
    edit_spec("howdy", "hi there");
    project
        .run_cantata(EXIT_WAITING, "run --resume")
        .assert_output_contains("hello is stale");
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert!(
        project
            .run_git("show cantata/greet:specs/greet.md")
            .contains("prints hi there")
    );
}

#[test]
fn brief_to_accept_workflow_completes_in_tui() {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("type a brief")
        .send_keys("\r")
        .wait_for_text("What should be built?")
        .send_keys("greet\r")
        .wait_for_text("a spec and a plan")
        .send_keys("\r");
    tui.wait_for_text("1 needs you")
        .send_keys("2")
        .wait_for_text("Say hello to people")
        .send_keys("n")
        .wait_for_text("a approve")
        .send_keys("a");
    tui.wait_for_text("The plan is written")
        .send_keys("4")
        .wait_for_text("Print hello")
        .send_keys("n")
        .wait_for_text("a approve")
        .send_keys("a")
        .wait_for_text("A accept");
    tui.send_keys("A")
        .wait_for_text("y yes")
        .send_keys("y")
        .wait_for_text("Accepted");
    assert_eq!(project.read_file("hello.txt"), "implement\n");
}

#[test]
fn docs_task_with_no_changes_succeeds() {
    let project = Project::new(ONE_TASK, "[ $ROLE = document ] || echo a > a.txt", "true");
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --docs");
    assert_eq!(
        project.read_script_log(),
        ["a implement", "update-docs document"]
    );
    assert_eq!(
        project.run_git("rev-list --count trunk..cantata/feature"),
        "1"
    );
}

#[test]
fn documents_are_approved_on_their_screens_and_next_actions_are_shown() {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    project.run_cantata(EXIT_WAITING, "run -p 'Add a greeting'");
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("1 needs you")
        .wait_for_text("spec ●")
        .send_keys("2");
    tui.wait_for_text("╭ specs/add-a-greeting.md")
        .wait_for_text("a approve");
    tui.send_keys("ix\x1b")
        .wait_for_text("unsaved")
        .wait_for_text_removal("a approve");
    tui.send_keys("X")
        .wait_for_text("Discard")
        .send_keys("y")
        .wait_for_text("a approve");
    tui.send_keys("a")
        .wait_for_text("plan ●")
        .send_keys("4")
        .wait_for_text("critical");
    tui.wait_for_text("a approve").send_keys("a");
    tui.wait_for_text("7 review")
        .wait_for_text("P pull requests");
    assert_eq!(project.get_task_states(), "landed landed");
}

#[test]
fn revision_preserves_user_commits_to_accepted_spec() {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    project.run_cantata(EXIT_WAITING, "run -p greet");
    let run_copy_path = wait_for_document_path(&project, 0);
    for (gate, expected_code) in [("spec", EXIT_WAITING), ("plan", EXIT_SUCCESS)] {
        project.run_cantata(EXIT_SUCCESS, &format!("approve {gate}"));
        project.run_cantata(expected_code, "run --resume");
    }
    project.run_cantata(EXIT_SUCCESS, "accept --task spec");
    let edit_file =
        |file: &str, from, to| project.write_file(file, &project.read_file(file).replace(from, to));
    let revise_spec = |from, to| {
        edit_file(&run_copy_path, from, to);
        project.run_cantata(EXIT_WAITING, "run --resume");
        project.approve_inbox_item("gate");
        project.run_cantata(EXIT_SUCCESS, "run --resume");
    };
    edit_file("specs/greet.md", "# Greeting", "# Mine");
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept --task plan");
    revise_spec("to people", "to all");
    project.run_cantata(EXIT_SUCCESS, "accept --task revise-the-spec");
    assert!(
        project
            .read_file("specs/greet.md")
            .starts_with("# Mine\n\n## Overview\n\nSay hello to all")
    );

    revise_spec("to all", "to some");
    edit_file("specs/greet.md", "to all", "to me");
    project.commit_all_changes();
    project.run_cantata(EXIT_FAILURE, "accept");
    project
        .run_cantata(EXIT_SUCCESS, "inbox")
        .assert_output_contains("same lines of specs/greet.md");
    project.run_cantata(EXIT_SUCCESS, "deny revise-the-spec-2");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert!(project.read_file("specs/greet.md").contains("to me"));
}

#[test]
fn cancelled_brief_is_retained_and_unsaved_edits_need_confirmation() {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("type a brief")
        .send_keys("b")
        .wait_for_text("What should be built?");
    tui.send_keys("greet\r")
        .wait_for_text("a spec and a plan")
        .send_keys("\x1b");
    tui.wait_for_text_removal("a spec and a plan")
        .send_keys("b")
        .wait_for_text("greet");
    tui.send_keys("\r")
        .wait_for_text("a spec and a plan")
        .send_keys("\r");
    tui.wait_for_text("1 needs you")
        .send_keys("2")
        .wait_for_text("Say hello to people");
    tui.send_keys("ix\x1b")
        .wait_for_text("unsaved")
        .send_keys("6")
        .wait_for_text("a approve");
    tui.send_keys("a")
        .wait_for_text("without them?")
        .send_keys("n")
        .wait_for_text_removal("without them?");
    assert_eq!(project.read_script_log(), ["spec specify"]);
    tui.send_keys("a")
        .wait_for_text("without them?")
        .send_keys("y")
        .wait_for_text("The plan is written");
}
