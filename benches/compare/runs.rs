//! Benchmarks of complete runs, and of the commands that read them.

use std::time::Duration;

use serde_json::Value;

use crate::plans::{
    self, SLEEP_SCRIPT, Task, compute_critical_path, create_repository, generate_chain,
    generate_layered_plan,
};
use crate::support::exit_code::*;
use crate::support::project::{Project, wait_for_output};
use crate::support::pty::PtySession;
use crate::{
    baseline, compute_percentile, measure_duration, print_comparison, read_proc_megabytes,
};

const AGENT_COUNT: usize = 8;
const SEVEN_LAYERS: [usize; 7] = [2, 4, 5, 5, 4, 3, 1];
/// Each run writes its own id, because a second run with the same content would have an empty diff.
const WRITE_RUN_ID: &str = "echo $CANTATA_RUN > $T.txt";

/// Measures the time until `cantata run` exits with every task landed.
fn measure_run(project: &Project, tasks: &[Task]) -> Duration {
    project.write_file("feature.plan.yaml", &plans::format_plan_yaml(tasks));
    measure_duration(|| {
        project.run_cantata(
            EXIT_SUCCESS,
            &format!("run feature.plan.yaml --jobs {AGENT_COUNT} --silent"),
        )
    })
}

pub(crate) fn measure_first_run() {
    const CHECK: &str = "make -s && build/program";
    let agent =
        format!("{SLEEP_SCRIPT}; n=${{T%-*}}; echo \"int $n(void) {{ return 1; }}\" > src/$n.c");
    let project = create_repository(1000, &agent, CHECK);
    for unit in 0..40 {
        let format_function = |index| {
            format!(
                "int u{unit}_{index}(int *v, int c) {{ int s = 0; for (int i = 0; i < c; i++) s += v[i] * {index} ^ s >> 3; return s; }}\n"
            )
        };
        project.write_file(
            &format!("src/unit{unit}.c"),
            &(0..30).map(format_function).collect::<String>(),
        );
    }
    project.write_file("src/main.c", "int main(void) { return 0; }\n");
    project.write_file(
        "Makefile",
        "build/program: $(patsubst src/%.c,build/%.o,$(wildcard src/*.c))\n\t$(CC) -o $@ $^\n\
         build/%.o: src/%.c\n\t@mkdir -p build\n\t$(CC) -O2 -c -o $@ $<\n",
    );
    project.commit_all_changes();
    let config = project.read_file(".cantata/config.toml");
    project.write_file(
        ".cantata/config.toml",
        &format!("cache = ['build']\n{config}"),
    );
    let cold_build_time = measure_duration(|| {
        assert!(
            project
                .create_command("make")
                .arg("-s")
                .status()
                .unwrap()
                .success()
        )
    });
    let tasks = generate_layered_plan(&SEVEN_LAYERS, 1000..3000);
    let measured = measure_run(&project, &tasks);
    let accept_time = measure_duration(|| project.run_cantata(EXIT_SUCCESS, "accept"));
    project.run_git("reset -q --hard HEAD~24");
    let baseline =
        measure_duration(|| baseline::run_baseline(&project, &tasks, AGENT_COUNT, CHECK));
    println!(
        "A cold build takes {cold_build_time:.1?}, and the critical path {:.1?}",
        compute_critical_path(&tasks, 1.0)
    );
    print_comparison(
        "A first run with a real build",
        measured,
        "baseline",
        baseline,
    );
    print_comparison(
        "  and an accept that waits for a clean build",
        measured + accept_time,
        "baseline",
        baseline,
    );
}

pub(crate) fn measure_scheduling() {
    let project = create_repository(
        1000,
        &format!("{SLEEP_SCRIPT}; {WRITE_RUN_ID}"),
        "sleep $((${CANTATA_TASK#*-} / 4))e-3",
    );
    let tasks = generate_layered_plan(&[2, 6, 8, 8, 4, 2], 2000..6000);
    let total_duration: Duration = tasks.iter().map(|task| task.duration).sum();
    let lower_bound = compute_critical_path(&tasks, 1.25).max(total_duration / AGENT_COUNT as u32);
    print_comparison(
        "30 tasks, checks a quarter of each",
        measure_run(&project, &tasks),
        "limit",
        lower_bound,
    );
}

pub(crate) fn measure_layered_plan() {
    let project = create_repository(5000, &format!("{SLEEP_SCRIPT}; {WRITE_RUN_ID}"), "true");
    let tasks = generate_layered_plan(&SEVEN_LAYERS, 1000..5000);
    print_comparison(
        "24 tasks in 7 layers, 5,000 files",
        measure_run(&project, &tasks),
        "critical path",
        compute_critical_path(&tasks, 1.0),
    );
}

pub(crate) fn measure_task_overhead() {
    for file_count in [20_000, 80_000] {
        let project = create_repository(file_count, WRITE_RUN_ID, "true");
        measure_run(&project, &generate_chain(4));
        std::thread::sleep(Duration::from_millis(1100));
        measure_run(&project, &generate_chain(4));
        let measured = measure_run(&project, &generate_chain(20)) / 20;
        let baseline = measure_duration(|| {
            baseline::run_baseline(&project, &generate_chain(3), AGENT_COUNT, "true")
        }) / 3;
        print_comparison(
            &format!("Overhead per task, {file_count} files"),
            measured,
            "baseline",
            baseline,
        );
    }
}

/// Measures the time from the decision that a task is ready until its agent executes its first
/// line.
pub(crate) fn measure_start_latency() {
    let project = create_repository(1000, "date +%s%3N > $T.txt; sleep 0.3", "true");
    let format_phase = |index: usize| {
        format!(
            "  - {{id: p{index}, tasks: [t{index}-0], requires: [{}]}}\n",
            index
                .checked_sub(1)
                .map(|index| format!("p{index}"))
                .unwrap_or_default()
        )
    };
    let mut independent_tasks = generate_chain(20);
    for task in independent_tasks.iter_mut() {
        task.parents.clear();
    }
    let phased_plan = format!(
        "{}phases:\n{}",
        plans::format_plan_yaml(&independent_tasks),
        (0..20).map(format_phase).collect::<String>()
    );
    for (label, plan) in [
        (
            "From ready to started",
            plans::format_plan_yaml(&generate_chain(20)),
        ),
        ("From one phase to the next", phased_plan),
    ] {
        project.write_file("feature.plan.yaml", &plan);
        let events = project
            .run_cantata(EXIT_SUCCESS, "run feature.plan.yaml --json")
            .stdout;
        let branch = project.get_status()["branch"].as_str().unwrap().to_owned();
        let compute_latency = |event: Value| {
            let start_timestamp = project.run_git(&format!(
                "show {branch}:{}.txt",
                event["task"].as_str().unwrap()
            ));
            Duration::from_millis(
                start_timestamp.parse::<u64>().unwrap() - event["at"].as_u64().unwrap(),
            )
        };
        let events = events
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        let latencies: Vec<Duration> = events
            .filter(|event| event["step"] == "prepare")
            .map(compute_latency)
            .collect();
        print_comparison(
            &format!("{label}, median"),
            compute_percentile(&latencies, 50),
            "target",
            Duration::from_millis(50),
        );
    }
}

pub(crate) fn measure_with_past_runs() {
    let project = create_repository(100, WRITE_RUN_ID, "true");
    (0..100).for_each(|_| _ = measure_run(&project, &generate_chain(2)));
    for command in ["status", "inbox"] {
        let durations: Vec<Duration> = (0..100)
            .map(|_| measure_duration(|| project.run_cantata(EXIT_SUCCESS, command)))
            .collect();
        print_comparison(
            &format!("`{command}` with 100 past runs"),
            compute_percentile(&durations, 50),
            "target",
            Duration::from_millis(10),
        );
    }
    let measure_first_frame = |_| {
        let start_time = std::time::Instant::now();
        let mut tui = PtySession::spawn_shell(&project, "exec cantata", 200, 50);
        let duration = (tui.wait_for_text("q leave"), start_time.elapsed()).1;
        tui.send_keys("q");
        tui.wait_for_exit();
        duration
    };
    let durations: Vec<Duration> = (0..20).map(measure_first_frame).collect();
    print_comparison(
        "The first frame with 100 past runs",
        compute_percentile(&durations, 50),
        "target",
        Duration::from_millis(50),
    );
}

/// Measures `status` for a run that waits at the first of its phase gates, with ten tasks in each
/// phase.
pub(crate) fn measure_gated_status() {
    let [small, large] = [300, 3000].map(|count| {
        let project = create_repository(100, WRITE_RUN_ID, "true");
        let tasks = generate_layered_plan(&vec![10; count / 10], 0..1);
        let format_phase = |(index, tasks): (usize, &[Task])| {
            let ids = Vec::from_iter(tasks.iter().map(|task| task.id.as_str())).join(", ");
            format!("  - {{id: p{index}, gate: true, tasks: [{ids}]}}\n")
        };
        let phases = String::from_iter(tasks.chunks(10).enumerate().map(format_phase));
        let plan = format!("{}phases:\n{phases}", plans::format_plan_yaml(&tasks));
        project.write_file("feature.plan.yaml", &plan);
        project.run_cantata(EXIT_WAITING, "run feature.plan.yaml --silent");
        let measure_status = |_| measure_duration(|| project.run_cantata(EXIT_SUCCESS, "status"));
        compute_percentile(&Vec::from_iter((0..5).map(measure_status)), 50)
    });
    print_comparison(
        "`status` of 3,000 tasks in gated phases",
        large,
        "300 tasks",
        small,
    );
}

pub(crate) fn measure_cleanup() {
    let project = create_repository(100_000, WRITE_RUN_ID, "true");
    measure_run(&project, &generate_layered_plan(&[2], 0..1));
    std::thread::sleep(Duration::from_millis(1100));
    measure_run(&project, &generate_layered_plan(&[2], 0..1));
    print_comparison(
        "`cleanup` of 2 worktrees, 100,000 files",
        measure_duration(|| project.run_cantata(EXIT_SUCCESS, "cleanup")),
        "target",
        Duration::from_secs(2),
    );
}

pub(crate) fn measure_scaling() {
    let [small, large] = [100, 1000].map(|task_count| {
        let project =
            create_repository(100, "mkdir -p out/${#T}; echo x > out/${#T}/$T.txt", "true");
        project.write_file(
            "feature.plan.yaml",
            &plans::format_plan_yaml(&generate_layered_plan(&vec![10; task_count / 10], 0..1)),
        );
        let endpoint = cantata::ipc::Endpoint::new(&project.repo.join(".git/cantata"));
        let mut peak_megabytes = 0.0;
        let duration = measure_duration(|| {
            let command = project.spawn_cantata(&format!(
                "run feature.plan.yaml --jobs {AGENT_COUNT} --silent"
            ));
            let command =
                std::thread::spawn(|| wait_for_output(command).assert_exit_code(EXIT_SUCCESS));
            while !command.is_finished() {
                peak_megabytes = endpoint
                    .get_engine_pid()
                    .and_then(|pid| read_proc_megabytes(pid, "status", "VmHWM"))
                    .unwrap_or(peak_megabytes);
                std::thread::sleep(Duration::from_millis(50));
            }
            command.join().unwrap()
        });
        (duration / task_count as u32, peak_megabytes)
    });
    print_comparison("A task among 1,000", large.0, "among 100", small.0);
    println!(
        "The engine's peak memory is {:.0} MB with 1,000 tasks, and {:.0} MB with 100",
        large.1, small.1
    );
}
