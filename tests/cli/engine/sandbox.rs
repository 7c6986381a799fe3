//! Command timeouts, and hosts where the sandbox is unavailable. The `programs` tier tests the real
//! sandbox.

use crate::support::exit_code::*;
use crate::support::project::{ONE_TASK, Project, WRITE_TASK_FILE};

#[test]
fn check_exceeding_timeout_is_terminated_and_fails() {
    let check = r#"test ! -e a.txt || { echo $$ > "$SIDE/pid"; exec sleep 600; }"#;
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, check);
    project.write_config("attempts = 1\ntimeout = '2s'");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    project
        .run_cantata(EXIT_SUCCESS, "inbox --json")
        .assert_output_contains("ran for 2s")
        .assert_output_contains("`timeout`");
    assert!(!project.is_process_running("pid"));
}

#[cfg(target_os = "linux")]
mod missing {
    use super::*;

    /// Creates a project with `sandbox = 'auto'` and a fake `bwrap` that fails.
    fn create_project() -> Project {
        let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
        project.write_user_file("config.toml", "sandbox = 'auto'");
        std::fs::create_dir(project.side_directory.join("bin")).unwrap();
        project.write_script(
            &project.side_directory.join("bin/bwrap"),
            "echo no namespaces >&2; exit 1",
        );
        project
    }

    #[test]
    fn user_is_prompted_once_and_sandbox_is_used_when_available() {
        let project = create_project();
        project
            .run_plan_with_expected_code(EXIT_WAITING)
            .assert_output_contains("no namespaces");
        assert!(project.read_script_log().is_empty());
        let item = project.get_status()["inbox"][0]["id"].clone();
        project.run_cantata(EXIT_SUCCESS, &format!("approve {item}"));
        project.run_cantata(EXIT_SUCCESS, "run --resume");
        project.run_plan_with_expected_code(EXIT_SUCCESS);

        let passthrough_script = r#"while [ "$1" != -- ]; do shift; done; shift; exec "$@""#;
        project.write_script(
            &project.side_directory.join("bin/bwrap"),
            passthrough_script,
        );
        project.write_script(
            &project.side_directory.join("agent"),
            r#"test "$TMPDIR" = /tmp && touch a.txt"#,
        );
        project.write_script(
            &project.side_directory.join("bin/setsid"),
            r#"shift; exec "$@""#,
        );
        project.run_plan_with_expected_code(EXIT_SUCCESS);
    }

    #[test]
    fn no_sandbox_flag_resolves_inbox_item() {
        let project = create_project();
        project.run_plan_with_expected_code(EXIT_WAITING);
        project.run_cantata(EXIT_SUCCESS, "run --resume --no-sandbox");
        assert_eq!(project.list_landed_files(), "a.txt");
    }
}
