//! A temporary git repository with its own home directory, in which tests run the cantata binary.

use crate::support::exit_code::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const CANTATA_BINARY: &str = env!("CARGO_BIN_EXE_cantata");

/// Returns the binary that [`Project::spawn_cantata`] starts: `CANTATA_TEST_BINARY` if it is set,
/// otherwise this build's.
pub fn get_binary_path() -> String {
    std::env::var("CANTATA_TEST_BINARY").unwrap_or_else(|_| CANTATA_BINARY.to_owned())
}

/// Shell functions with which agent and check scripts log their calls and synchronize through flag
/// files in `$SIDE`.
const PRELUDE: &str = r#"#!/bin/sh
T=$CANTATA_TASK ROLE=$CANTATA_ROLE
log_line() { echo "$*" >> "$SIDE/notes"; }
set_flag() { touch "$SIDE/$1"; }
is_flag_set() { test -e "$SIDE/$1"; }
wait_for_flag() { n=0; until is_flag_set "$1"; do n=$((n + 1)); [ $n -lt 3000 ] || exit 99; sleep 0.02; done; }
is_first_call() { ! is_flag_set "once-$1" && set_flag "once-$1"; }
"#;

pub struct Project {
    root: tempfile::TempDir,
    pub repo: PathBuf,
    /// The directory outside the repository that scripts and tests share, exported as `$SIDE`.
    pub side_directory: PathBuf,
    /// Additional environment variables for every command.
    pub env_vars: Vec<(&'static str, String)>,
}

pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// Creates a repository with one commit. `agent` and `check` are shell scripts, and `tasks` is
    /// the plan's task list in YAML.
    pub fn new(tasks: &str, agent: &str, check: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let root_path = root.path().canonicalize().unwrap();
        let project = Self {
            repo: root_path.join("my repo"),
            side_directory: root_path.join("side"),
            env_vars: Vec::new(),
            root,
        };
        for directory in [
            &project.repo,
            &project.side_directory,
            &root_path.join("home"),
        ] {
            fs::create_dir(directory).unwrap();
        }
        project.run_git("init -q -b trunk");
        project.run_git("config user.name Tester");
        project.run_git("config user.email tester@example.invalid");
        project.write_file("shared.txt", "one\n");
        project.write_file(
            ".gitignore",
            "ignored*\n.env\nbuild/\n/.cantata/\n/feature.*\n",
        );
        project.commit_all_changes();
        project.write_file("feature.plan.yaml", &format!("tasks: {tasks}\n"));
        let record_turn =
            r#"log_line "$T $ROLE"; cp "$CANTATA_PROMPT_FILE" "$SIDE/prompt-$T-$ROLE""#;
        project.write_script(
            &project.side_directory.join("agent"),
            &format!("{record_turn}\n{agent}"),
        );
        project.write_script(&project.side_directory.join("check"), check);
        project.write_config("");
        project.write_user_file("config.toml", "");
        project
    }

    /// Writes the repository's config: the script agent, the check, and the TOML lines in
    /// `settings`.
    pub fn write_config(&self, settings: &str) {
        let agent = self.side_directory.join("agent");
        let config = format!(
            "agent = 'script'\nchecks = ['$SIDE/check']\n{settings}\n[agents.script]\ncommand = [{agent:?}]\n"
        );
        self.write_file(".cantata/config.toml", &config);
    }

    /// Removes the `checks` key that [`Self::write_config`] writes.
    pub fn remove_configured_checks(&self) {
        let config = self.read_file(".cantata/config.toml");
        let config = config.replace("checks = ['$SIDE/check']", "");
        self.write_file(".cantata/config.toml", &config);
    }

    /// Starts a run of 20 tasks and waits until all 20 agents have started.
    pub fn start_twenty_agents(agent: &str) -> Self {
        let tasks: Vec<String> = (0..20)
            .map(|index| format!("{{id: t{index}, description: x}}"))
            .collect();
        let project = Self::new(&format!("[{}]", tasks.join(", ")), agent, "true");
        project.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --jobs 20 --detach");
        wait_until("twenty agents", || project.read_script_log().len() == 20);
        project
    }

    pub fn write_script(&self, path: &Path, body: &str) {
        // A child process writes the file: if another test forks while this process has it open for
        // writing, executing it fails with `ETXTBSY`.
        let temporary_path = path.with_extension("tmp");
        fs::write(&temporary_path, format!("{PRELUDE}{body}\n")).unwrap();
        assert!(
            Command::new("cp")
                .arg(&temporary_path)
                .arg(path)
                .status()
                .unwrap()
                .success()
        );
        fs::remove_file(temporary_path).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn create_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.repo)
            .env_clear()
            .stdin(Stdio::null());
        command
            .env(
                "PATH",
                format!(
                    "{}/bin:{}",
                    self.side_directory.display(),
                    std::env::var("PATH").unwrap()
                ),
            )
            .env("HOME", self.root.path().join("home"));
        command
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("SIDE", &self.side_directory)
            .env("CANTATA", CANTATA_BINARY)
            .envs(self.env_vars.iter().cloned());
        command
    }

    /// Spawns cantata with `arguments`, which are split by shell rules.
    pub fn spawn_cantata(&self, arguments: &str) -> Child {
        let mut command = self.create_command(&get_binary_path());
        command.args(shell_words::split(arguments).unwrap());
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Runs cantata with `arguments` and asserts that it exits with `expected_code`.
    #[track_caller]
    pub fn run_cantata(&self, expected_code: i32, arguments: &str) -> CommandOutput {
        wait_for_output(self.spawn_cantata(arguments)).assert_exit_code(expected_code)
    }

    #[track_caller]
    pub fn run_plan_with_expected_code(&self, expected_code: i32) -> CommandOutput {
        self.run_cantata(expected_code, "run feature.plan.yaml")
    }

    #[track_caller]
    pub fn start_detached_run(&self) {
        self.run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --detach");
    }

    /// Runs `cantata shell` for `task` with `commands` on stdin.
    #[track_caller]
    pub fn run_task_shell(&self, task: &str, commands: &str) -> CommandOutput {
        let mut command = assert_cmd::Command::from_std(self.create_command(CANTATA_BINARY));
        CommandOutput::from(
            command
                .args(["shell", task])
                .write_stdin(commands)
                .output()
                .unwrap(),
        )
        .assert_exit_code(EXIT_SUCCESS)
    }

    pub fn get_status(&self) -> Value {
        self.run_cantata(EXIT_SUCCESS, "status --json").parse_json()
    }

    pub fn get_task(&self, id: &str) -> Value {
        let status = self.get_status();
        status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|task| task["id"] == id)
            .unwrap()
            .clone()
    }

    /// Returns the task states in plan order, separated by spaces.
    pub fn get_task_states(&self) -> String {
        let status = self.get_status();
        let states = status["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task["state"].as_str().unwrap());
        states.collect::<Vec<_>>().join(" ")
    }

    /// Asserts that the inbox has exactly one item, of type `kind`, and returns its id.
    #[track_caller]
    pub fn get_inbox_item_id(&self, kind: &str) -> String {
        let inbox = self.run_cantata(EXIT_SUCCESS, "inbox --json").parse_json()["inbox"].clone();
        assert_eq!(
            (inbox.as_array().unwrap().len(), &inbox[0]["kind"]),
            (1, &kind.into()),
            "{inbox}"
        );
        inbox[0]["id"].as_str().unwrap().to_owned()
    }

    /// Approves the only inbox item, which must be of type `kind`.
    #[track_caller]
    pub fn approve_inbox_item(&self, kind: &str) {
        let id = self.get_inbox_item_id(kind);
        self.run_cantata(EXIT_SUCCESS, &format!("approve {id}"));
    }

    /// Reads `file` from the saved ref that `status` reports for `task`.
    #[track_caller]
    pub fn read_saved_file(&self, task: &str, file: &str) -> String {
        self.run_git(&format!(
            "show {}:{file}",
            self.get_task(task)["saved"].as_str().unwrap()
        ))
    }

    #[track_caller]
    pub fn run_git(&self, arguments: &str) -> String {
        let output = self
            .create_command("git")
            .args(shell_words::split(arguments).unwrap())
            .output()
            .unwrap();
        CommandOutput::from(output)
            .assert_exit_code(EXIT_SUCCESS)
            .stdout
            .trim_end()
            .to_owned()
    }

    /// Lists the files on the run's branch, omitting the two files of the initial commit.
    pub fn list_landed_files(&self) -> String {
        let files = self.run_git("ls-tree -r --name-only cantata/feature");
        files
            .lines()
            .filter(|file| !["shared.txt", ".gitignore"].contains(file))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Whether any ref under `refs/cantata` has a file that contains `text`.
    pub fn has_text_in_refs(&self, text: &str) -> bool {
        let refs = self.run_git("for-each-ref --format=%(refname) refs/cantata");
        let mut grep = self.create_command("git");
        !refs.is_empty()
            && grep
                .args(["grep", "-qF", text])
                .args(refs.lines())
                .status()
                .unwrap()
                .success()
    }

    pub fn commit_all_changes(&self) {
        self.run_git("add -A");
        self.run_git("commit -qm change");
    }

    pub fn write_file(&self, file: &str, text: &str) {
        let path = self.repo.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read_file(&self, file: &str) -> String {
        fs::read_to_string(self.repo.join(file)).unwrap()
    }

    /// Reads `file` from `$SIDE`, where scripts write their results. Returns an empty string if it
    /// does not exist.
    pub fn read_side_file(&self, file: &str) -> String {
        fs::read_to_string(self.side_directory.join(file))
            .unwrap_or_default()
            .trim_end()
            .to_owned()
    }

    /// Returns the lines of the script log: `TASK ROLE` for each turn, and any line that a script
    /// appended.
    pub fn read_script_log(&self) -> Vec<String> {
        self.read_side_file("notes")
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Counts the lines of the script log that equal `text`.
    pub fn count_script_log_lines(&self, text: &str) -> usize {
        let lines = self.read_script_log();
        lines.iter().filter(|line| *line == text).count()
    }

    pub fn set_flag(&self, flag: &str) {
        fs::write(self.side_directory.join(flag), "").unwrap();
    }

    #[track_caller]
    pub fn wait_for_flag(&self, flag: &str) {
        wait_until(flag, || self.side_directory.join(flag).exists());
    }

    #[track_caller]
    pub fn wait_for_states(&self, states: &str) {
        wait_until(states, || self.get_task_states() == states);
    }

    /// Sends `signal` to the engine, if it is running, and waits until it exits.
    pub fn signal_engine(&self, signal: Signal) {
        let endpoint = cantata::ipc::Endpoint::new(&self.repo.join(".git/cantata"));
        if let Some(pid) = endpoint.get_engine_pid() {
            let _ = kill(Pid::from_raw(pid as i32), signal);
            wait_until("the engine to exit", || {
                endpoint.get_engine_pid() != Some(pid)
            });
        }
    }

    /// Writes `file` in the user's config directory: the config, a theme or a keymap. The sandbox
    /// is disabled unless the config contains a sandbox setting, because scripts must write to
    /// `$SIDE`.
    pub fn write_user_file(&self, file: &str, text: &str) {
        let disables_sandbox = file == "config.toml" && !text.contains("sandbox");
        let text = &format!(
            "{}{text}",
            if disables_sandbox {
                "sandbox = 'off'\n"
            } else {
                ""
            }
        );
        self.write_file(&format!("../home/.config/cantata/{file}"), text);
    }

    /// Whether the process whose pid is in `$SIDE/<file>` is running.
    pub fn is_process_running(&self, file: &str) -> bool {
        let pid: i32 = self.read_side_file(file).parse().unwrap();
        let is_zombie =
            fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
        !is_zombie && kill(Pid::from_raw(pid), None).is_ok()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.signal_engine(Signal::SIGTERM);
    }
}

/// Runs and accepts a plan whose task writes `a.txt`, then asserts that the checkout is clean and
/// passes `git fsck`.
#[track_caller]
pub fn assert_run_lands(project: &Project) {
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project.run_cantata(EXIT_SUCCESS, "accept");
    assert_eq!(project.read_file("a.txt"), "a\n");
    assert_eq!(project.run_git("status --porcelain"), "");
    project.run_git("fsck --strict");
}

pub fn wait_for_output(child: Child) -> CommandOutput {
    child.wait_with_output().unwrap().into()
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "timed out waiting for: {description}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl From<std::process::Output> for CommandOutput {
    fn from(output: std::process::Output) -> Self {
        let decode_bytes = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            exit_code: output.status.code().unwrap_or(-1),
            stdout: decode_bytes(&output.stdout),
            stderr: decode_bytes(&output.stderr),
        }
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_exit_code(self, expected_code: i32) -> Self {
        assert_eq!(
            self.exit_code, expected_code,
            "\n{}\n{}",
            self.stderr, self.stdout
        );
        self
    }

    #[track_caller]
    pub fn assert_output_contains(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "expected {text:?} in the output:\n{}\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub const ONE_TASK: &str = "[{id: a, description: Do a}]";
pub const TWO_TASKS: &str = "[{id: a, description: Do a}, {id: b, description: Do b}]";
pub const TWO_TASK_CHAIN: &str =
    "[{id: a, description: Do a}, {id: b, description: Do b, dependencies: [a]}]";
/// An agent script that writes `<task id>.txt`.
pub const WRITE_TASK_FILE: &str = "echo $T > $T.txt";
/// A check script that fails if any `.txt` file contains `bad`.
pub const REJECT_BAD_FILES: &str = "! grep -r --include='*.txt' bad .";
