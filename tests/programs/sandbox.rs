//! The real sandbox, under default settings.

use std::fs;
use std::path::Path;

use cantata::infra::process::sandbox::SandboxRules;
use cantata::infra::process::{Command, Environment, ProcessSpawner};
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;

use crate::support::exit_code::*;
use crate::support::project::{
    self, CANTATA_BINARY, CommandOutput, Project, wait_for_output, wait_until,
};
use crate::support::pty::PtySession;

/// Creates a project with one task and an empty user config. Its scripts cannot write to `$SIDE`.
pub(crate) fn create_sandboxed_project(agent: &str, check: &str) -> Project {
    let project = Project::new(project::ONE_TASK, "", check);
    project.write_script(&project.side_directory.join("agent"), agent);
    project.write_file("../home/.config/cantata/config.toml", "");
    project
}

/// Creates a sandboxed project in which `$SIDE` is writable.
fn create_project_with_writable_side(agent: &str, check: &str) -> Project {
    let project = create_sandboxed_project(agent, check);
    let config = format!("[sandbox]\nwritable = [{:?}]\n", project.side_directory);
    project.write_user_file("config.toml", &config);
    project
}

#[track_caller]
fn run_with_env(
    project: &Project,
    variables: &[(&str, &str)],
    expected_code: i32,
) -> CommandOutput {
    let mut command = project.create_command(CANTATA_BINARY);
    command
        .args(["run", "feature.plan.yaml"])
        .envs(variables.iter().copied());
    CommandOutput::from(command.output().unwrap()).assert_exit_code(expected_code)
}

pub(crate) fn read_landed_file(project: &Project, file: &str) -> String {
    project.run_git(&format!("show cantata/feature:{file}"))
}

/// Prints each forbidden operation that succeeds, and each required operation that fails.
const ACCESS_PROBE: &str = r#"
expect_denied() { if (eval "$1") >/dev/null 2>&1; then echo "unexpectedly allowed: $1"; fi; }
expect_allowed() { (eval "$1") >/dev/null || echo "unexpectedly denied: $1"; }
REPO="$SIDE/../my repo"
expect_allowed 'grep one "$REPO/shared.txt"'
expect_allowed 'git status && git diff && git log trunk'
expect_allowed 'echo x > /tmp/scratch && mktemp'
expect_allowed 'grep dummy ~/.npmrc && test -n "$NPM_TOKEN"'
GIT="$(dirname "$(cat "$(git rev-parse --git-dir)/objects/info/alternates")")"
expect_allowed 'test -f "$GIT/HEAD" && test "$REPO" -ef .'
expect_denied 'cat "$GIT/../shared.txt"'
expect_denied 'touch "$GIT/../new"'
expect_denied 'git --git-dir="$GIT" branch planted'
# A hook has refs of its own, which are discarded.
git symbolic-ref -q HEAD >/dev/null || expect_denied 'git branch planted || git tag planted'
expect_denied 'touch "$(git rev-parse --git-common-dir)/hooks/post-commit"'
expect_denied 'touch "$GIT/hooks/post-commit"'
expect_denied 'git --git-dir="$GIT" config core.pager planted'
expect_denied 'touch "$GIT"/worktrees/*/commondir'
expect_denied 'rm -r "$GIT"/objects/??'
expect_denied 'echo x >> .git || rm .git'
expect_denied 'touch ../beside'
expect_denied 'touch ~/.profile'
expect_denied 'mkdir -p ~/.cargo/bin'
expect_denied 'cat ~/.ssh/id_ed25519'
expect_denied 'grep dummy ~/.netrc'
expect_denied 'grep dummy ~/.local/share/opencode/auth.json'
expect_denied 'test -n "$GITHUB_TOKEN$AWS_SECRET_ACCESS_KEY$SSH_AUTH_SOCK"'
expect_denied 'grep -a forge-dummy /proc/[0-9]*/environ | grep -q .'
expect_denied 'ls "$GIT/cantata" | grep .'
expect_denied 'ls "$(git rev-parse --git-dir)/../record.json"'
git config core.pager planted
"#;

#[test]
fn sandbox_restricts_agent_hook_and_check_and_task_lands() {
    let probe_without_key =
        r#"out=$("$SIDE/access-probe"); echo "$out"; test -z "$out$OPENAI_API_KEY""#;
    let agent = r#""$SIDE/access-probe" > a.txt; echo "key $OPENAI_API_KEY" >> a.txt"#;
    let project = create_sandboxed_project(agent, probe_without_key);
    project.write_script(&project.side_directory.join("access-probe"), ACCESS_PROBE);
    project.write_script(
        &project.repo.join(".git/hooks/pre-commit"),
        probe_without_key,
    );
    for file in [
        ".ssh/id_ed25519",
        ".netrc",
        ".npmrc",
        ".local/share/opencode/auth.json",
    ] {
        project.write_file(&format!("../home/{file}"), "dummy");
    }
    let config = project.read_file(".git/config");
    let variables = [
        ("GITHUB_TOKEN", "forge-dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("SSH_AUTH_SOCK", "/nowhere"),
        ("NPM_TOKEN", "dummy"),
        ("OPENAI_API_KEY", "dummy"),
    ];
    run_with_env(&project, &variables, EXIT_SUCCESS);
    assert_eq!(read_landed_file(&project, "a.txt"), "key dummy");
    assert_eq!(project.run_git("status --porcelain"), "");
    assert_eq!(project.run_git("for-each-ref '**/planted'"), "");
    assert_eq!(project.read_file(".git/config"), config);
    project.run_git("fsck --strict");
}

#[test]
fn agent_can_stage_restore_and_commit() {
    let agent = "set -e; echo bad > shared.txt; git checkout shared.txt; git mv shared.txt a.txt
        git commit -qm moved; git log -1 --format=%s >> a.txt
        if git stash; then exit 1; fi";
    let project = create_sandboxed_project(agent, "test ! -e shared.txt && git diff --quiet HEAD");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(read_landed_file(&project, "a.txt"), "one\nmoved");
    project.run_git("fsck --strict");
}

#[test]
fn git_status_is_clean_with_submodules_and_sparse_checkout() {
    let agent = "out=$(git status --porcelain && git -C part log --format=%s) && echo $out > a.txt";
    let project = create_sandboxed_project(agent, "test ! -e far");
    project.run_git("clone -q . ../part");
    project.run_git("-c protocol.file.allow=always submodule add -q ../part part");
    project.write_file("far/away.txt", "");
    project.commit_all_changes();
    project.run_git("sparse-checkout set .cantata");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(read_landed_file(&project, "a.txt"), "change");
}

#[test]
fn symlinked_output_and_prompt_files_are_not_followed() {
    let agent = r#"ln -sf ~/kept "$CANTATA_OUTPUT_FILE" && ln -sf ~/kept "$CANTATA_PROMPT_FILE" && log_line linked"#;
    let project = create_project_with_writable_side(agent, "true");
    project.write_file("../home/kept", "mine");
    wait_for_output(project.spawn_cantata("specify 'Dark mode' --no-analysis"));
    assert!(
        project.read_script_log().len() > 1,
        "{:?}",
        project.read_script_log()
    );
    assert_eq!(project.read_file("../home/kept"), "mine");
    assert!(!project.has_text_in_refs("mine"));
}

#[test]
fn hook_can_stash_stage_and_edit_message() {
    let project = create_sandboxed_project("echo raw > a.txt; touch b.txt", "grep neat a.txt");
    let write_hook =
        |name: &str, body| project.write_script(&project.repo.join(".git/hooks").join(name), body);
    write_hook(
        "pre-commit",
        "set -e; git stash store $(git stash create); echo neat > a.txt; git add a.txt
        git rm -qf b.txt; git stash drop",
    );
    write_hook("commit-msg", r#"sed -i '$a Trailer' "$1""#);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(read_landed_file(&project, "a.txt"), "neat");
    assert_eq!(project.list_landed_files(), "a.txt");
    assert!(
        project
            .run_git("log -1 --format=%B cantata/feature")
            .ends_with("Trailer")
    );
    assert_eq!(project.run_git("stash list"), "");
    project.run_git("fsck --strict");
}

#[test]
fn denial_names_config_key_that_allows_access() {
    let check = r#"test -e shared.txt -a ! -e a.txt || { touch ~/out/made && cat ~/.aws/config && test -n "$MY_TOKEN"; }"#;
    let project = create_sandboxed_project(project::WRITE_TASK_FILE, check);
    project.write_config("attempts = 1");
    project.write_file("../home/out/kept", "");
    project.write_file("../home/.aws/config", "dummy");
    run_with_env(&project, &[("MY_TOKEN", "dummy")], EXIT_FAILURE);
    project
        .run_cantata(EXIT_SUCCESS, "inbox --json")
        .assert_output_contains("`writable`");
    let allowlist_config = "[sandbox]\nwritable = '~/out'\nreadable = '~/.aws'\nvariables = 'MY_*'";
    project.write_user_file("config.toml", allowlist_config);
    project.run_cantata(EXIT_SUCCESS, "reject");
    run_with_env(&project, &[("MY_TOKEN", "dummy")], EXIT_SUCCESS);
}

#[test]
fn approve_from_agent_is_rejected_and_reported() {
    let agent = r#"for dir in . "$SIDE/../my repo"; do
        "$CANTATA" approve 1 --cwd "$dir" 2>&1 | grep -c 'only the user may' >> $T.txt; done
        git init -q /tmp/own; "$CANTATA" approve 1 --cwd /tmp/own 2>&1 | grep -c 'no run yet' >> $T.txt"#;
    let project = create_sandboxed_project(agent, "true");
    let tasks = "[{id: a, description: x, gate: true}, {id: b, description: x}]";
    project.write_file("feature.plan.yaml", &format!("tasks: {tasks}"));
    project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --jobs 1")
        .assert_output_contains("Refused: an agent or a check tried to decide an inbox item");
    project.get_inbox_item_id("gate");
    assert_eq!(read_landed_file(&project, "b.txt"), "1\n1\n1");
}

/// Starts a daemon with an empty environment, and delays its exit on SIGTERM.
const SLOW_EXIT_AGENT: &str = r#"
is_first_call started || { echo a > a.txt; exit; }
env -i setsid sh -c 'while :; do sleep 1; done' "$SIDE/daemon" &
trap '' HUP; trap 'sleep 0.1; set_flag graceful; exit' TERM
set_flag ready; while :; do sleep 0.05; done"#;

/// Counts the processes whose command line contains the project's `$SIDE` path, which excludes the
/// engine.
fn count_project_processes(project: &Project) -> usize {
    let command_lines = fs::read_dir("/proc").unwrap().flatten();
    let command_lines =
        command_lines.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    command_lines
        .filter(|command_line| command_line.contains(project.side_directory.to_str().unwrap()))
        .count()
}

#[test]
fn stop_is_graceful_and_leaves_no_process() {
    let project = create_project_with_writable_side(SLOW_EXIT_AGENT, "true");
    project.start_detached_run();
    project.wait_for_flag("ready");
    assert!(count_project_processes(&project) > 0);
    project.run_cantata(EXIT_SUCCESS, "stop");
    assert_eq!(count_project_processes(&project), 0);
    assert!(project.side_directory.join("graceful").exists());
}

#[test]
fn next_engine_terminates_processes_of_killed_engine() {
    let project = create_project_with_writable_side(SLOW_EXIT_AGENT, "true");
    project.start_detached_run();
    project.wait_for_flag("ready");
    project.signal_engine(Signal::SIGKILL);
    assert!(count_project_processes(&project) > 0);
    wait_for_output(project.spawn_cantata("run --resume")).assert_exit_code(EXIT_SUCCESS);
    assert_eq!(count_project_processes(&project), 0);
}

#[test]
fn ctrl_c_reaches_only_agent() {
    let agent = "trap 'echo caught > a.txt' INT; echo listening
        until test -e a.txt; do sleep 0.05; done; sleep 0.2; echo on >> a.txt";
    let project = create_sandboxed_project(agent, "true");
    project.start_detached_run();
    let tui = PtySession::spawn_cantata(&project, "attach a");
    tui.wait_for_text("listening")
        .wait_for_text("detach")
        .send_keys("\x03");
    wait_until("the turn to finish", || {
        project.get_task("a")["saved"].is_string()
    });
    assert_eq!(project.read_saved_file("a", "a.txt"), "caught\non");
}

fn create_sandboxed_spawner() -> ProcessSpawner {
    let host_spawner = ProcessSpawner::new(Environment::from_current_process());
    host_spawner.with_isolation(SandboxRules::new(host_spawner.get_environment()))
}

#[tokio::test]
async fn exit_statuses_and_signals_are_propagated() {
    for (line, expected_status) in [("exit 7", "exit status 7"), ("kill -9 $$", "signal 9")] {
        let command = Command::from_shell_line(line, Path::new("/"));
        let mut child = create_sandboxed_spawner().spawn(&command).unwrap();
        assert_eq!(
            child.process.wait().await.unwrap().to_string(),
            expected_status
        );
    }
}

#[tokio::test]
async fn pty_supports_job_control_and_resize() {
    let script = "set -m; sleep 9 & kill %1; set +m; trap 'stty size < /dev/tty; exit' WINCH
        printf ready; while :; do sleep 0.05; done";
    let command = Command::from_shell_line(script, Path::new("/"));
    let mut pty = create_sandboxed_spawner()
        .spawn_in_pty(&command, 80, 24)
        .unwrap();
    let mut ready = [0; 5];
    pty.reader.read_exact(&mut ready).await.unwrap();
    assert_eq!(&ready, b"ready");
    pty.input.set_window_size(100, 30);
    let mut remaining_output = String::new();
    pty.reader
        .read_to_string(&mut remaining_output)
        .await
        .unwrap();
    assert!(remaining_output.contains("30 100"), "{remaining_output}");
}

#[test]
fn cargo_npm_and_pip_build_without_configuration() {
    let check = "set -e
        cargo test --offline
        (cd part && npm pack --offline --pack-destination /tmp)
        npm install --offline --no-audit --no-save /tmp/part-1.0.0.tgz; node -e 'require(\"part\")'
        python3 -m venv build/venv; build/venv/bin/python -m zipfile -c /tmp/m-1-py3-none-any.whl wheel/*
        build/venv/bin/pip install --no-index /tmp/m-1-py3-none-any.whl; build/venv/bin/python -c 'import m'";
    let project = create_sandboxed_project(project::WRITE_TASK_FILE, check);
    project.write_config("setup = []\nattempts = 1");
    for (file, text) in [
        ("Cargo.toml", "[package]\nname = 'built'\nedition = '2021'"),
        ("src/lib.rs", "#[test] fn passes() {}"),
        ("package.json", "{}"),
        (
            "part/package.json",
            r#"{"name": "part", "version": "1.0.0"}"#,
        ),
        ("part/index.js", ""),
        ("wheel/m.py", ""),
        (
            "wheel/m-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: m\nVersion: 1",
        ),
        (
            "wheel/m-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
        ),
        ("wheel/m-1.dist-info/RECORD", ""),
    ] {
        project.write_file(file, text);
    }
    project.commit_all_changes();
    let get_default_rustup_home = || format!("{}/.rustup", std::env::var("HOME").unwrap());
    let rustup_home = std::env::var("RUSTUP_HOME").unwrap_or_else(|_| get_default_rustup_home());
    run_with_env(&project, &[("RUSTUP_HOME", &rustup_home)], EXIT_SUCCESS);
    let npm_cache = project.repo.join("../home/.npm/_cacache");
    assert!(fs::read_dir(npm_cache).unwrap().count() > 0);
}

#[test]
fn forced_add_and_index_removal_are_committed() {
    let agent = "mkdir build; echo kept > build/kept; echo x > build/other; git add -f build/kept
        echo shared.txt >> .gitignore; git rm -q --cached shared.txt; git commit -qam work";
    let project = create_sandboxed_project(agent, "test -e build/kept");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let files = project.run_git("ls-tree -r --name-only cantata/feature");
    assert_eq!(files, ".gitignore\nbuild/kept");
}
