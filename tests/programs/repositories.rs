//! Repositories that need git-lfs, git-crypt, ssh-keygen or a newer git, in the real sandbox.

use std::fs;

use crate::support::exit_code::*;
use crate::support::project::{CommandOutput, ONE_TASK, Project, TWO_TASK_CHAIN, assert_run_lands};

/// Runs the git commands that agents commonly use, and fails if they print any warning or error.
const GIT_COMMANDS_SCRIPT: &str = r#"set -e
output=$({ git log trunk >/dev/null && git branch --list >/dev/null && git status >/dev/null &&
    echo $T > $T.txt && git add -A && git commit -qnm own; } 2>&1)
echo "$output"; test -z "$output""#;

fn create_sandboxed_project(tasks: &str, agent: &str, check: &str) -> Project {
    let project = Project::new(tasks, "", check);
    project.write_script(&project.side_directory.join("agent"), agent);
    project.write_file("../home/.config/cantata/config.toml", "");
    project
}

#[test]
fn git_works_in_sandbox_with_each_ref_and_object_format() {
    for format in ["", "--ref-format=reftable", "--object-format=sha256"] {
        let agent = format!("{GIT_COMMANDS_SCRIPT}\necho two > shared.txt; ! git stash");
        let project = create_sandboxed_project(ONE_TASK, &agent, "git rev-parse trunk");
        fs::remove_dir_all(project.repo.join(".git")).unwrap();
        project.run_git(&format!("init -q -b trunk {format}"));
        project.run_git("config user.name Tester");
        project.run_git("config user.email tester@example.invalid");
        project.run_git("config core.splitIndex true");
        project.commit_all_changes();
        let hook =
            "set -e; git stash -q; git stash pop -q --index; echo 1 > hooked; git add hooked";
        project.write_script(&project.repo.join(".git/hooks/pre-commit"), hook);
        assert_run_lands(&project);
        assert_eq!(project.read_file("shared.txt"), "two\n");
        assert_eq!(project.read_file("hooked"), "1\n");
    }
}

#[test]
fn branches_stay_visible_when_refs_are_packed_during_turn() {
    let agent = format!("set_flag begun; wait_for_flag packed\n{GIT_COMMANDS_SCRIPT}");
    let project = create_sandboxed_project(ONE_TASK, &agent, "true");
    let config = format!("[sandbox]\nwritable = [{:?}]\n", project.side_directory);
    project.write_user_file("config.toml", &config);
    project.start_detached_run();
    project.wait_for_flag("begun");
    project.run_git("gc -q");
    project.set_flag("packed");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.get_task("a")["attempts"], 1);
}

#[test]
fn lfs_files_are_smudged_in_worktrees_and_pointers_in_commits() {
    let agent = format!(
        "set -e; rm old.bin; git checkout -q old.bin; cat *.bin > new; mv new $T.bin\n{GIT_COMMANDS_SCRIPT}"
    );
    let project = create_sandboxed_project(TWO_TASK_CHAIN, &agent, "! grep git-lfs *.bin");
    project.run_git("lfs install");
    project.run_git("lfs track *.bin");
    project.write_file("old.bin", "large\n");
    project.commit_all_changes();
    assert_run_lands(&project);
    assert_eq!(project.read_file("b.bin"), "large\nlarge\n");
    assert!(project.run_git("show HEAD:b.bin").contains("oid sha256:"));
    project.run_git("lfs fsck");
}

#[test]
fn git_crypt_files_are_decrypted_in_worktrees_and_encrypted_in_commits() {
    let agent = format!("cp old.secret new.secret\n{GIT_COMMANDS_SCRIPT}");
    let project = create_sandboxed_project(ONE_TASK, &agent, "grep plain old.secret");
    project.run_git("crypt init");
    project.write_file(".gitattributes", "*.secret filter=git-crypt\n");
    project.write_file("old.secret", "plain\n");
    project.commit_all_changes();
    assert_run_lands(&project);
    assert_eq!(project.read_file("new.secret"), "plain\n");
    assert!(project.run_git("show HEAD:new.secret").contains("GITCRYPT"));
}

#[test]
fn signing_failure_is_reported_and_retry_lands() {
    let project = create_sandboxed_project(ONE_TASK, GIT_COMMANDS_SCRIPT, "true");
    let run_keygen = |arguments: &[&str]| {
        let mut command = project.create_command("ssh-keygen");
        command
            .args(["-q", "-f"])
            .arg(project.side_directory.join("key"));
        CommandOutput::from(command.args(arguments).output().unwrap())
            .assert_exit_code(EXIT_SUCCESS);
    };
    run_keygen(&["-t", "ed25519", "-N", "some words"]);
    project.run_git("config gpg.format ssh");
    project.run_git(&format!(
        "config user.signingKey {:?}",
        project.side_directory.join("key")
    ));
    project.run_git("config commit.gpgSign true");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("sign");
    assert_eq!(project.read_saved_file("a", "a.txt"), "a");
    run_keygen(&["-p", "-P", "some words", "-N", ""]);
    project.run_cantata(EXIT_SUCCESS, "retry a");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    let commit = project.run_git("cat-file commit cantata/feature");
    assert!(commit.contains("SSH SIGNATURE"), "{commit}");
}

#[test]
fn agent_commit_is_saved_after_checkout_of_other_commit() {
    let agent = "set -e; echo precious > first.txt; git add -A; git commit -qm own
        if git checkout -q trunk; then exit 1; fi
        git checkout -q --detach trunk; echo a > a.txt";
    let project = create_sandboxed_project(ONE_TASK, agent, "true");
    assert_run_lands(&project);
    assert!(project.has_text_in_refs("precious"));
}

#[test]
fn lfs_file_over_size_limit_lands() {
    let agent = "dd if=/dev/null of=model.bin bs=1 seek=100000001";
    let project =
        create_sandboxed_project(ONE_TASK, agent, "test $(wc -c < model.bin) = 100000001");
    project.run_git("lfs install");
    project.run_git("lfs track *.bin");
    project.commit_all_changes();
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let pointer = project.run_git("show cantata/feature:model.bin");
    assert!(pointer.ends_with("size 100000001"), "{pointer}");
}

#[test]
fn npm_prepare_output_is_rebuilt_and_plain_install_is_not() {
    let format_manifest = |scripts: &str| {
        format!(r#"{{"name": "app", "version": "1.0.0", "scripts": {{{scripts}}}}}"#)
    };
    let agent = "echo $T > src/main.js; touch $T.js src/$T.js";
    let prepare_script = r#""prepare": "mkdir -p build && cp src/*.js build""#;
    for (scripts, check, is_rerun) in [
        ("", "true", false),
        (prepare_script, "cmp src/main.js build/main.js", true),
    ] {
        let project = create_sandboxed_project(TWO_TASK_CHAIN, agent, check);
        project.write_file("package.json", &format_manifest(scripts));
        project.write_file("src/main.js", "");
        project.commit_all_changes();
        project.write_config(
            "setup = ['npm install --offline --no-package-lock && echo ran >> $SIDE/installs']",
        );
        let config = format!("[sandbox]\nwritable = [{:?}]\n", project.side_directory);
        project.write_user_file("config.toml", &config);
        project.run_plan_with_expected_code(EXIT_SUCCESS);
        // The seed installs once, and the final check may have done so too.
        let install_count = project.read_side_file("installs").lines().count();
        assert_eq!(install_count > 2, is_rerun, "{install_count}");
    }
}
