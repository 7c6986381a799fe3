//! Programs in a worktree use that worktree's files, regardless of the paths in the user's
//! environment.
//!
//! These tests run without a sandbox here, and again with one in the `programs` tier.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::exit_code::*;
use crate::support::project::{
    ONE_TASK, Project, TWO_TASK_CHAIN, WRITE_TASK_FILE, assert_run_lands,
};

/// Task `a` is correct, and task `b` breaks `value`.
const BREAK_VALUE_AGENT: &str = "echo $T > $T.txt; test $T = a || echo broken > lib/value";

/// A project whose scripts do not use `$SIDE`, with one attempt for each task.
pub(super) fn create_project(tasks: &str, agent: &str, check: &str, is_sandboxed: bool) -> Project {
    let project = Project::new(tasks, "", check);
    project.write_script(&project.side_directory.join("agent"), agent);
    project.write_config("attempts = 1\nsetup = []");
    let mode = if is_sandboxed { "auto" } else { "off" };
    project.write_user_file("config.toml", &format!("sandbox = '{mode}'"));
    project
}

fn create_tier_project(tasks: &str, agent: &str, check: &str) -> Project {
    create_project(tasks, agent, check, env!("CARGO_CRATE_NAME") == "programs")
}

/// Prepends `directory` to the PATH of the project's commands.
pub(super) fn prepend_to_path(project: &mut Project, directory: &std::path::Path) {
    let path = format!("{}:{}", directory.display(), std::env::var("PATH").unwrap());
    project.env_vars.push(("PATH", path));
}

/// Runs a chain of two tasks, and asserts that the first lands and the second fails its checks.
#[track_caller]
pub(super) fn assert_only_first_task_lands(project: &Project) {
    let output =
        crate::support::project::wait_for_output(project.spawn_cantata("run feature.plan.yaml"));
    assert_eq!(
        project.get_task_states(),
        "landed failed",
        "{}{}",
        output.stdout,
        output.stderr
    );
}

#[test]
fn checkout_paths_in_environment_are_mapped_to_worktree() {
    let checks = [
        r#"grep intact "${NODE_PATH#*:}/value""#,
        r#"grep intact "${FLAGS#-O2 -I}/value""#,
        r#"grep intact "$LINKED/value""#,
        "print-value | grep intact",
    ];
    for check in checks {
        let mut project = create_tier_project(TWO_TASK_CHAIN, BREAK_VALUE_AGENT, check);
        let library = project.repo.join("lib");
        let symlink_path = project.side_directory.join("link");
        project.write_file("lib/value", "intact\n");
        project.write_script(&library.join("print-value"), r#"cat "${0%/*}/value""#);
        project.commit_all_changes();
        symlink(&project.repo, &symlink_path).unwrap();
        project.env_vars.extend([
            ("NODE_PATH", format!("/nowhere:{}", library.display())),
            ("FLAGS", format!("-O2 -I{}", library.display())),
            ("LINKED", format!("{}/lib", symlink_path.display())),
        ]);
        prepend_to_path(&mut project, &library);
        assert_only_first_task_lands(&project);
    }
}

#[test]
fn build_directories_are_private_uncommitted_and_cleared_for_final_check() {
    // Build output is a cache: the task's check reads the agent's or the seed's, and the final check
    // must read none.
    let agent = r#"set -e; echo a > a.txt
        for directory in "$CARGO_TARGET_DIR" "$CARGO_BUILD_BUILD_DIR" "$UV_PROJECT_ENVIRONMENT"; do
            test ! -e "$directory/user"; mkdir -p "$directory"; touch "$directory/stale"
        done"#;
    let check = r#"set -- "$CARGO_TARGET_DIR" "$CARGO_BUILD_BUILD_DIR" "$UV_PROJECT_ENVIRONMENT"
        echo "found $(ls "$@" | grep -c stale)" >> "$SIDE/notes"
        for directory; do mkdir -p "$directory"; touch "$directory/stale"; done"#;
    let mut project = create_tier_project(ONE_TASK, agent, check);
    project.write_config("attempts = 1\nsetup = []\ncheck_jobs = 1");
    if env!("CARGO_CRATE_NAME") == "programs" {
        let config = format!("[sandbox]\nwritable = [{:?}]", project.side_directory);
        project.write_user_file("config.toml", &config);
    }
    project.write_file(
        "../home/.cargo/config.toml",
        "[build]\nbuild-dir = 'shared'",
    );
    let directories = ["../home/target", "../home/shared", "environment"];
    for directory in directories {
        project.write_file(&format!("{directory}/user"), "");
    }
    let [target, _, environment] =
        directories.map(|directory| project.repo.join(directory).display().to_string());
    project.env_vars.extend([
        ("CARGO_TARGET_DIR", target),
        ("UV_PROJECT_ENVIRONMENT", environment),
    ]);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "a.txt");
    project.run_cantata(EXIT_SUCCESS, "accept");
    let log_lines = project.read_script_log();
    assert_eq!(log_lines[log_lines.len() - 2..], ["found 3", "found 0"]);
    for directory in directories {
        assert!(!project.repo.join(directory).join("stale").exists());
    }
}

#[test]
fn sibling_directories_resolve() {
    let project = create_tier_project(ONE_TASK, WRITE_TASK_FILE, "grep shared ../util/value");
    project.write_file("../util/value", "shared\n");
    assert_run_lands(&project);
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert_eq!(project.read_file("../util/value"), "shared\n");
}

#[test]
fn hooks_and_commits_get_conditional_config() {
    let project = create_tier_project(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_git("config --unset user.name");
    project.run_git("config --unset user.email");
    project.write_file("../home/name", "[user]\nname = On Trunk");
    project.write_file("../home/email", "[user]\nemail = work@example.invalid");
    project.write_file(".cantata/gitconfig", "[team]\nstyle = strict");
    let git_dir = project.repo.join(".git");
    project.run_git(&format!(
        "config --global 'includeIf.gitdir:{}.path' ~/email",
        git_dir.display()
    ));
    project.run_git("config --global includeIf.onbranch:trunk.path ~/name");
    project.run_git("config include.path ../.cantata/gitconfig");
    let hook =
        r#"echo $(git config user.name; git config user.email; git config team.style) >> "$1""#;
    project.write_script(&git_dir.join("hooks/commit-msg"), hook);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let commit = project.run_git("log -1 '--format=%an %ae%n%B' cantata/feature");
    assert!(
        commit.starts_with("On Trunk work@example.invalid\n"),
        "{commit}"
    );
    assert!(
        commit.ends_with("On Trunk work@example.invalid strict"),
        "{commit}"
    );
}

#[test]
fn hook_sees_user_branch_and_cannot_move_it() {
    let project = create_tier_project(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_git("switch -qc feat/export");
    let initial_refs = project.run_git("for-each-ref refs/heads/feat refs/heads/trunk");
    let hook = r#"set -e; git commit -qnm moved; git branch -f trunk
        echo "on $(git branch --show-current)" >> "$1""#;
    project.write_script(&project.repo.join(".git/hooks/commit-msg"), hook);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let message = project.run_git("log -1 --format=%B cantata/feature");
    assert!(message.ends_with("on feat/export"), "{message}");
    assert_eq!(project.list_landed_files(), "a.txt");
    assert_eq!(
        project.run_git("for-each-ref refs/heads/feat refs/heads/trunk"),
        initial_refs
    );
}

#[test]
fn hook_relative_project_path_resolves_to_worktree() {
    for (script, relative_root, hooks_path) in [
        (".git/hooks/pre-commit", "../..", ".git/hooks"),
        ("tools/hooks/pre-commit", "../..", "tools/hooks"),
        ("lib/symlinked", "../..", ".git/hooks"),
    ] {
        let project = create_tier_project(TWO_TASK_CHAIN, BREAK_VALUE_AGENT, "true");
        project.write_file("lib/value", "intact\n");
        project.write_file(script, "");
        let hook = format!(
            r#"cd "$(dirname "$0")/{relative_root}" && git add -A && grep intact lib/value"#
        );
        project.write_script(&project.repo.join(script), &hook);
        project.commit_all_changes();
        project.run_git(&format!("config core.hooksPath {hooks_path}"));
        if script == "lib/symlinked" {
            symlink(
                "../../lib/symlinked",
                project.repo.join(".git/hooks/pre-commit"),
            )
            .unwrap();
        }
        assert_only_first_task_lands(&project);
        assert_eq!(
            project.run_git("diff --name-only trunk cantata/feature"),
            "a.txt"
        );
    }
}

#[test]
fn ignored_agent_instructions_are_present_and_never_committed() {
    let agent = "cat CLAUDE.local.md lib/AGENTS.override.md GEMINI.md .claude/skills/*/SKILL.md \
        .claude/settings.local.json > a.txt; test ! -e .mcp.json || echo leaked >> a.txt
        echo edited >> CLAUDE.local.md; git add -f CLAUDE.local.md .claude";
    let project = create_tier_project(ONE_TASK, agent, "true");
    project.write_file("lib/value", "");
    project.commit_all_changes();
    project.write_file(".git/info/exclude", "*.md\n.claude\n.mcp.json\n");
    for (file, text) in [
        // An example key in an instruction file is not treated as a secret, so a task may commit
        // it.
        ("CLAUDE.local.md", "API_KEY=example0123456789\n"),
        ("lib/AGENTS.override.md", "codex\n"),
        ("GEMINI.md", "gemini\n"),
        (".claude/skills/own/SKILL.md", "own\n"),
        ("../home/skill/SKILL.md", "symlinked\n"),
        (".claude/settings.local.json", "{}\n"),
        (".mcp.json", r#"{"env": {"API_KEY": "dummy0123456789"}}"#),
    ] {
        project.write_file(file, text);
    }
    let skill = project.repo.join("../home/skill");
    symlink(&skill, project.repo.join(".claude/skills/shared")).unwrap();
    symlink(&skill, skill.join("cycle")).unwrap();
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(
        project.run_git("diff --name-only trunk cantata/feature"),
        "a.txt"
    );
    assert_eq!(
        project.run_git("show cantata/feature:a.txt"),
        "API_KEY=example0123456789\ncodex\ngemini\nown\nsymlinked\n{}"
    );
}

#[test]
fn agent_program_in_checkout_runs_from_checkout() {
    let project = create_tier_project(ONE_TASK, "", "true");
    fs::create_dir(project.repo.join("ignored-tools")).unwrap();
    project.write_script(
        &project.repo.join("ignored-tools/agent"),
        r#". "${0%/*}/library""#,
    );
    project.write_file("ignored-tools/library", WRITE_TASK_FILE);
    let config = "checks = ['true']\n[agents.own]\ncommand = ['ignored-tools/agent']";
    project.write_file(".cantata/config.toml", config);
    assert_run_lands(&project);
}
