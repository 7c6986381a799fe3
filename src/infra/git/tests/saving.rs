//! Saving and checking out worktrees in any state that an agent can leave.

use super::*;
use crate::infra::git::FILE_SIZE_LIMIT;

#[test]
fn save_and_checkout_tolerate_corrupt_git_state() {
    let project = Project::new();
    let conflicting = project.create_snapshot("echo rival >a.txt").commit;
    let merge_script = format!("echo mine >a.txt; git commit -qam x; ! git merge {conflicting}");
    let rebase_script = merge_script.replace("merge", "rebase");
    for script in [
        "true",
        "echo x >a.txt; git commit -qam wip",
        "git switch -qc topic",
        "git switch -q --orphan void; git checkout -q main -- .",
        "touch \"$(git rev-parse --git-path index.lock)\" \"$(git rev-parse --git-dir)/HEAD.lock\"",
        "echo junk >\"$(git rev-parse --git-path index)\"",
        "rm \"$(git rev-parse --git-path index)\"",
        "git update-index --assume-unchanged a.txt",
        "git update-index --skip-worktree a.txt",
        "rm .git",
        "rm .git; git init -q",
        "rm -r \"$(git rev-parse --git-dir)\"",
        "echo junk >../../state/cantata-1/index; touch ../../state/cantata-1/index.lock",
        &merge_script,
        &rebase_script,
    ] {
        let worktree = project.acquire_worktree("task", &create_empty_rules());
        project.run_script_in(worktree.get_path(), script);
        project.run_script_in(
            worktree.get_path(),
            "echo work >a.txt; echo n >new; rm src/b.txt",
        );
        assert_eq!(
            project.save_and_format_changes(&worktree),
            "M a.txt, A new, D src/b.txt",
            "{script}"
        );
        project.checkout_commit(&worktree, &project.base, &create_empty_rules());
        let status =
            project.run_script_in(worktree.get_path(), "git status; git ls-files -v a.txt");
        let expected_status = "nothing to commit, working tree clean\nH a.txt";
        assert_eq!(
            status.split_once('\n').unwrap().1,
            expected_status,
            "{script}"
        );
        assert!(!status.starts_with("On branch"), "{script}");
        project.release_worktree("task");
    }
    assert_eq!(
        project.run_script("git status -s; git worktree list | grep -c ."),
        "2"
    );
}

#[test]
fn snapshot_is_deterministic_and_empty_snapshot_has_no_ref() {
    let project = Project::new();
    assert!(project.create_snapshot("touch a.txt debug.log").empty);
    assert_eq!(project.repo.list_refs("refs/cantata/").unwrap(), []);
    let first = project.create_snapshot("echo x >new");
    assert_eq!(project.create_snapshot("echo x >new; git add new"), first);
    assert_eq!(first.reference, format!("{WORK_PREFIX}/{:.12}", first.tree));
    assert_eq!(
        project.repo.resolve_revision(&first.reference).unwrap(),
        Some(first.commit)
    );
}

#[test]
fn snapshot_respects_force_add_and_cached_removal() {
    let project = Project::new();
    let snapshot = project.create_snapshot(
        "echo x >kept.log; echo x >other.log; git add -f kept.log
        git rm -q --cached a.txt src/b.txt; echo a.txt >>.gitignore",
    );
    assert_eq!(
        project.format_changes(&snapshot),
        "M .gitignore, D a.txt, A kept.log"
    );
}

#[test]
fn special_file_names_and_type_changes_are_saved() {
    let project = Project::new();
    let snapshot = project.create_snapshot("mv src lib; ln -s lib src; echo x >'-:(glob)* \n'");
    let expected = r#"A "-:(glob)* \n", A lib/b.txt, A src, D src/b.txt"#;
    assert_eq!(project.format_changes(&snapshot), expected);
}

#[test]
fn nested_repository_is_saved_as_files_with_history_backup() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    project.run_script_in(
        worktree.get_path(),
        "git init -q app; echo x >app/main; echo x >app/debug.log
        git -C app add main; git -C app commit -qm history; git add app 2>/dev/null
        git init -q app/inner; echo y >app/inner/deep
        rm a.txt; git clone -q app a.txt
        touch -t 202001010000 . app app/inner a.txt",
    );
    let expected = "D a.txt, A a.txt/main, A app/inner/deep, A app/main";
    assert_eq!(project.save_and_format_changes(&worktree), expected);
    let rescued = project.release_worktree("task").unwrap().rescued;
    let history = rescued.iter().find(|path| path.ends_with("app/.git"));
    assert_eq!(
        project.run_script_in(history.unwrap(), "git log --format=%s"),
        "history"
    );
    assert!(
        !project
            .acquire_worktree("next", &create_empty_rules())
            .get_path()
            .join("app")
            .exists()
    );
}

#[test]
fn oversized_file_is_moved_to_rescue_directory() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    for name in ["a.txt", "dump"] {
        let file = fs::File::create(worktree.get_path().join(name)).unwrap();
        file.set_len(FILE_SIZE_LIMIT + 1).unwrap();
    }
    let snapshot = worktree.save_snapshot(&project.base, WORK_PREFIX).unwrap();
    assert!(snapshot.empty);
    let sizes: Vec<u64> = snapshot
        .rescued
        .iter()
        .map(|path| path.metadata().unwrap().len())
        .collect();
    assert_eq!(sizes, [FILE_SIZE_LIMIT + 1; 2]);
    assert_eq!(
        project.run_script_in(worktree.get_path(), "git status -s"),
        ""
    );
}

#[test]
fn checkout_tree_stages_tree_and_skips_unchanged_files() {
    let project = Project::new();
    let snapshot = project.create_snapshot("echo x >new; rm src/b.txt");
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    let read_stamp = || crate::infra::git::files::get_stamp(&worktree.get_path().join("a.txt"));
    let expected_stamp = read_stamp();
    worktree
        .checkout_tree(
            &project.base,
            &snapshot.tree,
            &create_empty_rules(),
            RESCUE_PREFIX,
        )
        .unwrap();
    assert_eq!(
        project.run_script_in(worktree.get_path(), "git status -s"),
        "A  new\nD  src/b.txt"
    );
    assert_eq!(read_stamp(), expected_stamp);
    project.checkout_commit(&worktree, &project.base, &create_empty_rules());
    assert_eq!(project.list_rescue_refs(), []);
}

#[test]
fn checkout_tree_saves_unreachable_edits_and_commits() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    project.save_and_format_changes(&worktree);
    project.run_script_in(
        worktree.get_path(),
        "echo committed >new; git add new; git commit -qm wip; echo edited >new",
    );
    project.checkout_commit(&worktree, &project.base, &create_empty_rules());
    let mut saved_content: Vec<String> = (project.list_rescue_refs().iter())
        .map(|(name, _)| project.run_script(&format!("git show {name}:new")))
        .collect();
    saved_content.sort();
    assert_eq!(saved_content, ["committed", "edited"]);
    assert!(!worktree.get_path().join("new").exists());
}

#[test]
fn save_failure_prevents_reset() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    write_file(worktree.get_path(), "a.txt", "work");
    let tree = project.repo.get_tree(&project.base).unwrap();
    assert!(
        worktree
            .checkout_tree(
                &project.base,
                &tree,
                &create_empty_rules(),
                "refs/bad..name"
            )
            .is_err()
    );
    assert!(
        project
            .pool
            .release_worktree(&project.repo, "task", "refs/bad..name")
            .is_err()
    );
    assert_eq!(read_file(worktree.get_path(), "a.txt"), "work");
    assert_eq!(project.pool.list_owners(), ["task"]);
}

#[test]
fn interrupted_checkout_is_completed_before_save() {
    let mut project = Project::new();
    project.advance_base("echo 'z* filter=flaky' >.gitattributes");
    let snapshot = project.create_snapshot("echo 10 >>a.txt; echo z >z");
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    project.run_script(
        "git config filter.flaky.smudge false; git config filter.flaky.clean cat
        git config filter.flaky.required true",
    );
    assert!(
        worktree
            .checkout_tree(
                &project.base,
                &snapshot.tree,
                &create_empty_rules(),
                RESCUE_PREFIX
            )
            .is_err()
    );
    project.run_script("git config filter.flaky.smudge cat");
    project.reopen_pool();
    let worktree = project.pool.find_worktree(&project.repo, "task").unwrap();
    assert_eq!(
        worktree
            .save_snapshot(&project.base, WORK_PREFIX)
            .unwrap()
            .tree,
        snapshot.tree
    );
}

#[test]
fn edit_after_cached_scan_is_saved_by_checkout_tree() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    let head = project.repo.resolve_revision("HEAD").unwrap().unwrap();
    project.run_script_in(worktree.get_path(), "echo saved >a.txt");
    project.save_and_format_changes(&worktree);
    project.run_script_in(worktree.get_path(), "echo late-edit >a.txt");
    let tree = project.repo.get_tree(&head).unwrap();
    worktree
        .with_scan_cache()
        .checkout_tree(&head, &tree, &create_empty_rules(), "refs/late")
        .unwrap();
    let saved_content = project.run_script_in(
        worktree.get_path(),
        "git show $(git for-each-ref --format='%(refname)' refs/late):a.txt; git status --short",
    );
    assert_eq!(saved_content, "late-edit");
}

#[test]
fn tracked_edits_exclude_untracked_files_and_setup_changes() {
    let mut project = Project::new();
    project.advance_base("echo 1 >by_setup; echo 1 >script");
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    worktree.begin_setup().unwrap();
    project.run_script_in(worktree.get_path(), "echo 2 >by_setup");
    worktree
        .record_setup_success(&["setup".to_owned()])
        .unwrap();
    project.run_script_in(worktree.get_path(), "touch a.txt report; git add report");
    assert_eq!(worktree.collect_tracked_edits(false).unwrap(), None);

    let edits = "echo formatted >a.txt; rm -r src; chmod +x script";
    project.run_script_in(worktree.get_path(), edits);
    let tree = worktree.collect_tracked_edits(false).unwrap();
    assert_eq!(tree, Some(project.create_snapshot(edits).tree));

    project.checkout_commit(&worktree, &project.base, &create_empty_rules());
    assert_eq!(worktree.collect_tracked_edits(false).unwrap(), None);
    assert!(!worktree.get_path().join("report").exists());
    assert_eq!(project.save_and_format_changes(&worktree), "");
}
