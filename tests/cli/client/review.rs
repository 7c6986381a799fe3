//! Diff review in the TUI and the CLI: flags, seen marks and comments.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

/// Writes two files, and fixes the first if the prompt contains the review comment.
const APPLY_COMMENT_AGENT: &str = r#"printf 'first\nsecond\n' > $T.txt; echo same > $T-kept.txt
if grep -q 'Say it louder' "$CANTATA_PROMPT_FILE"; then
  cp "$CANTATA_PROMPT_FILE" "$SIDE/repair-prompt"; printf 'first\nSECOND\n' > a.txt
fi"#;
/// `b` depends on `a`, and `c` has no dependency. With one job they land in this order.
const THREE_TASKS: &str = "[{id: a, description: x}, {id: b, description: x, dependencies: [a]}, {id: c, description: x}]";
const LOG_FILES_CHECK: &str = "log_line checked $(ls ?.txt)";

fn create_finished_run(tasks: &str, agent: &str, check: &str) -> Project {
    let project = Project::new(tasks, agent, check);
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 1");
    project
}

#[test]
fn comment_survives_crash_and_triggers_repair() {
    let project = create_finished_run(ONE_TASK, APPLY_COMMENT_AGENT, "true");
    let mut tui = PtySession::spawn_cantata(&project, "review");
    tui.wait_for_text("second")
        .send_keys("]\rjjjjc")
        .wait_for_text("> second");
    tui.send_keys("Say it louder\r")
        .wait_for_text("┃ Say it louder");
    wait_until("the comment on disk", || {
        project
            .run_cantata(EXIT_SUCCESS, "review")
            .stdout
            .contains("Say it louder")
    });
    kill(Pid::from_raw(tui.get_pid() as i32), Signal::SIGKILL).unwrap();
    tui.wait_for_exit();

    let tui = PtySession::spawn_cantata(&project, "review");
    tui.wait_for_text("┃ Say it louder").send_keys("m");
    tui.wait_for_text("Send 1 comment to the agent of a?")
        .send_keys("y");
    tui.wait_for_text("+ SECOND")
        .wait_for_text_removal("Say it louder");
    let prompt = project.read_side_file("repair-prompt");
    assert!(prompt.contains("a.txt:2\n> second"), "{prompt}");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        project.run_git("show cantata/feature:a.txt"),
        "first\nSECOND"
    );
}

#[test]
fn seen_marks_persist_and_reset_only_for_changed_files() {
    let project = create_finished_run(ONE_TASK, APPLY_COMMENT_AGENT, "true");
    let mut tui = PtySession::spawn_cantata(&project, "review");
    tui.wait_for_text("second")
        .wait_for_text("0/2 seen")
        .send_keys(" ");
    tui.wait_for_text("1/2 seen")
        .send_keys(" ")
        .wait_for_text("2/2 seen")
        .send_keys("q");
    assert_eq!(tui.wait_for_exit(), Some(0));

    let tui = PtySession::spawn_cantata(&project, "review");
    tui.wait_for_text("2/2 seen").wait_for_text("a.txt ✓ seen");
    project.run_cantata(
        EXIT_SUCCESS,
        "review --comment a a.txt:2 'Say it louder' --send",
    );
    tui.wait_for_text("SECOND").wait_for_text("1/2 seen");
    tui.wait_for_text("a-kept.txt ✓ seen")
        .wait_for_text_removal("a.txt ✓ seen");
}

#[test]
fn comments_on_accepted_task_create_new_task() {
    let project = create_finished_run(ONE_TASK, APPLY_COMMENT_AGENT, "true");
    project.run_cantata(EXIT_SUCCESS, "accept");
    project.run_cantata(EXIT_SUCCESS, "review --comment a a.txt:2 'Say it louder'");
    project
        .run_cantata(EXIT_SUCCESS, "review --send")
        .assert_output_contains("1 comment to a new task after a");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_file("a.txt"), "first\nSECOND\n");
    project
        .run_cantata(EXIT_FAILURE, "review --send")
        .assert_output_contains("no comment");
}

#[test]
fn cli_edits_marks_and_comments_and_rejects_invalid_arguments() {
    let project = create_finished_run(TWO_TASKS, "echo $T > $T.txt; rm -f shared.txt", "true");
    for (arguments, expected) in [
        ("--task z", "has no task `z`"),
        ("--comment a b.txt:1 x", "a does not change b.txt"),
        ("--comment a a.txt:9 x", "no line 9 of a.txt"),
        ("--comment a a.txt:1 ' '", "no text"),
        ("--seen a a.txt --uncomment 1", "no comment 1"),
    ] {
        project
            .run_cantata(EXIT_ERROR, &format!("review {arguments}"))
            .assert_output_contains(expected);
    }
    project
        .run_cantata(
            EXIT_SUCCESS,
            "review --seen b b.txt --comment a shared.txt:-1 '- Keep it'",
        )
        .assert_output_contains("1/3 seen")
        .assert_output_contains("shared.txt:1 (a removed line)\n    > one\n    - Keep it");
    let review = project
        .run_cantata(EXIT_SUCCESS, "review --task b --json")
        .parse_json();
    let file = &review["tasks"][0]["files"][0];
    assert_eq!(
        (&file["seen"], &file["lines"][1]),
        (
            &json!(true),
            &json!({"kind": "added", "line": 1, "text": "b"})
        )
    );
    let updated_review =
        project.run_cantata(EXIT_SUCCESS, "review --unseen b b.txt --uncomment 1 --json");
    assert_eq!(
        updated_review.parse_json(),
        json!({"run": "feature", "seen": 0, "files": 3, "comments": []})
    );
}

#[test]
fn binary_renamed_and_escape_sequence_files_render_safely() {
    let agent = r"mv shared.txt moved.txt; printf '\0\1' > logo.png
        printf 'caf\351 \033]0;title\007end\n' > latin.txt";
    let project = create_finished_run(ONE_TASK, agent, "true");
    let cli_output = project.run_cantata(EXIT_SUCCESS, "review");
    let tui = PtySession::spawn_cantata(&project, "review");
    for expected in [
        "renamed from shared.txt",
        "binary file",
        "caf� ␛]0;title␇end",
    ] {
        cli_output.assert_output_contains(expected);
        tui.wait_for_text(expected);
    }
    cli_output.assert_output_contains("0/3 seen");
    assert!(!cli_output.stdout.contains('\x1b') && !tui.get_raw_output().contains("\x1b]0;title"));
}

#[test]
fn test_reductions_are_flagged_and_moved_tests_are_not() {
    let agent = "grep -v second lib.rs > new; mv new lib.rs; mv test_old.py test_new.py
        echo 'it.skip(\"works\", run)' > a.test.js";
    let project = Project::new(
        "[{id: a, description: x, gate: true, files: [lib.rs, test_old.py, test_new.py]}]",
        agent,
        "true",
    );
    project.write_file(".gitattributes", "*.rs diff=rust\n");
    project.write_file(
        "lib.rs",
        "mod tests {\n  #[test]\n  fn both() {\n    assert!(first());\n    assert!(second());\n  }\n}\n",
    );
    project.write_file("test_old.py", "def test_old():\n    assert old()\n");
    project.write_file("a.test.js", "it(\"works\", run)\n");
    project.commit_all_changes();
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("lib.rs:5 removes an assertion");
    assert_eq!(
        project.get_task("a")["flags"],
        json!([
            {"path": "a.test.js", "why": "disables a test"},
            {"path": "lib.rs", "why": "removes an assertion"},
            {"path": "a.test.js", "why": "is outside the task's declared files"},
        ])
    );
    let tui = PtySession::spawn_cantata(&project, "review --task a");
    tui.wait_for_text("f next flag")
        .send_keys("fff")
        .wait_for_text("▸!  5 -");
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project
        .run_cantata(EXIT_SUCCESS, "review")
        .assert_output_contains("a.test.js:1 disables a test");
    for command in ["status", "accept"] {
        project
            .run_cantata(EXIT_SUCCESS, command)
            .assert_output_contains("a removes an assertion: lib.rs");
    }
}

#[test]
fn accept_task_includes_dependencies_and_checks_result() {
    let tasks = "[{id: a, description: x}, {id: b, description: x}, {id: c, description: x, dependencies: [b]}]";
    let project = Project::new(
        tasks,
        "[ $T = a ] || wait_for_flag go; echo $T > $T.txt",
        LOG_FILES_CHECK,
    );
    project.start_detached_run();
    project.wait_for_states("landed working waiting");
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    let expected_log_line = "checked b.txt c.txt".to_owned();
    assert!(!project.read_script_log().contains(&expected_log_line));
    project.run_cantata(EXIT_SUCCESS, "accept --task c");
    assert_eq!(project.run_git("ls-files ?.txt"), "b.txt\nc.txt");
    assert!(project.read_script_log().contains(&expected_log_line));
}

#[test]
fn reject_task_in_tui_cancels_dependents_and_rechecks() {
    let project = create_finished_run(THREE_TASKS, WRITE_TASK_FILE, LOG_FILES_CHECK);
    let tui = PtySession::spawn_cantata(&project, "review --task a");
    tui.wait_for_text("a.txt").send_keys("x");
    tui.wait_for_text("what depends on it: b").send_keys("y");
    project.wait_for_states("cancelled cancelled landed");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.list_landed_files(), "c.txt");
    assert!(
        project
            .read_script_log()
            .contains(&"checked c.txt".to_owned())
    );
    tui.wait_for_text("0/1 seen")
        .send_keys("X")
        .wait_for_text("Reject run")
        .send_keys("y");
    wait_until("the rejection", || {
        project.get_status()["state"] == "rejected"
    });
}

#[test]
fn phase_gate_review_shows_task_diffs() {
    let phases = "phases: [{id: one, tasks: [a]}, {id: two, tasks: [b, c], gate: true}]";
    let agent = format!("{WRITE_TASK_FILE}; [ $T != c ] || touch Makefile");
    let project = Project::new(&format!("{THREE_TASKS}\n{phases}"), &agent, "true");
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("! Makefile changes what the checks run");
    let gate = project.get_status()["inbox"][0]["task"].clone();
    let arguments = format!("review --task {gate}");
    let review = project
        .run_cantata(EXIT_SUCCESS, &format!("{arguments} --json"))
        .parse_json();
    let tasks = review["tasks"].as_array().unwrap().iter();
    assert_eq!(Vec::from_iter(tasks.map(|task| &task["id"])), ["b", "c"]);
    PtySession::spawn_cantata(&project, &arguments).wait_for_text("b.txt");
}

#[test]
fn accept_reports_unsent_comments_in_scrollable_dialog() {
    let tasks = (0..12).map(|index| format!("{{id: t{index}, description: x}}"));
    let tasks = format!("[{}]", Vec::from_iter(tasks).join(", "));
    let project = Project::new(&tasks, "rm tests/$T.test.js", "true");
    for index in 0..12 {
        project.write_file(&format!("tests/t{index}.test.js"), "test('x')\n");
    }
    project.commit_all_changes();
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "review --comment t0 tests/t0.test.js Why");
    let tui = PtySession::spawn_shell(&project, "exec cantata review", 80, 14);
    tui.wait_for_text("Why")
        .send_keys("A")
        .wait_for_text("1 comment that you have not sent");
    tui.wait_for_text("more ↓")
        .send_keys("\x1b[F")
        .wait_for_text_removal("more ↓")
        .wait_for_text("y yes");
    tui.send_keys("n");
    project
        .run_cantata(EXIT_SUCCESS, "accept")
        .assert_output_contains("1 comment that you have not sent");
}

#[test]
fn later_task_stays_in_review_while_commented_task_is_repaired() {
    let agent =
        "[ $ROLE = implement ] || { set_flag repairing; wait_for_flag go; }; echo $ROLE > $T.txt";
    let project = Project::new(TWO_TASK_CHAIN, agent, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "review --comment a a.txt:1 'Change this'");
    project.run_cantata(EXIT_SUCCESS, "review --send");
    project.run_cantata(EXIT_SUCCESS, "run --resume --detach");
    project.wait_for_flag("repairing");
    (project.run_cantata(EXIT_SUCCESS, "review"))
        .assert_output_contains("to be checked again")
        .assert_output_contains("b.txt");
    project.set_flag("go");
    project.wait_for_states("landed landed");
    assert_eq!(
        project.read_script_log(),
        ["a implement", "b implement", "a repair"]
    );
}
