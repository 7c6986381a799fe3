//! The contents of a task's worktree.

use crate::support::exit_code::*;
use crate::support::project::*;

#[test]
fn reused_worktree_keeps_only_caches_and_copies() {
    let tasks = "[{id: a, description: x, gate: true}, {id: b, description: x, dependencies: [a]}]";
    let agent = "log_line $(basename $PWD) $(cat .env) $(ls -d build/* ignored* 2>/dev/null); touch build/$T ignored-$T $T.txt";
    let project = Project::new(tasks, agent, "test -e .env && test -e build/tool");
    project.write_config("setup = ['echo setup >> $SIDE/setups; mkdir -p build; touch build/tool']\ncache = ['build']\ncopy = ['.env']");
    project.write_file(".env", "KEY=1\n");
    project.run_plan_with_expected_code(EXIT_WAITING);
    project.run_cantata(EXIT_SUCCESS, "approve a");
    project.wait_for_states("landed landed");
    let log_lines = project.read_script_log();
    let (worktree_name, first_listing) = log_lines[1].split_once(' ').unwrap();
    assert_eq!(
        (first_listing, log_lines[3].as_str()),
        (
            "KEY=1 build/tool",
            &*format!("{worktree_name} KEY=1 build/a build/tool")
        )
    );
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        project.read_side_file("setups").lines().count(),
        2,
        "setup must run once for the tasks and once for the final check"
    );
    assert!(!project.has_text_in_refs("KEY=1"));
}

#[test]
fn sixteen_concurrent_agents_get_distinct_ports() {
    let tasks: Vec<String> = (0..16)
        .map(|index| format!("{{id: t{index}, description: x}}"))
        .collect();
    let agent = "echo $CANTATA_PORT >> $SIDE/ports; [ $(wc -l < $SIDE/ports) -lt 16 ] || set_flag all; wait_for_flag all; echo $T > $T.txt";
    let project = Project::new(&format!("[{}]", tasks.join(", ")), agent, "true");
    let run = project.spawn_cantata("run feature.plan.yaml --jobs 16");
    wait_until("all agents", || {
        project.run_git("commit -q --allow-empty -m mine");
        project.side_directory.join("all").exists()
    });
    wait_for_output(run).assert_exit_code(EXIT_SUCCESS);
    assert_eq!(
        project
            .read_side_file("ports")
            .lines()
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        16
    );
}

#[test]
fn failed_setup_consumes_no_turn_and_is_fixable_by_reload() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_config("setup = ['echo no such package; exit 1']");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("no such package");
    assert!(project.read_script_log().is_empty());
    project.write_config("setup = ['true']");
    project.run_cantata(EXIT_SUCCESS, "run --resume --reload-config");
}

#[test]
fn special_characters_in_ids_and_titles_are_not_interpreted() {
    let tasks = r#"[{id: "../$(touch x) 主题", name: "-m \e[2J🎉", description: x}, {id: "A", description: x}, {id: a, description: x}]"#;
    let project = Project::new(
        tasks,
        "echo \"$T\" > $$.txt; printf '\\033]0;title\\007hello'",
        "true",
    );
    let result = project.run_plan_with_expected_code(EXIT_SUCCESS);
    let logs = project.run_cantata(EXIT_SUCCESS, "logs '../$(touch x) 主题'");
    assert!(
        logs.stdout.contains("hello")
            && ![result.stdout, result.stderr, logs.stdout]
                .concat()
                .contains('\x1b')
    );
    assert_eq!(
        project.run_git("rev-list --count trunk..cantata/feature"),
        "3"
    );
}

#[test]
fn copied_file_committed_by_agent_is_in_no_ref() {
    let agent =
        "echo draft-one > a.txt; git add -f .env a.txt; git commit -qm all; echo final > a.txt";
    let project = Project::new(ONE_TASK, agent, "true");
    project.write_config("copy = ['.env']");
    project.write_file(".env", "KEY=1\n");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert!(project.has_text_in_refs("draft-one"));
    assert_eq!(project.run_git("log --all --format=%h -- .env"), "");
}

#[test]
fn check_sees_committed_line_endings() {
    let check = "test ! -e data.txt || test $(wc -c < data.txt) = 3";
    let project = Project::new(ONE_TASK, r"printf 'a\r\n' > data.txt", check);
    project.write_file(".gitattributes", "* text=auto\n");
    project.commit_all_changes();
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(project.get_task_states(), "failed");
}

#[test]
fn check_sees_setup_output_rebuilt_from_task_sources() {
    for edit in [
        "echo bad > shared.txt",
        "echo bad > shared.txt; echo good > build/shared.txt",
    ] {
        let project = Project::new(ONE_TASK, edit, "! grep bad build/shared.txt");
        project.write_config("setup = ['mkdir -p build; cp shared.txt build']");
        project.run_plan_with_expected_code(EXIT_FAILURE);
        assert_eq!(project.get_task_states(), "failed", "{edit}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn setup_command_before_stale_command_is_not_rerun() {
    let project = Project::new(
        TWO_TASK_CHAIN,
        "echo $T > shared.txt",
        "cmp shared.txt build/shared.txt",
    );
    project.write_config(
        "setup = ['echo $CANTATA_PORT >> $SIDE/installs-${CANTATA_TASK:+task}', 'mkdir -p build; cp shared.txt build']",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let installs = project.read_side_file("installs-task");
    let worktree_ports = std::collections::BTreeSet::from_iter(installs.lines());
    assert_eq!(
        installs.lines().count(),
        worktree_ports.len(),
        "each worktree must install once"
    );
}
