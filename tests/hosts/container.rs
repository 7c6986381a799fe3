//! `host = "container"`, under podman.

use cantata::config::agent::AgentKind;
use nix::sys::signal::Signal;

use crate::agents;
use crate::model::MockModel;
use crate::scenarios::{self, is_file_synced};
use crate::support::exit_code::*;
use crate::support::project::*;

fn create_container_project(tasks: &str, agent: &str, check: &str) -> Project {
    scenarios::create_project("container", "", tasks, agent, check)
}

/// Counts the containers that mount a directory of `project`.
fn count_containers(project: &Project) -> usize {
    let mut command = project.create_command("podman");
    command.args(["ps", "--all", "--filter=label=cantata", "--format=json"]);
    let output = CommandOutput::from(command.output().unwrap())
        .assert_exit_code(EXIT_SUCCESS)
        .parse_json();
    let repo = project.repo.to_str().unwrap();
    let containers = output.as_array().unwrap().iter();
    containers
        .filter(|container| container["Mounts"].to_string().contains(repo))
        .count()
}

#[test]
fn all_edit_kinds_land_after_repair() {
    scenarios::all_edit_kinds_land_after_repair(create_container_project);
}

#[test]
fn caches_persist_and_checks_cannot_read_ignored_files() {
    scenarios::caches_persist_and_checks_cannot_read_ignored_files(create_container_project);
}

#[test]
fn commit_hooks_run_on_host_and_can_modify_commit() {
    scenarios::commit_hooks_run_on_host_and_can_modify_commit(create_container_project);
}

#[test]
fn attached_pane_forwards_input_and_resize() {
    scenarios::attached_pane_forwards_input_and_resize(create_container_project);
}

#[test]
fn background_server_does_not_block_check() {
    scenarios::background_server_does_not_block_check(create_container_project);
}

#[test]
fn git_filters_and_sha256_match_local_behaviour() {
    scenarios::git_filters_and_sha256_match_local_behaviour(create_container_project);
}

#[test]
fn stand_in_runs_on_agent_host() {
    scenarios::stand_in_runs_on_agent_host(create_container_project);
}

#[test]
fn agent_missing_from_image_is_reported_with_hint() {
    scenarios::agent_missing_from_image_is_reported_with_hint(create_container_project);
}

#[test]
fn specify_runs_on_host() {
    scenarios::specify_runs_on_host(create_container_project);
}

#[test]
fn stop_saves_last_edit_and_removes_container() {
    let project = scenarios::assert_stop_saves_last_edit(create_container_project);
    assert_eq!(count_containers(&project), 0);
}

#[test]
fn next_engine_removes_containers_of_killed_engine() {
    let project =
        create_container_project(ONE_TASK, "trap '' TERM; echo a > a.txt; sleep 999", "true");
    project.start_detached_run();
    wait_until("the edit", || is_file_synced(&project, "a.txt"));
    assert_eq!(count_containers(&project), 1);
    project.signal_engine(Signal::SIGKILL);
    project.run_cantata(EXIT_SUCCESS, "stop");
    assert_eq!(count_containers(&project), 0);
    assert_eq!(project.read_saved_file("a", "a.txt"), "a");
}

#[test]
fn user_files_state_and_environment_are_inaccessible() {
    let mut project = create_container_project(ONE_TASK, "", "true");
    let repo = project.repo.display().to_string();
    let agent = format!(
        "objects=$(cat \"$(git rev-parse --git-dir)/objects/info/alternates\"); test -d \"$objects\" || exit
        {{ cat '{repo}/ignored'; echo x > \"$objects/../config\" && echo wrote
        ls -A \"$objects/../cantata\"; cat ~/.ssh/id; echo \"[$GH_TOKEN$PLAIN]\"; }} > a.txt"
    );
    project.write_script(&project.side_directory.join("agent"), &agent);
    project.write_file("ignored", "private");
    project.write_file("../home/.ssh/id", "private");
    let variables = [("GH_TOKEN", "made-up"), ("PLAIN", "made-up")];
    (project.env_vars).extend(variables.map(|(name, value)| (name, value.into())));
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "[]");
}

#[test]
fn missing_image_is_reported_before_run_starts() {
    let project = create_container_project(ONE_TASK, WRITE_TASK_FILE, "true");
    project
        .run_cantata(EXIT_SUCCESS, "doctor")
        .assert_output_contains("podman, localhost/");
    project.write_user_file("config.toml", "host = 'container'");
    project
        .run_cantata(EXIT_FAILURE, "doctor")
        .assert_output_contains("cantata image --dev");
    let result = project.run_plan_with_expected_code(EXIT_ERROR);
    result
        .assert_output_contains("localhost/cantata-dev-my-repo")
        .assert_output_contains("cantata image --dev");
}

agents::test_each_agent!(agent_receives_user_key_and_settings);

fn agent_receives_user_key_and_settings(kind: AgentKind) {
    let mut project = create_container_project(ONE_TASK, "", agents::CHECK);
    let model = MockModel::start_server(agents::create_scripts(kind));
    let user_settings = agents::configure_agent(&project, kind, &model.get_url(), "");
    project.env_vars.extend(user_settings.env_vars);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    agents::assert_task_landed(&project, kind, &model);
}

#[test]
fn symlinked_agent_settings_are_mounted_read_only() {
    let agent =
        "cat ~/.claude/CLAUDE.md > a.txt; echo x > ~/.claude/CLAUDE.md; echo x > ~/.claude/own";
    let project = create_container_project(ONE_TASK, agent, "true");
    let config = project.read_file(".cantata/config.toml") + "driver = 'claude'\n";
    project.write_file(".cantata/config.toml", &config);
    project.write_file("../home/dotfiles/claude/CLAUDE.md", "mine\n");
    let symlink_path = project.repo.join("../home/.claude");
    std::os::unix::fs::symlink("dotfiles/claude", symlink_path).unwrap();
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(project.read_saved_file("a", "a.txt"), "mine");
    assert_eq!(project.read_file("../home/.claude/CLAUDE.md"), "mine\n");
    assert_eq!(project.read_file("../home/.claude/own"), "x\n");
}
