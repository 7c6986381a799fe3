//! Repositories that are sparse, partial, filtered, in newer formats or have submodules.

use std::time::Duration;

use super::*;

/// Runs `script` as a task in a new worktree, and lands the result on the user's branch.
fn land_task(project: &Project, script: &str) -> String {
    let repo = &project.repo;
    let base = &project.base;
    let onto = project.create_snapshot("echo other >other").commit;
    let snapshot = project.create_snapshot(script);
    let merged = repo.merge_commit(&snapshot.commit, base, &onto).unwrap();
    let commit = repo.commit_tree(&merged.tree, &onto, "Land").unwrap();
    repo.move_branch("cantata/run", &commit, RESCUE_PREFIX)
        .unwrap();
    repo.add_note(&commit, "checked").unwrap();
    repo.fast_forward_branch("main", &commit).unwrap();
    assert_eq!(project.run_script("git status -s; cat other"), "other");
    project.format_changes(&snapshot)
}

#[test]
fn sha256_and_reftable_repositories_are_supported() {
    let formats = ["", "--object-format=sha256", "--ref-format=reftable"];
    for project in formats.into_iter().filter_map(Project::with_options) {
        let script = "echo x >new; git add new; git commit -qm wip";
        assert_eq!(land_task(&project, script), "A new");
        std::thread::scope(|scope| {
            for owner in ["a", "b", "c", "d", "e", "f"] {
                let project = &project;
                scope.spawn(move || {
                    write_file(
                        project
                            .acquire_worktree(owner, &create_empty_rules())
                            .get_path(),
                        "mine",
                        owner,
                    );
                    project.release_worktree(owner).unwrap();
                });
            }
        });
        assert_eq!(project.list_rescue_refs().len(), 6);
    }
}

#[test]
fn sparse_partial_clone_preserves_patterns_and_files() {
    let mut project = Project::new();
    project.advance_base("mkdir far; echo far >far/f; git config uploadpack.allowFilter true");
    project.run_script(
        "git clone -q --filter=blob:none --sparse file://$PWD ../clone
        git -C ../clone sparse-checkout set --sparse-index src",
    );
    let clone = project.temp.path().join("clone");
    project.repo = Repo::discover_repository(project.spawner.clone(), &clone).unwrap();
    let script = "test ! -e far; echo x >>src/b.txt; mkdir beyond; echo x >beyond/new";
    assert_eq!(land_task(&project, script), "A beyond/new, M src/b.txt");
    let delete_index = "test ! -e beyond; rm ../../state/cantata-1/index";
    assert!(project.create_snapshot(delete_index).empty);
    project.run_script("git sparse-checkout add far");
    assert!(project.create_snapshot("test -e far/f").empty);
}

#[test]
fn checkout_filters_apply_in_worktrees() {
    let mut project = Project::new();
    project.advance_base(
        "git config filter.case.clean 'tr a-z A-Z'; git config filter.case.smudge 'tr A-Z a-z'
        echo '*.up filter=case' >.gitattributes; echo one >x.up",
    );
    assert_eq!(
        land_task(&project, "grep -q one x.up; echo two >x.up"),
        "M x.up"
    );
    assert_eq!(
        project.run_script("git show HEAD:x.up; cat x.up"),
        "TWO\ntwo"
    );
}

const CREATE_LIBRARY_SCRIPT: &str = r#"git config --global protocol.file.allow always
    git init -q "$HOME/library"; echo v1 >"$HOME/library/code"
    git -C "$HOME/library" add code; git -C "$HOME/library" commit -qm v1"#;

#[test]
fn submodules_are_cloned_from_checkout_and_changes_are_saved() {
    let mut project = Project::new();
    project.run_script(CREATE_LIBRARY_SCRIPT);
    project.advance_base(
        "git submodule -q add ../library lib; git submodule -q add ../library unused",
    );
    project.run_script("git submodule -q deinit -f unused; rm -rf ../library");
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    let root = worktree.get_path();
    assert_eq!(
        project.run_script_in(root, "git status -s; ls unused; cat lib/code"),
        "v1"
    );

    project.run_script_in(
        root,
        "cd lib; echo v2 >code; git commit -qam v2; echo draft >code",
    );
    let snapshot = worktree.save_snapshot(&project.base, WORK_PREFIX).unwrap();
    assert_eq!(project.format_changes(&snapshot), "M lib");
    assert_eq!(fs::read_to_string(&snapshot.rescued[0]).unwrap(), "draft\n");
    project.checkout_commit(&worktree, &project.base, &create_empty_rules());
    assert_eq!(read_file(root, "lib/code"), "v1\n");
    project.release_worktree("task");
    project
        .pool
        .prune_worktrees(&project.repo, Duration::ZERO, RESCUE_PREFIX)
        .unwrap();

    let removal = project.create_snapshot_on(
        &snapshot.commit,
        "grep -q v2 lib/code; rm -rf lib .gitmodules",
    );
    assert!(project.create_snapshot("grep -q v1 lib/code").empty);
    assert!(
        project
            .create_snapshot_on(&removal.commit, "test ! -e lib/code")
            .empty
    );
    project
        .repo
        .fast_forward_branch("main", &snapshot.commit)
        .unwrap();
    assert_eq!(
        project.run_script("git submodule -q update lib; cat lib/code"),
        "v2"
    );
}

#[test]
fn added_submodule_is_saved_as_gitlink() {
    let project = Project::new();
    project.run_script(CREATE_LIBRARY_SCRIPT);
    let snapshot = project.create_snapshot(r#"git submodule -q add "$HOME/library" lib"#);
    assert_eq!(project.format_changes(&snapshot), "A .gitmodules, A lib");
    assert!(project.create_snapshot("test ! -e lib/code").empty);
}

#[test]
fn empty_base_commit_is_supported() {
    let mut project = Project::new();
    project.advance_base("git rm -rq .");
    assert!(
        project
            .create_snapshot("rm ../../state/cantata-1/index")
            .empty
    );
    assert_eq!(land_task(&project, "echo x >first"), "A first");
}

#[test]
fn edits_and_deletions_outside_the_sparse_patterns_are_saved() {
    let mut project = Project::new();
    project.advance_base("mkdir far; echo 1 >far/edited; echo 1 >far/deleted");
    project.run_script(
        "git sparse-checkout set src; git config sparse.expectFilesOutsideOfPatterns true",
    );
    let snapshot =
        project.create_snapshot("git rm -q --sparse far/deleted; mkdir -p far; echo 2 >far/edited");
    assert_eq!(
        project.format_changes(&snapshot),
        "D far/deleted, M far/edited"
    );
}
