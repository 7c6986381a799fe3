//! Edits to an agent-written spec or plan, before and after an accept.

mod marking;

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

const MULTI_ROLE_AGENT: &str = r#"case $ROLE in
    specify) printf '# Greeting\n\n- **FR-001**: It prints hello.\n' > "$CANTATA_OUTPUT_FILE" ;;
    plan) echo 'tasks: [{id: hello, description: Print hello, requirements: [FR-001]}]' > "$CANTATA_OUTPUT_FILE" ;;
    *) echo $T > $T.txt ;;
esac"#;

/// Completes a run from a brief. Returns the project and the paths of the run's copies of the spec
/// and the plan.
fn finish_run_from_brief() -> (Project, [String; 2]) {
    let project = Project::new(ONE_TASK, MULTI_ROLE_AGENT, "true");
    project.run_cantata(EXIT_WAITING, "run -p greet");
    let paths =
        [(0, "spec", EXIT_WAITING), (1, "plan", EXIT_SUCCESS)].map(|(index, task, exit_code)| {
            let get_path = || project.get_status()["stages"][index]["worktree"].clone();
            wait_until("the document's path", || get_path().is_string());
            let path = get_path().as_str().unwrap().to_owned();
            project.run_cantata(EXIT_SUCCESS, &format!("approve {task}"));
            project.run_cantata(exit_code, "run --resume");
            path
        });
    (project, paths)
}

fn append_line(project: &Project, path: &str, line: &str) {
    project.write_file(path, &format!("{}{line}\n", project.read_file(path)));
}

/// Opens the run in the TUI, on its Spec screen.
fn open_spec(project: &Project) -> PtySession {
    let tui = PtySession::spawn_cantata(project, "");
    tui.wait_for_text("greet")
        .send_keys("1")
        .wait_for_text("4/4")
        .send_keys("j\r");
    tui.wait_for_text_removal("Start or return")
        .send_keys("2")
        .wait_for_text("It prints hello");
    tui
}

#[test]
fn tui_saves_accepted_spec_and_plan_in_checkout() {
    let (project, _) = finish_run_from_brief();
    project.run_cantata(EXIT_SUCCESS, "accept");
    let tui = open_spec(&project);
    tui.send_keys("iEDITED\x13")
        .wait_for_text("Saved specs/greet.md");
    tui.send_keys("\x1b")
        .wait_for_text("leave")
        .send_keys("4")
        .wait_for_text("edit the plan");
    tui.send_keys("E")
        .wait_for_text("back to the run")
        .send_keys("o")
        .wait_for_text("enter done");
    tui.send_keys("Polish it\r")
        .wait_for_text("Polish it")
        .send_keys("s");
    wait_until("the saved plan", || {
        project
            .read_file("specs/greet.plan.yaml")
            .contains("Polish it")
    });
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert!(
        project
            .read_file("specs/greet.md")
            .starts_with("EDITED# Greeting")
    );
}

#[test]
fn unsaved_spec_edits_move_to_checkout_after_accept() {
    let (project, _) = finish_run_from_brief();
    let tui = open_spec(&project);
    tui.send_keys("iEDITED").wait_for_text("unsaved");
    project.run_cantata(EXIT_SUCCESS, "accept");
    tui.wait_for_text("Unsaved edits were kept")
        .send_keys("r")
        .wait_for_text("were not saved")
        .send_keys("\r")
        .wait_for_text("EDITED");
    tui.send_keys("\x13").wait_for_text("Saved specs/greet.md");
    assert!(project.read_file("specs/greet.md").starts_with("EDITED"));
}

#[test]
fn accept_proposes_unprocessed_edit_to_run_copy() {
    let (project, [spec_path, _]) = finish_run_from_brief();
    append_line(&project, &spec_path, "\n## Notes\n\nEDITED");
    project.run_cantata(EXIT_SUCCESS, "accept");
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert!(project.read_file("specs/greet.md").contains("EDITED"));
}

#[test]
fn cleanup_and_reset_preserve_edits_to_run_copies() {
    for (decision, command) in [
        ("accept", "cleanup"),
        ("accept", "reset --yes"),
        ("reject", "reset --yes"),
    ] {
        let (project, [spec_path, plan_path]) = finish_run_from_brief();
        project.run_cantata(EXIT_SUCCESS, decision);
        append_line(&project, &spec_path, "SPEC EDIT");
        append_line(&project, &plan_path, "# PLAN EDIT");
        project
            .run_cantata(EXIT_SUCCESS, command)
            .assert_output_contains("greet/rescued/document-");
        assert!(!std::fs::exists(spec_path).unwrap(), "{command}");
        assert!(
            project.has_text_in_refs("SPEC EDIT") && project.has_text_in_refs("PLAN EDIT"),
            "{command}"
        );
    }
}

#[test]
fn cleanup_creates_no_rescue_ref_for_unedited_document() {
    let (project, _) = finish_run_from_brief();
    project.run_cantata(EXIT_SUCCESS, "accept");
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert_eq!(
        project.run_git("for-each-ref refs/cantata/greet/rescued"),
        ""
    );
}
