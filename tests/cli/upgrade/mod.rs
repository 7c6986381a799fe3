//! Compatibility between binaries, engines and journals of different releases.

mod gates;
mod stored_values;

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

/// The path of a fixture that release 0.1.0 wrote or accepted.
fn get_fixture_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/0.1.0")
        .join(relative_path)
}

fn read_fixture(relative_path: &str) -> String {
    fs::read_to_string(get_fixture_path(relative_path)).unwrap()
}

/// Each release adds a directory to `tests/fixtures`, which later releases must not change.
#[test]
fn released_journals_parse_completely_with_same_status() {
    let list_entries = |directory: PathBuf| {
        fs::read_dir(directory)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let journals: Vec<_> =
        list_entries(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"))
            .filter(|release| release.is_dir())
            .flat_map(list_entries)
            .filter(|file| {
                file.extension()
                    .is_some_and(|extension| extension == "jsonl")
            })
            .collect();
    assert!(!journals.is_empty());
    for journal in journals {
        let text = fs::read_to_string(&journal).unwrap();
        let records = cantata::ipc::journal::JournalReader::new(&journal)
            .read_new_records()
            .unwrap();
        assert_eq!(records.len(), text.lines().count() - 1);

        let status = fs::read(journal.with_extension("status.json")).unwrap();
        let status: Value = serde_json::from_slice(&status).unwrap();
        let run = status["run"].as_str().unwrap();
        let project = Project::new(ONE_TASK, "", "");
        project.write_file(".git/cantata/runs.txt", &format!("{run}\n"));
        project.write_file(&format!(".git/cantata/runs/{run}/journal.jsonl"), &text);
        assert_json_contains(&project.get_status(), &status, run);
    }
}

/// Asserts that `actual` contains every field of `expected` with the same value. A later release
/// may add fields.
fn assert_json_contains(actual: &Value, expected: &Value, json_path: &str) {
    match (actual, expected) {
        (_, Value::Object(fields)) => {
            for (name, field) in fields.iter() {
                assert_json_contains(&actual[name], field, &format!("{json_path}.{name}"))
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, item) in expected.iter().enumerate() {
                assert_json_contains(&actual[index], item, &format!("{json_path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{json_path}"),
    }
}

#[test]
fn newer_or_corrupt_journal_is_unmodified_and_other_runs_continue() {
    let project = Project::new(
        "[{id: a, description: x, gate: true}]",
        WRITE_TASK_FILE,
        "true",
    );
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.signal_engine(nix::sys::signal::Signal::SIGTERM);
    let journal_path = ".git/cantata/runs/feature-2/journal.jsonl";
    let valid_journal = project.read_file(journal_path);
    for (text, expected) in [
        (valid_journal.replacen(":1}", ":999}", 1), "a newer cantata"),
        (
            format!(
                "{valid_journal}{}\n",
                json!({"event": "teleported", "at": 1})
            ),
            "a newer cantata",
        ),
        (valid_journal.replacen("\n", "\n\0\0\0\n", 1), "is corrupt"),
        (String::new(), "is corrupt"),
    ] {
        project.write_file(journal_path, &text);
        project
            .run_cantata(EXIT_ERROR, "status feature-2")
            .assert_output_contains(expected);
        project
            .run_cantata(EXIT_ERROR, "run --resume feature-2")
            .assert_output_contains(expected);
        project.run_cantata(EXIT_SUCCESS, "status feature");
        project
            .run_cantata(EXIT_SUCCESS, "inbox")
            .assert_output_contains("feature.1")
            .assert_output_contains(expected);
        project.run_cantata(EXIT_SUCCESS, "cleanup");
        assert_eq!(project.read_file(journal_path), text);
    }
    PtySession::spawn_cantata(&project, "").wait_for_text("feature");
    project.run_cantata(EXIT_SUCCESS, "approve feature.1");
    project.run_cantata(EXIT_SUCCESS, "run --resume feature");
}

#[test]
fn engine_version_mismatch_is_reported_and_no_request_is_sent() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let socket = project.side_directory.join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    fs::create_dir(project.repo.join(".git/cantata")).unwrap();
    std::os::unix::fs::symlink(&socket, project.repo.join(".git/cantata/engine.socket")).unwrap();
    let current_version = cantata::ipc::VERSION;
    for (version, expected) in [
        (current_version - 1, "`kill 4242`"),
        (current_version + 1, "it is newer"),
    ] {
        let client = project.spawn_cantata("run feature.plan.yaml");
        let (mut stream, _) = listener.accept().unwrap();
        writeln!(stream, "{}", json!({"protocol": version, "pid": 4242})).unwrap();
        wait_for_output(client)
            .assert_exit_code(EXIT_ERROR)
            .assert_output_contains("another version")
            .assert_output_contains(expected);
        assert_eq!(std::io::read_to_string(stream).unwrap(), "");
    }
}

#[test]
fn run_continues_after_engine_binary_is_deleted() {
    let project = Project::new(
        TWO_TASK_CHAIN,
        "set_flag up; wait_for_flag go; echo $T > $T.txt",
        "true",
    );
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = directory.path().join("cantata");
    fs::hard_link(CANTATA_BINARY, &program).unwrap();
    let mut command = project.create_command(program.to_str().unwrap());
    command.args(["run", "feature.plan.yaml", "--detach"]);
    CommandOutput::from(command.output().unwrap()).assert_exit_code(EXIT_SUCCESS);
    project.wait_for_flag("up");
    fs::remove_file(program).unwrap();
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.read_script_log(), ["a implement", "b implement"]);
}
