//! Benchmarks the release binary in a PTY: `cargo bench --bench cockpit [FILTER]`.
//!
//! Key latency is measured from the write to the PTY until a terminal emulator shows the effect, so
//! it includes reading the key, rendering, and parsing the frame.

#[path = "../tests/cli/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use crate::support::exit_code::*;
use cantata::base::terminal::TerminalView;
use support::project::{ONE_TASK, Project, WRITE_TASK_FILE};
use support::pty::{PtySession, format_view};

const KEY_COUNT: usize = 400;
const SIZE: (u16, u16) = (200, 50);

fn main() {
    let filter = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    let cases: [(&str, fn()); 7] = [
        ("first-frame", measure_first_frame),
        ("quiet", measure_idle_cpu),
        ("streaming", measure_streaming_output),
        ("flooding", measure_unthrottled_output),
        ("graph", measure_graph_screen),
        ("spec", measure_spec_screen),
        ("review", measure_review_screen),
    ];
    for (_, case) in cases.iter().filter(|(name, _)| name.contains(&filter)) {
        case();
    }
}

fn measure_first_frame() {
    let empty_project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let busy_project = Project::start_twenty_agents("echo ready; exec sleep 600");
    for (name, project) in [
        ("first frame, no run", &empty_project),
        ("first frame, 20 agents", &busy_project),
    ] {
        let measure_once = |_| {
            let start_time = Instant::now();
            let mut tui = open_tui(project);
            tui.wait_for_text("q leave");
            let duration = start_time.elapsed();
            tui.send_keys("q");
            tui.wait_for_exit();
            duration
        };
        print_percentiles(name, (0..40).map(measure_once).collect());
    }
}

fn measure_idle_cpu() {
    let project = Project::start_twenty_agents("echo ready; exec sleep 600");
    let tui = open_tui(&project);
    tui.wait_for_text("ready");
    // Wait until the threads that spawned the agents have exited, since their CPU time is then
    // excluded from the sum.
    std::thread::sleep(Duration::from_secs(12));
    let pids = [
        tui.get_pid(),
        project.get_status()["engine_pid"].as_u64().unwrap() as u32,
    ];
    let initial_cpu_times = pids.map(read_cpu_time);
    std::thread::sleep(Duration::from_secs(10));
    let [tui, engine] = [0, 1].map(|index| read_cpu_time(pids[index]) - initial_cpu_times[index]);
    println!(
        "{:44} cockpit {tui:.1?}, engine {engine:.1?}",
        "CPU in 10 s, 20 quiet agents"
    );
}

fn measure_streaming_output() {
    let script = "i=0; while :; do seq -f \"\x1b[32mok\x1b[m line %g of $T, of an ordinary length\" $i $((i + 19)); i=$((i + 20)); sleep 0.1; done";
    measure_help_toggle("key, 20 panes at 200 lines a second each", script);
}

fn measure_unthrottled_output() {
    measure_help_toggle(
        "key, 20 panes flooding",
        "exec yes \"ok, a line of $T that is of an ordinary length\"",
    );
}

fn measure_help_toggle(name: &str, agent_script: &str) {
    let project = Project::start_twenty_agents(agent_script);
    let tui = open_tui(&project);
    tui.wait_for_text("ordinary");
    std::thread::sleep(Duration::from_secs(2));
    let shows_help = |view: &TerminalView| format_view(view).contains("Everywhere");
    print_percentiles(
        name,
        (0..KEY_COUNT)
            .map(|index| measure_key_press(&tui, "?", |view| shows_help(view) == (index % 2 == 0)))
            .collect(),
    );
}

fn measure_graph_screen() {
    let mut random = fastrand::Rng::with_seed(1);
    let format_task = |index: usize| {
        let parents: Vec<String> = (0..random.usize(1..4))
            .filter(|_| index >= 12)
            .map(|_| {
                format!(
                    "task-{}",
                    random.usize(index.saturating_sub(50)..index - 11)
                )
            })
            .collect();
        format!(
            "{{id: task-{index}, description: Do part {index}, dependencies: [{}]}}",
            parents.join(", ")
        )
    };
    let project = Project::new(
        &format!(
            "[{}]",
            (0..500).map(format_task).collect::<Vec<_>>().join(", ")
        ),
        WRITE_TASK_FILE,
        "true",
    );
    let tui = open_tui(&project);
    tui.wait_for_text("Plans")
        .send_keys("j")
        .wait_for_text("500 tasks");
    print_percentiles(
        "opening a 500-task graph",
        vec![measure_duration(|| {
            tui.send_keys("\r")
                .wait_for_text_removal("Start or return")
                .wait_for_text("Do part")
        })],
    );
    let movement_keys = ["j", "l"]
        .repeat(8)
        .into_iter()
        .chain(["k", "h"].repeat(8))
        .cycle();
    print_percentiles(
        "key, 500-task graph",
        measure_key_latencies(&tui, movement_keys),
    );
}

fn measure_spec_screen() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let format_section = |index: usize| {
        format!(
            "## Part {index}\n\nText with *stress* and `code` for part {index}.\n\n- **FR-{index}**: It must hold.\n\n```rust\nfn part_{index}() {{}}\n```\n\n"
        )
    };
    project.write_file(
        "feature.md",
        &(0..1000).map(format_section).collect::<String>(),
    );
    let tui = open_tui(&project);
    tui.wait_for_text("Specs")
        .send_keys("jj")
        .wait_for_text("## Part 0");
    print_percentiles(
        "opening a 10,000-line spec",
        vec![measure_duration(|| {
            tui.send_keys("\r")
                .wait_for_text_removal("Start or return")
                .wait_for_text("part_1")
        })],
    );
    print_percentiles(
        "page down, 10,000-line spec",
        measure_key_latencies(&tui, ["\x1b[6~"; 150].into_iter()),
    );
    tui.send_keys("i");
    std::thread::sleep(Duration::from_millis(100));
    print_percentiles(
        "typing, 10,000-line spec",
        measure_key_latencies(&tui, ["t", "y", "p", "e", "\r"].into_iter().cycle()),
    );
}

fn measure_review_screen() {
    let generate_source = |version: &str| -> String {
        let format_function = |index| {
            format!(
                "pub fn part_{index}(text: &str) -> usize {{ text.len() + {index} }} // {version}\n"
            )
        };
        let format_line = |index: usize| match index % 10 {
            0 => format!("// Section {index}\n"),
            _ => format_function(index),
        };
        (0..11_112).map(format_line).collect()
    };
    let project = Project::new(ONE_TASK, "cp $SIDE/parts.rs .", "true");
    project.write_file("parts.rs", &generate_source("before"));
    project.commit_all_changes();
    project.write_file("../side/parts.rs", &generate_source("after"));
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    // Each sample starts a new process, which has no syntax grammar loaded.
    let open_diff = || {
        let tui = open_tui(&project);
        tui.wait_for_text("q leave");
        std::thread::sleep(Duration::from_millis(100));
        let duration = measure_duration(|| tui.send_keys("7").wait_for_text("// after"));
        (tui, duration)
    };
    print_percentiles(
        "opening a 20,000-line diff",
        (0..20).map(|_| open_diff().1).collect(),
    );
    let (tui, _) = open_diff();
    for (layout, key, hint) in [
        ("unified", "\r", "c comment"),
        ("side by side", "v", "v unified"),
    ] {
        tui.send_keys(key).wait_for_text(hint);
        for (name, key) in [("page down", "\x1b[6~"), ("a line down", "j")] {
            let latencies = measure_key_latencies(&tui, [key; 100].into_iter());
            print_percentiles(&format!("{name}, that diff {layout}"), latencies);
        }
    }
}

fn open_tui(project: &Project) -> PtySession {
    PtySession::spawn_shell(project, "exec cantata", SIZE.0, SIZE.1)
}

/// Measures the latency of each of `keys` that changes the screen. A key with no effect, such as a
/// move at an edge, is omitted.
fn measure_key_latencies<'a>(
    tui: &PtySession,
    keys: impl Iterator<Item = &'a str>,
) -> Vec<Duration> {
    let measure_latency = |key: &str| {
        std::thread::sleep(Duration::from_millis(20));
        let previous_view = tui.get_view();
        let start_time = Instant::now();
        tui.send_keys(key)
            .wait_for_view_timeout(Duration::from_millis(300), |view| *view != previous_view)
            .then(|| start_time.elapsed())
    };
    keys.take(KEY_COUNT).filter_map(measure_latency).collect()
}

fn measure_key_press(
    tui: &PtySession,
    key: &str,
    predicate: impl Fn(&TerminalView) -> bool,
) -> Duration {
    std::thread::sleep(Duration::from_millis(fastrand::u64(15..35)));
    measure_duration(|| {
        tui.send_keys(key)
            .wait_for_view("the key's effect", predicate)
    })
}

fn measure_duration<T>(operation: impl FnOnce() -> T) -> Duration {
    let start_time = Instant::now();
    operation();
    start_time.elapsed()
}

/// Returns the total CPU time of the threads of `pid`, from Linux's `schedstat`.
fn read_cpu_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten();
    let schedstats =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(
        schedstats
            .map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap())
            .sum(),
    )
}

fn print_percentiles(name: &str, mut durations: Vec<Duration>) {
    durations.sort();
    let [median, p99] = [50, 99]
        .map(|percent| durations[(durations.len() * percent / 100).min(durations.len() - 1)]);
    println!(
        "{name:44} median {median:8.1?}   p99 {p99:8.1?}   of {}",
        durations.len()
    );
}
