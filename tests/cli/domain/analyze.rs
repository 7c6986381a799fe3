//! `cantata analyze`: gap reports, and deep analysis by an agent.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::exit_code::*;
use crate::support::project::{ONE_TASK, Project, wait_for_output, wait_until};
use crate::support::pty::PtySession;

const SPEC: &str = "# Search\n\n## Overview\n\nFinds notes.\n\n## Problem\n\nNotes get lost.\n\n\
    ## Requirements\n\n- FR-1: Results come within TBD.\n";

fn create_project(agent: &str) -> Project {
    let project = Project::new(ONE_TASK, agent, "");
    project.write_file("feature.md", SPEC);
    project
}

#[test]
fn analysis_needs_no_repository_and_fails_only_with_flag() {
    let project = create_project("");
    std::fs::remove_dir_all(project.repo.join(".git")).unwrap();
    let analysis = project
        .run_cantata(EXIT_SUCCESS, "analyze feature.md --json")
        .parse_json();
    assert_eq!(analysis["score"], 70);
    assert_eq!(analysis["sections"]["success_metrics"], false);
    assert_eq!(
        analysis["requirements"],
        json!([{"id": "FR-1", "line": 13, "text": "Results come within TBD."}])
    );
    assert_eq!(analysis["findings"][3]["rule"], "open-marker");
    assert!(
        project
            .read_file("gap-report.md")
            .contains("Line 13: “TBD.” is still open")
    );
    project
        .run_cantata(EXIT_FAILURE, "analyze --spec feature.md --fail-on-gaps")
        .assert_output_contains("feature.md:13: MEDIUM");
    project.run_cantata(
        EXIT_SUCCESS,
        "analyze feature.md --fail-on-gaps --threshold 70",
    );
}

#[test]
fn output_overwrites_only_gap_reports() {
    let project = create_project("");
    project.write_file("gap-report.md", "my notes\n");
    project
        .run_cantata(EXIT_ERROR, "analyze feature.md")
        .assert_output_contains("not a gap report");
    project.run_cantata(EXIT_ERROR, "analyze feature.md -o feature.md");
    assert_eq!(project.read_file("gap-report.md"), "my notes\n");
    assert_eq!(project.read_file("feature.md"), SPEC);
    project.run_cantata(EXIT_SUCCESS, "analyze feature.md -o out/gaps.md");
    assert!(project.read_file("out/gaps.md").contains("Score 70"));
}

#[test]
fn deep_analysis_adds_agent_findings() {
    let finding = json!({"severity": "HIGH", "category": "principle-violation", "line": 13, "message": "no index", "remediation": "Add one."});
    let project = create_project(&format!(
        "grep -q 'Notes get lost' \"$CANTATA_PROMPT_FILE\" && echo '{}' > \"$CANTATA_OUTPUT_FILE\"",
        json!({"findings": [finding]})
    ));
    let analysis = project
        .run_cantata(EXIT_SUCCESS, "analyze feature.md --deep --json")
        .parse_json();
    assert_eq!(analysis["score"], 60);
    assert_eq!(analysis["findings"][2]["rule"], "agent-reading");
    assert_eq!(
        analysis["findings"][2]["message"],
        "an agent finds: no index"
    );
}

#[test]
fn non_json_agent_response_fails_analysis() {
    let project = create_project("echo 'Looks fine.' > \"$CANTATA_OUTPUT_FILE\"");
    project
        .run_cantata(EXIT_FAILURE, "analyze feature.md --deep")
        .assert_output_contains("not the JSON");
}

#[test]
fn cancelling_one_analysis_leaves_others_running() {
    let project =
        create_project(r#"wait_for_flag go; echo '{"findings": []}' > "$CANTATA_OUTPUT_FILE""#);
    let mut tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("feature.md")
        .send_keys("jj\r")
        .wait_for_text("score 70");
    let start_analysis = |expected_turn_count| {
        let child = project.spawn_cantata("analyze feature.md --deep");
        wait_until("an agent", || {
            project.read_script_log().len() == expected_turn_count
        });
        child
    };
    let running_analysis = start_analysis(1);
    let interrupted_analysis = start_analysis(2);
    kill(
        Pid::from_raw(interrupted_analysis.id() as i32),
        Signal::SIGINT,
    )
    .unwrap();
    wait_for_output(interrupted_analysis).assert_exit_code(EXIT_INTERRUPTED);

    tui.send_keys("3").wait_for_text("findings").send_keys("f");
    wait_until("a third agent", || project.read_script_log().len() == 3);
    tui.send_keys("q");
    assert_eq!(tui.wait_for_exit(), Some(0));

    project.set_flag("go");
    wait_for_output(running_analysis).assert_exit_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_ERROR, "status")
        .assert_output_contains("no run yet");
}

#[cfg(target_os = "linux")]
#[test]
fn deep_analysis_reports_missing_sandbox() {
    let project = create_project("");
    project.write_user_file("config.toml", "sandbox = 'auto'");
    std::fs::create_dir(project.side_directory.join("bin")).unwrap();
    let bwrap = project.side_directory.join("bin/bwrap");
    project.write_script(&bwrap, "echo no namespaces >&2; exit 1");
    let result = project.run_cantata(EXIT_FAILURE, "analyze feature.md --deep");
    result
        .assert_output_contains("no namespaces")
        .assert_output_contains("sandbox = \"off\"");
    assert!(project.read_script_log().is_empty());
}
