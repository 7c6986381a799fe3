//! Discovery, refs, commits, merges and diffs.

use std::assert_matches;
use std::time::{Duration, SystemTime};

use super::*;
use crate::infra::git::{DIFF_LIMIT, Error};

#[test]
fn discovery_finds_checkouts_and_classifies_errors() {
    let project = Project::new();
    let home = project.repo.get_checkout().parent().unwrap();
    let discover_repository =
        |dir: &str| Repo::discover_repository(project.spawner.clone(), &home.join(dir));
    project.run_script("git worktree add -q ../linked; git init -q --bare ../bare; mkdir ../plain");
    for (dir, checkout) in [("project/src", "project"), ("linked/src", "linked")] {
        let repo = discover_repository(dir).unwrap();
        assert_eq!(repo.get_checkout(), home.join(checkout));
        assert_eq!(repo.get_common_dir(), home.join("project/.git"));
        repo.check_version().unwrap();
    }
    assert!(matches!(discover_repository("bare"), Err(Error::Bare(_))));
    assert!(matches!(
        discover_repository("plain"),
        Err(Error::NotRepository(_))
    ));
    let spawner_without_git =
        ProcessSpawner::new(vec![("PATH".into(), home.join("plain").into())].into());
    assert!(matches!(
        Repo::discover_repository(spawner_without_git, home),
        Err(Error::GitMissing)
    ));
}

#[test]
fn read_head_reports_unborn_attached_and_detached_states() {
    let project = Project::new();
    let new_repo =
        Repo::init_repository(project.spawner.clone(), &project.temp.path().join("new")).unwrap();
    let head = new_repo.read_head().unwrap();
    assert_eq!((head.branch.as_deref(), head.commit), (Some("main"), None));
    let first_commit = new_repo.commit_all_changes("First").unwrap();
    assert_eq!(new_repo.read_head().unwrap().commit, Some(first_commit));
    project.run_script("git switch -q --detach");
    assert_eq!(project.repo.read_head().unwrap().branch, None);
    assert_eq!(project.repo.resolve_revision("--all").unwrap(), None);
}

#[test]
fn missing_identity_hint_names_config_command() {
    let project = Project::new();
    project.repo.check_identity().unwrap();
    project.run_script("rm ../.gitconfig; git config user.useConfigOnly true");
    let hint = project
        .repo
        .check_identity()
        .unwrap_err()
        .get_hint()
        .unwrap();
    assert!(hint.contains("git config --global user.name"));
    assert!(!project.create_snapshot("echo saved >new").empty);
}

#[test]
fn reads_ignore_display_settings_and_preserve_index() {
    let project = Project::new();
    project.run_script(
        "git config status.showUntrackedFiles no; git config color.ui always
        git config diff.noprefix true; git config diff.external false
        echo x >>a.txt; echo x >'主 题'; touch src/b.txt debug.log",
    );
    let read_index = || fs::read(project.repo.get_common_dir().join("index")).unwrap();
    let expected_index = read_index();
    assert_eq!(
        project.repo.list_uncommitted_paths().unwrap(),
        ["a.txt", "主 题"]
    );
    let snapshot = project.create_snapshot("echo x >题");
    let diff = project
        .repo
        .get_truncated_diff(&project.base, &snapshot.commit)
        .unwrap();
    assert!(diff.contains("+++ b/题\n@@ -0,0 +1 @@\n+x\n"), "{diff}");
    assert_eq!(read_index(), expected_index);
}

#[test]
fn move_branch_pins_tip_on_non_fast_forward() {
    let project = Project::new();
    let repo = &project.repo;
    let base = &project.base;
    let commit = project.create_snapshot("echo x >new").commit;
    repo.move_branch("cantata/run", base, RESCUE_PREFIX)
        .unwrap();
    repo.move_branch("cantata/run", &commit, RESCUE_PREFIX)
        .unwrap();
    assert_eq!(project.list_rescue_refs(), []);
    repo.move_branch("cantata/run", base, RESCUE_PREFIX)
        .unwrap();
    let rescue_ref = format!("{RESCUE_PREFIX}/{commit:.12}");
    assert_eq!(
        project.list_rescue_refs(),
        [(rescue_ref.clone(), commit.clone())]
    );
    repo.delete_refs(&[rescue_ref, format!("{RESCUE_PREFIX}/absent")])
        .unwrap();
    assert_eq!(project.list_rescue_refs(), []);

    project.run_script("git worktree add -q ../look cantata/run");
    let result = repo.move_branch("cantata/run", &commit, RESCUE_PREFIX);
    assert_matches!(result, Err(Error::CheckedOut { path, .. }) if path.ends_with("look"));
    assert_eq!(
        repo.resolve_revision("cantata/run").unwrap().as_ref(),
        Some(base)
    );
}

#[test]
fn stale_lock_is_removed_only_for_cantata_refs() {
    let project = Project::new();
    let set_ref_with_stale_lock = |reference: &str| {
        let name = format!("{reference}.lock");
        write_file(project.repo.get_common_dir(), &name, "");
        let lock = fs::File::open(project.repo.get_common_dir().join(name)).unwrap();
        let old_mtime = SystemTime::now() - Duration::from_secs(60);
        lock.set_modified(old_mtime).unwrap();
        project.repo.set_ref(reference, &project.base)
    };
    set_ref_with_stale_lock("refs/cantata/x").unwrap();
    assert!(
        set_ref_with_stale_lock("refs/heads/theirs")
            .unwrap_err()
            .is_transient()
    );
}

#[test]
fn merge_applies_only_diff_from_base() {
    let project = Project::new();
    let parent = project.create_snapshot("echo dropped >parent.txt").commit;
    let commit = project
        .create_snapshot_on(&parent, "echo 10 >>a.txt")
        .commit;
    let onto = project
        .create_snapshot("(echo 0; cat a.txt) >t; mv t a.txt")
        .commit;
    let merged = project.repo.merge_commit(&commit, &parent, &onto).unwrap();
    assert!(merged.conflicts.is_empty());
    let tree = &merged.tree;
    assert!(
        !project
            .run_script(&format!("git ls-tree {tree}"))
            .contains("parent")
    );
    let text = project.run_script(&format!("git show {tree}:a.txt"));
    assert!(text.starts_with("0\n") && text.ends_with("\n10"));

    let before = project
        .repo
        .summarize_diff(&parent, &project.repo.get_tree(&commit).unwrap());
    let before = before.unwrap();
    let after = project.repo.summarize_diff(&onto, tree).unwrap();
    assert_eq!((after.hash, after.files), (before.hash, before.files));
}

#[test]
fn merge_conflict_reports_path_and_markers() {
    let project = Project::new();
    let ours = project.create_snapshot("echo ours >src/b.txt").commit;
    let theirs = project.create_snapshot("echo theirs >src/b.txt").commit;
    let merged = project
        .repo
        .merge_commit(&ours, &project.base, &theirs)
        .unwrap();
    assert_eq!(merged.conflicts, ["src/b.txt"]);
    let summary = project.repo.summarize_diff(&theirs, &merged.tree).unwrap();
    assert_eq!(summary.conflict_marker_files, ["src/b.txt"]);
}

#[test]
fn conflict_marker_size_attribute_is_respected() {
    let project = Project::new();
    let snapshot = project.create_snapshot(
        r"printf 'Title\n=======\n>>>>>>> quoted\n' >readme.md
        printf '<<<<<<< a\n=======\n>>>>>>> b\n' >guide.doc
        printf '<<<<<<<<< a\r\n=========\r\n>>>>>>>>>\r\n' >broken.doc
        echo '*.doc conflict-marker-size=9' >.gitattributes",
    );
    let summary = project
        .repo
        .summarize_diff(&project.base, &snapshot.tree)
        .unwrap();
    assert_eq!(summary.conflict_marker_files, ["broken.doc"]);
}

#[test]
fn each_change_kind_has_distinct_hash_and_line_counts() {
    let project = Project::new();
    let summarize_script = |script| {
        let tree = project.create_snapshot(script).tree;
        project.repo.summarize_diff(&project.base, &tree).unwrap()
    };
    let scripts = [
        "true",
        "chmod +x a.txt",
        "echo x >>a.txt",
        "printf x >>a.txt",
        "echo x >>src/b.txt",
        "mv a.txt c.txt",
        "rm a.txt",
        "touch empty",
        r"printf '\0a' >binary",
        r"printf '\0b' >binary",
    ];
    let hashes: std::collections::BTreeSet<_> = scripts
        .iter()
        .map(|script| summarize_script(script).hash)
        .collect();
    assert_eq!(hashes.len(), scripts.len());

    let files = summarize_script(
        r"rm a.txt; ln -s src a.txt; mv src/b.txt src/c.txt
        printf '++ x\ndiff --git a b\n' >z",
    )
    .files;
    let summary: Vec<_> = files
        .iter()
        .map(|file| (file.path.as_str(), file.deleted, file.added, file.removed))
        .collect();
    let expected = [
        ("a.txt", false, 1, 9),
        ("src/b.txt", true, 0, 0),
        ("src/c.txt", false, 0, 0),
        ("z", false, 2, 0),
    ];
    assert_eq!(summary, expected);
}

#[test]
fn long_diff_is_truncated_with_notice() {
    let project = Project::new();
    let snapshot = project.create_snapshot("seq 300000 >long");
    let diff = project
        .repo
        .get_truncated_diff(&project.base, &snapshot.commit)
        .unwrap();
    assert!(diff.len() < DIFF_LIMIT + 200);
    assert!(diff.lines().last().unwrap().contains("omitted"));
}

#[test]
fn gpg_sign_applies_to_commits_but_not_snapshots() {
    let project = Project::new();
    let repo = &project.repo;
    let home = project.temp.path();
    let signer = "#!/bin/sh\ncat >/dev/null\nprintf '\\n[GNUPG:] SIG_CREATED \\n' >&2\necho sealed";
    write_script(home, "signer", signer);
    write_script(home, "locked", "#!/bin/sh\ncat >/dev/null\nread passphrase");
    repo.set_config("commit.gpgSign", "yes").unwrap();
    let set_signing_program =
        |name| repo.set_config("gpg.program", home.join(name).to_str().unwrap());

    set_signing_program("locked").unwrap();
    let tree = project.create_snapshot("echo x >new").tree;
    let result = repo.commit_tree(&tree, &project.base, "Add");
    assert_matches!(result, Err(Error::Signing(_)));
    set_signing_program("signer").unwrap();
    let commit = repo.commit_tree(&tree, &project.base, "-Add").unwrap();
    let raw_commit = project.run_script(&format!("git cat-file commit {commit}"));
    assert!(raw_commit.contains("gpgsig sealed") && raw_commit.ends_with("\n\n-Add"));
}

#[test]
fn documents_and_concurrent_notes_are_stored() {
    let project = Project::new();
    let repo = &project.repo;
    let commits: Vec<CommitId> = (0..8)
        .map(|index| {
            let files = [
                ("spec.md", &*index.to_string()),
                ("plans/a,b.yaml", "tasks"),
            ];
            repo.commit_documents("refs/cantata/documents", &files)
                .unwrap()
        })
        .collect();
    let content =
        project.run_script("git show cantata/documents:spec.md cantata/documents:plans/a,b.yaml");
    assert_eq!(content, "7tasks");
    repo.add_note(&commits[0], "replaced").unwrap();
    std::thread::scope(|scope| {
        for commit in &commits {
            scope.spawn(move || repo.add_note(commit, commit.as_str()).unwrap());
        }
    });
    for commit in &commits {
        let note = project.run_script(&format!("git notes --ref cantata show {commit}"));
        assert_eq!(note, commit.as_str());
    }
}
