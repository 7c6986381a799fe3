//! Edits to the spec or the plan during a run, and the marking of the plan's checkboxes when it
//! finishes.

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

const TASKS: &str = "[{id: a, description: Do a, requirements: [FR-1]}, {id: b, description: Do b, requirements: [FR-2]},
  {id: c, description: Do c, requirements: [FR-3], dependencies: [a]}]";
const SPEC: &str = "# Spec\n\n## Requirements\n\n- **FR-1**: One is red.\n- **FR-2**: Two is green.\n- **FR-3**: Three is blue.\n";
const BLOCK_TASK_B_AGENT: &str = "[ $T != b ] || wait_for_flag go; echo $ROLE >> $T.txt";

fn start_run_with_blocked_task() -> Project {
    let project = Project::new(TASKS, BLOCK_TASK_B_AGENT, "true");
    project.write_file("feature.md", SPEC);
    project.start_detached_run();
    project.wait_for_states("landed working landed");
    project
}

fn wait_for_revision(project: &Project) -> (String, String) {
    wait_until("a revision", || {
        project.get_status()["inbox"][0].is_object()
    });
    (
        project.get_inbox_item_id("gate"),
        project.get_status()["inbox"][0]["evidence"]
            .as_str()
            .unwrap()
            .to_owned(),
    )
}

fn count_turns(project: &Project, task: &str) -> usize {
    project
        .read_script_log()
        .iter()
        .filter(|line| line.starts_with(&format!("{task} ")))
        .count()
}

#[test]
fn only_tasks_of_changed_requirement_are_rerun() {
    let project = start_run_with_blocked_task();
    project.write_file(
        "feature.md",
        &(SPEC.replace("is red", "is pink") + "- **FR-4**: Four is new.\n"),
    );
    let (item, diff) = wait_for_revision(&project);
    assert!(
        diff.contains("~ a is stale") && diff.contains("+ meet-fr-4") && !diff.contains("~ c"),
        "{diff}"
    );
    assert_eq!(project.get_task_states(), "landed working landed");
    project.run_cantata(EXIT_SUCCESS, &format!("approve {item}"));
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        ["a", "b", "c", "meet-fr-4"].map(|task| count_turns(&project, task)),
        [2, 1, 1, 1]
    );
    assert!(project.has_text_in_refs("One is red") && project.has_text_in_refs("One is pink"));
    assert!(
        project
            .read_side_file("prompt-a-repair")
            .contains("FR-1 now reads: One is pink")
    );
    assert_eq!(
        project.run_git("rev-list --count trunk..cantata/feature"),
        "4"
    );
}

#[test]
fn running_agent_receives_revision_after_its_turn() {
    let project = start_run_with_blocked_task();
    project.write_file("feature.md", &SPEC.replace("green", "teal"));
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("approve {}", wait_for_revision(&project).0),
    );
    assert_eq!(
        (
            project.get_task_states().as_str(),
            count_turns(&project, "b")
        ),
        ("landed working landed", 1)
    );
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        project.run_git("show cantata/feature:b.txt"),
        "implement\nrepair"
    );
}

#[test]
fn plan_edit_adds_and_cancels_tasks_and_partial_write_is_ignored() {
    let project = start_run_with_blocked_task();
    project.write_file("feature.plan.yaml", &format!("tasks: {}", &TASKS[..70]));
    wait_until("a notice", || {
        project
            .read_file(".git/cantata/runs/feature/journal.jsonl")
            .contains("until it can be read")
    });
    assert_eq!(project.get_status()["inbox"], serde_json::json!([]));
    project.write_file(
        "feature.plan.yaml",
        &format!(
            "tasks: {}",
            TASKS.replace("id: c, description: Do c", "id: d, description: Do d")
        ),
    );
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("approve {}", wait_for_revision(&project).0),
    );
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        (
            project.get_task_states().as_str(),
            project.list_landed_files().as_str()
        ),
        ("landed landed cancelled landed", "a.txt b.txt d.txt")
    );
    assert_eq!(project.read_saved_file("c", "c.txt"), "implement");
}

#[test]
fn denied_revision_is_not_proposed_again() {
    let project = start_run_with_blocked_task();
    project.write_file("feature.md", &SPEC.replace("red", "pink"));
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("deny {}", wait_for_revision(&project).0),
    );
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(count_turns(&project, "a"), 1);
}

#[test]
fn active_plan_is_editable_in_tui() {
    let project = start_run_with_blocked_task();
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("running")
        .send_keys("4")
        .wait_for_text("edit the plan")
        .send_keys("E")
        .wait_for_text("back to the run")
        .send_keys("o")
        .wait_for_text("enter done");
    tui.send_keys("Polish it\r")
        .wait_for_text("Polish it")
        .send_keys("s")
        .wait_for_text("Saved")
        .wait_for_text("1 needs you")
        .send_keys("n")
        .wait_for_text("polish-it is added");
}

#[test]
fn tracked_checklist_is_marked_in_final_commit_and_completed_items_are_skipped() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let checklist = "# Tasks\r\n\r\n## 1. First\r\n\r\n- [x] 1.1 Old work\r\n\r\n## 2. Second\r\n\r\n- [ ] 2.1 New work\r\n- [ ] 2.2 More work\r\n";
    project.write_file("changes/feature/tasks.md", checklist);
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "run changes/feature/tasks.md");
    assert_eq!(
        (
            project.read_script_log().len(),
            project.read_file("changes/feature/tasks.md").as_str()
        ),
        (1, checklist)
    );
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        project.read_file("changes/feature/tasks.md"),
        checklist.replace("[ ]", "[x]")
    );
    assert_eq!(
        project.run_git("show --format= --name-only HEAD"),
        "changes/feature/tasks.md"
    );
}
