//! Claude Code's token usage is counted for each response, and the budget is enforced.

use std::time::Duration;

use cantata::config::agent::AgentKind;
use cantata::infra::agent::{AgentEvent, Driver, TurnCommand, UserReply};
use serde_json::{Value, json};

use super::{TRIGGER, create_finished_exit, create_fixture, run_turn};
use crate::exit_code::*;
use crate::fixture::{AgentFixture, RunningTurn, create_claude_driver, extract_permission};
use crate::model::Step::{self, Hang, Slow, Text, ToolCall};
use crate::model::USAGE;
use crate::project::{Project, collect_task_field, find_inbox_item_id};

#[tokio::test]
async fn usage_is_reported_during_turn_including_subagents() {
    let subagent_input = json!({"description": "Help", "prompt": "help-out", "subagent_type": "general-purpose", "run_in_background": false});
    let scripts = vec![
        (TRIGGER, vec![ToolCall("Agent", subagent_input), Hang]),
        (
            "help-out",
            vec![Step::from_command("sh -c true"), Text("Helped.")],
        ),
    ];
    let fixture = AgentFixture::new(AgentKind::Claude, scripts);
    let mut running_turn = RunningTurn::start_claude(fixture.create_turn_request(TRIGGER));
    let (request, _) = running_turn.wait_for_event(extract_permission).await;
    let reply = UserReply::Allow;
    running_turn.send_command(TurnCommand::Reply { request, reply });
    while running_turn.sum_tokens().get_total() < 3 * USAGE.get_total() {
        running_turn.wait_for_event(|_| Some(())).await;
    }
    running_turn.send_command(TurnCommand::Interrupt);
    let outcome = running_turn.wait_for_result().await;
    assert_eq!(outcome.tokens, fixture.model.get_served_tokens());
    assert!(outcome.cost > 0.0);
}

#[tokio::test]
async fn slow_response_emits_heartbeats_and_unknown_model_has_no_price() {
    let fixture = create_fixture([Slow(Duration::from_secs(3), Text("Done.").into())]);
    let driver = Driver {
        model: Some("home-made".into()),
        ..create_claude_driver()
    };
    let mut running_turn =
        RunningTurn::start_with_driver(driver, fixture.create_turn_request(TRIGGER));
    running_turn
        .wait_for_matching_event(|event| matches!(event, AgentEvent::Heartbeat))
        .await;
    running_turn
        .wait_for_matching_event(|event| {
            matches!(event, AgentEvent::TokenUsage { priced: false, .. })
        })
        .await;
    let outcome = running_turn.wait_for_result().await;
    assert_eq!(
        (outcome.exit, outcome.cost),
        (create_finished_exit("Done."), 0.0)
    );
}

#[tokio::test]
async fn concurrent_agents_exceed_budget_by_at_most_one_response_each() {
    let reply_usd = run_turn(create_fixture([]).create_turn_request(TRIGGER))
        .await
        .cost;
    let create_task = |number| json!({"id": format!("t{number}"), "description": "Keep writing."});
    let plan = json!({"tasks": Vec::from_iter((0..8).map(create_task))});
    let append_step = Step::from_command("echo $CANTATA_TASK >>words/$CANTATA_TASK");
    let create_slow_step = |step| Slow(Duration::from_millis(400), Box::new(step));
    let project = Project::with_agent(AgentKind::Claude, &plan.to_string(), Vec::new());
    let model = &project.fixture.model;
    // All 8 agents write a file and wait for an answer before they consume most of the budget.
    let mut steps = vec![append_step.clone(), Step::Question("Ready?", ["Yes", "No"])];
    steps.extend(vec![create_slow_step(append_step); 100]);
    model.replace_scripts(vec![("Keep writing.", steps)]);
    let budget_replies = 60.0;
    let budget_usd = (budget_replies * reply_usd).to_string();
    project.run_cantata(
        &["run", "plan.yaml", "--jobs=8", "--budget", &budget_usd],
        EXIT_WAITING,
    );
    let inbox = project.get_status()["inbox"].as_array().unwrap().clone();
    assert_eq!(inbox.len(), 8, "{inbox:?}");
    std::thread::scope(|scope| {
        for question in &inbox {
            scope.spawn(|| {
                project.run_cantata(
                    &["answer", question["id"].as_str().unwrap(), "Yes"],
                    EXIT_SUCCESS,
                )
            });
        }
    });
    project.run_cantata(&["run", "--resume"], EXIT_WAITING);

    let status = project.get_status();
    assert_eq!(project.list_worktree_processes(), []);
    let served_count = (model.get_served_tokens().get_total() / USAGE.get_total()) as f64;
    eprintln!("{served_count} replies were served on a budget of {budget_replies}");
    assert!(
        (budget_replies - 8.0..=budget_replies + 8.0).contains(&served_count),
        "{served_count}"
    );
    let tasks = status["tasks"].as_array().unwrap().iter();
    let verify_saved_file = |task: &Value| {
        let [saved_commit, id] = ["saved", "id"].map(|field| task[field].as_str().unwrap());
        project.run_git(&["show", &format!("{saved_commit}:words/{id}")]);
        format!("words/{id}")
    };
    let files = Vec::from_iter(tasks.map(verify_saved_file));

    model.replace_scripts(Vec::new());
    project.run_cantata(
        &["approve", find_inbox_item_id(&status, "budget")],
        EXIT_SUCCESS,
    );
    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), files.join(" "));
    assert_eq!(
        collect_task_field(&project.get_status(), "attempts"),
        json!(vec![1; 8])
    );
}
