//! `specify` and `decompose`, with a command as the agent.

use std::fs;
use std::io::read_to_string;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::exit_code::*;
use crate::support::project::{ONE_TASK, Project};

const SPEC: &str = "# Themes\n\n- **FR-001**: There are two themes.\n";
const PLAN: &str = "tasks: [{id: a, description: Do a, requirements: [FR-001]}]\n";

/// Creates a project whose agent makes unrelated edits and outputs `answers` in order, repeating
/// the last one.
fn create_project_with_answers(answers: &[&str]) -> Project {
    let agent = r#"
        echo stray > stray.txt; echo stray > shared.txt
        turn=$(grep -c '' "$SIDE/notes")
        cp "$CANTATA_PROMPT_FILE" "$SIDE/prompt$turn"
        is_flag_set "answer$turn" || turn=last
        cp "$SIDE/answer$turn" "$CANTATA_OUTPUT_FILE""#;
    let project = Project::new(ONE_TASK, agent, "true");
    for (answer, turn) in answers.iter().zip(1..) {
        project.write_file(&format!("../side/answer{turn}"), answer);
        project.write_file("../side/answerlast", answer);
    }
    project.write_file("docs/themes.md", SPEC);
    project.commit_all_changes();
    project
}

#[test]
fn specify_writes_spec_and_passes_repository_notes_to_next_prompt() {
    let spec_with_notes = format!("{SPEC}<repository-notes>\nTabs only.\n</repository-notes>\n");
    let project = create_project_with_answers(&["Shall I begin?", &spec_with_notes]);
    project
        .run_cantata(EXIT_SUCCESS, "specify 'Add $(themes)' -t bugfix")
        .assert_output_contains("1 requirement");
    assert_eq!(project.read_file("add-themes.md"), SPEC);
    assert_eq!(project.run_git("status --porcelain"), "?? add-themes.md");
    assert_eq!(project.read_script_log(), ["spec specify"; 2]);
    let prompt = project.read_side_file("prompt1");
    assert!(prompt.contains("Add $(themes)") && prompt.contains("fails before the fix"));

    project.run_cantata(EXIT_SUCCESS, "specify more");
    project.run_cantata(EXIT_SUCCESS, "specify less --no-analysis");
    let has_notes =
        ["prompt3", "prompt4"].map(|file| project.read_side_file(file).contains("Tabs only."));
    assert_eq!(has_notes, [true, false]);
}

#[test]
fn existing_file_is_replaced_only_with_force() {
    let project = create_project_with_answers(&[SPEC]);
    project
        .run_cantata(EXIT_FAILURE, "specify themes -o shared.txt")
        .assert_output_contains("--force");
    project.run_cantata(EXIT_FAILURE, "decompose docs/themes.md -o shared.txt");
    project
        .run_cantata(
            EXIT_ERROR,
            "decompose docs/themes.md -o docs/../docs/themes.md --force",
        )
        .assert_output_contains("its own spec");
    assert_eq!(
        (
            project.read_file("shared.txt").as_str(),
            project.read_script_log().len()
        ),
        ("one\n", 0)
    );
    project.run_cantata(EXIT_SUCCESS, "specify themes -o shared.txt --force");
    assert_eq!(project.read_file("shared.txt"), SPEC);
}

#[test]
fn repository_template_overrides_user_template_and_invalid_one_fails() {
    let project = create_project_with_answers(&[SPEC]);
    project.write_user_file("templates/brief.md", "# Theirs\n");
    project.write_user_file("templates/broken.md", "# A\n\n{{#if a}}\n");
    project.write_file(
        ".cantata/templates/Brief.md",
        "\u{feff}# Ours: {{title}}\r\n{{risks}}\r\n",
    );
    project
        .run_cantata(EXIT_ERROR, "specify themes -t broken")
        .assert_output_contains("broken.md:");
    project
        .run_cantata(EXIT_ERROR, "specify themes -t other")
        .assert_output_contains("brief, broken, bugfix");
    project
        .run_cantata(EXIT_ERROR, "specify ' '")
        .assert_output_contains("empty");
    project.run_cantata(EXIT_SUCCESS, "specify themes -t brief");
    assert!(
        project
            .read_side_file("prompt1")
            .contains("# Ours: Themes\n[risks]")
    );
}

#[test]
fn invalid_plan_is_returned_to_planner_and_unrelated_edits_are_dropped() {
    let project = create_project_with_answers(&[
        "tasks: []",
        "tasks: [{id: a, description: A, dependencies: [b]}, {id: b, description: B, dependencies: [a]}]",
        "tasks: [{id: a, description: A, dependencies: [ghost], size: 51}]",
        PLAN,
    ]);
    project
        .run_cantata(
            EXIT_SUCCESS,
            "decompose --spec docs/themes.md -o plans/new/themes.yaml --max-task-size 50",
        )
        .assert_output_contains("Critical path");
    for (turn, expected_error) in [
        (2, "no tasks"),
        (3, "a -> b -> a"),
        (4, "`ghost`"),
        (4, "limit is 50"),
    ] {
        assert!(
            project
                .read_side_file(&format!("prompt{turn}"))
                .contains(expected_error),
            "{expected_error}"
        );
    }
    assert_eq!(
        project.run_git("status --porcelain -uall"),
        "?? plans/new/themes.yaml"
    );
    assert_eq!(
        project.run_git("log --branches --format=%s -- stray.txt"),
        ""
    );
    assert!(
        project
            .read_file("plans/new/themes.yaml")
            .contains("spec: ../../docs/themes.md")
    );
    project.run_cantata(EXIT_SUCCESS, "plan plans/new/themes.yaml");
}

#[test]
fn persistently_invalid_plan_is_not_written() {
    let project =
        create_project_with_answers(&["tasks: [{id: a, description: A, dependencies: [a]}]"]);
    project
        .run_cantata(EXIT_FAILURE, "decompose docs/themes.md")
        .assert_output_contains("depends on itself");
    assert_eq!(project.read_script_log(), ["plan plan"; 4]);
    assert_eq!(project.run_git("status --porcelain"), "");
    project.get_inbox_item_id("failure");
}

#[test]
fn imported_checklist_gets_dependencies_and_omits_completed_tasks() {
    let project =
        create_project_with_answers(&["tasks: [{id: 2, description: x}, {id: 3, description: x}]"]);
    project.write_file(
        "docs/tasks.md",
        "# Implementation Plan\n\n- [x] 1. Types\n  - _Requirements: 1.1_\n- [ ] 2. Light\n- [ ] 2.1 Pick pale colours\n- [ ] 3. Dark\n",
    );
    project.run_cantata(
        EXIT_SUCCESS,
        "decompose docs/themes.md --from docs/tasks.md",
    );
    let plan = project
        .run_cantata(EXIT_SUCCESS, "plan docs/themes.plan.yaml --json")
        .parse_json();
    let tasks = plan["tasks"].as_array().unwrap().iter();
    let open_tasks = Vec::from_iter(tasks.map(|task| json!([task["id"], task["dependencies"]])));
    assert_eq!(open_tasks, [json!(["2", []]), json!(["3", []])]);
    let text = project.read_file("docs/themes.plan.yaml");
    assert!(
        text.starts_with("# Done: 1 Types\n") && text.contains("Pick pale colours"),
        "{text}"
    );
}

#[test]
fn overwrite_is_atomic_and_preserves_symlink_and_mode() {
    let agent = r#"cp "$SIDE/$ROLE" "$CANTATA_OUTPUT_FILE""#;
    let project = Project::new(ONE_TASK, agent, "true");
    project.write_file("themes.md", SPEC);
    project.write_file("../side/specify", SPEC);
    project.write_file("../side/plan", PLAN);
    let symlink_path = project.repo.join("link");
    let target = project.repo.join("target");
    symlink("target", &symlink_path).unwrap();
    for (arguments, old_text, expected) in [
        ("specify themes -o link --force", "old\n", "two themes"),
        ("decompose themes.md -o link --force", "old\n", "Do a"),
        ("analyze themes.md -o link", "", "themes.md"),
    ] {
        project.write_file("target", old_text);
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        let old_file = fs::File::open(&target).unwrap();
        project.run_cantata(EXIT_SUCCESS, arguments);
        assert_eq!(read_to_string(old_file).unwrap(), old_text, "{arguments}");
        assert!(
            project.read_file("target").contains(expected),
            "{arguments}"
        );
        assert!(symlink_path.is_symlink());
        assert_eq!(
            target.metadata().unwrap().permissions().mode() & 0o777,
            0o640
        );
    }
}

#[test]
fn fifo_at_prompt_or_output_path_does_not_block_next_turn() {
    let agent = r#"
        if is_first_call fifo; then
            rm -f "$CANTATA_PROMPT_FILE" "$CANTATA_OUTPUT_FILE"
            mkfifo "$CANTATA_PROMPT_FILE" "$CANTATA_OUTPUT_FILE"
        else
            cp "$SIDE/spec" "$CANTATA_OUTPUT_FILE"
        fi"#;
    let project = Project::new(ONE_TASK, agent, "true");
    project.write_file("../side/spec", SPEC);
    project.run_cantata(EXIT_SUCCESS, "specify themes");
    assert_eq!(project.read_file("themes.md"), SPEC);
    assert_eq!(project.read_script_log(), ["spec specify"; 2]);
}
