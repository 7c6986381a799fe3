//! Sends SIGKILL to the engine, an agent, a check or git at seeded times, from the start of a run
//! to the end of its accept.
//!
//! `CANTATA_KILLS` is the number of kills, and `CANTATA_FIRST_SEED` is the seed of the first run. A
//! seed determines the targets and the delays; the OS scheduler determines which step is in
//! progress at each kill.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::process::Child;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::exit_code::*;
use crate::support::project::*;

const PLAN: &str = "[{id: a, description: a}, {id: b, description: b}, \
    {id: c, description: c, dependencies: [a, b]}]";
/// Logs each edit after writing it. The first attempt of `b` fails its check.
const AGENT: &str = r#"
    edit=$(cat /proc/sys/kernel/random/uuid) && echo $edit >> $T.txt && log_line wrote $T $edit
    [ $T = c ] && echo c > shared.txt
    if [ $T = b ] && [ $ROLE = implement ]; then echo bad > flaw.txt; else rm -f flaw.txt; fi
    sleep 0.05"#;
const CHECK: &str = "sleep 0.03; [ ! -e flaw.txt ]";
const KILLS_WHILE_RUNNING: u32 = 7;
const KILLS_WHILE_ACCEPTING: u32 = 5;
const MAX_COMMAND_COUNT: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum KillTarget {
    Engine,
    Agent,
    Check,
    Git,
    /// A git process that holds a lock on the user's index or branch.
    LockingGit,
    /// The engine and then a `LockingGit` process, which simulates a power failure.
    EngineAndLockingGit,
}

impl KillTarget {
    fn holds_lock(self) -> bool {
        matches!(self, Self::LockingGit | Self::EngineAndLockingGit)
    }
}

#[test]
fn random_kills_lose_no_edit_and_leave_no_duplicate_lock_or_process() {
    let min_kill_count = read_env_number("CANTATA_KILLS", 24);
    let mut kill_counts = BTreeMap::new();
    for seed in read_env_number("CANTATA_FIRST_SEED", 0).. {
        eprintln!("seed {seed}");
        let mut injector = FaultInjector {
            project: Project::new(PLAN, AGENT, CHECK),
            random: fastrand::Rng::with_seed(seed),
            kill_counts: &mut kill_counts,
            remaining_kills: 0,
        };
        let project = &injector.project;
        project.write_file("staged.txt", "staged\n");
        project.run_git("add staged.txt");
        project.write_file("untracked.txt", "untracked\n");
        let initial_status = project.run_git("status --porcelain");
        injector.complete_run();
        assert_eq!(
            injector.project.run_git("status --porcelain"),
            initial_status
        );
        assert_eq!(injector.project.run_git("rev-list --count trunk"), "1");
        injector.complete_accept(seed % 3 == 0);
        assert_eq!(
            injector.project.run_git("status --porcelain"),
            initial_status
        );
        assert_repository_consistent(&injector.project);
        if kill_counts.values().sum::<u64>() >= min_kill_count {
            break;
        }
    }
    eprintln!(
        "{} kills: {kill_counts:?}",
        kill_counts.values().sum::<u64>()
    );
}

fn read_env_number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

fn assert_repository_consistent(project: &Project) {
    for line in project.read_script_log() {
        if let ["wrote", task, edit] = line.split(' ').collect::<Vec<_>>()[..] {
            let file = project.read_file(&format!("{task}.txt"));
            assert_eq!(file.matches(edit).count(), 1, "{task}: {edit} in\n{file}");
        }
    }
    let commits = project.run_git("log --format=%s trunk");
    let mut commits: Vec<_> = commits
        .lines()
        .filter(|subject| *subject != "change")
        .collect();
    assert_eq!(commits.len(), 3, "{commits:?}");
    commits.sort_unstable();
    commits.dedup();
    assert_eq!(commits.len(), 3, "{commits:?}");
    assert_eq!(project.read_file("shared.txt"), "c\n");
    assert!(!project.repo.join("flaw.txt").exists());
    wait_until("every process to exit", || {
        list_project_processes(project).is_empty()
    });
    project.run_git("fsck --no-dangling");
    project.run_git("commit -qm mine");
    project.run_git("gc -q");
}

struct FaultInjector<'a> {
    project: Project,
    random: fastrand::Rng,
    kill_counts: &'a mut BTreeMap<KillTarget, u64>,
    remaining_kills: u32,
}

impl FaultInjector<'_> {
    fn complete_run(&mut self) {
        use KillTarget::*;
        self.remaining_kills = KILLS_WHILE_RUNNING;
        for _ in 0..MAX_COMMAND_COUNT {
            let command = match wait_for_output(self.project.spawn_cantata("status")).exit_code {
                0 => "run --resume",
                _ => "run feature.plan.yaml",
            };
            let targets = [Engine, Engine, Engine, Agent, Check, Git, Git];
            if self.run_with_kills(command, &targets, 250).exit_code == 0 {
                return;
            }
            self.retry_failures();
        }
        panic!(
            "the run did not finish in {MAX_COMMAND_COUNT} commands: {}",
            self.project.get_status()
        );
    }

    /// Accepts the run. If `should_move_branch`, commits to the user's branch first, so that each
    /// task is replayed and rechecked.
    fn complete_accept(&mut self, should_move_branch: bool) {
        use KillTarget::*;
        if should_move_branch {
            self.project.write_file("later.txt", "later\n");
            self.project.run_git("add later.txt");
            self.project.run_git("commit -qm change later.txt");
        }
        self.remaining_kills = KILLS_WHILE_ACCEPTING;
        for _ in 0..MAX_COMMAND_COUNT {
            let targets = [Engine, Engine, Git, LockingGit, EngineAndLockingGit];
            if self.run_with_kills("accept", &targets, 60).exit_code == 0 {
                return;
            }
            self.retry_failures();
            if self.project.get_task_states() != "landed landed landed" {
                wait_for_output(self.project.spawn_cantata("run --resume"));
            }
        }
        panic!(
            "the accept did not finish in {MAX_COMMAND_COUNT} commands: {}",
            self.project.get_status()
        );
    }

    /// Approves each inbox item, because killed agents and checks can exhaust a task's attempts.
    fn retry_failures(&self) {
        let inbox = self
            .project
            .run_cantata(EXIT_SUCCESS, "inbox --json")
            .parse_json();
        for item in inbox["inbox"].as_array().unwrap() {
            eprintln!("  inbox: {}", item["text"]);
            wait_for_output(
                self.project
                    .spawn_cantata(&format!("approve {}", item["id"])),
            );
        }
    }

    /// Runs `command`, and kills random `targets` until it exits or `remaining_kills` is 0.
    fn run_with_kills(
        &mut self,
        command: &str,
        targets: &[KillTarget],
        max_delay_ms: u64,
    ) -> CommandOutput {
        let mut client = self.project.spawn_cantata(command);
        while self.remaining_kills > 0 && client.try_wait().unwrap().is_none() {
            let target = targets[self.random.usize(..targets.len())];
            let delay_ms = self.random.u64(..max_delay_ms);
            if !target.holds_lock() {
                std::thread::sleep(Duration::from_millis(delay_ms));
            }
            if let Some(command_line) = self.kill_target(target, &mut client) {
                eprintln!("  killed {target:?}: {command_line}");
                *self.kill_counts.entry(target).or_default() += 1;
                self.remaining_kills -= 1;
            }
        }
        wait_until("the command to exit", || {
            client.try_wait().unwrap().is_some()
        });
        let result = wait_for_output(client);
        let last_error_line = result
            .stderr
            .lines()
            .rfind(|line| line.starts_with("error") || line.starts_with("refused"));
        eprintln!(
            "  {command}: {} {}",
            result.exit_code,
            last_error_line.unwrap_or_default()
        );
        result
    }

    /// Kills the first process that matches `target`, and returns the end of its command line.
    /// Returns `None` if none appears within 400 ms.
    fn kill_target(&self, target: KillTarget, client: &mut Child) -> Option<String> {
        let git_dir = self.project.repo.join(".git");
        let endpoint = cantata::ipc::Endpoint::new(&git_dir.join("cantata"));
        let is_locked = || {
            let locks = ["index.lock", "refs/heads/trunk.lock", "packed-refs.lock"];
            locks.iter().any(|lock| git_dir.join(lock).exists())
        };
        let start_time = Instant::now();
        while start_time.elapsed() < Duration::from_millis(400)
            && client.try_wait().unwrap().is_none()
        {
            std::thread::sleep(Duration::from_micros(100));
            if target.holds_lock() && !is_locked() {
                continue;
            }
            let Some(engine_pid) = endpoint.get_engine_pid() else {
                continue;
            };
            let target_process = match target {
                KillTarget::Engine => Some((engine_pid as i32, String::new())),
                _ => list_child_processes(engine_pid).find(|(_, command_line)| match target {
                    KillTarget::Agent => command_line.contains("side/agent"),
                    KillTarget::Check => command_line.contains("/check"),
                    _ => command_line.contains("/git -c "),
                }),
            };
            if target == KillTarget::EngineAndLockingGit && target_process.is_some() {
                let _ = kill(Pid::from_raw(engine_pid as i32), Signal::SIGKILL);
            }
            if let Some((pid, command_line)) = target_process
                && kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok()
            {
                return command_line.rsplit("=UTF-8 ").next().map(str::to_owned);
            }
        }
        None
    }
}

/// Lists the pid and command line of each child of `parent`.
fn list_child_processes(parent: u32) -> impl Iterator<Item = (i32, String)> {
    list_pids().rev().filter_map(move |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        if stat.rsplit(") ").next()?.split(' ').nth(1)? != parent.to_string() {
            return None;
        }
        let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        Some((pid, command_line.replace('\0', " ")))
    })
}

/// Lists each process whose environment has the project's `SIDE`.
fn list_project_processes(project: &Project) -> Vec<i32> {
    let variable = format!("SIDE={}\0", project.side_directory.display());
    let has_variable = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/environ"))
            .is_ok_and(|environment| environment.contains(&variable))
    };
    list_pids().filter(has_variable).collect()
}

fn list_pids() -> impl DoubleEndedIterator<Item = i32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.collect::<Vec<_>>().into_iter()
}
