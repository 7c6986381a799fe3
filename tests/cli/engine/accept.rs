//! `cantata accept`, the only command that modifies the user's checkout.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::exit_code::*;
use crate::support::project::*;

fn create_finished_run(agent: &str, check: &str) -> Project {
    let project = Project::new(TWO_TASK_CHAIN, agent, check);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
}

#[test]
fn accept_fast_forwards_and_keeps_unrelated_edits() {
    let project = Project::new(TWO_TASK_CHAIN, WRITE_TASK_FILE, "true");
    project.write_file("shared.txt", "mine\n");
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("omits uncommitted edits to 1 file: shared.txt");
    project
        .run_cantata(EXIT_SUCCESS, "accept")
        .assert_output_contains("Accepted 2 commits onto trunk");
    assert_eq!(
        project.run_git("rev-parse HEAD"),
        project.run_git("rev-parse cantata/feature")
    );
    assert_eq!(project.run_git("status --porcelain"), " M shared.txt");
    assert_eq!(
        project
            .run_cantata(EXIT_SUCCESS, "accept --json")
            .parse_json()["state"],
        "accepted"
    );
}

#[test]
fn accept_refuses_to_overwrite_modified_untracked_or_ignored_file() {
    let project = create_finished_run("echo $T > $T.txt; echo $T >> shared.txt", "true");
    let head = project.run_git("rev-parse HEAD");
    project.write_file(".git/info/exclude", "b.txt\n");
    for file in ["shared.txt", "a.txt", "b.txt"] {
        project.write_file(file, "mine\n");
        project
            .run_cantata(EXIT_FAILURE, "accept")
            .assert_output_contains(file);
        assert_eq!(
            (
                project.read_file(file).as_str(),
                project.run_git("stash list").as_str()
            ),
            ("mine\n", "")
        );
        assert_eq!(project.run_git("rev-parse HEAD"), head);
        std::fs::remove_file(project.repo.join(file)).unwrap();
        project.run_git("checkout -q .");
    }
    project.run_cantata(EXIT_SUCCESS, "accept");
}

#[test]
fn accept_replays_and_checks_commits_on_moved_branch() {
    let project = create_finished_run(WRITE_TASK_FILE, "log_line checked $(ls *.txt)");
    project.write_file("mine.txt", "mine\n");
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        project.run_git("log --format=%s"),
        "Do b\nDo a\nchange\nchange"
    );
    assert!(
        project
            .read_script_log()
            .contains(&"checked a.txt b.txt mine.txt shared.txt".to_owned())
    );
    assert!(
        project
            .run_git("notes --ref cantata show HEAD")
            .contains("Task: b")
    );
}

#[test]
fn conflict_with_moved_branch_is_resolved_and_needs_new_accept() {
    let agent = "case $T-$ROLE in a-implement) echo a > shared.txt ;; a-resolve) echo both > shared.txt ;; *) echo b > b.txt ;; esac";
    let project = create_finished_run(agent, "true");
    project.write_file("shared.txt", "mine\n");
    project.commit_all_changes();
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("accept again");
    assert_eq!(project.read_file("shared.txt"), "mine\n");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        (
            project.read_file("shared.txt").as_str(),
            project.read_file("b.txt").as_str()
        ),
        ("both\n", "b\n")
    );
}

#[test]
fn accept_from_other_branch_or_detached_head_needs_confirmation() {
    let project = create_finished_run(WRITE_TASK_FILE, "true");
    project.run_git("switch -qc other");
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("would move branch trunk");
    project.run_cantata(EXIT_SUCCESS, "accept --yes");
    assert_eq!(
        project.run_git("rev-parse trunk"),
        project.run_git("rev-parse cantata/feature")
    );
    assert!(!project.repo.join("a.txt").exists());

    project.run_git("switch -q --detach");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("would move the detached HEAD");
    project.run_cantata(EXIT_SUCCESS, "accept --yes");
    assert_eq!(
        (
            project.read_file("b.txt").as_str(),
            project.run_git("branch --show-current").as_str()
        ),
        ("b\n", "")
    );
}

#[test]
fn single_task_can_be_accepted_or_rejected() {
    let tasks = "[{id: a, description: x}, {id: b, description: x}, {id: c, description: x}]";
    let project = Project::new(tasks, WRITE_TASK_FILE, "true");
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 1");
    project.run_cantata(EXIT_SUCCESS, "accept --task c");
    assert_eq!(project.run_git("ls-files ?.txt"), "c.txt");
    project.run_cantata(EXIT_SUCCESS, "reject --task a");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(
        (
            project.run_git("ls-files ?.txt").as_str(),
            project.read_saved_file("a", "a.txt").as_str()
        ),
        ("b.txt\nc.txt", "a")
    );
}

#[test]
fn cache_dependent_result_is_not_accepted_until_repaired() {
    let agent = "if [ $T = a ]; then mkdir -p build; touch build/made a.txt; else touch source; fi";
    let project = Project::new(
        ONE_TASK,
        agent,
        "! test -e a.txt || test -e build/made || test -e source",
    );
    project.write_config("cache = ['build']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("without caches");
    project.approve_inbox_item("failure");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert!(project.repo.join("source").exists());
}

#[test]
fn active_run_cannot_be_accepted() {
    let project = Project::new(
        TWO_TASK_CHAIN,
        "[ $T = a ] || wait_for_flag never; echo $T > $T.txt",
        "true",
    );
    project.start_detached_run();
    project.wait_for_states("landed working");
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("still working");
}

#[test]
fn failed_replay_is_retried_after_branch_is_fixed() {
    let project = create_finished_run(WRITE_TASK_FILE, REJECT_BAD_FILES);
    project.write_file("mine.txt", "bad\n");
    project.commit_all_changes();
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("fix your branch");
    project.write_file("mine.txt", "fixed\n");
    project.commit_all_changes();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.run_git("log -3 --format=%s"), "Do b\nDo a\nchange");
    assert_eq!(
        (
            project.read_script_log().len(),
            &project.get_status()["state"]
        ),
        (2, &"accepted".into())
    );
}

#[test]
fn squashed_or_cherry_picked_commits_are_not_reapplied() {
    for (git_arguments, expected_commit_count) in [
        ("merge --squash cantata/feature", "2"),
        ("cherry-pick -n cantata/feature~", "3"),
    ] {
        let project = create_finished_run(WRITE_TASK_FILE, "true");
        project.run_git(git_arguments);
        project.commit_all_changes();
        project.run_cantata(EXIT_SUCCESS, "accept");
        assert_eq!(
            (
                project.run_git("rev-list --count HEAD").as_str(),
                project.read_script_log().len()
            ),
            (expected_commit_count, 2)
        );
        assert_eq!(project.run_git("ls-files ?.txt"), "a.txt\nb.txt");
    }
}

#[test]
fn user_commit_on_run_branch_is_reported_and_preserved() {
    let project = create_finished_run(WRITE_TASK_FILE, "true");
    project.run_git("switch -q cantata/feature");
    project.write_file("fix.txt", "my-own-fix\n");
    project.commit_all_changes();
    project
        .run_cantata(EXIT_FAILURE, "accept --onto cantata/feature")
        .assert_output_contains("belongs to a run");
    project.run_git("switch -q trunk");
    project
        .run_cantata(EXIT_SUCCESS, "accept")
        .assert_output_contains("has commits of yours");
    project.run_cantata(EXIT_SUCCESS, "add more");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert!(project.has_text_in_refs("my-own-fix"));
}

/// Starts an accept, waits until a script blocks git, then kills the client and the engine.
fn kill_engine_in_accept(project: &Project) {
    project.set_flag("armed");
    let mut client = project.spawn_cantata("accept");
    project.wait_for_flag("blocked");
    std::fs::remove_file(project.side_directory.join("armed")).unwrap();
    client.kill().unwrap();
    client.wait().unwrap();
    project.signal_engine(Signal::SIGKILL);
}

fn kill_stopped_git(project: &Project) {
    for pid in project.read_side_file("pids").split(' ') {
        kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    }
}

fn create_partially_updated_checkout() -> Project {
    let project = create_checkout_with_blocked_git();
    kill_stopped_git(&project);
    project
}

/// Returns a project whose engine was killed while git is blocked at `m.txt`, with later files not
/// yet updated.
fn create_checkout_with_blocked_git() -> Project {
    let agent = "echo whole > a.txt; ln -s a.txt b.link; rm gone.txt kind; mkdir kind
        echo inner > kind/inner; printf 'first\\nsecond\\n' > m.txt; echo two > shared.txt";
    let project = Project::new(ONE_TASK, agent, "true");
    for file in ["gone.txt", "kind", "m.txt"] {
        project.write_file(file, "old\n");
    }
    project.write_file(".gitattributes", "m.txt filter=stop\n");
    project.commit_all_changes();
    let filter_path = project.side_directory.join("filter");
    let filter_script = r#"if is_flag_set armed && [ -d .git ]; then
        echo $PPID $$ > "$SIDE/pids"; set_flag blocked; wait_for_flag never; fi; cat"#;
    project.write_script(&filter_path, filter_script);
    project.run_git(&format!(
        "config filter.stop.smudge {}",
        filter_path.display()
    ));
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    kill_engine_in_accept(&project);
    assert!(project.repo.join(".git/index.lock").exists());
    assert_eq!(
        project.read_file("a.txt") + &project.read_file("shared.txt"),
        "whole\none\n"
    );
    project
}

#[track_caller]
fn assert_run_accepted(project: &Project) {
    assert_eq!(project.run_git("diff cantata/feature"), "");
    assert_eq!(
        project.run_git("rev-list --count HEAD...cantata/feature"),
        "0"
    );
    assert_eq!(project.run_git("status --porcelain"), "");
    assert!(!project.repo.join(".git/cantata-accept").exists());
    project.run_git("commit -q --allow-empty -m mine");
}

#[test]
fn interrupted_accept_is_completed_by_next_accept() {
    for partial_content in [None, Some(""), Some("first\nsec"), Some("fir\0\0\0")] {
        let project = create_partially_updated_checkout();
        if let Some(text) = partial_content {
            project.write_file("m.txt", text);
        }
        project
            .run_cantata(EXIT_SUCCESS, "accept")
            .assert_output_contains("was interrupted");
        assert_run_accepted(&project);
        let rescued =
            project.run_git("for-each-ref --format=%(refname) refs/cantata/feature/rescued");
        let rescued = project.run_git(&format!("show {rescued}:m.txt"));
        assert_eq!(rescued, partial_content.unwrap_or("old"));
    }
}

#[test]
fn edits_after_interrupted_accept_are_reported_and_preserved() {
    let project = create_partially_updated_checkout();
    let edited_files = ["a.txt", "gone.txt", "kind/mine", "m.txt", "shared.txt"];
    for file in edited_files {
        project.write_file(file, "mine\n");
    }
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("a.txt, gone.txt, kind, m.txt, shared.txt");
    assert_eq!(
        edited_files.map(|file| project.read_file(file)),
        ["mine\n"; 5]
    );
    project.run_git("stash -qu");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_run_accepted(&project);
}

#[test]
fn user_index_lock_is_preserved_after_interrupted_accept() {
    let project = create_partially_updated_checkout();
    let lock = project.repo.join(".git/index.lock");
    std::fs::remove_file(&lock).unwrap();
    project.write_file(".git/index.lock", "");
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("index.lock");
    assert_eq!(project.read_file("a.txt"), "whole\n");
    std::fs::remove_file(&lock).unwrap();
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_run_accepted(&project);
}

#[test]
fn orphaned_git_process_blocks_accept_until_it_exits() {
    let project = create_checkout_with_blocked_git();
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("is still running");
    assert!(project.repo.join(".git/index.lock").exists());
    project.set_flag("never");
    wait_until("git to exit", || {
        wait_for_output(project.spawn_cantata("accept")).exit_code == 0
    });
    assert_run_accepted(&project);
}

#[test]
fn branch_lock_is_removed_only_if_owned_by_interrupted_accept() {
    for (lock_target, is_owned_by_accept) in
        [("cantata/feature", true), ("cantata/feature~", false)]
    {
        let project = create_finished_run(WRITE_TASK_FILE, "true");
        // The real git acquires the ref locks, then blocks reading the rest of the transaction from
        // stdin.
        let shim = format!(
            r#"PATH=${{PATH#*:}}
            case "$*" in *"cantata: accept"*) is_flag_set armed || exec git "$@" ;; *) exec git "$@" ;; esac
            mkfifo "$SIDE/git-stdin" "$SIDE/git-stdout"
            git update-ref --stdin < "$SIDE/git-stdin" > "$SIDE/git-stdout" &
            echo $! $$ > "$SIDE/pids"
            exec 3> "$SIDE/git-stdin" 4< "$SIDE/git-stdout"
            printf 'start\nupdate refs/heads/trunk %s\nprepare\n' {} >&3
            read started <&4; read prepared <&4; set_flag blocked; wait_for_flag never"#,
            project.run_git(&format!("rev-parse {lock_target}"))
        );
        std::fs::create_dir(project.side_directory.join("bin")).unwrap();
        project.write_script(&project.side_directory.join("bin/git"), &shim);
        kill_engine_in_accept(&project);
        kill_stopped_git(&project);
        if !is_owned_by_accept {
            project
                .run_cantata(EXIT_FAILURE, "accept")
                .assert_output_contains(".lock");
            for lock in [".git/HEAD.lock", ".git/refs/heads/trunk.lock"] {
                std::fs::remove_file(project.repo.join(lock)).unwrap();
            }
        }
        project.run_cantata(EXIT_SUCCESS, "accept");
        assert_run_accepted(&project);
    }
}

#[test]
fn dependency_missing_from_branch_is_accepted_again() {
    for (git_arguments, accept_arguments) in [
        ("reset -q --hard HEAD~", "accept"),
        ("reset -q --hard HEAD~", "accept --task b"),
        ("revert --no-edit HEAD", "accept"),
        ("switch -qc other HEAD~", "accept --onto other"),
    ] {
        let project = create_finished_run(WRITE_TASK_FILE, "true");
        project.run_cantata(EXIT_SUCCESS, "accept --task a");
        project.run_git(git_arguments);
        project
            .run_cantata(EXIT_SUCCESS, accept_arguments)
            .assert_output_contains("lands again: a");
        assert_eq!(
            project.run_git("ls-files ?.txt"),
            "a.txt\nb.txt",
            "{git_arguments}"
        );
    }
}

#[test]
fn amended_accepted_dependency_is_not_reapplied() {
    let project = create_finished_run(WRITE_TASK_FILE, "true");
    project.run_cantata(EXIT_SUCCESS, "accept --task a");
    project.write_file("a.txt", "amended\n");
    project.run_git("commit -qa --amend --no-edit");
    project
        .run_cantata(EXIT_SUCCESS, "accept")
        .assert_output_contains("Accepted 1 commit");
    assert_eq!(
        project.read_file("a.txt") + &project.read_file("b.txt"),
        "amended\nb\n"
    );
}

#[test]
fn reverted_task_without_dependents_stays_reverted() {
    let project = Project::new(TWO_TASKS, WRITE_TASK_FILE, "true");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept --task a");
    project.run_git("revert --no-edit HEAD");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.run_git("ls-files ?.txt"), "b.txt");
}

#[test]
fn removing_conflicting_commit_restores_work_after_failed_replay() {
    let agent = "case $T-$ROLE in a-implement) echo a > shared.txt ;; b-*) echo b > b.txt ;;
        *) echo attempt > scrap.txt; exit 1 ;; esac";
    let project = create_finished_run(agent, "true");
    project.write_file("shared.txt", "mine\n");
    project.commit_all_changes();
    project
        .run_cantata(EXIT_FAILURE, "accept")
        .assert_output_contains("remove your commit");
    let turn_count = project.read_script_log().len();
    project.run_git("reset -q --hard HEAD~");
    project
        .run_cantata(EXIT_SUCCESS, "accept")
        .assert_output_contains("Accepted 2 commits");
    assert_eq!(project.run_git("ls-files *.txt"), "b.txt\nshared.txt");
    assert_eq!(project.read_file("shared.txt"), "a\n");
    assert_eq!(project.read_script_log().len(), turn_count);
    assert!(project.has_text_in_refs("attempt"));
}

#[test]
fn accept_refuses_before_final_check_ends_and_reports_progress() {
    let check = r#"[ -n "$T" ] || wait_for_flag finish"#;
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, check);
    project.write_config("cache = ['build']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.write_file("a.txt", "uncommitted\n");
    (project.run_cantata(EXIT_FAILURE, "accept")).assert_output_contains("overwritten: a.txt");
    std::fs::remove_file(project.repo.join("a.txt")).unwrap();

    let terminal = crate::support::pty::PtySession::spawn_cantata(&project, "accept");
    terminal.wait_for_text("checking the result without caches");
    project.set_flag("finish");
    terminal.wait_for_text("Accepted 1 commit");
}
