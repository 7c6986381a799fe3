//! Copied files, caches, setup, stashing of ignored files, and hooks.

use super::*;

fn list_untracked_files(project: &Project, worktree: &Worktree) -> String {
    let script = "git ls-files --others | tr '\n' ' '";
    project.run_script_in(worktree.get_path(), script)
}

fn run_setup(project: &Project, worktree: &Worktree, script: &str) -> Vec<String> {
    let commands = vec![script.to_owned()];
    assert!(worktree.needs_setup(&commands).unwrap());
    worktree.begin_setup().unwrap();
    project.run_script_in(worktree.get_path(), script);
    worktree.record_setup_success(&commands).unwrap();
    assert!(!worktree.needs_setup(&commands).unwrap());
    commands
}

#[test]
fn copied_files_match_patterns_and_are_excluded_from_snapshots() {
    let project = Project::new();
    project.run_script(
        r"mkdir -p api node_modules/x out/keys; echo secret >.env; ln -s ../.env api/.env
        touch node_modules/x/.env out/keys/k.pem out/other notes.txt
        printf '\357\273\277out/keys/*.pem\r\n# and\r\nnotes.txt\r\n' >.worktreeinclude",
    );
    let rules = create_rules(&[".env"], &[]);
    let worktree = project.acquire_worktree("task", &rules);
    assert_eq!(
        list_untracked_files(&project, &worktree),
        ".env api/.env out/keys/k.pem"
    );
    project.run_script_in(
        worktree.get_path(),
        "echo mine >api/.env; : >.gitignore; git add -f .env",
    );
    assert_eq!(project.save_and_format_changes(&worktree), "M .gitignore");
    project.checkout_commit(&worktree, &project.base, &rules);
    assert_eq!(read_file(worktree.get_path(), "api/.env"), "secret\n");
    project.run_script("echo rotated >.env; rm .worktreeinclude");
    project.checkout_commit(&worktree, &project.base, &rules);
    assert_eq!(read_file(worktree.get_path(), ".env"), "rotated\n");
    assert_eq!(list_untracked_files(&project, &worktree), ".env api/.env");
}

#[test]
fn copy_skips_symlinked_directory_and_tracked_file() {
    let project = Project::new();
    project.run_script("echo secret | tee .env >src/.env; mkdir ../elsewhere");
    let snapshot = project.create_snapshot(
        r#"rm -r src; ln -s "$HOME/elsewhere" src; echo tracked >.env; git add -f .env"#,
    );
    let rules = create_rules(&[".env"], &[]);
    let worktree = project.acquire_worktree("task", &rules);
    project.checkout_commit(&worktree, &snapshot.commit, &rules);
    assert_eq!(project.run_script("ls -A ../elsewhere"), "");
    assert_eq!(read_file(worktree.get_path(), ".env"), "tracked\n");
}

#[test]
fn owner_change_preserves_only_caches() {
    let project = Project::new();
    let rules = create_rules(&[], &["node_modules", "out/cache", "dist"]);
    let first = project.acquire_worktree("first", &rules);
    project.run_script_in(
        first.get_path(),
        "mkdir -p web/node_modules out/cache out/locked dist; echo dist >>.gitignore
        touch web/node_modules/m web/x.log out/cache/c out/locked/o dist/d; chmod a-w out/locked",
    );
    project.release_worktree("first");
    let second = project.acquire_worktree("second", &rules);
    assert_eq!(
        list_untracked_files(&project, &second),
        "out/cache/c web/node_modules/m"
    );
}

#[test]
fn ignored_files_are_stashed_and_restored() {
    let mut project = Project::new();
    project.run_script("touch .env");
    let rules = create_rules(&[".env"], &["node_modules"]);
    let worktree = project.acquire_worktree("task", &rules);
    let root = worktree.get_path();
    project.run_script_in(
        root,
        "mkdir node_modules out; touch node_modules/m out/o new; echo agent >x.log",
    );
    let expected_files = list_untracked_files(&project, &worktree);
    for _ in 0..2 {
        worktree.stash_ignored_files(&rules, true).unwrap();
        assert_eq!(
            list_untracked_files(&project, &worktree),
            ".env new node_modules/m"
        );
    }
    write_file(root, "x.log", "check");
    worktree.restore_stashed_files().unwrap();
    assert_eq!(
        (
            list_untracked_files(&project, &worktree),
            &*read_file(root, "x.log")
        ),
        (expected_files, "agent\n")
    );

    worktree.stash_ignored_files(&rules, false).unwrap();
    assert_eq!(list_untracked_files(&project, &worktree), ".env new");
    project.reopen_pool();
    let worktree = project.acquire_worktree("task", &rules);
    assert_eq!(
        list_untracked_files(&project, &worktree),
        ".env out/o x.log"
    );
}

#[test]
fn setup_outputs_are_cached_and_excluded_from_snapshots() {
    let project = Project::new();
    project.run_script("echo A=1 >.env");
    let rules = create_rules(&[".env"], &[]);
    let first = project.acquire_worktree("first", &rules);
    write_file(first.get_path(), "early", "work from before setup");
    let commands = run_setup(
        &project,
        &first,
        "mkdir -p out made; touch out/o made/m; echo v1 >app.lock; echo x >>a.txt; echo P=1 >>.env",
    );
    project.run_script_in(
        first.get_path(),
        "touch app.lock; git add -A; echo x >made/mine",
    );
    assert_eq!(
        project.save_and_format_changes(&first),
        "A early, A made/mine"
    );
    project.release_worktree("first");

    let second = project.acquire_worktree("second", &rules);
    second.stash_ignored_files(&rules, true).unwrap();
    assert_eq!(
        list_untracked_files(&project, &second),
        ".env app.lock made/m out/o"
    );
    assert_eq!(
        project.run_script_in(second.get_path(), "git diff; cat .env"),
        "A=1\nP=1"
    );
    write_file(second.get_path(), "app.lock", "v2");
    assert_eq!(project.save_and_format_changes(&second), "A app.lock");

    second.stash_ignored_files(&rules, false).unwrap();
    assert_eq!(list_untracked_files(&project, &second), ".env app.lock");
    assert!(second.needs_setup(&commands).unwrap());
}

#[test]
fn changed_command_manifest_or_output_invalidates_setup() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    assert!(!worktree.needs_setup(&[]).unwrap());
    for (edit, expected) in [
        ("echo x >src/requirements-dev.txt", true),
        ("echo x >src/Cargo.lock", true),
        ("rm -r out", true),
        ("echo x >a.txt", false),
    ] {
        let commands = run_setup(&project, &worktree, "mkdir -p out; touch out/o");
        project.run_script_in(worktree.get_path(), edit);
        project.save_and_format_changes(&worktree);
        assert_eq!(worktree.needs_setup(&commands).unwrap(), expected, "{edit}");
    }
    assert!(worktree.needs_setup(&["other".to_owned()]).unwrap());
    worktree.begin_setup().unwrap();
    write_file(worktree.get_path(), "partial", "");
    worktree.record_setup_failure().unwrap();
    assert!(
        !project
            .save_and_format_changes(&worktree)
            .contains("partial")
    );
}

#[test]
fn checkout_hooks_can_modify_tree_and_message() {
    let project = Project::new();
    let checkout = project.repo.get_checkout();
    let snapshot = project.create_snapshot("echo raw >new");
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    assert!(!project.repo.has_commit_hooks().unwrap());
    assert!(
        worktree
            .prepare_commit_hooks("Add", None)
            .unwrap()
            .is_none()
    );
    project.repo.set_config("core.hooksPath", "out/_").unwrap();
    let format_script =
        "for name in $(git diff --cached --name-only); do echo neat >$name; done; git add -A";
    write_script(checkout, "out/_/pre-commit", format_script);
    write_script(
        checkout,
        "out/_/commit-msg",
        "#!/bin/sh\necho Trailer >>\"$1\"",
    );
    write_file(checkout, "out/_/prepare-commit-msg", "exit 1");
    assert!(project.repo.has_commit_hooks().unwrap());

    run_setup(&project, &worktree, "touch made");
    worktree
        .checkout_tree(
            &project.base,
            &snapshot.tree,
            &create_empty_rules(),
            RESCUE_PREFIX,
        )
        .unwrap();
    let hooks = worktree.prepare_commit_hooks("Add", None).unwrap().unwrap();
    for (name, command) in &hooks.commands {
        assert!(
            project
                .spawner
                .capture_output(command, b"")
                .unwrap()
                .status
                .success(),
            "{name}"
        );
    }
    let actual = hooks.collect_result().unwrap();
    let expected = project.create_snapshot("echo neat >new").tree;
    assert_eq!(actual, (expected, "Add\nTrailer".to_owned()));
}
