//! Executes `docs/first-feature.md`, and tests the commands that print completions, the man page
//! and schemas.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::exit_code::*;
use crate::support::project::*;

const AGENT: &str = r#"case $ROLE in
    specify) printf '# Greeting\n\n## Requirements\n\n- **FR-001**: It greets.\n' > "$CANTATA_OUTPUT_FILE"
        if grep -q 'by name' "$CANTATA_PROMPT_FILE"; then echo '- **FR-002**: It uses the name.' >> "$CANTATA_OUTPUT_FILE"; fi ;;
    plan) echo 'tasks: [{id: greet, description: Greet, requirements: [FR-001, FR-002]}]' > "$CANTATA_OUTPUT_FILE" ;;
    document) echo usage > README.md ;;
    *) echo hello > greeting.txt ;;
esac"#;

#[test]
fn first_feature_tutorial_commands_succeed() {
    let mut project = Project::new(ONE_TASK, AGENT, "true");
    fs::remove_dir_all(project.repo.join(".cantata")).unwrap();
    let agent = project.side_directory.join("agent");
    project.write_user_file("config.toml", &format!("agents.mine.command = [{agent:?}]"));
    project.write_script(&project.repo.join("test.sh"), "log_line checked");
    project.commit_all_changes();
    let path = create_path_without_agents(&project);
    project.env_vars.push(("PATH", path));

    let page = include_str!("../../../docs/first-feature.md");
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("toml", text) => project.write_file(&text.lines().next().unwrap()[2..], text),
            ("sh", lines) => {
                for line in lines.lines() {
                    let exit_comment = line.split_once("# exits ");
                    let expected_code =
                        exit_comment.map_or(0, |(_, rest)| rest[..1].parse().unwrap());
                    let output = project.create_command("sh").args(["-c", line]).output();
                    let result = CommandOutput::from(output.unwrap());
                    assert_eq!(
                        result.exit_code, expected_code,
                        "{line}\n{}\n{}",
                        result.stderr, result.stdout
                    );
                }
            }
            _ => {}
        }
    }

    assert_eq!(project.get_status()["state"], "accepted");
    assert_eq!(project.read_file("greeting.txt"), "hello\n");
    assert!(
        project
            .read_file("specs/add-a-greeting.md")
            .contains("FR-002")
    );
    assert!(project.read_script_log().contains(&"checked".to_owned()));
}

/// Returns a PATH with no agent CLI, because `doctor` starts each installed agent.
fn create_path_without_agents(project: &Project) -> String {
    let bin_directory = project.side_directory.join("bin");
    fs::create_dir(&bin_directory).unwrap();
    symlink(get_binary_path(), bin_directory.join("cantata")).unwrap();
    let directories: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    for tool in ["git", "sh", "cp", "grep"] {
        let mut candidates = directories.iter().map(|directory| directory.join(tool));
        symlink(
            candidates.find(|path| path.exists()).unwrap(),
            bin_directory.join(tool),
        )
        .unwrap();
    }
    bin_directory.display().to_string()
}

#[test]
fn documented_defaults_equal_actual_defaults() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let get_settings = || {
        let events = project
            .run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --json")
            .stdout;
        let first_event: Value = serde_json::from_str(events.lines().next().unwrap()).unwrap();
        let mut settings = first_event["order"]["settings"]
            .as_object()
            .unwrap()
            .clone();
        // The `config` field records which keys the config file sets.
        settings.remove("config");
        settings
    };
    let default_settings = get_settings();
    let documented_defaults = cantata::config::KEYS.iter().filter_map(|key| {
        let line = format!("{} = {}\n", key.name, key.default?.trim_matches('`'));
        // The test harness disables the sandbox.
        (line.parse::<toml::Table>().is_ok() && key.name != "sandbox").then_some(line)
    });
    let documented_defaults = String::from_iter(documented_defaults);
    assert!(documented_defaults.contains("jobs") && documented_defaults.contains("timeout"));
    project.write_config(&documented_defaults);
    assert_eq!(get_settings(), default_settings);
}

#[test]
fn completions_man_page_and_schemas_need_no_repository() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let run_outside_repository =
        |arguments: &str| project.run_cantata(EXIT_SUCCESS, &format!("--cwd ../side {arguments}"));
    for shell in ["bash", "zsh", "fish"] {
        run_outside_repository(&format!("completions {shell}"))
            .assert_output_contains("resume-from");
    }
    project
        .run_cantata(EXIT_ERROR, "completions csh")
        .assert_output_contains("bash");
    run_outside_repository("man")
        .assert_output_contains(".TH cantata 1")
        .assert_output_contains(".SS \"cantata checklist complete")
        .assert_output_contains(r"\-\-resume\-from");
    assert_eq!(
        run_outside_repository("schema config").parse_json(),
        cantata::config::build_config_schema()
    );
    assert_eq!(
        run_outside_repository("schema plan --json").parse_json(),
        cantata::domain::plan::build_schema()
    );
}
