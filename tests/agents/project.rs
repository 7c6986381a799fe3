//! A small repository in which the real binary runs with a real agent CLI.

use std::process::{Command, Output};
use std::time::Duration;

use cantata::config::agent::AgentKind;
use serde_json::Value;

use crate::exit_code::*;
use crate::fixture::{AgentFixture, wait_until};
use crate::model::{Script, Step};

const CHECK_SCRIPT: &str = "test -e words/repaired && exit
if grep -rq broken words; then echo 'a word is corrupt'; exit 1; fi
";

pub(crate) struct Project {
    pub fixture: AgentFixture,
}

impl Project {
    /// Uses Claude Code without a sandbox, so that each command needs the user's permission.
    pub(crate) fn new(plan: &str, scripts: Vec<Script>) -> Self {
        let project = Self::with_agent(AgentKind::Claude, plan, scripts);
        let config = "home/.config/cantata/config.toml";
        project.fixture.write_file(config, "sandbox = 'off'\n");
        project
    }

    /// Creates a repository with `plan.yaml`, and default settings except for the agent and the
    /// check. The check fails if a file in `words` contains "broken" and `words/repaired` does not
    /// exist.
    pub(crate) fn with_agent(kind: AgentKind, plan: &str, scripts: Vec<Script>) -> Self {
        let fixture = AgentFixture::new(kind, scripts);
        let config = format!("agent = '{}'\nchecks = ['sh check.sh']\n", kind.get_name());
        let files = [
            ("work/plan.yaml", plan),
            ("work/spec.md", "# Words\n\n- FR-001: A word has a file.\n"),
            ("work/check.sh", CHECK_SCRIPT),
            ("work/words/first", "first\n"),
            ("work/.cantata/config.toml", &config),
            (
                "home/.gitconfig",
                "[user]\nname = Test\nemail = test@example.com\n",
            ),
        ];
        for (path, text) in files {
            fixture.write_file(path, text);
        }
        let project = Self { fixture };
        project.run_git(&["init", "--initial-branch=main"]);
        project.run_git(&["add", "--all"]);
        project.run_git(&["commit", "--message=Start"]);
        project
    }

    /// Runs cantata, asserts that it exits with `expected_code`, and returns its stdout.
    #[track_caller]
    pub(crate) fn run_cantata(&self, arguments: &[&str], expected_code: i32) -> String {
        check_output(
            self.run_program(env!("CARGO_BIN_EXE_cantata"), arguments),
            expected_code,
        )
    }

    #[track_caller]
    pub(crate) fn run_git(&self, arguments: &[&str]) -> String {
        check_output(self.run_program("git", arguments), 0)
    }

    pub(crate) fn get_status(&self) -> Value {
        serde_json::from_str(&self.run_cantata(&["status", "--json"], EXIT_SUCCESS)).unwrap()
    }

    /// Polls the status until it satisfies `predicate`, and returns it. Panics if the run ends
    /// first.
    pub(crate) async fn wait_for_status(&self, predicate: impl Fn(&Value) -> bool) -> Value {
        let has_ended =
            |status: &Value| status["state"] == "finished" || status["state"] == "failed";
        let mut status = Value::Null;
        wait_until(|| {
            status = self.get_status();
            predicate(&status) || has_ended(&status)
        })
        .await;
        assert!(predicate(&status), "{status}");
        status
    }

    /// Lists the files that the run's branch changes.
    pub(crate) fn list_landed_files(&self) -> String {
        let status = self.get_status();
        let branch = status["branch"].as_str().unwrap();
        let files = self.run_git(&["diff", "--name-only", "main", branch]);
        files.replace('\n', " ")
    }

    /// Lists the pid and name of each process whose working directory is a worktree: in the home
    /// directory, or at the checkout's path in a sandbox's mount namespace.
    pub(crate) fn list_worktree_processes(&self) -> Vec<(String, String)> {
        let home = self.fixture.resolve_path("home");
        let checkout = self.fixture.resolve_path("work");
        let current_namespace = std::fs::read_link("/proc/self/ns/mnt").unwrap();
        let read_worktree_process = |entry: std::fs::DirEntry| {
            let directory = std::fs::read_link(entry.path().join("cwd")).ok()?;
            let is_sandboxed =
                std::fs::read_link(entry.path().join("ns/mnt")).ok()? != current_namespace;
            (directory.starts_with(&home) || is_sandboxed && directory.starts_with(&checkout))
                .then_some(())?;
            let name = std::fs::read_to_string(entry.path().join("comm")).ok()?;
            Some((
                entry.file_name().into_string().ok()?,
                name.trim().to_owned(),
            ))
        };
        let entries = std::fs::read_dir("/proc").unwrap();
        entries
            .flatten()
            .filter_map(read_worktree_process)
            .collect()
    }

    fn run_program(&self, program: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.fixture.resolve_path("work"))
            .env_clear()
            .envs(&self.fixture.env_vars);
        let mut command = assert_cmd::Command::from_std(command);
        command.timeout(Duration::from_secs(300)).output().unwrap()
    }
}

impl Drop for Project {
    /// Stops the run. The engine outlives its client, so a failed test would leak it and its
    /// agents.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let print_output = |arguments: &[&str]| {
                let output = self
                    .run_program(env!("CARGO_BIN_EXE_cantata"), arguments)
                    .stdout;
                for line in String::from_utf8_lossy(&output).lines() {
                    eprintln!("{line:.400}");
                }
                output
            };
            let status: Value =
                serde_json::from_slice(&print_output(&["status", "--json"])).unwrap_or_default();
            for task in status["tasks"].as_array().into_iter().flatten() {
                print_output(&["logs", task["id"].as_str().unwrap_or_default()]);
            }
        }
        self.run_program(env!("CARGO_BIN_EXE_cantata"), &["stop"]);
    }
}

#[track_caller]
fn check_output(output: Output, expected_code: i32) -> String {
    assert_eq!(output.status.code(), Some(expected_code), "{output:#?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub(crate) fn create_word_step(name: &str) -> Step {
    Step::from_file(&format!("words/{name}"), &format!("{name}\n"))
}

pub(crate) fn collect_task_field(status: &Value, field: &str) -> Value {
    let tasks = status["tasks"].as_array().unwrap();
    tasks.iter().map(|task| task[field].clone()).collect()
}

/// Returns the id of the first inbox item of type `kind`.
pub(crate) fn find_inbox_item_id<'a>(status: &'a Value, kind: &str) -> &'a str {
    let mut inbox = status["inbox"].as_array().unwrap().iter();
    let item = inbox.find(|item| item["kind"] == kind);
    item.unwrap_or_else(|| panic!("no {kind} in {status}"))["id"]
        .as_str()
        .unwrap()
}
