//! The commit that marks a checklist, when the checklist changes during the run.

use crate::support::exit_code::*;
use crate::support::project::*;

const CHECKLIST_PATH: &str = "changes/feature/tasks.md";
const CHECKLIST: &str =
    "# Tasks\n\n## 1. First\n\n- [ ] 1.1 Parse\n\n## 2. Second\n\n- [ ] 2.1 Print\n";
const ADDED_SECTION: &str = "\n## 3. Third\n\n- [ ] 3.1 Sort\n";

fn create_project(agent: &str, check: &str) -> Project {
    let project = Project::new(ONE_TASK, agent, check);
    project.write_file(CHECKLIST_PATH, CHECKLIST);
    project.commit_all_changes();
    project
}

/// Appends a section, and approves the revision in the run.
fn add_section(project: &Project) {
    project.write_file(CHECKLIST_PATH, &format!("{CHECKLIST}{ADDED_SECTION}"));
    wait_for_output(project.spawn_cantata("run --resume --detach"));
    wait_until("a revision", || {
        project.get_status()["inbox"][0].is_object()
    });
    project.approve_inbox_item("gate");
}

#[track_caller]
fn assert_all_sections_marked(project: &Project) {
    assert_eq!(
        project.read_file(CHECKLIST_PATH),
        format!("{CHECKLIST}{ADDED_SECTION}").replace("[ ]", "[x]")
    );
    assert_eq!(
        project.read_script_log(),
        ["1 implement", "2 implement", "3 implement"]
    );
    assert_eq!(project.run_git("status --porcelain"), "");
}

#[test]
fn section_added_during_turn_is_marked() {
    let project = create_project(
        "set_flag started; wait_for_flag go; echo $T > $T.txt",
        "true",
    );
    project.run_cantata(EXIT_SUCCESS, &format!("run {CHECKLIST_PATH} --detach"));
    project.wait_for_flag("started");
    add_section(&project);
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains(CHECKLIST_PATH);
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_all_sections_marked(&project);
    assert_eq!(project.get_status()["state"], "accepted");
}

#[test]
fn section_added_after_marking_commit_is_marked() {
    for commands in [
        &["accept"][..],
        &["accept --task 3", "run --resume", "accept"],
    ] {
        let project = create_project(WRITE_TASK_FILE, "true");
        project.run_cantata(EXIT_SUCCESS, &format!("run {CHECKLIST_PATH}"));
        add_section(&project);
        project.commit_all_changes();
        project.run_cantata(EXIT_SUCCESS, "run --resume");
        for command in commands {
            project.run_cantata(EXIT_SUCCESS, command);
        }
        assert_all_sections_marked(&project);
        assert_eq!(project.get_status()["state"], "accepted");
    }
}

#[test]
fn uncommitted_section_is_marked_when_no_other_section_needs_marks() {
    let project = create_project(WRITE_TASK_FILE, "true");
    project.run_cantata(EXIT_SUCCESS, &format!("run {CHECKLIST_PATH}"));
    let marked = CHECKLIST.replace("[ ]", "[x]");
    project.write_file(CHECKLIST_PATH, &marked);
    project.commit_all_changes();
    add_section(&project);
    project.write_file(CHECKLIST_PATH, &(marked + ADDED_SECTION));
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains(CHECKLIST_PATH);
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_all_sections_marked(&project);
}

#[test]
fn commits_on_or_near_checkbox_do_not_conflict() {
    for (from, to, expected_open_items) in [
        ("1.1 Parse", "1.1 Parse the input", ""),
        ("Parse\n", "Parse\n  See the RFC.\n", ""),
        ("[ ] 1.1", "[x] 1.1", ""),
        ("[ ]", "[x]", ""),
        ("\n", "\r\n", ""),
        ("Parse\n", "Parse\n- [ ] 1.2 Lint\n", "- [ ] 1.2 Lint"),
        ("1.1 Parse", "1.1 Lint\n- [ ] 1.2 Parse", "- [ ] 1.1 Lint"),
    ] {
        let project = create_project(WRITE_TASK_FILE, "true");
        project.run_cantata(EXIT_SUCCESS, &format!("run {CHECKLIST_PATH}"));
        project.signal_engine(nix::sys::signal::Signal::SIGTERM);
        let edited_text = CHECKLIST.replace(from, to);
        project.write_file(CHECKLIST_PATH, &edited_text);
        project.commit_all_changes();
        project.run_cantata(EXIT_SUCCESS, "accept");
        let accepted_text = project.read_file(CHECKLIST_PATH);
        assert_eq!(
            accepted_text.replace("[x]", "[ ]"),
            edited_text.replace("[x]", "[ ]")
        );
        let open_items: String = accepted_text
            .lines()
            .filter(|line| line.contains("[ ]"))
            .collect();
        assert_eq!(open_items, expected_open_items, "{to}");
        assert_eq!(project.read_script_log().len(), 2);
    }
}

#[test]
fn deleted_checklist_needs_no_marking_commit() {
    let project = create_project(WRITE_TASK_FILE, "true");
    project.run_cantata(EXIT_SUCCESS, &format!("run {CHECKLIST_PATH}"));
    project.run_git(&format!("rm {CHECKLIST_PATH}"));
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.run_git("ls-files ?.txt changes"), "1.txt\n2.txt");
}
