//! Either all files of a task land, or the task is escalated to the inbox with a list of the
//! omitted files.

use std::fs;

use crate::engine::supervision;
use crate::support::exit_code::*;
use crate::support::project::*;

/// Defines `edit PATH`, which writes `PATH` and reports that as a call of Claude Code's edit tool.
const EDIT_TOOL: &str = r#"edit() {
    mkdir -p "$(dirname "$1")"; echo written > "$1"
    send_line '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"c","name":"Write","input":{"file_path":"'"$PWD/$1"'","content":"written"}}]}}'
    send_tool_result false
}"#;

const COMMIT_IN_SUBMODULE: &str = "git -c user.name=A -c user.email=a@example.invalid commit -qam";

fn create_plan_with_files(files: &str) -> String {
    format!("[{{id: a, description: Do a, files: {files}}}]")
}

/// Returns the id of the failure item, and its evidence lines, one for each omitted file.
#[track_caller]
fn get_omissions(project: &Project) -> (String, Vec<String>) {
    let id = project.get_inbox_item_id("failure");
    let inbox = project
        .run_cantata(EXIT_SUCCESS, "inbox --json")
        .parse_json();
    let evidence = inbox["inbox"][0]["evidence"].as_str().unwrap();
    (id, evidence.lines().map(str::to_owned).collect())
}

#[track_caller]
fn get_omitted_paths(project: &Project) -> Vec<String> {
    let lines = get_omissions(project).1.into_iter();
    lines
        .map(|line| line.split_once(": ").unwrap().0.to_owned())
        .collect()
}

#[track_caller]
fn read_backup(line: &str) -> Vec<u8> {
    fs::read(line.split_once("is kept at ").unwrap().1).unwrap()
}

fn resolve_item_and_resume(project: &Project, subcommand: &str, arguments: &str) {
    let id = project.get_inbox_item_id("failure");
    project.run_cantata(EXIT_SUCCESS, &format!("{subcommand} {id} {arguments}"));
    project.run_cantata(EXIT_SUCCESS, "run --resume");
}

fn add_submodule(project: &Project) {
    project.run_git("clone -q . ../library");
    project.run_git("-c protocol.file.allow=always submodule add -q ../library lib");
    project.commit_all_changes();
}

#[test]
fn declared_ignored_file_lands() {
    let agent = "mkdir build; echo x > build/parser.js; echo x > build/other.js";
    let project = Project::new(
        &create_plan_with_files("[./build/parser.js]"),
        agent,
        "test -e build/parser.js",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "build/parser.js");
}

#[test]
fn declared_file_removed_from_index_stays_untracked() {
    let agent = "git rm -q --cached shared.txt; echo shared.txt >> .gitignore";
    let project = Project::new(
        &create_plan_with_files("[shared.txt, .gitignore]"),
        agent,
        "true",
    );
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    assert_eq!(
        project.run_git("ls-tree --name-only cantata/feature"),
        ".gitignore"
    );
}

#[test]
fn declared_copy_cache_or_secret_escalates_and_is_not_committed() {
    let files = "[.env, api/.env, build/x, ignored.pem, ignored-untouched, ignored-local]";
    let agent = "mkdir api build; echo a > a.txt
        echo private-text | tee -a .env api/.env build/x ignored.pem ignored-local";
    let project = Project::new(&create_plan_with_files(files), agent, "true");
    project.write_config("copy = ['.env', 'ignored-untouched']\ncache = ['build']");
    for name in [".env", "ignored-untouched", "ignored-local"] {
        project.write_file(name, "A=1\n");
    }
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(
        get_omitted_paths(&project),
        [
            ".env",
            "api/.env",
            "build/x",
            "ignored-local",
            "ignored.pem"
        ]
    );
    resolve_item_and_resume(&project, "approve", "");
    assert_eq!(project.list_landed_files(), "a.txt");
    assert!(!project.has_text_in_refs("private-text"));
}

#[test]
fn declared_duplicate_of_copied_file_escalates() {
    let agent = "echo a > a.txt; cp .env .env.example";
    let project = Project::new(&create_plan_with_files("[.env.example]"), agent, "true");
    project.write_config("copy = ['.env']");
    project.write_file(".env", "DATABASE_URL=postgres://localhost/development\n");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(get_omitted_paths(&project), [".env.example"]);
}

#[test]
fn declared_directory_or_glob_covers_ignored_sources_but_not_build_output() {
    let agent = "mkdir -p src/build src/ignored-lib docs
        touch src/main.c src/build/main.js src/ignored.o src/ignored.log src/ignored-lib/parser.js
        touch docs/ignored.md docs/ignored.html ignored.c";
    let project = Project::new(
        &create_plan_with_files("[src/, 'docs/*.md']"),
        agent,
        "true",
    );
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(
        get_omitted_paths(&project),
        ["docs/ignored.md", "src/ignored-lib/parser.js"]
    );
}

#[test]
fn ignored_file_from_edit_tool_escalates_until_added() {
    let turn = format!(
        "{EDIT_TOOL}\nedit a.txt; edit build/parser.js; edit ignored-deleted; rm ignored-deleted
        touch ignored-output; finish_turn"
    );
    let project = supervision::create_claude_project(ONE_TASK, &turn, "");
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("build/parser.js");
    let (_, lines) = get_omissions(&project);
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert_eq!(read_backup(&lines[0]), b"written\n");
    project.run_task_shell("a", "git add -f build/parser.js\n");
    project.run_cantata(EXIT_SUCCESS, "retry a --as-is");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.list_landed_files(), "a.txt build/parser.js");
}

#[test]
fn deleting_omitted_file_clears_omission() {
    let turn = format!(
        "{EDIT_TOOL}\nif is_first_call first; then edit a.txt; edit ignored-notes; else rm ignored-notes; fi
        finish_turn"
    );
    let project = supervision::create_claude_project(ONE_TASK, &turn, "");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    resolve_item_and_resume(&project, "answer", "delete it");
    assert!(
        project
            .read_side_file("message-a")
            .contains("ignored-notes")
    );
    assert_eq!(project.list_landed_files(), "a.txt");
}

#[test]
fn oversized_file_escalates_after_later_turn() {
    let agent = "echo a > a.txt
        if is_first_call first; then dd if=/dev/null of=model.bin bs=1 seek=100000001; exit 1; fi";
    let project = Project::new(ONE_TASK, agent, "true");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(project.read_script_log().len(), 2);
    let (_, lines) = get_omissions(&project);
    assert!(lines[0].starts_with("model.bin: "), "{lines:?}");
    assert_eq!(read_backup(&lines[0]).len(), 100_000_001);
}

#[test]
fn submodule_edits_escalate() {
    let agent = "echo a > a.txt; cd lib; echo draft > new.txt; rm shared.txt; touch ignored-output";
    let project = Project::new(ONE_TASK, agent, "true");
    add_submodule(&project);
    project.write_config("setup = ['touch lib/made-by-setup']");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    assert_eq!(
        get_omitted_paths(&project),
        ["lib/new.txt", "lib/shared.txt"]
    );
    assert_eq!(read_backup(&get_omissions(&project).1[0]), b"draft\n");
}

#[test]
fn uninitialized_submodule_edits_escalate() {
    let init_command = "git -c protocol.file.allow=always submodule update -q --init";
    for setup_command in ["true", init_command] {
        let agent = format!("{setup_command}; echo a > a.txt; echo draft > lib/shared.txt");
        let project = Project::new(ONE_TASK, &agent, "true");
        add_submodule(&project);
        project.run_git("submodule deinit -q -f lib");
        project.run_plan_with_expected_code(EXIT_FAILURE);
        assert_eq!(
            get_omitted_paths(&project),
            ["lib/shared.txt"],
            "{setup_command}"
        );
    }
}

#[test]
fn check_that_edits_tracked_submodule_file_fails() {
    let initialize = "git -c protocol.file.allow=always submodule update -q --init";
    let commit = "git -C lib -c user.name=a -c user.email=a@example.invalid commit -qam edit";
    for (is_initialized, edit) in [
        (true, "echo edited > lib/shared.txt".to_owned()),
        (true, format!("echo edited > lib/shared.txt; {commit}")),
        (false, format!("{initialize}; echo edited > lib/shared.txt")),
    ] {
        let check = format!("[ -e a.txt ] || exit 0; {edit}");
        let project = Project::new(ONE_TASK, "echo a > a.txt", &check);
        add_submodule(&project);
        project.write_config("attempts = 1");
        if !is_initialized {
            project.run_git("submodule deinit -q -f lib");
        }
        project
            .run_plan_with_expected_code(EXIT_FAILURE)
            .assert_output_contains("tracked files in a submodule: lib/shared.txt");
    }
}

#[test]
fn setup_edits_and_untracked_check_outputs_in_submodule_pass() {
    let check = "touch lib/output.o lib/.gitignore; grep patched lib/shared.txt";
    let project = Project::new(ONE_TASK, "echo a > a.txt", check);
    add_submodule(&project);
    project.write_config("setup = ['echo patched > lib/shared.txt']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.run_git("diff --name-only HEAD~ HEAD"), "a.txt");
}

#[test]
fn unpushed_submodule_commit_escalates() {
    let agent = format!("cd lib; echo two > shared.txt; {COMMIT_IN_SUBMODULE} two");
    let project = Project::new(ONE_TASK, &agent, "grep -q two lib/shared.txt");
    add_submodule(&project);
    project
        .run_plan_with_expected_code(EXIT_FAILURE)
        .assert_output_contains("no remote");
    assert_eq!(get_omitted_paths(&project), ["lib"]);
    resolve_item_and_resume(&project, "approve", "");
    assert_eq!(
        project.run_git("diff --name-only trunk cantata/feature"),
        "lib"
    );
}

/// Runs task `b` with `second_edit` while `a` lands `first_edit`. `resolution` is b's next turn.
fn create_conflict(first_edit: &str, second_edit: &str, resolution: &str) -> Project {
    let agent = format!(
        "echo $T > $T.txt
        case $T-$ROLE in
        a-*) wait_for_flag b-started; {first_edit};;
        b-implement) set_flag b-started; {second_edit}; wait_for_flag a-landed;;
        *) {resolution};;
        esac"
    );
    let project = Project::new(TWO_TASKS, &agent, "true");
    project.write_file("logo.bin", "\0base");
    project.commit_all_changes();
    project.start_detached_run();
    wait_until("task a to land", || {
        project.get_task("a")["state"] == "landed"
    });
    project.set_flag("a-landed");
    project
}

#[test]
fn unresolved_conflict_without_markers_escalates() {
    let write_binary = r"printf '\0%s' $T > logo.bin";
    for (first_edit, second_edit, expected_path) in [
        (write_binary, write_binary, "logo.bin"),
        ("rm shared.txt", "echo b >> shared.txt", "shared.txt"),
        ("echo a >> shared.txt", "rm shared.txt", "shared.txt"),
        ("mv shared.txt by-a", "mv shared.txt by-b", "by-b"),
        ("ln -s a link", "ln -s b link", "link"),
        ("mkdir x; touch x/file", "echo b > x", "x"),
    ] {
        let project = create_conflict(first_edit, second_edit, "true");
        project.wait_for_states("landed failed");
        assert_eq!(
            get_omitted_paths(&project),
            [expected_path],
            "{second_edit}"
        );
    }
}

#[test]
fn resolved_conflict_without_markers_lands() {
    let write_binary = r"printf '\0%s' $T > logo.bin";
    let follow_prompt =
        r#"$(grep -o 'git show [^`]*' "$CANTATA_PROMPT_FILE" | head -1) > logo.bin"#;
    let project = create_conflict(write_binary, write_binary, follow_prompt);
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.run_git("show cantata/feature:logo.bin"), "\0b");

    let project = create_conflict("mv shared.txt by-a", "mv shared.txt by-b", "rm by-a");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.list_landed_files(), "a.txt b.txt by-b logo.bin");
}
