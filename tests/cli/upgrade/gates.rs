//! Runs that release 0.1.0 stopped at their second gate, with the first one approved.

use super::read_fixture;
use crate::support::exit_code::*;
use crate::support::project::*;

/// Restores the repository and the journal in `gates/NAME`. The journal has `$ROOT` in place of
/// the directory that held the checkout and the home directory.
fn restore_run(name: &str) -> Project {
    let project = Project::new("[]", WRITE_TASK_FILE, "true");
    let read_file = |file: &str| read_fixture(&format!("gates/{name}/{file}"));
    let mut import = assert_cmd::Command::from_std(project.create_command("git"));
    import.args(["fast-import", "--force", "--quiet"]);
    import
        .write_stdin(read_file("repository.fast-import"))
        .assert()
        .success();
    // Release 0.1.0 had no ref to the commit at a task's gate. This ref exists only to include the
    // commit in the fixture.
    project.run_git("update-ref -d refs/unreferenced/0");
    let root = project.repo.parent().unwrap().to_str().unwrap();
    let journal = read_file("journal.jsonl").replace("$ROOT", root);
    project.write_file(".git/cantata/runs/feature/journal.jsonl", &journal);
    project.write_file(".git/cantata/runs.txt", "feature\n");
    project.write_file("feature.plan.yaml", &read_file("feature.plan.yaml"));
    project
}

/// Asserts that only the open gate needs an approval, and only task `c` needs a turn.
fn assert_run_completes(project: &Project, expected_files: &str) {
    project.run_cantata(EXIT_WAITING, "run --resume");
    assert_eq!(project.get_inbox_item_id("gate"), "feature.2");
    project.run_cantata(EXIT_SUCCESS, "approve feature.2");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_script_log(), ["c implement"]);
    assert_eq!(
        project.run_git("ls-files ?.txt").replace('\n', " "),
        expected_files
    );
    assert_eq!(project.run_git("status --porcelain"), "");
}

#[test]
fn released_run_resumes_at_task_gate() {
    assert_run_completes(&restore_run("task"), "a.txt b.txt c.txt");
}

#[test]
fn released_run_resumes_at_phase_gate() {
    assert_run_completes(&restore_run("phase"), "a.txt b.txt c.txt x.txt");
}
