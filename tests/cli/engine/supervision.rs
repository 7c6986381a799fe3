//! Stall detection, budgets and agent questions. A script emulates Claude Code's side of the
//! protocol.

use serde_json::json;

use crate::support::exit_code::*;
use crate::support::project::{
    ONE_TASK, Project, TWO_TASK_CHAIN, TWO_TASKS, WRITE_TASK_FILE, wait_until,
};
use crate::support::pty::PtySession;

/// Without `--print` the script emulates the agent's interactive UI, and with `--json-schema` the
/// small model.
const CLAUDE_PROTOCOL_SCRIPT: &str = r#"
send_line() { printf '%s\n' "$1"; }
read_until() { while IFS= read -r line; do case $line in *"$1"*) return;; *get_usage*) send_line '{"type":"control_response","response":{"request_id":"usage"}}';; esac; done; exit; }
finish_turn() { send_line '{"type":"result","subtype":"success","result":"done"}'; cat >/dev/null; exit; }
send_tool_call() { send_line '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"c","name":"Bash","input":{"command":"make"}}]}}'; }
send_tool_result() { send_line '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"c","content":"","is_error":'$1'}]}}'; }
request_permission() { send_line '{"type":"control_request","request_id":"r","request":{"subtype":"can_use_tool","tool_name":"'$1'","input":'"$2"'}}'; read_until control_response; }
ask_question() { request_permission AskUserQuestion '{"questions":[{"question":"'"$1"'"}]}'; }
finish_with_cost() { send_line '{"type":"result","subtype":"success","result":"done","modelUsage":{"m":{"outputTokens":7,"costUSD":'$1'}}}'; cat >/dev/null; exit; }
ARGS="$*"
case "$*" in
*--json-schema*) log_line "model ${ARGS##*--model=}"; cat > $SIDE/asked; send_line '{"type":"result","total_cost_usd":0.01,"structured_output":'"$(cat $SIDE/reply)"'}'; exit;;
*--print*) ;;
*) log_line "$T user"; is_flag_set broken && exit 1; echo "own interface"; read -r typed; echo "$typed" > $T.txt; exit 130;;
esac
read_until '"role":"user"'
send_line '{"type":"system","subtype":"init","session_id":"c-'$T'"}'
send_line "$line" | sed 's/^{/{"isReplay":true,/'
send_line "$line" > $SIDE/message-$T
log_line "$T claude$(case "$*" in *--resume*) echo ' again';; esac)"
"#;

/// Creates a project in which the agent `claude` runs the shell code `turn`, and the agent `script`
/// writes its task's file.
pub(crate) fn create_claude_project(tasks: &str, turn: &str, settings: &str) -> Project {
    let project = Project::new(tasks, WRITE_TASK_FILE, "true");
    let program = project.side_directory.join("claude");
    project.write_script(&program, &format!("{CLAUDE_PROTOCOL_SCRIPT}{turn}"));
    project.write_config(&format!(
        "{settings}\nagents.claude.command = [{program:?}]"
    ));
    let config = project
        .read_file(".cantata/config.toml")
        .replace("agent = 'script'\nchecks", "agent = 'claude'\nchecks");
    project.write_file(".cantata/config.toml", &config);
    project
}

fn set_model_reply(project: &Project, value: serde_json::Value) {
    std::fs::write(project.side_directory.join("reply"), value.to_string()).unwrap();
}

const REPEAT_FAILING_CALL: &str =
    "for n in 1 2 3 4 5 6; do send_tool_call; send_tool_result true; done; cat >/dev/null; exit";

#[test]
fn idle_agent_is_restarted_in_same_session_without_consuming_attempt() {
    let turn = "is_first_call silent && { echo begun > a.txt; cat >/dev/null; exit; }; echo ended >> a.txt; finish_turn";
    let project = create_claude_project(ONE_TASK, turn, "silence = '3s'");
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("restarting: its agent produced no output");
    assert_eq!(project.read_script_log(), ["a claude", "a claude again"]);
    assert_eq!(
        project.run_git("show cantata/feature:a.txt"),
        "begun\nended"
    );
    assert_eq!(project.get_task("a")["attempts"], 1);
}

#[test]
fn tool_call_and_pending_question_do_not_trigger_idle_timeout() {
    let turn = "send_tool_call; sleep 4; send_tool_result false; ask_question 'Which?'; echo a > a.txt; finish_turn";
    let project = create_claude_project(ONE_TASK, turn, "silence = '3s'");
    project.run_plan_with_expected_code(EXIT_WAITING);
    std::thread::sleep(std::time::Duration::from_secs(4));
    project.run_cantata(EXIT_SUCCESS, "answer a this");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.read_script_log(), ["a claude"]);
}

#[test]
fn looping_agent_is_restarted_once_then_user_can_reassign() {
    let project = create_claude_project(ONE_TASK, REPEAT_FAILING_CALL, "");
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("repeated `Bash make` 6 times")
        .assert_output_contains("reassign to script");
    assert!(
        project
            .read_side_file("message-a")
            .contains("because it stalled")
    );
    project.run_cantata(EXIT_SUCCESS, "answer a Script");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        project.read_script_log(),
        ["a claude", "a claude again", "a implement"]
    );
    assert!(
        project
            .read_side_file("prompt-a-implement")
            .contains("Do a")
    );
}

#[test]
fn stalled_task_is_split_and_first_part_keeps_edits() {
    let turn = format!(
        "is_first_call loop && {{ echo begun > begun.txt; {REPEAT_FAILING_CALL}; }}; echo $T > $T.txt; finish_turn"
    );
    let project = create_claude_project(TWO_TASK_CHAIN, &turn, "on_stall = 'split'");
    set_model_reply(&project, json!({"parts": ["First half", "Second half"]}));
    project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("split into 2 parts");
    assert_eq!(
        project.run_git("log --reverse --format= --name-only trunk..cantata/feature"),
        "a-part-1.txt\nbegun.txt\na.txt\nb.txt"
    );
    assert!(
        project
            .read_side_file("message-a-part-1")
            .contains("First half")
    );
    assert!(project.read_side_file("message-a").contains("Second half"));
}

#[test]
fn idle_terminal_agent_is_escalated_without_sending_input() {
    let project = Project::new(
        ONE_TASK,
        "echo 'Log in?'; read -r key; echo $key > a.txt",
        "true",
    );
    project.write_config("silence = '1s'");
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("waiting for input in its pane");
    let tui = PtySession::spawn_cantata(&project, "attach a");
    tui.wait_for_text("Log in?")
        .wait_for_text("detach")
        .send_keys("mine\r");
    wait_until("the turn to finish", || {
        project.get_task("a")["saved"].is_string()
    });
    assert_eq!(
        (
            project.read_saved_file("a", "a.txt"),
            &project.get_status()["inbox"]
        ),
        ("mine".into(), &json!([]))
    );
}

#[test]
#[cfg(target_os = "linux")]
fn cpu_activity_resets_idle_timeout() {
    let busy_loop =
        "end=$(($(date +%s) + 7)); while [ $(date +%s) -lt $end ]; do :; done; echo a > a.txt";
    let project = Project::new(ONE_TASK, busy_loop, "true");
    project.write_config("silence = '4s'");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
}

#[test]
fn usage_limit_pauses_until_reset_or_uses_fallback_agent() {
    let rate_limit_script = r#"send_line '{"type":"rate_limit_event","rate_limit_info":{"status":"rejected","resetsAt":'$(($(date +%s) + WAIT))'}}'
        send_line '{"type":"result","is_error":true,"api_error_status":429}'; exit"#;
    let paused_project = create_claude_project(
        ONE_TASK,
        &format!(
            "WAIT=2; is_first_call limit && {{ {rate_limit_script}; }}; echo a > a.txt; finish_turn"
        ),
        "",
    );
    paused_project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("claude pauses");
    assert_eq!(
        (
            paused_project.read_script_log().len(),
            &paused_project.get_task("a")["attempts"]
        ),
        (2, &json!(1))
    );

    let fallback_project = create_claude_project(
        TWO_TASKS,
        &format!("WAIT=3600; {rate_limit_script}"),
        "jobs = 1\nagents.claude.fallback = 'script'",
    );
    fallback_project
        .run_plan_with_expected_code(EXIT_SUCCESS)
        .assert_output_contains("moves to script");
    let mut turns = fallback_project.read_script_log();
    turns.sort();
    assert_eq!(turns, ["a claude", "a implement", "b implement"]);
}

#[test]
fn exhausted_budget_stops_all_agents_and_saves_work() {
    let turn = "echo $T > $T.txt; is_flag_set more && { finish_turn; exit; }; set_flag $T; wait_for_flag a; wait_for_flag b; [ $T = a ] && finish_with_cost 3; cat >/dev/null; exit";
    let project = create_claude_project(TWO_TASKS, turn, "");
    project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --budget 2")
        .assert_output_contains("spent $3.00 of its $2.00");
    assert_eq!(project.read_saved_file("b", "b.txt"), "b");
    project.set_flag("more");
    project.run_cantata(
        EXIT_ERROR,
        &format!("answer {} 2.5", project.get_inbox_item_id("budget")),
    );
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("answer {} 10", project.get_inbox_item_id("budget")),
    );
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.get_status()["cost_usd"], 3.0);
    assert_eq!(project.get_task("a")["tokens"]["output"], 7);
}

#[test]
fn budget_prompts_at_start_for_agent_with_unknown_price() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --budget 5")
        .assert_output_contains("neither cost nor tokens");
    assert!(project.read_script_log().is_empty());
    project.approve_inbox_item("budget");
    project
        .run_cantata(EXIT_SUCCESS, "run --resume")
        .assert_output_contains("cost unknown");

    let codex_project = Project::new(ONE_TASK, "exit 1", "true");
    codex_project.write_config("roles.implement = 'codex'\nagents.codex.command = ['false']");
    codex_project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --budget 5")
        .assert_output_contains("The price of codex is unknown");
    let item = codex_project.get_inbox_item_id("budget");
    codex_project
        .run_cantata(EXIT_ERROR, &format!("answer {item} 3"))
        .assert_output_contains("neither a price nor a cap");
    codex_project.run_cantata(EXIT_SUCCESS, &format!("answer {item} 1.25/10"));
    for arguments in ["run --resume", "run --resume --reload-config"] {
        codex_project
            .run_cantata(EXIT_FAILURE, arguments)
            .assert_output_contains("codex cannot work");
    }
}

#[test]
fn run_wide_permission_is_not_requested_again() {
    let turn = r#"for n in 1 2; do request_permission Bash '{"command":"deploy"}'; send_line "$line" >> $T.txt; done; finish_turn"#;
    let project = create_claude_project(TWO_TASKS, turn, "");
    project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --stand-in")
        .assert_output_contains("--for-run");
    project.run_cantata(EXIT_SUCCESS, "approve a --for-run");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(
        project.run_git("grep -hc allow cantata/feature -- a.txt b.txt"),
        "2\n2"
    );
    assert!(
        project.read_side_file("asked").is_empty(),
        "the stand-in was asked for a permission"
    );
}

#[test]
fn stand_in_answers_only_with_quotation_and_user_can_overrule() {
    let tasks = "[{id: a, description: The button must be dark blue}, {id: b, description: Do b, dependencies: [a]}]";
    let turn = r#"case $T in a) ask_question 'Which colour?';; b) ask_question 'Which size?';; esac; send_line "$line" > $T.txt; finish_turn"#;
    let project = create_claude_project(tasks, turn, "");
    set_model_reply(
        &project,
        json!({"answer": "navy", "grounds": "must be dark blue"}),
    );
    project
        .run_cantata(EXIT_WAITING, "run feature.plan.yaml --stand-in")
        .assert_output_contains("Which size?");
    assert!(
        project
            .run_git("show cantata/feature:a.txt")
            .contains("navy")
    );
    assert!(
        project
            .read_side_file("message-b")
            .contains("Which colour? **navy**")
    );
    assert!(
        project
            .read_script_log()
            .contains(&"model haiku".to_owned())
    );
    project.run_cantata(EXIT_SUCCESS, "answer b large");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.get_status()["cost_usd"], 0.02);

    project.run_cantata(EXIT_SUCCESS, "overrule 1 green");
    project.run_cantata(EXIT_ERROR, "overrule 1 red");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    let log = project
        .run_cantata(EXIT_SUCCESS, "decisions --json")
        .parse_json();
    let answers = [0, 1].map(|index| log["decisions"][index]["answer"].as_str().unwrap());
    assert_eq!(answers, ["large", "green"]);
    let follow_up_task_id = project.get_status()["tasks"][2]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let prompt = project.read_side_file(&format!("message-{follow_up_task_id}"));
    assert!(
        prompt.contains("**green**")
            && prompt.contains("**large**")
            && !prompt.contains("**navy**"),
        "{prompt}"
    );
}

#[test]
fn takeover_ends_turn_and_queues_messages_until_release() {
    let turn = "echo $$ > $SIDE/pid; is_first_call wait && { cat >/dev/null; exit; }; finish_turn";
    let project = create_claude_project(ONE_TASK, turn, "");
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    project.wait_for_flag("once-wait");
    tui.wait_for_text("take over")
        .send_keys("t")
        .wait_for_text("own interface");
    assert!(!project.is_process_running("pid"));
    let second_tui = PtySession::spawn_cantata(&project, "");
    second_tui
        .wait_for_text("Tasks")
        .send_keys("m")
        .wait_for_text("Message to")
        .send_keys("say more\r")
        .wait_for_text_removal("Message to");
    wait_until("the message", || {
        project
            .read_file(".git/cantata/runs/feature/journal.jsonl")
            .contains("say more")
    });
    tui.send_keys("by hand\r").wait_for_text("A accept");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "by hand");
    assert_eq!(
        project.read_script_log(),
        ["a claude", "a user", "a claude again"]
    );
    assert!(project.read_side_file("message-a").contains("say more"));
}

#[test]
fn failed_takeover_lands_no_partial_work() {
    let turn = "echo half >> a.txt; is_first_call wait && { cat >/dev/null; exit; }; finish_turn";
    let project = create_claude_project(ONE_TASK, turn, "");
    project.set_flag("broken");
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    project.wait_for_flag("once-wait");
    tui.wait_for_text("take over").send_keys("t");
    project.wait_for_states("failed");
    project
        .run_cantata(EXIT_SUCCESS, "inbox")
        .assert_output_contains("could not be taken over");
    project.run_cantata(EXIT_SUCCESS, "approve a");
    project.wait_for_states("landed");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "half\nhalf");
    assert_eq!(
        project.read_script_log(),
        ["a claude", "a user", "a claude again"]
    );
}

#[test]
fn role_and_task_override_model_arguments_and_skill() {
    let tasks =
        "[{id: a, description: Do a}, {id: b, description: Do b, model: small, args: [-b]}]";
    let agent = r#"log_line "$T $ROLE: $CANTATA_MODEL $CANTATA_SKILL $*"; echo $ROLE > $T.txt"#;
    let project = Project::new(tasks, agent, "! grep implement b.txt");
    project.write_config("roles.implement = { model = 'big', args = ['-i'], skill = 'code-assist' }\nroles.repair.args = ['-r']");
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    let log_lines = project.read_script_log();
    for expected in [
        "a implement: big /code-assist -i",
        "b implement: small /code-assist -i -b",
        "b repair: small /code-assist -i -r -b",
    ] {
        assert!(log_lines.contains(&expected.to_owned()), "{log_lines:?}");
    }
}

#[test]
fn skill_output_files_become_role_document() {
    let agent = "mkdir -p ignored/implementation; echo 'Some notes' > ignored/summary.md
        printf '# Implementation Plan\\n\\n- [ ] 1. Add the theme\\n  - _Requirements: 1.1_\\n- [ ] 2. Add the switch\\n  - _Requirements: 1.1_\\n' > ignored/implementation/plan.md";
    let project = Project::new(ONE_TASK, agent, "true");
    project.write_config("roles.plan.skill = '/pdd'");
    project.write_file("feature.md", "# Theme\n\n## Overview\n\nA dark theme.\n");
    project.run_cantata(EXIT_SUCCESS, "decompose feature.md -o feature.made.yaml");
    assert_eq!(
        project
            .run_cantata(EXIT_SUCCESS, "plan feature.made.yaml --json")
            .parse_json()["tasks"][1]["name"],
        "Add the switch"
    );
}

#[test]
fn idle_run_makes_no_model_call() {
    let project = create_claude_project(
        ONE_TASK,
        "send_tool_call; set_flag begun; wait_for_flag never",
        "silence = '1s'\nstand_in = true",
    );
    project
        .run_plan_with_expected_code(EXIT_WAITING)
        .assert_output_contains("has waited 12");
    assert_eq!(project.read_script_log(), ["a claude"]);
}
