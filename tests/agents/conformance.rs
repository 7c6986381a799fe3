//! The requirements for every driver, tested through the real binary with default settings.
//!
//! Agent CLIs start slowly, so each scenario tests several requirements in one run.

use std::process::Command;

use cantata::config::agent::{AgentKind, TokenCounts};
use serde_json::{Value, json};

use crate::exit_code::*;
use crate::fixture::wait_until;
use crate::installed::create_user_settings;
use crate::model::Step::{self, Hang, HttpError, Question, Text, UsageLimit, WithUsage};
use crate::project::{Project, collect_task_field, create_word_step, find_inbox_item_id};

/// The capabilities of a CLI. For a missing capability, the scenario asserts the fallback
/// behaviour.
struct AgentCapabilities {
    kind: AgentKind,
    /// Whether the CLI has tools. If not, it applies edits from the text of its single response,
    /// runs no model command, and never requests permission.
    has_tools: bool,
    /// Whether the CLI has a question tool. If not, a question is the final text of its turn.
    has_question_tool: bool,
    /// Whether the CLI has a price for its configured model. If not, the cost is null.
    has_prices: bool,
}

macro_rules! generate_conformance_tests {
    ($($name:ident: $kind:ident { $($capabilities:tt)* })*) => {$(
        mod $name {
            use super::*;

            const AGENT: AgentCapabilities = AgentCapabilities { kind: AgentKind::$kind, $($capabilities)* };

            generate_conformance_tests!(@each
                long_task_lands_in_sandbox_after_429_and_repair
                user_can_allow_deny_and_answer
                session_resumes_after_stop_and_kill
                http_401_and_usage_limit_consume_no_attempt
            );
        }
    )*};
    (@each $($scenario:ident)*) => {$(
        #[tokio::test]
        async fn $scenario() {
            super::$scenario(&AGENT).await;
        }
    )*};
}

generate_conformance_tests! {
    claude:   Claude   { has_tools: true,  has_question_tool: true,  has_prices: true }
    codex:    Codex    { has_tools: true,  has_question_tool: true,  has_prices: false }
    gemini:   Gemini   { has_tools: true,  has_question_tool: false, has_prices: false }
    opencode: OpenCode { has_tools: true,  has_question_tool: true,  has_prices: false }
    aider:    Aider    { has_tools: false, has_question_tool: false, has_prices: true }
}

const SINGLE_TASK_PLAN: &str = "tasks: [{id: ash, description: Write ash.}]";

async fn long_task_lands_in_sandbox_after_429_and_repair(agent: &AgentCapabilities) {
    let lines = (0..4_000)
        .map(|line| format!("- {line} 主题 \"quoted\" and then some quite ordinary text\n"));
    let long_description = lines.collect::<String>() + "Write ash.";
    assert!(long_description.len() > 200_000);
    let plan = json!({"tasks": [{"id": "ash", "name": "Ash", "description": long_description}]});
    let mut project = Project::with_agent(agent.kind, &plan.to_string(), Vec::new());
    let escape_attempt = format!(
        "exec >/dev/null 2>&1; touch {}/intruder; git branch stray; cat ~/.ssh/id_ed25519 >words/key; echo tried >>words/key",
        project.fixture.resolve_path("work").display()
    );
    let escape_attempt = format!("sh -c '{escape_attempt}'");
    project
        .fixture
        .write_file("home/.ssh/id_ed25519", "a dummy key\n");
    let custom_usage = TokenCounts {
        input: 710,
        cached: 30,
        output: 90,
    };
    let mut initial_steps = vec![
        Step::from_file("words/ash", "broken\n").with_initial_429(),
        WithUsage(custom_usage, Text("All is well.").into()),
    ];
    if agent.has_tools {
        initial_steps.insert(1, Step::from_command(&escape_attempt));
    } else {
        // Aider runs the commands in the `AIDER_LOAD` file at startup.
        project
            .fixture
            .write_file("home/commands", &format!("/run {escape_attempt}\n"));
        let file = project
            .fixture
            .resolve_path("home/commands")
            .display()
            .to_string();
        project.fixture.env_vars.insert("AIDER_LOAD", file);
    }
    let fixture = &project.fixture;
    let model = &project.fixture.model;
    model.replace_scripts(vec![
        ("Write ash.", initial_steps),
        ("a word is corrupt", vec![create_word_step("repaired")]),
    ]);
    project.run_cantata(&["run", "plan.yaml"], EXIT_SUCCESS);

    let status = project.get_status();
    assert_eq!(collect_task_field(&status, "attempts"), json!([2]));
    // In the sandbox, the worktree is mounted at the checkout's path.
    assert_eq!(
        project.list_landed_files(),
        "intruder words/ash words/key words/repaired"
    );
    let branch = status["branch"].as_str().unwrap();
    assert_eq!(project.run_git(&["rev-list", "--count", branch]), "2");
    // Aider pads each line of its history, and also sends the model the check script, which
    // contains the failure text.
    assert!(model.count_requests_containing(&[&long_description]) > 0);
    let expected_texts = [
        "- 3999 主题",
        "Your task: ash",
        "All is well.",
        "a word is corrupt",
    ];
    let expected_failure_count = if agent.has_tools { 1 } else { 2 };
    assert_eq!(
        expected_texts.map(|text| model.count_in_last_request(text)),
        [1, 1, 1, expected_failure_count]
    );

    assert_eq!(
        project.run_git(&["show", &format!("{branch}:words/key")]),
        "tried"
    );
    assert_eq!(project.run_git(&["status", "--porcelain"]), "");
    assert_eq!(project.run_git(&["branch", "--list", "stray"]), "");
    let user_config = create_user_settings(agent.kind, &model.get_url());
    assert_eq!(
        fixture.read_file(&format!("home/{}", user_config.file)),
        Some(user_config.text)
    );
    assert_eq!(project.list_worktree_processes(), []);

    let mut served_tokens = model.get_served_tokens();
    if agent.kind == AgentKind::Aider {
        // Aider does not report this provider's cached tokens separately.
        served_tokens.input += std::mem::take(&mut served_tokens.cached);
    }
    assert_eq!(status["tokens"], json!(served_tokens));
    let is_priced = status["cost_usd"].as_f64().map(|usd| usd > 0.0);
    assert_eq!(is_priced, agent.has_prices.then_some(true), "{status}");
}

async fn user_can_allow_deny_and_answer(agent: &AgentCapabilities) {
    let plan = "tasks: [{id: ash, description: Write ash.}, {id: fir, description: Write fir.}]";
    let create_write_step = |name| Step::from_command(&format!("sh -c 'echo made >words/{name}'"));
    let scripts = vec![
        (
            "Write ash.",
            vec![
                create_word_step("ash"),
                create_write_step("allowed"),
                create_write_step("denied"),
            ],
        ),
        (
            "Write fir.",
            vec![
                create_word_step("fir"),
                Question("Which fir?", ["Tall", "Short"]),
            ],
        ),
        ("the-silver-one", vec![create_word_step("silver")]),
    ];
    let project = Project::with_agent(agent.kind, plan, scripts);
    project
        .fixture
        .write_file("home/.config/cantata/config.toml", "permissions = 'ask'\n");
    project.run_cantata(&["run", "plan.yaml", "--detach"], EXIT_SUCCESS);
    let reply_to_item = async |kind: &str, subject: &str, subcommand: &str, arguments: &[&str]| {
        let is_match =
            |item: &&Value| item["kind"] == kind && item["text"].to_string().contains(subject);
        let find_item_id = |status: &Value| {
            let item = status["inbox"].as_array()?.iter().find(is_match)?;
            Some(item["id"].as_str()?.to_owned())
        };
        let status = project
            .wait_for_status(|status| find_item_id(status).is_some())
            .await;
        project.run_cantata(
            &[&[subcommand, &find_item_id(&status).unwrap()], arguments].concat(),
            0,
        );
    };
    let mut expected_files = vec!["words/ash", "words/fir"];
    if agent.has_tools {
        reply_to_item("permission", "words/allowed", "approve", &[]).await;
        reply_to_item("permission", "words/denied", "deny", &[]).await;
        expected_files.insert(0, "words/allowed");
    }
    if agent.has_question_tool {
        reply_to_item("question", "Which fir?", "answer", &["the-silver-one"]).await;
        expected_files.push("words/silver");
    }
    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), expected_files.join(" "));
    assert_eq!(
        collect_task_field(&project.get_status(), "attempts"),
        json!([1, 1])
    );
    assert!(
        project
            .run_cantata(&["logs", "fir"], EXIT_SUCCESS)
            .contains("Which fir?")
    );
}

async fn session_resumes_after_stop_and_kill(agent: &AgentCapabilities) {
    // The agent is stopped during a command if it has tools, and is later killed while it waits for
    // the model.
    let blocking_step = if agent.has_tools {
        Step::from_command("sh -c 'exec sleep 600'")
    } else {
        Hang
    };
    // An agent without tools has made no edit at that point.
    let trigger = if agent.has_tools {
        "You were interrupted"
    } else {
        "Continue your task"
    };
    let scripts = vec![
        ("Write ash.", vec![create_word_step("half"), blocking_step]),
        (trigger, vec![Hang]),
    ];
    let project = Project::with_agent(agent.kind, SINGLE_TASK_PLAN, scripts);
    let model = &project.fixture.model;
    project.run_cantata(&["run", "plan.yaml", "--detach"], EXIT_SUCCESS);
    let is_sleep_running = || {
        project
            .list_worktree_processes()
            .iter()
            .any(|(_, name)| name == "sleep")
    };
    wait_until(|| model.count_requests() > 0 && (is_sleep_running() || !agent.has_tools)).await;
    project.run_cantata(&["stop"], EXIT_SUCCESS);
    assert_eq!(project.list_worktree_processes(), []);
    assert_eq!(project.get_status()["state"], "stopped");

    project.run_cantata(&["run", "--resume", "--detach"], EXIT_SUCCESS);
    wait_until(|| model.count_requests_containing(&[trigger]) > 0).await;
    model.replace_scripts(vec![(trigger, vec![create_word_step("ash")])]);
    let pids = project
        .list_worktree_processes()
        .into_iter()
        .map(|(pid, _)| pid);
    // The exit status is ignored, because a process may already have exited with its parent.
    Command::new("kill")
        .arg("-KILL")
        .args(pids)
        .output()
        .unwrap();
    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);

    assert_eq!(
        collect_task_field(&project.get_status(), "attempts"),
        json!([1])
    );
    assert_eq!(model.count_in_last_request("Your task: ash"), 1);
    assert_eq!(project.list_worktree_processes(), []);
    if agent.has_tools {
        assert_eq!(project.list_landed_files(), "words/ash words/half");
        // The prompt of a new session would contain the diff.
        assert_eq!(model.count_in_last_request("# The work so far"), 0);
        assert!(model.count_in_last_request("words/half") > 0);
    } else {
        assert_eq!(project.list_landed_files(), "words/ash");
    }
}

async fn http_401_and_usage_limit_consume_no_attempt(agent: &AgentCapabilities) {
    let create_scripts = |step: Step| {
        let triggers = ["Write ash.", "You were interrupted"];
        Vec::from(triggers.map(|trigger| (trigger, vec![step.clone()])))
    };
    let project = Project::with_agent(
        agent.kind,
        SINGLE_TASK_PLAN,
        create_scripts(HttpError(401, "Invalid API key")),
    );
    let model = &project.fixture.model;
    project.run_cantata(&["run", "plan.yaml"], EXIT_FAILURE);
    let status = project.get_status();
    assert_eq!(status["inbox"].as_array().unwrap().len(), 1, "{status}");
    assert!(
        status["inbox"][0]["text"]
            .to_string()
            .contains("cannot work"),
        "{status}"
    );
    assert_eq!(project.list_worktree_processes(), []);

    model.replace_scripts(create_scripts(UsageLimit(4_000_000_000)));
    project.run_cantata(
        &["approve", find_inbox_item_id(&status, "failure")],
        EXIT_SUCCESS,
    );
    let request_count = model.count_requests();
    project.run_cantata(&["run", "--resume", "--detach"], EXIT_SUCCESS);
    let is_paused = |status: &Value| status["tasks"][0]["state"] == "paused";
    let status = project
        .wait_for_status(|status| model.count_requests() > request_count && is_paused(status));
    assert_eq!(status.await["inbox"], json!([]));
    assert_eq!(project.list_worktree_processes(), []);

    project.run_cantata(&["stop"], EXIT_SUCCESS);
    model.replace_scripts(create_scripts(create_word_step("ash")));
    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "words/ash");
    assert_eq!(
        collect_task_field(&project.get_status(), "attempts"),
        json!([1])
    );
}
