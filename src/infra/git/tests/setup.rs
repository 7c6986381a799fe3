//! Which setup commands run again after a change.

use super::*;

/// Runs the stale entries of `scripts` as the engine does, and returns their indexes.
fn run_stale_commands(project: &Project, worktree: &Worktree, scripts: &[&str]) -> Vec<usize> {
    let commands: Vec<String> = scripts.iter().map(|script| script.to_string()).collect();
    if !worktree.needs_setup(&commands).unwrap() {
        return Vec::new();
    }
    let indexes = worktree.count_current_setup_commands().unwrap()..scripts.len();
    for script in &scripts[indexes.clone()] {
        worktree.begin_setup().unwrap();
        project.run_script_in(worktree.get_path(), script);
    }
    worktree.record_setup_success(&commands).unwrap();
    indexes.collect()
}

/// Runs `edit` in the worktree, and checks out the result as the check step does.
fn apply_edit(project: &Project, worktree: &Worktree, edit: &str) {
    project.run_script_in(worktree.get_path(), edit);
    let snapshot = worktree.save_snapshot(&project.base, WORK_PREFIX).unwrap();
    project.checkout_commit(worktree, &snapshot.commit, &create_empty_rules());
}

const INSTALL_SCRIPT: &str = "mkdir -p node_modules/m; echo 1 >node_modules/m/index";

#[test]
#[cfg(target_os = "linux")]
fn setup_reruns_from_first_affected_command() {
    let mut project = Project::new();
    project.advance_base(
        "mkdir docs; touch docs/guide; echo 'test ! -e extra/flag || touch out/flag' >build.sh",
    );
    let scripts = [INSTALL_SCRIPT, "test -d out || cp -r src out; sh build.sh"];
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    assert_eq!(run_stale_commands(&project, &worktree, &scripts), [0, 1]);
    for (edit, expected_indexes, expected_output) in [
        ("echo x >a.txt; touch new docs/new", &[][..], "out/b.txt:b"),
        ("echo 2 >src/b.txt", &[1], "out/b.txt:2"),
        ("echo c >src/c", &[1], "out/b.txt:2\nout/c:c"),
        ("rm src/c", &[1], "out/b.txt:2"),
        ("mkdir extra; touch extra/flag", &[1], "out/b.txt:2"),
        ("echo edited >out/b.txt", &[1], "out/b.txt:2"),
        ("touch out/report node_modules/.vite", &[], "out/b.txt:2"),
        ("echo 22 >node_modules/m/index", &[0, 1], "out/b.txt:2"),
        ("touch node_modules/undeclared", &[0, 1], "out/b.txt:2"),
        ("echo {} >package.json", &[0, 1], "out/b.txt:2"),
    ] {
        apply_edit(&project, &worktree, edit);
        let indexes = run_stale_commands(&project, &worktree, &scripts);
        assert_eq!(indexes, expected_indexes, "{edit}");
        let output = project.run_script_in(worktree.get_path(), "grep . out/* /dev/null");
        assert_eq!(output, expected_output, "{edit}");
    }
    assert!(!worktree.get_path().join("node_modules/undeclared").exists());
}

#[test]
fn unmonitored_command_reruns_unless_install_only() {
    for (command, manifest, expected) in [
        ("npm ci", "{}", false),
        ("npm ci", r#"{"scripts": {"prepare": "tsc"}}"#, true),
        ("make generate", "{}", true),
    ] {
        let mut project = Project::new();
        project.advance_base(&format!("echo '{manifest}' >package.json"));
        let worktree = project.acquire_worktree("task", &create_empty_rules());
        let commands = [command.to_owned()];
        worktree.begin_setup().unwrap();
        worktree.create_sync_source().unwrap();
        worktree.record_setup_success(&commands).unwrap();
        apply_edit(&project, &worktree, "echo x >a.txt");
        let actual = worktree.needs_setup(&commands).unwrap();
        assert_eq!(actual, expected, "{command} with {manifest}");
    }
}

#[test]
fn setup_change_to_tracked_file_is_reapplied_once() {
    let mut project = Project::new();
    project.advance_base("echo 1 >app.lock");
    let scripts = ["echo 2 >app.lock", "echo patch >>src/b.txt"];
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    run_stale_commands(&project, &worktree, &scripts);
    apply_edit(&project, &worktree, "true");
    assert_eq!(run_stale_commands(&project, &worktree, &scripts), [1]);
    assert_eq!(read_file(worktree.get_path(), "src/b.txt"), "b\npatch\n");
    assert_eq!(project.save_and_format_changes(&worktree), "");
}

#[test]
fn stale_output_deletion_preserves_tracked_files() {
    let project = Project::new();
    let scripts = ["mkdir -p generated; cp a.txt generated/a.log"];
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    run_stale_commands(&project, &worktree, &scripts);
    apply_edit(&project, &worktree, "echo 2 >a.txt; touch generated/work");
    assert_eq!(run_stale_commands(&project, &worktree, &scripts), [0]);
    assert_eq!(
        project.save_and_format_changes(&worktree),
        "M a.txt, A generated/work"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn editable_install_reruns_only_for_new_package() {
    let project = Project::new();
    let commands = ["pip install -e .".to_owned()];
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    worktree.begin_setup().unwrap();
    project.run_script_in(worktree.get_path(), "ls -R");
    worktree.record_setup_success(&commands).unwrap();
    apply_edit(&project, &worktree, "touch src/module.py");
    assert!(!worktree.needs_setup(&commands).unwrap());
    apply_edit(
        &project,
        &worktree,
        "mkdir src/new; touch src/new/__init__.py",
    );
    assert!(worktree.needs_setup(&commands).unwrap());
}

#[test]
fn setup_change_counts_as_edit_only_in_changed_file() {
    let project = Project::new();
    let worktree = project.acquire_worktree("task", &create_empty_rules());
    apply_edit(&project, &worktree, "echo by-hand >a.txt");
    run_stale_commands(
        &project,
        &worktree,
        &["echo generated | tee a.txt >src/b.txt"],
    );
    worktree.mark_setup_changes_as_edits(&project.base).unwrap();
    let expected = project.create_snapshot("echo generated >a.txt").tree;
    assert_eq!(
        worktree.collect_tracked_edits(false).unwrap(),
        Some(expected)
    );
}
