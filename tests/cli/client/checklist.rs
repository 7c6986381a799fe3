//! `cantata checklist`, standalone and in a run, and its git hook.

use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::project::{
    CANTATA_BINARY, CommandOutput, ONE_TASK, Project, REJECT_BAD_FILES, WRITE_TASK_FILE,
    wait_for_output,
};
use crate::support::pty::PtySession;

/// Writes the task's file. In the `review` role it requests changes if the prompt contains `vague`.
const AGENT: &str = r#"[ $ROLE = review ] || { echo $T > $T.txt; exit; }
    if grep -q vague "$CANTATA_PROMPT_FILE"; then printf 'Say how fast.\nVERDICT: CHANGES'
    else printf 'Fine by me.\nVERDICT: APPROVE'; fi > "$CANTATA_OUTPUT_FILE""#;

const TEAM_PROTOCOL: &str = r#"about = "Ours"
[[stages]]
id = "build"
scope = "phase"
items = [
  { id = "code", text = "The code is written", proof = "written" },
  { id = "checks", text = "The checks pass", proof = "checks" },
  { id = "tried", text = "It was tried by hand" },
  { id = "timed", text = "It was timed", blocking = false },
  { id = "commit", text = "It is committed", proof = "commit" },
]
"#;

fn create_project_with_protocol(protocol: &str) -> Project {
    let project = Project::new(ONE_TASK, AGENT, REJECT_BAD_FILES);
    project.write_file(".cantata/protocols/team.toml", protocol);
    project
}

fn get_missing_item_ids(project: &Project, stage: &str) -> Vec<String> {
    let report = project
        .run_cantata(EXIT_FAILURE, &format!("checklist gate {stage} --json"))
        .parse_json();
    let missing_items = report["missing"].as_array().unwrap().iter();
    missing_items
        .map(|item| item["id"].as_str().unwrap().to_owned())
        .collect()
}

fn get_gate_states(project: &Project) -> String {
    let status = project
        .run_cantata(EXIT_SUCCESS, "checklist status --json")
        .parse_json();
    let gates = status["gates"].as_array().unwrap().iter();
    gates
        .map(|gate| gate["state"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

fn approve_stage(project: &Project, stage: &str) {
    let mut session = PtySession::spawn_cantata(project, &format!("checklist gate {stage}"));
    session
        .wait_for_text("as it is now?")
        .send_keys("y\r")
        .wait_for_text("is open");
    assert_eq!(session.wait_for_exit(), Some(0));
}

fn commit_with_expected_code(project: &Project, expected_code: i32) -> CommandOutput {
    project.run_git("add -A");
    CommandOutput::from(
        project
            .create_command("git")
            .args(["commit", "-m", "work"])
            .output()
            .unwrap(),
    )
    .assert_exit_code(expected_code)
}

#[test]
fn gate_verifies_automatic_items_and_lists_missing_items() {
    let project = create_project_with_protocol(TEAM_PROTOCOL);
    project
        .run_cantata(EXIT_ERROR, "checklist status")
        .assert_output_contains("checklist init");
    project.run_cantata(EXIT_SUCCESS, "checklist init --protocol team");
    project
        .run_cantata(EXIT_ERROR, "checklist init --protocol team")
        .assert_output_contains("already");
    project.write_file("a.txt", "bad");
    project
        .run_cantata(EXIT_FAILURE, "checklist gate build")
        .assert_output_contains("./a.txt:bad")
        .assert_output_contains(
            "cantata checklist complete build.tried --name trunk --evidence TEXT",
        );
    project.write_file("a.txt", "good");
    assert_eq!(
        get_missing_item_ids(&project, "build"),
        ["build.tried", "build.commit"]
    );
    project
        .run_cantata(EXIT_ERROR, "checklist complete t --evidence x")
        .assert_output_contains("build.tried, build.timed");
    project.run_cantata(EXIT_ERROR, "checklist complete tried --evidence ' '");
    project
        .run_cantata(EXIT_ERROR, "checklist gate biuld")
        .assert_output_contains("`build`");
    project
        .run_cantata(EXIT_SUCCESS, "checklist complete TRI --evidence 'ran it'")
        .assert_output_contains("ran it");
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "checklist gate build");

    project.run_cantata(EXIT_SUCCESS, "checklist undo tried");
    assert_eq!(get_missing_item_ids(&project, "build"), ["build.tried"]);
    project.run_cantata(EXIT_SUCCESS, "checklist complete tried --evidence again");
    project.run_cantata(EXIT_SUCCESS, "checklist gate build");

    project.run_cantata(EXIT_SUCCESS, "checklist add-phase Polish");
    assert_eq!(get_gate_states(&project), "passed current");
    assert!(get_missing_item_ids(&project, "build").contains(&"build.code".to_owned()));
    project.run_cantata(EXIT_SUCCESS, "checklist gate build --phase 1");
    project
        .run_cantata(EXIT_SUCCESS, "checklist list")
        .assert_output_contains("Ours")
        .assert_output_contains("team, at build");
    project
        .run_cantata(EXIT_FAILURE, "checklist reset")
        .assert_output_contains("--yes");
    project.run_cantata(EXIT_SUCCESS, "checklist reset --yes");
    assert_eq!(
        project
            .run_cantata(EXIT_SUCCESS, "checklist list --json")
            .parse_json()["checklists"],
        json!([])
    );
}

#[test]
fn concurrent_updates_all_apply_and_corrupt_file_is_reported() {
    let items: Vec<String> = (0..6)
        .map(|index| format!("{{ id = 'i{index}', text = 'x' }}"))
        .collect();
    let project = create_project_with_protocol(&format!(
        "[[stages]]\nid = 'all'\nscope = 'run'\nitems = [{}]",
        items.join(",")
    ));
    project.run_cantata(EXIT_SUCCESS, "checklist init mine --protocol team");
    let children: Vec<_> = (0..6)
        .map(|index| project.spawn_cantata(&format!("checklist complete i{index} --evidence x")))
        .collect();
    for child in children.into_iter() {
        _ = wait_for_output(child).assert_exit_code(EXIT_SUCCESS)
    }
    project.run_cantata(EXIT_SUCCESS, "checklist gate all");
    project.write_file(
        ".git/cantata/checklists/mine.json",
        r#"{"cantata_checklist": 2}"#,
    );
    project
        .run_cantata(EXIT_ERROR, "checklist status")
        .assert_output_contains("newer cantata");
    project.write_file(".git/cantata/checklists/mine.json", "{");
    project
        .run_cantata(EXIT_ERROR, "checklist status")
        .assert_output_contains("reset --name mine");
    project.run_cantata(EXIT_SUCCESS, "checklist reset --name mine --yes");
}

#[test]
fn approval_requires_user_and_edit_reopens_stage() {
    let project = Project::new(ONE_TASK, AGENT, "true");
    project.run_cantata(
        EXIT_SUCCESS,
        "checklist init --protocol standard --spec feature.md",
    );
    project.write_file("feature.md", "# Ignored by git\n");
    project
        .run_cantata(EXIT_FAILURE, "checklist gate spec")
        .assert_output_contains("on a terminal");
    project
        .run_cantata(EXIT_FAILURE, "checklist complete approved --evidence yes")
        .assert_output_contains("a user's approval");
    let script = "CLAUDECODE=1 cantata checklist gate spec; CLAUDECODE=1 cantata checklist complete checks --evidence x";
    PtySession::spawn_shell(&project, script, 100, 30)
        .wait_for_text("may not open this gate")
        .wait_for_text("may not overrule accept.checks");
    project
        .run_cantata(EXIT_FAILURE, "checklist gate plan")
        .assert_output_contains("spec comes first");

    approve_stage(&project, "spec");
    assert_eq!(get_gate_states(&project), "passed current waiting");
    project.write_file("feature.md", "# Changed\n");
    assert_eq!(get_gate_states(&project), "reopened waiting waiting");
    assert_eq!(get_missing_item_ids(&project, "spec"), ["spec.approved"]);
}

#[test]
fn gate_runs_all_reviewers_and_imports_plan_phases() {
    let project = Project::new(ONE_TASK, AGENT, "true");
    let second_agent_config = format!(
        "[agents.second]\ncommand = [{:?}]",
        project.side_directory.join("agent")
    );
    project.write_config(&format!(
        "reviewers = ['script', 'second']\n{second_agent_config}"
    ));
    project
        .run_cantata(EXIT_SUCCESS, "checklist init dark")
        .assert_output_contains("Write specs/dark.md");
    project.write_file("specs/dark.md", "# Something vague\n");
    project
        .run_cantata(EXIT_FAILURE, "checklist gate specify")
        .assert_output_contains("specify.consultation, second:")
        .assert_output_contains("Say how fast.");
    assert_eq!(
        get_missing_item_ids(&project, "specify")[0],
        "specify.feedback"
    );
    assert_eq!(project.read_script_log().len(), 2);
    project.write_file("specs/dark.md", "# Within a second\n");
    approve_stage(&project, "specify");

    let phases = "phases: [{id: core, tasks: [a]}, {id: ui, tasks: [b]}]";
    project.write_file(
        "specs/dark.plan.yaml",
        &format!("{phases}\ntasks: {}", crate::support::project::TWO_TASKS),
    );
    approve_stage(&project, "plan");
    project
        .run_cantata(EXIT_SUCCESS, "checklist status")
        .assert_output_contains("implement (phase core)")
        .assert_output_contains("evaluate (phase ui)");
}

#[test]
fn hook_enforces_stage_write_policy_and_chains_existing_hook() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let hook = project.repo.join(".git/hooks/pre-commit");
    project.write_script(&hook, r#"log_line "hook $(basename "$0")""#);
    let original_hook = project.read_file(".git/hooks/pre-commit");
    project.run_cantata(EXIT_SUCCESS, "checklist init x --protocol standard --hook");
    project.run_cantata(EXIT_SUCCESS, "checklist hook");
    project.write_file("shared.txt", "early");
    let commit_output = project
        .create_command("git")
        .args(["commit", "-am", "work"])
        .output()
        .unwrap();
    CommandOutput::from(commit_output)
        .assert_exit_code(EXIT_FAILURE)
        .assert_output_contains("shared.txt may not change in the spec stage");
    project.run_git("checkout shared.txt");
    project.write_file("specs/x.md", "# X\n");
    commit_with_expected_code(&project, EXIT_SUCCESS);
    assert_eq!(project.read_script_log(), ["hook pre-commit"]);
    project.run_plan_with_expected_code(EXIT_SUCCESS);

    approve_stage(&project, "spec --name x");
    project.write_file("specs/x.plan.yaml", "prose\n");
    approve_stage(&project, "plan --name x");
    project.write_file("code.txt", "now");
    commit_with_expected_code(&project, EXIT_SUCCESS);
    project.write_file("specs/x.md", "# Easier\n");
    commit_with_expected_code(&project, EXIT_FAILURE)
        .assert_output_contains("specs/x.md is the spec");

    let installed_hook = project.read_file(".git/hooks/pre-commit");
    project.write_file(
        ".git/hooks/pre-commit",
        &installed_hook.replace(&format!("{CANTATA_BINARY} cantata"), "/gone gone"),
    );
    commit_with_expected_code(&project, EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "checklist reset --name x --yes");
    assert_eq!(project.read_file(".git/hooks/pre-commit"), original_hook);
}

#[test]
fn symlinked_hook_still_runs_and_tracked_hooks_are_unmodified() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let hook = project.repo.join(".git/hooks/pre-commit");
    let existing_hook = project.side_directory.join("theirs");
    project.write_script(&existing_hook, "echo theirs says no; exit 1");
    std::os::unix::fs::symlink(&existing_hook, &hook).unwrap();
    project.run_cantata(EXIT_SUCCESS, "checklist init x --hook");
    project.write_file("specs/x.md", "# X\n");
    commit_with_expected_code(&project, EXIT_FAILURE).assert_output_contains("theirs says no");
    project.run_cantata(EXIT_SUCCESS, "checklist hook --remove");
    assert_eq!(hook.read_link().unwrap(), existing_hook);

    project.run_git("config core.hooksPath .husky/_");
    project
        .run_cantata(EXIT_SUCCESS, "checklist hook")
        .assert_output_contains(".husky/pre-commit")
        .assert_output_contains("cantata checklist pre-commit");
    assert!(!project.repo.join(".husky").exists());
}

/// Starts a run that waits at the gate of its only phase, first for evidence and then for approval.
fn start_run_at_gate() -> Project {
    let extra_items = r#"  { id = "expert", text = "The reviewers approve", proof = "verdict" },
  { id = "approved", text = "A person approves", proof = "approval" },
]
"#;
    let project = create_project_with_protocol(&format!(
        "{}{extra_items}",
        TEAM_PROTOCOL.strip_suffix("]\n").unwrap()
    ));
    project.run_cantata(EXIT_WAITING, "run feature.plan.yaml --protocol team");
    project
}

#[test]
fn run_gate_items_can_be_read_and_completed() {
    let project = start_run_at_gate();
    project
        .run_cantata(EXIT_SUCCESS, "inbox")
        .assert_output_contains("✗ build.tried")
        .assert_output_contains("script approves");
    assert_eq!(
        get_missing_item_ids(&project, "build"),
        ["build.tried", "build.approved"]
    );
    let item: Value = project
        .run_cantata(
            EXIT_SUCCESS,
            "checklist complete tried --evidence ran --json",
        )
        .parse_json();
    assert_eq!(item["item"]["state"], "vouched");
    assert!(
        !project
            .run_cantata(EXIT_SUCCESS, "inbox")
            .stdout
            .contains("Missing")
    );
    project.run_cantata(EXIT_SUCCESS, "checklist undo tried");
    project.run_cantata(
        EXIT_FAILURE,
        &format!("approve {}", project.get_inbox_item_id("gate")),
    );
    project.run_cantata(
        EXIT_SUCCESS,
        "checklist complete build.tried --evidence ran",
    );
    project
        .run_cantata(EXIT_SUCCESS, "checklist status --verbose")
        .assert_output_contains("Fine by me.");
    project
        .run_cantata(EXIT_ERROR, "checklist add-phase")
        .assert_output_contains("edit the plan");
    let fix_command = project
        .run_cantata(EXIT_FAILURE, "checklist gate build --json")
        .parse_json()["missing"][0]["mend"]
        .clone();
    project.run_cantata(
        EXIT_SUCCESS,
        fix_command
            .as_str()
            .unwrap()
            .strip_prefix("cantata ")
            .unwrap(),
    );
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "checklist gate build");
}

#[test]
fn tui_shows_gate_checklist_and_records_evidence() {
    let project = start_run_at_gate();
    let session = PtySession::spawn_shell(&project, "exec cantata", 80, 24);
    session
        .wait_for_text("Inbox")
        .send_keys("6")
        .wait_for_text("✗ It was tried by hand")
        .wait_for_text("a.txt");
    session
        .send_keys("e")
        .wait_for_text("Evidence for which item?")
        .send_keys("\r")
        .wait_for_text("How do you know?");
    session
        .send_keys("clicked it\r")
        .wait_for_text("✎ It was tried by hand  clicked it");
    session.send_keys("v").wait_for_text("│ Fine by me.");
    session
        .send_keys("u")
        .wait_for_text("Undo which item?")
        .send_keys("\r")
        .wait_for_text("✗ It was tried by hand");
}

#[test]
fn check_timeout_terminates_all_descendants() {
    let check = r#"sleep 600 & echo $! > "$SIDE/child"; echo started; is_flag_set fast || wait"#;
    let project = Project::new(ONE_TASK, AGENT, check);
    project.write_file(".cantata/protocols/team.toml", TEAM_PROTOCOL);
    project.write_config("timeout = '2s'");
    project.run_cantata(EXIT_SUCCESS, "checklist init work --protocol team");
    project.write_file("a.txt", "a\n");
    let result = project.run_cantata(EXIT_FAILURE, "checklist gate build");
    result
        .assert_output_contains("started")
        .assert_output_contains("terminated after 2s");
    assert!(!project.is_process_running("child"));

    assert!(get_missing_item_ids(&project, "build").contains(&"build.checks".to_owned()));

    project.write_config("");
    project.set_flag("fast");
    assert!(!get_missing_item_ids(&project, "build").contains(&"build.checks".to_owned()));
    assert!(!project.is_process_running("child"));
}
