//! Benchmarks cantata against alternatives in one run: `cargo bench --bench compare [FILTER]`.
//!
//! Agents are scripts of known duration, and `CANTATA_SEED` selects other inputs. The benchmark
//! requires Linux, bubblewrap, make, a C compiler and tmux.

mod baseline;
mod panes;
mod plans;
mod runs;
#[path = "../../tests/cli/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

fn main() {
    let filters: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let cases: [(&str, fn()); 12] = [
        ("first-run", runs::measure_first_run),
        ("schedule", runs::measure_scheduling),
        ("layers", runs::measure_layered_plan),
        ("overhead", runs::measure_task_overhead),
        ("latency", runs::measure_start_latency),
        ("history", runs::measure_with_past_runs),
        ("gates", runs::measure_gated_status),
        ("cleanup", runs::measure_cleanup),
        ("scale", runs::measure_scaling),
        ("pane-cpu", panes::measure_output_cpu),
        ("pane-memory", panes::measure_memory),
        ("pane-echo", panes::measure_echo_latency),
    ];
    for (name, case) in cases {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            case();
        }
    }
}

fn read_seed() -> u64 {
    std::env::var("CANTATA_SEED").map_or(1, |seed| seed.parse().unwrap())
}

fn measure_duration<T>(operation: impl FnOnce() -> T) -> Duration {
    let start_time = Instant::now();
    operation();
    start_time.elapsed()
}

fn compute_percentile(durations: &[Duration], percent: usize) -> Duration {
    let mut durations = durations.to_vec();
    durations.sort();
    durations[(durations.len() * percent / 100).min(durations.len() - 1)]
}

/// Prints `measured`, `baseline` and their ratio.
fn print_comparison(label: &str, measured: Duration, baseline_name: &str, baseline: Duration) {
    let ratio = measured.div_duration_f64(baseline);
    println!("{label:46} {measured:9.2?}   {baseline_name:14} {baseline:9.2?}   {ratio:.2}x");
}

/// Reads `field` from `/proc/<pid>/<file>`, in megabytes.
fn read_proc_megabytes(pid: u32, file: &str, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(
        line.trim_matches([':', ' ', '\t', 'k', 'B'])
            .parse::<f64>()
            .ok()?
            / 1024.0,
    )
}
