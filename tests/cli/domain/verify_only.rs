//! Tasks that only verify, and land with no commit.

use crate::support::exit_code::*;
use crate::support::project::*;

const AGENT: &str = "test $T = v || echo $T > $T.txt";

fn create_plan(fields: &str) -> String {
    format!(
        "[{{id: a, description: x}}, \
          {{id: v, description: x, dependencies: [a], verify_only: true, {fields}}}, \
          {{id: b, description: x, dependencies: [v]}}]"
    )
}

#[test]
fn unchanged_task_lands_with_no_commit_after_its_checks_pass() {
    let plan = create_plan("checks: ['echo verified >> $SIDE/notes; test -e a.txt']");
    let project = Project::new(&plan, AGENT, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.get_task_states(), "landed landed landed");
    assert!(project.get_task("v")["commit"].is_null());
    assert!(project.read_script_log().contains(&"verified".to_owned()));
    project.write_file("mine.txt", "mine\n");
    project.commit_all_changes();
    project
        .run_cantata(EXIT_SUCCESS, "accept")
        .assert_output_contains("Accepted 2 commits");
}

#[test]
fn failed_check_goes_to_the_agent_and_its_fix_lands() {
    let agent = format!("{AGENT}; test $ROLE != repair || echo fix > fix.txt");
    let project = Project::new(&create_plan("checks: ['test -e fix.txt']"), &agent, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "a.txt b.txt fix.txt");
}

#[test]
fn unchanged_task_does_not_land_while_its_check_fails() {
    let project = Project::new(&create_plan("checks: ['false']"), AGENT, "true");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(project.get_task_states(), "landed failed blocked");
}

#[test]
fn unchanged_task_waits_at_its_gate() {
    let project = Project::new(&create_plan("gate: true"), AGENT, "true");
    project.run_plan_with_expected_code(EXIT_WAITING);
    assert_eq!(project.get_task_states(), "landed needs-you waiting");
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}
