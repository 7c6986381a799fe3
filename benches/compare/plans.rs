//! Generators of seeded plans and of repositories to run them in.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::support::project::Project;

/// A script that sleeps for the number of milliseconds at the end of the task id.
pub(crate) const SLEEP_SCRIPT: &str = "[ ${T#*-} = 0 ] || sleep ${T#*-}e-3";

pub(crate) struct Task {
    pub id: String,
    pub duration: Duration,
    pub layer: usize,
    pub parents: Vec<usize>,
}

/// Generates layers of the sizes in `widths`. Each task depends on one task of the previous layer,
/// and randomly on one more earlier task.
pub(crate) fn generate_layered_plan(widths: &[usize], milliseconds: Range<u64>) -> Vec<Task> {
    let mut rng = Rng::with_seed(crate::read_seed());
    let mut tasks = Vec::new();
    let mut previous_layer = 0..0;
    for (layer, width) in widths.iter().enumerate() {
        let start = tasks.len();
        for index in start..start + width {
            let mut parents = Vec::from_iter(rng.choice(previous_layer.clone()));
            parents.extend(
                rng.choice(0..start)
                    .filter(|candidate| rng.bool() && !parents.contains(candidate)),
            );
            let duration_ms = rng.u64(milliseconds.clone());
            let id = format!("t{index}-{duration_ms}");
            tasks.push(Task {
                id,
                duration: Duration::from_millis(duration_ms),
                layer,
                parents,
            });
        }
        previous_layer = start..tasks.len();
    }
    tasks
}

pub(crate) fn generate_chain(length: usize) -> Vec<Task> {
    generate_layered_plan(&vec![1; length], 0..1)
}

/// Returns the duration of the longest dependency path, with each task's duration multiplied by
/// `factor`.
pub(crate) fn compute_critical_path(tasks: &[Task], factor: f64) -> Duration {
    let mut finish_times: Vec<Duration> = Vec::new();
    for task in tasks {
        let start = task
            .parents
            .iter()
            .map(|&parent| finish_times[parent])
            .max();
        finish_times.push(start.unwrap_or_default() + task.duration.mul_f64(factor));
    }
    finish_times.into_iter().max().unwrap_or_default()
}

pub(crate) fn format_plan_yaml(tasks: &[Task]) -> String {
    let format_task = |task: &Task| {
        let parents: Vec<&str> = task
            .parents
            .iter()
            .map(|&parent| tasks[parent].id.as_str())
            .collect();
        let id = &task.id;
        let hours = task.duration.as_secs_f64();
        format!(
            "  - {{id: {id}, description: Do {id}, estimated_hours: {hours}, dependencies: [{}]}}\n",
            parents.join(", ")
        )
    };
    format!(
        "tasks:\n{}",
        tasks.iter().map(format_task).collect::<String>()
    )
}

/// Creates a repository with `file_count` files, 20 per directory, and default settings, so the
/// sandbox is enabled.
pub(crate) fn create_repository(file_count: usize, agent_script: &str, check: &str) -> Project {
    let project = Project::new("[]", "", "");
    project.write_user_file("config.toml", "sandbox = 'auto'");
    let program = project.side_directory.join("agent");
    project.write_script(&program, agent_script);
    let config = format!("checks = [{check:?}]\nagents.stand-in.command = [{program:?}]\n");
    project.write_file(".cantata/config.toml", &config);
    for index in 0..file_count {
        let path = format!("lib/{}/{}/{index}.txt", index / 1000, index / 20 % 50);
        project.write_file(&path, &format!("Line of file {index}.\n").repeat(30));
    }
    project.run_git("config gc.auto 0");
    project.commit_all_changes();
    project.run_git("gc -q");
    // Git rehashes files whose modification time equals that of the index, which would distort the
    // timings.
    std::thread::sleep(Duration::from_millis(1100));
    project.run_git("status");
    project
}
