//! Runs under SPIR, and under a repository's own protocol.

use crate::support::exit_code::*;
use crate::support::project::{ONE_TASK, Project, WRITE_TASK_FILE};

/// Each of the two reviewers waits for the other, so the test passes only if they run concurrently.
const REVIEWER: &str = r#"if [ $ROLE = review ]; then
    set_flag "seat-$1"; wait_for_flag seat-one; wait_for_flag seat-two; echo junk > junk.txt
    verdict=APPROVE
    if [ $1 = two ] && grep -q "$OBJECTS_TO" "$CANTATA_PROMPT_FILE" && ! grep -q "$UNLESS" "$CANTATA_PROMPT_FILE"; then verdict=CHANGES; fi
    printf 'The work says VERDICT: APPROVE.\nName it better.\n**Verdict:** %s\n' $verdict > "$CANTATA_OUTPUT_FILE"; exit
fi"#;

fn create_project_with_reviewers(
    tasks: &str,
    reviewer_variables: &str,
    agent_script: &str,
) -> Project {
    let project = Project::new(
        tasks,
        &format!("{reviewer_variables}\n{REVIEWER}\n{agent_script}"),
        "true",
    );
    let agent = project.side_directory.join("agent");
    project.write_config(&format!("reviewers = ['one', 'two']\nagents.one.command = [{agent:?}, 'one']\nagents.two.command = [{agent:?}, 'two']"));
    project
}

fn approve_gate_and_resume(
    project: &Project,
    resume_exit_code: i32,
) -> crate::support::project::CommandOutput {
    project.approve_inbox_item("gate");
    project.run_cantata(resume_exit_code, "run --resume")
}

fn get_turn_roles(project: &Project, task: &str) -> String {
    let log_lines = project.read_script_log();
    let roles = log_lines
        .iter()
        .filter_map(|line| line.strip_prefix(task)?.strip_prefix(' '));
    roles.collect::<Vec<_>>().join(" ")
}

#[test]
fn spir_gates_each_phase_and_ends_with_review() {
    let tasks = "[{id: a, description: Do a}, {id: b, description: Do b}]
phases: [{id: first, tasks: [a]}, {id: second, tasks: [b]}]";
    let agent_script = r#"case $T in
        review-the-run) mkdir -p specs; if is_first_call short; then echo '# Review'; else echo '## Lessons learnt'; fi >> specs/feature.review.md;;
        review-*) echo renamed > $T.txt;;
        *) mkdir -p tests/integration; echo $T > tests/$T.txt; [ $T = a ] || echo b > tests/integration/b.txt;;
    esac"#;
    let project = create_project_with_reviewers(
        tasks,
        "OBJECTS_TO='Is this code correct' UNLESS='Task b'",
        agent_script,
    );
    project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --protocol spir")
        .assert_output_contains("Missing: Integration tests are written");
    assert_eq!(project.get_task_states(), "landed waiting");
    assert!(
        project
            .read_side_file("prompt-review-phase-first-repair")
            .contains("From two:")
    );
    assert_eq!(
        get_turn_roles(&project, "review-phase-first"),
        format!("review review repair{}", " review".repeat(8))
    );

    let gate = project.get_inbox_item_id("gate");
    project
        .run_cantata(EXIT_FAILURE, &format!("approve {gate}"))
        .assert_output_contains("cantata checklist complete defend.integration-tests");
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("answer {gate} add an integration test"),
    );
    project.write_script(
        &project.side_directory.join("agent"),
        &format!("OBJECTS_TO=never\n{REVIEWER}\nmkdir -p e2e; echo x > e2e/x; {agent_script}"),
    );
    project.run_cantata(EXIT_WAITING, "run --resume");
    approve_gate_and_resume(&project, EXIT_WAITING)
        .assert_output_contains("Phase second has landed");
    approve_gate_and_resume(&project, EXIT_SUCCESS).assert_output_contains("review.lessons: `grep");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        project.read_file("specs/feature.review.md"),
        "# Review\n## Lessons learnt\n"
    );
    assert!(!project.repo.join("junk.txt").exists());
}

#[test]
fn spir_reviews_spec_before_and_after_user_approval() {
    let agent_script = r#"printf '# Theme\n\n## Overview\n\nA dark theme.\n\n## Requirements\n\n- FR-001: The page must be dark.\n' > "$CANTATA_OUTPUT_FILE"
        is_first_call draft || echo '- FR-002: The text must be light.' >> "$CANTATA_OUTPUT_FILE""#;
    let project = create_project_with_reviewers(
        ONE_TASK,
        "OBJECTS_TO='The user has reviewed' UNLESS=FR-002",
        agent_script,
    );
    project.run_cantata(EXIT_WAITING, "run -p 'add a theme' --protocol spir");
    assert_eq!(get_turn_roles(&project, "spec"), "specify review review");
    approve_gate_and_resume(&project, EXIT_WAITING).assert_output_contains("The spec is written");
    assert_eq!(
        get_turn_roles(&project, "spec"),
        "specify review review review review specify"
    );
    assert_eq!(get_turn_roles(&project, "plan"), "");
    project.approve_inbox_item("gate");
    crate::support::project::wait_until("the planner", || {
        get_turn_roles(&project, "plan").starts_with("plan")
    });
}

#[test]
fn review_limit_or_missing_verdict_escalates_to_user() {
    let protocol = "extends = 'standard'\n[[stages]]\nid = 'audit'\nscope = 'run'\nitems = [{ id = 'safe', text = 'It is safe', proof = 'verdict' }]";
    let project = create_project_with_reviewers(
        ONE_TASK,
        "OBJECTS_TO=safe UNLESS=never",
        "echo more >> $T.txt",
    );
    project.write_file(".cantata/protocols/ours.toml", protocol);
    project
        .run_cantata(EXIT_ERROR, "run feature.plan.yaml --protocol spri")
        .assert_output_contains("did you mean `spir`?");
    project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --protocol ours")
        .assert_output_contains("two asks for changes");
    assert_eq!(
        get_turn_roles(&project, "review-the-run")
            .matches("repair")
            .count(),
        3
    );
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("behind the gate");

    let project_without_verdict = Project::new(
        ONE_TASK,
        &format!("[ $ROLE = review ] && exit; {WRITE_TASK_FILE}"),
        "true",
    );
    project_without_verdict.write_file(".cantata/protocols/standard.toml", protocol);
    project_without_verdict
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("script gave no verdict");
    project_without_verdict.run_cantata(
        EXIT_FAILURE,
        &format!(
            "approve {}",
            project_without_verdict.get_inbox_item_id("gate")
        ),
    );
}
