//! Runs whose setup and checks are detected.

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

/// Creates a project with no configured checks, and a fake `cargo` that logs its arguments.
fn create_project_without_checks(tasks: &str, agent: &str) -> Project {
    let project = Project::new(tasks, agent, "true");
    project.remove_configured_checks();
    std::fs::create_dir(project.side_directory.join("bin")).unwrap();
    project.write_script(
        &project.side_directory.join("bin/cargo"),
        &format!(
            "[ $1 = test ] || exit 0; log_line ${{T:-result}}: ${{PWD##*/}} $*; {REJECT_BAD_FILES}"
        ),
    );
    project
}

fn write_package(project: &Project, name: &str, dependencies: &str) {
    project.write_file(
        &format!("{name}/Cargo.toml"),
        &format!("[package]\nname = '{name}'\nversion = '0.1.0'\n[dependencies]\n{dependencies}"),
    );
    project.write_file(&format!("{name}/src/lib.rs"), "");
}

#[test]
fn monorepo_task_checks_affected_packages_and_final_check_covers_all() {
    let project = create_project_without_checks(ONE_TASK, "echo // a >> base/src/lib.rs");
    project.write_file(
        "Cargo.toml",
        "[workspace]\nmembers = ['base', 'user', 'other']\n",
    );
    write_package(&project, "base", "");
    write_package(&project, "user", "base = { path = '../base' }");
    write_package(&project, "other", "");
    project.commit_all_changes();
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("Detected in this repository");
    project.run_cantata(EXIT_SUCCESS, "accept");
    let was_checked = |task_prefix: &str, name: &str| {
        project
            .read_script_log()
            .iter()
            .any(|line| line.starts_with(task_prefix) && line.contains(name))
    };
    assert_eq!(
        ["base", "user", "other"].map(|name| was_checked("a:", name)),
        [true, true, false]
    );
    assert!(was_checked("result:", "--workspace"));
    assert!(
        project
            .read_side_file("prompt-a-implement")
            .contains("Rust")
    );
    assert!(
        !project
            .run_plan_with_expected_code(EXIT_SUCCESS)
            .stderr
            .contains("Detected"),
        "detected commands must be shown only on first use"
    );
}

#[test]
fn first_manifest_enables_detected_checks() {
    let agent = r#"case $T-$ROLE in
        a-*) mkdir src; touch src/lib.rs; printf '[package]\nname = "new"\nversion = "0.1.0"\n' > Cargo.toml ;;
        b-implement) echo bad > b.txt ;;
        b-repair) echo good > b.txt ;;
    esac"#;
    let project = create_project_without_checks(TWO_TASK_CHAIN, agent);
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("its first checks");
    assert!(
        project
            .read_script_log()
            .iter()
            .any(|line| line.starts_with("a: "))
    );
    assert_eq!(project.run_git("show cantata/feature:b.txt"), "good");
}

#[test]
fn detected_commands_need_confirmation_on_terminal() {
    let project = create_project_without_checks(ONE_TASK, WRITE_TASK_FILE);
    project.write_file("Cargo.toml", "[package]\nname = 'one'\nversion = '0.1.0'\n");
    project.commit_all_changes();
    let mut session = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    session
        .wait_for_text("cargo test")
        .wait_for_text("Use them?")
        .send_keys("n\r");
    assert_eq!(
        (session.wait_for_exit(), project.read_script_log().len()),
        (Some(1), 0)
    );
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("Plans")
        .send_keys("j\r")
        .wait_for_text("approve")
        .send_keys("a")
        .wait_for_text("y yes")
        .send_keys("y")
        .wait_for_text("cargo test")
        .wait_for_text("Use them?")
        .send_keys("y")
        .wait_for_text("A accept");
}

#[test]
fn reload_confirms_detected_commands_and_keeps_explicit_checks() {
    let project =
        create_project_without_checks("[{id: a, description: x, gate: true}]", WRITE_TASK_FILE);
    project.run_cantata(
        EXIT_WAITING,
        "run feature.plan.yaml --check 'echo own >> $SIDE/notes'",
    );
    project.write_file("Cargo.toml", "[package]\nname = 'one'\nversion = '0.1.0'\n");
    let reload_arguments = "run --resume --reload-config --resume-from a";
    let decline_arguments =
        format!(r#"{reload_arguments} --answers-json '{{"use_detected": false}}'"#);
    let decline_output = project.run_cantata(EXIT_FAILURE, &decline_arguments);
    assert!(
        !decline_output
            .assert_output_contains("Detected")
            .stderr
            .contains("cargo test")
    );
    assert_eq!(project.read_script_log(), ["a implement", "own"]);
    project.write_script(&project.side_directory.join("agent"), "echo again > a.txt");
    project
        .run_cantata(EXIT_WAITING, reload_arguments)
        .assert_output_contains("Detected");
    assert_eq!(project.read_script_log(), ["a implement", "own", "own"]);
    project.run_cantata(EXIT_WAITING, &decline_arguments);
}

#[test]
fn init_writes_detected_config_and_overwrites_only_with_force() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_file(
        "package.json",
        r#"{"name": "one", "scripts": {"test": "node test.js"}}"#,
    );
    project
        .run_cantata(EXIT_FAILURE, "init")
        .assert_output_contains("--force");
    project.run_cantata(EXIT_SUCCESS, "init --force");
    let config = cantata::config::Config::load_merged_config(&project.repo).unwrap();
    assert!(
        config.checks.unwrap()[0].starts_with("npm ")
            && config
                .cache
                .unwrap()
                .iter()
                .any(|cache| cache.contains("node_modules"))
    );
}

#[test]
fn blank_check_is_rejected() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "false");
    for checks in ["--check ''", "--check true --check ' '"] {
        let arguments = format!("run feature.plan.yaml {checks}");
        project
            .run_cantata(EXIT_ERROR, &arguments)
            .assert_output_contains("`checks = []`");
    }
    assert!(project.read_script_log().is_empty());
}
