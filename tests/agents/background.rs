//! Turns in which the model stops responding while a background command is still running.

use std::time::Duration;

use cantata::base::transcript::TranscriptEntry;
use cantata::config::agent::AgentKind;
use cantata::infra::agent::{AgentEvent, PermissionPolicy, TurnCommand, TurnExit, TurnRequest};
use serde_json::json;

use crate::exit_code::*;
use crate::fixture::{AgentFixture, RunningTurn, create_driver};
use crate::model::Step::{self, Text, ToolCall};
use crate::project::{Project, collect_task_field};

const PROMPT: &str = "do-the-task";
/// Exits when the test creates `release`.
const GENERATOR_COMMAND: &str =
    "sh -c 'until test -e release; do sleep 0.1; done; echo half >generated'";
const PLAN: &str = "tasks: [{id: ash, description: Write ash.}]";

/// Returns the step with which an agent of type `kind` starts `command` in the background.
fn create_background_step(kind: AgentKind, command: &str) -> Step {
    match kind {
        AgentKind::Claude => ToolCall(
            "Bash",
            json!({"command": command, "description": "Start it", "run_in_background": true}),
        ),
        AgentKind::Codex => {
            let input = json!({"cmd": command, "yield_time_ms": 250});
            ToolCall(
                "exec",
                format!("text(await tools.exec_command({input}))").into(),
            )
        }
        AgentKind::Gemini => ToolCall(
            "run_shell_command",
            json!({"command": command, "is_background": true}),
        ),
        _ => Step::from_command(&format!("{command} >/dev/null 2>&1 &")),
    }
}

fn start_turn(kind: AgentKind, fixture: &AgentFixture, timeout: Option<Duration>) -> RunningTurn {
    let turn = TurnRequest {
        policy: PermissionPolicy {
            trusts_sandbox: true,
            ..PermissionPolicy::default()
        },
        background_timeout: timeout,
        ..fixture.create_turn_request(PROMPT)
    };
    RunningTurn::start_with_driver(create_driver(kind), turn)
}

async fn wait_until_idle(running_turn: &mut RunningTurn) {
    let is_waiting = |event: &AgentEvent| matches!(event, AgentEvent::Waiting(Some(_)));
    running_turn.wait_for_matching_event(is_waiting).await;
}

async fn assert_turn_continues_after(kind: AgentKind, start_step: Step) {
    let remaining_steps = vec![Step::from_command("cp generated result"), Text("Done.")];
    let fixture = AgentFixture::new(
        kind,
        vec![
            (PROMPT, vec![start_step, Text("I will wait.")]),
            ("This background work has ended", remaining_steps.clone()),
            ("<task-notification>", remaining_steps),
        ],
    );
    let mut running_turn = start_turn(kind, &fixture, None);
    wait_until_idle(&mut running_turn).await;
    fixture.write_file("work/release", "");
    let outcome = running_turn.wait_for_result().await;
    let summary = "Done.".to_owned();
    assert_eq!(outcome.exit, TurnExit::Finished { summary }, "{outcome:#?}");
    assert_eq!(fixture.read_file("work/result").as_deref(), Some("half\n"));
}

macro_rules! test_each_agent {
    ($($name:ident: $kind:ident),*) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn turn_continues_when_background_command_exits() {
                let start_step = create_background_step(AgentKind::$kind, GENERATOR_COMMAND);
                assert_turn_continues_after(AgentKind::$kind, start_step).await;
            }

            #[test]
            fn server_does_not_block_task_and_unfinished_command_does() {
                assert_only_server_may_keep_running(AgentKind::$kind);
            }
        }
    )*};
}

test_each_agent!(claude: Claude, codex: Codex, gemini: Gemini, opencode: OpenCode);

fn assert_only_server_may_keep_running(kind: AgentKind) {
    let create_script = |word: &str, command| {
        let write_step = Step::from_file(&format!("words/{word}"), "text\n");
        vec![
            write_step,
            create_background_step(kind, command),
            Text("Done."),
        ]
    };
    let plan = "tasks: [{id: ash, description: Write ash.}, {id: elm, description: Write elm.}]";
    let scripts = vec![
        ("Write ash.", create_script("ash", "tail -f check.sh")),
        (
            "Write elm.",
            create_script("elm", "sh -c 'sleep 600; touch words/late'"),
        ),
    ];
    let project = Project::with_agent(kind, plan, scripts);
    (project.fixture).write_file("home/.config/cantata/config.toml", "timeout = '10s'\n");
    project.run_cantata(&["run", "plan.yaml"], EXIT_FAILURE);
    let status = project.get_status();
    assert_eq!(
        collect_task_field(&status, "state"),
        json!(["landed", "failed"])
    );
    assert_eq!(project.list_landed_files(), "words/ash");
    let inbox = status["inbox"].to_string();
    assert!(inbox.contains("sleep 600"), "{inbox}");
    let model = &project.fixture.model;
    assert!(model.count_requests_containing(&["Write elm.", "stop it now"]) > 0);
}

#[tokio::test]
async fn claude_turn_waits_for_monitor_and_shell_job() {
    let monitor_input =
        json!({"command": GENERATOR_COMMAND, "description": "Watch", "timeout_ms": 600_000});
    let job = format!("nohup {GENERATOR_COMMAND} >/dev/null 2>&1 &");
    for start_step in [ToolCall("Monitor", monitor_input), Step::from_command(&job)] {
        assert_turn_continues_after(AgentKind::Claude, start_step).await;
    }
}

#[test]
fn claude_lands_complete_task_after_backgrounding_slow_command() {
    let slow_input = json!({"command": "sh -c 'sleep 18; echo half >words/half'", "description": "Generate", "timeout": 4000});
    let scripts = vec![
        ("Write ash.", vec![ToolCall("Bash", slow_input)]),
        (
            "<task-notification>",
            vec![Step::from_command("cp words/half words/ash")],
        ),
    ];
    let project = Project::with_agent(AgentKind::Claude, PLAN, scripts);
    (project.fixture).write_file("home/.config/cantata/config.toml", "silence = '8s'\n");
    project.run_cantata(&["run", "plan.yaml"], EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "words/ash words/half");
    let log = project.run_cantata(&["logs", "ash"], EXIT_SUCCESS);
    assert!(log.contains("Waiting for `sh -c 'sleep 18"), "{log}");
    assert_eq!(
        project
            .fixture
            .model
            .count_in_last_request("produced no output"),
        0
    );
}

#[tokio::test]
async fn waiting_claude_turn_is_interruptible_and_has_no_scheduling_tools() {
    let fixture = AgentFixture::new(
        AgentKind::Claude,
        vec![(
            PROMPT,
            vec![create_background_step(AgentKind::Claude, GENERATOR_COMMAND)],
        )],
    );
    let mut running_turn = start_turn(AgentKind::Claude, &fixture, None);
    wait_until_idle(&mut running_turn).await;
    running_turn.send_command(TurnCommand::Interrupt);
    assert_eq!(
        running_turn.wait_for_result().await.exit,
        TurnExit::Interrupted
    );
    let model = &fixture.model;
    let is_offered =
        |tool: &str| model.get_tool_names().contains(tool) || model.count_in_last_request(tool) > 0;
    assert!(is_offered("CronList"));
    for tool in ["CronCreate", "ScheduleWakeup", "EnterWorktree"] {
        assert!(!is_offered(tool), "{tool}");
    }
}

#[tokio::test]
async fn claude_finishes_after_stopping_command_on_reminder() {
    let start_step = create_background_step(AgentKind::Claude, GENERATOR_COMMAND);
    let fixture = AgentFixture::new(
        AgentKind::Claude,
        vec![
            (PROMPT, vec![start_step, Text("Done.")]),
            (
                "stop it now",
                vec![Step::from_command("touch release; sleep 2")],
            ),
        ],
    );
    let running_turn = start_turn(AgentKind::Claude, &fixture, Some(Duration::from_secs(10)));
    let turn_exit = running_turn.wait_for_result().await.exit;
    assert!(
        matches!(turn_exit, TurnExit::Finished { .. }),
        "{turn_exit:?}"
    );
    assert_eq!(fixture.model.count_in_last_request("stop it now"), 1);
}

#[tokio::test]
async fn turn_waits_for_codex_subagent() {
    let spawn_input = json!({"task_name": "helper", "message": "help-out", "fork_turns": "none"});
    let fixture = AgentFixture::new(
        AgentKind::Codex,
        vec![
            (
                PROMPT,
                vec![ToolCall("spawn_agent", spawn_input), Text("I will wait.")],
            ),
            ("help-out", vec![Step::from_command(GENERATOR_COMMAND)]),
        ],
    );
    let mut running_turn = start_turn(AgentKind::Codex, &fixture, None);
    let is_reply =
        |event: &AgentEvent| matches!(event, AgentEvent::Entry(TranscriptEntry::Text { .. }));
    running_turn.wait_for_matching_event(is_reply).await;
    wait_until_idle(&mut running_turn).await;
    fixture.write_file("work/release", "");
    let turn_exit = running_turn.wait_for_result().await.exit;
    assert!(
        matches!(turn_exit, TurnExit::Finished { .. }),
        "{turn_exit:?}"
    );
    assert_eq!(
        fixture.read_file("work/generated").as_deref(),
        Some("half\n")
    );
}
