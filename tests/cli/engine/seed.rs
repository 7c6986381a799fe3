//! The cache seed without a sandbox, where worktrees have no common path.

use crate::support::exit_code::*;
use crate::support::project::{Project, TWO_TASKS};

/// Runs two concurrent tasks whose `npm ci` writes `content`, and returns the number of setups
/// before the final check.
fn count_setups(content: &str) -> usize {
    let agent = "set_flag $T; wait_for_flag a; wait_for_flag b; echo $T > $T.txt";
    let check = format!(r#"test "$(cat node_modules/library)" = "{content}""#);
    let project = Project::new(TWO_TASKS, agent, &check);
    let npm = format!(
        r#"test -e a.txt || log_line setup; mkdir -p node_modules; echo "{content}" > node_modules/library"#
    );
    std::fs::create_dir(project.side_directory.join("bin")).unwrap();
    project.write_script(&project.side_directory.join("bin/npm"), &npm);
    project.write_file(".git/info/exclude", "node_modules\n");
    project.write_config("setup = ['npm ci']\nattempts = 1");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.count_script_log_lines("setup")
}

#[test]
fn packages_are_shared_unless_they_record_their_path() {
    assert_eq!(count_setups("portable"), 1);
    assert!(count_setups("$PWD") >= 2);
}
