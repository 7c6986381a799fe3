//! Runs 100 agents that print concurrently, and reports the engine's memory each minute:
//! `cargo bench --bench soak`.
//!
//! `CANTATA_SOAK_SECONDS` sets the duration, 600 by default. The engine starts with a soft limit of
//! 256 open files, as on macOS. Every task must land at the end.

#[path = "../tests/cli/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use crate::support::exit_code::*;
use support::project::{CommandOutput, Project, get_binary_path};

const AGENT_COUNT: usize = 100;
/// Fills the pane's scrollback, then prints 20 lines of 100 columns each second.
const AGENT: &str = r#"
    n=0; seq -f "$T %094g" 10000
    until is_flag_set stop; do
        for line in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
            n=$((n + 1)); printf '\033[32m%s\033[m %094d\n' $T $n
        done
        sleep 1
    done
    echo $n > $T.txt"#;

fn main() {
    let seconds: u64 = std::env::var("CANTATA_SOAK_SECONDS")
        .map_or(600, |text| text.parse().expect("a number of seconds"));
    let tasks: Vec<String> = (0..AGENT_COUNT)
        .map(|index| format!("{{id: t{index}, description: x}}"))
        .collect();
    let project = Project::new(&format!("[{}]", tasks.join(", ")), AGENT, "true");
    let script =
        format!(r#"ulimit -Sn 256; exec "$0" run feature.plan.yaml --detach --jobs {AGENT_COUNT}"#);
    let mut start_command = project.create_command("sh");
    CommandOutput::from(
        start_command
            .args(["-c", &script, &get_binary_path()])
            .output()
            .unwrap(),
    )
    .assert_exit_code(EXIT_SUCCESS);
    support::project::wait_until("every agent", || {
        project.read_script_log().len() == AGENT_COUNT
    });

    let engine_pid = project.get_status()["engine_pid"].to_string();
    let start_time = Instant::now();
    println!("second  resident KiB  processor time");
    for second in (0..seconds).step_by(60).chain([seconds]) {
        std::thread::sleep(Duration::from_secs(second).saturating_sub(start_time.elapsed()));
        let mut ps = project.create_command("ps");
        ps.args(["-o", "rss=", "-o", "time=", "-p", &engine_pid]);
        let ps_output = CommandOutput::from(ps.output().unwrap())
            .assert_exit_code(EXIT_SUCCESS)
            .stdout;
        let (resident_kib, cpu_time) = ps_output.trim().split_once(' ').unwrap();
        println!("{second:6}  {resident_kib:>12}  {:>14}", cpu_time.trim());
    }
    assert_eq!(
        project.get_task_states(),
        ["working"; AGENT_COUNT].join(" ")
    );
    project.set_flag("stop");
    project.run_cantata(EXIT_SUCCESS, "run --resume");
    assert_eq!(project.list_landed_files().split(' ').count(), AGENT_COUNT);
    println!("all {AGENT_COUNT} tasks landed");
}
