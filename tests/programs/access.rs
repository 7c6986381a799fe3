//! File and socket access by another user of the host. These tests need root to switch users.

use std::fs;

use crate::support::exit_code::*;
use crate::support::project::{CommandOutput, ONE_TASK, Project};

/// Prints the engine's first message, or the connection error.
const CONNECT_SCRIPT: &str = r#"use IO::Socket::UNIX; $s = IO::Socket::UNIX->new(shift) or die "$!"; print "received:", scalar <$s>"#;

#[test]
#[ignore = "requires root to switch users; .ci/run includes it when run as root"]
fn other_user_cannot_read_state_or_use_socket() {
    let project = Project::new(
        ONE_TASK,
        "pwd > $SIDE/worktree; set_flag began; wait_for_flag end",
        "true",
    );
    let run_command = |arguments: &[&str]| -> CommandOutput {
        let mut command = project.create_command(arguments[0]);
        command.args(&arguments[1..]).output().unwrap().into()
    };
    let setpriv_arguments = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ];
    let run_as_other_user =
        |arguments: &[&str]| run_command(&[&setpriv_arguments, arguments].concat());
    let start_script = r#"umask 0; chmod -R a+rX ..; "$CANTATA" run feature.plan.yaml --detach"#;
    run_command(&["sh", "-c", start_script]).assert_exit_code(EXIT_SUCCESS);
    project.wait_for_flag("began");

    run_as_other_user(&["cat", "shared.txt"]).assert_exit_code(EXIT_SUCCESS);
    for directory in [".git/cantata", &project.read_side_file("worktree")] {
        run_as_other_user(&["ls", directory]).assert_output_contains("Permission denied");
    }
    let socket = fs::read_link(project.repo.join(".git/cantata/engine.socket")).unwrap();
    let connect_command = ["perl", "-e", CONNECT_SCRIPT, socket.to_str().unwrap()];
    run_as_other_user(&connect_command).assert_output_contains("Permission denied");
    run_command(&["chmod", "777", socket.parent().unwrap().to_str().unwrap()])
        .assert_exit_code(EXIT_SUCCESS);
    assert_eq!(
        run_as_other_user(&connect_command)
            .assert_exit_code(EXIT_SUCCESS)
            .stdout,
        "received:"
    );
    run_command(&connect_command).assert_output_contains("protocol");
}

#[test]
#[ignore = "requires root to switch users; .ci/run includes it when run as root"]
fn accept_into_root_owned_directory_changes_nothing() {
    let project = Project::new(ONE_TASK, "echo a | tee a.txt z.txt >> roots/file", "true");
    project.write_file("roots/file", "");
    project.commit_all_changes();
    let script = r#"cp "$CANTATA" ../cantata; chown -R 65534 ..; chown 0 roots
        exec setpriv --reuid=65534 --regid=65534 --clear-groups sh -c '
            PATH=/usr/bin:/bin; ../cantata run feature.plan.yaml && ../cantata accept
            echo "[$?$(git status --porcelain)]"; ../cantata stop'"#;
    let result = CommandOutput::from(
        project
            .create_command("sh")
            .args(["-c", script])
            .output()
            .unwrap(),
    );
    result
        .assert_output_contains("roots is not writable")
        .assert_output_contains("[1]");
}
