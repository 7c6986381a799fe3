//! In the sandbox, a worktree is mounted at the path of the user's checkout. With or without the
//! sandbox, the user's real tools behave in the worktree as they do in the checkout.

#[path = "../cli/engine/environment.rs"]
mod environment;
mod python;

use crate::support::exit_code::*;
use crate::support::project::{
    CANTATA_BINARY, CommandOutput, ONE_TASK, Project, WRITE_TASK_FILE, assert_run_lands,
};
use environment::create_project;

/// Runs a shell command in the checkout as the user, and returns its output.
#[track_caller]
fn run_as_user(project: &Project, script: &str) -> String {
    let output = project.create_command("sh").args(["-ec", script]).output();
    CommandOutput::from(output.unwrap())
        .assert_exit_code(EXIT_SUCCESS)
        .stdout
        .trim_end()
        .to_owned()
}

#[test]
fn all_commands_run_at_checkout_path_without_ignored_files() {
    let verify_script = r#"test "$(pwd -P)" = "$EXPECTED" && test "$(git rev-parse --show-toplevel)" = "$EXPECTED" &&
        git log trunk && test ! -e "$EXPECTED/.env""#;
    for is_linked_worktree in [false, true] {
        let mut project = create_project(
            ONE_TASK,
            &format!("{verify_script} && {WRITE_TASK_FILE}"),
            verify_script,
            true,
        );
        project.write_config("attempts = 1\nsetup = ['$SIDE/check']\ncopy = []");
        project.write_script(&project.repo.join(".git/hooks/pre-commit"), verify_script);
        let mut checkout = project.repo.clone();
        if is_linked_worktree {
            run_as_user(
                &project,
                "git worktree add -qb other ignored/linked; cp -R .cantata feature.* ignored/linked",
            );
            checkout.push("ignored/linked");
        }
        std::fs::write(checkout.join(".env"), "KEY=dummy").unwrap();
        std::os::unix::fs::symlink(&checkout, project.side_directory.join("link")).unwrap();
        (project.env_vars).push(("EXPECTED", checkout.display().to_string()));
        run_as_user(
            &project,
            r#"cd "$SIDE/link"; "$CANTATA" run feature.plan.yaml"#,
        );
        assert_eq!(project.list_landed_files(), "a.txt");
    }
}

#[test]
fn caches_are_rebuilt_when_worktree_path_changes() {
    // Like CMake, this setup command caches the path of its first run.
    let setup = "mkdir -p build; test -e build/path || pwd > build/path";
    let project = create_project(
        ONE_TASK,
        WRITE_TASK_FILE,
        r#"test "$(cat build/path)" = "$PWD""#,
        false,
    );
    project.write_config(&format!("attempts = 1\nsetup = ['{setup}']"));
    for (task, mode) in [("a", "off"), ("b", "auto"), ("c", "off")] {
        project.write_user_file("config.toml", &format!("sandbox = '{mode}'"));
        project.write_file(
            "feature.plan.yaml",
            &format!("tasks: [{{id: {task}, description: x}}]"),
        );
        project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 1");
        project.run_cantata(EXIT_SUCCESS, "accept");
    }
}

#[test]
fn shell_runs_git_and_cantata_in_worktree_at_checkout_path() {
    let project = create_project(ONE_TASK, WRITE_TASK_FILE, "test ! -e a.txt", true);
    project
        .write_config("attempts = 1\nsetup = ['mkdir -p build; ln -sf \"$PWD/a.txt\" build/link']");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    let script = format!("set -e; cat build/link > b.txt; git rm -qf --ignore-unmatch shared.txt
        git add b.txt; git commit -qm own; {CANTATA_BINARY} status --json | grep -q failed; {CANTATA_BINARY} stop");
    project.run_task_shell("a", &script);
    assert_eq!(project.read_saved_file("a", "b.txt"), "a");
    assert_eq!(project.run_git("status --porcelain"), "");
    project.run_git("fsck --strict");
}

#[test]
fn worktree_keeps_own_path_when_container_engine_is_allowed() {
    let agent = r#"pwd > a.txt; test ! -e "$SIDE/../my repo/shared.txt" && git log trunk"#;
    let project = create_project(ONE_TASK, agent, "true", true);
    project.write_user_file("config.toml", "[sandbox]\nvariables = ['DOCKER_HOST']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert!(
        project
            .run_git("show cantata/feature:a.txt")
            .ends_with("worktrees/cantata-1")
    );
}

#[test]
fn config_hooks_run_sandboxed_and_only_for_commits() {
    let project = create_project(
        crate::support::project::TWO_TASK_CHAIN,
        WRITE_TASK_FILE,
        "true",
        true,
    );
    let add_hook = |name: &str, event: &str, command: &str| {
        project.run_git(&format!("config --global hook.{name}.event {event}"));
        project.run_git(&format!(
            "config --global hook.{name}.command {}",
            shell_words::quote(command)
        ));
    };
    let marker_command = r#"touch "$SIDE/unconfined" 2>/dev/null; true"#;
    for event in [
        "post-checkout",
        "post-index-change",
        "post-merge",
        "reference-transaction",
        "pre-commit",
    ] {
        add_hook(&format!("on={event}"), event, marker_command);
    }
    add_hook("lint", "pre-commit", "test ! -e b.txt");
    add_hook("trailer", "commit-msg", "echo Trailer >>");
    add_hook("disabled", "pre-commit", "false");
    project.run_git("config hook.disabled.enabled false");
    environment::assert_only_first_task_lands(&project);
    project
        .run_cantata(EXIT_SUCCESS, "inbox --json")
        .assert_output_contains("lint (pre-commit)");
    project.run_cantata(EXIT_SUCCESS, "accept --task a");
    assert!(!project.side_directory.join("unconfined").exists());
    assert!(project.run_git("log -1 --format=%B").ends_with("Trailer"));
}

#[test]
fn direnv_and_mise_trust_extends_to_worktree() {
    let check = r#"direnv exec . sh -c 'test "$FROM_DIRENV" = "$PWD"' &&
        mise exec -- sh -c 'test "$FROM_MISE" = set'"#;
    for is_sandboxed in [true, false] {
        let project = create_project(ONE_TASK, WRITE_TASK_FILE, check, is_sandboxed);
        project.write_file(".envrc", "export FROM_DIRENV=$PWD\n");
        project.write_file("mise.toml", "[env]\nFROM_MISE = 'set'\n");
        project.commit_all_changes();
        run_as_user(&project, "direnv allow; mise trust");
        assert_run_lands(&project);
    }
}

#[test]
fn pnpm_uses_user_store_and_commits_no_store() {
    for user_config in ["", "store-dir=~/custom-store"] {
        let install_command = "pnpm install --offline --frozen-lockfile";
        let agent = format!("{install_command} && {WRITE_TASK_FILE}");
        let check = format!("{install_command} && node -e 'require(\"part\")'");
        let mut project = create_project(ONE_TASK, &agent, &check, true);
        project.write_file("../home/.npmrc", user_config);
        project.write_file(
            ".gitignore",
            &(project.read_file(".gitignore") + "node_modules\n"),
        );
        project.write_file(
            "../part/package.json",
            r#"{"name": "part", "version": "1.0.0"}"#,
        );
        project.write_file("../part/index.js", "");
        project.write_file("package.json", "{}");
        let store = run_as_user(
            &project,
            "(cd ../part; npm pack --silent >&2); pnpm add --offline ../part/part-1.0.0.tgz >&2; pnpm store path",
        );
        project.env_vars.push(("STORE", store));
        project.write_script(
            &project.side_directory.join("check"),
            &format!(r#"{check} && test "$(pnpm store path)" = "$STORE""#),
        );
        project.commit_all_changes();
        project.run_plan_with_expected_code(EXIT_SUCCESS);
        assert_eq!(
            project.run_git("diff --name-only trunk cantata/feature"),
            "a.txt"
        );
    }
}
