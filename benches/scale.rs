//! Measures each command on input of a typical size and of ten times that size:
//! `cargo bench --bench scale`.
//!
//! It prints the minimum CPU time of five runs and the peak memory, which are insensitive to system
//! load. The last row measures the engine while a terminal agent prints one long line.

#[path = "../tests/cli/support/mod.rs"]
pub mod support;

use std::process::Stdio;

use crate::support::exit_code::*;
use support::project::{ONE_TASK, Project, WRITE_TASK_FILE, get_binary_path};

type ProjectFactory = fn(usize) -> Project;

const CASES: [(&str, usize, ProjectFactory, &str); 6] = [
    ("requirements", 100, create_spec_project, "analyze spec.md"),
    ("tasks", 100, create_plan_project, "plan feature.plan.yaml"),
    ("checkboxes", 200, create_checklist_project, "plan tasks.md"),
    ("packages", 50, create_monorepo_project, "detect"),
    ("landed tasks", 20, create_finished_run, "status"),
    ("landed tasks", 20, create_finished_run, "review"),
];

fn main() {
    for (unit, typical_size, create_project, arguments) in CASES {
        let costs = [typical_size, 10 * typical_size]
            .map(|size| measure_command(&create_project(size), arguments));
        print_costs(&format!("{arguments}, {typical_size} {unit}"), costs);
    }
    print_costs("a line of 10 MB", [10, 100].map(measure_long_line));
}

/// CPU time in milliseconds, and peak memory in megabytes.
type Cost = (f64, f64);

fn print_costs(label: &str, [(time, memory), (scaled_time, scaled_memory)]: [Cost; 2]) {
    println!(
        "{label:40} {time:7.1} ms {memory:5.1} MB   ten times: {scaled_time:7.1} ms {scaled_memory:5.1} MB"
    );
}

fn measure_command(project: &Project, arguments: &str) -> Cost {
    let measure_once = |_| {
        let mut command = project.create_command(&get_binary_path());
        command.args(arguments.split(' '));
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let pid = child.expect("the binary starts").id() as i32;
        // SAFETY: an all-zero `rusage` is valid, and `wait4` writes only to `status` and `usage`.
        let (status, usage) = unsafe {
            let mut status = 0;
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::wait4(pid, &mut status, 0, &mut usage);
            (status, usage)
        };
        assert_eq!(status, 0, "{arguments}");
        let to_millis = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
        let time = to_millis(usage.ru_utime) + to_millis(usage.ru_stime);
        (time, usage.ru_maxrss as f64 / 1024.0)
    };
    let costs = (0..5).map(measure_once);
    costs
        .min_by(|left, right| left.0.total_cmp(&right.0))
        .expect("there is at least one sample")
}

fn measure_long_line(megabytes: usize) -> Cost {
    let agent = format!(
        "head -c {megabytes}000000 /dev/zero | tr '\\0' x; set_flag printed; wait_for_flag measured"
    );
    let project = Project::new(ONE_TASK, &agent, "true");
    project.start_detached_run();
    project.wait_for_flag("printed");
    let proc_directory = format!("/proc/{}", project.get_status()["engine_pid"]);
    let read_proc_file = |file: &str| {
        std::fs::read_to_string(format!("{proc_directory}/{file}")).expect("/proc is readable")
    };
    let parse_number = |word: Option<&str>| word.and_then(|word| word.parse::<f64>().ok()).unwrap();
    let stat = read_proc_file("stat");
    let status = read_proc_file("status");
    let ticks = parse_number(stat.split(' ').nth(13)) + parse_number(stat.split(' ').nth(14));
    let peak = status.split_once("VmHWM:").unwrap().1;
    (
        ticks * 10.0,
        parse_number(peak.split_whitespace().next()) / 1024.0,
    )
}

fn create_project_with_file(
    name: &str,
    header: &str,
    lines: impl Iterator<Item = String>,
) -> Project {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_file(name, &format!("{header}{}", lines.collect::<String>()));
    project
}

fn create_spec_project(requirement_count: usize) -> Project {
    let format_line =
        |index| format!("- **FR-{index:04}**: The system MUST export report {index} within 2 s.\n");
    create_project_with_file(
        "spec.md",
        "# Reports\n\n## Requirements\n\n",
        (0..requirement_count).map(format_line),
    )
}

fn create_plan_project(task_count: usize) -> Project {
    let format_task = |index: usize| {
        let dependency = index
            .checked_sub(7)
            .map_or(String::new(), |index| format!("t{index}"));
        format!(
            "- {{id: t{index}, description: x, files: [f{}], dependencies: [{dependency}]}}\n",
            index % 50
        )
    };
    create_project_with_file(
        "feature.plan.yaml",
        "tasks:\n",
        (0..task_count).map(format_task),
    )
}

fn create_checklist_project(task_count: usize) -> Project {
    let format_line = |number| {
        format!("- [ ] T{number:04} [P] Export report {number} in src/report{number}.py\n")
    };
    create_project_with_file(
        "tasks.md",
        "# Tasks\n\n## Phase 1: Reports\n\n",
        (1..=task_count).map(format_line),
    )
}

fn create_monorepo_project(package_count: usize) -> Project {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_file("package.json", r#"{"workspaces": ["packages/*"]}"#);
    for index in 0..package_count {
        let manifest = format!(r#"{{"name": "p{index}", "scripts": {{"test": "node ."}}}}"#);
        project.write_file(&format!("packages/p{index}/package.json"), &manifest);
        for file in 0..20 {
            project.write_file(&format!("packages/p{index}/{file}.js"), "");
        }
    }
    project
}

fn create_finished_run(task_count: usize) -> Project {
    let project = create_plan_project(task_count);
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    project
}
