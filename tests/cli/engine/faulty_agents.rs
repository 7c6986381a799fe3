//! Agents that accidentally corrupt their worktree or their output.

use crate::support::exit_code::*;
use crate::support::project::{ONE_TASK, Project, TWO_TASK_CHAIN};

/// Runs and accepts one task.
#[track_caller]
fn run_and_accept_plan(agent: &str, check: &str) -> Project {
    let project = Project::new(ONE_TASK, agent, check);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.run_git("status --porcelain"), "");
    project
}

#[test]
fn agent_branch_commits_and_stale_locks_land_as_one_commit() {
    let agent = r#"set -e; git checkout -qb mine; echo 1 > a.txt; git add -A; git commit -qm own
        echo 2 > b.txt; cd "$(git rev-parse --git-dir)"; touch index.lock HEAD.lock"#;
    let project = run_and_accept_plan(agent, "git add -A");
    assert_eq!(
        project.run_git("diff --name-only HEAD~ HEAD"),
        "a.txt\nb.txt"
    );
    project.run_git("checkout -q mine");
}

#[test]
fn conflict_markers_trigger_repair() {
    let agent = r"echo fixed > shared.txt
        if is_first_call first; then printf '<<<<<<< a\n1\n=======\n2\n>>>>>>> b\n' > shared.txt; fi";
    let project = run_and_accept_plan(agent, "true");
    assert_eq!(project.read_file("shared.txt"), "fixed\n");
}

#[test]
fn nested_repository_lands_as_regular_files() {
    let agent = "mkdir $T; cd $T; echo 1 > file; git init -q; sleep 1.1";
    let project = Project::new(TWO_TASK_CHAIN, agent, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "a/file b/file");
}

#[test]
fn oversized_file_is_excluded_and_rest_lands_after_approval() {
    let agent = "echo a > a.txt; dd if=/dev/null of=huge bs=1 seek=2000000000";
    let project = Project::new(ONE_TASK, agent, "true");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("over 100 MB")
        .assert_output_contains("/huge");
    project.approve_inbox_item("failure");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.list_landed_files(), "a.txt");
}

#[test]
fn background_server_is_terminated() {
    let agent = "echo a > a.txt; nohup sleep 100 >/dev/null 2>&1 & echo $! > $SIDE/server";
    assert!(!run_and_accept_plan(agent, "true").is_process_running("server"));
}

#[test]
fn deleted_worktree_is_restored_from_last_save() {
    let agent = r#"if is_first_call first; then echo 1 > a.txt; exit 1; fi
        if is_first_call second; then rm -rf "$PWD"; else echo 2 > b.txt; fi"#;
    let project = run_and_accept_plan(agent, "test ! -e a.txt || test -e b.txt");
    assert_eq!(
        project.run_git("diff --name-only HEAD~ HEAD"),
        "a.txt\nb.txt"
    );
}

#[test]
fn oversized_line_and_invalid_json_do_not_end_turn() {
    let project = Project::new(ONE_TASK, "", "true");
    let program = project.side_directory.join("claude");
    let agent = r#"while read -r line; do case $line in *'"role":"user"'*) break;; esac; done
        echo '{"type":"system","subtype":"init","session_id":"one"}'
        printf '%s\n' "$line" | sed 's/^{/{"isReplay":true,/'
        echo '{"type":"assistant","message":{'; printf '\377\376\n'
        dd if=/dev/zero bs=1000000 count=100 2>/dev/null; echo
        echo a > a.txt
        echo '{"type":"result","subtype":"success","is_error":false,"result":"Done"}'
        cat >/dev/null"#;
    project.write_script(&program, agent);
    let config =
        format!("agent = 'claude'\nchecks = ['true']\nagents.claude.command = [{program:?}]\n");
    project.write_file(".cantata/config.toml", &config);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "a.txt");
    assert_eq!(project.get_task("a")["attempts"], 1);
}

#[test]
fn caches_do_not_land_when_gitignore_is_overwritten() {
    let agent = "mkdir -p build/deep src/target; echo $T > build/deep/$T; echo $T > src/target/$T
        echo included > build/included; echo '!build/included' > .gitignore; git add -A";
    let check = "[ -z $T ] || exit 0; if test -e build/deep/a -o -e build/deep/b; then echo warm; else echo cold; fi > $SIDE/last";
    let project = Project::new(TWO_TASK_CHAIN, agent, check);
    project.write_config("cache = ['build', 'target']");
    project.write_script(&project.repo.join(".git/hooks/pre-commit"), "git add -A");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(
        project.list_landed_files(),
        "build/included src/target/a src/target/b"
    );
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_side_file("last"), "cold");
}
