//! Fast-forwarding the user's branch.

use std::assert_matches;

use super::*;
use crate::infra::git::Error;

const RUN_CHANGES_SCRIPT: &str = "echo 10 >>a.txt; rm src/b.txt; mkdir -p deep; echo n >deep/new
    echo run >kept.log; git add -f kept.log";

#[test]
fn fast_forward_preserves_unrelated_edits_and_skips_hooks() {
    let project = Project::new();
    let to = project.create_snapshot(RUN_CHANGES_SCRIPT).commit;
    for hook in ["post-merge", "reference-transaction", "post-index-change"] {
        let script = "#!/bin/sh\ntouch \"$HOME/hooked\"";
        write_script(
            project.repo.get_common_dir(),
            &format!("hooks/{hook}"),
            script,
        );
    }
    project.run_script("echo mine >>.gitignore; echo mine >notes; touch a.txt");
    project.repo.fast_forward_branch("main", &to).unwrap();
    project.repo.fast_forward_branch("main", &to).unwrap();
    assert!(!project.temp.path().join("hooked").exists());
    assert_eq!(project.repo.read_head().unwrap().commit, Some(to));
    assert_eq!(
        project.run_script("git status -s"),
        " M .gitignore\n?? notes"
    );
}

#[test]
fn fast_forward_rejects_overwriting_uncommitted_changes() {
    for (script, expected_path) in [
        ("echo mine >>a.txt", "a.txt"),
        ("echo mine >>a.txt; git add a.txt", "a.txt"),
        ("echo mine >>src/b.txt", "src/b.txt"),
        ("mkdir deep; echo mine >deep/new", "deep/new"),
        (
            "mkdir -p deep/new; echo mine >deep/new/x.log",
            "deep/new/x.log",
        ),
        ("echo mine >deep", "deep"),
        ("echo mine >kept.log", "kept.log"),
        (
            "git update-index --assume-unchanged a.txt; echo mine >>a.txt",
            "a.txt",
        ),
    ] {
        let project = Project::new();
        let to = project.create_snapshot(RUN_CHANGES_SCRIPT).commit;
        project.run_script(&format!("git config merge.autoStash true; {script}"));
        let read_state =
            || project.run_script("git status -s --ignored; git rev-parse HEAD; git stash list");
        let expected_state = read_state();
        match project.repo.fast_forward_branch("main", &to) {
            Err(Error::WouldOverwrite(names)) => assert_eq!(names, [expected_path]),
            other => panic!("{script}: {other:?}"),
        }
        assert_eq!(read_state(), expected_state);
        assert!(read_file(project.repo.get_checkout(), expected_path).ends_with("mine\n"));
    }
}

#[test]
fn fast_forward_completes_interrupted_update() {
    for partial_update in [
        "echo 10 >>a.txt; rm src/b.txt",
        "git read-tree -m -u HEAD TO",
    ] {
        let project = Project::new();
        let to = project.create_snapshot(RUN_CHANGES_SCRIPT).commit;
        project.run_script(&partial_update.replace("TO", to.as_str()));
        project.repo.fast_forward_branch("main", &to).unwrap();
        assert_eq!(
            project.run_script("git status -s; git rev-parse HEAD"),
            to.as_str()
        );
    }
}

#[test]
fn fast_forward_swaps_files_and_directories() {
    let project = Project::new();
    let snapshot =
        project.create_snapshot("rm -r a.txt src; mkdir a.txt; echo x >a.txt/x; echo s >src");
    project
        .repo
        .fast_forward_branch("main", &snapshot.commit)
        .unwrap();
    assert_eq!(project.run_script("git status -s; cat src a.txt/x"), "s\nx");
}

#[test]
fn fast_forward_updates_worktree_of_branch() {
    let project = Project::new();
    let to = project.create_snapshot(RUN_CHANGES_SCRIPT).commit;
    project.run_script("git worktree add -q -b side ../side; git branch idle");
    assert_eq!(project.repo.find_branch_checkout("idle").unwrap(), None);
    let side_checkout = project.repo.find_branch_checkout("side").unwrap().unwrap();
    project.repo.fast_forward_branch("side", &to).unwrap();
    project.repo.fast_forward_branch("idle", &to).unwrap();
    assert_eq!(
        project.run_script_in(&side_checkout, "git status -s; cat deep/new"),
        "n"
    );
    assert_eq!(
        project.run_script("git status -s; git rev-parse idle"),
        to.as_str()
    );
    assert!(!project.repo.get_checkout().join("deep").exists());
}

#[test]
fn fast_forward_rejects_diverged_branch_and_operation_in_progress() {
    let mut project = Project::new();
    let diverged_commit = project.create_snapshot("echo theirs >a.txt").commit;
    project.advance_base("echo mine >a.txt");
    let result = project.repo.fast_forward_branch("main", &diverged_commit);
    assert_matches!(result, Err(Error::NotFastForward));
    let to = project.create_snapshot("echo x >new").commit;
    for operation in ["merge", "rebase"] {
        project.run_script(&format!("! git {operation} {diverged_commit}"));
        let error = project.repo.fast_forward_branch("main", &to).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("a {operation} of main is in progress")
        );
        project.run_script(&format!("git {operation} --abort"));
    }
}
