//! Scenarios that must pass both in a container and in a pod.

use std::os::unix::fs::PermissionsExt;

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

/// Creates a project from a task list, an agent script and a check script. Neither script can
/// access `$SIDE`.
pub(crate) type ProjectFactory = fn(&str, &str, &str) -> Project;

pub(crate) fn read_required_env(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `.ci/run hosts`"))
}

/// Creates a project that runs on `host`, with `host_settings` appended to that host's table in the
/// user config.
pub(crate) fn create_project(
    host: &str,
    host_settings: &str,
    tasks: &str,
    agent: &str,
    check: &str,
) -> Project {
    let mut project = Project::new(tasks, "", "");
    project.write_script(&project.side_directory.join("agent"), agent);
    project.write_file("check.sh", check);
    project.commit_all_changes();
    write_config(&project, "");
    let image = read_required_env("CANTATA_TEST_IMAGE");
    let config =
        format!("sandbox = 'auto'\nhost = '{host}'\n[{host}]\nimage = '{image}'\n{host_settings}");
    project.write_user_file("config.toml", &config);
    for name in ["KUBECONFIG", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF"] {
        let value = std::env::var(name).map(|value| (name, value));
        project.env_vars.extend(value);
    }
    project
}

pub(crate) fn write_config(project: &Project, settings: &str) {
    project.write_config(settings);
    let config = project.read_file(".cantata/config.toml");
    let config = config.replace("$SIDE/check", "sh check.sh");
    project.write_file(".cantata/config.toml", &config);
}

/// Whether the file `name` exists in any local worktree of the pool.
pub(crate) fn is_file_synced(project: &Project, name: &str) -> bool {
    let mut find = project.create_command("find");
    find.args(["../home/.local/share/cantata", "-path"]);
    let output = find.arg(format!("*/worktrees/*/{name}")).output();
    !output.unwrap().stdout.is_empty()
}

pub(crate) fn all_edit_kinds_land_after_repair(create_project: ProjectFactory) {
    let agent = r#"test -e /etc/debian_version && exit 1
        test $ROLE = repair && { grep -q bad-content "$CANTATA_PROMPT_FILE" && echo good > a.txt; exit; }
        git status --short | grep . && exit 1
        git log --format=%s > subject; cat .env > seen-env
        echo bad > a.txt; rm shared.txt; mkdir -p 'a b/主题'; printf 'x\r\n\0' > "a b/主题/-'\$(x)"
        echo run > tool; chmod +x tool; ln -s tool link
        mkdir build; echo forced | tee build/forced > build/other; git add -f build/forced
        mkdir nested; cd nested; git init -q .; echo inner > inner"#;
    let check = "test -e /etc/debian_version && exit 1; ! grep -s bad a.txt || ! echo bad-content";
    let project = create_project(ONE_TASK, agent, check);
    project.write_file(".env", "PORT=1\n");
    write_config(&project, "copy = ['.env']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.get_task("a")["attempts"], 2);
    assert_eq!(project.read_file("a.txt"), "good\n");
    assert_eq!(project.read_file("a b/主题/-'$(x)"), "x\r\n\0");
    assert_eq!(project.read_file("nested/inner"), "inner\n");
    assert!(project.read_file("subject").starts_with("change\n"));
    let permissions = project.repo.join("tool").metadata().unwrap().permissions();
    assert_eq!(permissions.mode() & 0o100, 0o100);
    assert!(project.repo.join("link").is_symlink());
    assert!(!project.repo.join("shared.txt").exists());
    assert_eq!(project.run_git("ls-files .env build"), "build/forced");
}

pub(crate) fn caches_persist_and_checks_cannot_read_ignored_files(create_project: ProjectFactory) {
    let agent = r#"test $ROLE = implement && { mkdir ignored-dir; echo x | tee ignored-dir/x > ignored-file; }
        test -e build/made && test -e ~/installed && cat build/made > $T.txt"#;
    let check = r#"echo "checked after $(wc -l < build/made) setup"; ! ls -d ignored*"#;
    let project = create_project(TWO_TASK_CHAIN, agent, check);
    let setup = "setup = ['mkdir -p build; echo x >> build/made; touch ~/installed']";
    write_config(&project, &format!("{setup}\ncache = ['build']\njobs = 1"));
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.get_task("a")["attempts"], 1);
    assert_eq!(project.read_file("a.txt").lines().count(), 1);
    project
        .run_cantata(EXIT_SUCCESS, "logs b")
        .assert_output_contains("checked after 1 setup");
}

pub(crate) fn commit_hooks_run_on_host_and_can_modify_commit(create_project: ProjectFactory) {
    let project = create_project(ONE_TASK, WRITE_TASK_FILE, "true");
    let write_hook =
        |name: &str, body| project.write_script(&project.repo.join(".git/hooks").join(name), body);
    let format_script =
        "test ! -e /etc/debian_version && git diff --cached --name-only | grep -qx a.txt &&
        echo formatted >> a.txt && git add a.txt";
    write_hook("pre-commit", format_script);
    write_hook(
        "commit-msg",
        r#"git diff --cached | grep -q formatted &&
        echo "Seen: $(git branch --show-current) at $PWD" >> "$1""#,
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(
        project.run_git("show cantata/feature:a.txt"),
        "a\nformatted"
    );
    let expected = format!("Seen: trunk at {}", project.repo.display());
    assert!(
        project
            .run_git("log -1 cantata/feature")
            .contains(&expected)
    );
}

pub(crate) fn attached_pane_forwards_input_and_resize(create_project: ProjectFactory) {
    let agent = r#"trap 'echo interrupted' INT; echo ready
        until [ "$word" = done ]; do read -r word; echo "got $word at $(stty size)"; done; echo a > a.txt"#;
    let project = create_project(ONE_TASK, agent, "true");
    project.start_detached_run();
    let tui = PtySession::spawn_cantata(&project, "attach a");
    tui.wait_for_text("ready").wait_for_text("detach");
    tui.send_keys("主题\r").wait_for_text("got 主题 at");
    tui.send_keys("\x03")
        .wait_for_text("interrupted")
        .resize_terminal(133, 40);
    wait_until("the new size", || {
        let is_resized = |view: &_| crate::support::pty::format_view(view).contains(" 13");
        tui.send_keys("size\r");
        tui.wait_for_view_timeout(std::time::Duration::from_millis(500), is_resized)
    });
    tui.send_keys("done\r")
        .wait_for_text("finished")
        .send_keys("\x1d");
    project.wait_for_states("landed");
}

/// Returns the project with its run stopped.
pub(crate) fn assert_stop_saves_last_edit(create_project: ProjectFactory) -> Project {
    let agent = "trap 'echo last > last.txt; exit' TERM; echo first > first.txt
        while :; do sleep 1 & wait; done";
    let project = create_project(ONE_TASK, agent, "true");
    project.start_detached_run();
    wait_until("the first edit", || is_file_synced(&project, "first.txt"));
    project.run_cantata(EXIT_SUCCESS, "stop");
    assert_eq!(project.read_saved_file("a", "last.txt"), "last");
    project
}

pub(crate) fn background_server_does_not_block_check(create_project: ProjectFactory) {
    let check = "grep -l 'slee[p].9999' /proc/[0-9]*/cmdline && exit 1; sleep 9999 & echo started";
    let project = create_project(
        TWO_TASK_CHAIN,
        &format!("{WRITE_TASK_FILE}; sleep 9999 &"),
        check,
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.get_task("b")["attempts"], 1);
}

pub(crate) fn agent_missing_from_image_is_reported_with_hint(create_project: ProjectFactory) {
    let project = create_project(ONE_TASK, "", "true");
    let result = project.run_cantata(EXIT_FAILURE, "run feature.plan.yaml --agent codex");
    result
        .assert_output_contains("Codex")
        .assert_output_contains("cantata image --dev");
}

pub(crate) fn specify_runs_on_host(create_project: ProjectFactory) {
    let agent = r#"grep -q 'dark mode' "$CANTATA_PROMPT_FILE" &&
        printf '# Dark\n\n## Requirements\n\n- FR-001: The page MUST be dark.\n' > "$CANTATA_OUTPUT_FILE""#;
    let project = create_project(ONE_TASK, agent, "true");
    project.run_cantata(EXIT_SUCCESS, "specify 'dark mode' -o dark.md --no-analysis");
    assert!(project.read_file("dark.md").contains("MUST be dark"));
}

pub(crate) fn git_filters_and_sha256_match_local_behaviour(create_project: ProjectFactory) {
    let agent = r#"grep -q 'ONE' a.up && echo TWO >> a.up && echo x > "$(printf 'caf\351')""#;
    let project = create_project(ONE_TASK, agent, "! grep '[a-z]' a.up");
    std::fs::remove_dir_all(project.repo.join(".git")).unwrap();
    project.run_git("init -q --object-format=sha256");
    for setting in [
        "user.name Tester",
        "user.email tester@example.invalid",
        "filter.up.clean 'tr A-Z a-z'",
        "filter.up.smudge 'tr a-z A-Z'",
    ] {
        project.run_git(&format!("config {setting}"));
    }
    project.write_file(".gitattributes", "*.up filter=up\n");
    project.write_file("a.up", "ONE\n");
    project.commit_all_changes();
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.run_git("show cantata/feature:a.up"), "one\ntwo");
    assert!(project.list_landed_files().contains(r"caf\351"));
}

pub(crate) fn stand_in_runs_on_agent_host(create_project: ProjectFactory) {
    let agent = r#"case "$*" in *--json-schema*)
            test -e /etc/debian_version || echo '{"type":"result","structured_output":{"answer":"navy","grounds":"must be dark blue"}}'
            exit
        esac
        read_until() { while read -r line; do case $line in *$1*) return; esac; done; }
        read_until '"role":"user"'
        echo '{"type":"system","subtype":"init","session_id":"c"}'
        printf '%s\n' "$line" | sed 's/^{/{"isReplay":true,/'
        echo '{"type":"control_request","request_id":"r","request":{"subtype":"can_use_tool","tool_name":"AskUserQuestion","input":{"questions":[{"question":"Colour?"}]}}}'
        read_until control_response; echo "$line" > a.txt
        echo '{"type":"result","subtype":"success","result":"done"}'"#;
    let project = create_project(
        "[{id: a, description: It must be dark blue}]",
        agent,
        "true",
    );
    let config = project.read_file(".cantata/config.toml") + "driver = 'claude'\n";
    project.write_file(".cantata/config.toml", &config);
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --stand-in");
    assert!(
        project
            .run_git("show cantata/feature:a.txt")
            .contains("navy")
    );
}
