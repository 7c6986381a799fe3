//! The real Claude Code as the user's assistant: with the plugin, and as a client of `cantata mcp`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cantata::config::agent::AgentKind;
use serde_json::{Value, json};

use crate::exit_code::*;
use crate::fixture::AgentFixture;
use crate::installed::get_program_path;
use crate::model::Step::{self, Question, ToolCall};
use crate::project::{Project, create_word_step, find_inbox_item_id};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CANTATA: &str = env!("CARGO_BIN_EXE_cantata");
const PLAN: &str = "name: words\ntasks: [{id: a, description: Write the word alpha}]\n";
/// Text that occurs only in the prompt of a task's agent.
const TASK_PROMPT_TEXT: &str = "# Your task:";
const NOBODY_UID: u32 = 65534;

/// Builds a command that runs `claude` in `work`, with the directory of `cantata` on its PATH.
fn create_claude_command(fixture: &AgentFixture, claude: &Path, cantata: &Path) -> Command {
    let directory = cantata.parent().unwrap().display();
    let mut command = Command::new(claude);
    command
        .current_dir(fixture.resolve_path("work"))
        .env_clear()
        .envs(&fixture.env_vars)
        .env("PATH", format!("{directory}:{}", fixture.env_vars["PATH"]));
    command
}

fn create_installed_claude_command(fixture: &AgentFixture) -> Command {
    create_claude_command(
        fixture,
        &get_program_path(AgentKind::Claude),
        Path::new(CANTATA),
    )
}

#[track_caller]
fn run_claude_subcommand(fixture: &AgentFixture, arguments: &[&str]) -> String {
    let output = create_installed_claude_command(fixture)
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:#?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs one turn, and returns each permission request: a shell command or a tool name. `is_allowed`
/// decides each request. A question is answered with its first option.
fn run_assistant_turn(
    mut claude: Command,
    prompt: &str,
    mut is_allowed: impl FnMut(&str) -> bool,
) -> Vec<String> {
    claude.args(["--print", "--verbose", "--permission-prompt-tool=stdio"]);
    claude.args(["--input-format=stream-json", "--output-format=stream-json"]);
    let mut child = claude
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut send_message = |message: Value| writeln!(stdin, "{message}").unwrap();
    send_message(json!({"type": "user", "message": {"role": "user", "content": prompt}}));
    let mut requests = Vec::new();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    loop {
        let line = lines.next().expect("Claude Code ended early").unwrap();
        eprintln!("{line:.900}");
        let message: Value = serde_json::from_str(&line).unwrap();
        if message["type"] == "result" {
            break;
        } else if message["request"]["subtype"] != "can_use_tool" {
            continue;
        }
        let mut tool_input = message["request"]["input"].clone();
        let subject = tool_input["command"]
            .as_str()
            .or(message["request"]["tool_name"].as_str());
        let subject = subject.unwrap().to_owned();
        let question = tool_input["questions"][0].clone();
        if let Some(question_text) = question["question"].as_str() {
            tool_input["answers"] = json!({question_text: question["options"][0]["label"]});
        }
        let response = if is_allowed(&subject) {
            json!({"behavior": "allow", "updatedInput": tool_input})
        } else {
            json!({"behavior": "deny", "message": "No"})
        };
        let response = json!({"subtype": "success", "request_id": message["request_id"], "response": response});
        send_message(json!({"type": "control_response", "response": response}));
        requests.push(subject);
    }
    drop(stdin);
    child.wait().unwrap();
    requests
}

#[tokio::test]
async fn plugin_installs_and_run_command_starts_only_approved_run() {
    let propose_command = "cantata run --propose --detach --json --answers-file - <<'ANSWERS'\n\
        {\"brief\": \"Write the word alpha, \\\"it's\\\" $(touch ran)\", \"way\": \"quick\"}\nANSWERS";
    let approve_command = "cantata approve 1 --json";
    let accept_command = "cd . && cantata --json accept";
    let assistant_steps = vec![
        Step::from_command(propose_command),
        Question("Start it?", ["Start", "Reject"]),
        Step::from_command(approve_command),
    ];
    let project = Project::new(
        PLAN,
        vec![("Propose the run. Nothing runs yet.", assistant_steps)],
    );
    let fixture = &project.fixture;
    for manifest in [ROOT, &format!("{ROOT}/plugin")] {
        let report = run_claude_subcommand(fixture, &["plugin", "validate", manifest]);
        assert!(report.contains("Validation passed\n"), "{report}");
    }
    run_claude_subcommand(fixture, &["plugin", "marketplace", "add", ROOT]);
    run_claude_subcommand(fixture, &["plugin", "install", "cantata@cantata"]);

    let mut claude_command = create_installed_claude_command(fixture);
    claude_command.arg("--permission-mode=default");
    let requests = run_assistant_turn(claude_command, "/cantata:run a word", |subject| {
        if subject == approve_command {
            let status = project.get_status();
            assert_eq!(status["tasks"][0]["attempts"], 0);
            assert!(
                status["inbox"]
                    .to_string()
                    .contains(r#"\"it's\" $(touch ran)"#),
                "{status}"
            );
            // The brief also occurs in the assistant's tool results, so it cannot be the trigger
            // for the task's agent.
            fixture
                .model
                .replace_scripts(vec![(TASK_PROMPT_TEXT, vec![create_word_step("alpha")])]);
        }
        true
    });
    assert_eq!(
        requests,
        [propose_command, "AskUserQuestion", approve_command]
    );
    project
        .wait_for_status(|status| status["state"] == "finished")
        .await;
    assert_eq!(project.list_landed_files(), "words/alpha");
    assert_eq!(fixture.read_file("work/ran"), None);

    let steps = vec![
        Step::from_command("touch free"),
        Step::from_command(accept_command),
    ];
    fixture.model.replace_scripts(vec![("Finish up", steps)]);
    let mut claude_command = create_installed_claude_command(fixture);
    claude_command.args(["--permission-mode=default", "--allowedTools=Bash"]);
    assert_eq!(
        run_assistant_turn(claude_command, "Finish up", |_| false),
        [accept_command]
    );
    assert!(fixture.read_file("work/free").is_some());
    assert_eq!(project.get_status()["state"], "finished");
}

#[test]
fn hook_requests_confirmation_in_bypass_mode() {
    let approve_command = "cantata approve 1; touch approved";
    let steps = vec![
        Step::from_command("touch free"),
        Step::from_command(approve_command),
    ];
    let fixture = AgentFixture::new(AgentKind::Claude, vec![("Go on", steps)]);
    // Claude Code rejects bypass mode for root, so under root the turn runs as `nobody`, on copies
    // of the files.
    let copy_to_fixture = |file: &Path, name: &str| -> PathBuf {
        let copy_status = Command::new("cp")
            .arg("-RL")
            .arg(file)
            .arg(fixture.resolve_path(name))
            .status();
        assert!(copy_status.unwrap().success());
        fixture.resolve_path(name)
    };
    fs::create_dir(fixture.resolve_path("bin")).unwrap();
    let plugin = copy_to_fixture(&Path::new(ROOT).join("plugin"), "plugin");
    let claude_copy = copy_to_fixture(&get_program_path(AgentKind::Claude), "bin/claude");
    let mut claude_command = create_claude_command(
        &fixture,
        &claude_copy,
        &copy_to_fixture(Path::new(CANTATA), "bin/cantata"),
    );
    if nix::unistd::geteuid().is_root() {
        let mut chown = Command::new("chown");
        chown
            .args(["-R", &NOBODY_UID.to_string()])
            .arg(fixture.resolve_path(""));
        assert!(chown.status().unwrap().success());
        claude_command.uid(NOBODY_UID).gid(NOBODY_UID);
    }
    claude_command
        .arg("--dangerously-skip-permissions")
        .arg("--plugin-dir")
        .arg(plugin);
    assert_eq!(
        run_assistant_turn(claude_command, "Go on", |_| false),
        [approve_command]
    );
    assert!(fixture.read_file("work/free").is_some());
    assert_eq!(fixture.read_file("work/approved"), None);
}

#[tokio::test]
async fn mcp_client_can_propose_run_and_answer_question_but_not_approve_gate() {
    let create_answer_step = |item: &str, text: &str| {
        ToolCall("mcp__cantata__answer", json!({"item": item, "text": text}))
    };
    let propose_steps = vec![
        ToolCall("mcp__cantata__analyze", json!({"spec": "spec.md"})),
        ToolCall("mcp__cantata__plan", json!({"plan": "plan.yaml"})),
        ToolCall("mcp__cantata__run", json!({"plan": "plan.yaml"})),
        create_answer_step("words.1", "yes"),
    ];
    let project = Project::new(PLAN, vec![("Get it going", propose_steps)]);
    let fixture = &project.fixture;
    run_claude_subcommand(fixture, &["mcp", "add", "cantata", "--", "cantata", "mcp"]);
    let run_mcp_turn = |prompt: &str| {
        let mut claude_command = create_installed_claude_command(fixture);
        claude_command.args(["--permission-mode=default", "--allowedTools=mcp__cantata"]);
        assert_eq!(
            run_assistant_turn(claude_command, prompt, |_| false),
            [""; 0]
        );
    };
    run_mcp_turn("Get it going");
    for expected in [
        "FR-001",
        "sh check.sh",
        "only the user may decide it",
        "cantata approve words.1",
    ] {
        assert!(
            fixture.model.count_in_last_request(expected) > 0,
            "{expected}"
        );
    }
    let status = project.get_status();
    assert_eq!(
        (
            find_inbox_item_id(&status, "gate"),
            &status["tasks"][0]["attempts"]
        ),
        ("words.1", &0.into())
    );

    let answer_steps = vec![
        ToolCall("mcp__cantata__inbox", json!({})),
        create_answer_step("words.2", "it's \"small\""),
    ];
    fixture.model.replace_scripts(vec![
        (
            TASK_PROMPT_TEXT,
            vec![
                Question("Which case?", ["Small", "Capital"]),
                create_word_step("alpha"),
            ],
        ),
        ("See to its question", answer_steps),
    ]);
    project.run_cantata(&["approve", "words.1"], EXIT_SUCCESS);
    project
        .wait_for_status(|status| status["inbox"][0]["kind"] == "question")
        .await;
    run_mcp_turn("See to its question");
    project
        .wait_for_status(|status| status["state"] == "finished")
        .await;
    assert!(
        project
            .run_cantata(&["decisions"], EXIT_SUCCESS)
            .contains("it's \"small\"")
    );
    assert_eq!(project.list_landed_files(), "words/alpha");
}
