//! `host = "kubernetes"`, on a real single-node cluster.

use std::sync::atomic::{AtomicU32, Ordering};

use cantata::config::agent::AgentKind;
use nix::sys::signal::Signal;

use crate::agents::{self, API_KEY};
use crate::model::MockModel;
use crate::scenarios::{self, is_file_synced};
use crate::support::exit_code::*;
use crate::support::project::*;

/// Creates a project with its own namespace, which enforces the "restricted" pod security level.
fn create_cluster_project_with_settings(
    settings: &str,
    tasks: &str,
    agent: &str,
    check: &str,
) -> Project {
    static NEXT_NAMESPACE_ID: AtomicU32 = AtomicU32::new(0);
    let name = format!("test-{}", NEXT_NAMESPACE_ID.fetch_add(1, Ordering::Relaxed));
    let settings =
        format!("namespace = '{name}'\nrequests = {{cpu = '10m', memory = '8Mi'}}\n{settings}");
    let mut project = scenarios::create_project("kubernetes", &settings, tasks, agent, check);
    project.env_vars.push(("NAMESPACE", name.clone()));
    run_kubectl(&project, &format!("create namespace {name}"));
    let label = "pod-security.kubernetes.io/enforce=restricted";
    run_kubectl(&project, &format!("label namespace {name} {label}"));
    wait_until("the namespace's service account", || {
        !run_kubectl(&project, "get serviceaccounts -o name").is_empty()
    });
    project
}

fn create_cluster_project(tasks: &str, agent: &str, check: &str) -> Project {
    create_cluster_project_with_settings("", tasks, agent, check)
}

#[track_caller]
fn run_kubectl(project: &Project, arguments: &str) -> String {
    let script = format!("kubectl --namespace $NAMESPACE {arguments}");
    let output = project.create_command("sh").args(["-c", &script]).output();
    CommandOutput::from(output.unwrap())
        .assert_exit_code(EXIT_SUCCESS)
        .stdout
        .trim()
        .to_owned()
}

fn list_pods_and_jobs(project: &Project) -> String {
    run_kubectl(project, "get pods,jobs -o name")
}

#[test]
fn all_edit_kinds_land_after_repair() {
    scenarios::all_edit_kinds_land_after_repair(create_cluster_project);
}

#[test]
fn caches_persist_and_checks_cannot_read_ignored_files() {
    scenarios::caches_persist_and_checks_cannot_read_ignored_files(create_cluster_project);
}

#[test]
fn commit_hooks_run_on_host_and_can_modify_commit() {
    scenarios::commit_hooks_run_on_host_and_can_modify_commit(create_cluster_project);
}

#[test]
fn attached_pane_forwards_input_and_resize() {
    scenarios::attached_pane_forwards_input_and_resize(create_cluster_project);
}

#[test]
fn background_server_does_not_block_check() {
    scenarios::background_server_does_not_block_check(create_cluster_project);
}

#[test]
fn git_filters_and_sha256_match_local_behaviour() {
    scenarios::git_filters_and_sha256_match_local_behaviour(create_cluster_project);
}

#[test]
fn stand_in_runs_on_agent_host() {
    scenarios::stand_in_runs_on_agent_host(create_cluster_project);
}

#[test]
fn agent_missing_from_image_is_reported_with_hint() {
    scenarios::agent_missing_from_image_is_reported_with_hint(create_cluster_project);
}

#[test]
fn specify_runs_on_host() {
    scenarios::specify_runs_on_host(create_cluster_project);
}

#[test]
fn stop_saves_last_edit_and_removes_pods() {
    let mut project = scenarios::assert_stop_saves_last_edit(create_cluster_project);
    assert_eq!(list_pods_and_jobs(&project), "");
    project.env_vars.retain(|(name, _)| *name != "KUBECONFIG");
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    project.run_task_shell("a", "echo mine > mine.txt");
    assert_eq!(project.read_saved_file("a", "mine.txt"), "mine");
}

#[test]
fn all_tasks_land_after_pod_is_deleted_during_turn() {
    let format_task = |index: usize| {
        let dependency = index
            .checked_sub(4)
            .map_or(String::new(), |index| format!("t{index}"));
        format!("{{id: t{index}, description: x, dependencies: [{dependency}]}}")
    };
    let tasks = format!("[{}]", Vec::from_iter((0..12).map(format_task)).join(", "));
    // Until its pod is deleted, t5 writes a line and then prints it, ten times a second.
    let agent = r#"test -e ~/set-up || exit 1
        if [ $T = t5 ] && [ ! -e pod ]; then
            hostname > pod; touch written; n=0
            while :; do n=$((n + 1)); echo $n >> lines; echo "wrote $n."; sleep 0.1; done
        fi
        hostname > $T.txt"#;
    let project = create_cluster_project(&tasks, agent, "test -e ~/set-up");
    scenarios::write_config(&project, "setup = ['touch ~/set-up']");
    let run = project.spawn_cantata("run feature.plan.yaml");
    wait_until("a snapshot", || is_file_synced(&project, "written"));
    let pod = project.get_task("t5")["worktree"]
        .as_str()
        .unwrap()
        .to_owned()
        + "/pod";
    let pod = std::fs::read_to_string(pod).unwrap().trim().to_owned();
    let manifest = run_kubectl(&project, &format!("get pod {pod} -o json"));
    assert!(manifest.contains(r#""cpu": "10m""#), "{manifest}");
    run_kubectl(&project, &format!("delete pod {pod}"));
    wait_for_output(run)
        .assert_exit_code(EXIT_SUCCESS)
        .assert_output_contains("evicted or deleted");

    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.run_git("rev-list --count HEAD"), "14");
    assert_eq!(project.get_task("t5")["attempts"], 1);
    assert_ne!(project.read_file("t5.txt").trim(), pod);
    let saved_line_count = project.read_file("lines").lines().count();
    let logs = project.run_cantata(EXIT_SUCCESS, "logs t5");
    logs.assert_output_contains(&format!("wrote {}.", saved_line_count - 1));
    assert!(
        !logs
            .stdout
            .contains(&format!("wrote {}.", saved_line_count + 1))
    );
    wait_until("the pods to be deleted", || {
        list_pods_and_jobs(&project).is_empty()
    });
}

/// Returns the host pid of process 1 in one of the project's pods.
fn find_pod_init_pid(project: &Project) -> Option<i32> {
    let home = format!("HOME={}", project.repo.with_file_name("home").display());
    let file_contains = |pid: &i32, file: &str, text: &str| {
        let content = std::fs::read_to_string(format!("/proc/{pid}/{file}"));
        content.is_ok_and(|content| content.contains(text))
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_pod_init = |pid: &i32| file_contains(pid, "status", &format!("NSpid:\t{pid}\t1\n"));
    pids.find(|pid| {
        file_contains(pid, "cmdline", "\0keeper\0")
            && file_contains(pid, "environ", &home)
            && is_pod_init(pid)
    })
}

#[test]
fn killed_pod_keeps_last_snapshot_and_fails_no_check() {
    let agent = "test -e early.txt || { echo early > early.txt; sleep 999; }; echo a > a.txt";
    let project = create_cluster_project(ONE_TASK, agent, "touch checking; sleep 12");
    let run = project.spawn_cantata("run feature.plan.yaml");
    for file in ["early.txt", "checking"] {
        wait_until(file, || is_file_synced(&project, file));
        let pid = nix::unistd::Pid::from_raw(find_pod_init_pid(&project).unwrap());
        nix::sys::signal::kill(pid, Signal::SIGKILL).unwrap();
    }
    let result = wait_for_output(run).assert_exit_code(EXIT_SUCCESS);
    assert_eq!(
        result.stderr.matches("the pod was lost").count(),
        2,
        "{}",
        result.stderr
    );
    assert_eq!(project.list_landed_files(), "a.txt check.sh early.txt");
    assert_eq!(project.get_task("a")["attempts"], 1);
}

#[test]
fn pods_expire_after_engine_is_killed() {
    let project = create_cluster_project_with_settings(
        "idle = '8s'",
        ONE_TASK,
        "echo a > a.txt; sleep 999",
        "true",
    );
    project.start_detached_run();
    wait_until("the edit", || is_file_synced(&project, "a.txt"));
    project.signal_engine(Signal::SIGKILL);
    wait_until("the pod to be deleted", || {
        list_pods_and_jobs(&project).is_empty()
    });
    project.run_cantata(EXIT_SUCCESS, "stop");
    assert_eq!(project.read_saved_file("a", "a.txt"), "a");
}

#[test]
fn cleanup_removes_pods_of_killed_engine() {
    let project = create_cluster_project(ONE_TASK, "echo a > a.txt; sleep 999", "true");
    project.start_detached_run();
    wait_until("the edit", || is_file_synced(&project, "a.txt"));
    project.signal_engine(Signal::SIGKILL);
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert_eq!(list_pods_and_jobs(&project), "");
    assert_eq!(project.read_saved_file("a", "a.txt"), "a");
}

#[test]
fn task_waits_for_quota_and_reports_reason() {
    let project = create_cluster_project(ONE_TASK, WRITE_TASK_FILE, "true");
    run_kubectl(&project, "create quota few --hard=pods=0");
    project.start_detached_run();
    let journal = ".git/cantata/runs/feature/journal.jsonl";
    wait_until("the quota error in the journal", || {
        project.read_file(journal).contains("quota: few")
    });
    run_kubectl(&project, "delete quota few");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}

#[test]
fn missing_image_or_kubeconfig_is_reported_with_hint() {
    let mut project = create_cluster_project(ONE_TASK, WRITE_TASK_FILE, "true");
    let settings = project.read_file("../home/.config/cantata/config.toml");
    project.write_user_file("config.toml", &settings.replace("cantata-test", "absent"));
    let result = project.run_plan_with_expected_code(EXIT_FAILURE);
    result
        .assert_output_contains("localhost/absent")
        .assert_output_contains("cantata image --dev");
    wait_until("the pod to be deleted", || {
        list_pods_and_jobs(&project).is_empty()
    });
    project
        .run_cantata(EXIT_SUCCESS, "doctor")
        .assert_output_contains("the cluster answers");
    project.env_vars.retain(|(name, _)| *name != "KUBECONFIG");
    project
        .run_cantata(EXIT_FAILURE, "doctor")
        .assert_output_contains("kubectl get pods");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("kubectl get pods");
}

#[test]
fn missing_secret_is_reported_before_pod_creation() {
    let project =
        create_cluster_project_with_settings("secret = 'keys'", ONE_TASK, WRITE_TASK_FILE, "true");
    project
        .run_cantata(EXIT_FAILURE, "doctor")
        .assert_output_contains("has no Secret `keys`");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("kubectl create secret");
    assert_eq!(list_pods_and_jobs(&project), "");
}

const MODEL_URL: &str = "http://127.0.0.1:8080";
const WAIT_FOR_MODEL_SETUP: &str =
    "setup = ['until [ x$CANTATA_TASK = x ] || grep -q :1F90 /proc/net/tcp; do sleep 0.1; done']";

agents::test_each_agent!(agent_receives_configured_secret_and_files);

fn agent_receives_configured_secret_and_files(kind: AgentKind) {
    let file = crate::installed::create_user_settings(kind, MODEL_URL).file;
    let settings = format!("secret = 'keys'\nfiles = '~/{file}'");
    let project = create_cluster_project_with_settings(&settings, ONE_TASK, "", agents::CHECK);
    let user_settings = agents::configure_agent(&project, kind, MODEL_URL, WAIT_FOR_MODEL_SETUP);
    run_with_secret(&project, kind, &user_settings.env_vars);
}

fn run_with_secret(project: &Project, kind: AgentKind, variables: &[(&str, String)]) {
    let format_literal_flag = |(name, value): &(_, _)| format!(" --from-literal={name}={value}");
    let literal_flags: String = variables.iter().map(format_literal_flag).collect();
    run_kubectl(
        project,
        &format!("create secret generic keys{literal_flags}"),
    );
    let run = project.spawn_cantata("run feature.plan.yaml");
    wait_until("the pod", || find_pod_init_pid(project).is_some());
    assert!(!run_kubectl(project, "get pods,jobs -o json").contains(API_KEY));
    // The model listens on the pod's own loopback.
    let network_namespace = std::fs::File::open(format!(
        "/proc/{}/ns/net",
        find_pod_init_pid(project).unwrap()
    ));
    let server_thread = std::thread::spawn(move || {
        use std::os::fd::AsRawFd;
        let network_namespace = network_namespace.unwrap();
        // SAFETY: `network` is an open descriptor, and `setns` changes the namespace of this thread
        // only.
        assert_eq!(unsafe { libc::setns(network_namespace.as_raw_fd(), 0) }, 0);
        MockModel::start_on_port(8080, agents::create_scripts(kind))
    });
    let model = server_thread.join().unwrap();
    wait_for_output(run).assert_exit_code(EXIT_SUCCESS);
    agents::assert_task_landed(project, kind, &model);
}
