//! Plans in the formats of other tools, as input to `plan` and `run`.

use crate::support::exit_code::*;
use crate::support::project::Project;

fn create_project() -> Project {
    Project::new("[]", r#"echo done > "$T.txt""#, "true")
}

#[test]
fn checklist_runs_open_sections_with_adjacent_spec() {
    let project = create_project();
    project.write_file(
        "specs/lending/spec.md",
        "# Lending\n\nBooks go out for a fortnight.\n",
    );
    project.write_file(
        "specs/lending/tasks.md",
        "\u{feff}## Phase 1: Setup\r\n- [X] T001 Shelve\r\n## Phase 2: Core\r\n- [ ] T002 Lend a book\r\n",
    );
    project.run_cantata(EXIT_SUCCESS, "run specs/lending/tasks.md");
    assert!(
        project.get_status()["run"]
            .as_str()
            .unwrap()
            .starts_with("lending")
    );
    let prompt = project.read_side_file("prompt-2-implement");
    assert!(
        prompt.contains("Lend a book") && prompt.contains("a fortnight"),
        "{prompt}"
    );
    assert!(
        !project
            .read_script_log()
            .iter()
            .any(|line| line.starts_with("1 "))
    );
}

#[test]
fn directory_imports_as_plan_and_completed_plan_is_not_run() {
    let project = create_project();
    project.write_file(
        "work/task-01-shelf.code-task.md",
        "---\nstatus: completed\n---\n# Task: Shelf\n",
    );
    let plan = project
        .run_cantata(EXIT_SUCCESS, "plan work --json")
        .parse_json();
    assert_eq!(plan["format"], "code-task");
    assert_eq!(plan["tasks"][0]["done"], true);
    project
        .run_cantata(EXIT_ERROR, "run work")
        .assert_output_contains("nothing to run");
}

#[test]
fn imported_task_is_verify_only_if_it_requests_no_change() {
    let cases = [
        (
            true,
            "Checkpoint - Ensure all tests pass\n  - Ask the user if questions arise.",
        ),
        (
            true,
            "Final checkpoint\n  - Run the tests and fix any failures",
        ),
        (true, "チェックポイント - すべてのテストが通ることを確認"),
        (true, "Verify all tests pass"),
        (true, "Run quickstart.md validation"),
        (
            true,
            "Verification\n  - [ ] Run the linter\n  - [ ] Confirm that the export opens",
        ),
        (
            false,
            "Checkpoint - Ensure all tests pass\n  - Write a test for the parser",
        ),
        (
            false,
            "Verification\n  - [ ] Run the linter\n  - [ ] Tidy the parser",
        ),
        (false, "Checkpoint the model after each epoch"),
        (false, "Validate IPC messages"),
        (false, "Verify JWT signatures in the middleware"),
        (false, "Ensure that a title is unique"),
        (false, "Run the test suite and add the missing cases"),
        (false, "Write tests that verify that all checks pass"),
    ];
    let project = create_project();
    for (expected, text) in cases {
        project.write_file("tasks.md", &format!("- [ ] 1. {text}\n"));
        let plan = project
            .run_cantata(EXIT_SUCCESS, "plan tasks.md --json")
            .parse_json();
        assert_eq!(plan["tasks"][0]["verify_only"], expected, "{text}");
    }
}
