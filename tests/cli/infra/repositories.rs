//! A run and an accept in repositories that differ from a plain clone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::support::exit_code::*;
use crate::support::project::{
    CommandOutput, ONE_TASK, Project, WRITE_TASK_FILE, assert_run_lands,
};

/// Points `project` at the sibling checkout `directory`, and copies the config and the plan there.
fn switch_checkout(project: &mut Project, directory: &str) {
    let files =
        [".cantata/config.toml", "feature.plan.yaml"].map(|file| (file, project.read_file(file)));
    project.repo.set_file_name(directory);
    for (file, text) in files {
        project.write_file(file, &text);
    }
}

#[test]
fn task_lands_in_sha256_repository() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    fs::remove_dir_all(project.repo.join(".git")).unwrap();
    project.run_git("config --global user.name Tester");
    project.run_git("config --global user.email tester@example.invalid");
    project.run_git("init -q --object-format=sha256");
    project.commit_all_changes();
    assert_run_lands(&project);
    assert_eq!(project.run_git("rev-parse HEAD").len(), 64);
}

#[test]
fn clone_stays_shallow_partial_and_sparse() {
    let mut project = Project::new(ONE_TASK, WRITE_TASK_FILE, "test ! -e far");
    project.write_file("far/away.txt", "far\n");
    project.commit_all_changes();
    project.run_git("config uploadpack.allowFilter true");
    let url = format!("file://{}", project.repo.display());
    project.run_git(&format!(
        "clone -q --depth 1 --filter=blob:none --sparse '{url}' ../clone \
         -c user.name=Tester -c user.email=tester@example.invalid"
    ));
    switch_checkout(&mut project, "clone");
    assert_run_lands(&project);
    assert!(!project.repo.join("far").exists());
    assert_eq!(project.run_git("rev-list --count HEAD"), "2");
    assert_eq!(project.run_git("show HEAD:far/away.txt"), "far");
}

#[test]
fn accept_from_linked_worktree_moves_only_its_branch() {
    let mut project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_git("worktree add -q -b side ../linked");
    let main_checkout = project.repo.clone();
    switch_checkout(&mut project, "linked");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    project.signal_engine(Signal::SIGTERM);
    assert_eq!(project.run_git("diff --name-only trunk side"), "a.txt");
    assert!(!main_checkout.join("a.txt").exists());
    project.repo = main_checkout;
}

#[test]
fn run_works_from_subdirectory_of_path_exceeding_socket_limit() {
    let mut project = Project::new(ONE_TASK, WRITE_TASK_FILE, "test -e shared.txt");
    let long_path = project.repo.with_file_name("long name ".repeat(20) + "é");
    fs::rename(&project.repo, &long_path).unwrap();
    project.repo = long_path;
    project.write_file("inner/file.txt", "");
    project.commit_all_changes();
    for arguments in [&["run", "../feature.plan.yaml"][..], &["accept"]] {
        let mut command = project.create_command(crate::support::project::CANTATA_BINARY);
        command.current_dir(project.repo.join("inner"));
        CommandOutput::from(command.args(arguments).output().unwrap())
            .assert_exit_code(EXIT_SUCCESS);
    }
    assert_eq!(project.read_file("a.txt"), "a\n");
}

#[test]
fn accept_is_rejected_during_rebase() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_file("shared.txt", "two\n");
    project.commit_all_changes();
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_git("-c 'sequence.editor=echo break >' rebase -i HEAD");
    project
        .run_cantata(EXIT_FAILURE, "accept --onto trunk")
        .assert_output_contains("rebase");
    assert!(!project.repo.join("a.txt").exists());
    project.run_git("rebase --continue");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_file("a.txt"), "a\n");
}

#[test]
fn husky_hooks_in_ignored_directory_run() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_file(".husky/_/.gitignore", "*\n");
    project.write_file(".husky/pre-commit", "echo 1 > hooked; git add hooked\n");
    project.write_script(
        &project.repo.join(".husky/_/pre-commit"),
        r#"sh -e "$(dirname "$0")/../pre-commit""#,
    );
    project.commit_all_changes();
    project.run_git("config core.hooksPath .husky/_");
    assert_run_lands(&project);
    assert_eq!(project.read_file("hooked"), "1\n");
}

#[test]
fn missing_git_identity_prevents_agent_start() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_git("config --unset user.email");
    project.run_git("config user.useConfigOnly true");
    project
        .run_plan_with_expected_code(EXIT_ERROR)
        .assert_output_contains("git config --global user.email");
    assert!(project.read_script_log().is_empty());
}

#[test]
fn symlinks_modes_and_unusual_names_reach_checkout() {
    // macOS file systems reject a file name that is not UTF-8.
    let agent = r#"echo a > a.txt; ln -s /nowhere link; chmod +x shared.txt; mkfifo pipe
        for name in ./-rf ':(top)x' "$(printf 'a\nb')" "$(printf 'caf\351')"; do echo > "$name"; done
        git ls-files --others > $SIDE/made"#;
    let project = Project::new(ONE_TASK, agent, "true");
    assert_run_lands(&project);
    let added_files = project.run_git("diff --name-only --diff-filter=A HEAD~ HEAD");
    assert_eq!(added_files, project.read_side_file("made"));
    assert!(added_files.lines().count() >= 5);
    assert!(project.repo.join("link").is_symlink());
    let metadata = project.repo.join("shared.txt").metadata().unwrap();
    assert_ne!(metadata.permissions().mode() & 0o100, 0);
}

/// Creates a project whose engine was killed while its agent had unsaved edits.
fn create_interrupted_run() -> Project {
    let agent = "is_first_call first && { echo begun > begun.txt; set_flag begun; wait_for_flag never; }; echo a > a.txt";
    let project = Project::new(ONE_TASK, agent, "true");
    project.start_detached_run();
    project.wait_for_flag("begun");
    project.signal_engine(Signal::SIGKILL);
    project
}

#[test]
fn moved_repository_keeps_worktrees_and_unsaved_work() {
    let mut project = create_interrupted_run();
    let new_path = project.repo.with_file_name("moved");
    fs::rename(&project.repo, &new_path).unwrap();
    project.repo = new_path;
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_file("begun.txt"), "begun\n");
    project.run_cantata(EXIT_SUCCESS, "cleanup");
    assert_eq!(project.run_git("worktree list").lines().count(), 1);
}

#[test]
fn copied_repository_does_not_use_original_worktrees() {
    let mut project = create_interrupted_run();
    let original_path = project.repo.clone();
    let copy_path = project.repo.with_file_name("copy");
    let mut cp = project.create_command("cp");
    CommandOutput::from(
        cp.arg("-R")
            .args([&original_path, &copy_path])
            .output()
            .unwrap(),
    )
    .assert_exit_code(EXIT_SUCCESS);
    project.repo = copy_path;
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    project.signal_engine(Signal::SIGTERM);
    assert!(!project.repo.join("begun.txt").exists());
    assert!(!original_path.join("a.txt").exists());
    project.repo = original_path;
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_file("begun.txt"), "begun\n");
}

#[test]
fn case_and_mode_changes_land_when_git_config_ignores_them() {
    let agent = "mv shared.txt Shared.txt; echo true > tool; chmod +x tool";
    let project = Project::new(ONE_TASK, agent, "true");
    let is_case_sensitive = !project.repo.join("SHARED.TXT").exists();
    project.run_git("config core.ignoreCase true");
    project.run_git("config core.fileMode false");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let tree = project.run_git("ls-tree --format='%(objectmode) %(path)' cantata/feature");
    assert!(tree.contains("100755 tool"), "{tree}");
    assert_eq!(tree.contains("Shared.txt"), is_case_sensitive, "{tree}");
}
