//! `cantata mcp` over stdio, and the approval gate of a proposed run.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::project::*;

struct McpClient {
    server: Child,
    replies: BufReader<ChildStdout>,
    request_count: u64,
}

impl McpClient {
    fn spawn_server(project: &Project) -> Self {
        let mut command = project.create_command(CANTATA_BINARY);
        command.args(["mcp", "--verbose"]).env("FROM", "server");
        let streams = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = streams.spawn().unwrap();
        let replies = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self {
            server,
            replies,
            request_count: 0,
        };
        let client_info = json!({"name": "test", "version": "1"});
        let parameters =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client_info});
        let response = client.send_request("initialize", parameters);
        assert_eq!(response["result"]["serverInfo"]["name"], "cantata");
        client.send_message(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send_message(&mut self, message: Value) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    /// Sends a request and returns the next line as its response, so any other output on stdout
    /// fails the test.
    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.request_count += 1;
        self.send_message(
            json!({"jsonrpc": "2.0", "id": self.request_count, "method": method, "params": params}),
        );
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(reply["id"], self.request_count, "{reply}");
        reply
    }

    #[track_caller]
    fn call_tool(&mut self, name: &str, arguments: Value, expects_error: bool) -> Value {
        let reply = self.send_request("tools/call", json!({"name": name, "arguments": arguments}));
        assert_eq!(reply["result"]["isError"], expects_error, "{reply}");
        reply["result"]["structuredContent"].clone()
    }

    #[track_caller]
    fn call_tool_successfully(&mut self, name: &str, arguments: Value) -> Value {
        self.call_tool(name, arguments, false)
    }

    fn propose_run(&mut self) -> Value {
        self.call_tool_successfully("run", json!({"plan": "feature.plan.yaml"}))
    }

    /// Asserts that the only inbox item, of type `kind`, rejects the answer `text` and remains
    /// open.
    #[track_caller]
    fn assert_answer_rejected(&mut self, project: &Project, kind: &str, text: &str) {
        let item = project.get_inbox_item_id(kind);
        let error = &self.call_tool("answer", json!({"item": item, "text": text}), true)["error"];
        assert_eq!(error["code"], "refused", "{error}");
        let hint = error["hint"].as_str().unwrap();
        assert!(
            hint.contains(&format!("`cantata approve {item}`")),
            "{hint}"
        );
        assert_eq!(project.get_inbox_item_id(kind), item);
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        // `wait` closes the server's stdin, which causes the server to exit.
        let status = self.server.wait().unwrap();
        assert!(status.success() || std::thread::panicking());
    }
}

#[test]
fn tool_results_equal_command_json_output() {
    let project = Project::new(
        "[{id: a, description: Do a, gate: true}]",
        WRITE_TASK_FILE,
        "true",
    );
    project.write_file("feature.md", "# Feature\n\n- **FR-001**: It is fast. TBD\n");
    let mut client = McpClient::spawn_server(&project);
    let list_response = client.send_request("tools/list", json!({}));
    let tools = list_response["result"]["tools"].as_array().unwrap().iter();
    let names: Vec<_> = tools.map(|tool| tool["name"].as_str().unwrap()).collect();
    assert_eq!(
        names,
        ["analyze", "plan", "run", "status", "inbox", "answer"]
    );

    let analysis = client.call_tool_successfully("analyze", json!({"spec": "feature.md"}));
    assert_eq!(project.run_git("status --porcelain"), "");
    assert_eq!(
        analysis,
        project
            .run_cantata(EXIT_SUCCESS, "analyze feature.md --json")
            .parse_json()
    );
    assert_eq!(
        client.call_tool_successfully("plan", json!({"plan": "feature.plan.yaml"})),
        project
            .run_cantata(EXIT_SUCCESS, "plan feature.plan.yaml --json")
            .parse_json()
    );
    assert_eq!(
        client.call_tool("status", json!({}), true),
        project
            .run_cantata(EXIT_ERROR, "status --json")
            .parse_json()
    );
    assert_eq!(
        client.call_tool("plan", json!({"plan": "absent.yaml"}), true),
        project
            .run_cantata(EXIT_ERROR, "plan absent.yaml --json")
            .parse_json()
    );
    project.run_plan_with_expected_code(EXIT_WAITING);
    assert_eq!(
        client.call_tool_successfully("status", json!({"run": "feature"})),
        project.get_status()
    );
    assert_eq!(
        client.call_tool_successfully("inbox", json!({})),
        project
            .run_cantata(EXIT_SUCCESS, "inbox --json")
            .parse_json()
    );
}

#[test]
fn proposed_run_lists_commands_and_runs_none_before_approval() {
    let long_command = format!("true{}&& $SIDE/check", " ".repeat(300));
    let tasks = format!(
        "[{{id: a, description: \"Do a\\nsandbox  on\\e[8m\", checks: ['{long_command}']}}]"
    );
    let project = Project::new(&tasks, WRITE_TASK_FILE, "log_line check");
    project.write_config("setup = ['echo setup >> $SIDE/notes']");
    let status = McpClient::spawn_server(&project).propose_run();
    assert_eq!(status["state"], "waiting");
    project
        .run_cantata(EXIT_SUCCESS, "inbox")
        .assert_output_contains("task     a: Do a")
        .assert_output_contains("│          sandbox  on␛[8m")
        .assert_output_contains(&long_command)
        .assert_output_contains("setup    echo setup >> $SIDE/notes")
        .assert_output_contains("check    $SIDE/check")
        .assert_output_contains("script runs ")
        .assert_output_contains("sandbox  off");

    project.run_cantata(EXIT_WAITING, "run --resume");
    project.run_cantata(EXIT_WAITING, "run --resume --reload-config");
    project.run_cantata(EXIT_WAITING, "run --resume-from a");
    project.signal_engine(Signal::SIGKILL);
    project.run_cantata(EXIT_WAITING, "run --resume");
    project.run_cantata(EXIT_FAILURE, "accept");
    assert_eq!(project.read_script_log(), [""; 0]);

    project.approve_inbox_item("gate");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.read_script_log()[..2], ["setup", "a implement"]);
    assert_eq!(project.get_task_states(), "landed");
}

#[test]
fn approved_run_uses_approver_environment() {
    let project = Project::new(ONE_TASK, "echo ${FROM:-user} > a.txt", "true");
    McpClient::spawn_server(&project).propose_run();
    project.run_cantata(EXIT_SUCCESS, "approve 1");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "user");
}

#[test]
fn changed_proposal_needs_new_approval_and_denial_rejects_run() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.run_cantata(EXIT_WAITING, "run feature.plan.yaml --propose");
    let first_item_id = project.get_inbox_item_id("gate");
    project
        .run_cantata(EXIT_WAITING, "run --resume --check other")
        .assert_output_contains("check    other");
    project.run_cantata(EXIT_ERROR, &format!("approve {first_item_id}"));
    project.run_cantata(EXIT_SUCCESS, "add 'Do more'");
    project
        .run_cantata(EXIT_SUCCESS, "inbox")
        .assert_output_contains("do-more: Do more");
    project.run_cantata(
        EXIT_SUCCESS,
        &format!("deny {}", project.get_inbox_item_id("gate")),
    );
    assert_eq!(project.get_status()["state"], "rejected");
    project.run_cantata(EXIT_FAILURE, "run --resume");
    assert_eq!(project.read_script_log(), [""; 0]);
}

#[test]
fn proposed_brief_waits_for_approval() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let status = McpClient::spawn_server(&project)
        .call_tool_successfully("run", json!({"brief": "Say \"it's $HOME\""}));
    let evidence = status["inbox"][0]["evidence"].as_str().unwrap();
    assert!(
        evidence.contains("Specify: Say \"it's $HOME\""),
        "{evidence}"
    );
    assert_eq!(
        (&status["state"], project.read_script_log().len()),
        (&"waiting".into(), 0)
    );
}

#[test]
fn unsafe_arguments_are_rejected_and_server_survives_bad_calls() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let mut client = McpClient::spawn_server(&project);
    for key in ["no_sandbox", "check", "protocol", "budget", "proposed"] {
        let error = client.call_tool(
            "run",
            json!({"plan": "feature.plan.yaml", key: false}),
            true,
        );
        assert!(
            error["error"]["message"].to_string().contains(key),
            "{error}"
        );
    }
    for arguments in [
        json!({}),
        json!({"brief": " "}),
        json!({"plan": "a", "brief": "b"}),
        json!({"plan": 1}),
    ] {
        assert_eq!(
            client.call_tool("run", arguments, true)["error"]["code"],
            "bad-input"
        );
    }
    let unknown_tool_response = client.send_request("tools/call", json!({"name": "approve"}));
    assert_eq!(unknown_tool_response["error"]["code"], -32602);
    client.call_tool("plan", json!({"plan": "/dev/stdin"}), true);
    nix::unistd::mkfifo(&project.repo.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (tool, key) in [("plan", "plan"), ("analyze", "spec"), ("run", "plan")] {
        client.call_tool(tool, json!({key: "pipe"}), true);
    }
    assert_eq!(
        client.call_tool_successfully("inbox", json!({}))["inbox"],
        json!([])
    );
    project
        .run_cantata(EXIT_ERROR, "status")
        .assert_output_contains("no run yet");
}

#[test]
fn answer_tool_rejects_gate_failure_and_budget_items() {
    let project = Project::new(
        "[{id: a, description: Do a, gate: true}]",
        "is_first_call fails && exit 1; echo a > a.txt",
        "true",
    );
    project.write_config("attempts = 1\nbudget_usd = 5");
    let mut client = McpClient::spawn_server(&project);
    project.run_plan_with_expected_code(EXIT_WAITING);
    client.assert_answer_rejected(&project, "budget", "100");
    project.approve_inbox_item("budget");
    project.run_cantata(EXIT_FAILURE, "run --resume");
    client.assert_answer_rejected(&project, "failure", "try again");
    project.run_cantata(EXIT_SUCCESS, "retry a");
    project.run_cantata(EXIT_WAITING, "run --resume");
    client.assert_answer_rejected(&project, "gate", "change it");
}

#[test]
fn answer_tool_rejects_start_gate_and_engine_questions() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.remove_configured_checks();
    let mut client = McpClient::spawn_server(&project);
    client.propose_run();
    client.assert_answer_rejected(&project, "gate", "yes");
    project.run_cantata(EXIT_SUCCESS, "approve 1");
    project.run_cantata(EXIT_WAITING, "run --resume");
    client.assert_answer_rejected(&project, "question", "true");
}

#[test]
fn answer_tool_accepts_agent_question_and_rejects_permission() {
    let turn = r#"ask_question 'Which?'; send_line "$line" > $SIDE/answer; request_permission Bash '{"command":"make"}'; echo a > a.txt; finish_turn"#;
    let project = crate::engine::supervision::create_claude_project(ONE_TASK, turn, "");
    project.run_plan_with_expected_code(EXIT_WAITING);
    let mut client = McpClient::spawn_server(&project);
    let item = project.get_inbox_item_id("question");
    let text = "it's `this` $(one)";
    client.call_tool("answer", json!({"item": item, "text": " "}), true);
    client.call_tool_successfully("answer", json!({"item": item, "text": text}));
    wait_until("a permission", || {
        project.get_status()["inbox"][0]["kind"] == "permission"
    });
    assert!(project.read_side_file("answer").contains(text));
    client.assert_answer_rejected(&project, "permission", "yes");
    let log = project
        .run_cantata(EXIT_SUCCESS, "decisions --json")
        .parse_json();
    assert_eq!(log["decisions"][0]["by"], "mcp");
}

#[test]
fn shell_on_proposed_task_runs_no_setup() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_config("setup = ['touch $SIDE/set-up']");
    project.run_cantata(EXIT_WAITING, "run feature.plan.yaml --propose");
    project
        .run_task_shell("a", "cat shared.txt")
        .assert_output_contains("one");
    assert!(!project.side_directory.join("set-up").exists());
}
