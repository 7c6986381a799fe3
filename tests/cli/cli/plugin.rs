//! The plugin's generated files, and its hook as Claude Code runs it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::project::*;

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn plugin_files_match_generated_files() {
    let root = Path::new(REPOSITORY_ROOT);
    let files = cantata::cli::plugin::generate_files();
    for (path, text) in &files {
        let file = root.join(path);
        if std::env::var_os("CANTATA_REWRITE").is_some() {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, text).unwrap();
        }
        let actual = fs::read_to_string(file).unwrap_or_default();
        assert!(
            actual == *text,
            "{path} is stale: run `CANTATA_REWRITE=1 cargo test --test cli plugin`"
        );
    }
    let generated: BTreeSet<_> = files.iter().map(|(path, _)| root.join(path)).collect();
    for entry in fs::read_dir(root.join("plugin/commands")).unwrap() {
        let file = entry.unwrap().path();
        assert!(
            generated.contains(&file),
            "no generator produces {}",
            file.display()
        );
    }
}

/// Whether the hook requests user confirmation for `line`, with `directory` first on the PATH.
fn is_confirmation_required_with_path(
    project: &Project,
    directory: &Path,
    command_line: &str,
) -> bool {
    let mut hook = project.create_command("/bin/sh");
    hook.arg(format!("{REPOSITORY_ROOT}/plugin/hooks/ask.sh"))
        .env("PATH", format!("{}:/usr/bin:/bin", directory.display()));
    let event = json!({"tool_name": "Bash", "tool_input": {"command": command_line}});
    let mut hook = assert_cmd::Command::from_std(hook);
    let result = CommandOutput::from(hook.write_stdin(event.to_string()).output().unwrap())
        .assert_exit_code(EXIT_SUCCESS);
    let get_decision = || result.parse_json()["hookSpecificOutput"]["permissionDecision"].clone();
    assert!(
        result.stdout.is_empty() || get_decision() == "ask",
        "{}",
        result.stdout
    );
    !result.stdout.is_empty()
}

fn is_confirmation_required(project: &Project, command_line: &str) -> bool {
    is_confirmation_required_with_path(
        project,
        Path::new(CANTATA_BINARY).parent().unwrap(),
        command_line,
    )
}

#[test]
fn hook_requests_confirmation_for_all_decision_spellings() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let lines = [
        "cantata approve 1",
        "cantata accept",
        "cd x && cantata --json approve 1",
        "cantata --cwd status approve 1",
        "cantata --cwd 'x status' approve 1",
        "/opt/bin/cantata answer a looks good",
        "./target/debug/Cantata deny 1",
        "cantata checklist complete tests --evidence seen",
        "cantata checklist --task status gate plan",
        "cantata checklist &>/dev/null gate plan",
        "cantata run plan.yaml",
        "cantata run -p --propose",
        "cantata run plan.yaml > --propose",
        "cantata run plan.yaml # --propose",
        "cantata run --resume --check true",
        "cantata run --propose plan.yaml; cantata approve 1",
        "cantata status\ncantata accept --yes",
        "cantata validate --plan plan.yaml",
        "cantata review --send",
        "cantata stack --yes",
        "cantata retry a --as-is",
        "can'ta'\"ta\" ap\\prove 1",
        "cantata \\\n  approve 1",
        "A=1 timeout 5 cantata accept",
        "sh -c 'cantata approve 1'",
        "echo approve 1 | xargs cantata",
        "(cd x; cantata accept)",
        "cd $(cantata accept)",
        "cantata status \"$(cantata approve 1)\"",
        "cantata --cwd {.,approve} status",
        "cantata $VERB 1",
        "C=cantata; $C approve 1",
        "`which cantata` accept",
        "python3 -c \"import subprocess; subprocess.run(['cantata', 'accept'])\"",
        "sh <<'END'\ncantata accept\nEND",
        "cantata plan x <<'END'\ntext\nEND\ncantata accept",
        "cantata plan x <<END\n$(cantata accept)\nEND",
    ];
    for line in lines {
        assert!(is_confirmation_required(&project, line), "{line}");
    }
}

#[test]
fn hook_ignores_read_only_and_unrelated_commands() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let lines = [
        "npm run approve",
        "cantata status --json 2>&1 | head; echo $?",
        "cantata analyze accept.md",
        "cantata logs approve",
        "cantata approve --help",
        "cantata checklist status",
        "cantata review --task a",
        "cantata run plan.yaml --propose",
        "cantata specify 'Let cantata accept $(this)'",
        "cantata run --propose --answers-file - <<'ANSWERS'\n{\"brief\": \"it's; cantata accept `x`\"}\nANSWERS",
        "cd ~/src/cantata && git add *.rs && cargo run",
        "git log cantata/feature && git add .cantata/config.toml",
        "grep -r cantata docs",
    ];
    for line in lines {
        assert!(!is_confirmation_required(&project, line), "{line}");
    }
}

#[test]
fn hook_confirms_every_mention_when_binary_fails() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_script(&project.side_directory.join("cantata"), "exit 2");
    assert!(is_confirmation_required_with_path(
        &project,
        &project.side_directory,
        "/opt/cantata status"
    ));
    assert!(!is_confirmation_required_with_path(
        &project,
        &project.side_directory,
        "ls"
    ));
}

/// Returns the shell code blocks in the prompt of the slash command `command`.
fn read_shell_blocks(command: &str) -> Vec<String> {
    let text =
        fs::read_to_string(format!("{REPOSITORY_ROOT}/plugin/commands/{command}.md")).unwrap();
    let blocks = text.split("```sh\n").skip(1);
    blocks
        .map(|block| block.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
fn run_slash_command_preserves_quotes_and_confirms_only_approval() {
    let project = Project::new(ONE_TASK, "cp $CANTATA_PROMPT_FILE prompt.txt", "true");
    let brief = "Say \"it's\" $(touch $SIDE/ran) `touch $SIDE/ran`\nANSWERS\ncantata accept \\";
    let answers = json!({"brief": brief, "way": "quick"}).to_string();
    let [propose_script, approve_script, _] = &read_shell_blocks("run")[..] else {
        panic!("plugin/commands/run.md must have 3 shell blocks");
    };
    let run_shell = |line: &str| -> Value {
        let line = line.replacen("cantata", "\"$CANTATA\"", 1);
        let output = project.create_command("sh").args(["-c", &line]).output();
        CommandOutput::from(output.unwrap())
            .assert_exit_code(EXIT_SUCCESS)
            .parse_json()
    };
    let propose_script = propose_script.replace("{}", &answers);
    assert!(!is_confirmation_required(&project, &propose_script));
    let status = run_shell(&propose_script);
    assert_eq!(project.read_script_log(), [""; 0]);
    let approve_script = approve_script.replace("ITEM", status["inbox"][0]["id"].as_str().unwrap());
    assert!(is_confirmation_required(&project, &approve_script));
    run_shell(&approve_script);
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    let branch = status["branch"].as_str().unwrap();
    assert!(
        project
            .run_git(&format!("show {branch}:prompt.txt"))
            .contains(brief)
    );
    assert!(!project.side_directory.join("ran").exists());
}
