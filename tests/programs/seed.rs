//! The cache seed, in the Linux sandbox: worktrees share one setup and one cold build.
#![cfg(target_os = "linux")]

mod equivalence;

use crate::support::exit_code::*;
use crate::support::project::{ONE_TASK, Project, WRITE_TASK_FILE, wait_until};

const SETUP: &str = "log_line setup; mkdir -p ignored-packages; echo 1 > ignored-packages/library";
/// Logs each build that starts without a cache.
const CHECK: &str = "test -e ignored-packages/library || exit 1
    test -e build/output || { log_line cold; mkdir -p build; cp shared.txt build/output; }";

fn create_project(tasks: &str, agent: &str, setup: &str, check: &str) -> Project {
    let project = Project::new(tasks, agent, check);
    project.write_script(&project.side_directory.join("setup"), setup);
    project.write_config("setup = ['$SIDE/setup']\ncache = ['build']");
    let config = format!("[sandbox]\nwritable = [{:?}]\n", project.side_directory);
    project.write_user_file("config.toml", &config);
    project
}

fn format_parallel_tasks(count: usize) -> String {
    let tasks = (0..count).map(|index| format!("{{id: t{index}, description: x}}"));
    format!("[{}]", Vec::from_iter(tasks).join(", "))
}

/// Returns the number of setups and of cold builds so far.
fn count_cold_steps(project: &Project) -> [usize; 2] {
    ["setup", "cold"].map(|line| project.count_script_log_lines(line))
}

fn run_and_accept_plan(project: &Project) {
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 8");
    project.run_cantata(EXIT_SUCCESS, "accept");
}

#[test]
fn first_run_builds_twice_and_later_run_once() {
    let agent = "test -e ignored-packages/library && echo $CANTATA_RUN > $T.txt";
    let project = create_project(&format_parallel_tasks(12), agent, SETUP, CHECK);
    run_and_accept_plan(&project);
    assert_eq!(count_cold_steps(&project), [2, 2]);
    run_and_accept_plan(&project);
    assert_eq!(count_cold_steps(&project), [3, 3]);

    project.write_file("dependencies.lock", "new\n");
    project.commit_all_changes();
    run_and_accept_plan(&project);
    assert_eq!(count_cold_steps(&project)[0], 5);
}

#[test]
fn private_build_directory_has_one_path_and_is_seeded() {
    let check = r#"file=$CARGO_TARGET_DIR/path
        test -e "$file" || { log_line cold; mkdir -p "$CARGO_TARGET_DIR"; echo "$file" > "$file"; }
        test "$(cat "$file")" = "$file""#;
    let mut project = create_project(&format_parallel_tasks(4), WRITE_TASK_FILE, SETUP, check);
    let shared_directory = project.side_directory.join("target");
    (project.env_vars).push(("CARGO_TARGET_DIR", shared_directory.display().to_string()));
    run_and_accept_plan(&project);
    assert_eq!(count_cold_steps(&project), [2, 2]);
    assert!(!shared_directory.exists());
}

#[test]
fn agent_starts_before_build_ends_and_its_edit_is_newer_than_seed() {
    let agent = "echo two > shared.txt; set_flag edited";
    let check = r#"wait_for_flag edited
        mkdir -p build
        test build/output -nt shared.txt || { sleep 0.05; cp shared.txt build/output; }
        log_line "built $T $(cat build/output)""#;
    let project = create_project(ONE_TASK, agent, SETUP, check);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.count_script_log_lines("built  one"), 1);
    assert_eq!(project.count_script_log_lines("built a two"), 1);
}

#[test]
fn task_cannot_modify_seed() {
    let agent = r#"test "$(cat ignored-packages/library)" = 1 || exit 1
        echo $T > $T.txt; echo edited > ignored-packages/library"#;
    let project = create_project(&format_parallel_tasks(4), agent, SETUP, CHECK);
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 2");
    assert_eq!(project.count_script_log_lines("t3 repair"), 0);
}

#[test]
fn worktree_specific_setup_runs_in_each_worktree() {
    let agent = "set_flag $T; wait_for_flag t0; wait_for_flag t1; echo $T > $T.txt";
    let check = r#"test "$(cat ignored-port)" = $CANTATA_PORT"#;
    let project = create_project(&format_parallel_tasks(2), agent, "sh ./setup.sh", check);
    project.write_file("setup.sh", "echo $CANTATA_PORT > ignored-port\n");
    project.commit_all_changes();
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.get_task("t1")["attempts"], 1);
}

#[test]
fn failed_setup_is_reported_by_task() {
    let project = create_project(ONE_TASK, WRITE_TASK_FILE, "echo no registry; exit 1", CHECK);
    (project.run_plan_with_expected_code(EXIT_FAILURE)).assert_output_contains("no registry");
}

#[test]
fn task_does_not_wait_for_tests_of_base_commit() {
    let check = format!("{CHECK}\nif test ! -e a.txt; then sleep 600; fi");
    let project = create_project(ONE_TASK, WRITE_TASK_FILE, SETUP, &check);
    run_and_accept_plan(&project);
    assert_eq!(count_cold_steps(&project), [2, 2]);
}

#[test]
fn stop_terminates_seed_and_resume_completes_it() {
    let check = format!(
        "if is_first_call build; then while :; do log_line alive; sleep 0.05; done; fi\n{CHECK}"
    );
    let project = create_project(ONE_TASK, WRITE_TASK_FILE, SETUP, &check);
    project.start_detached_run();
    wait_until("the build", || project.count_script_log_lines("alive") > 0);
    project.run_cantata(EXIT_SUCCESS, "stop");
    let line_count = project.count_script_log_lines("alive");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.count_script_log_lines("alive"), line_count);
    assert_eq!(count_cold_steps(&project), [2, 2]);
}

#[test]
fn worktrees_are_prepared_before_their_tasks_are_ready() {
    let tasks = "[{id: a, description: x}, {id: b, description: x, dependencies: [a]},
        {id: c, description: x, dependencies: [a]}, {id: d, description: x, dependencies: [a]}]";
    let project = create_project(tasks, "wait_for_flag go; echo $T > $T.txt", SETUP, CHECK);
    project.start_detached_run();
    wait_until("two seeded worktrees", || {
        let listing = project.run_git("worktree list --porcelain");
        let paths = listing
            .lines()
            .filter_map(|line| line.strip_prefix("worktree "));
        paths
            .filter(|path| std::path::Path::new(path).join("build/output").exists())
            .count()
            == 2
    });
    project.set_flag("go");
    project.wait_for_states("landed landed landed landed");
}
