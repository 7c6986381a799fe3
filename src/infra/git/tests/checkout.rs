//! After `checkout_tree`, tracked files are byte-identical to a fresh checkout.

use super::*;
use crate::infra::git::files::get_stamp;

/// The permissions, checksum and name of every tracked file in `directory`.
fn describe_files(project: &Project, directory: &Path) -> String {
    let script = "for name in $(git ls-files); do ls -ld $name | cut -c-10; cksum $name; done";
    project.run_script_in(directory, script)
}

/// The description of `commit` in a new worktree that git creates.
fn describe_fresh_checkout(project: &Project, commit: &CommitId) -> String {
    project.run_script(&format!("git worktree add -q --detach ../fresh {commit}"));
    let description = describe_files(project, &project.temp.path().join("fresh"));
    project.run_script("git worktree remove --force ../fresh");
    description
}

#[test]
fn checkout_tree_matches_fresh_checkout() {
    let mut project = Project::new();
    project.advance_base(
        r"git config filter.case.clean 'tr a-z A-Z'; git config filter.case.smudge 'tr A-Z a-z'
        printf '%s\n' '*.auto text=auto' '*.bat eol=crlf' '*.id ident' '*.up filter=case' \
            '*.ps1 working-tree-encoding=UTF-16LE eol=crlf' >.gitattributes
        echo one >old.up; echo one >old.auto",
    );
    for edit in [
        r"printf 'a\r\n' >new.auto",
        r"printf 'one\r\n' >old.auto",
        "echo a >new.bat",
        "echo '$Id$' >new.id",
        r"printf 'a\0\n\0' >new.ps1",
        "echo ONE >old.up",
        "echo 'a.txt eol=crlf' >>.gitattributes",
        "echo '* eol=crlf' >src/.gitattributes",
        ": >.gitattributes",
        "chmod 600 a.txt; chmod 700 old.auto",
        "git update-index --assume-unchanged old.up; echo TWO >old.up",
    ] {
        let worktree = project.acquire_worktree("task", &create_empty_rules());
        let root = worktree.get_path();
        let expected = describe_fresh_checkout(&project, &project.base);
        assert_eq!(describe_files(&project, root), expected, "before {edit}");
        let unrelated_stamp = get_stamp(&root.join(".gitignore"));
        project.run_script_in(root, edit);
        let snapshot = worktree.save_snapshot(&project.base, WORK_PREFIX).unwrap();
        project.checkout_commit(
            &worktree.with_scan_cache(),
            &snapshot.commit,
            &create_empty_rules(),
        );
        let expected = describe_fresh_checkout(&project, &snapshot.commit);
        assert_eq!(describe_files(&project, root), expected, "{edit}");
        assert_eq!(
            get_stamp(&root.join(".gitignore")),
            unrelated_stamp,
            "{edit}"
        );
        assert_eq!(
            worktree.collect_tracked_edits(false).unwrap(),
            None,
            "{edit}"
        );
    }
}

#[test]
fn changed_conversion_setting_applies_to_reused_worktree() {
    let project = Project::new();
    project.create_snapshot("true");
    project.run_script("git config core.autocrlf true");
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    assert_eq!(read_file(worktree.get_path(), "src/b.txt"), "b\r\n");
    assert_eq!(project.save_and_format_changes(&worktree), "");
}

#[test]
fn checkout_tree_skips_matching_file() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    write_file(worktree.get_path(), "a.txt", "edited\n");
    let expected = get_stamp(&worktree.get_path().join("a.txt"));
    let snapshot = worktree.save_snapshot(&project.base, WORK_PREFIX).unwrap();
    project.checkout_commit(&worktree, &snapshot.commit, &create_empty_rules());
    assert_eq!(get_stamp(&worktree.get_path().join("a.txt")), expected);
}

#[test]
fn edit_after_last_scan_is_saved_before_rewrite() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    project.save_and_format_changes(&worktree);
    write_file(worktree.get_path(), "a.txt", "late edit");
    project.checkout_commit(
        &worktree.with_scan_cache(),
        &project.base,
        &create_empty_rules(),
    );
    let (reference, _) = &project.list_rescue_refs()[0];
    assert_eq!(
        project.run_script(&format!("git show {reference}:a.txt")),
        "late edit"
    );
}

#[test]
fn check_edit_normalized_by_conversion_is_reverted() {
    let mut project = Project::new();
    project.advance_base("echo '* text=auto' >.gitattributes");
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    write_file(worktree.get_path(), "src/b.txt", "b\r\n");
    assert_eq!(worktree.collect_tracked_edits(false).unwrap(), None);
    assert_eq!(read_file(worktree.get_path(), "src/b.txt"), "b\n");
}
