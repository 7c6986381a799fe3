//! Stacked pull requests, with a bare remote and a mock forge.

use crate::support::exit_code::*;
use crate::support::mock_forge::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

const FULL_STACK: &str = "a>trunk:a.txt b>a:b.txt c>b:c.txt";
const BRANCH_B: &str = "cantata-stack/feature/b";

fn create_project_with_forge(tasks: &str, agent: &str) -> (Project, MockForge) {
    let project = Project::new(tasks, agent, "true");
    let forge = MockForge::start(&project, |server| format!("{server}/me/app.git"));
    (project, forge)
}

fn create_pushed_stack() -> (Project, MockForge) {
    let (project, forge) = create_project_with_forge(THREE_TASK_CHAIN, WRITE_TASK_FILE);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    run_stack(&project, EXIT_SUCCESS, "--yes");
    assert_eq!(forge.format_open_pull_requests(), FULL_STACK);
    (project, forge)
}

#[track_caller]
fn run_stack(project: &Project, expected_code: i32, arguments: &str) -> CommandOutput {
    run_stack_with_env(project, &[("GITEA_TOKEN", TOKEN)], arguments)
        .assert_exit_code(expected_code)
}

fn list_remote_branches(project: &Project) -> String {
    project.run_git("ls-remote origin refs/heads/cantata-stack/*")
}

fn get_pull_request_body(forge: &MockForge, number: usize) -> String {
    forge.get_pull_request(number)["body"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn stack_previews_changes_and_is_idempotent() {
    let (project, forge) = create_project_with_forge(THREE_TASK_CHAIN, WRITE_TASK_FILE);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.write_file("shared.txt", "my edit\n");
    let get_checkout_state =
        || ["status --short", "branch -v", "tag"].map(|arguments| project.run_git(arguments));
    let initial_state = get_checkout_state();
    run_stack(&project, EXIT_FAILURE, "")
        .assert_output_contains("will push 3 branches")
        .assert_output_contains("--yes");
    let preview = run_stack(&project, EXIT_SUCCESS, "--dry-run --yes --json").parse_json();
    assert_eq!(preview["pull_requests"][2]["base"], BRANCH_B);
    assert_eq!(
        list_remote_branches(&project) + &forge.format_open_pull_requests(),
        ""
    );
    run_stack(&project, EXIT_SUCCESS, "--yes --draft").assert_output_contains("/pull/3");
    assert_eq!(
        (forge.format_open_pull_requests(), get_checkout_state()),
        (FULL_STACK.to_owned(), initial_state)
    );
    assert_eq!(forge.get_pull_request(1)["title"], "WIP: Do a");
    assert!(list_remote_branches(&project).contains(&project.run_git("rev-parse cantata/feature")));
    run_stack(&project, EXIT_SUCCESS, "").assert_output_contains("nothing to send");
    project.run_cantata(EXIT_SUCCESS, "accept");
    run_stack(&project, EXIT_SUCCESS, "").assert_output_contains("nothing to send");
    project.run_git("push -q origin trunk");
    run_stack(&project, EXIT_SUCCESS, "").assert_output_contains("/pull/3 already. Close it.");
}

#[test]
fn body_has_requirements_and_evidence_and_escapes_references() {
    let task = "[{id: a, description: 'Closes #7 for @alice <b>', requirements: [FR-001], \
                acceptance_criteria: [It is dark], files: [other.txt], gate: true}]";
    let (project, forge) = create_project_with_forge(task, WRITE_TASK_FILE);
    project.write_file(
        "feature.md",
        "# Dark\n\n- **FR-001**: The page has a dark mode.\n",
    );
    project.run_cantata(EXIT_WAITING, "run feature.plan.yaml --spec feature.md");
    run_stack(&project, EXIT_FAILURE, "--yes").assert_output_contains("no landed work");
    project.run_cantata(EXIT_SUCCESS, "approve a");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    run_stack(&project, EXIT_SUCCESS, "--yes");
    let body = get_pull_request_body(&forge, 1);
    for text in [
        "`FR-001`: The page has a dark mode.",
        "- It is dark",
        "`$SIDE/check` passed",
        "exactly the tree",
        "The user approved",
        "`a.txt` is outside",
    ] {
        assert!(body.contains(text), "no {text} in {body}");
    }
    let published_text = format!("{body}{}", forge.get_pull_request(1)["title"]);
    assert!(
        !published_text.contains("#7") && !published_text.contains("@alice"),
        "{published_text}"
    );
    let message = project.run_git("log -1 --format=%B origin/cantata-stack/feature/a");
    assert!(message.starts_with("Closes issue #7"), "{message}");
}

#[test]
fn stack_is_rebased_after_each_merge_method() {
    for merge_script in [
        SQUASH,
        "git merge -q --no-ff -m merged $HEAD",
        "git cherry-pick $HEAD",
    ] {
        let (project, forge) = create_pushed_stack();
        forge.edit_pull_request(2, |pull_request| {
            pull_request["body"] =
                format!("Mine\n{}", pull_request["body"].as_str().unwrap()).into()
        });
        push_as_other_user(
            &project,
            "trunk",
            "echo two > shared.txt; git commit -qam other",
        );
        run_stack(&project, EXIT_SUCCESS, "").assert_output_contains("nothing to send");
        forge.merge_pull_request(&project, 1, merge_script);
        run_stack(&project, EXIT_SUCCESS, "--yes");
        assert_eq!(
            forge.format_open_pull_requests(),
            "b>trunk:b.txt c>b:c.txt",
            "{merge_script}"
        );
        let body = get_pull_request_body(&forge, 2);
        assert_eq!(
            body.contains("its tree differs"),
            !merge_script.contains("--no-ff"),
            "{body}"
        );
        assert!(body.starts_with("Mine\n"));
        run_stack(&project, EXIT_SUCCESS, "").assert_output_contains("nothing to send");
        forge.merge_pull_request(&project, 2, SQUASH);
        run_stack(&project, EXIT_SUCCESS, "--yes");
        assert_eq!(
            forge.format_open_pull_requests(),
            "c>trunk:c.txt",
            "{merge_script}"
        );
    }
}

#[test]
fn tasks_editing_same_line_are_restacked_after_two_squashes() {
    let (project, forge) = create_project_with_forge(THREE_TASK_CHAIN, "echo $T > shared.txt");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    run_stack(&project, EXIT_SUCCESS, "--yes");
    forge.merge_pull_request(&project, 2, SQUASH);
    forge.merge_pull_request(&project, 1, SQUASH);
    forge.edit_pull_request(1, |pull_request| {
        pull_request["merged_at"] = "2030-01-02T00:00:00Z".into()
    });
    run_stack(&project, EXIT_SUCCESS, "--yes");
    assert_eq!(forge.format_open_pull_requests(), "c>trunk:shared.txt");
}

#[test]
fn work_merged_into_obsolete_base_gets_new_pull_request() {
    let (project, forge) = create_pushed_stack();
    forge.merge_pull_request(&project, 1, SQUASH);
    forge.merge_pull_request(&project, 2, "git merge -q --ff-only $HEAD");
    run_stack(&project, EXIT_SUCCESS, "--yes").assert_output_contains("trunk lacks this work");
    assert_eq!(forge.format_open_pull_requests(), "c>b:c.txt b>trunk:b.txt");
}

#[test]
fn foreign_commits_are_never_overwritten() {
    let (project, forge) = create_pushed_stack();
    push_as_other_user(
        &project,
        BRANCH_B,
        "echo mine > mine.txt; git add .; git commit -qm mine",
    );
    // A fetched commit must not be treated as one that cantata pushed.
    project.run_git("fetch -q");
    let foreign_ref = project.run_git(&format!("ls-remote origin {BRANCH_B}"));
    run_stack(&project, EXIT_SUCCESS, "--yes")
        .assert_output_contains(&format!("Someone else has pushed to {BRANCH_B}"));
    assert!(get_pull_request_body(&forge, 2).contains("has not been checked"));
    forge.merge_pull_request(&project, 1, SQUASH);
    run_stack(&project, EXIT_FAILURE, "--yes")
        .assert_output_contains("not updated")
        .assert_output_contains("Rebase its commits");
    assert_eq!(
        project.run_git(&format!("ls-remote origin {BRANCH_B}")),
        foreign_ref
    );
    assert_eq!(
        forge.format_open_pull_requests(),
        "b>trunk:a.txt,b.txt,mine.txt c>b:c.txt"
    );
    push_as_other_user(
        &project,
        BRANCH_B,
        "git rebase -q --onto origin/trunk HEAD~2",
    );
    run_stack(&project, EXIT_SUCCESS, "--yes");
    assert_eq!(
        forge.format_open_pull_requests(),
        "b>trunk:b.txt,mine.txt c>b:c.txt"
    );
}

#[test]
fn push_during_confirmation_prompt_is_preserved() {
    let (project, forge) = create_pushed_stack();
    forge.merge_pull_request(&project, 1, SQUASH);
    let mut session = PtySession::spawn_shell(
        &project,
        &format!("GITEA_TOKEN={TOKEN} exec cantata stack"),
        120,
        30,
    );
    session.wait_for_text("Go ahead?");
    push_as_other_user(&project, BRANCH_B, "git commit -q --allow-empty -m mine");
    let initial_branches = list_remote_branches(&project);
    session.send_keys("y\r").wait_for_text("stale info");
    assert_eq!(
        (session.wait_for_exit(), list_remote_branches(&project)),
        (Some(1), initial_branches)
    );
}

#[test]
fn foreign_branch_with_same_name_blocks_dependent_branches() {
    let (project, forge) = create_project_with_forge(THREE_TASK_CHAIN, WRITE_TASK_FILE);
    project.run_git(&format!("push -q origin trunk:refs/heads/{BRANCH_B}"));
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    run_stack(&project, EXIT_FAILURE, "--yes")
        .assert_output_contains("not updated")
        .assert_output_contains("held");
    assert_eq!(forge.format_open_pull_requests(), "a>trunk:a.txt");
}

#[test]
fn closed_pull_request_is_replaced_only_if_base_was_deleted() {
    let (project, forge) = create_pushed_stack();
    forge.edit_pull_request(2, |pull_request| pull_request["state"] = "closed".into());
    run_stack(&project, EXIT_FAILURE, "--yes")
        .assert_output_contains("closed without being merged");
    assert_eq!(forge.format_open_pull_requests(), "a>trunk:a.txt c>b:c.txt");
    forge.merge_pull_request(&project, 1, SQUASH);
    project.run_git("push -q origin :cantata-stack/feature/a");
    run_stack(&project, EXIT_SUCCESS, "--yes").assert_output_contains("is deleted");
    assert_eq!(forge.format_open_pull_requests(), "c>b:c.txt b>trunk:b.txt");
}

#[test]
fn restack_conflict_changes_no_branch() {
    let (project, forge) = create_pushed_stack();
    forge.merge_pull_request(&project, 1, SQUASH);
    push_as_other_user(
        &project,
        "trunk",
        "echo other > c.txt; git add .; git commit -qm other",
    );
    let initial_state = (
        list_remote_branches(&project),
        forge.format_open_pull_requests(),
    );
    run_stack(&project, EXIT_FAILURE, "--yes")
        .assert_output_contains("c conflicts with")
        .assert_output_contains("c.txt");
    assert_eq!(
        (
            list_remote_branches(&project),
            forge.format_open_pull_requests()
        ),
        initial_state
    );
}

#[test]
fn unrecorded_pull_requests_are_found_across_pages() {
    let (project, forge) = create_pushed_stack();
    let push_log_path = ".git/cantata/runs/feature/stack.json";
    let log_without_numbers = (1..=3).fold(project.read_file(push_log_path), |text, number| {
        text.replace(&format!("\"pull\":{number}"), "\"pull\":null")
    });
    assert_ne!(log_without_numbers, project.read_file(push_log_path));
    project.write_file(push_log_path, &log_without_numbers);
    run_stack(&project, EXIT_SUCCESS, "")
        .assert_output_contains("nothing to send")
        .assert_output_contains("/pull/1");
    forge.edit_pull_request(3, |pull_request| {
        pull_request["head"]["repo"]["id"] = 2.into()
    });
    run_stack(&project, EXIT_SUCCESS, "--yes").assert_output_contains("/pull/4");
}

#[test]
fn pre_push_hook_can_reject_and_has_no_terminal() {
    let (project, forge) = create_project_with_forge(THREE_TASK_CHAIN, WRITE_TASK_FILE);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let hook = "if (: </dev/tty) 2>/dev/null; then set_flag terminal; fi\n\
                is_flag_set allowed || { echo not on $(git ls-files '*.txt'); exit 1; }";
    project.write_script(&project.repo.join(".git/hooks/pre-push"), hook);
    let mut session = PtySession::spawn_shell(
        &project,
        &format!("GITEA_TOKEN={TOKEN} exec cantata stack -y"),
        120,
        30,
    );
    session.wait_for_text("not on shared.txt");
    assert_eq!(
        (session.wait_for_exit(), list_remote_branches(&project)),
        (Some(1), String::new())
    );
    assert!(!project.side_directory.join("terminal").exists());
    project.set_flag("allowed");
    run_stack(&project, EXIT_SUCCESS, "--yes");
    assert_eq!(forge.format_open_pull_requests(), FULL_STACK);
}

#[test]
fn unpushed_user_commits_are_reported_and_not_published() {
    let (project, forge) = create_project_with_forge(THREE_TASK_CHAIN, WRITE_TASK_FILE);
    project.write_file("private.txt", "mine\n");
    project.commit_all_changes();
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    run_stack(&project, EXIT_SUCCESS, "--yes")
        .assert_output_contains("1 commit that origin/trunk lacks");
    assert_eq!(forge.format_open_pull_requests(), FULL_STACK);
    assert!(get_pull_request_body(&forge, 1).contains("its tree differs"));
}

#[test]
fn rejected_task_is_removed_from_stack() {
    let (project, forge) = create_project_with_forge(TWO_TASKS, WRITE_TASK_FILE);
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 1");
    run_stack(&project, EXIT_SUCCESS, "--yes");
    project.run_cantata(EXIT_SUCCESS, "reject --task a");
    project.wait_for_states("cancelled landed");
    run_stack(&project, EXIT_SUCCESS, "--yes")
        .assert_output_contains("no longer has the work of cantata-stack/feature/a");
    assert_eq!(
        forge.format_open_pull_requests(),
        "a>trunk:a.txt b>trunk:b.txt"
    );
}

#[test]
fn interleaved_phases_get_one_pull_request_each() {
    let plan = "[{id: a, description: x}, {id: b, description: x, dependencies: [a]}, {id: c, description: x}]\n\
                phases: [{id: one, name: One, tasks: [a, c]}, {id: two, name: Two, tasks: [b]}]";
    let (project, forge) = create_project_with_forge(
        plan,
        &format!("[ $T != c ] || wait_for_flag go; {WRITE_TASK_FILE}"),
    );
    project.start_detached_run();
    project.wait_for_states("landed landed working");
    project.set_flag("go");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    run_stack(&project, EXIT_SUCCESS, "--yes --by phase");
    assert_eq!(
        forge.format_open_pull_requests(),
        "one>trunk:a.txt,c.txt two>one:b.txt"
    );
    run_stack(&project, EXIT_SUCCESS, "").assert_output_contains("nothing to send");
    run_stack(&project, EXIT_FAILURE, "--yes --by task")
        .assert_output_contains("grouped the other way");
}

#[test]
fn unapproved_phase_is_not_pushed() {
    let plan = "[{id: a, description: x}]\nphases: [{id: one, name: One, tasks: [a], gate: true}]";
    let (project, forge) = create_project_with_forge(plan, WRITE_TASK_FILE);
    project.run_plan_with_expected_code(EXIT_WAITING);
    run_stack(&project, EXIT_FAILURE, "--yes").assert_output_contains("closed gate");
    assert_eq!(list_remote_branches(&project), "");
    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    run_stack(&project, EXIT_SUCCESS, "--yes");
    assert_eq!(forge.format_open_pull_requests(), "a>trunk:a.txt");
    assert!(get_pull_request_body(&forge, 1).contains("The user approved"));
}

#[test]
fn agent_cannot_push_stack() {
    let push_command = format!("GITEA_TOKEN={TOKEN} \"$CANTATA\" stack --yes 2> \"$SIDE/stderr\"");
    let (project, _forge) = create_project_with_forge(
        TWO_TASK_CHAIN,
        &format!("[ $T = a ] || {push_command}; {WRITE_TASK_FILE}"),
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert!(
        project
            .read_side_file("stderr")
            .contains("may not push a stack"),
        "{}",
        project.read_side_file("stderr")
    );
    assert_eq!(list_remote_branches(&project), "");
}

#[test]
fn stack_errors_include_hints() {
    let (project, _forge) = create_project_with_forge(ONE_TASK, WRITE_TASK_FILE);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    run_stack_with_env(&project, &[], "")
        .assert_exit_code(EXIT_ERROR)
        .assert_output_contains("GITEA_TOKEN is not set");
    let invalid_token_output = run_stack_with_env(&project, &[("GITEA_TOKEN", "wrong")], "");
    invalid_token_output
        .assert_exit_code(EXIT_ERROR)
        .assert_output_contains("401")
        .assert_output_contains("GITEA_TOKEN set to");
    run_stack(&project, EXIT_ERROR, "--base absent").assert_output_contains("no branch absent");
    run_stack(&project, EXIT_ERROR, "--base trunk:refs/heads/x")
        .assert_output_contains("no branch");
    run_stack(&project, EXIT_ERROR, "--remote other")
        .assert_output_contains("no remote named other");
    run_stack(&project, EXIT_ERROR, "--by phase").assert_output_contains("no phases");
    project.run_git("remote add local ../side/app.git");
    run_stack(&project, EXIT_ERROR, "--remote local").assert_output_contains("GitHub or Gitea");
}

#[test]
fn tui_previews_confirms_and_shows_pull_request_urls() {
    let (project, forge) = create_project_with_forge(THREE_TASK_CHAIN, WRITE_TASK_FILE);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let tui = PtySession::spawn_shell(
        &project,
        &format!("GITEA_TOKEN={TOKEN} exec cantata"),
        100,
        30,
    );
    tui.wait_for_text("A accept")
        .send_keys("P")
        .wait_for_text("will push 3 branches");
    assert_eq!(list_remote_branches(&project), "");
    tui.send_keys("y").wait_for_text("/pull/3");
    assert_eq!(forge.format_open_pull_requests(), FULL_STACK);
}

#[test]
fn secrets_are_redacted_in_truncated_titles_and_bodies() {
    let key = "zq7-made-up-key-1234";
    let password = "zq8-made-up-password-5678";
    let place_secret_at_limit =
        |secret: &str, limit: usize| format!("{}{secret} and more", "x".repeat(limit - 10));
    let tasks = serde_json::json!([
        {
            "id": "a", "name": format!("Use {key} and {password}"),
            "description": format!("Log in with {password}"),
            "acceptance_criteria": [format!("{key} works"), place_secret_at_limit(password, 1000)],
        },
        {"id": "b", "name": place_secret_at_limit(key, 200), "description": place_secret_at_limit(key, 8000)},
        {"id": "c", "description": place_secret_at_limit(password, 72)},
    ]);
    let (project, forge) = create_project_with_forge(&tasks.to_string(), WRITE_TASK_FILE);
    project.write_file(".env", &format!("DB_PASSWORD={password}\n"));
    project.write_config("copy = ['.env']");
    project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 1");
    let variables = [("GITEA_TOKEN", TOKEN), ("SERVICE_KEY", key)];
    run_stack_with_env(&project, &variables, "--yes").assert_exit_code(EXIT_SUCCESS);
    assert_eq!(
        forge.get_pull_request(1)["title"],
        "Use [secret SERVICE_KEY] and [secret DB_PASSWORD]"
    );
    assert!(get_pull_request_body(&forge, 1).contains(r"Log in with \[secret DB_PASSWORD]"));
    for number in 1..=3 {
        let published_text = format!(
            "{} {}",
            forge.get_pull_request(number)["title"],
            get_pull_request_body(&forge, number)
        );
        assert!(!published_text.contains("zq"), "{published_text}");
    }
    let commits = project.run_git("log cantata/feature");
    assert!(!commits.contains("zq8"), "{commits}");
}
