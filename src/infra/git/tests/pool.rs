//! Acquiring, releasing and pruning worktrees.

use std::assert_matches;
use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::infra::git::{Error, PruneResult};

fn prune_pool(project: &Project, min_idle_time: Duration) -> PruneResult {
    project
        .pool
        .prune_worktrees(&project.repo, min_idle_time, RESCUE_PREFIX)
        .unwrap()
}

#[test]
fn concurrent_owners_get_distinct_paths_and_ports() {
    let project = &Project::new();
    let worktrees: Vec<Worktree> = std::thread::scope(|scope| {
        let run_task = |index: u32| {
            let worktree = project.acquire_worktree(&index.to_string(), &create_empty_rules());
            write_file(worktree.get_path(), "new", &index.to_string());
            assert_eq!(project.save_and_format_changes(&worktree), "A new");
            worktree
        };
        let threads: Vec<_> = (0..16)
            .map(|index| scope.spawn(move || run_task(index)))
            .collect();
        project.run_script("for n in 1 2 3 4 5 6 7 8; do echo $n >a.txt; git commit -qam $n; done");
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    let paths: BTreeSet<_> = worktrees.iter().map(Worktree::get_path).collect();
    let blocks: BTreeSet<_> = worktrees
        .iter()
        .map(|worktree| worktree.get_first_port() / 10)
        .collect();
    assert_eq!((paths.len(), blocks.len()), (16, 16));
}

#[test]
fn worktree_and_edits_persist_across_restart() {
    let mut project = Project::new();
    project.acquire_worktree("other", &create_empty_rules());
    let first = project.acquire_worktree("task", &create_empty_rules());
    write_file(first.get_path(), "a.txt", "work");
    project.release_worktree("other");
    project.reopen_pool();
    assert_eq!(project.pool.list_owners(), ["task"]);
    let reacquired = project
        .pool
        .acquire_worktree(&project.repo, "task", &project.base)
        .unwrap();
    assert_eq!(
        (reacquired.get_path(), reacquired.get_first_port()),
        (first.get_path(), first.get_first_port())
    );
    assert_eq!(read_file(reacquired.get_path(), "a.txt"), "work");
}

#[test]
fn release_saves_detaches_and_invalidates_handle() {
    let project = Project::new();
    let first = project.acquire_worktree("first", &create_empty_rules());
    project.run_script_in(first.get_path(), "git switch -qc topic; echo x >new");
    assert_eq!(
        project.format_changes(&project.release_worktree("first").unwrap()),
        "A new"
    );
    assert_eq!(project.release_worktree("first"), None);
    assert_eq!(project.repo.find_branch_checkout("topic").unwrap(), None);
    assert_matches!(
        first.save_snapshot(&project.base, WORK_PREFIX),
        Err(Error::Released(_))
    );

    let second = project
        .pool
        .acquire_worktree(&project.repo, "second", &project.base)
        .unwrap();
    assert_eq!(second.get_path(), first.get_path());
    assert_eq!(project.save_and_format_changes(&second), "");
}

#[test]
fn deleted_worktree_is_recreated_and_commits_are_pinned() {
    let project = Project::new();
    let first = project.acquire_worktree("task", &create_empty_rules());
    project.run_script_in(first.get_path(), "git commit -qm work --allow-empty");
    fs::remove_dir_all(first.get_path()).unwrap();
    assert!(project.pool.find_worktree(&project.repo, "task").is_none());
    assert_matches!(
        first.save_snapshot(&project.base, WORK_PREFIX),
        Err(Error::WorktreeDeleted(_))
    );
    let reacquired = project.acquire_worktree("task", &create_empty_rules());
    assert_eq!(reacquired.get_path(), first.get_path());
    assert_eq!(read_file(reacquired.get_path(), "src/b.txt"), "b\n");
    assert_eq!(project.list_rescue_refs().len(), 1);
}

#[test]
fn partially_created_worktree_is_recreated() {
    let mut project = Project::new();
    project.advance_base("echo 'src/* filter=flaky' >.gitattributes");
    project
        .run_script("git config filter.flaky.smudge false; git config filter.flaky.required true");
    assert!(
        project
            .pool
            .acquire_worktree(&project.repo, "task", &project.base)
            .is_err()
    );
    project.run_script("git config --remove-section filter.flaky");
    project.reopen_pool();
    assert!(project.pool.find_worktree(&project.repo, "task").is_none());
    assert_eq!(
        project.save_and_format_changes(&project.acquire_worktree("task", &create_empty_rules())),
        ""
    );
    assert_eq!(project.run_script("git worktree list | grep -c ."), "2");
}

#[test]
fn prune_saves_and_removes_only_unused_pool_worktrees() {
    let mut project = Project::new();
    project.run_script(
        "git worktree add -q ../theirs; git worktree add -q ../unplugged; rm -r ../unplugged",
    );
    let [busy, free, orphan, deleted] = ["busy", "free", "orphan", "deleted"]
        .map(|owner| project.acquire_worktree(owner, &create_empty_rules()));
    project.release_worktree("free");
    write_file(free.get_path(), "new", "late edit");
    write_file(orphan.get_path(), "new", "orphaned");
    fs::remove_dir_all(deleted.get_path()).unwrap();
    project.run_script_in(
        &project.get_pool_directory(),
        "rm -r state/cantata-3 state/cantata-4",
    );
    project.reopen_pool();

    let read_saved_file = |pruned: &PruneResult| {
        project.run_script(&format!("git show {}:new", pruned.saved.join(" ")))
    };
    let orphans = prune_pool(&project, Duration::from_secs(3600));
    assert_eq!(
        (orphans.removed_count, &*read_saved_file(&orphans)),
        (2, "orphaned")
    );
    let unused = prune_pool(&project, Duration::ZERO);
    assert_eq!(
        (unused.removed_count, &*read_saved_file(&unused)),
        (1, "late edit")
    );
    assert_eq!(prune_pool(&project, Duration::ZERO), PruneResult::default());
    assert!(busy.get_path().exists() && !free.get_path().exists() && !orphan.get_path().exists());
    assert_eq!(
        project.run_script("ls .git/worktrees"),
        "cantata-1\ntheirs\nunplugged"
    );
}

#[test]
fn incomplete_registration_is_removed_on_failure_and_open() {
    let mut project = Project::new();
    let staging = project
        .get_pool_directory()
        .canonicalize()
        .unwrap()
        .join("staging");
    let write_partial_registration = |project: &Project| {
        let registration = project.repo.get_common_dir().join("worktrees/cantata-9");
        write_file(
            &registration,
            "gitdir",
            &format!("{}/cantata-9/.git\n", staging.display()),
        );
        write_file(&registration, "commondir", "");
        project.run_script("! git worktree list");
    };
    write_partial_registration(&project);
    project.reopen_pool();
    project.run_script("git worktree list");

    write_partial_registration(&project);
    let acquire_worktree = || {
        project
            .pool
            .acquire_worktree(&project.repo, "task", &project.base)
    };
    assert!(acquire_worktree().is_err());
    assert_eq!(
        read_file(acquire_worktree().unwrap().get_path(), "src/b.txt"),
        "b\n"
    );
}
