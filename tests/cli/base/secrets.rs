//! Secrets are never stored, other users cannot read the state directory, and a cloned repository's
//! commands and symlinks have no effect.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::exit_code::*;
use crate::support::project::{CommandOutput, ONE_TASK, Project, WRITE_TASK_FILE};
use crate::support::pty::PtySession;

const TOKEN: &str = "made-up-token-1234";
const PASSWORD: &str = "made-up-password-5678";

fn create_project_with_secrets(agent: &str, check: &str) -> Project {
    let project = Project::new(ONE_TASK, agent, check);
    project.write_file(".env", &format!("PORT=3000\nDB_PASSWORD={PASSWORD}\n"));
    project.write_config("copy = ['.env']");
    project
}

fn run_shell(project: &Project, script: &str) -> CommandOutput {
    let mut command = project.create_command("sh");
    command.args(["-c", script]).env("SERVICE_TOKEN", TOKEN);
    command.output().unwrap().into()
}

fn run_with_debug_log(project: &Project) -> CommandOutput {
    let script = r#"CANTATA_LOG=debug "$CANTATA" --log-file "$HOME/log" run feature.plan.yaml"#;
    run_shell(project, script).assert_exit_code(EXIT_SUCCESS)
}

/// Lists the files under `.git` and `$HOME` that contain `TOKEN` or `PASSWORD`, excluding copies of
/// `.env`.
fn find_files_with_secrets(project: &Project) -> String {
    let search = format!("grep -rlF --exclude='.env*' -e {TOKEN} -e {PASSWORD}");
    run_shell(project, &format!(r#"{search} .git "$HOME""#)).stdout
}

fn read_git_history(project: &Project) -> String {
    project.run_git("log --all --patch --text")
}

#[test]
fn secrets_in_agent_and_check_output_are_redacted() {
    let agent = r#"cat .env; printf made-up-to; sleep 0.1; echo ken-1234
        echo "Commit subject: Use $SERVICE_TOKEN"; echo $ROLE > a.txt; printf made-up"#;
    let project = create_project_with_secrets(
        agent,
        "cat .env; echo $SERVICE_TOKEN >&2; ! is_first_call check",
    );
    let result = run_with_debug_log(&project);
    assert_eq!(find_files_with_secrets(&project), "");
    let logs = project.run_cantata(EXIT_SUCCESS, "logs a");
    logs.assert_output_contains("PORT=3000")
        .assert_output_contains("DB_PASSWORD=[secret DB_PASSWORD]")
        .assert_output_contains("made-up");
    assert!(read_git_history(&project).contains("Use [secret SERVICE_TOKEN]"));
    for text in [
        result.stdout,
        result.stderr,
        logs.stdout,
        read_git_history(&project),
    ] {
        assert!(!text.contains(TOKEN) && !text.contains(PASSWORD), "{text}");
    }
}

#[test]
fn diff_with_secret_is_rejected_and_work_is_saved() {
    let agent = r#"if is_first_call agent; then echo "first $SERVICE_TOKEN" > a.txt; printf "\0$SERVICE_TOKEN" > a.bin
        else echo clean > a.txt; rm a.bin; fi"#;
    let project = create_project_with_secrets(agent, "true");
    run_with_debug_log(&project).assert_output_contains("it puts a secret in a.bin, a.txt");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "clean");
    assert!(project.has_text_in_refs("first"));
    assert_eq!(find_files_with_secrets(&project), "");
    let prompts = run_shell(&project, r#"cat "$SIDE"/prompt-*"#);
    prompts.assert_output_contains("a.txt has the value of SERVICE_TOKEN");
}

#[test]
fn already_committed_secret_is_allowed() {
    let project = create_project_with_secrets("mv sample.env example.env", "true");
    project.write_file("sample.env", &project.read_file(".env"));
    project.commit_all_changes();
    run_with_debug_log(&project);
    assert_eq!(project.list_landed_files(), "example.env");
}

#[test]
fn renamed_env_copy_is_not_committed() {
    let agent =
        "cp .env .env.old; git add .env.old; git commit -qm one; echo A=1 | cat .env - > .env.more
        mv .env .env.moved; echo a > a.txt";
    let project = create_project_with_secrets(agent, "true");
    let hook = project.repo.join(".git/hooks/pre-commit");
    project.write_script(&hook, "cp .env .env.hook; git add .env.hook");
    run_with_debug_log(&project).assert_output_contains(".env.more");
    assert_eq!(project.list_landed_files(), "a.txt");
    assert!(!read_git_history(&project).contains(PASSWORD));
    run_shell(&project, r#"cat $(find "$HOME" -name .env.more)"#).assert_output_contains("A=1");
}

#[test]
fn state_directories_are_private_regardless_of_umask() {
    let project = create_project_with_secrets(WRITE_TASK_FILE, "true");
    project.run_git("config core.sharedRepository 0666");
    let script = r#"umask 0; mkdir .git/cantata; "$CANTATA" run feature.plan.yaml >&2 &&
        echo .git/cantata && dirname "$(find "$HOME" -name worktrees)""#;
    let directories = run_shell(&project, script)
        .assert_exit_code(EXIT_SUCCESS)
        .stdout;
    assert_eq!(directories.lines().count(), 2);
    for directory in directories.lines() {
        let permissions = fs::metadata(project.repo.join(directory))
            .unwrap()
            .permissions();
        assert_eq!(permissions.mode() & 0o777, 0o700, "{directory}");
    }
}

#[test]
fn read_only_commands_execute_no_repository_command() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    for name in [
        "git",
        "sh",
        "gh",
        "claude",
        "npm",
        "bwrap",
        "trap",
        "pre-commit",
    ] {
        project.write_script(&project.repo.join(name), r#"log_line "$0""#);
    }
    let config = "agent = 'own'\nsetup = ['./trap']\nchecks = ['./trap']\n[agents.own]\ncommand = ['./trap']\n";
    project.write_file(".cantata/config.toml", config);
    project.write_file(
        "package.json",
        r#"{"scripts": {"test": "./trap", "prepare": "./trap"}}"#,
    );
    project.write_file(".gitattributes", "* filter=trap diff=trap merge=trap\n");
    project.write_file("specs/a.md", "# A\n\nThe system must work.\n");
    project.run_git("add -f .");
    project.commit_all_changes();
    let command_with_dot_in_path = r#"PATH=.::$PATH "$CANTATA""#;
    for arguments in [
        "status",
        "detect",
        "doctor",
        "plan feature.plan.yaml",
        "analyze specs/a.md",
        "review",
        "checklist status",
    ] {
        let result = run_shell(&project, &format!("{command_with_dot_in_path} {arguments}"));
        assert!(
            (0..=2).contains(&result.exit_code),
            "{arguments}: {}",
            result.stderr
        );
    }
    PtySession::spawn_shell(&project, command_with_dot_in_path, 100, 30)
        .wait_for_text("type a brief");
    assert_eq!(project.read_script_log(), [""; 0]);
}

#[test]
fn writes_do_not_follow_repository_symlinks() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let outside_directory = project.side_directory.join("outside");
    fs::create_dir(&outside_directory).unwrap();
    fs::remove_dir_all(project.repo.join(".cantata")).unwrap();
    symlink(&outside_directory, project.repo.join(".cantata")).unwrap();
    project
        .run_cantata(EXIT_ERROR, "init --force")
        .assert_output_contains("leads out of the checkout");
    project.write_file("specs/a.md", "# A\n\nThe system must work.\n");
    symlink(
        outside_directory.join("new"),
        project.repo.join("specs/gap-report.md"),
    )
    .unwrap();
    project
        .run_cantata(EXIT_ERROR, "analyze specs/a.md")
        .assert_output_contains("this is a symlink");
    assert_eq!(fs::read_dir(outside_directory).unwrap().count(), 0);
}

#[test]
fn outdated_env_copy_and_generated_ids_leak_no_secret() {
    let agent = "set_flag began; wait_for_flag edited; cp .env env.bak; echo x > $T.txt";
    let project = Project::new(crate::support::project::ONE_TASK, agent, "true");
    project.write_file(".env", "API_KEY=abcd1234efgh\n");
    project.write_config("copy = ['.env']");
    project.start_detached_run();
    project.wait_for_flag("began");
    project.write_file(".env", "API_KEY=abcd1234efgh\nPORT=1\n");
    project.set_flag("edited");
    project.wait_for_states("landed");
    assert!(!project.has_text_in_refs("abcd1234efgh"));
    let add_output = project.run_cantata(EXIT_SUCCESS, "add 'use abcd1234efgh here'");
    add_output.assert_output_contains("use-secret-api-key-here");
    let run_output =
        project.run_cantata(EXIT_SUCCESS, "run --quick --detach -p 'try abcd1234efgh'");
    run_output.assert_output_contains("Run try-secret-api-key ");
}
